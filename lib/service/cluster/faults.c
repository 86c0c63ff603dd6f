#include <inttypes.h>
#include <string.h>

#include <lattice/hardware.h>

#include "base/options.h"
#include "base/text.h"
#include "service/agent/config.h"
#include "service/agent/simulation.h"
#include "service/cluster/cluster.h"
#include "system/hardware/hwloc.h"
#include "system/runtime/spool.h"

DEFINE_OWNED(lattice_prober, lattice_prober_free)

struct target {
    struct lattice__daemon *agent;
    uint32_t index;
    PB(Simulation) *simulation; /* With room for one more of everything. */
};

/* Those of the machine that the nodes pose as, if they do. */
static lattice_status count_posed_gpus(const char *setting, uint64_t *count, lattice_error *error)
{
    if (strcmp(setting, "auto") == 0 || strcmp(setting, "off") == 0)
        return LATTICE_OK;
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    TRY(lattice__file_read(setting, LATTICE__LARGEST_LAYOUT_BYTES, &text, error));
    lattice_hardware *hardware;
    TRY(lattice_hardware_read_xml(lattice__text_field(text.data), text.size, setting, &hardware,
                                  error));
    for (*count = 0; lattice_hardware_get_gpus(hardware)[*count];)
        ++*count;
    lattice_hardware_free(hardware);
    return LATTICE_OK;
}

static lattice_status count_gpus(struct lattice__cluster *cluster, uint64_t *count,
                                 lattice_error *error)
{
    struct lattice__agent_config config = lattice__agent_defaults;
    struct lattice__settings settings = { lattice__agent_settings, &config, &cluster->arena };
    struct lattice__path path = lattice__path_join(cluster->directory.text, LATTICE__AGENT_CONFIG);
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    TRY(lattice__file_read(path.text, 1 << 20, &text, error));
    TRY(lattice__settings_read(&settings, text.data, text.size, path.text, error));
    if (!config.gpus_simulated)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED,
                             "Start another cluster with `lattice cluster up --dir DIR --gpus 2`.",
                             "the GPUs of the cluster in %s are not simulated",
                             cluster->directory.text);
    if (!config.gpu_count)
        TRY(count_posed_gpus(config.hardware_topology, &config.gpu_count, error));
    if (!config.gpu_count)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND,
                             "Give it some with `lattice cluster up --gpus 2`.",
                             "the cluster in %s has no GPUs", cluster->directory.text);
    *count = config.gpu_count;
    return LATTICE_OK;
}

static lattice_status find_gpu(struct lattice__cluster *cluster, const char *gpu,
                               struct target *target, lattice_error *error)
{
    const char *colon = strchr(gpu, ':');
    uint64_t index, count;
    if (!colon || !lattice__text_to_number(colon + 1, &index))
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Write its node and its index, as in n1:0.",
                             "\"%.80s\" does not name a GPU", gpu);
    TRY(count_gpus(cluster, &count, error));
    for (size_t i = 0; i < cluster->agent_count && index < count; i++) {
        const char *name = cluster->agents[i].name;
        if (lattice__text_starts_with(gpu, name) && gpu + strlen(name) == colon) {
            *target = (struct target){ &cluster->agents[i], (uint32_t)index };
            return LATTICE_OK;
        }
    }
    lattice__describe(error, LATTICE_ERR_NOT_FOUND, "", "the cluster has no GPU %.80s", gpu);
    lattice__error_set_hint(error, "It has n1:0 to n%zu:%" PRIu64 ".", cluster->agent_count,
                            count - 1);
    return LATTICE_ERR_NOT_FOUND;
}

static void *with_room(struct lattice__arena *arena, const void *items, size_t count, size_t size)
{
    void *longer = lattice__arena_calloc(arena, count + 1, size);
    return longer && count ? memcpy(longer, items, count * size) : longer;
}

static lattice_status open_target(struct lattice__cluster *cluster, const char *gpu,
                                  struct target *target, lattice_error *error)
{
    struct lattice__arena *arena = &cluster->arena;
    TRY(find_gpu(cluster, gpu, target, error));
    TRY(lattice__simulation_load(target->agent->directory, arena, &target->simulation, error));
    PB(Simulation) *simulation = target->simulation;
    simulation->faults = with_room(arena, simulation->faults, simulation->n_faults, sizeof(void *));
    simulation->replaced =
        with_room(arena, simulation->replaced, simulation->n_replaced, sizeof(uint32_t));
    return simulation->faults && simulation->replaced ? LATTICE_OK : lattice__fail_nomem(error);
}

/* Those in the place of `fault`, or all if that is NULL. */
static void remove_faults(const struct target *target, const lattice_probe_fault *fault)
{
    PB(Simulation) *simulation = target->simulation;
    size_t count = 0;
    for (size_t i = 0; i < simulation->n_faults; i++) {
        PB(SimulatedFault) *each = simulation->faults[i];
        if (each->gpu != target->index ||
            (fault && (each->probe != fault->probe || each->unit != fault->unit)))
            simulation->faults[count++] = each;
    }
    simulation->n_faults = count;
}

/* On a GPU like the agent's, so that the caller hears what the agent would refuse. */
static lattice_status try_out(const struct target *target, lattice_error *error)
{
    OWNED(lattice_prober_free) lattice_prober *prober = NULL;
    lattice_prober_options options = { sizeof(options), LATTICE_DEVICE_SIM };
    TRY(lattice_prober_new(&options, &prober, error));
    return lattice__simulation_apply(target->simulation, target->index, prober, 0, error);
}

static lattice_status add_fault(const struct lattice__cluster *cluster, const char *gpu,
                                const struct target *target, const lattice_probe_fault *given,
                                lattice_error *error)
{
    lattice_probe_fault fault;
    TRY(lattice__options_copy(&fault, sizeof(fault), given, error));
    PB(SimulatedFault) stored = PB_INIT(SIMULATED_FAULT);
    stored.gpu = target->index;
    stored.probe = fault.probe;
    stored.unit = fault.unit;
    stored.rate = fault.rate;
    stored.bits = fault.bits;
    stored.from_celsius = fault.from_celsius;
    stored.operand_mask = fault.operand_mask;
    stored.operand_value = fault.operand_value;
    remove_faults(target, &fault);
    target->simulation->faults[target->simulation->n_faults++] = &stored;
    TRY(try_out(target, error));
    TRY(lattice__simulation_save(target->agent->directory, target->simulation, error));
    lattice__log(&cluster->log, LATTICE_LOG_INFO,
                 "Simulated GPU %s now flips a bit on %s %u, in %g%% of the runs of %s.", gpu,
                 fault.probe == LATTICE_PROBE_MEMORY ? "slice" : "SM", fault.unit, fault.rate * 100,
                 fault.probe ? lattice_probe_name((lattice_probe)fault.probe) : "any probe");
    return LATTICE_OK;
}

lattice_status lattice__cluster_set_fault(struct lattice__cluster *cluster, const char *gpu,
                                          const lattice_probe_fault *fault, lattice_error *error)
{
    struct target target;
    TRY(open_target(cluster, gpu, &target, error));
    if (fault)
        return add_fault(cluster, gpu, &target, fault, error);
    remove_faults(&target, NULL);
    TRY(lattice__simulation_save(target.agent->directory, target.simulation, error));
    lattice__log(&cluster->log, LATTICE_LOG_INFO, "Simulated GPU %s now has no fault.", gpu);
    return LATTICE_OK;
}

lattice_status lattice__cluster_replace_gpu(struct lattice__cluster *cluster, const char *gpu,
                                            struct lattice__daemon **agent, lattice_error *error)
{
    struct target target;
    TRY(open_target(cluster, gpu, &target, error));
    if (lattice__spool_is_busy(target.agent->directory))
        return lattice__fail(error, LATTICE_ERR_STATE, "Drain the node, and wait for its jobs.",
                             "a card of %s cannot be swapped while jobs run there",
                             target.agent->name);
    remove_faults(&target, NULL);
    target.simulation->replaced[target.simulation->n_replaced++] = target.index;
    TRY(lattice__simulation_save(target.agent->directory, target.simulation, error));
    lattice__log(&cluster->log, LATTICE_LOG_INFO, "Simulated GPU %s is now another card.", gpu);
    *agent = target.agent;
    return LATTICE_OK;
}
