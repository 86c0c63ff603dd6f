#include "oracle.h"

#include <limits.h>

#include "base/macros.h"

static unsigned suited_nodes(const struct world *world, const struct world_job *job)
{
    unsigned nodes = 0;
    for (unsigned i = 0; i < NODE_COUNT; i++) {
        const struct world_node *node = &world->nodes[i];
        if (node->exists && node->gpus >= job->gpus &&
            (!job->any_feature || job->any_feature & node->features))
            nodes |= 1U << i;
    }
    return nodes & ~job->excluded;
}

unsigned matching_nodes(const struct world *world, const struct world_job *job)
{
    unsigned nodes = suited_nodes(world, job);
    for (unsigned i = 0; job->gpus && i < NODE_COUNT; i++) {
        if (world->nodes[i].gpus < job->gpus + world->nodes[i].held_gpus)
            nodes &= ~(1U << i);
    }
    return nodes;
}

static unsigned nodes_that_are(const struct world *world, lattice_availability availability)
{
    unsigned nodes = 0;
    for (unsigned i = 0; i < NODE_COUNT; i++)
        nodes |= (world->nodes[i].exists && world->nodes[i].availability == availability) << i;
    return nodes;
}

unsigned free_nodes(const struct world *world)
{
    unsigned nodes = nodes_that_are(world, LATTICE_AVAILABLE);
    for (unsigned id = 0; id < JOB_COUNT; id++)
        nodes &= ~world->jobs[id].nodes;
    return nodes;
}

static uint64_t end_of(const struct world_job *job)
{
    return job->limit_ms ? job->start_ms + job->limit_ms : NEVER;
}

unsigned nodes_idle_by(const struct world *world, uint64_t time_ms)
{
    unsigned nodes =
        nodes_that_are(world, LATTICE_AVAILABLE) | nodes_that_are(world, LATTICE_RELEASING);
    for (unsigned id = 0; id < JOB_COUNT; id++) {
        if (end_of(&world->jobs[id]) > time_ms)
            nodes &= ~world->jobs[id].nodes;
    }
    return nodes;
}

unsigned quota_left(const struct world *world, unsigned tenant)
{
    unsigned quota = world->quotas[tenant], held = 0;
    for (unsigned id = 0; id < JOB_COUNT; id++)
        held += world->jobs[id].tenant == tenant ? count_of(world->jobs[id].nodes) : 0;
    return quota ? quota - LESSER(quota, held) : UINT_MAX;
}

bool is_placement(const struct world *world, const struct world_job *job, unsigned nodes,
                  unsigned count)
{
    return count_of(nodes) == count && !(job->required & ~nodes) &&
           !(nodes & ~matching_nodes(world, job));
}

static bool are_enough(const struct world_job *job, unsigned nodes)
{
    return count_of(nodes) >= job->min_nodes && !(job->required & ~nodes);
}

static bool fits_in(const struct world *world, const struct world_job *job, unsigned nodes)
{
    return are_enough(job, nodes & matching_nodes(world, job));
}

lattice_wait_reason plain_reason(const struct world *world, const struct world_job *job)
{
    if (job->is_held)
        return LATTICE_WAIT_HELD;
    if (job->begin_ms > world->now_ms)
        return LATTICE_WAIT_BEGIN_TIME;
    if (!are_enough(job, suited_nodes(world, job)))
        return LATTICE_WAIT_NEVER_FITS;
    if (quota_left(world, job->tenant) < job->min_nodes)
        return LATTICE_WAIT_QUOTA;
    if (!fits_in(world, job, nodes_idle_by(world, NEVER)))
        return LATTICE_WAIT_NODES_UNAVAILABLE;
    return fits_in(world, job, free_nodes(world)) ? LATTICE_WAIT_NONE : LATTICE_WAIT_RESOURCES;
}

uint64_t earliest_start(const struct world *world, const struct world_job *job)
{
    if (fits_in(world, job, nodes_idle_by(world, world->now_ms)))
        return world->now_ms;
    uint64_t earliest_ms = NEVER;
    for (unsigned id = 0; id < JOB_COUNT; id++) {
        uint64_t end_ms = end_of(&world->jobs[id]);
        if (end_ms < earliest_ms && fits_in(world, job, nodes_idle_by(world, end_ms)))
            earliest_ms = end_ms;
    }
    return earliest_ms;
}

unsigned spread_of(const struct world *world, unsigned nodes)
{
    unsigned topologies = 0, conformances = 0;
    for (unsigned i = 0; i < NODE_COUNT; i++) {
        if (nodes >> i & 1) {
            const struct world_node *node = &world->nodes[i];
            topologies |= 1U << node->topology;
            conformances |= 1U << (node->conformance ? NODE_COUNT + node->conformance : i);
        }
    }
    return 2 * count_of(topologies) + (count_of(conformances) > 1);
}

unsigned count_suspect(const struct world *world, const struct world_job *job, unsigned nodes)
{
    unsigned count = 0;
    for (nodes &= ~job->required; nodes; nodes &= nodes - 1)
        count += world->nodes[__builtin_ctz(nodes)].suspect_gpus != 0;
    return count;
}

unsigned count_doubted(const struct world *world, const struct world_job *job, unsigned nodes)
{
    unsigned count = 0;
    for (nodes &= ~job->required; nodes; nodes &= nodes - 1) {
        const struct world_node *node = &world->nodes[__builtin_ctz(nodes)];
        count += node->suspect_gpus || node->held_gpus;
    }
    return count;
}

bool has_much_to_lose(const struct world_job *job, unsigned node_count)
{
    return node_count >= 4 || !job->limit_ms || node_count * job->limit_ms >= UINT64_C(4) * 3600000;
}

unsigned tier_rank_of(const struct world *world, const struct world_job *job, unsigned nodes)
{
    bool wants_best = has_much_to_lose(job, count_of(nodes));
    unsigned first = UINT_MAX, last = 0;
    for (unsigned i = 0; i < NODE_COUNT; i++) {
        if (!world->nodes[i].exists || !world->nodes[i].tier)
            continue;
        unsigned rank = wants_best ? world->nodes[i].tier : 5 - world->nodes[i].tier;
        first = LESSER(first, rank);
        last = (nodes & ~job->required) >> i & 1 ? GREATER(last, rank) : last;
    }
    return last ? last - first : 0;
}
