#include "core/control/brokering.h"

#include "base/error.h"
#include "base/memory.h"

enum {
    /* However much happens, an evaluation interval has no more assessments than these. */
    MOST_ASSESSMENTS = 30
};

void lattice__brokering_assess_by(struct lattice__brokering *brokering, uint64_t time_ms)
{
    uint64_t gap_ms =
        lattice__brokering_config(brokering)->evaluation_interval_ms / MOST_ASSESSMENTS;
    brokering->due_ms =
        LESSER(brokering->due_ms, GREATER(time_ms, brokering->assessed_ms + gap_ms));
}

static void forget_saver(struct lattice__brokering *brokering, uint64_t id)
{
    struct lattice__saver *saver = lattice__map_remove(&brokering->savers_by_id, id);
    if (saver)
        lattice__list_remove(&saver->link);
    lattice_free(saver);
}

static lattice_status add_saver(struct lattice__brokering *brokering,
                                const struct lattice__allocation *job, uint64_t now_ms,
                                lattice_error *error)
{
    struct lattice__map *by_id = &brokering->savers_by_id;
    struct lattice__saver *saver =
        lattice__map_reserve(by_id, 1) ? lattice__calloc(1, sizeof(*saver)) : NULL;
    if (!saver)
        return lattice__fail_nomem(error);
    lattice__map_put(by_id, job->id, saver);
    saver->job = job;
    lattice__list_append(&brokering->savers, &saver->link);
    uint64_t next_ms = now_ms + lattice__brokering_config(brokering)->evaluation_interval_ms;
    brokering->due_ms = LESSER(brokering->due_ms, next_ms);
    lattice__brokering_assess_by(brokering, lattice__brief_job_due_ms(brokering, job));
    return LATTICE_OK;
}

static lattice_status follow_job(struct lattice__brokering *brokering,
                                 const struct lattice__allocation *job, uint64_t now_ms,
                                 lattice_error *error)
{
    struct lattice__link link;
    if (!lattice__is_live(job))
        lattice__map_remove(&brokering->resumers, job->id);
    else if (lattice__link_of_resumption(job->submission->spec, &link) &&
             !lattice__map_put(&brokering->resumers, job->id, (void *)job))
        return lattice__fail_nomem(error);
    forget_saver(brokering, job->id);
    return lattice__allocation_runs(job) && job->checkpoints
               ? add_saver(brokering, job, now_ms, error)
               : LATTICE_OK;
}

lattice_status lattice__brokering_open(struct lattice__brokering *brokering, uint64_t now_ms,
                                       lattice_error *error)
{
    lattice__outages_open(brokering);
    brokering->due_ms = brokering->outage_level ? now_ms : LATTICE__NO_DEADLINE;
    TRY(lattice__hazards_open(brokering, now_ms, error));
    LIST_FOR_EACH (job, &brokering->state->records->allocations, struct lattice__allocation, link)
        TRY(follow_job(brokering, job, now_ms, error));
    return LATTICE_OK;
}

void lattice__brokering_close(struct lattice__brokering *brokering)
{
    LIST_FOR_EACH (saver, &brokering->savers, struct lattice__saver, link)
        lattice_free(saver);
    lattice__map_clear(&brokering->savers_by_id);
    lattice__map_clear(&brokering->resumers);
    lattice__hazards_close(brokering);
    *brokering = (struct lattice__brokering){ brokering->state, brokering->scheduler,
                                              brokering->proposer, brokering->log };
}

static void on_checkpoint_changed(struct lattice__brokering *brokering, uint64_t id)
{
    struct lattice__saver *saver = lattice__map_get(&brokering->savers_by_id, id);
    if (!saver)
        return;
    saver->proposed_ms = 0;
    if (brokering->has_queue || brokering->outage_level || lattice__job_lacks_storage(saver->job))
        lattice__brokering_assess_by(brokering, 0);
    else if (!lattice__job_owes_checkpoint(saver->job))
        lattice__brokering_assess_by(brokering, lattice__brief_job_due_ms(brokering, saver->job));
}

static lattice_status on_card_changed(struct lattice__brokering *brokering, const char *uuid,
                                      uint64_t now_ms, lattice_error *error)
{
    const struct lattice__card *card = lattice__state_card(brokering->state, uuid);
    return card ? lattice__hazards_review(brokering, card->node, now_ms, error) : LATTICE_OK;
}

lattice_status lattice__brokering_on_event(struct lattice__brokering *brokering,
                                           const lattice_event *event, uint64_t now_ms,
                                           lattice_error *error)
{
    const struct lattice__allocation *job;
    switch (event->kind) {
    case LATTICE_EVENT_JOB_SUBMITTED:
    case LATTICE_EVENT_JOB_STARTED:
    case LATTICE_EVENT_JOB_REQUEUED:
    case LATTICE_EVENT_JOB_ENDED:
        job = lattice__state_allocation(brokering->state, event->job_id);
        return job->submission->spec->checkpoint ? follow_job(brokering, job, now_ms, error)
                                                 : LATTICE_OK;
    case LATTICE_EVENT_CHECKPOINT_CHANGED:
        on_checkpoint_changed(brokering, event->job_id);
        return LATTICE_OK;
    case LATTICE_EVENT_NODE_DESCRIBED:
    case LATTICE_EVENT_NODE_CHANGED:
    case LATTICE_EVENT_NODE_REMOVED:
    case LATTICE_EVENT_HEALTH_CHANGED:
        return event->name ? lattice__hazards_review(brokering, event->name, now_ms, error)
                           : LATTICE_OK;
    case LATTICE_EVENT_GPU_CHANGED:
        return on_card_changed(brokering, event->name, now_ms, error);
    case LATTICE_EVENT_CONFIG_CHANGED:
        if (brokering->savers_by_id.count)
            lattice__brokering_assess_by(brokering, 0);
        return lattice__hazards_configure(brokering, error);
    case LATTICE_EVENT_RESTORED:
        lattice__brokering_close(brokering);
        return lattice__brokering_open(brokering, now_ms, error);
    default:
        return LATTICE_OK;
    }
}

lattice_status lattice__brokering_step(struct lattice__brokering *brokering, uint64_t now_ms,
                                       lattice_error *error)
{
    /* The clock may have been set back. */
    if (now_ms >= brokering->due_ms || now_ms < brokering->assessed_ms) {
        brokering->assessed_ms = now_ms;
        brokering->due_ms =
            brokering->savers_by_id.count
                ? now_ms + lattice__brokering_config(brokering)->evaluation_interval_ms
                : LATTICE__NO_DEADLINE;
        TRY(lattice__outages_step(brokering, now_ms, error));
        TRY(lattice__appraise_all(brokering, now_ms, error));
    }
    return lattice__hazards_save(brokering, now_ms, error);
}

uint64_t lattice__brokering_get_deadline_ms(const struct lattice__brokering *brokering)
{
    return LESSER(brokering->due_ms, brokering->save_due_ms);
}

bool lattice__brokering_has_resumer(const struct lattice__brokering *brokering, uint64_t id)
{
    size_t cursor = 0;
    struct lattice__link link;
    for (const struct lattice__allocation *job;
         (job = lattice__map_next(&brokering->resumers, &cursor));) {
        if (lattice__link_of_resumption(job->submission->spec, &link) && link.source == id)
            return true;
    }
    return false;
}
