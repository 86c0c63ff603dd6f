/* Takes and gives up the lead, gathers proposals into entries, and hands each its verdict. */
#include "system/quorum/replica.h"

#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "system/quorum/entry.h"

enum {
    /* While these are being written, further proposals gather into the next. */
    ENTRIES_IN_FLIGHT = 2,
    FULL_ENTRY_BYTES = 1 << 20,
};

struct waiter {
    lattice_verdict_fn done;
    void *userdata;
};

struct batch {
    struct lattice__list link;
    struct raft_apply request;
    raft_index index;
    struct lattice__buffer entry;
    size_t size_bytes;
    struct waiter *waiters;
    size_t waiter_count, waiter_capacity, answered_count;
};

static void answer_next(struct batch *batch, const lattice_verdict *verdict)
{
    struct waiter waiter = batch->waiters[batch->answered_count++];
    if (waiter.done)
        waiter.done(verdict, waiter.userdata);
}

static void free_batch(struct lattice__replica *replica, struct batch *batch)
{
    lattice__list_remove(&batch->link);
    replica->waiting_bytes -= batch->size_bytes;
    replica->in_flight_count -= batch->index != 0;
    while (batch->answered_count < batch->waiter_count) {
        lattice_verdict verdict = { 0 };
        lattice__describe(&verdict.refusal, LATTICE_ERR_UNAVAILABLE,
                          "Repeat it with the same request id, or check whether it took effect.",
                          "the change may not have been stored: this member no longer leads");
        answer_next(batch, &verdict);
    }
    lattice__buffer_clear(&batch->entry);
    lattice_free(batch->waiters);
    lattice_free(batch);
}

void lattice__replica_on_verdict(struct lattice__replica *replica, raft_index index,
                                 const lattice_verdict *verdict)
{
    LIST_FOR_EACH (batch, &replica->in_flight, struct batch, link) {
        if (batch->index == index)
            answer_next(batch, verdict);
    }
}

void lattice__replica_forget(struct lattice__replica *replica, const void *userdata)
{
    const struct lattice__list *lists[] = { &replica->waiting, &replica->in_flight };
    for (size_t list = 0; list < ARRAY_LENGTH(lists); list++) {
        LIST_FOR_EACH (batch, lists[list], struct batch, link) {
            for (size_t i = 0; i < batch->waiter_count; i++) {
                if (batch->waiters[i].userdata == userdata)
                    batch->waiters[i].done = NULL;
            }
        }
    }
}

void lattice__replica_close(struct lattice__replica *replica)
{
    replica->is_leading = false;
    replica->term = 0;
    replica->goal.id = 0;
    LIST_FOR_EACH (batch, &replica->in_flight, struct batch, link)
        free_batch(replica, batch);
    LIST_FOR_EACH (batch, &replica->waiting, struct batch, link)
        free_batch(replica, batch);
}

void lattice__replica_notice_loss(struct lattice__replica *replica)
{
    struct raft *raft = replica->raft;
    if (!replica->term ||
        (raft_state(raft) == RAFT_LEADER && raft_current_term(raft) == replica->term))
        return;
    if (replica->is_leading) {
        replica->is_leading = false;
        replica->ops->on_leadership(replica);
    }
    lattice__replica_close(replica);
}

void lattice__replica_fail(struct lattice__replica *replica, const lattice_error *failure)
{
    replica->has_failed = true;
    replica->ops->on_failure(replica, failure);
}

/* NULL when memory runs out. */
static struct batch *open_batch(struct lattice__replica *replica)
{
    if (!lattice__list_is_empty(&replica->waiting)) {
        struct batch *last = CONTAINER_OF(replica->waiting.previous, struct batch, link);
        if (last->entry.size < FULL_ENTRY_BYTES)
            return last;
    }
    OWNED(lattice_free) struct batch *batch = lattice__calloc(1, sizeof(*batch));
    if (!batch)
        return NULL;
    lattice__entry_begin(&batch->entry);
    if (batch->entry.failed) {
        lattice__buffer_clear(&batch->entry);
        return NULL;
    }
    lattice__list_append(&replica->waiting, &batch->link);
    return MOVE(batch);
}

lattice_status lattice__replica_check_lead(const struct lattice__replica *replica,
                                           lattice_error *error)
{
    if (replica->is_leading && !replica->has_failed)
        return LATTICE_OK;
    return lattice__fail(error, LATTICE_ERR_UNAVAILABLE, "Ask the leader.",
                         "this member does not lead");
}

lattice_status lattice__replica_propose(struct lattice__replica *replica,
                                        const lattice_command *command, lattice_verdict_fn done,
                                        void *userdata, lattice_error *error)
{
    TRY(lattice__replica_check_lead(replica, error));

    struct batch *batch = open_batch(replica);
    if (!batch || !RESERVE(batch->waiters, batch->waiter_capacity, batch->waiter_count + 1))
        return lattice__fail_nomem(error);
    replica->ops->wake(replica);
    if (!command)
        return LATTICE_OK;

    size_t size = batch->entry.size;
    lattice__entry_add(&batch->entry, command);
    if (batch->entry.failed) {
        lattice__buffer_truncate(&batch->entry, size);
        return lattice__fail_nomem(error);
    }
    batch->waiters[batch->waiter_count++] = (struct waiter){ done, userdata };
    batch->size_bytes += command->size;
    replica->waiting_bytes += command->size;
    return LATTICE_OK;
}

static void send_batch(struct lattice__replica *replica, struct batch *batch)
{
    struct raft_buffer entry = { raft_malloc(batch->entry.size), batch->entry.size };
    if (!entry.base)
        return;
    memcpy(entry.base, batch->entry.data, entry.len);
    lattice__buffer_clear(&batch->entry);
    batch->index = raft_last_index(replica->raft) + 1;
    lattice__list_append(&replica->in_flight, &batch->link);
    replica->in_flight_count++;

    int result = raft_apply(replica->raft, &batch->request, &entry, 1, NULL);
    if (result != 0) {
        lattice_error error;
        lattice__describe(&error, LATTICE_ERR_SYSTEM, "Check the disk, and then start again.",
                          "cannot write the Raft log: %s", raft_strerror(result));
        lattice__replica_fail(replica, &error);
    }
}

static void retire_applied(struct lattice__replica *replica)
{
    LIST_FOR_EACH (batch, &replica->in_flight, struct batch, link) {
        if (batch->index > raft_last_applied(replica->raft))
            return;
        free_batch(replica, batch);
        if (!replica->is_leading) {
            replica->is_leading = true;
            replica->ops->on_leadership(replica);
        }
    }
}

void lattice__replica_step(struct lattice__replica *replica)
{
    lattice__replica_notice_loss(replica);
    if (replica->has_failed || raft_state(replica->raft) != RAFT_LEADER)
        return;
    /* A new leader knows what is committed only once an entry of its own is. */
    if (!replica->term) {
        if (!open_batch(replica) || !lattice__replica_secure_term(replica))
            return;
        replica->term = raft_current_term(replica->raft);
    }

    retire_applied(replica);
    if (lattice__replica_pursue_goal(replica))
        return;
    struct batch *batch = LIST_FIRST(&replica->waiting, struct batch, link);
    if (batch && replica->in_flight_count < ENTRIES_IN_FLIGHT) {
        send_batch(replica, batch);
        if (!lattice__list_is_empty(&replica->waiting))
            replica->ops->wake(replica);
    }
}
