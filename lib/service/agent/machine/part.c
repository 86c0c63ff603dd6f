#include <string.h>

#include "base/text.h"
#include "service/agent/agent.h"
#include "service/agent/machine/machine.h"
#include "system/hardware/hwloc.h"
#include "system/os/command.h"
#include "system/os/file.h"
#include "system/os/process.h"

/* It lives in the service's arena. */
struct lattice__agent_machine {
    const PB(Hardware) *own;
    PB(Hardware) *reported; /* NULL if `hardware.topology` is off. */
    const char **cards;
};

static lattice_status read_layout(struct lattice__arena *arena, const char *path,
                                  struct lattice__layout *layout, lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    lattice_status status = lattice__file_read(path, LATTICE__LARGEST_LAYOUT_BYTES, &text, error);
    if (status == LATTICE_OK)
        return lattice__layout_read(arena, lattice__text_field(text.data), text.size, path, layout,
                                    error);
    lattice__error_locate(error, "hardware.topology is auto, off or a file");
    lattice__error_set_hint(error, "`lstopo --of xml` writes such a file.");
    return status;
}

/* In another program, so that neither hwloc's libraries nor a hang stay with the agent. */
static lattice_status ask_hwloc(const struct lattice__agent *agent, struct lattice__arena *arena,
                                struct lattice__layout *layout, lattice_error *error)
{
    const char *prober;
    TRY(lattice__program_find(arena, agent->config.program_dir, "lattice-prober", &prober, error));
    struct lattice__program_run run = {
        .argv = (const char *[]){ prober, "layout", NULL },
        .env = (const char *[]){ "HWLOC_PLUGINS_PATH=/nonexistent", "HWLOC_HIDE_ERRORS=2", NULL },
        .limit_ms = agent->config.discover_timeout_ms,
        .cancel_fd = -1,
        .limit_bytes = LATTICE__LARGEST_LAYOUT_BYTES,
    };
    OWNED(lattice__program_result_clear) struct lattice__program_result result = { 0 };
    TRY(lattice__program_run(&run, &result, error));
    if (result.exit_code != 0)
        return lattice__fail(error, LATTICE_ERR_SYSTEM, "See whether lstopo works.",
                             "lattice-prober exited with %d: %.*s", result.exit_code,
                             (int)strcspn(result.errors.data, "\n"), result.errors.data);
    return lattice__layout_read(arena, result.output.data, result.output.size, "hwloc's answer",
                                layout, error);
}

/* A node that hwloc cannot describe can still run jobs. */
static lattice_status discover_layout(const struct lattice__agent *agent,
                                      struct lattice__arena *arena, struct lattice__layout *layout,
                                      lattice_error *error)
{
    lattice_error cause;
    lattice_status status = ask_hwloc(agent, arena, layout, &cause);
    if (status == LATTICE_ERR_NOMEM)
        return lattice__error_copy(error, &cause);
    if (status != LATTICE_OK)
        lattice__log(&agent->service.log, LATTICE_LOG_WARNING,
                     "the node's NUMA domains, NICs and PCIe paths are not known: %s",
                     cause.message);
    return LATTICE_OK;
}

static lattice_status adopt_gpus(struct lattice__agent *agent, const struct lattice__gpu *gpus,
                                 size_t count, lattice_error *error)
{
    struct lattice__agent_config *config = &agent->config;
    if (count && config->gpu_count && config->gpu_count != count)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Leave gpus.count out, or set it to 0.",
                             "%s has %zu GPUs, but gpus.count is %zu", config->hardware_topology,
                             count, (size_t)config->gpu_count);
    if (!count)
        return LATTICE_OK;
    config->gpu_count = count;
    if (!config->gpu_type || !*config->gpu_type || strcmp(config->gpu_type, "sim") == 0)
        config->gpu_type =
            lattice__arena_strdup(&agent->service.arena, lattice__gpu_type_of(gpus->model).text);
    return LATTICE_OK;
}

static const char **list_cards(struct lattice__agent *agent, const struct lattice__gpu *gpus,
                               size_t gpu_count)
{
    struct lattice__arena *arena = &agent->service.arena;
    const char **cards = lattice__arena_calloc(arena, agent->config.gpu_count + 1, sizeof(*cards));
    size_t count = 0;
    for (size_t i = 0; cards && agent->gpu_uuids && agent->gpu_uuids[i]; i++) {
        const char *uuid =
            i < gpu_count && *gpus[i].card_uuid ? gpus[i].card_uuid : agent->gpu_uuids[i];
        bool is_wanted = !lattice__gpu_why_unprobed(uuid);
        for (size_t before = 0; before < count; before++)
            is_wanted &= strcmp(cards[before], uuid) != 0;
        if (is_wanted && (cards[count] = lattice__arena_strdup(arena, uuid)))
            count++;
    }
    return cards;
}

/* Without what only the node needs, so that the state stays small and like machines are equal. */
static PB(Hardware) *abridge(struct lattice__arena *arena, PB(Hardware) *hardware)
{
    hardware->n_cores = 0;
    for (size_t i = 0; i < hardware->n_gpus; i++) {
        hardware->gpus[i]->uuid = "";
        hardware->gpus[i]->n_device_files = 0;
    }
    return lattice__message_copy(arena, hardware);
}

lattice_status lattice__machine_describe(struct lattice__agent *agent,
                                         const struct lattice__gpu *gpus, size_t gpu_count,
                                         lattice_error *error)
{
    struct lattice__arena *kept = &agent->service.arena;
    struct lattice__agent_machine machine = { .cards = list_cards(agent, gpus, gpu_count) };
    const char *setting = agent->config.hardware_topology;
    bool is_off = strcmp(setting, "off") == 0, is_file = !is_off && strcmp(setting, "auto") != 0;

    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    struct lattice__layout layout = { 0 };
    if (is_file)
        TRY(read_layout(&arena, setting, &layout, error));
    else if (!is_off)
        TRY(discover_layout(agent, &arena, &layout, error));
    if (is_file && !agent->config.discovers_gpus) {
        struct lattice__gpu *listed;
        TRY(lattice__layout_list_gpus(&arena, &layout, &listed, &gpu_count, error));
        TRY(adopt_gpus(agent, listed, gpu_count, error));
        gpus = listed;
    }
    PB(Hardware) *hardware;
    TRY(lattice__hardware_build(&arena, &layout, gpus, gpu_count, &hardware, error));
    char source[256];
    lattice__text_format(source, sizeof(source), "%s",
                         is_file        ? setting
                         : layout.count ? "hwloc"
                                        : "");
    hardware->source = source;

    machine.own = is_file && agent->config.gpus_simulated
                      ? lattice__message_new(kept, PB_TYPE(hardware))
                      : lattice__message_copy(kept, hardware);
    machine.reported = is_off ? NULL : abridge(kept, hardware);
    agent->machine = lattice__arena_memdup(kept, &machine, sizeof(machine));
    return kept->failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

const PB(Hardware) *lattice__machine_get_hardware(const struct lattice__agent *agent)
{
    return agent->machine->own;
}

const char *const *lattice__machine_get_cards(const struct lattice__agent *agent)
{
    return agent->machine->cards;
}

uint64_t lattice__machine_ordinary_bytes(const struct lattice__agent *agent, uint64_t total_bytes)
{
    uint64_t other = lattice__hardware_get_bytes(agent->machine->own, PB_ENUM(MEMORY_KIND, CXL)) +
                     lattice__hardware_get_bytes(agent->machine->own, PB_ENUM(MEMORY_KIND, GPU));
    return other < total_bytes ? total_bytes - other : total_bytes;
}

static void describe(struct lattice__agent *agent, struct lattice__arena *arena, PB(Hello) *hello)
{
    (void)arena;
    hello->attributes->hardware = agent->machine->reported;
}

const struct lattice__agent_part lattice__machine_part = { .describe = describe };
