#include "../../support/test.h"

#include <math.h>
#include <string.h>

#include <lattice/scaler.h>

enum {
    MINUTE_MS = 60000
};

static lattice_scaler *scaler;
static lattice_scaler_observation seen;
static lattice_scaler_decision decision;
static bool is_refused, has_no_free_node;

static void begin(lattice_scaler_options options, uint32_t nodes)
{
    options.size = sizeof(options);
    options.target = 100;
    options.max_nodes = options.max_nodes ? options.max_nodes : 9;
    lattice_scaler_free(scaler);
    ck_assert_int_eq(lattice_scaler_new(&options, &scaler, NULL), LATTICE_OK);
    seen = (lattice_scaler_observation){ .size = sizeof(seen), .nodes = nodes };
    seen.wanted_nodes = nodes;
    is_refused = has_no_free_node = false;
}

/* A letter a minute, each way. In: high, middling, low or unknown. Out: the action. */
static const char *play(const char *values)
{
    static char actions[128];
    size_t count = 0;
    for (; values[count]; count++) {
        seen.now_ms += MINUTE_MS;
        seen.value =
            (double[]){ 101, 100, 50, 49, NAN }[strcspn("HMmL?", (char[]){ values[count], 0 })];
        ck_assert_int_eq(lattice_scaler_evaluate(scaler, &seen, &decision, NULL), LATTICE_OK);
        actions[count] = ".+d-w"[decision.action];
        if (decision.wanted_nodes == seen.wanted_nodes || is_refused)
            continue;
        seen.changed_ms = seen.now_ms;
        seen.wanted_nodes = decision.wanted_nodes;
        if (!has_no_free_node)
            seen.nodes = seen.wanted_nodes;
    }
    actions[count] = '\0';
    return actions;
}

static const struct {
    uint32_t nodes;
    const char *values, *actions;
} plays[] = {
    { 1, "HHHHHHHHHH", "..+..+..+." },
    { 8, "HHHHHHHHHH", "..+......." },
    { 1, "HHMHHMHH?HH", "..........." },
    { 3, "MmMmMmMmMmmmmmmm", "................" },
    { 3, "LLLLLLLLLLLLLLLLLLLLLLL", ".....d-.....d-........." },
    { 3, "LLLLLmLLLLL?LLLLL", "................." },
    { 3, "LLLLLLMLLLLLL?", ".....d......d." },
    { 3, "??????????", ".........." },
};

START_TEST(it_changes_by_one_node_after_a_whole_window)
{
    begin((lattice_scaler_options){ 0 }, plays[_i].nodes);
    ck_assert_str_eq(play(plays[_i].values), plays[_i].actions);
}
END_TEST

START_TEST(a_cooldown_follows_each_change_and_a_resume)
{
    begin((lattice_scaler_options){ .up_window_ms = -1 }, 1);
    ck_assert_str_eq(play("HHHHH"), "+..+.");
    begin((lattice_scaler_options){ .up_window_ms = -1 }, 1);
    seen.changed_ms = seen.now_ms = MINUTE_MS;
    ck_assert_str_eq(play("HH"), "..");
    ck_assert_ptr_nonnull(strstr(decision.reason, "cooldown"));
    ck_assert_str_eq(play("H"), "+");
}
END_TEST

START_TEST(the_third_miss_in_a_row_is_an_alert_unless_it_is_starting)
{
    begin((lattice_scaler_options){ 0 }, 2);
    seen.is_starting = true;
    play("????");
    seen.is_starting = false;
    play("??M??");
    ck_assert_int_eq(decision.alert, LATTICE_SCALER_NO_ALERT);
    play("?");
    ck_assert_int_eq(decision.alert, LATTICE_SCALER_NO_METRIC);
    play("M");
    ck_assert_int_eq(decision.alert, LATTICE_SCALER_NO_ALERT);
}
END_TEST

START_TEST(growth_waits_for_a_quota_without_an_alert)
{
    begin((lattice_scaler_options){ 0 }, 2);
    seen.lacks_quota = true;
    ck_assert_str_eq(play("HHHHHH"), "......");
    ck_assert_int_eq(decision.alert, LATTICE_SCALER_NO_ALERT);
    seen.lacks_quota = false;
    ck_assert_str_eq(play("H"), "+");
}
END_TEST

START_TEST(three_refusals_rest_it_for_two_cooldowns)
{
    begin((lattice_scaler_options){ 0 }, 2);
    is_refused = true;
    ck_assert_str_eq(play("HHHHHHHHHHH"), "..+++......");
    ck_assert_int_eq(decision.alert, LATTICE_SCALER_REFUSED);
    is_refused = false;
    ck_assert_str_eq(play("H"), "+");
    ck_assert_int_eq(decision.alert, LATTICE_SCALER_NO_ALERT);
}
END_TEST

START_TEST(it_waits_for_one_node_only_and_only_while_it_needs_it)
{
    begin((lattice_scaler_options){ 0 }, 2);
    has_no_free_node = true;
    ck_assert_str_eq(play("HHHHHHHHH????MMMM"), "..+............w.");
    ck_assert_uint_eq(seen.wanted_nodes, 2);
}
END_TEST

START_TEST(below_its_minimum_it_goes_on_wanting_that)
{
    begin((lattice_scaler_options){ .min_nodes = 3 }, 3);
    seen.nodes = 2;
    ck_assert_str_eq(play("LLLLLLLLHHHH"), "............");
    ck_assert_int_eq(decision.alert, LATTICE_SCALER_BELOW_MINIMUM);
}
END_TEST

START_TEST(a_drained_node_stays_while_a_checkpoint_is_made)
{
    begin((lattice_scaler_options){ .down_window_ms = -1 }, 2);
    seen.is_busy = true;
    ck_assert_str_eq(play("LLL"), "ddd");
    seen.is_busy = false;
    ck_assert_str_eq(play("L"), "-");
}
END_TEST

START_TEST(quick_swings_are_an_alert_and_daily_ones_are_not)
{
    lattice_scaler_options eager = { .up_window_ms = -1, .down_window_ms = -1, .cooldown_ms = -1 };
    begin(eager, 2);
    ck_assert_str_eq(play("HLLHLLHL"), "+d-+d-+d");
    ck_assert_int_eq(decision.alert, LATTICE_SCALER_NO_ALERT);
    play("LM");
    ck_assert_int_eq(decision.alert, LATTICE_SCALER_OSCILLATING);
    play("MMMMMMMMMMMMMMMM");
    ck_assert_int_eq(decision.alert, LATTICE_SCALER_NO_ALERT);
    for (int day = 0; day < 8; day++) {
        play("HMMMMMMMMMMMMMMMMLLM");
        ck_assert_int_eq(decision.alert, LATTICE_SCALER_NO_ALERT);
    }
}
END_TEST

START_TEST(nonsense_is_refused)
{
    static const lattice_scaler_options bad[] = {
        { .max_nodes = 2 },
        { .max_nodes = 2, .target = NAN },
        { .max_nodes = 2, .min_nodes = 3, .target = 1 },
        { .max_nodes = 2, .target = 1, .down_threshold = NAN },
        { .max_nodes = 2, .target = 1, .cooldown_ms = INT64_MAX },
    };
    for (size_t i = 0; i < sizeof(bad) / sizeof(*bad); i++) {
        lattice_scaler_options options = bad[i];
        options.size = sizeof(options);
        ck_assert_int_eq(lattice_scaler_new(&options, &scaler, NULL), LATTICE_ERR_INVALID);
    }
    begin((lattice_scaler_options){ 0 }, 10);
    ck_assert_int_eq(lattice_scaler_evaluate(scaler, &seen, &decision, NULL), LATTICE_ERR_INVALID);
}
END_TEST

static void end(void)
{
    lattice_scaler_free(scaler);
    scaler = NULL;
}

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, end);
    tcase_add_loop_test(tests, it_changes_by_one_node_after_a_whole_window, 0,
                        sizeof(plays) / sizeof(*plays));
    tcase_add_test(tests, a_cooldown_follows_each_change_and_a_resume);
    tcase_add_test(tests, the_third_miss_in_a_row_is_an_alert_unless_it_is_starting);
    tcase_add_test(tests, growth_waits_for_a_quota_without_an_alert);
    tcase_add_test(tests, three_refusals_rest_it_for_two_cooldowns);
    tcase_add_test(tests, it_waits_for_one_node_only_and_only_while_it_needs_it);
    tcase_add_test(tests, below_its_minimum_it_goes_on_wanting_that);
    tcase_add_test(tests, a_drained_node_stays_while_a_checkpoint_is_made);
    tcase_add_test(tests, quick_swings_are_an_alert_and_daily_ones_are_not);
    tcase_add_test(tests, nonsense_is_refused);
}
