/* A cluster's founding, its restore from a backup, and its upgrades. */
#include "fixture.h"

#include "base/version.h"
#include "core/control/assignment.h"

#define LEDGER_KEY "AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE="

static lattice_state *state;

/* The backup has job 1 on n1, and job 2 waiting. */
static void set_up(void)
{
    state = state_with_nodes(3);
    assert_ok(APPLY(state, "{'submit': {'owner': {}, 'spec': {}}}"));
    assert_ok(APPLY(state, "{'submit': {'owner': {}, 'spec': {}}}"));
    assert_ok(APPLY(state, "{'start': {'id': 1, 'attempt': 1, 'nodes': 'n1'}}"));
}

static void tear_down(void)
{
    lattice_state_free(state);
}

/* Each step of a recovery must outlast a restart. */
static void restart(void)
{
    lattice_command snapshot = snapshot_of(state);
    assert_ok(lattice_state_restore(state, snapshot.data, snapshot.size, &last_error));
    lattice_free(snapshot.data);
    assert_consistent(state);
}

static void restore_at(int time_ms)
{
    assert_ok(APPLY(state, "{'time_ms': %d, 'found': {'ledger_key': '%s', 'backup_time_ms': 1000}}",
                    time_ms, LEDGER_KEY));
    restart();
}

static void report_empty(const char *node)
{
    assert_ok(APPLY(state, "{'register_node': {'name': '%s'}}", node));
    restart();
}

static void report_running(const char *node, int id, int attempt)
{
    assert_ok(APPLY(state,
                    "{'register_node': {'name': '%s', 'incarnation': 'later', "
                    "'present': [{'allocation': %d, 'attempt': %d}]}}",
                    node, id, attempt));
    restart();
}

static void finish_on(const char *node, int id, int attempt)
{
    assert_ok(APPLY(state,
                    "{'finish': {'id': %d, 'attempt': %d, 'node': '%s', "
                    "'outcome': {'kind': 'exited', 'exit_code': 0}}}",
                    id, attempt, node));
}

static const struct lattice__allocation *job(uint64_t id)
{
    return lattice__state_allocation(state, id);
}

static bool is_told_to_stop(const char *node)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    struct lattice__node_plan plan = lattice__node_plan_make(
        &arena, state, lattice__state_node(state, node), 1, &(uint64_t){ 0 });
    ck_assert_uint_eq(plan.message.n_assignments, 1);
    return plan.message.assignments[0]->stop;
}

START_TEST(founding_records_the_ledgers_key_and_nothing_else)
{
    assert_fails(APPLY(state, "{'found': {'ledger_key': 'AQ=='}}"), LATTICE_ERR_INVALID, "key");
    assert_ok(APPLY(state, "{'time_ms': 5000, 'found': {'ledger_key': '%s'}}", LEDGER_KEY));
    restart();
    ck_assert_uint_eq(state->records->ledger_key.bytes[31], 1);
    ck_assert_uint_eq(state->records->epoch, LATTICE__FIRST_EPOCH);
    ck_assert_uint_eq(state->records->last_id, 2);
    ck_assert_uint_eq(state->records->awaited_count, 0);
}
END_TEST

START_TEST(a_later_restore_of_the_same_backup_has_a_later_epoch_and_later_ids)
{
    lattice_command backup = snapshot_of(state);
    restore_at(2000);
    uint64_t epoch = state->records->epoch, last_id = state->records->last_id;
    ck_assert_uint_gt(epoch, LATTICE__FIRST_EPOCH);
    ck_assert_uint_gt(last_id, 1000000);

    assert_ok(lattice_state_restore(state, backup.data, backup.size, &last_error));
    lattice_free(backup.data);
    restore_at(3000);
    ck_assert_uint_gt(state->records->epoch, epoch);
    ck_assert_uint_gt(state->records->last_id, last_id);
}
END_TEST

START_TEST(each_node_is_awaited_until_it_reports_goes_down_or_is_removed)
{
    assert_ok(APPLY(state, "{'register_node': {'name': 'n4'}}"));
    assert_ok(APPLY(state, "{'set_liveness': {'node': 'n4', 'state': 'Down'}}"));
    restore_at(2000);
    ck_assert_uint_eq(state->records->awaited_count, 3);
    report_running("n1", 1, 1);
    assert_ok(APPLY(state, "{'set_liveness': {'node': 'n2', 'state': 'Down'}}"));
    report_empty("n2");
    ck_assert_uint_eq(state->records->awaited_count, 1);
    assert_ok(APPLY(state, "{'remove_nodes': {'nodes': 'n3'}}"));
    ck_assert_uint_eq(state->records->awaited_count, 0);
}
END_TEST

START_TEST(a_job_that_its_node_still_has_runs_on)
{
    restore_at(2000);
    report_running("n1", 1, 1);
    ck_assert(!is_told_to_stop("n1"));
    finish_on("n1", 1, 1);
    ck_assert_int_eq(job(1)->state, PB_ENUM(ALLOCATION_STATE, COMPLETED));
}
END_TEST

START_TEST(a_job_that_its_node_no_longer_has_is_not_run_again)
{
    restore_at(2000);
    report_empty("n1");
    ck_assert_int_eq(job(1)->state, PB_ENUM(ALLOCATION_STATE, FAILED));
    ck_assert_int_eq(job(1)->cause, PB_ENUM(CAUSE, OUTCOME_LOST));
    ck_assert_uint_eq(lattice_state_get_node_owner(state, "n1"), 0);
}
END_TEST

START_TEST(a_job_whose_node_never_reports_is_not_run_again)
{
    restore_at(2000);
    assert_ok(APPLY(state, "{'set_liveness': {'node': 'n1', 'state': 'Down'}}"));
    ck_assert_int_eq(job(1)->state, PB_ENUM(ALLOCATION_STATE, FAILED));
    ck_assert_int_eq(job(1)->cause, PB_ENUM(CAUSE, OUTCOME_LOST));
}
END_TEST

START_TEST(a_later_attempt_that_is_found_running_ends_the_earlier_one)
{
    restore_at(2000);
    report_running("n2", 1, 2);
    assert_ok(APPLY(
        state, "{'register_node': {'name': 'n1', 'present': [{'allocation': 1, 'attempt': 1}]}}"));
    ck_assert(is_told_to_stop("n1") && !is_told_to_stop("n2"));
    finish_on("n1", 1, 1);
    ck_assert(lattice__allocation_has_ended(job(1)));
    ck_assert(!is_told_to_stop("n2"));
}
END_TEST

START_TEST(a_run_that_is_found_late_does_not_end_the_attempt_of_the_same_number)
{
    restore_at(2000);
    report_empty("n3");
    assert_ok(APPLY(state, "{'start': {'id': 2, 'attempt': 1, 'nodes': 'n3'}}"));
    report_running("n2", 2, 1);
    finish_on("n2", 2, 1);
    ck_assert(!is_told_to_stop("n3"));
}
END_TEST

START_TEST(an_unknown_job_keeps_its_nodes_until_it_ends_on_one)
{
    restore_at(2000);
    report_running("n2", 9, 1);
    report_running("joined-since", 9, 1);
    ck_assert(!is_told_to_stop("n2") && !is_told_to_stop("joined-since"));
    assert_fails(APPLY(state, "{'start': {'id': 2, 'attempt': 1, 'nodes': 'n2'}}"),
                 LATTICE_ERR_STATE, "belongs to job 9");

    finish_on("n2", 9, 1);
    ck_assert_uint_eq(lattice_state_get_node_owner(state, "n2"), 0);
    ck_assert(is_told_to_stop("joined-since"));
}
END_TEST

START_TEST(disabling_a_node_stops_an_unknown_job_everywhere)
{
    restore_at(2000);
    report_running("n2", 9, 1);
    report_running("n3", 9, 1);
    assert_ok(
        APPLY(state, "{'add_hold': {'nodes': 'n2', 'hold': {'owner': 'o', 'kind': 'disable'}}}"));
    ck_assert(is_told_to_stop("n2") && is_told_to_stop("n3"));
}
END_TEST

START_TEST(a_waiting_job_that_is_found_running_is_held_and_left_to_run)
{
    restore_at(2000);
    report_running("n2", 2, 1);
    report_running("n3", 2, 1);
    ck_assert(job(2)->is_held);
    ck_assert(!is_told_to_stop("n2") && !is_told_to_stop("n3"));

    finish_on("n2", 2, 1);
    assert_fails(APPLY(state, "{'start': {'id': 2, 'attempt': 2, 'nodes': 'n2'}}"),
                 LATTICE_ERR_STATE, "not waiting");
    assert_ok(APPLY(state, "{'release': {'id': 2}}"));
    assert_ok(APPLY(state, "{'start': {'id': 2, 'attempt': 2, 'nodes': 'n2'}}"));
}
END_TEST

START_TEST(cancelling_a_job_that_was_found_running_stops_it)
{
    restore_at(2000);
    report_running("n2", 2, 1);
    assert_ok(APPLY(state, "{'cancel': {'id': 2}}"));
    ck_assert(is_told_to_stop("n2"));
    report_running("n3", 2, 1);
    ck_assert(is_told_to_stop("n3"));
}
END_TEST

START_TEST(only_a_nodes_first_report_after_a_restore_is_taken_at_its_word)
{
    report_running("n2", 9, 1);
    ck_assert_uint_eq(lattice_state_get_node_owner(state, "n2"), 0);
    restore_at(2000);
    report_empty("n2");
    report_running("n2", 9, 1);
    ck_assert_uint_eq(lattice_state_get_node_owner(state, "n2"), 0);
}
END_TEST

START_TEST(finalizing_raises_the_behaviour_version_and_never_lowers_it)
{
    uint32_t own = lattice__behaviour_version();
    state->records->behaviour_version = own - 1;
    restart();
    ck_assert_uint_eq(state->records->behaviour_version, own - 1);
    assert_ok(APPLY(state, "{'finalize': {'behaviour_version': %u}}", own));
    assert_ok(APPLY(state, "{'finalize': {'behaviour_version': %u}}", own - 1));
    ck_assert_uint_eq(state->records->behaviour_version, own);
}
END_TEST

START_TEST(a_later_behaviour_version_stops_a_replica_in_the_log_and_in_a_snapshot)
{
    uint32_t later = lattice__behaviour_version() + 1;
    lattice_command before = snapshot_of(state);
    lattice_command finalize = command_from("{'finalize': {'behaviour_version': %u}}", later);
    assert_fails(lattice_state_apply(state, &finalize, &(lattice_verdict){ 0 }, &last_error),
                 LATTICE_ERR_UNSUPPORTED, "finalized");

    lattice_state *upgraded = state_with_nodes(0);
    upgraded->records->behaviour_version = later;
    lattice_command snapshot = snapshot_of(upgraded);
    assert_fails(lattice_state_restore(state, snapshot.data, snapshot.size, &last_error),
                 LATTICE_ERR_UNSUPPORTED, "finalized");
    assert_same_snapshot(state, before);
    lattice_state_free(upgraded);
    lattice_free(snapshot.data);
    lattice_free(finalize.data);
    lattice_free(before.data);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, founding_records_the_ledgers_key_and_nothing_else);
    tcase_add_test(tests, a_later_restore_of_the_same_backup_has_a_later_epoch_and_later_ids);
    tcase_add_test(tests, each_node_is_awaited_until_it_reports_goes_down_or_is_removed);
    tcase_add_test(tests, a_job_that_its_node_still_has_runs_on);
    tcase_add_test(tests, a_job_that_its_node_no_longer_has_is_not_run_again);
    tcase_add_test(tests, a_job_whose_node_never_reports_is_not_run_again);
    tcase_add_test(tests, a_later_attempt_that_is_found_running_ends_the_earlier_one);
    tcase_add_test(tests, a_run_that_is_found_late_does_not_end_the_attempt_of_the_same_number);
    tcase_add_test(tests, an_unknown_job_keeps_its_nodes_until_it_ends_on_one);
    tcase_add_test(tests, disabling_a_node_stops_an_unknown_job_everywhere);
    tcase_add_test(tests, a_waiting_job_that_is_found_running_is_held_and_left_to_run);
    tcase_add_test(tests, cancelling_a_job_that_was_found_running_stops_it);
    tcase_add_test(tests, only_a_nodes_first_report_after_a_restore_is_taken_at_its_word);
    tcase_add_test(tests, finalizing_raises_the_behaviour_version_and_never_lowers_it);
    tcase_add_test(tests, a_later_behaviour_version_stops_a_replica_in_the_log_and_in_a_snapshot);
}
