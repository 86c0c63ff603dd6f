/* Stands in for libcuda.so.1, and runs the host's bodies. It is always awkward: it lists the GPUs
 * backwards, numbers its SMs 1, 4, 7 and so on, and needs a current context. On request it is
 * worse:
 *
 *   gpu=N                    all below is of that GPU alone
 *   init=E context=E module=E  that step gives the error E
 *   exclusive  free_mib=N  total_mib=N  units=N
 *   late  unseen             the last SM gets blocks only in every third launch, or never
 *   migrate                  every fifth block ends on another SM
 *   flip=KERNEL unit=ID      a wrong bit there; with hot, only after heat; with migrate, only in
 *                            blocks that move; and without a unit, everywhere
 *   stale  sticky=E  hang  crash   from the launch after the first `after=N`
 *
 * It adds its process id to the file STAND_IN_CONTEXTS for each context. */
#include <cuda.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "settings.h"
#include "system/probe/driver.h"
#include "system/probe/host.h"

_Static_assert((int)DRIVER_OUT_OF_MEMORY == CUDA_ERROR_OUT_OF_MEMORY &&
                   (int)DRIVER_NOT_READY == CUDA_ERROR_NOT_READY &&
                   (int)DRIVER_MULTIPROCESSOR_COUNT == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
               "driver.h has cuda.h's numbers");

enum {
    GPUS = 16,
    FATBIN_MAGIC = 0x3a55ed50 /* But for its top bit. */
};

static struct CUctx_st {
    int gpu;
} primary = { -1 };
static struct CUmod_st {
    struct CUfunc_st {
        uint32_t kernel;
    } functions[HEAT_KERNEL + 1];
} kernels;
static struct {
    void *start;
    size_t bytes;
} allocations[64];
static bool is_started, is_current, is_hot, is_busy;
static size_t used_bytes;
static long launches;
static CUresult sticky;

static long quirk(const char *name, long otherwise)
{
    return setting("gpu", primary.gpu) == primary.gpu ? setting(name, otherwise) : otherwise;
}

static long due(const char *name)
{
    return launches > quirk("after", 0) ? quirk(name, 0) : 0;
}

#define NEED_CONTEXT()                                           \
    do {                                                         \
        if (sticky || !is_current)                               \
            return sticky ? sticky : CUDA_ERROR_INVALID_CONTEXT; \
    } while (0)

CUresult cuInit(unsigned flags)
{
    is_started = flags == 0 && !setting("init", 0);
    return (CUresult)setting("init", 0);
}

CUresult cuGetErrorName(CUresult error, const char **pStr)
{
    *pStr = error == CUDA_ERROR_OUT_OF_MEMORY        ? "CUDA_ERROR_OUT_OF_MEMORY"
            : error == CUDA_ERROR_DEVICE_UNAVAILABLE ? "CUDA_ERROR_DEVICE_UNAVAILABLE"
            : error == CUDA_ERROR_ILLEGAL_ADDRESS    ? "CUDA_ERROR_ILLEGAL_ADDRESS"
                                                     : NULL;
    return *pStr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int *count)
{
    *count = GPUS;
    return is_started ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    *device = 100 + GPUS - 1 - ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice dev)
{
    *uuid = (CUuuid){ { (char)((dev - 100) << 4) } };
    return CUDA_SUCCESS;
}

static uint32_t count_units(void)
{
    return (uint32_t)setting("units", 12);
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
    *pi = (int)count_units();
    return dev >= 100 && attrib == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
               ? CUDA_SUCCESS
               : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    primary.gpu = dev - 100;
    *pctx = &primary;
    const char *path = getenv("STAND_IN_CONTEXTS");
    FILE *file = path ? fopen(path, "ae") : NULL;
    if (file) {
        fprintf(file, "%d\n", getpid());
        fclose(file);
    }
    return quirk("exclusive", 0) ? CUDA_ERROR_DEVICE_UNAVAILABLE : (CUresult)quirk("context", 0);
}

CUresult cuCtxSetCurrent(CUcontext ctx)
{
    is_current = ctx == &primary;
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    NEED_CONTEXT();
    *module = &kernels;
    if ((uintptr_t)image % 8 || (*(const uint32_t *)image & INT32_MAX) != FATBIN_MAGIC)
        return CUDA_ERROR_INVALID_IMAGE;
    return (CUresult)quirk("module", 0);
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name)
{
    static const char *const names[] = {
        "probe_fma",    "probe_tensor",    "probe_transcendental", "probe_aes",
        "probe_memory", "probe_registers", "probe_shared_memory",  "probe_heat",
    };
    NEED_CONTEXT();
    for (uint32_t kernel = 1; kernel <= HEAT_KERNEL; kernel++) {
        *hfunc = &hmod->functions[kernel];
        (*hfunc)->kernel = kernel;
        if (strcmp(name, names[kernel - 1]) == 0)
            return CUDA_SUCCESS;
    }
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuMemGetInfo(size_t *free, size_t *total)
{
    NEED_CONTEXT();
    *total = (size_t)quirk("total_mib", 81920) << 20;
    *free = ((size_t)quirk("free_mib", 2048) << 20) - used_bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize)
{
    size_t free_bytes = 0, total_bytes, at = 0;
    NEED_CONTEXT();
    cuMemGetInfo(&free_bytes, &total_bytes);
    while (at < 64 && allocations[at].start)
        at++;
    if (at == 64 || bytesize > free_bytes)
        return CUDA_ERROR_OUT_OF_MEMORY;
    void *start = mmap(NULL, bytesize, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    allocations[at].start = start;
    used_bytes += allocations[at].bytes = bytesize;
    /* No address that the host could use. */
    *dptr = (CUdeviceptr)(at + 1) << 56;
    return CUDA_SUCCESS;
}

/* NULL, with a sticky error, unless that much is allocated there. */
static void *resolve(CUdeviceptr address, size_t bytes)
{
    size_t at = (address >> 56) - 1;
    if (at < 64 && address << 8 == 0 && allocations[at].start && bytes <= allocations[at].bytes)
        return allocations[at].start;
    sticky = CUDA_ERROR_ILLEGAL_ADDRESS;
    return NULL;
}

CUresult cuMemFree(CUdeviceptr dptr)
{
    NEED_CONTEXT();
    size_t at = (dptr >> 56) - 1;
    if (resolve(dptr, 0)) {
        munmap(allocations[at].start, allocations[at].bytes);
        allocations[at].start = NULL;
        used_bytes -= allocations[at].bytes;
    }
    return sticky;
}

CUresult cuMemsetD32(CUdeviceptr dstDevice, unsigned ui, size_t N)
{
    NEED_CONTEXT();
    uint32_t *words = resolve(dstDevice, 4 * N);
    for (size_t i = 0; words && i < N; i++)
        words[i] = ui;
    return sticky;
}

CUresult cuMemcpyDtoH(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount)
{
    NEED_CONTEXT();
    const void *source = resolve(srcDevice, ByteCount);
    if (source && !due("stale"))
        memcpy(dstHost, source, ByteCount);
    return sticky;
}

/* Blocks that fare alike give the same record, so only the first of each sort is really run. */
static void run_blocks(const struct lattice__launch *launch, uint32_t blocks,
                       struct lattice__record *records, uint32_t *memory)
{
    static uint32_t shared[MOST_SHARED_WORDS];
    const struct lattice__record *firsts[2] = { NULL, NULL };
    bool hides_last = quirk("unseen", 0) || (quirk("late", 0) && launches % 3);
    bool may_flip = quirk("flip", 0) == launch->kernel && (is_hot || !quirk("hot", 0));
    bool migrates = quirk("migrate", 0);
    uint32_t units = count_units() - hides_last;
    long faulty = quirk("unit", -1);
    for (uint32_t i = 0; i < blocks; i++) {
        uint32_t unit = memory ? i : 3 * (i % units) + 1;
        bool moves = !memory && migrates && i % 5 == 0;
        bool flips = may_flip && (faulty < 0 || faulty == unit) && moves == migrates;
        /* A high bit of the first result, which is also a sample of the special functions. */
        struct lattice__flip flip = { .bit = 1 << (22 - launch->phase) };
        if (firsts[flips])
            records[i] = *firsts[flips];
        else
            lattice__block_run(launch, i, memory ? memory + (size_t)i * launch->words : shared,
                               lattice__host_vectors(), flips ? &flip : NULL, &records[i]);
        firsts[flips] = &records[i];
        records[i].unit_before = unit;
        records[i].unit_after = moves ? 3 * ((i + 1) % units) + 1 : unit;
    }
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream, void **kernelParams,
                        void **extra)
{
    NEED_CONTEXT();
    const struct lattice__launch *launch = kernelParams[0];
    if (gridDimY * gridDimZ * blockDimY * blockDimZ != 1 || sharedMemBytes || hStream || extra ||
        blockDimX != MOST_THREADS || f->kernel != launch->kernel)
        return CUDA_ERROR_INVALID_VALUE;
    launches++;
    is_busy = true;
    if (due("crash"))
        raise(SIGKILL);
    struct lattice__record *records = resolve(launch->records, gridDimX * sizeof(*records));
    uint32_t *memory = f->kernel == LATTICE_PROBE_MEMORY
                           ? resolve(launch->memory, (size_t)gridDimX * launch->words * 4)
                           : NULL;
    if (f->kernel == HEAT_KERNEL)
        is_hot = true;
    else if (!sticky && records)
        run_blocks(launch, gridDimX, records, memory);
    /* As with a real one, a kernel's error shows only in later calls. */
    sticky = sticky ? sticky : (CUresult)due("sticky");
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream hStream)
{
    NEED_CONTEXT();
    while (due("hang"))
        pause();
    bool was_busy = is_busy;
    is_busy = false;
    return hStream ? CUDA_ERROR_INVALID_HANDLE : was_busy ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}
