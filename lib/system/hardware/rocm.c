#include "system/hardware/rocm.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "system/os/library.h"

/* These and the signatures below are those of rocm_smi.h, which a build does not need. */
enum {
    RSMI_STATUS_SUCCESS = 0,
    RSMI_MEM_TYPE_VRAM = 0,
    RSMI_IOLINK_TYPE_XGMI = 2,
};

struct rocm {
    int (*init)(uint64_t flags);
    int (*shut_down)(void);
    int (*status_string)(int status, const char **text);
    int (*num_monitor_devices)(uint32_t *count);
    int (*dev_name_get)(uint32_t device, char *name, size_t size);
    int (*dev_pci_id_get)(uint32_t device, uint64_t *id);
    int (*dev_unique_id_get)(uint32_t device, uint64_t *id);
    int (*dev_memory_total_get)(uint32_t device, int type, uint64_t *bytes);
    int (*dev_power_cap_get)(uint32_t device, uint32_t sensor, uint64_t *microwatts);
    int (*dev_drm_render_minor_get)(uint32_t device, uint32_t *minor);
    int (*dev_busy_percent_get)(uint32_t device, uint32_t *percent);
    int (*topo_get_link_type)(uint32_t from, uint32_t to, uint64_t *hops, unsigned *type);
    int (*minmax_bandwidth_get)(uint32_t from, uint32_t to, uint64_t *least, uint64_t *most);
};

#define SYMBOL(name, ...)                                       \
    {                                                           \
        "rsmi_" #name, offsetof(struct rocm, name), __VA_ARGS__ \
    }
static const struct lattice__symbol symbols[] = {
    SYMBOL(init),
    SYMBOL(shut_down),
    SYMBOL(status_string),
    SYMBOL(num_monitor_devices),
    SYMBOL(dev_name_get),
    SYMBOL(dev_pci_id_get),
    SYMBOL(dev_unique_id_get),
    SYMBOL(dev_memory_total_get),
    SYMBOL(dev_power_cap_get),
    SYMBOL(dev_drm_render_minor_get),
    SYMBOL(dev_busy_percent_get, .is_optional = true),
    SYMBOL(topo_get_link_type),
    SYMBOL(minmax_bandwidth_get, .is_optional = true),
};

enum {
    /* Of one link, where the driver gives no figure. */
    XGMI_MEGABYTES_PER_SECOND = 50000
};

static const char repair_hint[] = "Mend the driver until rocm-smi works, or to go without the "
                                  "GPUs, set CUDA_VISIBLE_DEVICES to nothing.";

static const char *named_library(void)
{
    const char *path = getenv("ROCM_SMI_LIB_PATH");
    return path && *path ? path : NULL;
}

bool lattice__rocm_is_present(void)
{
    return named_library() || access("/dev/kfd", F_OK) == 0;
}

static lattice_status load(struct rocm *rocm, lattice_error *error)
{
    static const char *const files[] = { "/opt/rocm/lib/librocm_smi64.so", "librocm_smi64.so.7",
                                         "librocm_smi64.so.5", "librocm_smi64.so.1" };
    struct lattice__library library = { named_library(), symbols, ARRAY_LENGTH(symbols),
                                        "cannot use ROCm SMI", repair_hint };
    if (library.file)
        return lattice__library_load(&library, rocm, error);
    for (size_t i = 0; i < ARRAY_LENGTH(files); i++) {
        library.file = files[i];
        if (lattice__library_load(&library, rocm, NULL) == LATTICE_OK)
            return LATTICE_OK;
    }
    rocm->init = NULL;
    return LATTICE_OK;
}

static lattice_status fail(const struct rocm *rocm, int result, const char *what,
                           lattice_error *error)
{
    const char *text = "";
    rocm->status_string(result, &text);
    return lattice__fail(error, LATTICE_ERR_SYSTEM, repair_hint, "the AMD driver %s: %s", what,
                         text);
}

static int describe(const struct rocm *rocm, uint32_t index, struct lattice__gpu *gpu)
{
    char name[sizeof(gpu->model)] = "";
    uint64_t place, value;
    uint32_t minor;
    int result = rocm->dev_pci_id_get(index, &place);
    if (result != RSMI_STATUS_SUCCESS)
        return result;
    gpu->vendor = LATTICE__BY_AMD;
    /* Some releases put the number of a partition in place of the function. */
    lattice__text_format(gpu->pci_address, sizeof(gpu->pci_address), "%04x:%02x:%02x.0",
                         (unsigned)(place >> 32), (unsigned)(place >> 8 & 0xff),
                         (unsigned)(place >> 3 & 0x1f));
    if (rocm->dev_name_get(index, name, sizeof(name) - 1) == RSMI_STATUS_SUCCESS)
        lattice__text_format(gpu->model, sizeof(gpu->model), "%s", name);
    if (rocm->dev_unique_id_get(index, &value) == RSMI_STATUS_SUCCESS && value)
        lattice__text_format(gpu->uuid, sizeof(gpu->uuid), "GPU-%016" PRIx64, value);
    if (rocm->dev_memory_total_get(index, RSMI_MEM_TYPE_VRAM, &value) == RSMI_STATUS_SUCCESS)
        gpu->memory_bytes = value;
    if (rocm->dev_power_cap_get(index, 0, &value) == RSMI_STATUS_SUCCESS)
        gpu->power_limit_watts = (uint32_t)(value / 1000000);
    if (rocm->dev_drm_render_minor_get(index, &minor) == RSMI_STATUS_SUCCESS)
        lattice__text_format(gpu->device_files[0], sizeof(*gpu->device_files), "/dev/dri/renderD%u",
                             minor);
    return RSMI_STATUS_SUCCESS;
}

static void add_wire(const struct rocm *rocm, uint32_t from, uint32_t to, struct lattice__gpu *gpus)
{
    uint64_t hops, least, most;
    unsigned type;
    if (from == to || rocm->topo_get_link_type(from, to, &hops, &type) != RSMI_STATUS_SUCCESS ||
        type != RSMI_IOLINK_TYPE_XGMI)
        return;
    if (!rocm->minmax_bandwidth_get ||
        rocm->minmax_bandwidth_get(from, to, &least, &most) != RSMI_STATUS_SUCCESS || !most)
        most = XGMI_MEGABYTES_PER_SECOND / GREATER(hops, 1);
    lattice__gpu_add_wire(&gpus[from], LATTICE__WIRE_XGMI, gpus[to].pci_address,
                          (uint32_t)LESSER(most, UINT32_MAX));
}

/* Only the first partition of a card is fully described, and the card's UUID may be shared or 0. */
static void complete(struct lattice__gpu *gpus, size_t count)
{
    bool are_distinct = true;
    for (size_t i = 0; i < count; i++) {
        are_distinct &= *gpus[i].uuid != '\0';
        for (size_t before = 0; before < i; before++) {
            are_distinct &= strcmp(gpus[before].uuid, gpus[i].uuid) != 0;
            if (strcmp(gpus[before].pci_address, gpus[i].pci_address) != 0)
                continue;
            gpus[i].power_limit_watts = 0;
            if (!*gpus[i].model)
                memcpy(gpus[i].model, gpus[before].model, sizeof(gpus[i].model));
        }
    }
    for (size_t i = 0; !are_distinct && i < count; i++)
        lattice__text_format(gpus[i].uuid, sizeof(gpus[i].uuid), LATTICE__LOCAL_GPU_PREFIX "%s-%zu",
                             gpus[i].pci_address, i);
}

static lattice_status list(const struct rocm *rocm, struct lattice__arena *arena,
                           struct lattice__gpu **gpus, size_t *count, lattice_error *error)
{
    uint32_t total;
    int result = rocm->num_monitor_devices(&total);
    if (result != RSMI_STATUS_SUCCESS)
        return fail(rocm, result, "cannot count the GPUs", error);
    struct lattice__gpu *found = lattice__arena_calloc(arena, (size_t)total + 1, sizeof(*found));
    if (!found)
        return lattice__fail_nomem(error);
    for (uint32_t i = 0; i < total; i++) {
        if ((result = describe(rocm, i, &found[i])) != RSMI_STATUS_SUCCESS)
            return fail(rocm, result, "cannot describe a GPU", error);
    }
    for (uint32_t from = 0; from < total; from++) {
        for (uint32_t to = 0; to < total; to++)
            add_wire(rocm, from, to, found);
    }
    complete(found, total);
    *gpus = found;
    *count = total;
    return LATTICE_OK;
}

lattice_status lattice__rocm_list(struct lattice__arena *arena, const struct lattice__log *log,
                                  struct lattice__gpu **gpus, size_t *count, lattice_error *error)
{
    struct rocm rocm = { NULL };
    *count = 0;
    TRY(load(&rocm, error));
    if (!rocm.init) {
        lattice__log(
            log, LATTICE_LOG_WARNING,
            "AMD's driver is loaded, but ROCm SMI is not installed, so the node has no GPUs");
        return LATTICE_OK;
    }
    int result = rocm.init(0);
    if (result != RSMI_STATUS_SUCCESS)
        return fail(&rocm, result, "fails", error);
    lattice_status status = list(&rocm, arena, gpus, count, error);
    rocm.shut_down();
    return status;
}

struct lattice__rocm_device {
    struct rocm rocm;
    uint32_t index;
};

struct lattice__rocm_device *lattice__rocm_device_open(const char *uuid)
{
    OWNED(lattice_free) struct lattice__rocm_device *device = lattice__calloc(1, sizeof(*device));
    if (!device || !lattice__rocm_is_present() || load(&device->rocm, NULL) != LATTICE_OK ||
        !device->rocm.init || device->rocm.init(0) != RSMI_STATUS_SUCCESS)
        return NULL;
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    struct lattice__gpu *gpus = NULL;
    size_t count = 0;
    list(&device->rocm, &arena, &gpus, &count, NULL);
    for (; device->index < count; device->index++) {
        if (strcmp(gpus[device->index].uuid, uuid) == 0)
            return MOVE(device);
    }
    device->rocm.shut_down();
    return NULL;
}

void lattice__rocm_device_close(struct lattice__rocm_device *device)
{
    if (device)
        device->rocm.shut_down();
    lattice_free(device);
}

bool lattice__rocm_device_read_busy(const struct lattice__rocm_device *device, uint32_t *percent)
{
    return device && device->rocm.dev_busy_percent_get &&
           device->rocm.dev_busy_percent_get(device->index, percent) == RSMI_STATUS_SUCCESS;
}
