/* The real controllers on the real state, with a log between them that commits when it is told to.
 */
#include <inttypes.h>
#include <stdio.h>

#include "../state/fixture.h"

#include "base/memory.h"
#include "core/control/scheduling.h"
#include "core/control/why.h"
#include "core/state/view.h"

enum {
    NODES = 6,
    TIMEOUT_MS = 30000,
    GRACE_MS = 60000,
    LOG_CAPACITY = 4096,
};

static lattice_state *state;
static struct lattice__liveness liveness;
static struct lattice__scheduling scheduling;
static uint64_t now_ms, refusal_count;
static bool is_controlling;

static struct entry {
    lattice_command command;
    struct lattice__decision decision;
} uncommitted[LOG_CAPACITY];
static size_t first_uncommitted, log_size;

static void append_decision(lattice_command command, struct lattice__decision decision)
{
    if (log_size - first_uncommitted == LOG_CAPACITY)
        ck_abort_msg("the controllers keep proposing");
    uncommitted[log_size++ % LOG_CAPACITY] = (struct entry){ command, decision };
}

static void append(lattice_command command)
{
    append_decision(command, (struct lattice__decision){ 0 });
}

static lattice_status propose(PB(Command) *command, void *unused, lattice_error *error)
{
    (void)unused;
    lattice_command packed;
    command->time_ms = now_ms;
    TRY(lattice__command_pack(command, &packed, error));
    append_decision(packed, lattice__decision_in(command));
    return LATTICE_OK;
}

static void on_event(const lattice_event *event, void *unused)
{
    (void)unused;
    if (!is_controlling)
        return;
    assert_ok(lattice__liveness_on_event(&liveness, event, now_ms, &last_error));
    assert_ok(lattice__scheduling_on_event(&scheduling, event, &last_error));
}

static void commit(size_t most)
{
    for (; most && first_uncommitted < log_size; most--) {
        struct entry entry = uncommitted[first_uncommitted++ % LOG_CAPACITY];
        if (apply(state, entry.command) != LATTICE_OK && entry.decision.job_id && is_controlling) {
            refusal_count++;
            lattice__scheduling_on_refused(&scheduling, entry.decision, now_ms);
        }
    }
}

static void step(void)
{
    assert_ok(lattice__liveness_step(&liveness, now_ms, &last_error));
    assert_ok(lattice__scheduling_step(&scheduling, now_ms, &last_error));
}

static void advance_to(uint64_t time_ms)
{
    now_ms = time_ms;
    step();
    commit(SIZE_MAX);
}

static void hear_from(const char *node)
{
    assert_ok(lattice__liveness_on_heard(&liveness, node, now_ms, &last_error));
    lattice__scheduling_on_connection(&scheduling, node);
}

static void start_controllers(void)
{
    struct lattice__proposer proposer = { propose, NULL };
    liveness = (struct lattice__liveness){ state, proposer, TIMEOUT_MS, GRACE_MS };
    scheduling = (struct lattice__scheduling){ state, &liveness, proposer };
    assert_ok(lattice__liveness_open(&liveness, now_ms, &last_error));
    assert_ok(lattice__scheduling_open(&scheduling, now_ms, &last_error));
    is_controlling = true;
}

/* As a crash does: some of what was proposed is committed, and the rest is lost. */
static void stop_controllers(size_t surviving)
{
    is_controlling = false;
    commit(surviving);
    while (first_uncommitted < log_size)
        lattice_free(uncommitted[first_uncommitted++ % LOG_CAPACITY].command.data);
    lattice__scheduling_close(&scheduling);
    lattice__liveness_close(&liveness);
}

static void set_up(void)
{
    now_ms = 0;
    assert_ok(lattice_state_new(&(lattice_state_options){ sizeof(lattice_state_options), on_event },
                                &state, &last_error));
    for (int i = 1; i <= NODES; i++)
        assert_ok(APPLY(state, "{'register_node': {'name': 'n%d'}}", i));
    start_controllers();
}

static void tear_down(void)
{
    stop_controllers(0);
    lattice_state_free(state);
}

static void assert_node(const char *name, PB(NodeState) expected)
{
    ck_assert_int_eq(lattice__node_state(lattice__state_node(state, name)), expected);
}

START_TEST(a_silent_node_goes_down_only_when_its_grace_period_ends)
{
    hear_from("n1");
    advance_to(TIMEOUT_MS - 1);
    assert_node("n1", PB_ENUM(NODE_STATE, READY));
    ck_assert_uint_eq(lattice__liveness_get_deadline_ms(&liveness), TIMEOUT_MS);
    advance_to(TIMEOUT_MS);
    advance_to(TIMEOUT_MS + GRACE_MS - 1);
    assert_node("n1", PB_ENUM(NODE_STATE, DEGRADED));
    hear_from("n2");
    advance_to(TIMEOUT_MS + GRACE_MS);
    assert_node("n1", PB_ENUM(NODE_STATE, DOWN));
    assert_node("n2", PB_ENUM(NODE_STATE, READY));
}
END_TEST

START_TEST(a_new_leader_takes_no_node_down_while_others_are_still_finding_it)
{
    advance_to(TIMEOUT_MS);
    advance_to(TIMEOUT_MS + GRACE_MS - 1);
    hear_from("n2");
    advance_to(TIMEOUT_MS + GRACE_MS);
    assert_node("n1", PB_ENUM(NODE_STATE, DEGRADED));
    hear_from("n2");
    advance_to(TIMEOUT_MS + 2 * GRACE_MS);
    assert_node("n1", PB_ENUM(NODE_STATE, DOWN));
}
END_TEST

START_TEST(a_node_that_was_removed_and_came_back_outlives_a_late_verdict_on_it)
{
    append(command_from("{'remove_nodes': {'nodes': 'n1'}}"));
    append(command_from("{'register_node': {'name': 'n1'}}"));
    advance_to(TIMEOUT_MS);
    assert_node("n1", PB_ENUM(NODE_STATE, DEGRADED));

    hear_from("n1");
    advance_to(now_ms + 1);
    assert_node("n1", PB_ENUM(NODE_STATE, READY));
}
END_TEST

START_TEST(a_down_node_that_registers_and_stays_silent_goes_down_again)
{
    advance_to(TIMEOUT_MS);
    advance_to(now_ms + GRACE_MS);
    assert_ok(APPLY(state, "{'register_node': {'name': 'n1'}}"));
    assert_node("n1", PB_ENUM(NODE_STATE, READY));

    advance_to(now_ms + GRACE_MS);
    assert_node("n1", PB_ENUM(NODE_STATE, DOWN));
}
END_TEST

START_TEST(a_server_that_stalled_or_restarted_still_gives_the_whole_grace_period)
{
    advance_to(10 * GRACE_MS);
    assert_node("n1", PB_ENUM(NODE_STATE, DEGRADED));
    stop_controllers(0);
    now_ms = 20 * GRACE_MS;
    start_controllers();
    advance_to(21 * GRACE_MS - 1);
    assert_node("n1", PB_ENUM(NODE_STATE, DEGRADED));
}
END_TEST

START_TEST(a_job_goes_only_to_a_node_whose_agent_is_there)
{
    assert_ok(APPLY(state, "{'submit': {'owner': {}, 'spec': {}}}"));
    advance_to(1);
    ck_assert_uint_eq(lattice__state_allocation(state, 1)->attempt, 0);
    hear_from("n3");
    advance_to(2);
    ck_assert_uint_eq(lattice_state_get_node_owner(state, "n3"), 1);
}
END_TEST

static void run_on_one_of_two(const char *spec)
{
    hear_from("n1");
    hear_from("n2");
    submit_with(state, "%s", spec);
    advance_to(1);
}

START_TEST(a_failed_job_moves_under_this_leader_and_the_next)
{
    run_on_one_of_two("'lifecycle': {'requeue': 'always'}");
    finish_with(state, 1, 1, 2, "");
    if (_i) {
        stop_controllers(0);
        start_controllers();
        hear_from("n1");
        hear_from("n2");
    }
    advance_to(3);
    ck_assert_uint_eq(lattice_state_get_node_owner(state, "n2"), 1);
}
END_TEST

static double used_by(const char *user)
{
    return lattice_scheduler_get_share(scheduling.scheduler, "default", user).used;
}

START_TEST(time_that_a_node_has_lost_leaves_the_fair_share_whichever_is_known_first)
{
    run_on_one_of_two("'lifecycle': {'requeue': 'never'}");
    assert_ok(APPLY(state, "{'submit': {'owner': {'user': 'v'}, 'spec': {}}}"));
    advance_to(2);
    advance_to(20000);
    ck_assert_double_eq_tol(used_by("u"), 0.5, 0.001);
    if (_i)
        finish_with(state, 1, 1, 20000, "");
    assert_ok(APPLY(
        state, "{'time_ms': 20000, 'update_health': {'nodes': {'node': 'n1', 'hold': 'drain'}}}"));
    if (!_i)
        finish_with(state, 1, 1, 20000, "");
    advance_to(20001);
    ck_assert_double_eq_tol(used_by("u"), 0, 0.001);
}
END_TEST

START_TEST(a_job_that_requires_conformance_says_why_it_waits_until_a_node_reports)
{
    static const char report[] =
        "{'update_conformance': {'changes': {'nodes': '%s', 'fingerprint': {'hash': 'h'}}}}";
    assert_ok(APPLY(state, report, "n1"));
    run_on_one_of_two("'resources': {'nodes': 2, 'constraints': {'require_conformance': true}}");
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(Explanation) why =
        lattice__scheduling_explain(&scheduling, &arena, lattice__state_allocation(state, 1));
    ck_assert_str_eq(why.reason, "conformance");
    assert_contains(why.message,
                    "the largest group has 1, 0 drifted, and 5 had no fresh fingerprint");
    assert_ok(APPLY(state, report, "n2"));
    advance_to(2);
    ck_assert_uint_eq(lattice_state_get_node_owner(state, "n2"), 1);
}
END_TEST

static void disturb(uint64_t *seed)
{
    char name[16];
    snprintf(name, sizeof(name), "n%d", 1 + (int)random_below(seed, NODES));
    uint64_t choice = random_below(seed, 100);
    if (choice < 50) {
        lattice_command command = random_command(seed, state);
        OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
        PB(Command) *message;
        assert_ok(lattice__command_unpack(&arena, &command, &message, &last_error));
        if (lattice__decision_in(message).job_id ||
            message->kind_case == PB_KIND(COMMAND, SET_LIVENESS))
            lattice_free(command.data); /* Only the controllers propose these. */
        else
            append(command);
    } else if (choice < 65) {
        hear_from(name);
    } else if (choice < 67) {
        lattice__liveness_on_disconnected(&liveness, name);
        lattice__scheduling_on_connection(&scheduling, name);
    } else if (choice < 68) {
        stop_controllers(random_below(seed, 4));
        start_controllers();
    } else {
        commit(random_below(seed, 5));
    }
    now_ms += random_below(seed, 1000);
    step();
}

/* Afterwards every job fits, and nothing holds any back. */
static void lift_limits(void)
{
    const struct lattice__records *records = state->records;
    for (int i = 1; i <= NODES; i++)
        assert_ok(APPLY(
            state, "{'register_node': {'name': 'n%d', 'attributes': {'cpus': 8, 'gpu_count': 3}}}",
            i));
    assert_ok(APPLY(state, "{'update_conformance': {'changes': {'nodes': ['n1', 'n2', 'n3', 'n4', "
                           "'n5', 'n6'], 'fingerprint': {'hash': 'same'}}}}"));
    assert_ok(
        APPLY(state, "{'change_baseline': {'baseline': {'nodes': 'n[1-6]', 'hash': 'same'}}}"));
    for (int i = 0; i < 2; i++) {
        APPLY(state, "{'unreserve': {'name': 'r%d'}}", i);
        APPLY(state, "{'update_vcluster': {'name': 'v%d', 'nodes': ''}}", i);
        assert_ok(APPLY(state, "{'set_user': {'name': 'u%d', 'reset': true}}", i));
    }
    for (uint64_t id = 1; id <= records->last_id; id++)
        APPLY(state, "{'release': {'id': %" PRIu64 "}}", id);
}

static void heal_and_finish_what_runs(void)
{
    for (int i = 1; i <= NODES; i++) {
        char name[16];
        snprintf(name, sizeof(name), "n%d", i);
        hear_from(name);
        const struct lattice__node *node = lattice__state_node(state, name);
        LIST_FOR_EACH (each, &node->holds, struct lattice__hold, link)
            append(command_from(
                "{'lift_hold': {'nodes': '%s', 'hold': {'owner': '%s', 'kind': '%s'}}}", name,
                each->hold->owner,
                each->hold->kind == PB_ENUM(HOLD_KIND, DRAIN) ? "drain" : "disable"));
        LIST_FOR_EACH (each, &node->occupants, struct lattice__occupant, link)
            append(command_from("{'finish': {'id': %" PRIu64 ", 'attempt': %u, 'node': '%s', "
                                "'outcome': {'kind': 'exited', 'exit_code': 0}}}",
                                each->is.job, each->is.attempt, name));
    }
}

/* If the scheduler's copy had drifted from the state, a job or a node would be stuck for good. */
START_TEST(after_any_races_and_restarts_every_job_runs)
{
    uint64_t seed = (uint64_t)_i;
    for (int turn = 0; turn < 2000; turn++) {
        disturb(&seed);
        assert_consistent(state);
    }
    commit(SIZE_MAX);
    lift_limits();
    for (uint64_t turn = 0; turn < 2 * state->records->last_id + 10; turn++) {
        if (turn == 2)
            refusal_count = 0;
        heal_and_finish_what_runs();
        commit(SIZE_MAX);
        advance_to(now_ms + 100);
    }
    LIST_FOR_EACH (job, &state->records->allocations, struct lattice__allocation, link)
        ck_assert_msg(lattice__allocation_has_ended(job), "job %" PRIu64 " is stuck", job->id);
    ck_assert_msg(!refusal_count,
                  "the state refuses what the scheduler decides, even without races");

    assert_ok(
        APPLY(state, "{'set_limits': {'live_allocations': 1000, 'finished_allocations': 1}}"));
    assert_ok(
        APPLY(state, "{'submit': {'owner': {}, 'spec': {'resources': {'nodes': %d}}}}", NODES));
    advance_to(now_ms + 100);
    ck_assert_uint_eq(lattice_state_get_node_owner(state, "n1"), state->records->last_id);
}
END_TEST

START_TEST(a_new_leader_counts_the_nodes_that_a_stopping_job_has_left_against_its_quota)
{
    hear_from("n1");
    hear_from("n2");
    assert_ok(APPLY(state, "{'update_tenant': {'name': 'default', 'max_nodes': 2}}"));
    for (int nodes = 2; nodes > 0; nodes--)
        assert_ok(APPLY(
            state, "{'submit': {'owner': {}, 'spec': {'hold': %s, 'resources': {'nodes': %d}}}}",
            nodes == 1 ? "true" : "false", nodes));
    advance_to(1);
    assert_ok(APPLY(state, "{'release': {'id': 2}}"));
    assert_ok(APPLY(state, "{'cancel': {'id': 1}}"));
    assert_ok(
        APPLY(state,
              "{'finish': {'id': 1, 'attempt': 1, 'node': 'n2', 'outcome': {'kind': 'stopped'}}}"));
    stop_controllers(0);
    start_controllers();
    hear_from("n2");
    hear_from("n3");
    step();
    ck_assert_uint_eq(log_size, first_uncommitted);
}
END_TEST

static void add_gpus(const char *node, const char *first, const char *second)
{
    assert_ok(APPLY(state,
                    "{'register_node': {'name': '%s', 'attributes': {'cpus': 8, 'gpu_count': 2, "
                    "'gpu_uuids': ['%s', '%s']}}}",
                    node, first, second));
    hear_from(node);
}

static lattice_command belief(const char *uuid, const char *trust_state, unsigned millionths)
{
    return command_from(
        "{'update_trust': {'gpus': [{'uuid': '%s', 'state': '%s', 'score_millionths': %u}]}}", uuid,
        trust_state, millionths);
}

static void submit_for_gpus(int count)
{
    assert_ok(APPLY(state,
                    "{'submit': {'owner': {}, 'spec': {'resources': {'constraints': "
                    "{'gpu_count': %d}}}}}",
                    count));
}

static void assert_why(uint64_t id, const char *text)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(Explanation) why =
        lattice__scheduling_explain(&scheduling, &arena, lattice__state_allocation(state, id));
    ck_assert_str_eq(why.reason, "nodes_unavailable");
    ck_assert_str_eq(why.message, text);
}

START_TEST(a_job_waits_for_a_quarantined_gpu_under_this_leader_and_the_next)
{
    add_gpus("n1", "a", "b");
    assert_ok(apply(state, belief("a", "quarantined", 500000)));
    if (_i) {
        stop_controllers(0);
        start_controllers();
        hear_from("n1");
    }
    submit_for_gpus(2);
    step();
    ck_assert_uint_eq(log_size, first_uncommitted);
    assert_why(1, "it needs GPUs that are quarantined (1 on the nodes that suit it)");

    add_gpus("n1", "replacement", "b");
    advance_to(1);
    ck_assert_uint_eq(lattice_state_get_node_owner(state, "n1"), 1);
    assert_ok(APPLY(state, "{'register_node': {'name': 'n9', 'attributes': {'gpu_count': 1, "
                           "'gpu_uuids': ['a']}}}"));
    assert_ok(APPLY(state, "{'remove_nodes': {'nodes': 'n9'}}"));
}
END_TEST

START_TEST(a_long_job_prefers_proven_gpus_to_those_with_only_the_prior)
{
    add_gpus("n1", "a", "b");
    add_gpus("n2", "c", "d");
    for (const char *const *uuid = (const char *const[]){ "a", "c", "d", NULL }; *uuid; uuid++)
        assert_ok(apply(state, belief(*uuid, "healthy", 999500)));
    submit_for_gpus(1);
    advance_to(1);
    ck_assert_uint_eq(lattice_state_get_node_owner(state, "n2"), 1);
}
END_TEST

START_TEST(a_held_card_that_two_nodes_list_is_avoided_on_both)
{
    add_gpus("n1", "a", "b");
    add_gpus("n2", "a", "c");
    assert_ok(apply(state, belief("a", "quarantined", 500000)));
    submit_for_gpus(2);
    step();
    ck_assert_uint_eq(log_size, first_uncommitted);
    assert_why(1, "it needs GPUs that are quarantined (2 on the nodes that suit it)");
}
END_TEST

/* Evicted jobs are slow to stop here, and nothing races, so any refusal is the scheduler's fault.
 */
START_TEST(no_start_is_refused_while_gpus_are_quarantined_and_reinstated)
{
    static const char *const uuids[] = { "a", "b", "c", "d" };
    static const char *const states[] = { "healthy", "healthy", "suspect", "quarantined" };
    uint64_t seed = (uint64_t)_i, starts = 0;
    add_gpus("n1", "a", "b");
    add_gpus("n2", "c", "d");
    assert_ok(APPLY(state, "{'update_vcluster': {'name': 'default', 'shared': %s}}",
                    _i % 2 ? "true" : "false"));
    refusal_count = 0;
    for (int turn = 0; turn < 600; turn++) {
        const char *name = random_below(&seed, 2) ? "n1" : "n2";
        const struct lattice__occupant *oldest = LIST_FIRST(
            &lattice__state_node(state, name)->occupants, struct lattice__occupant, link);
        uint64_t choice = random_below(&seed, 3), which = random_below(&seed, 16);
        if (choice == 0)
            submit_for_gpus((int)(which % 3));
        else if (choice == 1)
            assert_ok(apply(state, belief(uuids[which / 4], states[which % 4], 980000)));
        else if (oldest)
            assert_ok(APPLY(state,
                            "{'finish': {'id': %" PRIu64 ", 'attempt': %u, 'node': '%s', "
                            "'outcome': {'kind': 'exited', 'exit_code': 0}}}",
                            oldest->is.job, oldest->is.attempt, name));
        step();
        starts += log_size - first_uncommitted;
        advance_to(now_ms + 1);
    }
    ck_assert_uint_eq(refusal_count, 0);
    ck_assert_uint_gt(starts, 50);
}
END_TEST

#define URGENT_ON_N2 \
    "'lifecycle': {'preemption_class': 5}, 'resources': {'constraints': {'nodelist': 'n2'}}"
#define REACTIVE "'lifecycle': {'type': 'reactive', 'scale_policy': {'max_nodes': 5}}"

static void change_leader(void)
{
    stop_controllers(0);
    start_controllers();
    hear_from("n1");
    hear_from("n2");
}

static void settle(void)
{
    for (int i = 0; i < 4; i++)
        advance_to(now_ms + 100);
}

static void assert_explained(uint64_t id, const char *reason, const char *text)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(Explanation) why =
        lattice__scheduling_explain(&scheduling, &arena, lattice__state_allocation(state, id));
    ck_assert_str_eq(why.reason, reason);
    ck_assert_msg(strstr(why.message, text), "%s", why.message);
}

static void scale_to(int nodes)
{
    append(command_from("{'time_ms': %" PRIu64 ", 'scale': {'id': 1, 'attempt': 1, 'nodes': %d}}",
                        now_ms, nodes));
}

static void leave(uint64_t id, const char *node, int exit_code)
{
    assert_ok(APPLY(state,
                    "{'time_ms': %" PRIu64 ", 'finish': {'id': %" PRIu64 ", 'attempt': 1, "
                    "'node': '%s', 'outcome': {'kind': 'exited', 'exit_code': %d}}}",
                    now_ms, id, node, exit_code));
}

START_TEST(a_reactive_job_grows_as_its_quota_allows_and_yields_its_extra_node)
{
    assert_ok(APPLY(state, "{'update_tenant': {'name': 'default', 'max_nodes': 1}}"));
    run_on_one_of_two(REACTIVE);
    scale_to(2);
    settle();
    assert_explained(1, "growing", "cannot grow to 2 nodes yet: waiting for room in its tenant's");
    assert_ok(APPLY(state, "{'update_tenant': {'name': 'default', 'max_nodes': 9}}"));
    settle();
    ck_assert_uint_eq(lattice_state_get_node_owner(state, "n2"), 1);
    if (_i)
        change_leader();

    submit_with(state, URGENT_ON_N2);
    refusal_count = 0;
    settle();
    ck_assert_uint_eq(lattice__state_allocation(state, 1)->node_count, 1);
    ck_assert_uint_eq(lattice__state_allocation(state, 1)->cause, 0);
    leave(1, "n2", 0);
    settle();
    ck_assert_uint_eq(lattice_state_get_node_owner(state, "n2"), 2);
    ck_assert_uint_eq(refusal_count, 0);
}
END_TEST

START_TEST(a_growth_that_was_overtaken_leaves_the_node_free)
{
    run_on_one_of_two(REACTIVE);
    scale_to(2);
    commit(SIZE_MAX);
    scale_to(1);
    refusal_count = 0;
    settle();
    ck_assert_uint_eq(refusal_count, 1);
    submit_with(state, "%s", "");
    settle();
    ck_assert_uint_eq(lattice_state_get_node_owner(state, "n2"), 2);
}
END_TEST

static void disturb_services(uint64_t *seed)
{
    char name[16];
    snprintf(name, sizeof(name), "n%d", 1 + (int)random_below(seed, NODES));
    const struct lattice__allocation *job =
        lattice__state_allocation(state, 1 + random_below(seed, 2));
    const struct lattice__occupant *oldest =
        LIST_FIRST(&lattice__state_node(state, name)->occupants, struct lattice__occupant, link);
    uint64_t choice = random_below(seed, 40);
    hear_from(name);
    if (choice < 8) {
        append(command_from("{'scale': {'id': %" PRIu64 ", 'attempt': %u, 'nodes': %d}}", job->id,
                            job->attempt, 1 + (int)random_below(seed, 5)));
    } else if (choice < 10) {
        append(command_from("{'submit': {'owner': {}, 'spec': {'lifecycle': {'preemption_class': "
                            "5}, 'resources': {'nodes': %d, 'constraints': {'cpus': 2}}}}}",
                            1 + (int)random_below(seed, 4)));
    } else if (choice < 25 && oldest && (oldest->is.job > 2 || oldest->is.leaving || choice < 12)) {
        append(command_from("{'time_ms': %" PRIu64 ", 'finish': {'id': %" PRIu64 ", 'attempt': %u, "
                            "'node': '%s', 'outcome': {'kind': 'exited', 'exit_code': 0}}}",
                            now_ms, oldest->is.job, oldest->is.attempt, name));
    } else if (choice == 25) {
        stop_controllers(random_below(seed, 3));
        start_controllers();
    } else {
        commit(random_below(seed, 4));
    }
    now_ms += random_below(seed, 300);
    step();
}

START_TEST(after_any_races_of_services_no_node_is_lost_to_the_scheduler)
{
    uint64_t seed = (uint64_t)_i, most_nodes = 0;
    lift_limits();
    assert_ok(APPLY(state, "{'update_vcluster': {'name': 'default', 'shared': %s}}",
                    _i % 2 ? "true" : "false"));
    submit_with(state, REACTIVE);
    submit_with(state, REACTIVE);
    for (int turn = 0; turn < 1500; turn++) {
        disturb_services(&seed);
        most_nodes = GREATER(most_nodes, lattice__state_allocation(state, 1)->node_count);
    }
    ck_assert_uint_gt(most_nodes, 1);
    commit(SIZE_MAX);
    assert_consistent(state);
    for (uint64_t id = 1; id <= state->records->last_id; id++)
        APPLY(state, "{'cancel': {'id': %" PRIu64 "}}", id);
    heal_and_finish_what_runs();
    commit(SIZE_MAX);
    uint64_t id = submit_with(state, "'resources': {'nodes': %d, 'exclusive': true}", NODES);
    advance_to(now_ms + 2000);
    ck_assert(lattice__allocation_runs(lattice__state_allocation(state, id)));
}
END_TEST

static void assert_backs_off(size_t node_count)
{
    const struct lattice__allocation *job = lattice__state_allocation(state, 1);
    uint64_t restart_ms = job->restart_time_ms;
    refusal_count = 0;
    advance_to(restart_ms - 1);
    ck_assert_uint_eq(refusal_count, 0);
    ck_assert_uint_eq(lattice__scheduling_get_deadline_ms(&scheduling), restart_ms);
    advance_to(restart_ms);
    ck_assert(lattice__allocation_runs(job));
    ck_assert_uint_eq(job->node_count, node_count);
}

START_TEST(a_failed_service_starts_again_when_its_backoff_ends)
{
    run_on_one_of_two("'lifecycle': {'type': 'unbounded'}");
    leave(1, "n1", 1);
    if (_i)
        change_leader();
    step();
    assert_explained(1, "restarting", "");
    assert_backs_off(1);
}
END_TEST

START_TEST(a_failed_copy_is_replaced_when_its_backoff_ends)
{
    run_on_one_of_two(REACTIVE);
    scale_to(2);
    settle();
    leave(1, "n2", 1);
    if (_i)
        change_leader();
    assert_backs_off(2);
}
END_TEST

START_TEST(a_job_is_spared_while_its_checkpoint_storage_is_down)
{
    static const char note[] =
        "{'note_checkpoint': {'allocation': 1, 'attempt': 1, 'phase': '%s'}}";
    run_on_one_of_two("'resources': {'nodes': 2}, 'checkpoint': {'strategy': 'auto'}");
    assert_ok(APPLY(state, note, "storage_lost"));
    submit_with(state, URGENT_ON_N2);
    if (_i)
        change_leader();
    step();
    ck_assert_uint_eq(log_size, first_uncommitted);
    assert_ok(APPLY(state, note, "storage_back"));
    settle();
    ck_assert(lattice__job_stops_after_checkpoint(lattice__state_allocation(state, 1)));
    if (_i)
        change_leader();
    settle();
    assert_explained(2, "preempting", "");
}
END_TEST

START_TEST(jobs_are_staged_in_the_order_of_their_starts_and_wait_until_then)
{
    static const char staged[] =
        "'data': {'mounts': {'source': 's3://b/p', 'target': '/d'}}, 'lifecycle': {%s}";
    hear_from("n1");
    submit_with(state, staged, "'begin_time_ms': 5000, 'preemption_class': 9");
    submit_with(state, staged, "");
    submit_with(state, staged, "");
    submit_with(state, staged, "'preemption_class': 9");
    assert_ok(APPLY(state, "{'set_staging': {'id': 3, 'status': {'staged_bytes': 512, "
                           "'total_bytes': 1024}}}"));
    settle();
    assert_explained(3, "staging", "50%");
    OWNED(lattice_free) uint64_t *ids = NULL;
    size_t count;
    assert_ok(lattice__scheduling_list_staging(&scheduling, &ids, &count, &last_error));
    ck_assert_uint_eq(count, 4);
    ck_assert(memcmp(ids, (uint64_t[]){ 4, 3, 2, 1 }, 4 * sizeof(*ids)) == 0);
    assert_ok(APPLY(state, "{'set_staging': {'id': 2, 'status': {'complete': true}}}"));
    settle();
    ck_assert_uint_eq(lattice_state_get_node_owner(state, "n1"), 2);
}
END_TEST

START_TEST(a_job_takes_the_shared_node_whose_free_gpus_are_linked)
{
    static const char node[] =
        "{'register_node': {'name': '%s', 'attributes': {'cpus': 8, 'gpu_count': 4, 'hardware': {"
        "'gpus': [{}, {}, {}, {}], 'memory': {'kind': 'dram'}, 'links': [{'gpu': 0, 'first_peer': "
        "1, 'last_peer': 1, 'type': 'nvlink', 'megabytes_per_second': 100000}]}}}}";
    assert_ok(APPLY(state, "{'update_vcluster': {'name': 'default', 'shared': true}}"));
    assert_ok(APPLY(state, node, "n1"));
    assert_ok(APPLY(state, node, "n2"));
    run_on_one_of_two("'resources': {'constraints': {'gpu_count': 2}}");
    if (_i)
        change_leader();
    submit_for_gpus(2);
    settle();
    ck_assert_str_eq(lattice__state_allocation(state, 2)->nodes[0], "n2");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, a_reactive_job_grows_as_its_quota_allows_and_yields_its_extra_node,
                        0, 2);
    tcase_add_loop_test(tests, after_any_races_of_services_no_node_is_lost_to_the_scheduler, 0, 10);
    tcase_add_test(tests, a_growth_that_was_overtaken_leaves_the_node_free);
    tcase_add_loop_test(tests, a_failed_service_starts_again_when_its_backoff_ends, 0, 2);
    tcase_add_loop_test(tests, a_failed_copy_is_replaced_when_its_backoff_ends, 0, 2);
    tcase_add_loop_test(tests, a_job_is_spared_while_its_checkpoint_storage_is_down, 0, 2);
    tcase_add_test(tests, jobs_are_staged_in_the_order_of_their_starts_and_wait_until_then);
    tcase_add_loop_test(tests, a_job_takes_the_shared_node_whose_free_gpus_are_linked, 0, 2);
    tcase_add_test(tests, a_silent_node_goes_down_only_when_its_grace_period_ends);
    tcase_add_test(tests, a_server_that_stalled_or_restarted_still_gives_the_whole_grace_period);
    tcase_add_test(tests, a_new_leader_takes_no_node_down_while_others_are_still_finding_it);
    tcase_add_test(tests, a_node_that_was_removed_and_came_back_outlives_a_late_verdict_on_it);
    tcase_add_test(tests, a_down_node_that_registers_and_stays_silent_goes_down_again);
    tcase_add_test(tests, a_job_goes_only_to_a_node_whose_agent_is_there);
    tcase_add_loop_test(tests, a_job_waits_for_a_quarantined_gpu_under_this_leader_and_the_next, 0,
                        2);
    tcase_add_loop_test(tests, a_failed_job_moves_under_this_leader_and_the_next, 0, 2);
    tcase_add_loop_test(
        tests, time_that_a_node_has_lost_leaves_the_fair_share_whichever_is_known_first, 0, 2);
    tcase_add_test(tests, a_job_that_requires_conformance_says_why_it_waits_until_a_node_reports);
    tcase_add_test(tests, a_long_job_prefers_proven_gpus_to_those_with_only_the_prior);
    tcase_add_test(tests, a_held_card_that_two_nodes_list_is_avoided_on_both);
    tcase_add_loop_test(tests, no_start_is_refused_while_gpus_are_quarantined_and_reinstated, 0, 6);
    tcase_add_loop_test(tests, after_any_races_and_restarts_every_job_runs, 0, 100);
    tcase_add_test(tests,
                   a_new_leader_counts_the_nodes_that_a_stopping_job_has_left_against_its_quota);
}
