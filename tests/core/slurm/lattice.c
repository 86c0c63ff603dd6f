/* #LATTICE lines and the command line of `lattice submit`. */
#include "cases.h"

static const struct submit_case times[] = {
    { "#LATTICE --walltime=72h", "seconds=259200" },
    { "#LATTICE --walltime=90s", "seconds=90" },
    { "#LATTICE --walltime=1h30m", "seconds=5400" },
    { "#LATTICE --walltime=0:00:05", "seconds=5" },
    { "#LATTICE --walltime=30", "seconds=1800" },
    { "#LATTICE --walltime=250ms", "seconds=1" },
    { "#LATTICE --time=90s", "seconds=90" },
    { "#LATTICE --time=0:00:05", "seconds=60" },
    { "#LATTICE --walltime=soon", .error = "job.sh:2: --walltime: \"soon\" is not a time limit" },
    { "#LATTICE --walltime=1.5", .error = "is not a time limit" },
    { .words = { "--begin=+90s" }, .outcome = "begin=2026-12-25T03:47:36Z" },
    { .words = { "--begin", "now+1h30m" }, .outcome = "begin=2026-12-25T05:16:06Z" },
    { .words = { "--begin=2030-01-02T03:04:05Z" }, .outcome = "begin=2030-01-02T03:04:05Z" },
    { .words = { "--begin=2030-01-02T03:04:05.25-05:30" },
      .outcome = "begin=2030-01-02T08:34:05Z" },
    { .words = { "--begin=02/29" }, .outcome = "begin=2028-02-28T23:00:00Z" },
    { .words = { "--begin=25:00" }, .error = "is not a time to begin" },
};
TEST_CASES(times_take_units_and_walltime_is_exact, times, LATTICE_DIALECT_LATTICE)

static const struct submit_case own_options[] = {
    { .words = { "--name=a", "-t", "physics", "--project", "p" },
      .outcome = "name=a tenant=physics project=p" },
    { .words = { "-t", "10:00" },
      .outcome = "tenant=10:00",
      .warnings = "--tenant looks like a time" },
    { "#LATTICE --tag a=1 --tag b=2", "tag[a=3] tag[b=2]", .words = { "--tag", "a=3" } },
    { .words = { "--tag=a" }, .error = "is not a tag" },
    { .words = { "--priority=10" }, .outcome = "class=10" },
    { .words = { "--priority=urgent" }, .outcome = "qos=urgent" },
    { .words = { "--priority=11" }, .error = "is not a priority class" },
    { .words = { "--requeue=always", "--max-requeues=5" },
      .outcome = "requeue=always max_requeues=5" },
    { .words = { "--requeue", "job.sh" }, .outcome = "requeue=on_node_failure" },
    { .words = { "--max-requeues=0" }, .outcome = "requeue=never" },
    { .words = { "--requeue=often" }, .error = "is not a policy" },
    { .words = { "--memory=1.5G" }, .outcome = "mb=1536" },
    { .words = { "--memory=4000" }, .outcome = "mb=4000" },
    { .words = { "--memory=1.5" }, .error = "has no unit" },
    { .words = { "--export=NONE", "--env", "A=2", "--env", "B" },
      .environment = { "A=1", "B=1", "C=1" },
      .outcome = "env[B=1] env[A=2] env[SLURM_EXPORT_ENV=NONE]" },
    { .words = { "--env", "=1" }, .error = "names no variable" },
    { .words = { "-D", "./a/../b", "-i", "none" }, .outcome = "dir=/work/a/../b input=/dev/null" },
    { .words = { "-D", "." }, .outcome = "" },
    { .words = { "-w", "n[1-3]", "-x", "n3" }, .error = "node n3 is in both" },
    { .words = { "-x", "n[1-" }, .error = "--exclude: host list" },
    { .words = { "--min-nodes=2", "--max-nodes=4" }, .outcome = "nodes=2 max_nodes=4" },
};
TEST_CASES(lattices_own_options_reach_the_spec, own_options, LATTICE_DIALECT_LATTICE)

static const struct submit_case queueing[] = {
    { "#SBATCH -p a,b --reservation=r", "vcluster=a,b reservation=r" },
    { "#SBATCH -p a", "vcluster=v intent=train", .words = { "--vcluster=v", "--intent=train" } },
    { "#SBATCH --qos=high", "", .words = { "--preemption-class=0" } },
    { "#LATTICE --priority=3", "qos=low", .words = { "--qos=low" } },
    { "#LATTICE --topology=tight --no-preempt", "topology=any no_preempt=1",
      .words = { "--topology=any" } },
    { "#LATTICE --require-conformance", "conforming=1" },
    { .words = { "--mail-type=bogus" }, .error = "is no event" },
    { .words = { "--topology=loose" }, .error = "is not a topology" },
    { .words = { "--storage-bandwidth=2GB/s", "--flexible=6h" },
      .outcome = "mb_a_second=2048 flexible=21600" },
    { .words = { "--storage-bandwidth=500" }, .error = "has no unit" },
    { .words = { "--storage-bandwidth=/s" }, .error = "--storage-bandwidth" },
    { .words = { "--flexible=6" }, .error = "--flexible" },
    { .words = { "--task-group=[0-9, 12]%2" }, .outcome = "array=0-9,12%2" },
};
TEST_CASES(options_say_where_and_how_a_job_queues, queueing, LATTICE_DIALECT_LATTICE)

static const struct submit_case dependencies[] = {
    { .words = { "--depends-on=1,2:failure, 3_4:any,5:corresponding,6:started" },
      .outcome = "ok[1] notok[2] any[3_4] corr[5] start[6]" },
    { .words = { "--depends-on=mutex,db:mutex,mutex:a" }, .outcome = "mutex[] mutex[db] mutex[a]" },
    { .words = { "--depends-on=1,2:failure?3:failure" }, .outcome = "ok[1] notok[2]? notok[3]?" },
    { .words = { "--depends-on=1", "--depends-on=2", "-d", "3" }, .outcome = "any[3] ok[1] ok[2]" },
    { "#SBATCH -d afterok:1", "ok[2]", .words = { "--depends-on=2" } },
    { "#LATTICE --depends-on=1", "", .words = { "--depends-on=" } },
    { .words = { "--depends-on=1?2,3?4" }, .error = "only one choice" },
    { .words = { "--depends-on=1?2", "-d", "3?4" }, .error = "only one choice" },
    { .words = { "--depends-on=1:sucess" }, .error = "Did you mean \"success\"?" },
    { .words = { "--depends-on=afterok:1" }, .error = "is in Slurm's form" },
    { .words = { "--depends-on=train:success" }, .error = "is not a list of dependencies" },
    { .words = { "--depends-on=:success" }, .error = "is not a list of dependencies" },
    { .words = { "--depends-on=1," }, .error = "is not a list of dependencies" },
};
TEST_CASES(depends_on_adds_up_within_one_source, dependencies, LATTICE_DIALECT_LATTICE)

static const struct submit_case gpus[] = {
    { .words = { "--gpu-type=GH200" }, .outcome = "gpu_type=GH200" },
    { .words = { "--constraint=gpu_type:GH200&ib" }, .outcome = "gpu_type=GH200 feature[ib]" },
    { .words = { "-C", "gpu_type=GH200,gpu_count=4,memory_gb>=1" },
      .outcome = "gpus_per_node=4 gpu_type=GH200 mb=1024" },
    { .words = { "-C", "ib", "-C", "gpu_type:A" }, .outcome = "gpu_type=A feature[ib]" },
    { .words = { "-C", "gpu_type:A|gpu_type:B" }, .error = "Only features can be alternatives" },
    { "#LATTICE --gpu-type=A", "gpus_per_node=2 gpu_type=B", .words = { "--gres=gpu:B:2" } },
    { "#SBATCH --gres=gpu:A:2", "gpus_per_node=4", .words = { "--gres=gpu:4" } },
    { "#SBATCH --gres=gpu:A:2", "", .words = { "--gres=none" } },
    { .words = { "--gres=gpu:-1" }, .error = "is not a count of one type of GPU" },
    { .words = { "--gpus=two" }, .error = "is not a count" },
};
TEST_CASES(the_strongest_source_names_the_type_of_gpu, gpus, LATTICE_DIALECT_LATTICE)

static const struct submit_case switches[] = {
    { .words = { "-o", "json", "-N2", "--config=c", "--endpoint", "unix:s" },
      .outcome = "nodes=2 format=json config=c endpoint=unix:s" },
    { .words = { "-qv", "--no-color", "--dry-run", "--wait", "--parsable" },
      .outcome = "parsable=1 wait=1 dry_run=1 quiet=1 verbose=1 no_color=1" },
    { .words = { "-h" }, .outcome = "help=1" },
    { .words = { "-o", "job.out" }, .error = "use --output-file" },
    { .words = { "--output-file", "job.out" }, .outcome = "output=job.out" },
    { "#LATTICE --output=json", "output=json" },
    { "#LATTICE -o job.out", "output=job.out" },
    { "#LATTICE --endpoint=unix:s --help", "", "--endpoint has no effect\n--help has no effect" },
    { .words = { "--waltime=1h" }, .error = "unknown option --waltime (Did you mean --walltime?)" },
    { .words = { "-Z" }, .error = "unknown option -Z" },
};
TEST_CASES(global_flags_mix_with_the_options, switches, LATTICE_DIALECT_LATTICE)

static const struct submit_case operands[] = {
    { .words = { "-N2", "--", "/bin/echo", "-n", "hi" },
      .outcome = "name=echo word[/bin/echo] word[-n] word[hi] nodes=2" },
    { .words = { "--" }, .error = "no command follows --" },
    { .words = { "job.sh", "--wait" },
      .outcome = "word[--wait]",
      .warnings = "follows the script" },
    { .words = { "--", "true" },
      .environment = { "SBATCH_TIMELIMIT=7" },
      .outcome = "name=true word[true] env[SBATCH_TIMELIMIT=7]" },
};
TEST_CASES(a_command_needs_no_script, operands, LATTICE_DIALECT_LATTICE)

static const struct submit_case headers[] = {
    { "#LATTICE --nodes=2\n#SBATCH -N3 -t5", "nodes=2 seconds=300" },
    { "#LATTICE --memory=1G\n#SBATCH --mem-per-cpu=5", "mb=1024" },
    { "#LATTICE nodes=64 gpu_type=A --tag a=b", "tag[a=b] nodes=64 gpu_type=A" },
    { "#LATTICE fire_zone=x nodes=2", "nodes=2", "unknown option fire_zone is ignored" },
    { "#LATTICE nodes 64", .error = "\"nodes\" is neither an option nor" },
    { "#LATTICE_SIZE=32", "" },
    { "#LATTICE -N2", "nodes=2 env[SBATCH_TIMELIMIT=7]", .environment = { "SBATCH_TIMELIMIT=7" } },
    { "#SBATCH -N2", "nodes=2 seconds=420 env[SBATCH_TIMELIMIT=7]",
      .environment = { "SBATCH_TIMELIMIT=7" } },
    { "#SBATCH --hint=a", "", "--hint has no effect", .words = { "--hint=b" } },
    { "#SBATCH --signal=USR1", "signal=15 before=60", .words = { "--signal=B:TERM" } },
};
TEST_CASES(lattice_lines_outrank_sbatch_lines, headers, LATTICE_DIALECT_LATTICE)

static const struct submit_case misplaced[] = {
    { "true\n#LATTICE -N2", "", "job.sh:3: this line is ignored: #LATTICE must come before" },
    { "sbatch <<EOF\n#SBATCH -N2\nEOF", "" },
    { "cat <<-'A' >x\n\t#SBATCH -N2\n\tA\n#SBATCH -N3", "", "job.sh:5" },
    { "cat <<A <<\"B\"\nA\n#SBATCH -N2\nB", "" },
    { "cat <<<word\n#SBATCH -N2", "", "job.sh:3" },
    { "echo $((1 << n))\n#SBATCH -N2", "", "job.sh:3" },
    { "true\n#sbatch -N2 next.sh", "" },
};
TEST_CASES(a_here_document_may_hold_directives, misplaced, LATTICE_DIALECT_LATTICE)

void add_tests(TCase *tests)
{
    ADD_CASES(tests, times_take_units_and_walltime_is_exact, times);
    ADD_CASES(tests, lattices_own_options_reach_the_spec, own_options);
    ADD_CASES(tests, options_say_where_and_how_a_job_queues, queueing);
    ADD_CASES(tests, depends_on_adds_up_within_one_source, dependencies);
    ADD_CASES(tests, the_strongest_source_names_the_type_of_gpu, gpus);
    ADD_CASES(tests, global_flags_mix_with_the_options, switches);
    ADD_CASES(tests, a_command_needs_no_script, operands);
    ADD_CASES(tests, lattice_lines_outrank_sbatch_lines, headers);
    ADD_CASES(tests, a_here_document_may_hold_directives, misplaced);
}
