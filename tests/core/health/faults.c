#include "fixture.h"

static void start_busy(void)
{
    start(4, (lattice_health_options){ 0 });
    set_use("n0", LATTICE_HEALTH_BUSY, NULL);
}

START_TEST(a_flood_gives_one_hold_and_a_few_notices)
{
    for (int i = 0; i < 100000; i++)
        FATAL(XID_95);
    ck_assert_uint_eq(told.holds, 1);
    ck_assert_uint_eq(told.notices, 7);
    ck_assert_uint_le(told.changes, 8);
    ck_assert_uint_eq(standing("n0")->fault_count, 1);
    ck_assert_uint_eq(fault_of("n0", 0)->count, 100000);
    FATAL(.node = "n1", XID_79);
    ck_assert_str_eq(ordered("n1"), "reboot");
}
END_TEST

START_TEST(warnings_neither_block_nor_push_out_a_fatal_fault)
{
    for (size_t i = 0; i < 1000; i++) {
        REPORT(.code = "45", .gpu = name_of(i));
        if (i == 500)
            FATAL(XID_95);
    }
    ck_assert_uint_eq(standing("n0")->fault_count, 64);
    ck_assert_str_eq(fault_of("n0", 0)->event->codes[0], "95");
    ck_assert_uint_eq(told.holds, 1);
    ck_assert_uint_lt(told.notices, 70);
    pass(HOURS(24));
    ck_assert_uint_eq(standing("n0")->fault_count, 1);
    ck_assert_uint_eq(told.open_alerts, 2);
}
END_TEST

START_TEST(a_fatal_fault_without_room_keeps_the_node_held)
{
    for (size_t i = 0; i < 65; i++)
        FATAL(.check = "Many", .gpu = name_of(i));
    for (size_t i = 0; i < 64; i++)
        HEALTHY(.check = "Many", .gpu = name_of(i));
    set_use("n0", 0, NULL);
    assert_contains(standing("n0")->advice, "more than 64 faults");
    act("n0", LATTICE_HEALTH_ACKNOWLEDGE, 0);
    assert_stage("n0", "InService");
    ck_assert_uint_eq(told.open_alerts, 0);
}
END_TEST

START_TEST(a_healthy_event_clears_only_its_own)
{
    FATAL(XID_95);
    FATAL(XID_79);
    HEALTHY(.check = "Another");
    HEALTHY(.gpu = "GPU-c");
    HEALTHY(.gpu = "GPU-a", .code = "163");
    HEALTHY(.node = "n1");
    HEALTHY(.time_ms = now_ms - 1);
    ck_assert_uint_eq(standing("n0")->fault_count, 2);
    HEALTHY(.gpu = "GPU-a");
    assert_contains(standing("n0")->reason, "79");
    HEALTHY();
    ck_assert_uint_eq(told.lifts, 1);
    ck_assert_uint_eq(told.open_alerts, 0);
}
END_TEST

static void report_port(const char *card, const char *port, uint32_t flags)
{
    lattice_health_pair entities[] = { { "NIC", card }, { "NICPort", port } };
    lattice_health_event event = { sizeof(event),        "n0",
                                   .check = "Link",      .flags = flags,
                                   .entities = entities, .entity_count = port ? 2 : 1 };
    assert_ok(lattice_health_add_event(health, &event, now_ms, &last_error));
}

START_TEST(a_shared_port_number_does_not_clear_another_card)
{
    report_port("mlx5_0", "1", LATTICE_HEALTH_FATAL);
    report_port("mlx5_1", "1", LATTICE_HEALTH_HEALTHY);
    report_port("mlx5_0", "2", LATTICE_HEALTH_HEALTHY);
    ck_assert_uint_eq(standing("n0")->fault_count, 1);
    report_port("mlx5_0", NULL, LATTICE_HEALTH_HEALTHY);
    ck_assert_uint_eq(standing("n0")->fault_count, 0);
}
END_TEST

START_TEST(a_wrong_clock_or_a_late_copy_keeps_no_node_held)
{
    FATAL(XID_95, .time_ms = now_ms + HOURS(1000));
    pass(SECONDS(2));
    HEALTHY();
    assert_stage("n0", "InService");
    FATAL(XID_95, .time_ms = now_ms - SECONDS(1));
    assert_stage("n0", "InService");
    FATAL(XID_95);
    assert_stage("n0", "Draining");
}
END_TEST

START_TEST(a_warning_turns_fatal_and_does_not_turn_back)
{
    REPORT(.check = "Disk");
    assert_stage("n0", "InService");
    FATAL(.check = "Disk");
    REPORT(.check = "Disk");
    assert_stage("n0", "Draining");
    ck_assert_uint_eq(fault_of("n0", 0)->count, 3);
}
END_TEST

START_TEST(a_stored_event_changes_nothing)
{
    void *before, *after;
    size_t size, size_after;
    FATAL(XID_95);
    size_t changes = told.changes;
    assert_ok(lattice_health_save_part(health, "n0", &before, &size, &last_error));
    for (int i = 0; i < 100; i++) {
        FATAL(XID_79, .strategy = LATTICE_STRATEGY_STORE_ONLY);
        FATAL(XID_95, .strategy = LATTICE_STRATEGY_STORE_ONLY);
        HEALTHY(.strategy = LATTICE_STRATEGY_STORE_ONLY);
    }
    assert_ok(lattice_health_save_part(health, "n0", &after, &size_after, &last_error));
    ck_assert_uint_eq(size, size_after);
    ck_assert_mem_eq(before, after, size);
    ck_assert_uint_eq(told.changes, changes);
    ck_assert_uint_eq(told.of_kind[LATTICE_HEALTH_ON_RECORD], 30);
    lattice_free(before);
    lattice_free(after);
}
END_TEST

START_TEST(an_analysed_event_acts_only_through_a_pattern)
{
    for (int i = 0; i < 5; i++) {
        ck_assert_uint_eq(standing("n0")->fault_count, 0);
        FATAL(.code = "48", .gpu = "GPU-a", .strategy = LATTICE_STRATEGY_STORE_AND_ANALYSE);
        pass(HOURS(1));
    }
    assert_contains(standing("n0")->reason, "RepeatedXIDErrorOnSameGPU");
    act("n0", LATTICE_HEALTH_ACKNOWLEDGE, fault_of("n0", 0)->id);
    FATAL(.code = "48", .gpu = "GPU-a", .strategy = LATTICE_STRATEGY_STORE_AND_ANALYSE);
    assert_stage("n0", "InService");
}
END_TEST

START_TEST(acknowledging_one_finding_leaves_the_others_to_end_by_themselves)
{
    lattice_health_policy policies[] = {
        { "hold", "event.checkName == 'RepeatedXID31OnSameGPU'", "none", 0, LATTICE_RESPONSE_HOLD },
    };
    lattice_health_policies all = { sizeof(all), policies, 1 };
    assert_ok(lattice_health_set_policies(health, &all, &last_error));
    for (int i = 0; i < 3; i++, pass(HOURS(1))) {
        if (i == 2)
            act("n0", LATTICE_HEALTH_ACKNOWLEDGE, fault_of("n0", 0)->id);
        REPORT(.code = "31", .gpu = "GPU-a", .strategy = LATTICE_STRATEGY_STORE_AND_ANALYSE);
        REPORT(.code = "31", .gpu = "GPU-b", .strategy = LATTICE_STRATEGY_STORE_AND_ANALYSE);
    }
    ck_assert_uint_eq(standing("n0")->fault_count, 1);
    assert_contains(standing("n0")->reason, "GPU-b");
    pass(HOURS(24));
    assert_stage("n0", "InService");
}
END_TEST

START_TEST(a_removed_node_leaves_no_alert_open)
{
    FATAL(.node = "n1", .action = LATTICE_ACTION_CONTACT_SUPPORT);
    ck_assert_uint_eq(told.open_alerts, 3);
    assert_ok(lattice_health_remove_node(health, "n1", now_ms, &last_error));
    pass(0);
    ck_assert_uint_eq(told.open_alerts, 0);
    ck_assert_uint_eq(lattice_health_get_breaker(health)->held_count, 0);
    ck_assert_ptr_null(standing("n1"));
}
END_TEST

START_TEST(bad_input_is_refused)
{
    lattice_health_options options = { sizeof(options), .breaker_percent = 101 };
    lattice_health_node node = { sizeof(node), "a\nb" };
    assert_fails(lattice_health_set_options(health, &options, &last_error), LATTICE_ERR_INVALID,
                 "breaker_percent is 101");
    assert_fails(lattice_health_set_node(health, &node, &last_error), LATTICE_ERR_INVALID, "a?b");
    assert_fails(add_sighting(health, (struct sighting){ "n9" }), LATTICE_ERR_NOT_FOUND, "n9");
    assert_fails(lattice_health_act(health, "n0", LATTICE_HEALTH_ACKNOWLEDGE, 0, "ops", NULL,
                                    now_ms, &last_error),
                 LATTICE_ERR_STATE, "no fault");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, start_busy, stop);
    tcase_add_test(tests, a_flood_gives_one_hold_and_a_few_notices);
    tcase_add_test(tests, warnings_neither_block_nor_push_out_a_fatal_fault);
    tcase_add_test(tests, a_fatal_fault_without_room_keeps_the_node_held);
    tcase_add_test(tests, a_healthy_event_clears_only_its_own);
    tcase_add_test(tests, a_shared_port_number_does_not_clear_another_card);
    tcase_add_test(tests, a_wrong_clock_or_a_late_copy_keeps_no_node_held);
    tcase_add_test(tests, a_warning_turns_fatal_and_does_not_turn_back);
    tcase_add_test(tests, a_stored_event_changes_nothing);
    tcase_add_test(tests, an_analysed_event_acts_only_through_a_pattern);
    tcase_add_test(tests, acknowledging_one_finding_leaves_the_others_to_end_by_themselves);
    tcase_add_test(tests, a_removed_node_leaves_no_alert_open);
    tcase_add_test(tests, bad_input_is_refused);
}
