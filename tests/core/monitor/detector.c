/* The detectors of one series. */
#include <math.h>

#include "streams.h"
#include "support/test.h"

enum {
    MILLION = 1000000,
    WARMUP = 1000,
    NEVER = -1,
};

static lattice_detector *detector;
static lattice_spike_detector *spikes;
static lattice_anomaly last;

static void start(lattice_detector_options options)
{
    options.size = sizeof(options);
    lattice_detector_free(detector);
    assert_ok(lattice_detector_new(&options, &detector, &last_error));
}

static void set_up(void)
{
    start((lattice_detector_options){ .name = "x" });
    assert_ok(lattice_spike_detector_new(NULL, &spikes, &last_error));
}

static void tear_down(void)
{
    lattice_detector_free(detector);
    lattice_spike_detector_free(spikes);
    detector = NULL;
}

static int note(lattice_status status, const lattice_findings *findings)
{
    assert_ok(status);
    if (findings->count)
        last = findings->anomalies[findings->count - 1];
    return (int)findings->count;
}

static int add(double value)
{
    lattice_findings findings;
    return note(lattice_detector_add(detector, &value, 1, &findings, &last_error), &findings);
}

static int add_loss(double value)
{
    lattice_findings findings;
    return note(lattice_spike_detector_add(spikes, &value, 1, &findings, &last_error), &findings);
}

static int alarms_in(struct stream *stream, int samples, double scale, double shift)
{
    int alarms = 0;
    for (int i = 0; i < samples; i++)
        alarms += add(stream_next(stream) * scale + shift);
    return alarms;
}

static int delay_of(struct stream *stream, double scale, double shift)
{
    for (int delay = 1; delay <= 1000; delay++) {
        if (add(stream_next(stream) * scale + shift))
            return delay;
    }
    return NEVER;
}

START_TEST(clean_stream_raises_at_most_one_alarm_in_a_million)
{
    struct stream stream = { &distributions[_i], .seed = (uint64_t)_i };
    ck_assert_int_le(alarms_in(&stream, WARMUP + MILLION, 1, 0), 1);
}
END_TEST

START_TEST(shift_of_one_deviation_is_caught_within_a_thousand_samples)
{
    /* Straight after the warm-up, and on each side of the history being halved. */
    static const int onsets[] = { WARMUP, 2500, 4096 - 50, 4096, 6144 - 20 };
    struct stream stream = { &distributions[_i], .seed = 50 + (uint64_t)_i };
    for (int trial = 0; trial < 10; trial++) {
        lattice_detector_reset(detector);
        ck_assert_int_eq(alarms_in(&stream, onsets[trial / 2], 1, 0), 0);
        double shift = (trial % 2 ? -1 : 1) * distributions[_i].unit;
        ck_assert_int_ne(delay_of(&stream, 1, shift), NEVER);
    }
}
END_TEST

START_TEST(alarms_stay_under_a_rate_high_enough_to_measure)
{
    start((lattice_detector_options){
        .false_alarm_rate = 1e-3, .checks = 1U << _i, .history = 256, .warmup = 100 });
    struct stream stream = { &distributions[STUDENT_3], .seed = 1 };
    ck_assert_int_le(alarms_in(&stream, 200000, 1, 0), 200);
}
END_TEST

START_TEST(nan_is_caught_at_once_also_in_the_warm_up)
{
    ck_assert_int_eq(add(NAN), 1);
    ck_assert_int_eq(last.kind, LATTICE_ANOMALY_NON_FINITE);
    ck_assert_int_eq(last.severity, LATTICE_SEVERITY_CRITICAL);
    ck_assert_str_eq(last.message, "x is NaN");

    struct stream stream = { .seed = 2 };
    ck_assert_int_eq(alarms_in(&stream, 2000, 1, 0), 0);
    ck_assert_int_eq(add(-INFINITY), 1);
    ck_assert_uint_eq(last.sample, 2001);
    ck_assert_int_ne(delay_of(&stream, 1, 1), NEVER);
}
END_TEST

START_TEST(run_of_nans_is_raised_at_each_power_of_ten)
{
    int alarms = 0;
    for (int i = 0; i < 999; i++)
        alarms += add(NAN);
    ck_assert_int_eq(alarms, 3);
    assert_contains(last.message, "100 times in a row");
}
END_TEST

START_TEST(lasting_shift_is_raised_once_and_the_return_from_it_again)
{
    struct stream stream = { .seed = 3 };
    alarms_in(&stream, 3000, 1, 0);
    ck_assert_int_eq(alarms_in(&stream, 20000, 1, 1), 1);
    ck_assert_int_eq(last.kind, LATTICE_ANOMALY_SHIFT);
    ck_assert_double_eq_tol(last.value - last.baseline, 1, 0.5);
    ck_assert_double_gt(last.statistic, last.limit);
    assert_contains(last.message, "x has risen");
    ck_assert_int_eq(alarms_in(&stream, 20000, 1, 0), 1);
    assert_contains(last.message, "x has fallen");
}
END_TEST

START_TEST(reset_accepts_a_known_change)
{
    struct stream stream = { .seed = 4 };
    alarms_in(&stream, 3000, 1, 0);
    lattice_detector_reset(detector);
    lattice_detector_status status;
    lattice_detector_get_status(detector, &status);
    ck_assert_uint_eq(status.samples, 3000);
    ck_assert_uint_eq(status.warmup_left, WARMUP);
    ck_assert_int_eq(alarms_in(&stream, 10000, 50, 1e6), 0);
}
END_TEST

START_TEST(change_of_scale_is_caught)
{
    struct stream stream = { &distributions[STUDENT_3], .seed = 5 };
    alarms_in(&stream, 3000, 1, 0);
    ck_assert_int_ne(delay_of(&stream, _i ? 3 : 0.3, 0), NEVER);
    ck_assert_int_eq(last.kind, LATTICE_ANOMALY_SPREAD);
    assert_contains(last.message, _i ? "further from" : "closer to");
}
END_TEST

START_TEST(both_estimators_see_a_shift_and_only_the_histogram_a_narrow_change)
{
    start((lattice_detector_options){ .checks = LATTICE_CHECK_DIVERGENCE,
                                      .estimator = (uint32_t)_i });
    struct stream stream = { &distributions[1], .seed = 6 };
    alarms_in(&stream, 3072, 1, 0);
    int alarms = 0;
    for (int i = 0; i < 512; i++)
        alarms += add((floor(8 * stream_next(&stream)) + 0.25) / 8);
    ck_assert_int_eq(alarms, _i == LATTICE_ESTIMATOR_HISTOGRAM);

    alarms_in(&stream, 8192, 1, 0);
    ck_assert_int_ne(delay_of(&stream, 1, 0.4), NEVER);
    ck_assert_int_eq(last.kind, LATTICE_ANOMALY_DIVERGENCE);
}
END_TEST

START_TEST(spectrum_names_the_period)
{
    static const double periods[] = { 2, 16, 37.3 };
    start((lattice_detector_options){ .checks = LATTICE_CHECK_SPECTRUM });
    struct stream stream = { .seed = 7 };
    int alarms = alarms_in(&stream, 2048, 1, 0);
    for (int i = 0; i < 2048; i++)
        alarms += add(stream_next(&stream) + 0.7 * cos(2 * acos(-1) * i / periods[_i]));
    ck_assert_int_eq(alarms, 1);
    ck_assert_int_eq(last.kind, LATTICE_ANOMALY_PERIODIC);
    ck_assert_double_eq_tol(last.value, periods[_i], 0.03 * periods[_i]);
}
END_TEST

START_TEST(spike_does_not_hide_the_next)
{
    struct stream stream = { .seed = 8 };
    alarms_in(&stream, WARMUP, 1, 0);
    for (int spike = 0; spike < 5; spike++) {
        ck_assert_int_eq(add(spike % 2 ? -1e30 : 1e30), 1);
        ck_assert_int_eq(last.kind, LATTICE_ANOMALY_SPIKE);
        ck_assert_int_eq(alarms_in(&stream, 200, 1, 0), 0);
    }
}
END_TEST

START_TEST(spikes_are_seen_again_once_a_burst_or_a_change_has_left_the_history)
{
    struct stream stream = { .seed = 14 };
    alarms_in(&stream, 3000, _i ? 1e6 : 1, 0);
    for (int i = 0; !_i && i < 10; i++)
        add(1e30);
    alarms_in(&stream, 10000, 1, 0);
    ck_assert_int_eq(add(100), 1);
    ck_assert_int_eq(last.kind, LATTICE_ANOMALY_SPIKE);
}
END_TEST

START_TEST(rare_value_is_learned_for_good)
{
    struct stream stream = { .seed = 15 };
    int alarms = 0;
    for (int i = 0; i < 6; i++) {
        alarms_in(&stream, 5000, 1, 0);
        alarms = add(100);
        ck_assert(alarms || i > 0);
    }
    ck_assert_int_eq(alarms, 0);
}
END_TEST

START_TEST(correlation_widens_the_limits_instead_of_raising_alarms)
{
    start((lattice_detector_options){ .checks = 31 });
    struct stream stream = { .correlation = _i ? 0.9 : 0.5, .seed = 9 };
    ck_assert_int_eq(alarms_in(&stream, 300000, 1, 0), 0);
    lattice_detector_status status;
    lattice_detector_get_status(detector, &status);
    ck_assert_double_gt(status.dependence, _i ? 15 : 2.5);
    ck_assert_int_ne(delay_of(&stream, 1, 4), NEVER);
}
END_TEST

START_TEST(extreme_values_leave_it_working)
{
    struct stream stream = { .seed = 10 };
    for (int i = 0; i < 5000; i++)
        add(stream_next(&stream) > 0 ? 1.7e308 : -1.7e308);
    alarms_in(&stream, 12000, 1e-310, 0);
    ck_assert_int_ne(delay_of(&stream, 1e-310, 1e-310), NEVER);
}
END_TEST

START_TEST(add_stops_after_the_sample_that_raises)
{
    lattice_findings findings;
    double values[] = { 1, 2, NAN, 4 };
    assert_ok(lattice_detector_add(detector, values, 4, &findings, &last_error));
    ck_assert_uint_eq(findings.taken, 3);
    assert_ok(lattice_detector_add(detector, values + 3, 1, &findings, &last_error));
    ck_assert_uint_eq(findings.count, 0);
    assert_fails(lattice_detector_add(detector, NULL, 1, &findings, &last_error),
                 LATTICE_ERR_INVALID, "values is NULL");
}
END_TEST

START_TEST(bad_options_are_refused)
{
    static const struct {
        lattice_detector_options options;
        const char *message;
    } cases[] = {
        { { .false_alarm_rate = 0.5 }, "rate is 0.5" },
        { { .false_alarm_rate = NAN }, "rate is nan" },
        { { .smoothing = -1 }, "smoothing is -1" },
        { { .smoothing = 0.1, .false_alarm_rate = 1e-12 }, "no shift could reach the limit" },
        { { .history = 1000 }, "history is 1000" },
        { { .divergence_window = 4096 }, "divergence window is 4096" },
        { { .spectrum_window = 100 }, "spectrum window is 100" },
        { { .checks = 64 }, "checks are 0x40" },
        { { .estimator = 2 }, "estimator is 2" },
        { { .name = "a\nb" }, "\"a?b\" cannot be a name" },
    };
    for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
        lattice_detector_options options = cases[i].options;
        options.size = sizeof(options);
        assert_fails(lattice_detector_new(&options, &detector, &last_error), LATTICE_ERR_INVALID,
                     cases[i].message);
    }
}
END_TEST

static int train(uint64_t *seed, uint64_t steps, double sigma)
{
    int alarms = 0;
    for (uint64_t step = 0; step < steps; step++)
        alarms += add_loss(training_curve(step, exp(sigma * draw_normal(seed))));
    return alarms;
}

START_TEST(trending_noisy_losses_raise_nothing)
{
    uint64_t seed = 11;
    for (int run = 0; run < 100; run++) {
        lattice_spike_detector_reset(spikes);
        ck_assert_int_eq(train(&seed, 2000, 0.01 * run), 0);
    }
}
END_TEST

START_TEST(jump_of_a_loss_is_caught_at_once_though_it_was_higher_before)
{
    uint64_t seed = 12;
    train(&seed, 1990, 0.2);
    ck_assert_int_eq(add_loss(training_curve(1990, 100)), 1);
    ck_assert_int_eq(last.kind, LATTICE_ANOMALY_SPIKE);
    ck_assert_double_lt(last.value, training_curve(0, 1));
    ck_assert_double_eq_tol(last.statistic, 100, 30);

    ck_assert_int_eq(add_loss(training_curve(1991, 1)), 0);
    ck_assert_int_eq(add_loss(training_curve(1992, 100)), 1);
}
END_TEST

START_TEST(loss_that_stays_up_is_one_event_unless_it_jumps_again)
{
    uint64_t seed = 13;
    train(&seed, 300, 0.1);
    ck_assert_int_eq(add_loss(1e3), 1);
    ck_assert_int_eq(add_loss(1e9), 1);
    for (int step = 0; step < 50; step++)
        ck_assert_int_eq(add_loss(1e9), 0);
}
END_TEST

START_TEST(spike_detector_needs_eight_values_but_none_for_nan)
{
    ck_assert_int_eq(add_loss(NAN), 1);
    for (int step = 0; step < 8; step++)
        ck_assert_int_eq(add_loss(-2) + add_loss(0), 0);
    ck_assert_int_eq(add_loss(19), 0);
    lattice_spike_detector_reset(spikes);
    for (int step = 0; step < 8; step++)
        add_loss(2);
    ck_assert_int_eq(add_loss(21), 1);
    ck_assert_int_eq(add_loss(INFINITY), 1);
    ck_assert_int_eq(add_loss(1e-9), 0);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, clean_stream_raises_at_most_one_alarm_in_a_million, 0,
                        DISTRIBUTION_COUNT);
    tcase_add_loop_test(tests, shift_of_one_deviation_is_caught_within_a_thousand_samples, 0,
                        DISTRIBUTION_COUNT);
    tcase_add_loop_test(tests, alarms_stay_under_a_rate_high_enough_to_measure, 0, 5);
    tcase_add_test(tests, nan_is_caught_at_once_also_in_the_warm_up);
    tcase_add_test(tests, run_of_nans_is_raised_at_each_power_of_ten);
    tcase_add_test(tests, lasting_shift_is_raised_once_and_the_return_from_it_again);
    tcase_add_test(tests, reset_accepts_a_known_change);
    tcase_add_loop_test(tests, change_of_scale_is_caught, 0, 2);
    tcase_add_loop_test(tests, both_estimators_see_a_shift_and_only_the_histogram_a_narrow_change,
                        0, 2);
    tcase_add_loop_test(tests, spectrum_names_the_period, 0, 3);
    tcase_add_test(tests, spike_does_not_hide_the_next);
    tcase_add_loop_test(tests, spikes_are_seen_again_once_a_burst_or_a_change_has_left_the_history,
                        0, 2);
    tcase_add_test(tests, rare_value_is_learned_for_good);
    tcase_add_loop_test(tests, correlation_widens_the_limits_instead_of_raising_alarms, 0, 2);
    tcase_add_test(tests, extreme_values_leave_it_working);
    tcase_add_test(tests, add_stops_after_the_sample_that_raises);
    tcase_add_test(tests, bad_options_are_refused);
    tcase_add_test(tests, trending_noisy_losses_raise_nothing);
    tcase_add_test(tests, jump_of_a_loss_is_caught_at_once_though_it_was_higher_before);
    tcase_add_test(tests, loss_that_stays_up_is_one_event_unless_it_jumps_again);
    tcase_add_test(tests, spike_detector_needs_eight_values_but_none_for_nan);
}
