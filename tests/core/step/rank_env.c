#include "core/step/rank_env.h"

#include "../../support/test.h"

static PB(StepId) id = PB_INIT(STEP_ID);
static PB(StepLayout) layout = PB_INIT(STEP_LAYOUT);
static PB(StepSpec) spec = PB_INIT(STEP_SPEC);
static PB(StepPlan) plan = PB_INIT(STEP_PLAN);
static PB(StepOrder) order = PB_INIT(STEP_ORDER);
static PB(StepNode) first = PB_INIT(STEP_NODE), second = PB_INIT(STEP_NODE);
static struct lattice__variables env;

/* Five ranks, dealt to two nodes in turn. This is the first. */
static void lay_out(void)
{
    static PB(StepNode) *nodes[] = { &first, &second };
    static uint32_t rank_nodes[] = { 0, 1, 0, 1, 0 };
    first.name = "n1";
    second.name = "n2";
    spec.layout = &layout;
    plan.spec = &spec;
    plan.nodes = nodes;
    plan.n_nodes = ARRAY_LENGTH(nodes);
    plan.rank_nodes = rank_nodes;
    plan.n_rank_nodes = ARRAY_LENGTH(rank_nodes);
    order.id = &id;
}

static const char *value_of(uint32_t local, const char *name)
{
    struct lattice__rank_site site = { &plan, &order, "/work", (char *[]){ "A=supervisor", NULL } };
    lattice__variables_clear(&env);
    lattice__rank_env_set_own(&site, 2 * local, local, &env);
    lattice__rank_env_set_shared(&site, &env);
    const char *value = lattice__variables_get(&env, name);
    return value ? value : "(unset)";
}

START_TEST(each_source_outranks_the_next)
{
    static char node[] = "A=node\0B=node\0C", inherited[] = "B=job\0C=job\0D=job\0SLURM_PROCID=9",
                defaults[] = "D=default\0E=default";
    lay_out();
    order.env = PB_BYTES_OF(node);
    spec.inherited_env = (ProtobufCBinaryData){ sizeof(inherited) - 1, (uint8_t *)inherited };
    order.default_env = PB_BYTES_OF(defaults);
    ck_assert_str_eq(value_of(1, "SLURM_PROCID"), "2");
    ck_assert_str_eq(value_of(1, "A"), "supervisor");
    ck_assert_str_eq(value_of(1, "B"), "node");
    ck_assert_str_eq(value_of(1, "C"), "(unset)");
    ck_assert_str_eq(value_of(1, "D"), "job");
    ck_assert_str_eq(value_of(1, "E"), "default");
}
END_TEST

START_TEST(layout_is_written_as_slurm_writes_it)
{
    lay_out();
    ck_assert_str_eq(value_of(0, "SLURM_GTIDS"), "0,2,4");
    ck_assert_str_eq(value_of(0, "SLURM_STEP_TASKS_PER_NODE"), "3,2");
    ck_assert_str_eq(value_of(0, "SLURM_STEP_NODELIST"), "n[1-2]");
    ck_assert_str_eq(value_of(0, "LATTICE_NODELIST"), "n1,n2");
}
END_TEST

START_TEST(gpus_are_split_between_the_ranks_that_ask)
{
    lay_out();
    order.gpu_devices = (char *[]){ "a", "b", "c", "d", "e", "f" };
    order.n_gpu_devices = 6;
    ck_assert_str_eq(value_of(1, "CUDA_VISIBLE_DEVICES"), "(unset)");
    layout.gpus_per_task = 2;
    ck_assert_str_eq(value_of(0, "CUDA_VISIBLE_DEVICES"), "a,b");
    ck_assert_str_eq(value_of(2, "CUDA_VISIBLE_DEVICES"), "e,f");
}
END_TEST

START_TEST(prefix_of_the_path_is_not_repeated_by_a_nested_step)
{
    static char plain[] = "PATH=/compat-not:/bin", nested[] = "PATH=/compat:/bin";
    lay_out();
    order.path_prefix = "/compat";
    spec.inherited_env = PB_BYTES_OF(plain);
    ck_assert_str_eq(value_of(0, "PATH"), "/compat:/compat-not:/bin");
    spec.inherited_env = PB_BYTES_OF(nested);
    ck_assert_str_eq(value_of(0, "PATH"), "/compat:/bin");
}
END_TEST

START_TEST(shell_keeps_the_size_of_its_job)
{
    static char inherited[] = "SLURM_NNODES=8\0SLURM_STEP_ID=3";
    static PB(Terminal) terminal = PB_INIT(TERMINAL);
    lay_out();
    spec.inherited_env = PB_BYTES_OF(inherited);
    spec.terminal = &terminal;
    plan.n_nodes = plan.n_rank_nodes = 1;
    ck_assert_str_eq(value_of(0, "SLURM_NNODES"), "8");
    ck_assert_str_eq(value_of(0, "SLURM_NTASKS"), "(unset)");
    ck_assert_str_eq(value_of(0, "SLURM_STEP_ID"), "(unset)");
    ck_assert_str_eq(value_of(0, "TERM"), "xterm");
}
END_TEST

START_TEST(lack_of_memory_gives_no_partial_environment)
{
    lay_out();
    for (size_t successes = 0;; successes++) {
        fail_allocation_after(successes);
        value_of(0, "PATH");
        bool has_failed = allocation_failed();
        ck_assert_int_eq(env.list.failed, has_failed);
        if (!has_failed)
            break;
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, each_source_outranks_the_next);
    tcase_add_test(tests, layout_is_written_as_slurm_writes_it);
    tcase_add_test(tests, gpus_are_split_between_the_ranks_that_ask);
    tcase_add_test(tests, prefix_of_the_path_is_not_repeated_by_a_nested_step);
    tcase_add_test(tests, shell_keeps_the_size_of_its_job);
    tcase_add_test(tests, lack_of_memory_gives_no_partial_environment);
}
