/* Reports, comparisons and tuning. */
#include <math.h>

#include "fixture.h"

START_TEST(names_from_a_trace_stay_text)
{
    start_trace(1);
    add_job(.id = "=cmd|\"x\"", .tenant = "<script>\033[2J", .run_ms = 1);
    add_job(.id = "a,b\nc", .tenant = "\xff", .run_ms = 1);
    run(.policy = LATTICE_POLICY_FIFO, .name = "<b>\033");
    ck_assert_str_eq(report(LATTICE_REPORT_JOBS), "id,submit,start,end,nodes\n"
                                                  "\"'=cmd|\"\"x\"\"\",0,0,0.001,1\n"
                                                  "\"a,b?c\",0,0.001,0.002,1\n");
    const char *page = report(LATTICE_REPORT_PAGE);
    assert_contains(page, "&#60;script&#62;");
    ck_assert(!strstr(page, "<script") && !strstr(page, "<h1><b>"));
    const char *tables = report(LATTICE_REPORT_TABLES);
    assert_contains(tables, "<b>&#60;b&#62;?</b>");
    ck_assert(!strstr(tables, "<html") && !strstr(tables, "body{"));
    ck_assert(!strchr(report(LATTICE_REPORT_TEXT), '\033'));
    assert_contains(report(LATTICE_REPORT_SUMMARY), "\"<script>?[2J\"");
}
END_TEST

START_TEST(a_summary_is_read_back_to_compare_with)
{
    start_trace(1);
    add_job(.run_ms = HOURS(3));
    add_job(.run_ms = HOURS(3));
    run(.name = "before");
    const char *summary = report(LATTICE_REPORT_SUMMARY);
    lattice_replay *earlier;
    assert_ok(lattice_replay_read_summary(INPUT(summary), &earlier, &last_error));
    for (lattice_measure each = 0; lattice_measure_name(each); each++) {
        double value = lattice_replay_get_measure(replay, each);
        double read = lattice_replay_get_measure(earlier, each);
        ck_assert(isnan(value) ? isnan(read) : fabs(value - read) < 1e-6);
    }

    assert_ok(lattice_trace_set_node_count(trace, 2, &last_error));
    add_job(.run_ms = HOURS(3));
    run();
    char *text;
    assert_ok(lattice_replay_dup_report(replay, (const lattice_replay *[]){ earlier, NULL },
                                        LATTICE_REPORT_TEXT, &text, &last_error));
    assert_contains(text, "Mean wait                     90 min      60 min      -33%  better\n");
    assert_contains(text, "before replayed other jobs");
    lattice_free(text);
    lattice_replay_free(earlier);
    assert_fails(lattice_replay_read_summary(INPUT("{}"), &earlier, &last_error),
                 LATTICE_ERR_INVALID, "not the summary");
}
END_TEST

/* Each day, jobs of two classes queue behind one that fills the node, and look alike. */
static void add_days(uint64_t first, uint64_t count, bool high_class_is_long)
{
    for (uint64_t day = first; day < first + count; day++) {
        add_job(.vcluster = "it's", .submit_time_ms = HOURS(24 * day), .run_ms = HOURS(10),
                .priority_class = 10);
        for (uint32_t high = 0; high < 2; high++)
            add_job(.vcluster = "it's", .submit_time_ms = HOURS(24 * day + 1) + MINUTES(20 * high),
                    .priority_class = high,
                    .run_ms = high == high_class_is_long ? HOURS(2) : MINUTES(1),
                    .time_limit_ms = HOURS(2), .flags = LATTICE_TRACE_JOB_NO_PREEMPT);
    }
}

static const lattice_tuning *tune(void)
{
    lattice_replay *untuned;
    assert_ok(lattice_replay_tune(trace, NULL, NULL, &untuned, &replay, &last_error));
    const lattice_tuning *tuning = lattice_replay_get_tuning(replay);
    ck_assert_double_eq(tuning->rest_untuned,
                        lattice_replay_get_measure(untuned, LATTICE_MEASURE_SLOWDOWN));
    lattice_replay_free(untuned);
    return tuning;
}

START_TEST(tuning_finds_weights_that_a_replay_of_the_rest_confirms)
{
    start_trace(1);
    add_days(0, 10, true);
    lattice_tuning tuning = *tune();
    ck_assert(tuning.helps && tuning.search_jobs == 15 && tuning.rest_tuned < tuning.rest_untuned);
    assert_contains(tuning.command,
                    "lattice admin vcluster set-weights --name='it'\\''s' --priority=");
    assert_contains(tuning.command, " --data-readiness=0.1 ");

    const char *file = report(LATTICE_REPORT_WEIGHTS);
    lattice_replay_weights *weights;
    size_t count;
    assert_ok(lattice_replay_read_weights(INPUT(file), &weights, &count, &last_error));
    ck_assert_str_eq(weights->vcluster, "it's");
    run(.weights = weights, .weights_count = count, .first_job = 15);
    assert_measure(SLOWDOWN, tuning.rest_tuned);
    lattice_free(weights);
}
END_TEST

START_TEST(tuning_says_so_when_its_gain_does_not_carry_over)
{
    start_trace(1);
    add_days(0, 5, true);
    add_days(5, 5, false);
    const lattice_tuning *tuning = tune();
    ck_assert(tuning->search_tuned < tuning->search_untuned);
    ck_assert(!tuning->helps && tuning->rest_tuned > tuning->rest_untuned);
    assert_contains(report(LATTICE_REPORT_TEXT), "Keep your weights");
}
END_TEST

START_TEST(tuning_refuses_what_it_cannot_do)
{
    lattice_replay *untuned;
    start_trace(1);
    add_days(0, 2, true);
    assert_fails(lattice_replay_tune(trace, NULL, NULL, &untuned, &replay, &last_error),
                 LATTICE_ERR_INVALID, "too few jobs");
    add_days(2, 8, true);
    lattice_tuning_options options = { sizeof(options), .measure = "jain_index" };
    assert_fails(lattice_replay_tune(trace, NULL, &options, &untuned, &replay, &last_error),
                 LATTICE_ERR_INVALID, "does not apply");
    options.measure = "utilisation";
    assert_fails(lattice_replay_tune(trace, NULL, &options, &untuned, &replay, &last_error),
                 LATTICE_ERR_INVALID, "no measure");
    ck_assert_str_eq(last_error.hint, "Did you mean utilization?");
}
END_TEST

START_TEST(inputs_that_are_likely_mistakes_get_a_note)
{
    start_trace(1);
    add_job(.id = "stray", .tenant = "art", .run_ms = 1);
    add_job(.id = "next", .tenant = "physics", .submit_time_ms = HOURS(24 * 400), .run_ms = 1);
    run();
    ck_assert(!strstr(report(LATTICE_REPORT_TEXT), "fault"));
    const char *inventory = "tenants: {art: {share: 0.8}, Physics: {share: 0.8}}\n"
                            "vclusters: {a: {shared: true}, b: {shared: true}}";
    assert_ok(lattice_trace_read_nodes(trace, INPUT(inventory), &last_error));
    assert_ok(lattice_trace_add_fault(trace, "n1", HOURS(24 * 500), 0, &last_error));
    run();
    const char *text = report(LATTICE_REPORT_TEXT);
    assert_contains(text, "a gap of 400.0 d between jobs stray and next");
    assert_contains(text, "shares add up to 160.0%");
    assert_contains(text, "ran no job, such as \"Physics\"");
    assert_contains(text, "No fault falls within");
    const char *shared = strstr(text, "Shared jobs take whole nodes");
    ck_assert(shared && !strstr(shared + 1, "Shared jobs take whole nodes"));
}
END_TEST

void add_tests(TCase *tests)
{
    use_fixture(tests);
    tcase_add_test(tests, names_from_a_trace_stay_text);
    tcase_add_test(tests, a_summary_is_read_back_to_compare_with);
    tcase_add_test(tests, tuning_finds_weights_that_a_replay_of_the_rest_confirms);
    tcase_add_test(tests, tuning_says_so_when_its_gain_does_not_carry_over);
    tcase_add_test(tests, tuning_refuses_what_it_cannot_do);
    tcase_add_test(tests, inputs_that_are_likely_mistakes_get_a_note);
}
