#include <unistd.h>

#include "system/quorum/member.h"
#include "system/quorum/peer_message.h"

enum {
    LARGEST_FRAME_BYTES = 128 << 20,
    /* Beyond this a message is dropped, and Raft sends it again. */
    MOST_UNSENT_BYTES = 32 << 20,
};

static void end_install(struct lattice__peer_link *link)
{
    struct raft_io_send *request = MOVE(link->install_request);
    if (request)
        request->cb(request, 0);
}

static void on_raft_message(struct lattice__peer_link *link, const PB(RaftMessage) *wire)
{
    lattice_quorum *quorum = link->quorum;
    struct raft_message message = { .server_id = link->status->raft_id,
                                    .server_address = link->status->address };
    bool is_whole = lattice__raft_message_read(wire, &link->snapshot_parts, &message);
    lattice__buffer_clear(&link->snapshot_parts);
    if (is_whole)
        lattice__pulse_on_message(quorum, &message);
}

static void answer_ping(struct lattice__peer_link *link, uint64_t ping)
{
    PB(Pong) pong = PB_INIT(PONG);
    pong.ping = ping;
    pong.term = raft_current_term(&link->quorum->raft);
    lattice__peer_link_write(link, &PB_TO_PEER(PONG, .pong = &pong));
}

static void on_pong(struct lattice__peer_link *link, const PB(Pong) *pong)
{
    lattice_quorum *quorum = link->quorum;
    struct lattice__peer_record *peer =
        lattice__peer_find(quorum, member_of(link->status->raft_id));
    if (peer && peer->current == link && pong->term <= raft_current_term(&quorum->raft)) {
        peer->answered_ping = GREATER(peer->answered_ping, pong->ping);
        lattice__task_defer(&quorum->step, quorum->loop);
    }
}

static lattice_status take_frame(struct lattice__peer_link *link, const char *bytes, size_t size,
                                 lattice_error *error)
{
    OWNED(lattice__arena_clear)
    struct lattice__arena arena = lattice__message_arena(LARGEST_FRAME_BYTES);
    PB(PeerMessage) *message;
    TRY(lattice__message_unpack(&arena, PB_TYPE(peer_message), bytes, size, &message, error));
    if (message->kind_case == PB_KIND(PEER_MESSAGE, STATUS))
        return lattice__peers_on_status(link, message->status, error);
    if (!link->status)
        return lattice__fail(error, LATTICE_ERR_CORRUPT, "", "it did not introduce itself");

    if (message->kind_case == PB_KIND(PEER_MESSAGE, RAFT))
        on_raft_message(link, message->raft);
    else if (message->kind_case == PB_KIND(PEER_MESSAGE, SNAPSHOT_PART))
        lattice__buffer_append(&link->snapshot_parts, message->snapshot_part.data,
                               message->snapshot_part.len);
    else if (message->kind_case == PB_KIND(PEER_MESSAGE, PING))
        answer_ping(link, message->ping);
    else if (message->kind_case == PB_KIND(PEER_MESSAGE, PONG))
        on_pong(link, message->pong);
    return LATTICE_OK;
}

static lattice_status take_input(struct lattice__peer_link *link, lattice_error *error)
{
    struct lattice__buffer *input = &link->transport.input;
    if (lattice__transport_get_peer(&link->transport)->kind != LATTICE_HOLDER_MEMBER)
        return lattice__fail(error, LATTICE_ERR_DENIED, "", "it has no member's certificate");
    if (input->size == 0)
        return LATTICE_OK;
    link->heard_ms = lattice__pulse_now_ms(link->quorum);
    lattice__buffer_append(&link->input.bytes, input->data, input->size);
    lattice__buffer_truncate(input, 0);
    for (;;) {
        const char *bytes;
        size_t size;
        TRY(lattice__grpc_next_frame(&link->input, &bytes, &size, error));
        if (!bytes)
            return LATTICE_OK;
        TRY(take_frame(link, bytes, size, error));
    }
}

static void continue_install(struct lattice__peer_link *link)
{
    const struct raft_buffer *data = &link->install.install_snapshot.data;
    ProtobufCBinaryData part = { LESSER(data->len - link->install_sent,
                                        LATTICE__TRANSPORT_FULL_BYTES),
                                 (uint8_t *)data->base + link->install_sent };
    lattice__grpc_write_frame(&PB_TO_PEER(SNAPSHOT_PART, .snapshot_part = part), &link->output);
    link->install_sent += part.len;
    if (link->install_sent == data->len) {
        lattice__raft_message_write(&link->install, &link->output);
        end_install(link);
    }
}

static void give_output(struct lattice__peer_link *link)
{
    struct lattice__buffer *own = &link->output, *wire = &link->transport.output;
    while (wire->size < LATTICE__TRANSPORT_FULL_BYTES && !wire->failed && !own->failed) {
        if (own->size == 0 && link->install_request)
            continue_install(link);
        size_t size = LESSER(own->size - link->output_sent, LATTICE__TRANSPORT_FULL_BYTES);
        if (size == 0)
            return;
        lattice__buffer_append(wire, own->data + link->output_sent, size);
        link->output_sent += size;
        if (link->output_sent > own->size / 2) {
            lattice__buffer_consume(own, link->output_sent);
            link->output_sent = 0;
        }
        if (own->size == 0 && own->capacity > MOST_UNSENT_BYTES / 16)
            lattice__buffer_clear(own);
    }
}

static bool pump(struct lattice__transport *transport)
{
    struct lattice__peer_link *link = CONTAINER_OF(transport, struct lattice__peer_link, transport);
    if (take_input(link, &link->fault) != LATTICE_OK) {
        /* So that it hears this member's status, and can say what is wrong too. */
        transport->is_ending =
            lattice__transport_get_peer(transport)->kind == LATTICE_HOLDER_MEMBER;
        if (!transport->is_ending)
            return false;
    }
    give_output(link);
    return !link->output.failed && !link->input.bytes.failed;
}

static void on_broken(struct lattice__transport *transport, const char *cause)
{
    struct lattice__peer_link *link = CONTAINER_OF(transport, struct lattice__peer_link, transport);
    lattice__peers_drop_link(link, cause, true);
}

struct lattice__peer_link *lattice__peer_link_new(lattice_quorum *quorum, int fd,
                                                  const struct lattice__endpoint *endpoint)
{
    static const struct lattice__transport_ops ops = { pump, on_broken };
    const struct lattice__network *network = quorum->host.network;
    struct lattice__peer_link *link = lattice__calloc(1, sizeof(*link));
    if (!link) {
        if (fd >= 0)
            close(fd);
        return NULL;
    }
    link->quorum = quorum;
    link->heard_ms = lattice__pulse_now_ms(quorum);
    link->input.limit_bytes = LARGEST_FRAME_BYTES;
    lattice__list_append(&quorum->links, &link->link);
    quorum->link_count++;
    if (fd >= 0 ? lattice__transport_open(&link->transport, network->loop, fd, network->tls, &ops)
                : lattice__transport_dial(&link->transport, network, endpoint, &ops))
        return link;
    lattice__peer_link_free(link);
    return NULL;
}

void lattice__peer_link_free(struct lattice__peer_link *link)
{
    end_install(link);
    link->quorum->link_count--;
    lattice__list_remove(&link->link);
    lattice__transport_close(&link->transport);
    lattice__message_free(link->status);
    lattice__buffer_clear(&link->input.bytes);
    lattice__buffer_clear(&link->output);
    lattice__buffer_clear(&link->snapshot_parts);
    lattice_free(link);
}

void lattice__peer_link_write(struct lattice__peer_link *link, const PB(PeerMessage) *message)
{
    lattice__grpc_write_frame(message, &link->output);
    lattice__transport_wake(&link->transport);
}

/* Its refusal would make libraft load the snapshot all over again. */
static bool would_overtake_snapshot(lattice_quorum *quorum, const struct raft_message *message)
{
    raft_index match = 0, snapshot = quorum->raft.trail.snapshot.index;
    return quorum->disk.loading_count && message->type == RAFT_APPEND_ENTRIES &&
           message->append_entries.n_entries == 0 &&
           message->append_entries.prev_log_index == snapshot &&
           raft_match_index(&quorum->raft, message->server_id, &match) == 0 && match < snapshot;
}

int lattice__peer_link_send_raft(struct raft_io *io, struct raft_io_send *request,
                                 const struct raft_message *message, raft_io_send_cb sent)
{
    lattice_quorum *quorum = CONTAINER_OF(io, lattice_quorum, disk.io);
    struct lattice__peer_link *link = lattice__peers_find_link(quorum, message->server_id);
    struct raft_message vetted = *message;
    request->cb = sent;
    if (link && !link->install_request && link->output.size < MOST_UNSENT_BYTES &&
        !would_overtake_snapshot(quorum, message) &&
        lattice__replica_vet(&quorum->replica, &vetted)) {
        lattice__transport_wake(&link->transport);
        if (message->type == RAFT_INSTALL_SNAPSHOT) {
            link->install_request = request;
            link->install = vetted;
            link->install_sent = 0;
            return 0;
        }
        lattice__raft_message_write(&vetted, &link->output);
    }
    sent(request, 0);
    return 0;
}
