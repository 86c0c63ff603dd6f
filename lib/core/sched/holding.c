#include "core/sched/holding.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "core/sched/model.h"

struct holding *lattice__holding_new(const uint64_t *set, size_t words)
{
    size_t first = 0, count = 0;
    while (first < words && !set[first])
        first++;
    for (size_t i = first; i < words; i++)
        count += set[i] != 0;
    struct holding *holding =
        lattice__realloc(NULL, 1, sizeof(*holding) + count * sizeof(struct patch));
    if (!holding)
        return NULL;
    holding->node_count = holding->patch_count = 0;
    for (size_t i = first; holding->patch_count < count; i++) {
        if (set[i]) {
            holding->patches[holding->patch_count++] = (struct patch){ i, set[i] };
            holding->node_count += lattice__count_bits(set[i]);
        }
    }
    return holding;
}

struct holding *lattice__holding_move(const struct holding *holding, const uint32_t *moves,
                                      struct layout *layout)
{
    lattice__bitset_empty(layout->chosen, layout->words);
    FOR_EACH_PATCH (patch, holding) {
        for (struct patch rest = *patch; rest.bits;)
            lattice__bitset_put(layout->chosen, moves[take_position(&rest)], true);
    }
    return lattice__holding_new(layout->chosen, layout->words);
}

bool lattice__holding_has(const struct holding *holding, size_t position)
{
    FOR_EACH_PATCH (patch, holding) {
        if (patch->word == position / 64)
            return lattice__bitset_has(&patch->bits, position % 64);
    }
    return false;
}

void lattice__holding_drop(struct holding *holding, size_t position)
{
    struct patch *patch = holding->patches;
    while (patch->word != position / 64)
        patch++;
    lattice__bitset_put(&patch->bits, position % 64, false);
    holding->node_count--;
}

size_t lattice__holding_count_in(const struct holding *holding, const uint64_t *set)
{
    size_t count = 0;
    FOR_EACH_PATCH (patch, holding)
        count += lattice__count_bits(set[patch->word] & patch->bits);
    return count;
}

void lattice__holding_add_to(const struct holding *holding, uint64_t *set)
{
    FOR_EACH_PATCH (patch, holding)
        set[patch->word] |= patch->bits;
}

void lattice__holding_remove_from(const struct holding *holding, uint64_t *set)
{
    FOR_EACH_PATCH (patch, holding)
        set[patch->word] &= ~patch->bits;
}

static uint64_t serial_of(const void *name_address)
{
    return CONTAINER_OF(*(const char *const *)name_address, struct node, name)->serial;
}

static int compare_serials(const void *a, const void *b)
{
    return (serial_of(a) > serial_of(b)) - (serial_of(a) < serial_of(b));
}

void lattice__holding_list(const struct holding *holding, const struct layout *layout,
                           const char **names)
{
    size_t count = 0;
    FOR_EACH_PATCH (patch, holding) {
        if (patch->bits == UINT64_MAX) {
            memcpy(names + count, layout->names + patch->word * 64, 64 * sizeof(*names));
            count += 64;
            continue;
        }
        for (struct patch rest = *patch; rest.bits;)
            names[count++] = layout->names[take_position(&rest)];
    }
    names[count] = NULL;
    if (!layout->is_in_order)
        qsort(names, count, sizeof(*names), compare_serials);
}
