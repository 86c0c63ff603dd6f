#include "system/hardware/nvml.h"

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"

#define LIBRARY_NAME "libnvidia-ml.so.1"

/* These and the signatures below are those of nvml.h, which a build does not need. */
enum {
    NVML_SUCCESS = 0,
    NVML_ERROR_NOT_SUPPORTED = 3,
    NVML_ERROR_NO_PERMISSION = 4,
    NVML_ERROR_DRIVER_NOT_LOADED = 9,
    NVML_DEVICE_MIG_ENABLE = 1,
};

struct nvml {
    int (*init)(void);
    int (*shutdown)(void);
    const char *(*error_string)(int result);
    int (*get_count)(unsigned *count);
    int (*get_handle)(unsigned index, void **device);
    int (*get_name)(void *device, char *name, unsigned size);
    int (*get_uuid)(void *device, char *uuid, unsigned size);
    int (*get_power_limit)(void *device, unsigned *milliwatts);
    int (*get_mig_mode)(void *device, unsigned *current, unsigned *pending);
};

static const struct symbol {
    const char *name;
    size_t offset;
    bool is_optional;
} symbols[] = {
    { "nvmlInit_v2", offsetof(struct nvml, init) },
    { "nvmlShutdown", offsetof(struct nvml, shutdown) },
    { "nvmlErrorString", offsetof(struct nvml, error_string) },
    { "nvmlDeviceGetCount_v2", offsetof(struct nvml, get_count) },
    { "nvmlDeviceGetHandleByIndex_v2", offsetof(struct nvml, get_handle) },
    { "nvmlDeviceGetName", offsetof(struct nvml, get_name) },
    { "nvmlDeviceGetUUID", offsetof(struct nvml, get_uuid) },
    { "nvmlDeviceGetEnforcedPowerLimit", offsetof(struct nvml, get_power_limit) },
    { "nvmlDeviceGetMigMode", offsetof(struct nvml, get_mig_mode), .is_optional = true },
};

static const char repair_hint[] = "Mend the driver until nvidia-smi works, or to go without the "
                                  "GPUs, set CUDA_VISIBLE_DEVICES to nothing.";

/* Leaves `nvml` zeroed if no driver is installed. */
static lattice_status load(struct nvml *nvml, lattice_error *error)
{
    void *library = dlopen(LIBRARY_NAME, RTLD_NOW | RTLD_NODELETE);
    const char *cause = library ? NULL : dlerror();
    /* The loader gives a path for a file that it found and could not use. */
    if (cause && lattice__text_starts_with(cause, LIBRARY_NAME ":") &&
        access("/dev/nvidiactl", F_OK) != 0)
        return LATTICE_OK;
    for (size_t i = 0; library && !cause && i < ARRAY_LENGTH(symbols); i++) {
        void *found = dlsym(library, symbols[i].name);
        memcpy((char *)nvml + symbols[i].offset, &found, sizeof(found));
        cause = found || symbols[i].is_optional ? NULL : dlerror();
    }
    if (cause)
        lattice__describe(error, LATTICE_ERR_SYSTEM, repair_hint,
                          "cannot use NVIDIA's management library: %s", cause);
    if (library)
        dlclose(library);
    return cause ? LATTICE_ERR_SYSTEM : LATTICE_OK;
}

static int describe(const struct nvml *nvml, void *device, struct lattice__gpu *gpu)
{
    unsigned milliwatts = 0, mode = 0, pending_mode;
    int result = nvml->get_uuid(device, gpu->uuid, sizeof(gpu->uuid));
    if (result == NVML_SUCCESS)
        result = nvml->get_name(device, gpu->model, sizeof(gpu->model));
    if (result != NVML_SUCCESS)
        return result;
    result = nvml->get_power_limit(device, &milliwatts);
    if ((result == NVML_SUCCESS || result == NVML_ERROR_NOT_SUPPORTED) && nvml->get_mig_mode)
        result = nvml->get_mig_mode(device, &mode, &pending_mode);
    gpu->power_limit_watts = milliwatts / 1000;
    gpu->is_partitioned = mode == NVML_DEVICE_MIG_ENABLE;
    return result == NVML_ERROR_NOT_SUPPORTED ? NVML_SUCCESS : result;
}

static lattice_status list(const struct nvml *nvml, struct lattice__arena *arena,
                           const struct lattice__log *log, struct lattice__gpu **gpus,
                           size_t *count, lattice_error *error)
{
    unsigned total;
    int result = nvml->get_count(&total);
    if (result != NVML_SUCCESS)
        return lattice__fail(error, LATTICE_ERR_SYSTEM, repair_hint,
                             "the NVIDIA driver cannot count the GPUs: %s",
                             nvml->error_string(result));
    *gpus = lattice__arena_calloc(arena, (size_t)total + 1, sizeof(**gpus));
    if (!*gpus)
        return lattice__fail_nomem(error);
    for (unsigned index = 0; index < total; index++) {
        void *device;
        result = nvml->get_handle(index, &device);
        if (result == NVML_ERROR_NO_PERMISSION) {
            lattice__log(log, LATTICE_LOG_WARNING, "GPU %u is left out: this user may not open it",
                         index);
            continue;
        }
        if (result == NVML_SUCCESS)
            result = describe(nvml, device, &(*gpus)[(*count)++]);
        if (result != NVML_SUCCESS)
            return lattice__fail(error, LATTICE_ERR_SYSTEM, repair_hint,
                                 "the NVIDIA driver cannot describe GPU %u: %s", index,
                                 nvml->error_string(result));
    }
    return LATTICE_OK;
}

lattice_status lattice__nvml_list(struct lattice__arena *arena, const struct lattice__log *log,
                                  struct lattice__gpu **gpus, size_t *count, lattice_error *error)
{
    struct nvml nvml = { NULL };
    *count = 0;
    TRY(load(&nvml, error));
    int result = nvml.init ? nvml.init() : NVML_ERROR_DRIVER_NOT_LOADED;
    if (result == NVML_ERROR_DRIVER_NOT_LOADED) {
        lattice__log(log, LATTICE_LOG_WARNING, "no NVIDIA driver is %s, so the node has no GPUs",
                     nvml.init ? "loaded" : "installed");
        return LATTICE_OK;
    }
    if (result != NVML_SUCCESS)
        return lattice__fail(error, LATTICE_ERR_SYSTEM, repair_hint, "the NVIDIA driver fails: %s",
                             nvml.error_string(result));
    lattice_status status = list(&nvml, arena, log, gpus, count, error);
    nvml.shutdown();
    return status;
}
