/* The health controller on the real state and the real engine, with reports as agents send them. */
#include <stdio.h>
#include <string.h>

#include "proposals.h"

#include "core/control/healing.h"
#include "core/message/json.h"

#define START_MS UINT64_C(1700000000000)
#define FAULT "'agent': 'a', 'check': 'Xid', 'fatal': true, 'action': 'component_reset'"

static lattice_state *state;
static struct lattice__liveness liveness;
static struct lattice__healing healing;

static void on_withheld(const char *node, void *unused)
{
    (void)node, (void)unused;
}

static void on_event(const lattice_event *event, void *unused)
{
    (void)unused;
    if (healing.engine)
        assert_ok(lattice__healing_on_event(&healing, event, now_ms, &last_error));
}

static void lead(void)
{
    static const struct lattice__log silence;
    healing =
        (struct lattice__healing){ state, &liveness, { propose }, &silence, on_withheld, now_ms };
    assert_ok(lattice__healing_open(&healing, &last_error));
}

/* What it had proposed is lost. */
static void stop_leading(void)
{
    lose_proposals();
    lattice__healing_close(&healing);
}

static void step(void)
{
    assert_ok(lattice__healing_step(&healing, now_ms, &last_error));
}

static void advance(uint64_t ms)
{
    now_ms += ms;
    step();
    for (size_t i = 0; i < uncommitted_count; i++)
        assert_ok(apply(state, uncommitted[i]));
    uncommitted_count = 0;
}

static void *read_json(struct lattice__arena *arena, const ProtobufCMessageDescriptor *type,
                       char *json)
{
    for (char *quote; (quote = strchr(json, '\''));)
        *quote = '"';
    void *message;
    assert_ok(lattice__json_read_text(arena, type, json, &message, &last_error));
    return message;
}

static void send_report(const char *node, char *json)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    assert_ok(lattice__healing_on_report(
        &healing, node, read_json(&arena, PB_TYPE(healing_report), json), now_ms, &last_error));
    step();
}

/* `members` are those of a HealthEvent, in JSON with single quotes. */
static void report(const char *node, int series, int sequence, const char *members)
{
    char json[1024];
    snprintf(json, sizeof(json), "{'series': %d, 'events': [{'sequence': %d, 'event': {%s}}]}",
             series, sequence, members);
    send_report(node, json);
}

static void answer(const char *node, uint64_t id, uint64_t time_ms)
{
    char json[200];
    snprintf(json, sizeof(json),
             "{'results': [{'id': %ju, 'time_ms': %ju, 'outcome': 'succeeded'}]}", (uintmax_t)id,
             (uintmax_t)time_ms);
    send_report(node, json);
}

static void join(const char *node)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    assert_ok(APPLY(state, "{'register_node': {'name': '%s', 'incarnation': 'first'}}", node));
    PB(HealingOffer) *offer = read_json(&arena, PB_TYPE(healing_offer),
                                        (char[]){ "{'remedies': [{'name': 'gpu-reset'}]}" });
    if (healing.engine)
        assert_ok(lattice__healing_on_offer(&healing, node, offer, &last_error));
}

static struct lattice__node *node_named(const char *name)
{
    return lattice__state_node(state, name);
}

static bool is_held(const char *name)
{
    return lattice__node_hold_of(node_named(name), LATTICE__HEALTH_HOLD) != NULL;
}

static uint64_t count_on(const char *node)
{
    return lattice_health_get_fault(healing.engine, node, 0)->count;
}

static void set_up(void)
{
    static const char *const names[] = { "n1", "n2", "n3", "n4" };
    now_ms = START_MS;
    assert_ok(lattice_state_new(&(lattice_state_options){ sizeof(lattice_state_options), on_event },
                                &state, &last_error));
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        join(names[i]);
    liveness = (struct lattice__liveness){ state, { propose }, UINT32_MAX, UINT32_MAX };
    assert_ok(lattice__liveness_open(&liveness, 0, &last_error));
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        assert_ok(lattice__liveness_on_heard(&liveness, names[i], 0, &last_error));
    lead();
    join("n1");
}

static void tear_down(void)
{
    stop_leading();
    lattice__liveness_close(&liveness);
    lattice_state_free(state);
}

START_TEST(a_node_is_withheld_at_once_and_its_order_waits_for_the_commit)
{
    report("n1", 1, 1, FAULT);
    ck_assert(lattice__healing_withholds(&healing, "n1") && !is_held("n1"));
    ck_assert_ptr_null(lattice__node_order(node_named("n1")));
    advance(0);
    ck_assert(is_held("n1") && node_named("n1")->health->sequence == 1);
    ck_assert_str_eq(lattice__node_order(node_named("n1"))->remedy, "gpu-reset");
}
END_TEST

START_TEST(a_node_that_returns_with_a_fatal_event_is_withheld_until_that_is_judged)
{
    PB(HealingOffer) offer = PB_INIT(HEALING_OFFER);
    offer.has_fatal_event = true;
    assert_ok(lattice__healing_on_offer(&healing, "n2", &offer, &last_error));
    report("n2", 1, 1, FAULT ", 'skip_hold': true");
    ck_assert(lattice__healing_withholds(&healing, "n2"));
    send_report("n2", (char[]){ "{'series': 1}" });
    ck_assert(!lattice__healing_withholds(&healing, "n2"));
}
END_TEST

START_TEST(an_operators_hold_just_ahead_of_an_order_stops_it)
{
    report("n1", 1, 1, FAULT);
    assert_ok(APPLY(state, "{'add_hold': {'nodes': ['n1'], 'hold': {'owner': 'operator', "
                           "'kind': 'drain'}}}"));
    assert_ok(apply(state, uncommitted[--uncommitted_count]));
    ck_assert(is_held("n1") && !lattice__node_order(node_named("n1")));
}
END_TEST

START_TEST(an_event_counts_once_whether_or_not_its_leader_lived_to_commit_it)
{
    report("n2", 1, 1, FAULT);
    advance(0);
    report("n2", 1, 2, FAULT);
    stop_leading();
    lead();
    for (int again = 0; again < 2; again++) {
        report("n2", 1, 1, FAULT);
        report("n2", 1, 2, FAULT);
    }
    ck_assert_uint_eq(count_on("n2"), 2);
    report("n2", 7, 1, FAULT);
    ck_assert_uint_eq(count_on("n2"), 3);
    advance(LATTICE__LAZY_SAVE_MS);
    ck_assert(node_named("n2")->health->series == 7 && node_named("n2")->health->sequence == 1);
}
END_TEST

START_TEST(an_order_keeps_its_name_across_leaders_and_takes_only_its_own_answer)
{
    report("n1", 1, 1, FAULT);
    advance(0);
    PB(HealingOrder) first = *lattice__node_order(node_named("n1"));
    stop_leading();
    now_ms += 1000;
    lead();
    report("n1", 1, 2, FAULT);
    answer("n1", first.id, first.time_ms - 1);
    answer("n2", first.id, first.time_ms);
    advance(LATTICE__LAZY_SAVE_MS);
    const PB(HealingOrder) *order = lattice__node_order(node_named("n1"));
    ck_assert(order->id == first.id && order->time_ms == first.time_ms);

    answer("n1", first.id, first.time_ms);
    advance(0);
    ck_assert_int_eq(lattice__node_order(node_named("n1"))->kind, PB_ENUM(HEALING_KIND, VERIFY));
}
END_TEST

START_TEST(what_is_malformed_or_about_another_node_is_acknowledged_and_does_nothing)
{
    report("n1", 1, 1, "'node': 'n2', " FAULT);
    report("n1", 1, 2, "'check': 'x', 'fatal': true, 'action': 'custom'");
    send_report("n1", (char[]){ "{'series': 1, 'events': [{'sequence': 3}]}" });
    advance(LATTICE__LAZY_SAVE_MS);
    ck_assert(!is_held("n1") && !is_held("n2") && node_named("n1")->health->sequence == 3);
    ck_assert_uint_eq(lattice_state_get_ledger_size(state), 0);
}
END_TEST

/* The node's clock is `lag_ms` behind, and it sends the event at once. */
static void report_lagging(int sequence, int64_t lag_ms, const char *members)
{
    char json[1024];
    intmax_t node_ms = (intmax_t)now_ms - lag_ms;
    snprintf(json, sizeof(json),
             "{'series': 1, 'time_ms': %jd, 'events': [{'sequence': %d, 'event': "
             "{'time_ms': %jd, 'check': 'Link', %s}}]}",
             node_ms, sequence, node_ms, members);
    send_report("n2", json);
    advance(1000);
}

START_TEST(a_clock_that_is_set_back_neither_keeps_a_fault_nor_hides_the_next)
{
    const int64_t hour_ms = 3600 * 1000;
    report_lagging(1, -hour_ms, "'fatal': true");
    ck_assert(is_held("n2"));
    report_lagging(2, hour_ms, "'healthy': true");
    ck_assert(!is_held("n2"));
    uint64_t node_ms = now_ms - 2 * (uint64_t)hour_ms;
    report_lagging(3, 2 * hour_ms, "'fatal': true");
    ck_assert(is_held("n2"));
    ck_assert_uint_eq(lattice_health_get_fault(healing.engine, "n2", 0)->event->time_ms,
                      now_ms - 1000);
    ck_assert_uint_eq(node_named("n2")->health->fault_time_ms, node_ms);
}
END_TEST

START_TEST(a_full_disk_excuses_no_job)
{
    report("n2", 1, 1, "'agent': 'disk-health-monitor', 'check': 'DiskSpace', 'fatal': true");
    advance(0);
    ck_assert(is_held("n2") && node_named("n2")->health->harmless);
    report("n2", 1, 2, FAULT);
    advance(0);
    ck_assert(!node_named("n2")->health->harmless);
}
END_TEST

START_TEST(a_new_spool_is_no_reboot)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    assert_ok(APPLY(state, "{'register_node': {'name': 'n2', 'incarnation': 'spool/boot'}}"));
    PB(HealingOffer) *offer =
        read_json(&arena, PB_TYPE(healing_offer), (char[]){ "{'remedies': [{'name': 'reboot'}]}" });
    assert_ok(lattice__healing_on_offer(&healing, "n2", offer, &last_error));
    report("n2", 1, 1, FAULT);
    advance(0);
    assert_ok(APPLY(state, "{'register_node': {'name': 'n2', 'incarnation': 'wiped/boot'}}"));
    advance(0);
    ck_assert_str_eq(lattice__node_order(node_named("n2"))->remedy, "reboot");
    assert_ok(APPLY(state, "{'register_node': {'name': 'n2', 'incarnation': 'wiped/next'}}"));
    advance(0);
    ck_assert_int_eq(lattice__node_order(node_named("n2"))->kind, PB_ENUM(HEALING_KIND, VERIFY));
}
END_TEST

static const char *const floods[][2] = {
    { FAULT, FAULT },
    { "'check': 'Xid', 'strategy': 'store_only', 'codes': ['%d']", NULL },
    { "'check': 'c%d'", NULL },
    { "'check': 'c%d', 'fatal': true", NULL },
    { "'check': 'Link'", "'check': 'Link', 'healthy': true" },
    { "'check': 'Link', 'fatal': true", "'check': 'Link', 'healthy': true" },
};

START_TEST(no_kind_of_flood_fills_the_ledger_or_keeps_another_fault_waiting)
{
    size_t commands = 0;
    for (int i = 1; i <= 3000; i++) {
        const char *pattern = floods[_i][floods[_i][1] && i % 2 == 0];
        const char *mark = strstr(pattern, "%d");
        char members[200];
        if (mark)
            snprintf(members, sizeof(members), "%.*s%d%s", (int)(mark - pattern), pattern, i,
                     mark + 2);
        report("n2", 1, i, mark ? members : pattern);
        commands += uncommitted_count;
        advance(0);
    }
    ck_assert_uint_lt(commands, 500);
    ck_assert_uint_lt(lattice_state_get_ledger_size(state), 500);
    report("n3", 1, 1, FAULT);
    advance(0);
    ck_assert(is_held("n3"));
    advance(LATTICE__LAZY_SAVE_MS);
    ck_assert_uint_eq(node_named("n2")->health->sequence, 3000);
    advance(60000);
    ck_assert_uint_eq(lattice__patient_find(&healing, "n2")->unrecorded, 0);
}
END_TEST

START_TEST(a_hold_that_was_meant_for_a_removed_node_is_lifted_from_its_namesake)
{
    report("n2", 1, 1, FAULT);
    assert_ok(APPLY(state, "{'remove_nodes': {'nodes': ['n2']}}"));
    join("n2");
    advance(0);
    advance(0);
    ck_assert(!is_held("n2") && !lattice__healing_withholds(&healing, "n2"));
}
END_TEST

START_TEST(other_owners_count_towards_the_breaker_across_leaders)
{
    report("n1", 1, 1, FAULT);
    ck_assert_ptr_null(
        lattice__healing_ask_breaker(&healing, "n2", LATTICE_HEALTH_OWNER_DRIFT, now_ms));
    advance(0);
    stop_leading();
    lead();
    ck_assert_ptr_nonnull(
        lattice__healing_ask_breaker(&healing, "n3", LATTICE_HEALTH_OWNER_TRUST, now_ms));
    report("n4", 1, 1, FAULT);
    advance(0);
    ck_assert(!is_held("n4"));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_node_is_withheld_at_once_and_its_order_waits_for_the_commit);
    tcase_add_test(tests, a_node_that_returns_with_a_fatal_event_is_withheld_until_that_is_judged);
    tcase_add_test(tests, an_operators_hold_just_ahead_of_an_order_stops_it);
    tcase_add_test(tests, an_event_counts_once_whether_or_not_its_leader_lived_to_commit_it);
    tcase_add_test(tests, an_order_keeps_its_name_across_leaders_and_takes_only_its_own_answer);
    tcase_add_test(tests, what_is_malformed_or_about_another_node_is_acknowledged_and_does_nothing);
    tcase_add_test(tests, a_clock_that_is_set_back_neither_keeps_a_fault_nor_hides_the_next);
    tcase_add_test(tests, a_full_disk_excuses_no_job);
    tcase_add_test(tests, a_new_spool_is_no_reboot);
    tcase_add_loop_test(tests, no_kind_of_flood_fills_the_ledger_or_keeps_another_fault_waiting, 0,
                        ARRAY_LENGTH(floods));
    tcase_add_test(tests, a_hold_that_was_meant_for_a_removed_node_is_lifted_from_its_namesake);
    tcase_add_test(tests, other_owners_count_towards_the_breaker_across_leaders);
}
