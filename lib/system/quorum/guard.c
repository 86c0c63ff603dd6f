/* Keeps libraft 0.22 off the paths on which it goes wrong. To Raft, each of these corrections is a
 * message that was lost or was shorter, or what its paper says should happen. */
#include "system/quorum/replica.h"

static void shorten(struct raft_append_entries *append, unsigned count)
{
    if (count == 0 && append->n_entries) {
        raft_free(append->entries[0].batch);
        raft_free(MOVE(append->entries));
    }
    append->n_entries = count;
}

void lattice__raft_message_clear(struct raft_message *message)
{
    if (message->type == RAFT_APPEND_ENTRIES) {
        shorten(&message->append_entries, 0);
    } else if (message->type == RAFT_INSTALL_SNAPSHOT) {
        raft_configuration_close(&message->install_snapshot.conf);
        raft_free(message->install_snapshot.data.base);
    }
}

/* libraft refuses entries that start before its log does, and the leader would offer the same
 * again. What a snapshot covers is committed, so every later leader has it. */
static void skip_to_snapshot(const struct raft *raft, struct raft_append_entries *append)
{
    if (append->prev_log_index > raft->trail.offset ||
        append->prev_log_index >= raft->trail.snapshot.index)
        return;
    shorten(append, 0);
    append->prev_log_index = raft->trail.snapshot.index;
    append->prev_log_term = raft->trail.snapshot.term;
}

/* libraft files a configuration under the index of the first new entry, and can take back only the
 * last. So one must come first in its message, and after the one before it has been applied. */
static void deliver_entries(struct raft *raft, raft_io_recv_cb deliver,
                            struct raft_message *message)
{
    struct raft_append_entries *append = &message->append_entries;
    skip_to_snapshot(raft, append);
    unsigned count = 1;
    while (count < append->n_entries && append->entries[count].type != RAFT_CHANGE)
        count++;
    shorten(append, LESSER(count, append->n_entries));

    if (append->n_entries && append->entries[0].type == RAFT_CHANGE &&
        raft->configuration_uncommitted_index &&
        raft->configuration_uncommitted_index <= append->prev_log_index) {
        struct raft_message heartbeat = *message;
        heartbeat.append_entries.entries = NULL;
        heartbeat.append_entries.n_entries = 0;
        /* Nobody writes one until the one before is committed, which a new leader may not know. */
        heartbeat.append_entries.leader_commit =
            GREATER(append->leader_commit, raft->configuration_uncommitted_index);
        deliver(raft->io, &heartbeat);
        if (raft->configuration_uncommitted_index)
            shorten(append, 0);
    }
    deliver(raft->io, message);
}

/* A standby may have been made a voter without having heard of it, and its vote may be needed.
 * It never stands, and so never forgets the last leader, for whose sake it would refuse. */
static void deliver_vote_request(struct raft *raft, raft_io_recv_cb deliver,
                                 struct raft_message *message)
{
    struct raft_server *self = NULL;
    for (unsigned i = 0; i < raft->configuration.n; i++) {
        if (raft->configuration.servers[i].id == raft->id &&
            raft->configuration.servers[i].role == RAFT_STANDBY)
            self = &raft->configuration.servers[i];
    }
    if (self) {
        self->role = RAFT_VOTER;
        message->request_vote.disrupt_leader = true;
    }
    deliver(raft->io, message);
    if (self)
        self->role = RAFT_STANDBY;
}

static bool can_install(struct lattice__replica *replica,
                        const struct raft_install_snapshot *install)
{
    const struct raft *raft = replica->raft;
    if (raft->legacy.snapshot_taking || raft->legacy.snapshot_install || raft->snapshot.installing)
        return false;
    lattice_error error;
    lattice_status status =
        lattice__envelope_open(install->data.base, install->data.len, install->last_index, &error);
    if (status == LATTICE_ERR_UNSUPPORTED)
        lattice__replica_fail(replica, &error);
    return status == LATTICE_OK;
}

/* A late refusal would take libraft back to before what the follower has confirmed. It then
 * counts a negative number of entries in flight, and never sends another. */
static void discount_late_refusal(struct raft_append_entries_result *result, raft_index match)
{
    if (!result->rejected)
        return;
    if (result->rejected <= match)
        result->rejected = result->last_log_index = 0;
    else
        result->last_log_index = GREATER(result->last_log_index, match);
}

/* libraft sends a lost snapshot again when a heartbeat at its index is refused. But once there is
 * a newer one the heartbeats are at that index, and it ignores their refusal. */
static void deliver_result(struct lattice__replica *replica, raft_io_recv_cb deliver,
                           struct raft_message *message)
{
    struct raft *raft = replica->raft;
    raft_index match = 0;
    bool is_follower = raft_match_index(raft, message->server_id, &match) == 0;
    discount_late_refusal(&message->append_entries_result, match);
    struct raft_message original = *message;
    deliver(raft->io, message);
    if (!is_follower || original.append_entries_result.rejected != raft->trail.snapshot.index)
        return;
    for (size_t i = 0; i < ARRAY_LENGTH(replica->earlier_snapshots); i++) {
        struct raft_message refusal = original;
        refusal.append_entries_result.rejected = replica->earlier_snapshots[i];
        if (replica->earlier_snapshots[i] > match)
            deliver(raft->io, &refusal);
    }
}

void lattice__replica_receive(struct lattice__replica *replica, raft_io_recv_cb deliver,
                              struct raft_message *message)
{
    struct raft *raft = replica->raft;
    if (replica->has_failed || (message->type == RAFT_INSTALL_SNAPSHOT &&
                                !can_install(replica, &message->install_snapshot)))
        lattice__raft_message_clear(message);
    else if (message->type == RAFT_APPEND_ENTRIES)
        deliver_entries(raft, deliver, message);
    else if (message->type == RAFT_APPEND_ENTRIES_RESULT)
        deliver_result(replica, deliver, message);
    else if (message->type == RAFT_REQUEST_VOTE)
        deliver_vote_request(raft, deliver, message);
    else
        deliver(raft->io, message);
    lattice__replica_notice_loss(replica);
    if (raft_state(raft) == RAFT_LEADER)
        replica->ops->wake(replica);
}

/* libraft lets a lone voter lead again in its old term. A standby may hold entries of that term
 * which the voter lost in a crash, and would take them for the ones written in their place. */
static bool leads_in_old_term(const struct lattice__replica *replica)
{
    const struct raft *raft = replica->raft;
    if (raft->state != RAFT_LEADER || replica->term == raft->current_term)
        return false;
    unsigned voters = 0;
    for (unsigned i = 0; i < raft->configuration.n; i++)
        voters += raft->configuration.servers[i].role == RAFT_VOTER;
    return voters == 1;
}

bool lattice__replica_secure_term(struct lattice__replica *replica)
{
    struct raft *raft = replica->raft;
    if (!leads_in_old_term(replica))
        return true;
    raft->current_term++;
    raft->voted_for = raft->id;
    return raft->io->set_term(raft->io, raft->current_term) == 0 &&
           raft->io->set_vote(raft->io, raft->id) == 0;
}

static bool vet_snapshot(struct lattice__replica *replica, struct raft_install_snapshot *install)
{
    lattice_error error;
    if (lattice__envelope_open(install->data.base, install->data.len, install->last_index,
                               &error) != LATTICE_OK) {
        lattice__log(&replica->log, LATTICE_LOG_WARNING,
                     "the snapshot on disk is damaged: %s; taking another", error.message);
        lattice__replica_snapshot_soon(replica);
        return false;
    }
    /* If a newer one was written while it loaded, libraft gives that the older one's term. */
    install->last_term = replica->raft->trail.snapshot.term;
    return install->last_index == replica->raft->trail.snapshot.index;
}

/* A standby never stands, and with the longest log it refuses its vote to all who still take it
 * for a voter. So while the voters may disagree on who they are, it gets only what is committed. */
static void withhold_uncommitted(const struct lattice__replica *replica,
                                 struct raft_message *message)
{
    const struct raft *raft = replica->raft;
    struct raft_append_entries *append = &message->append_entries;
    if ((replica->is_leading && !raft->configuration_uncommitted_index) ||
        lattice__replica_rank(replica, message->server_id) == LATTICE__RANK_VOTER)
        return;
    raft_index committed = raft->commit_index - LESSER(append->prev_log_index, raft->commit_index);
    append->n_entries = (unsigned)LESSER(append->n_entries, committed);
}

/* libraft answers a pre-vote in the asker's term. One with the longest log and an old term would
 * never learn of the later one, and nobody else could win. */
static void reveal_term(const struct raft *raft, struct raft_request_vote_result *result)
{
    result->term = GREATER(result->term, raft->current_term);
}

bool lattice__replica_vet(struct lattice__replica *replica, struct raft_message *message)
{
    if (replica->has_failed || leads_in_old_term(replica))
        return false;
    if (message->type == RAFT_INSTALL_SNAPSHOT)
        return vet_snapshot(replica, &message->install_snapshot);
    if (message->type == RAFT_APPEND_ENTRIES)
        withhold_uncommitted(replica, message);
    if (message->type == RAFT_REQUEST_VOTE_RESULT)
        reveal_term(replica->raft, &message->request_vote_result);
    return true;
}
