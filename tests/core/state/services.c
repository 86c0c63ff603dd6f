#include "workloads.h"

#include "core/state/audit.h"

enum {
    HOUR_MS = 3600000
};

static lattice_status change(const char *verb, const char *node, int time_ms)
{
    return APPLY(state, "{'time_ms': %d, '%s': {'id': 1, 'attempt': %u, 'node': '%s'}}", time_ms,
                 verb, job(1)->attempt, node);
}

static lattice_status scale(int nodes, int time_ms)
{
    return APPLY(state, "{'time_ms': %d, 'scale': {'id': 1, 'attempt': %u, 'nodes': %d}}", time_ms,
                 job(1)->attempt, nodes);
}

static void run_reactive(int wanted)
{
    submit_with(state, "'command': 'serve', 'connectivity': {'expose': {'port': 80}}, 'lifecycle': "
                       "{'type': 'reactive', 'scale_policy': {'max_nodes': 3}}");
    start_attempt(state, 1, "n1", 0);
    assert_ok(scale(wanted, 0));
}

START_TEST(a_service_restarts_ever_more_slowly_until_it_has_run_well)
{
    configure("'services.longest_backoff': '5s'");
    submit_with(state, "'lifecycle': {'type': 'unbounded'}");
    static const char *const outcomes[] = { "'kind': 'exited', 'exit_code': 0",
                                            "'kind': 'unhealthy'",
                                            "'kind': 'exited', 'exit_code': 1",
                                            "'kind': 'out_of_memory'" };
    static const int waits_ms[] = { 1000, 2000, 4000, 5000, 5000 };
    int now_ms = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(waits_ms); i++) {
        start_attempt(state, 1, "n1", now_ms);
        report(1, "n1", outcomes[i % 4], now_ms);
        restart_state(state);
        ck_assert_str_eq(view(1).reason, "restarting");
        now_ms += waits_ms[i];
        ck_assert_int_eq(view(1).restart_time_ms, now_ms);
    }
    start_attempt(state, 1, "n1", now_ms);
    report(1, "n1", outcomes[1], HOUR_MS);
    ck_assert_uint_eq(view(1).restart_time_ms, HOUR_MS + 1000);
    ck_assert_uint_eq(view(1).restarts, 6);
}
END_TEST

START_TEST(a_service_heeds_a_cancel_and_its_own_limits)
{
    submit_with(state, "'lifecycle': {'type': 'unbounded', 'requeue': 'never'}");
    submit_with(state, "'lifecycle': {'type': 'unbounded', 'max_requeues': 1}");
    submit_with(state, "'lifecycle': {'type': 'unbounded'}");
    static const int ids[] = { 1, 2, 2 };
    for (int i = 0; i < 3; i++) {
        start_attempt(state, ids[i], "n1", i * HOUR_MS);
        report(ids[i], "n1", "'kind': 'unhealthy'", i * HOUR_MS);
    }
    assert_shown(1, FAILED);
    assert_shown(2, FAILED);
    start_attempt(state, 3, "n1", 0);
    assert_ok(APPLY(state, "{'cancel': {'id': 3}}"));
    report(3, "n1", "'kind': 'exited', 'exit_code': 0", 0);
    assert_shown(3, CANCELLED);
}
END_TEST

START_TEST(growth_stops_at_what_is_wanted_at_the_quota_and_at_a_stop)
{
    run_reactive(1);
    ck_assert_int_eq(change("grow", "n2", 0), LATTICE_ERR_STATE);
    ck_assert_int_eq(scale(4, 0), LATTICE_ERR_INVALID);
    assert_ok(scale(3, 0));
    assert_ok(APPLY(state, "{'update_tenant': {'name': 'default', 'max_nodes': 2, "
                           "'max_concurrent_allocations': 1}}"));
    assert_ok(change("grow", "n2", 0));
    ck_assert_uint_eq(launch_on(1, "n2").n_command, 1);
    ck_assert_str_eq(view(1).endpoints[1]->node, "n2");
    ck_assert_int_eq(change("grow", "n3", 0), LATTICE_ERR_LIMIT);
    assert_ok(APPLY(state, "{'requeue': {'id': 1}}"));
    ck_assert_int_eq(change("grow", "n3", 0), LATTICE_ERR_STATE);
}
END_TEST

START_TEST(a_replica_that_fails_takes_only_its_own_node_and_steps_away)
{
    register_cards(state, "n2", "b0", "b1");
    run_reactive(3);
    assert_ok(change("grow", "n2", 0));
    assert_ok(change("grow", "n3", 0));
    for (int node = 1; node <= 2; node++)
        assert_ok(
            APPLY(state,
                  "{'start_step': {'id': 1, 'attempt': 1, 'step': {'root': %d, 'nodes': [%d], "
                  "'tasks': [1], 'step': {}}}}",
                  node, node));
    if (_i == 0)
        report(1, "n2", "'kind': 'exited', 'exit_code': 1", 10);
    else if (_i == 1)
        assert_ok(APPLY(state, "{'time_ms': 10, 'set_liveness': {'node': 'n2', 'state': 'Down'}}"));
    else
        believe(state, "b0", "Quarantined", 5, 10);
    restart_state(state);
    ck_assert(!job(1)->cause && job(1)->node_count == 2 && !job(1)->gpu_uuid_count);
    ck_assert(!lattice__step_runs(job(1)->steps[0]) && lattice__step_runs(job(1)->steps[1]));
    ck_assert_str_eq(job(1)->nodes[job(1)->steps[1]->nodes[0]], "n3");
    ck_assert_int_eq(change("grow", "n4", 1009), LATTICE_ERR_STATE);
    assert_ok(change("grow", "n4", 1010));
}
END_TEST

START_TEST(a_step_that_a_change_of_nodes_overtook_does_not_land_on_another_node)
{
    static const char start[] = "{'start_step': {'id': 1, 'attempt': 1, 'step': {'root': 1, "
                                "'nodes': [1], 'tasks': [1], 'step': {'nodelist': '%s'}}}}";
    run_reactive(3);
    assert_ok(change("grow", "n2", 0));
    assert_ok(change("grow", "n3", 0));
    assert_ok(change("shrink", "n2", 0));
    assert_fails(APPLY(state, start, "n2"), LATTICE_ERR_STATE, "the nodes of job 1 changed");
    assert_ok(APPLY(state, start, "n3"));
}
END_TEST

START_TEST(each_size_is_charged_and_recorded_for_its_own_time)
{
    register_cards(state, "n2", "b0", "b1");
    run_reactive(2);
    assert_ok(change("grow", "n2", HOUR_MS));
    ck_assert_int_eq(change("shrink", "n1", HOUR_MS), LATTICE_ERR_STATE);
    assert_ok(scale(1, 3 * HOUR_MS));
    ck_assert(assignment_on("n2")->stop && !assignment_on("n1")->stop);
    struct lattice__hours hours =
        lattice__tally_hours(state, &job(1)->user->tenant->tally, UINT64_C(4) * HOUR_MS);
    ck_assert_double_eq(hours.nodes, 6);
    ck_assert_double_eq(hours.gpus, 4);

    lattice_ledger_entry entries[2];
    ck_assert_uint_eq(lattice_state_get_entries(state, entries, 2), 2);
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(LedgerRecord) *record;
    assert_ok(
        lattice__record_unpack(&arena, entries[1].data, entries[1].size, &record, &last_error));
    ck_assert_uint_eq(lattice__run_start_ms(record->span), HOUR_MS);
    ck_assert_uint_eq(record->span->n_gpu_uuids, 2);
    ck_assert_str_eq(lattice__audit_view(&arena, 1, record).detail, "n2 left it");
}
END_TEST

START_TEST(a_change_of_size_that_runs_out_of_memory_is_undone_or_made_up_for)
{
    register_cards(state, "n2", "b0", "b1");
    run_reactive(2);
    for (size_t successes = 0, has_failed = 1; has_failed; successes++) {
        for (int nodes = 2; nodes >= 1; nodes--) {
            lattice_command command = command_from("{'%s': {'id': 1, 'attempt': 1, 'node': 'n2'}}",
                                                   nodes == 2 ? "grow" : "shrink");
            lattice_verdict verdict;
            fail_allocation_after(successes);
            lattice_status status = lattice_state_apply(state, &command, &verdict, &last_error);
            has_failed = allocation_failed() || (nodes == 1 && has_failed);
            if (status != LATTICE_OK)
                assert_ok(lattice_state_apply(state, &command, &verdict, &last_error));
            lattice_free(command.data);
            assert_ok(APPLY(state, "{'note': {}}"));
            ck_assert_uint_eq(job(1)->node_count, nodes);
            assert_consistent(state);
        }
        report(1, "n2", "'kind': 'stopped'", 0);
        ck_assert_uint_eq(lattice_state_get_ledger_size(state), 2 * successes + 2);
    }
}
END_TEST

void add_service_tests(TCase *tests)
{
    tcase_add_test(tests, a_service_restarts_ever_more_slowly_until_it_has_run_well);
    tcase_add_test(tests, a_service_heeds_a_cancel_and_its_own_limits);
    tcase_add_test(tests, growth_stops_at_what_is_wanted_at_the_quota_and_at_a_stop);
    tcase_add_loop_test(tests, a_replica_that_fails_takes_only_its_own_node_and_steps_away, 0, 3);
    tcase_add_test(tests, a_change_of_size_that_runs_out_of_memory_is_undone_or_made_up_for);
    tcase_add_test(tests, a_step_that_a_change_of_nodes_overtook_does_not_land_on_another_node);
    tcase_add_test(tests, each_size_is_charged_and_recorded_for_its_own_time);
}
