/* Works out how many nodes a job needs, and what each must have, from its tasks and GPUs. */
#include <lattice/hostlist.h>

#include "base/error.h"
#include "core/control/admission.h"

enum {
    MOST_NAMED_NODES = 200000
};

static uint32_t share_of(uint32_t total, uint32_t parts)
{
    parts = GREATER(parts, 1);
    return total / parts + (total % parts != 0);
}

static uint64_t product(uint64_t a, uint64_t b, uint64_t most)
{
    uint64_t result;
    return __builtin_mul_overflow(a, b, &result) ? most : LESSER(result, most);
}

/* On the largest of the nodes that could take the job. */
static uint32_t nodes_for_work(const PB(Resources) *resources, lattice_scheduler_match match)
{
    uint32_t tasks_on_node = match.most_cpus / GREATER(resources->cpus_per_task, 1);
    if (resources->gpus_per_task)
        tasks_on_node = LESSER(tasks_on_node, match.most_gpus / resources->gpus_per_task);
    if (resources->tasks_per_node)
        tasks_on_node = resources->tasks_per_node;
    uint32_t gpus_on_node = resources->constraints->gpu_count;
    if (!gpus_on_node)
        gpus_on_node = match.most_gpus ? match.most_gpus : resources->gpus;
    /* Where not even one fits, the job is refused for what a node lacks, not for their number. */
    uint32_t for_tasks = tasks_on_node ? share_of(resources->tasks, tasks_on_node) : 1;
    return GREATER(for_tasks, share_of(resources->gpus, gpus_on_node));
}

static void spread_over_nodes(PB(Resources) *resources)
{
    PB(Constraints) *each = resources->constraints;
    uint32_t tasks = resources->tasks ? share_of(resources->tasks, resources->nodes)
                                      : GREATER(resources->tasks_per_node, 1);
    uint32_t cpus = product(tasks, GREATER(resources->cpus_per_task, 1), UINT32_MAX);
    uint32_t gpus = product(tasks, resources->gpus_per_task, UINT32_MAX);
    gpus = GREATER(gpus, share_of(resources->gpus, resources->nodes));
    each->cpus = GREATER(each->cpus, cpus);
    each->gpu_count = GREATER(each->gpu_count, gpus);

    uint64_t for_cpus = product(resources->memory_per_cpu_bytes, each->cpus, INT64_MAX);
    uint64_t for_gpus = product(resources->memory_per_gpu_bytes, each->gpu_count, INT64_MAX);
    each->memory_bytes = GREATER(each->memory_bytes, GREATER(for_cpus, for_gpus));
}

static lattice_status check_named(const char *hostlist, lattice_error *error)
{
    size_t count;
    TRY(lattice_hostlist_count(hostlist, &count, error));
    if (count > MOST_NAMED_NODES)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "Select nodes by a feature instead.",
                             "the job names %zu nodes, and the limit is %d", count,
                             MOST_NAMED_NODES);
    return LATTICE_OK;
}

static lattice_status count_required(const struct lattice__demand *demand, uint32_t *count,
                                     lattice_error *error)
{
    OWNED(lattice__map_clear) struct lattice__map distinct = { 0 };
    for (size_t i = 0; i < demand->required_count; i++) {
        if (!lattice__map_put_name(&distinct, demand->required[i], demand->required[i]))
            return lattice__fail_nomem(error);
    }
    *count = (uint32_t)distinct.count;
    return LATTICE_OK;
}

static lattice_status settle_node_count(struct lattice__admission *admission,
                                        PB(AllocationSpec) *spec, lattice_error *error)
{
    PB(Resources) *resources = spec->resources;
    OWNED(lattice__demand_clear) struct lattice__demand demand = { 0 };
    TRY(lattice__demand_read(&demand, spec, error));
    for (size_t i = 0; i < demand.excluded_count; i++) {
        if (!lattice__state_node(admission->scheduling->state, demand.excluded[i])) {
            lattice__admission_warn(admission, "excluding %s has no effect: there is no such node",
                                    demand.excluded[i]);
            break;
        }
    }

    uint32_t required, needed = 1;
    TRY(count_required(&demand, &required, error));
    bool is_fixed = resources->nodes && resources->max_nodes <= resources->nodes;
    if (!is_fixed && (resources->tasks || resources->gpus)) {
        lattice_scheduler_match match;
        TRY(lattice_scheduler_match_nodes(admission->scheduling->scheduler, &demand.job, &match,
                                          error));
        needed = nodes_for_work(resources, match);
        if (resources->max_nodes)
            needed = LESSER(needed, resources->max_nodes);
    }
    uint32_t most = GREATER(resources->nodes, resources->max_nodes);
    if (most && required > most)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Leave the node count out, or name fewer.",
                             "the job names %u nodes but asks for only %u", required, most);
    resources->nodes = GREATER(resources->nodes, GREATER(needed, required));
    return LATTICE_OK;
}

lattice_status lattice__admit_size(struct lattice__admission *admission, PB(AllocationSpec) *spec,
                                   lattice_error *error)
{
    if (!spec->resources)
        spec->resources = lattice__message_new(admission->arena, PB_TYPE(resources));
    if (spec->resources && !spec->resources->constraints)
        spec->resources->constraints = lattice__message_new(admission->arena, PB_TYPE(constraints));
    if (!spec->resources || !spec->resources->constraints)
        return lattice__fail_nomem(error);
    TRY(check_named(spec->resources->constraints->nodelist, error));
    TRY(check_named(spec->resources->constraints->exclude, error));
    TRY(settle_node_count(admission, spec, error));
    spread_over_nodes(spec->resources);

    OWNED(lattice__demand_clear) struct lattice__demand demand = { 0 };
    TRY(lattice__demand_read(&demand, spec, error));
    return lattice_scheduler_check_job(admission->scheduling->scheduler, &demand.job, error);
}
