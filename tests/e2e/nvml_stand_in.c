/* Stands in for libnvidia-ml.so.1. STAND_IN_GPUS gives the GPUs' models, with commas; a model of
 * "mig", "denied" or "lost" acts so. STAND_IN_INIT gives the result of nvmlInit_v2(), or is
 * "hang". */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef NVML_API_VERSION /* To check the signatures, build it with -include nvml.h. */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"
typedef struct nvmlDevice_st *nvmlDevice_t;
typedef enum {
    NVML_SUCCESS = 0,
    NVML_ERROR_UNINITIALIZED = 1,
    NVML_ERROR_NOT_SUPPORTED = 3,
    NVML_ERROR_NO_PERMISSION = 4,
    NVML_ERROR_GPU_IS_LOST = 15,
    NVML_ERROR_LIB_RM_VERSION_MISMATCH = 18,
} nvmlReturn_t;
#endif

static struct nvmlDevice_st {
    char model[96];
} devices[16];
static unsigned device_count, users;

nvmlReturn_t nvmlInit_v2(void)
{
    const char *result = getenv("STAND_IN_INIT"), *models = getenv("STAND_IN_GPUS");
    while (result && strcmp(result, "hang") == 0)
        pause();
    if (result)
        return (nvmlReturn_t)strtol(result, NULL, 10);
    for (device_count = 0; models && *models; device_count++) {
        int size = (int)strcspn(models, ",");
        snprintf(devices[device_count].model, sizeof(devices->model), "%.*s", size, models);
        models += size + (models[size] == ',');
    }
    users++;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown(void)
{
    users--;
    return NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t result)
{
    return result == NVML_ERROR_GPU_IS_LOST               ? "GPU is lost"
           : result == NVML_ERROR_LIB_RM_VERSION_MISMATCH ? "Driver/library version mismatch"
                                                          : "Unknown Error";
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count)
{
    *count = device_count;
    return users ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device)
{
    *device = &devices[index];
    return strcmp((*device)->model, "denied") == 0 ? NVML_ERROR_NO_PERMISSION
           : strcmp((*device)->model, "lost") == 0 ? NVML_ERROR_GPU_IS_LOST
                                                   : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned size)
{
    snprintf(name, size, "%s", device->model);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned size)
{
    snprintf(uuid, size, "GPU-%x0000000-0000-0000-0000-000000000000", (unsigned)(device - devices));
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned *milliwatts)
{
    if (strstr(device->model, "GB10"))
        return NVML_ERROR_NOT_SUPPORTED;
    *milliwatts = 700000;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending)
{
    if (strstr(device->model, "GeForce"))
        return NVML_ERROR_NOT_SUPPORTED;
    *current = *pending = strcmp(device->model, "mig") == 0;
    return NVML_SUCCESS;
}
