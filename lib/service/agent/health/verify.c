/* Shows that a node is fit: every monitor looks now, and then each probe runs on each GPU. */
#include <poll.h>

#include "base/text.h"
#include "service/agent/health/care.h"
#include "service/agent/probes.h"
#include "service/agent/simulation.h"

DEFINE_OWNED(lattice_prober, lattice_prober_free)

static struct lattice__care *care_of(struct lattice__work *work)
{
    return CONTAINER_OF(work, struct lattice__care, errand.work);
}

static void fail(struct lattice__care *care, const char *what, const char *why)
{
    lattice__deed_set(care->errand.deed, PB_ENUM(HEALING_OUTCOME, FAILED), "%s: %s", what, why);
    lattice__care_orders_conclude(care, care->errand.deed);
    lattice__care_orders_rest(care);
}

static void pass(struct lattice__care *care)
{
    struct lattice__care_errand *errand = &care->errand;
    lattice__preflight_forgive(care);
    errand->deed->result.simulated = errand->passed_count && care->agent->config.gpus_simulated;
    lattice__deed_set(errand->deed, PB_ENUM(HEALING_OUTCOME, SUCCEEDED),
                      "checks passed: %zu; probes passed: %zu%s%s%s", errand->checked_count,
                      errand->passed_count,
                      errand->deed->result.simulated ? ", on simulated GPUs" : "",
                      *errand->left_out ? "; left out: " : "", errand->left_out);
    lattice__care_orders_conclude(care, errand->deed);
    lattice__care_orders_rest(care);
}

static void leave_out(struct lattice__care_errand *errand, const char *what, const char *why)
{
    lattice__text_format(errand->left_out, sizeof(errand->left_out), "%s, since %s", what, why);
}

static lattice_status await_result(struct lattice__care *care, lattice_prober *prober,
                                   lattice_error *error)
{
    const lattice_probe_result *result;
    while (!(result = lattice_prober_poll(prober))) {
        struct pollfd watched[] = { { care->cancel_fd, POLLIN },
                                    { lattice_prober_get_fd(prober), POLLIN } };
        poll(watched, ARRAY_LENGTH(watched), -1);
        if (watched[0].revents)
            return lattice__fail(error, LATTICE_ERR_CANCELLED, "", "the agent is stopping");
    }
    const char *name = lattice_probe_name(result->probe);
    if (result->outcome == LATTICE_PROBE_PASSED)
        care->errand.passed_count++;
    else if (result->outcome == LATTICE_PROBE_SKIPPED)
        leave_out(&care->errand, name, result->detail);
    else
        return lattice__fail(error, LATTICE_ERR_STATE, "", "%s on %s: %s%s%s", name,
                             lattice_prober_get_device(prober, result->device)->uuid,
                             lattice_probe_outcome_name(result->outcome),
                             *result->detail ? ": " : "", result->detail);
    return LATTICE_OK;
}

static lattice_status copy_faults(const struct lattice__care *care, lattice_prober *prober,
                                  lattice_error *error)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(Simulation) *simulation;
    TRY(lattice__simulation_load(care->agent->config.spool_dir, &arena, &simulation, error));
    const char **probed = care->errand.probed_uuids;
    for (size_t gpu = 0, device = 0; probed[device]; gpu++) {
        if (care->agent->gpu_uuids[gpu] == probed[device])
            TRY(lattice__simulation_apply(simulation, gpu, prober, device++, error));
    }
    return LATTICE_OK;
}

/* With a prober of its own, which finds the GPUs anew after their reset. */
static lattice_status run_probes(struct lattice__work *work, lattice_error *error)
{
    struct lattice__care *care = care_of(work);
    const struct lattice__agent_config *config = &care->agent->config;
    lattice_prober_options options = {
        .size = sizeof(options),
        .kind = config->gpus_simulated ? LATTICE_DEVICE_SIM : LATTICE_DEVICE_CUDA,
        .uuids = care->errand.probed_uuids,
        .program_dir = config->program_dir,
    };
    OWNED(lattice_prober_free) lattice_prober *prober = NULL;
    TRY(lattice_prober_new(&options, &prober, error));
    if (config->gpus_simulated)
        TRY(copy_faults(care, prober, error));
    for (uint32_t probe = 1; probe <= LATTICE_PROBE_COUNT; probe++) {
        lattice_probe_request request = { sizeof(request), probe };
        TRY(lattice_prober_prepare(prober, &request, &request.seed, error));
        for (size_t i = 0; options.uuids[i]; i++)
            TRY(lattice_prober_start(prober, i, &request, error));
        for (size_t i = 0; options.uuids[i]; i++)
            TRY(await_result(care, prober, error));
    }
    return LATTICE_OK;
}

static void on_probed(struct lattice__work *work, const lattice_error *failure)
{
    struct lattice__care *care = care_of(work);
    if (care->is_closing)
        return;
    if (failure)
        fail(care, "the probes failed", failure->message);
    else
        pass(care);
}

static const char *why_no_probes(const struct lattice__care *care)
{
    const struct lattice__probes *probes = care->agent->probes;
    if (!probes->prober)
        return probes->no_prober.message;
    if (!probes->probing.is_enabled && probes->probing.is_connected)
        return "they are switched off";
    return lattice__care_has_jobs(care) ? "jobs are running" : NULL;
}

/* A GPU that trust holds gets no job anyway, and must not keep the others from theirs. */
static size_t choose_gpus(struct lattice__care *care)
{
    struct lattice__care_errand *errand = &care->errand;
    const struct lattice__probing *probing = &care->agent->probes->probing;
    size_t count = 0;
    FOR_EACH_GPU (gpu, probing) {
        if (gpu->state >= PB_ENUM(TRUST_STATE, QUARANTINED))
            leave_out(errand, gpu->uuid, "it is held");
        else if (gpu->unprobed_reason)
            leave_out(errand, gpu->uuid, gpu->unprobed_reason);
        else
            errand->probed_uuids[count++] = gpu->uuid;
    }
    return count;
}

static void start_probes(struct lattice__care *care)
{
    struct lattice__care_errand *errand = &care->errand;
    const char *reason = care->agent->probes ? why_no_probes(care) : NULL;
    if (reason)
        leave_out(errand, "the probes", reason);
    if (reason || !care->agent->probes) {
        pass(care);
        return;
    }
    errand->probed_uuids =
        lattice__arena_calloc(&errand->arena, care->agent->config.gpu_count + 1, sizeof(char *));
    if (errand->probed_uuids && !choose_gpus(care)) {
        pass(care);
        return;
    }
    lattice__care_pause_probes(care);
    errand->stage = LATTICE__CARE_PROBING;
    errand->work = (struct lattice__work){ run_probes, on_probed };
    lattice_error cause = { .message = "the agent is out of memory" };
    if (!errand->probed_uuids ||
        lattice__care_delegate(care, &errand->worker, &errand->work, &cause) != LATTICE_OK)
        fail(care, "the probes could not start", cause.message);
}

static void keep_faults(struct lattice__deed *deed, const lattice_health_source *source)
{
    for (size_t i = 0; i < source->fault_count; i++) {
        OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
        if (!(source->faults[i]->flags & LATTICE_HEALTH_FATAL) ||
            deed->result.n_faults == LATTICE__MOST_FOUND_FAULTS)
            continue;
        PB(HealthEvent) *fault = lattice__health_event_to_message(&arena, source->faults[i]);
        if (fault && (fault = lattice__message_clone(fault)))
            deed->faults[deed->result.n_faults++] = fault;
    }
}

void lattice__care_verify_on_report(struct lattice__care *care, const lattice_health_report *report)
{
    struct lattice__care_errand *errand = &care->errand;
    if (errand->stage != LATTICE__CARE_CHECKING || errand->check != report->id)
        return;
    const lattice_health_source *silent = NULL;
    for (size_t i = 0; i < report->source_count; i++) {
        const lattice_health_source *source = report->sources[i];
        keep_faults(errand->deed, source);
        errand->checked_count += source->state == LATTICE_SOURCE_WATCHING;
        if (source->state == LATTICE_SOURCE_FAILING || source->state == LATTICE_SOURCE_HUNG)
            silent = source;
    }
    if (report->first_fatal)
        fail(care, report->first_fatal->check, report->first_fatal->message);
    else if (silent)
        fail(care, silent->name, silent->detail);
    else
        start_probes(care);
}

void lattice__care_verify_start(struct lattice__care *care, struct lattice__deed *deed)
{
    struct lattice__care_errand *errand = &care->errand;
    errand->stage = LATTICE__CARE_CHECKING;
    errand->deed = deed;
    lattice__deed_set(deed, PB_ENUM(HEALING_OUTCOME, RUNNING), "the node is being checked");
    lattice_health_check_request request = { sizeof(request), LATTICE_OCCASION_VERIFY };
    lattice_error cause = care->watch.failure;
    if (care->agent->gpu_failure)
        fail(care, "GpuDiscovery", care->agent->gpu_failure);
    else if (!care->watch.is_wanted)
        start_probes(care);
    else if (!care->watch.monitor ||
             lattice_health_monitor_start_check(care->watch.monitor, &request, &errand->check,
                                                &cause) != LATTICE_OK)
        fail(care, "the checks could not start", cause.message);
}
