#include "../../support/test.h"

#include <lattice/topology.h>

#include "base/buffer.h"

static lattice_topology *topology;

static lattice_status read_text(const char *text)
{
    lattice_topology_free(MOVE(topology));
    return lattice_topology_read(text, strlen(text), "f", &topology, &last_error);
}

/* Each group as "name:nodes^parent+adjacent". */
static const char *outline(void)
{
    static struct lattice__buffer text;
    lattice__buffer_clear(&text);
    for (const lattice_scheduler_group *const *each = lattice_topology_get_groups(topology); *each;
         each++) {
        const char *nodes = lattice_topology_get_nodes(topology, (*each)->name);
        lattice__buffer_format(&text, "%s%s%s%s", text.size ? " " : "", (*each)->name,
                               *nodes ? ":" : "", nodes);
        if ((*each)->parent)
            lattice__buffer_format(&text, "^%s", (*each)->parent);
        for (const char *const *other = (*each)->adjacent; *other; other++)
            lattice__buffer_format(&text, "+%s", *other);
    }
    return text.data;
}

static const char *const same_trees[] = {
    "SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n3,n4\nSwitchName=top Switches=a,b\n",
    "\xef\xbb\xbf# Hall 1\r\n\r\nswitchname=a\tNODES=\"n[1-2]\" LinkSpeed=9 # new\r\n"
    "  SwitchName = b\xc2\xa0Nodes= n3, n4 LinkSpeed= \r\nSwitchName=top \\\r\n Switches=a,\\\r\nb",
    "SwitchName=a LinkSpeed= Nodes=n[1-2],n1\rSwitchName=b Nodes=n[3-4]\rSwitchName=top "
    "Switches=a,b",
    "groups:\n- name: a\n  nodes: n[1-2]\n  parent: top\n"
    "- {name: b, nodes: [n3, n4], parent: top, adjacent: []}\n- {name: top, parent: '', nodes: ''}",
};

START_TEST(a_tree_reads_the_same_however_it_is_written)
{
    assert_ok(read_text(same_trees[_i]));
    ck_assert_str_eq(outline(), "a:n[1-2]^top b:n[3-4]^top top");
    ck_assert_str_eq(lattice_topology_get_group_of(topology, "n3"), "b");
    ck_assert_ptr_null(lattice_topology_get_group_of(topology, "n5"));
    ck_assert_ptr_null(lattice_topology_get_warnings(topology)[0]);
}
END_TEST

START_TEST(its_json_reads_back_as_the_same_groups)
{
    assert_ok(read_text("groups: [{name: g1, nodes: n1, adjacent: 'g[1-3]'}, {name: g2}, "
                        "{name: g3, parent: g2}]"));
    char *json;
    assert_ok(lattice_topology_dup_json(topology, &json, &last_error));
    assert_ok(read_text(json));
    lattice_free(json);
    ck_assert_str_eq(outline(), "g1:n1+g2+g3 g2 g3^g2");
}
END_TEST

static const char fat_tree[] = "SwitchName=core1 Switches=agg[1,4]\n"
                               "SwitchName=core2 Switches=agg[2,3],leaf1\n"
                               "SwitchName=agg1 Switches=leaf[1-2]\n"
                               "SwitchName=agg2 Switches=leaf[1-2]\n"
                               "SwitchName=agg3 Switches=leaf3\n"
                               "SwitchName=agg4 Switches=rail3\n"
                               "SwitchName=leaf1 Nodes=n[1-3]\n"
                               "SwitchName=leaf2 Nodes=n[3-4]\n"
                               "SwitchName=leaf3 Nodes=n[5-6]\n"
                               "SwitchName=rail3 Nodes=n[5-6]\n";

START_TEST(a_fat_tree_with_rails_folds_into_one_tree)
{
    assert_ok(read_text(fat_tree));
    ck_assert_str_eq(outline(), "core1 agg1^core1 agg3^core1 leaf1:n[1-3]^agg1 "
                                "leaf2:n4^agg1+leaf1 leaf3:n[5-6]^agg3");
    assert_contains(lattice_topology_get_warnings(topology)[0],
                    "f:8: leaf2 shares nodes with leaf1");
    assert_contains(lattice_topology_get_warnings(topology)[1], "f:4: agg2 shares switches");
}
END_TEST

#define THREE_BLOCKS "BlockName=a Nodes=n1\nBlockName=b Nodes=n2\nBlockName=c Nodes=n3\n"

START_TEST(neighbouring_blocks_join_at_each_larger_size)
{
    assert_ok(read_text(THREE_BLOCKS));
    ck_assert_str_eq(outline(), "a:n1^blocks-x2-1 b:n2^blocks-x2-1 c:n3^blocks-x2-2 "
                                "blocks-x2-1^blocks-x4-1 blocks-x2-2^blocks-x4-1 blocks-x4-1");
    assert_ok(read_text(THREE_BLOCKS "BlockSizes=30,120"));
    ck_assert_str_eq(outline(), "a:n1^blocks-x4-1 b:n2^blocks-x4-1 c:n3^blocks-x4-1 blocks-x4-1");
    assert_ok(read_text(THREE_BLOCKS "BlockSizes=18"));
    ck_assert_str_eq(outline(), "a:n1 b:n2 c:n3");
}
END_TEST

static const struct {
    const char *text, *message, *hint;
} faults[] = {
    { "# nothing\n", "f:1: there is no list of groups", "groups:" },
    { "\nSwitchName=a Node=n1", "f:2: unknown key \"Node\"", "\"Nodes\"" },
    { "SwitchName=a Nodes=n1 n2", "f:1: expected Key=value at \"n2\"", "" },
    { "SwitchName=a Nodes=n[1-", "f:1: host list", "" },
    { "SwitchName=a/b Nodes=n1", "cannot name a group", "" },
    { "SwitchName=a Nodes=n;1", "cannot name a node", "" },
    { "SwitchName=a\nSwitchName=a", "f:2: a is already defined on line 1", "" },
    { "SwitchName=leaf1\nSwitchName=b Switches=laef1", "f:2: \"laef1\" is not defined", "leaf1" },
    { "SwitchName=a Switches=b\nSwitchName=b Switches=a", "f:1: a is above itself", "" },
    { "SwitchName=a Nodes=n1 Switches=b", "only a switch without Nodes", "" },
    { "SwitchName=a\nNodes=n1", "f:2: the line has no SwitchName", "backslash" },
    { "SwitchName=a\nBlockName=b", "f:2: BlockName follows SwitchName", "" },
    { "Include other.conf", "f:1: Include", "" },
    { THREE_BLOCKS "BlockSizes=8,24", "f:4: \"8,24\" is not a list of block sizes", "" },
    { "\x1f\x8b\x08", "not plain text", "zcat" },
    { "- topology: t\n  tree: {}", "topology.yaml", "topology.conf" },
    { "groups:\n- name: a\n  adjcent: b", "f:3: unknown key", "adjacent" },
    { "groups:\n- nodes: n1", "f:2: a group has no name", "" },
    { "groups:\n- {name: a, nodes: n1}\n- {name: b, nodes: n1}", "n1 is already in a", "" },
    { "groups:\n- {name: a, parent: b}\n- {name: b, parent: a}", "f:3: parent: b would be", "" },
    { "groups:\n- {name: a, nodes: n1}\n- {name: b, parent: a}", "cannot be a parent", "" },
    { "groups:\n- {name: a, adjacent: [z]}", "f:2: adjacent: \"z\" is not defined", "" },
};

START_TEST(a_fault_is_named_with_its_line)
{
    assert_fails(read_text(faults[_i].text), LATTICE_ERR_INVALID, faults[_i].message);
    assert_contains(last_error.hint, faults[_i].hint);
}
END_TEST

START_TEST(any_allocation_may_fail)
{
    const char *texts[] = { fat_tree, same_trees[3], THREE_BLOCKS };
    for (size_t successes = 0;; successes++) {
        fail_allocation_after(successes);
        lattice_status status = read_text(texts[_i]);
        bool failed = allocation_failed();
        ck_assert_int_eq(status, failed ? LATTICE_ERR_NOMEM : LATTICE_OK);
        if (!failed)
            break;
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_tree_reads_the_same_however_it_is_written, 0,
                        ARRAY_LENGTH(same_trees));
    tcase_add_test(tests, its_json_reads_back_as_the_same_groups);
    tcase_add_test(tests, a_fat_tree_with_rails_folds_into_one_tree);
    tcase_add_test(tests, neighbouring_blocks_join_at_each_larger_size);
    tcase_add_loop_test(tests, a_fault_is_named_with_its_line, 0, ARRAY_LENGTH(faults));
    tcase_add_loop_test(tests, any_allocation_may_fail, 0, 3);
}
