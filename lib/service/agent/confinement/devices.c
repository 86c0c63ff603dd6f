#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "service/agent/confinement/confinement.h"
#include "system/confinement/gpu_files.h"

struct gpu_file {
    size_t gpu; /* SIZE_MAX for one of a GPU that the node does not offer. */
    uint64_t number;
};

struct lattice__gpu_devices {
    const struct gpu_file *files;
    size_t count;
};

static lattice_status add_file(struct lattice__buffer *files, size_t gpu, const char *path,
                               lattice_error *error)
{
    struct gpu_file file = { gpu };
    TRY(lattice__gpu_file_number(path, &file.number, error));
    lattice__buffer_append(files, &file, sizeof(file));
    return LATTICE_OK;
}

static lattice_status list_declared(const struct lattice__agent_config *config,
                                    struct lattice__buffer *files, lattice_error *error)
{
    size_t count = 0;
    while (config->confine.device_files[count])
        count++;
    if (count != config->gpu_count)
        return lattice__fail(error, LATTICE_ERR_INVALID, "List one for each GPU, in their order.",
                             "the node has %" PRIu64 " GPUs, but confine.device_files lists %zu",
                             config->gpu_count, count);
    lattice_error cause;
    for (size_t gpu = 0; gpu < count; gpu++) {
        if (add_file(files, gpu, config->confine.device_files[gpu], &cause) != LATTICE_OK)
            return lattice__fail(error, LATTICE_ERR_INVALID, cause.hint, "confine.device_files: %s",
                                 cause.message);
    }
    return LATTICE_OK;
}

static lattice_status list_found(const PB(Hardware) *hardware, size_t gpu_count,
                                 struct lattice__buffer *files, lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer kin = { 0 };
    lattice_error cause;
    for (size_t gpu = 0; gpu < gpu_count; gpu++) {
        const PB(GpuDevice) *device = gpu < hardware->n_gpus ? hardware->gpus[gpu] : NULL;
        if (!device || !device->n_device_files)
            return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "",
                                 "the device file of GPU %zu is not known; list them in "
                                 "confine.device_files",
                                 gpu);
        for (size_t i = 0; i < device->n_device_files; i++) {
            if (add_file(files, gpu, device->device_files[i], &cause) != LATTICE_OK)
                return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "", "%s", cause.message);
            /* A node has one vendor's GPUs, but perhaps whole ones before MIG instances. */
            if (gpu == 0 || device->n_device_files != hardware->gpus[gpu - 1]->n_device_files)
                lattice__gpu_file_list_kin(device->device_files[i], &kin);
        }
    }
    for (size_t at = 0; at < kin.size; at += sizeof(uint64_t)) {
        struct gpu_file file = { SIZE_MAX };
        memcpy(&file.number, kin.data + at, sizeof(file.number));
        lattice__buffer_append(files, &file, sizeof(file));
    }
    files->failed |= kin.failed;
    return LATTICE_OK;
}

lattice_status lattice__gpu_devices_open(struct lattice__agent *agent, lattice_error *error)
{
    struct lattice__arena *arena = &agent->service.arena;
    const struct lattice__agent_config *config = &agent->config;
    OWNED(lattice__buffer_clear) struct lattice__buffer files = { 0 };
    if (config->confine.device_files && *config->confine.device_files)
        TRY(list_declared(config, &files, error));
    else
        TRY(list_found(agent->confinement->room.hardware, config->gpu_count, &files, error));
    if (files.failed)
        return lattice__fail_nomem(error);
    struct lattice__gpu_devices devices = { lattice__arena_memdup(arena, files.data, files.size),
                                            files.size / sizeof(struct gpu_file) };
    agent->confinement->gpu_devices = lattice__arena_memdup(arena, &devices, sizeof(devices));
    return arena->failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

/* MIG instances of one card share a file. */
static bool is_needed(const struct lattice__gpu_devices *devices, const PB(Share) *share,
                      uint64_t number)
{
    for (size_t i = 0; i < devices->count; i++) {
        if (devices->files[i].number == number &&
            lattice__share_has_gpu(share, devices->files[i].gpu))
            return true;
    }
    return false;
}

static bool is_hidden(const PB(Confinement) *limits, uint64_t number)
{
    for (size_t i = 0; i < limits->n_hidden_devices; i++) {
        if (limits->hidden_devices[i] == number)
            return true;
    }
    return false;
}

void lattice__gpu_devices_hide(const struct lattice__agent *agent, const PB(Share) *share,
                               struct lattice__arena *arena, PB(Confinement) *limits)
{
    const struct lattice__gpu_devices *devices = agent->confinement->gpu_devices;
    limits->hidden_devices = lattice__arena_calloc(arena, devices->count, sizeof(uint64_t));
    for (size_t i = 0; limits->hidden_devices && i < devices->count; i++) {
        uint64_t number = devices->files[i].number;
        if (!is_hidden(limits, number) && !is_needed(devices, share, number))
            limits->hidden_devices[limits->n_hidden_devices++] = number;
    }
    if (limits->n_hidden_devices && !agent->gpu_uuids) {
        limits->renumbered_gpus = share->gpus;
        limits->n_renumbered_gpus = share->n_gpus;
    }
}
