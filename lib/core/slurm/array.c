/* The syntax of job arrays. The server counts their tasks. */
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "core/slurm/option.h"

/* Reads `mark` and a number, if `mark` comes next. False if the number is missing. */
static bool scan_marked_number(const char **cursor, char mark, uint64_t *number)
{
    if (**cursor != mark)
        return true;
    ++*cursor;
    return lattice__text_scan_number(cursor, number);
}

/* N or FIRST-LAST[:STEP] */
static bool scan_indexes(const char **cursor)
{
    uint64_t first, step = 1;
    if (!lattice__text_scan_number(cursor, &first))
        return false;
    uint64_t last = first;
    if (**cursor == '-' &&
        (!scan_marked_number(cursor, '-', &last) || !scan_marked_number(cursor, ':', &step)))
        return false;
    return first <= last && last <= INT32_MAX && step > 0;
}

static bool is_array(const char *text)
{
    bool is_bracketed = *text == '[';
    text += is_bracketed;
    for (bool has_more = true; has_more;) {
        if (!scan_indexes(&text))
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

/* Without the brackets, blanks and loose ends that sbatch lets pass. */
static const char *plain_indexes(struct lattice__arena *arena, const char *text)
{
    char *plain = lattice__arena_calloc(arena, strlen(text) + 1, 1), *out = plain;
    for (; plain && *text; text++) {
        if (!strchr("[] ", *text) && !(*text == ',' && out[-1] == ','))
            *out++ = *text;
    }
    while (out > plain && (out[-1] == ',' || out[-1] == '%'))
        *--out = '\0';
    return plain;
}

lattice_status lattice__take_array(struct lattice__draft *draft, const struct lattice__given *given,
                                   lattice_error *error)
{
    if (*given->value && !is_array(given->value))
        return lattice__refuse_value(given, "is not a list of indexes",
                                     "Write it as 0-9, 1,4,7-9 or 0-99:2%20.", error);
    draft->array = *given->value ? given->value : NULL;
    draft->spec.task_group = draft->array ? plain_indexes(&draft->arena, draft->array) : NULL;
    return LATTICE_OK;
}
