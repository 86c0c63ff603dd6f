/* The syntax of job arrays and dependencies. */
#include <string.h>
#include <strings.h>

#include "base/error.h"
#include "base/text.h"
#include "core/slurm/option.h"

enum {
    MOST_ARRAY_TASKS = 100000
};

/* Reads `mark` and a number, if `mark` comes next. False if the number is missing. */
static bool scan_marked_number(const char **cursor, char mark, uint64_t *number)
{
    if (**cursor != mark)
        return true;
    ++*cursor;
    return lattice__text_scan_number(cursor, number);
}

/* N or FIRST-LAST[:STEP] */
static bool scan_indexes(const char **cursor, uint64_t *count)
{
    uint64_t first, step = 1;
    if (!lattice__text_scan_number(cursor, &first))
        return false;
    uint64_t last = first;
    if (**cursor == '-' &&
        (!scan_marked_number(cursor, '-', &last) || !scan_marked_number(cursor, ':', &step)))
        return false;
    if (last < first || last > INT32_MAX || step == 0)
        return false;
    *count += (last - first) / step + 1;
    return true;
}

static bool read_array(const char *text, uint64_t *count)
{
    bool is_bracketed = *text == '[';
    text += is_bracketed;
    for (bool has_more = true; has_more;) {
        if (!scan_indexes(&text, count))
            return false;
        size_t gap = *text == ',' ? strspn(text, ", ") : 0;
        text += gap;
        has_more = gap > 0 && *text;
    }
    bool is_closed = is_bracketed && *text == ']';
    text += is_closed;
    if (*text == '%')
        text += 1 + strspn(text + 1, "0123456789");
    return strcmp(text, is_bracketed && !is_closed ? "]" : "") == 0;
}

lattice_status lattice__take_array(struct lattice__draft *draft, const struct lattice__given *given,
                                   lattice_error *error)
{
    uint64_t count = 0;
    if (*given->value && !read_array(given->value, &count))
        return lattice__refuse_value(given, "is not a list of indexes",
                                     "Write it as 0-9, 1,4,7-9 or 0-99:2%20.", error);
    if (count > MOST_ARRAY_TASKS)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "Split it into several arrays.",
                             "\"%.80s\" has more than %d tasks", given->value, MOST_ARRAY_TASKS);
    draft->array = count ? given->value : NULL;
    return LATTICE_OK;
}

/* ID, ID_INDEX or ID_*, and then [+MINUTES]. */
static bool scan_job(const char **cursor)
{
    uint64_t id, ignored;
    if (!lattice__text_scan_number(cursor, &id) || id == 0)
        return false;
    if (lattice__text_starts_with(*cursor, "_*"))
        *cursor += 2;
    else if (!scan_marked_number(cursor, '_', &ignored))
        return false;
    return scan_marked_number(cursor, '+', &ignored);
}

static bool scan_condition(const char **cursor)
{
    static const char *const kinds[] = {
        "after:", "afterany:", "afterburstbuffer:", "aftercorr:", "afternotok:", "afterok:",
    };
    if (strncasecmp(*cursor, "singleton", strlen("singleton")) == 0) {
        *cursor += strlen("singleton");
        return true;
    }
    for (size_t i = 0; i < ARRAY_LENGTH(kinds); i++) {
        if (strncasecmp(*cursor, kinds[i], strlen(kinds[i])) != 0)
            continue;
        for (*cursor += strlen(kinds[i]); scan_job(cursor); ++*cursor) {
            if (**cursor != ':')
                return true;
        }
        return false;
    }
    return scan_job(cursor);
}

lattice_status lattice__take_dependency(struct lattice__draft *draft,
                                        const struct lattice__given *given, lattice_error *error)
{
    (void)draft;
    if (!*given->value || strcmp(given->value, "0") == 0)
        return LATTICE_OK;
    for (const char *at = given->value; scan_condition(&at); at++) {
        if (!*at)
            return LATTICE_OK;
        if (*at != ',' && *at != '?')
            break;
    }
    return lattice__refuse_value(given, "is not a list of dependencies",
                                 "Write it as afterok:12:13,afterany:14 or singleton.", error);
}
