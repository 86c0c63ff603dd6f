/* Files of weights. */
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "core/replay/reader.h"
#include "core/replay/report.h"

/* In the order of lattice_factor, as the server's API names them. */
static const char *const keys[] = {
    "priority",   "wait_time",   "fair_share", "topology", "data_readiness", "backlog", "energy",
    "checkpoint", "conformance", "profile",    NULL,
};

const char *lattice__weight_key(size_t factor)
{
    return keys[factor];
}

static bool is_key(const char *name)
{
    const char *const *key = keys;
    while (*key && strcmp(*key, name) != 0)
        key++;
    return *key;
}

lattice_status lattice__weights_read(const struct lattice__value *map,
                                     lattice_cost_weights *weights, lattice_error *error)
{
    TRY(lattice__value_check_keys(map, keys, error));
    for (size_t i = 0; i < map->count; i++) {
        if (map->items[i].kind == LATTICE__VALUE_NULL)
            return lattice__value_fail(&map->items[i], error, "Give one, or remove the line.",
                                       "this has no value");
    }
    const struct lattice__value *value = lattice__value_get(map, "profile");
    const char *name = "hpc_batch";
    lattice_cost_profile profile;
    TRY(lattice__value_to_text(value, &name, error));
    lattice_status status = lattice_cost_profile_parse(name, &profile, error);
    if (status != LATTICE_OK)
        return lattice__value_locate(value, status, error);

    *weights = *lattice_cost_get_weights(profile);
    for (size_t factor = 0; factor < WEIGHT_COUNT; factor++) {
        if (!(value = lattice__value_get(map, keys[factor])))
            continue;
        TRY(lattice__value_to_real(value, &weights->of[factor], error));
        TRY(lattice__value_locate(value, lattice_cost_check_weights(weights, error), error));
    }
    return LATTICE_OK;
}

lattice_status lattice__weights_parse(const struct lattice__source *source,
                                      lattice_replay_weights **weights, size_t *count,
                                      lattice_error *error)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    const struct lattice__value *root;
    TRY(lattice__source_read_document(source, &arena, &root, error));
    TRY(lattice__value_expect(root, LATTICE__VALUE_MAP, error));
    bool is_by_vcluster = false;
    for (size_t i = 0; i < root->count; i++)
        is_by_vcluster |= root->items[i].kind == LATTICE__VALUE_MAP;

    size_t set_count = is_by_vcluster ? root->count : 1;
    OWNED(lattice_free) lattice_replay_weights *sets = lattice__calloc(set_count, sizeof(*sets));
    if (!sets)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < set_count; i++) {
        const struct lattice__value *map = is_by_vcluster ? &root->items[i] : root;
        if (is_by_vcluster && map->kind != LATTICE__VALUE_MAP)
            return lattice__value_fail(map, error, "Indent each weight below its vCluster's name.",
                                       "this is no vCluster with weights");
        if (is_by_vcluster && strlen(map->key) >= sizeof(sets->vcluster))
            return lattice__value_fail(map, error, "", "the name is too long");
        lattice__text_format(sets[i].vcluster, sizeof(sets->vcluster), "%s",
                             is_by_vcluster ? map->key : "");
        /* Text that is pasted from a page can lose its indentation, and leave a name above. */
        struct lattice__value rest = *map;
        if (!is_by_vcluster && rest.count > 1 && rest.items->kind == LATTICE__VALUE_NULL &&
            !is_key(rest.items->key)) {
            lattice__text_format(sets->vcluster, sizeof(sets->vcluster), "%s", rest.items++->key);
            rest.count--;
        }
        TRY(lattice__weights_read(&rest, &sets[i].weights, error));
    }
    *weights = MOVE(sets);
    *count = set_count;
    return LATTICE_OK;
}

void lattice__write_weights(struct lattice__buffer *out, const lattice_tuning *tuning)
{
    const char *name = tuning->best.vcluster;
    lattice__buffer_format(out, "# %s\n# %s\n", tuning->verdict, tuning->command);
    if (*name) {
        lattice__buffer_append_text(out, "'");
        for (const char *next = name; *next; next++)
            lattice__buffer_append(out, *next == '\'' ? "''" : next, *next == '\'' ? 2 : 1);
        lattice__buffer_append_text(out, "':\n");
    }
    for (size_t factor = 0; factor < WEIGHT_COUNT; factor++)
        lattice__buffer_format(out, "%s%s: %s\n", *name ? "  " : "", keys[factor],
                               lattice__decimal(tuning->best.weights.of[factor], 6).text);
}
