#include "system/quorum/member.h"

#include <string.h>

#include "base/error.h"
#include "base/memory.h"

enum {
    MEMBER_ID = 1,
    /* libraft keeps in memory every entry since the last snapshot, and these before it. */
    TRAILING_ENTRIES = 64,
    SNAPSHOT_LOG_BYTES = 128 << 20,
};

static const char member_address[] = "local";

/* With one member there is nobody to connect to, and no port should be open. */
static int transport_init(struct raft_uv_transport *transport, raft_id id, const char *address)
{
    (void)transport, (void)id, (void)address;
    return 0;
}

static int transport_listen(struct raft_uv_transport *transport, raft_uv_accept_cb accept)
{
    (void)transport, (void)accept;
    return 0;
}

static int transport_connect(struct raft_uv_transport *transport, struct raft_uv_connect *request,
                             raft_id id, const char *address, raft_uv_connect_cb connected)
{
    (void)transport, (void)request, (void)id, (void)address, (void)connected;
    return RAFT_NOCONNECTION;
}

static void transport_close(struct raft_uv_transport *transport, raft_uv_transport_close_cb closed)
{
    if (closed)
        closed(transport);
}

static lattice_status apply_entry(struct lattice__member *member, const struct raft_buffer *entry,
                                  lattice_error *error)
{
    struct lattice__entry_reader reader;
    TRY(lattice__entry_open(&reader, entry->base, entry->len, error));
    while (reader.at < reader.end) {
        lattice_command command;
        lattice_verdict verdict;
        TRY(lattice__entry_next(&reader, &command, error));
        TRY(lattice_state_apply(member->state, &command, &verdict, error));
        member->on_verdict(member, reader.tag, &verdict);
    }
    return LATTICE_OK;
}

/* From here on nothing is applied and no snapshot is taken, so the log on disk stays whole. */
static void diverge(struct lattice__member *member, lattice_error *error)
{
    member->has_diverged = true;
    lattice__error_locate(error, "stopped rather than skip part of the Raft log");
    lattice__loop_fail(member->loop, error);
}

static int on_apply(struct raft_fsm *fsm, const struct raft_buffer *entry, void **result)
{
    struct lattice__member *member = fsm->data;
    lattice_error error;
    *result = NULL;
    if (!member->has_diverged && apply_entry(member, entry, &error) != LATTICE_OK)
        diverge(member, &error);
    member->bytes_since_snapshot += entry->len;
    if (member->bytes_since_snapshot > SNAPSHOT_LOG_BYTES)
        raft_set_snapshot_threshold(&member->raft, 1);
    return 0;
}

static int on_snapshot(struct raft_fsm *fsm, struct raft_buffer *buffers[], unsigned *count)
{
    struct lattice__member *member = fsm->data;
    if (member->has_diverged)
        return RAFT_BUSY;
    OWNED(lattice_free) struct raft_buffer *buffer = lattice__calloc(1, sizeof(*buffer));
    if (!buffer ||
        lattice_state_save(member->state, &buffer->base, &buffer->len, NULL) != LATTICE_OK) {
        lattice__log(&member->log, LATTICE_LOG_WARNING, "no memory for a snapshot; will try again");
        return RAFT_BUSY;
    }
    lattice__log(&member->log, LATTICE_LOG_DEBUG, "taking a snapshot of %zu bytes", buffer->len);
    member->bytes_since_snapshot = 0;
    raft_set_snapshot_threshold(&member->raft, member->snapshot_entries);
    *buffers = MOVE(buffer);
    *count = 1;
    return 0;
}

static int on_snapshot_written(struct raft_fsm *fsm, struct raft_buffer *buffers[], unsigned *count)
{
    (void)fsm;
    if (*buffers)
        lattice_free((*buffers)->base);
    lattice_free(MOVE(*buffers));
    *count = 0;
    return 0;
}

static int on_restore(struct raft_fsm *fsm, struct raft_buffer *snapshot)
{
    struct lattice__member *member = fsm->data;
    lattice_error error;
    if (lattice_state_restore(member->state, snapshot->base, snapshot->len, &error) != LATTICE_OK)
        diverge(member, &error);
    raft_free(snapshot->base);
    return 0;
}

static void on_barrier(struct raft_barrier *barrier, int result)
{
    struct lattice__member *member = CONTAINER_OF(barrier, struct lattice__member, barrier);
    lattice_error error;
    member->is_caught_up = true;
    if (result != 0) {
        lattice__describe(&error, LATTICE_ERR_SYSTEM, "Check the disk.",
                          "cannot write the Raft log: %s", raft_strerror(result));
        lattice__loop_fail(member->loop, &error);
    }
    lattice__loop_stop(member->loop);
}

static int bootstrap(struct lattice__member *member)
{
    struct raft_configuration configuration;
    raft_configuration_init(&configuration);
    int result = raft_configuration_add(&configuration, MEMBER_ID, member_address, RAFT_VOTER);
    if (result == 0)
        result = raft_bootstrap(&member->raft, &configuration);
    raft_configuration_close(&configuration);
    return result == RAFT_CANTBOOTSTRAP ? 0 : result;
}

static int start(struct lattice__member *member, const char *directory)
{
    int result = raft_uv_init(&member->io, &member->loop->uv, directory, &member->transport);
    if (result != 0)
        return result;
    member->has_io = true;
    /* It would set a damaged segment aside, and with it jobs that were acknowledged. */
    raft_uv_set_auto_recovery(&member->io, false);
    result = raft_init(&member->raft, &member->io, &member->fsm, MEMBER_ID, member_address);
    if (result != 0)
        return result;
    member->has_raft = true;
    raft_set_snapshot_threshold(&member->raft, member->snapshot_entries);
    raft_set_snapshot_trailing(&member->raft, TRAILING_ENTRIES);

    result = bootstrap(member);
    if (result == 0)
        result = raft_start(&member->raft);
    return result ? result : raft_barrier(&member->raft, &member->barrier, on_barrier);
}

lattice_status lattice__member_open(struct lattice__member *member, const char *directory,
                                    lattice_error *error)
{
    member->transport = (struct raft_uv_transport){
        .version = 1,
        .init = transport_init,
        .listen = transport_listen,
        .connect = transport_connect,
        .close = transport_close,
    };
    member->fsm = (struct raft_fsm){
        .version = 2,
        .data = member,
        .apply = on_apply,
        .snapshot = on_snapshot,
        .restore = on_restore,
        .snapshot_finalize = on_snapshot_written,
    };
    int result = start(member, directory);
    if (result != 0) {
        const char *cause = *member->io.errmsg ? member->io.errmsg : raft_strerror(result);
        if (result == RAFT_CORRUPT || result == RAFT_MALFORMED)
            return lattice__fail(error, LATTICE_ERR_CORRUPT,
                                 "Nothing was changed. Put back a copy of the directory.",
                                 "the Raft log in %.100s is damaged: %s", directory, cause);
        return lattice__fail(error, LATTICE_ERR_SYSTEM, "Check the directory and its disk.",
                             "cannot open the Raft log in %.100s: %s", directory, cause);
    }
    do
        TRY(lattice__loop_run(member->loop, error));
    while (!member->is_caught_up);
    return LATTICE_OK;
}

static void on_closed(struct raft *raft)
{
    CONTAINER_OF(raft, struct lattice__member, raft)->has_raft = false;
}

void lattice__member_close(struct lattice__member *member)
{
    if (member->has_raft)
        raft_close(&member->raft, on_closed);
    while (member->has_raft)
        uv_run(&member->loop->uv, UV_RUN_ONCE);
    if (member->has_io)
        raft_uv_close(&member->io);
}
