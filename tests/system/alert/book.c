#include "../../core/state/fixture.h"

#include <stdio.h>

#include "core/alert/digest.h"
#include "core/alert/news.h"
#include "core/alert/payload.h"
#include "core/message/json.h"

enum {
    WAIT_MS = 10,
    INTERVAL_MS = 60,
};

static struct lattice__alert_route route;
static struct lattice__alert_rules rules;
static struct lattice__alert_book book;
static struct lattice__alert_batch batch;
static struct lattice__arena arena;
static uint64_t now_ms;

static void set_up(void)
{
    route = (struct lattice__alert_route){ LATTICE_HEALTH_WARNING, UINT32_MAX };
    rules = (struct lattice__alert_rules){ { &route, 1 }, WAIT_MS, INTERVAL_MS };
    book = (struct lattice__alert_book){ &rules };
    now_ms = 1000;
}

static void tear_down(void)
{
    lattice__book_clear(&book);
    lattice__arena_clear(&arena);
}

static void raise_on(int node, lattice_health_severity severity, const char *text)
{
    PB(Alert) alert = PB_INIT(ALERT);
    alert.node = lattice__arena_format(&arena, "n%d", node);
    alert.key = lattice__arena_format(&arena, "hold/n%d", node);
    alert.kind = "hold";
    alert.severity = severity;
    alert.text = (char *)text;
    alert.lasts = true;
    alert.start_ms = now_ms;
    lattice__book_raise(&book, &alert, now_ms);
}

static void hold(int node)
{
    raise_on(node, LATTICE_HEALTH_CRITICAL, "broken");
}

static void resolve(int node)
{
    lattice__book_resolve(&book, lattice__arena_format(&arena, "hold/n%d", node), "mended", now_ms,
                          now_ms);
}

static bool take_after(uint64_t ms)
{
    now_ms += ms;
    lattice__book_seal(&book, now_ms, now_ms);
    bool is_taken = lattice__book_take(&book, &arena, &batch);
    batch.time_ms = now_ms;
    return is_taken;
}

/* The lines of the message that is due by then, which is delivered. */
static const char *sent_after(uint64_t ms)
{
    if (!take_after(ms))
        return "";
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    struct lattice__digest digest = lattice__digest_of(&arena, "c", &batch);
    lattice__digest_write(&digest, 400, lattice__buffer_append_text, &text);
    lattice__book_settle(&book, LATTICE__DELIVERED, now_ms);
    return lattice__arena_strdup(&arena, text.data);
}

static const char *payload_after(uint64_t ms, lattice__payload_fn *write)
{
    ck_assert(take_after(ms));
    OWNED(lattice__buffer_clear) struct lattice__buffer body = { 0 };
    write(&(struct lattice__payload){ "c", &batch, "KEY", rules.repeat_ms }, &body);
    lattice__book_settle(&book, LATTICE__DELIVERED, now_ms);
    OWNED(json_decref) json_t *parsed = body.size ? json_loads(body.data, 0, NULL) : NULL;
    ck_assert(parsed || !body.size);
    return body.size ? lattice__arena_strdup(&arena, body.data) : "";
}

static void change_leader(void)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer bytes = { 0 };
    lattice__book_save(&book, &bytes);
    ck_assert_uint_le(bytes.size, LATTICE__MOST_CURSOR_BYTES);
    lattice__book_clear(&book);
    assert_ok(lattice__book_restore(
        &book, (ProtobufCBinaryData){ bytes.size, (uint8_t *)bytes.data }, now_ms, &last_error));
}

START_TEST(five_hundred_nodes_that_fail_at_once_make_two_messages)
{
    for (int node = 300; node > 0; node--)
        hold(node);
    ck_assert_str_eq(sent_after(WAIT_MS - 1), "");
    ck_assert_str_eq(sent_after(1), "critical (hold) n[1-300]: broken\n");
    for (int node = 1; node <= 500; node++)
        hold(node);
    ck_assert_str_eq(sent_after(INTERVAL_MS - 1), "");
    ck_assert_str_eq(sent_after(1), "critical (hold) n[301-500]: broken\n");
    ck_assert_str_eq(sent_after(1000), "");
}
END_TEST

START_TEST(an_alert_is_told_again_only_when_it_grows_worse_or_ends)
{
    raise_on(1, LATTICE_HEALTH_INFO, "below the route");
    resolve(1);
    ck_assert_str_eq(sent_after(1000), "");
    raise_on(1, LATTICE_HEALTH_WARNING, "warm");
    ck_assert_str_eq(sent_after(1000), "warning (hold) n1: warm\n");
    raise_on(1, LATTICE_HEALTH_WARNING, "still warm");
    ck_assert_str_eq(sent_after(1000), "");
    hold(1);
    ck_assert_str_eq(sent_after(1000), "critical (hold) n1: broken\n");
    resolve(1);
    ck_assert_str_eq(sent_after(1000), "resolved (hold) n1: broken -> mended\n");
    ck_assert_uint_eq(book.by_key.count, 0);
}
END_TEST

START_TEST(a_receiver_that_wants_no_endings_still_hears_of_a_short_fault)
{
    rules.omits_resolved = true;
    hold(1);
    hold(2);
    resolve(2);
    assert_contains(sent_after(1000), "resolved (hold) n2");
    resolve(1);
    ck_assert_str_eq(sent_after(1000), "");
}
END_TEST

START_TEST(what_changes_on_the_way_or_fails_to_arrive_is_sent_afterwards)
{
    hold(1);
    hold(2);
    ck_assert(take_after(WAIT_MS));
    lattice__book_settle(&book, LATTICE__UNDELIVERED, now_ms);
    ck_assert(take_after(0));
    change_leader();
    ck_assert(take_after(0));
    ck_assert_uint_eq(batch.count, 2);
    resolve(1);
    lattice__book_settle(&book, LATTICE__DELIVERED, now_ms);
    ck_assert_str_eq(sent_after(1000), "resolved (hold) n1: broken -> mended\n");
}
END_TEST

START_TEST(a_refusal_blocks_nothing_and_is_owned_up_to_once)
{
    hold(1);
    ck_assert(take_after(WAIT_MS));
    lattice__book_settle(&book, LATTICE__REFUSED, now_ms);
    ck_assert_str_eq(sent_after(1000), "");
    hold(2);
    assert_contains(sent_after(1000), "refused: 1. See `lattice alerts list`.\ncritical (hold) n2");
    hold(3);
    ck_assert_str_eq(sent_after(1000), "critical (hold) n3: broken\n");
}
END_TEST

START_TEST(a_flood_drops_the_least_grave_and_still_fits_in_a_cursor)
{
    char text[2000], ending[200];
    snprintf(text, sizeof(text), "%*s", (int)sizeof(text) - 1, "long");
    snprintf(ending, sizeof(ending), "%*s", (int)sizeof(ending) - 1, "long");
    hold(1);
    for (int node = 2; node <= 3000; node++)
        raise_on(node, LATTICE_HEALTH_WARNING, text);
    ck_assert(lattice__book_get_firing(&book, "hold/n1"));
    ck_assert(!lattice__book_get_firing(&book, "hold/n2"));
    ck_assert_uint_eq(book.dropped + book.by_key.count, 3000);
    for (int node = 2; node <= 3000; node++)
        lattice__book_resolve(&book, lattice__arena_format(&arena, "hold/n%d", node), ending,
                              UINT64_MAX, now_ms);
    uint64_t dropped = book.dropped;
    ck_assert(take_after(UINT64_C(1) << 42));
    change_leader();
    assert_contains(sent_after(0), "critical (hold) n1: broken\nAnd ");
    ck_assert_uint_eq(batch.lost, dropped);
}
END_TEST

START_TEST(pagerduty_has_an_incident_for_each_round_which_ends_with_its_last_alert)
{
    rules.goes_by_batch = true;
    hold(1);
    hold(2);
    assert_contains(payload_after(1000, lattice__pagerduty_payload),
                    "\"trigger\",\"dedup_key\":\"lattice/c/2000\"");
    hold(3);
    resolve(1);
    assert_contains(payload_after(1000, lattice__pagerduty_payload),
                    "\"trigger\",\"dedup_key\":\"lattice/c/3000\"");
    ck_assert_str_eq(payload_after(0, lattice__pagerduty_payload), "");
    change_leader();
    resolve(2);
    ck_assert_str_eq(
        payload_after(1000, lattice__pagerduty_payload),
        "{\"routing_key\":\"KEY\",\"event_action\":\"resolve\",\"dedup_key\":\"lattice/c/2000\"}");
    ck_assert(!take_after(1000));
}
END_TEST

START_TEST(alertmanager_hears_again_of_what_fires_and_for_a_while_of_what_ended)
{
    rules.repeat_ms = 1000;
    rules.linger_ms = 1500;
    hold(1);
    assert_contains(payload_after(1000, lattice__alertmanager_payload),
                    "\"startsAt\":\"1970-01-01T00:00:01.000Z\","
                    "\"endsAt\":\"1970-01-01T00:00:12.000Z\"");
    book.is_changed = false;
    ck_assert(!take_after(999));
    assert_contains(payload_after(1, lattice__alertmanager_payload), "00:00:13.000Z");
    ck_assert(!book.is_changed);
    change_leader();
    ck_assert_str_eq(sent_after(0), "critical (hold) n1: broken\n");
    resolve(1);
    assert_contains(sent_after(WAIT_MS), "resolved");
    assert_contains(payload_after(1000, lattice__alertmanager_payload), "00:00:03.000Z");
    ck_assert(!take_after(1000));
    ck_assert_uint_eq(book.by_key.count, 0);
}
END_TEST

START_TEST(slack_gets_no_markup_and_no_more_than_a_section_holds)
{
    raise_on(1, LATTICE_HEALTH_CRITICAL, "<!channel> \"a\" & b\n\xff");
    for (int node = 2; node < 200; node++)
        raise_on(node, LATTICE_HEALTH_WARNING,
                 lattice__arena_format(&arena, "%d &&&&&&&&&&&&&&&&&&", node));
    OWNED(json_decref)
    json_t *message = json_loads(payload_after(1000, lattice__slack_payload), 0, NULL);
    const char *title, *type, *text;
    ck_assert_int_eq(json_unpack(message, "{s:s s:[{} {s:{s:s s:s}}]}", "text", &title, "blocks",
                                 "text", "type", &type, "text", &text),
                     0);
    ck_assert_str_eq(title, "[c] 1 critical, 198 warning: hold on n[1-199]");
    ck_assert_str_eq(type, "plain_text");
    assert_contains(text, "n1: &lt;!channel&gt; \"a\" &amp; b??\n");
    assert_contains(text, " more; see");
    ck_assert_uint_le(strlen(text), 3000);
}
END_TEST

static lattice_state *state;

static struct lattice__news news(void)
{
    return (struct lattice__news){ &book, state, now_ms, now_ms };
}

static void read_ledger(void)
{
    lattice_ledger_entry entry;
    for (uint64_t number; lattice_state_get_entries(state, &entry, 1);
         lattice_state_drop_entries(state, number + 1)) {
        PB(LedgerRecord) *record;
        number = lattice_state_get_first_kept(state);
        assert_ok(lattice__record_unpack(&arena, entry.data, entry.size, &record, &last_error));
        lattice__news_of_record(news(), number, record);
    }
}

START_TEST(quarantines_patterns_and_drift_come_from_the_ledger)
{
    state = state_with_nodes(1);
    state->keeps_entries = true;
    register_cards(state, "n1", "A", "B");
    believe(state, "A", "Quarantined", 1, 2);
    believe(state, "B", "Quarantined", 1, 2);
    assert_ok(
        APPLY(state, "{'update_trust': {'events': {'action': 'TrustPattern', 'text': 'p'}}}"));
    assert_ok(APPLY(state, "{'update_health': {'entries': {'action': 'NodeDrifted', 'node': 'n1', "
                           "'severity': 'warning', 'key': 'drift/n1', 'text': 'd'}}}"));
    read_ledger();
    ck_assert_str_eq(sent_after(1000), "critical (pattern) p\n"
                                       "critical (quarantine) it is Quarantined\n"
                                       "warning (drift) n1: d\n");
    believe(state, "A", "Healthy", 0, 3);
    believe(state, "B", "Condemned", 1, 3);
    read_ledger();
    ck_assert_str_eq(sent_after(1000),
                     "critical (quarantine) it is Condemned\n"
                     "resolved (quarantine) it is Quarantined -> the GPU is back in service\n");

    lattice__book_clear(&book);
    lattice__news_of_standing(news());
    assert_contains(sent_after(1000), "n1: GPU n1:1 is out of service");
    register_cards(state, "n1", "A", "C");
    lattice__news_of_departures(news());
    assert_contains(sent_after(1000), "the GPU has left the cluster");
    lattice_state_free(state);
}
END_TEST

START_TEST(a_node_is_down_until_it_is_back_or_removed)
{
    state = state_with_nodes(2);
    assert_ok(APPLY(state, "{'add_hold': {'nodes': 'n2', 'hold': {'owner': 'operator', 'kind': "
                           "'drain'}}}"));
    LIST_FOR_EACH (node, &state->records->nodes, struct lattice__node, link) {
        assert_ok(APPLY(state, "{'set_liveness': {'node': '%s', 'state': 'Down'}}", node->name));
        lattice__news_of_node(news(), node);
    }
    ck_assert_str_eq(sent_after(1000), "critical (down) n1: Down: its agent is silent\n"
                                       "warning (down) n2: Down while an operator holds it\n");
    assert_ok(APPLY(state, "{'register_node': {'name': 'n1'}}"));
    assert_ok(APPLY(state, "{'remove_nodes': {'nodes': 'n2'}}"));
    lattice__news_of_node(news(), lattice__state_node(state, "n1"));
    lattice__news_of_departures(news());
    const char *sent = sent_after(1000);
    assert_contains(sent, "silent -> it is back");
    assert_contains(sent, "holds it -> the node was removed");
    lattice_state_free(state);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, five_hundred_nodes_that_fail_at_once_make_two_messages);
    tcase_add_test(tests, an_alert_is_told_again_only_when_it_grows_worse_or_ends);
    tcase_add_test(tests, a_receiver_that_wants_no_endings_still_hears_of_a_short_fault);
    tcase_add_test(tests, what_changes_on_the_way_or_fails_to_arrive_is_sent_afterwards);
    tcase_add_test(tests, a_refusal_blocks_nothing_and_is_owned_up_to_once);
    tcase_add_test(tests, a_flood_drops_the_least_grave_and_still_fits_in_a_cursor);
    tcase_add_test(tests, pagerduty_has_an_incident_for_each_round_which_ends_with_its_last_alert);
    tcase_add_test(tests, alertmanager_hears_again_of_what_fires_and_for_a_while_of_what_ended);
    tcase_add_test(tests, slack_gets_no_markup_and_no_more_than_a_section_holds);
    tcase_add_test(tests, quarantines_patterns_and_drift_come_from_the_ledger);
    tcase_add_test(tests, a_node_is_down_until_it_is_back_or_removed);
}
