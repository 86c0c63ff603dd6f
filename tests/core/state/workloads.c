/* Launches, outcomes and staging; and the fixture of workloads.h. */
#include "workloads.h"

#include <inttypes.h>

lattice_state *state;
static struct lattice__arena arena;

static void set_up(void)
{
    lattice_state_options options = { sizeof(options), .keep_entries = 1 };
    assert_ok(lattice_state_new(&options, &state, &last_error));
    for (int i = 1; i <= 4; i++)
        assert_ok(APPLY(state, "{'register_node': {'name': 'n%d'}}", i));
}

static void tear_down(void)
{
    assert_consistent(state);
    lattice_state_free(state);
    lattice__arena_clear(&arena);
}

const struct lattice__allocation *job(uint64_t id)
{
    return lattice__state_allocation(state, id);
}

PB(Allocation) view(uint64_t id)
{
    return lattice__allocation_view(&arena, job(id));
}

PB(Launch) launch_on(uint64_t id, const char *node)
{
    return lattice__launch_describe(&(struct lattice__launch_site){ state, "c" }, &arena, job(id),
                                    lattice__state_node(state, node));
}

PB(Assignment) *assignment_on(const char *node)
{
    struct lattice__node_plan plan = lattice__node_plan_make(
        &arena, state, lattice__state_node(state, node), 0, &(uint64_t){ 0 });
    ck_assert_uint_eq(plan.message.n_assignments, 1);
    return plan.message.assignments[0];
}

void configure(const char *settings)
{
    assert_ok(APPLY(state, "{'set_config': {'settings': {%s}}}", settings));
}

void report(uint64_t id, const char *node, const char *outcome, int time_ms)
{
    assert_ok(APPLY(state,
                    "{'time_ms': %d, 'finish': {'id': %" PRIu64
                    ", 'attempt': %u, 'node': '%s', 'outcome': {%s}}}",
                    time_ms, id, job(id)->attempt, node, outcome));
}

static bool has_variable(PB(Launch) launch, const char *start)
{
    return memmem(launch.env.data, launch.env.len, start, strlen(start));
}

START_TEST(a_shared_job_gets_the_best_linked_gpus_under_its_vendors_variable)
{
    assert_ok(APPLY(state, "{'update_vcluster': {'name': 'default', 'shared': true}}"));
    assert_ok(APPLY(
        state, "{'register_node': {'name': 'n1', 'attributes': {'cpus': 8, 'gpu_count': 3, "
               "'hardware': {'memory': {}, 'gpus': [{'vendor': 'amd'}, {}, {}], 'links': ["
               "{'gpu': 0, 'first_peer': 1, 'last_peer': 1, 'megabytes_per_second': 10}, "
               "{'gpu': 0, 'first_peer': 2, 'last_peer': 2, 'megabytes_per_second': 90}]}}}}"));
    start_attempt(state, submit_with(state, "'resources': {'constraints': {'gpu_count': 2}}"), "n1",
                  0);
    PB(Launch) launch = launch_on(1, "n1");
    ck_assert(launch.share->shared && launch.share->cpus == 1 && launch.share->n_gpus == 2);
    ck_assert(has_variable(launch, "ROCR_VISIBLE_DEVICES=0,2"));
    ck_assert(!has_variable(launch, "CUDA_VISIBLE_DEVICES"));
}
END_TEST

START_TEST(a_minimum_of_memory_is_a_limit_only_on_a_shared_node)
{
    static const struct {
        const char *is_shared, *is_minimum;
        uint64_t limit_bytes;
    } rows[] = { { "false", "false", 100 }, { "false", "true", 900 }, { "true", "true", 100 } };
    assert_ok(
        APPLY(state, "{'update_vcluster': {'name': 'default', 'shared': %s}}", rows[_i].is_shared));
    assert_ok(APPLY(state, "{'register_node': {'name': 'n1', 'attributes': {'cpus': 8, "
                           "'memory_bytes': 900}}}"));
    submit_with(state, "'constraints': {'memory_bytes': 100, 'memory_is_minimum': %s}",
                rows[_i].is_minimum);
    start_attempt(state, 1, "n1", 0);
    ck_assert_uint_eq(launch_on(1, "n1").share->memory_bytes, rows[_i].limit_bytes);
}
END_TEST

START_TEST(a_failed_prologue_is_retried_elsewhere_for_free_and_then_fails_the_job)
{
    configure("'prologue.retries': '2'");
    submit_with(state, "'lifecycle': {'requeue': 'never'}");
    static const char *const nodes[] = { "n1", "n2", "n3" };
    for (size_t i = 0; i < ARRAY_LENGTH(nodes); i++) {
        assert_shown(1, PENDING);
        ck_assert_uint_eq(view(1).n_avoided_nodes, i);
        start_attempt(state, 1, nodes[i], 0);
        report(1, nodes[i], "'kind': 'prologue_failed', 'message': 'no such image'", 0);
    }
    assert_shown(1, FAILED);
    ck_assert_str_eq(view(1).message, "could not be set up on n3: no such image");
    ck_assert(!view(1).lost && lattice__node_is_in_service(lattice__state_node(state, "n1")));
}
END_TEST

START_TEST(a_kill_for_memory_on_any_node_is_reported_as_that)
{
    submit_with(state, "'resources': {'nodes': 2}");
    assert_ok(APPLY(state, "{'start': {'id': 1, 'attempt': 1, 'nodes': ['n1', 'n2']}}"));
    report(1, "n2", "'kind': 'out_of_memory'", 0);
    report(1, "n1", "'kind': 'stopped'", 0);
    assert_shown(1, FAILED);
    ck_assert_str_eq(view(1).reason, "out_of_memory");
}
END_TEST

START_TEST(a_failed_epilogue_holds_the_node_and_leaves_the_result)
{
    start_attempt(state, submit_with(state, "'name': 'a'"), "n1", 0);
    report(1, "n1", "'kind': 'exited', 'exit_code': 0, 'epilogue_failure': 'it exited with 1'", 0);
    assert_shown(1, COMPLETED);
    ck_assert_int_eq(lattice__node_state(lattice__state_node(state, "n1")),
                     PB_ENUM(NODE_STATE, DRAINED));
}
END_TEST

static void stage(const char *status)
{
    assert_ok(APPLY(state, "{'set_staging': {'id': 1, 'status': {%s}}}", status));
    restart_state(state);
}

START_TEST(an_array_is_held_back_for_as_long_as_its_data_is_not_there)
{
    submit_with(state,
                "'task_group': {'indices': '0-2'}, 'data': {'mounts': {'source': 's3://b'}}");
    assert_shown(2, STAGING);
    ck_assert_int_eq(APPLY(state, "{'start': {'id': 2, 'attempt': 1, 'nodes': 'n1'}}"),
                     LATTICE_ERR_STATE);
    stage("'given_up': true, 'failures': 4, 'message': 'no such bucket'");
    assert_shown(2, PENDING);
    ck_assert_str_eq(view(2).reason, "staging_failed");
    assert_ok(APPLY(state, "{'release': {'id': 1, 'whole_array': true}}"));
    assert_shown(2, STAGING);
    ck_assert_uint_eq(view(2).staging->failures, 0);
    stage("'complete': true");
    start_attempt(state, 2, "n1", 0);
    stage("'message': 'it has gone'");
    assert_shown(2, RUNNING);
    assert_shown(3, STAGING);
}
END_TEST

START_TEST(a_plain_path_needs_no_staging)
{
    start_attempt(state, submit_with(state, "'data': {'mounts': {'source': '/data'}}"), "n1", 0);
    ck_assert_int_eq(APPLY(state, "{'set_staging': {'id': 1, 'status': {}}}"), LATTICE_ERR_INVALID);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_shared_job_gets_the_best_linked_gpus_under_its_vendors_variable);
    tcase_add_loop_test(tests, a_minimum_of_memory_is_a_limit_only_on_a_shared_node, 0, 3);
    tcase_add_test(tests, a_failed_prologue_is_retried_elsewhere_for_free_and_then_fails_the_job);
    tcase_add_test(tests, a_kill_for_memory_on_any_node_is_reported_as_that);
    tcase_add_test(tests, a_failed_epilogue_holds_the_node_and_leaves_the_result);
    tcase_add_test(tests, an_array_is_held_back_for_as_long_as_its_data_is_not_there);
    tcase_add_test(tests, a_plain_path_needs_no_staging);
    add_checkpoint_tests(tests);
    add_service_tests(tests);
    add_domain_tests(tests);
}
