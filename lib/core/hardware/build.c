#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "core/hardware/layout.h"

/* Drivers do not say whether memory is unified, and hwloc does not give a capability. The first
 * whose name is in the model counts. */
static const struct model {
    const char *name, *capability;
    bool is_unified;
} models[] = {
    { "GH200", "9.0", true },
    { "GB200", "10.0", true },
    { "GB300", "10.3", true },
    { "GB10", "12.1", true },
    { "MI300A", "gfx942", true },
    { "P100", "6.0" },
    { "V100", "7.0" },
    { "A100", "8.0" },
    { "H100", "9.0" },
    { "H200", "9.0" },
    { "B200", "10.0" },
    { "MI50", "gfx906" },
    { "MI60", "gfx906" },
    { "MI100", "gfx908" },
    { "MI210", "gfx90a" },
    { "MI250", "gfx90a" },
    { "MI300", "gfx942" },
    { "MI325", "gfx942" },
    { "MI350", "gfx950" },
    { "MI355", "gfx950" },
};

static struct model find_model(const char *text)
{
    for (size_t i = 0; i < ARRAY_LENGTH(models); i++) {
        const char *found = strstr(text, models[i].name);
        const char *after = found ? found + strlen(models[i].name) : NULL;
        if (after && (*after < '0' || *after > '9'))
            return models[i];
    }
    return (struct model){ "", "" };
}

/* As in "Tesla V100-SXM3-32GB". */
static uint64_t bytes_in_name(const char *text)
{
    while (*text) {
        uint64_t number;
        if (!lattice__text_scan_number(&text, &number))
            text++;
        else if (lattice__text_starts_with(text, "GB") && number < 4096)
            return number << 30;
    }
    return 0;
}

static size_t count_on_card(const struct lattice__gpu *gpus, size_t count, const char *pci_address)
{
    size_t found = 0;
    for (size_t i = 0; *pci_address && i < count; i++)
        found += strcmp(gpus[i].pci_address, pci_address) == 0;
    return GREATER(found, 1);
}

static void unify(PB(Hardware) *hardware, PB(GpuDevice) *device, size_t sharers)
{
    uint64_t bytes = hardware->n_memory ? hardware->memory[device->domain]->capacity_bytes : 0;
    for (size_t i = 0; i < hardware->n_memory; i++) {
        PB(MemoryDomain) *domain = hardware->memory[i];
        if (i == device->domain || domain->kind == PB_ENUM(MEMORY_KIND, GPU))
            domain->kind = PB_ENUM(MEMORY_KIND, UNIFIED);
        if (domain->kind == PB_ENUM(MEMORY_KIND, UNIFIED) && !domain->cpu_count)
            bytes = domain->capacity_bytes;
    }
    if (!device->memory_bytes)
        device->memory_bytes = bytes / sharers;
}

static void add_gpu(struct lattice__arena *arena, const struct lattice__layout *layout,
                    const struct lattice__gpu *gpu, size_t sharers, PB(Hardware) *hardware)
{
    PB(GpuDevice) *device = lattice__message_new(arena, PB_TYPE(gpu_device));
    char **files = lattice__arena_calloc(arena, ARRAY_LENGTH(gpu->device_files), sizeof(*files));
    if (!device || !files)
        return;
    struct model model = find_model(gpu->model);
    device->vendor = (PB(GpuVendor))gpu->vendor;
    device->model = lattice__arena_strdup(arena, gpu->model);
    device->memory_bytes = gpu->memory_bytes || *gpu->card_uuid || model.is_unified
                               ? gpu->memory_bytes
                               : bytes_in_name(gpu->model) / sharers;
    device->compute_capability =
        lattice__arena_strdup(arena, *gpu->capability ? gpu->capability : model.capability);
    device->pci_address = lattice__arena_strdup(arena, gpu->pci_address);
    device->partitioned = *gpu->card_uuid || sharers > 1;
    device->domain =
        lattice__hardware_locate(hardware, lattice__layout_find_device(layout, gpu->pci_address));
    bool has_uuid = !lattice__text_starts_with(gpu->uuid, LATTICE__LOCAL_GPU_PREFIX);
    device->uuid = lattice__arena_strdup(arena, has_uuid ? gpu->uuid : "");
    device->device_files = files;
    for (size_t i = 0; i < ARRAY_LENGTH(gpu->device_files) && *gpu->device_files[i]; i++)
        files[device->n_device_files++] = lattice__arena_strdup(arena, gpu->device_files[i]);
    if (model.is_unified)
        unify(hardware, device, sharers);
    hardware->gpus[hardware->n_gpus++] = device;
}

lattice_status lattice__hardware_build(struct lattice__arena *arena,
                                       const struct lattice__layout *layout,
                                       const struct lattice__gpu *gpus, size_t gpu_count,
                                       PB(Hardware) **out, lattice_error *error)
{
    PB(Hardware) *hardware = lattice__message_new(arena, PB_TYPE(hardware));
    PB(GpuDevice) **devices = lattice__arena_calloc(arena, gpu_count + 1, sizeof(void *));
    if (!hardware || !devices)
        return lattice__fail_nomem(error);
    hardware->gpus = devices;
    TRY(lattice__hardware_add_domains(arena, layout, gpus, gpu_count, hardware, error));
    for (size_t i = 0; i < gpu_count; i++)
        add_gpu(arena, layout, &gpus[i], count_on_card(gpus, gpu_count, gpus[i].pci_address),
                hardware);
    if (arena->failed)
        return lattice__fail_nomem(error);
    TRY(lattice__hardware_add_links(arena, layout, gpus, hardware, error));
    TRY(lattice__hardware_check(hardware, error));
    *out = hardware;
    return LATTICE_OK;
}
