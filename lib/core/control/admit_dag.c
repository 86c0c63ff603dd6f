#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "core/control/admission.h"
#include "core/message/workload.h"

struct step {
    PB(AllocationSpec) *spec;
    struct step *caller; /* The dependent by which the walk came here. */
    size_t next_edge;
    enum {
        UNSEEN,
        ON_PATH,
        PLACED
    } mark;
};

/* Its own variables come first, and so win. */
static lattice_status add_common_environment(struct lattice__admission *admission,
                                             PB(AllocationSpec) *spec, ProtobufCBinaryData common,
                                             lattice_error *error)
{
    ProtobufCBinaryData own = spec->inherited_env;
    if (!own.len || !common.len)
        return LATTICE_OK;
    uint8_t *both = lattice__arena_calloc(admission->arena, own.len + common.len, 1);
    if (!both)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "Set the variables in the commands instead.",
                             "the allocations' environments are too large together");
    memcpy(both, own.data, own.len);
    memcpy(both + own.len, common.data, common.len);
    spec->inherited_env = (ProtobufCBinaryData){ own.len + common.len, both };
    return LATTICE_OK;
}

static lattice_status admit_step(struct lattice__admission *admission, PB(AllocationSpec) *spec,
                                 const PB(AllocationSpec) *defaults, lattice_error *error)
{
    /* Admission changes what it is given, so each needs a copy. */
    PB(AllocationSpec) shown = *defaults;
    shown.inherited_env.len = 0;
    PB(AllocationSpec) *copy = lattice__message_copy(admission->arena, &shown);
    if (!copy)
        return lattice__fail_nomem(error);
    if (!*spec->name)
        spec->name = spec->id;
    /* The time limit of the other steps would stop a service. */
    if (lattice__spec_is_service(spec) && !lattice__spec_is_service(copy) && copy->lifecycle)
        copy->lifecycle->walltime_seconds = 0;
    lattice__spec_fill(spec, copy);
    TRY(lattice__admit(admission, spec, error));
    return add_common_environment(admission, spec, defaults->inherited_env, error);
}

static lattice_status refuse_reference(const PB(DagSpec) *dag, const struct step *steps,
                                       const struct step *step, const char *name,
                                       lattice_error *error)
{
    struct lattice__spelling spelling = { .word = name };
    for (size_t i = 0; i < dag->n_allocations; i++)
        lattice__spelling_offer(&spelling, lattice__step_name(steps[i].spec));
    lattice__describe(error, LATTICE_ERR_INVALID, "A ref names an allocation of the same DAG.",
                      "\"%.80s\" depends on \"%.80s\", which is not in the DAG",
                      lattice__step_name(step->spec), name);
    if (spelling.nearest)
        lattice__error_set_hint(error, "Did you mean \"%s\"?", spelling.nearest);
    return LATTICE_ERR_INVALID;
}

static lattice_status refuse_cycle(const struct step *step, const struct step *again,
                                   lattice_error *error)
{
    char path[200];
    lattice__text_format(path, sizeof(path), "%s", lattice__step_name(again->spec));
    for (const struct step *end = again->caller; step != end; step = step->caller)
        lattice__text_format(path + strlen(path), sizeof(path) - strlen(path), " -> %s",
                             lattice__step_name(step->spec));
    return lattice__fail(error, LATTICE_ERR_INVALID, "Take one of these dependencies out.",
                         "the DAG has a cycle: %s", path);
}

/* A walk in depth, which keeps the given order wherever the edges allow. */
static lattice_status put_in_order(PB(DagSpec) *dag, struct step *steps,
                                   const struct lattice__map *by_name, lattice_error *error)
{
    for (size_t first = 0, placed = 0; first < dag->n_allocations; first++) {
        for (struct step *step = &steps[first]; step && step->mark != PLACED;) {
            step->mark = ON_PATH;
            if (step->next_edge == step->spec->n_depends_on) {
                step->mark = PLACED;
                dag->allocations[placed++] = step->spec;
                step = step->caller;
                continue;
            }
            const PB(Dependency) *edge = step->spec->depends_on[step->next_edge++];
            struct step *other = lattice__map_get_name(by_name, edge->ref);
            if (edge->condition == PB_ENUM(CONDITION, MUTEX) || (other && other->mark == PLACED))
                continue;
            if (!other)
                return refuse_reference(dag, steps, step, edge->ref, error);
            if (other->mark == ON_PATH)
                return refuse_cycle(step, other, error);
            other->caller = step;
            step = other;
        }
    }
    return LATTICE_OK;
}

static lattice_status check_dag(const struct lattice__admission *admission, const PB(DagSpec) *dag,
                                lattice_error *error)
{
    uint64_t most = admission->scheduling->state->records->config.max_dag_size;
    if (dag->n_allocations > most)
        return lattice__fail(
            error, LATTICE_ERR_LIMIT, "Split it, or raise scheduling.max_dag_size.",
            "the DAG has %zu allocations, and the limit is %" PRIu64, dag->n_allocations, most);
    if (!dag->n_allocations)
        return lattice__fail(error, LATTICE_ERR_INVALID, "List them under `allocations`.",
                             "the DAG has no allocations");
    if (strlen(dag->name) > 1024)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "Shorten it.",
                             "the DAG's name is longer than the limit of 1024 bytes");
    return LATTICE_OK;
}

lattice_status lattice__admit_dag(struct lattice__admission *admission, PB(DagSpec) *dag,
                                  lattice_error *error)
{
    TRY(check_dag(admission, dag, error));
    if (!dag->defaults)
        dag->defaults = lattice__message_new(admission->arena, PB_TYPE(allocation_spec));
    struct step *steps =
        lattice__arena_calloc(admission->arena, dag->n_allocations, sizeof(*steps));
    OWNED(lattice__map_clear) struct lattice__map by_name = { 0 };
    if (!dag->defaults || !steps || !lattice__map_reserve(&by_name, dag->n_allocations))
        return lattice__fail_nomem(error);
    TRY(lattice__admit_environment(admission, dag->defaults, error));

    admission->is_in_dag = true;
    for (size_t i = 0; i < dag->n_allocations; i++) {
        PB(AllocationSpec) *spec = steps[i].spec = dag->allocations[i];
        lattice_status status = admit_step(admission, spec, dag->defaults, error);
        const char *name = lattice__text_field(lattice__step_name(spec));
        if (status != LATTICE_OK) {
            lattice__error_locate(error, "allocation %zu%s%.60s", i + 1, *name ? ", " : "", name);
            return status;
        }
        if (lattice__map_get_name(&by_name, name))
            return lattice__fail(error, LATTICE_ERR_INVALID, "Give each a name of its own.",
                                 "the DAG has two allocations \"%.100s\"", name);
        lattice__map_put_name(&by_name, name, &steps[i]);
    }
    return put_in_order(dag, steps, &by_name, error);
}
