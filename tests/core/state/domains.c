#include "workloads.h"

static lattice_status submit_in(const char *tenant, const char *domain)
{
    return APPLY(state,
                 "{'submit': {'owner': {'user': 'u'}, 'spec': {'tenant': '%s', 'connectivity': "
                 "{'network_domain': '%s'}}}}",
                 tenant, domain);
}

static lattice_status release(const char *domain, int time_ms)
{
    return APPLY(
        state,
        "{'time_ms': %d, 'change_domain': {'tenant': 'default', 'name': '%s', 'release': true}}",
        time_ms, domain);
}

START_TEST(a_name_is_a_tenants_own_and_the_limits_refuse_only_new_ones)
{
    configure("'network.vni_pool_end': '1001', 'network.max_domains_per_tenant': '1'");
    assert_ok(APPLY(state, "{'create_tenant': {'name': 't'}}"));
    assert_ok(submit_in("default", "d"));
    ck_assert_int_eq(submit_in("default", "e"), LATTICE_ERR_LIMIT);
    ck_assert_int_eq(submit_in("default", "a/b"), LATTICE_ERR_INVALID);
    assert_ok(submit_in("t", "d"));
    ck_assert_int_eq(submit_in("t", "e"), LATTICE_ERR_LIMIT);
    ck_assert(strstr(last_error.message, "exhausted (2/2 in use)"));
    assert_ok(submit_in("t", "d"));
    ck_assert(view(1).vni == 1000 && view(2).vni == 1001 && view(3).vni == 1001);
}
END_TEST

START_TEST(the_grace_begins_when_the_last_processes_are_gone)
{
    assert_ok(submit_in("default", "d"));
    assert_ok(
        APPLY(state, "{'change_domain': {'tenant': 'default', 'name': 'd', 'grace_ms': 50}}"));
    start_attempt(state, 1, "n1", 0);
    assert_ok(APPLY(state, "{'cancel': {'id': 1}}"));
    assert_ok(APPLY(state, "{'set_liveness': {'node': 'n1', 'state': 'Down'}}"));
    assert_shown(1, CANCELLED);
    ck_assert_int_eq(release("d", 100), LATTICE_ERR_STATE);
    report(1, "n1", "'kind': 'stopped'", 100);
    restart_state(state);
    ck_assert_int_eq(release("d", 149), LATTICE_ERR_STATE);
    assert_ok(release("d", 150));
}
END_TEST

START_TEST(a_dags_later_job_waits_for_a_vni)
{
    configure("'network.vni_pool_end': '1000', 'network.grace': '0s'");
    assert_ok(APPLY(
        state,
        "{'submit_dag': {'allocations': [{'owner': {'user': 'u'}, 'spec': {'id': 'a', "
        "'connectivity': {'network_domain': 'd'}}}, {'owner': {'user': 'u'}, 'spec': "
        "{'id': 'b', 'depends_on': {'ref': 'a'}, 'connectivity': {'network_domain': 'e'}}}]}}"));
    start_attempt(state, 2, "n1", 0);
    finish_with(state, 2, 0, 1, "");
    restart_state(state);
    ck_assert_str_eq(view(3).reason, "vni_pool_exhausted");
    assert_ok(release("d", 1));
    start_attempt(state, 3, "n1", 1);
    ck_assert_uint_eq(view(3).vni, 1000);
}
END_TEST

START_TEST(a_lone_job_gets_a_private_domain_only_where_they_are_enforced)
{
    start_attempt(state, submit_with(state, "'name': 'a'"), "n1", 0);
    start_attempt(state, submit_with(state, "'connectivity': {'expose': {'port': 1}}"), "n2", 0);
    ck_assert(!view(1).vni && view(2).vni && !launch_on(2, "n2").vni);
    configure("'network.enforce': 'true'");
    start_attempt(state, submit_with(state, "'name': 'c'"), "n3", 0);
    ck_assert_str_eq(view(3).network_domain, "alloc-3");
    uint32_t vni = launch_on(3, "n3").vni;
    ck_assert(lattice__state_domain(state, vni) && vni != view(2).vni);
    finish_with(state, 3, 0, 0, "");
    ck_assert(!lattice__state_domain(state, vni));
}
END_TEST

START_TEST(an_attempt_on_a_lost_node_keeps_its_address)
{
    configure("'network.enforce': 'true'");
    submit_with(state, "'connectivity': {'network_domain': 'd', 'expose': {'port': 1}}");
    start_attempt(state, 1, "n1", 0);
    assert_ok(APPLY(state, "{'set_liveness': {'node': 'n1', 'state': 'Down'}}"));
    restart_state(state);
    start_attempt(state, 1, "n2", 0);
    ck_assert_uint_eq(launch_on(1, "n2").address, 2);
    ck_assert_str_eq(view(1).endpoints[0]->address, "10.250.0.2");
}
END_TEST

void add_domain_tests(TCase *tests)
{
    tcase_add_test(tests, a_name_is_a_tenants_own_and_the_limits_refuse_only_new_ones);
    tcase_add_test(tests, the_grace_begins_when_the_last_processes_are_gone);
    tcase_add_test(tests, a_dags_later_job_waits_for_a_vni);
    tcase_add_test(tests, a_lone_job_gets_a_private_domain_only_where_they_are_enforced);
    tcase_add_test(tests, an_attempt_on_a_lost_node_keeps_its_address);
}
