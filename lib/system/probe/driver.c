#include "system/probe/driver.h"

#include <dlfcn.h>
#include <string.h>

#include "base/error.h"

/* Without its _v2, a name is that of an older function with narrower arguments. */
static const struct symbol {
    const char *name;
    size_t offset;
} symbols[] = {
    { "cuInit", offsetof(struct lattice__driver, init) },
    { "cuGetErrorName", offsetof(struct lattice__driver, get_error_name) },
    { "cuDeviceGetCount", offsetof(struct lattice__driver, get_count) },
    { "cuDeviceGet", offsetof(struct lattice__driver, get_device) },
    { "cuDeviceGetUuid_v2", offsetof(struct lattice__driver, get_uuid) },
    { "cuDeviceGetAttribute", offsetof(struct lattice__driver, get_attribute) },
    { "cuDevicePrimaryCtxRetain", offsetof(struct lattice__driver, retain_context) },
    { "cuCtxSetCurrent", offsetof(struct lattice__driver, set_context) },
    { "cuModuleLoadData", offsetof(struct lattice__driver, load_module) },
    { "cuModuleGetFunction", offsetof(struct lattice__driver, get_function) },
    { "cuMemGetInfo_v2", offsetof(struct lattice__driver, get_memory) },
    { "cuMemAlloc_v2", offsetof(struct lattice__driver, allocate) },
    { "cuMemFree_v2", offsetof(struct lattice__driver, release) },
    { "cuMemsetD32_v2", offsetof(struct lattice__driver, fill) },
    { "cuMemcpyDtoH_v2", offsetof(struct lattice__driver, copy_out) },
    { "cuLaunchKernel", offsetof(struct lattice__driver, launch) },
    { "cuStreamQuery", offsetof(struct lattice__driver, query) },
};

lattice_status lattice__driver_load(struct lattice__driver *driver, lattice_error *error)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library)
        return lattice__fail(error, LATTICE_ERR_SYSTEM, "", "cannot load the CUDA driver: %s",
                             dlerror());
    for (size_t i = 0; i < ARRAY_LENGTH(symbols); i++) {
        void *found = dlsym(library, symbols[i].name);
        if (!found)
            return lattice__fail(error, LATTICE_ERR_SYSTEM, "", "the CUDA driver lacks %s",
                                 symbols[i].name);
        memcpy((char *)driver + symbols[i].offset, &found, sizeof(found));
    }
    return LATTICE_OK;
}

bool lattice__driver_blames_gpu(int result, bool has_launched)
{
    switch (result) {
    case 214: /* ECC_UNCORRECTABLE */
    case 226: /* CONTAINED */
    case 700: /* ILLEGAL_ADDRESS */
    case 702: /* LAUNCH_TIMEOUT */
    case 719: /* LAUNCH_FAILED */
        return true;
    case DRIVER_OUT_OF_MEMORY:
    case 34:  /* STUB_LIBRARY */
    case 46:  /* DEVICE_UNAVAILABLE */
    case 209: /* NO_BINARY_FOR_GPU */
    case 222: /* UNSUPPORTED_PTX_VERSION */
    case 701: /* LAUNCH_OUT_OF_RESOURCES */
    case 802: /* SYSTEM_NOT_READY */
    case 803: /* SYSTEM_DRIVER_MISMATCH */
        return false;
    default:
        return has_launched;
    }
}
