#include "core/slurm/dag_file.h"

#include <string.h>

#include "base/map.h"
#include "base/text.h"
#include "core/slurm/option.h"

struct step {
    const struct lattice__value *map, *depends_on;
    PB(AllocationSpec) *spec;
};

struct graph {
    const struct lattice__dag_reader *reader;
    struct step *steps;
    size_t count;
    struct lattice__map by_name;
};

static void graph_clear_at_exit(struct graph *graph)
{
    lattice__map_clear(&graph->by_name);
}

static size_t count_programs(const PB(AllocationSpec) *spec)
{
    bool has_script = spec->raw_script.len > 0;
    return has_script + (*spec->entrypoint != '\0') + (!has_script && spec->n_command);
}

static lattice_status add_step(struct graph *graph, const struct lattice__value *map,
                               lattice_error *error)
{
    struct step *step = &graph->steps[graph->count++];
    step->map = map;
    TRY(lattice__step_read(graph->reader, map, &step->spec, &step->depends_on, error));
    PB(AllocationSpec) *spec = step->spec;
    spec->id = *spec->id ? spec->id : spec->name;
    spec->name = *spec->name ? spec->name : spec->id;
    if (!*spec->id)
        return lattice__value_fail(map, error, "Give it a name, or an id.", "the step has no name");
    if (count_programs(spec) != 1)
        return lattice__value_fail(map, error, "Give one of entrypoint, command and script.",
                                   "the step \"%.80s\" has %s to run", spec->id,
                                   count_programs(spec) ? "more than one thing" : "nothing");
    const struct step *earlier = lattice__map_get_name(&graph->by_name, spec->id);
    if (earlier)
        return lattice__value_fail(map, error, "Give each step a name of its own.",
                                   "\"%.80s\" already names the step on line %zu", spec->id,
                                   earlier->map->line);
    return lattice__map_put_name(&graph->by_name, spec->id, step) ? LATTICE_OK
                                                                  : lattice__fail_nomem(error);
}

static lattice_status check_ref(const struct graph *graph, const PB(Dependency) *edge,
                                const struct lattice__value *place, lattice_error *error)
{
    if (edge->condition == PB_ENUM(CONDITION, MUTEX) ||
        lattice__map_get_name(&graph->by_name, edge->ref))
        return LATTICE_OK;
    struct lattice__spelling spelling = { .word = edge->ref };
    for (size_t i = 0; i < graph->count; i++)
        lattice__spelling_offer(&spelling, graph->steps[i].spec->id);
    lattice__describe(error, LATTICE_ERR_INVALID, "A step depends only on steps of the same file.",
                      "%s:%zu: there is no step \"%.80s\"", place->file_name, place->line,
                      edge->ref);
    if (spelling.nearest)
        lattice__error_set_hint(error, "Did you mean \"%s\"?", spelling.nearest);
    return LATTICE_ERR_INVALID;
}

static bool has_ref_key(const struct lattice__value *value)
{
    return lattice__value_get(value, "ref") || lattice__value_get(value, "condition");
}

/* {ref: STEP, condition: CONDITION}; STEP: CONDITION; or text, as --depends-on takes it. */
static lattice_status read_edge(const struct graph *graph, const struct lattice__value *value,
                                const char *ref, PB(Dependency) *edge, lattice_error *error)
{
    static const char *const keys[] = { "ref", "condition", "alternative", NULL };
    struct lattice__arena *arena = graph->reader->arena;
    if (!ref && has_ref_key(value)) {
        TRY(lattice__value_check_keys(value, keys, error));
        for (size_t i = 0; i < value->count; i++)
            TRY(lattice__value_to_field(arena, &value->items[i], edge, error));
        return LATTICE_OK;
    }
    const char *text = "";
    TRY(lattice__value_to_text(value, &text, error));
    char *term = lattice__arena_format(arena, "%s%s%s", ref ? ref : "", ref ? ":" : "", text);
    if (!term)
        return lattice__fail_nomem(error);
    lattice_job_dependency read = { term, LATTICE_AFTER_SUCCESS };
    if (!lattice__map_get_name(&graph->by_name, term))
        TRY(lattice__value_locate(value, lattice__dependency_read(term, &read, error), error));
    edge->ref = lattice__text_field(read.ref);
    edge->condition = (PB(Condition))read.condition;
    return LATTICE_OK;
}

static lattice_status add_edge(const struct graph *graph, PB(AllocationSpec) *spec,
                               const struct lattice__value *value, const char *ref,
                               lattice_error *error)
{
    PB(Dependency) *edge = lattice__message_new(graph->reader->arena, PB_TYPE(dependency));
    if (!edge)
        return lattice__fail_nomem(error);
    TRY(read_edge(graph, value, ref, edge, error));
    spec->depends_on[spec->n_depends_on++] = edge;
    return check_ref(graph, edge, value, error);
}

static lattice_status read_edges(const struct graph *graph, const struct step *step,
                                 lattice_error *error)
{
    PB(AllocationSpec) *spec = step->spec;
    if (!step->depends_on) {
        /* Those of its script's header stand. */
        for (size_t i = 0; i < spec->n_depends_on; i++)
            TRY(check_ref(graph, spec->depends_on[i], step->map, error));
        return LATTICE_OK;
    }
    bool is_list = step->depends_on->kind == LATTICE__VALUE_LIST;
    const struct lattice__value *items = is_list ? step->depends_on->items : step->depends_on;
    size_t count = is_list ? step->depends_on->count : 1, most = count;
    for (size_t i = 0; i < count; i++)
        most += items[i].count;
    spec->n_depends_on = 0;
    spec->depends_on = lattice__arena_calloc(graph->reader->arena, most, sizeof(void *));
    if (!spec->depends_on)
        return lattice__fail_nomem(error);
    for (const struct lattice__value *item = items; item < items + count; item++) {
        bool is_by_step = item->kind == LATTICE__VALUE_MAP && !has_ref_key(item);
        if (!is_by_step)
            TRY(add_edge(graph, spec, item, NULL, error));
        for (size_t i = 0; is_by_step && i < item->count; i++)
            TRY(add_edge(graph, spec, &item->items[i], item->items[i].key, error));
    }
    return LATTICE_OK;
}

static lattice_status read_defaults(const struct lattice__dag_reader *reader,
                                    const struct lattice__value *map, PB(DagSpec) *dag,
                                    lattice_error *error)
{
    PB(AllocationSpec) *submitter = lattice__message_copy(reader->arena, reader->submitter);
    if (!submitter)
        return lattice__fail_nomem(error);
    dag->defaults = submitter;
    if (!map)
        return LATTICE_OK;
    const struct lattice__value *depends_on;
    TRY(lattice__step_read(reader, map, &dag->defaults, &depends_on, error));
    if (depends_on || count_programs(dag->defaults) || *dag->defaults->name || *dag->defaults->id)
        return lattice__value_fail(map, error, "Give those in each step.",
                                   "they cannot hold a name, dependencies or something to run");
    lattice__message_fill(dag->defaults, submitter);
    return LATTICE_OK;
}

static lattice_status read_steps(const struct lattice__dag_reader *reader,
                                 const struct lattice__value *list, PB(DagSpec) *dag,
                                 lattice_error *error)
{
    OWNED(graph_clear) struct graph graph = { reader };
    graph.steps = lattice__arena_calloc(reader->arena, list->count, sizeof(*graph.steps));
    dag->allocations = lattice__arena_calloc(reader->arena, list->count, sizeof(void *));
    if (!graph.steps || !dag->allocations)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < list->count; i++)
        TRY(add_step(&graph, &list->items[i], error));
    for (size_t i = 0; i < list->count; i++) {
        TRY(read_edges(&graph, &graph.steps[i], error));
        TRY(lattice__message_merge_maps(reader->arena, graph.steps[i].spec, dag->defaults, error));
        dag->allocations[dag->n_allocations++] = graph.steps[i].spec;
    }
    return LATTICE_OK;
}

lattice_status lattice__dag_read(const struct lattice__dag_reader *reader,
                                 const struct lattice__value *root, PB(DagSpec) **out,
                                 lattice_error *error)
{
    static const char *const keys[] = { "name", "defaults", "allocations", NULL };
    if (lattice__value_get(root, "dag") && root->count == 1)
        root = lattice__value_get(root, "dag");
    TRY(lattice__value_check_keys(root, keys, error));
    const struct lattice__value *steps = lattice__value_get(root, "allocations");
    TRY(lattice__value_expect(steps, LATTICE__VALUE_LIST, error));
    if (!steps || steps->count == 0)
        return lattice__value_fail(root, error, "List them under \"allocations:\".",
                                   "the workflow has no steps");

    PB(DagSpec) *dag = lattice__message_new(reader->arena, PB_TYPE(dag_spec));
    if (!dag)
        return lattice__fail_nomem(error);
    const char *name = "";
    TRY(lattice__value_to_text(lattice__value_get(root, "name"), &name, error));
    dag->name = lattice__text_field(name);
    TRY(read_defaults(reader, lattice__value_get(root, "defaults"), dag, error));
    TRY(read_steps(reader, steps, dag, error));
    *out = dag;
    return LATTICE_OK;
}
