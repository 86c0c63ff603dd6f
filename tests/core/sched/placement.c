/* Which nodes a job gets. */
#include "fixture.h"

START_TEST(job_gets_only_nodes_with_enough_of_everything)
{
    set_node(.name = "few-cpus", .cpus = 4, .memory_bytes = 100, .gpu_count = 4);
    set_node(.name = "little-memory", .cpus = 8, .memory_bytes = 99, .gpu_count = 4);
    set_node(.name = "few-gpus", .cpus = 8, .memory_bytes = 100, .gpu_count = 3);
    set_node(.name = "enough", .cpus = 8, .memory_bytes = 100, .gpu_count = 4);
    submit(.id = 1, .max_nodes = 4, .cpus = 8, .memory_bytes = 100, .gpus = 4);
    assert_step(0, "1:enough");
}
END_TEST

START_TEST(gpu_type_ignores_case_and_counts_as_a_feature)
{
    add_nodes("a", 1, .gpu_type = "A100");
    add_nodes("h", 2, .gpu_type = "H100");
    submit(.id = 1, .gpu_type = "h100");
    submit(.id = 2, .features = NAMES("h100"));
    assert_step(0, "1:h1 2:h2");
}
END_TEST

START_TEST(job_needs_every_feature_and_one_of_each_set_of_alternatives)
{
    set_node(.name = "n1", .features = NAMES("nvme"));
    set_node(.name = "n2", .features = NAMES("ib", "nvme"));
    set_node(.name = "n3", .features = NAMES("cxi"));
    set_node(.name = "n4", .features = NAMES("nvme", "cxi"));
    set_node(.name = "n5", .features = NAMES("nvme", "ibm"));
    submit(.id = 1, .max_nodes = 5, .features = NAMES("nvme", "ib|cxi"));
    assert_step(0, "1:n2,n4");
}
END_TEST

START_TEST(job_gets_its_required_nodes_and_none_that_it_excludes)
{
    add_plain_nodes(6);
    submit(.id = 1, .min_nodes = 2, .required_nodes = NAMES("n4"),
           .excluded_nodes = NAMES("n1", "gone"));
    submit(.id = 2, .required_nodes = NAMES("n6", "n5", "n6"));
    assert_step(0, "1:n2,n4 2:n5,n6");
}
END_TEST

START_TEST(nodes_are_listed_in_the_order_of_adding)
{
    set_node(.name = "z", .topology_group = "a");
    set_node(.name = "m", .topology_group = "b");
    set_node(.name = "a", .topology_group = "a");
    submit(.id = 1, .min_nodes = 3);
    assert_step(0, "1:z,m,a");
}
END_TEST

START_TEST(job_takes_the_smallest_group_that_holds_it)
{
    add_nodes("a", 4, .topology_group = "a");
    add_nodes("b", 1, .topology_group = "b");
    add_nodes("c", 3, .topology_group = "c");
    submit(.id = 1, .min_nodes = 2);
    submit(.id = 2, .min_nodes = 4);
    assert_step(0, "1:c1,c2 2:a1,a2,a3,a4");
}
END_TEST

START_TEST(job_that_spans_groups_leaves_the_largest_whole_if_it_can)
{
    add_nodes("a", 5, .topology_group = "a");
    add_nodes("b", 3, .topology_group = "b");
    add_nodes("c", 2, .topology_group = "c");
    add_nodes("d", 3, .topology_group = "d");
    submit(.id = 1, .min_nodes = 6);
    assert_step(0, "1:b1,b2,b3,d1,d2,d3");
}
END_TEST

START_TEST(other_nodes_join_a_required_one_in_its_group)
{
    add_nodes("a", 2, .topology_group = "a");
    add_nodes("b", 4, .topology_group = "b");
    submit(.id = 1, .min_nodes = 2, .required_nodes = NAMES("b3"));
    assert_step(0, "1:b1,b3");
}
END_TEST

START_TEST(one_conformance_group_beats_a_tighter_fit)
{
    add_nodes("a", 1, .topology_group = "a", .conformance_group = "old");
    add_nodes("b", 1, .topology_group = "a", .conformance_group = "new");
    add_nodes("c", 3, .topology_group = "c", .conformance_group = "new");
    submit(.id = 1, .min_nodes = 2);
    assert_step(0, "1:c1,c2");
}
END_TEST

START_TEST(fewer_topology_groups_beat_one_conformance_group)
{
    add_nodes("loner", 1, .topology_group = "a");
    add_nodes("old", 2, .topology_group = "a", .conformance_group = "old");
    add_nodes("new", 2, .topology_group = "a", .conformance_group = "new");
    add_nodes("far", 2, .topology_group = "b", .conformance_group = "new");
    submit(.id = 1, .min_nodes = 4);
    assert_step(0, "1:old1,old2,new1,new2");
}
END_TEST

START_TEST(one_node_job_spares_the_nodes_that_conform)
{
    add_nodes("same", 2, .conformance_group = "v1");
    add_nodes("loner", 1, .cpus = 1);
    submit(.id = 1);
    assert_step(0, "1:loner1");
}
END_TEST

START_TEST(node_range_takes_what_is_free_within_its_bounds_and_quota)
{
    add_plain_nodes(9);
    set_tenant(.name = "small", .max_nodes = 2);
    submit(.id = 1, .min_nodes = 2, .max_nodes = 4);
    submit(.id = 2, .max_nodes = 9, .tenant = "small");
    submit(.id = 3, .min_nodes = 2, .max_nodes = 9);
    assert_step(0, "1:n1,n2,n3,n4 2:n5,n6 3:n7,n8,n9");
}
END_TEST

START_TEST(updated_node_keeps_its_job_and_offers_its_new_features)
{
    add_plain_nodes(1);
    run_on(NAMES("n1"), .id = 1);
    submit(.id = 2, .features = NAMES("nvme"));
    assert_reason(2, "never_fits");

    set_node(.name = "n1", .features = NAMES("nvme"));
    assert_step(0, "");
    finish(1);
    assert_step(0, "2:n1");
}
END_TEST

START_TEST(removed_node_leaves_its_job_and_its_tenants_count)
{
    add_plain_nodes(4);
    set_tenant(.max_nodes = 2);
    run_on(NAMES("n1", "n2"), .id = 1);
    submit(.id = 2);
    submit(.id = 3);
    assert_ok(lattice_scheduler_remove_node(scheduler, "n1", &last_error));
    assert_step(0, "2:n3");
    finish(1);
    assert_step(0, "3:n2");
}
END_TEST

START_TEST(groups_that_straddle_words_of_a_bitset_are_counted_rightly)
{
    add_nodes("a", 63, .topology_group = "a");
    add_nodes("b", 130, .topology_group = "b");
    add_nodes("c", 63, .topology_group = "c");
    submit(.id = 1, .min_nodes = 128);
    submit(.id = 2, .min_nodes = 2);
    const char *placements = step_at(0);
    assert_contains(placements, "1:b1,b2,");
    assert_contains(placements, ",b128 2:b129,b130");
}
END_TEST

void add_tests(TCase *tests)
{
    use_easy_scheduler(tests);
    tcase_add_test(tests, job_gets_only_nodes_with_enough_of_everything);
    tcase_add_test(tests, gpu_type_ignores_case_and_counts_as_a_feature);
    tcase_add_test(tests, job_needs_every_feature_and_one_of_each_set_of_alternatives);
    tcase_add_test(tests, job_gets_its_required_nodes_and_none_that_it_excludes);
    tcase_add_test(tests, nodes_are_listed_in_the_order_of_adding);
    tcase_add_test(tests, job_takes_the_smallest_group_that_holds_it);
    tcase_add_test(tests, job_that_spans_groups_leaves_the_largest_whole_if_it_can);
    tcase_add_test(tests, other_nodes_join_a_required_one_in_its_group);
    tcase_add_test(tests, one_conformance_group_beats_a_tighter_fit);
    tcase_add_test(tests, fewer_topology_groups_beat_one_conformance_group);
    tcase_add_test(tests, one_node_job_spares_the_nodes_that_conform);
    tcase_add_test(tests, node_range_takes_what_is_free_within_its_bounds_and_quota);
    tcase_add_test(tests, updated_node_keeps_its_job_and_offers_its_new_features);
    tcase_add_test(tests, removed_node_leaves_its_job_and_its_tenants_count);
    tcase_add_test(tests, groups_that_straddle_words_of_a_bitset_are_counted_rightly);
}
