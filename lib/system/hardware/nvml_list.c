#include <string.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/text.h"
#include "system/hardware/nvml.h"
#include "system/hardware/nvml_library.h"
#include "system/os/file.h"

/* Whether the driver has that function, and it succeeds. */
#define GIVES(function, ...) (nvml->function && nvml->function(__VA_ARGS__) == NVML_SUCCESS)

static void write_address(const struct nvml_pci *pci, char address[LATTICE__PCI_ADDRESS_BYTES])
{
    lattice__text_format(address, LATTICE__PCI_ADDRESS_BYTES, "%04x:%02x:%02x.0", pci->domain,
                         pci->bus, pci->device);
}

static void describe_setting(const struct nvml *nvml, void *device, struct lattice__gpu *gpu)
{
    /* In kilobytes a second, for each generation of PCIe. */
    static const uint32_t lane_rates[] = { 0, 250000, 500000, 984615, 1969231, 3938462, 7562500 };
    int major, minor;
    unsigned generation, lanes, file;
    struct nvml_pci pci;
    if (!GIVES(get_driver, gpu->driver, sizeof(gpu->driver)))
        *gpu->driver = 0;
    if (GIVES(get_capability, device, &major, &minor)) {
        lattice__text_format(gpu->architecture, sizeof(gpu->architecture), "sm_%d%d", major, minor);
        lattice__text_format(gpu->capability, sizeof(gpu->capability), "%d.%d", major, minor);
    }
    if (GIVES(get_pci, device, &pci))
        write_address(&pci, gpu->pci_address);
    if (GIVES(get_most_generation, device, &generation) && GIVES(get_most_width, device, &lanes))
        gpu->pcie_megabytes_per_second =
            (lane_rates[LESSER(generation, ARRAY_LENGTH(lane_rates) - 1)] * lanes + 500) / 1000;
    if (GIVES(get_minor, device, &file))
        lattice__text_format(gpu->device_files[0], sizeof(*gpu->device_files), "/dev/nvidia%u",
                             file);
}

static void describe_wires(const struct nvml *nvml, void *device, struct lattice__gpu *gpu)
{
    for (unsigned link = 0; link < NVML_NVLINK_MAX_LINKS; link++) {
        int is_active, type;
        unsigned version;
        struct nvml_pci pci;
        char peer[LATTICE__PCI_ADDRESS_BYTES];
        if (!GIVES(get_link_state, device, link, &is_active) || !is_active ||
            !GIVES(get_link_version, device, link, &version))
            continue;
        uint32_t rate = version == NVML_NVLINK_VERSION_1_0  ? 20000
                        : version < NVML_NVLINK_VERSION_5_0 ? 25000
                                                            : 50000;
        if (GIVES(get_link_peer_type, device, link, &type) &&
            type == NVML_NVLINK_DEVICE_TYPE_SWITCH) {
            lattice__gpu_add_wire(gpu, LATTICE__WIRE_NVSWITCH, "", rate);
        } else if (GIVES(get_link_peer, device, link, &pci)) {
            write_address(&pci, peer);
            lattice__gpu_add_wire(gpu, LATTICE__WIRE_NVLINK, peer, rate);
        }
    }
}

/* What both a card and an instance have. */
static int identify(const struct nvml *nvml, void *device, struct lattice__gpu *gpu)
{
    struct nvml_memory memory;
    gpu->vendor = LATTICE__BY_NVIDIA;
    gpu->memory_bytes = GIVES(get_memory, device, &memory) ? memory.total : 0;
    int result = nvml->get_uuid(device, gpu->uuid, sizeof(gpu->uuid));
    return result == NVML_SUCCESS ? nvml->get_name(device, gpu->model, sizeof(gpu->model)) : result;
}

static int describe(const struct nvml *nvml, void *device, struct lattice__gpu *gpu)
{
    unsigned milliwatts = 0, mode = 0, pending_mode;
    int result = identify(nvml, device, gpu);
    if (result != NVML_SUCCESS)
        return result;
    describe_setting(nvml, device, gpu);
    result = nvml->get_power_limit(device, &milliwatts);
    if ((result == NVML_SUCCESS || result == NVML_ERROR_NOT_SUPPORTED) && nvml->get_mig_mode)
        result = nvml->get_mig_mode(device, &mode, &pending_mode);
    gpu->power_limit_watts = milliwatts / 1000;
    gpu->is_in_mig_mode = mode == NVML_DEVICE_MIG_ENABLE;
    /* Instances cannot use NVLink. */
    if (!gpu->is_in_mig_mode)
        describe_wires(nvml, device, gpu);
    return result == NVML_ERROR_NOT_SUPPORTED ? NVML_SUCCESS : result;
}

/* An instance is guarded by two more files, which the driver's table names in lines such as
 * "gpu0/gi1/access 12". */
static void find_guards(const struct nvml *nvml, void *device, void *instance,
                        struct lattice__gpu *gpu)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer table = { 0 };
    unsigned card, outer, inner;
    if (!GIVES(get_minor, device, &card) || !GIVES(get_gpu_instance_id, instance, &outer) ||
        !GIVES(get_compute_instance_id, instance, &inner) ||
        lattice__file_read("/proc/driver/nvidia-caps/mig-minors", 1 << 20, &table, NULL) !=
            LATTICE_OK)
        return;
    char keys[2][64];
    lattice__text_format(keys[0], sizeof(*keys), "gpu%u/gi%u/access ", card, outer);
    lattice__text_format(keys[1], sizeof(*keys), "gpu%u/gi%u/ci%u/access ", card, outer, inner);
    for (size_t i = 0; table.data && i < ARRAY_LENGTH(keys); i++) {
        const char *line = strstr(table.data, keys[i]);
        line = line ? line + strlen(keys[i]) : "";
        uint64_t minor;
        if (lattice__text_scan_number(&line, &minor))
            lattice__text_format(gpu->device_files[i + 1], sizeof(*gpu->device_files),
                                 "/dev/nvidia-caps/nvidia-cap%u", (unsigned)minor);
    }
}

/* They share out their card's power. */
static int add_instances(const struct nvml *nvml, void *device, const struct lattice__gpu *card,
                         struct lattice__buffer *found)
{
    unsigned most = 0, count = 0;
    if (!card->is_in_mig_mode || !nvml->get_instance || !GIVES(get_most_instances, device, &most))
        return NVML_SUCCESS;
    for (unsigned index = 0; index < most; index++) {
        void *instance;
        struct lattice__gpu gpu = *card;
        int result = nvml->get_instance(device, index, &instance);
        if (result == NVML_ERROR_NOT_FOUND || result == NVML_ERROR_NO_PERMISSION)
            continue;
        if (result != NVML_SUCCESS || (result = identify(nvml, instance, &gpu)) != NVML_SUCCESS)
            return result;
        gpu.is_in_mig_mode = false;
        memcpy(gpu.card_uuid, card->uuid, sizeof(gpu.card_uuid));
        find_guards(nvml, device, instance, &gpu);
        lattice__buffer_append(found, &gpu, sizeof(gpu));
        count++;
    }
    for (unsigned i = 1; !found->failed && i <= count; i++)
        ((struct lattice__gpu *)(found->data + found->size) - i)->power_limit_watts /= count;
    return NVML_SUCCESS;
}

static lattice_status list(const struct nvml *nvml, struct lattice__arena *arena,
                           const struct lattice__log *log, struct lattice__gpu **gpus,
                           size_t *count, lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer found = { 0 };
    unsigned total;
    int result = nvml->get_count(&total);
    if (result != NVML_SUCCESS)
        return lattice__fail(error, LATTICE_ERR_SYSTEM, NVML_REPAIR_HINT,
                             "the NVIDIA driver cannot count the GPUs: %s",
                             nvml->error_string(result));
    for (unsigned index = 0; index < total; index++) {
        void *device;
        struct lattice__gpu card = { 0 };
        result = nvml->get_handle(index, &device);
        if (result == NVML_ERROR_NO_PERMISSION) {
            lattice__log(log, LATTICE_LOG_WARNING, "GPU %u is left out: this user may not open it",
                         index);
            continue;
        }
        if (result == NVML_SUCCESS)
            result = describe(nvml, device, &card);
        lattice__buffer_append(&found, &card, sizeof(card));
        if (result == NVML_SUCCESS)
            result = add_instances(nvml, device, &card, &found);
        if (result != NVML_SUCCESS)
            return lattice__fail(error, LATTICE_ERR_SYSTEM, NVML_REPAIR_HINT,
                                 "the NVIDIA driver cannot describe GPU %u: %s", index,
                                 nvml->error_string(result));
    }
    *gpus = lattice__arena_memdup(arena, found.size ? found.data : "", found.size);
    if (!*gpus || found.failed)
        return lattice__fail_nomem(error);
    *count = found.size / sizeof(**gpus);
    return LATTICE_OK;
}

lattice_status lattice__nvml_list(struct lattice__arena *arena, const struct lattice__log *log,
                                  struct lattice__gpu **gpus, size_t *count, lattice_error *error)
{
    struct nvml nvml = { NULL };
    *count = 0;
    TRY(lattice__nvml_load(&nvml, error));
    int result = nvml.init ? nvml.init() : NVML_ERROR_DRIVER_NOT_LOADED;
    if (result == NVML_ERROR_DRIVER_NOT_LOADED) {
        lattice__log(log, LATTICE_LOG_WARNING, "no NVIDIA driver is %s, so the node has no GPUs",
                     nvml.init ? "loaded" : "installed");
        return LATTICE_OK;
    }
    if (result != NVML_SUCCESS)
        return lattice__fail(error, LATTICE_ERR_SYSTEM, NVML_REPAIR_HINT,
                             "the NVIDIA driver fails: %s", nvml.error_string(result));
    lattice_status status = list(&nvml, arena, log, gpus, count, error);
    nvml.shutdown();
    return status;
}
