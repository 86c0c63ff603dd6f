#include "system/confinement/confinement.h"

#include <errno.h>
#include <inttypes.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/error.h"
#include "core/hardware/allotment.h"
#include "core/hardware/layout.h"
#include "system/confinement/device_filter.h"
#include "system/runtime/cgroup.h"

enum {
    QUOTA_PERIOD_US = 100000, /* The kernel's default. */
};

struct group {
    const char *directory;
    bool is_v1;
};

static lattice_status set(struct group group, const char *file, const char *value,
                          lattice_error *error)
{
    if (lattice__cgroup_write(group.directory, file, value))
        return LATTICE_OK;
    return lattice__fail_errno(error, errno, "", "cannot set %s to %s in %s", file, value,
                               group.directory);
}

static lattice_status set_number(struct group group, const char *file, uint64_t number,
                                 lattice_error *error)
{
    char value[24];
    snprintf(value, sizeof(value), "%" PRIu64, number);
    return set(group, file, value, error);
}

static bool has_file(struct group group, const char *file)
{
    return access(lattice__path_join(group.directory, file).text, F_OK) == 0;
}

static lattice_status limit_cpuset(const PB(Confinement) *limits, struct group group,
                                   lattice_error *error)
{
    TRY(set(group, "cpuset.mems", limits->numa_nodes, error));
    return set(group, "cpuset.cpus", limits->cpus, error);
}

static lattice_status limit_cpu_time(const PB(Confinement) *limits, struct group group,
                                     lattice_error *error)
{
    char quota[24];
    snprintf(quota, sizeof(quota), "%" PRIu64, (uint64_t)limits->quota_cpus * QUOTA_PERIOD_US);
    const char *file = group.is_v1 ? "cpu.cfs_quota_us" : "cpu.max";
    /* Version 1 refuses a quota above an ancestor's, and that one then holds the job tighter. */
    if (lattice__cgroup_write(group.directory, file, quota) || (group.is_v1 && errno == EINVAL))
        return LATTICE_OK;
    return set(group, file, quota, error);
}

/* The agent has said so if the kernel does not count swap. */
static lattice_status limit_memory(const PB(Confinement) *limits, struct group group,
                                   lattice_error *error)
{
    const char *swap_file = group.is_v1 ? "memory.memsw.limit_in_bytes" : "memory.swap.max";
    TRY(set_number(group, group.is_v1 ? "memory.limit_in_bytes" : "memory.max",
                   limits->memory_bytes, error));
    if (!has_file(group, swap_file))
        return LATTICE_OK;
    return set_number(group, swap_file,
                      limits->swap_bytes + (group.is_v1 ? limits->memory_bytes : 0), error);
}

static lattice_status limit_processes(const PB(Confinement) *limits, struct group group,
                                      lattice_error *error)
{
    return set_number(group, "pids.max", limits->processes, error);
}

static lattice_status hide_devices(const PB(Confinement) *limits, struct group group,
                                   lattice_error *error)
{
    if (!group.is_v1)
        return lattice__device_filter_attach(group.directory, limits->hidden_devices,
                                             limits->n_hidden_devices, error);
    for (size_t i = 0; i < limits->n_hidden_devices; i++) {
        char rule[40];
        snprintf(rule, sizeof(rule), "c %u:%u rwm", major(limits->hidden_devices[i]),
                 minor(limits->hidden_devices[i]));
        TRY(set(group, "devices.deny", rule, error));
    }
    return LATTICE_OK;
}

static struct group group_of(const PB(Confinement) *limits, PB(Controller) controller,
                             const char *cgroup)
{
    const char *directory = lattice__confinement_cgroup(limits, controller);
    return (struct group){ directory, directory && strcmp(directory, cgroup) != 0 };
}

lattice_status lattice__confinement_make(const PB(Confinement) *limits, const char *cgroup,
                                         lattice_error *error)
{
    static lattice_status (*const apply[LATTICE__CONTROLLER_COUNT])(
        const PB(Confinement) *, struct group, lattice_error *) = {
        [PB_ENUM(CONTROLLER, CPUSET)] = limit_cpuset,
        [PB_ENUM(CONTROLLER, CPU)] = limit_cpu_time,
        [PB_ENUM(CONTROLLER, MEMORY)] = limit_memory,
        [PB_ENUM(CONTROLLER, PIDS)] = limit_processes,
        [PB_ENUM(CONTROLLER, DEVICES)] = hide_devices,
    };
    for (int controller = 0; controller < LATTICE__CONTROLLER_COUNT; controller++) {
        struct group group = group_of(limits, controller, cgroup);
        /* Two controllers may share a hierarchy. */
        if (group.is_v1 && mkdir(group.directory, 0755) != 0 && errno != EEXIST)
            return lattice__fail_errno(error, errno, "", "cannot make the cgroup %s",
                                       group.directory);
        if (group.directory)
            TRY(apply[controller](limits, group, error));
    }
    return LATTICE_OK;
}

static lattice_status set_affinity(const char *list, lattice_error *error)
{
    uint64_t cpus[LATTICE__CPU_WORDS] = { 0 };
    if (!lattice__set_read(list, cpus, LATTICE__MOST_CPUS) ||
        syscall(SYS_sched_setaffinity, 0, sizeof(cpus), cpus) != 0)
        return lattice__fail_errno(error, errno, "", "cannot run on the CPUs %s", list);
    return LATTICE_OK;
}

static int mode_of(PB(MemoryPolicy) policy)
{
    switch (policy) {
    case PB_ENUM(MEMORY_POLICY, INTERLEAVE):
        return MPOL_INTERLEAVE;
    case PB_ENUM(MEMORY_POLICY, PREFERRED):
        return MPOL_PREFERRED;
    case PB_ENUM(MEMORY_POLICY, BIND):
        return MPOL_BIND;
    default:
        return MPOL_LOCAL;
    }
}

static lattice_status set_memory_policy(const PB(Confinement) *limits, lattice_error *error)
{
    uint64_t nodes[LATTICE__NUMA_WORDS] = { 0 };
    /* The kernel reads one bit fewer than it is told. */
    if (!lattice__set_read(limits->policy_nodes, nodes, LATTICE__MOST_NUMA_NODES) ||
        syscall(SYS_set_mempolicy, mode_of(limits->memory_policy), nodes,
                LATTICE__MOST_NUMA_NODES + 1) != 0)
        return lattice__fail_errno(error, errno, "", "cannot set the memory policy");
    return LATTICE_OK;
}

lattice_status lattice__confinement_enter(const PB(Confinement) *limits, const char *cgroup,
                                          bool is_alone, lattice_error *error)
{
    if (!limits)
        return LATTICE_OK;
    for (int controller = 0; controller < LATTICE__CONTROLLER_COUNT; controller++) {
        struct group group = group_of(limits, controller, cgroup);
        /* Only a thread that moves itself does without the lock that stops every fork. */
        if (group.is_v1 &&
            !lattice__cgroup_write(group.directory, is_alone ? "tasks" : "cgroup.procs", "0"))
            return lattice__fail_errno(error, errno, "", "cannot join the cgroup %s",
                                       group.directory);
    }
    if (*limits->cpus)
        TRY(set_affinity(limits->cpus, error));
    if (limits->memory_policy)
        TRY(set_memory_policy(limits, error));
    if (limits->resets_oom_score)
        TRY(set((struct group){ "/proc/self" }, "oom_score_adj", "0", error));
    return LATTICE_OK;
}

bool lattice__confinement_destroy(const PB(Confinement) *limits, const char *cgroup)
{
    if (*cgroup && !lattice__cgroup_destroy(cgroup))
        return false;
    for (int controller = 0; controller < LATTICE__CONTROLLER_COUNT; controller++) {
        struct group group = group_of(limits, controller, cgroup);
        if (group.is_v1 && !lattice__cgroup_destroy(group.directory))
            return false;
    }
    return true;
}
