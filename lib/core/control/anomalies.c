/* Counts what monitors report, keeps the recent reports, and rations their entries in the ledger.
 */
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "core/control/trusting.h"
#include "core/message/json.h"

enum {
    MOST_RECENT = 20,
    MOST_RECENT_ALIKE = 8,
    MOST_REPORTERS = 32,
    /* A card may have so many entries at once, and then one for each interval. */
    RATION = 12,
    RATION_INTERVAL_MS = 300000,
};

/* The next version of a log, which borrows from the last. */
struct draft {
    PB(AnomalyLog) log;
    PB(Anomaly) *recent[MOST_RECENT], anomaly;
    PB(ReporterMark) *reporters[MOST_REPORTERS], mark;
};

static bool is_repeat(const PB(AnomalyLog) *log, const struct lattice__sighting *sighting)
{
    for (size_t i = 0; i < log->n_reporters; i++) {
        if (strcmp(log->reporters[i]->name, sighting->reporter) == 0)
            return sighting->number <= log->reporters[i]->last_number;
    }
    return false;
}

static void add_reporter(struct draft *draft, const struct lattice__sighting *sighting)
{
    PB(AnomalyLog) *log = &draft->log;
    if (!*sighting->reporter)
        return;
    size_t at = MOST_REPORTERS;
    draft->mark = (PB(ReporterMark))PB_INIT(REPORTER_MARK);
    draft->mark.name = (char *)sighting->reporter;
    draft->mark.last_number = sighting->number;
    draft->reporters[--at] = &draft->mark;
    for (size_t i = log->n_reporters; i-- && at;) {
        if (strcmp(log->reporters[i]->name, sighting->reporter) != 0)
            draft->reporters[--at] = log->reporters[i];
    }
    log->reporters = draft->reporters + at;
    log->n_reporters = MOST_REPORTERS - at;
}

/* A run of one kind keeps its first, which is nearest to the cause, and crowds out no other. */
static size_t displaced_by(const PB(AnomalyLog) *log, const PB(Anomaly) *anomaly)
{
    size_t alike = 0, second = 0;
    for (size_t i = 0; i < log->n_recent; i++) {
        const PB(Anomaly) *other = log->recent[i];
        if (other->job == anomaly->job && other->attempt == anomaly->attempt &&
            strcmp(other->kind, anomaly->kind) == 0 && ++alike == 2)
            second = i;
    }
    return alike >= MOST_RECENT_ALIKE ? second : SIZE_MAX;
}

static void add_recent(struct draft *draft, const PB(Anomaly) *anomaly)
{
    PB(AnomalyLog) *log = &draft->log;
    size_t at = MOST_RECENT, displaced = displaced_by(log, anomaly);
    draft->anomaly = *anomaly;
    draft->recent[--at] = &draft->anomaly;
    for (size_t i = log->n_recent; i-- && at;) {
        if (i != displaced)
            draft->recent[--at] = log->recent[i];
    }
    log->recent = draft->recent + at;
    log->n_recent = MOST_RECENT - at;
}

/* An attempt's first is always recorded, so that no job can use up the ration of the next. */
static bool take_ration(PB(AnomalyLog) *log, const PB(Anomaly) *anomaly, uint64_t now_ms)
{
    uint64_t until_ms = GREATER(log->rationed_until_ms, now_ms) + RATION_INTERVAL_MS;
    bool is_first = anomaly->job && (anomaly->job != log->recorded_job ||
                                     anomaly->attempt != log->recorded_attempt);
    if (until_ms - now_ms <= (uint64_t)RATION * RATION_INTERVAL_MS)
        log->rationed_until_ms = until_ms;
    else if (!is_first)
        return false;
    if (anomaly->job) {
        log->recorded_job = anomaly->job;
        log->recorded_attempt = anomaly->attempt;
    }
    return true;
}

static void describe(const struct lattice__sighting *sighting, uint64_t unrecorded,
                     struct lattice__buffer *text)
{
    const PB(Anomaly) *anomaly = &sighting->anomaly;
    lattice__buffer_format(text, "GPU %s: %s (%s) from ",
                           lattice__card_label(sighting->watched->card).text, anomaly->kind,
                           lattice__enum_name(PB_TYPE(severity), anomaly->severity).text);
    if (anomaly->job)
        lattice__buffer_format(text, "job %" PRIu64 ", attempt %u", anomaly->job, anomaly->attempt);
    else
        lattice__buffer_append_text(text, anomaly->user);
    if (anomaly->has_rank_case)
        lattice__buffer_format(text, ", rank %u", anomaly->rank);
    if (anomaly->has_step_case)
        lattice__buffer_format(text, ", step %" PRIu64, anomaly->step);
    if (*anomaly->request)
        lattice__buffer_format(text, ", request %s", anomaly->request);
    if (unrecorded)
        lattice__buffer_format(text, ", after %" PRIu64 " only counted", unrecorded);
    if (*anomaly->detail)
        lattice__buffer_format(text, ": %s", anomaly->detail);
}

static lattice_status record(struct lattice__trusting *trusting,
                             const struct lattice__sighting *sighting, uint64_t unrecorded,
                             lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    describe(sighting, unrecorded, &text);
    if (text.failed)
        return lattice__fail_nomem(error);
    lattice__log(trusting->log, LATTICE_LOG_WARNING, "%s", text.data);
    PB(TrustEvent) event = lattice__trust_event_of(sighting->watched, "GpuAnomaly", text.data);
    event.job = sighting->anomaly.job;
    PB(TrustUpdate) update = PB_INIT(TRUST_UPDATE);
    update.events = (PB(TrustEvent) *[]){ &event };
    update.n_events = 1;
    lattice__list_append(&trusting->urgent, &sighting->watched->urgent_link);
    return lattice__trusting_propose(trusting, update, error);
}

lattice_status lattice__trusting_on_anomaly(struct lattice__trusting *trusting,
                                            const struct lattice__sighting *sighting,
                                            uint64_t now_ms, enum lattice__sighting_fate *fate,
                                            lattice_error *error)
{
    struct lattice__watched *watched = sighting->watched;
    struct draft draft = { .log = PB_INIT(ANOMALY_LOG) };
    if (watched->anomalies)
        draft.log = *watched->anomalies;
    if (is_repeat(&draft.log, sighting)) {
        *fate = LATTICE__SIGHTING_REPEATED;
        return LATTICE_OK;
    }
    trusting->now_ms = now_ms;
    uint64_t unrecorded = draft.log.unrecorded;
    bool is_recorded = take_ration(&draft.log, &sighting->anomaly, now_ms);
    draft.log.unrecorded = is_recorded ? 0 : unrecorded + 1;
    draft.log.count++;
    add_reporter(&draft, sighting);
    add_recent(&draft, &sighting->anomaly);
    PB(AnomalyLog) *log = lattice__message_clone(&draft.log);
    if (!log)
        return lattice__fail_nomem(error);
    lattice__message_free(watched->anomalies);
    watched->anomalies = log;

    /* Anyone may read the engine's account, so it learns nothing of the job. */
    TRY(lattice_trust_add_anomaly(trusting->engine, watched->gpu, sighting->anomaly.kind, now_ms,
                                  error));
    lattice__trusting_note_change(trusting, watched);
    *fate = is_recorded ? LATTICE__SIGHTING_RECORDED : LATTICE__SIGHTING_COUNTED;
    return is_recorded ? record(trusting, sighting, unrecorded, error) : LATTICE_OK;
}
