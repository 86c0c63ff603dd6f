/* Which ports are watched, and as what. */
#include <stdio.h>

#include "fixture.h"

#define ROUTES \
    "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT\n"
#define DEFAULT_ROUTE(interface, metric) \
    interface "\t00000000\t010200C0\t0003\t0\t0\t" #metric "\t00000000\t0\t0\t0\n"

/* `bridges` are those above it, from the root port down. */
static void plug(const char *bridges, const char *address, const char *numa_node)
{
    char target[256];
    put(numa_node, "sys/devices/pci0000:00/%s/%s/numa_node", bridges, address);
    snprintf(target, sizeof(target), "../../../devices/pci0000:00/%s/%s", bridges, address);
    put_link(target, "sys/bus/pci/devices/%s", address);
}

static void add_gpu(const char *bridges, const char *address, const char *numa_node)
{
    plug(bridges, address, numa_node);
    put("0x030200", "sys/bus/pci/devices/%s/class", address);
    put("0x10de", "sys/bus/pci/devices/%s/vendor", address);
}

static void add_roce_card(const char *device, const char *address, const char *interface)
{
    add_card(device, address);
    put("Ethernet", IB "%s/ports/1/link_layer", device);
    put("0", IB "%s/device/net/%s/dev_port", device, interface);
    add_interface(interface, address);
}

START_TEST(roles_follow_from_where_the_gpus_are)
{
    add_gpu("0000:00:01.0/0000:10:00.0/0000:11:00.0", "0000:12:00.0", "0");
    plug("0000:00:01.0/0000:10:00.0/0000:11:01.0", "0000:13:00.0", "0");
    plug("0000:00:02.0", "0000:20:00.0", "0");
    plug("0000:00:03.0", "0000:30:00.0", "1");
    add_card("mlx5_0", "0000:13:00.0");
    add_card("mlx5_1", "0000:20:00.0");
    add_card("mlx5_2", "0000:30:00.0");
    take_down("mlx5_1/ports/1");
    start(NULL);
    take_down("mlx5_2/ports/1");
    poll_for(1);
    assert_faults("mlx5_1/1 LINK_NEVER_UP");
    ck_assert_str_eq(restate(), "mlx5_0/1: compute, up at 400 Gb/s\n"
                                "mlx5_1/1: storage, down (DOWN, Polling)\n"
                                "mlx5_2/1: management, not watched: its NUMA node has no GPU\n");
    start("roles: {compute: mlx5_2}");
    assert_faults("mlx5_1/1 LINK_NEVER_UP, mlx5_2/1 LINK_DOWN fatal");
}
END_TEST

START_TEST(spare_port_of_the_management_card_is_no_fault)
{
    add_roce_card("mlx5_0", "0000:13:00.0", "eth0");
    add_roce_card("mlx5_1", "0000:13:00.1", "eth1");
    add_roce_card("mlx5_2", "0000:20:00.0", "eth2");
    put(ROUTES DEFAULT_ROUTE("eth0", 0), "proc/net/route");
    take_down("mlx5_1/ports/1");
    start(NULL);
    assert_faults("");
}
END_TEST

START_TEST(uncabled_ethernet_is_judged_only_against_its_own_model)
{
    add_roce_card("irdma0", "0000:13:00.0", "eth0");
    add_roce_card("mlx5_0", "0000:20:00.0", "eth1");
    add_roce_card("mlx5_1", "0000:30:00.0", "eth2");
    put("other", IB "irdma0/board_id");
    take_down("irdma0/ports/1");
    take_down("mlx5_1/ports/1");
    start(NULL);
    assert_faults("irdma0/1 LINK_NEVER_UP, mlx5_1/1 LINK_DOWN fatal");
}
END_TEST

START_TEST(roles_stay_when_the_default_route_moves)
{
    add_roce_card("mlx5_0", "0000:13:00.0", "eth0");
    add_roce_card("mlx5_1", "0000:20:00.0", "eth1");
    put_link("../bond0", NET "bond0.7/lower_bond0");
    put_link("../eth0", NET "bond0/lower_eth0");
    put(ROUTES DEFAULT_ROUTE("eth1", 200) DEFAULT_ROUTE("bond0.7", 100), "proc/net/route");
    start(NULL);
    take_down("mlx5_0/ports/1");
    put(ROUTES DEFAULT_ROUTE("eth1", 200), "proc/net/route");
    start(NULL);
    assert_faults("");
    put("9", NET "eth1/carrier_changes");
    take_down("mlx5_1/ports/1");
    take_events();
    poll_for(1);
    assert_faults("mlx5_1/1 LINK_DOWN fatal, mlx5_1/1 carrier_changes");
    assert_contains(take_events(), "EthernetDegradationCheck: mlx5_1 port 1: carrier_changes rose");
}
END_TEST

START_TEST(ipv6_default_route_also_marks_management)
{
    add_interface("eno1", "0000:02:00.0");
    put("00000000000000000000000000000000 00 00000000000000000000000000000000 00 "
        "fe800000000000000000000000000001 00000400 00000001 00000000 00000003     eno1",
        "proc/net/ipv6_route");
    assert_ok(try_start(NULL));
    assert_fails(try_poll(), LATTICE_ERR_NOT_FOUND, "for management");
}
END_TEST

START_TEST(only_infiniband_is_watched_even_with_the_default_route)
{
    add_card("mlx5_0", "0000:13:00.0");
    put("0", IB "mlx5_0/device/net/ib0/dev_port");
    put(ROUTES DEFAULT_ROUTE("ib0", 0), "proc/net/route");
    start(NULL);
    take_down("mlx5_0/ports/1");
    poll_for(1);
    assert_faults("mlx5_0/1 LINK_DOWN fatal");
}
END_TEST

START_TEST(virtual_devices_come_and_go_unremarked)
{
    add_card("mlx5_0", "0000:13:00.0");
    add_card("mlx5_1", "0000:13:00.2");
    put_link("../0000:13:00.0", IB "mlx5_1/device/physfn");
    add_interface("veth3fa", NULL);
    add_interface("docker0", NULL);
    add_interface("cni0", NULL);
    move(NET "cni0", "sys/devices/virtual/net/cni0");
    put_link("../../devices/virtual/net/cni0", NET "cni0");
    start(NULL);
    ck_assert_str_eq(restate(), "mlx5_0/1: compute, up at 400 Gb/s\n");
    erase(IB "mlx5_1");
    erase("sys/class/net");
    poll_for(4);
    assert_faults("");
}
END_TEST

START_TEST(ignoring_a_port_clears_its_faults)
{
    add_card("mlx5_0", NULL);
    add_card("mlx5_10", NULL);
    add_card("mlx5_2", NULL);
    start(NULL);
    take_down("mlx5_10/ports/1");
    take_down("mlx5_2/ports/1");
    poll_for(1);
    start("ignore: [\"mlx*_1?\", mlx5_2/2]");
    assert_faults("mlx5_2/1 LINK_DOWN fatal");
    start("ignore: [mlx5_2/1]");
    assert_faults("mlx5_10/1 LINK_DOWN fatal");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up_machine, tear_down_machine);
    tcase_add_test(tests, roles_follow_from_where_the_gpus_are);
    tcase_add_test(tests, spare_port_of_the_management_card_is_no_fault);
    tcase_add_test(tests, uncabled_ethernet_is_judged_only_against_its_own_model);
    tcase_add_test(tests, roles_stay_when_the_default_route_moves);
    tcase_add_test(tests, ipv6_default_route_also_marks_management);
    tcase_add_test(tests, only_infiniband_is_watched_even_with_the_default_route);
    tcase_add_test(tests, virtual_devices_come_and_go_unremarked);
    tcase_add_test(tests, ignoring_a_port_clears_its_faults);
}
