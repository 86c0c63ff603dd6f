/* Who the members are: the changes that a caller asks for, and those that the leader makes by
 * itself. */
#include <string.h>

#include "base/text.h"
#include "system/quorum/member.h"

enum {
    PATIENCE_MS = 10000
};

static const enum lattice__rank rank_of_role[] = {
    [LATTICE_MEMBER_NONE] = LATTICE__RANK_ABSENT,
    [LATTICE_MEMBER_STANDBY] = LATTICE__RANK_STANDBY,
    [LATTICE_MEMBER_VOTER] = LATTICE__RANK_VOTER,
    [LATTICE_MEMBER_LEADER] = LATTICE__RANK_LEADER,
};

size_t lattice__voter_count(const lattice_quorum *quorum)
{
    size_t count = 0;
    for (unsigned i = 0; i < quorum->raft.configuration.n; i++)
        count += quorum->raft.configuration.servers[i].role == RAFT_VOTER;
    return count;
}

size_t lattice_quorum_get_members(const lattice_quorum *quorum, lattice_member *members,
                                  size_t capacity)
{
    const struct raft_configuration *configuration = &quorum->raft.configuration;
    for (size_t i = 0; i < LESSER(capacity, configuration->n); i++) {
        const struct raft_server *server = &configuration->servers[i];
        const struct lattice__peer_link *link = lattice__peers_find_link(quorum, server->id);
        bool is_self = server->id == quorum->raft.id;
        lattice_member member = {
            .id = member_of(server->id),
            .role = server->role == RAFT_VOTER ? LATTICE_MEMBER_VOTER : LATTICE_MEMBER_STANDBY,
            .raft_id = server->id,
            .applied_index = is_self ? quorum->raft.last_applied
                             : link  ? link->status->applied_index
                                     : 0,
            .is_reachable = is_self || link,
        };
        if (server->id == lattice__pulse_get_leader(quorum))
            member.role = LATTICE_MEMBER_LEADER;
        const struct lattice__peer_record *peer = lattice__peer_find(quorum, member.id);
        lattice__text_format(member.address, sizeof(member.address), "%s",
                             is_self ? lattice__endpoint_get_authority(&quorum->address)
                             : peer && *peer->address ? peer->address
                                                      : lattice__address_read(server->address));
        size_t at = i;
        for (; at > 0 && members[at - 1].id > member.id; at--)
            members[at] = members[at - 1];
        members[at] = member;
    }
    return configuration->n;
}

/* The highest in rank that the configuration has for a member, other than `except`; 0 if none. */
static raft_id find_listed(const lattice_quorum *quorum, uint32_t id, raft_id except)
{
    raft_id found = 0;
    for (unsigned i = 0; i < quorum->raft.configuration.n; i++) {
        raft_id each = quorum->raft.configuration.servers[i].id;
        if (member_of(each) == id && each != except &&
            lattice__replica_rank(&quorum->replica, each) >
                lattice__replica_rank(&quorum->replica, found))
            found = each;
    }
    return found;
}

static bool is_fit(const PB(PeerStatus) *status)
{
    return status && !status->blank && !status->unready && !status->full;
}

static raft_index match_of(const lattice_quorum *quorum, raft_id id)
{
    raft_index match = 0;
    raft_match_index(&quorum->raft, id, &match);
    return match;
}

/* The fit voter that is furthest on; 0 if there is none. */
static raft_id find_successor(const lattice_quorum *quorum)
{
    raft_id best = 0;
    LIST_FOR_EACH (peer, &quorum->peers, struct lattice__peer_record, link) {
        const PB(PeerStatus) *status = peer->current ? peer->current->status : NULL;
        if (is_fit(status) &&
            lattice__replica_rank(&quorum->replica, status->raft_id) == LATTICE__RANK_VOTER &&
            (!best || match_of(quorum, status->raft_id) > match_of(quorum, best)))
            best = status->raft_id;
    }
    return best;
}

static void set_goal(lattice_quorum *quorum, raft_id id, enum lattice__rank rank)
{
    const struct lattice__peer_link *link = lattice__peers_find_link(quorum, id);
    struct lattice__goal *goal = &quorum->replica.goal;
    *goal = (struct lattice__goal){ id, rank };
    lattice__address_write(goal->address, sizeof(goal->address), id,
                           link ? link->status->address : "");
    quorum->goal_ms = lattice__pulse_now_ms(quorum);
    lattice__task_defer(&quorum->step, quorum->loop);
}

/* A member that lost its data must not vote under its old id. Its old entry stays as a spare until
 * the new one is a voter, so that any leader can finish the job. */
static void replace_if_wiped(lattice_quorum *quorum, const PB(PeerStatus) *status)
{
    raft_id fresh = status->raft_id, old = find_listed(quorum, member_of(fresh), fresh);
    enum lattice__rank rank = lattice__replica_rank(&quorum->replica, fresh);
    enum lattice__rank old_rank = lattice__replica_rank(&quorum->replica, old);
    if (!old || (rank == LATTICE__RANK_ABSENT && !status->blank))
        return;
    /* A spare on its own was only half added, and must not pass for a voter's old entry. */
    bool was_half_added = rank == LATTICE__RANK_ABSENT && old_rank == LATTICE__RANK_SPARE;
    if (rank < LATTICE__RANK_STANDBY && !was_half_added) {
        lattice__log(&quorum->replica.log, LATTICE_LOG_WARNING,
                     "member %u has lost its data, and is given it again", member_of(fresh));
        set_goal(quorum, fresh, LATTICE__RANK_STANDBY);
    } else if (was_half_added || old_rank == LATTICE__RANK_STANDBY || rank == LATTICE__RANK_VOTER) {
        set_goal(quorum, old, LATTICE__RANK_ABSENT);
    } else if (is_fit(status) && old_rank == LATTICE__RANK_VOTER) {
        set_goal(quorum, old, LATTICE__RANK_SPARE);
    } else if (is_fit(status)) {
        set_goal(quorum, fresh, LATTICE__RANK_VOTER);
    }
}

static void mend(lattice_quorum *quorum)
{
    /* It was wiped itself, and won an election before its old entry was removed. */
    raft_id former_self = find_listed(quorum, quorum->id, quorum->raft.id);
    if (former_self) {
        set_goal(quorum, former_self, LATTICE__RANK_ABSENT);
        return;
    }
    raft_id successor = quorum->disk.is_full ? find_successor(quorum) : 0;
    if (successor) {
        lattice__log(&quorum->replica.log, LATTICE_LOG_WARNING,
                     "handing over to member %u, whose disk has room", member_of(successor));
        set_goal(quorum, successor, LATTICE__RANK_LEADER);
    }
    LIST_FOR_EACH (peer, &quorum->peers, struct lattice__peer_record, link) {
        if (peer->current && !quorum->replica.goal.id)
            replace_if_wiped(quorum, peer->current->status);
    }
}

static void conclude(lattice_quorum *quorum, const lattice_verdict *verdict)
{
    struct lattice__assignment assignment = quorum->assignment;
    quorum->assignment.id = 0;
    quorum->replica.goal.id = 0;
    if (assignment.done)
        assignment.done(verdict, assignment.userdata);
}

static void give_up(lattice_quorum *quorum)
{
    const struct lattice__peer_record *peer = lattice__peer_find(quorum, quorum->assignment.id);
    lattice_verdict verdict = { 0 };
    if (peer && !peer->current)
        lattice__describe(
            &verdict.refusal, LATTICE_ERR_TIMEOUT,
            "Start it with its own certificate from this cluster's CA, and check its address.",
            "cannot reach member %u at %.80s: %.150s", peer->id, peer->address, peer->problem);
    else
        lattice__describe(
            &verdict.refusal, LATTICE_ERR_TIMEOUT, "See the status of the members, and its log.",
            "member %u is not catching up, or its disk is full", quorum->assignment.id);
    conclude(quorum, &verdict);
}

/* True once there is nothing left to do. */
static bool advance_assignment(lattice_quorum *quorum, const PB(PeerStatus) *status)
{
    const struct lattice__assignment *assignment = &quorum->assignment;
    enum lattice__rank wanted = rank_of_role[assignment->role];
    raft_id listed = find_listed(quorum, assignment->id, 0);
    if (lattice__replica_rank(&quorum->replica, listed) == wanted || assignment->id == quorum->id)
        return true;
    if (listed && lattice__replica_rank(&quorum->replica, listed) > wanted)
        set_goal(quorum, listed, wanted);
    else if (status && listed && listed != status->raft_id)
        replace_if_wiped(quorum, status);
    else if (status && lattice__replica_rank(&quorum->replica, listed) < LATTICE__RANK_STANDBY)
        set_goal(quorum, status->raft_id, LATTICE__RANK_STANDBY);
    else if (is_fit(status))
        set_goal(quorum, status->raft_id, wanted);
    return false;
}

static void step_assignment(lattice_quorum *quorum, uint64_t now_ms)
{
    struct lattice__assignment *assignment = &quorum->assignment;
    const PB(PeerStatus) *status = lattice__quorum_get_peer(quorum, assignment->id);
    bool is_idle = !quorum->replica.goal.id && !quorum->raft.configuration_uncommitted_index;
    lattice_verdict verdict = { 0 };
    if (!quorum->replica.is_leading) {
        uint32_t leader = lattice_quorum_get_leader(quorum);
        bool is_handover = assignment->role == LATTICE_MEMBER_LEADER && !quorum->is_closing;
        if (is_handover && !leader && now_ms - assignment->progress_ms <= PATIENCE_MS)
            return;
        if (!is_handover || leader != assignment->id)
            lattice__replica_check_lead(&quorum->replica, &verdict.refusal);
        conclude(quorum, &verdict);
    } else if (is_idle && advance_assignment(quorum, status)) {
        conclude(quorum, &verdict);
    } else if (status && assignment->role != LATTICE_MEMBER_LEADER && !status->full &&
               status->applied_index + (status->server ? status->server->ledger_size : 0) >
                   assignment->progress) {
        assignment->progress =
            status->applied_index + (status->server ? status->server->ledger_size : 0);
        assignment->progress_ms = now_ms;
    } else if (now_ms - assignment->progress_ms > PATIENCE_MS) {
        give_up(quorum);
    }
}

void lattice__membership_step(lattice_quorum *quorum)
{
    uint64_t now_ms = lattice__pulse_now_ms(quorum);
    struct lattice__goal *goal = &quorum->replica.goal;
    /* The goal is set again if it still makes sense. */
    if (goal->id &&
        (now_ms - quorum->goal_ms > PATIENCE_MS ||
         (goal->rank >= LATTICE__RANK_VOTER && !lattice__peers_find_link(quorum, goal->id))))
        goal->id = 0;
    if (quorum->assignment.id)
        step_assignment(quorum, now_ms);
    else if (quorum->replica.is_leading && !goal->id &&
             !quorum->raft.configuration_uncommitted_index)
        mend(quorum);
}

static bool keeps_majority_without(const lattice_quorum *quorum, uint32_t id)
{
    size_t voters = 0, reachable = 0;
    for (unsigned i = 0; i < quorum->raft.configuration.n; i++) {
        const struct raft_server *server = &quorum->raft.configuration.servers[i];
        if (server->role == RAFT_VOTER && member_of(server->id) != id) {
            voters++;
            reachable +=
                server->id == quorum->raft.id || lattice__peers_find_link(quorum, server->id);
        }
    }
    return reachable > voters / 2;
}

static lattice_status check_assignment(const lattice_quorum *quorum, uint32_t id,
                                       lattice_member_role role, const char *address,
                                       lattice_error *error)
{
    enum lattice__rank rank = lattice__replica_rank(&quorum->replica, find_listed(quorum, id, 0));
    if (id == 0 || id > LATTICE__MOST_MEMBER_ID || (unsigned)role > LATTICE_MEMBER_LEADER)
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "A member's id is from 1 to 65535, as in its certificate.",
                             "there can be no member %u in the role %d", id, role);
    if (quorum->assignment.id)
        return lattice__fail(error, LATTICE_ERR_STATE, "Wait for it.",
                             "a change to member %u is under way", quorum->assignment.id);
    if (id == quorum->id && role < LATTICE_MEMBER_VOTER)
        return lattice__fail(error, LATTICE_ERR_STATE, "Transfer the leadership first.",
                             "member %u is the leader", id);
    if (!quorum->options.listen && id != quorum->id)
        return lattice__fail(error, LATTICE_ERR_STATE,
                             "Give it a certificate and quorum.listen, and start it again.",
                             "this member has no port for others");
    if (rank == LATTICE__RANK_ABSENT && role != LATTICE_MEMBER_NONE &&
        (!address || role == LATTICE_MEMBER_LEADER))
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "Add it first, with its address.",
                             "there is no member %u", id);
    if (role == LATTICE_MEMBER_LEADER && id != quorum->id &&
        (rank != LATTICE__RANK_VOTER || !is_fit(lattice__quorum_get_peer(quorum, id))))
        return lattice__fail(error, LATTICE_ERR_STATE,
                             "Choose a voter that is reachable and has caught up.",
                             "member %u cannot lead now", id);
    if (role < LATTICE_MEMBER_VOTER && !keeps_majority_without(quorum, id))
        return lattice__fail(error, LATTICE_ERR_STATE, "Remove the members that are down first.",
                             "without member %u, no majority of the voters would be reachable", id);
    return LATTICE_OK;
}

lattice_status lattice_quorum_assign(lattice_quorum *quorum, uint32_t id, lattice_member_role role,
                                     const char *address, lattice_verdict_fn done, void *userdata,
                                     lattice_error *error)
{
    TRY(lattice__replica_check_lead(&quorum->replica, error));
    if (id == 0 && role == LATTICE_MEMBER_LEADER) {
        id = member_of(find_successor(quorum));
        if (id == 0)
            return lattice__fail(error, LATTICE_ERR_STATE, "Add and promote one, or wait for it.",
                                 "no other voter can lead now");
    }
    TRY(check_assignment(quorum, id, role, address, error));
    /* Also if it seems connected: that may be to where it was. */
    if (address && id != quorum->id) {
        struct lattice__endpoint endpoint;
        TRY(lattice__endpoint_parse_tls(address, LATTICE__QUORUM_PORT, &endpoint, error));
        struct lattice__peer_record *peer = lattice__peer_get(quorum, id);
        if (!peer)
            return lattice__fail_nomem(error);
        lattice__text_format(peer->address, sizeof(peer->address), "%s",
                             lattice__endpoint_get_authority(&endpoint));
    }
    if (id == quorum->id)
        role = LATTICE_MEMBER_VOTER;
    quorum->assignment =
        (struct lattice__assignment){ id, role, done, userdata,
                                      .progress_ms = lattice__pulse_now_ms(quorum) };
    lattice__task_defer(&quorum->step, quorum->loop);
    return LATTICE_OK;
}
