/* Linked with nvml_stand_in.c, it makes the first GPU 20% busy, the second 40%, and so on. */
#include <string.h>

#pragma GCC diagnostic ignored "-Wmissing-prototypes"

enum {
    NVML_ERROR_NOT_FOUND = 6
};

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device);
int nvmlDeviceGetCount_v2(unsigned *count);
int nvmlDeviceGetUUID(void *device, char *uuid, unsigned size);

int nvmlDeviceGetHandleByUUID(const char *uuid, void **device)
{
    unsigned count = 0;
    nvmlDeviceGetCount_v2(&count);
    for (unsigned i = 0; i < count; i++) {
        char found[96];
        if (nvmlDeviceGetHandleByIndex_v2(i, device) == 0 &&
            nvmlDeviceGetUUID(*device, found, sizeof(found)) == 0 && strcmp(found, uuid) == 0)
            return 0;
    }
    return NVML_ERROR_NOT_FOUND;
}

int nvmlDeviceGetUtilizationRates(void *device, unsigned percent[2])
{
    void *each = NULL;
    unsigned index = 0;
    while (nvmlDeviceGetHandleByIndex_v2(index, &each) == 0 && each != device)
        index++;
    percent[0] = 20 * (index + 1);
    percent[1] = 1;
    return 0;
}
