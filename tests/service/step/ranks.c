/* What a rank starts with. */
#include <sys/resource.h>
#include <sys/stat.h>

#include "fixture.h"

START_TEST(each_rank_of_a_deep_tree_learns_its_place)
{
    lay_out(DEEP, DEEP + 1,
            "echo $SLURM_PROCID/$SLURM_NTASKS $SLURM_NODEID/$SLURM_NNODES"
            " $SLURM_LOCALID/$LATTICE_LOCAL_SIZE $SLURM_GTIDS $SLURM_STEP_NODELIST"
            " $SLURM_TASKS_PER_NODE $LATTICE_LAUNCH_ID $PMI_RANK $(($$ - SLURM_TASK_PID))");
    ck_assert_int_eq(run()->state, COMPLETED);
    ck_assert_uint_eq(count_in(client.out.data, "\n"), DEEP + 1);
    assert_contains(client.out.data, "1/20 0/19 1/2 0,1 n[0-18] 2,1(x18) 42.7 1 0\n");
    assert_contains(client.out.data, "19/20 18/19 0/1 19 n[0-18] 2,1(x18) 42.7 19 0\n");
    ck_assert_str_eq(client.err.data, "");
}
END_TEST

START_TEST(program_is_sought_on_the_path_of_the_rank)
{
    ck_assert_int_eq(mkdir("bin", 0700), 0);
    write_file("bin/mine", "echo $FROM $LATTICE_ENDPOINT $1\n");
    lay_out(1, 1, "");
    spec.command = (char *[]){ "mine", "argument" };
    spec.n_command = 2;
    nodes[0].order.path_prefix = "bin";
    ck_assert_int_eq(run()->state, COMPLETED);
    ck_assert_str_eq(client.out.data, "plan supervisor argument\n");
}
END_TEST

static const struct {
    char *program;
    const char *why;
    int exit_code;
} bad_programs[] = {
    { "no-such-program", "cannot run no-such-program: it is not on the PATH", 127 },
    { "./missing", "cannot run ./missing: No such file or directory", 127 },
    { "./script", "cannot run ./script: its interpreter is missing", 127 },
    { "/dev/null", "cannot run /dev/null: Permission denied", 126 },
};

START_TEST(program_that_cannot_run_is_named)
{
    write_file("script", "#!/no/such\n");
    lay_out(2, 4, "");
    spec.command = (char *[]){ bad_programs[_i].program };
    spec.n_command = 1;
    const PB(StepEnd) *end = run();
    assert_contains(end->message, bad_programs[_i].why);
    ck_assert_int_eq(end->exit_code, bad_programs[_i].exit_code);
}
END_TEST

START_TEST(rank_leads_a_group_with_its_limits_and_nothing_else)
{
    lay_out(1, 1,
            "umask; ulimit -n; ls /proc/$$/fd; echo $(($(cut -d' ' -f5 /proc/$$/stat) - $$));"
            "exec grep -E '^Sig(Blk|Ign)' /proc/self/status");
    PB(StepSpec__LimitsEntry) limit = PB_INIT(STEP_SPEC__LIMITS_ENTRY);
    limit.key = "nofile";
    limit.value = 77;
    spec.limits = (PB(StepSpec__LimitsEntry) *[]){ &limit };
    spec.n_limits = 1;
    spec.has_umask_case = PB_HAS(STEP_SPEC, UMASK);
    spec.umask = 027;
    run();
    assert_contains(client.out.data, "0027\n77\n0\n1\n10\n2\n0\nSigBlk:\t0000000000000000\n");
    /* The C library keeps two signals above these for itself. */
    ck_assert_uint_eq(strtoull(strrchr(client.out.data, '\t'), NULL, 16) & 0x7fffffff, 0);
}
END_TEST

START_TEST(hundreds_of_ranks_start_under_a_low_limit_on_files)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 128, limit.rlim_max });
    lay_out(1, MOST_RANKS, "ulimit -n");
    ck_assert_int_eq(run()->state, COMPLETED);
    ck_assert_uint_eq(count_in(client.out.data, "128\n"), MOST_RANKS);
}
END_TEST

START_TEST(missing_directory_fails_the_step)
{
    lay_out(2, 2, "pwd");
    spec.working_dir = "/no/such";
    const char *message = run()->message;
    assert_contains(message, "on n0: cannot enter the directory /no/such");
    ck_assert_str_eq(client.out.data, "");
}
END_TEST

START_TEST(missing_directory_gives_way_to_tmp_under_slurm)
{
    lay_out(2, 2, "pwd");
    spec.working_dir = "/no/such";
    plan.slurm = true;
    ck_assert_int_eq(run()->state, COMPLETED);
    ck_assert_str_eq(client.out.data, "/tmp\n/tmp\n");
    ck_assert_uint_eq(count_in(client.notices.data, "going to /tmp instead"), 2);
}
END_TEST

START_TEST(fence_crosses_a_deep_tree_while_the_client_is_stalled)
{
    lay_out(DEEP, DEEP,
            "[ $PMI_RANK != 18 ] || yes &\n"
            "ask() { echo \"cmd=$1\" >&$PMI_FD; read -r answer <&$PMI_FD; }\n"
            "ask 'init pmi_version=1 pmi_subversion=1'; ask barrier_in; echo $answer >>passed\n"
            "ask finalize; [ $PMI_RANK != 18 ] || kill $!");
    spec.command[0] = "bash";
    client.is_stalled = true;
    start();
    RUN_UNTIL(count_in(read_file("passed"), "barrier_out") == DEEP);
    client.is_stalled = false;
    ck_assert_int_eq(finish()->state, COMPLETED);
}
END_TEST

START_TEST(usage_adds_up_over_the_nodes)
{
    lay_out(2, 2, "[ $SLURM_PROCID = 0 ] || dd if=/dev/zero of=/dev/null bs=64M count=4");
    const PB(StepUsage) *usage = run()->usage;
    ck_assert_uint_ge(usage->max_rss_bytes, 64 << 20);
    ck_assert_uint_gt(usage->user_ms + usage->system_ms, 0);
}
END_TEST

START_TEST(node_that_cannot_listen_says_so)
{
    lay_out(1, 1, "true");
    nodes[0].order.address = "not an address";
    start_nodes();
    assert_contains(nodes[0].ready->failure, "not an address");
    lattice__conduit_send(nodes[0].agent, &PB_PACKET(ABANDON, .abandon = "n0 is unfit"));
    ck_assert_str_eq(finish()->message, "n0 is unfit");
    ck_assert_ptr_nonnull(reported);
}
END_TEST

void add_tests(TCase *tests)
{
    add_fixture(tests);
    tcase_add_test(tests, each_rank_of_a_deep_tree_learns_its_place);
    tcase_add_test(tests, program_is_sought_on_the_path_of_the_rank);
    tcase_add_loop_test(tests, program_that_cannot_run_is_named, 0, ARRAY_LENGTH(bad_programs));
    tcase_add_test(tests, rank_leads_a_group_with_its_limits_and_nothing_else);
    tcase_add_test(tests, hundreds_of_ranks_start_under_a_low_limit_on_files);
    tcase_add_test(tests, missing_directory_fails_the_step);
    tcase_add_test(tests, missing_directory_gives_way_to_tmp_under_slurm);
    tcase_add_test(tests, fence_crosses_a_deep_tree_while_the_client_is_stalled);
    tcase_add_test(tests, usage_adds_up_over_the_nodes);
    tcase_add_test(tests, node_that_cannot_listen_says_so);
}
