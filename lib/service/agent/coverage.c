#include <inttypes.h>

#include "service/agent/probes.h"
#include "system/runtime/spool.h"

static struct lattice__probing *touch(const struct lattice__attempt *attempt)
{
    return lattice__probes_touch(attempt->agent->probes);
}

lattice_status lattice__coverage_open(struct lattice__attempt *attempt, const PB(Launch) *launch,
                                      lattice_error *error)
{
    if (!attempt->agent->probes || !launch->n_gpu_uuids)
        return LATTICE_OK;
    attempt->visit = lattice__visit_new(touch(attempt), launch);
    return attempt->visit ? LATTICE_OK : lattice__fail_nomem(error);
}

lattice_status lattice__coverage_recover(struct lattice__attempt *attempt, lattice_error *error)
{
    if (!attempt->agent->probes)
        return LATTICE_OK;
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(SupervisorOrder) *order;
    lattice_status status = lattice__order_read(attempt->directory, &arena, &order, error);
    /* Nothing has run from an order that cannot be read. */
    if (status != LATTICE_OK)
        return status == LATTICE_ERR_NOMEM ? status : LATTICE_OK;
    TRY(lattice__coverage_open(attempt, order->launch, error));
    if (!attempt->visit)
        return LATTICE_OK;
    PB(StoredCoverage) *stored;
    status = lattice__spool_load(attempt->directory, "coverage", PB_TYPE(stored_coverage),
                                 LATTICE__PROBING_FILE_VERSION, &arena, &stored, NULL);
    lattice__visit_restore(touch(attempt), attempt->visit, status == LATTICE_OK ? stored : NULL);
    return LATTICE_OK;
}

void lattice__coverage_close(struct lattice__attempt *attempt)
{
    if (attempt->visit)
        lattice__visit_free(touch(attempt), MOVE(attempt->visit));
}

bool lattice__coverage_admit(struct lattice__attempt *attempt)
{
    if (!attempt->visit)
        return true;
    lattice__visit_begin(touch(attempt), attempt->visit);
    return attempt->visit->phase == LATTICE__VISIT_RUNNING;
}

void lattice__coverage_on_end(struct lattice__attempt *attempt)
{
    if (attempt->visit)
        lattice__visit_end(touch(attempt), attempt->visit);
}

bool lattice__coverage_is_complete(const struct lattice__attempt *attempt)
{
    return !attempt->visit || attempt->duty.coverage;
}

void lattice__coverage_hurry(struct lattice__agent *agent)
{
    FOR_EACH_ATTEMPT (attempt, agent) {
        if (attempt->duty.phase == LATTICE__PHASE_ENDED &&
            !lattice__coverage_is_complete(attempt)) {
            lattice__visit_hurry(touch(attempt), attempt->visit);
            lattice__coverage_save(attempt);
        }
    }
}

void lattice__coverage_save(struct lattice__attempt *attempt)
{
    if (!attempt->visit)
        return;
    attempt->visit->has_changed = false;
    PB(StoredCoverage) stored =
        lattice__visit_describe(&attempt->agent->probes->probing, attempt->visit);
    if (stored.complete) {
        attempt->duty.coverage = stored.gpus;
        attempt->duty.coverage_count = stored.n_gpus;
    }
    lattice_error cause;
    if (lattice__spool_save(attempt->directory, "coverage", &stored, &cause) != LATTICE_OK)
        lattice__log(&attempt->agent->service.log, LATTICE_LOG_WARNING,
                     "a restart would lose the probe coverage of job %" PRIu64 ": %s",
                     attempt->duty.allocation, cause.message);
}
