#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "base/bitset.h"
#include "base/text.h"
#include "service/agent/confinement/confinement.h"
#include "service/agent/machine/machine.h"
#include "system/confinement/controllers.h"
#include "system/runtime/cgroup.h"

static void add_gap(struct lattice__agent *agent, const char *limit, const char *why)
{
    struct lattice__agent_confinement *own = agent->confinement;
    char line[300];
    lattice__text_format(line, sizeof(line), "%s: %s", limit, why);
    char *gap = lattice__arena_strdup(&agent->service.arena, line);
    if (gap && own->gap_count < ARRAY_LENGTH(own->gaps))
        own->gaps[own->gap_count++] = gap;
}

bool lattice__means_is_wanted(struct lattice__agent *agent, const char *limit, const char *demand)
{
    bool is_off = strcmp(demand, "off") == 0;
    if (is_off)
        add_gap(agent, limit, "it is turned off");
    return !is_off;
}

lattice_status lattice__means_lack(struct lattice__agent *agent, const char *limit,
                                   const char *demand, const char *why, lattice_error *error)
{
    if (strcmp(demand, "required") == 0)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED,
                             "Mend that, or set it to auto to run jobs without the limit.",
                             "confine.%s is required, but %s", limit, why);
    add_gap(agent, limit, why);
    lattice__log(&agent->service.log, LATTICE_LOG_WARNING, "confine.%s is not enforced: %s", limit,
                 why);
    return LATTICE_OK;
}

static lattice_status take_controller(struct lattice__agent *agent, PB(Controller) which,
                                      struct lattice__controller *controller, lattice_error *error)
{
    const struct lattice__agent_config *config = &agent->config;
    if (strcmp(config->cgroup, "off") == 0)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "", "`cgroup` is off");
    struct lattice__path parent;
    struct lattice__controller_site site = { .is_given = strcmp(config->cgroup, "auto") != 0 };
    if (agent->cgroup_prefix && (site.is_given || !lattice__cgroup_find_parent(&parent, NULL)))
        site.parent = site.is_given ? config->cgroup : parent.text;
    TRY(lattice__controller_open(site, which, controller, error));
    agent->confinement->prefixes[which] =
        *controller->v1_parent.text
            ? lattice__cgroup_prefix(&agent->service.arena, controller->v1_parent.text,
                                     config->name, agent->spool_id)
            : agent->cgroup_prefix;
    return LATTICE_OK;
}

/* The rest of the line that starts with `key`. It lends from `text`, and is empty if none does. */
static const char *read_line(const char *path, const char *key, struct lattice__buffer *text)
{
    char *at = lattice__file_read(path, 1 << 20, text, NULL) == LATTICE_OK && text->data
                   ? strstr(text->data, key)
                   : NULL;
    if (!at)
        return "";
    at += strlen(key);
    at[strcspn(at, "\n")] = '\0';
    return at;
}

static uint64_t read_number(const char *path, uint64_t otherwise)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    uint64_t number;
    return lattice__text_to_number(read_line(path, "", &text), &number) ? number : otherwise;
}

static lattice_status measure_room(struct lattice__agent *agent, const struct sysinfo *machine,
                                   lattice_error *error)
{
    struct lattice__node_room *room = &agent->confinement->room;
    room->hardware = lattice__machine_get_hardware(agent);
    if (syscall(SYS_sched_getaffinity, 0, sizeof(room->cpus), room->cpus) < 0)
        return lattice__fail_errno(error, errno, "", "cannot find the agent's CPUs");
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    const char *nodes = read_line("/proc/self/status", "\nMems_allowed_list:\t", &text);
    lattice__set_read(*nodes ? nodes : "0", room->numa_nodes, LATTICE__MOST_NUMA_NODES);
    uint64_t bytes =
        lattice__machine_ordinary_bytes(agent, (uint64_t)machine->totalram * machine->mem_unit);
    room->declared_bytes = agent->config.memory_bytes;
    room->most_bytes = bytes - LESSER(agent->config.confine.reserved_bytes, bytes / 2);
    return LATTICE_OK;
}

static lattice_status open_cpus(struct lattice__agent *agent, lattice_error *error)
{
    const struct lattice__agent_config *config = &agent->config;
    struct lattice__node_room *room = &agent->confinement->room;
    if (!lattice__means_is_wanted(agent, "cpus", config->confine.cpus))
        return LATTICE_OK;
    /* Simulated nodes share a machine, and would all choose the same CPUs. */
    bool pins = config->confine.pins_cpus && !config->gpus_simulated &&
                config->cpus <= lattice__bitset_count(room->cpus, LATTICE__CPU_WORDS);
    room->cpu_limit = pins ? LATTICE__CPUS_PINNED : LATTICE__CPUS_BY_QUOTA;
    struct lattice__controller controller;
    lattice_error no_quota, no_cpuset;
    bool has_quota =
        take_controller(agent, PB_ENUM(CONTROLLER, CPU), &controller, &no_quota) == LATTICE_OK;
    bool needs_cpuset =
        pins || lattice__hardware_get_bytes(room->hardware, PB_ENUM(MEMORY_KIND, CXL));
    if (needs_cpuset && take_controller(agent, PB_ENUM(CONTROLLER, CPUSET), &controller,
                                        &no_cpuset) != LATTICE_OK) {
        char why[sizeof(no_cpuset.message) + 64];
        lattice__text_format(why, sizeof(why), "%s%s", no_cpuset.message,
                             pins ? "; a job starts on its CPUs, but can leave them" : "");
        return lattice__means_lack(agent, "cpus", config->confine.cpus, why, error);
    }
    if (!pins && !has_quota)
        return lattice__means_lack(agent, "cpus", config->confine.cpus, no_quota.message, error);
    return LATTICE_OK;
}

static lattice_status open_memory(struct lattice__agent *agent, bool has_swap, lattice_error *error)
{
    const char *demand = agent->config.confine.memory;
    struct lattice__controller controller;
    lattice_error cause;
    if (!lattice__means_is_wanted(agent, "memory", demand))
        return LATTICE_OK;
    if (take_controller(agent, PB_ENUM(CONTROLLER, MEMORY), &controller, &cause) != LATTICE_OK)
        return lattice__means_lack(agent, "memory", demand, cause.message, error);
    if (has_swap && !controller.counts_swap)
        return lattice__means_lack(agent, "memory", demand,
                                   "the kernel does not count swap, so only RAM is limited", error);
    return LATTICE_OK;
}

static lattice_status open_processes(struct lattice__agent *agent, lattice_error *error)
{
    const char *demand = agent->config.confine.processes;
    struct lattice__controller controller;
    lattice_error cause;
    if (!lattice__means_is_wanted(agent, "processes", demand))
        return LATTICE_OK;
    if (take_controller(agent, PB_ENUM(CONTROLLER, PIDS), &controller, &cause) != LATTICE_OK)
        return lattice__means_lack(agent, "processes", demand, cause.message, error);
    uint64_t pids = read_number("/proc/sys/kernel/pid_max", 32768);
    uint64_t threads = read_number("/proc/sys/kernel/threads-max", pids);
    uint64_t chosen = agent->config.confine.most_processes;
    agent->confinement->most_processes = chosen ? chosen : LESSER(pids, threads) / 4 * 3;
    return LATTICE_OK;
}

static bool has_real_gpus(const struct lattice__agent_config *config)
{
    return config->gpu_count && !config->gpus_simulated;
}

static lattice_status open_devices(struct lattice__agent *agent, lattice_error *error)
{
    const char *demand = agent->config.confine.devices;
    const char **files = agent->config.confine.device_files;
    if ((!has_real_gpus(&agent->config) && !(files && *files)) ||
        !lattice__means_is_wanted(agent, "devices", demand))
        return LATTICE_OK;
    struct lattice__controller controller;
    lattice_error cause;
    lattice_status status = lattice__gpu_devices_open(agent, &cause);
    if (status != LATTICE_OK && status != LATTICE_ERR_NOT_FOUND)
        return lattice__error_copy(error, &cause);
    if (status == LATTICE_OK &&
        take_controller(agent, PB_ENUM(CONTROLLER, DEVICES), &controller, &cause) == LATTICE_OK)
        return LATTICE_OK;
    /* Such a node is held already, and its agent has to live to say why. */
    return lattice__means_lack(agent, "devices", agent->gpu_failure ? "auto" : demand,
                               cause.message, error);
}

static void open_policies(struct lattice__agent *agent)
{
    struct lattice__agent_confinement *own = agent->confinement;
    /* A container's filter of system calls refuses this one along with those that set a policy. */
    own->sets_policies = syscall(SYS_get_mempolicy, &(int){ 0 }, NULL, 0, NULL, 0) == 0;
    if (!own->sets_policies && lattice__bitset_count(own->room.numa_nodes, LATTICE__NUMA_WORDS) > 1)
        lattice__means_lack(agent, "memory", "auto", "the kernel refuses memory policies", NULL);
}

lattice_status lattice__means_open(struct lattice__agent *agent, lattice_error *error)
{
    struct sysinfo machine;
    if (sysinfo(&machine) != 0)
        return lattice__fail_errno(error, errno, "", "cannot describe this machine");
    TRY(measure_room(agent, &machine, error));
    TRY(open_cpus(agent, error));
    TRY(open_memory(agent, machine.totalswap > 0, error));
    TRY(open_processes(agent, error));
    TRY(open_devices(agent, error));
    open_policies(agent);
    OWNED(lattice__buffer_clear) struct lattice__buffer score = { 0 };
    agent->confinement->is_shielded = *read_line("/proc/self/oom_score_adj", "", &score) == '-';
    return LATTICE_OK;
}
