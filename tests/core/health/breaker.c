#include "fixture.h"

static void fail_all(size_t count)
{
    for (size_t i = 0; i < count; i++)
        FATAL(.node = name_of(i), .check = "Broken");
}

static bool is_tripped(void)
{
    return lattice_health_get_breaker(health)->is_tripped;
}

static bool request(const char *node, lattice_health_owner owner)
{
    bool is_granted;
    assert_ok(lattice_health_request_hold(health, node, owner, now_ms, &is_granted, &last_error));
    return is_granted;
}

START_TEST(half_of_any_cluster_is_held_and_at_least_one_node)
{
    static const size_t sizes[][2] = { { 1, 1 }, { 2, 1 }, { 3, 1 }, { 4, 2 }, { 10000, 5000 } };
    for (size_t i = 0; i < 5; i++) {
        start(sizes[i][0], (lattice_health_options){ 0 });
        fail_all(sizes[i][0]);
        ck_assert_uint_eq(told.holds, sizes[i][1]);
        ck_assert_uint_eq(told.of_kind[LATTICE_HEALTH_ON_BREAKER], i > 0);
    }
}
END_TEST

START_TEST(a_reset_replays_nothing_stale)
{
    start(6, (lattice_health_options){ 0 });
    fail_all(6);
    pass(MINUTES(30));
    HEALTHY(.node = "n0", .check = "Broken");
    ck_assert(is_tripped());
    ck_assert_uint_eq(told.lifts, 1);
    assert_ok(lattice_health_reset_breaker(health, "ops", now_ms, &last_error));
    FATAL(.node = "n3", .check = "Broken", .time_ms = now_ms - 1);
    pass(HOURS(48));
    ck_assert_uint_eq(told.holds, 3);
    ck_assert_uint_eq(lattice_health_get_breaker(health)->withheld_count, 3);
    ck_assert_int_eq(fault_of("n3", 0)->effect, LATTICE_FAULT_WITHHELD);

    FATAL(.node = "n3", .check = "Broken");
    act("n4", LATTICE_HEALTH_ENFORCE, 0);
    ck_assert_uint_eq(told.holds, 5);
    ck_assert(!is_tripped());
    assert_fails(lattice_health_reset_breaker(health, "ops", now_ms, &last_error),
                 LATTICE_ERR_STATE, "has not tripped");
}
END_TEST

START_TEST(slow_failures_meet_the_cap)
{
    start(100, (lattice_health_options){ .breaker_most_held = 7 });
    for (size_t i = 0; i < 10; i++, pass(HOURS(1)))
        FATAL(.node = name_of(i), .check = "Broken");
    ck_assert_uint_eq(told.holds, 7);
    assert_contains(lattice_health_get_breaker(health)->reason, "7 of 100 nodes were held");
}
END_TEST

START_TEST(both_of_two_nodes_are_held_if_they_fail_apart)
{
    start(2, (lattice_health_options){ 0 });
    fail_all(1);
    pass(MINUTES(5));
    fail_all(2);
    ck_assert_uint_eq(told.holds, 2);
}
END_TEST

START_TEST(other_owners_share_the_breaker)
{
    start(4, (lattice_health_options){ 0 });
    ck_assert(request("n3", LATTICE_HEALTH_OWNER_TRUST));
    lattice_health_release_hold(health, "n3", LATTICE_HEALTH_OWNER_TRUST);
    ck_assert(request("n2", LATTICE_HEALTH_OWNER_DRIFT));
    fail_all(2);
    ck_assert_uint_eq(told.holds, 1);
    ck_assert(!request("n3", LATTICE_HEALTH_OWNER_TRUST));
    ck_assert(request("n0", LATTICE_HEALTH_OWNER_TRUST));
}
END_TEST

START_TEST(a_dry_run_says_what_it_would_do_and_leaves_no_backlog)
{
    start(2, (lattice_health_options){ .flags = LATTICE_HEALTH_DRY_RUN });
    FATAL(XID_79);
    FATAL(.node = "n1", XID_79);
    assert_contains(told.last_text[LATTICE_HEALTH_ON_DRY_RUN],
                    "drain the node, with remedy reboot");
    assert_ok(lattice_health_set_options(health, NULL, &last_error));
    pass(HOURS(1));
    ck_assert_uint_eq(told.holds + told.orders + is_tripped(), 0);
    FATAL(XID_79);
    ck_assert_str_eq(ordered("n0"), "reboot");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, stop);
    tcase_add_test(tests, half_of_any_cluster_is_held_and_at_least_one_node);
    tcase_add_test(tests, a_reset_replays_nothing_stale);
    tcase_add_test(tests, slow_failures_meet_the_cap);
    tcase_add_test(tests, both_of_two_nodes_are_held_if_they_fail_apart);
    tcase_add_test(tests, other_owners_share_the_breaker);
    tcase_add_test(tests, a_dry_run_says_what_it_would_do_and_leaves_no_backlog);
}
