/* Keeps a job from starting on a node that is known to be unfit, or that fails a site's checks. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "service/agent/enclosure/enclosure.h"
#include "service/agent/health/care.h"

lattice_status lattice__preflight_open(struct lattice__attempt *attempt, const PB(Launch) *launch,
                                       lattice_error *error)
{
    attempt->preflight.is_first = launch->is_first;
    if (!attempt->agent->care->watch.has_preflight)
        return LATTICE_OK;
    struct lattice__buffer gpus = { 0 };
    lattice__buffer_append_text(&gpus, "LATTICE_GPU_UUIDS=");
    for (size_t i = 0; i < launch->n_gpu_uuids; i++)
        lattice__buffer_format(&gpus, "%s%s", i ? "," : "", launch->gpu_uuids[i]);
    attempt->preflight.gpus = lattice__buffer_take(&gpus);
    attempt->preflight.user =
        lattice__format("LATTICE_JOB_USER=%s", launch->identity ? launch->identity->user : "");
    return attempt->preflight.gpus && attempt->preflight.user ? LATTICE_OK
                                                              : lattice__fail_nomem(error);
}

void lattice__preflight_close(struct lattice__attempt *attempt)
{
    lattice_free(attempt->preflight.gpus);
    lattice_free(attempt->preflight.user);
}

/* The leader hears of the fault first, and so does not give the node the next job. */
static void turn_away(struct lattice__attempt *attempt, const lattice_health_event *fault)
{
    struct lattice__care *care = attempt->agent->care;
    char message[sizeof(attempt->message)];
    /* The job's owner reads this, and a kernel line can name somebody else's process. */
    bool is_public = strcmp(fault->agent, LATTICE__SCRIPT_MONITOR) == 0 ||
                     strcmp(fault->agent, LATTICE__AGENT_AS_MONITOR) == 0;
    lattice__text_format(message, sizeof(message), "%s failed before the job: %s%s%s",
                         attempt->agent->config.name, fault->check, is_public ? ": " : "",
                         is_public ? fault->message : "");
    lattice__event_outbox_hurry(&care->events.outbox);
    lattice__care_send(care);
    attempt->duty.outcome.never_started = true;
    lattice__attempt_end(attempt, PB_ENUM(OUTCOME_KIND, PREFLIGHT_FAILED), message);
}

static lattice_health_event own_event(uint32_t flags, const char *message)
{
    return (lattice_health_event){
        .size = sizeof(lattice_health_event),
        .agent = LATTICE__AGENT_AS_MONITOR,
        .component = "Node",
        .check = "Preflight",
        .message = message,
        .action = flags & LATTICE_HEALTH_FATAL ? LATTICE_ACTION_CONTACT_SUPPORT : 0,
        .flags = flags,
    };
}

void lattice__preflight_refuse(struct lattice__attempt *attempt, const char *message)
{
    lattice_health_event event = own_event(LATTICE_HEALTH_FATAL, message);
    attempt->agent->care->has_preflight_fault = true;
    lattice__care_events_raise(attempt->agent->care, &event);
    turn_away(attempt, &event);
}

/* A check that gives no answer is no pass. */
static void fail_unanswered(struct lattice__attempt *attempt, const char *what, const char *why)
{
    char message[LATTICE__LONGEST_EVENT_TEXT];
    lattice__text_format(message, sizeof(message), "%s gave no answer: %s", what, why);
    lattice__preflight_refuse(attempt, message);
}

void lattice__preflight_forgive(struct lattice__care *care)
{
    lattice_health_event event = own_event(LATTICE_HEALTH_HEALTHY, "the checks answer again");
    if (care->has_preflight_fault)
        lattice__care_events_raise(care, &event);
    care->has_preflight_fault = false;
}

static void start_check(struct lattice__attempt *attempt)
{
    struct lattice__care *care = attempt->agent->care;
    char job[48];
    snprintf(job, sizeof(job), "LATTICE_JOB_ID=%" PRIu64, attempt->duty.allocation);
    lattice_health_check_request request = {
        .size = sizeof(request),
        .occasion = LATTICE_OCCASION_PREFLIGHT,
        .timeout_ms = attempt->agent->config.health.preflight_timeout_ms,
        .env = (const char *[]){ job, attempt->preflight.user, attempt->preflight.gpus, NULL },
    };
    lattice_error cause = care->watch.failure;
    if (!care->watch.monitor ||
        lattice_health_monitor_start_check(care->watch.monitor, &request, &attempt->preflight.check,
                                           &cause) != LATTICE_OK)
        fail_unanswered(attempt, "the monitor", cause.message);
    else
        attempt->preflight.is_checking = true;
}

static bool admit(struct lattice__attempt *attempt)
{
    struct lattice__care *care = attempt->agent->care;
    const struct lattice__event_outbox *outbox = &care->events.outbox;
    if (care->errand.stage != LATTICE__CARE_IDLE && care->errand.stage != LATTICE__CARE_CHECKING)
        return false;
    bool needs_check = care->watch.has_preflight && !attempt->preflight.has_passed;
    /* Otherwise the script may have started elsewhere, and the fault is for the leader to judge. */
    const lattice_health_event *fault = attempt->preflight.is_first || needs_check
                                            ? lattice__event_outbox_find_fault(outbox)
                                            : NULL;
    if (fault && outbox->is_connected)
        turn_away(attempt, fault);
    else if (!fault && needs_check && !attempt->preflight.is_checking)
        start_check(attempt);
    return !fault && !needs_check && !attempt->duty.awaits_preflight;
}

bool lattice__preflight_admit(struct lattice__attempt *attempt)
{
    bool is_admitted = admit(attempt);
    attempt->preflight.has_waited |= !is_admitted;
    return is_admitted;
}

/* False if it passes. The other sources' old faults are known to the leader, which may have been
 * told to bear with them; their new ones come as events. */
static bool judge(struct lattice__attempt *attempt, const lattice_health_source *source)
{
    struct lattice__care *care = attempt->agent->care;
    if (!lattice__text_starts_with(source->name, "scripts:") ||
        source->state == LATTICE_SOURCE_SKIPPED)
        return false;
    for (size_t i = 0; i < source->fault_count; i++) {
        const lattice_health_event *fault = source->faults[i];
        if (!(fault->flags & LATTICE_HEALTH_FATAL) ||
            fault->strategy > LATTICE_STRATEGY_EXECUTE_REMEDIATION)
            continue;
        /* The monitor tells only of changes, and an operator may have lifted the hold since. */
        if (!lattice__event_outbox_find_fault(&care->events.outbox))
            lattice__care_events_raise(care, fault);
        turn_away(attempt, fault);
        return true;
    }
    /* One that cannot be run says nothing of the node, and a slip must not hold them all. */
    if (source->state == LATTICE_SOURCE_FAILING)
        lattice__log(care->log, LATTICE_LOG_WARNING, "job %" PRIu64 " goes without %s: %s",
                     attempt->duty.allocation, source->name, source->detail);
    if (source->state != LATTICE_SOURCE_HUNG)
        return false;
    fail_unanswered(attempt, source->name, source->detail);
    return true;
}

void lattice__preflight_on_report(struct lattice__care *care, const lattice_health_report *report)
{
    FOR_EACH_ATTEMPT (attempt, care->agent) {
        if (!attempt->preflight.is_checking || attempt->preflight.check != report->id ||
            attempt->duty.phase != LATTICE__PHASE_WAITING)
            continue;
        attempt->preflight.is_checking = false;
        for (size_t i = 0; i < report->source_count; i++) {
            if (judge(attempt, report->sources[i]))
                return;
        }
        const lattice_health_event *fault = lattice__event_outbox_find_fault(&care->events.outbox);
        if (fault) {
            turn_away(attempt, fault);
            return;
        }
        attempt->preflight.has_passed = true;
        lattice__preflight_forgive(care);
        lattice__task_defer(&care->agent->reconcile, &care->agent->service.loop);
    }
}

static bool is_ready(const struct lattice__attempt *attempt)
{
    if (lattice__attempt_is_prepared_first(attempt))
        return attempt->has_launched;
    /* One that an earlier agent started has passed. */
    return attempt->agent->care->watch.has_preflight &&
           (attempt->preflight.has_passed || attempt->duty.phase == LATTICE__PHASE_RUNNING);
}

void lattice__preflight_tell(struct lattice__care *care)
{
    FOR_EACH_ATTEMPT (attempt, care->agent) {
        if (attempt->preflight.is_first || attempt->preflight.is_told || !is_ready(attempt))
            continue;
        PB(AttemptId) id = PB_INIT(ATTEMPT_ID);
        id.allocation = attempt->duty.allocation;
        id.attempt = attempt->duty.attempt;
        attempt->preflight.is_told = lattice__link_send(
            care->agent, &PB_TO_SERVER(PREFLIGHT_PASSED, .preflight_passed = &id));
    }
}
