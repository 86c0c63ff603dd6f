#include "system/confinement/controllers.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "system/confinement/device_filter.h"
#include "system/runtime/cgroup.h"

enum {
    LARGEST_FILE_BYTES = 1 << 20
};

static const struct kind {
    const char *name, *v2_file, *v1_file;
} kinds[LATTICE__CONTROLLER_COUNT] = {
    [PB_ENUM(CONTROLLER, CPUSET)] = { "cpuset", "cpuset.cpus", "cpuset.cpus" },
    [PB_ENUM(CONTROLLER, CPU)] = { "cpu", "cpu.max", "cpu.cfs_quota_us" },
    [PB_ENUM(CONTROLLER, MEMORY)] = { "memory", "memory.max", "memory.limit_in_bytes" },
    [PB_ENUM(CONTROLLER, PIDS)] = { "pids", "pids.max", "pids.max" },
    [PB_ENUM(CONTROLLER, DEVICES)] = { "devices", NULL, "devices.deny" },
};

static bool has_word(const char *list, const char *word)
{
    static const char separators[] = " ,\n";
    for (size_t size; list && *(list += strspn(list, separators)); list += size) {
        size = strcspn(list, separators);
        if (size == strlen(word) && strncmp(list, word, size) == 0)
            return true;
    }
    return false;
}

static bool file_has_word(const char *directory, const char *name, const char *word)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    return lattice__file_read(lattice__path_join(directory, name).text, LARGEST_FILE_BYTES, &text,
                              NULL) == LATTICE_OK &&
           has_word(text.data, word);
}

static bool has_file(const char *directory, const char *name)
{
    return access(lattice__path_join(directory, name).text, F_OK) == 0;
}

/* A line is NUMBER:CONTROLLERS:PATH. Fails with NOT_FOUND unless it is one of version 1. */
static lattice_status find_own_v1(const char *name, struct lattice__path *own, lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    TRY(lattice__file_read("/proc/self/cgroup", LARGEST_FILE_BYTES, &text, error));
    for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        if (has_word(strsep(&line, ":"), name) && line && *line == '/') {
            /* Where two share a hierarchy, each name is a link to it. */
            struct lattice__path mount = lattice__path_join("/sys/fs/cgroup", name);
            *own = line[1] ? lattice__path_join(mount.text, line + 1) : mount;
            return LATTICE_OK;
        }
    }
    return LATTICE_ERR_NOT_FOUND;
}

/* Only the root cgroup can both hold processes and hand controllers to its children. */
static lattice_status vacate(struct lattice__controller_site site, lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer pids = { 0 };
    if (!has_file(site.parent, "cgroup.type"))
        return LATTICE_OK;
    TRY(lattice__file_read(lattice__path_join(site.parent, "cgroup.procs").text, LARGEST_FILE_BYTES,
                           &pids, error));
    if (!pids.size)
        return LATTICE_OK;
    char only_self[16];
    snprintf(only_self, sizeof(only_self), "%d\n", getpid());
    /* systemd could then not start the agent there again while jobs run. */
    if (!site.is_given && lattice__text_ends_with(site.parent, ".service"))
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "",
                             "the agent's unit needs DelegateSubgroup=" LATTICE__AGENT_CGROUP
                             " (systemd 254), or `cgroup` has to name lattice-jobs.service's");
    if (!site.is_given && strcmp(pids.data, only_self) != 0)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "",
                             "other processes share the agent's cgroup; set `cgroup` to one that "
                             "is delegated to it");
    struct lattice__path leaf = lattice__path_join(site.parent, LATTICE__AGENT_CGROUP);
    if (mkdir(leaf.text, 0755) != 0 && errno != EEXIST)
        return lattice__fail_errno(error, errno, "", "cannot make the cgroup %s", leaf.text);
    for (char *rest = pids.data, *pid; (pid = strsep(&rest, "\n")) && *pid;) {
        if (!lattice__cgroup_write(leaf.text, "cgroup.procs", pid) && errno != ESRCH)
            return lattice__fail_errno(error, errno, "", "cannot move process %s to %s", pid,
                                       leaf.text);
    }
    return LATTICE_OK;
}

static lattice_status hand_down(struct lattice__controller_site site, const char *name,
                                lattice_error *error)
{
    if (file_has_word(site.parent, "cgroup.subtree_control", name))
        return LATTICE_OK;
    if (!file_has_word(site.parent, "cgroup.controllers", name))
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "",
                             "the %s controller is not delegated to %s", name, site.parent);
    TRY(vacate(site, error));
    char change[16];
    snprintf(change, sizeof(change), "+%s", name);
    if (!lattice__cgroup_write(site.parent, "cgroup.subtree_control", change))
        return lattice__fail_errno(error, errno, "", "cannot enable the %s controller in %s", name,
                                   site.parent);
    return LATTICE_OK;
}

/* Makes a cgroup that has `file`, or else takes a device filter, and removes it again. */
static lattice_status try_out(const char *parent, const char *file, bool *counts_swap,
                              lattice_error *error)
{
    char name[32];
    snprintf(name, sizeof(name), "lattice-probe-%d", getpid());
    struct lattice__path trial = lattice__path_join(parent, name);
    if (mkdir(trial.text, 0755) != 0 && errno != EEXIST)
        return lattice__fail_errno(error, errno, "", "cannot make a cgroup in %s", parent);
    lattice_status status = LATTICE_OK;
    if (!file)
        status = lattice__device_filter_attach(trial.text, NULL, 0, error);
    else if (!has_file(trial.text, file))
        status = lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "", "the cgroups in %s have no %s",
                               parent, file);
    *counts_swap = has_file(trial.text, "memory.swap.max") ||
                   has_file(trial.text, "memory.memsw.limit_in_bytes");
    rmdir(trial.text);
    return status;
}

static lattice_status open_v2(struct lattice__controller_site site, const struct kind *kind,
                              struct lattice__controller *controller, lattice_error *error)
{
    *controller = (struct lattice__controller){ 0 };
    if (!site.parent)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "", "the agent cannot make cgroups");
    if (kind->v2_file)
        TRY(hand_down(site, kind->name, error));
    return try_out(site.parent, kind->v2_file, &controller->counts_swap, error);
}

lattice_status lattice__controller_open(struct lattice__controller_site site, PB(Controller) which,
                                        struct lattice__controller *controller,
                                        lattice_error *error)
{
    const struct kind *kind = &kinds[which];
    /* A filter works beside the old controller too, and saves the job a cgroup. */
    if (!kind->v2_file && open_v2(site, kind, controller, NULL) == LATTICE_OK)
        return LATTICE_OK;
    lattice_status status = find_own_v1(kind->name, &controller->v1_parent, error);
    if (status == LATTICE_ERR_NOT_FOUND)
        return open_v2(site, kind, controller, error);
    TRY(status);
    return try_out(controller->v1_parent.text, kind->v1_file, &controller->counts_swap, error);
}
