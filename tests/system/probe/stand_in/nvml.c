/* What tests/e2e/nvml_stand_in.c lacks for probes. Its settings are free_mib=N, exclusive, mps, and
 * blind, for a GPU without sensors. To check the layouts, build it with -include nvml.h. */
#include <stdio.h>

#include "settings.h"

#ifndef NVML_API_VERSION
#pragma GCC diagnostic ignored "-Wmissing-prototypes"
typedef struct nvmlDevice_st *nvmlDevice_t;
typedef int nvmlReturn_t, nvmlTemperatureSensors_t, nvmlClockType_t, nvmlMemoryErrorType_t,
    nvmlEccCounterType_t, nvmlComputeMode_t;
typedef void nvmlProcessInfo_t;
typedef struct {
    unsigned long long total, free, used;
} nvmlMemory_t;
typedef struct {
    unsigned fieldId, scopeId;
    long long timestamp, latencyUsec;
    int valueType, nvmlReturn;
    struct {
        unsigned uiVal, unused;
    } value;
} nvmlFieldValue_t;
enum {
    NVML_SUCCESS = 0,
    NVML_ERROR_NOT_SUPPORTED = 3,
    NVML_ERROR_NOT_FOUND = 6,
    NVML_ERROR_INSUFFICIENT_SIZE = 7,
    NVML_TEMPERATURE_GPU = 0,
    NVML_CLOCK_SM = 1,
    NVML_CLOCK_MEM = 2,
    NVML_MEMORY_ERROR_TYPE_CORRECTED = 0,
    NVML_VOLATILE_ECC = 0,
    NVML_COMPUTEMODE_DEFAULT = 0,
    NVML_COMPUTEMODE_EXCLUSIVE_PROCESS = 3,
    NVML_FI_DEV_MEMORY_TEMP = 82,
    NVML_VALUE_TYPE_UNSIGNED_INT = 1,
};
nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count);
nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device);
nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned size);
#endif

static unsigned found_index;

static nvmlReturn_t sense(nvmlDevice_t device)
{
    return device && !setting("blind", 0) ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned length)
{
    snprintf(version, length, "stand-in");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor)
{
    *major = 9;
    *minor = 0;
    return sense(device);
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device)
{
    unsigned count = 0;
    nvmlDeviceGetCount_v2(&count);
    for (found_index = 0; found_index < count; found_index++) {
        char each[96];
        nvmlDeviceGetHandleByIndex_v2(found_index, device);
        nvmlDeviceGetUUID(*device, each, sizeof(each));
        if (strcmp(each, uuid) == 0)
            return NVML_SUCCESS;
    }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor,
                                      unsigned *celsius)
{
    *celsius = sensor == NVML_TEMPERATURE_GPU ? 50 + found_index : 0;
    return sense(device);
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *values)
{
    for (int i = 0; i < count; i++) {
        values[i].nvmlReturn =
            values[i].fieldId == NVML_FI_DEV_MEMORY_TEMP ? sense(device) : NVML_ERROR_NOT_SUPPORTED;
        values[i].valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
        values[i].value.uiVal = 61;
    }
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *milliwatts)
{
    *milliwatts = 123000;
    return sense(device);
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned *mhz)
{
    *mhz = type == NVML_CLOCK_SM ? 1980 : type == NVML_CLOCK_MEM ? 2619 : 0;
    return sense(device);
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type,
                                         nvmlEccCounterType_t counter, unsigned long long *count)
{
    *count = counter != NVML_VOLATILE_ECC ? 99 : type == NVML_MEMORY_ERROR_TYPE_CORRECTED ? 7 : 1;
    return sense(device);
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned *corrected,
                                       unsigned *uncorrected, unsigned *pending, unsigned *failed)
{
    *corrected = 2;
    *uncorrected = 1;
    *pending = *failed = 0;
    return sense(device);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
    memory->total = 81920ULL << 20;
    memory->free = (unsigned long long)setting("free_mib", 81920) << 20;
    memory->used = memory->total - memory->free;
    return sense(device);
}

nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t *mode)
{
    *mode = setting("exclusive", 0) ? NVML_COMPUTEMODE_EXCLUSIVE_PROCESS : NVML_COMPUTEMODE_DEFAULT;
    return sense(device);
}

nvmlReturn_t nvmlDeviceGetMPSComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                        nvmlProcessInfo_t *clients)
{
    *count = (unsigned)setting("mps", 0);
    return *count && !clients ? NVML_ERROR_INSUFFICIENT_SIZE : sense(device);
}
