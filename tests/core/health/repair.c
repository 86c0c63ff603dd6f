#include "fixture.h"

static void start_fleet(void)
{
    start(10, (lattice_health_options){ .flags = LATTICE_HEALTH_NO_ANALYZER });
}

START_TEST(a_node_is_drained_reset_verified_and_returned)
{
    set_use("n0", LATTICE_HEALTH_BUSY, NULL);
    FATAL(XID_95);
    pass(MINUTES(5) - 1);
    ck_assert_uint_eq(told.evictions, 0);
    pass(1);
    ck_assert_uint_eq(told.evictions, 1);
    ck_assert_str_eq(ordered("n0"), "");
    set_use("n0", 0, NULL);
    ck_assert_str_eq(ordered("n0"), "gpu-reset");
    ck_assert_str_eq(lattice_health_get_order(health, "n0")->gpus[0], "GPU-a");
    finish("n0", true);
    ck_assert_str_eq(ordered("n0"), "verify");
    finish("n0", true);
    assert_stage("n0", "InService");
    ck_assert_uint_eq(told.holds, 1);
    ck_assert_uint_eq(told.lifts, 1);
    ck_assert_uint_eq(told.open_alerts, 0);
}
END_TEST

START_TEST(what_a_remedy_and_a_verification_say_is_told)
{
    FATAL(XID_95);
    static const char *const texts[] = { "remedy gpu-reset has ended: simulated",
                                         "verification passed: simulated" };
    for (size_t i = 0; i < 2; i++, pass(0)) {
        assert_ok(lattice_health_finish_order(health, "n0",
                                              lattice_health_get_order(health, "n0")->id, true,
                                              "simulated", now_ms, &last_error));
        ck_assert_str_eq(lattice_health_next_notice(health)->text, texts[i]);
    }
}
END_TEST

START_TEST(a_failed_reset_leads_to_a_reboot_and_then_to_a_person)
{
    FATAL(XID_95);
    if (_i == 0) {
        finish("n0", false);
    } else if (_i == 1) {
        pass(MINUTES(30));
    } else {
        finish("n0", true);
        finish("n0", false);
    }
    ck_assert_str_eq(ordered("n0"), "reboot");
    set_use("n0", 0, "second");
    HEALTHY();
    finish("n0", false);
    ck_assert(standing("n0")->needs_person);
    assert_contains(standing("n0")->advice, "verification failed: exit 1");
    act("n0", LATTICE_HEALTH_RETRY, 0);
    finish("n0", true);
    assert_stage("n0", "InService");
}
END_TEST

START_TEST(the_strongest_remedy_covers_the_weaker)
{
    set_use("n0", LATTICE_HEALTH_BUSY, NULL);
    FATAL(XID_95);
    FATAL(XID_79);
    set_use("n0", 0, NULL);
    ck_assert_str_eq(ordered("n0"), "reboot");
    finish("n0", true);
    assert_stage("n0", "Booting");
    set_use("n0", 0, "second");
    finish("n0", true);
    assert_stage("n0", "InService");
    ck_assert_uint_eq(standing("n0")->repair_count, 1);
}
END_TEST

START_TEST(a_fault_that_comes_as_the_node_goes_down_needs_no_second_reboot)
{
    FATAL(XID_79);
    FATAL(XID_95);
    finish("n0", true);
    FATAL(.code = "79", .gpu = "GPU-c", .action = LATTICE_ACTION_RESTART_BM);
    set_use("n0", 0, "second");
    ck_assert_str_eq(ordered("n0"), "verify");
    finish("n0", true);
    assert_stage("n0", "InService");
}
END_TEST

START_TEST(a_fault_that_the_new_boot_logs_before_it_is_reached_is_a_relapse)
{
    FATAL(XID_79);
    finish("n0", true);
    pass(SECONDS(10));
    set_use("n0", LATTICE_HEALTH_UNREACHABLE, NULL);
    pass(MINUTES(5));
    set_use("n0", 0, "second");
    FATAL(XID_79, .time_ms = now_ms - (_i ? SECONDS(20) : MINUTES(5) + SECONDS(1)));
    finish("n0", true);
    assert_stage("n0", _i ? "Waiting" : "InService");
    ck_assert(standing("n0")->needs_person == _i);
}
END_TEST

START_TEST(a_sites_remedy_cures_only_what_names_it)
{
    describe("n0", "reboot Clean", NULL, NULL);
    FATAL(.check = "Disk", .action = LATTICE_ACTION_CUSTOM, .custom_action = "clean");
    FATAL(XID_95);
    ck_assert_str_eq(ordered("n0"), "clean");
    finish("n0", true);
    ck_assert_str_eq(ordered("n0"), "reboot");
}
END_TEST

START_TEST(without_a_remedy_it_waits_for_a_person_and_says_so)
{
    describe("n0", "", NULL, NULL);
    FATAL(XID_79);
    pass(HOURS(100));
    assert_contains(told.last_text[LATTICE_HEALTH_ON_PERSON], "remedy reboot is not configured");
    ck_assert_uint_eq(told.orders, 0);
    describe("n0", "reboot", NULL, NULL);
    pass(0);
    ck_assert_str_eq(ordered("n0"), "reboot");
    ck_assert(!standing("n0")->needs_person);
}
END_TEST

START_TEST(a_node_that_boots_late_is_not_rebooted_again)
{
    FATAL(XID_79);
    set_use("n0", LATTICE_HEALTH_UNREACHABLE, NULL);
    pass(MINUTES(10));
    assert_contains(standing("n0")->advice, "has not come back within 10 min");
    set_use("n0", 0, "first");
    assert_stage("n0", "Waiting");
    set_use("n0", 0, "second");
    ck_assert_str_eq(ordered("n0"), "verify");
    ck_assert_uint_eq(standing("n0")->repair_count, 1);
}
END_TEST

START_TEST(an_order_pauses_while_the_node_is_busy_or_attended)
{
    FATAL(XID_79);
    uint64_t id = lattice_health_get_order(health, "n0")->id;
    lattice_health_set_use(health, "n0", _i ? LATTICE_HEALTH_ATTENDED : LATTICE_HEALTH_BUSY, NULL,
                           now_ms);
    ck_assert_str_eq(ordered("n0"), "");
    pass(0);
    pass(HOURS(5));
    set_use("n0", 0, NULL);
    ck_assert_uint_eq(lattice_health_get_order(health, "n0")->id, id);
}
END_TEST

START_TEST(an_attended_node_gets_only_the_engines_own_hold_and_lift)
{
    set_use("n0", LATTICE_HEALTH_ATTENDED, NULL);
    FATAL(XID_79);
    HEALTHY();
    ck_assert_uint_eq(told.holds, 1);
    ck_assert_uint_eq(told.lifts, 1);
    ck_assert_uint_eq(told.orders, 0);
}
END_TEST

START_TEST(a_fault_that_returns_gets_a_stronger_remedy)
{
    FATAL(XID_95);
    FATAL(XID_95);
    pass(SECONDS(1));
    finish("n0", true);
    FATAL(XID_95, .time_ms = _i ? now_ms : now_ms - 1);
    finish("n0", true);
    if (!_i) {
        assert_stage("n0", "InService");
        pass(MINUTES(59));
        FATAL(XID_95);
    }
    ck_assert_str_eq(ordered("n0"), "reboot");
    set_use("n0", 0, "second");
    finish("n0", true);
    FATAL(XID_95);
    assert_contains(standing("n0")->advice, "came back after its remedy");
}
END_TEST

START_TEST(the_sixth_repair_in_a_week_needs_a_person)
{
    for (int i = 0; i < 5; i++) {
        FATAL(XID_95);
        finish("n0", true);
        finish("n0", true);
        pass(HOURS(24));
    }
    FATAL(XID_95);
    assert_contains(standing("n0")->advice, "5 remedies within 7 days");
    if (_i)
        act("n0", LATTICE_HEALTH_RETRY, 0);
    else
        pass(HOURS(48));
    ck_assert_str_eq(ordered("n0"), "gpu-reset");
}
END_TEST

START_TEST(repairs_take_turns)
{
    for (size_t i = 4; i-- > 0; pass(1))
        FATAL(.node = name_of(i), XID_95);
    assert_stage("n1", "Queued");
    finish("n3", true);
    assert_stage("n1", "Queued");
    finish("n3", true);
    assert_stage("n1", "Remediating");
    assert_stage("n0", "Queued");
}
END_TEST

START_TEST(a_node_is_not_returned_under_a_reboot)
{
    FATAL(XID_79);
    uint64_t id = lattice_health_get_order(health, "n0")->id;
    HEALTHY();
    act("n0", LATTICE_HEALTH_ACKNOWLEDGE, 0);
    assert_stage("n0", "Remediating");
    set_use("n0", 0, "second");
    assert_ok(lattice_health_finish_order(health, "n0", id, true, NULL, now_ms, &last_error));
    pass(0);
    assert_stage("n0", "Verifying");
    act("n0", LATTICE_HEALTH_ACKNOWLEDGE, 0);
    assert_stage("n0", "InService");
}
END_TEST

START_TEST(a_new_host_does_not_repeat_a_reboot)
{
    void *part;
    size_t size;
    FATAL(XID_79);
    uint64_t id = lattice_health_get_order(health, "n0")->id;
    assert_ok(lattice_health_save_part(health, "n0", &part, &size, &last_error));
    start_fleet();
    assert_ok(lattice_health_restore_part(health, "n0", part, size, &last_error));
    lattice_free(part);
    set_use("n0", 0, "first");
    ck_assert_uint_eq(lattice_health_get_order(health, "n0")->id, id);
    ck_assert_uint_eq(told.changes, 0);
    set_use("n0", 0, "second");
    ck_assert_str_eq(ordered("n0"), "verify");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, start_fleet, stop);
    tcase_add_test(tests, a_node_is_drained_reset_verified_and_returned);
    tcase_add_test(tests, what_a_remedy_and_a_verification_say_is_told);
    tcase_add_loop_test(tests, a_failed_reset_leads_to_a_reboot_and_then_to_a_person, 0, 3);
    tcase_add_test(tests, the_strongest_remedy_covers_the_weaker);
    tcase_add_test(tests, a_fault_that_comes_as_the_node_goes_down_needs_no_second_reboot);
    tcase_add_loop_test(tests, a_fault_that_the_new_boot_logs_before_it_is_reached_is_a_relapse, 0,
                        2);
    tcase_add_test(tests, a_sites_remedy_cures_only_what_names_it);
    tcase_add_test(tests, without_a_remedy_it_waits_for_a_person_and_says_so);
    tcase_add_test(tests, a_node_that_boots_late_is_not_rebooted_again);
    tcase_add_loop_test(tests, an_order_pauses_while_the_node_is_busy_or_attended, 0, 2);
    tcase_add_test(tests, an_attended_node_gets_only_the_engines_own_hold_and_lift);
    tcase_add_loop_test(tests, a_fault_that_returns_gets_a_stronger_remedy, 0, 2);
    tcase_add_loop_test(tests, the_sixth_repair_in_a_week_needs_a_person, 0, 2);
    tcase_add_test(tests, repairs_take_turns);
    tcase_add_test(tests, a_node_is_not_returned_under_a_reboot);
    tcase_add_test(tests, a_new_host_does_not_repeat_a_reboot);
}
