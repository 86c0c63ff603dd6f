/* Random calls, on an engine that is saved, restored, damaged and starved of memory. */
#include <stdlib.h>

#include "fixture.h"

enum {
    GPUS = 12
};

struct saved {
    void *bytes;
    size_t size;
};

static void start_small(uint64_t seed)
{
    start(GPUS, .burst_runs = 20, .deep_test_runs = 20, .daily_cap = seed % 3 * 5,
          .longest_quarantine_ms = DAYS(2), .strike_window_ms = DAYS(1), .flags = seed / 3 % 4,
          .triple_strategy = seed % 3);
}

static lattice_status give_random_result(lattice_trust *engine, lattice_gpu gpu, uint64_t seed,
                                         bool has_seeds)
{
    uint32_t unit = (uint32_t)random_below(&seed, 2);
    lattice_trust_result result = { sizeof(result),
                                    gpu,
                                    1 + (uint32_t)random_below(&seed, 3),
                                    .time_ms = now_ms - random_below(&seed, 1000),
                                    .seed = has_seeds ? random_below(&seed, 30) : 0,
                                    .temperature_celsius = (int32_t)random_below(&seed, 90) - 5 };
    const lattice_trust_order *orders;
    size_t count = lattice_trust_get_orders(engine, gpu, &orders);
    if (count && random_below(&seed, 8)) {
        const lattice_trust_order *order = &orders[random_below(&seed, count)];
        result.probe = order->probe;
        result.purpose = order->purpose;
        result.seed = order->purpose == LATTICE_PURPOSE_WITNESS ? order->seed : 0;
    }
    result.outcome = random_below(&seed, 3) ? LATTICE_PROBE_PASSED : LATTICE_PROBE_MISMATCH;
    if (!random_below(&seed, 10))
        result.outcome = 1 + (uint32_t)random_below(&seed, 6);
    if (result.outcome == LATTICE_PROBE_MISMATCH) {
        result.wrong_units = &unit;
        result.wrong_unit_count = 1;
        result.right_unit_count = (uint32_t)random_below(&seed, 3);
    } else {
        result.count = random_below(&seed, 100);
    }
    return lattice_trust_add_result(engine, &result, &last_error);
}

static lattice_status call_at_random(lattice_trust *engine, uint64_t seed, bool has_seeds)
{
    lattice_gpu gpu = 1 + (lattice_gpu)random_below(&seed, GPUS);
    lattice_trust_round round = { sizeof(round),
                                  { { gpu, gpu % GPUS + 1, (gpu + 1 + seed % 5) % GPUS + 1 } },
                                  (uint32_t)random_below(&seed, 3),
                                  { seed % 3 ? "a" : "b", "a", seed % 7 ? "a" : "c" },
                                  now_ms,
                                  seed % 5 == 0 };
    switch (random_below(&seed, 30)) {
    case 0:
        return lattice_trust_act(engine, gpu, 1 + random_below(&seed, seed % 9 ? 5 : 6), "ada",
                                 "why", now_ms, &last_error);
    case 1:
        return lattice_trust_add_anomaly(engine, gpu, "odd", now_ms, &last_error);
    case 2:
        return lattice_trust_add_round(engine, &round, &(lattice_vote){ 0 }, &gpu, &last_error);
    case 3:
        return lattice_trust_resume_probe(engine, 1 + random_below(&seed, 3), now_ms, &last_error);
    case 4:
        return lattice_trust_choose_triple(engine, seed % 2 ? gpu : 0, now_ms, &round.triple,
                                           &last_error);
    case 5:
    case 6:
    case 7:
        return lattice_trust_step(engine, now_ms, &last_error);
    default:
        return give_random_result(engine, gpu, seed, has_seeds);
    }
}

static uint64_t next_call(uint64_t *seed)
{
    now_ms += random_below(seed, random_below(seed, 40) ? MINUTES(1) : HOURS(3));
    return random_below(seed, UINT64_MAX);
}

static void live(uint64_t *seed, int calls)
{
    for (int i = 0; i < calls; i++) {
        lattice_status status = call_at_random(trust, next_call(seed), true);
        ck_assert(status == LATTICE_OK || status == LATTICE_ERR_STATE);
    }
    take_events(0);
}

static struct saved save(const lattice_trust *engine)
{
    struct saved saved;
    assert_ok(lattice_trust_save(engine, &saved.bytes, &saved.size, &last_error));
    return saved;
}

static struct saved save_part(const lattice_trust *engine, lattice_gpu gpu)
{
    struct saved saved;
    assert_ok(lattice_trust_save_part(engine, gpu, &saved.bytes, &saved.size, &last_error));
    return saved;
}

static void assert_same(struct saved first, struct saved second)
{
    ck_assert(first.size == second.size && memcmp(first.bytes, second.bytes, first.size) == 0);
    lattice_free(first.bytes);
    lattice_free(second.bytes);
}

static void assert_alike_from_now(lattice_trust *copy, uint64_t *seed, bool has_seeds)
{
    for (int i = 0; i < 200; i++) {
        uint64_t call = next_call(seed);
        ck_assert_int_eq(call_at_random(trust, call, has_seeds),
                         call_at_random(copy, call, has_seeds));
        for (const lattice_trust_event *event; (event = lattice_trust_next_event(trust));) {
            const lattice_trust_event *echo = lattice_trust_next_event(copy);
            ck_assert(echo && echo->kind == event->kind && echo->gpu == event->gpu);
            ck_assert_str_eq(echo->text, event->text);
        }
        ck_assert_ptr_null(lattice_trust_next_event(copy));
    }
    for (lattice_gpu gpu = 0; gpu <= GPUS; gpu++)
        assert_same(save_part(trust, gpu), save_part(copy, gpu));
    lattice_trust_free(copy);
}

START_TEST(restored_engine_decides_as_the_saved_one)
{
    for (uint64_t world = 0; world < 12; world++) {
        uint64_t seed = world;
        start_small(world);
        for (int i = 0; i < 5; i++) {
            struct saved saved = save(trust);
            lattice_trust *copy;
            assert_ok(lattice_trust_restore(saved.bytes, saved.size, &copy, &last_error));
            assert_same(saved, save(copy));
            assert_alike_from_now(copy, &seed, true);
        }
    }
}
END_TEST

START_TEST(engine_made_of_parts_goes_on_as_the_first)
{
    for (uint64_t world = 0; world < 12; world++) {
        uint64_t seed = world;
        start_small(world);
        live(&seed, 100 + 50 * (int)world);
        wait_for(1);
        take_events(0);
        lattice_trust *first = trust;
        uint64_t then_ms = now_ms;
        trust = NULL;
        start_small(world);
        now_ms = then_ms;
        wait_for(0);
        for (lattice_gpu gpu = GPUS + 1; gpu-- > 0;) {
            struct saved part = save_part(first, gpu);
            ck_assert_uint_lt(part.size, 4096);
            assert_ok(lattice_trust_restore_part(trust, gpu, part.bytes, part.size, &last_error));
            lattice_free(part.bytes);
        }
        assert_alike_from_now(first, &seed, false);
    }
}
END_TEST

START_TEST(part_names_peers_by_uuid_and_keeps_a_pending_witness)
{
    start(4);
    lattice_trust_round round = { sizeof(round), { { 1, 2, 3 } }, FMA, { "a", "a", "a" } };
    assert_ok(lattice_trust_add_round(trust, &round, &(lattice_vote){ 0 }, &(lattice_gpu){ 0 },
                                      &last_error));
    fail_wholly(1, LATTICE_PURPOSE_SCHEDULED, 5);
    struct saved part = save_part(trust, 1);
    start(0);
    describe(trust, 3, "sm_90");
    describe(trust, 1, "sm_90");
    assert_fails(lattice_trust_restore_part(trust, 1, part.bytes, part.size, &last_error),
                 LATTICE_ERR_CORRUPT, "not for GPU-3");
    assert_fails(lattice_trust_restore_part(trust, 0, part.bytes, part.size, &last_error),
                 LATTICE_ERR_CORRUPT, "another kind");
    assert_ok(lattice_trust_restore_part(trust, 2, part.bytes, part.size, &last_error));
    assert_contains(account(2), "Peers: n1:2 (1 agreed, 0 disagreed).");
    run(1, .probe = FMA, .seed = 5);
    ck_assert_uint_eq(belief(2)->strikes, 1);
    ((char *)part.bytes)[3]++;
    assert_fails(lattice_trust_restore_part(trust, 2, part.bytes, part.size, &last_error),
                 LATTICE_ERR_UNSUPPORTED, "format 2");
    lattice_free(part.bytes);
}
END_TEST

START_TEST(damaged_bytes_are_refused_or_harmless)
{
    uint64_t seed = 1;
    start_small(1);
    live(&seed, 400);
    struct saved saved = save(trust);
    size_t refused = 0;
    for (int i = 0; i < 400; i++) {
        unsigned char *bytes = malloc(saved.size);
        ck_assert_ptr_nonnull(bytes);
        memcpy(bytes, saved.bytes, saved.size);
        lattice_trust *copy;
        assert_fails(
            lattice_trust_restore(bytes, random_below(&seed, saved.size), &copy, &last_error),
            LATTICE_ERR_CORRUPT, "damaged");
        bytes[4 + random_below(&seed, saved.size - 4)] ^= 1U << random_below(&seed, 8);
        lattice_status status = lattice_trust_restore(bytes, saved.size, &copy, &last_error);
        free(bytes);
        if (status != LATTICE_OK) {
            ck_assert_int_eq(status, LATTICE_ERR_CORRUPT);
            refused++;
            continue;
        }
        stop();
        trust = copy;
        live(&seed, 20);
        assert_contains(account(1 + i % GPUS), "Next: ");
    }
    ck_assert_uint_gt(refused, 0);
    lattice_free(saved.bytes);
}
END_TEST

START_TEST(call_that_runs_out_of_memory_changes_nothing)
{
    uint64_t seed = 2;
    size_t failures = 0;
    start_small(2);
    for (int i = 0; i < 400; i++) {
        uint64_t call = next_call(&seed);
        /* A restored engine has no room for events yet. */
        struct saved saved = save(trust);
        stop();
        assert_ok(lattice_trust_restore(saved.bytes, saved.size, &trust, &last_error));
        lattice_free(saved.bytes);
        for (size_t successes = 0;; successes++, failures++) {
            saved = save(trust);
            fail_allocation_after(successes);
            lattice_status status = call_at_random(trust, call, true);
            if (!allocation_failed())
                break;
            ck_assert_int_eq(status, LATTICE_ERR_NOMEM);
            ck_assert_uint_eq(take_events(0), 0);
            assert_same(saved, save(trust));
        }
        lattice_free(saved.bytes);
    }
    ck_assert_uint_gt(failures, 300);
}
END_TEST

static lattice_status copy_everything(struct saved *whole, struct saved *part, lattice_trust **copy,
                                      char **text)
{
    lattice_trust_gpu card = { sizeof(card), "GPU-new", NULL, "n9", "a" };
    lattice_status status = lattice_trust_save(trust, &whole->bytes, &whole->size, NULL);
    if (status == LATTICE_OK)
        status = lattice_trust_restore(whole->bytes, whole->size, copy, NULL);
    if (status == LATTICE_OK)
        status = lattice_trust_save_part(trust, 1, &part->bytes, &part->size, NULL);
    if (status == LATTICE_OK)
        status = lattice_trust_restore_part(*copy, 1, part->bytes, part->size, NULL);
    if (status == LATTICE_OK)
        status = lattice_trust_set_gpu(*copy, &card, now_ms, &(lattice_gpu){ 0 }, NULL);
    return status == LATTICE_OK ? lattice_trust_dup_account(*copy, 1, now_ms, text, NULL) : status;
}

START_TEST(saving_and_restoring_survive_each_failed_allocation)
{
    start(4);
    convict(1, FMA);
    bool has_failed = true;
    for (size_t successes = 0; has_failed; successes++) {
        struct saved whole = { 0 }, part = { 0 };
        lattice_trust *copy = NULL;
        char *text = NULL;
        fail_allocation_after(successes);
        lattice_status status = copy_everything(&whole, &part, &copy, &text);
        has_failed = allocation_failed();
        ck_assert_int_eq(status, has_failed ? LATTICE_ERR_NOMEM : LATTICE_OK);
        lattice_free(whole.bytes);
        lattice_free(part.bytes);
        lattice_free(text);
        lattice_trust_free(copy);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, stop);
    tcase_add_test(tests, restored_engine_decides_as_the_saved_one);
    tcase_add_test(tests, engine_made_of_parts_goes_on_as_the_first);
    tcase_add_test(tests, part_names_peers_by_uuid_and_keeps_a_pending_witness);
    tcase_add_test(tests, damaged_bytes_are_refused_or_harmless);
    tcase_add_test(tests, call_that_runs_out_of_memory_changes_nothing);
    tcase_add_test(tests, saving_and_restoring_survive_each_failed_allocation);
}
