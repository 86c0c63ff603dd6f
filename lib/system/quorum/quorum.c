/* Gathers proposals into entries, and hands each its verdict. */
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "core/state/model.h"
#include "system/os/file.h"
#include "system/os/random.h"
#include "system/quorum/member.h"

enum {
    DEFAULT_SNAPSHOT_ENTRIES = 8192,
    /* While these are being written, further proposals gather into the next. */
    ENTRIES_IN_FLIGHT = 2,
    FULL_ENTRY_BYTES = 1 << 20,
    MOST_WAITING_BYTES = 256 << 20,
};

struct waiter {
    lattice_verdict_fn done;
    void *userdata;
};

struct batch {
    struct lattice__list link;
    struct raft_apply request;
    lattice_quorum *quorum;
    uint64_t tag;
    struct lattice__buffer entry;
    size_t size_bytes;
    struct waiter *waiters;
    size_t waiter_count, waiter_capacity, answered_count;
};

struct lattice_quorum {
    struct lattice__member member;
    struct lattice__loop own_loop; /* Unused if the caller lends one. */
    struct lattice__list waiting, in_flight;
    struct lattice__task send;
    size_t in_flight_count, waiting_bytes;
    uint64_t last_tag;
    int lock;
    bool is_closing;
};

DEFINE_OWNED(lattice_quorum, lattice_quorum_free)

static void answer_next(struct batch *batch, const lattice_verdict *verdict)
{
    struct waiter waiter = batch->waiters[batch->answered_count++];
    if (waiter.done)
        waiter.done(verdict, waiter.userdata);
}

static void free_batch(struct batch *batch, const char *cause)
{
    lattice__list_remove(&batch->link);
    batch->quorum->waiting_bytes -= batch->size_bytes;
    while (batch->answered_count < batch->waiter_count) {
        lattice_verdict verdict = { 0 };
        lattice__describe(&verdict.refusal, LATTICE_ERR_UNAVAILABLE,
                          "Check whether it took effect before you repeat it.",
                          "the change may not have been stored: %s", cause);
        answer_next(batch, &verdict);
    }
    lattice__buffer_clear(&batch->entry);
    lattice_free(batch->waiters);
    lattice_free(batch);
}

static void on_verdict(struct lattice__member *member, uint64_t tag, const lattice_verdict *verdict)
{
    lattice_quorum *quorum = CONTAINER_OF(member, lattice_quorum, member);
    LIST_FOR_EACH (batch, &quorum->in_flight, struct batch, link) {
        if (batch->tag == tag && batch->answered_count < batch->waiter_count) {
            answer_next(batch, verdict);
            return;
        }
    }
}

/* A lone member that cannot append has nobody to hand over to. */
static void fail_batch(struct batch *batch, int result)
{
    lattice_quorum *quorum = batch->quorum;
    if (!quorum->is_closing) {
        lattice_error error;
        lattice__describe(&error, LATTICE_ERR_SYSTEM, "Check the disk, and then start again.",
                          "cannot write the Raft log: %s", raft_strerror(result));
        lattice__loop_fail(quorum->member.loop, &error);
    }
    free_batch(batch, raft_strerror(result));
}

static void on_entry_done(struct raft_apply *request, int result, void *unused)
{
    (void)unused;
    struct batch *batch = CONTAINER_OF(request, struct batch, request);
    lattice_quorum *quorum = batch->quorum;
    quorum->in_flight_count--;
    if (result != 0)
        fail_batch(batch, result);
    else
        free_batch(batch, "the member has stopped");
    if (!quorum->is_closing)
        lattice__task_defer(&quorum->send, quorum->member.loop);
}

static int send_batch(lattice_quorum *quorum, struct batch *batch)
{
    struct raft_buffer entry = { raft_malloc(batch->entry.size), batch->entry.size };
    if (!entry.base)
        return RAFT_NOMEM;
    memcpy(entry.base, batch->entry.data, entry.len);
    lattice__buffer_clear(&batch->entry);
    lattice__list_append(&quorum->in_flight, &batch->link);
    int result = raft_apply(&quorum->member.raft, &batch->request, &entry, 1, on_entry_done);
    if (result == 0)
        quorum->in_flight_count++;
    else
        raft_free(entry.base);
    return result;
}

static void send_waiting(void *userdata)
{
    lattice_quorum *quorum = userdata;
    LIST_FOR_EACH (batch, &quorum->waiting, struct batch, link) {
        if (quorum->in_flight_count >= ENTRIES_IN_FLIGHT)
            return;
        int result = send_batch(quorum, batch);
        if (result != 0) {
            fail_batch(batch, result);
            return;
        }
    }
}

/* NULL when memory runs out. */
static struct batch *open_batch(lattice_quorum *quorum)
{
    if (!lattice__list_is_empty(&quorum->waiting)) {
        struct batch *last = CONTAINER_OF(quorum->waiting.previous, struct batch, link);
        if (last->entry.size < FULL_ENTRY_BYTES)
            return last;
    }
    OWNED(lattice_free) struct batch *batch = lattice__calloc(1, sizeof(*batch));
    if (!batch)
        return NULL;
    batch->quorum = quorum;
    batch->tag = ++quorum->last_tag;
    lattice__entry_begin(&batch->entry, batch->tag);
    if (batch->entry.failed) {
        lattice__buffer_clear(&batch->entry);
        return NULL;
    }
    lattice__list_append(&quorum->waiting, &batch->link);
    return MOVE(batch);
}

lattice_status lattice__quorum_enqueue(lattice_quorum *quorum, const lattice_command *command,
                                       lattice_verdict_fn done, void *userdata,
                                       lattice_error *error)
{
    if (quorum->is_closing || quorum->member.loop->failure.status)
        return lattice__fail(error, LATTICE_ERR_UNAVAILABLE, "", "the quorum has stopped");

    /* A command that cannot be applied would stop the member at every start. */
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    TRY(lattice__command_unpack(&arena, command, &(PB(Command) *){ NULL }, error));

    struct batch *batch = open_batch(quorum);
    if (!batch || !RESERVE(batch->waiters, batch->waiter_capacity, batch->waiter_count + 1))
        return lattice__fail_nomem(error);
    size_t size = batch->entry.size;
    lattice__entry_add(&batch->entry, command);
    if (batch->entry.failed) {
        lattice__buffer_truncate(&batch->entry, size);
        return lattice__fail_nomem(error);
    }
    batch->waiters[batch->waiter_count++] = (struct waiter){ done, userdata };
    batch->size_bytes += command->size;
    quorum->waiting_bytes += command->size;
    lattice__task_defer(&quorum->send, quorum->member.loop);
    return LATTICE_OK;
}

lattice_status lattice__quorum_check_room(const lattice_quorum *quorum, lattice_error *error)
{
    if (quorum->waiting_bytes > MOST_WAITING_BYTES)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "Check the server's disk, and try again.",
                             "more than %d MiB of changes are waiting to be stored",
                             MOST_WAITING_BYTES >> 20);
    return LATTICE_OK;
}

lattice_status lattice_quorum_propose(lattice_quorum *quorum, const lattice_command *command,
                                      lattice_verdict_fn done, void *userdata, lattice_error *error)
{
    TRY(lattice__quorum_check_room(quorum, error));
    return lattice__quorum_enqueue(quorum, command, done, userdata, error);
}

struct commit {
    struct lattice__loop *loop;
    lattice_verdict verdict;
    bool is_done;
};

static void on_committed(const lattice_verdict *verdict, void *userdata)
{
    struct commit *commit = userdata;
    commit->verdict = *verdict;
    commit->is_done = true;
    lattice__loop_stop(commit->loop);
}

static void forget_waiter(const struct lattice__list *batches, const void *userdata)
{
    LIST_FOR_EACH (batch, batches, struct batch, link) {
        for (size_t i = 0; i < batch->waiter_count; i++) {
            if (batch->waiters[i].userdata == userdata)
                batch->waiters[i].done = NULL;
        }
    }
}

lattice_status lattice_quorum_commit(lattice_quorum *quorum, const lattice_command *command,
                                     uint64_t *job_id, lattice_error *error)
{
    struct commit commit = { .loop = quorum->member.loop };
    TRY(lattice_quorum_propose(quorum, command, on_committed, &commit, error));
    while (!commit.is_done) {
        lattice_status status = lattice__loop_run(commit.loop, error);
        if (status != LATTICE_OK) {
            forget_waiter(&quorum->waiting, &commit);
            forget_waiter(&quorum->in_flight, &commit);
            return status;
        }
    }
    if (commit.verdict.refusal.status)
        return lattice__error_copy(error, &commit.verdict.refusal);
    if (job_id)
        *job_id = commit.verdict.result;
    return LATTICE_OK;
}

lattice_status lattice__quorum_new(struct lattice__loop *loop,
                                   const lattice_quorum_options *options, lattice_quorum **out,
                                   lattice_error *error)
{
    lattice_quorum_options given;
    TRY(lattice__options_copy(&given, sizeof(given), options, error));
    if (!given.directory || !given.state || given.state->records->command_count)
        return lattice__fail(error, LATTICE_ERR_INVALID, "",
                             "a quorum needs a directory, and a state that is new");
    OWNED(lattice_quorum_free) lattice_quorum *quorum = lattice__calloc(1, sizeof(*quorum));
    if (!quorum)
        return lattice__fail_nomem(error);
    quorum->lock = -1;
    quorum->send = (struct lattice__task){ send_waiting, quorum };
    quorum->member = (struct lattice__member){
        .loop = loop ? loop : &quorum->own_loop,
        .log = { given.log, given.log_userdata },
        .state = given.state,
        .snapshot_entries = given.snapshot_entries ? LESSER(given.snapshot_entries, UINT32_MAX)
                                                   : DEFAULT_SNAPSHOT_ENTRIES,
        .on_verdict = on_verdict,
    };
    TRY(lattice__random_bytes(&quorum->last_tag, sizeof(quorum->last_tag), error));
    TRY(lattice__directory_make(given.directory, 0700, error));
    TRY(lattice__directory_lock(given.directory, &quorum->lock, error));
    if (!loop)
        TRY(lattice__loop_open(&quorum->own_loop, error));
    TRY(lattice__member_open(&quorum->member, given.directory, error));
    *out = MOVE(quorum);
    return LATTICE_OK;
}

lattice_status lattice_quorum_new(const lattice_quorum_options *options, lattice_quorum **out,
                                  lattice_error *error)
{
    return lattice__quorum_new(NULL, options, out, error);
}

void lattice_quorum_free(lattice_quorum *quorum)
{
    if (!quorum)
        return;
    quorum->is_closing = true;
    lattice__task_cancel(&quorum->send);
    lattice__member_close(&quorum->member);
    LIST_FOR_EACH (batch, &quorum->in_flight, struct batch, link)
        free_batch(batch, "the quorum was closed");
    LIST_FOR_EACH (batch, &quorum->waiting, struct batch, link)
        free_batch(batch, "the quorum was closed");
    lattice__loop_close(&quorum->own_loop);
    if (quorum->lock >= 0)
        close(quorum->lock);
    lattice_free(quorum);
}

uint64_t lattice__quorum_get_index(lattice_quorum *quorum)
{
    return raft_last_applied(&quorum->member.raft);
}

int lattice_quorum_get_fd(const lattice_quorum *quorum)
{
    return lattice__loop_get_fd(quorum->member.loop);
}

int lattice_quorum_get_timeout_ms(const lattice_quorum *quorum)
{
    return lattice__loop_get_timeout_ms(quorum->member.loop);
}

lattice_status lattice_quorum_process(lattice_quorum *quorum, lattice_error *error)
{
    return lattice__loop_process(quorum->member.loop, error);
}
