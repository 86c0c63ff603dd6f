/* A job's own user can make its storage seem to be out. So one user's outage is only a warning, and
 * nothing waits for one for ever. */
#include <inttypes.h>

#include "base/error.h"
#include "base/text.h"
#include "core/control/brokering.h"

#define CURSOR "checkpoint.outage"

enum level {
    NO_OUTAGE,
    OF_ONE_USER,
    OF_SEVERAL_USERS,
};

enum {
    PATIENCE_IN_TIMEOUTS = 3
};

struct outage {
    enum level level;
    const struct lattice__allocation *first;
    size_t jobs;
};

void lattice__outages_open(struct lattice__brokering *brokering)
{
    const PB(StoredCursor) *saved = lattice__state_cursor(brokering->state, CURSOR);
    brokering->outage_level = saved ? saved->position : NO_OUTAGE;
}

static lattice_status announce(struct lattice__brokering *brokering, struct outage outage,
                               lattice_error *error)
{
    char text[160] = "checkpoints can be written again";
    if (outage.first)
        lattice__text_format(text, sizeof(text),
                             "checkpoints cannot be written by %zu job%s of %s, such as %" PRIu64,
                             outage.jobs, outage.jobs == 1 ? "" : "s",
                             outage.level == OF_ONE_USER ? "one user" : "several users",
                             outage.first->id);
    PB(HealthEntry) entry = PB_INIT(HEALTH_ENTRY);
    entry.action = outage.first ? "CheckpointStorageLost" : "CheckpointStorageBack";
    entry.text = text;
    entry.user = "broker";
    entry.severity = outage.level == OF_SEVERAL_USERS ? "critical" : outage.first ? "warning" : "";
    entry.key = "storage/checkpoints";
    entry.resolved = !outage.first;
    lattice__log(brokering->log, outage.first ? LATTICE_LOG_WARNING : LATTICE_LOG_INFO, "%s", text);
    PB(HealthUpdate) update = PB_INIT(HEALTH_UPDATE);
    update.entries = &(PB(HealthEntry) *){ &entry };
    update.n_entries = 1;
    struct lattice__proposer proposer = brokering->proposer;
    TRY(proposer.propose(&PB_COMMAND(UPDATE_HEALTH, .update_health = &update), proposer.userdata,
                         error));
    PB(StoredCursor) cursor = PB_INIT(STORED_CURSOR);
    cursor.name = CURSOR;
    cursor.position = brokering->outage_level = outage.level;
    return proposer.propose(&PB_COMMAND(SET_CURSOR, .set_cursor = &cursor), proposer.userdata,
                            error);
}

static lattice_status limit_wait(struct lattice__brokering *brokering,
                                 const struct lattice__allocation *job, uint64_t now_ms,
                                 lattice_error *error)
{
    const struct lattice__checkpoint_config *config = lattice__brokering_config(brokering);
    const PB(CheckpointStatus) *status = job->checkpoints->status;
    uint64_t patience_ms = PATIENCE_IN_TIMEOUTS * config->timeout_ms;
    /* Outages that come and go each stop the node's clock, and none of them is overdue. */
    uint64_t longest_request_ms = patience_ms + 2 * config->timeout_ms + config->max_deferral_ms;
    PB(CheckpointReport) report = PB_INIT(CHECKPOINT_REPORT);
    report.allocation = job->id;
    report.attempt = job->attempt;
    if (lattice__job_awaits_storage(job) &&
        now_ms >= job->checkpoints->storage_lost_ms + patience_ms) {
        report.phase = PB_ENUM(CHECKPOINT_PHASE, OUTAGE_OVERDUE);
    } else if (lattice__job_stops_after_checkpoint(job) &&
               now_ms >= status->asked_time_ms + longest_request_ms) {
        report.phase = PB_ENUM(CHECKPOINT_PHASE, TIMED_OUT);
        report.request = status->request;
        report.message = "no answer came in the longest time that a request may take";
    } else {
        return LATTICE_OK;
    }
    return brokering->proposer.propose(&PB_COMMAND(NOTE_CHECKPOINT, .note_checkpoint = &report),
                                       brokering->proposer.userdata, error);
}

lattice_status lattice__outages_step(struct lattice__brokering *brokering, uint64_t now_ms,
                                     lattice_error *error)
{
    struct outage outage = { NO_OUTAGE };
    LIST_FOR_EACH (saver, &brokering->savers, struct lattice__saver, link) {
        const struct lattice__allocation *job = saver->job;
        TRY(limit_wait(brokering, job, now_ms, error));
        if (!lattice__job_lacks_storage(job))
            continue;
        if (!outage.first)
            outage = (struct outage){ OF_ONE_USER, job };
        else if (job->submission->owner->uid != outage.first->submission->owner->uid)
            outage.level = OF_SEVERAL_USERS;
        outage.jobs++;
    }
    /* It stays critical until all of it is over. */
    bool is_news = outage.first ? outage.level > brokering->outage_level : brokering->outage_level;
    return is_news ? announce(brokering, outage, error) : LATTICE_OK;
}
