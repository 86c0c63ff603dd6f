/* What srun has beyond the options of sbatch, and the step that they describe together. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <lattice/hostlist.h>

#include "srun.h"

static const struct cli_option options[] = {
    { "jobid", 0, "ID", "the job to run in; by default that of SLURM_JOB_ID, or a new one" },
    { "label", 'l', NULL, "start each line with its task's number" },
    { "unbuffered", 'u', NULL, "do not wait for the end of a line" },
    { "pty", 0, NULL, "run task 0 in a terminal" },
    { "mpi", 0, "TYPE", "pmi2 and pmix both offer all protocols; or none, or list" },
    { "kill-on-bad-exit", 'K', "[0|1]", "end the step if a task fails" },
    { "distribution", 'm', "METHOD", "block, cyclic, plane=SIZE or arbitrary" },
    { "relative", 'r', "N", "start at this node of the job, from 0" },
    { "overlap", 0, NULL, "share CPUs and GPUs with other steps" },
    { "exact", 0, NULL, "take only the CPUs that the tasks need, as always" },
    { "overcommit", 'O', NULL, "a node may get more tasks than it has CPUs" },
    { "immediate", 'I', "[SECONDS]", "give up if it cannot start in this time (1)" },
    { "disable-status", 'X', NULL, "pass on the first Ctrl-C" },
    { "quit-on-interrupt", 0, NULL, "the same" },
    { "external-launcher" },
    { "multi-prog" },
    { "het-group", 0, "GROUPS" },
    { "no-allocate", 'Z' },
    /* Without effect. */
    { "bcast", 0, "[PATH]" },
    { "bcast-exclude", 0, "PATHS" },
    { "compress", 0, "[TYPE]" },
    { "cpu-bind", 0, "TYPE" },
    { "cpu_bind", 0, "TYPE" },
    { "cpus-per-gpu", 0, "N" },
    { "epilog", 0, "PROGRAM" },
    { "msg-timeout", 0, "SECONDS" },
    { "no-kill", 'k', "[off]" },
    { "preserve-env", 'E' },
    { "prolog", 0, "PROGRAM" },
    { "send-libs", 0, "[yes|no]" },
    { "slurmd-debug", 0, "LEVEL" },
    { "task-epilog", 0, "PROGRAM" },
    { "task-prolog", 0, "PROGRAM" },
    { "threads", 'T', "N" },
    { "wait", 'W', "SECONDS" },
    { NULL },
};

static const char unbound[] = "tasks may use all that their node has";
static const char in_place[] = "the program must be on each node";
static const char no_hook[] = "the program is not run";

/* Those that change nothing that a user would see are left out. */
static const struct idle_option {
    const char *name, *instead;
    const char *harmless; /* Values, each between spaces. */
    bool is_routine;      /* Tools pass it in every job. */
} idle_options[] = {
    { "bcast", in_place },
    { "send-libs", in_place },
    { "cpu-bind", unbound, " q quiet no none quiet,none " },
    { "cpu_bind", unbound, " q quiet no none quiet,none " },
    { "cpus-per-gpu", "it asks for no CPUs; --cpus-per-task does", .is_routine = true },
    { "no-kill", "losing a node ends the step", " off ", true },
    { "preserve-env", "the variables describe the step" },
    { "prolog", no_hook, " none " },
    { "epilog", no_hook, " none " },
    { "task-prolog", no_hook, " none " },
    { "task-epilog", no_hook, " none " },
    { "wait", "the other tasks are waited for", " 0 " },
};

static const struct option_variable step_variables[] = {
    { "SLURM_JOBID", "jobid" },
    { "SLURM_JOB_ID", "jobid" },
    { "SLURM_LABELIO", "label", true },
    { "SLURM_UNBUFFEREDIO", "unbuffered", true },
    { "SLURM_MPI_TYPE", "mpi" },
    { "SLURM_KILL_BAD_EXIT", "kill-on-bad-exit" },
    { "SLURM_DISTRIBUTION", "distribution" },
    { "SLURM_OVERLAP", "overlap", true },
    { "SLURM_OVERCOMMIT", "overcommit", true },
    { "SLURM_IMMEDIATE", "immediate" },
    { "SLURM_DISABLE_STATUS", "disable-status", true },
    { "SLURM_EXPORT_ENV", "export" },
    { "SRUN_EXPORT_ENV", "export" },
    { "SRUN_CPUS_PER_TASK", "cpus-per-task" },
    { "SLURM_STDINMODE", "input" },
    { "SLURM_STDOUTMODE", "output" },
    { "SLURM_STDERRMODE", "error" },
    { "SLURM_OPEN_MODE", "open-mode" },
    { "SLURM_REMOTE_CWD", "chdir" },
    { "SLURM_WORKING_DIR", "chdir" },
    { "SLURM_TIMELIMIT", "time" },
    { "SLURM_STEP_GRES", "gres" },
    { NULL },
};

/* In a job these describe that job, which a step follows anyway. */
static const struct option_variable job_variables[] = {
    { "SLURM_ACCOUNT", "account" },
    { "SLURM_CONSTRAINT", "constraint" },
    { "SLURM_DEPENDENCY", "dependency" },
    { "SLURM_EXCLUSIVE", "exclusive", true },
    { "SLURM_GPUS", "gpus" },
    { "SLURM_GPUS_PER_NODE", "gpus-per-node" },
    { "SLURM_GPUS_PER_TASK", "gpus-per-task" },
    { "SLURM_GRES", "gres" },
    { "SLURM_JOB_NAME", "job-name" },
    { "SLURM_MEM_PER_CPU", "mem-per-cpu" },
    { "SLURM_MEM_PER_GPU", "mem-per-gpu" },
    { "SLURM_MEM_PER_NODE", "mem" },
    { "SLURM_NNODES", "nodes" },
    { "SLURM_JOB_NUM_NODES", "nodes" },
    { "SLURM_NPROCS", "ntasks" },
    { "SLURM_NTASKS", "ntasks" },
    { "SLURM_NTASKS_PER_NODE", "ntasks-per-node" },
    { "SLURM_PARTITION", "partition" },
    { "SLURM_QOS", "qos" },
    { "SLURM_RESERVATION", "reservation" },
    { "SLURM_SIGNAL", "signal" },
    { NULL },
};

/* NULL if neither is set. */
static const char *either_variable(const char *name, const char *older_name)
{
    const char *value = getenv(name);
    if (!value || !*value)
        value = getenv(older_name);
    return value && *value ? value : NULL;
}

static const char *job_of_variables(void)
{
    return either_variable("SLURM_JOB_ID", "SLURM_JOBID");
}

static void warn_of_idle_options(const struct cli *cli)
{
    bool is_in_job = option(cli, "jobid") != NULL;
    for (const struct idle_option *each = idle_options; each < idle_options + LENGTH(idle_options);
         each++) {
        const char *value = option(cli, each->name);
        char spaced[32];
        snprintf(spaced, sizeof(spaced), " %s ", value ? value : "");
        if (value && !(each->is_routine && is_in_job) &&
            !(each->harmless && strstr(each->harmless, spaced)))
            tell("warning: --%s has no effect: %s", each->name, each->instead);
    }
    if (getenv("SLURM_HOSTFILE") && !option(cli, "nodelist"))
        tell("warning: SLURM_HOSTFILE has no effect: -m arbitrary -w \"$(cat FILE)\" places tasks");
    static const char *const sizes[] = { "mem", "mem-per-cpu", "mem-per-gpu" };
    for (size_t i = 0; is_in_job && i < LENGTH(sizes); i++) {
        if (option(cli, sizes[i]) && strcmp(option(cli, sizes[i]), "0") != 0)
            tell("warning: --%s has no effect: steps share their job's memory", sizes[i]);
    }
    static const char *const of_jobs[] = {
        "checkpoint",  "data-mount",    "data-output",    "expose",
        "mem-bind",    "memory-policy", "network-domain", "no-data-defaults",
        "resume-from", "scratch",       "telemetry",      "tmp",
    };
    for (size_t i = 0; is_in_job && i < LENGTH(of_jobs); i++) {
        if (option(cli, of_jobs[i]))
            tell("warning: --%s has no effect: it belongs to the job, which exists", of_jobs[i]);
    }
}

static void refuse_what_is_missing(const struct cli *cli)
{
    if (option(cli, "multi-prog") || option(cli, "het-group") ||
        has_several_programs((const char *const *)cli->operands)) {
        complain("a step runs one program: --multi-prog, --het-group and \":\" are not supported");
        tell("hint: Run a script that chooses the program by $SLURM_PROCID, or use mpirun.");
        exit(EXIT_FAILURE);
    }
    if (option(cli, "test-only") && option(cli, "jobid"))
        fail("--test-only checks a request for a new job, and this step is for an existing one");
    if (option(cli, "no-allocate"))
        fail("--no-allocate is not supported: every step belongs to a job");
    if (option(cli, "exclusive") && option(cli, "overlap") && !getenv("SLURM_OVERLAP"))
        fail("--exclusive and --overlap are mutually exclusive");
    if (option(cli, "relative") && !option(cli, "jobid")) {
        tell("fatal: --relative option invalid for job allocation request");
        exit(EXIT_FAILURE);
    }
    if (cli->operand_count == 0) {
        tell("fatal: No command given to execute.");
        exit(EXIT_FAILURE);
    }
}

lattice_submission *read_srun_options(struct cli *cli, int count, char **words)
{
    const struct option_variable *lists[] = { step_variables,
                                              job_of_variables() ? NULL : job_variables, NULL };
    lattice_submission *submission = read_with_variables(cli, count, words, options, lists,
                                                         "srun [OPTIONS] PROGRAM [ARGUMENT...]");
    if (option(cli, "mpi") && strcmp(option(cli, "mpi"), "list") == 0) {
        puts("MPI plugin types are...\n\tnone\n\tpmi2\n\tpmix");
        lattice_submission_free(submission);
        exit(EXIT_SUCCESS);
    }
    refuse_what_is_missing(cli);
    if (!option(cli, "quiet")) {
        print_warnings(submission);
        warn_of_idle_options(cli);
    }
    return submission;
}

uint64_t find_srun_job(const struct cli *cli)
{
    const char *text = option(cli, "jobid");
    uint64_t id = text ? strtoull(text, NULL, 10) : 0;
    if (text && (!id || text[strspn(text, "0123456789")]))
        fail("Invalid numeric value \"%s\" for --jobid.", text);
    return id;
}

/* A script names what the MPI of some other cluster spoke. If this one's spoke another, and that
 * were withheld, each of its ranks would think itself alone. */
static uint32_t read_mpi(const char *type)
{
    if (!type || strcmp(type, "pmi2") == 0 || strcmp(type, "pmix") == 0 ||
        strncmp(type, "pmix_v", strlen("pmix_v")) == 0)
        return LATTICE_OFFER_ALL;
    if (strcmp(type, "none") == 0)
        return LATTICE_OFFER_NONE;
    fail("Invalid MPI type '%s', --mpi=list for acceptable types", type);
}

/* What follows a colon or a comma is about sockets and cores. */
static void read_distribution(const char *text, lattice_step_spec *step)
{
    static const char *const names[] = { "block", "cyclic", "plane", "arbitrary", "*" };
    size_t size = strcspn(text, ":,="), found = 0;
    while (found < LENGTH(names) &&
           (size != strlen(names[found]) || strncasecmp(text, names[found], size) != 0))
        found++;
    const char *plane = text[size] == '=' ? text + size + 1 : getenv("SLURM_DIST_PLANESIZE");
    if (found == LATTICE_DISTRIBUTE_PLANE && plane)
        step->plane_size = (uint32_t)strtoul(plane, NULL, 10);
    bool is_about_packing = strcasecmp(text, "pack") == 0 || strcasecmp(text, "nopack") == 0;
    if ((found == LENGTH(names) && !is_about_packing) ||
        (found == LATTICE_DISTRIBUTE_PLANE && !step->plane_size)) {
        complain("Invalid --distribution specification");
        exit(EXIT_BAD_OPTION);
    }
    step->distribution = found <= LATTICE_DISTRIBUTE_ARBITRARY ? (uint32_t)found : 0;
}

static uint32_t count_of_variable(const char *name, const char *older_name)
{
    const char *text = either_variable(name, older_name);
    return text ? read_count(name, text) : 0;
}

/* Scripts change the variables of their job to shape its steps. */
static void follow_variables(const struct cli *cli, lattice_step_spec *step)
{
    size_t named = 0;
    if (step->nodelist)
        lattice_hostlist_count(step->nodelist, &named, NULL);
    if (!step->tasks)
        step->tasks = count_of_variable("SLURM_NTASKS", "SLURM_NPROCS");
    if (!option(cli, "nodes")) {
        bool is_open = step->exclude || option(cli, "relative") ||
                       (option(cli, "ntasks") && step->tasks_per_node);
        step->nodes = is_open ? 0 : count_of_variable("SLURM_JOB_NUM_NODES", "SLURM_NNODES");
        if (step->nodes < named)
            step->nodes = 0;
    }
    if (step->tasks && step->tasks < step->nodes)
        step->nodes = step->tasks;

    if (step->tasks_per_node && step->nodes && !step->max_nodes &&
        step->tasks > (uint64_t)step->nodes * step->tasks_per_node) {
        tell("Warning: can't honor --ntasks-per-node set to %" PRIu32 " which doesn't match the "
             "requested tasks %" PRIu32 " with the number of requested nodes %" PRIu32
             ". Ignoring --ntasks-per-node.",
             step->tasks_per_node, step->tasks, step->nodes);
        step->tasks_per_node = 0;
    }
}

static uint64_t read_flags(const struct cli *cli)
{
    const char *kills = option(cli, "kill-on-bad-exit");
    bool overlaps = option(cli, "overlap") || option(cli, "pty") || option(cli, "overcommit") ||
                    option(cli, "external-launcher");
    return (option(cli, "label") ? LATTICE_STEP_LABEL : 0) |
           (option(cli, "unbuffered") ? LATTICE_STEP_UNBUFFERED : 0) |
           (option(cli, "pty") && isatty(STDIN_FILENO) ? LATTICE_STEP_TERMINAL : 0) |
           (option(cli, "overcommit") ? LATTICE_STEP_OVERCOMMIT : 0) |
           (option(cli, "relative") ? LATTICE_STEP_RELATIVE : 0) |
           (option(cli, "exclusive") || !overlaps ? LATTICE_STEP_EXCLUSIVE : 0) |
           (kills && (!*kills || read_count("--kill-on-bad-exit", kills))
                ? 0
                : LATTICE_STEP_KEEP_GOING);
}

/* NULL sends it to srun. */
static const char *read_destination(const char *name, const char *file)
{
    if (file && *file && !file[strspn(file, "0123456789")])
        fail("--%s=%s would show one task alone, which is not supported; for a file, write ./%s",
             name, file, file);
    return file && strcasecmp(file, "all") != 0 ? file : NULL;
}

lattice_step_spec read_srun_step(const struct cli *cli, const lattice_job_spec *job,
                                 uint64_t job_id)
{
    lattice_step_spec step = step_of(job);
    step.flags |= read_flags(cli);
    step.pmi = read_mpi(option(cli, "mpi"));
    step.output = read_destination("output", job->output);
    step.error_output = read_destination("error", job->error_output);
    if (option(cli, "pty") && !(step.flags & LATTICE_STEP_TERMINAL))
        complain("Not using a pseudo-terminal, disregarding --pty option");
    if (!step.input && !option(cli, "pty"))
        step.input = "all";
    if (option(cli, "relative"))
        step.first_node = read_count("--relative", option(cli, "relative"));
    if (option(cli, "distribution"))
        read_distribution(option(cli, "distribution"), &step);

    const char *own_job = job_of_variables();
    if (step.distribution == LATTICE_DISTRIBUTE_ARBITRARY)
        step.nodes = step.max_nodes = 0;
    else if (own_job && strtoull(own_job, NULL, 10) == job_id)
        follow_variables(cli, &step);
    if (!job_id)
        leave_layout_to_job(&step);
    return step;
}
