/* The conformance controller on the real state and the real circuit breaker, with a fake clock. */
#include <stdio.h>
#include <string.h>

#include "proposals.h"

#include "core/control/conforming.h"

#define START_MS UINT64_C(1700000000000)
#define HOURS(count) ((uint64_t)(count)*3600000)

enum {
    OLD = 1, /* Releases of a driver, each with a hash of its own. */
    NEW = 2,
};

static lattice_state *state;
static struct lattice__liveness liveness;
static struct lattice__healing healing;
static struct lattice__conforming conforming;
static size_t command_count, alert_count;
static char last_alert[512];
static int node_count;
static struct lattice__arena arena;

static lattice_status count_and_propose(PB(Command) *command, void *unused, lattice_error *error)
{
    command_count++;
    for (size_t i = 0; command->kind_case == PB_KIND(COMMAND, UPDATE_HEALTH) &&
                       i < command->update_health->n_entries;
         i++) {
        const PB(HealthEntry) *entry = command->update_health->entries[i];
        if (strcmp(entry->action, "NodeDriftOverdue") != 0)
            continue;
        alert_count++;
        snprintf(last_alert, sizeof(last_alert), "%s %s %s", entry->severity, entry->key,
                 entry->text);
    }
    return propose(command, unused, error);
}

static void ignore(const char *node, void *unused)
{
    (void)node, (void)unused;
}

static void on_event(const lattice_event *event, void *unused)
{
    (void)unused;
    if (!healing.engine)
        return;
    assert_ok(lattice__healing_on_event(&healing, event, now_ms, &last_error));
    assert_ok(lattice__conforming_on_event(&conforming, event, &last_error));
}

static void lead(void)
{
    static const struct lattice__log silence;
    healing = (struct lattice__healing){ state,    &liveness, { count_and_propose },
                                         &silence, ignore,    now_ms };
    conforming = (struct lattice__conforming){ &healing, ignore, now_ms };
    assert_ok(lattice__healing_open(&healing, &last_error));
    assert_ok(lattice__conforming_open(&conforming, &last_error));
}

/* What it had proposed is lost. */
static void stop_leading(void)
{
    lose_proposals();
    lattice__conforming_close(&conforming);
    lattice__healing_close(&healing);
}

static void step(void)
{
    assert_ok(lattice__conforming_step(&conforming, now_ms, &last_error));
    assert_ok(lattice__healing_step(&healing, now_ms, &last_error));
}

static void commit(size_t count)
{
    for (size_t i = 0; i < count; i++)
        assert_ok(apply(state, uncommitted[i]));
    uncommitted_count -= count;
    memmove(uncommitted, uncommitted + count, uncommitted_count * sizeof(*uncommitted));
}

static void settle(void)
{
    for (step(); uncommitted_count; step())
        commit(uncommitted_count);
}

/* It is stepped only when it asks to be. */
static void advance(uint64_t ms)
{
    uint64_t end_ms = now_ms + ms;
    for (settle(); lattice__conforming_get_deadline_ms(&conforming) <= end_ms; settle())
        now_ms = lattice__conforming_get_deadline_ms(&conforming);
    now_ms = end_ms;
}

static void change_leader(void)
{
    stop_leading();
    lead();
    settle();
}

static char *name_of(int number)
{
    return lattice__arena_format(&arena, "n%d", number);
}

static struct lattice__node *node(int number)
{
    return lattice__state_node(state, name_of(number));
}

static PB(NodeFingerprint) *fingerprint_of(int release)
{
    PB(NodeFingerprint) *made = lattice__message_new(&arena, PB_TYPE(node_fingerprint));
    made->hash = lattice__arena_format(&arena, "%064x", (unsigned)release);
    made->period_ms = HOURS(6);
    made->components = lattice__arena_calloc(&arena, 2, sizeof(void *));
    made->components[made->n_components++] =
        lattice__message_new(&arena, PB_TYPE(node_fingerprint__components_entry));
    made->components[0]->key = "gpu.driver";
    made->components[0]->value = lattice__arena_format(&arena, "550.%d", release);
    return made;
}

static void send_fingerprint(int number, PB(NodeFingerprint) *fingerprint)
{
    PB(HealingReport) message = PB_INIT(HEALING_REPORT);
    message.fingerprint = fingerprint;
    assert_ok(
        lattice__conforming_on_report(&conforming, name_of(number), &message, now_ms, &last_error));
}

static void report(int first, int last, int release)
{
    for (int i = first; i <= last; i++)
        send_fingerprint(i, fingerprint_of(release));
    settle();
}

static void set_baseline(const char *from)
{
    assert_ok(APPLY(state, "{'time_ms': %ju, 'change_baseline': {'baseline': {'from_node': '%s'}}}",
                    (uintmax_t)now_ms, from));
}

static void configure(const char *key, const char *value)
{
    assert_ok(APPLY(state, "{'set_config': {'settings': {'%s': '%s'}}}", key, value));
    settle();
}

static void lift(int number)
{
    assert_ok(APPLY(
        state, "{'lift_hold': {'nodes': ['n%d'], 'hold': {'owner': 'drift', 'kind': 'drain'}}}",
        number));
    settle();
}

static const PB(Hold) *hold_on(int number)
{
    return lattice__node_hold_of(node(number), LATTICE__DRIFT_HOLD);
}

static int count_held(void)
{
    int count = 0;
    for (int i = 1; i <= node_count; i++)
        count += hold_on(i) != NULL;
    return count;
}

static const lattice_health_breaker *breaker(void)
{
    return lattice_health_get_breaker(healing.engine);
}

static PB(ConformanceReport) view(int number)
{
    OWNED(lattice__census_clear)
    struct lattice__census census = { &conforming, &arena, now_ms, true };
    lattice__census_take(&census);
    return lattice__conformance_details(&census, node(number), NULL, NULL);
}

#define assert_is(number, VALUE) \
    ck_assert_int_eq(view(number).conformity, PB_ENUM(CONFORMITY, VALUE))

static void grow_to(int count)
{
    while (node_count < count)
        assert_ok(APPLY(state, "{'register_node': {'name': 'n%d', 'incarnation': 'first'}}",
                        ++node_count));
}

static void set_up(void)
{
    now_ms = START_MS;
    node_count = 0;
    alert_count = 0;
    assert_ok(lattice_state_new(&(lattice_state_options){ sizeof(lattice_state_options), on_event },
                                &state, &last_error));
    grow_to(4);
    liveness = (struct lattice__liveness){ state, { count_and_propose }, UINT32_MAX, UINT32_MAX };
    assert_ok(lattice__liveness_open(&liveness, 0, &last_error));
    for (int i = 1; i <= 3; i++)
        assert_ok(lattice__liveness_on_heard(&liveness, name_of(i), 0, &last_error));
    lead();
    report(1, 4, OLD);
    command_count = 0;
}

static void tear_down(void)
{
    stop_leading();
    lattice__liveness_close(&liveness);
    lattice_state_free(state);
    lattice__arena_clear(&arena);
}

START_TEST(only_a_change_is_committed_even_if_it_is_undone_before_then)
{
    report(1, 4, OLD);
    change_leader();
    report(1, 4, OLD);
    ck_assert_uint_eq(command_count, 0);

    send_fingerprint(1, fingerprint_of(NEW));
    step();
    ck_assert(view(1).refreshing);
    report(1, 1, OLD);
    ck_assert_uint_eq(command_count, 2);
    ck_assert_str_eq(view(1).group, view(2).group);
}
END_TEST

START_TEST(a_silent_node_becomes_a_group_of_one_and_is_asked_again)
{
    advance(HOURS(6));
    report(2, 4, OLD);
    advance(HOURS(7) - 1);
    assert_is(1, NO_BASELINE);
    advance(1);
    assert_is(1, STALE);
    assert_is(2, NO_BASELINE);
    ck_assert_str_eq(view(1).group, "");
    ck_assert_ptr_nonnull(lattice__conforming_order(&conforming, "n1"));
    report(1, 1, OLD);
    ck_assert_str_eq(view(1).group, view(2).group);
}
END_TEST

START_TEST(a_node_with_a_long_period_has_two_of_them)
{
    PB(NodeFingerprint) *daily = fingerprint_of(OLD);
    daily->period_ms = HOURS(24);
    send_fingerprint(1, daily);
    advance(HOURS(48) - 1);
    assert_is(1, NO_BASELINE);
    advance(1);
    assert_is(1, STALE);
}
END_TEST

START_TEST(new_leaders_neither_hasten_staleness_nor_put_it_off)
{
    PB(NodeFingerprint) *aging = fingerprint_of(OLD);
    for (int hour = 1; hour <= 14; hour++) {
        advance(HOURS(1));
        change_leader();
        aging->age_ms = HOURS(hour);
        send_fingerprint(2, aging);
        report(3, 4, OLD);
        ck_assert(view(1).stale == (hour >= 13) && view(2).stale == (hour >= 13));
        ck_assert(!view(3).stale);
    }
    command_count = 0;
    change_leader();
    advance(LATTICE__FIRST_REPORT_MS - 1);
    report(3, 3, OLD);
    ck_assert_uint_eq(command_count, 0);
    advance(1);
    ck_assert(!view(3).stale && view(4).stale);
}
END_TEST

START_TEST(a_failed_or_malformed_fingerprint_is_stale_and_spoils_no_other)
{
    PB(NodeFingerprint) *bad = fingerprint_of(NEW);
    if (_i == 0)
        bad->hash = "";
    else if (_i == 1)
        bad->hash = "not a hash";
    else if (_i == 2)
        bad->components[bad->n_components++] = bad->components[0];
    else
        bad->components[0]->value = lattice__arena_format(&arena, "%257d", 0);
    bad->failure = "lctl exited with 1";
    set_baseline("n1");
    send_fingerprint(1, bad);
    report(2, 2, NEW);
    assert_is(1, STALE);
    assert_is(2, DRIFTED);
    assert_contains(view(1).failure, _i ? "malformed" : "lctl");
    report(1, 1, OLD);
    assert_is(1, CONFORMING);
    ck_assert_str_eq(view(1).failure, "");
}
END_TEST

START_TEST(a_refresh_stands_until_its_own_final_answer)
{
    ck_assert(!lattice__conforming_refresh(&conforming, "n4", now_ms));
    ck_assert(lattice__conforming_refresh(&conforming, "n1", now_ms));
    PB(HealingResult) result = PB_INIT(HEALING_RESULT), *results = &result;
    PB(HealingReport) message = PB_INIT(HEALING_REPORT);
    message.results = &results;
    message.n_results = 1;
    result.time_ms = now_ms;
    for (int answer = 0; answer < 3; answer++) {
        ck_assert(view(1).refreshing);
        result.id = answer ? lattice__conforming_order(&conforming, "n1")->id : 1;
        result.outcome =
            answer == 1 ? PB_ENUM(HEALING_OUTCOME, RUNNING) : PB_ENUM(HEALING_OUTCOME, SUCCEEDED);
        assert_ok(lattice__conforming_on_report(&conforming, "n1", &message, now_ms, &last_error));
    }
    ck_assert(!view(1).refreshing && !lattice__conforming_order(&conforming, "n1"));
}
END_TEST

START_TEST(without_a_baseline_the_minority_is_shown_and_nothing_is_done)
{
    report(1, 1, NEW);
    assert_is(1, OUTLIER);
    ck_assert_str_eq(view(1).summary, "gpu.driver is 550.2, not 550.1");
    ck_assert_str_eq(view(1).compared_to, "3 of the 4 cpu nodes");
    report(2, 2, NEW);
    assert_is(1, NO_BASELINE);
    assert_is(4, NO_BASELINE);
    report(3, 3, NEW);
    assert_is(4, OUTLIER);
    assert_ok(APPLY(state, "{'override_nodes': {'nodes': ['n4'], 'set': {'gpu_count': 4}}}"));
    assert_is(4, NO_BASELINE);
    advance(HOURS(100));
    ck_assert(count_held() == 0 && alert_count == 0);
}
END_TEST

START_TEST(a_lasting_drift_is_critical_once_and_its_node_waits_for_an_admin)
{
    set_baseline("n1");
    report(2, 3, NEW);
    advance(HOURS(24) - 1);
    report(3, 3, OLD);
    change_leader();
    ck_assert(count_held() == 0 && alert_count == 0);
    advance(1000);
    assert_is(2, OVERDUE);
    assert_contains(last_alert, "critical drift/n2 drifted for over ");
    assert_contains(last_alert, "gpu.driver is 550.2, not 550.1. It is held");
    ck_assert(count_held() == 1 && hold_on(2)->kind == PB_ENUM(HOLD_KIND, DRAIN));

    change_leader();
    report(2, 2, OLD);
    advance(HOURS(1));
    ck_assert(hold_on(2) && alert_count == 1 && breaker()->held_count == 1);
    assert_contains(view(2).advice, "undrain n2 --owner drift");
    lift(2);
    ck_assert_uint_eq(breaker()->held_count, 0);
}
END_TEST

START_TEST(an_admins_lift_stands_until_the_next_drift)
{
    set_baseline("n1");
    report(2, 2, NEW);
    advance(HOURS(24));
    lift(2);
    change_leader();
    advance(HOURS(100));
    ck_assert(!hold_on(2) && alert_count == 1);
    report(2, 2, OLD);
    report(2, 2, NEW);
    advance(HOURS(24));
    ck_assert(hold_on(2) && alert_count == 2);
}
END_TEST

START_TEST(a_leader_may_fail_after_any_command_of_a_measure)
{
    set_baseline("n1");
    report(2, 2, NEW);
    advance(HOURS(23));
    now_ms += HOURS(1);
    step();
    ck_assert_uint_eq(uncommitted_count, 4);
    commit((size_t)_i);
    change_leader();
    ck_assert(hold_on(2) && breaker()->held_count == 1);
}
END_TEST

START_TEST(the_breaker_bounds_a_drift_of_all_and_its_reset_replays_nothing)
{
    set_baseline("n1");
    report(1, 4, NEW);
    advance(HOURS(24));
    ck_assert(count_held() == 2 && alert_count == 4 && breaker()->is_tripped);
    assert_contains(last_alert, "not held, since the circuit breaker has tripped");
    assert_ok(lattice_health_reset_breaker(healing.engine, "ann", now_ms, &last_error));
    settle();
    change_leader();
    advance(HOURS(100));
    ck_assert(count_held() == 2 && alert_count == 4 && !breaker()->is_tripped);
}
END_TEST

START_TEST(the_timeout_follows_its_setting_and_a_dry_run_holds_nothing)
{
    configure("conformance.drift_remediation_timeout", "0s");
    set_baseline("n1");
    report(2, 2, NEW);
    advance(HOURS(100));
    assert_is(2, DRIFTED);
    configure("health.dry_run", "true");
    configure("conformance.drift_remediation_timeout", "1h");
    assert_contains(last_alert, "not held, since health.dry_run is set");
    ck_assert(!hold_on(2) && breaker()->held_count == 0);
}
END_TEST

START_TEST(a_node_that_was_drained_at_once_returns_by_itself_unless_overdue)
{
    set_baseline("n1");
    report(2, 2, NEW);
    for (int round = 0; round < 2; round++) {
        configure("conformance.drain_drifted", "false");
        ck_assert(!hold_on(2) && breaker()->held_count == 0);
        change_leader();
        configure("conformance.drain_drifted", "true");
        ck_assert_str_eq(hold_on(2)->reason, "drifted: gpu.driver is 550.2, not 550.1");
    }
    assert_ok(APPLY(
        state, "{'add_hold': {'nodes': ['n2'], 'hold': {'owner': 'operator', 'kind': 'drain'}}}"));
    change_leader();
    report(2, 2, OLD);
    ck_assert(!hold_on(2) && lattice__node_hold_of(node(2), "operator"));

    report(3, 3, NEW);
    advance(HOURS(24));
    report(3, 3, OLD);
    configure("conformance.drain_drifted", "false");
    ck_assert(hold_on(3) && breaker()->held_count == 1);
}
END_TEST

START_TEST(a_node_may_leave_with_its_report_unsaved)
{
    send_fingerprint(1, fingerprint_of(NEW));
    send_fingerprint(2, fingerprint_of(NEW));
    assert_ok(APPLY(
        state, "{'add_hold': {'nodes': ['n1'], 'hold': {'owner': 'operator', 'kind': 'drain'}}}"));
    assert_ok(APPLY(state, "{'remove_nodes': {'nodes': ['n1']}}"));
    report(1, 1, NEW);
    assert_is(2, OUTLIER);
    assert_ok(APPLY(state, "{'register_node': {'name': 'n1', 'incarnation': 'second'}}"));
    assert_is(1, UNKNOWN);
}
END_TEST

START_TEST(ten_thousand_nodes_take_a_few_commands)
{
    grow_to(10000);
    report(1, 9990, OLD);
    report(9991, 10000, NEW);
    ck_assert_uint_eq(command_count, 11);

    OWNED(lattice__census_clear) struct lattice__census census = { &conforming, &arena, now_ms };
    lattice__census_take(&census);
    size_t count;
    const PB(ConformanceGroup) *groups = lattice__conformance_groups(&census, &count);
    ck_assert_uint_eq(count, 2);
    ck_assert_str_eq(groups[0].nodes, "n[1-9990]");
    ck_assert_str_eq(groups[1].summary, "gpu.driver is 550.2, not 550.1");

    change_leader();
    report(1, 9990, OLD);
    ck_assert_uint_eq(command_count, 11);
    ck_assert_uint_eq(lattice__conforming_get_deadline_ms(&conforming), now_ms + HOURS(13));
    advance(HOURS(13));
    ck_assert(command_count == 21 && view(1).stale && view(10000).stale);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, only_a_change_is_committed_even_if_it_is_undone_before_then);
    tcase_add_test(tests, a_silent_node_becomes_a_group_of_one_and_is_asked_again);
    tcase_add_test(tests, a_node_with_a_long_period_has_two_of_them);
    tcase_add_test(tests, new_leaders_neither_hasten_staleness_nor_put_it_off);
    tcase_add_loop_test(tests, a_failed_or_malformed_fingerprint_is_stale_and_spoils_no_other, 0,
                        4);
    tcase_add_test(tests, a_refresh_stands_until_its_own_final_answer);
    tcase_add_test(tests, without_a_baseline_the_minority_is_shown_and_nothing_is_done);
    tcase_add_test(tests, a_lasting_drift_is_critical_once_and_its_node_waits_for_an_admin);
    tcase_add_test(tests, an_admins_lift_stands_until_the_next_drift);
    tcase_add_loop_test(tests, a_leader_may_fail_after_any_command_of_a_measure, 0, 5);
    tcase_add_test(tests, the_breaker_bounds_a_drift_of_all_and_its_reset_replays_nothing);
    tcase_add_test(tests, the_timeout_follows_its_setting_and_a_dry_run_holds_nothing);
    tcase_add_test(tests, a_node_that_was_drained_at_once_returns_by_itself_unless_overdue);
    tcase_add_test(tests, a_node_may_leave_with_its_report_unsaved);
    tcase_add_test(tests, ten_thousand_nodes_take_a_few_commands);
}
