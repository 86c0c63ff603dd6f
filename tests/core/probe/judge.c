#include "core/probe/judge.h"
#include "../../support/test.h"
#include "core/probe/block.h"

static struct lattice__tally tally;
static struct lattice__finding finding;

/* Each block is three characters: its unit, or '~' if it moved; its checked value, of which 'a' is
 * the answer; and its voted one. Each unit's outcome is its first letter. */
static const struct {
    const char *blocks;
    bool has_answer;
    lattice_probe_outcome outcome;
    const char *units;
} cases[] = {
    { "2ax 0ax 1ax 0ax", true, LATTICE_PROBE_PASSED, "ppp" },
    { "0ax 1bx 2bx", true, LATTICE_PROBE_MISMATCH, "pmm" },
    { "0ay 0ay 0ay 0ay 1ax 2ax", true, LATTICE_PROBE_MISMATCH, "mpp" },
    { "0ax 1ax 1ay", true, LATTICE_PROBE_MISMATCH, "pm" },
    { "0ax 1ax 2ay 3ay", true, LATTICE_PROBE_INCONCLUSIVE, "iiii" },
    { "0ax 1ax 2ax ~ay", true, LATTICE_PROBE_MISMATCH, "ppp" },
    { "~ax", true, LATTICE_PROBE_INCONCLUSIVE, "" },
    { "", true, LATTICE_PROBE_INCONCLUSIVE, "" },
    { "0bx 1ax 2bx", false, LATTICE_PROBE_MISMATCH, "pmp" },
    { "0bx 1ax", false, LATTICE_PROBE_MISMATCH, "ii" },
    { "0ax 0bx", false, LATTICE_PROBE_MISMATCH, "m" },
};

START_TEST(each_unit_has_one_vote_and_none_against_the_answer)
{
    struct lattice__launch launch = { .kernel = LATTICE_PROBE_TENSOR, .warps = 1 };
    uint64_t answer =
        lattice__record_exact(&launch, &(struct lattice__record){ .checked = { 'a' } });
    lattice__tally_clear(&tally);
    for (const char *block = cases[_i].blocks; *block; block += block[3] ? 4 : 3) {
        struct lattice__record record = {
            .unit_before = block[0],
            .unit_after = block[0] == '~' ? 0 : block[0],
            .phases_done = 1,
            .checked = { block[1] },
            .voted = { block[2] },
        };
        lattice__tally_add(&tally, &launch, &record);
    }
    lattice__judge(&tally, &launch, cases[_i].has_answer ? &answer : NULL, &finding);
    char units[8] = "";
    for (size_t i = 0; i < finding.unit_count; i++)
        units[i] = *lattice_probe_outcome_name(finding.units[i].outcome);
    ck_assert_str_eq(units, cases[_i].units);
    ck_assert_int_eq(finding.outcome, cases[_i].outcome);
}
END_TEST

START_TEST(units_that_agree_on_a_sample_pass_only_within_its_bounds)
{
    static const struct {
        uint32_t keep, flip;
        lattice_probe_outcome outcome;
    } changes[] = {
        { UINT32_MAX, 1, LATTICE_PROBE_PASSED },
        { UINT32_MAX, 1 << 20, LATTICE_PROBE_MISMATCH },
        { 0, 0x7fc00000, LATTICE_PROBE_MISMATCH }, /* A NaN. */
    };
    struct lattice__launch launch =
        lattice__launch_plan(LATTICE_DEVICE_SIM, LATTICE_PROBE_TRANSCENDENTAL, false, 11);
    for (size_t thread = 0; thread < WARP_THREADS; thread++) {
        struct lattice__record record;
        lattice__block_run_whole(&launch, 0, NULL, VECTORS_BASELINE, NULL, &record);
        record.checked[thread] = (record.checked[thread] & changes[_i].keep) ^ changes[_i].flip;
        lattice__tally_clear(&tally);
        for (; record.unit_before < 3; record.unit_after = ++record.unit_before)
            lattice__tally_add(&tally, &launch, &record);
        lattice__judge(&tally, &launch, &(uint64_t){ 0 }, &finding);
        ck_assert_int_eq(finding.outcome, changes[_i].outcome);
    }
}
END_TEST

START_TEST(more_ids_than_any_gpu_has_are_no_pass)
{
    struct lattice__launch launch = { .kernel = LATTICE_PROBE_FMA, .warps = 1 };
    struct lattice__record record = { .phases_done = 1 };
    uint64_t answer = lattice__record_exact(&launch, &record);
    lattice__tally_clear(&tally);
    for (uint32_t i = 0; i < 2 * MOST_UNITS; i++) {
        record.unit_before = record.unit_after = UINT32_MAX - i;
        lattice__tally_add(&tally, &launch, &record);
    }
    lattice__judge(&tally, &launch, &answer, &finding);
    ck_assert_uint_eq(finding.unit_count, MOST_UNITS);
    ck_assert_int_eq(finding.outcome, LATTICE_PROBE_INCONCLUSIVE);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, each_unit_has_one_vote_and_none_against_the_answer, 0,
                        ARRAY_LENGTH(cases));
    tcase_add_loop_test(tests, units_that_agree_on_a_sample_pass_only_within_its_bounds, 0, 3);
    tcase_add_test(tests, more_ids_than_any_gpu_has_are_no_pass);
}
