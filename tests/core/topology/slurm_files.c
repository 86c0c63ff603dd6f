/* topology.conf files of SchedMD and of NVIDIA's Topograph, which are not part of this project. */
#include <glob.h>

#include "../../support/data.h"
#include "../../support/test.h"

#include <lattice/hostlist.h>
#include <lattice/topology.h>

#include "system/os/file.h"

static const struct sample {
    const char *file;
    size_t groups, nodes;
    const char *node, *path;
} samples[] = {
    { "block-nvlink-racks.conf", 21, 96, "srv3208", "rack32 blocks-x2-3 blocks-x4-2 " },
    { "tree-generated.conf", 19, 96, "srv5201", "switch.1.10 switch.2.5 switch.3.1 " },
    { "tree-large-four-level.conf", 529, 10000, "peta19999", "leaf599 grp35 im1 root " },
    { "tree-no-common-root.conf", 7, 40, "node33", "leafC " },
    { "tree-three-level.conf", 23, 400, "peta10200", "leaf110 grp11 root " },
};

static struct lattice__path path_of(const char *name)
{
    return lattice__path_join(lattice__path_join(data_directory(), "topology/slurm").text, name);
}

static const char *parent_of(const lattice_scheduler_group *const *groups, const char *name)
{
    while (*groups && strcmp((*groups)->name, name) != 0)
        groups++;
    return *groups ? (*groups)->parent : NULL;
}

START_TEST(each_file_gives_a_network_that_the_scheduler_takes)
{
    const struct sample *sample = &samples[_i];
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    lattice_topology *topology;
    assert_ok(lattice__file_read(path_of(sample->file).text, 1 << 20, &text, &last_error));
    assert_ok(lattice_topology_read(text.data, text.size, sample->file, &topology, &last_error));

    const lattice_scheduler_group *const *groups = lattice_topology_get_groups(topology);
    size_t count = 0, nodes = 0;
    for (size_t more; groups[count]; count++, nodes += more)
        assert_ok(lattice_hostlist_count(lattice_topology_get_nodes(topology, groups[count]->name),
                                         &more, &last_error));
    ck_assert_uint_eq(count, sample->groups);
    ck_assert_uint_eq(nodes, sample->nodes);
    lattice__buffer_clear(&text);
    for (const char *name = lattice_topology_get_group_of(topology, sample->node); name;
         name = parent_of(groups, name))
        lattice__buffer_format(&text, "%s ", name);
    ck_assert_str_eq(text.data, sample->path);

    lattice_scheduler *scheduler;
    assert_ok(lattice_scheduler_new(NULL, &scheduler, &last_error));
    assert_ok(lattice_scheduler_set_network(scheduler, groups, &last_error));
    lattice_scheduler_free(scheduler);
    lattice_topology_free(topology);
}
END_TEST

START_TEST(no_file_is_left_out)
{
    glob_t found;
    ck_assert_int_eq(glob(path_of("*").text, 0, NULL, &found), 0);
    ck_assert_uint_eq(found.gl_pathc, ARRAY_LENGTH(samples));
    globfree(&found);
}
END_TEST

void add_tests(TCase *tests)
{
    skip_without_data();
    tcase_add_loop_test(tests, each_file_gives_a_network_that_the_scheduler_takes, 0,
                        ARRAY_LENGTH(samples));
    tcase_add_test(tests, no_file_is_left_out);
}
