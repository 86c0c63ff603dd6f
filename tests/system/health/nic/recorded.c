/* The NIC source on copies of real machines' sysfs. */
#include <stdio.h>

#include "fixture.h"
#include "support/data.h"

static const struct {
    const char *tree, *port, *name;
} machines[] = {
    { "h100-node", "mlx5_4/ports/1", "mlx5_4/1" },
    { "procfs", "mlx5_0/ports/1", "mlx5_0/1" },
    { "node-exporter", "mlx4_0/ports/2", "mlx4_0/2" },
};

static void copy_machine(const char *tree)
{
    char path[4096];
    snprintf(path, sizeof(path), "%s/sysfs/%s", data_directory(), tree);
    copy_tree(path, "sys");
}

START_TEST(recorded_machine_is_healthy_until_a_port_goes_down)
{
    copy_machine(machines[_i].tree);
    start(NULL);
    take_events();
    poll_for(2);
    pass_time(7200);
    start(NULL);
    ck_assert_str_eq(take_events(), "");
    reboot();
    poll_for(2);
    assert_faults("");

    char expected[64];
    snprintf(expected, sizeof(expected), "%s LINK_DOWN fatal", machines[_i].name);
    take_down(machines[_i].port);
    poll_for(1);
    assert_faults(expected);
    bring_up(machines[_i].port);
    poll_for(1);
    assert_faults("");
}
END_TEST

START_TEST(one_poll_tells_of_full_counters_and_finds_the_odd_port)
{
    copy_machine("h100-node");
    take_down("mlx5_5/ports/1");
    take_down("mlx5_bond_0/ports/1");
    put("100 Gb/sec (1X NDR)", IB "mlx5_6/ports/1/rate");
    start(NULL);
    assert_faults("mlx5_5/1 LINK_DOWN fatal, mlx5_6/1 LINK_SLOW, mlx5_bond_0/1 LINK_NEVER_UP");
    const char *events = take_events();
    assert_contains(events, "mlx5_1 port 1: compute, up at 400 Gb/s; full, and blind until reset: "
                            "link_downed 255, excessive_buffer_overrun_errors 15\n");
    assert_contains(events,
                    "EthernetStateCheck: mlx5_bond_0 port 1: the link has not been seen up");
    assert_contains(events, "the link runs at 100 Gb/s, but its peers at 400");
}
END_TEST

START_TEST(flaps_are_seen_behind_a_full_counter)
{
    copy_machine("h100-node");
    start(NULL);
    for (int i = 0; i < 3; i++) {
        assert_faults("");
        take_down("mlx5_1/ports/1");
        poll_for(1);
        bring_up("mlx5_1/ports/1");
        poll_for(1);
    }
    assert_faults("mlx5_1/1 LINK_FLAPPING fatal");
    pass_time(590);
    start(NULL);
    assert_faults("mlx5_1/1 LINK_FLAPPING fatal");
    poll_for(10);
    assert_faults("");

    put("0", IB "mlx5_1/ports/1/counters/link_downed");
    poll_for(1);
    assert_faults("");
    put("1", IB "mlx5_1/ports/1/counters/link_downed");
    poll_for(1);
    assert_faults("mlx5_1/1 link_downed fatal");
}
END_TEST

START_TEST(counters_that_read_na_hide_no_other_fault)
{
    copy_machine("node-exporter");
    start("counters: {rx_crc_errors: {above: 0}}");
    assert_contains(take_events(),
                    "i40iw0 port 1: compute, up at 10 Gb/s; unreadable: link_downed");
    take_down("i40iw0/ports/1");
    put("1", IB "mlx4_0/ports/1/counters/link_downed");
    put("7", NET "ens10f0/statistics/rx_crc_errors");
    put("5", NET "ens10f0/carrier_changes");
    poll_for(1);
    assert_faults("ens10f0/1 carrier_changes, ens10f0/1 rx_crc_errors, i40iw0/1 LINK_DOWN fatal, "
                  "mlx4_0/1 link_downed fatal");
}
END_TEST

START_TEST(faults_clear_on_a_card_that_a_reboot_renames)
{
    copy_machine("procfs");
    start(NULL);
    take_down("mlx5_0/ports/1");
    put("9", IB "mlx5_0/ports/1/counters/link_downed");
    poll_for(1);
    assert_faults("mlx5_0/1 LINK_DOWN fatal, mlx5_0/1 LINK_FLAPPING fatal, "
                  "mlx5_0/1 link_downed fatal");
    bring_up("mlx5_0/ports/1");
    move(IB "mlx5_0", IB "ibp59s0");
    reboot();
    assert_faults("");
    poll_for(5);
    assert_faults("");
}
END_TEST

void add_tests(TCase *tests)
{
    skip_without_data();
    tcase_add_checked_fixture(tests, set_up_machine, tear_down_machine);
    tcase_add_loop_test(tests, recorded_machine_is_healthy_until_a_port_goes_down, 0,
                        ARRAY_LENGTH(machines));
    tcase_add_test(tests, one_poll_tells_of_full_counters_and_finds_the_odd_port);
    tcase_add_test(tests, flaps_are_seen_behind_a_full_counter);
    tcase_add_test(tests, counters_that_read_na_hide_no_other_fault);
    tcase_add_test(tests, faults_clear_on_a_card_that_a_reboot_renames);
}
