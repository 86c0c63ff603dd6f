#include <inttypes.h>

#include "service/server/server.h"

enum {
    LONGEST_WAIT_MS = 10000,
    MEMBERS_WAIT_MS = 2000,
    STEPS_PER_LOOK = 10000,
};

static void finish(struct lattice__inquiry *inquiry, const lattice_error *failure)
{
    struct lattice__call *call = inquiry->call;
    lattice_error error;
    if (call)
        call->on_abandoned = NULL;
    if (inquiry->conclude)
        inquiry->conclude(inquiry, failure);
    if (call && (failure || inquiry->answer(inquiry, &error) != LATTICE_OK))
        lattice__call_abort(call, failure ? failure : &error);
    lattice__arena_clear(&inquiry->arena);
    lattice_free(inquiry);
}

static int is_unwanted(void *inquiry)
{
    return ((struct lattice__inquiry *)inquiry)->is_unwanted;
}

static lattice_status run_query(struct lattice__inquiry *inquiry, lattice_error *error)
{
    if (inquiry->is_unwanted)
        return lattice__fail(error, LATTICE_ERR_CANCELLED, "", "the client has left");
    OWNED(sqlite3_close) sqlite3 *index = NULL;
    TRY(lattice__index_open_to_read(inquiry->server->config.data_dir, &index, error));
    sqlite3_progress_handler(index, STEPS_PER_LOOK, is_unwanted, inquiry);
    return inquiry->query(inquiry, index, error);
}

static lattice_status run(struct lattice__work *work, lattice_error *error)
{
    struct lattice__inquiry *inquiry = CONTAINER_OF(work, struct lattice__inquiry, work);
    struct lattice__archive *archive = &inquiry->server->scribe.archive;
    if (inquiry->prepare) {
        TRY(lattice__archive_open(archive, error));
        TRY(inquiry->prepare(inquiry, archive, error));
        inquiry->prepare = NULL;
    } else if (inquiry->query) {
        TRY(run_query(inquiry, error));
        inquiry->query = NULL;
    } else {
        TRY(inquiry->carry(inquiry, error));
        inquiry->carry = NULL;
    }
    return LATTICE_OK;
}

static void go_on(struct lattice__work *work, const lattice_error *failure)
{
    static const lattice_error stopping = { LATTICE_ERR_UNAVAILABLE, "the server is stopping" };
    struct lattice__inquiry *inquiry = CONTAINER_OF(work, struct lattice__inquiry, work);
    struct lattice__scribe *scribe = &inquiry->server->scribe;
    scribe->doubts_index |= inquiry->query && failure && failure->status == LATTICE_ERR_CORRUPT;
    if (failure || scribe->is_closing)
        finish(inquiry, scribe->is_closing ? &stopping : failure);
    else if (inquiry->prepare || inquiry->query || inquiry->carry)
        lattice__worker_add(scribe->workers[inquiry->prepare ? LATTICE__WRITER : inquiry->lane],
                            work);
    else
        finish(inquiry, NULL);
}

static bool do_members_have(const struct lattice__server *server, uint64_t entry_count)
{
    lattice_member members[LATTICE__MOST_LISTED_MEMBERS];
    size_t count = lattice_quorum_get_members(server->quorum, members, ARRAY_LENGTH(members));
    for (size_t i = 0; i < LESSER(count, ARRAY_LENGTH(members)); i++) {
        const PB(PeerStatus) *peer = lattice__quorum_get_peer(server->quorum, members[i].id);
        if (peer && peer->server && peer->server->ledger_size < entry_count)
            return false;
    }
    return true;
}

static bool is_ready(const struct lattice__inquiry *inquiry, uint64_t waited_ms)
{
    const struct lattice__scribe *scribe = &inquiry->server->scribe;
    return (inquiry->query ? scribe->indexed_size : scribe->stored_size) >= inquiry->entry_count &&
           (!inquiry->awaits_members || waited_ms > MEMBERS_WAIT_MS ||
            do_members_have(inquiry->server, inquiry->entry_count));
}

static void give_up(struct lattice__inquiry *inquiry)
{
    const struct lattice__scribe *scribe = &inquiry->server->scribe;
    lattice_error error;
    if (scribe->fault.status)
        lattice__describe(&error, LATTICE_ERR_STATE, scribe->fault.hint,
                          "the history is not up to date: %.220s", scribe->fault.message);
    else
        lattice__describe(&error, LATTICE_ERR_UNAVAILABLE, "It is catching up; try again.",
                          "the history has %" PRIu64 " of its %" PRIu64 " entries so far",
                          scribe->indexed_size, inquiry->entry_count);
    finish(inquiry, &error);
}

void lattice__inquiries_step(struct lattice__server *server)
{
    struct lattice__scribe *scribe = &server->scribe;
    LIST_FOR_EACH (inquiry, &scribe->inquiries, struct lattice__inquiry, work.link) {
        uint64_t waited_ms = lattice__monotonic_ms() - inquiry->start_ms;
        bool can_go = scribe->is_closing || is_ready(inquiry, waited_ms);
        if (!can_go && waited_ms <= LONGEST_WAIT_MS && !scribe->fault.status)
            continue;
        lattice__list_remove(&inquiry->work.link);
        if (can_go)
            go_on(&inquiry->work, NULL);
        else
            give_up(inquiry);
    }
}

static void forget_call(struct lattice__call *call)
{
    struct lattice__inquiry *inquiry = call->userdata;
    inquiry->call = NULL;
    inquiry->is_unwanted = true;
}

lattice_status lattice__inquiry_start(struct lattice__server *server, struct lattice__call *call,
                                      struct lattice__inquiry *inquiry, lattice_error *error)
{
    if (inquiry->arena.failed) {
        lattice__arena_clear(&inquiry->arena);
        lattice_free(inquiry);
        return lattice__fail_nomem(error);
    }
    inquiry->work = (struct lattice__work){ run, go_on };
    inquiry->server = server;
    inquiry->call = call;
    inquiry->start_ms = lattice__monotonic_ms();
    if (call) {
        call->userdata = inquiry;
        call->on_abandoned = forget_call;
    }
    if (is_ready(inquiry, 0)) {
        go_on(&inquiry->work, NULL);
    } else {
        lattice__list_append(&server->scribe.inquiries, &inquiry->work.link);
        lattice__timer_start(server->scribe.timer, 0);
    }
    return LATTICE_OK;
}
