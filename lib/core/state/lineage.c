/* A job's kept checkpoints are one line of descent: an attempt that resumes from an earlier one
 * cuts off those after it. So one time parts those that a faulty GPU may have touched from the
 * rest. */
#include "core/state/apply.h"

enum {
    MOST_STINTS = 16
};

/* That of its last span comes after those that are stored. */
static PB(Stint) stint_at(const struct lattice__allocation *job, size_t index)
{
    if (index < job->checkpoints->n_stints)
        return *job->checkpoints->stints[index];
    PB(Stint) last = PB_INIT(STINT);
    last.start_ms = lattice__job_span_start_ms(job);
    last.end_ms = UINT64_MAX;
    last.gpu_uuids = job->gpu_uuids;
    last.n_gpu_uuids = job->has_never_started ? 0 : job->gpu_uuid_count;
    return last;
}

static uint64_t overlap_from_ms(const PB(Stint) *stint, uint64_t since_ms, uint64_t until_ms)
{
    return since_ms <= stint->end_ms && (!until_ms || until_ms > stint->start_ms)
               ? GREATER(since_ms, stint->start_ms)
               : LATTICE__NEVER_EXPOSED;
}

uint64_t lattice__job_exposed_ms(const struct lattice__allocation *job, const char *uuid,
                                 uint64_t since_ms, uint64_t until_ms)
{
    uint64_t first_ms = LATTICE__NEVER_EXPOSED;
    for (size_t i = 0; job->checkpoints && i <= job->checkpoints->n_stints; i++) {
        PB(Stint) stint = stint_at(job, i);
        uint64_t from_ms = overlap_from_ms(&stint, since_ms, until_ms);
        if (from_ms < first_ms && lattice__names_have(stint.gpu_uuids, stint.n_gpu_uuids, uuid))
            first_ms = from_ms;
    }
    return first_ms;
}

static uint64_t exposed_by_card_ms(const PB(Stint) *stint, const struct lattice__card *card)
{
    if (!card || !card->window)
        return LATTICE__NEVER_EXPOSED;
    uint64_t first_ms = overlap_from_ms(stint, card->window->since_ms, card->window->until_ms);
    for (size_t i = 0; i < card->earlier.count; i++) {
        const uint64_t *ends_ms = &card->earlier.ends_ms[2 * i];
        uint64_t from_ms = overlap_from_ms(stint, ends_ms[0], ends_ms[1]);
        first_ms = LESSER(first_ms, from_ms);
    }
    return first_ms;
}

static uint64_t doubted_by_card_ms(const PB(Stint) *stint, const struct lattice__card *card)
{
    uint64_t exposed_ms = exposed_by_card_ms(stint, card);
    if (!card || !card->belief || !card->belief->onset_ms)
        return exposed_ms;
    uint64_t doubted_ms = overlap_from_ms(stint, card->belief->onset_ms, 0);
    return LESSER(exposed_ms, doubted_ms);
}

static uint64_t first_by_any_card_ms(const lattice_state *state,
                                     const struct lattice__allocation *job,
                                     uint64_t (*by_card_ms)(const PB(Stint) *stint,
                                                            const struct lattice__card *card))
{
    uint64_t first_ms = LATTICE__NEVER_EXPOSED;
    for (size_t i = 0; job->checkpoints && i <= job->checkpoints->n_stints; i++) {
        PB(Stint) stint = stint_at(job, i);
        for (size_t j = 0; j < stint.n_gpu_uuids; j++) {
            uint64_t from_ms = by_card_ms(&stint, lattice__state_card(state, stint.gpu_uuids[j]));
            first_ms = LESSER(first_ms, from_ms);
        }
    }
    return first_ms;
}

uint64_t lattice__job_first_exposed_ms(const lattice_state *state,
                                       const struct lattice__allocation *job)
{
    return first_by_any_card_ms(state, job, exposed_by_card_ms);
}

uint64_t lattice__job_first_doubted_ms(const lattice_state *state,
                                       const struct lattice__allocation *job)
{
    return first_by_any_card_ms(state, job, doubted_by_card_ms);
}

bool lattice__checkpoint_is_exposed(const struct lattice__allocation *job,
                                    const PB(Checkpoint) *checkpoint, uint64_t exposed_ms)
{
    if (checkpoint->end_time_ms >= exposed_ms)
        return true;
    if (!job->checkpoints || !job->gpu_uuid_count || checkpoint->attempt == job->attempt)
        return false;
    /* One that is outside the line of descent was cut off, and only exposure does that. */
    for (size_t i = 0; i < job->checkpoints->n_stints; i++) {
        const PB(Stint) *stint = job->checkpoints->stints[i];
        if (stint->start_ms <= checkpoint->end_time_ms && checkpoint->end_time_ms <= stint->end_ms)
            return false;
    }
    return true;
}

static size_t count_unexposed(PB(Checkpoint) *const *checkpoints, size_t count, uint64_t exposed_ms)
{
    while (count && checkpoints[count - 1]->end_time_ms >= exposed_ms)
        count--;
    return count;
}

PB(Checkpoint) *lattice__last_unexposed(PB(Checkpoint) *const *checkpoints, size_t count,
                                        uint64_t exposed_ms)
{
    count = count_unexposed(checkpoints, count, exposed_ms);
    return count ? checkpoints[count - 1] : NULL;
}

PB(Checkpoint) *lattice__job_resume_point(const lattice_state *state,
                                          const struct lattice__allocation *job)
{
    if (!job->checkpoints)
        return NULL;
    return lattice__last_unexposed(job->checkpoints->kept, job->checkpoints->n_kept,
                                   lattice__job_first_exposed_ms(state, job));
}

/* The two become one that has the GPUs of both, so that no exposure is lost. */
static bool merge_stints(struct lattice__arena *arena, const PB(Stint) *first, PB(Stint) *second)
{
    size_t most = first->n_gpu_uuids + second->n_gpu_uuids, count = 0;
    char **uuids = lattice__arena_calloc(arena, most + 1, sizeof(*uuids));
    OWNED(lattice__map_clear) struct lattice__map seen = { 0 };
    if (!uuids || !lattice__map_reserve(&seen, most))
        return false;
    for (size_t i = 0; i < most; i++) {
        char *uuid = i < first->n_gpu_uuids ? first->gpu_uuids[i]
                                            : second->gpu_uuids[i - first->n_gpu_uuids];
        if (!lattice__map_get_name(&seen, uuid))
            lattice__map_put_name(&seen, uuid, uuids[count++] = uuid);
    }
    second->start_ms = LESSER(first->start_ms, second->start_ms);
    second->gpu_uuids = uuids;
    second->n_gpu_uuids = count;
    return true;
}

/* A clone of `all` that has the job's stints up to a time. NULL when memory runs out. */
static PB(StoredCheckpoints) *with_stints(const struct lattice__allocation *job,
                                          PB(StoredCheckpoints) all, uint64_t until_ms)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(Stint) stints[MOST_STINTS + 1], *pointers[MOST_STINTS + 1];
    all.stints = pointers;
    all.n_stints = 0;
    for (size_t i = 0; i <= job->checkpoints->n_stints; i++) {
        PB(Stint) *stint = &stints[all.n_stints];
        *stint = stint_at(job, i);
        stint->end_ms = LESSER(stint->end_ms, until_ms);
        if (stint->n_gpu_uuids && stint->start_ms <= until_ms)
            pointers[all.n_stints++] = stint;
    }
    if (all.n_stints > MOST_STINTS) {
        if (!merge_stints(&arena, &stints[0], &stints[1]))
            return NULL;
        all.stints++;
        all.n_stints--;
    }
    return lattice__message_clone(&all);
}

PB(StoredCheckpoints) *lattice__checkpoints_after_span(const struct lattice__allocation *job,
                                                       uint64_t time_ms)
{
    return with_stints(job, *job->checkpoints, time_ms);
}

PB(StoredCheckpoints) *lattice__checkpoints_for_start(const lattice_state *state,
                                                      const struct lattice__allocation *job)
{
    PB(StoredCheckpoints) all = PB_INIT(STORED_CHECKPOINTS);
    PB(CheckpointStatus) status = PB_INIT(CHECKPOINT_STATUS);
    all.status = &status;
    const PB(StoredCheckpoints) *old = job->checkpoints;
    if (old) {
        status.request = old->status->request;
        all.count = old->count;
        all.kept = old->kept;
        all.n_kept =
            count_unexposed(old->kept, old->n_kept, lattice__job_first_exposed_ms(state, job));
    }
    if (!all.n_kept)
        return lattice__message_clone(&all);
    all.resumed_from = all.kept[all.n_kept - 1]->number;
    return with_stints(job, all, all.kept[all.n_kept - 1]->end_time_ms);
}

bool lattice__checkpoints_are_whole(const PB(StoredCheckpoints) *all)
{
    return !all || (all->status && all->n_kept <= LATTICE__MOST_KEPT_CHECKPOINTS &&
                    all->n_stints <= MOST_STINTS);
}
