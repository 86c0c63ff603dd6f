/* What goes wrong, and when. Each run has its own mix, since some bugs need a kind to be rare. */
#include "connection.h"

enum {
    LONGEST_OUTAGE_MS = 3000
};

static struct faults {
    uint64_t due_ms, heal_ms;
    unsigned longest_pause_ms, ambush_odds;
    unsigned kinds; /* A bit for each in the table. */
} faults;

static unsigned outage_ms(void)
{
    return below(one_in(2) ? LONGEST_OUTAGE_MS : LONGEST_OUTAGE_MS / 20);
}

struct member *choose_victim(void)
{
    struct member *chosen = one_in(2) ? find_leader(false) : NULL;
    if (chosen)
        return chosen;
    unsigned count = 0;
    FOR_EACH_MEMBER (member) {
        if (member->status == MEMBER_UP && one_in(++count))
            chosen = member;
    }
    return chosen;
}

static void crash(struct member *member)
{
    tally(CRASHES);
    ledger_check(member);
    member_crash(member);
    member->restart_ms = now_ms() + outage_ms();
}

/* As members do when their link to the leader closes. They may be wrong that it has gone. */
static void hurry_election(struct member *victim)
{
    trace("member %llu hurries an election", victim->id);
    FOR_EACH_MEMBER (member)
        member->hurry_end_ms = now_ms() + ELECTION_TIMEOUT_MS / 2;
    if (raft_state(victim->raft) != RAFT_LEADER)
        victim->raft->election_timer_start = now_ms() - 2 * ELECTION_TIMEOUT_MS;
}

static void cut_power(struct member *victim)
{
    bool spares_some = !one_in(3);
    FOR_EACH_MEMBER (member) {
        if (member->status == MEMBER_UP && (member == victim || !spares_some || one_in(2)))
            crash(member);
    }
}

static void partition(struct member *victim)
{
    unsigned side = (one_in(2) ? below(1U << MEMBER_COUNT) : 0) | 1U << (victim - members);
    unsigned directions = one_in(3) ? between(1, 2) : 3;
    trace("members 0x%x are partitioned, in the directions %u", side, directions);
    tally(PARTITIONS);
    FOR_EACH_MEMBER (inside) {
        FOR_EACH_MEMBER (outside) {
            if (!(side >> (inside - members) & 1) || side >> (outside - members) & 1)
                continue;
            if (directions & 1)
                network_cut(inside, outside);
            if (directions & 2)
                network_cut(outside, inside);
        }
    }
    faults.heal_ms = now_ms() + below(LONGEST_OUTAGE_MS);
}

static void change_disk_speed(struct member *victim)
{
    victim->disk.latency_ms = between(2, one_in(2) ? 200 : 20);
    trace("the disk of member %llu takes up to %u ms", victim->id, victim->disk.latency_ms);
}

static void strike_member(struct member *victim)
{
    static void (*const strikes[])(struct member *) = {
        crash,     crash,          cut_power,         partition,
        partition, hurry_election, change_disk_speed, membership_wipe,
    };
    unsigned kind = below(ARRAY_LENGTH(strikes));
    if (victim && faults.kinds >> kind & 1)
        strikes[kind](victim);
}

static void strike_agent(struct agent *agent)
{
    unsigned choice = below(3);
    if (choice == 0) {
        tally(AGENT_RESTARTS);
        agent_restart(agent, outage_ms());
    } else if (choice == 1) {
        tally(REBOOTS);
        agent_reboot(agent, outage_ms());
    } else {
        agent_cut_off(agent, 2 * outage_ms());
    }
}

static bool is_at_delicate_moment(const struct member *member)
{
    const struct raft *raft = member->raft;
    return (raft->state == RAFT_CANDIDATE && !raft->candidate_state.in_pre_vote) ||
           raft->snapshot.installing ||
           (raft->state == RAFT_LEADER &&
            (!member->is_serving || raft->configuration_uncommitted_index));
}

/* Such moments are too short for faults at random times to meet them often. */
static void ambush(void)
{
    struct member *member = &members[below(MEMBER_COUNT)];
    if (member->status == MEMBER_UP && is_at_delicate_moment(member) && one_in(faults.ambush_odds))
        strike_member(member);
}

void faults_step(void)
{
    ambush();
    if (faults.heal_ms && now_ms() >= faults.heal_ms) {
        trace("the network heals");
        faults.heal_ms = 0;
        network_heal();
    }
    if (now_ms() < faults.due_ms)
        return;
    faults.due_ms = now_ms() + below(faults.longest_pause_ms);
    if (one_in(2)) {
        strike_agent(&agents[below(NODE_COUNT)]);
    } else {
        strike_member(choose_victim());
    }
}

void faults_open(void)
{
    faults = (struct faults){ .longest_pause_ms = between(300, 1500) };
    faults.ambush_odds = 4U << below(8);
    faults.kinds = below(UINT32_MAX);
    faults.kinds |= below(UINT32_MAX);
}

void faults_end(void)
{
    trace("the faults end");
    network_heal();
    FOR_EACH_MEMBER (member)
        member->disk.latency_ms = LESSER(member->disk.latency_ms, 20);
}
