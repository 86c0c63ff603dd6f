#include "system/hardware/nvml.h"

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "system/hardware/nvml_library.h"

#define LIBRARY_NAME "libnvidia-ml.so.1"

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
    { "nvmlSystemGetDriverVersion", offsetof(struct nvml, get_driver), .is_optional = true },
    { "nvmlDeviceGetCudaComputeCapability", offsetof(struct nvml, get_capability),
      .is_optional = true },
    { "nvmlDeviceGetPciInfo_v3", offsetof(struct nvml, get_pci), .is_optional = true },
    { "nvmlDeviceGetHandleByUUID", offsetof(struct nvml, find), .is_optional = true },
    { "nvmlDeviceGetTemperature", offsetof(struct nvml, get_temperature), .is_optional = true },
    { "nvmlDeviceGetFieldValues", offsetof(struct nvml, get_fields), .is_optional = true },
    { "nvmlDeviceGetPowerUsage", offsetof(struct nvml, get_power), .is_optional = true },
    { "nvmlDeviceGetClockInfo", offsetof(struct nvml, get_clock), .is_optional = true },
    { "nvmlDeviceGetTotalEccErrors", offsetof(struct nvml, get_ecc), .is_optional = true },
    { "nvmlDeviceGetRemappedRows", offsetof(struct nvml, get_rows), .is_optional = true },
    { "nvmlDeviceGetMemoryInfo", offsetof(struct nvml, get_memory), .is_optional = true },
    { "nvmlDeviceGetComputeMode", offsetof(struct nvml, get_mode), .is_optional = true },
    { "nvmlDeviceGetMPSComputeRunningProcesses_v3", offsetof(struct nvml, get_mps_clients),
      .is_optional = true },
    { "nvmlDeviceGetTemperatureThreshold", offsetof(struct nvml, get_threshold),
      .is_optional = true },
    { "nvmlDeviceGetCurrentClocksEventReasons", offsetof(struct nvml, get_slowdowns),
      .is_optional = true },
    { "nvmlDeviceGetCurrentClocksThrottleReasons", offsetof(struct nvml, get_old_slowdowns),
      .is_optional = true },
    { "nvmlDeviceGetRetiredPagesPendingStatus", offsetof(struct nvml, get_pending_pages),
      .is_optional = true },
    { "nvmlDeviceGetSramEccErrorStatus", offsetof(struct nvml, get_sram), .is_optional = true },
    { "nvmlDeviceGetCurrPcieLinkWidth", offsetof(struct nvml, get_width), .is_optional = true },
    { "nvmlDeviceGetMaxPcieLinkWidth", offsetof(struct nvml, get_most_width), .is_optional = true },
    { "nvmlDeviceGetCurrPcieLinkGeneration", offsetof(struct nvml, get_generation),
      .is_optional = true },
    { "nvmlDeviceGetMaxPcieLinkGeneration", offsetof(struct nvml, get_most_generation),
      .is_optional = true },
};

static const char repair_hint[] = "Mend the driver until nvidia-smi works, or to go without the "
                                  "GPUs, set CUDA_VISIBLE_DEVICES to nothing.";

lattice_status lattice__nvml_load(struct nvml *nvml, lattice_error *error)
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

static void describe_setting(const struct nvml *nvml, void *device, struct lattice__gpu *gpu)
{
    int major, minor;
    struct nvml_pci pci;
    if (nvml->get_driver && nvml->get_driver(gpu->driver, sizeof(gpu->driver)) != NVML_SUCCESS)
        *gpu->driver = 0;
    if (nvml->get_capability && nvml->get_capability(device, &major, &minor) == NVML_SUCCESS)
        lattice__text_format(gpu->architecture, sizeof(gpu->architecture), "sm_%d%d", major, minor);
    if (nvml->get_pci && nvml->get_pci(device, &pci) == NVML_SUCCESS)
        lattice__text_format(gpu->pci_address, sizeof(gpu->pci_address), "%04x:%02x:%02x.0",
                             pci.domain, pci.bus, pci.device);
}

static int describe(const struct nvml *nvml, void *device, struct lattice__gpu *gpu)
{
    unsigned milliwatts = 0, mode = 0, pending_mode;
    int result = nvml->get_uuid(device, gpu->uuid, sizeof(gpu->uuid));
    if (result == NVML_SUCCESS)
        result = nvml->get_name(device, gpu->model, sizeof(gpu->model));
    if (result != NVML_SUCCESS)
        return result;
    describe_setting(nvml, device, gpu);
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
    TRY(lattice__nvml_load(&nvml, error));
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

struct lattice__sensors {
    struct nvml nvml;
    void *device;
};

struct lattice__sensors *lattice__sensors_open(const char *uuid)
{
    OWNED(lattice_free) struct lattice__sensors *sensors = lattice__calloc(1, sizeof(*sensors));
    if (!sensors || lattice__nvml_load(&sensors->nvml, NULL) != LATTICE_OK || !sensors->nvml.find ||
        sensors->nvml.init() != NVML_SUCCESS)
        return NULL;
    if (sensors->nvml.find(uuid, &sensors->device) == NVML_SUCCESS)
        return MOVE(sensors);
    sensors->nvml.shutdown();
    return NULL;
}

void lattice__sensors_close(struct lattice__sensors *sensors)
{
    if (sensors)
        sensors->nvml.shutdown();
    lattice_free(sensors);
}

/* Whether the driver has that function, and it succeeds. */
#define GIVES(sensors, function, ...)         \
    ((sensors) && (sensors)->nvml.function && \
     (sensors)->nvml.function((sensors)->device, __VA_ARGS__) == NVML_SUCCESS)

lattice_readings lattice__sensors_read(const struct lattice__sensors *sensors)
{
    lattice_readings readings = { 0 };
    unsigned first, second, is_pending, has_failed;
    unsigned long long corrected, uncorrected;
    struct nvml_field field = { .id = NVML_FI_DEV_MEMORY_TEMP };
    if (GIVES(sensors, get_temperature, NVML_TEMPERATURE_GPU, &first)) {
        readings.present |= LATTICE_READING_TEMPERATURE;
        readings.temperature_celsius = (int32_t)first;
    }
    if (GIVES(sensors, get_fields, 1, &field) && field.result == NVML_SUCCESS &&
        field.type == NVML_VALUE_TYPE_UNSIGNED_INT) {
        readings.present |= LATTICE_READING_MEMORY_TEMPERATURE;
        readings.memory_temperature_celsius = (int32_t)field.value.narrow;
    }
    if (GIVES(sensors, get_power, &first)) {
        readings.present |= LATTICE_READING_POWER;
        readings.power_milliwatts = first;
    }
    if (GIVES(sensors, get_clock, NVML_CLOCK_SM, &first) &&
        GIVES(sensors, get_clock, NVML_CLOCK_MEM, &second)) {
        readings.present |= LATTICE_READING_CLOCKS;
        readings.unit_clock_mhz = first;
        readings.memory_clock_mhz = second;
    }
    if (GIVES(sensors, get_ecc, NVML_MEMORY_ERROR_TYPE_CORRECTED, NVML_VOLATILE_ECC, &corrected) &&
        GIVES(sensors, get_ecc, NVML_MEMORY_ERROR_TYPE_UNCORRECTED, NVML_VOLATILE_ECC,
              &uncorrected)) {
        readings.present |= LATTICE_READING_ECC;
        readings.ecc_corrected = corrected;
        readings.ecc_uncorrected = uncorrected;
    }
    if (GIVES(sensors, get_rows, &first, &second, &is_pending, &has_failed)) {
        readings.present |= LATTICE_READING_REMAPPED_ROWS;
        readings.remapped_rows = (uint64_t)first + second;
    }
    return readings;
}

bool lattice__sensors_read_use(const struct lattice__sensors *sensors, struct lattice__gpu_use *use)
{
    struct nvml_memory memory;
    int mode;
    unsigned clients = 0;
    if (!GIVES(sensors, get_memory, &memory) || !GIVES(sensors, get_mode, &mode))
        return false;
    *use = (struct lattice__gpu_use){
        .free_bytes = memory.free,
        .total_bytes = memory.total,
        .is_exclusive = mode != NVML_COMPUTEMODE_DEFAULT,
        /* It is asked to list them in no room. */
        .uses_mps = sensors->nvml.get_mps_clients &&
                    sensors->nvml.get_mps_clients(sensors->device, &clients, NULL) ==
                        NVML_ERROR_INSUFFICIENT_SIZE,
    };
    return true;
}
