/* Sets the leader's goals: grows the quorum to 3 or 5 voters, keeps changing it, and replaces a
 * member that was wiped by the steps that the server takes. */
#include <stdio.h>

#include "member.h"

enum {
    PATIENCE_MS = 2000,
    LONGEST_REST_MS = 2500,
    LEAST_SHARING_VOTERS = 3,
};

static struct membership {
    unsigned wanted_voters;
    unsigned least_voters; /* Whether or not the last goal is reached. */
    struct member *wiped, *fresh;
    uint64_t goal_ms, rest_end_ms;
    enum lattice__rank ranks[MEMBER_COUNT]; /* As they were last seen committed. */
} membership;

static enum lattice__rank rank_of(const struct member *leader, const struct member *member)
{
    return lattice__replica_rank(&leader->replica, member->id);
}

static unsigned count_voters(const struct member *leader)
{
    unsigned count = 0;
    FOR_EACH_MEMBER (member)
        count += rank_of(leader, member) == LATTICE__RANK_VOTER;
    return count;
}

static struct member *start_unused(void)
{
    FOR_EACH_MEMBER (member) {
        if (member->status == MEMBER_UNUSED) {
            member_start(member);
            return member;
        }
    }
    return NULL;
}

/* NULL if there is none. */
static struct member *choose(const struct member *leader, bool is_voter)
{
    struct member *chosen = NULL;
    unsigned count = 0;
    FOR_EACH_MEMBER (member) {
        if (member != leader && member->status != MEMBER_UNUSED && member->status != MEMBER_WIPED &&
            (rank_of(leader, member) == LATTICE__RANK_VOTER) == is_voter && one_in(++count))
            chosen = member;
    }
    return chosen;
}

static void set_goal(struct member *leader, const struct member *member, enum lattice__rank rank)
{
    if (!member)
        return;
    trace("member %llu wants member %llu at rank %d", leader->id, member->id, rank);
    struct lattice__goal *goal = &leader->replica.goal;
    *goal = (struct lattice__goal){ member->id, rank };
    snprintf(goal->address, sizeof(goal->address), "%llu", member->id);
    leader->is_woken = true;
    membership.least_voters =
        count_voters(leader) -
        (rank_of(leader, member) == LATTICE__RANK_VOTER && rank < LATTICE__RANK_VOTER);
    membership.goal_ms = now_ms();
}

static void raise_another(struct member *leader, enum lattice__rank rank)
{
    struct member *member = choose(leader, false);
    set_goal(leader, member ? member : start_unused(), rank);
}

static void replace_wiped(struct member *leader)
{
    enum lattice__rank old = rank_of(leader, membership.wiped);
    enum lattice__rank fresh = rank_of(leader, membership.fresh);
    if (old == LATTICE__RANK_ABSENT)
        membership.wiped = NULL;
    else if (fresh < LATTICE__RANK_STANDBY)
        set_goal(leader, membership.fresh, LATTICE__RANK_STANDBY);
    else if (old == LATTICE__RANK_STANDBY || fresh == LATTICE__RANK_VOTER)
        set_goal(leader, membership.wiped, LATTICE__RANK_ABSENT);
    else if (old == LATTICE__RANK_VOTER)
        set_goal(leader, membership.wiped, LATTICE__RANK_SPARE);
    else
        set_goal(leader, membership.fresh, LATTICE__RANK_VOTER);
}

static void lower(struct member *leader, bool is_voter)
{
    struct member *member = choose(leader, is_voter);
    set_goal(leader, member, (enum lattice__rank)below(LATTICE__RANK_VOTER));
}

static void change_at_random(struct member *leader)
{
    unsigned choice = below(8);
    if (choice < 3)
        set_goal(leader, choose(leader, true), LATTICE__RANK_LEADER);
    else if (choice < 6)
        lower(leader, choice < 5);
    else
        raise_another(leader, choice == 6 ? LATTICE__RANK_STANDBY : LATTICE__RANK_VOTER);
}

static void tally_changes(const struct member *leader)
{
    FOR_EACH_MEMBER (member) {
        enum lattice__rank *seen = &membership.ranks[member - members];
        enum lattice__rank rank = rank_of(leader, member);
        if (rank != *seen && (*seen == LATTICE__RANK_ABSENT || rank == LATTICE__RANK_ABSENT))
            tally(rank ? ADDITIONS : REMOVALS);
        else if (rank != *seen && (*seen == LATTICE__RANK_VOTER || rank == LATTICE__RANK_VOTER))
            tally(rank > *seen ? PROMOTIONS : DEMOTIONS);
        *seen = rank;
    }
}

static bool is_idle(const struct member *leader)
{
    return leader && !leader->replica.goal.id && !leader->raft->configuration_uncommitted_index;
}

void membership_step(void)
{
    struct member *leader = find_leader(false);
    if (leader && now_ms() - membership.goal_ms > PATIENCE_MS)
        leader->replica.goal.id = 0;
    if (now_ms() < membership.rest_end_ms || !is_idle(leader))
        return;
    tally_changes(leader);
    unsigned voters = count_voters(leader);
    if (membership.wiped)
        replace_wiped(leader);
    else if (!run.is_calm && (voters == membership.wanted_voters || one_in(4)))
        change_at_random(leader);
    else if (voters < membership.wanted_voters)
        raise_another(leader, LATTICE__RANK_VOTER);
    else if (voters > membership.wanted_voters)
        lower(leader, true);
    bool rests = !run.is_calm && voters == membership.wanted_voters && !membership.wiped;
    membership.rest_end_ms = now_ms() + below(rests ? LONGEST_REST_MS : 100);
}

static bool has_only_copy(const struct member *member)
{
    FOR_EACH_MEMBER (other) {
        if (other != member && other->status != MEMBER_WIPED &&
            other->ledger.size >= member->ledger.size)
            return false;
    }
    return true;
}

/* A deposed leader's view of the voters may be out of date. */
static bool has_latest_term(const struct member *leader)
{
    FOR_EACH_MEMBER (member) {
        if (member->disk.term > leader->replica.term)
            return false;
    }
    return true;
}

void membership_wipe(struct member *member)
{
    struct member *leader = find_leader(false);
    if (membership.wiped || !is_idle(leader) || !has_latest_term(leader) ||
        count_voters(leader) < LEAST_SHARING_VOTERS || has_only_copy(member) ||
        !(membership.fresh = start_unused()))
        return;
    trace("member %llu is wiped, and returns as %llu", member->id, membership.fresh->id);
    tally(WIPES);
    member_crash(member);
    member->status = MEMBER_WIPED;
    membership.wiped = member;
}

bool membership_can_spare_one(void)
{
    return !membership.wiped && membership.least_voters >= LEAST_SHARING_VOTERS;
}

bool membership_is_settled(const struct member *leader)
{
    return is_idle(leader) && !membership.wiped && count_voters(leader) == membership.wanted_voters;
}

void membership_open(void)
{
    membership = (struct membership){ one_in(2) ? 3 : 5, .ranks = { LATTICE__RANK_VOTER } };
}
