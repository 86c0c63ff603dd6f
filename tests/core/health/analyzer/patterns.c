/* Each scenario runs twice: on one analyzer, and with a new leader after every event. */
#include <stdio.h>

#include "../../../support/test.h"
#include "core/health/analyzer/analyzer.h"
#include "core/health/event.h"

#define SECONDS(count) ((count)*UINT64_C(1000))
#define MINUTES(count) (60 * SECONDS(count))
#define HOURS(count) (60 * MINUTES(count))
#define PAIRS(...)                                            \
    .entities = (const lattice_health_pair[]){ __VA_ARGS__ }, \
    .entity_count =                                           \
        sizeof((const lattice_health_pair[]){ __VA_ARGS__ }) / sizeof(lattice_health_pair)
#define CODE(code) .codes = (const char *const[]){ code }, .code_count = 1
#define XID(code, fatal, ...) \
    ((lattice_health_event){  \
        .check = "SysLogsXIDError", CODE(code), .flags = (fatal), PAIRS(__VA_ARGS__) })
#define PORT(flag, card)                                      \
    ((lattice_health_event){ .check = "InfiniBandStateCheck", \
                             .flags = (flag),                 \
                             PAIRS({ "NIC", card }, { "NICPort", "1" }) })
#define GPU(address)   \
    {                  \
        "PCI", address \
    }
#define FATAL LATTICE_HEALTH_FATAL
#define HEALTHY LATTICE_HEALTH_HEALTHY

static const char *const nodes[] = { "a1", "a2", "a3", "a4", "b1", "b2" };
static struct lattice__analyzer *analyzer;
static struct lattice__findings found;
static struct lattice__buffer saved[ARRAY_LENGTH(nodes)];
static struct lattice__pattern site_pattern;
static uint64_t now_ms;
static bool changes_leader;

static void start(void)
{
    now_ms = HOURS(500000);
    changes_leader = false;
    site_pattern = (struct lattice__pattern){ 0 };
    assert_ok(lattice__analyzer_new(&analyzer, &last_error));
}

static void stop(void)
{
    lattice__analyzer_free(analyzer);
    lattice__findings_clear(&found);
    for (size_t i = 0; i < ARRAY_LENGTH(nodes); i++)
        lattice__buffer_clear(&saved[i]);
}

static void set_pattern(struct lattice__pattern pattern)
{
    site_pattern = pattern;
    assert_ok(lattice__analyzer_set_patterns(analyzer, &site_pattern, 1, &last_error));
}

/* Saves a node only when the analyzer asks for it. */
static void save(const char *node)
{
    for (size_t i = 0; i < ARRAY_LENGTH(nodes); i++) {
        if (strcmp(nodes[i], node) == 0) {
            lattice__buffer_truncate(&saved[i], 0);
            lattice__analyzer_save(analyzer, node, &saved[i]);
        }
    }
}

static void change_leader(void)
{
    lattice__analyzer_free(analyzer);
    assert_ok(lattice__analyzer_new(&analyzer, &last_error));
    if (site_pattern.name)
        set_pattern(site_pattern);
    for (size_t i = 0; i < ARRAY_LENGTH(nodes); i++)
        assert_ok(
            lattice__analyzer_load(analyzer, nodes[i], saved[i].data, saved[i].size, &last_error));
}

static lattice_status observe(const char *node, lattice_health_event given)
{
    given.size = sizeof(given);
    given.node = node;
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    lattice_health_event event;
    TRY(lattice__health_event_copy(&arena, &given, &event, &last_error));
    const struct lattice__cel_node facts = { node, *node == 'a' ? "rack-a" : "rack-b" };
    return lattice__analyzer_observe(analyzer, &event, &facts, now_ms, &found, &last_error);
}

static void report_on(const char *node, lattice_health_event event)
{
    size_t count = found.count;
    found.is_worth_saving = false;
    assert_ok(observe(node, event));
    if (found.is_worth_saving || found.count > count)
        save(node);
    if (changes_leader)
        change_leader();
}

static void pass(uint64_t ms)
{
    size_t count = found.count;
    now_ms += ms;
    assert_ok(lattice__analyzer_advance(analyzer, now_ms, &found, &last_error));
    ck_assert_uint_gt(lattice__analyzer_get_deadline_ms(analyzer), now_ms);
    for (size_t i = count; i < found.count; i++)
        save(found.events[i].node);
}

static void report_times(lattice_health_event event, int count, uint64_t gap_ms)
{
    while (count--) {
        pass(gap_ms);
        report_on("a1", event);
    }
}

/* Compares and clears what has been found, as in "a1 RackFault warns NONE;". */
#define assert_found(expected)                 \
    do {                                       \
        char summary_[512] = "";               \
        summarise(summary_, sizeof(summary_)); \
        ck_assert_str_eq(summary_, expected);  \
        lattice__findings_clear(&found);       \
    } while (0)

static void summarise(char *text, size_t capacity)
{
    for (size_t i = 0; i < found.count; i++) {
        const lattice_health_event *event = &found.events[i];
        snprintf(text + strlen(text), capacity - strlen(text), "%s %s %s %s;", event->node,
                 event->check,
                 event->flags & FATAL     ? "holds"
                 : event->flags & HEALTHY ? "ends"
                                          : "warns",
                 lattice_health_action_name(event->action));
    }
}

START_TEST(five_fatal_xids_of_one_gpu_in_a_day_hold_its_node)
{
    changes_leader = _i;
    report_times(XID("48", FATAL, GPU("3b")), 6, HOURS(7));
    report_times(XID("48", FATAL, GPU("5e")), 4, MINUTES(10));
    assert_found("");
    report_times(XID("62", FATAL, GPU("5e")), 1, MINUTES(10));
    ck_assert_str_eq(found.events[0].message, "PCI 5e: 5 times in 24 h. This GPU keeps failing.");
    ck_assert_str_eq(found.events[0].entities[0].value, "5e");
    assert_found("a1 RepeatedXIDErrorOnSameGPU holds CONTACT_SUPPORT;");
    report_times(XID("62", FATAL, GPU("5e")), 5, SECONDS(1));
    pass(HOURS(100));
    assert_found("");
    save("a1");
    ck_assert_uint_eq(saved[0].size, 0);
    ck_assert_uint_eq(lattice__analyzer_get_deadline_ms(analyzer), UINT64_MAX);
}
END_TEST

START_TEST(burst_or_lingering_fault_is_one_occurrence)
{
    changes_leader = _i;
    report_times(XID("48", FATAL, GPU("3b")), 40, SECONDS(50));
    report_times(XID("119", FATAL, GPU("5e")), 10, HOURS(2));
    assert_found("");
    for (int i = 0; i < 4; i++) {
        report_on("a1", (lattice_health_event){ .check = "SysLogsXIDError", .flags = HEALTHY });
        report_times(XID("119", FATAL, GPU("5e")), 1, MINUTES(30));
    }
    assert_found("a1 RepeatedXIDErrorOnSameGPU holds CONTACT_SUPPORT;");
}
END_TEST

START_TEST(mistakes_of_jobs_hold_nothing)
{
    changes_leader = _i;
    for (int i = 0; i < 20; i++) {
        pass(MINUTES(3) + 1);
        for (size_t node = 0; node < 3; node++)
            report_on(nodes[node], XID("45", 0, GPU("3b")));
    }
    report_times(XID("31", 0, GPU("3b")), 1, HOURS(1));
    report_times(XID("31", 0, GPU("5e")), 1, HOURS(1));
    report_times(XID("13", 0, GPU("3b"), { "GPC", "1" }, { "TPC", "2" }), 3, SECONDS(1));
    report_times(XID("13", 0, GPU("3b"), { "GPC", "1" }, { "TPC", "3" }), 1, HOURS(1));
    report_times(XID("13", 0, GPU("3b")), 2, HOURS(1));
    assert_found("");
    report_times(XID("31", 0, GPU("3b")), 3, HOURS(1));
    assert_found("a1 RepeatedXID31OnSameGPU warns RUN_DCGMEUD;");
    report_times(XID("13", 0, GPU("3b"), { "GPC", "1" }, { "TPC", "2" }), 1, HOURS(2));
    assert_found("a1 RepeatedXID13OnSameGPCAndTPC warns RUN_DCGMEUD;");
    pass(HOURS(23));
    ck_assert_str_eq(found.events[0].entities[0].value, "PCI 3b");
    assert_found("a1 RepeatedXID31OnSameGPU ends NONE;");
}
END_TEST

START_TEST(registers_of_xid_74_choose_the_finding)
{
    const char *bit_4 = "00000000000000000000000000010000",
               *bit_6 = "00000000000000000000000001000000";
    report_times(XID("74", FATAL, GPU("3b"), { "NVLINK", "1" }, { "REG0", bit_6 }), 2, HOURS(1));
    report_times(XID("74", FATAL, GPU("3b"), { "NVLINK", "1" }, { "REG0", bit_4 }), 1, HOURS(1));
    report_times(XID("74", FATAL, GPU("3b"), { "NVLINK", "2" }, { "REG0", bit_4 }), 1, HOURS(1));
    assert_found("");
    report_times(XID("74", FATAL, GPU("3b"), { "NVLINK", "2" }, { "REG0", bit_4 }), 1, HOURS(1));
    assert_found("a1 XID74Reg0ECCParityError holds CONTACT_SUPPORT;");
}
END_TEST

START_TEST(three_nic_troubles_in_an_hour_hold_the_node)
{
    changes_leader = _i;
    lattice_health_event driver = { .check = "SysLogsNICDriverError", CODE("netdev_watchdog") };
    lattice_health_event counter = PORT(0, "mlx5_0");
    counter.check = "InfiniBandDegradationCheck";
    lattice_health_event at_boot = { .check = "SysLogsNICDriverError", CODE("module_unplugged") };
    report_times(at_boot, 4, MINUTES(10));
    report_times(driver, 4, MINUTES(40));
    report_times(counter, 4, MINUTES(40));
    assert_found("");
    report_times(counter, 1, MINUTES(1));
    report_times(driver, 3, MINUTES(1));
    assert_found("a1 RepeatedNICDegradation holds CONTACT_SUPPORT;"
                 "a1 RepeatedNICDriverError holds CONTACT_SUPPORT;");
}
END_TEST

START_TEST(only_a_fault_that_clears_in_between_flaps)
{
    changes_leader = _i;
    for (int i = 0; i < 6; i++) {
        report_times(PORT(FATAL, "mlx5_0"), 1, MINUTES(4));
        report_times(PORT(HEALTHY, "mlx5_1"), 1, SECONDS(1));
    }
    assert_found("");
    for (int i = 0; i < 4; i++) {
        report_times(PORT(HEALTHY, "mlx5_0"), 1, SECONDS(1));
        report_times(PORT(FATAL, "mlx5_0"), 1, SECONDS(1));
    }
    assert_found("a1 FlappingFault holds CONTACT_SUPPORT;");
}
END_TEST

START_TEST(rising_rate_warns_until_it_levels)
{
    changes_leader = _i;
    lattice_health_event corrected = { .check = "SysLogsPCIeError",
                                       CODE("aer_corrected"),
                                       PAIRS(GPU("3b")) };
    report_times(corrected, 12, HOURS(4));
    report_times(corrected, 8, HOURS(1));
    assert_found("");
    report_times(corrected, 24, MINUTES(20));
    assert_found("a1 RisingErrorRate warns NONE;");
    report_times(corrected, 72, MINUTES(20));
    assert_found("a1 RisingErrorRate ends NONE;");
}
END_TEST

START_TEST(rack_gets_one_warning_on_a_node_that_has_the_fault)
{
    changes_leader = _i;
    report_on("a4", PORT(FATAL, "mlx5_0"));
    pass(MINUTES(20));
    report_on("a4", XID("79", FATAL, GPU("3b")));
    const char *const first[] = { "a1", "a1", "b1", "b2", "a2" };
    for (size_t i = 0; i < ARRAY_LENGTH(first); i++)
        report_on(first[i], PORT(FATAL, "mlx5_0"));
    assert_found("");
    report_on("a3", PORT(FATAL, "mlx5_3"));
    assert_contains(found.events[0].message, "on 3 nodes of rack-a within 5 min (a1, a2, a3)");
    assert_found("a3 RackFault warns NONE;");
    pass(MINUTES(4));
    report_on("a4", PORT(FATAL, "mlx5_0"));
    pass(MINUTES(4));
    assert_found("");
    pass(MINUTES(3));
    assert_found("a3 RackFault ends NONE;");
}
END_TEST

START_TEST(events_that_come_late_count_by_their_own_times)
{
    const int hours_ago[] = { 9, 3, 7, 7, 60, 5, 1 };
    lattice_health_event event = XID("48", FATAL, GPU("3b"));
    for (size_t i = 0; i < ARRAY_LENGTH(hours_ago); i++) {
        assert_found("");
        event.time_ms = now_ms - HOURS(hours_ago[i]);
        report_on("a1", event);
    }
    assert_found("a1 RepeatedXIDErrorOnSameGPU holds CONTACT_SUPPORT;");
}
END_TEST

START_TEST(forgotten_stored_and_own_events_do_not_count)
{
    lattice_health_event event = XID("31", 0, GPU("3b"));
    report_on("a1", event);
    lattice__analyzer_forget(analyzer, "a1");
    event.strategy = LATTICE_STRATEGY_STORE_ONLY;
    report_times(event, 3, HOURS(1));
    ck_assert(!found.is_worth_saving);
    event.strategy = LATTICE_STRATEGY_STORE_AND_ANALYSE;
    report_times(event, 1, HOURS(1));
    event.agent = LATTICE__ANALYZER_AGENT;
    report_times(event, 3, HOURS(1));
    assert_found("");
    event.agent = NULL;
    report_times(event, 1, HOURS(1));
    assert_found("a1 RepeatedXID31OnSameGPU warns RUN_DCGMEUD;");
}
END_TEST

START_TEST(site_adds_changes_and_switches_off_rules)
{
    changes_leader = _i;
    set_pattern((struct lattice__pattern){
        "Disks", "event.metadata.kind == 'io' || 'io' in event.errorCode", "DISK", "CUSTOM:swap",
        .window_ms = HOURS(1), .count = 2 });
    report_times((lattice_health_event){ .check = "Disk", CODE("io"), PAIRS({ "DISK", "sda" }) }, 2,
                 MINUTES(5));
    ck_assert_str_eq(found.events[0].custom_action, "swap");
    assert_found("a1 Disks holds CUSTOM;");
    report_on("a1", XID("31", 0, GPU("3b")));
    assert_contains(found.trouble, "pattern Disks: column 16: no such key");

    set_pattern(
        (struct lattice__pattern){ "RepeatedXID31OnSameGPU", .effect = LATTICE__PATTERN_OFF });
    report_times(XID("31", 0, GPU("3b")), 3, HOURS(1));
    set_pattern((struct lattice__pattern){ "RepeatedXID31OnSameGPU", .count = 3,
                                           .effect = LATTICE__PATTERN_HOLDS });
    report_times(XID("31", 0, GPU("3b")), 1, HOURS(1));
    assert_found("");
    report_times(XID("31", 0, GPU("3b")), 1, HOURS(1));
    assert_found("a1 RepeatedXID31OnSameGPU holds RUN_DCGMEUD;");
}
END_TEST

START_TEST(floods_are_bounded_and_displace_no_other_count)
{
    report_times(XID("48", FATAL, GPU("3b")), 4, MINUTES(10));
    size_t saves = 0;
    for (int i = 0; i < 100000; i++, now_ms++) {
        found.is_worth_saving = false;
        if (observe("a2", XID("95", FATAL, GPU("3b"))) != LATTICE_OK)
            ck_abort();
        saves += found.is_worth_saving;
    }
    ck_assert_uint_le(saves, 3);
    for (int i = 0; i < 1000; i++) {
        char code[200];
        snprintf(code, sizeof(code), "%0190d", i);
        report_on("a1", (lattice_health_event){ .check = "Noise", CODE(code), .flags = FATAL });
    }
    ck_assert_uint_lt(saved[0].size, 8192);
    assert_found("");
    report_times(XID("48", FATAL, GPU("3b")), 1, MINUTES(10));
    assert_found("a1 RepeatedXIDErrorOnSameGPU holds CONTACT_SUPPORT;");
}
END_TEST

START_TEST(damaged_bytes_are_refused_or_harmless)
{
    report_times(XID("31", 0, GPU("3b")), 2, HOURS(1));
    report_times(XID("48", FATAL, GPU("3b")), 2, HOURS(1));
    struct lattice__buffer *bytes = &saved[0];
    for (size_t size = 1; size < bytes->size; size++)
        assert_fails(lattice__analyzer_load(analyzer, "a1", bytes->data, size, &last_error),
                     LATTICE_ERR_INVALID, "damaged");
    assert_fails(lattice__analyzer_load(analyzer, "a1", "\x02", 1, &last_error),
                 LATTICE_ERR_INVALID, "newer");
    for (size_t bit = 0; bit < 8 * bytes->size; bit++) {
        ((unsigned char *)bytes->data)[bit / 8] ^= 1 << bit % 8;
        if (lattice__analyzer_load(analyzer, "a1", bytes->data, bytes->size, NULL) == LATTICE_OK) {
            assert_ok(observe("a1", XID("48", FATAL, GPU("3b"))));
            assert_ok(lattice__analyzer_advance(analyzer, now_ms + HOURS(99), &found, &last_error));
        }
        ((unsigned char *)bytes->data)[bit / 8] ^= 1 << bit % 8;
    }
}
END_TEST

START_TEST(event_given_again_after_lack_of_memory_counts_once)
{
    set_pattern((struct lattice__pattern){ "RepeatedXID31OnSameGPU",
                                           .effect = _i ? LATTICE__PATTERN_HOLDS : 0 });
    for (int round = 0; round < 2; round++) {
        bool has_failed = true;
        for (size_t successes = 0; has_failed; successes++) {
            lattice__analyzer_forget(analyzer, "a1");
            if (round)
                report_on("a1", XID("31", 0, GPU("3b")));
            pass(HOURS(1));
            fail_allocation_after(successes);
            lattice_status status = observe("a1", XID("31", 0, GPU("3b")));
            has_failed = allocation_failed();
            ck_assert_int_eq(status, has_failed ? LATTICE_ERR_NOMEM : LATTICE_OK);
            report_on("a1", XID("31", 0, GPU("3b")));
            ck_assert_uint_eq(found.count, round);
            lattice__findings_clear(&found);
        }
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, start, stop);
    tcase_add_loop_test(tests, five_fatal_xids_of_one_gpu_in_a_day_hold_its_node, 0, 2);
    tcase_add_loop_test(tests, burst_or_lingering_fault_is_one_occurrence, 0, 2);
    tcase_add_loop_test(tests, mistakes_of_jobs_hold_nothing, 0, 2);
    tcase_add_test(tests, registers_of_xid_74_choose_the_finding);
    tcase_add_loop_test(tests, three_nic_troubles_in_an_hour_hold_the_node, 0, 2);
    tcase_add_loop_test(tests, only_a_fault_that_clears_in_between_flaps, 0, 2);
    tcase_add_loop_test(tests, rising_rate_warns_until_it_levels, 0, 2);
    tcase_add_loop_test(tests, rack_gets_one_warning_on_a_node_that_has_the_fault, 0, 2);
    tcase_add_test(tests, events_that_come_late_count_by_their_own_times);
    tcase_add_test(tests, forgotten_stored_and_own_events_do_not_count);
    tcase_add_loop_test(tests, site_adds_changes_and_switches_off_rules, 0, 2);
    tcase_add_test(tests, floods_are_bounded_and_displace_no_other_count);
    tcase_add_test(tests, damaged_bytes_are_refused_or_harmless);
    tcase_add_loop_test(tests, event_given_again_after_lack_of_memory_counts_once, 0, 2);
}
