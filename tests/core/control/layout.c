/* Where a case names srun, that is what Slurm 22.05 did with the same request. */
#include "../../support/test.h"

#include "core/control/layout.h"
#include "core/message/json.h"

enum {
    MOST_NODES = 10000
};

static const uint32_t gpus[] = { 0, 1, 3, 4 };
static struct lattice__arena arena;
static struct lattice__layout_node nodes[MOST_NODES];
static char *names[MOST_NODES];
static PB(StoredStep) *steps[32];
static struct lattice__layout_site site;
static struct lattice__layout layout;
static PB(StepLayout) *asked;

static void *parse(const ProtobufCMessageDescriptor *type, const char *members)
{
    char *json = lattice__arena_format(&arena, "{%s}", members);
    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';
    void *message;
    assert_ok(lattice__json_read_text(&arena, type, json, &message, &last_error));
    return message;
}

/* Each node has 8 CPUs and 4 GPUs. */
static void allocate(size_t count, const char *resources)
{
    for (size_t i = 0; i < count; i++) {
        names[i] = lattice__arena_format(&arena, "n%zu", i + 1);
        nodes[i] = (struct lattice__layout_node){ names[i], 8, ARRAY_LENGTH(gpus), gpus };
    }
    site =
        (struct lattice__layout_site){ parse(PB_TYPE(resources), resources), nodes, count, steps };
}

static void tear_down(void)
{
    lattice__arena_clear(&arena);
}

static lattice_status lay_out(const char *members, bool is_terminal)
{
    asked = parse(PB_TYPE(step_layout), members);
    return lattice__layout_make(&arena, &site, asked, is_terminal, &layout, &last_error);
}

/* The number of each rank's node, and then the GPUs of each node. */
static const char *picture(void)
{
    const PB(StoredStep) *step = layout.step;
    if (!step)
        return "busy";
    uint32_t *ranks;
    assert_ok(lattice__layout_ranks(&arena, step, names, asked, &ranks, &last_error));
    char *text = "";
    for (uint32_t i = 0; i < step->step->tasks; i++)
        text = lattice__arena_format(&arena, "%s%u", text, step->nodes[ranks[i]] + 1);
    for (size_t i = 0, at = 0; i < step->n_gpu_counts; i++) {
        text = lattice__arena_format(&arena, "%s/", text);
        for (uint32_t j = 0; j < step->gpu_counts[i]; j++)
            text = lattice__arena_format(&arena, "%s%u", text, step->gpus[at++]);
    }
    return text;
}

/* It stays, for later ones to keep clear of. */
static const char *launch(const char *members)
{
    assert_ok(lay_out(members, false));
    if (layout.step)
        steps[site.step_count++] = layout.step;
    return picture();
}

static const struct {
    size_t nodes;
    const char *job, *step, *expected, *warning;
} cases[] = {
    /* As srun. */
    { 4, "", "", "1234" },
    { 4, "", "'tasks': 6", "112234" },
    { 4, "", "'tasks': 2", "12" },
    { 4, "", "'nodes': 2", "12" },
    { 4, "", "'nodes': 2, 'tasks': 5", "11122" },
    { 4, "", "'nodes': 3, 'tasks': 2", "12", "2 tasks cannot run on 3 nodes" },
    { 4, "", "'nodes': 1, 'max_nodes': 3", "123" },
    { 4, "", "'tasks': 6, 'distribution': 'cyclic'", "123412" },
    { 4, "", "'tasks': 7, 'distribution': 'plane', 'plane_size': 2", "1122334" },
    { 4, "", "'tasks': 33, 'overcommit': true", "111111111222222223333333344444444" },
    { 4, "", "'nodelist': 'n3'", "1234" },
    { 4, "", "'nodelist': 'n3', 'nodes': 2", "13" },
    { 4, "", "'nodelist': 'n[1-3]', 'tasks': 2", "12", "2 tasks cannot run on 3 nodes" },
    { 4, "", "'relative': 2, 'nodes': 1", "3" },
    { 4, "", "'relative': 1, 'tasks': 2", "23" },
    { 4, "", "'tasks_per_node': 2", "11223344" },
    { 4, "", "'tasks_per_node': 2, 'tasks': 5", "11234" },
    { 2, "'tasks': 6", "", "111222" },
    { 2, "'tasks': 6", "'nodes': 1", "111111" },
    { 2, "'tasks': 6", "'tasks': 3", "112" },
    { 3, "'tasks_per_node': 2", "", "112233" },
    { 3, "'tasks_per_node': 2", "'tasks': 9", "111222333" },
    /* Where srun refuses, or ignores what the step itself asks for. */
    { 4, "", "'exclude': 'n1,x'", "234" },
    { 2, "'tasks': 6", "'tasks_per_node': 1", "12" },
    /* The rest. */
    { 1, "", "'tasks_per_node': 2, 'tasks': 3", "111", "has no effect" },
    { 2, "'cpus_per_task': 8", "'tasks': 4", "1122" },
    { 4, "", "'tasks': 10, 'distribution': 'plane', 'plane_size': 2", "1122334411" },
    { 4, "", "'distribution': 'arbitrary', 'nodelist': 'n3,n1,n3,n3'", "3133" },
    { 2, "", "'tasks': 3, 'gpus_per_task': 2", "112/0134/01" },
    { 2, "", "'gpus_per_node': 3", "12/013/013" },
    { 2, "", "'gpus': 3", "12/01/0" },
    { 2, "'tasks': 2, 'gpus_per_task': 1", "", "12/0/0" },
    { 1, "'gpus_per_task': 4", "'tasks': 2", "11" },
    { 2, "'constraints': {'gpu_count': 2}", "", "12/01/01" },
    { 2, "'constraints': {'gpu_count': 2}", "'exclusive': true", "12" },
};

START_TEST(ranks_go_where_the_step_and_its_job_ask)
{
    allocate(cases[_i].nodes, cases[_i].job);
    ck_assert_str_eq(launch(cases[_i].step), cases[_i].expected);
    ck_assert_uint_eq(layout.warning_count, cases[_i].warning != NULL);
    if (cases[_i].warning)
        assert_contains(layout.warnings[0], cases[_i].warning);
}
END_TEST

static const struct {
    const char *step, *message;
} refusals[] = {
    { "'tasks': 33", "33 tasks of 1 CPU" },
    { "'nodes': 1, 'tasks': 9", "do not fit on 1 of" },
    { "'cpus_per_task': 9", "of 9 CPUs" },
    { "'tasks_per_node': 9", "do not fit" },
    { "'tasks': 4097, 'overcommit': true", "do not fit" },
    { "'gpus_per_node': 5", "with their GPUs" },
    { "'gpus': 17", "with their GPUs" },
    { "'gpus_per_task': 4294967295, 'tasks': 2", "with their GPUs" },
    { "'nodes': 5", "needs 5 nodes" },
    { "'relative': 4", "only 0 of the job's 4" },
    { "'relative': 1, 'nodelist': 'n1'", "both a node list and" },
    { "'nodelist': 'n5'", "does not have node n5" },
    { "'nodelist': 'n1', 'exclude': 'n1'", "both names and excludes" },
    { "'nodelist': 'n[1-2]', 'nodes': 1", "names 2 nodes but asks for only 1" },
    { "'nodelist': 'n[1-900000]'", "names 900000 nodes" },
    { "'nodelist': 'n['", "" },
    { "'distribution': 'arbitrary'", "a list of 0 nodes" },
    { "'distribution': 'arbitrary', 'nodelist': 'n1', 'tasks': 2", "of 2 tasks" },
    { "'tasks': 1000001, 'overcommit': true", "at most 1000000 tasks" },
};

START_TEST(what_can_never_fit_is_refused_with_a_hint)
{
    allocate(4, "");
    ck_assert_int_ne(lay_out(refusals[_i].step, false), LATTICE_OK);
    assert_contains(last_error.message, refusals[_i].message);
    ck_assert(*last_error.hint);
}
END_TEST

START_TEST(small_steps_go_to_the_least_loaded_nodes_and_gpus)
{
    allocate(3, "");
    ck_assert_str_eq(launch("'nodes': 1, 'tasks': 3"), "111");
    ck_assert_str_eq(launch("'tasks': 2"), "23");
    ck_assert_str_eq(launch("'tasks': 1, 'gpus': 3"), "2/013");
    ck_assert_str_eq(launch("'tasks': 1"), "3");
    ck_assert_str_eq(launch("'tasks': 1, 'gpus': 2"), "2/04");
}
END_TEST

START_TEST(nodes_get_no_more_tasks_than_they_have_cpus_and_a_large_one_is_chosen_if_it_must_be)
{
    allocate(3, "");
    nodes[0].cpus = 1;
    nodes[1].cpus = 2;
    assert_ok(lay_out("'tasks': 7", false));
    ck_assert_str_eq(picture(), "1223333");
    ck_assert_str_eq(launch("'tasks': 3, 'nodes': 1"), "333");
    ck_assert_str_eq(launch("'cpus_per_task': 2"), "23");
}
END_TEST

START_TEST(exclusive_steps_have_cpus_and_gpus_of_their_own_or_wait)
{
#define BIG "'exclusive': true, 'tasks': 1, 'cpus_per_task': 5"
#define GPUS "'exclusive': true, 'tasks': 1, 'gpus_per_task': 2"
    allocate(2, "'cpus_per_task': 3");
    ck_assert_str_eq(launch(BIG), "1");
    ck_assert_str_eq(launch(BIG), "2");
    ck_assert_str_eq(launch(BIG), "busy");
    ck_assert_str_eq(launch(GPUS), "1/01");
    ck_assert_uint_eq(layout.step->step->cpus, 3);
    ck_assert_str_eq(launch(GPUS), "2/01");
    ck_assert_str_eq(launch(GPUS), "busy");
    ck_assert_str_eq(launch("'tasks': 2"), "12");

    steps[1]->n_nodes = 0;
    ck_assert_str_eq(launch("'exclusive': true, 'tasks': 1, 'gpus': 3"), "busy");
    ck_assert_str_eq(launch("'exclusive': true"), "busy");
    ck_assert_str_eq(launch(GPUS), "2/34");
}
END_TEST

START_TEST(a_terminal_always_fits_on_the_first_node_and_is_no_load)
{
    allocate(2, "'tasks': 16, 'gpus_per_task': 1");
    launch("'exclusive': true, 'tasks': 8, 'nodes': 1");
    assert_ok(lay_out("'exclusive': true", true));
    ck_assert_str_eq(picture(), "1");
    assert_ok(lay_out("'nodelist': 'n2'", true));
    ck_assert_str_eq(picture(), "2");
    steps[site.step_count++] = layout.step;
    ck_assert_str_eq(launch("'exclusive': true, 'tasks': 8, 'nodes': 1"), "22222222");
}
END_TEST

START_TEST(a_repeated_request_cannot_move_the_ranks_of_an_arbitrary_step)
{
    allocate(2, "");
    launch("'distribution': 'arbitrary', 'nodelist': 'n2,n1,n2'");
    char *others[] = { "n1,n1,n2", "n1", "n1,n2,n3" };
    for (size_t i = 0; i < ARRAY_LENGTH(others); i++) {
        asked->nodelist = others[i];
        assert_fails(lattice__layout_ranks(&arena, layout.step, names, asked, &(uint32_t *){ NULL },
                                           &last_error),
                     LATTICE_ERR_INVALID, "differs");
    }
}
END_TEST

START_TEST(a_million_ranks_on_ten_thousand_nodes_make_a_small_record)
{
    allocate(MOST_NODES, "");
    assert_ok(lay_out("'tasks': 1000000, 'overcommit': true, 'distribution': 'cyclic'", false));
    ck_assert_str_eq(layout.step->step->nodelist, "n[1-10000]");
    ck_assert_uint_lt(protobuf_c_message_get_packed_size(&layout.step->base), 40000);
    uint32_t *ranks;
    assert_ok(lattice__layout_ranks(&arena, layout.step, names, asked, &ranks, &last_error));
    ck_assert_uint_eq(ranks[999999], 9999);
    ck_assert_uint_eq(ranks[10001], 1);
}
END_TEST

START_TEST(running_out_of_memory_is_never_taken_for_a_layout)
{
    allocate(3, "");
    launch("'gpus_per_node': 1, 'exclusive': true");
    asked = parse(PB_TYPE(step_layout),
                  "'nodelist': 'n[2-3]', 'tasks': 1, 'gpus': 2, 'exclusive': true");
    for (size_t successes = 0;; successes++) {
        OWNED(lattice__arena_clear) struct lattice__arena own = { 0 };
        fail_allocation_after(successes);
        lattice_status status =
            lattice__layout_make(&own, &site, asked, false, &layout, &last_error);
        if (!allocation_failed()) {
            ck_assert_str_eq(picture(), "2/13");
            break;
        }
        ck_assert_int_eq(status, LATTICE_ERR_NOMEM);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, tear_down);
    tcase_add_loop_test(tests, ranks_go_where_the_step_and_its_job_ask, 0, ARRAY_LENGTH(cases));
    tcase_add_loop_test(tests, what_can_never_fit_is_refused_with_a_hint, 0,
                        ARRAY_LENGTH(refusals));
    tcase_add_test(tests, small_steps_go_to_the_least_loaded_nodes_and_gpus);
    tcase_add_test(
        tests, nodes_get_no_more_tasks_than_they_have_cpus_and_a_large_one_is_chosen_if_it_must_be);
    tcase_add_test(tests, exclusive_steps_have_cpus_and_gpus_of_their_own_or_wait);
    tcase_add_test(tests, a_terminal_always_fits_on_the_first_node_and_is_no_load);
    tcase_add_test(tests, a_repeated_request_cannot_move_the_ranks_of_an_arbitrary_step);
    tcase_add_test(tests, a_million_ranks_on_ten_thousand_nodes_make_a_small_record);
    tcase_add_test(tests, running_out_of_memory_is_never_taken_for_a_layout);
}
