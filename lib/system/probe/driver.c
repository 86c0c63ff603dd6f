#include "system/probe/driver.h"

#include <string.h>

#include "base/error.h"
#include "system/os/library.h"

/* Without its _v2, a name is that of an older function with narrower arguments. */
static const struct lattice__symbol symbols[] = {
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
    static const struct lattice__library library = {
        "libcuda.so.1", symbols, ARRAY_LENGTH(symbols), .failure = "cannot load the CUDA driver",
        .hint = "",
    };
    return lattice__library_load(&library, driver, error);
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
