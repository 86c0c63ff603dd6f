#include "service/agent/health/outbox.h"

#include <stdio.h>
#include <stdlib.h>

#include "../../support/test.h"

enum {
    SERIES = 7,
    WARNING = 0,
    FATAL = LATTICE_HEALTH_FATAL,
    HEALTHY = LATTICE_HEALTH_HEALTHY,
    GPU_COUNT = 8,
};

static struct lattice__event_outbox outbox;
static uint64_t now_ms;
static struct lattice__buffer disk;

/* What the leader has taken, which like the real one drops what it has had. */
static struct {
    uint64_t sequence, event_count, copy_count;
    bool is_faulty[GPU_COUNT];
    struct lattice__buffer trace;
} leader;

static void set_up(void)
{
    outbox = (struct lattice__event_outbox){ SERIES };
    now_ms = 1000;
    memset(&leader, 0, sizeof(leader));
}

static void tear_down(void)
{
    lattice__event_outbox_clear(&outbox);
    lattice__buffer_clear(&leader.trace);
    lattice__buffer_clear(&disk);
}

static lattice_status offer(uint32_t flags, uint64_t gpu)
{
    char name[32];
    snprintf(name, sizeof(name), "%u", (unsigned)gpu);
    lattice_health_event event = {
        .size = sizeof(event),
        .check = "Xid",
        .entities = &(lattice_health_pair){ "GPU", name },
        .entity_count = 1,
        .flags = flags,
    };
    return lattice__event_outbox_add(&outbox, &event, now_ms, &last_error);
}

static void add(uint32_t flags, uint64_t gpu)
{
    assert_ok(offer(flags, gpu));
}

static void acknowledge(void)
{
    PB(HealthAck) ack = PB_INIT(HEALTH_ACK);
    ack.series = leader.sequence ? SERIES : 0;
    ack.sequence = leader.sequence;
    lattice__event_outbox_on_ack(&outbox, &ack);
}

static void receive(const PB(NumberedEvent) *numbered)
{
    const PB(HealthEvent) *event = numbered->event;
    unsigned long gpu = strtoul(event->entities[0]->value, NULL, 10);
    if (numbered->sequence <= leader.sequence)
        return;
    leader.sequence = numbered->sequence;
    leader.event_count++;
    leader.copy_count += event->count;
    if (gpu < GPU_COUNT && (event->fatal || event->healthy))
        leader.is_faulty[gpu] = event->fatal;
    if (event->fatal || event->healthy)
        lattice__buffer_format(&leader.trace, "%s%lu*%u ", event->fatal ? "F" : "H", gpu,
                               (unsigned)event->count);
}

/* Says how many were sent. */
static size_t send_what_is_due(bool is_lost)
{
    size_t count = 0;
    while (lattice__event_outbox_get_due_ms(&outbox) <= now_ms) {
        OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
        PB(HealingReport) report = PB_INIT(HEALING_REPORT);
        lattice__event_outbox_take(&outbox, now_ms, &arena, &report);
        for (size_t i = 0; !is_lost && i < report.n_events; i++)
            receive(report.events[i]);
        count += report.n_events;
    }
    return count;
}

static void deliver_all(void)
{
    now_ms += LATTICE__REPEAT_GAP_MS;
    do
        acknowledge();
    while (send_what_is_due(false));
    ck_assert_uint_eq(lattice__event_outbox_get_committed_ticket(&outbox), outbox.added_count);
}

static void save(void)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(StoredEvents) stored = lattice__event_outbox_save(&outbox, &arena);
    lattice__buffer_truncate(&disk, 0);
    lattice__message_pack(&stored, &disk);
}

/* With a clock that is no help in numbering. */
static void restart(void)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(StoredEvents) *stored;
    lattice__event_outbox_clear(&outbox);
    outbox = (struct lattice__event_outbox){ SERIES };
    if (!disk.size)
        return;
    assert_ok(lattice__message_unpack(&arena, PB_TYPE(stored_events), disk.data, disk.size, &stored,
                                      &last_error));
    assert_ok(lattice__event_outbox_restore(&outbox, stored, &last_error));
}

START_TEST(a_hundred_thousand_copies_are_a_few_events_and_delay_no_other_fault)
{
    acknowledge();
    for (int i = 0; i < 100000; i++) {
        now_ms += i % 100 == 99;
        add(FATAL, 0);
        if (i == 54321) {
            add(FATAL, 1);
            send_what_is_due(false);
            ck_assert(leader.is_faulty[1]);
            acknowledge();
        }
        if (send_what_is_due(false))
            acknowledge();
        if (!leader.is_faulty[0] || outbox.shelves[LATTICE__SHELF_FATAL].count > 1)
            ck_abort_msg("copy %d was late, or took room", i);
    }
    deliver_all();
    ck_assert_uint_eq(leader.copy_count, 100001);
    ck_assert_uint_le(leader.event_count, 8);
}
END_TEST

START_TEST(a_fault_that_comes_back_is_news_and_is_not_merged_past_its_end)
{
    for (int i = 0; i < 3; i++)
        add(FATAL, 0);
    add(HEALTHY, 0);
    add(FATAL, 0);
    add(FATAL, 0);
    acknowledge();
    send_what_is_due(false);
    ck_assert_str_eq(leader.trace.data, "F0*3 H0*1 F0*2 ");
}
END_TEST

START_TEST(repeats_that_are_far_apart_keep_their_times)
{
    add(FATAL, 0);
    now_ms += LATTICE__MERGE_SPAN_MS;
    add(FATAL, 0);
    deliver_all();
    ck_assert_str_eq(leader.trace.data, "F0*1 F0*1 ");
}
END_TEST

START_TEST(warnings_displace_neither_a_fault_nor_its_end)
{
    add(FATAL, 0);
    for (uint64_t i = 0; i < 3000; i++) {
        add(WARNING, 100 + i);
        if (i == 1500)
            add(HEALTHY, 0);
    }
    add(FATAL, 1);
    ck_assert_uint_eq(outbox.dropped_count, 3000 - LATTICE__SHELF_EVENTS);
    deliver_all();
    ck_assert_str_eq(leader.trace.data, "F0*1 H0*1 F1*1 ");
}
END_TEST

START_TEST(endless_flapping_keeps_the_last_word_and_the_other_faults)
{
    add(FATAL, 1);
    for (int i = 0; i < 2000; i++) {
        add(FATAL, 0);
        add(HEALTHY, 0);
    }
    add(FATAL, 2);
    deliver_all();
    ck_assert(!leader.is_faulty[0] && leader.is_faulty[1] && leader.is_faulty[2]);
    ck_assert_uint_eq(leader.event_count, 2 * (size_t)LATTICE__SHELF_EVENTS);
}
END_TEST

START_TEST(when_only_distinct_faults_are_left_the_next_has_to_wait)
{
    for (uint64_t i = 0; i < LATTICE__SHELF_EVENTS; i++)
        add(FATAL, i);
    assert_fails(offer(FATAL, 9999), LATTICE_ERR_LIMIT, "fatal events");
    add(HEALTHY, 3);
    add(FATAL, 3);
    deliver_all();
    ck_assert(leader.is_faulty[3]);
    add(FATAL, 9999);
}
END_TEST

START_TEST(large_events_are_bounded_by_their_bytes)
{
    char text[LATTICE__LONGEST_EVENT_NAME];
    lattice_health_pair pairs[LATTICE__MOST_EVENT_ITEMS];
    for (size_t i = 0; i < ARRAY_LENGTH(pairs); i++)
        pairs[i] = (lattice_health_pair){ text, text };
    for (int i = 0; i < 100; i++) {
        snprintf(text, sizeof(text), "%0250d", i);
        lattice_health_event event = { sizeof(event), .check = text, .metadata = pairs,
                                       .metadata_count = ARRAY_LENGTH(pairs) };
        assert_ok(lattice__event_outbox_add(&outbox, &event, now_ms, &last_error));
    }
    save();
    ck_assert(disk.size > LATTICE__SHELF_BYTES / 2 && disk.size <= LATTICE__SHELF_BYTES);
}
END_TEST

START_TEST(a_leader_that_is_behind_gets_no_more_warnings_but_any_fault)
{
    acknowledge();
    for (uint64_t i = 0; i < 200; i++)
        add(WARNING, 100 + i);
    ck_assert_uint_eq(send_what_is_due(false), LATTICE__OUTBOX_WINDOW);
    ck_assert_uint_eq(lattice__event_outbox_get_sent_ticket(&outbox), LATTICE__OUTBOX_WINDOW);
    add(FATAL, 0);
    send_what_is_due(false);
    ck_assert(leader.is_faulty[0] && leader.event_count == 201);
}
END_TEST

START_TEST(numbers_that_a_crash_has_lost_do_not_make_new_events_look_old)
{
    if (_i)
        save();
    for (uint64_t gpu = 0; gpu < 3; gpu++) {
        add(FATAL, gpu);
        add(WARNING, gpu);
        deliver_all();
        restart();
    }
    ck_assert_str_eq(leader.trace.data, "F0*1 F1*1 F2*1 ");
}
END_TEST

START_TEST(only_a_fault_that_is_news_to_the_leader_stands_in_a_jobs_way)
{
    add(WARNING, 0);
    add(FATAL | LATTICE_HEALTH_SKIP_HOLD, 0);
    ck_assert_ptr_null(lattice__event_outbox_find_fault(&outbox));
    add(FATAL, 1);
    add(HEALTHY, 2);
    ck_assert_str_eq(lattice__event_outbox_find_fault(&outbox)->entities[0].value, "1");
    add(HEALTHY, 1);
    ck_assert_ptr_null(lattice__event_outbox_find_fault(&outbox));
    add(FATAL, 1);
    ck_assert_ptr_nonnull(lattice__event_outbox_find_fault(&outbox));
    deliver_all();
    add(FATAL, 1);
    ck_assert_ptr_null(lattice__event_outbox_find_fault(&outbox));
}
END_TEST

START_TEST(through_any_outages_and_restarts_each_copy_arrives_once_and_the_last_word_stands)
{
    static const uint32_t kinds[] = { WARNING, FATAL, FATAL, HEALTHY };
    uint64_t seed = (uint64_t)_i + 1, copy_count = 0;
    bool is_faulty[GPU_COUNT] = { false };
    for (int turn = 0; turn < 2000; turn++) {
        uint64_t choice = random_below(&seed, 40), gpu = random_below(&seed, GPU_COUNT);
        uint32_t flags = kinds[random_below(&seed, ARRAY_LENGTH(kinds))];
        now_ms += random_below(&seed, 100);
        if (choice == 0) {
            save();
            send_what_is_due(false);
            restart();
        } else if (choice < 3) {
            send_what_is_due(true);
            lattice__event_outbox_on_disconnected(&outbox);
        } else if (choice < 7) {
            acknowledge();
        } else if (choice < 15) {
            send_what_is_due(false);
        } else {
            add(flags, gpu);
            copy_count++;
            is_faulty[gpu] = flags == WARNING ? is_faulty[gpu] : flags == FATAL;
        }
    }
    deliver_all();
    ck_assert_uint_eq(leader.copy_count, copy_count);
    ck_assert_mem_eq(leader.is_faulty, is_faulty, sizeof(is_faulty));
}
END_TEST

START_TEST(lack_of_memory_changes_nothing)
{
    add(FATAL, 0);
    for (size_t successes = 0;; successes++) {
        fail_allocation_after(successes);
        lattice_status status = offer(FATAL, 0);
        if (!allocation_failed())
            break;
        ck_assert_int_eq(status, LATTICE_ERR_NOMEM);
    }
    deliver_all();
    ck_assert_str_eq(leader.trace.data, "F0*2 ");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_hundred_thousand_copies_are_a_few_events_and_delay_no_other_fault);
    tcase_add_test(tests, a_fault_that_comes_back_is_news_and_is_not_merged_past_its_end);
    tcase_add_test(tests, repeats_that_are_far_apart_keep_their_times);
    tcase_add_test(tests, warnings_displace_neither_a_fault_nor_its_end);
    tcase_add_test(tests, endless_flapping_keeps_the_last_word_and_the_other_faults);
    tcase_add_test(tests, when_only_distinct_faults_are_left_the_next_has_to_wait);
    tcase_add_test(tests, large_events_are_bounded_by_their_bytes);
    tcase_add_test(tests, a_leader_that_is_behind_gets_no_more_warnings_but_any_fault);
    tcase_add_loop_test(tests, numbers_that_a_crash_has_lost_do_not_make_new_events_look_old, 0, 2);
    tcase_add_test(tests, only_a_fault_that_is_news_to_the_leader_stands_in_a_jobs_way);
    tcase_add_loop_test(
        tests, through_any_outages_and_restarts_each_copy_arrives_once_and_the_last_word_stands, 0,
        10);
    tcase_add_test(tests, lack_of_memory_changes_nothing);
}
