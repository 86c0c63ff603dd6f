/* Health's holds and records, and whether a failure is the job's or its node's. */
#include <inttypes.h>

#include "fixture.h"

#include "core/state/blame.h"
#include "core/state/view.h"

#define NEVER "'lifecycle': {'requeue': 'never'}"
#define ALWAYS "'lifecycle': {'requeue': 'always'}"
#define MINUTE_MS 60000

static lattice_state *state;
static struct lattice__arena arena;

static void set_up(void)
{
    state = state_with_nodes(0);
    register_cards(state, "n1", "a", "b");
    register_cards(state, "n2", "c", "d");
}

static void tear_down(void)
{
    assert_consistent(state);
    lattice__arena_clear(&arena);
    lattice_state_free(state);
}

static void change(int time_ms, const char *members)
{
    assert_ok(APPLY(state, "{'time_ms': %d, 'update_health': {'nodes': {%s}}}", time_ms, members));
}

static PB(Node) node(const char *name)
{
    return lattice__node_view(&arena, state, lattice__state_node(state, name));
}

static PB(Allocation) job(uint64_t id)
{
    return lattice__allocation_view(&arena, lattice__state_allocation(state, id));
}

static uint64_t running_on_n1(const char *spec)
{
    uint64_t id = submit_with(state, "%s", spec);
    start_attempt(state, id, "n1", 1000);
    return id;
}

static void report(uint64_t id, const char *name, const char *outcome)
{
    assert_ok(APPLY(state,
                    "{'time_ms': 5000, 'finish': {'id': %" PRIu64
                    ", 'attempt': %u, 'node': '%s', 'outcome': {%s}}}",
                    id, job(id).attempt, name, outcome));
}

/* The user's and the tenant's are the same here. */
static uint64_t charged_ms(void)
{
    const struct lattice__tenant *tenant = lattice__state_tenant(state, "default");
    const struct lattice__user *user = lattice__tenant_user(tenant, "u");
    uint64_t node_ms = tenant->tally.day_count ? tenant->tally.days[0].node_ms : 0;
    ck_assert_uint_eq(user && user->tally.day_count ? user->tally.days[0].node_ms : 0, node_ms);
    return node_ms;
}

START_TEST(an_operators_drain_and_its_reason_outlast_all_that_health_does)
{
    assert_ok(APPLY(state, "{'add_hold': {'nodes': 'n1', 'hold': {'owner': 'operator', 'kind': "
                           "'drain', 'reason': 'new fans'}}}"));
    change(10, "'node': 'n1', 'hold': 'drain', 'reason': 'Xid 79'");
    change(20, "'node': 'n1', 'hold': 'evict'");
    restart_state(state);
    ck_assert_uint_eq(node("n1").n_holds, 2);
    ck_assert_str_eq(node("n1").holds[1]->reason, "Xid 79");
    ck_assert_uint_eq(node("n1").holds[1]->time_ms, 10);
    change(30, "'node': 'n1', 'hold': 'lift'");
    ck_assert_int_eq(node("n1").state, PB_ENUM(NODE_STATE, DRAINED));
    ck_assert_uint_eq(node("n1").n_holds, 1);
    ck_assert_str_eq(node("n1").holds[0]->reason, "new fans");
}
END_TEST

START_TEST(a_repair_shows_only_while_its_hold_stands)
{
    change(10, "'node': 'n1', 'hold': 'drain', 'health': {'engine': 'AAAA', 'sequence': 7, "
               "'shown_state': 'Booting', 'summary': {'stage': 'Booting'}}");
    assert_ok(APPLY(state, "{'set_liveness': {'node': 'n1', 'state': 'Down'}}"));
    restart_state(state);
    ck_assert_int_eq(node("n1").state, PB_ENUM(NODE_STATE, BOOTING));
    ck_assert_str_eq(node("n1").health->stage, "Booting");
    register_cards(state, "n1", "a", "b");
    change(20, "'node': 'n1', 'hold': 'lift'");
    ck_assert_int_eq(node("n1").state, PB_ENUM(NODE_STATE, READY));
    ck_assert_uint_eq(lattice__state_node(state, "n1")->health->sequence, 7);
}
END_TEST

START_TEST(a_node_or_a_job_that_has_left_costs_no_other_node_its_hold)
{
    assert_ok(APPLY(state, "{'update_health': {'nodes': [{'node': 'gone', 'hold': 'drain'}, "
                           "{'node': 'n2', 'hold': 'drain'}], 'jobs': {'id': 9}, 'entries': "
                           "{'action': 'HealthHold', 'node': 'gone'}}}"));
    ck_assert_int_eq(node("n2").state, PB_ENUM(NODE_STATE, DRAINED));
    ck_assert_uint_eq(lattice_state_get_ledger_size(state), 1);
}
END_TEST

START_TEST(a_long_reason_is_cut_between_characters_and_a_huge_record_is_refused)
{
    static char text[LATTICE__MOST_NODE_HEALTH_BYTES + 1];
    memset(text, 'x', 1023);
    memcpy(text + 1023, "\xc3\xa9", 3);
    PB(StoredHealth) health = PB_INIT(STORED_HEALTH);
    PB(HealthChange) one = PB_INIT(HEALTH_CHANGE), *all = &one;
    one.node = "n1";
    one.hold = PB_ENUM(HEALTH_HOLD, DRAIN);
    one.reason = text;
    one.health = &health;
    PB(HealthUpdate) update = PB_INIT(HEALTH_UPDATE);
    update.nodes = &all;
    update.n_nodes = 1;
    lattice_command packed;
    health.engine = (ProtobufCBinaryData){ sizeof(text), (uint8_t *)text };
    assert_ok(lattice__command_pack(&PB_COMMAND(UPDATE_HEALTH, .update_health = &update), &packed,
                                    &last_error));
    assert_fails(apply(state, packed), LATTICE_ERR_LIMIT, "health record");
    ck_assert_uint_eq(node("n1").n_holds, 0);

    one.health = NULL;
    assert_ok(lattice__command_pack(&PB_COMMAND(UPDATE_HEALTH, .update_health = &update), &packed,
                                    &last_error));
    assert_ok(apply(state, packed));
    restart_state(state);
    ck_assert_uint_eq(strlen(node("n1").holds[0]->reason), 1023);
}
END_TEST

START_TEST(cursors_and_the_policy_are_kept_within_their_bounds)
{
    for (int i = 0; i < LATTICE__MOST_CURSORS; i++)
        assert_ok(APPLY(state, "{'set_cursor': {'name': 'c%d', 'position': %d}}", i, i + 1));
    assert_fails(APPLY(state, "{'set_cursor': {'name': 'more', 'position': 1}}"), LATTICE_ERR_LIMIT,
                 "cursors");
    assert_ok(APPLY(state, "{'set_cursor': {'name': 'c0'}}"));
    assert_ok(APPLY(state, "{'set_cursor': {'name': 'c1', 'position': 9}}"));
    assert_ok(APPLY(state, "{'time_ms': 5, 'set_health_policy': {'text': 'policies: []'}}"));
    restart_state(state);
    ck_assert_ptr_null(lattice__state_cursor(state, "c0"));
    ck_assert_uint_eq(lattice__state_cursor(state, "c1")->position, 9);
    ck_assert_str_eq(state->records->health.policy->text, "policies: []");
    ck_assert_uint_eq(state->records->health.policy->time_ms, 5);
}
END_TEST

START_TEST(an_evicted_job_waits_again_uncharged_and_avoids_the_node)
{
    uint64_t id = running_on_n1("");
    change(2000, "'node': 'n1', 'hold': 'drain'");
    ck_assert_str_eq(job(id).reason, "");
    change(3000, "'node': 'n1', 'hold': 'evict'");
    report(id, "n1", "'kind': 'stopped', 'exit_code': 143");
    restart_state(state);
    ck_assert_int_eq(job(id).state, PB_ENUM(ALLOCATION_STATE, PENDING));
    ck_assert_str_eq(job(id).avoided_nodes[0], "n1");
    ck_assert_uint_eq(charged_ms(), 0);
    start_attempt(state, id, "n2", 6000);
    finish_with(state, id, 0, 6500, "");
    ck_assert(!job(id).lost);
    ck_assert_uint_eq(charged_ms(), 500);
}
END_TEST

static const struct {
    const char *health;
    int exit_code;
    PB(AllocationState) becomes;
} crashes[] = {
    { "", 1, PB_ENUM(ALLOCATION_STATE, PENDING) },
    { "'faulty_gpus': 'b'", 1, PB_ENUM(ALLOCATION_STATE, PENDING) },
    { "'faulty_gpus': 'x'", 1, PB_ENUM(ALLOCATION_STATE, FAILED) },
    { "'harmless': true", 1, PB_ENUM(ALLOCATION_STATE, FAILED) },
    { "", 0, PB_ENUM(ALLOCATION_STATE, COMPLETED) },
};

START_TEST(a_crash_on_a_held_node_is_the_nodes_if_its_fault_could_have_done_that)
{
    uint64_t id = running_on_n1("");
    assert_ok(APPLY(state,
                    "{'time_ms': 2000, 'update_health': {'nodes': {'node': 'n1', 'hold': "
                    "'drain', 'reason': 'pid 7, secret', 'health': {%s}}}}",
                    crashes[_i].health));
    finish_with(state, id, crashes[_i].exit_code, 3000, "");
    ck_assert_int_eq(job(id).state, crashes[_i].becomes);
    ck_assert_uint_eq(charged_ms(),
                      crashes[_i].becomes == PB_ENUM(ALLOCATION_STATE, PENDING) ? 0 : 2000);
    ck_assert_ptr_null(strstr(job(id).message, "secret"));
}
END_TEST

START_TEST(a_fault_on_any_of_its_nodes_is_blamed_even_if_the_job_may_not_run_again)
{
    uint64_t id = submit_with(state, "'resources': {'nodes': 2}, " NEVER);
    assert_ok(APPLY(state, "{'start': {'id': 1, 'attempt': 1, 'nodes': ['n1', 'n2']}}"));
    change(2000, "'node': 'n2', 'hold': 'drain'");
    finish_with(state, id, 1, 3000, "");
    ck_assert_str_eq(job(id).reason, "node_failure");
    assert_contains(job(id).message, "lost node n2");
    ck_assert_int_eq(job(id).exit_code, 1);
    ck_assert_uint_eq(charged_ms(), 0);
}
END_TEST

START_TEST(a_failure_that_is_reported_late_is_not_blamed_on_a_later_fault)
{
    uint64_t id = running_on_n1("");
    change(5 * MINUTE_MS, "'node': 'n1', 'hold': 'drain'");
    assert_ok(APPLY(state, "{'time_ms': 400000, 'finish': {'id': 1, 'attempt': 1, 'node': 'n1', "
                           "'outcome': {'kind': 'exited', 'exit_code': 1, 'end_time_ms': 2000}}}"));
    ck_assert_str_eq(job(id).reason, "exit_code");
}
END_TEST

START_TEST(a_job_that_failed_just_before_the_hold_is_written_off_once)
{
    uint64_t earlier = running_on_n1("");
    finish_with(state, earlier, 1, 2000, "");
    uint64_t id = submit_with(state, "'resources': {'nodes': 2}");
    assert_ok(
        APPLY(state, "{'time_ms': 2000, 'start': {'id': 2, 'attempt': 1, 'nodes': ['n1', 'n2']}}"));
    finish_with(state, id, 1, MINUTE_MS, "");
    ck_assert_uint_eq(charged_ms(), 117000);
    change(MINUTE_MS + 10, "'node': 'n1', 'hold': 'drain'");
    restart_state(state);
    change(MINUTE_MS + 20, "'node': 'n2', 'hold': 'drain'");
    ck_assert_uint_eq(charged_ms(), 1000);
    ck_assert(job(id).lost && !job(earlier).lost);
    ck_assert_int_eq(job(id).state, PB_ENUM(ALLOCATION_STATE, FAILED));
    ck_assert_str_eq(job(id).message, "exited with code 1, as node n1 developed a fault");
}
END_TEST

START_TEST(a_job_that_fails_by_itself_pays_and_tries_another_node)
{
    uint64_t id = running_on_n1(ALWAYS);
    finish_with(state, id, 1, 2000, "");
    start_attempt(state, id, "n2", 2000);
    finish_with(state, id, 1, 3000, "");
    ck_assert_uint_eq(charged_ms(), 2000);
    ck_assert_uint_eq(job(id).n_avoided_nodes, 2);
    ck_assert_str_eq(job(id).avoided_nodes[0], "n2");
}
END_TEST

START_TEST(a_suspect_job_is_held_with_its_reason_until_it_is_released)
{
    uint64_t id = running_on_n1(ALWAYS);
    if (_i)
        finish_with(state, id, 1, 2000, "");
    assert_ok(
        APPLY(state, "{'update_health': {'jobs': {'id': 1, 'reason': 'it failed on 3 nodes'}}}"));
    if (!_i)
        finish_with(state, id, 1, 2000, "");
    restart_state(state);
    ck_assert_str_eq(job(id).reason, "held");
    ck_assert_str_eq(job(id).message, "held, since it failed on 3 nodes");
    assert_ok(APPLY(state, "{'release': {'id': 1, 'by_owner': true}}"));
    ck_assert_str_eq(job(id).reason, "requeued");
    ck_assert_uint_eq(job(id).n_avoided_nodes, 0);
}
END_TEST

START_TEST(only_the_suspect_task_of_an_array_has_the_reason_after_a_restart)
{
    submit_with(state, "'hold': true, 'task_group': {'indices': '0-2'}");
    assert_ok(APPLY(state, "{'update_health': {'jobs': {'id': 2, 'reason': 'x'}}}"));
    restart_state(state);
    ck_assert_str_eq(job(2).message, "held, since x");
    ck_assert_str_eq(job(3).message, job(1).message);
}
END_TEST

START_TEST(failed_preflights_are_free_until_there_are_too_many)
{
    uint64_t id = submit_with(state, _i ? "'session': 'held'" : NEVER);
    for (int i = 0; i < LATTICE__MOST_FAILED_PREFLIGHTS; i++) {
        start_attempt(state, id, "n1", 1000);
        report(id, "n1", "'kind': 'preflight_failed', 'message': 'slow GPU'");
    }
    ck_assert_uint_eq(charged_ms(), 0);
    ck_assert_uint_eq(node("n1").n_holds, 0);
    ck_assert_str_eq(job(id).reason, _i ? "preflight_failed" : "held");
    assert_contains(job(id).message, "node n1 failed its checks before the job: slow GPU");
}
END_TEST

START_TEST(a_preflight_on_a_later_node_requeues_the_job_also_after_an_eviction)
{
    uint64_t id = submit_with(state, "'resources': {'nodes': 2}, " NEVER);
    assert_ok(APPLY(state, "{'start': {'id': 1, 'attempt': 1, 'nodes': ['n1', 'n2']}}"));
    if (_i)
        change(2000, "'node': 'n2', 'hold': 'evict'");
    report(id, "n2", "'kind': 'preflight_failed'");
    report(id, "n1", "'kind': 'stopped', 'never_started': true");
    ck_assert_int_eq(job(id).state, PB_ENUM(ALLOCATION_STATE, PENDING));
    ck_assert_uint_eq(job(id).n_avoided_nodes, 1);
    ck_assert_str_eq(job(id).avoided_nodes[0], "n2");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, an_operators_drain_and_its_reason_outlast_all_that_health_does);
    tcase_add_test(tests, a_repair_shows_only_while_its_hold_stands);
    tcase_add_test(tests, a_node_or_a_job_that_has_left_costs_no_other_node_its_hold);
    tcase_add_test(tests, a_long_reason_is_cut_between_characters_and_a_huge_record_is_refused);
    tcase_add_test(tests, cursors_and_the_policy_are_kept_within_their_bounds);
    tcase_add_test(tests, an_evicted_job_waits_again_uncharged_and_avoids_the_node);
    tcase_add_loop_test(tests,
                        a_crash_on_a_held_node_is_the_nodes_if_its_fault_could_have_done_that, 0,
                        ARRAY_LENGTH(crashes));
    tcase_add_test(tests, a_fault_on_any_of_its_nodes_is_blamed_even_if_the_job_may_not_run_again);
    tcase_add_test(tests, a_failure_that_is_reported_late_is_not_blamed_on_a_later_fault);
    tcase_add_test(tests, a_job_that_failed_just_before_the_hold_is_written_off_once);
    tcase_add_test(tests, a_job_that_fails_by_itself_pays_and_tries_another_node);
    tcase_add_loop_test(tests, a_suspect_job_is_held_with_its_reason_until_it_is_released, 0, 2);
    tcase_add_test(tests, only_the_suspect_task_of_an_array_has_the_reason_after_a_restart);
    tcase_add_loop_test(tests, failed_preflights_are_free_until_there_are_too_many, 0, 2);
    tcase_add_loop_test(tests, a_preflight_on_a_later_node_requeues_the_job_also_after_an_eviction,
                        0, 2);
}
