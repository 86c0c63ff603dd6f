/* Random histories, given to one engine that runs on and to one that is restored at each step. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "fixture.h"

enum {
    NODES = 6,
    AT_ONCE = 1,
};

static const lattice_health_options options = { sizeof(options), .repairs_at_once = AT_ONCE,
                                                .blame_jobs = 2, .blame_odds = 10 };
static const lattice_health_policy policy_list[] = {
    { "heat", "event.checkName == 'Heat'", "clean", .response = LATTICE_RESPONSE_HOLD },
    { "trial", "event.isFatal", .response = LATTICE_RESPONSE_WARN, .is_dry_run = 1 },
};
static const lattice_health_policies policies = { sizeof(policies), policy_list, 2 };

/* What a host would have, from the changes alone. */
static struct host {
    uint32_t use;
    uint64_t boots, order_id, last_order_id;
    bool is_held;
    void *part;
    size_t part_size;
} hosts[NODES + 1];

struct output {
    char text[1 << 16];
    size_t size;
};
#define SAY(out, ...) \
    ((out)->size +=   \
     (size_t)snprintf((out)->text + (out)->size, sizeof((out)->text) - (out)->size, __VA_ARGS__))

static void set_up(void)
{
    start(NODES, options);
    describe("n0", "", NULL, NULL);
    describe("n1", "reboot clean", "rack", "a");
    assert_ok(lattice_health_set_policies(health, &policies, &last_error));
}

static void tear_down(void)
{
    stop();
    for (size_t i = 0; i <= NODES; i++)
        lattice_free(hosts[i].part);
    memset(hosts, 0, sizeof(hosts));
}

static void tell_use(lattice_health *engine, size_t node)
{
    lattice_health_set_use(engine, name_of(node), hosts[node].use, name_of(hosts[node].boots),
                           now_ms);
}

static void change_the_world(uint64_t *seed)
{
    static const uint32_t uses[] = { 0, 0, 0, 0, 0, 1, 1, 2, 3, 4 };
    static const uint64_t spans_ms[] = { 0, 1, SECONDS(5), SECONDS(30), MINUTES(2), HOURS(30) };
    now_ms += spans_ms[random_below(seed, random_below(seed, 20) ? 5 : 6)];
    struct host *host = &hosts[random_below(seed, NODES)];
    if (!random_below(seed, 2))
        host->use = uses[random_below(seed, 10)];
    host->boots += !random_below(seed, 3);
}

static lattice_status give_event(lattice_health *engine, const char *node, uint64_t *seed)
{
    static const uint32_t actions[] = { 0, 2, 2, 2, 5, 24, 24 };
    static const uint32_t flags[] = { 0, 0, 1, 1, 1, 2, 2, 2, 1 | 16, 1 | 32 };
    struct sighting sighting = { node };
    sighting.check = random_below(seed, 4) ? NULL : "Heat";
    sighting.gpu = random_below(seed, 3) ? "GPU-a" : NULL;
    sighting.flags = flags[random_below(seed, 10)];
    sighting.action = actions[random_below(seed, 7)];
    sighting.strategy = random_below(seed, 8) ? 0 : (uint32_t)random_below(seed, 4);
    sighting.time_ms = random_below(seed, 4) ? 0 : now_ms - random_below(seed, MINUTES(5));
    return add_sighting(engine, sighting);
}

static lattice_status give_input(lattice_health *engine, uint64_t seed, bool with_attempts)
{
    size_t number = random_below(&seed, NODES);
    uint64_t choice = random_below(&seed, 40), coin = random_below(&seed, 4);
    char node[8];
    const char *reason;
    bool is_granted;
    snprintf(node, sizeof(node), "%s", name_of(number));
    for (size_t i = 0; i < NODES; i++)
        tell_use(engine, i);
    if (choice < 8)
        return give_event(engine, node, &seed);
    if (choice < 27)
        return lattice_health_finish_order(engine, node, hosts[number].last_order_id, coin, NULL,
                                           now_ms, &last_error);
    if (choice < 32)
        return lattice_health_act(engine, node, coin ? coin : 1, 0, "ops", "", now_ms, &last_error);
    if (choice == 32)
        return lattice_health_reset_breaker(engine, "ops", now_ms, &last_error);
    if (choice == 33 && !coin)
        return lattice_health_request_hold(engine, node, LATTICE_HEALTH_OWNER_TRUST, now_ms,
                                           &is_granted, &last_error);
    lattice_health_release_hold(engine, node, LATTICE_HEALTH_OWNER_TRUST);
    lattice_health_attempt attempt = { sizeof(attempt), 1 + random_below(&seed, 50), 0,
                                       name_of(coin),   (const char *[]){ node },    1 };
    attempt.has_failed = random_below(&seed, 2);
    return with_attempts
               ? lattice_health_add_attempt(engine, &attempt, now_ms, &reason, &last_error)
               : LATTICE_OK;
}

static void apply(lattice_health *engine, const lattice_health_change *change)
{
    struct host *host = &hosts[change->node ? strtoul(change->node + 1, NULL, 10) : NODES];
    lattice_free(host->part);
    assert_ok(
        lattice_health_save_part(engine, change->node, &host->part, &host->part_size, &last_error));
    if (change->flags & LATTICE_HEALTH_DO_LIFT)
        ck_assert(host->is_held);
    if (change->flags & (LATTICE_HEALTH_DO_HOLD | LATTICE_HEALTH_DO_LIFT))
        host->is_held = change->flags & LATTICE_HEALTH_DO_HOLD;
    if (change->flags & LATTICE_HEALTH_DO_EVICT)
        ck_assert(host->is_held && host->use & LATTICE_HEALTH_BUSY);
    if (change->flags & LATTICE_HEALTH_DO_ORDER) {
        const lattice_health_order *order = lattice_health_get_order(engine, change->node);
        host->order_id = order ? order->id : 0;
        ck_assert(!order || order->id >= host->last_order_id);
        host->last_order_id = order ? order->id : host->last_order_id;
    }
}

static void drain(lattice_health *engine, struct output *out, bool is_applied)
{
    uint32_t flags[NODES] = { 0 };
    out->size = 0;
    for (const lattice_health_change *change; (change = lattice_health_next_change(engine));) {
        if (change->node)
            flags[strtoul(change->node + 1, NULL, 10)] = change->flags;
        if (is_applied)
            apply(engine, change);
    }
    for (size_t i = 0; i < NODES; i++) {
        const lattice_health_standing *is = lattice_health_get_standing(engine, name_of(i));
        SAY(out, "%u %d %zu %" PRIu64 " %s %s\n", flags[i], is->stage, is->fault_count,
            is->evict_ms, is->reason, is->advice);
    }
    for (const lattice_health_notice *notice; (notice = lattice_health_next_notice(engine));)
        SAY(out, "%s %s %s\n", notice->node, notice->key, notice->text);
}

#define require(condition) \
    ((condition) ? (void)0 : (void)ck_abort_msg("at %" PRIu64 ": %s", now_ms, #condition))

/* Returns a bit for each stage that some node is in. */
static unsigned check_invariants(lattice_health *engine)
{
    unsigned stages = 0, repairing = 0;
    for (size_t i = 0; i < NODES; i++) {
        lattice_health_standing is = *lattice_health_get_standing(engine, name_of(i));
        const lattice_health_order *order = lattice_health_get_order(engine, name_of(i));
        stages |= 1U << is.stage;
        repairing += is.stage >= LATTICE_HEALTH_REMEDIATING;
        require(hosts[i].is_held == (is.stage != LATTICE_HEALTH_IN_SERVICE));
        require(hosts[i].is_held == (*is.reason != '\0'));
        require(hosts[i].order_id == (order ? order->id : 0));
        require(!order || !(hosts[i].use & (LATTICE_HEALTH_BUSY | LATTICE_HEALTH_ATTENDED)));
        require(!order || order->deadline_ms > now_ms);
        require(!order || i != 0 || order->kind == LATTICE_HEALTH_VERIFY);
        require(!order || strcmp(order->remedy, "reboot") != 0 ||
                strcmp(order->boot_id, name_of(hosts[i].boots)) == 0);
        require(is.repair_count <= 5);
        require(is.stage != LATTICE_HEALTH_WAITING || *is.advice);
        for (size_t at = 0; at < is.fault_count; at++)
            require(hosts[i].is_held || lattice_health_get_fault(engine, name_of(i), at)->effect !=
                                            LATTICE_FAULT_HOLDS);
    }
    require(repairing <= AT_ONCE);
    require(repairing == AT_ONCE || !(stages & 1U << LATTICE_HEALTH_QUEUED));
    require(lattice_health_get_deadline_ms(engine) > now_ms);
    return stages;
}

static lattice_health *copy_whole(lattice_health *engine)
{
    void *bytes;
    size_t size;
    lattice_health *copy;
    assert_ok(lattice_health_save(engine, &bytes, &size, &last_error));
    assert_ok(lattice_health_restore(bytes, size, &copy, &last_error));
    lattice_free(bytes);
    return copy;
}

/* Tolerates the refusals of acts that do not apply. */
static void take_turn(lattice_health *engine, uint64_t seed, bool with_attempts)
{
    lattice_status status = give_input(engine, seed, with_attempts);
    require(status == LATTICE_OK || status == LATTICE_ERR_STATE);
    require(lattice_health_step(engine, now_ms, &last_error) == LATTICE_OK);
}

START_TEST(a_restored_engine_decides_as_the_first)
{
    static struct output expected, got;
    uint64_t seed = (uint64_t)_i;
    unsigned stages = 0;
    lattice_health *twin = copy_whole(health);
    for (int step = 0; step < 600; step++) {
        change_the_world(&seed);
        uint64_t input = random_below(&seed, UINT64_MAX);
        take_turn(health, input, true);
        take_turn(twin, input, true);
        drain(twin, &got, false);
        drain(health, &expected, true);
        if (strcmp(got.text, expected.text) != 0)
            ck_abort_msg("step %d:\n%.1500s\n%.1500s", step, expected.text, got.text);
        stages |= check_invariants(health);
        lattice_health *next = copy_whole(twin);
        lattice_health_free(twin);
        twin = next;
    }
    lattice_health_free(twin);
    ck_assert_uint_eq(stages, 0xfe);
}
END_TEST

static void take_over(void)
{
    uint64_t time_ms = now_ms;
    set_up();
    now_ms = time_ms;
    for (size_t i = 0; i <= NODES; i++) {
        if (hosts[i].part)
            assert_ok(lattice_health_restore_part(health, i < NODES ? name_of(i) : NULL,
                                                  hosts[i].part, hosts[i].part_size, &last_error));
        if (i < NODES)
            tell_use(health, i);
    }
}

START_TEST(the_parts_that_changes_name_carry_every_hold_and_order)
{
    static struct output ignored;
    uint64_t seed = 100 + (uint64_t)_i;
    for (int step = 0; step < 350; step++) {
        change_the_world(&seed);
        take_turn(health, random_below(&seed, UINT64_MAX), false);
        drain(health, &ignored, true);
        check_invariants(health);
        lattice_health_breaker breaker = *lattice_health_get_breaker(health);
        take_over();
        require(lattice_health_step(health, now_ms, &last_error) == LATTICE_OK);
        check_invariants(health);
        require(lattice_health_get_breaker(health)->held_count == breaker.held_count);
        require(lattice_health_get_breaker(health)->is_tripped == breaker.is_tripped);
    }
}
END_TEST

START_TEST(a_call_that_ran_out_of_memory_can_be_repeated)
{
    static struct output ignored;
    uint64_t seed = 7, failures = 0;
    for (int step = 0; step < 2000; step++) {
        change_the_world(&seed);
        uint64_t input = random_below(&seed, UINT64_MAX);
        for (size_t successes = 0;; successes++, failures++) {
            fail_allocation_after(successes);
            lattice_status status = give_input(health, input, true);
            if (status != LATTICE_ERR_NOMEM)
                status = lattice_health_step(health, now_ms, &last_error);
            bool has_failed = allocation_failed();
            require(status == (has_failed ? LATTICE_ERR_NOMEM : LATTICE_OK));
            if (!has_failed)
                break;
        }
        drain(health, &ignored, true);
        check_invariants(health);
    }
    ck_assert_uint_gt(failures, 500);
}
END_TEST

static void save_a_busy_engine(void **bytes, size_t *size)
{
    static struct output ignored;
    uint64_t seed = 3;
    for (int step = 0; step < 60; step++) {
        change_the_world(&seed);
        take_turn(health, random_below(&seed, UINT64_MAX), true);
        drain(health, &ignored, true);
    }
    FATAL(.node = "n2", XID_95, .strategy = LATTICE_STRATEGY_STORE_AND_ANALYSE);
    assert_ok(lattice_health_save(health, bytes, size, &last_error));
}

START_TEST(saving_and_restoring_survive_each_failed_allocation)
{
    void *bytes;
    size_t size;
    save_a_busy_engine(&bytes, &size);
    for (size_t successes = 0, has_failed = true; has_failed; successes++) {
        lattice_health *copy = NULL;
        void *again = NULL;
        size_t size_again = 0;
        fail_allocation_after(successes);
        lattice_status status = lattice_health_restore(bytes, size, &copy, &last_error);
        if (status == LATTICE_OK)
            status = lattice_health_save(copy, &again, &size_again, &last_error);
        has_failed = allocation_failed();
        ck_assert_int_eq(status, has_failed ? LATTICE_ERR_NOMEM : LATTICE_OK);
        ck_assert(has_failed || (size_again == size && memcmp(again, bytes, size) == 0));
        lattice_free(again);
        lattice_health_free(copy);
    }
    lattice_free(bytes);
}
END_TEST

START_TEST(damaged_bytes_are_refused_or_harmless)
{
    void *saved;
    size_t size;
    uint64_t seed = 1;
    lattice_health *copy;
    save_a_busy_engine(&saved, &size);
    unsigned char *bytes = saved;
    for (size_t at = 0; at < size; at += 1 + random_below(&seed, 8)) {
        require(lattice_health_restore(bytes, at, &copy, NULL) == LATTICE_ERR_CORRUPT);
        unsigned char was = bytes[at];
        bytes[at] ^= 1U << random_below(&seed, 8);
        if (lattice_health_restore(bytes, size, &copy, NULL) == LATTICE_OK) {
            require(lattice_health_step(copy, now_ms + HOURS(1), NULL) == LATTICE_OK);
            lattice_health_free(copy);
        }
        bytes[at] = was;
    }
    bytes[3]++;
    assert_fails(lattice_health_restore(bytes, size, &copy, &last_error), LATTICE_ERR_UNSUPPORTED,
                 "format 2");
    lattice_free(saved);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, a_restored_engine_decides_as_the_first, 0, 3);
    tcase_add_loop_test(tests, the_parts_that_changes_name_carry_every_hold_and_order, 0, 2);
    tcase_add_test(tests, a_call_that_ran_out_of_memory_can_be_repeated);
    tcase_add_test(tests, saving_and_restoring_survive_each_failed_allocation);
    tcase_add_test(tests, damaged_bytes_are_refused_or_harmless);
}
