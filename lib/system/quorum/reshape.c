/* Brings one server to another rank, a committed step at a time. */
#include "system/quorum/replica.h"

enum {
    NEAR_ENTRIES = 8,
    /* Under load a server is never quite level, so entries are held back, though never for long. */
    PAUSE_MS = 250,
    PAUSE_PERIOD_MS = 1000,
};

enum lattice__rank lattice__replica_rank(const struct lattice__replica *replica, raft_id id)
{
    static const enum lattice__rank ranks[] = {
        [RAFT_SPARE] = LATTICE__RANK_SPARE,
        [RAFT_STANDBY] = LATTICE__RANK_STANDBY,
        [RAFT_VOTER] = LATTICE__RANK_VOTER,
    };
    const struct raft_configuration *configuration = &replica->raft->configuration;
    for (unsigned i = 0; i < configuration->n; i++) {
        if (configuration->servers[i].id == id)
            return ranks[configuration->servers[i].role];
    }
    return LATTICE__RANK_ABSENT;
}

static bool raise_when_level(struct lattice__replica *replica, enum lattice__rank rank)
{
    struct raft *raft = replica->raft;
    raft_index match = 0, last = raft_last_index(raft);
    raft_match_index(raft, replica->goal.id, &match);
    if (match < last || replica->in_flight_count)
        return match + NEAR_ENTRIES >= last &&
               raft->io->time(raft->io) % PAUSE_PERIOD_MS < PAUSE_MS;
    if (rank == LATTICE__RANK_VOTER)
        return raft_transfer(raft, &replica->transfer, replica->goal.id, NULL) == 0;
    raft_assign(raft, &replica->change, replica->goal.id, RAFT_VOTER, NULL);
    return false;
}

/* A step that libraft refuses is tried again, until whoever set the goal gives up. */
bool lattice__replica_pursue_goal(struct lattice__replica *replica)
{
    struct raft *raft = replica->raft;
    struct lattice__goal *goal = &replica->goal;
    if (raft_transferee(raft))
        return true;
    if (!goal->id || !replica->is_leading || raft->configuration_uncommitted_index)
        return false;

    enum lattice__rank rank = lattice__replica_rank(replica, goal->id);
    if (rank == goal->rank || goal->id == raft->id)
        goal->id = 0;
    else if (goal->rank == LATTICE__RANK_ABSENT)
        raft_remove(raft, &replica->change, goal->id, NULL);
    else if (rank == LATTICE__RANK_ABSENT)
        raft_add(raft, &replica->change, goal->id, goal->address, NULL);
    else if (goal->rank > rank && rank >= LATTICE__RANK_STANDBY)
        return raise_when_level(replica, rank);
    else
        raft_assign(raft, &replica->change, goal->id,
                    goal->rank == LATTICE__RANK_SPARE ? RAFT_SPARE : RAFT_STANDBY, NULL);
    return false;
}
