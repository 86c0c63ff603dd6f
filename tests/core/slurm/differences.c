/* Where we part from Slurm on purpose. doc/slurm-scripts.md gives the reasons. */
#include "cases.h"

static const struct submit_case kinder[] = {
    { .file = "#!/bin/sh\r\n#SBATCH -t 5\r\ntrue\r\n", .outcome = "seconds=300" },
    { .file = "#!/bin/sh\n#SBATCH -t 5\ntrue\r\n", .outcome = "seconds=300" },
    { .file = "\xef\xbb\xbf#!/bin/sh\n#SBATCH -t 5\ntrue\n", .outcome = "seconds=300" },
    { .file = "#SBATCH -t 5\ntrue\n", .outcome = "seconds=300" },
    { .file = "\n#!/bin/sh\ntrue\n", .outcome = "" },
    { "#SBATCH\u00a0-t\u00a05", "seconds=300" },
    { "#SBATCH --bogus", "", "job.sh:2: unknown option --bogus is ignored" },
    { "#SBATCH --Time=5", "", "Did you mean --time?" },
    { "#SBATCH --workdir=sub", "", "unknown option --workdir" },
    { "#SBATCH --volume /a:/b -Z x -N2", "nodes=2", "--volume\n-Z" },
    { "#SBATCH --walltime=1h", "", "It belongs in a #LATTICE line" },
    { "#SBATCH --segment=4 --container-name=a", "",
      "--segment has no effect\n--container-name has no effect" },
    { "#SBATCH --array=0-1001", "array=0-1001" },
    { "#SBATCH --begin=now+90s", "begin=2026-12-25T03:47:36Z" },
    { "#SLURM_CONF=/etc/slurm.conf", "" },
    { "#SBATCH --mail-type=END", "", .words = { "--mail-type=NONE" } },
    { .environment = { "SBATCH_TIMELIMIT=" }, .outcome = "env[SBATCH_TIMELIMIT=]" },
};
TEST_CASES(what_slurm_refuses_needlessly_is_read, kinder, LATTICE_DIALECT_SBATCH)

static const struct submit_case accidents[] = {
    { "#SBATCH --time=-5", .error = "is not a time limit" },
    { "#SBATCH --time=99999999999999999-0", .error = "more than 100 years" },
    { "#SBATCH --nice=x", .error = "is not a whole number" },
    { "#SBATCH --begin=2030-02-31", .error = "is not a time" },
    { "#SBATCH --signal=99", .error = "is not a signal" },
    { "#SBATCH --signal=USR1@", .error = "is not a signal" },
    { "#SBATCH --open-mode=apple", .error = "is not a mode" },
    { "#SBATCH --array=1-3%x", .error = "is not a list" },
    { "#SBATCH --array=1-3%2,5", .error = "is not a list" },
    { .words = { "--mail-user=a@b\r\nBcc: c@d" }, .error = "is not a list of mail addresses" },
    { .words = { "--mail-user=a@b>" }, .error = "is not a list" },
    { .words = { "--mail-user=-oQ" }, .error = "is not a list" },
    { .words = { "--mail-user=a@b,,c" }, .error = "is not a list" },
    { .words = { "--mail-user=a@" }, .error = "is not a list" },
    { .words = { "--mail-user=a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a" }, .error = "up to 16" },
    { "#SBATCH -N-2", .error = "is not a node count" },
    { "#SBATCH -N0-2", .error = "is not a node count" },
    { "#SBATCH -J \"\"\n#SBATCH -N2", .error = "needs a value" },
    { "#SBATCH -n1 -w n[1-2]", .error = "--ntasks allows only 1" },
};
TEST_CASES(what_slurm_accepts_by_accident_is_refused, accidents, LATTICE_DIALECT_SBATCH)

static const struct submit_case foreign[] = {
    { "#PBS -l walltime=00:05:00", "", "job.sh:2: #PBS and #BSUB lines have no effect" },
    { "#BSUB -W 5\n#BSUB -n 2", "", "job.sh:2: #PBS and #BSUB" },
    { "echo hi\n#PBS -l walltime=00:05:00", "", "job.sh:3: #PBS" },
    { "#PBS -l walltime=00:05:00", "", .words = { "--ignore-pbs" } },
};
TEST_CASES(other_schedulers_lines_are_only_warned_of, foreign, LATTICE_DIALECT_SBATCH)

static const struct submit_case narrower[] = {
    { "#SBATCH --gres=gpu:1 --gpus-per-node=2", "gpus_per_node=2" },
    { "#SBATCH --gres=gpu:a100:1,gpu:v100:1", .error = "asks for GPUs twice" },
    { "#SBATCH --gpus=a100:4 --gpus-per-task=v100:1", .error = "two types of GPU" },
    { "#SBATCH --gres=nvme:9,gpu:a100", "gpus_per_node=1 gpu_type=a100",
      "--gres counts only GPUs" },
    { "#SBATCH -C a|b", "feature[a|b]" },
    { "#SBATCH -C (a|b)&c,d", "feature[a|b] feature[c] feature[d]" },
    { "#SBATCH -C a&b|c", .error = "cannot be met as written" },
    { "#SBATCH -C [a|b]", .error = "cannot be met as written" },
    { "#SBATCH -C a*2", .error = "cannot be met as written" },
    { "#SBATCH -C !a", .error = "cannot be met as written" },
    { "#SBATCH -C (a&b)|c", .error = "cannot be met as written" },
    { "#SBATCH -C a&", .error = "cannot be met as written" },
    { "#SBATCH -N1\n#SBATCH hetjob", .error = "one kind of node" },
    { .words = { "-N1", ":", "-N2", "job.sh" }, .error = "one kind of node" },
    { "#SBATCH -w ./hosts", .error = "is a file" },
    { "#SBATCH -n20 -w n1", "tasks=20 nodelist=n1" },
    { "#SBATCH -d after:1+10", .error = "has a delay" },
    { "#SBATCH --kill-on-invalid-dep=no", "", "is always cancelled" },
    { "#SBATCH --kill-on-invalid-dep=yes --exclusive=user", "exclusive=1" },
    { "#SBATCH --switches=1", "topology=tight" },
    { "#SBATCH --switches=1@2:00", "topology=tight", "--switches ignores its time" },
    { "#SBATCH --switches=2", "", "--switches has no effect above 1" },
    { "#SBATCH --switches=1@soon", .error = "is not a count and a time" },
    { "#SBATCH --mail-user=<you>", "", "--mail-user has no effect" },
    { "#SBATCH --priority=5", "", "--priority has no effect" },
    { "#SBATCH --mem=1G", "mb_per_cpu=100 env[SBATCH_MEM_PER_CPU=100]",
      .environment = { "SBATCH_MEM_PER_CPU=100" } },
    { "#SBATCH -J caf\xe9", .error = "is not UTF-8" },
    { .environment = { "LATTICE_TOKEN=secret", "A=1" }, .outcome = "env[A=1]" },
};
TEST_CASES(what_a_spec_cannot_say_is_never_misread, narrower, LATTICE_DIALECT_SBATCH)

void add_tests(TCase *tests)
{
    ADD_CASES(tests, what_slurm_refuses_needlessly_is_read, kinder);
    ADD_CASES(tests, what_slurm_accepts_by_accident_is_refused, accidents);
    ADD_CASES(tests, other_schedulers_lines_are_only_warned_of, foreign);
    ADD_CASES(tests, what_a_spec_cannot_say_is_never_misread, narrower);
}
