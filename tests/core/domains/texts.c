#include "../../support/test.h"
#include "core/domains/hosts.h"
#include "core/domains/scripts.h"

#define PEER(number, job, name, where, ...)                                                \
    &(PB(DomainPeer))                                                                      \
    {                                                                                      \
        .address = (number), .allocation = (job), .node = (name), .node_address = (where), \
        __VA_ARGS__                                                                        \
    }
#define PLAN(...)                                                                   \
    {                                                                               \
        .create_time_ms = 0x77abcdef, .peers = (PB(DomainPeer) *[]){ __VA_ARGS__ }, \
        .n_peers = ARRAY_LENGTH(((PB(DomainPeer) *[]){ __VA_ARGS__ }))              \
    }

START_TEST(a_nodes_name_leads_to_the_job_itself_before_its_neighbours)
{
    PB(DomainPlan) plan = PLAN(PEER(1, 7, "n2", "", .is_first = true), PEER(2, 7, "n3", ""),
                               PEER(3, 6, "n4", "", .is_leaving = true),
                               PEER(256, 8, "n1", "", .is_first = true), PEER(257, 8, "n2", ""));
    OWNED(lattice__buffer_clear) struct lattice__buffer hosts = { 0 };
    const char *sites = "\n127.0.0.1 localhost # N1\n\n127.0.1.1\tN1.site n1\r\n192.0.2.2 n2 old\n"
                        "# 192.0.2.3 gone\n192.0.2.4 n4";
    lattice__domain_hosts(&plan, plan.peers[3], (struct lattice__host_names){ "n1.site", sites },
                          &hosts);
    ck_assert_str_eq(hosts.data, "10.250.1.0 n1\n10.250.1.0 n1.site\n"
                                 "10.250.1.1 n2\n10.250.1.1 n2.site\n"
                                 "10.250.0.1 n2.job-7\n10.250.0.1 job-7\n"
                                 "10.250.0.2 n3\n10.250.0.2 n3.site\n10.250.0.2 n3.job-7\n"
                                 "10.250.1.0 n1.job-8\n10.250.1.0 job-8\n10.250.1.1 n2.job-8\n"
                                 "127.0.0.1 localhost\n192.0.2.2 old\n192.0.2.4 n4\n");
}
END_TEST

START_TEST(a_service_has_each_replica_and_takes_no_other_name)
{
    char *names[] = { "api", "N1", "Store", "localhost", "example.org", "a b", "x\n0.0.0.0 y", "" };
    PB(DomainPlan) plan =
        PLAN(PEER(1, 7, "n1", "", .services = names, .n_services = ARRAY_LENGTH(names)),
             PEER(2, 7, "n2", "", .services = names, .n_services = 1));
    OWNED(lattice__buffer_clear) struct lattice__buffer hosts = { 0 };
    lattice__domain_hosts(&plan, plan.peers[0],
                          (struct lattice__host_names){ "box", "192.0.2.9 store\n" }, &hosts);
    ck_assert_str_eq(hosts.data, "10.250.0.1 n1\n10.250.0.2 n2\n10.250.0.1 box\n"
                                 "10.250.0.1 n1.job-7\n10.250.0.2 n2.job-7\n192.0.2.9 store\n"
                                 "10.250.0.1 api\n10.250.0.2 api\n");
}
END_TEST

START_TEST(only_peers_that_came_moved_or_went_are_changed)
{
    PB(DomainPlan) before = PLAN(PEER(1, 7, "n1", "192.0.2.1"), PEER(2, 7, "n2", "192.0.2.2"),
                                 PEER(3, 7, "n3", "192.0.2.3"), PEER(4, 7, "n4", "192.0.2.4"));
    PB(DomainPlan) after =
        PLAN(PEER(1, 7, "n1", "192.0.2.1"), PEER(2, 7, "n2", ""), PEER(4, 8, "n5", "192.0.2.5"),
             PEER(5, 8, "n1", "192.0.2.1"), PEER(6, 8, "n6", "192.0.2.6\nlink delete tunnel"),
             PEER(7, 8, "n7", "127.0.0.1"), PEER(8, 8, "n8", "2001:db8::8"));
    OWNED(lattice__peer_changes_clear) struct lattice__peer_changes removals = { 0 };
    OWNED(lattice__peer_changes_clear) struct lattice__peer_changes additions = { 0 };
    lattice__peer_changes(&before, &after, "192.0.2.1", &removals, &additions);
    ck_assert_str_eq(additions.tunnels.data,
                     "fdb replace 02:ab:cd:ef:00:04 dev tunnel dst 192.0.2.5 permanent\n");
    ck_assert_str_eq(
        additions.neighbours.data,
        "neighbour replace 10.250.0.4 lladdr 02:ab:cd:ef:00:04 dev tunnel nud permanent\n");
    ck_assert_str_eq(removals.tunnels.data, "fdb delete 02:ab:cd:ef:00:03 dev tunnel\n");
    ck_assert_str_eq(removals.neighbours.data, "neighbour delete 10.250.0.3 dev tunnel\n");
    ck_assert_str_eq(after.peers[1]->node_address, "192.0.2.2");
}
END_TEST

START_TEST(a_way_out_is_a_whole_ipv4_network)
{
    const char *good[] = { "0.0.0.0/0", "192.0.2.7", "192.0.2.128/25", "192.0.2.7/32" };
    const char *bad[] = { "",
                          "192.0.2.7/24",
                          "192.0.2.0/33",
                          "192.0.2.0/",
                          "192.0.2/24",
                          "2001:db8::/32",
                          "192.0.2.0/24 accept",
                          "10.0.0.0/010",
                          "store.example.org" };
    for (size_t i = 0; i < ARRAY_LENGTH(good); i++)
        ck_assert_msg(lattice__is_ipv4_network(good[i]), "%s", good[i]);
    for (size_t i = 0; i < ARRAY_LENGTH(bad); i++)
        ck_assert_msg(!lattice__is_ipv4_network(bad[i]), "%s", bad[i]);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_nodes_name_leads_to_the_job_itself_before_its_neighbours);
    tcase_add_test(tests, a_service_has_each_replica_and_takes_no_other_name);
    tcase_add_test(tests, only_peers_that_came_moved_or_went_are_changed);
    tcase_add_test(tests, a_way_out_is_a_whole_ipv4_network);
}
