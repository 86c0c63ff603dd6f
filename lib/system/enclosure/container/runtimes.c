#include "system/enclosure/container/runtimes.h"

#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/error.h"
#include "base/text.h"
#include "system/enclosure/calls.h"
#include "system/enclosure/container/root.h"
#include "system/os/file.h"
#include "system/runtime/identity.h"

#define NAME "lattice"
#define PID_FILE LATTICE__WORKSHOP "/pid"
#define HOOKS LATTICE__WORKSHOP "/hooks"
#define PODMANS LATTICE__WORKSHOP "/podman"
#define PODMANS_RUNC LATTICE__WORKSHOP "/runc"
#define RUNC_STATE LATTICE__WORKSHOP "/state"

enum {
    EXIT_NOT_FOUND = 127,
    LONGEST_COMPLAINT_BYTES = 200,
};

DEFINE_OWNED(json_t, json_decref)

struct command {
    struct lattice__arena *arena;
    const PB(Container) *order;
    const PB(Identity) *user;     /* NULL: it runs with the agent's rights. */
    struct lattice__buffer words; /* Pointers. */
    int errors;                   /* A file of what it has said. */
};

static void add_words(struct command *command, const char *const *words, size_t count)
{
    if (count)
        lattice__buffer_append(&command->words, words, count * sizeof(*words));
}

#define ADD(command, ...)                                    \
    add_words(command, (const char *const[]){ __VA_ARGS__ }, \
              sizeof((const char *const[]){ __VA_ARGS__ }) / sizeof(char *))

static void add_sites_options(struct command *command)
{
    add_words(command, (const char *const *)command->order->options, command->order->n_options);
}

/* Uses the words up. `input` and `output` may be -1. */
static lattice_status start(struct command *command, int input, int output, pid_t *pid,
                            lattice_error *error)
{
    ADD(command, NULL);
    if (command->words.failed || command->arena->failed)
        return lattice__fail_nomem(error);
    char *const *argv = (char *const *)(void *)command->words.data;
    command->words.size = 0;
    if ((*pid = fork()) != 0)
        return *pid > 0 ? LATTICE_OK
                        : lattice__fail_errno(error, errno, "", "cannot start %s", argv[0]);
    dup2(input >= 0 ? input : open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(output >= 0 ? output : command->errors, STDOUT_FILENO);
    dup2(command->errors, STDERR_FILENO);
    close_range(STDERR_FILENO + 1, ~0U, 0);
    if (!command->user || lattice__become(command->user, NULL) == LATTICE_OK)
        execvp(argv[0], argv);
    int cause = errno;
    dprintf(STDERR_FILENO, "%s\n", strerrordesc_np(cause));
    _exit(cause == ENOENT ? EXIT_NOT_FOUND : EXIT_FAILURE);
}

static lattice_status complain(const struct command *command, int status, lattice_error *error)
{
    const char *program = command->order->program;
    char text[4096] = "";
    off_t end = lseek(command->errors, 0, SEEK_END);
    ssize_t size =
        pread(command->errors, text, sizeof(text) - 1, GREATER(end - (off_t)sizeof(text) + 1, 0));
    while (size > 0 && text[size - 1] == '\n')
        text[--size] = '\0';
    char *line = strrchr(text, '\n') ? strrchr(text, '\n') + 1 : text;
    if (WEXITSTATUS(status) == EXIT_NOT_FOUND && strcmp(line, strerrordesc_np(ENOENT)) == 0)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND,
                             "An admin can install it, or set containers.runtime.",
                             "the container runtime %s is not installed on the node", program);
    /* The cause comes last. */
    line += strlen(line) - LESSER(strlen(line), LONGEST_COMPLAINT_BYTES);
    for (char *each = line; *each; each++) {
        if (*each < ' ' || *each > '~')
            *each = '?';
    }
    return lattice__fail(error, LATTICE_ERR_SYSTEM, "", "%s failed: %s", program, line);
}

static lattice_status run(struct command *command, lattice_error *error)
{
    pid_t pid;
    int status = -1;
    TRY(start(command, -1, -1, &pid, error));
    TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    return status == 0 ? LATTICE_OK : complain(command, status, error);
}

static bool read_pid(int fd, uint64_t *pid)
{
    char text[32] = "";
    return read(fd, text, sizeof(text) - 1) > 0 &&
           lattice__text_scan_number(&(const char *){ text }, pid);
}

/* Takes `document`, which may be NULL. */
static lattice_status write_json(const char *path, json_t *document, lattice_error *error)
{
    OWNED(json_decref) json_t *owned = document;
    if (!owned)
        return lattice__fail_nomem(error);
    if (!path || json_dump_file(owned, path, 0) != 0)
        return lattice__fail_errno(error, errno, "", "cannot write the runtime's settings");
    return LATTICE_OK;
}

static json_t *describe_hook(const char *line)
{
    json_t *words = json_array();
    for (size_t size; *(line += strspn(line, " ")); line += size) {
        size = strcspn(line, " ");
        json_array_append_new(words, json_stringn(line, size));
    }
    return json_pack("{s:O, s:o, s:[s+]}", "path", json_array_get(words, 0), "args", words, "env",
                     "PATH=", getenv("PATH"));
}

/* NVIDIA's hook reads these from the container's process. */
static const char *visible_gpus(const struct command *command)
{
    const char *uuids = command->order->gpu_uuids;
    return lattice__arena_format(command->arena, "NVIDIA_VISIBLE_DEVICES=%s",
                                 *uuids ? uuids : "void");
}
#define GPU_CAPABILITIES "NVIDIA_DRIVER_CAPABILITIES=compute,utility"

static json_t *describe_mount(const char *type, const char *source, const char *target,
                              const char *option)
{
    return json_pack("{s:s, s:s, s:s, s:[s,s,s*]}", "type", type, "source", source, "destination",
                     target, "options", "nosuid", option,
                     strcmp(type, "bind") == 0 ? "rbind" : NULL);
}

static json_t *describe_bundle(const struct command *command)
{
    const PB(Container) *order = command->order;
    json_t *mounts = json_pack("[o,o,o]", describe_mount("proc", "proc", "/proc", "nodev"),
                               describe_mount("tmpfs", "tmpfs", "/dev", "mode=755"),
                               describe_mount("tmpfs", "tmpfs", "/tmp", "mode=1777"));
    json_t *hooks = json_array();
    int failure = 0;
    for (size_t i = 0; i < order->n_site_mounts; i++) {
        const PB(Mount) *mount = order->site_mounts[i];
        failure |=
            json_array_append_new(mounts, describe_mount("bind", mount->source, mount->target,
                                                         mount->writable ? "rw" : "ro"));
    }
    for (size_t i = 0; i < order->n_hooks; i++)
        failure |= json_array_append_new(hooks, describe_hook(order->hooks[i]));
    json_t *process =
        json_pack("{s:{s:i, s:i}, s:[s], s:[s,s], s:s, s:{}, s:b}", "user", "uid", 0, "gid", 0,
                  "args", LATTICE__CONTAINER_PROGRAM, "env", visible_gpus(command),
                  GPU_CAPABILITIES, "cwd", "/", "capabilities", "noNewPrivileges", true);
    return json_pack("{s:s, s:{s:s}, s:o, s:o, s:{s:o}, s:{s:[{s:s}]}}", "ociVersion",
                     failure ? NULL : "1.0.2", "root", "path", LATTICE__CONTAINER_ROOT, "process",
                     process, "mounts", mounts, "hooks", "prestart", hooks, "linux", "namespaces",
                     "type", "mount");
}

static lattice_status create_with_runc(struct command *command, lattice_error *error)
{
    TRY(write_json(LATTICE__WORKSHOP "/config.json", describe_bundle(command), error));
    ADD(command, command->order->program, "--root=" RUNC_STATE, "--rootless=true");
    add_sites_options(command);
    ADD(command, "create", "--bundle=" LATTICE__WORKSHOP, "--pid-file=" PID_FILE,
        "--no-new-keyring", NAME);
    return run(command, error);
}

/* Its releases differ on the final s of one key. */
static lattice_status configure_podman(const struct command *command, lattice_error *error)
{
    static const char settings[] = "[engine]\n"
                                   "runtime_supports_nocgroup = [\"runc\"]\n"
                                   "runtime_supports_nocgroups = [\"runc\"]\n"
                                   "[containers]\n"
                                   "default_sysctls = []\n"
                                   "keyring = false\n";
    /* Told to make no cgroups, it passes on an option that only crun has. */
    static const char runc[] =
        "#!/bin/sh\n"
        "for word do\n"
        "  shift\n"
        "  case $word in --cgroup-manager|disabled) ;; *) set -- \"$@\" \"$word\"; esac\n"
        "done\n"
        "exec runc --root=" RUNC_STATE " --rootless=true \"$@\"\n";
    TRY(lattice__file_replace(PODMANS_RUNC, runc, strlen(runc), 0755, false, error));
    TRY(lattice__directory_make(HOOKS, 0755, error));
    TRY(lattice__file_replace(PODMANS ".conf", settings, strlen(settings), 0644, false, error));
    if (setenv("CONTAINERS_CONF", PODMANS ".conf", true) != 0)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < command->order->n_hooks; i++)
        TRY(write_json(lattice__arena_format(command->arena, HOOKS "/%04zu.json", i),
                       json_pack("{s:s, s:o, s:{s:b}, s:[s]}", "version", "1.0.0", "hook",
                                 describe_hook(command->order->hooks[i]), "when", "always", true,
                                 "stages", "prestart"),
                       error));
    return LATTICE_OK;
}

static void add_podman(struct command *command)
{
    ADD(command, command->order->program, "--root=" PODMANS "/storage", "--runroot=" PODMANS "/run",
        "--tmpdir=" PODMANS "/tmp", "--network-config-dir=" PODMANS "/network",
        "--hooks-dir=" HOOKS, "--storage-driver=vfs", "--cgroup-manager=cgroupfs",
        "--events-backend=none", "--runtime=" PODMANS_RUNC);
}

static lattice_status create_with_podman(struct command *command, lattice_error *error)
{
    const PB(Container) *order = command->order;
    const char *pid_file = PID_FILE;
    TRY(configure_podman(command, error));
    add_podman(command);
    ADD(command, "create", "--name", NAME, "--pidfile", pid_file, "--cgroups=disabled",
        "--network=host", "--ipc=host", "--uts=host", "--cgroupns=host", "--dns=none", "--no-hosts",
        "--log-driver=none", "--ulimit=host", "--cap-drop=all", "--security-opt=no-new-privileges",
        "--tmpfs=/tmp:exec,mode=1777,notmpcopyup", "--env", visible_gpus(command), "--env",
        GPU_CAPABILITIES);
    for (size_t i = 0; i < order->n_site_mounts; i++) {
        const PB(Mount) *mount = order->site_mounts[i];
        ADD(command,
            lattice__arena_format(command->arena, "--volume=%s:%s:%s,nosuid", mount->source,
                                  mount->target, mount->writable ? "rw" : "ro"));
    }
    add_sites_options(command);
    ADD(command, "--rootfs", LATTICE__CONTAINER_ROOT, LATTICE__CONTAINER_PROGRAM);
    TRY(run(command, error));
    add_podman(command);
    ADD(command, "init", NAME);
    return run(command, error);
}

/* The container's processes belong in the job's cgroup. A runtime that takes itself to be rootless
 * does without one of its own when it can make none, and so none is ever left behind. */
static lattice_status freeze_cgroups(lattice_error *error)
{
    OWNED(close) int all = open("/sys/fs/cgroup", O_PATH | O_CLOEXEC);
    if (all >= 0 &&
        lattice__mount_change(all, AT_RECURSIVE, (struct mount_attr){ MOUNT_ATTR_RDONLY }) != 0 &&
        errno != EINVAL)
        return lattice__fail_errno(error, errno, "", "cannot keep the runtime from the cgroups");
    return LATTICE_OK;
}

static lattice_status create(struct command *command, const PB(Identity) *user, uint64_t *pid,
                             lattice_error *error)
{
    TRY(freeze_cgroups(error));
    TRY(lattice__container_root_make(command->order->root, user, error));
    TRY(command->order->runtime == PB_ENUM(CONTAINER_RUNTIME, PODMAN)
            ? create_with_podman(command, error)
            : create_with_runc(command, error));
    OWNED(close) int file = open(PID_FILE, O_RDONLY | O_CLOEXEC);
    if (!read_pid(file, pid))
        return lattice__fail(error, LATTICE_ERR_SYSTEM, "", "%s has named no process",
                             command->order->program);
    return LATTICE_OK;
}

/* It is setuid, keeps each user's images itself, and can only run a container. */
static lattice_status run_sarus(struct command *command, struct lattice__runtime_hold *hold,
                                lattice_error *error)
{
    const PB(Container) *order = command->order;
    if (setenv("HOME", command->user->home, true) != 0)
        return lattice__fail_nomem(error);
    ADD(command, order->program, "pull", order->reference);
    TRY(run(command, error));
    int input[2], output[2];
    if (pipe2(input, O_CLOEXEC) != 0 || pipe2(output, O_CLOEXEC) != 0)
        return lattice__fail_errno(error, errno, "", "cannot make a pipe");
    ADD(command, order->program, "run");
    add_sites_options(command);
    ADD(command, "--entrypoint=/bin/sh", order->reference, "-c", "echo $$; read end; exit 0");
    hold->input = input[1];
    OWNED(close) int answer = output[0];
    lattice_status status = start(command, input[0], output[1], &hold->runtime, error);
    close(input[0]);
    close(output[1]);
    TRY(status);
    return read_pid(answer, &hold->pid) ? LATTICE_OK : complain(command, 0, error);
}

lattice_status lattice__runtime_start(const PB(Container) *order, const PB(Identity) *user,
                                      struct lattice__runtime_hold *hold, lattice_error *error)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    OWNED(close) int errors = memfd_create("errors", MFD_CLOEXEC);
    if (errors < 0)
        return lattice__fail_errno(error, errno, "", "cannot start %s", order->program);
    bool is_sarus = order->runtime == PB_ENUM(CONTAINER_RUNTIME, SARUS);
    struct command command = { &arena, order, is_sarus ? user : NULL, .errors = errors };
    lattice_status status =
        is_sarus ? run_sarus(&command, hold, error) : create(&command, user, &hold->pid, error);
    lattice__buffer_clear(&command.words);
    return status;
}

void lattice__runtime_release(struct lattice__runtime_hold *hold)
{
    lattice__close_at_exit(&hold->input);
    if (hold->runtime > 0)
        TEMP_FAILURE_RETRY(waitpid(hold->runtime, NULL, 0));
}
