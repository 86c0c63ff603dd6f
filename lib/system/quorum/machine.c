/* The machine as libraft sees it: entries to apply, and snapshots to take and to restore. */
#include "base/error.h"
#include "base/memory.h"
#include "core/state/model.h"
#include "system/quorum/entry.h"
#include "system/quorum/replica.h"

enum {
    /* libraft keeps the log in memory, and a restart replays it. */
    LEAST_LOG_BYTES = 32 << 20,
    QUICK_SNAPSHOT_BYTES = 16 << 20,
    TRAILING_ENTRIES =
        512, /* Stay in memory after a snapshot, for a follower that is a little behind. */
};

static lattice_status apply_entry(struct lattice__replica *replica, const struct raft_buffer *entry,
                                  lattice_error *error)
{
    raft_index index = raft_last_applied(replica->raft) + 1;
    struct lattice__entry_reader reader;
    TRY(lattice__entry_open(&reader, entry->base, entry->len, error));
    while (reader.at < reader.end) {
        lattice_command command;
        lattice_verdict verdict = { 0 };
        TRY(lattice__entry_next(&reader, &command, error));
        TRY(replica->machine.apply(&command, &verdict, replica->machine.userdata, error));
        lattice__replica_on_verdict(replica, index, &verdict);
    }
    return LATTICE_OK;
}

/* From here on nothing is applied and no snapshot is taken, so the log on disk stays whole. */
static void stop_on_failure(struct lattice__replica *replica, lattice_status status,
                            lattice_error *error)
{
    if (status == LATTICE_OK)
        return;
    error->status = status;
    lattice__error_locate(error, "stopped rather than skip part of the Raft log");
    lattice__replica_fail(replica, error);
}

static int on_apply(struct raft_fsm *fsm, const struct raft_buffer *entry, void **result)
{
    struct lattice__replica *replica = fsm->data;
    lattice_error error = { 0 };
    *result = NULL;
    lattice__replica_notice_loss(replica);
    if (!replica->has_failed)
        stop_on_failure(replica, apply_entry(replica, entry, &error), &error);

    replica->log_bytes += entry->len;
    if (replica->log_bytes > GREATER(2 * replica->snapshot_bytes, LEAST_LOG_BYTES))
        raft_set_snapshot_threshold(replica->raft, 1);
    if (replica->term)
        replica->ops->wake(replica);
    return 0;
}

lattice_status lattice__replica_save(struct lattice__replica *replica, raft_index index,
                                     lattice_error *error)
{
    struct raft_buffer contents = { 0 };
    TRY(replica->machine.save(&contents.base, &contents.len, replica->machine.userdata, error));
    replica->envelope =
        lattice__envelope_seal(replica->quorum_id, index, contents.base, contents.len);
    replica->snapshot[0] = (struct raft_buffer){ &replica->envelope, sizeof(replica->envelope) };
    replica->snapshot[1] = contents;
    return LATTICE_OK;
}

void lattice__replica_drop_snapshot(struct lattice__replica *replica)
{
    lattice_free(MOVE(replica->snapshot[1].base));
}

static void start_interval(struct lattice__replica *replica, size_t snapshot_bytes)
{
    replica->log_bytes = 0;
    replica->snapshot_bytes = snapshot_bytes;
    /* A large state is not worth saving for a little log. */
    raft_set_snapshot_threshold(replica->raft, snapshot_bytes > QUICK_SNAPSHOT_BYTES
                                                   ? UINT32_MAX
                                                   : replica->snapshot_entries);
}

static int on_snapshot(struct raft_fsm *fsm, struct raft_buffer *buffers[], unsigned *count)
{
    struct lattice__replica *replica = fsm->data;
    struct raft *raft = replica->raft;
    /* libraft's commit index can fall back, and its committed configuration can lag. */
    if (replica->has_failed || raft->last_applied != raft->commit_index ||
        raft->configuration_uncommitted_index || raft->legacy.snapshot_install ||
        raft->last_stored < raft->commit_index)
        return RAFT_BUSY;
    if (replica->snapshot_bytes + replica->log_bytes > QUICK_SNAPSHOT_BYTES &&
        !replica->ops->may_stall(replica))
        return RAFT_BUSY;

    lattice_error error = { 0 };
    if (lattice__replica_save(replica, raft->commit_index, &error) != LATTICE_OK) {
        lattice__log(&replica->log, LATTICE_LOG_WARNING,
                     "cannot take a snapshot: %s; will try again", error.message);
        return RAFT_BUSY;
    }
    lattice__log(&replica->log, LATTICE_LOG_DEBUG, "taking a snapshot of %zu bytes",
                 replica->snapshot[1].len);
    replica->entries_since_snapshot =
        (unsigned)(raft->commit_index - raft->trail.snapshot.index) + 1;
    raft_set_snapshot_trailing(raft, LESSER(replica->entries_since_snapshot, TRAILING_ENTRIES));
    start_interval(replica, replica->snapshot[1].len);
    size_t slot = replica->snapshot_count++ % ARRAY_LENGTH(replica->earlier_snapshots);
    replica->earlier_snapshots[slot] = raft->trail.snapshot.index;
    *buffers = replica->snapshot;
    *count = ARRAY_LENGTH(replica->snapshot);
    return 0;
}

static int on_snapshot_written(struct raft_fsm *fsm, struct raft_buffer *buffers[], unsigned *count)
{
    lattice__replica_drop_snapshot(fsm->data);
    *buffers = NULL;
    *count = 0;
    return 0;
}

/* Whatever brings a snapshot has checked its envelope. */
static int on_restore(struct raft_fsm *fsm, struct raft_buffer *snapshot)
{
    struct lattice__replica *replica = fsm->data;
    const char *contents = (char *)snapshot->base + sizeof(replica->envelope);
    size_t size = snapshot->len - sizeof(replica->envelope);
    lattice_error error = { 0 };
    lattice__replica_notice_loss(replica);
    replica->quorum_id = lattice__envelope_get_quorum_id(snapshot->base);
    stop_on_failure(replica,
                    replica->machine.restore(contents, size, replica->machine.userdata, &error),
                    &error);
    start_interval(replica, size);
    raft_free(snapshot->base);
    return 0;
}

void lattice__replica_open(struct lattice__replica *replica)
{
    replica->fsm =
        (struct raft_fsm){ 2, replica, on_apply, on_snapshot, on_restore, on_snapshot_written };
}

void lattice__replica_tune(struct lattice__replica *replica)
{
    raft_set_pre_vote(replica->raft, true);
    raft_set_capacity_threshold(replica->raft, 0);
    start_interval(replica, 0);
}

void lattice__replica_snapshot_soon(struct lattice__replica *replica)
{
    raft_set_snapshot_threshold(replica->raft, 1);
    lattice__replica_propose(replica, NULL, NULL, NULL, NULL);
}

static lattice_status apply_to_state(const lattice_command *command, lattice_verdict *verdict,
                                     void *state, lattice_error *error)
{
    return lattice_state_apply(state, command, verdict, error);
}

static lattice_status save_state(void **bytes, size_t *size, void *state, lattice_error *error)
{
    return lattice_state_save(state, bytes, size, error);
}

static lattice_status restore_state(const void *bytes, size_t size, void *state,
                                    lattice_error *error)
{
    return lattice_state_restore(state, bytes, size, error);
}

static lattice_status check_for_state(const lattice_command *command, void *state,
                                      lattice_error *error)
{
    (void)state;
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    return lattice__command_unpack(&arena, command, &(PB(Command) *){ NULL }, error);
}

lattice_machine lattice__state_machine(lattice_state *state)
{
    return (lattice_machine){ sizeof(lattice_machine), apply_to_state,  save_state,
                              restore_state,           check_for_state, state };
}
