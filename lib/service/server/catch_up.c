/* What Raft does not carry: the cluster's keys, and the entries that left the state before this
 * member got its snapshot. Both the asking and the answering are here. */
#include <inttypes.h>

#include "service/server/handlers.h"

enum {
    PATIENCE_MS = 5000,
    RETRY_MS = 200,
};

lattice_status lattice__keys_take_up(struct lattice__server *server, lattice_error *error)
{
    if (server->has_keys || lattice__quorum_get_progress(server->quorum).is_blank)
        return LATTICE_OK;
    lattice_error cause;
    lattice_status status =
        lattice__cluster_keys_load(server->config.data_dir, &server->keys, &cause);
    bool is_only_member =
        server->is_leading && lattice_quorum_get_members(server->quorum, NULL, 0) == 1;
    if (status == LATTICE_ERR_NOT_FOUND && !is_only_member)
        return LATTICE_OK;
    if (status == LATTICE_ERR_NOT_FOUND)
        lattice__error_set_hint(&cause, "Put back the file from a backup.");
    if (status != LATTICE_OK)
        return lattice__error_copy(error, &cause);
    TRY(lattice__cluster_keys_check(&server->keys, &server->state->records->ledger_key, error));
    server->token_key = lattice__token_key_of(&server->keys, server->config.token_generation);
    server->has_keys = true;
    return LATTICE_OK;
}

static lattice_status take_keys(void *message, void *userdata, lattice_error *error)
{
    struct lattice__server *server = userdata;
    struct lattice__cluster_keys keys;
    TRY(lattice__cluster_keys_read(message, &keys, error));
    TRY(lattice__cluster_keys_check(&keys, &server->state->records->ledger_key, error));
    return lattice__cluster_keys_save(server->config.data_dir, &keys, error);
}

static lattice_status take_batch(void *message, void *userdata, lattice_error *error)
{
    struct lattice__flush *flush = &((struct lattice__server *)userdata)->scribe.flush;
    flush->batch = lattice__message_copy(&flush->arena, message);
    return flush->batch ? LATTICE_OK : lattice__fail_nomem(error);
}

static void on_fetched(const lattice_error *failure, void *userdata)
{
    struct lattice__server *server = userdata;
    struct lattice__scribe *scribe = &server->scribe;
    if (!failure && scribe->flush.batch) {
        lattice__scribe_write(server);
        return;
    }
    lattice__arena_clear(&scribe->flush.arena);
    scribe->is_busy = false;
    if (!failure) {
        lattice__timer_start(scribe->timer, 0);
        return;
    }
    if (!scribe->fetcher.has_failed)
        lattice__log(&server->service.log, LATTICE_LOG_WARNING,
                     "cannot catch up from member %u: %s", scribe->fetcher.member,
                     failure->message);
    scribe->fetcher.has_failed = true;
    scribe->retry_ms = lattice__monotonic_ms() + RETRY_MS;
}

/* The next after the one that was asked last, among those that can help. */
static const PB(PeerStatus) *choose_member(struct lattice__server *server)
{
    struct lattice__fetcher *fetcher = &server->scribe.fetcher;
    lattice_member members[LATTICE__MOST_LISTED_MEMBERS];
    size_t count = lattice_quorum_get_members(server->quorum, members, ARRAY_LENGTH(members));
    count = LESSER(count, ARRAY_LENGTH(members));
    for (size_t i = 0; i < 2 * count; i++) {
        uint32_t id = members[i < count ? i : i - count].id;
        const PB(PeerStatus) *peer = lattice__quorum_get_peer(server->quorum, id);
        if ((i >= count || id > fetcher->member) && peer && peer->server &&
            peer->server->ledger_size > server->scribe.stored_size) {
            fetcher->member = id;
            return peer;
        }
    }
    return NULL;
}

static lattice_status connect_to_member(struct lattice__server *server, lattice_error *error)
{
    struct lattice__scribe *scribe = &server->scribe;
    struct lattice__fetcher *fetcher = &scribe->fetcher;
    if (fetcher->channel && !fetcher->has_failed && !scribe->fault.status &&
        lattice__channel_has_room(fetcher->channel))
        return LATTICE_OK;
    lattice__channel_free(MOVE(fetcher->channel));
    const PB(PeerStatus) *peer = choose_member(server);
    if (!peer && server->has_keys)
        return lattice__fail(
            error, LATTICE_ERR_NOT_FOUND,
            "Start a member that has them, or put back the directory `ledger` from a backup.",
            "entries %" PRIu64 " to %" PRIu64
            " are missing from the ledger, and no other member offers them",
            scribe->stored_size, lattice_state_get_first_kept(server->state) - 1);
    if (!peer)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "Start a member that has them.",
                             "no other member offers the cluster's keys");
    TRY(lattice__endpoint_parse_tls(peer->server->api_endpoint, LATTICE__API_PORT,
                                    &fetcher->endpoint, error));
    fetcher->has_failed = false;
    fetcher->channel = lattice__channel_new(&server->network, &fetcher->endpoint, PATIENCE_MS);
    return fetcher->channel ? LATTICE_OK : lattice__fail_nomem(error);
}

static lattice_status fetch(struct lattice__server *server, lattice_error *error)
{
    struct lattice__scribe *scribe = &server->scribe;
    TRY(connect_to_member(server, error));
    const ProtobufCServiceDescriptor *service = PB_TYPE(member_service);
    struct lattice__channel_call call = {
        service,
        protobuf_c_service_descriptor_get_method_by_name(service, server->has_keys ? "FetchHistory"
                                                                                   : "FetchKeys"),
        server->has_keys ? take_batch : take_keys,
        on_fetched,
        server,
    };
    struct lattice__stream *stream;
    TRY(lattice__channel_start(scribe->fetcher.channel, &call, &stream, error));

    PB(Empty) nothing = PB_INIT(EMPTY);
    PB(FetchHistoryRequest) request = PB_INIT(FETCH_HISTORY_REQUEST);
    request.first = scribe->stored_size;
    request.size = lattice_state_get_ledger_size(server->state);
    lattice__stream_send(stream, server->has_keys ? &request.base : &nothing.base, true);
    scribe->flush.batch = NULL;
    scribe->flush.is_own = false;
    scribe->flush.claim =
        (struct lattice__tree_claim){ request.size, lattice_state_get_ledger_root(server->state) };
    scribe->is_busy = true;
    return LATTICE_OK;
}

void lattice__fetch_start(struct lattice__server *server)
{
    struct lattice__fetcher *fetcher = &server->scribe.fetcher;
    uint64_t now_ms = lattice__monotonic_ms();
    lattice_error error;
    if (fetch(server, &error) == LATTICE_OK)
        fetcher->stuck_ms = 0;
    else if (!fetcher->stuck_ms)
        fetcher->stuck_ms = now_ms;
    else if (now_ms - fetcher->stuck_ms > PATIENCE_MS || !server->config.quorum_listen)
        lattice__scribe_fail(server, &error);
}

lattice_status lattice__serve_fetch_keys(struct lattice__call *call, lattice_error *error)
{
    if (!server_of(call)->has_keys)
        return lattice__fail(error, LATTICE_ERR_UNAVAILABLE, "", "it has no keys either");
    PB(ClusterKeys) keys = lattice__cluster_keys_write(&server_of(call)->keys);
    return lattice__call_reply(call, &keys);
}

struct handover {
    struct lattice__inquiry inquiry;
    PB(FetchHistoryRequest) request;
    PB(HistoryBatch) batch;
};

static lattice_status read_batch(struct lattice__inquiry *inquiry, struct lattice__archive *archive,
                                 lattice_error *error)
{
    struct handover *handover = (struct handover *)inquiry;
    return lattice__archive_read(archive, &handover->request, &inquiry->arena, &handover->batch,
                                 error);
}

static lattice_status send_batch(struct lattice__inquiry *inquiry, lattice_error *error)
{
    (void)error;
    return lattice__call_reply(inquiry->call, &((struct handover *)inquiry)->batch);
}

lattice_status lattice__serve_fetch_history(struct lattice__call *call, lattice_error *error)
{
    const PB(FetchHistoryRequest) *request = call->request;
    if (request->first >= request->size)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "there are no entries in that range");
    struct handover *handover = lattice__calloc(1, sizeof(*handover));
    if (!handover)
        return lattice__fail_nomem(error);
    *handover = (struct handover){
        { .entry_count = request->size, .prepare = read_batch, .answer = send_batch }, *request
    };
    return lattice__inquiry_start(server_of(call), call, &handover->inquiry, error);
}
