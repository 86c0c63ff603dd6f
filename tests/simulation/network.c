/* Between members. The fixture carries the messages, each once it has been through the guard and
 * the codec. They can be lost, late, out of order and repeated. */
#include "base/memory.h"
#include "member.h"
#include "system/net/wire.h"
#include "system/quorum/peer_message.h"

enum {
    USUAL_LATENCY_MS = 12
};

struct parcel {
    struct raft_io_send request;
    struct raft_message message;
};

static unsigned index_of(const struct member *member)
{
    return (unsigned)(member - members);
}

bool can_talk(const struct member *a, const struct member *b)
{
    return a->status == MEMBER_UP && b->status == MEMBER_UP &&
           (a == b || (!raft_fixture_saturated(&run.fixture, index_of(a), index_of(b)) &&
                       !raft_fixture_saturated(&run.fixture, index_of(b), index_of(a))));
}

void network_cut(const struct member *from, const struct member *to)
{
    if (from != to)
        raft_fixture_saturate(&run.fixture, index_of(from), index_of(to));
}

void network_heal(void)
{
    FOR_EACH_MEMBER (from) {
        FOR_EACH_MEMBER (to) {
            if (from != to)
                raft_fixture_desaturate(&run.fixture, index_of(from), index_of(to));
        }
    }
}

static void free_parcel(struct raft_io_send *request, int status)
{
    (void)status;
    struct parcel *parcel = CONTAINER_OF(request, struct parcel, request);
    lattice__raft_message_clear(&parcel->message);
    lattice_free(parcel);
}

static void post(struct member *member, raft_id to, const PB(RaftMessage) *wire,
                 const struct lattice__buffer *snapshot)
{
    struct parcel *parcel = present(lattice__calloc(1, sizeof(*parcel)));
    parcel->message.server_id = member->id;
    if (!lattice__raft_message_read(wire, snapshot, &parcel->message))
        violate(CALL_FAILED, "a message of type %u cannot be read back", wire->type);
    parcel->message.server_id = to;
    raft_fixture_set_network_latency(&run.fixture, index_of(member),
                                     (unsigned)(after_delay(USUAL_LATENCY_MS) - now_ms()));
    member->fixture_io.send(member->raft->io, &parcel->request, &parcel->message, free_parcel);
}

static void transmit(struct member *member, const struct raft_message *message)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer snapshot = { 0 };
    if (message->type == RAFT_INSTALL_SNAPSHOT)
        lattice__buffer_append(&snapshot, message->install_snapshot.data.base,
                               message->install_snapshot.data.len);
    struct lattice__grpc_frames frames = { .limit_bytes = SIZE_MAX };
    lattice__raft_message_write(message, &frames.bytes);
    for (;;) {
        const char *bytes;
        size_t size;
        MUST(lattice__grpc_next_frame(&frames, &bytes, &size, &last_error));
        if (!bytes)
            break;
        OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
        PB(PeerMessage) *wire;
        MUST(lattice__message_unpack(&arena, PB_TYPE(peer_message), bytes, size, &wire,
                                     &last_error));
        unsigned copies = !run.is_calm && one_in(member->messages_per_mishap) ? 2 * below(2) : 1;
        while (copies--)
            post(member, message->server_id, wire->raft, &snapshot);
    }
    lattice__buffer_clear(&frames.bytes);
}

static int send_message(struct raft_io *io, struct raft_io_send *request,
                        const struct raft_message *message, raft_io_send_cb sent)
{
    struct member *member = member_of_io(io);
    struct raft_message vetted = *message;
    if (member->status == MEMBER_UP && lattice__replica_vet(&member->replica, &vetted))
        transmit(member, &vetted);
    sent(request, 0);
    return 0;
}

/* The fixture seeds each instance so that its election timeout is always the same. */
static void reseed(struct member *member)
{
    raft_seed(member->raft, below(UINT32_MAX));
}

static void on_message(struct raft_io *io, struct raft_message *message)
{
    struct member *member = member_of_io(io);
    if (member->status != MEMBER_UP) {
        lattice__raft_message_clear(message);
        return;
    }
    reseed(member);
    if (message->type == RAFT_REQUEST_VOTE && now_ms() < member->hurry_end_ms &&
        raft_state(member->raft) != RAFT_LEADER)
        message->request_vote.disrupt_leader = true;
    bool is_handover = message->type == RAFT_TIMEOUT_NOW;
    lattice__replica_receive(&member->replica, member->deliver, message);
    if (is_handover && raft_state(member->raft) == RAFT_CANDIDATE)
        tally(TRANSFERS);
}

/* As the server does for those whose link is alive. */
static void vouch_for_peers(struct member *member)
{
    FOR_EACH_MEMBER (peer) {
        struct raft_message message = {
            .type = RAFT_APPEND_ENTRIES_RESULT,
            .server_id = peer->id,
            .server_address = peer->raft->address,
            .append_entries_result = { .term = raft_current_term(member->raft) },
        };
        if (peer != member && can_talk(member, peer) &&
            lattice__replica_rank(&member->replica, peer->id) != LATTICE__RANK_ABSENT)
            member->deliver(member->raft->io, &message);
    }
}

static void on_tick(struct raft_io *io)
{
    struct member *member = member_of_io(io);
    if (member->status != MEMBER_UP)
        return;
    reseed(member);
    if (member->vouches && raft_state(member->raft) == RAFT_LEADER)
        vouch_for_peers(member);
    member->tick(io);
    lattice__replica_step(&member->replica);
}

static int start(struct raft_io *io, unsigned interval_ms, raft_io_tick_cb tick,
                 raft_io_recv_cb deliver)
{
    (void)interval_ms;
    member_of_io(io)->tick = tick;
    member_of_io(io)->deliver = deliver;
    return 0;
}

void network_attach(struct member *member)
{
    struct raft_io *io = member->raft->io;
    io->start(io, between(40, 100), on_tick, on_message);
    member->messages_per_mishap = 4U << below(8);
    member->vouches = !one_in(3);
    io->start = start;
    io->send = send_message;
}
