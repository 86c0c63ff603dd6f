#include <string.h>

#include "base/text.h"
#include "service/steward/steward.h"
#include "system/os/clock.h"
#include "system/os/packet.h"

enum {
    BEAT_MS = 1000,
    MOST_DELETED = 8, /* In one report. Any more wait for the next. */
};

static lattice_status append(struct lattice__steward *steward, const PB(StewardEntry) *entry,
                             lattice_error *error)
{
    PB(StewardEntry) *clone = lattice__message_clone(entry);
    if (!clone)
        return lattice__fail_nomem(error);
    steward->entries[steward->diary.n_entries++] = clone;
    return LATTICE_OK;
}

static void drop(struct lattice__steward *steward, size_t at)
{
    lattice__message_free(steward->entries[at]);
    for (steward->diary.n_entries--; at < steward->diary.n_entries; at++)
        steward->entries[at] = steward->entries[at + 1];
}

lattice_status lattice__diary_open(struct lattice__steward *steward, lattice_error *error)
{
    PB(StewardDiary) *diary = &steward->diary;
    *diary = (PB(StewardDiary))PB_INIT(STEWARD_DIARY);
    steward->progress = (PB(CheckpointReport))PB_INIT(CHECKPOINT_REPORT);
    diary->entries = steward->entries;
    diary->outage = steward->outage.message;
    const PB(StewardDiary) *earlier = steward->order->diary;
    if (!earlier)
        return LATTICE_OK;
    diary->sequence = earlier->sequence;
    diary->answered = earlier->answered;
    diary->delivered = earlier->delivered;
    lattice__text_format(steward->outage.message, sizeof(steward->outage.message), "%s",
                         earlier->outage);
    if (earlier->open) {
        steward->request = *earlier->open;
        diary->open = &steward->request;
    }
    for (size_t i = 0; i < LESSER(earlier->n_entries, LATTICE__MOST_ENTRIES); i++)
        TRY(append(steward, earlier->entries[i], error));
    return LATTICE_OK;
}

void lattice__diary_close(struct lattice__steward *steward)
{
    while (steward->diary.n_entries)
        drop(steward, 0);
}

void lattice__diary_send(struct lattice__steward *steward)
{
    steward->is_abandoned |= !lattice__packet_send(steward->agent_fd, &steward->diary);
    steward->told_ms = lattice__monotonic_ms();
}

bool lattice__diary_beat(void *userdata)
{
    struct lattice__steward *steward = userdata;
    if (lattice__monotonic_ms() - steward->told_ms >= BEAT_MS)
        lattice__diary_send(steward);
    return !steward->is_abandoned;
}

static bool has_path(const PB(CheckpointReport) *report, const char *path)
{
    return report->checkpoint && strcmp(report->checkpoint->path, path) == 0;
}

/* The server has been away for long. It may have had the earliest, and needs the answers. */
static void make_room(struct lattice__steward *steward)
{
    size_t at = LATTICE__MOST_ENTRIES / 2;
    while (at + 2 < LATTICE__MOST_ENTRIES && steward->entries[at]->report->request)
        at++;
    const PB(Checkpoint) *unreported = steward->entries[at]->report->checkpoint;
    if (unreported)
        lattice__store_delete(&steward->store, unreported->path);
    drop(steward, at);
}

static void add(struct lattice__steward *steward, PB(CheckpointReport) *report, bool answers)
{
    PB(StewardDiary) *diary = &steward->diary;
    report->allocation = steward->order->allocation;
    report->attempt = steward->order->attempt;
    if (diary->open && answers) {
        diary->answered = report->request = diary->open->request;
        diary->open = NULL;
    }
    diary->progress = NULL;
    if (diary->n_entries == LATTICE__MOST_ENTRIES)
        make_room(steward);
    PB(StewardEntry) entry = PB_INIT(STEWARD_ENTRY);
    entry.sequence = ++diary->sequence;
    entry.report = report;
    steward->is_abandoned |= append(steward, &entry, NULL) != LATTICE_OK;
    if (!steward->is_abandoned)
        lattice__diary_send(steward);
}

static bool is_doomed(const struct lattice__steward *steward, const char *path)
{
    for (size_t i = 0; i < steward->diary.n_entries; i++) {
        const PB(CheckpointReport) *report = steward->entries[i]->report;
        for (size_t j = 0; j < report->n_deleted; j++) {
            if (strcmp(report->deleted[j], path) == 0)
                return true;
        }
    }
    return false;
}

/* They are only deleted once the report is committed, since until then the job may resume there. */
static void choose_deleted(const struct lattice__steward *steward, struct lattice__arena *arena,
                           PB(CheckpointReport) *report, bool is_second_try)
{
    const PB(CheckpointPlan) *plan = steward->order->plan;
    size_t listed, count = 0;
    struct lattice__generation *all =
        lattice__store_list(&steward->store, plan->keep_bytes > 0, arena, &listed);
    /* Any that sort after the new one were left by an earlier job with this id. */
    for (size_t i = 0; i < listed && (!count || !has_path(report, all[count - 1].path)); i++) {
        if (!is_doomed(steward, all[i].path))
            all[count++] = all[i];
    }
    /* The first try is only moments older, so it is the one that is least missed. */
    if (is_second_try && plan->keep && count > plan->keep) {
        report->deleted[report->n_deleted++] = (char *)all[count - 2].path;
        all[count - 2] = all[count - 1];
        count--;
    }
    for (size_t i = lattice__generations_thin(all, count, plan->keep, plan->keep_bytes);
         i < count && report->n_deleted < MOST_DELETED; i++)
        report->deleted[report->n_deleted++] = (char *)all[i].path;
}

void lattice__diary_add_checkpoint(struct lattice__steward *steward,
                                   const struct lattice__sealed *sealed, bool answers)
{
    PB(Checkpoint) checkpoint = PB_INIT(CHECKPOINT);
    checkpoint.path = (char *)sealed->path.text;
    checkpoint.size_bytes = sealed->size_bytes;
    checkpoint.end_time_ms = sealed->time_ms;
    uint64_t start_ms = sealed->start_time_ms;
    if (!start_ms && steward->diary.open)
        start_ms = steward->request.start_time_ms + steward->request.deferred_ms;
    start_ms = start_ms ? LESSER(start_ms, sealed->time_ms) : sealed->time_ms;
    /* The server takes one that began before its last for a repeat. */
    checkpoint.start_time_ms = steward->last_start_ms =
        GREATER(start_ms, steward->last_start_ms + 1);

    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    char *deleted[MOST_DELETED];
    PB(CheckpointReport) report = PB_INIT(CHECKPOINT_REPORT);
    report.phase = PB_ENUM(CHECKPOINT_PHASE, DONE);
    report.checkpoint = &checkpoint;
    report.deleted = deleted;
    char note[160];
    lattice__text_format(note, sizeof(note),
                         "the job changed %.100s after it had said that it was done",
                         sealed->changed_name);
    report.message = *sealed->changed_name ? note : "";
    choose_deleted(steward, &arena, &report,
                   answers && steward->diary.open && steward->request.tries);
    add(steward, &report, answers);
}

void lattice__diary_add_failure(struct lattice__steward *steward, PB(CheckpointPhase) phase,
                                const char *message)
{
    PB(CheckpointReport) report = PB_INIT(CHECKPOINT_REPORT);
    report.phase = phase;
    report.message = (char *)message;
    add(steward, &report, true);
}

/* The server may have kept it all the same, for a recall. */
static void delete_unless_kept(struct lattice__steward *steward, const char *path)
{
    for (size_t i = 0; i < steward->news->n_kept_checkpoints; i++) {
        if (strcmp(steward->news->kept_checkpoints[i], path) == 0)
            return;
    }
    lattice__store_delete(&steward->store, path);
}

void lattice__diary_prune(struct lattice__steward *steward)
{
    const PB(StewardNews) *news = steward->news;
    bool is_committed = false;
    for (size_t i = steward->diary.n_entries; news->is_informed && i-- > 0;) {
        const PB(CheckpointReport) *report = steward->entries[i]->report;
        is_committed |= has_path(report, news->last_checkpoint);
        for (size_t j = 0; is_committed && j < report->n_deleted; j++)
            delete_unless_kept(steward, report->deleted[j]);
        bool is_awaited = news->order && news->order->request == report->request;
        if (is_committed || (!report->checkpoint && !is_awaited))
            drop(steward, i);
    }
}
