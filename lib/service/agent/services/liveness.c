/* Probes a replica, and has it stopped once it has failed often enough in a row. */
#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "service/agent/domains/network.h"
#include "service/agent/services/knock.h"
#include "service/agent/services/services.h"
#include "system/os/clock.h"
#include "system/runtime/spool.h"

enum {
    STOP_AGAIN_MS = 1000
};

#define SECONDS(count) (UINT64_C(1000) * (count))

static void set_ready(struct lattice__attempt *attempt, bool is_ready)
{
    struct lattice__attempt_service *replica = attempt->services;
    if (replica->is_known && replica->is_ready == is_ready)
        return;
    replica->is_known = true;
    replica->is_ready = is_ready;
    replica->was_ready |= is_ready;
    lattice__service_replica_save(attempt);
    lattice__service_replica_report(attempt, NULL);
}

static void wait_until(struct lattice__attempt_service *replica, uint64_t time_ms)
{
    uint64_t now_ms = lattice__monotonic_ms();
    lattice__timer_start(replica->timer, GREATER(time_ms, now_ms) - now_ms);
}

static void wait_for_next(struct lattice__attempt *attempt)
{
    wait_until(attempt->services,
               attempt->services->knock_ms + SECONDS(attempt->launch->liveness_probe->period_secs));
}

static void condemn(struct lattice__attempt *attempt, const char *failure)
{
    struct lattice__attempt_service *replica = attempt->services;
    const PB(LivenessProbeSpec) *probe = attempt->launch->liveness_probe;
    lattice__text_format(replica->verdict, sizeof(replica->verdict),
                         "%s:%u%.60s failed %u time%s in a row: %s", probe->probe_type, probe->port,
                         probe->path, replica->failures, replica->failures > 1 ? "s" : "", failure);
    lattice__log(&attempt->agent->service.log, LATTICE_LOG_INFO,
                 "attempt %u of job %" PRIu64 " is stopped, since %s", attempt->duty.attempt,
                 attempt->duty.allocation, replica->verdict);
    lattice__timer_start(replica->timer, 0);
}

static void knock(struct lattice__attempt *attempt, bool is_on_loopback);

static void on_answer(const char *failure, bool was_refused, void *userdata)
{
    struct lattice__attempt *attempt = userdata;
    struct lattice__attempt_service *replica = attempt->services;
    /* It may listen only there, for `lattice forward`. */
    if (was_refused && !replica->knocks_on_loopback) {
        knock(attempt, true);
        return;
    }
    bool has_changed = failure || replica->failures;
    replica->failures = failure ? replica->failures + 1 : 0;
    if (failure && replica->failures >= attempt->launch->liveness_probe->failure_threshold)
        condemn(attempt, failure);
    else
        wait_for_next(attempt);
    if (has_changed)
        lattice__service_replica_save(attempt);
    set_ready(attempt, !failure);
}

static void knock(struct lattice__attempt *attempt, bool is_on_loopback)
{
    struct lattice__attempt_service *replica = attempt->services;
    const PB(LivenessProbeSpec) *probe = attempt->launch->liveness_probe;
    struct lattice__knock_order order = {
        .path = strcmp(probe->probe_type, "http") == 0 ? probe->path : NULL,
        .timeout_ms = SECONDS(probe->timeout_secs),
        .done = on_answer,
        .userdata = attempt,
    };
    if (is_on_loopback || !lattice__address_of(replica->address, probe->port, &order.address))
        lattice__address_of("127.0.0.1", probe->port, &order.address);
    replica->knocks_on_loopback =
        is_on_loopback || lattice__text_starts_with(replica->address, "127.");
    lattice__knock_free(MOVE(replica->knock));
    int fd;
    lattice_error error = { .message = "the agent is out of memory" };
    if (lattice__attempt_open_socket(attempt, order.address.any.sa_family,
                                     SOCK_STREAM | SOCK_NONBLOCK, &fd, &error) == LATTICE_OK)
        replica->knock = lattice__knock_new(&attempt->agent->service.loop, fd, &order);
    if (replica->knock)
        return;
    /* That is no fault of the job's. */
    lattice__log(&attempt->agent->service.log, LATTICE_LOG_WARNING,
                 "cannot probe job %" PRIu64 ": %s", attempt->duty.allocation, error.message);
    wait_for_next(attempt);
}

void lattice__service_replica_check(struct lattice__attempt *attempt)
{
    struct lattice__attempt_service *replica = attempt->services;
    const PB(LivenessProbeSpec) *probe = attempt->launch->liveness_probe;
    uint64_t now_ms = lattice__monotonic_ms();
    if (!probe) {
        set_ready(attempt, true);
    } else if (*replica->verdict) {
        set_ready(attempt, false);
        lattice__control_send_stop(attempt->control, PB_ENUM(OUTCOME_KIND, UNHEALTHY), 0);
        lattice__timer_start(replica->timer, STOP_AGAIN_MS);
    } else if (now_ms < replica->launch_ms + SECONDS(probe->initial_delay_secs)) {
        set_ready(attempt, false);
        wait_until(replica, replica->launch_ms + SECONDS(probe->initial_delay_secs));
    } else {
        replica->knock_ms = now_ms;
        knock(attempt, false);
    }
}
