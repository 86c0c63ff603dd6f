/* An array's indices as people write them: "0-99", "1,5,9", "0-20:4%2". */
#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "core/state/apply.h"

struct range {
    uint64_t first, last, step;
};

static bool scan_range(const char **cursor, struct range *range)
{
    *range = (struct range){ .step = 1 };
    if (!lattice__text_scan_number(cursor, &range->first))
        return false;
    range->last = range->first;
    if (**cursor == '-' && (++*cursor, !lattice__text_scan_number(cursor, &range->last)))
        return false;
    if (**cursor == ':' && (++*cursor, !lattice__text_scan_number(cursor, &range->step)))
        return false;
    return range->step && range->step <= INT32_MAX && range->first <= range->last &&
           range->last <= INT32_MAX;
}

/* Counts the indices, and also lists them unless `items` is NULL. */
static bool scan(const char *text, uint32_t *items, uint64_t *count, uint64_t *concurrency)
{
    *count = 0;
    do {
        struct range range;
        if (!scan_range(&text, &range))
            return false;
        for (uint64_t index = range.first; items && index <= range.last; index += range.step)
            *items++ = (uint32_t)index;
        *count += (range.last - range.first) / range.step + 1;
    } while (*text == ',' && *++text);
    if (*text == '%' && (text++, !lattice__text_scan_number(&text, concurrency)))
        return false;
    return *text == '\0' && text[-1] != ',' && *concurrency <= UINT32_MAX;
}

static int rising(const void *first, const void *second)
{
    uint32_t a = *(const uint32_t *)first, b = *(const uint32_t *)second;
    return (a > b) - (a < b);
}

lattice_status lattice__array_parse(const PB(TaskGroup) *group, uint64_t most,
                                    struct lattice__indices *indices, lattice_error *error)
{
    uint64_t count, concurrency = 0;
    if (!scan(group->indices, NULL, &count, &concurrency))
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Write them as 0-99, 1,5,9 or 0-20:4, and add %20 to run 20 at once.",
                             "\"%.80s\" are not an array's indices", group->indices);
    if (count > most)
        return lattice__fail(
            error, LATTICE_ERR_LIMIT, "Split it, or raise scheduling.max_array_size.",
            "the array has %" PRIu64 " tasks, and the limit is %" PRIu64, count, most);
    uint32_t *items = lattice__calloc(count, sizeof(*items)), kept = 0;
    if (!items)
        return lattice__fail_nomem(error);
    scan(group->indices, items, &count, &concurrency);
    qsort(items, count, sizeof(*items), rising);
    for (size_t i = 0; i < count; i++) {
        if (!kept || items[i] != items[kept - 1])
            items[kept++] = items[i];
    }
    *indices = (struct lattice__indices){ items, kept,
                                          group->concurrency ? group->concurrency
                                                             : (uint32_t)concurrency };
    return LATTICE_OK;
}

bool lattice__indices_find(const uint32_t *items, uint32_t count, uint32_t index, uint32_t *offset)
{
    const uint32_t *found = bsearch(&index, items, count, sizeof(index), rising);
    if (found)
        *offset = (uint32_t)(found - items);
    return found != NULL;
}
