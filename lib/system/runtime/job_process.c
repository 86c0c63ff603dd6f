#include "system/runtime/job_process.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "core/message/limit.h"
#include "lattice/v1/enclosure.pb-c.h"
#include "system/runtime/cgroup.h"
#include "system/runtime/job_environment.h"

/* As a shell exits. */
enum {
    EXIT_NOT_STARTED = 1,
    EXIT_NOT_EXECUTABLE = 126,
    EXIT_NOT_FOUND = 127,
};

struct program {
    char **argv, **environment;
    char **script; /* Its place in `argv`, or NULL. */
    bool is_wrapped;
    char pid_variable[40], script_by_descriptor[32];
};

lattice_status lattice__become(const PB(Identity) *identity, lattice_error *error)
{
    if (geteuid() != 0 && geteuid() != identity->uid)
        return lattice__fail(error, LATTICE_ERR_DENIED, "",
                             "the node's agent is not root, so it cannot act for user %s",
                             identity->user);
    /* To the calls below, -1 means "leave it as it is", which is root. */
    if (identity->uid == (uid_t)-1 || identity->gid == (gid_t)-1)
        return lattice__fail(error, LATTICE_ERR_DENIED, "", "user %s has no account",
                             identity->user);
    if (geteuid() == 0 && (setgroups(identity->n_groups, identity->groups) != 0 ||
                           setgid(identity->gid) != 0 || setuid(identity->uid) != 0))
        return lattice__fail_errno(error, errno, "", "cannot become user %s", identity->user);
    return LATTICE_OK;
}

static lattice_status give_file(const char *path, const void *bytes, size_t size, mode_t mode,
                                const PB(Identity) *owner, lattice_error *error)
{
    OWNED(close) int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0);
    if (fd < 0 || !lattice__write_all(fd, bytes, size) || fchmod(fd, mode) != 0 ||
        (geteuid() == 0 && fchown(fd, owner->uid, owner->gid) != 0))
        return lattice__fail_errno(error, errno, "", "cannot write %s", path);
    return LATTICE_OK;
}

/* Read here as the kernel would, so that the spool can be on a noexec mount. Returns the count. */
static size_t read_interpreter(struct lattice__arena *arena, ProtobufCBinaryData script,
                               char **words)
{
    words[0] = "/bin/sh";
    if (script.len < 2 || memcmp(script.data, "#!", 2) != 0)
        return 1;
    const uint8_t *end = memchr(script.data, '\n', script.len);
    char *line = lattice__arena_memdup(arena, script.data + 2,
                                       (end ? (size_t)(end - script.data) : script.len) - 2);
    if (!line)
        return 1;
    for (size_t size = strlen(line); size && strchr(" \t", line[size - 1]);)
        line[--size] = '\0';
    line += strspn(line, " \t");
    if (*line)
        words[0] = strsep(&line, " \t");
    if (!line || !*line)
        return 1;
    words[1] = line + strspn(line, " \t");
    return 2;
}

static void make_arguments(struct lattice__arena *arena, const PB(SupervisorOrder) *order,
                           const char *script_path, struct program *program)
{
    const PB(Launch) *launch = order->launch;
    size_t wrapper_count = order->setup ? order->setup->n_wrapper : 0;
    char **next = program->argv =
        lattice__arena_calloc(arena, wrapper_count + launch->n_command + 4, sizeof(char *));
    if (!next)
        return;
    for (size_t i = 0; i < wrapper_count; i++)
        *next++ = order->setup->wrapper[i];
    program->is_wrapped = wrapper_count > 0;
    if (wrapper_count && order->setup->replaces_program)
        return;
    if (launch->script.len) {
        next += read_interpreter(arena, launch->script, next);
        program->script = next;
        *next++ = lattice__arena_strdup(arena, script_path);
    }
    for (size_t i = 0; i < launch->n_command; i++)
        *next++ = launch->command[i];
}

static void unlock_memory(void)
{
    struct rlimit limit = { RLIM_INFINITY, RLIM_INFINITY };
    if (setrlimit(RLIMIT_MEMLOCK, &limit) != 0 && getrlimit(RLIMIT_MEMLOCK, &limit) == 0)
        setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
}

/* The submitter names these, so none may pass the node's hard limit. */
void lattice__job_set_limits(const PB(Launch) *launch)
{
    for (size_t i = 0; i < launch->n_limits; i++) {
        int resource = lattice__limit_resource(launch->limits[i]->key);
        int64_t wanted = launch->limits[i]->value;
        struct rlimit limit;
        if (resource < 0 || getrlimit(resource, &limit) != 0)
            continue;
        limit.rlim_cur = wanted < 0 ? limit.rlim_max : LESSER((rlim_t)wanted, limit.rlim_max);
        setrlimit(resource, &limit);
    }
}

static lattice_status open_as(int target, const char *path, int flags, lattice_error *error)
{
    OWNED(close) int fd = open(path, flags | O_NOCTTY | O_CLOEXEC, 0666);
    if (fd < 0 || dup2(fd, target) < 0)
        return lattice__fail_errno(error, errno, "", "cannot open the %s file %s",
                                   target == STDIN_FILENO ? "input" : "output", path);
    return LATTICE_OK;
}

static lattice_status open_outputs(const PB(Launch) *launch, lattice_error *error)
{
    int flags = O_WRONLY | O_CREAT | O_APPEND | (launch->append ? 0 : O_TRUNC);
    TRY(open_as(STDOUT_FILENO, launch->output, flags, error));
    dup2(STDOUT_FILENO, STDERR_FILENO);
    if (strcmp(launch->error_output, launch->output) == 0)
        return LATTICE_OK;
    return open_as(STDERR_FILENO, launch->error_output, flags, error);
}

static lattice_status enter_directory(const PB(Launch) *launch, lattice_error *error)
{
    if (chdir(launch->working_dir) == 0)
        return LATTICE_OK;
    lattice__describe_errno(error, errno, "", "cannot enter the directory %s", launch->working_dir);
    if (!*launch->fallback_dir || chdir(launch->fallback_dir) != 0)
        return LATTICE_ERR_SYSTEM;
    dprintf(STDERR_FILENO, "lattice: %s; going to %s instead\n", error->message,
            launch->fallback_dir);
    return LATTICE_OK;
}

lattice_status lattice__job_enter(const PB(Launch) *launch, lattice_error *error)
{
    setsid();
    /* Nothing of the agent's stays within the job's reach, not even as /dev/stderr. */
    TRY(open_as(STDIN_FILENO, "/dev/null", O_RDWR, error));
    dup2(STDIN_FILENO, STDOUT_FILENO);
    dup2(STDIN_FILENO, STDERR_FILENO);
    unlock_memory();
    umask(launch->umask);
    return lattice__become(launch->identity, error);
}

static lattice_status prepare(const PB(Launch) *launch, lattice_error *error)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    TRY(lattice__job_enter(launch, error));
    lattice_status status = open_outputs(launch, error);
    /* An output file usually cannot be made because the directory is missing, so say that. */
    if (status == LATTICE_OK || access(launch->working_dir, X_OK) != 0)
        TRY(enter_directory(launch, error));
    TRY(status);
    if (*launch->input)
        TRY(open_as(STDIN_FILENO, launch->input, O_RDONLY, error));
    lattice__job_set_limits(launch);
    return LATTICE_OK;
}

/* Above 9, which a shell script may use for its own redirections. */
static int open_script(const char *path)
{
    OWNED(close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 10);
}

/* The spool may be under a directory that the job's user cannot enter. */
static void keep_script_within_reach(struct program *program, int script_fd)
{
    if (script_fd < 0 || access(*program->script, R_OK) == 0 || fcntl(script_fd, F_SETFD, 0) != 0)
        return;
    snprintf(program->script_by_descriptor, sizeof(program->script_by_descriptor), "/dev/fd/%d",
             script_fd);
    *program->script = program->script_by_descriptor;
}

static _Noreturn void run_child(const PB(Launch) *launch, struct program *program, int report_fd)
{
    /* Output paths are opened before the exec, and one could name a descriptor through /proc. */
    close_range(STDERR_FILENO + 1, (unsigned)report_fd - 1, 0);
    close_range((unsigned)report_fd + 1, ~0U, 0);
    lattice_error error;
    int exit_code = EXIT_NOT_STARTED;
    int script_fd = program->script ? open_script(*program->script) : -1;
    if (prepare(launch, &error) == LATTICE_OK) {
        keep_script_within_reach(program, script_fd);
        snprintf(program->pid_variable, sizeof(program->pid_variable), "SLURM_TASK_PID=%d",
                 getpid());
        environ = program->environment;
        execvp(program->argv[0], program->argv);
        exit_code = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE;
        lattice__describe_errno(&error, errno, "", "cannot run %s%s",
                                program->script && !program->is_wrapped ? "the interpreter " : "",
                                program->argv[0]);
    }
    lattice__write_all(report_fd, &error, sizeof(error));
    dprintf(STDERR_FILENO, "lattice: %s\n", error.message);
    _exit(exit_code);
}

lattice_status lattice__job_furnish(const char *directory, const PB(SupervisorOrder) *order,
                                    lattice_error *error)
{
    const PB(Launch) *launch = order->launch;
    umask(022);
    if (*order->cgroup && mkdir(order->cgroup, 0755) != 0)
        return lattice__fail_errno(error, errno, "", "cannot make the cgroup %s", order->cgroup);
    struct lattice__path token = lattice__path_join(directory, "token");
    lattice_status status =
        give_file(token.text, launch->token, strlen(launch->token), 0400, launch->identity, error);
    if (status != LATTICE_OK) {
        unlink(token.text);
        rmdir(order->cgroup);
    }
    return status;
}

pid_t lattice__job_fork(const PB(SupervisorOrder) *order)
{
    return *order->cgroup ? lattice__cgroup_fork(order->cgroup) : fork();
}

lattice_status lattice__job_process_start(struct lattice__arena *arena, const char *directory,
                                          const PB(SupervisorOrder) *order,
                                          struct lattice__job_process *process,
                                          lattice_error *error)
{
    const PB(Launch) *launch = order->launch;
    struct lattice__path script = lattice__path_join(directory, "script");
    if (launch->script.len)
        TRY(give_file(script.text, launch->script.data, launch->script.len, 0500, launch->identity,
                      error));
    struct program program = { 0 };
    make_arguments(arena, order, script.text, &program);
    program.environment =
        lattice__script_environment(arena, directory, order, program.pid_variable);
    if (arena->failed)
        return lattice__fail_nomem(error);

    int report[2];
    if (pipe2(report, O_CLOEXEC | O_NONBLOCK) != 0)
        return lattice__fail_errno(error, errno, "", "cannot make a pipe");
    pid_t pid = lattice__job_fork(order);
    if (pid == 0)
        run_child(launch, &program, report[1]);
    int cause = errno;
    close(report[1]);
    if (pid < 0) {
        close(report[0]);
        return lattice__fail_errno(error, cause, "", "cannot start the job's process");
    }
    *process = (struct lattice__job_process){ pid, report[0] };
    return LATTICE_OK;
}

bool lattice__job_note(const PB(Launch) *launch, const char *note)
{
    pid_t pid = fork();
    if (pid != 0)
        return pid > 0;
    close_range(0, ~0U, 0);
    if (lattice__become(launch->identity, NULL) == LATTICE_OK)
        dprintf(open(launch->error_output, O_WRONLY | O_APPEND | O_NONBLOCK | O_NOCTTY),
                "lattice: %s\n", note);
    _exit(EXIT_SUCCESS);
}
