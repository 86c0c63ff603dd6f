/* The probes before and after a job, and what its GPUs' coverage was. A stay is in its GPU's list
 * from when the job wants to start until the visit is over. */
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "core/probing/parts.h"

/* The units that do a job's arithmetic, and whose probes are short. */
enum {
    PROBES_AROUND_JOBS = 1 << LATTICE_PROBE_FMA | 1 << LATTICE_PROBE_TENSOR
};

#define FOR_EACH_STAY(stay, visit)                       \
    for (struct lattice__stay * (stay) = (visit)->stays; \
         (stay) < (visit)->stays + (visit)->stay_count; (stay)++)

static void note_gap(struct lattice__stay *stay, const char *gap)
{
    size_t used = strlen(stay->gap);
    if (gap && !strstr(stay->gap, gap) && (!used || used + strlen(gap) + 2 < sizeof(stay->gap)))
        lattice__text_format(stay->gap + used, sizeof(stay->gap) - used, "%s%s", used ? "; " : "",
                             gap);
}

struct lattice__visit *lattice__visit_new(struct lattice__probing *probing,
                                          const PB(Launch) *launch)
{
    size_t count = launch->n_gpu_uuids;
    struct lattice__visit *visit = lattice__calloc(
        1, sizeof(*visit) + count * (sizeof(struct lattice__stay) + sizeof(void *)));
    if (!visit)
        return NULL;
    visit->has_opted_out = launch->no_probes;
    visit->stay_count = count;
    visit->coverage = (PB(GpuCoverage) **)&visit->stays[count];
    for (size_t i = 0; i < count; i++) {
        struct lattice__stay *stay = &visit->stays[i];
        stay->visit = visit;
        stay->gpu = lattice__probing_find(probing, launch->gpu_uuids[i]);
        lattice__text_format(stay->uuid, sizeof(stay->uuid), "%s", launch->gpu_uuids[i]);
        visit->coverage[i] = &stay->coverage;
    }
    lattice__list_append(&probing->visits, &visit->link);
    return visit;
}

static void drop_owed_probes(struct lattice__probing *probing, struct lattice__stay *stay)
{
    if (stay->owed_probes && is_around_job(stay->gpu->run.purpose))
        lattice__run_cancel(probing, stay->gpu);
    stay->owed_probes = 0;
}

void lattice__visit_free(struct lattice__probing *probing, struct lattice__visit *visit)
{
    FOR_EACH_STAY (stay, visit) {
        drop_owed_probes(probing, stay);
        lattice__list_remove(&stay->link);
    }
    lattice__list_remove(&visit->link);
    lattice_free(visit);
}

static void enter(struct lattice__probing *probing, struct lattice__visit *visit,
                  enum lattice__visit_phase phase)
{
    visit->phase = phase;
    visit->since_ms = probing->now_ms;
    visit->has_changed |= phase == LATTICE__VISIT_RUNNING || phase == LATTICE__VISIT_OVER;
    FOR_EACH_STAY (stay, visit) {
        if (phase == LATTICE__VISIT_OVER)
            lattice__list_remove(&stay->link);
        else if (stay->gpu)
            lattice__list_append(&stay->gpu->stays, &stay->link);
    }
}

static const char *why_unwatched(const struct lattice__probing *probing,
                                 const struct lattice__probed_gpu *gpu)
{
    const char *reason = lattice__probing_why_not(probing, gpu);
    return reason || !is_held(gpu) ? reason : "the GPU was held, and ran only ordered probes";
}

static const char *why_not_around(const struct lattice__probing *probing,
                                  const struct lattice__stay *stay)
{
    const char *reason = why_unwatched(probing, stay->gpu);
    if (reason)
        return reason;
    LIST_FOR_EACH (other, &stay->gpu->stays, struct lattice__stay, link) {
        if (other != stay)
            return "another job was on the GPU";
    }
    return probing->runs_around_jobs ? NULL : "probes around jobs were switched off";
}

static void owe_probes(struct lattice__probing *probing, struct lattice__visit *visit,
                       enum lattice__visit_phase phase)
{
    enter(probing, visit, phase);
    FOR_EACH_STAY (stay, visit) {
        const char *reason = why_not_around(probing, stay);
        note_gap(stay, reason);
        if (reason)
            continue;
        lattice__run_cancel(probing, stay->gpu);
        stay->owed_probes = PROBES_AROUND_JOBS;
    }
}

static PB(Purpose) purpose_of(const struct lattice__visit *visit)
{
    return visit->phase == LATTICE__VISIT_BEFORE ? PB_ENUM(PURPOSE, BEFORE_JOB)
                                                 : PB_ENUM(PURPOSE, AFTER_JOB);
}

static void skip_owed_probes(struct lattice__probing *probing, struct lattice__stay *stay,
                             const char *reason)
{
    uint32_t owed = stay->owed_probes;
    drop_owed_probes(probing, stay);
    for (; owed; owed &= owed - 1) {
        PB(Finding) run = PB_INIT(FINDING);
        run.time_ms = probing->wall_ms;
        run.probe = (PB(Probe))__builtin_ctz(owed);
        run.purpose = purpose_of(stay->visit);
        run.outcome = PB_ENUM(PROBE_OUTCOME, SKIPPED);
        run.detail = (char *)reason;
        lattice__tallies_count(&stay->tallies, &run);
        lattice__findings_count(probing, stay->gpu, &run);
    }
}

/* True once none is owed. */
static bool run_owed_probes(struct lattice__probing *probing, struct lattice__visit *visit,
                            uint64_t limit_ms)
{
    bool is_done = true;
    FOR_EACH_STAY (stay, visit) {
        if (!stay->owed_probes)
            continue;
        const char *reason = why_not_around(probing, stay);
        if (reason || has_come(probing, visit->since_ms + limit_ms)) {
            skip_owed_probes(probing, stay, reason ? reason : "the job could not wait for it");
        } else if (!stay->gpu->run.purpose) {
            uint32_t probe = (uint32_t)__builtin_ctz(stay->owed_probes);
            lattice_probe_request request = { .probe = probe,
                                              .seed = probing->seeds[probe - 1].present };
            lattice__run_start(probing, stay->gpu,
                               (struct lattice__run){ purpose_of(visit), request });
        }
        is_done &= !stay->owed_probes;
    }
    return is_done;
}

static bool clear_gpus(struct lattice__probing *probing, struct lattice__visit *visit)
{
    bool is_clear = true;
    FOR_EACH_STAY (stay, visit) {
        if (!stay->gpu || lattice__run_release(probing, stay->gpu))
            continue;
        if (!has_come(probing, visit->since_ms + LATTICE__RELEASE_MS)) {
            is_clear = false;
            continue;
        }
        note_gap(stay, "a probe had not let go of the GPU when the job started");
        lattice__log(probing->log, LATTICE_LOG_WARNING,
                     "a job starts although a probe has not let go of GPU %s", stay->uuid);
    }
    return is_clear;
}

static void note_gaps_beside_job(const struct lattice__probing *probing,
                                 struct lattice__visit *visit)
{
    FOR_EACH_STAY (stay, visit) {
        const char *reason = why_unwatched(probing, stay->gpu);
        note_gap(stay, reason);
        if (visit->has_opted_out)
            note_gap(stay, "the job opted out of probes beside it");
        else if (!reason && !probing->budget_millionths)
            note_gap(stay, "there was no budget for probes beside jobs");
    }
}

void lattice__visit_step(struct lattice__probing *probing, struct lattice__visit *visit)
{
    if (visit->phase == LATTICE__VISIT_BEFORE &&
        run_owed_probes(probing, visit, LATTICE__BEFORE_JOB_MS))
        enter(probing, visit, visit->has_mismatch ? LATTICE__VISIT_DOUBT : LATTICE__VISIT_CLEARING);
    if (visit->phase == LATTICE__VISIT_DOUBT &&
        has_come(probing, visit->since_ms + LATTICE__DOUBT_MS))
        enter(probing, visit, LATTICE__VISIT_CLEARING);
    if (visit->phase == LATTICE__VISIT_CLEARING && clear_gpus(probing, visit))
        enter(probing, visit, LATTICE__VISIT_RUNNING);
    if (visit->phase == LATTICE__VISIT_RUNNING)
        note_gaps_beside_job(probing, visit);
    if (visit->phase == LATTICE__VISIT_AFTER &&
        run_owed_probes(probing, visit, LATTICE__AFTER_JOB_MS))
        enter(probing, visit, LATTICE__VISIT_OVER);
}

void lattice__visits_count(struct lattice__probed_gpu *gpu, const PB(Finding) *run)
{
    bool is_mismatch = run->outcome == PB_ENUM(PROBE_OUTCOME, MISMATCH);
    LIST_FOR_EACH (stay, &gpu->stays, struct lattice__stay, link) {
        if (is_around_job(run->purpose))
            stay->owed_probes &= ~(1U << run->probe);
        lattice__tallies_count(&stay->tallies, run);
        stay->visit->has_mismatch |= is_mismatch;
        stay->visit->has_changed |= is_mismatch;
    }
}

void lattice__visit_begin(struct lattice__probing *probing, struct lattice__visit *visit)
{
    if (visit->phase == LATTICE__VISIT_BOOKED)
        owe_probes(probing, visit, LATTICE__VISIT_BEFORE);
}

void lattice__visit_end(struct lattice__probing *probing, struct lattice__visit *visit)
{
    if (visit->phase == LATTICE__VISIT_RUNNING)
        owe_probes(probing, visit, LATTICE__VISIT_AFTER);
    if (visit->phase > LATTICE__VISIT_RUNNING)
        return;
    FOR_EACH_STAY (stay, visit) {
        drop_owed_probes(probing, stay);
        note_gap(stay, "the job did not start");
    }
    enter(probing, visit, LATTICE__VISIT_OVER);
}

void lattice__visit_hurry(struct lattice__probing *probing, struct lattice__visit *visit)
{
    if (visit->phase == LATTICE__VISIT_AFTER && run_owed_probes(probing, visit, 0))
        enter(probing, visit, LATTICE__VISIT_OVER);
}

PB(StoredCoverage) lattice__visit_describe(const struct lattice__probing *probing,
                                           struct lattice__visit *visit)
{
    FOR_EACH_STAY (stay, visit) {
        const lattice_device *device = stay->gpu ? stay->gpu->device : NULL;
        PB(GpuCoverage) *coverage = &stay->coverage;
        *coverage = (PB(GpuCoverage))PB_INIT(GPU_COVERAGE);
        coverage->uuid = stay->uuid;
        coverage->index = stay->gpu ? (uint32_t)index_of(probing, stay->gpu) : 0;
        coverage->model = lattice__text_field(device ? device->model : probing->model);
        coverage->fingerprint = lattice__text_field(device ? device->fingerprint : NULL);
        coverage->simulated = probing->is_simulated;
        coverage->probes = stay->tallies.list;
        coverage->n_probes = stay->tallies.count;
        coverage->gap = stay->gap;
    }
    PB(StoredCoverage) stored = PB_INIT(STORED_COVERAGE);
    stored.version = LATTICE__PROBING_FILE_VERSION;
    stored.gpus = visit->coverage;
    stored.n_gpus = visit->stay_count;
    stored.complete = visit->phase == LATTICE__VISIT_OVER;
    return stored;
}

void lattice__visit_restore(struct lattice__probing *probing, struct lattice__visit *visit,
                            const PB(StoredCoverage) *stored)
{
    bool fits = stored && stored->n_gpus == visit->stay_count;
    bool is_complete = fits && stored->complete;
    for (size_t i = 0; i < visit->stay_count; i++) {
        struct lattice__stay *stay = &visit->stays[i];
        for (size_t j = 0; fits && j < stored->gpus[i]->n_probes; j++)
            lattice__tallies_restore(&stay->tallies, stored->gpus[i]->probes[j]);
        note_gap(stay, fits ? stored->gpus[i]->gap : NULL);
        note_gap(stay, is_complete ? NULL : "the agent was restarted");
    }
    enter(probing, visit, is_complete ? LATTICE__VISIT_OVER : LATTICE__VISIT_RUNNING);
}
