/* What the state enforces whatever a scheduler proposes: shares of nodes, limits and reservations.
 */
#include "fixture.h"

#include "core/state/view.h"

#define TRY_SUBMIT(spec) APPLY(state, "{'submit': {'owner': {'user': 'u'}, 'spec': {%s}}}", spec)
#define SUBMIT(spec) assert_ok(TRY_SUBMIT(spec))
#define GPUS(count) "'resources': {'constraints': {'gpu_count': " #count "}}"

enum {
    HOUR_MS = 3600000
};

static lattice_state *state;

static void set_up(void)
{
    state = state_with_nodes(0);
    for (int i = 1; i <= 2; i++)
        assert_ok(APPLY(
            state, "{'register_node': {'name': 'n%d', 'attributes': {'cpus': 8, 'gpu_count': 4}}}",
            i));
}

static void tear_down(void)
{
    assert_consistent(state);
    lattice_state_free(state);
}

static const struct lattice__allocation *job(int id)
{
    return lattice__state_allocation(state, (uint64_t)id);
}

static lattice_status start(int id, const char *node)
{
    return APPLY(state, "{'time_ms': 1000, 'start': {'id': %d, 'attempt': %u, 'nodes': '%s'}}", id,
                 job(id)->attempt + 1, node);
}

static void finish(int id, const char *kind)
{
    assert_ok(APPLY(state,
                    "{'time_ms': %d, 'finish': {'id': %d, 'attempt': %u, 'outcome': {'kind': '%s', "
                    "'exit_code': 0}}}",
                    1000 + HOUR_MS, id, job(id)->attempt, kind));
}

START_TEST(jobs_that_share_a_node_get_gpus_of_their_own_and_pay_for_their_part)
{
    assert_ok(APPLY(state, "{'update_vcluster': {'name': 'default', 'shared': true}}"));
    SUBMIT(GPUS(1));
    SUBMIT(GPUS(2));
    SUBMIT(GPUS(2));
    SUBMIT("'resources': {'exclusive': true}");
    assert_ok(start(1, "n1"));
    assert_ok(start(2, "n1"));
    assert_fails(start(3, "n1"), LATTICE_ERR_STATE, "no room");
    assert_fails(start(4, "n1"), LATTICE_ERR_STATE, "belongs to");
    finish(1, "exited");
    assert_ok(start(3, "n1"));
    ck_assert(job(3)->gpu_indices[0] == 0 && job(3)->gpu_indices[1] == 3);
    assert_fails(APPLY(state, "{'update_vcluster': {'name': 'default', 'shared': false}}"),
                 LATTICE_ERR_STATE, "2 of its jobs run");

    const struct lattice__tally *tally = &lattice__state_tenant(state, "default")->tally;
    struct lattice__hours hours = lattice__tally_hours(state, tally, 1000 + HOUR_MS);
    ck_assert_double_eq(hours.nodes, 1.25);
    ck_assert_double_eq(hours.gpus, 5);

    assert_ok(APPLY(state, "{'set_liveness': {'node': 'n1', 'state': 'Down'}}"));
    ck_assert(job(2)->state == PB_ENUM(ALLOCATION_STATE, PENDING) &&
              job(3)->state == job(2)->state);
    ck_assert_double_eq(lattice__tally_hours(state, tally, UINT64_C(24) * 91 * HOUR_MS).gpus, 0);
}
END_TEST

START_TEST(a_users_own_limits_stand_in_place_of_the_tenants)
{
    assert_ok(APPLY(state, "{'update_tenant': {'name': 'default', 'user_limits': "
                           "{'max_running_jobs': 1, 'max_queued_jobs': 2}}}"));
    assert_ok(
        APPLY(state, "{'update_tenant': {'name': 'default', 'user_limits': {'max_gpus': 5}}}"));
    SUBMIT(GPUS(4));
    assert_fails(TRY_SUBMIT("'task_group': {'indices': '1,2'}"), LATTICE_ERR_LIMIT,
                 "2 queued jobs");
    SUBMIT(GPUS(2));
    assert_ok(start(1, "n1"));
    assert_fails(start(2, "n2"), LATTICE_ERR_LIMIT, "1 running jobs");
    assert_ok(APPLY(state, "{'set_user': {'name': 'u', 'limits': {'max_running_jobs': 0}}}"));
    assert_fails(start(2, "n2"), LATTICE_ERR_LIMIT, "5 GPUs");
    assert_ok(APPLY(state, "{'set_user': {'name': 'u', 'limits': {'max_gpus': 6}}}"));
    assert_ok(start(2, "n2"));
}
END_TEST

START_TEST(only_a_higher_class_preempts_and_that_never_uses_up_the_requeues)
{
    SUBMIT("'lifecycle': {'preemption_class': 3, 'max_requeues': 1}");
    SUBMIT("'lifecycle': {'preemption_class': 3}");
    SUBMIT("'lifecycle': {'preemption_class': 4}");
    for (int attempt = 1; attempt <= 3; attempt++) {
        assert_ok(start(1, "n1"));
        assert_fails(APPLY(state, "{'preempt': {'id': 1, 'attempt': %d, 'for_id': 2}}", attempt),
                     LATTICE_ERR_STATE, "cannot be preempted");
        assert_ok(APPLY(state, "{'preempt': {'id': 1, 'attempt': %d, 'for_id': 3}}", attempt));
        finish(1, "stopped");
        ck_assert_int_eq(job(1)->state, PB_ENUM(ALLOCATION_STATE, SUSPENDED));
    }
    assert_ok(start(1, "n1"));
    finish(1, "lost");
    ck_assert_int_eq(job(1)->state, PB_ENUM(ALLOCATION_STATE, PENDING));
}
END_TEST

START_TEST(no_other_job_may_overlap_a_reservation)
{
    SUBMIT("'lifecycle': {'walltime': 9}");
    SUBMIT("'lifecycle': {'walltime': 10}");
    assert_ok(start(1, "n1"));
    assert_fails(APPLY(state, "{'reserve': {'reservation': {'name': 'r', 'nodes': 'n[1-2]', "
                              "'start_time_ms': 9999}}}"),
                 LATTICE_ERR_STATE, "job 1 may still");
    assert_ok(APPLY(
        state,
        "{'reserve': {'reservation': {'name': 'r', 'nodes': 'n[1-2]', 'start_time_ms': 10000}}}"));
    assert_fails(start(2, "n2"), LATTICE_ERR_STATE, "overlap");
    assert_fails(APPLY(state, "{'update': {'set': {'id': 1, 'walltime': 0}}}"), LATTICE_ERR_STATE,
                 "overlap");
    SUBMIT("'reservation': 'r'");
    assert_ok(APPLY(state, "{'unreserve': {'name': 'r'}}"));
    ck_assert_int_eq(job(3)->cause, PB_ENUM(CAUSE, RESERVATION_ENDED));
    assert_ok(start(2, "n2"));
}
END_TEST

START_TEST(a_change_of_settings_is_made_whole_or_not_at_all)
{
    const struct lattice__config *config = &state->records->config;
    assert_fails(APPLY(state, "{'set_config': {'settings': {'scheduling.max_dag_size': '5', "
                              "'partition_mapping.gpu': 'nowhere'}}}"),
                 LATTICE_ERR_NOT_FOUND, "no vCluster");
    ck_assert_uint_eq(config->max_dag_size, 1000);
    assert_ok(APPLY(
        state,
        "{'set_config': {'settings': {'scheduling.max_dag_size': '5', 'qos_mapping.low': '2'}}}"));
    assert_ok(APPLY(state, "{'set_config': {'settings': {'qos_mapping.low': ''}}}"));
    ck_assert_uint_eq(config->max_dag_size, 5);
    ck_assert_str_eq(lattice__config_get(config, LATTICE__QOS_KEYS, "low"), "1");
}
END_TEST

START_TEST(homes_and_groups_apply_to_nodes_that_join_later)
{
    assert_ok(APPLY(state, "{'create_vcluster': {'name': 'v', 'nodes': 'n[2-3]'}}"));
    assert_fails(APPLY(state, "{'create_vcluster': {'name': 'w', 'nodes': 'n3'}}"),
                 LATTICE_ERR_STATE, "at home in");
    assert_ok(APPLY(state, "{'set_topology': {'groups': {'name': 'g', 'nodes': 'n3'}}}"));
    assert_fails(APPLY(state, "{'set_topology': {'groups': {'name': 'g', 'parent': 'g'}}}"),
                 LATTICE_ERR_INVALID, "cycle");
    assert_ok(APPLY(state, "{'register_node': {'name': 'n3', 'attributes': {'group': 'own'}}}"));
    const struct lattice__node *node = lattice__state_node(state, "n3");
    ck_assert_str_eq(node->home->name, "v");
    ck_assert_str_eq(lattice__node_attributes(node).group, "g");
    assert_ok(APPLY(state, "{'delete_vcluster': {'name': 'v'}}"));
    ck_assert_ptr_null(node->home);
}
END_TEST

START_TEST(a_reservation_is_forced_only_on_jobs_that_can_be_preempted_and_bounds_its_own)
{
    SUBMIT("");
    SUBMIT("'lifecycle': {'no_preempt': true}");
    assert_ok(start(1, "n1"));
    assert_ok(start(2, "n2"));
    assert_fails(
        APPLY(state,
              "{'reserve': {'force': true, 'reservation': {'name': 'r', 'nodes': 'n[1-2]'}}}"),
        LATTICE_ERR_STATE, "job 2 may still");
    assert_ok(APPLY(state, "{'reserve': {'force': true, 'reservation': {'name': 'r', 'nodes': "
                           "'n1', 'end_time_ms': 61000}}}"));
    finish(1, "exited");
    SUBMIT("'reservation': 'r'");
    assert_ok(start(3, "n1"));
    ck_assert_uint_eq(job(3)->walltime_seconds, 60);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, jobs_that_share_a_node_get_gpus_of_their_own_and_pay_for_their_part);
    tcase_add_test(tests, a_users_own_limits_stand_in_place_of_the_tenants);
    tcase_add_test(tests, only_a_higher_class_preempts_and_that_never_uses_up_the_requeues);
    tcase_add_test(tests, no_other_job_may_overlap_a_reservation);
    tcase_add_test(tests, a_change_of_settings_is_made_whole_or_not_at_all);
    tcase_add_test(tests, homes_and_groups_apply_to_nodes_that_join_later);
    tcase_add_test(tests,
                   a_reservation_is_forced_only_on_jobs_that_can_be_preempted_and_bounds_its_own);
}
