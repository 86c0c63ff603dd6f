/* Shows a reactive job to its scaler at each interval, and proposes what that decides. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/text.h"
#include "service/server/alerts.h"
#include "service/server/services/services.h"

enum {
    /* Until then an alert that the last leader raised may only be on its way back. */
    EVALUATIONS_TO_KNOW = 3
};

static const PB(ScalePolicy) *policy_of(const struct lattice__allocation *job)
{
    return lattice__spec_lifecycle(job->submission->spec)->scale_policy;
}

static bool is_starting(const struct lattice__served_job *served)
{
    size_t cursor = 0;
    for (const struct lattice__served_replica *replica;
         (replica = lattice__map_next(&served->replicas, &cursor));) {
        if (replica->was_ready)
            return false;
    }
    return true;
}

static lattice_scaler_observation observe(struct lattice__served_job *served)
{
    const struct lattice__allocation *job = job_of(served);
    uint64_t now_ms = lattice__monotonic_ms() + served->server->services->clock_offset_ms;
    /* A timer that is a moment early must not cost a window a whole interval. */
    served->evaluated_ms =
        GREATER(now_ms, served->evaluated_ms + policy_of(job)->evaluation_interval_ms);
    bool is_unchanged = job->attempt == 1 && job->scaling->changed_time_ms == job->start_time_ms;
    return (lattice_scaler_observation){
        .size = sizeof(lattice_scaler_observation),
        .now_ms = served->evaluated_ms,
        .changed_ms = is_unchanged ? 0 : job->scaling->changed_time_ms,
        .value = lattice__served_get_value(served),
        .nodes = (uint32_t)job->node_count,
        .wanted_nodes = job->scaling->wanted_nodes,
        .is_starting = is_starting(served),
        .lacks_quota = !lattice__job_has_quota_to_grow(job),
        .is_busy = lattice__job_owes_checkpoint(job) && !lattice__job_lacks_storage(job),
    };
}

static lattice_status ask_for_checkpoint(struct lattice__served_job *served, lattice_error *error)
{
    const struct lattice__allocation *job = job_of(served);
    if (!lattice__spec_makes_checkpoints(job->submission->spec) ||
        lattice__job_owes_checkpoint(job) || lattice__job_lacks_storage(job))
        return LATTICE_OK;
    PB(AskCheckpoint) ask = PB_INIT(ASK_CHECKPOINT);
    ask.id = job->id;
    ask.attempt = job->attempt;
    ask.reason = PB_ENUM(CHECKPOINT_REASON, SCALE_DOWN);
    return lattice__server_propose(
        served->server, &PB_COMMAND(ASK_CHECKPOINT, .ask_checkpoint = &ask), NULL, NULL, error);
}

static lattice_status propose_size(struct lattice__served_job *served, lattice_error *error)
{
    PB(Scale) scale = PB_INIT(SCALE);
    scale.id = served->id;
    scale.attempt = job_of(served)->attempt;
    scale.nodes = served->decision.wanted_nodes;
    scale.message = served->decision.reason;
    return lattice__server_propose(served->server, &PB_COMMAND(SCALE, .scale = &scale), NULL, NULL,
                                   error);
}

struct trouble {
    char text[256];
};

static struct trouble describe_alert(const struct lattice__served_job *served)
{
    const struct lattice__allocation *job = job_of(served);
    const struct lattice__served_replica *replica = NULL;
    for (size_t i = 0; served->decision.alert == LATTICE_SCALER_NO_METRIC && i < job->node_count &&
                       !(replica && *replica->problem);
         i++)
        replica = lattice__map_get_name(&served->replicas, job->nodes[i]);
    struct trouble trouble;
    const char *text = lattice_scaler_alert_describe(served->decision.alert);
    if (replica && *replica->problem)
        lattice__text_format(trouble.text, sizeof(trouble.text), "%s (on %s, %s)", text,
                             replica->node, replica->problem);
    else
        lattice__text_format(trouble.text, sizeof(trouble.text), "%s", text);
    return trouble;
}

static void tell_of_alert(struct lattice__served_job *served, lattice_scaler_alert former)
{
    lattice_scaler_alert alert = served->decision.alert;
    if (alert == former && served->evaluation_count != EVALUATIONS_TO_KNOW + 1)
        return;
    if (former && alert != former)
        lattice__alerts_on_scaling(served->server, served->id, "");
    struct trouble trouble = describe_alert(served);
    lattice__alerts_on_scaling(served->server, served->id, trouble.text);
    if (alert && alert != former)
        lattice__log(&served->server->service.log, LATTICE_LOG_WARNING, "job %" PRIu64 ": %s",
                     served->id, trouble.text);
}

static lattice_status evaluate(struct lattice__served_job *served, lattice_error *error)
{
    lattice_scaler_decision former = served->decision;
    lattice_scaler_observation seen = observe(served);
    TRY(lattice_scaler_evaluate(served->scaler, &seen, &served->decision, error));
    served->evaluation_count++;
    served->evaluated_nodes = seen.nodes;
    tell_of_alert(served, former.alert);
    if (served->decision.action == LATTICE_SCALER_DRAIN && former.action != LATTICE_SCALER_DRAIN)
        return ask_for_checkpoint(served, error);
    return served->decision.wanted_nodes == seen.wanted_nodes ? LATTICE_OK
                                                              : propose_size(served, error);
}

static void on_timer(void *userdata)
{
    struct lattice__served_job *served = userdata;
    const struct lattice__allocation *job = job_of(served);
    lattice__timer_start(served->timer, policy_of(job)->evaluation_interval_ms);
    lattice_error error;
    if (!job->cause && evaluate(served, &error) != LATTICE_OK)
        lattice__log(&served->server->service.log, LATTICE_LOG_WARNING,
                     "job %" PRIu64 " cannot be scaled: %s", served->id, error.message);
}

static int64_t time_or_none(uint64_t ms)
{
    return ms ? (int64_t)ms : -1;
}

lattice_status lattice__sizing_start(struct lattice__served_job *served, lattice_error *error)
{
    const struct lattice__allocation *job = job_of(served);
    const PB(ScalePolicy) *policy = policy_of(job);
    lattice_scaler_options options = {
        .size = sizeof(options),
        .min_nodes = lattice__spec_min_replicas(job->submission->spec),
        .max_nodes = lattice__spec_max_replicas(job->submission->spec),
        .target = policy->target,
        .down_threshold = policy->scale_down_threshold,
        .up_window_ms = time_or_none(policy->scale_up_window_ms),
        .down_window_ms = time_or_none(policy->scale_down_window_ms),
        .cooldown_ms = time_or_none(policy->cooldown_period_ms),
    };
    lattice_status status = lattice_scaler_new(&options, &served->scaler, error);
    /* One job's policy must not stop the server. */
    if (status == LATTICE_ERR_INVALID) {
        lattice__log(&served->server->service.log, LATTICE_LOG_ERROR,
                     "job %" PRIu64 " is not scaled: its policy is invalid", job->id);
        return LATTICE_OK;
    }
    TRY(status);
    if (!(served->timer = lattice__timer_new(&served->server->service.loop, on_timer, served)))
        return lattice__fail_nomem(error);
    lattice__timer_start(served->timer, policy->evaluation_interval_ms);
    return LATTICE_OK;
}

void lattice__sizing_stop(struct lattice__served_job *served)
{
    lattice__timer_free(MOVE(served->timer));
    lattice_scaler_free(MOVE(served->scaler));
}

bool lattice__sizing_drains(const struct lattice__served_job *served, const char *node)
{
    const struct lattice__allocation *job = job_of(served);
    lattice_scaler_action action = served->decision.action;
    return (action == LATTICE_SCALER_DRAIN || action == LATTICE_SCALER_SHRINK) &&
           job->node_count == served->evaluated_nodes &&
           strcmp(job->nodes[job->node_count - 1], node) == 0;
}

void lattice__sizing_show(const struct lattice__served_job *served, struct lattice__arena *arena,
                          PB(Allocation) *view)
{
    /* The view has only borrowed it from the state. */
    PB(ScalingStatus) *status =
        view->scaling ? lattice__arena_memdup(arena, view->scaling, sizeof(*status)) : NULL;
    if (!status)
        return;
    view->scaling = status;
    double value = lattice__served_get_value(served);
    if (!isnan(value)) {
        status->has_value_case = PB_HAS(SCALING_STATUS, VALUE);
        status->value = value;
    }
    bool lacks_replica = *served->failure && job_of(served)->node_count < status->wanted_nodes;
    if (lacks_replica)
        status->message = lattice__text_field(served->failure);
    const lattice_scaler_decision *decision = &served->decision;
    /* Right after a change, the state's own message is the later news. */
    if (!served->evaluation_count || (decision->action && decision->action != LATTICE_SCALER_DRAIN))
        return;
    bool has_story =
        lacks_replica || (*status->message && decision->alert != LATTICE_SCALER_NO_METRIC);
    status->message =
        lattice__arena_format(arena, "%s%s%s%s%s", decision->reason, decision->alert ? "; " : "",
                              describe_alert(served).text, has_story ? "; earlier: " : "",
                              has_story ? status->message : "");
}
