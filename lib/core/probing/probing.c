/* The plan, and the life of one run. */
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "core/probing/parts.h"

enum {
    RETRY_MS = 2000,
    FAILURES_FORGOTTEN_MS = 60000,
    MOST_WRONG_UNITS = 256,
};

uint64_t lattice__probing_draw(struct lattice__probing *probing)
{
    uint64_t bits = probing->random += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    bits = (bits ^ bits >> 31) >> 11;
    return GREATER(bits, 1);
}

lattice_status lattice__probing_open(struct lattice__probing *probing, const char *const *uuids,
                                     lattice_error *error)
{
    size_t count = 0;
    while (uuids[count])
        count++;
    probing->gpus = lattice__calloc(count, sizeof(*probing->gpus));
    if (!probing->gpus)
        return lattice__fail_nomem(error);
    probing->gpu_count = count;
    FOR_EACH_GPU (gpu, probing)
        gpu->uuid = *uuids++;
    probing->series = lattice__probing_draw(probing);
    probing->deadline_ms = probing->urgent_ms = LATTICE__NO_DEADLINE;
    return LATTICE_OK;
}

void lattice__probing_close(struct lattice__probing *probing)
{
    for (size_t i = 0; i < probing->gpu_count; i++)
        lattice__findings_forget(probing, &probing->gpus[i], UINT64_MAX);
    lattice_free(MOVE(probing->gpus));
    probing->gpu_count = 0;
}

struct lattice__probed_gpu *lattice__probing_find(const struct lattice__probing *probing,
                                                  const char *uuid)
{
    FOR_EACH_GPU (gpu, probing) {
        if (strcmp(gpu->uuid, uuid) == 0)
            return gpu;
    }
    return NULL;
}

const char *lattice__probing_why_not(const struct lattice__probing *probing,
                                     const struct lattice__probed_gpu *gpu)
{
    if (!gpu)
        return "the node no longer has the GPU";
    if (gpu->unprobed_reason || probing->unprobed_reason)
        return gpu->unprobed_reason ? gpu->unprobed_reason : probing->unprobed_reason;
    if (!gpu->is_planned)
        return "the agent had no plan from a server";
    return probing->is_enabled ? NULL : "probes were switched off";
}

static struct lattice__order *find_order(struct lattice__probed_gpu *gpu, uint64_t id,
                                         PB(Purpose) purpose, uint32_t probe)
{
    for (size_t i = 0; i < gpu->order_count; i++) {
        struct lattice__order *order = &gpu->orders[i];
        if (order->id == id && order->purpose == purpose && order->probe == probe)
            return order;
    }
    return NULL;
}

static struct lattice__order *order_of_run(struct lattice__probed_gpu *gpu)
{
    return find_order(gpu, gpu->run.order, gpu->run.purpose, gpu->run.request.probe);
}

static bool is_ordered(PB(Purpose) purpose)
{
    return purpose >= PB_ENUM(PURPOSE, BURST) && purpose <= PB_ENUM(PURPOSE, VOTE);
}

static void take_orders(struct lattice__probed_gpu *gpu, const PB(GpuPlan) *plan)
{
    struct lattice__order orders[LATTICE__MOST_ORDERS];
    size_t count = 0;
    for (size_t i = 0; i < plan->n_orders && count < ARRAY_LENGTH(orders); i++) {
        const PB(ProbeOrder) *given = plan->orders[i];
        if (!is_ordered(given->purpose) || (uint32_t)given->probe > LATTICE_PROBE_COUNT ||
            (!given->probe && given->purpose != PB_ENUM(PURPOSE, DEEP_TEST)))
            continue;
        const struct lattice__order *known =
            find_order(gpu, given->id, given->purpose, given->probe);
        struct lattice__order *order = &orders[count++];
        *order =
            known ? *known : (struct lattice__order){ given->id, 0, given->purpose, given->probe };
        order->seed = given->seed;
        order->runs_left = given->runs;
        if (!known && lattice__findings_answer(gpu, order))
            order->run_count = 1;
    }
    memcpy(gpu->orders, orders, count * sizeof(*orders));
    gpu->order_count = count;
}

static void take_gpu_plan(struct lattice__probing *probing, const PB(GpuPlan) *plan)
{
    struct lattice__probed_gpu *gpu = lattice__probing_find(probing, plan->uuid);
    if (!gpu)
        return;
    gpu->was_put_back = is_held(gpu) && plan->state < PB_ENUM(TRUST_STATE, QUARANTINED);
    if (gpu->state != plan->state)
        gpu->failure_count = 0;
    gpu->is_planned = true;
    gpu->state = plan->state;
    gpu->score = plan->score > 0 ? LESSER(plan->score, 1) : 0;
    take_orders(gpu, plan);
    lattice__findings_forget(probing, gpu, plan->committed_sequence);
}

static void take_periods(struct lattice__probing *probing, const PB(ProbePlan) *plan)
{
    for (size_t i = 0; i < LATTICE_PROBE_COUNT; i++) {
        uint64_t period_ms = probing->is_simulated    ? plan->simulated_period_ms
                             : i < plan->n_periods_ms ? plan->periods_ms[i]
                                                      : 0;
        probing->periods_ms[i] = LESSER(period_ms, UINT64_MAX / 2);
        if (!probing->is_enabled || probing->unprobed_reason || probing->seeds[i].present)
            continue;
        probing->seeds[i].present = lattice__probing_draw(probing);
        probing->seeds[i].since_ms = probing->now_ms;
        probing->ops->prepare(probing, (lattice_probe)(i + 1), probing->seeds[i].present);
    }
}

void lattice__probing_on_plan(struct lattice__probing *probing, const PB(ProbePlan) *plan)
{
    probing->is_enabled = plan->enabled;
    probing->runs_around_jobs = plan->around_jobs;
    probing->budget_millionths = plan->budget_millionths;
    probing->burst_runs_per_minute = GREATER(plan->burst_runs_per_minute, 1);
    take_periods(probing, plan);
    FOR_EACH_GPU (gpu, probing)
        gpu->is_planned = false;
    for (size_t i = 0; i < plan->n_gpus; i++)
        take_gpu_plan(probing, plan->gpus[i]);

    FOR_EACH_GPU (gpu, probing) {
        if (is_ordered(gpu->run.purpose) && !order_of_run(gpu))
            lattice__run_cancel(probing, gpu);
        gpu->has_news |= !probing->is_connected;
    }
    if (!probing->is_connected)
        probing->urgent_ms = probing->now_ms;
    probing->is_connected = true;
}

void lattice__probing_on_epoch(struct lattice__probing *probing, bool is_new)
{
    FOR_EACH_GPU (gpu, probing) {
        if (gpu->was_put_back && is_new)
            lattice__log(probing->log, LATTICE_LOG_WARNING,
                         "GPU %s was held before the cluster was restored, and is now in service; "
                         "quarantine it again",
                         gpu->uuid);
        gpu->was_put_back = false;
    }
}

void lattice__run_start(struct lattice__probing *probing, struct lattice__probed_gpu *gpu,
                        struct lattice__run run)
{
    run.request.size = sizeof(run.request);
    run.start_ms = probing->now_ms;
    gpu->run = run;
    gpu->is_taken = true;
    lattice_error cause;
    if (probing->ops->start(probing, index_of(probing, gpu), &run.request, &cause) == LATTICE_OK)
        return;
    lattice__probing_on_result(probing, &(lattice_probe_result){ .device = index_of(probing, gpu),
                                                                 .outcome = LATTICE_PROBE_SKIPPED,
                                                                 .detail = cause.message });
    probing->deadline_ms = probing->now_ms;
}

static void charge(const struct lattice__probing *probing, struct lattice__probed_gpu *gpu,
                   uint64_t duration_us)
{
    if (gpu->run.request.flags & LATTICE_PROBE_BESIDE_JOB) {
        gpu->beside_end_ms = probing->now_ms;
        gpu->beside_us = duration_us;
    }
}

void lattice__run_cancel(struct lattice__probing *probing, struct lattice__probed_gpu *gpu)
{
    if (gpu->run.purpose)
        probing->ops->cancel(probing, index_of(probing, gpu));
    charge(probing, gpu, (probing->now_ms - gpu->run.start_ms) * 1000);
    gpu->run = (struct lattice__run){ 0 };
}

bool lattice__run_release(struct lattice__probing *probing, struct lattice__probed_gpu *gpu)
{
    lattice__run_cancel(probing, gpu);
    if (gpu->is_taken) {
        probing->ops->release(probing, index_of(probing, gpu));
        gpu->release_ms = probing->now_ms;
        gpu->is_taken = false;
    }
    return !gpu->release_ms || probing->ops->is_released(probing, index_of(probing, gpu));
}

static PB(GpuReadings) readings_of(const lattice_readings *given)
{
    PB(GpuReadings) readings = PB_INIT(GPU_READINGS);
#define TAKE(KIND, FIELD, field, value)                            \
    if (given->present & LATTICE_READING_##KIND) {                 \
        readings.has_##field##_case = PB_HAS(GPU_READINGS, FIELD); \
        readings.field = given->value;                             \
    }
    TAKE(TEMPERATURE, TEMPERATURE_CELSIUS, temperature_celsius, temperature_celsius)
    TAKE(MEMORY_TEMPERATURE, MEMORY_TEMPERATURE_CELSIUS, memory_temperature_celsius,
         memory_temperature_celsius)
    TAKE(POWER, POWER_MILLIWATTS, power_milliwatts, power_milliwatts)
    TAKE(CLOCKS, SM_CLOCK_MHZ, sm_clock_mhz, unit_clock_mhz)
    TAKE(CLOCKS, MEMORY_CLOCK_MHZ, memory_clock_mhz, memory_clock_mhz)
    TAKE(ECC, ECC_CORRECTED, ecc_corrected, ecc_corrected)
    TAKE(ECC, ECC_UNCORRECTED, ecc_uncorrected, ecc_uncorrected)
    TAKE(REMAPPED_ROWS, REMAPPED_ROWS, remapped_rows, remapped_rows)
#undef TAKE
    return readings;
}

/* Notes what the run has cost, and how far its order has come. */
static void account(struct lattice__probing *probing, struct lattice__probed_gpu *gpu,
                    const lattice_probe_result *result)
{
    /* A run that broke off could not say how long it had the device. */
    bool is_broken =
        result->outcome == LATTICE_PROBE_CRASHED || result->outcome == LATTICE_PROBE_TIMED_OUT;
    charge(probing, gpu,
           is_broken ? (probing->now_ms - gpu->run.start_ms) * 1000 : result->duration_us);
    const lattice_probe_request *request = &gpu->run.request;
    if (result->outcome == LATTICE_PROBE_MISMATCH && request->probe &&
        request->seed == probing->seeds[request->probe - 1].present)
        gpu->failed_seeds[request->probe - 1] = request->seed;
    gpu->has_just_repeated = is_repeated(gpu->run.purpose, gpu->run.request.probe);
    struct lattice__order *order = order_of_run(gpu);
    if (!order)
        return;
    if (must_be_retried(order->probe, result->outcome)) {
        order->retry_ms = probing->now_ms + RETRY_MS;
        return;
    }
    order->run_count++;
    if (!gpu->has_just_repeated)
        return;
    gpu->repeat_start_ms = gpu->run.start_ms;
    gpu->repeat_us = result->duration_us;
    if (result->outcome != LATTICE_PROBE_PASSED) {
        bool is_recent = probing->now_ms - gpu->failure_ms < FAILURES_FORGOTTEN_MS;
        gpu->failure_count = is_recent ? gpu->failure_count + 1 : 1;
        gpu->failure_ms = probing->now_ms;
    } else if (order->runs_left && --order->runs_left == 0) {
        probing->urgent_ms = probing->now_ms;
    }
}

void lattice__probing_on_result(struct lattice__probing *probing,
                                const lattice_probe_result *result)
{
    struct lattice__probed_gpu *gpu = &probing->gpus[result->device];
    if (!gpu->run.purpose)
        return;
    uint32_t wrong_units[MOST_WRONG_UNITS];
    char detail[256];
    lattice__text_format(detail, sizeof(detail), "%s", lattice__text_field(result->detail));
    PB(Finding) run = PB_INIT(FINDING);
    run.time_ms = probing->wall_ms;
    run.probe = (PB(Probe))gpu->run.request.probe;
    run.purpose = gpu->run.purpose;
    run.order = gpu->run.order;
    run.outcome = (PB(ProbeOutcome))result->outcome;
    run.seed = gpu->run.request.seed;
    run.wrong_units = wrong_units;
    run.units = (uint32_t)result->expected_unit_count;
    run.digest = result->digest;
    run.detail = detail;
    for (size_t i = 0; i < result->unit_count; i++) {
        run.right_units += result->units[i].outcome == LATTICE_PROBE_PASSED;
        if (result->units[i].outcome == LATTICE_PROBE_MISMATCH &&
            run.n_wrong_units < ARRAY_LENGTH(wrong_units))
            wrong_units[run.n_wrong_units++] = result->units[i].unit;
    }
    if (result->readings.present) {
        gpu->readings = readings_of(&result->readings);
        run.readings = &gpu->readings;
    }
    account(probing, gpu, result);
    gpu->run = (struct lattice__run){ 0 };
    lattice__visits_count(gpu, &run);
    lattice__findings_count(probing, gpu, &run);
}

void lattice__probing_step(struct lattice__probing *probing)
{
    probing->deadline_ms = LATTICE__NO_DEADLINE;
    FOR_EACH_GPU (gpu, probing) {
        if (lattice__probing_why_not(probing, gpu) ||
            (is_held(gpu) && !gpu->order_count && !gpu->run.purpose))
            lattice__run_release(probing, gpu);
    }
    LIST_FOR_EACH (visit, &probing->visits, struct lattice__visit, link)
        lattice__visit_step(probing, visit);
    lattice__probing_choose(probing);
}
