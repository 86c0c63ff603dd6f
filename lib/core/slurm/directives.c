#include "core/slurm/directives.h"

#include <assert.h>
#include <jansson.h>

#include "base/error.h"
#include "base/memory.h"

struct lattice__directives lattice__directives_of(const struct lattice__draft *draft)
{
    const lattice_job_spec *spec = &draft->spec;
    const struct {
        bool is_set;
        struct lattice__directive directive;
    } all[] = {
        { spec->name, { "name", spec->name } },
        { spec->nodes, { "nodes", .number = spec->nodes } },
        { spec->tasks, { "ntasks", .number = spec->tasks } },
        { spec->tasks_per_node, { "ntasks_per_node", .number = spec->tasks_per_node } },
        { draft->has_gpus_per_node, { "gpus_per_node", .number = spec->gpus_per_node } },
        { draft->has_walltime, { "walltime_seconds", .number = spec->walltime_seconds } },
        { draft->array, { "array", draft->array } },
        { spec->output, { "output", spec->output } },
    };
    struct lattice__directives set = { 0 };
    static_assert(ARRAY_LENGTH(all) < ARRAY_LENGTH(set.items), "the list needs room for its end");
    for (size_t i = 0, count = 0; i < ARRAY_LENGTH(all); i++) {
        if (all[i].is_set)
            set.items[count++] = all[i].directive;
    }
    return set;
}

lattice_status lattice__directives_to_json(const struct lattice__directives *directives,
                                           char **json, lattice_error *error)
{
    json_auto_t *object = json_object();
    for (const struct lattice__directive *item = directives->items; item->key; item++) {
        json_t *value =
            item->text ? json_string(item->text) : json_integer((json_int_t)item->number);
        if (json_object_set_new(object, item->key, value) != 0)
            return lattice__fail_nomem(error);
    }
    size_t size = json_dumpb(object, NULL, 0, 0);
    OWNED(lattice_free) char *text = lattice__calloc(size + 1, 1);
    if (size == 0 || !text || json_dumpb(object, text, size, 0) != size)
        return lattice__fail_nomem(error);
    *json = MOVE(text);
    return LATTICE_OK;
}
