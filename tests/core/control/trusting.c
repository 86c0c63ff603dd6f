/* The trust controller on the real state and the real engine, with reports as agents send them. */
#include <stdio.h>
#include <string.h>

#include "proposals.h"

#include "core/control/trusting.h"
#include "core/message/json.h"

#define START_MS UINT64_C(1700000000000)
#define CHECKPOINT_MS 600000

static lattice_state *state;
static struct lattice__liveness liveness;
static struct lattice__trusting trusting;

static void replan(const char *node, void *unused)
{
    (void)node, (void)unused;
}

static void on_event(const lattice_event *event, void *unused)
{
    (void)unused;
    if (trusting.engine)
        assert_ok(lattice__trusting_on_event(&trusting, event, &last_error));
}

static void lead(void)
{
    static const struct lattice__log silence;
    trusting =
        (struct lattice__trusting){ state, &liveness, { propose }, &silence, replan, now_ms };
    assert_ok(lattice__trusting_open(&trusting, &last_error));
}

/* What it had proposed is lost. */
static void stop_leading(void)
{
    lose_proposals();
    lattice__trusting_close(&trusting);
}

static void advance(uint64_t ms)
{
    now_ms += ms;
    assert_ok(lattice__trusting_step(&trusting, now_ms, &last_error));
    for (size_t i = 0; i < uncommitted_count; i++)
        assert_ok(apply(state, uncommitted[i]));
    uncommitted_count = 0;
}

/* `members` are those of a GpuReport, in JSON with single quotes. */
static void report(const char *node, const char *uuid, const char *members)
{
    char json[1024];
    snprintf(json, sizeof(json), "{'gpus': [{'uuid': '%s', 'fingerprint': 'same', %s}]}", uuid,
             members);
    for (char *quote; (quote = strchr(json, '\''));)
        *quote = '"';
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(ProbeReport) *message;
    assert_ok(lattice__json_read_text(&arena, PB_TYPE(probe_report), json, &message, &last_error));
    assert_ok(lattice__trusting_on_report(&trusting, node, message, now_ms, &last_error));
}

static void report_passes(int series, int passes)
{
    char members[200];
    snprintf(members, sizeof(members),
             "'series': %d, 'totals': [{'probe': 'fma', 'purpose': 'scheduled', 'passed': %d}]",
             series, passes);
    report("n1", "a", members);
}

static void report_mismatch(const char *node, int sequence)
{
    char members[300];
    snprintf(members, sizeof(members),
             "'findings': [{'sequence': %d, 'probe': 'fma', 'purpose': 'scheduled', "
             "'outcome': 'mismatch', 'seed': 7, 'wrong_units': [3], 'right_units': 7}]",
             sequence);
    report(node, "a", members);
}

static const lattice_belief *belief_in(const char *uuid)
{
    return lattice_trust_get_belief(trusting.engine, lattice__watched_find(&trusting, uuid)->gpu,
                                    now_ms);
}

static void plug_in(const char *node, const char *uuids)
{
    assert_ok(APPLY(state,
                    "{'register_node': {'name': '%s', 'attributes': {'gpu_count': 3, "
                    "'gpu_uuids': [%s]}}}",
                    node, uuids));
}

static void set_up(void)
{
    now_ms = START_MS;
    assert_ok(lattice_state_new(&(lattice_state_options){ sizeof(lattice_state_options), on_event },
                                &state, &last_error));
    plug_in("n1", "'a', 'b', 'c'");
    plug_in("n2", "'d', 'e', 'f'");
    liveness = (struct lattice__liveness){ state, { propose }, UINT32_MAX, UINT32_MAX };
    assert_ok(lattice__liveness_open(&liveness, 0, &last_error));
    assert_ok(lattice__liveness_on_heard(&liveness, "n1", 0, &last_error));
    lead();
}

static void tear_down(void)
{
    stop_leading();
    lattice__liveness_close(&liveness);
    lattice_state_free(state);
}

START_TEST(passes_are_counted_once_across_leaders_and_agents)
{
    report_passes(1, 100);
    report_passes(1, 100);
    advance(CHECKPOINT_MS - 1);
    ck_assert_ptr_null(lattice__state_card(state, "a")->belief);
    advance(1);
    report_passes(1, 150);
    stop_leading();
    lead();
    ck_assert_double_eq_tol(belief_in("a")->alpha, 200, 0.5);
    report_passes(1, 160);
    ck_assert_double_eq_tol(belief_in("a")->alpha, 260, 0.5);
    report_passes(2, 10);
    ck_assert_double_eq_tol(belief_in("a")->alpha, 270, 0.5);
}
END_TEST

START_TEST(a_finding_strikes_once_whether_or_not_its_leader_lived_to_commit_it)
{
    report_mismatch("n1", 1);
    advance(1);
    report_mismatch("n1", 2);
    assert_ok(lattice__trusting_step(&trusting, now_ms, &last_error));
    stop_leading();
    lead();
    report_mismatch("n1", 1);
    report_mismatch("n1", 2);
    report_mismatch("n1", 2);
    advance(1);
    ck_assert_uint_eq(belief_in("a")->strikes, 2);
    ck_assert(!lattice__card_is_held(lattice__state_card(state, "a")));
    report_mismatch("n1", 3);
    advance(1);
    ck_assert(lattice__card_is_held(lattice__state_card(state, "a")));
}
END_TEST

START_TEST(a_node_cannot_speak_for_the_card_of_another)
{
    report_mismatch("n2", 1);
    report("n2", "unknown", "'series': 1");
    advance(1);
    ck_assert_uint_eq(belief_in("a")->strikes, 0);
    ck_assert_uint_eq(lattice_state_get_ledger_size(state), 0);
}
END_TEST

START_TEST(a_belief_follows_its_card_and_a_replacement_starts_fresh)
{
    for (int sequence = 1; sequence <= 3; sequence++)
        report_mismatch("n1", sequence);
    advance(1);
    plug_in("n1", "'new', 'b', 'c'");
    plug_in("n2", "'d', 'a', 'f'");
    struct lattice__card *card;
    assert_ok(lattice__state_find_card(state, "n1:0", &card, &last_error));
    ck_assert(!lattice__card_is_held(card) && belief_in("new")->strikes == 0);
    assert_ok(lattice__state_find_card(state, "n2:1", &card, &last_error));
    ck_assert(lattice__card_is_held(card) && belief_in("a")->strikes == 3);
}
END_TEST

START_TEST(the_card_that_differs_in_a_canary_becomes_suspect)
{
    static const char *const uuids[] = { "a", "b", "c" };
    for (size_t i = 0; i < ARRAY_LENGTH(uuids); i++)
        report("n1", uuids[i], "'series': 1");
    advance(state->records->config.trust.round_interval_ms);
    const struct lattice__canary *canary = lattice__watched_find(&trusting, "a")->canary;
    ck_assert_ptr_nonnull(canary);
    for (size_t i = 0; i < ARRAY_LENGTH(uuids); i++) {
        char members[300];
        snprintf(members, sizeof(members),
                 "'findings': [{'sequence': 1, 'probe': 'tensor', 'purpose': 'vote', "
                 "'order': %llu, 'outcome': 'passed', 'digest': %d}]",
                 (unsigned long long)canary->order.id, i == 1 ? 41 : 42);
        report("n1", uuids[i], members);
    }
    advance(1);
    ck_assert_int_eq(belief_in("a")->state, LATTICE_TRUST_HEALTHY);
    ck_assert_int_eq(lattice__card_state(lattice__state_card(state, "b")),
                     PB_ENUM(TRUST_STATE, SUSPECT));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, passes_are_counted_once_across_leaders_and_agents);
    tcase_add_test(tests, a_finding_strikes_once_whether_or_not_its_leader_lived_to_commit_it);
    tcase_add_test(tests, a_node_cannot_speak_for_the_card_of_another);
    tcase_add_test(tests, a_belief_follows_its_card_and_a_replacement_starts_fresh);
    tcase_add_test(tests, the_card_that_differs_in_a_canary_becomes_suspect);
}
