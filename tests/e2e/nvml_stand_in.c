/* Stands in for libnvidia-ml.so.1. STAND_IN_GPUS gives the GPUs' models, with commas; a model of
 * "mig", "denied" or "lost" acts so, and "mig2" is an A100 with two instances. STAND_IN_INIT gives
 * the result of nvmlInit_v2(), or is "hang". With STAND_IN_BUSES, such as "3b,5e", they have PCI
 * addresses, and with STAND_IN_LINKS NVLinks: 18 to a "switch", or 4 within "pairs". */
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
    NVML_ERROR_NOT_FOUND = 6,
    NVML_ERROR_GPU_IS_LOST = 15,
    NVML_ERROR_LIB_RM_VERSION_MISMATCH = 18,
} nvmlReturn_t;
typedef unsigned nvmlEnableState_t, nvmlIntNvLinkDeviceType_t;
typedef struct {
    char busIdLegacy[16];
    unsigned domain, bus, device, pciDeviceId, pciSubSystemId;
    char busId[32];
} nvmlPciInfo_t;
#endif

static struct nvmlDevice_st {
    char model[96];
} devices[16], instances[16][2];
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
    snprintf(name, size, "%s",
             strcmp(device->model, "mig2") == 0 ? "NVIDIA A100-SXM4-40GB" : device->model);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned size)
{
    if (strstr(device->model, " MIG "))
        snprintf(uuid, size, "MIG-%02x000000-0000-0000-0000-000000000000",
                 (unsigned)(device - *instances));
    else
        snprintf(uuid, size, "GPU-%x0000000-0000-0000-0000-000000000000",
                 (unsigned)(device - devices));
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
    *current = *pending = strncmp(device->model, "mig", 3) == 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count)
{
    *count = strncmp(device->model, "mig", 3) == 0 ? 7 : 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index,
                                                 nvmlDevice_t *instance)
{
    if (strcmp(device->model, "mig2") != 0 || index >= 2)
        return NVML_ERROR_NOT_FOUND;
    *instance = &instances[device - devices][index];
    snprintf((*instance)->model, sizeof(device->model), "NVIDIA A100-SXM4-40GB MIG 3g.20gb");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned *minor)
{
    *minor = (unsigned)(device - devices);
    return getenv("STAND_IN_BUSES") ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

/* Stand-ins that are linked with this one have their own. */
__attribute__((weak)) nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci)
{
    const char *buses = getenv("STAND_IN_BUSES");
    if (!buses)
        return NVML_ERROR_NOT_SUPPORTED;
    *pci = (nvmlPciInfo_t){ .bus = (unsigned)strtoul(buses + 3 * (device - devices), NULL, 16) };
    return NVML_SUCCESS;
}

static int has_links(const char *kind)
{
    const char *links = getenv("STAND_IN_LINKS");
    return links && strcmp(links, kind) == 0;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link,
                                      nvmlEnableState_t *is_active)
{
    *is_active = has_links("switch") || (has_links("pairs") && link < 4);
    return device && getenv("STAND_IN_LINKS") ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetNvLinkVersion(nvmlDevice_t device, unsigned link, unsigned *version)
{
    (void)device, (void)link;
    *version = 6;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned link,
                                                 nvmlIntNvLinkDeviceType_t *type)
{
    (void)device, (void)link;
    *type = has_links("switch") ? 2 : 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link,
                                                 nvmlPciInfo_t *pci)
{
    (void)link;
    return nvmlDeviceGetPciInfo_v3(&devices[(device - devices) ^ 1], pci);
}
