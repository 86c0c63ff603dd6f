#include "system/probe/context.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"
#include "core/probe/block.h"
#include "system/os/clock.h"

enum {
    BLOCKS_FOR_EACH_UNIT = 4,
    MOST_RELAUNCHES = 3,
    HEAT_STEPS = 100000,
    SPARED_BYTES = 1 << 30, /* What a deep run leaves free. */
    LONGEST_PAUSE_US = 500,
};

bool lattice__report_fail(struct lattice__report *report, lattice_probe_outcome failure,
                          const char *reason)
{
    report->failure = failure;
    report->is_ending = true;
    lattice__text_format(report->detail, sizeof(report->detail), "%s", reason);
    return false;
}

/* Some errors stay for the life of the process, so none is followed by another call. */
static bool check(struct lattice__context *context, int result, const char *action)
{
    if (result == 0)
        return true;
    const char *name = NULL;
    char reason[sizeof(context->report->detail)];
    if (context->driver.get_error_name(result, &name) != 0 || !name)
        name = "an unknown error";
    lattice__text_format(reason, sizeof(reason), "cannot %s: %s (%d)", action, name, result);
    bool blames_gpu = lattice__driver_blames_gpu(result, context->has_launched);
    return lattice__report_fail(context->report,
                                blames_gpu ? LATTICE_PROBE_CRASHED : LATTICE_PROBE_SKIPPED, reason);
}

static bool is_named(const unsigned char bytes[16], const char *uuid)
{
    char text[48] = "GPU", *end = text + 3;
    for (int i = 0; i < 16; i++) {
        bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        end += snprintf(end, 4, "%s%02x", starts_group ? "-" : "", bytes[i]);
    }
    return strcmp(text, uuid) == 0;
}

/* CUDA numbers the GPUs otherwise than NVML does. */
static bool find_device(struct lattice__context *context, int *device)
{
    const struct lattice__driver *driver = &context->driver;
    int count;
    if (!check(context, driver->init(0), "start CUDA") ||
        !check(context, driver->get_count(&count), "count the GPUs"))
        return false;
    for (int index = 0; index < count; index++) {
        unsigned char uuid[16];
        if (!check(context, driver->get_device(device, index), "list the GPUs") ||
            !check(context, driver->get_uuid(uuid, *device), "list the GPUs"))
            return false;
        if (is_named(uuid, context->uuid))
            return true;
    }
    return lattice__report_fail(context->report, LATTICE_PROBE_SKIPPED,
                                "CUDA has no GPU with its UUID");
}

static bool load_kernels(struct lattice__context *context)
{
    void *module;
    if (!check(context, context->driver.load_module(&module, lattice__kernels), "load the kernels"))
        return false;
    for (uint32_t kernel = 1; kernel <= HEAT_KERNEL; kernel++) {
        char name[32];
        snprintf(name, sizeof(name), "probe_%s",
                 kernel == HEAT_KERNEL ? "heat" : lattice_probe_name(kernel));
        if (!check(context, context->driver.get_function(&context->kernels[kernel], module, name),
                   "load the kernels"))
            return false;
    }
    return true;
}

bool lattice__context_attach(struct lattice__context *context, int *device)
{
    struct lattice__driver *driver = &context->driver;
    lattice_error error;
    void *primary;
    if (lattice__driver_load(driver, &error) != LATTICE_OK)
        return lattice__report_fail(context->report, LATTICE_PROBE_SKIPPED, error.message);
    return find_device(context, device) &&
           check(context, driver->retain_context(&primary, *device), "make a context") &&
           check(context, driver->set_context(primary), "make a context");
}

static bool open_context(struct lattice__context *context)
{
    const struct lattice__driver *driver = &context->driver;
    int device, units;
    if (!lattice__context_attach(context, &device) ||
        !check(context, driver->get_attribute(&units, DRIVER_MULTIPROCESSOR_COUNT, device),
               "count the SMs") ||
        !load_kernels(context))
        return false;
    if (units < 1 || units > MOST_UNITS)
        return lattice__report_fail(context->report, LATTICE_PROBE_SKIPPED,
                                    "the driver gives an impossible number of SMs");
    context->units = (uint32_t)units;
    context->nonce = (uint32_t)lattice__monotonic_us();
    size_t blocks = GREATER(context->units * BLOCKS_FOR_EACH_UNIT, MEMORY_SLICES);
    context->records = lattice__calloc(blocks, sizeof(*context->records));
    if (!context->records)
        return lattice__report_fail(context->report, LATTICE_PROBE_SKIPPED, "out of memory");
    context->is_open = check(
        context, driver->allocate(&context->records_address, blocks * sizeof(*context->records)),
        "allocate memory");
    return context->is_open;
}

/* The driver's own wait would spin on a core. The parent keeps the deadline. */
static bool launch_and_wait(struct lattice__context *context, struct lattice__launch launch,
                            uint32_t blocks)
{
    launch.records = context->records_address;
    context->has_launched = true;
    int result = context->driver.launch(context->kernels[launch.kernel], blocks, 1, 1,
                                        launch.warps * WARP_THREADS, 1, 1, 0, NULL,
                                        (void *[]){ &launch }, NULL);
    if (!check(context, result, "launch the kernel"))
        return false;
    for (unsigned pause_us = 20; (result = context->driver.query(NULL)) == DRIVER_NOT_READY;) {
        usleep(pause_us);
        pause_us = LESSER(2 * pause_us, LONGEST_PAUSE_US);
    }
    return check(context, result, "finish the kernel");
}

static bool tally_launch(struct lattice__context *context, struct lattice__launch launch,
                         uint32_t blocks)
{
    size_t bytes = blocks * sizeof(*context->records);
    launch.nonce = ++context->nonce;
    if (!check(context, context->driver.fill(context->records_address, 0, bytes / 4),
               "clear the records"))
        return false;
    for (launch.phase = 0; launch.phase < lattice__launch_phases(&launch); launch.phase++) {
        if (!launch_and_wait(context, launch, blocks))
            return false;
    }
    if (!check(context, context->driver.copy_out(context->records, context->records_address, bytes),
               "read the records"))
        return false;
    for (uint32_t i = 0; i < blocks; i++)
        lattice__tally_add(&context->report->tally, &launch, &context->records[i]);
    return true;
}

/* No launch can choose its SMs, so it has several blocks for each, and is repeated for the rest. */
static bool probe_units(struct lattice__context *context, struct lattice__launch launch)
{
    for (int relaunches = 0; relaunches <= MOST_RELAUNCHES; relaunches++) {
        if (!tally_launch(context, launch, context->units * BLOCKS_FOR_EACH_UNIT))
            return false;
        if (lattice__tally_count_units(&context->report->tally) >= context->units)
            break;
    }
    return true;
}

/* Each round takes a new region while there is room for one, and then goes over them again. */
static bool probe_memory(struct lattice__context *context, struct lattice__launch launch,
                         size_t round)
{
    struct lattice__report *report = context->report;
    size_t bytes = (size_t)MEMORY_SLICES * launch.words * sizeof(uint32_t), free_bytes, total_bytes;
    if (!check(context, context->driver.get_memory(&free_bytes, &total_bytes), "measure memory"))
        return false;
    if (round == 0 || (round == context->region_count && round < MOST_REGIONS &&
                       free_bytes >= bytes + SPARED_BYTES)) {
        int result = context->driver.allocate(&context->regions[round], bytes);
        if (result == 0)
            context->region_count++;
        else if (round == 0 || result != DRIVER_OUT_OF_MEMORY)
            return check(context, result, "allocate memory");
    }
    lattice__text_format(report->detail, sizeof(report->detail), "covered %zu of %zu MiB",
                         context->region_count * (bytes >> 20), total_bytes >> 20);
    launch.memory = context->regions[round % GREATER(context->region_count, 1)];
    return tally_launch(context, launch, MEMORY_SLICES);
}

static bool is_cancelled(const struct lattice__context *context)
{
    return poll(&(struct pollfd){ context->fd, POLLIN }, 1, 0) > 0;
}

void lattice__context_run(struct lattice__context *context, const struct lattice__order *order)
{
    static const struct lattice__launch heat = {
        .kernel = HEAT_KERNEL,
        .warps = MOST_WARPS,
        .steps = HEAT_STEPS,
    };
    if (!context->is_open && !open_context(context))
        return;
    bool is_memory = order->launch.kernel == LATTICE_PROBE_MEMORY;
    context->report->expected_unit_count = is_memory ? MEMORY_SLICES : context->units;
    uint64_t until_ms = lattice__monotonic_ms() + order->deep_ms;
    size_t round = 0;
    do {
        if (order->deep_ms &&
            !launch_and_wait(context, heat, context->units * BLOCKS_FOR_EACH_UNIT))
            return;
        if (is_memory ? !probe_memory(context, order->launch, round++)
                      : !probe_units(context, order->launch))
            return;
    } while (lattice__monotonic_ms() < until_ms && !is_cancelled(context));
    while (context->region_count &&
           check(context, context->driver.release(context->regions[context->region_count - 1]),
                 "free memory"))
        context->region_count--;
}
