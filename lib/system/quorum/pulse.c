/* When to hold an election. libraft goes by silence alone; the links know more. A leader whose
 * connection was closed is replaced at once, and one that is merely busy is not. */
#include "system/quorum/member.h"

enum {
    BEAT_MS = 20,
    LONE_BEAT_MS = 250,
    STALL_MS = 300, /* A longer gap between two looks at the clock. */
    STATUSES_PER_TIMEOUT = 5,
    /* Members stand in the order of their ids, far enough apart for one round of votes. */
    HURRY_STEP_MS = 60,
    HURRY_TIMEOUTS = 2,
    FIRST_CLOCK_MS = 1 << 30, /* Timers are put back, and must not pass 0. */
};

static lattice_quorum *quorum_of(struct raft_io *io)
{
    return CONTAINER_OF(io, lattice_quorum, disk.io);
}

uint64_t lattice__pulse_now_ms(lattice_quorum *quorum)
{
    uint64_t loop_ms = uv_now(&quorum->loop->uv), gap_ms = loop_ms - quorum->loop_ms;
    quorum->loop_ms = loop_ms;
    quorum->clock_ms += gap_ms > STALL_MS ? BEAT_MS : gap_ms;
    return FIRST_CLOCK_MS + quorum->clock_ms;
}

static raft_time read_clock(struct raft_io *io)
{
    return lattice__pulse_now_ms(quorum_of(io));
}

raft_id lattice__pulse_get_leader(const lattice_quorum *quorum)
{
    raft_id id;
    raft_leader((struct raft *)&quorum->raft, &id, &(const char *){ NULL });
    return quorum->hurry_end_ms && id != quorum->raft.id ? 0 : id;
}

static size_t count_voters_before(const lattice_quorum *quorum)
{
    size_t count = 0;
    LIST_FOR_EACH (peer, &quorum->peers, struct lattice__peer_record, link) {
        count += peer->id < quorum->id && peer->current &&
                 lattice__replica_rank(&quorum->replica, peer->current->status->raft_id) ==
                     LATTICE__RANK_VOTER;
    }
    return count;
}

void lattice__pulse_on_lost(lattice_quorum *quorum, raft_id id)
{
    if (id != lattice__pulse_get_leader(quorum))
        return;
    uint64_t now_ms = lattice__pulse_now_ms(quorum);
    quorum->hurry_ms = now_ms + HURRY_STEP_MS * count_voters_before(quorum);
    quorum->hurry_end_ms = now_ms + HURRY_TIMEOUTS * quorum->options.election_timeout_ms;
    lattice__task_defer(&quorum->step, quorum->loop);
}

static void hurry(lattice_quorum *quorum, uint64_t now_ms)
{
    if (now_ms > quorum->hurry_end_ms || raft_state(&quorum->raft) == RAFT_LEADER) {
        quorum->hurry_end_ms = 0;
    } else if (now_ms >= quorum->hurry_ms) {
        quorum->raft.election_timer_start = now_ms - 2 * quorum->options.election_timeout_ms;
        quorum->hurry_ms =
            now_ms + HURRY_STEP_MS * (lattice__voter_count(quorum) + count_voters_before(quorum));
    }
}

void lattice__pulse_on_message(lattice_quorum *quorum, struct raft_message *message)
{
    struct raft *raft = &quorum->raft;
    raft_id voted_for = raft_voted_for(raft);
    raft_term term = raft_current_term(raft);
    if (message->type == RAFT_REQUEST_VOTE && quorum->hurry_end_ms &&
        raft_state(raft) != RAFT_LEADER)
        message->request_vote.disrupt_leader = true;
    if (message->type == RAFT_APPEND_ENTRIES && message->append_entries.term >= term)
        quorum->hurry_end_ms = 0;
    lattice__replica_receive(&quorum->replica, quorum->deliver, message);

    /* An election is under way, and is given time. */
    if (raft_voted_for(raft) != voted_for || raft_current_term(raft) != term)
        quorum->hurry_ms =
            lattice__pulse_now_ms(quorum) +
            HURRY_STEP_MS * (lattice__voter_count(quorum) + count_voters_before(quorum));
    if (lattice_quorum_get_leader(quorum) != quorum->known_leader)
        lattice__task_defer(&quorum->step, quorum->loop);
}

/* libraft stops streaming to a follower that has not answered since the last tick. An answer that
 * confirms no entry keeps it going, and cannot commit anything. */
static void count_as_heard(lattice_quorum *quorum, const PB(PeerStatus) *status)
{
    struct raft_message message = {
        .type = RAFT_APPEND_ENTRIES_RESULT,
        .server_id = status->raft_id,
        .server_address = status->address,
        .append_entries_result = { .term = raft_current_term(&quorum->raft) },
    };
    if (lattice__replica_rank(&quorum->replica, status->raft_id) != LATTICE__RANK_ABSENT)
        quorum->deliver(&quorum->disk.io, &message);
}

static void vouch_for_peers(lattice_quorum *quorum, uint64_t now_ms)
{
    struct raft *raft = &quorum->raft;
    LIST_FOR_EACH (peer, &quorum->peers, struct lattice__peer_record, link) {
        const struct lattice__peer_link *link = peer->current;
        if (!link || (!link->status->stalling &&
                      now_ms - link->heard_ms > quorum->options.election_timeout_ms / 2))
            continue;
        bool is_busy = link->status->stalling || link->snapshot_parts.size ||
                       link->input.bytes.size > LATTICE__TRANSPORT_FULL_BYTES;
        if (raft_state(raft) == RAFT_LEADER)
            count_as_heard(quorum, link->status);
        else if (is_busy && link->status->raft_id == lattice__pulse_get_leader(quorum))
            raft->election_timer_start = now_ms;
    }
}

bool lattice__pulse_may_stall(struct lattice__replica *replica)
{
    lattice_quorum *quorum = CONTAINER_OF(replica, lattice_quorum, replica);
    uint64_t now_ms = lattice__pulse_now_ms(quorum);
    if (quorum->link_count && !quorum->stall_ms) {
        quorum->stall_ms = now_ms;
        lattice__peers_tell_status(quorum);
    }
    bool has_told = now_ms - quorum->stall_ms >= BEAT_MS;
    if (has_told)
        quorum->stall_ms = 0;
    return has_told;
}

void lattice__pulse_beat(void *userdata)
{
    lattice_quorum *quorum = userdata;
    uint64_t now_ms = lattice__pulse_now_ms(quorum),
             timeout_ms = quorum->options.election_timeout_ms;
    if (quorum->stall_ms && now_ms - quorum->stall_ms > timeout_ms)
        quorum->stall_ms = 0;
    if (now_ms - quorum->told_ms >= timeout_ms / STATUSES_PER_TIMEOUT) {
        lattice__disk_check(quorum);
        lattice__peers_tell_status(quorum);
        lattice__confirm_step(quorum, true);
    }
    if (quorum->options.listen)
        lattice__peers_tend(quorum);
    vouch_for_peers(quorum, now_ms);
    hurry(quorum, now_ms);
    quorum->tick(&quorum->disk.io);
    lattice__task_defer(&quorum->step, quorum->loop);
    lattice__timer_start(quorum->timer, quorum->options.listen ? BEAT_MS : LONE_BEAT_MS);
}

static int start(struct raft_io *io, unsigned interval_ms, raft_io_tick_cb tick,
                 raft_io_recv_cb deliver)
{
    lattice_quorum *quorum = quorum_of(io);
    quorum->tick = tick;
    quorum->deliver = deliver;
    lattice__timer_start(quorum->timer, 0);
    return quorum->disk.original.start(io, 100 * interval_ms, NULL, deliver);
}

/* libraft would go on as if it had been stored, and could then vote twice. */
static int stop_unless_stored(lattice_quorum *quorum, int result)
{
    if (result != 0) {
        lattice_error error;
        lattice__describe(&error, LATTICE_ERR_SYSTEM, "Check the disk, and then start again.",
                          "cannot record a vote: %.200s", quorum->disk.io.errmsg);
        lattice__replica_fail(&quorum->replica, &error);
    }
    return result;
}

static int set_term(struct raft_io *io, raft_term term)
{
    return stop_unless_stored(quorum_of(io), quorum_of(io)->disk.original.set_term(io, term));
}

static int set_vote(struct raft_io *io, raft_id id)
{
    return stop_unless_stored(quorum_of(io), quorum_of(io)->disk.original.set_vote(io, id));
}

void lattice__pulse_install(lattice_quorum *quorum)
{
    struct raft_io *io = &quorum->disk.io;
    io->start = start;
    io->time = read_clock;
    io->set_term = set_term;
    io->set_vote = set_vote;
}
