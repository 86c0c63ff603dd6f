/* What tests/e2e/nvml_stand_in.c lacks for the GPU monitor. A setting is the GPU's number and a
 * name, as in "1.width=8"; "1.width.fails=15" makes that call fail so. To check the numbers and the
 * layouts, build it with -include nvml.h. */
#include <stdio.h>
#include <unistd.h>

#include "../probe/stand_in/settings.h"

#ifndef NVML_API_VERSION
#pragma GCC diagnostic ignored "-Wmissing-prototypes"
typedef struct nvmlDevice_st *nvmlDevice_t;
typedef int nvmlReturn_t, nvmlTemperatureSensors_t, nvmlTemperatureThresholds_t,
    nvmlMemoryErrorType_t, nvmlEccCounterType_t, nvmlEnableState_t;
typedef struct {
    unsigned fieldId, scopeId;
    long long timestamp, latencyUsec;
    int valueType, nvmlReturn;
    struct {
        unsigned uiVal, unused;
    } value;
} nvmlFieldValue_t;
typedef struct {
    unsigned version;
    unsigned long long counts[11];
    unsigned bThresholdExceeded;
} nvmlEccSramErrorStatus_t;
typedef struct {
    char busIdLegacy[16];
    unsigned domain, bus, device, pciDeviceId, pciSubSystemId;
    char busId[32];
} nvmlPciInfo_t;
enum {
    NVML_SUCCESS = 0,
    NVML_ERROR_NOT_SUPPORTED = 3,
    NVML_ERROR_GPU_IS_LOST = 15,
    NVML_ERROR_RESET_REQUIRED = 16,
    NVML_TEMPERATURE_THRESHOLD_SLOWDOWN = 1,
    NVML_MEMORY_ERROR_TYPE_CORRECTED = 0,
    NVML_VOLATILE_ECC = 0,
    NVML_FI_DEV_MEMORY_TEMP = 82,
    NVML_FI_DEV_GET_GPU_RECOVERY_ACTION = 230,
    NVML_VALUE_TYPE_UNSIGNED_INT = 1,
    NVML_GPU_RECOVERY_ACTION_GPU_RESET = 1,
    NVML_GPU_RECOVERY_ACTION_NODE_REBOOT = 2,
    nvmlClocksEventReasonSwPowerCap = 0x04,
    nvmlClocksThrottleReasonHwSlowdown = 0x08,
    nvmlClocksEventReasonSwThermalSlowdown = 0x20,
    nvmlClocksThrottleReasonHwThermalSlowdown = 0x40,
    nvmlClocksThrottleReasonHwPowerBrakeSlowdown = 0x80,
    nvmlEccSramErrorStatus_v1 = 104 | 1 << 24,
};
nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned size);
#endif

static unsigned value_of(nvmlDevice_t device, const char *name, const char *suffix, long otherwise)
{
    char uuid[96], key[64];
    nvmlDeviceGetUUID(device, uuid, sizeof(uuid));
    snprintf(key, sizeof(key), "%c.%s%s", uuid[4], name, suffix);
    return (unsigned)setting(key, otherwise);
}

static unsigned has(nvmlDevice_t device, const char *name)
{
    return value_of(device, name, "", 0);
}

static nvmlReturn_t give(nvmlDevice_t device, const char *name, long otherwise, unsigned *value)
{
    while (has(device, "hang"))
        pause();
    *value = value_of(device, name, "", otherwise);
    return has(device, "bare")    ? NVML_ERROR_NOT_SUPPORTED
           : has(device, "lost")  ? NVML_ERROR_GPU_IS_LOST
           : has(device, "stuck") ? NVML_ERROR_RESET_REQUIRED
                                  : (nvmlReturn_t)value_of(device, name, ".fails", NVML_SUCCESS);
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type,
                                         nvmlEccCounterType_t counter, unsigned long long *count)
{
    unsigned value;
    nvmlReturn_t result = give(
        device, type == NVML_MEMORY_ERROR_TYPE_CORRECTED ? "corrected" : "uncorrected", 0, &value);
    *count = value + (counter == NVML_VOLATILE_ECC ? 0 : 99);
    return result;
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned *corrected,
                                       unsigned *uncorrected, unsigned *pending, unsigned *failed)
{
    *corrected = 2;
    *uncorrected = 1;
    *failed = has(device, "remap_failed");
    return give(device, "remap_pending", 0, pending);
}

nvmlReturn_t nvmlDeviceGetRetiredPagesPendingStatus(nvmlDevice_t device, nvmlEnableState_t *pending)
{
    *pending = (nvmlEnableState_t)has(device, "page_pending");
    return *pending ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetSramEccErrorStatus(nvmlDevice_t device, nvmlEccSramErrorStatus_t *status)
{
    return status->version == nvmlEccSramErrorStatus_v1
               ? give(device, "sram", 0, &status->bThresholdExceeded)
               : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor,
                                      unsigned *celsius)
{
    (void)sensor;
    return give(device, "celsius", 45, celsius);
}

nvmlReturn_t nvmlDeviceGetTemperatureThreshold(nvmlDevice_t device,
                                               nvmlTemperatureThresholds_t threshold,
                                               unsigned *celsius)
{
    return threshold == NVML_TEMPERATURE_THRESHOLD_SLOWDOWN ? give(device, "limit", 89, celsius)
                                                            : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device,
                                                    unsigned long long *reasons)
{
    static unsigned blinks;
    unsigned is_slow;
    nvmlReturn_t result = give(device, "slow", 0, &is_slow);
    is_slow |= has(device, "brake") | has(device, "hardware_heat");
    is_slow |= has(device, "blink") && blinks++ % 2 == 0;
    *reasons = (has(device, "capped") ? nvmlClocksEventReasonSwPowerCap : 0) |
               (is_slow ? nvmlClocksThrottleReasonHwSlowdown : 0) |
               (has(device, "software_heat") ? nvmlClocksEventReasonSwThermalSlowdown : 0) |
               (has(device, "hardware_heat") ? nvmlClocksThrottleReasonHwThermalSlowdown : 0) |
               (has(device, "brake") ? nvmlClocksThrottleReasonHwPowerBrakeSlowdown : 0);
    return result;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *values)
{
    long recovery = has(device, "reset")    ? NVML_GPU_RECOVERY_ACTION_GPU_RESET
                    : has(device, "reboot") ? NVML_GPU_RECOVERY_ACTION_NODE_REBOOT
                                            : 0;
    for (nvmlFieldValue_t *field = values; field < values + count; field++) {
        field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
        field->nvmlReturn = field->fieldId == NVML_FI_DEV_MEMORY_TEMP
                                ? give(device, "memory_celsius", 50, &field->value.uiVal)
                            : field->fieldId == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION
                                ? give(device, "recovery", recovery, &field->value.uiVal)
                                : NVML_ERROR_NOT_SUPPORTED;
    }
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci)
{
    *pci = (nvmlPciInfo_t){ .bus = value_of(device, "bus", "", 0) };
    return pci->bus ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t device, unsigned *lanes)
{
    return give(device, "width", 16, lanes);
}

nvmlReturn_t nvmlDeviceGetMaxPcieLinkWidth(nvmlDevice_t device, unsigned *lanes)
{
    return give(device, "most_width", 16, lanes);
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkGeneration(nvmlDevice_t device, unsigned *generation)
{
    return give(device, "generation", 5, generation);
}

nvmlReturn_t nvmlDeviceGetMaxPcieLinkGeneration(nvmlDevice_t device, unsigned *generation)
{
    return give(device, "most_generation", 5, generation);
}
