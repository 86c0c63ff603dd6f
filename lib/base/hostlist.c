/* Host lists. A list is patterns such as "r[1-2]n[01-04,07]", and a pattern is text with groups of
 * ranges. */
#include <lattice/hostlist.h>

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"

enum {
    MOST_NAMES = 1000000,
    MOST_NAME_BYTES = 255,
    MOST_TOTAL_BYTES = 64 * 1024 * 1024,
    MOST_DIGITS = 18,
};

static const char separators[] = ", \t\r\n";
static const char syntax_hint[] = "Write host lists as in n[01-04,07],login1.";

struct range {
    uint64_t first, last;
    int width; /* Shorter numbers are padded with zeros. */
};

static bool is_name_byte(char byte)
{
    return (unsigned char)byte > ' ' && byte != 0x7f && byte != ',' && byte != '[' && byte != ']';
}

static size_t span_name_bytes(const char *text)
{
    size_t size = 0;
    while (is_name_byte(text[size]))
        size++;
    return size;
}

static int printed_width(uint64_t number, int least)
{
    int width = 1;
    for (; number >= 10; number /= 10)
        width++;
    return GREATER(width, least);
}

static bool scan_bound(const char **cursor, uint64_t *number, int *width)
{
    const char *start = *cursor;
    if (!lattice__text_scan_number(cursor, number) || *cursor - start > MOST_DIGITS)
        return false;
    *width = (int)(*cursor - start);
    return true;
}

/* Starts on the '[' or ',' before a range, and stops on whatever follows it. */
static bool scan_range(const char **cursor, struct range *range)
{
    int last_width;
    *cursor += 1 + strspn(*cursor + 1, " ");
    if (!scan_bound(cursor, &range->first, &range->width))
        return false;
    range->last = range->first;
    if (**cursor != '-')
        return true;
    ++*cursor;
    return scan_bound(cursor, &range->last, &last_width);
}

/* Measuring: finds every fault, and the room that the names need, without making any. */

struct extent {
    uint64_t names;
    uint64_t bytes; /* Of the longest name in a group or a pattern; of all names in a list. */
};

static lattice_status refuse_pattern(const char *pattern, const char *fault, lattice_error *error)
{
    return lattice__fail(error, LATTICE_ERR_INVALID, syntax_hint, "host list \"%.80s\" has %s",
                         pattern, fault);
}

static lattice_status check_limit(const char *text, uint64_t amount, int most, const char *unit,
                                  lattice_error *error)
{
    if (amount <= (uint64_t)most)
        return LATTICE_OK;
    return lattice__fail(error, LATTICE_ERR_LIMIT, "Look for a stray digit or a missing comma.",
                         "host list \"%.80s\" has more than %d %s", text, most, unit);
}

static lattice_status measure_group(const char *pattern, const char **cursor, struct extent *group,
                                    lattice_error *error)
{
    do {
        struct range range;
        bool is_range = scan_range(cursor, &range);
        if (!**cursor)
            return refuse_pattern(pattern, "a [ that is never closed", error);
        if (!is_range || (**cursor != ',' && **cursor != ']'))
            return refuse_pattern(pattern, "something other than numbers in brackets", error);
        if (range.last < range.first)
            return refuse_pattern(pattern, "a range that runs backwards", error);
        group->names += range.last - range.first + 1;
        group->bytes = GREATER(group->bytes, (uint64_t)printed_width(range.last, range.width));
        TRY(check_limit(pattern, group->names, MOST_NAMES, "names", error));
    } while (**cursor == ',');
    ++*cursor;
    return LATTICE_OK;
}

static lattice_status measure_pattern(const char **cursor, struct extent *extent,
                                      lattice_error *error)
{
    const char *pattern = *cursor;
    *extent = (struct extent){ .names = 1 };
    for (;;) {
        size_t literal_size = span_name_bytes(*cursor);
        extent->bytes += literal_size;
        *cursor += literal_size;
        if (**cursor != '[')
            break;
        struct extent group = { 0 };
        TRY(measure_group(pattern, cursor, &group, error));
        extent->names *= group.names;
        extent->bytes += group.bytes;
        TRY(check_limit(pattern, extent->names, MOST_NAMES, "names", error));
    }
    if (**cursor && !strchr(separators, **cursor))
        return refuse_pattern(pattern, **cursor == ']' ? "a ] without a [" : "a control character",
                              error);
    return check_limit(pattern, extent->bytes, MOST_NAME_BYTES, "bytes in one name", error);
}

static lattice_status measure_list(const char *text, struct extent *list, lattice_error *error)
{
    for (const char *at = text + strspn(text, separators); *at; at += strspn(at, separators)) {
        struct extent pattern;
        TRY(measure_pattern(&at, &pattern, error));
        list->names += pattern.names;
        list->bytes += pattern.names * (pattern.bytes + 1);
        TRY(check_limit(text, list->names, MOST_NAMES, "names", error));
        TRY(check_limit(text, list->bytes, MOST_TOTAL_BYTES, "bytes of names", error));
    }
    return LATTICE_OK;
}

lattice_status lattice_hostlist_count(const char *text, size_t *count, lattice_error *error)
{
    struct extent list = { 0 };
    TRY(measure_list(text, &list, error));
    *count = list.names;
    return LATTICE_OK;
}

/* Expanding a list that has been measured. */

struct expansion {
    char **next_name;
    char *next_byte;
    char name[MOST_NAME_BYTES + 1];
};

/* Adds each name that is the first `size` bytes of `expansion->name` and then the rest of a
 * pattern. Returns the end of the pattern. */
static const char *expand_rest(struct expansion *expansion, size_t size, const char *rest)
{
    while (is_name_byte(*rest))
        expansion->name[size++] = *rest++;
    if (*rest != '[') {
        *expansion->next_name++ = memcpy(expansion->next_byte, expansion->name, size);
        expansion->next_byte += size + 1;
        return rest;
    }

    const char *after_group = strchr(rest, ']') + 1, *end = after_group;
    for (struct range range; *rest != ']' && scan_range(&rest, &range);) {
        for (uint64_t number = range.first; number <= range.last; number++) {
            int digits = snprintf(expansion->name + size, sizeof(expansion->name) - size,
                                  "%0*" PRIu64, range.width, number);
            end = expand_rest(expansion, size + (size_t)digits, after_group);
        }
    }
    return end;
}

lattice_status lattice_hostlist_expand(const char *text, char ***names, size_t *count,
                                       lattice_error *error)
{
    struct extent list = { 0 };
    TRY(measure_list(text, &list, error));
    char **block = lattice__calloc(1, (list.names + 1) * sizeof(*block) + list.bytes);
    if (!block)
        return lattice__fail_nomem(error);

    struct expansion expansion = { block, (char *)(block + list.names + 1) };
    for (const char *at = text + strspn(text, separators); *at; at += strspn(at, separators))
        at = expand_rest(&expansion, 0, at);
    *names = block;
    *count = list.names;
    return LATTICE_OK;
}

/* Compressing. Only the number that ends a name is folded. */

struct numbered_name {
    size_t stem_size;
    struct range number; /* Its width is 0 if the name ends in no number. */
};

static struct numbered_name split_name(const char *name)
{
    size_t size = strlen(name);
    struct numbered_name split = { .stem_size = size };
    while (split.stem_size > 0 && size - split.stem_size < MOST_DIGITS &&
           isdigit((unsigned char)name[split.stem_size - 1]))
        split.stem_size--;
    const char *digits = name + split.stem_size;
    scan_bound(&digits, &split.number.first, &split.number.width);
    split.number.last = split.number.first;
    return split;
}

static bool is_padded(struct range number)
{
    return number.width > printed_width(number.first, 1);
}

/* Names share brackets if they share a stem and one rule of padding could have made them all. */
static size_t count_alike(const char *const *names, size_t count)
{
    struct numbered_name first = split_name(names[0]);
    int padding = is_padded(first.number) ? first.number.width : 1;
    size_t alike = 1;
    for (; first.number.width && alike < count; alike++) {
        struct numbered_name next = split_name(names[alike]);
        bool has_same_stem = next.stem_size == first.stem_size &&
                             memcmp(names[alike], names[0], first.stem_size) == 0;
        bool has_same_padding = next.number.width == first.number.width ||
                                next.number.width == printed_width(next.number.first, padding);
        if (!has_same_stem || !has_same_padding)
            break;
    }
    return alike;
}

static bool extend_range(struct range *range, struct range next)
{
    if (next.first != range->last + 1 || next.width != printed_width(next.first, range->width))
        return false;
    range->last = next.first;
    return true;
}

static void write_pattern(struct lattice__buffer *text, const char *const *names, size_t count)
{
    if (count == 1) {
        lattice__buffer_append_text(text, names[0]);
        return;
    }
    lattice__buffer_append(text, names[0], split_name(names[0]).stem_size);
    for (size_t i = 0; i < count;) {
        char opening = i == 0 ? '[' : ',';
        struct range range = split_name(names[i++]).number;
        while (i < count && extend_range(&range, split_name(names[i]).number))
            i++;
        lattice__buffer_format(text, "%c%0*" PRIu64, opening, range.width, range.first);
        if (range.last != range.first)
            lattice__buffer_format(text, "-%0*" PRIu64, range.width, range.last);
    }
    lattice__buffer_append_text(text, "]");
}

lattice_status lattice_hostlist_compress(const char *const *names, size_t count, char **text,
                                         lattice_error *error)
{
    for (size_t i = 0; i < count; i++) {
        size_t size = span_name_bytes(names[i]);
        if (size == 0 || size > MOST_NAME_BYTES || names[i][size])
            return lattice__fail(error, LATTICE_ERR_INVALID,
                                 "A name has 1 to 255 bytes, and no comma, bracket or blank.",
                                 "\"%.80s\" cannot be a name in a host list", names[i]);
    }

    struct lattice__buffer list = { 0 };
    for (size_t i = 0, alike; i < count; i += alike) {
        alike = count_alike(names + i, count - i);
        lattice__buffer_append_text(&list, i ? "," : "");
        write_pattern(&list, names + i, alike);
    }
    char *written = lattice__buffer_take(&list);
    if (!written)
        return lattice__fail_nomem(error);
    *text = written;
    return LATTICE_OK;
}
