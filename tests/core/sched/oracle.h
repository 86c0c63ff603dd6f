/* Answers about a world by brute force, from its arrays alone. */
#ifndef LATTICE_TESTS_SCHED_ORACLE_H
#define LATTICE_TESTS_SCHED_ORACLE_H

#include "world.h"

#define NEVER UINT64_MAX

/* Counts down through the subsets of `nodes`, from `nodes` itself to 0. */
static inline unsigned next_subset(unsigned subset, unsigned nodes)
{
    return (subset - 1) & nodes;
}

/* Those that have what it needs, beside their held GPUs. */
unsigned matching_nodes(const struct world *world, const struct world_job *job);
unsigned free_nodes(const struct world *world);
/* The nodes that are not unavailable, and whose job must have ended by `time_ms`. */
unsigned nodes_idle_by(const struct world *world, uint64_t time_ms);
unsigned quota_left(const struct world *world, unsigned tenant);

/* Whether `nodes` are `count` nodes that the job could run on. */
bool is_placement(const struct world *world, const struct world_job *job, unsigned nodes,
                  unsigned count);
/* The reason, where LATTICE_WAIT_NONE stands for LATTICE_WAIT_PRIORITY too. */
lattice_wait_reason plain_reason(const struct world *world, const struct world_job *job);
/* When time limits guarantee the job its nodes, or NEVER. */
uint64_t earliest_start(const struct world *world, const struct world_job *job);

/* Lower is better: twice the topology groups, and one more for mixed conformance groups. */
unsigned spread_of(const struct world *world, unsigned nodes);
/* These leave out the nodes that the job names. Lower is better. */
unsigned count_suspect(const struct world *world, const struct world_job *job, unsigned nodes);
unsigned count_doubted(const struct world *world, const struct world_job *job, unsigned nodes);
/* How far down its liking of the tiers that there are the job had to go. */
unsigned tier_rank_of(const struct world *world, const struct world_job *job, unsigned nodes);
bool has_much_to_lose(const struct world_job *job, unsigned node_count);

#endif
