/* Thresholds, latches and resets; the settings; and the saved state. */
#include <stdio.h>

#include "fixture.h"

#define PORT "mlx5_0/ports/1"

static void count(const char *file, int value)
{
    char text[16];
    snprintf(text, sizeof(text), "%d", value);
    put(text, IB PORT "/%s", file);
}

static void set_up_card(void)
{
    add_card("mlx5_0", "0000:1a:00.0");
}

static const struct {
    const char *file, *fault;
    int above, seconds;
} defaults[] = {
    { "counters/link_downed", "link_downed fatal", 0, 1 },
    { "counters/excessive_buffer_overrun_errors", "excessive_buffer_overrun_errors fatal", 0, 1 },
    { "counters/local_link_integrity_errors", "local_link_integrity_errors fatal", 0, 1 },
    { "hw_counters/rnr_nak_retry_err", "rnr_nak_retry_err fatal", 0, 1 },
    { "counters/symbol_error", "symbol_error", 10, 1 },
    { "counters/link_error_recovery", "link_error_recovery", 5, 60 },
    { "counters/port_rcv_errors", "port_rcv_errors", 10, 1 },
    { "counters/port_xmit_discards", "port_xmit_discards", 100, 1 },
    { "hw_counters/local_ack_timeout_err", "local_ack_timeout_err", 1, 1 },
    { "hw_counters/roce_slow_restart", "roce_slow_restart", 10, 1 },
};

START_TEST(counter_latches_above_its_threshold_until_it_is_reset)
{
    const char *file = defaults[_i].file;
    count(file, 3);
    start(NULL);
    count(file, 3 + defaults[_i].above);
    poll_for(defaults[_i].seconds);
    count(file, 3 + 2 * defaults[_i].above + 1);
    poll_for(defaults[_i].seconds - 1);
    assert_faults("");
    poll_for(2);
    start(NULL);
    ck_assert_str_eq(open_faults() + strlen("mlx5_0/1 "), defaults[_i].fault);
    count(file, 0);
    poll_for(1);
    assert_faults("");
}
END_TEST

START_TEST(hourly_rate_is_judged_after_an_hour_across_restarts)
{
    start(NULL);
    for (int i = 1; i <= 13; i++) {
        count("counters/symbol_error", i * 10);
        poll_for(1);
    }
    pass_time(3585);
    start(NULL);
    assert_faults("");
    poll_for(1);
    assert_faults("mlx5_0/1 symbol_error_fatal fatal");
    assert_contains(take_events(), "symbol_error rose by 130 to 130 in 3600 s; the limit is 120");
}
END_TEST

START_TEST(errors_of_a_long_gap_are_not_those_of_one_second)
{
    start(NULL);
    pass_time(7200);
    count("counters/symbol_error", 200);
    count("hw_counters/rnr_nak_retry_err", 1);
    start(NULL);
    assert_faults("mlx5_0/1 rnr_nak_retry_err fatal");
}
END_TEST

START_TEST(nothing_but_its_own_reset_clears_a_counter_fault)
{
    start(NULL);
    take_down(PORT);
    count("counters/link_downed", 1);
    count("hw_counters/rnr_nak_retry_err", 1);
    poll_for(1);
    bring_up(PORT);
    count("hw_counters/rnr_nak_retry_err", 0);
    poll_for(1);
    move(IB "mlx5_0", "away");
    poll_for(3);
    move("away", IB "mlx5_0");
    start("counters: {link_downed: {above: 5}}");
    assert_faults("mlx5_0/1 link_downed fatal");
    ck_assert_int_eq(releases, 0);
}
END_TEST

static const char *const nonsense[] = { "N/A (no PMA)", "", "-1", "0x0",
                                        "99999999999999999999999" };

START_TEST(unreadable_counter_is_no_reset_and_no_rise)
{
    count("counters/link_downed", 7);
    start(NULL);
    count("hw_counters/rnr_nak_retry_err", 4);
    put(nonsense[_i], IB PORT "/counters/link_downed");
    poll_for(1);
    put(nonsense[_i], IB PORT "/hw_counters/rnr_nak_retry_err");
    poll_for(1);
    erase(IB PORT "/hw_counters");
    count("counters/link_downed", 7);
    poll_for(1);
    assert_faults("mlx5_0/1 rnr_nak_retry_err fatal");

    put(nonsense[_i], IB PORT "/counters/link_downed");
    poll_for(1);
    count("counters/link_downed", 8);
    poll_for(1);
    assert_faults("mlx5_0/1 link_downed fatal, mlx5_0/1 rnr_nak_retry_err fatal");
}
END_TEST

START_TEST(faults_follow_a_change_of_settings)
{
    count("hw_counters/out_of_buffer", 50);
    start("counters:\n"
          "  link_downed: {fatal: false}\n"
          "  starved: {file: hw_counters/out_of_buffer, above: 5, per: 2s, fatal: true}\n"
          "  typo: {file: hw_counters/out_of_bufer, above: 0}\n");
    assert_contains(take_events(),
                    "counted earlier: out_of_buffer 50; not on this port: out_of_bufer");
    count("hw_counters/out_of_buffer", 56);
    count("counters/link_downed", 1);
    count("hw_counters/rnr_nak_retry_err", 1);
    poll_for(2);
    assert_faults("mlx5_0/1 link_downed, mlx5_0/1 rnr_nak_retry_err fatal, mlx5_0/1 starved fatal");
    start("counters: {rnr_nak_retry_err: off}");
    assert_faults("mlx5_0/1 link_downed fatal");
}
END_TEST

static const struct {
    const char *settings, *message, *hint;
} mistakes[] = {
    { "perod: 1s", "nic.yaml:1: unknown key \"perod\"", "\"period\"" },
    { "period: 0s", "out of range", "10ms" },
    { "counters: [link_downed]", "expected keys with values", "" },
    { "counters:\n  link_down: off", "nic.yaml:2: link_down: no counter", "\"link_downed\"" },
    { "counters: {link_downed: 5}", "not a counter's setting", "above" },
    { "counters: {port_xmit_wait: on}", "no threshold", "above" },
    { "counters: {symbol_error: {above: -1}}", "not a whole number", "" },
    { "counters: {link_downed: {above: 255}}", "stops at 255", "lower" },
    { "counters: {x: {file: ../../x, above: 1}}", "not a port's", "hw_counters/" },
    { "counters: {x: {file: /etc/passwd, above: 1}}", "not a port's", "" },
    { "counters: {a b: {file: counters/x, above: 1}}", "cannot name a counter", "" },
    { "roles: {compte: [a]}", "unknown key", "\"compute\"" },
    { "ignore: mlx5_0, mlx5_1", "no name of a device", "[mlx5_2" },
    { "flaps: {drops: 17}", "out of range", "at most 16" },
};

START_TEST(mistake_in_the_settings_is_named)
{
    assert_fails(try_start(mistakes[_i].settings), LATTICE_ERR_INVALID, mistakes[_i].message);
    assert_contains(last_error.hint, mistakes[_i].hint);
}
END_TEST

START_TEST(quiet_ports_leave_the_saved_bytes_as_they_are)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer before = { 0 };
    OWNED(lattice__buffer_clear) struct lattice__buffer after = { 0 };
    start(NULL);
    save(&before);
    poll_for(40);
    start(NULL);
    save(&after);
    ck_assert_uint_eq(before.size, after.size);
    ck_assert_mem_eq(before.data, after.data, before.size);
}
END_TEST

START_TEST(damaged_state_is_refused_or_harmless)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer bytes = { 0 };
    start(NULL);
    take_down(PORT);
    poll_for(1);
    save(&bytes);
    for (size_t size = 0; size < bytes.size; size++)
        ck_assert_int_eq(restore(bytes.data, size), LATTICE_ERR_CORRUPT);
    restate();
    assert_faults("mlx5_0/1 LINK_DOWN fatal");

    for (size_t i = 0; i < bytes.size; i++) {
        bytes.data[i] ^= 0x41;
        if (restore(bytes.data, bytes.size) == LATTICE_OK)
            ck_assert_int_ne(try_poll(), LATTICE_ERR_NOMEM);
        bytes.data[i] ^= 0x41;
        restate();
    }
    bytes.data[strlen("lattice-nic")] = 2;
    assert_fails(restore(bytes.data, bytes.size), LATTICE_ERR_UNSUPPORTED, "format 2");
}
END_TEST

START_TEST(no_fault_is_lost_when_memory_runs_out)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer bytes = { 0 };
    start(NULL);
    save(&bytes);
    take_down(PORT);
    add_card("mlx5_1", "0000:3c:00.0");
    for (size_t successes = 0;; successes++) {
        fail_allocation_after(successes);
        lattice_status status = restore(bytes.data, bytes.size);
        if (status == LATTICE_OK)
            status = try_poll();
        if (!allocation_failed())
            break;
        ck_assert(status == LATTICE_OK || status == LATTICE_ERR_NOMEM);
    }
    assert_faults("mlx5_0/1 LINK_DOWN fatal");
}
END_TEST

static void act_at_random(uint64_t *seed, int slot_names[3])
{
    char from[64], to[64], port[64];
    int slot = (int)random_below(seed, 3);
    snprintf(port, sizeof(port), "mlx5_%d/ports/1", slot_names[slot]);
    snprintf(from, sizeof(from), IB "mlx5_%d", slot_names[slot]);
    switch (random_below(seed, 8)) {
    case 0:
        take_down(port);
        break;
    case 1:
        put("2: INIT", IB "%s/state", port);
        break;
    case 2:
        put((const char *[]){ "0", "1", "2", "N/A" }[random_below(seed, 4)],
            IB "%s/counters/link_downed", port);
        break;
    case 3:
        move(from, "away");
        poll_for((int)random_below(seed, 5));
        /* It comes back under the one name of four that is free. */
        slot_names[slot] = 0 + 1 + 2 + 3 - slot_names[0] - slot_names[1] - slot_names[2];
        snprintf(to, sizeof(to), IB "mlx5_%d", slot_names[slot]);
        move("away", to);
        break;
    case 4:
        random_below(seed, 3) ? start(NULL) : reboot();
        break;
    default:
        bring_up(port);
    }
}

START_TEST(receiver_always_holds_what_the_monitor_does)
{
    int slot_names[] = { 0, 1, 2 };
    uint64_t seed = (uint64_t)_i;
    add_card("mlx5_1", "0000:3c:00.0");
    add_card("mlx5_2", "0000:5e:00.0");
    start(NULL);
    for (int i = 0; i < 300; i++) {
        act_at_random(&seed, slot_names);
        poll_for(1);
        char received[2048];
        snprintf(received, sizeof(received), "%s", open_faults());
        restate();
        assert_faults(received);
        take_events();
    }
    for (int slot = 0; slot < 3; slot++) {
        char port[64];
        snprintf(port, sizeof(port), "mlx5_%d/ports/1", slot_names[slot]);
        bring_up(port);
    }
    reboot();
    assert_faults("");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up_machine, tear_down_machine);
    tcase_add_checked_fixture(tests, set_up_card, NULL);
    tcase_add_loop_test(tests, counter_latches_above_its_threshold_until_it_is_reset, 0,
                        ARRAY_LENGTH(defaults));
    tcase_add_loop_test(tests, unreadable_counter_is_no_reset_and_no_rise, 0,
                        ARRAY_LENGTH(nonsense));
    tcase_add_loop_test(tests, mistake_in_the_settings_is_named, 0, ARRAY_LENGTH(mistakes));
    tcase_add_loop_test(tests, receiver_always_holds_what_the_monitor_does, 0, 3);
    tcase_add_test(tests, hourly_rate_is_judged_after_an_hour_across_restarts);
    tcase_add_test(tests, errors_of_a_long_gap_are_not_those_of_one_second);
    tcase_add_test(tests, nothing_but_its_own_reset_clears_a_counter_fault);
    tcase_add_test(tests, faults_follow_a_change_of_settings);
    tcase_add_test(tests, quiet_ports_leave_the_saved_bytes_as_they_are);
    tcase_add_test(tests, damaged_state_is_refused_or_harmless);
    tcase_add_test(tests, no_fault_is_lost_when_memory_runs_out);
}
