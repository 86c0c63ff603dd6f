/* One run: faults and work for a while, and then calm, in which everything has to finish. */
#include "client.h"
#include "connection.h"
#include "history.h"

#define FIRST_TIME_MS UINT64_C(1700000000000)

enum {
    STORM_MS = 20000,
    LONGEST_CALM_MS = 120000,
    LOOK_PERIOD_MS = 200,
};

static void step(void)
{
    struct raft_fixture_event *event = raft_fixture_step(&run.fixture);
    add_to_digest(now_ms() * MEMBER_COUNT + raft_fixture_event_server_index(event));
    if (!run.is_calm)
        faults_step();
    membership_step();
    workload_step();
    clients_step();
    connections_step();
    FOR_EACH_AGENT (agent)
        agent_step(agent);
    FOR_EACH_MEMBER (member)
        member_step(member);
}

static void step_for(uint64_t duration_ms)
{
    for (uint64_t end_ms = now_ms() + duration_ms; now_ms() < end_ms;)
        step();
}

static bool is_replicating(const struct member *leader, const struct member *member)
{
    return lattice__replica_rank(&leader->replica, member->id) >= LATTICE__RANK_STANDBY;
}

static const char *find_unfinished_work(void)
{
    const lattice_state *state = history_get_state();
    if (!clients_are_answered())
        return "a request is not answered";
    if (state->records->allocations_by_id.count != state->records->finished_count)
        return "a job has not ended";
    FOR_EACH_AGENT (agent) {
        const struct lattice__node *node = lattice__state_node(state, agent->name);
        if (!node || lattice__node_is_busy(node) || !lattice__node_is_in_service(node) ||
            !lattice__list_is_empty(&agent->roster.duties))
            return "a node is not ready and free";
    }
    return NULL;
}

/* NULL if there is nothing. */
static const char *find_unfinished(void)
{
    const struct member *leader = find_leader(false);
    if (!leader)
        return "nobody leads";
    if (!membership_is_settled(leader))
        return "the membership has not settled";
    FOR_EACH_MEMBER (member) {
        if (!is_replicating(leader, member))
            continue;
        if (raft_last_applied(member->raft) != raft_last_index(leader->raft))
            return "a member is behind";
        if (lattice_state_get_first_kept(member->state) <
                lattice_state_get_ledger_size(member->state) ||
            member->ledger.size < lattice_state_get_ledger_size(member->state))
            return "a ledger is behind";
    }
    return find_unfinished_work();
}

static void step_until_nothing(const char *(*find)(void))
{
    uint64_t end_ms = now_ms() + LONGEST_CALM_MS;
    for (const char *unfinished; (unfinished = find()); step_for(LOOK_PERIOD_MS)) {
        if (now_ms() > end_ms)
            violate(STUCK, "%d s after the last fault, %s", LONGEST_CALM_MS / 1000, unfinished);
    }
}

static const char *find_unanswered(void)
{
    return clients_are_answered() ? NULL : "the others do not answer while one is down";
}

/* With all of them back, a member that cannot vote or catch up would go unnoticed. */
static void go_on_without_one(void)
{
    struct member *absent = choose_victim();
    if (!absent || !membership_can_spare_one())
        return;
    member_crash(absent);
    absent->restart_ms = UINT64_MAX;
    request("'note': {}");
    step_until_nothing(find_unanswered);
    member_start(absent);
}

static void check_outcome(void)
{
    const struct member *leader = find_leader(false);
    FOR_EACH_MEMBER (member) {
        if (member->status == MEMBER_UP)
            ledger_check(member);
        if (is_replicating(leader, member))
            history_compare_state(member);
    }
    clients_check_ledger();
}

void simulate(uint64_t seed)
{
    run.report->seed = run.random = seed;
    run.report->digest = 0;
    run.is_calm = false;
    run.fixture = (struct raft_fixture){ 0 };
    if (raft_fixture_init(&run.fixture) != 0)
        present(NULL);
    run.fixture.time = run.start_ms = FIRST_TIME_MS;
    history_open();
    clients_open();
    agents_open();
    members_open();
    membership_open();
    workload_open();
    faults_open();

    step_for(STORM_MS);
    run.is_calm = true;
    faults_end();
    go_on_without_one();
    step_until_nothing(find_unfinished);
    check_outcome();
    run.report->simulated_ms += now_ms() - run.start_ms;

    members_close();
    raft_fixture_close(&run.fixture);
    agents_close();
    connections_free();
    clients_close();
    history_close();
}
