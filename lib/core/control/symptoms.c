/* Gives the health engine its evidence: agents' events, each once, and how attempts ended. */
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "core/control/healing.h"
#include "core/message/health_event.h"

enum {
    LARGEST_STATUS_BYTES = 64 << 10,
    /* Less may be a report's delay, and to follow that would put events out of order. */
    LEAST_CLOCK_CHANGE_MS = 5000,
};

/* The engine compares events' times with one another's and with its own, and a node that has just
 * booted may be hours off. */
static void compare_clocks(struct lattice__patient *patient, uint64_t node_ms, uint64_t now_ms)
{
    if (!node_ms || node_ms > INT64_MAX / 2)
        return;
    int64_t lag_ms = (int64_t)now_ms - (int64_t)node_ms;
    if (imaxabs(lag_ms - patient->clock_lag_ms) >= LEAST_CLOCK_CHANGE_MS)
        patient->clock_lag_ms = imaxabs(lag_ms) >= LEAST_CLOCK_CHANGE_MS ? lag_ms : 0;
}

static uint64_t by_our_clock(const struct lattice__patient *patient, uint64_t time_ms,
                             uint64_t now_ms)
{
    int64_t ours_ms = (int64_t)LESSER(time_ms, INT64_MAX / 2) + patient->clock_lag_ms;
    return time_ms && ours_ms > 0 ? LESSER((uint64_t)ours_ms, now_ms) : now_ms;
}

static lattice_status add_event(struct lattice__healing *healing,
                                const struct lattice__patient *patient,
                                const PB(HealthEvent) *message, lattice_error *error)
{
    if (!message)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "it is empty");
    if (*message->node && strcmp(message->node, patient->name) != 0)
        return lattice__fail(error, LATTICE_ERR_DENIED, "", "it is about node %.80s",
                             message->node);
    PB(HealthEvent) own = *message;
    own.node = (char *)patient->name;
    own.time_ms = by_our_clock(patient, own.time_ms, healing->now_ms);
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    lattice_health_event event;
    TRY(lattice__health_event_from_message(&arena, &own, &event, error));
    return lattice_health_add_event(healing->engine, &event, healing->now_ms, error);
}

static lattice_status add_events(struct lattice__healing *healing, struct lattice__patient *patient,
                                 const PB(HealingReport) *report, lattice_error *error)
{
    lattice_error cause;
    size_t refused = 0;
    for (size_t i = 0; i < report->n_events; i++) {
        const PB(NumberedEvent) *numbered = report->events[i];
        if (report->series == patient->series && numbered->sequence <= patient->sequence)
            continue;
        lattice_status status = add_event(healing, patient, numbered->event, &cause);
        if (status == LATTICE_ERR_NOMEM)
            return lattice__fail_nomem(error);
        refused += status != LATTICE_OK;
        patient->series = report->series;
        patient->sequence = numbered->sequence;
        lattice__healing_note_change(healing, patient);
    }
    if (refused)
        lattice__log(healing->log, LATTICE_LOG_WARNING,
                     "%zu of the health events from %s are left out; of the last, %s", refused,
                     patient->name, cause.message);
    return LATTICE_OK;
}

/* `address` is that of a pointer to a clone. */
static lattice_status keep(void *address, const void *message, lattice_error *error)
{
    if (protobuf_c_message_get_packed_size(message) > LARGEST_STATUS_BYTES)
        return LATTICE_OK;
    void *clone = lattice__message_clone(message);
    if (!clone)
        return lattice__fail_nomem(error);
    lattice__message_free(lattice__move(address));
    memcpy(address, &clone, sizeof(clone));
    return LATTICE_OK;
}

static lattice_status add_result(struct lattice__healing *healing, struct lattice__patient *patient,
                                 const PB(HealingResult) *result, lattice_error *error)
{
    const PB(HealingOrder) *order = patient->order;
    if (!order || result->id != order->id || result->time_ms != order->time_ms ||
        lattice__site_carries_out(healing, patient->name, order->remedy))
        return LATTICE_OK;
    if (result->outcome < PB_ENUM(HEALING_OUTCOME, SUCCEEDED))
        return keep(&patient->progress, result, error);
    lattice__message_free(MOVE(patient->progress));
    /* The agent answers only from the next boot, which not every registration shows. */
    if (result->outcome == PB_ENUM(HEALING_OUTCOME, SUCCEEDED) && lattice__order_reboots(order) &&
        lattice_health_get_order(healing->engine, patient->name)) {
        lattice_health_set_use(healing->engine, patient->name, 0, "another boot", healing->now_ms);
        lattice__healing_note_use(healing, patient->name, healing->now_ms);
    }
    char detail[LATTICE__LONGEST_EVENT_TEXT];
    bool needs_label = result->simulated && !strstr(result->message, "simulated");
    lattice__text_format(detail, sizeof(detail), "%s%s", needs_label ? "(simulated) " : "",
                         result->message);
    return lattice_health_finish_order(healing->engine, patient->name, order->id,
                                       result->outcome == PB_ENUM(HEALING_OUTCOME, SUCCEEDED),
                                       detail, healing->now_ms, error);
}

lattice_status lattice__healing_on_report(struct lattice__healing *healing, const char *node,
                                          const PB(HealingReport) *report, uint64_t now_ms,
                                          lattice_error *error)
{
    struct lattice__patient *patient = lattice__patient_find(healing, node);
    healing->now_ms = now_ms;
    if (!patient)
        return LATTICE_OK;
    compare_clocks(patient, report->time_ms, now_ms);
    TRY(add_events(healing, patient, report, error));
    if (!report->n_events)
        lattice__patient_set_owing(healing, patient, false);
    for (size_t i = 0; i < report->n_results; i++)
        TRY(add_result(healing, patient, report->results[i], error));
    return report->monitors ? keep(&patient->monitors, report->monitors, error) : LATTICE_OK;
}

/* A session ends as its user's last command did, and a replay is meant for a doubtful GPU. */
static bool tells_of_health(const struct lattice__allocation *job)
{
    if (!job->node_count || job->submission->spec->session || *job->submission->replay_gpu)
        return false;
    return job->state == PB_ENUM(ALLOCATION_STATE, COMPLETED) ||
           job->cause == PB_ENUM(CAUSE, EXIT_CODE) || job->cause == PB_ENUM(CAUSE, SIGNAL);
}

lattice_status lattice__healing_on_attempt(struct lattice__healing *healing,
                                           const struct lattice__allocation *job,
                                           lattice_error *error)
{
    if (!tells_of_health(job))
        return LATTICE_OK;
    lattice_health_attempt attempt = {
        .size = sizeof(attempt),
        .job = job->id,
        .array = job->array_id,
        .user = job->submission->owner->user,
        .nodes = (const char *const *)job->nodes,
        .node_count = job->node_count,
        .has_failed = job->state != PB_ENUM(ALLOCATION_STATE, COMPLETED) &&
                      (job->exit_code != 0 || job->signal),
    };
    const char *reason;
    TRY(lattice_health_add_attempt(healing->engine, &attempt, healing->now_ms, &reason, error));
    if (!reason)
        return LATTICE_OK;
    PB(SuspectJob) suspect = PB_INIT(SUSPECT_JOB);
    suspect.id = job->id;
    suspect.reason = (char *)reason;
    if (!RESERVE(healing->suspects, healing->suspect_capacity, healing->suspect_count + 1) ||
        !(healing->suspects[healing->suspect_count] = lattice__message_clone(&suspect)))
        return lattice__fail_nomem(error);
    healing->suspect_count++;
    return LATTICE_OK;
}
