#include "fixture.h"

static void probe_for(uint64_t minutes)
{
    for (uint64_t i = 0; i < minutes; i++) {
        wait_for(MINUTES(1));
        run(1, .probe = FMA, .temperature_celsius = 58 + (int32_t)(i % 5));
    }
}

/* Returns how far back the onset is from the first strike. */
static uint64_t minutes_recalled(uint64_t passes_between)
{
    wait_for(MINUTES(1));
    strike(1, FMA, 3);
    if (passes_between)
        run(1, .probe = FMA, .purpose = LATTICE_PURPOSE_BURST, .count = passes_between);
    strike(1, FMA, 3);
    strike(1, FMA, 3);
    return (now_ms - belief(1)->onset_ms) / MINUTES(1);
}

static lattice_status quarantine_since(uint64_t onset_ms)
{
    return lattice_trust_quarantine_since(trust, 1, "ada", "its fan", onset_ms, now_ms,
                                          &last_error);
}

START_TEST(evidence_halves_in_a_half_life_in_whatever_order_it_comes)
{
    start(2);
    run(1, .probe = FMA, .count = 800);
    strike(1, FMA, 3);
    wait_for(DAYS(7));
    run(1, .probe = FMA, .count = 100);
    run(2, .probe = FMA, .count = 100);
    run(2, .probe = FMA, .count = 800, .time_ms = START_MS);
    ck_assert_double_eq(belief(1)->alpha, 600);
    ck_assert_double_eq(belief(1)->beta, 1.5);
    ck_assert_double_eq(belief(2)->alpha, 600);
}
END_TEST

START_TEST(skip_is_no_evidence)
{
    start(1);
    run(1, .probe = FMA, .outcome = LATTICE_PROBE_SKIPPED, .count = 100);
    ck_assert_double_eq(belief(1)->alpha, 100);
    ck_assert_uint_eq(belief(1)->last_result_ms, 0);
    assert_contains(account(1), "No scheduled probe has run");
}
END_TEST

START_TEST(belief_follows_the_card)
{
    start(1);
    convict(1, FMA);
    lattice_gpu gpu;
    lattice_trust_gpu card = { sizeof(card), "GPU-new", "n1:0", "n1" };
    assert_ok(lattice_trust_set_gpu(trust, &card, now_ms, &gpu, &last_error));
    assert_state(gpu, "Healthy");
    card = (lattice_trust_gpu){ sizeof(card), "GPU-1", "n9:2", "n9" };
    assert_ok(lattice_trust_set_gpu(trust, &card, now_ms, &gpu, &last_error));
    assert_contains(account(gpu), "GPU n9:2 has been Quarantined");
    ck_assert_uint_eq(lattice_trust_find_gpu(trust, "GPU-new"), 2);
    ck_assert_ptr_null(belief(3));
}
END_TEST

START_TEST(units_come_least_trusted_first)
{
    start(1);
    strike(1, FMA, 1);
    strike(1, TENSOR, 6);
    strike(1, TENSOR, 6);
    const lattice_unit_belief *units;
    ck_assert_uint_eq(lattice_trust_get_units(trust, 1, now_ms, &units), 2);
    ck_assert(units[0].probe == TENSOR && units[0].unit == 6 && units[0].strikes == 2);
    ck_assert_double_eq_tol(units[0].score, 0.9396, 5e-5);
    ck_assert_double_eq_tol(units[1].score, 0.9539, 5e-5);
}
END_TEST

START_TEST(rarer_fault_may_have_begun_earlier_but_not_before_the_gpu_was_seen)
{
    /* Beta(3, 1) and Beta(3, 21) give rates of 36.8% and 3.65%, which hide for 11 and 124 runs. */
    static const uint64_t cases[][2] = { { 0, 12 }, { 20, 125 }, { 4000, 601 } };
    for (size_t i = 0; i < 3; i++) {
        start(1);
        probe_for(600);
        ck_assert_uint_eq(minutes_recalled(cases[i][0]), cases[i][1]);
    }
    assert_contains(belief(1)->onset_reason, "failed 3 of 4003 runs");
}
END_TEST

START_TEST(gap_in_probing_lengthens_the_recall_only_if_it_is_reached)
{
    for (uint64_t since = 5; since <= 200; since += 195) {
        start(1);
        probe_for(600);
        wait_for(HOURS(5));
        probe_for(since);
        uint64_t minutes = minutes_recalled(0);
        ck_assert_uint_eq(minutes, since == 5 ? 312 : 12);
    }
}
END_TEST

START_TEST(replayed_seed_does_not_make_a_fault_look_common)
{
    start(1);
    probe_for(600);
    wait_for(MINUTES(1));
    strike(1, FMA, 3);
    for (int i = 0; i < 2; i++)
        run(1, .probe = FMA, .outcome = LATTICE_PROBE_MISMATCH, .purpose = LATTICE_PURPOSE_BURST,
            .seed = 77, .wrong_units = (uint32_t[]){ 3 }, .wrong_unit_count = 1,
            .right_unit_count = 7);
    ck_assert_uint_eq(now_ms - belief(1)->onset_ms, MINUTES(91));
}
END_TEST

START_TEST(quarantine_without_evidence_goes_back_one_strike_window)
{
    start(1);
    wait_for(DAYS(10));
    assert_ok(act(1, LATTICE_ACTION_QUARANTINE));
    wait_for(DAYS(1));
    ck_assert_uint_eq(belief(1)->onset_ms, START_MS + DAYS(3));
}
END_TEST

START_TEST(account_tells_the_evidence_the_heat_and_what_comes_next)
{
    for (int32_t celsius = 61; celsius <= 85; celsius += 24) {
        start(1);
        probe_for(100);
        for (int i = 0; i < 3; i++)
            run(1, .probe = FMA, .outcome = LATTICE_PROBE_MISMATCH, .seed = 9,
                .wrong_units = (uint32_t[]){ 3 }, .wrong_unit_count = 1, .right_unit_count = 7,
                .temperature_celsius = celsius);
        assert_contains(account(1), celsius == 85 ? "seems to come with heat" : "Nothing ties");
    }
    assert_contains(account(1), "fma wrong on SM 3, in a scheduled run, with seed 9, at 85 C");
    assert_contains(account(1), "Never run: tensor, ");
    assert_contains(account(1), "Next: a deep test starts in 60 min.\n");
}
END_TEST

START_TEST(operators_onset_replaces_the_default_until_a_reinstatement)
{
    static const uint64_t onsets[] = { START_MS + DAYS(1), START_MS + DAYS(10), UINT64_MAX };
    for (size_t i = 0; i < 3; i++) {
        start(1);
        wait_for(DAYS(10));
        assert_fails(quarantine_since(now_ms + 1), LATTICE_ERR_INVALID, "1 ms in the future");
        assert_ok(quarantine_since(onsets[i]));
        assert_fails(quarantine_since(START_MS), LATTICE_ERR_STATE, "already");
        save_and_restore(1);
        ck_assert_str_eq(belief(1)->reason, "quarantined by ada: its fan");
        ck_assert_uint_eq(belief(1)->onset_ms, onsets[i]);
        ck_assert_int_eq(strstr(belief(1)->onset_reason, "operator") != NULL, i < 2);

        assert_ok(act(1, LATTICE_ACTION_REINSTATE));
        assert_ok(act(1, LATTICE_ACTION_QUARANTINE));
        ck_assert_uint_eq(belief(1)->onset_ms, START_MS + DAYS(3));
    }
}
END_TEST

START_TEST(operators_onset_is_never_later_than_that_of_the_evidence)
{
    static const uint64_t onsets[] = { START_MS + 1, START_MS + MINUTES(600), UINT64_MAX };
    for (size_t i = 0; i < 3; i++) {
        start(1);
        probe_for(600);
        strike(1, FMA, 3);
        assert_ok(quarantine_since(onsets[i]));
        ck_assert_uint_eq(belief(1)->onset_ms, i ? now_ms - MINUTES(91) : onsets[0]);
    }
}
END_TEST

START_TEST(fault_that_a_deep_test_finds_outweighs_an_operators_onset)
{
    start(1);
    wait_for(DAYS(10));
    assert_ok(quarantine_since(UINT64_MAX));
    wait_for(DAYS(1));
    assert_ok(act(1, LATTICE_ACTION_DEEP_TEST));
    convict(1, FMA);
    ck_assert_uint_eq(belief(1)->onset_ms, START_MS + DAYS(3));
    assert_contains(belief(1)->onset_reason, "only afterwards");
}
END_TEST

START_TEST(engine_tells_its_gpus_and_its_options)
{
    start(5, .strikes = 4);
    ck_assert_uint_eq(lattice_trust_get_gpu_count(trust), 5);
    ck_assert_str_eq(belief(5)->label, "n2:0");
    ck_assert_str_eq(belief(5)->node, "n2");
    ck_assert_uint_eq(lattice_trust_get_options(trust)->strikes, 4);
    ck_assert_uint_eq(lattice_trust_get_options(trust)->half_life_ms, DAYS(7));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, stop);
    tcase_add_test(tests, engine_tells_its_gpus_and_its_options);
    tcase_add_test(tests, evidence_halves_in_a_half_life_in_whatever_order_it_comes);
    tcase_add_test(tests, skip_is_no_evidence);
    tcase_add_test(tests, belief_follows_the_card);
    tcase_add_test(tests, units_come_least_trusted_first);
    tcase_add_test(tests, rarer_fault_may_have_begun_earlier_but_not_before_the_gpu_was_seen);
    tcase_add_test(tests, gap_in_probing_lengthens_the_recall_only_if_it_is_reached);
    tcase_add_test(tests, replayed_seed_does_not_make_a_fault_look_common);
    tcase_add_test(tests, quarantine_without_evidence_goes_back_one_strike_window);
    tcase_add_test(tests, account_tells_the_evidence_the_heat_and_what_comes_next);
    tcase_add_test(tests, operators_onset_replaces_the_default_until_a_reinstatement);
    tcase_add_test(tests, operators_onset_is_never_later_than_that_of_the_evidence);
    tcase_add_test(tests, fault_that_a_deep_test_finds_outweighs_an_operators_onset);
}
