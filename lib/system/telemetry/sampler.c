#include "system/telemetry/sampler.h"

#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "system/hardware/nvml.h"
#include "system/hardware/rocm.h"
#include "system/os/clock.h"
#include "system/runtime/spool.h"
#include "system/telemetry/cpu_time.h"

enum {
    USUAL_PERIOD_MS = 30 * 1000,
    DEBUG_PERIOD_MS = 1000,
    /* So that the first reading of a rate has something to compare with. */
    FIRST_SPAN_MS = 50,
};

struct gpu {
    const char *uuid;
    struct lattice__sensors *nvidia;
    struct lattice__rocm_device *amd;
};

struct lattice__sampler {
    struct lattice__arena arena;
    const char *directory, *cgroup;
    uint32_t cpus;
    uint64_t used_us, read_us; /* At the last reading, if the second is not 0. */
    struct gpu *gpus;
    size_t gpu_count;
    bool are_gpus_simulated;
};

static lattice_status note_cpu_time(struct lattice__sampler *sampler, lattice_error *error)
{
    uint64_t used_us;
    TRY(*sampler->cgroup ? lattice__cgroup_read_cpu_us(sampler->cgroup, &used_us, error)
                         : lattice__family_read_cpu_us(sampler->directory, &used_us, error));
    /* A process that was missed would otherwise come back with all the time that it ever used. */
    sampler->used_us = GREATER(sampler->used_us, used_us);
    sampler->read_us = lattice__monotonic_us();
    return LATTICE_OK;
}

static lattice_status read_cpu_use(struct lattice__sampler *sampler, double *value,
                                   lattice_error *error)
{
    if (!sampler->read_us) {
        TRY(note_cpu_time(sampler, error));
        lattice__sleep_ms(FIRST_SPAN_MS);
    }
    uint64_t used_us = sampler->used_us, read_us = sampler->read_us;
    TRY(note_cpu_time(sampler, error));
    double available_us = (double)GREATER(sampler->read_us - read_us, 1) * sampler->cpus;
    *value = LESSER((double)(sampler->used_us - used_us) / available_us, 1.0);
    return LATTICE_OK;
}

static bool read_busy_percent(struct gpu *gpu, uint32_t *percent)
{
    if (!gpu->nvidia && !gpu->amd && !(gpu->nvidia = lattice__sensors_open(gpu->uuid)))
        gpu->amd = lattice__rocm_device_open(gpu->uuid);
    return lattice__sensors_read_busy(gpu->nvidia, percent) ||
           lattice__rocm_device_read_busy(gpu->amd, percent);
}

static lattice_status read_gpu_use(struct lattice__sampler *sampler, double *value,
                                   lattice_error *error)
{
    if (sampler->are_gpus_simulated)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "", "its GPUs are simulated");
    if (!sampler->gpu_count)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "",
                             "it has no GPU that a driver knows");
    double sum = 0;
    for (size_t i = 0; i < sampler->gpu_count; i++) {
        uint32_t percent;
        if (!read_busy_percent(&sampler->gpus[i], &percent) || percent > 100)
            return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "",
                                 "the driver does not say how busy %s is", sampler->gpus[i].uuid);
        sum += percent;
    }
    *value = sum / 100 / (double)sampler->gpu_count;
    return LATTICE_OK;
}

static const struct lattice__gauge gauges[] = {
    { "cpu_utilization", false, read_cpu_use },
    { "gpu_utilization", true, read_gpu_use },
};

const struct lattice__gauge *lattice__gauge_find(const char *name)
{
    for (size_t i = 0; i < ARRAY_LENGTH(gauges); i++) {
        if (strcmp(gauges[i].name, name) == 0)
            return &gauges[i];
    }
    return NULL;
}

uint64_t lattice__telemetry_period_ms(PB(TelemetryMode) mode)
{
    return mode == PB_ENUM(TELEMETRY_MODE, DEBUG) ? DEBUG_PERIOD_MS : USUAL_PERIOD_MS;
}

lattice_status lattice__sampler_new(const char *attempt_directory, bool are_gpus_simulated,
                                    struct lattice__sampler **out, lattice_error *error)
{
    OWNED(lattice__arena_clear) struct lattice__arena scratch = { 0 };
    PB(SupervisorOrder) *order;
    TRY(lattice__order_read(attempt_directory, &scratch, &order, error));
    const PB(Launch) *launch = order->launch;
    struct lattice__sampler *sampler = lattice__calloc(1, sizeof(*sampler));
    if (!sampler)
        return lattice__fail_nomem(error);
    struct lattice__arena *arena = &sampler->arena;
    sampler->directory = lattice__arena_strdup(arena, attempt_directory);
    sampler->cgroup = lattice__arena_strdup(arena, order->cgroup);
    sampler->cpus = GREATER(launch->share ? launch->share->cpus : 0, 1);
    sampler->are_gpus_simulated = are_gpus_simulated;
    sampler->gpus = lattice__arena_calloc(arena, launch->n_gpu_uuids + 1, sizeof(*sampler->gpus));
    for (size_t i = 0; sampler->gpus && i < launch->n_gpu_uuids; i++)
        sampler->gpus[sampler->gpu_count++].uuid =
            lattice__arena_strdup(arena, launch->gpu_uuids[i]);
    if (arena->failed) {
        lattice__sampler_free(sampler);
        return lattice__fail_nomem(error);
    }
    *out = sampler;
    return LATTICE_OK;
}

void lattice__sampler_free(struct lattice__sampler *sampler)
{
    if (!sampler)
        return;
    for (size_t i = 0; sampler->gpus && i < sampler->gpu_count; i++) {
        lattice__sensors_close(sampler->gpus[i].nvidia);
        lattice__rocm_device_close(sampler->gpus[i].amd);
    }
    lattice__arena_clear(&sampler->arena);
    lattice_free(sampler);
}
