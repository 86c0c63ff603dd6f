/* Joins the decisions of core/probing to a prober, the link and the spool. */
#include "service/agent/probes.h"

#include <inttypes.h>

#include "core/hardware/gpu.h"
#include "service/agent/simulation.h"
#include "system/os/clock.h"
#include "system/os/random.h"
#include "system/runtime/spool.h"

enum {
    RETRY_REPORT_MS = 100
};

static struct lattice__probes *probes_of(struct lattice__probing *probing)
{
    return CONTAINER_OF(probing, struct lattice__probes, probing);
}

static void prepare(struct lattice__probing *probing, lattice_probe probe, uint64_t seed)
{
    lattice_probe_request request = { sizeof(request), probe, .seed = seed };
    lattice_error cause;
    if (lattice_prober_prepare(probes_of(probing)->prober, &request, &seed, &cause) != LATTICE_OK)
        lattice__log(probing->log, LATTICE_LOG_WARNING, "the next %s probe will be slower: %s",
                     lattice_probe_name(probe), cause.message);
}

/* Read before each run, so that whoever writes the file need not reach the agent. */
static lattice_status take_faults(struct lattice__probes *probes, size_t gpu, lattice_error *error)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(Simulation) *simulation;
    TRY(lattice__simulation_load(probes->agent->config.spool_dir, &arena, &simulation, error));
    return lattice__simulation_apply(simulation, gpu, probes->prober, gpu, error);
}

static lattice_status start(struct lattice__probing *probing, size_t gpu,
                            const lattice_probe_request *request, lattice_error *error)
{
    struct lattice__probes *probes = probes_of(probing);
    if (!request->probe)
        return lattice__diagnostic_start(probes, gpu, error);
    if (probing->is_simulated)
        TRY(take_faults(probes, gpu, error));
    return lattice_prober_start(probes->prober, gpu, request, error);
}

static void cancel(struct lattice__probing *probing, size_t gpu)
{
    lattice__diagnostic_cancel(probes_of(probing), gpu);
    lattice_prober_cancel(probes_of(probing)->prober, gpu);
}

static void release(struct lattice__probing *probing, size_t gpu)
{
    lattice_prober_release(probes_of(probing)->prober, gpu);
}

static bool is_released(struct lattice__probing *probing, size_t gpu)
{
    return lattice_prober_is_released(probes_of(probing)->prober, gpu) &&
           !lattice__diagnostic_is_running(probes_of(probing), gpu);
}

struct lattice__probing *lattice__probes_touch(struct lattice__probes *probes)
{
    probes->probing.now_ms = lattice__monotonic_ms();
    probes->probing.wall_ms = lattice__wall_ms();
    lattice__task_defer(&probes->step, &probes->agent->service.loop);
    return &probes->probing;
}

static void save_findings(struct lattice__probes *probes)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(StoredFindings) stored = lattice__probing_save(&probes->probing, &arena);
    lattice_error cause;
    lattice_status status = arena.failed ? lattice__fail_nomem(&cause)
                                         : lattice__spool_save(probes->agent->config.spool_dir,
                                                               "findings", &stored, &cause);
    if (status != LATTICE_OK && !probes->has_save_failed)
        lattice__log(probes->probing.log, LATTICE_LOG_WARNING,
                     "a restart would lose what the probes have found: %s", cause.message);
    probes->has_save_failed = status != LATTICE_OK;
    probes->probing.are_findings_unsaved = false;
}

/* Returns when to come again. */
static uint64_t send_reports(struct lattice__probes *probes)
{
    struct lattice__probing *probing = &probes->probing;
    while (lattice__probing_get_report_ms(probing) <= probing->now_ms) {
        OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
        PB(ProbeReport) report = lattice__probing_report(probing, &arena);
        if (arena.failed)
            return probing->now_ms + RETRY_REPORT_MS;
        lattice__link_send(probes->agent, &PB_TO_SERVER(PROBE_REPORT, .probe_report = &report));
    }
    return lattice__probing_get_report_ms(probing);
}

static void step(void *userdata)
{
    struct lattice__probes *probes = userdata;
    struct lattice__agent *agent = probes->agent;
    struct lattice__probing *probing = lattice__probes_touch(probes);
    lattice__task_cancel(&probes->step);
    for (const lattice_probe_result *result;
         probes->prober && (result = lattice_prober_poll(probes->prober));)
        lattice__probing_on_result(probing, result);
    lattice__probing_step(probing);

    /* Before they are sent, or a restart would give their numbers out again. */
    if (probing->are_findings_unsaved)
        save_findings(probes);
    uint64_t next_ms = send_reports(probes);
    FOR_EACH_ATTEMPT (attempt, agent) {
        if (attempt->visit && attempt->visit->has_changed) {
            lattice__coverage_save(attempt);
            lattice__task_defer(&agent->reconcile, &agent->service.loop);
        }
    }
    next_ms = LESSER(next_ms, probing->deadline_ms);
    if (next_ms == LATTICE__NO_DEADLINE)
        lattice__timer_stop(probes->timer);
    else
        lattice__timer_start(probes->timer, next_ms - LESSER(next_ms, lattice__monotonic_ms()));
}

void lattice__probes_on_plan(struct lattice__agent *agent, const PB(ProbePlan) *plan)
{
    if (agent->probes)
        lattice__probing_on_plan(lattice__probes_touch(agent->probes), plan);
}

void lattice__probes_on_disconnected(struct lattice__agent *agent)
{
    if (agent->probes)
        lattice__probing_on_disconnected(&agent->probes->probing);
}

static lattice_status open_prober(struct lattice__probes *probes, lattice_error *error)
{
    struct lattice__agent *agent = probes->agent;
    struct lattice__probing *probing = &probes->probing;
    lattice_prober_options options = {
        .size = sizeof(options),
        .kind = probing->is_simulated ? LATTICE_DEVICE_SIM : LATTICE_DEVICE_CUDA,
        .uuids = agent->gpu_uuids,
        .program_dir = agent->config.program_dir,
        .log = agent->service.log.write,
        .userdata = agent->service.log.userdata,
    };
    bool has_any = false;
    FOR_EACH_GPU (gpu, probing) {
        gpu->unprobed_reason = lattice__gpu_why_unprobed(gpu->uuid);
        has_any |= !gpu->unprobed_reason;
    }
    if (agent->has_hung_driver)
        lattice__describe(&probes->no_prober, LATTICE_ERR_TIMEOUT, "", "%s", agent->gpu_failure);
    else if (!has_any)
        lattice__describe(&probes->no_prober, LATTICE_ERR_UNSUPPORTED, "", "%s",
                          probing->gpus->unprobed_reason);
    if (agent->has_hung_driver || !has_any ||
        lattice_prober_new(&options, &probes->prober, &probes->no_prober) != LATTICE_OK) {
        probing->unprobed_reason = probes->no_prober.message;
        lattice__log(probing->log, LATTICE_LOG_WARNING, "the GPUs are not probed: %s",
                     probing->unprobed_reason);
        return LATTICE_OK;
    }
    FOR_EACH_GPU (gpu, probing)
        gpu->device = lattice_prober_get_device(probes->prober, (size_t)(gpu - probing->gpus));
    probes->watch = lattice__watch_new(&agent->service.loop, lattice_prober_get_fd(probes->prober),
                                       step, probes);
    return probes->watch ? LATTICE_OK : lattice__fail_nomem(error);
}

static lattice_status restore_findings(struct lattice__probes *probes, lattice_error *error)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(StoredFindings) *stored;
    lattice_error cause;
    lattice_status status =
        lattice__spool_load(probes->agent->config.spool_dir, "findings", PB_TYPE(stored_findings),
                            LATTICE__PROBING_FILE_VERSION, &arena, &stored, &cause);
    if (status == LATTICE_OK)
        lattice__probing_restore(&probes->probing, stored);
    else if (status == LATTICE_ERR_UNSUPPORTED || status == LATTICE_ERR_NOMEM)
        return lattice__error_copy(error, &cause);
    else if (status != LATTICE_ERR_NOT_FOUND)
        lattice__log(probes->probing.log, LATTICE_LOG_WARNING,
                     "what earlier probes found may be lost: %s", cause.message);
    return LATTICE_OK;
}

lattice_status lattice__probes_open(struct lattice__agent *agent, lattice_error *error)
{
    static const struct lattice__probing_ops ops = { prepare, start, cancel, release, is_released };
    if (!agent->config.gpu_count)
        return LATTICE_OK;
    if (!agent->gpu_uuids && agent->config.discovers_gpus) {
        lattice__log(&agent->service.log, LATTICE_LOG_WARNING,
                     "the node's GPUs have no UUIDs, so they are neither probed nor tracked");
        return LATTICE_OK;
    }
    if (!agent->gpu_uuids) {
        lattice__log(&agent->service.log, LATTICE_LOG_WARNING,
                     "the node's %" PRIu64 " GPUs are only declared, so they are not probed; set "
                     "gpus.discover in place of gpus.count",
                     agent->config.gpu_count);
        return LATTICE_OK;
    }
    struct lattice__probes *probes = agent->probes = lattice__calloc(1, sizeof(*probes));
    if (!probes)
        return lattice__fail_nomem(error);
    probes->agent = agent;
    probes->step = (struct lattice__task){ step, probes };
    probes->probing =
        (struct lattice__probing){ &ops, &agent->service.log, agent->config.gpu_type,
                                   .is_simulated = agent->config.gpus_simulated,
                                   .has_foreign_jobs = agent->config.has_foreign_jobs };
    probes->timer = lattice__timer_new(&agent->service.loop, step, probes);
    if (!probes->timer)
        return lattice__fail_nomem(error);
    TRY(lattice__random_bytes(&probes->probing.random, sizeof(probes->probing.random), error));
    TRY(lattice__probing_open(&probes->probing, agent->gpu_uuids, error));
    TRY(restore_findings(probes, error));
    return open_prober(probes, error);
}

void lattice__probes_close(struct lattice__agent *agent)
{
    struct lattice__probes *probes = MOVE(agent->probes);
    if (!probes)
        return;
    lattice__diagnostics_close(probes);
    lattice__task_cancel(&probes->step);
    lattice__timer_free(probes->timer);
    lattice__watch_free(probes->watch);
    lattice_prober_free(probes->prober);
    lattice__probing_close(&probes->probing);
    lattice_free(probes);
}
