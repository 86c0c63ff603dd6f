/* Arrays, dependencies and DAGs. */
#include "fixture.h"

#include "core/state/view.h"

#define SUBMIT(spec) assert_ok(APPLY(state, "{'submit': {'owner': {}, 'spec': {%s}}}", spec))

static lattice_state *state;

static void set_up(void)
{
    state = state_with_nodes(1);
}

static void tear_down(void)
{
    assert_consistent(state);
    lattice_state_free(state);
}

static lattice_status start(int id)
{
    return APPLY(state, "{'start': {'id': %d, 'attempt': 1, 'nodes': 'n1'}}", id);
}

static void run(int id, int exit_code)
{
    assert_ok(start(id));
    assert_ok(APPLY(
        state,
        "{'finish': {'id': %d, 'attempt': 1, 'outcome': {'kind': 'exited', 'exit_code': %d}}}", id,
        exit_code));
}

/* For each job from `first` on: ready, dependency, throttle, held, ended, skipped, or forgotten. */
static void assert_jobs(uint64_t first, const char *expected)
{
    char found[32] = "";
    for (size_t i = 0; expected[i]; i++) {
        const struct lattice__allocation *job = lattice__state_allocation(state, first + i);
        const char *letter = !job                                        ? "-"
                             : lattice__fate_of(job) == LATTICE__SKIPPED ? "s"
                             : lattice__allocation_has_ended(job)        ? "e"
                             : job->is_held                              ? "h"
                                                                         : &"rdt"[job->blocker];
        found[i] = *letter;
    }
    ck_assert_str_eq(found, expected);
}

static void restart(void)
{
    lattice_command snapshot = snapshot_of(state);
    assert_ok(lattice_state_restore(state, snapshot.data, snapshot.size, &last_error));
    lattice_free(snapshot.data);
}

START_TEST(a_throttle_lets_tasks_through_in_order_and_passes_over_held_ones)
{
    SUBMIT("'task_group': {'indices': '0-4%2'}, 'hold': true");
    assert_ok(APPLY(state, "{'release': {'id': 4}}"));
    assert_jobs(1, "hhhrh");
    assert_ok(APPLY(state, "{'release': {'id': 1, 'whole_array': true}}"));
    assert_jobs(1, "rttrt");
    assert_fails(start(2), LATTICE_ERR_STATE, "not waiting");
    restart();
    run(4, 1);
    assert_jobs(1, "rrtet");
}
END_TEST

START_TEST(a_large_array_is_one_record_and_a_byte_for_each_task)
{
    SUBMIT("'task_group': {'indices': '1-100000%50000'}, 'raw_script': 'AAAA'");
    lattice_command snapshot = snapshot_of(state);
    ck_assert_uint_lt(snapshot.size, 101000);
    lattice_free(snapshot.data);
    restart();
    ck_assert_uint_eq(lattice__state_allocation(state, 100000)->array_index, 100000);
    assert_fails(
        APPLY(state, "{'submit': {'owner': {}, 'spec': {'task_group': {'indices': '0-100000'}}}}"),
        LATTICE_ERR_LIMIT, "100001 tasks");
}
END_TEST

START_TEST(malformed_indices_are_refused)
{
    static const char *const texts[] = { "",      "a",  "3-1",   "1-",        "1,",
                                         "1-5:0", "1%", "1%2%3", "2147483648" };
    for (size_t i = 0; i < ARRAY_LENGTH(texts); i++)
        assert_fails(APPLY(state,
                           "{'submit': {'owner': {}, 'spec': {'task_group': {'indices': '%s'}}}}",
                           texts[i]),
                     LATTICE_ERR_INVALID, "indices");
}
END_TEST

START_TEST(a_skip_cascades_and_is_neither_a_success_nor_a_failure)
{
    SUBMIT("");
    SUBMIT("'depends_on': {'id': 1}");
    SUBMIT("'depends_on': {'id': 2, 'condition': 'success'}");
    SUBMIT("'depends_on': {'id': 2, 'condition': 'failure'}");
    SUBMIT("'depends_on': {'id': 2, 'condition': 'any'}");
    SUBMIT("'depends_on': {'id': 1, 'condition': 'failure'}");
    SUBMIT("'depends_on': [{'id': 1, 'alternative': true}, {'id': 6, 'alternative': true}]");
    assert_jobs(1, "rdddddd");
    restart();
    run(1, 3);
    assert_jobs(1, "esssrrd");
    run(6, 0);
    assert_jobs(7, "r");
}
END_TEST

START_TEST(a_task_waits_for_its_counterpart_even_one_that_has_been_forgotten)
{
    assert_ok(APPLY(state, "{'set_limits': {'finished_allocations': 1}}"));
    SUBMIT("'task_group': {'indices': '0-2'}");
    run(1, 1);
    run(2, 0);
    SUBMIT("'task_group': {'indices': '0-3'}, "
           "'depends_on': {'id': 1, 'whole_array': true, 'condition': 'corresponding'}");
    assert_jobs(1, "--rsrdr");
    restart();
    run(3, 0);
    assert_jobs(5, "rrr");
}
END_TEST

START_TEST(a_mutex_waits_for_every_earlier_holder_also_when_one_between_is_cancelled)
{
    SUBMIT("'name': 'a'");
    SUBMIT("'name': 'a', 'depends_on': {'condition': 'mutex'}");
    SUBMIT("'name': 'a', 'depends_on': {'condition': 'mutex'}");
    SUBMIT("'name': 'b', 'depends_on': {'condition': 'mutex'}");
    assert_ok(APPLY(state, "{'cancel': {'id': 2}}"));
    assert_jobs(1, "redr");
    restart();
    run(1, 1);
    assert_jobs(3, "r");
}
END_TEST

static void submit_dag(const char *condition)
{
    assert_ok(
        APPLY(state,
              "{'submit_dag': {'allocations': [{'owner': {}, 'spec': {'id': 'a'}}, {'owner': {}, "
              "'spec': {'id': 'b', 'depends_on': {'ref': 'a', 'condition': '%s'}}}]}}",
              condition));
}

static PB(AllocationState) state_of_dag(uint64_t id)
{
    struct lattice__dag *dag;
    assert_ok(lattice__state_find_dag(state, id, &dag, &last_error));
    return lattice__dag_summary(dag).state;
}

START_TEST(a_dag_fails_unless_a_failure_edge_catches_the_failure)
{
    submit_dag("failure");
    submit_dag("any");
    submit_dag("any");
    run(2, 1);
    run(5, 1);
    ck_assert_int_eq(state_of_dag(1), PB_ENUM(ALLOCATION_STATE, RUNNING));
    restart();
    run(3, 0);
    run(6, 0);
    assert_ok(APPLY(state, "{'cancel_dag': {'id': 7}}"));
    ck_assert_int_eq(state_of_dag(1), PB_ENUM(ALLOCATION_STATE, COMPLETED));
    ck_assert_int_eq(state_of_dag(4), PB_ENUM(ALLOCATION_STATE, FAILED));
    ck_assert_int_eq(state_of_dag(7), PB_ENUM(ALLOCATION_STATE, CANCELLED));
    assert_jobs(8, "ee");
}
END_TEST

START_TEST(a_dag_is_taken_whole_or_not_at_all)
{
    assert_ok(APPLY(state, "{'set_limits': {'live_allocations': 3}}"));
    submit_dag("any");
    assert_fails(APPLY(state, "{'submit_dag': {'allocations': [{'owner': {}, 'spec': {'id': 'a'}}, "
                              "{'owner': {}, 'spec': {'id': 'b'}}]}}"),
                 LATTICE_ERR_LIMIT, "b: ");
    SUBMIT("");
    assert_jobs(2, "rdr-");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_throttle_lets_tasks_through_in_order_and_passes_over_held_ones);
    tcase_add_test(tests, a_large_array_is_one_record_and_a_byte_for_each_task);
    tcase_add_test(tests, malformed_indices_are_refused);
    tcase_add_test(tests, a_skip_cascades_and_is_neither_a_success_nor_a_failure);
    tcase_add_test(tests, a_task_waits_for_its_counterpart_even_one_that_has_been_forgotten);
    tcase_add_test(tests,
                   a_mutex_waits_for_every_earlier_holder_also_when_one_between_is_cancelled);
    tcase_add_test(tests, a_dag_fails_unless_a_failure_edge_catches_the_failure);
    tcase_add_test(tests, a_dag_is_taken_whole_or_not_at_all);
}
