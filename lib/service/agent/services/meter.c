/* Reads the metric that a reactive job scales by, and sends it to the leader. */
#include "core/scaling/lifetime.h"
#include "service/agent/services/services.h"
#include "system/os/file.h"
#include "system/os/worker.h"
#include "system/telemetry/metrics_file.h"
#include "system/telemetry/sampler.h"

enum {
    /* A sample outlasts two that are lost, and this much delay. */
    SLACK_MS = 2000
};

struct lattice__meter {
    struct lattice__work work;
    struct lattice__attempt *attempt; /* NULL once it only waits to be freed. */
    struct lattice__timer *timer;
    uint64_t period_ms;
    const struct lattice__gauge *gauge; /* NULL for the application's own metric, like these two. */
    struct lattice__worker *worker;
    struct lattice__sampler *sampler;
    double value;
    bool is_busy, is_last;
};

static void send_sample(const struct lattice__meter *meter, uint64_t lifetime_ms,
                        const lattice_error *failure)
{
    PB(MetricSample) sample = PB_INIT(METRIC_SAMPLE);
    if (failure) {
        sample.problem = (char *)failure->message;
    } else {
        sample.has_value_case = PB_HAS(METRIC_SAMPLE, VALUE);
        sample.value = meter->value;
        sample.lifetime_ms = lifetime_ms;
    }
    lattice__service_replica_report(meter->attempt, &sample);
}

static void read_file(struct lattice__meter *meter)
{
    const PB(ScalePolicy) *policy = meter->attempt->launch->scale_policy;
    struct lattice__path path =
        lattice__path_join(meter->attempt->directory, LATTICE__METRICS_FILE);
    uint64_t age_ms = 0, lifetime_ms = lattice__reported_lifetime_ms(policy);
    lattice_error error;
    lattice_status status =
        lattice__metrics_file_read(path.text, policy->metric, &meter->value, &age_ms, &error);
    if (status == LATTICE_OK && age_ms >= lifetime_ms)
        status = lattice__fail(&error, LATTICE_ERR_TIMEOUT, "",
                               "$" LATTICE__METRICS_VARIABLE " is no longer being written");
    send_sample(meter, lifetime_ms - age_ms, status == LATTICE_OK ? NULL : &error);
}

static lattice_status run(struct lattice__work *work, lattice_error *error)
{
    struct lattice__meter *meter = CONTAINER_OF(work, struct lattice__meter, work);
    if (!meter->is_last)
        return meter->gauge->read(meter->sampler, &meter->value, error);
    lattice__sampler_free(MOVE(meter->sampler));
    return LATTICE_OK;
}

static void discard(struct lattice__meter *meter)
{
    if (meter->sampler && !meter->is_last) {
        meter->is_last = true;
        lattice__worker_add(meter->worker, &meter->work);
        return;
    }
    lattice__sampler_free(meter->sampler);
    lattice_free(meter);
}

static void on_read(struct lattice__work *work, const lattice_error *failure)
{
    struct lattice__meter *meter = CONTAINER_OF(work, struct lattice__meter, work);
    meter->is_busy = false;
    if (meter->attempt)
        send_sample(meter, 3 * meter->period_ms + SLACK_MS, failure);
    else
        discard(meter);
}

static void tick(void *userdata)
{
    struct lattice__meter *meter = userdata;
    lattice__timer_start(meter->timer, meter->period_ms);
    if (!meter->gauge) {
        read_file(meter);
    } else if (meter->is_busy) {
        send_sample(meter, 0, &(lattice_error){ .message = "its last reading has not returned" });
    } else {
        meter->is_busy = true;
        lattice__worker_add(meter->worker, &meter->work);
    }
}

static lattice_status prepare_gauge(struct lattice__meter *meter, lattice_error *error)
{
    struct lattice__agent *agent = meter->attempt->agent;
    if (!agent->services && !(agent->services = lattice__calloc(1, sizeof(*agent->services))))
        return lattice__fail_nomem(error);
    struct lattice__worker **worker = meter->gauge->asks_driver ? &agent->services->driver_worker
                                                                : &agent->services->kernel_worker;
    if (!*worker)
        TRY(lattice__worker_new(&agent->service.loop, worker, error));
    meter->worker = *worker;
    return lattice__sampler_new(meter->attempt->directory, agent->config.gpus_simulated,
                                &meter->sampler, error);
}

lattice_status lattice__meter_start(struct lattice__attempt *attempt, lattice_error *error)
{
    const PB(ScalePolicy) *policy = attempt->launch->scale_policy;
    if (!policy || attempt->services->meter)
        return LATTICE_OK;
    OWNED(lattice_free) struct lattice__meter *meter = lattice__calloc(1, sizeof(*meter));
    if (!meter)
        return lattice__fail_nomem(error);
    *meter = (struct lattice__meter){
        .work = { run, on_read },
        .attempt = attempt,
        .period_ms = LESSER(lattice__telemetry_period_ms(attempt->launch->telemetry_mode),
                            policy->evaluation_interval_ms),
        .gauge = lattice__gauge_find(policy->metric),
    };
    if (meter->gauge)
        TRY(prepare_gauge(meter, error));
    if (!(meter->timer = lattice__timer_new(&attempt->agent->service.loop, tick, meter))) {
        lattice__sampler_free(meter->sampler);
        return lattice__fail_nomem(error);
    }
    attempt->services->meter = MOVE(meter);
    lattice__meter_hurry(attempt);
    return LATTICE_OK;
}

void lattice__meter_hurry(struct lattice__attempt *attempt)
{
    if (attempt->services->meter)
        lattice__timer_start(attempt->services->meter->timer, 0);
}

void lattice__meter_stop(struct lattice__attempt *attempt)
{
    struct lattice__meter *meter = MOVE(attempt->services->meter);
    if (!meter)
        return;
    lattice__timer_free(meter->timer);
    meter->attempt = NULL;
    if (!meter->is_busy)
        discard(meter);
}
