/* Holds a session for as long as a command or a shell runs on this host. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "srun.h"

static const struct cli_option options[] = {
    { "no-shell", 0, NULL, "run nothing, and leave the job until scancel or its time limit" },
    { "immediate", 'I', "[SECONDS]", "give up if it cannot start in this time (1)" },
    { "kill-command", 'K', "[SIGNAL]", "signal the command if the job is revoked" },
    { "bell" },
    { "no-bell" },
    { NULL },
};

static const struct option_variable variables[] = {
    { "SALLOC_ACCOUNT", "account" },
    { "SALLOC_CONSTRAINT", "constraint" },
    { "SALLOC_EXCLUSIVE", "exclusive", true },
    { "SALLOC_GPUS", "gpus" },
    { "SALLOC_GPUS_PER_NODE", "gpus-per-node" },
    { "SALLOC_GPUS_PER_TASK", "gpus-per-task" },
    { "SALLOC_GRES", "gres" },
    { "SALLOC_IMMEDIATE", "immediate" },
    { "SALLOC_KILL_CMD", "kill-command" },
    { "SALLOC_MEM_PER_CPU", "mem-per-cpu" },
    { "SALLOC_MEM_PER_GPU", "mem-per-gpu" },
    { "SALLOC_MEM_PER_NODE", "mem" },
    { "SALLOC_PARTITION", "partition" },
    { "SALLOC_QOS", "qos" },
    { "SALLOC_RESERVATION", "reservation" },
    { "SALLOC_SIGNAL", "signal" },
    { "SALLOC_TIMELIMIT", "time" },
    { NULL },
};

static void announce(const struct launch *launch, enum news news, const char *detail)
{
    (void)detail;
    uint64_t id = launch->job_id;
    if (option(launch->cli, "quiet"))
        return;
    if (news == JOB_QUEUED) {
        tell("Pending job allocation %" PRIu64, id);
        tell("job %" PRIu64 " queued and waiting for resources", id);
    } else if (news == JOB_STARTED_LATE) {
        tell("job %" PRIu64 " has been allocated resources", id);
    } else if (news == JOB_WITHDRAWN) {
        tell("Job allocation %" PRIu64 " has been revoked.", id);
        tell("Job aborted due to signal");
    }
}

/* 0 without the option. */
static int read_kill_signal(const struct cli *cli)
{
    const char *text = option(cli, "kill-command");
    if (!text || !*text)
        return !text ? 0 : isatty(STDIN_FILENO) ? SIGHUP : SIGTERM;
    int number = find_signal(text);
    if (number <= 0) {
        complain("Invalid --kill-command specification");
        exit(EXIT_BAD_OPTION);
    }
    return number;
}

/* So that the command's srun is this one, also if Slurm is installed. */
static void put_commands_on_path(void)
{
    char directory[PATH_MAX], *path;
    const char *given = getenv("PATH"), *rest = given ? given : "/usr/bin:/bin";
    char *name = realpath("/proc/self/exe", directory) ? strrchr(directory, '/') : NULL;
    if (!name)
        return;
    *name = '\0';
    if (asprintf(&path, "%s:%s", directory, rest) < 0)
        checked(NULL);
    size_t size = strlen(directory) + 1;
    if (strncmp(rest, path, size) != 0)
        setenv("PATH", path, 1);
    free(path);
}

static bool adopt_variables(const struct launch *launch)
{
    char request[48], *reply_text;
    snprintf(request, sizeof(request), "{\"id\": %" PRIu64 "}", launch->job_id);
    lattice_error error;
    if (lattice_client_call(launch->cli->client, "GetEnvironment", request, &reply_text, &error) !=
        LATTICE_OK) {
        complain_of_stage(launch, GETTING_JOB, &error);
        return false;
    }
    json_t *reply = checked(json_loads(reply_text, 0, NULL)), *each;
    size_t i;
    json_array_foreach (member(reply, "unset"), i, each)
        unsetenv(json_string_value(each));
    json_array_foreach (member(reply, "set"), i, each) {
        char *name = checked(strdup(json_string_value(each))), *equals = strchr(name, '=');
        if (equals) {
            *equals = '\0';
            setenv(name, equals + 1, 1);
        }
        free(name);
    }
    json_decref(reply);
    lattice_free(reply_text);
    put_commands_on_path();
    return true;
}

/* -1 after saying why not. */
static pid_t start_command(const struct cli *cli, const char *directory)
{
    char *chosen = getenv("SHELL"), *shell[] = { chosen && *chosen ? chosen : "/bin/sh", NULL };
    char **words = cli->operand_count ? cli->operands : shell;
    if (option(cli, "chdir") && (chdir(directory) != 0 || setenv("PWD", directory, 1) != 0)) {
        complain("chdir(%s): %s", directory, strerror(errno));
        return -1;
    }
    pid_t child;
    int cause = posix_spawnp(&child, words[0], NULL, NULL, words, environ);
    if (cause == ENOENT)
        complain("Unable to find command \"%s\"", words[0]);
    else if (cause)
        complain("Unable to exec command \"%s\": %s", words[0], strerror(cause));
    return cause ? -1 : child;
}

/* Returns for a signal, or with false once the job cannot be watched any more. */
static bool watch_job(struct launch *launch, pid_t child, int kill_signal)
{
    lattice_job *job;
    lattice_error error;
    lattice_status status =
        lattice_client_wait(launch->cli->client, launch->job_id, 0, &job, &error);
    if (status == LATTICE_ERR_CANCELLED)
        return true;
    if (status != LATTICE_OK) {
        complain_of("Unable to watch the job", &error);
        return false;
    }
    if (strcmp(job->reason, "walltime_exceeded") == 0)
        tell("Job %" PRIu64 " has exceeded its time limit and its allocation has been revoked.",
             job->id);
    else
        tell("Job allocation %" PRIu64 " has been revoked.", job->id);
    lattice_job_free(job);
    launch->owns_job = false;
    if (kill_signal)
        kill(child, kill_signal);
    return false;
}

/* A terminal's Ctrl-C reaches the command by itself. */
static int follow_command(struct launch *launch, pid_t child, int kill_signal)
{
    int status = 0;
    for (bool is_watching = true; waitpid(child, &status, WNOHANG) == 0;) {
        if (is_watching)
            is_watching = watch_job(launch, child, kill_signal);
        else
            wait_for_signal();
        sigset_t signals = take_signals();
        if (sigismember(&signals, SIGTERM))
            kill(child, SIGTERM);
        if (sigismember(&signals, SIGHUP)) {
            kill(child, SIGHUP);
            return 128 + SIGHUP;
        }
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE;
}

static int use_session(struct launch *launch, const lattice_job_spec *job, int kill_signal)
{
    const struct cli *cli = launch->cli;
    if (!option(cli, "quiet"))
        tell("Granted job allocation %" PRIu64, launch->job_id);
    if (option(cli, "no-shell"))
        return EXIT_SUCCESS;
    catch_signal(SIGCHLD);
    pid_t child = adopt_variables(launch) ? start_command(cli, job->working_dir) : -1;
    int exit_code = child < 0 ? EXIT_FAILURE : follow_command(launch, child, kill_signal);
    /* A shell that was killed has not given the terminal back. */
    signal(SIGTTOU, SIG_IGN);
    if (launch->owns_job && !option(cli, "quiet"))
        tell("Relinquishing job allocation %" PRIu64, launch->job_id);
    end_session(launch, exit_code);
    return exit_code;
}

int salloc_main(struct cli *cli, int count, char **words)
{
    static const struct manner manner = { announce, complain_of_stage };
    lattice_submission *submission = read_with_variables(
        cli, count, words, options, (const struct option_variable *[]){ variables, NULL },
        "salloc [OPTIONS] [COMMAND [ARGUMENT...]]");
    if (!option(cli, "quiet"))
        print_warnings(submission);
    int kill_signal = read_kill_signal(cli);
    struct launch launch = { cli, &manner, .patience_ms = read_patience_ms(cli) };
    lattice_job_spec job = *lattice_submission_get_spec(submission);
    bool only_tests = option(cli, "test-only") != NULL;
    job.flags |= LATTICE_JOB_SESSION | (only_tests ? LATTICE_JOB_CHECK_ONLY : 0);
    connect_client(cli);
    int exit_code = exit_code_of_error(&launch, open_session(&launch, &job));
    if (exit_code == EXIT_SUCCESS && !only_tests)
        exit_code = use_session(&launch, &job, kill_signal);
    lattice_submission_free(submission);
    return exit_code;
}
