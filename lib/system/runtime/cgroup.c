#include "system/runtime/cgroup.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <linux/magic.h>
#include <linux/sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"

static bool is_cgroup(const char *path)
{
    struct statfs filesystem;
    return statfs(path, &filesystem) == 0 && filesystem.f_type == CGROUP2_SUPER_MAGIC;
}

static lattice_status find_own(struct lattice__path *directory, lattice_error *error)
{
    static const char prefix[] = "\n0::/";
    OWNED(lattice__buffer_clear) struct lattice__buffer lines = { 0 };
    lattice__buffer_append_text(&lines, "\n");
    TRY(lattice__file_read("/proc/self/cgroup", 1 << 16, &lines, error));
    char *own = strstr(lines.data, prefix);
    if (!own)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "", "cgroup version 2 is not in use");
    own += strlen(prefix);
    own[strcspn(own, "\n")] = '\0';
    const char *mount = is_cgroup("/sys/fs/cgroup") ? "/sys/fs/cgroup" : "/sys/fs/cgroup/unified";
    *directory = lattice__path_join(mount, own);
    return LATTICE_OK;
}

lattice_status lattice__cgroup_find_parent(struct lattice__path *directory, lattice_error *error)
{
    TRY(find_own(directory, error));
    if (lattice__text_ends_with(directory->text, "/" LATTICE__AGENT_CGROUP))
        *strrchr(directory->text, '/') = '\0';
    return LATTICE_OK;
}

lattice_status lattice__cgroup_check_parent(const char *parent, lattice_error *error)
{
    if (!is_cgroup(parent))
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED,
                             "Name a directory under /sys/fs/cgroup.",
                             "%s is not a cgroup of version 2", parent);
    char name[32];
    snprintf(name, sizeof(name), "lattice-probe-%d", getpid());
    struct lattice__path probe = lattice__path_join(parent, name);
    if (access(lattice__path_join(parent, "cgroup.procs").text, W_OK) != 0 ||
        (mkdir(probe.text, 0755) != 0 && errno != EEXIST))
        return lattice__fail_errno(error, errno, "Run as root, or under systemd with Delegate=yes.",
                                   "cannot make a cgroup in %s", parent);
    rmdir(probe.text);
    return LATTICE_OK;
}

char *lattice__cgroup_prefix(struct lattice__arena *arena, const char *parent, const char *node,
                             const char *spool_id)
{
    return lattice__arena_format(arena, "%s/lattice-%s-%.8s-", parent, node, spool_id);
}

bool lattice__cgroup_write(const char *directory, const char *name, const char *text)
{
    return lattice__file_set(lattice__path_join(directory, name).text, text);
}

pid_t lattice__cgroup_fork(const char *directory)
{
    OWNED(close) int fd = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return -1;
    /* Moving a process afterwards waits for every CPU, which takes longer than a short job. */
    struct clone_args arguments = {
        .flags = CLONE_INTO_CGROUP,
        .exit_signal = SIGCHLD,
        .cgroup = (uint64_t)fd,
    };
    pid_t pid = (pid_t)syscall(SYS_clone3, &arguments, sizeof(arguments));
    if (pid >= 0 || (errno != ENOSYS && errno != E2BIG && errno != EINVAL))
        return pid;

    /* Older kernels and some containers lack that, so the child is born there by moving there. */
    struct lattice__path home;
    if (find_own(&home, NULL) != LATTICE_OK ||
        !lattice__cgroup_write(directory, "cgroup.procs", "0"))
        return -1;
    pid = fork();
    if (pid != 0)
        lattice__cgroup_write(home.text, "cgroup.procs", "0");
    return pid;
}

bool lattice__cgroup_add(const char *directory, pid_t pid)
{
    char number[16];
    snprintf(number, sizeof(number), "%d", pid);
    return lattice__cgroup_write(directory, "cgroup.procs", number);
}

void lattice__cgroup_kill(const char *directory)
{
    /* Version 1 lacks that file, as does Linux before 5.14. */
    OWNED(lattice__buffer_clear) struct lattice__buffer pids = { 0 };
    if (lattice__cgroup_write(directory, "cgroup.kill", "1") ||
        lattice__file_read(lattice__path_join(directory, "cgroup.procs").text, 64 << 20, &pids,
                           NULL) != LATTICE_OK)
        return;
    uint64_t pid;
    for (const char *at = pids.data; at && lattice__text_scan_number(&at, &pid); at += *at != 0) {
        if (pid) /* One of another namespace is listed as 0. */
            kill((pid_t)pid, SIGKILL);
    }
}

static int remove_if_directory(const char *path, const struct stat *status, int type,
                               struct FTW *place)
{
    (void)status, (void)place;
    if (type == FTW_DP)
        rmdir(path);
    return 0;
}

bool lattice__cgroup_destroy(const char *directory)
{
    if (rmdir(directory) == 0 || errno != EBUSY)
        return true;
    lattice__cgroup_kill(directory);
    nftw(directory, remove_if_directory, 16, FTW_DEPTH | FTW_PHYS);
    return access(directory, F_OK) != 0;
}
