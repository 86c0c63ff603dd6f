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
    { "nvmlDeviceGetUtilizationRates", offsetof(struct nvml, get_utilization),
      .is_optional = true },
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
    { "nvmlDeviceGetMinorNumber", offsetof(struct nvml, get_minor), .is_optional = true },
    { "nvmlDeviceGetNvLinkState", offsetof(struct nvml, get_link_state), .is_optional = true },
    { "nvmlDeviceGetNvLinkVersion", offsetof(struct nvml, get_link_version), .is_optional = true },
    { "nvmlDeviceGetNvLinkRemotePciInfo_v2", offsetof(struct nvml, get_link_peer),
      .is_optional = true },
    { "nvmlDeviceGetNvLinkRemoteDeviceType", offsetof(struct nvml, get_link_peer_type),
      .is_optional = true },
    { "nvmlDeviceGetMaxMigDeviceCount", offsetof(struct nvml, get_most_instances),
      .is_optional = true },
    { "nvmlDeviceGetMigDeviceHandleByIndex", offsetof(struct nvml, get_instance),
      .is_optional = true },
    { "nvmlDeviceGetGpuInstanceId", offsetof(struct nvml, get_gpu_instance_id),
      .is_optional = true },
    { "nvmlDeviceGetComputeInstanceId", offsetof(struct nvml, get_compute_instance_id),
      .is_optional = true },
};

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
        lattice__describe(error, LATTICE_ERR_SYSTEM, NVML_REPAIR_HINT,
                          "cannot use NVIDIA's management library: %s", cause);
    if (library)
        dlclose(library);
    return cause ? LATTICE_ERR_SYSTEM : LATTICE_OK;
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

bool lattice__sensors_read_busy(const struct lattice__sensors *sensors, uint32_t *percent)
{
    struct nvml_utilization utilization;
    if (!GIVES(sensors, get_utilization, &utilization))
        return false;
    *percent = utilization.gpu;
    return true;
}
