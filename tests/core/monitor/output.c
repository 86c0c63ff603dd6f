/* The output monitor and the fleet. */
#include <math.h>
#include <stdio.h>

#include "streams.h"
#include "support/test.h"

static lattice_output_monitor *monitor;
static lattice_fleet *fleet;
static struct model model;
static lattice_findings findings;
static int raised[LATTICE_ANOMALY_ODD_GPU + 1];

static void set_up(void)
{
    assert_ok(lattice_output_monitor_new(NULL, &monitor, &last_error));
    assert_ok(lattice_fleet_new(NULL, &fleet, &last_error));
    model = model_new(256, 1);
    memset(raised, 0, sizeof(raised));
}

static void tear_down(void)
{
    lattice_output_monitor_free(monitor);
    lattice_fleet_free(fleet);
    model_free(&model);
}

static int add(lattice_tensor row)
{
    assert_ok(lattice_output_monitor_add(monitor, &row, 0, &findings, &last_error));
    for (size_t i = 0; i < findings.count; i++)
        raised[findings.anomalies[i].kind]++;
    return (int)findings.count;
}

static int serve(int rows, double gain)
{
    int alarms = 0;
    for (int i = 0; i < rows; i++)
        alarms += add(model_next(&model, gain));
    return alarms;
}

START_TEST(clean_rows_with_masked_tokens_raise_nothing)
{
    int alarms = 0;
    for (int i = 0; i < 100000; i++) {
        lattice_tensor row = model_next(&model, 1);
        for (int masked = (int)(20 * draw_uniform(&model.seed)); masked > 0; masked--)
            model.row[masked] = -INFINITY;
        alarms += add(row);
    }
    ck_assert_int_eq(alarms, 0);
}
END_TEST

START_TEST(row_without_a_softmax_is_caught_at_once)
{
    static const float faults[] = { NAN, INFINITY, -INFINITY };
    static const char *const messages[] = { "logits have 1 NaN and 0 +Inf among 256",
                                            "logits have 0 NaN and 1 +Inf among 256",
                                            "logits are all -Inf" };
    lattice_tensor row = model_next(&model, 1);
    for (size_t i = 0; i < (_i == 2 ? model.vocabulary : 1); i++)
        model.row[i] = faults[_i];
    ck_assert_int_eq(add(row), 1);
    ck_assert_int_eq(findings.anomalies->severity, LATTICE_SEVERITY_CRITICAL);
    ck_assert_str_eq(findings.anomalies->message, messages[_i]);
    ck_assert_int_eq(serve(1500, 1), 0);
}
END_TEST

START_TEST(entropy_is_watched_in_both_directions)
{
    ck_assert_int_eq(serve(1500, 1), 0);
    serve(300, _i ? 0.3 : 3);
    ck_assert_int_eq(raised[LATTICE_ANOMALY_ENTROPY_COLLAPSE], !_i);
    ck_assert_int_eq(raised[LATTICE_ANOMALY_ENTROPY_EXPLOSION], _i);
}
END_TEST

START_TEST(one_huge_logit_of_either_sign_is_a_spike)
{
    serve(1500, 1);
    lattice_tensor row = model_next(&model, 1);
    model.row[7] = _i ? 3e38F : -3e38F;
    ck_assert_int_ge(add(row), 1);
    ck_assert_int_eq(findings.anomalies->kind, LATTICE_ANOMALY_SPIKE);
    ck_assert_uint_eq(findings.anomalies->sample, 1500);
    ck_assert_int_eq(serve(1500, 1), 0);
}
END_TEST

START_TEST(reset_accepts_a_new_model)
{
    serve(1500, 1);
    lattice_output_monitor_reset(monitor);
    ck_assert_int_eq(serve(3000, 5), 0);
    lattice_detector_status status;
    lattice_output_monitor_get_status(monitor, &status);
    ck_assert_uint_eq(status.samples, 4500);
    ck_assert_uint_eq(status.warmup_left, 0);
    ck_assert_int_gt(serve(300, 1), 0);
}
END_TEST

START_TEST(constant_rows_of_any_size_are_accepted)
{
    static const float values[] = { 0, 1e-44F, 7, 3.4e38F, -3.4e38F };
    lattice_tensor row = model_next(&model, 1);
    for (size_t i = 0; i < model.vocabulary; i++)
        model.row[i] = values[_i];
    for (int i = 0; i < 1500; i++)
        ck_assert_int_eq(add(row), 0);
}
END_TEST

START_TEST(batch_is_taken_up_to_the_faulty_row_and_then_from_the_next)
{
    const uint16_t one = 0x3f80, nan = 0x7fc0;
    uint16_t values[4][3] = { { one, 0, nan }, { nan, 0, nan }, { one, 0, nan }, { 0, one, nan } };
    lattice_tensor batch = { sizeof(batch), values, 4, 2, 3, LATTICE_DTYPE_BFLOAT16 };
    ck_assert_int_eq(add(batch), 1);
    ck_assert_uint_eq(findings.taken, 2);
    assert_ok(lattice_output_monitor_add(monitor, &batch, 2, &findings, &last_error));
    ck_assert_uint_eq(findings.taken, 2);
    ck_assert_uint_eq(findings.count, 0);
    assert_fails(lattice_output_monitor_add(monitor, &batch, 5, &findings, &last_error),
                 LATTICE_ERR_INVALID, "no row 5 among 4");
}
END_TEST

/* The first `odd` GPUs are shifted, each by another amount. */
static void run_round(struct stream *stream, int gpus, int odd)
{
    for (int gpu = 0; gpu < gpus; gpu++) {
        char name[16];
        double values[256];
        snprintf(name, sizeof(name), "gpu%d", gpu);
        for (int i = 0; i < 256; i++)
            values[i] = stream_next(stream) + (gpu < odd ? 2 + 2 * gpu : 0);
        assert_ok(lattice_fleet_add(fleet, name, values, 256, &last_error));
    }
    assert_ok(lattice_fleet_check(fleet, &findings, &last_error));
}

START_TEST(clean_fleet_raises_nothing_also_with_ties_or_correlation)
{
    struct stream streams[] = { { &distributions[STUDENT_3] },
                                { &distributions[DISTRIBUTION_COUNT - 3] },
                                { &distributions[DISTRIBUTION_COUNT - 1] },
                                { .correlation = 0.9 } };
    for (int round = 0; round < 100; round++) {
        run_round(&streams[_i], 4, 0);
        ck_assert_uint_eq(findings.taken, 4);
        ck_assert_uint_eq(findings.count, 0);
    }
}
END_TEST

START_TEST(odd_gpus_are_named_and_their_peers_are_not)
{
    int odd = _i;
    run_round(&(struct stream){ .seed = 2 }, 2 * odd + 1, odd);
    ck_assert_uint_eq(findings.count, odd);
    for (int i = 0; i < odd; i++) {
        ck_assert_int_eq(findings.anomalies[i].kind, LATTICE_ANOMALY_ODD_GPU);
        ck_assert_int_eq(findings.anomalies[i].source[3], '0' + i);
    }
}
END_TEST

START_TEST(without_a_majority_no_gpu_is_named)
{
    run_round(&(struct stream){ .seed = 3 }, 2 * _i, _i);
    ck_assert_uint_eq(findings.count, 1);
    ck_assert_int_eq(findings.anomalies->kind, LATTICE_ANOMALY_DIVERGENCE);
    assert_contains(findings.anomalies->message, "no majority");
}
END_TEST

START_TEST(round_waits_for_two_full_windows)
{
    run_round(&(struct stream){ .seed = 4 }, 1, 0);
    assert_ok(lattice_fleet_add(fleet, "slow", &(double){ 0 }, 1, &last_error));
    assert_fails(lattice_fleet_add(fleet, "bad", &(double){ NAN }, 1, &last_error),
                 LATTICE_ERR_INVALID, "is nan");
    assert_fails(lattice_fleet_add(fleet, NULL, &(double){ 0 }, 1, &last_error),
                 LATTICE_ERR_INVALID, "cannot be a name");
    assert_ok(lattice_fleet_check(fleet, &findings, &last_error));
    ck_assert_uint_eq(findings.taken, 0);
    run_round(&(struct stream){ .seed = 5 }, 2, 0);
    ck_assert_uint_eq(findings.taken, 3);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, clean_rows_with_masked_tokens_raise_nothing);
    tcase_add_loop_test(tests, row_without_a_softmax_is_caught_at_once, 0, 3);
    tcase_add_loop_test(tests, entropy_is_watched_in_both_directions, 0, 2);
    tcase_add_loop_test(tests, one_huge_logit_of_either_sign_is_a_spike, 0, 2);
    tcase_add_test(tests, reset_accepts_a_new_model);
    tcase_add_loop_test(tests, constant_rows_of_any_size_are_accepted, 0, 5);
    tcase_add_test(tests, batch_is_taken_up_to_the_faulty_row_and_then_from_the_next);
    tcase_add_loop_test(tests, clean_fleet_raises_nothing_also_with_ties_or_correlation, 0, 4);
    tcase_add_loop_test(tests, odd_gpus_are_named_and_their_peers_are_not, 1, 4);
    tcase_add_loop_test(tests, without_a_majority_no_gpu_is_named, 1, 3);
    tcase_add_test(tests, round_waits_for_two_full_windows);
}
