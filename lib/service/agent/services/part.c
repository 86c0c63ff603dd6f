#include <inttypes.h>

#include "base/text.h"
#include "service/agent/services/knock.h"
#include "service/agent/services/services.h"
#include "system/os/clock.h"
#include "system/os/file.h"
#include "system/os/worker.h"
#include "system/runtime/spool.h"
#include "system/telemetry/metrics_file.h"

enum {
    RECORD_VERSION = 1,
    LAUNCH_POLL_MS = 50,
};

#define RECORD_FILE "service"

static bool is_replica(const PB(Launch) *launch)
{
    return launch->scale_policy ||
           (launch->is_first && (launch->n_expose || launch->liveness_probe));
}

static void complain(const struct lattice__attempt *attempt, const char *trouble, const char *cause)
{
    lattice__log(&attempt->agent->service.log, LATTICE_LOG_WARNING, "job %" PRIu64 " %s: %s",
                 attempt->duty.allocation, trouble, cause);
}

static lattice_status save(const struct lattice__attempt *attempt, lattice_error *error)
{
    struct lattice__attempt_service *replica = attempt->services;
    PB(ServiceRecord) record = PB_INIT(SERVICE_RECORD);
    record.version = RECORD_VERSION;
    record.address = replica->address;
    record.launch_ms = replica->launch_ms;
    record.failures = replica->failures;
    record.was_ready = replica->was_ready;
    record.verdict = replica->verdict;
    return lattice__spool_save(attempt->directory, RECORD_FILE, &record, error);
}

void lattice__service_replica_save(const struct lattice__attempt *attempt)
{
    lattice_error error;
    if (save(attempt, &error) != LATTICE_OK)
        complain(attempt, "would lose its probes' results in a restart", error.message);
}

static void load(struct lattice__attempt *attempt)
{
    struct lattice__attempt_service *replica = attempt->services;
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(ServiceRecord) *record;
    lattice_error error;
    if (lattice__spool_load(attempt->directory, RECORD_FILE, PB_TYPE(service_record),
                            RECORD_VERSION, &arena, &record, &error) != LATTICE_OK) {
        complain(attempt, "is probed afresh", error.message);
        return;
    }
    lattice__text_format(replica->address, sizeof(replica->address), "%s", record->address);
    lattice__text_format(replica->verdict, sizeof(replica->verdict), "%s", record->verdict);
    replica->launch_ms = record->launch_ms;
    replica->failures = record->failures;
    replica->was_ready = record->was_ready;
}

void lattice__service_replica_report(const struct lattice__attempt *attempt,
                                     PB(MetricSample) *sample)
{
    struct lattice__attempt_service *replica = attempt->services;
    if (!replica->is_known)
        return;
    PB(ServiceReport) report = PB_INIT(SERVICE_REPORT);
    report.allocation = attempt->duty.allocation;
    report.attempt = attempt->duty.attempt;
    report.address = replica->address;
    report.ready = replica->is_ready;
    report.was_ready = replica->was_ready;
    report.sample = sample;
    lattice__link_send(attempt->agent, &PB_TO_SERVER(SERVICE_REPORT, .service_report = &report));
}

static void on_timer(void *userdata)
{
    struct lattice__attempt *attempt = userdata;
    struct lattice__attempt_service *replica = attempt->services;
    /* Its delay starts after its prologue. */
    if (!replica->launch_ms && !attempt->has_launched) {
        lattice__timer_start(replica->timer, LAUNCH_POLL_MS);
        return;
    }
    if (!replica->launch_ms)
        replica->launch_ms = lattice__monotonic_ms();
    lattice_error error;
    if (lattice__meter_start(attempt, &error) != LATTICE_OK)
        complain(attempt, "is not measured", error.message);
    lattice__service_replica_check(attempt);
}

static lattice_status make_replica(struct lattice__attempt *attempt, lattice_error *error)
{
    struct lattice__attempt_service *replica =
        lattice__arena_calloc(&attempt->arena, 1, sizeof(*replica));
    if (!replica ||
        !(replica->claims =
              lattice__arena_calloc(&attempt->arena, attempt->launch->n_expose + 1, sizeof(int))) ||
        !(replica->timer = lattice__timer_new(&attempt->agent->service.loop, on_timer, attempt)))
        return lattice__fail_nomem(error);
    attempt->services = replica;
    return LATTICE_OK;
}

static lattice_status prepare(struct lattice__attempt *attempt, lattice_error *error)
{
    const PB(Identity) *owner = attempt->launch->identity;
    TRY(make_replica(attempt, error));
    TRY(lattice__ports_claim(attempt, error));
    if (attempt->launch->scale_policy)
        TRY(lattice__metrics_file_make(
            lattice__path_join(attempt->directory, LATTICE__METRICS_FILE).text, owner->uid,
            owner->gid, error));
    return save(attempt, error);
}

static bool admit(struct lattice__attempt *attempt)
{
    if (attempt->services || !is_replica(attempt->launch))
        return true;
    lattice_error error;
    lattice_status status = prepare(attempt, &error);
    if (status != LATTICE_OK)
        lattice__attempt_end(attempt,
                             status == LATTICE_ERR_EXISTS ? PB_ENUM(OUTCOME_KIND, PROLOGUE_FAILED)
                                                          : PB_ENUM(OUTCOME_KIND, NODE_FAULT),
                             error.message);
    return status == LATTICE_OK;
}

static void furnish(struct lattice__attempt *attempt, struct lattice__arena *arena,
                    PB(Setup) *setup)
{
    const PB(Launch) *launch = attempt->launch;
    if (!attempt->services)
        return;
    lattice__setup_add_variable(arena, setup, LATTICE__ADDRESS_VARIABLE,
                                attempt->services->address);
    uint32_t port = launch->n_expose         ? launch->expose[0]->port
                    : launch->liveness_probe ? launch->liveness_probe->port
                                             : 0;
    if (port)
        lattice__setup_add_variable(arena, setup, "LATTICE_SERVICE_PORT",
                                    lattice__text_field(lattice__arena_format(arena, "%u", port)));
    if (launch->scale_policy)
        lattice__setup_add_variable(
            arena, setup, LATTICE__METRICS_VARIABLE,
            lattice__path_join(attempt->directory, LATTICE__METRICS_FILE).text);
}

static void stop_watching(struct lattice__attempt *attempt)
{
    lattice__timer_free(MOVE(attempt->services->timer));
    lattice__knock_free(MOVE(attempt->services->knock));
    lattice__meter_stop(attempt);
}

/* One that is being stopped may well close its port, and must not be blamed for that. */
static void follow(struct lattice__attempt *attempt)
{
    const struct lattice__duty *duty = &attempt->duty;
    if (!attempt->services || duty->phase == LATTICE__PHASE_WAITING ||
        duty->phase == LATTICE__PHASE_RUNNING)
        return;
    stop_watching(attempt);
    if (attempt->services->is_ready) {
        attempt->services->is_ready = false;
        lattice__service_replica_report(attempt, NULL);
    }
    if (duty->phase != LATTICE__PHASE_ENDED)
        return;
    lattice__ports_release(attempt);
    if (duty->outcome.kind == PB_ENUM(OUTCOME_KIND, UNHEALTHY))
        lattice__text_format(attempt->message, sizeof(attempt->message), "%s",
                             attempt->services->verdict);
}

static void on_started(struct lattice__attempt *attempt)
{
    lattice_error error;
    if (!is_replica(attempt->launch))
        return;
    if (!attempt->services) {
        if (make_replica(attempt, &error) != LATTICE_OK) {
            complain(attempt, "is no longer watched", error.message);
            return;
        }
        load(attempt);
        lattice__ports_reclaim(attempt);
    }
    lattice__timer_start(attempt->services->timer, 0);
    follow(attempt);
}

static void on_reconciled(struct lattice__agent *agent)
{
    FOR_EACH_ATTEMPT (attempt, agent)
        follow(attempt);
}

static void on_message(struct lattice__agent *agent, const PB(ServerMessage) *message)
{
    if (message->kind_case != PB_KIND(SERVER_MESSAGE, WELCOME))
        return;
    FOR_EACH_ATTEMPT (attempt, agent) {
        if (!attempt->services)
            continue;
        lattice__service_replica_report(attempt, NULL);
        lattice__meter_hurry(attempt);
    }
}

static bool settle(struct lattice__attempt *attempt)
{
    follow(attempt);
    return true;
}

static void drop(struct lattice__attempt *attempt, bool is_forgotten)
{
    (void)is_forgotten;
    if (!attempt->services)
        return;
    stop_watching(attempt);
    lattice__ports_release(attempt);
}

static void close_part(struct lattice__agent *agent)
{
    if (!agent->services)
        return;
    lattice__worker_free(agent->services->kernel_worker);
    lattice__worker_free(agent->services->driver_worker);
    lattice_free(MOVE(agent->services));
}

const struct lattice__agent_part lattice__service_part = {
    .close = close_part,
    .on_message = on_message,
    .on_reconciled = on_reconciled,
    .admit = admit,
    .furnish = furnish,
    .on_started = on_started,
    .settle = settle,
    .drop = drop,
};
