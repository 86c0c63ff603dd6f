/* Links, devices that vanish, and reboots. */
#include "fixture.h"

#define PORT "mlx5_0/ports/1"

static void add_two_port_cards(void)
{
    add_card("mlx5_0", "0000:1a:00.0");
    add_card("mlx5_1", "0000:1a:00.1");
    add_card("mlx5_2", "0000:3c:00.0");
    add_card("mlx5_3", "0000:3c:00.1");
}

START_TEST(lone_port_is_fatal_only_once_it_has_been_up)
{
    add_card("mlx5_0", NULL);
    take_down(PORT);
    start(NULL);
    put("900", IB PORT "/counters/symbol_error");
    poll_for(5);
    start(NULL);
    reboot();
    assert_faults("mlx5_0/1 LINK_NEVER_UP");
    bring_up(PORT);
    put("1", IB PORT "/counters/link_downed");
    poll_for(1);
    assert_faults("");
    take_down(PORT);
    start(NULL);
    assert_faults("mlx5_0/1 LINK_DOWN fatal");
}
END_TEST

static const struct {
    const char *state, *phys, *faults;
} states[] = {
    { "1: DOWN", "2: Polling", "mlx5_0/1 LINK_DOWN fatal" },
    { "1: DOWN", "", "mlx5_0/1 LINK_DOWN fatal" },
    { "4: ACTIVE", "3: Disabled", "mlx5_0/1 LINK_DOWN fatal" },
    { "2: INIT", "5: LinkUp", "mlx5_0/1 LINK_NOT_ACTIVE" },
    { "3: ARMED", "5: LinkUp", "mlx5_0/1 LINK_NOT_ACTIVE" },
    { "4: ACTIVE", "6: LinkErrorRecovery", "mlx5_0/1 LINK_NOT_ACTIVE" },
    { "4: ACTIVE", "0: <unknown>", "" },
    { "", "5: LinkUp", "mlx5_0/1 LINK_UNREADABLE" },
    { "\033[2J\xff", "9", "mlx5_0/1 LINK_UNREADABLE" },
};

START_TEST(each_state_has_its_verdict_once)
{
    add_card("mlx5_0", NULL);
    start(NULL);
    put(states[_i].state, IB PORT "/state");
    put(states[_i].phys, IB PORT "/phys_state");
    poll_for(3);
    assert_faults(states[_i].faults);
    ck_assert_ptr_null(strchr(take_events(), '\033'));
    poll_for(3);
    start(NULL);
    ck_assert_str_eq(take_events(), "");
    bring_up(PORT);
    poll_for(1);
    assert_faults("");
}
END_TEST

START_TEST(node_never_seems_well_between_two_faults)
{
    add_card("mlx5_0", NULL);
    start(NULL);
    move(IB "mlx5_0", "away");
    poll_for(3);
    move("away", IB "mlx5_0");
    take_down(PORT);
    poll_for(1);
    put("2: INIT", IB PORT "/state");
    poll_for(1);
    erase(IB PORT "/state");
    poll_for(1);
    assert_faults("mlx5_0/1 LINK_DOWN fatal");
    bring_up(PORT);
    put("1", IB PORT "/counters/link_downed");
    poll_for(1);
    assert_faults("mlx5_0/1 link_downed fatal");
    ck_assert_int_eq(releases, 0);
}
END_TEST

START_TEST(ports_that_no_card_has_cabled_are_no_fault)
{
    add_two_port_cards();
    take_down("mlx5_1/ports/1");
    take_down("mlx5_2/ports/1");
    start(NULL);
    assert_contains(take_events(),
                    "mlx5_1 port 1: compute, taken to have no cable (DOWN, Polling)");
    bring_up("mlx5_2/ports/1");
    poll_for(2);
    take_down(PORT);
    poll_for(1);
    assert_faults("mlx5_0/1 LINK_DOWN fatal");
}
END_TEST

START_TEST(dead_card_is_cured_by_as_many_links_as_its_peers_have)
{
    add_two_port_cards();
    take_down("mlx5_1/ports/1");
    take_down("mlx5_2/ports/1");
    take_down("mlx5_3/ports/1");
    start(NULL);
    reboot();
    assert_faults("mlx5_2/1 LINK_DOWN fatal, mlx5_3/1 LINK_DOWN fatal");
    bring_up("mlx5_2/ports/1");
    poll_for(1);
    assert_faults("");
}
END_TEST

START_TEST(links_have_time_to_train_after_a_boot)
{
    add_two_port_cards();
    take_down(PORT);
    take_down("mlx5_1/ports/1");
    put("2: INIT", IB "mlx5_2/ports/1/state");
    put("31.07 410.22", "proc/uptime");
    start("least_ports: 4");
    bring_up(PORT);
    bring_up("mlx5_2/ports/1");
    poll_for(5);
    assert_faults("");
    put("120.00 900.00", "proc/uptime");
    poll_for(1);
    assert_faults("all TOO_FEW_PORTS fatal, mlx5_1/1 LINK_DOWN fatal");
    bring_up("mlx5_1/ports/1");
    poll_for(1);
    assert_faults("");
}
END_TEST

START_TEST(device_has_vanished_after_three_polls_in_a_row)
{
    add_card("mlx5_0", NULL);
    start(NULL);
    for (int i = 0; i < 2; i++) {
        move(IB "mlx5_0", "away");
        poll_for(2);
        move("away", IB "mlx5_0");
        poll_for(1);
    }
    move("sys/class/infiniband", "away");
    start(NULL);
    start(NULL);
    assert_faults("");
    start(NULL);
    assert_faults("mlx5_0/1 DEVICE_VANISHED fatal");
    move("away", "sys/class/infiniband");
    poll_for(1);
    assert_faults("");
}
END_TEST

START_TEST(class_that_cannot_be_listed_is_an_error_and_no_vanishing)
{
    add_card("mlx5_0", NULL);
    start(NULL);
    move("sys/class/infiniband", "away");
    put("", "sys/class/infiniband");
    for (int i = 0; i < 4; i++)
        assert_fails(try_poll(), LATTICE_ERR_SYSTEM, "cannot list /sys/class/infiniband");
    assert_faults("");
}
END_TEST

START_TEST(machine_without_ports_is_a_skip)
{
    assert_ok(try_start(NULL));
    assert_fails(try_poll(), LATTICE_ERR_NOT_FOUND, "no network port");
    ck_assert_str_eq(take_events(), "");
    start("least_ports: 1");
    assert_faults("all TOO_FEW_PORTS fatal");
}
END_TEST

START_TEST(faults_follow_cards_that_swap_names)
{
    add_two_port_cards();
    start(NULL);
    take_down(PORT);
    put("1", IB "mlx5_2/ports/1/hw_counters/rnr_nak_retry_err");
    poll_for(1);
    move(IB "mlx5_0", "away");
    move(IB "mlx5_2", IB "mlx5_0");
    move("away", IB "mlx5_2");
    poll_for(4);
    assert_faults("mlx5_0/1 rnr_nak_retry_err fatal, mlx5_2/1 LINK_DOWN fatal");
    ck_assert_int_eq(releases, 0);
}
END_TEST

START_TEST(ports_that_join_a_bond_have_not_vanished)
{
    add_two_port_cards();
    start(NULL);
    move(IB "mlx5_2", IB "mlx5_bond_0");
    erase(IB "mlx5_3");
    poll_for(4);
    assert_faults("");
}
END_TEST

START_TEST(reboot_clears_counters_but_mends_no_cable)
{
    add_card("mlx5_0", "0000:1a:00.0");
    start(NULL);
    take_down(PORT);
    put("1", IB PORT "/counters/link_downed");
    poll_for(1);
    put("20.00 20.00", "proc/uptime");
    reboot();
    take_events();
    put("200.00 20.00", "proc/uptime");
    poll_for(2);
    assert_contains(take_events(), "the link is down");
    move(IB "mlx5_0", IB "ibp26s0");
    reboot();
    assert_faults("ibp26s0/1 LINK_DOWN fatal");
    ck_assert_int_eq(releases, 0);
    bring_up("ibp26s0/ports/1");
    poll_for(1);
    assert_faults("");
}
END_TEST

START_TEST(card_that_stays_gone_is_not_cleared_by_the_heir_to_its_name)
{
    add_card("mlx5_0", "0000:1a:00.0");
    add_card("mlx5_1", "0000:3c:00.0");
    start(NULL);
    erase(IB "mlx5_0");
    poll_for(3);
    move(IB "mlx5_1", IB "mlx5_0");
    reboot();
    reboot();
    assert_faults("0000:1a:00.0/1 DEVICE_VANISHED fatal");
    ck_assert_int_eq(releases, 0);
    add_card("mlx5_1", "0000:5e:00.0");
    poll_for(1);
    assert_faults("");
}
END_TEST

START_TEST(card_that_was_removed_on_purpose_can_be_ignored)
{
    add_two_port_cards();
    start(NULL);
    erase(IB "mlx5_3");
    poll_for(3);
    start("ignore: [\"0000:3c:00.1\"]");
    assert_faults("");
}
END_TEST

START_TEST(link_that_retrains_at_a_lower_rate_is_slow)
{
    add_card("mlx5_0", NULL);
    start(NULL);
    put("2.5 Gb/sec (1X SDR)", IB PORT "/rate");
    poll_for(30);
    assert_faults("mlx5_0/1 LINK_SLOW");
    assert_contains(take_events(), "runs at 2.5 Gb/s, but ran before at 400");
    put("400 Gb/sec (4X NDR)", IB PORT "/rate");
    start(NULL);
    assert_faults("");
}
END_TEST

START_TEST(plain_ethernet_is_fatal_unless_a_bond_stands_in)
{
    add_interface("eno1", "0000:02:00.0");
    add_interface("eno2", "0000:02:00.1");
    add_interface("hsn0", "0000:41:00.0");
    put("down", NET "eno2/operstate");
    put("active", NET "eno1/bonding_slave/state");
    start(NULL);
    put("down", NET "eno1/operstate");
    put("lowerlayerdown", NET "hsn0/operstate");
    poll_for(1);
    assert_faults("eno1/1 LINK_DOWN, hsn0/1 LINK_DOWN fatal");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up_machine, tear_down_machine);
    tcase_add_loop_test(tests, each_state_has_its_verdict_once, 0, ARRAY_LENGTH(states));
    tcase_add_test(tests, lone_port_is_fatal_only_once_it_has_been_up);
    tcase_add_test(tests, node_never_seems_well_between_two_faults);
    tcase_add_test(tests, ports_that_no_card_has_cabled_are_no_fault);
    tcase_add_test(tests, dead_card_is_cured_by_as_many_links_as_its_peers_have);
    tcase_add_test(tests, links_have_time_to_train_after_a_boot);
    tcase_add_test(tests, device_has_vanished_after_three_polls_in_a_row);
    tcase_add_test(tests, class_that_cannot_be_listed_is_an_error_and_no_vanishing);
    tcase_add_test(tests, machine_without_ports_is_a_skip);
    tcase_add_test(tests, faults_follow_cards_that_swap_names);
    tcase_add_test(tests, ports_that_join_a_bond_have_not_vanished);
    tcase_add_test(tests, reboot_clears_counters_but_mends_no_cable);
    tcase_add_test(tests, card_that_stays_gone_is_not_cleared_by_the_heir_to_its_name);
    tcase_add_test(tests, card_that_was_removed_on_purpose_can_be_ignored);
    tcase_add_test(tests, link_that_retrains_at_a_lower_rate_is_slow);
    tcase_add_test(tests, plain_ethernet_is_fatal_unless_a_bond_stands_in);
}
