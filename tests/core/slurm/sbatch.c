/* Headers that were given to Slurm 22.05.8, and on which we agree with it. Where Slurm's
 * controller derives or refuses, rather than sbatch, a row shows what is passed on. */
#include "cases.h"

static const struct submit_case times[] = {
    { "", "" },
    { "#SBATCH --time=30", "seconds=1800" },
    { "#SBATCH --time=30:00", "seconds=1800" },
    { "#SBATCH --time=30:01", "seconds=1860" },
    { "#SBATCH --time=0:01", "seconds=60" },
    { "#SBATCH --time=1:30:00", "seconds=5400" },
    { "#SBATCH --time=90:90", "seconds=5520" },
    { "#SBATCH --time=100:00:00", "seconds=360000" },
    { "#SBATCH --time=1-0", "seconds=86400" },
    { "#SBATCH --time=1-12", "seconds=129600" },
    { "#SBATCH --time=1-12:30", "seconds=131400" },
    { "#SBATCH --time=1-12:30:15", "seconds=131460" },
    { "#SBATCH --time=0", "" },
    { "#SBATCH --time=0:00", "" },
    { "#SBATCH --time=UNLIMITED", "" },
    { "#SBATCH --time=infinite", "" },
    { "#SBATCH --time=-1", "" },
    { "#SBATCH --time=1-", "seconds=86400" },
    { "#SBATCH --time=366-0", "seconds=31622400" },
    { "#SBATCH --time=1h", .error = "job.sh:2: --time: \"1h\" is not a time limit" },
    { "#SBATCH --time=1.5", .error = "is not a time limit" },
    { "#SBATCH --time=1:2:3:4", .error = "is not a time limit" },
    { "#SBATCH --time=", .error = "is not a time limit" },
    { "#SBATCH -t=10", .error = "is not a time limit" },
    { "#SBATCH --time = 10", .error = "is not a time limit" },
    { "#SBATCH -t1:", .error = "is not a time limit" },
    { "#SBATCH -t:5", .error = "is not a time limit" },
    { "#SBATCH -t1-2-3", .error = "is not a time limit" },
    { "#SBATCH -t1::2", .error = "is not a time limit" },
    { "#SBATCH -t10", "seconds=600" },
    { "#SBATCH -t 10", "seconds=600" },
    { "#SBATCH --time 10", "seconds=600" },
    { "#SBATCH -t 60 --time-min=10", "seconds=3600", "--time-min has no effect" },
};
TEST_CASES(time_limits_round_up_to_minutes, times, LATTICE_DIALECT_SBATCH)

static const struct submit_case counts[] = {
    { "#SBATCH -N2-4", "nodes=2 max_nodes=4" },
    { "#SBATCH -N 2", "nodes=2" },
    { "#SBATCH --nodes 4", "nodes=4" },
    { "#SBATCH --nodes=4-2", .error = "maximum below its minimum" },
    { "#SBATCH -N0", .error = "\"0\" is not a node count" },
    { "#SBATCH -N 5", "nodes=5" },
    { "#SBATCH -N1k", "nodes=1024" },
    { "#SBATCH -N two", .error = "\"two\" is not a node count" },
    { "#SBATCH -N=2", .error = "\"=2\" is not a node count" },
    { "#SBATCH -N2-", .error = "not a node count" },
    { "#SBATCH -n 20", "tasks=20" },
    { "#SBATCH -n0", .error = "is not a count" },
    { "#SBATCH -N4 -n2", "nodes=2 tasks=2", "--ntasks=2 cannot fill 4 nodes: the job gets 2" },
    { "#SBATCH -N2-4 -n3", "nodes=2 max_nodes=3 tasks=3" },
    { "#SBATCH -N2 --ntasks-per-node=4", "nodes=2 tasks_per_node=4" },
    { "#SBATCH -n4 -c4", "tasks=4 cpus=4" },
    { "#SBATCH --ntasks-per-node=4 -n 8", "tasks=8 tasks_per_node=4" },
    { "#SBATCH -c 99", "cpus=99" },
    { "#SBATCH -w n[1-2,4]", "nodes=3 nodelist=n[1-2,4]" },
    { "#SBATCH -w n1,n1", "nodes=1 nodelist=n1,n1" },
    { "#SBATCH -N3 -w n1", "nodes=3 nodelist=n1" },
    { "#SBATCH -N1-2 -w n[1-2]", "nodes=2 nodelist=n[1-2]" },
    { "#SBATCH -N1 -w n[1-2]", .error = "names 2 nodes, but --nodes allows only 1" },
    { "#SBATCH -x n1", "exclude=n1" },
    { "#SBATCH --exclusive", "exclusive=1" },
};
TEST_CASES(nodes_and_tasks_are_counted, counts, LATTICE_DIALECT_SBATCH)

static const struct submit_case resources[] = {
    { "#SBATCH --mem=2G", "mb=2048" },
    { "#SBATCH --mem=2GB", "mb=2048" },
    { "#SBATCH --mem=100", "mb=100" },
    { "#SBATCH --mem=0", "" },
    { "#SBATCH --mem=1T", "mb=1048576" },
    { "#SBATCH --mem=1500K", "mb=2" },
    { "#SBATCH --mem=1.5G", .error = "\"1.5G\" is not a size" },
    { "#SBATCH --mem=2GiB", .error = "is not a size" },
    { "#SBATCH --mem=1G --mem-per-cpu=100", .error = "cannot be combined with --mem=1G" },
    { "#SBATCH --gres=gpu:a100:2", "gpus_per_node=2 gpu_type=a100" },
    { "#SBATCH --gres=gpu:2", "gpus_per_node=2" },
    { "#SBATCH --gres=gpu", "gpus_per_node=1" },
    { "#SBATCH --gres=gpu:0", "" },
    { "#SBATCH --gres=gpu:h100:1", "gpus_per_node=1 gpu_type=h100" },
    { "#SBATCH --gres=gpu:5", "gpus_per_node=5" },
    { "#SBATCH --gpus-per-node=2", "gpus_per_node=2" },
    { "#SBATCH --gpus-per-node=a100:2", "gpus_per_node=2 gpu_type=a100" },
    { "#SBATCH --gpus=8", "gpus=8" },
    { "#SBATCH -G 2", "gpus=2" },
    { "#SBATCH -n2 --gpus-per-task=1", "tasks=2 gpus_per_task=1" },
    { "#SBATCH -C \"fast&ib\"", "feature[fast] feature[ib]" },
    { "#SBATCH -C nosuch", "feature[nosuch]" },
};
TEST_CASES(memory_gpus_and_features_are_read, resources, LATTICE_DIALECT_SBATCH)

static const struct submit_case spellings[] = {
    { "#SBATCH --job=abc", "name=abc" },
    { "#SBATCH --part=main --tim=5",
      .error = "--tim is ambiguous (It could be --time, --time-min)" },
    { "#SBATCH --time-m=5", "", "--time-min has no effect" },
    { "#SBATCH --node=2", .error = "(It could be --nodes, --nodelist, --nodefile)" },
    { "#SBATCH --out=o.txt", "output=o.txt" },
    { "#SBATCH --res=x", "reservation=x" },
    { "#SBATCH --time", .error = "--time needs a value" },
    { "#SBATCH -J", .error = "--job-name needs a value" },
    { "#SBATCH -J -N2", "name=-N2" },
    { "#SBATCH -HN2", "nodes=2 hold=1" },
    { "#SBATCH --hold=yes", .error = "--hold takes no value" },
    { "#SBATCH --exclusive user", .error = "\"user\" is neither an option nor" },
    { "#SBATCH --nice 5", .error = "\"5\" is neither an option nor" },
    { "#SBATCH -J x --", "name=x" },
    { "#SBATCH -J x -- foo", .error = "\"foo\" is neither an option nor" },
    { "#SBATCH -N 2 -t 5 -J x", "name=x nodes=2 seconds=300" },
    { "#SBATCH -t 5 -t 7", "seconds=420" },
    { "#SBATCH -t 5\n#SBATCH -t 7", "seconds=420" },
    { "#SBATCH -t bad\n#SBATCH -t 7", .error = "is not a time limit" },
    { "#SBATCH -t\n#SBATCH 7", "seconds=420", "takes its value \"7\" from line 3" },
    { "#SBATCH –t 5", .error = "typographic dash" },
    { .words = { "--bogus" }, .error = "unknown option --bogus" },
    { .words = { "--Time=5" }, .error = "(Did you mean --time?)" },
    { .words = { "--workdir=sub" }, .error = "unknown option --workdir" },
};
TEST_CASES(options_are_found_as_getopt_finds_them, spellings, LATTICE_DIALECT_SBATCH)

static const struct submit_case quoting[] = {
    { "#SBATCH -J \"a b\"", "name=a b" },
    { "#SBATCH -J 'a b'", "name=a b" },
    { "#SBATCH --job-name=\"a b\"c", "name=a bc" },
    { "#SBATCH -J a\\ b", .error = "\"b\" is neither an option nor" },
    { "#SBATCH -J \"a\\\"b\"", "name=a\"b" },
    { "#SBATCH -J 'a\\b'", "name=ab" },
    { "#SBATCH -J \"it's\"", "name=it's" },
    { "#SBATCH -J \"unclosed", .error = "job.sh:2: the quote \" is never closed" },
    { "#SBATCH -J a b", .error = "job.sh:2: \"b\" is neither an option nor" },
    { "#SBATCH -J \"\"", .error = "needs a value" },
    { "#SBATCH -J $USER", "name=$USER" },
    { "#SBATCH -J \"a#b\"", "name=a#b" },
    { "#SBATCH -J a#b", "name=a" },
    { "#SBATCH -J a\\#b", "name=a#b" },
    { "#SBATCH -t 5 # -N 2", "seconds=300" },
    { "#SBATCH -t 5 # it's short", "seconds=300" },
    { "#SBATCH -t 5#x", "seconds=300" },
    { "#SBATCH -t 5 \\\n -N 2", "seconds=300", "a backslash does not continue" },
};
TEST_CASES(quotes_and_comments_are_slurms, quoting, LATTICE_DIALECT_SBATCH)

static const struct submit_case lines[] = {
    { "# SBATCH -t 5", "" },
    { "##SBATCH -t 5", "" },
    { "  #SBATCH -t 5", "", "job.sh:2: this line is ignored: #SBATCH must start the line" },
    { "\t#SBATCH -t 5", "", "no indent" },
    { "#sbatch -t 5", "", "in capitals" },
    { "#SBATCH\t-t\t5", "seconds=300" },
    { "#SBATCH-t 5", "seconds=300" },
    { "#SBATCHX -t 5", .error = "\"X\" is neither an option nor" },
    { "#SBATCH\n#SBATCH -t 5", "seconds=300" },
    { "#SLURM -t 5", "seconds=300", "#SLURM is read as #SBATCH" },
    { "\n# note\n\n#SBATCH -t 5", "seconds=300" },
    { "  # note\n   \n#SBATCH -t 5", "seconds=300" },
    { "  #SBATCH -N 2\n#SBATCH -t 5", "seconds=300", "no indent" },
    { "echo hi\n#SBATCH -t 5", "",
      "job.sh:3: this line is ignored: #SBATCH must come before the first command, on line 2" },
    { "set -e\n#SBATCH -t 5", "", "first command" },
    { "X=1\n#SBATCH --bogus", "", "first command" },
    { .file = "", .error = "the script is empty" },
    { .file = "#!/bin/sh\n#SBATCH -t 5", .outcome = "seconds=300" },
    { .file = "#!/bin/sh\ntrue\0\n",
      .file_size = 16,
      .error = "line 2 of the script has a NUL byte" },
    { .file = "#!/usr/bin/env python3\n#SBATCH -t 5\nprint(1)\n", .outcome = "seconds=300" },
    { .file = "#!/no/such\n#SBATCH -t 5\n", .outcome = "seconds=300" },
};
TEST_CASES(only_unindented_lines_before_the_first_command_count, lines, LATTICE_DIALECT_SBATCH)

static const struct submit_case arrays[] = {
    { "#SBATCH --array=1-10:2,15%3", "array=1-10:2,15%3" },
    { "#SBATCH --array=0-3", "array=0-3" },
    { "#SBATCH --array=5", "array=5" },
    { "#SBATCH --array=3,1,2", "array=3,1,2" },
    { "#SBATCH --array=1,1,2", "array=1,1,2" },
    { "#SBATCH --array=1-3,2-5", "array=1-3,2-5" },
    { "#SBATCH --array=0-15:4", "array=0-15:4" },
    { "#SBATCH --array=1-4%0", "array=1-4%0" },
    { "#SBATCH --array=1-4%", "array=1-4" },
    { "#SBATCH --array=[1-3]", "array=1-3" },
    { "#SBATCH --array=0-1000", "array=0-1000" },
    { "#SBATCH --array=1,", "array=1" },
    { "#SBATCH --array=", "" },
    { "#SBATCH --array=5-1", .error = "is not a list of indexes" },
    { "#SBATCH --array=1-10:0", .error = "is not a list of indexes" },
    { "#SBATCH --array=-1", .error = "is not a list of indexes" },
    { "#SBATCH --array=a-c", .error = "is not a list of indexes" },
    { "#SBATCH --array=5:2", .error = "is not a list of indexes" },
};
TEST_CASES(arrays_are_read, arrays, LATTICE_DIALECT_SBATCH)

static const struct submit_case dependencies[] = {
    { "#SBATCH --dependency=afterok:1", "ok[1]" },
    { "#SBATCH --dependency=afterok:1:2", "ok[1] ok[2]" },
    { "#SBATCH --dependency=afterok:1,afterany:2", "ok[1] any[2]" },
    { "#SBATCH --dependency=afterok:1?afternotok:2", "ok[1]? notok[2]?" },
    { "#SBATCH --dependency=afterok:1:2?afterany:2", "ok[1]? ok[2]? any[2]?" },
    { "#SBATCH --dependency=afterok:1,afterany:2?after:1", "ok[1]? any[2]? start[1]?",
      "has both , and ?" },
    { "#SBATCH --dependency=afterok:1,2", "ok[1] any[2]" },
    { "#SBATCH --dependency=singleton", "mutex[]" },
    { "#SBATCH --dependency=afterok:1,singleton", "ok[1] mutex[]" },
    { "#SBATCH --dependency=after:1+0", "start[1]" },
    { "#SBATCH --dependency=aftercorr:1", "corr[1]" },
    { "#SBATCH --dependency=1", "any[1]" },
    { "#SBATCH --dependency=AFTEROK:1", "ok[1]" },
    { "#SBATCH --dependency=afterok:99999", "ok[99999]" },
    { "#SBATCH --dependency=afterany:99999", "any[99999]" },
    { "#SBATCH --dependency=afterok:1_2:3_*", "ok[1_2] ok[3]" },
    { "#SBATCH --dependency=afterok:", .error = "is not a list of dependencies" },
    { "#SBATCH --dependency=afterok", .error = "is not a list of dependencies" },
    { "#SBATCH --dependency=bogus:1", .error = "is not a list of dependencies" },
    { "#SBATCH --dependency=after:1+", .error = "is not a list of dependencies" },
    { "#SBATCH --dependency=afterok:1,", .error = "is not a list of dependencies" },
    { "#SBATCH --dependency=afterok:0", .error = "is not a list of dependencies" },
    { "#SBATCH --dependency=", "" },
    { "#SBATCH -d afterok:1\n#SBATCH -d afterok:2", "ok[2]" },
};
TEST_CASES(dependencies_are_read, dependencies, LATTICE_DIALECT_SBATCH)

static const struct submit_case paths[] = {
    { "#SBATCH -o o-%j.txt", "output=o-%j.txt" },
    { "#SBATCH -J nm -o %x-%j.out -e %x.err", "name=nm output=%x-%j.out error=%x.err" },
    { "#SBATCH -a 1-2 -o %A_%a.out", "array=1-2 output=%A_%a.out" },
    { "#SBATCH -a 1-2", "array=1-2" },
    { "#SBATCH -e only.err", "error=only.err" },
    { "#SBATCH -o ~/o.txt", "output=~/o.txt" },
    { "#SBATCH -o $HOME/o.txt", "output=$HOME/o.txt" },
    { "#SBATCH --chdir=sub -o o.txt", "dir=/work/sub output=o.txt" },
    { "#SBATCH -D /no/such", "dir=/no/such" },
};
TEST_CASES(paths_are_passed_on_unexpanded, paths, LATTICE_DIALECT_SBATCH)

static const struct submit_case others[] = {
    { "#SBATCH --signal=B:USR1@60", "signal=10 before=60" },
    { "#SBATCH --signal=b:15", "signal=15 before=60" },
    { "#SBATCH --signal=RB:sigusr2@5", "signal=12 before=5" },
    { "#SBATCH --signal=USR1", "signal=10 before=60 steps=1" },
    { "#SBATCH --signal=SIGTERM@30", "signal=15 before=30 steps=1" },
    { "#SBATCH --signal=10@5", "signal=10 before=5 steps=1" },
    { "#SBATCH --signal=R:USR1@60", "signal=10 before=60 steps=1" },
    { "#SBATCH --signal=BOGUS@60", .error = "is not a signal" },
    { "#SBATCH --signal=USR1@70000", .error = "is not a signal" },
    { "#SBATCH --signal=0", .error = "is not a signal" },
    { "#SBATCH --no-requeue", "requeue=never" },
    { "#SBATCH --requeue", "requeue=on_node_failure" },
    { "#SBATCH --nice=100", "nice=100" },
    { "#SBATCH --nice", "nice=100" },
    { "#SBATCH --nice=-5", "nice=-5" },
    { "#SBATCH --open-mode=a", "append=1" },
    { "#SBATCH --open-mode=x", .error = "is not a mode" },
    { "#SBATCH --comment=\"a b\"", "comment=a b" },
    { "#SBATCH -A acct -q high", "account=acct qos=high" },
    { "#SBATCH --mail-type=END,FAIL --mail-user=me", "",
      "--mail-type has no effect\n--mail-user has no effect" },
    { "#SBATCH --parsable", "parsable=1" },
    { .words = { "--parsable" }, .outcome = "parsable=1" },
    { .words = { "--wrap", "echo hi" }, .outcome = "name=wrap" },
    { .words = { "--wrap", "true", "job.sh" }, .error = "--wrap takes no script" },
    { "#SBATCH --wrap=true", "", "it belongs on the command line" },
    { .words = { "--test-only" }, .outcome = "test_only=1" },
    { .words = { "-V" }, .outcome = "version=1" },
    { .words = { "-Q", "-W", "--", "job.sh", "a" }, .outcome = "word[a] wait=1 quiet=1" },
};
TEST_CASES(the_other_options_are_read, others, LATTICE_DIALECT_SBATCH)

static const struct submit_case beginnings[] = {
    { "#SBATCH --begin=2030-01-02T03:04", "begin=2030-01-02T02:04:00Z" },
    { "#SBATCH --begin=\"2030-07-02 03:04:05\"", "begin=2030-07-02T01:04:05Z" },
    { "#SBATCH --begin=2030-01-02", "begin=2030-01-01T23:00:00Z" },
    { "#SBATCH --begin=now", "begin=2026-12-25T03:46:06Z" },
    { "#SBATCH --begin=now+90", "begin=2026-12-25T03:47:36Z" },
    { "#SBATCH --begin=NOW+1HOUR", "begin=2026-12-25T04:46:06Z" },
    { "#SBATCH --begin=now+1day", "begin=2026-12-26T03:46:06Z" },
    { "#SBATCH --begin=now+1week", "begin=2027-01-01T03:46:06Z" },
    { "#SBATCH --begin=now-1hour", "begin=2026-12-25T02:46:06Z" },
    { "#SBATCH --begin=16:00", "begin=2026-12-25T15:00:00Z" },
    { "#SBATCH --begin=04:00", "begin=2026-12-26T03:00:00Z" },
    { "#SBATCH --begin=4:30pm", "begin=2026-12-25T15:30:00Z" },
    { "#SBATCH --begin=12:00AM", "begin=2026-12-25T23:00:00Z" },
    { "#SBATCH --begin=midnight", "begin=2026-12-25T23:00:00Z" },
    { "#SBATCH --begin=teatime", "begin=2026-12-25T15:00:00Z" },
    { "#SBATCH --begin=tomorrow", "begin=2026-12-25T23:00:00Z" },
    { "#SBATCH --begin=tomorrowT13:00", "begin=2026-12-26T12:00:00Z" },
    { "#SBATCH --begin=12/26", "begin=2026-12-25T23:00:00Z" },
    { "#SBATCH --begin=0102", "begin=2027-01-01T23:00:00Z" },
    { "#SBATCH --begin=010230", "begin=2030-01-01T23:00:00Z" },
    { "#SBATCH --begin=01.02.30", "begin=2030-01-01T23:00:00Z" },
    { "#SBATCH --begin=01/02/30-13:00", "begin=2030-01-02T12:00:00Z" },
    { "#SBATCH --begin=4pm", .error = "is not a time to begin" },
    { "#SBATCH --begin=2030-01-02T03", .error = "is not a time to begin" },
    { "#SBATCH --begin=01/02/2030", .error = "is not a time to begin" },
};
TEST_CASES(begin_times_are_local, beginnings, LATTICE_DIALECT_SBATCH)

static const struct submit_case precedence[] = {
    { "#SBATCH -t 5 -N 2", "nodes=2 seconds=540", .words = { "-t", "9" } },
    { "#SBATCH -t 5", "seconds=420 env[SBATCH_TIMELIMIT=7]",
      .environment = { "SBATCH_TIMELIMIT=7" } },
    { "#SBATCH -t 5", "seconds=540 env[SBATCH_TIMELIMIT=7]", .words = { "-t", "9" },
      .environment = { "SBATCH_TIMELIMIT=7" } },
    { "#SBATCH -t bad", .words = { "-t", "9" }, .error = "is not a time limit" },
    { "#SBATCH -t 5", "word[-t] word[9] seconds=300", .words = { "job.sh", "-t", "9" } },
    { "#SBATCH --mem=1G", .words = { "--mem-per-cpu=100" }, .error = "cannot be combined" },
    { .environment = { "SBATCH_TIMELIMIT=x" }, .error = "SBATCH_TIMELIMIT: --time: \"x\"" },
    { .environment = { "SBATCH_NO_REQUEUE=yes" },
      .outcome = "requeue=never env[SBATCH_NO_REQUEUE=yes]" },
    { .environment = { "SBATCH_NO_REQUEUE=0" }, .outcome = "env[SBATCH_NO_REQUEUE=0]" },
};
TEST_CASES(the_command_line_outranks_the_environment_and_that_the_header, precedence,
           LATTICE_DIALECT_SBATCH)

static const struct submit_case exports[] = {
    { .words = { "--export=ALL" },
      .environment = { "FOO=1", "BAZ=3" },
      .outcome = "env[FOO=1] env[BAZ=3]" },
    { .words = { "--export=NONE" },
      .environment = { "FOO=1", "BAZ=3" },
      .outcome = "env[SLURM_EXPORT_ENV=NONE]" },
    { .words = { "--export=FOO" },
      .environment = { "FOO=1", "BAZ=3" },
      .outcome = "env[FOO=1] env[SLURM_EXPORT_ENV=FOO]" },
    { .words = { "--export=BAR=2" },
      .environment = { "FOO=1", "BAZ=3" },
      .outcome = "env[BAR=2] env[SLURM_EXPORT_ENV=BAR=2]" },
    { .words = { "--export=ALL,BAR=2" },
      .environment = { "FOO=1", "BAZ=3" },
      .outcome = "env[FOO=1] env[BAZ=3] env[BAR=2] env[SLURM_EXPORT_ENV=ALL,BAR=2]" },
    { .words = { "--export=ALL,FOO=9" },
      .environment = { "FOO=1", "BAZ=3" },
      .outcome = "env[BAZ=3] env[FOO=9] env[SLURM_EXPORT_ENV=ALL,FOO=9]" },
    { .words = { "--export=A='1,2'" },
      .environment = { "FOO=1", "BAZ=3" },
      .outcome = "env[A='1,2'] env[SLURM_EXPORT_ENV=A='1,2']" },
    { .words = { "--export=none" },
      .environment = { "SLURM_X=1", "SLURM_EXPORT_ENV=ALL" },
      .outcome = "env[SLURM_X=1] env[SLURM_EXPORT_ENV=none]" },
};
TEST_CASES(export_chooses_the_variables, exports, LATTICE_DIALECT_SBATCH)

void add_tests(TCase *tests)
{
    ADD_CASES(tests, time_limits_round_up_to_minutes, times);
    ADD_CASES(tests, nodes_and_tasks_are_counted, counts);
    ADD_CASES(tests, memory_gpus_and_features_are_read, resources);
    ADD_CASES(tests, options_are_found_as_getopt_finds_them, spellings);
    ADD_CASES(tests, quotes_and_comments_are_slurms, quoting);
    ADD_CASES(tests, only_unindented_lines_before_the_first_command_count, lines);
    ADD_CASES(tests, arrays_are_read, arrays);
    ADD_CASES(tests, dependencies_are_read, dependencies);
    ADD_CASES(tests, paths_are_passed_on_unexpanded, paths);
    ADD_CASES(tests, the_other_options_are_read, others);
    ADD_CASES(tests, begin_times_are_local, beginnings);
    ADD_CASES(tests, the_command_line_outranks_the_environment_and_that_the_header, precedence);
    ADD_CASES(tests, export_chooses_the_variables, exports);
}
