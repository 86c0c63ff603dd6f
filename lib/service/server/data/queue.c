/* Whose data is fetched next, and when the copies are swept. */
#include <string.h>

#include "service/server/data/data.h"

enum {
    LONGEST_NAP_MS = 60000,
    STALL_MS = 30 * 60000,
    LEAST_SWEEP_PERIOD_MS = 1000,
    MOST_SWEEP_PERIOD_MS = 3600000,
    REST_FACTOR = 20, /* Ranking looks at every job, so it gets only this part of the loop. */
};

struct candidate {
    struct lattice__data_errand *errand; /* NULL once it is dealt with. */
    const struct lattice__allocation *job;
    size_t rank;
};

void lattice__data_wake(struct lattice__leader_data *data, uint64_t due_ms)
{
    uint64_t now_ms = lattice__monotonic_ms();
    due_ms = GREATER(GREATER(due_ms, now_ms), data->rest_until_ms);
    if (data->due_ms && data->due_ms <= due_ms)
        return;
    data->due_ms = due_ms;
    lattice__timer_start(data->timer, due_ms - now_ms);
}

/* NULL after the last. */
static const char *source_of(const struct lattice__data_errand *errand,
                             const struct lattice__allocation *job, size_t index)
{
    if (errand->order)
        return index < errand->order->n_sources ? errand->order->sources[index] : NULL;
    const PB(DataNeeds) *needs = job ? job->submission->spec->data : NULL;
    for (size_t i = 0; needs && i < needs->n_mounts; i++) {
        if (lattice__mount_is_staged(needs->mounts[i]) && !index--)
            return needs->mounts[i]->source;
    }
    return NULL;
}

/* It would only take up a turn, waiting for the other's lock. */
static bool is_being_fetched(const struct candidate *candidate)
{
    FOR_EACH_RUNNING_ERRAND (other, candidate->errand->data) {
        if (!other->is_transfer || other->uid != candidate->errand->uid)
            continue;
        const struct lattice__allocation *job =
            other->holder ? lattice__data_job_find(other) : NULL;
        const char *theirs, *ours;
        for (size_t i = 0; (theirs = source_of(other, job, i)); i++) {
            for (size_t j = 0; (ours = source_of(candidate->errand, candidate->job, j)); j++) {
                if (strcmp(theirs, ours) == 0)
                    return true;
            }
        }
    }
    return false;
}

static size_t count_running(const struct lattice__leader_data *data, bool transfers,
                            const struct lattice__data_errand *of_its_user)
{
    size_t count = 0;
    FOR_EACH_RUNNING_ERRAND (errand, data) {
        bool stages = errand->holder || errand->order->task == PB_ENUM(STAGE_TASK, STAGE);
        count += stages && errand->is_transfer == transfers &&
                 (!of_its_user || errand->uid == of_its_user->uid);
    }
    return count;
}

/* Ranks that would be fetched side by side count as equal, and then the smaller goes first. */
static bool goes_before(const struct candidate *a, const struct candidate *b, bool transfers)
{
    const struct lattice__leader_data *data = a->errand->data;
    uint64_t keys[2][4];
    for (int i = 0; i < 2; i++) {
        const struct candidate *each = i ? b : a;
        keys[i][0] = each->job && each->job->is_held;
        keys[i][1] = count_running(data, transfers, each->errand);
        keys[i][2] = each->rank / GREATER(data->server->config.staging_transfers, 2);
        keys[i][3] = each->errand->is_measured ? each->errand->left_bytes : 0;
    }
    size_t at = 0;
    while (at < ARRAY_LENGTH(keys[0]) - 1 && keys[0][at] == keys[1][at])
        at++;
    return keys[0][at] < keys[1][at];
}

static void start(const struct candidate *candidate, bool transfers)
{
    struct lattice__data_errand *errand = candidate->errand;
    struct lattice__server *server = errand->data->server;
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(StageOrder) order = candidate->job
                               ? lattice__data_job_order(server->state, &arena, candidate->job,
                                                         PB_ENUM(STAGE_TASK, STAGE))
                               : *errand->order;
    order.only_measures = !transfers;
    struct lattice__mover *mover =
        lattice__mover_pick(errand->data, lattice__order_needs_s3(&order));
    if (mover && !arena.failed)
        lattice__data_errand_start(errand, mover, order);
}

static void fill_turns(struct lattice__leader_data *data, struct candidate *candidates,
                       size_t count, bool transfers)
{
    while (count_running(data, transfers, NULL) < data->server->config.staging_transfers) {
        struct candidate *best = NULL;
        for (struct candidate *each = candidates; each < candidates + count; each++) {
            if (each->errand && (transfers || !each->errand->is_measured) &&
                (!best || goes_before(each, best, transfers)) && !is_being_fetched(each))
                best = each;
        }
        if (!best)
            return;
        start(best, transfers);
        best->errand = NULL;
    }
}

/* `has_mover` is by whether one needs S3. */
static bool can_be_moved(const struct candidate *candidate, const bool has_mover[2])
{
    bool needs_s3 = false;
    const char *source;
    for (size_t i = 0; (source = source_of(candidate->errand, candidate->job, i)); i++)
        needs_s3 |= *source != '/';
    if (!has_mover[needs_s3] && candidate->job)
        lattice__data_job_explain(candidate->errand, lattice__mover_lack(needs_s3));
    return has_mover[needs_s3];
}

static bool is_ready(struct lattice__data_errand *errand, uint64_t now_ms)
{
    if (errand->mover || (errand->holder && !lattice__data_job_is_due(errand)))
        return false;
    if (errand->retry_ms > now_ms)
        lattice__data_wake(errand->data, errand->retry_ms);
    return errand->retry_ms <= now_ms;
}

static void start_next(struct lattice__leader_data *data, uint64_t now_ms)
{
    bool has_jobs = false;
    FOR_EACH_DATA_ERRAND (errand, &data->jobs)
        has_jobs |= is_ready(errand, now_ms);
    OWNED(lattice_free) uint64_t *ids = NULL;
    size_t ranked = 0, count = 0;
    if (has_jobs)
        lattice__scheduling_list_staging(&data->server->scheduling, &ids, &ranked, NULL);
    OWNED(lattice_free)
    struct candidate *candidates =
        lattice__calloc(ranked + lattice__count_items(&data->calls), sizeof(*candidates));
    if (!candidates)
        return;
    const bool has_mover[] = { lattice__mover_pick(data, false), lattice__mover_pick(data, true) };
    for (size_t i = 0; i < ranked; i++) {
        const struct lattice__allocation *job =
            lattice__state_allocation(data->server->state, ids[i]);
        struct lattice__data_errand *errand =
            lattice__map_get(&data->jobs_by_holder, lattice__job_holder(job));
        if (errand && is_ready(errand, now_ms)) {
            candidates[count] = (struct candidate){ errand, job, count };
            count += can_be_moved(&candidates[count], has_mover);
        }
    }
    FOR_EACH_DATA_ERRAND (errand, &data->calls) {
        if (is_ready(errand, now_ms)) {
            candidates[count] = (struct candidate){ errand, NULL, count };
            count += can_be_moved(&candidates[count], has_mover);
        }
    }
    fill_turns(data, candidates, count, true);
    /* So that data which is there already does not wait behind large transfers. */
    fill_turns(data, candidates, count, false);
}

static void sweep_if_due(struct lattice__leader_data *data, uint64_t now_ms)
{
    uint64_t retention_ms = data->server->state->records->config.data.retention_ms;
    uint64_t due_ms = data->swept_ms + GREATER(LESSER(retention_ms / 2, MOST_SWEEP_PERIOD_MS),
                                               LEAST_SWEEP_PERIOD_MS);
    if (now_ms < due_ms) {
        lattice__data_wake(data, due_ms);
        return;
    }
    struct lattice__mover *mover = data->sweep.mover ? NULL : lattice__mover_pick(data, false);
    if (mover && lattice__data_errand_start(&data->sweep, mover, *data->sweep.order))
        data->swept_ms = now_ms;
}

static void stop_stalled(struct lattice__leader_data *data, uint64_t now_ms)
{
    FOR_EACH_RUNNING_ERRAND (errand, data) {
        if (errand == &data->sweep || errand->moved_ms + STALL_MS > now_ms)
            continue;
        PB(StageReport) report = PB_INIT(STAGE_REPORT);
        report.is_last = true;
        report.status = (char *)lattice_status_name(LATTICE_ERR_TIMEOUT);
        report.message = "nothing has moved for half an hour";
        report.hint = "Check the source and the staging directory.";
        lattice__data_errand_stop(errand);
        errand->on_report(errand, &report);
    }
}

void lattice__data_step(void *userdata)
{
    struct lattice__leader_data *data = userdata;
    uint64_t now_ms = lattice__monotonic_ms();
    data->due_ms = 0;
    FOR_EACH_DATA_ERRAND (errand, &data->jobs) {
        if (!lattice__data_job_find(errand))
            lattice__data_job_free(errand);
    }
    stop_stalled(data, now_ms);
    start_next(data, now_ms);
    lattice__data_share_bandwidth(data);
    sweep_if_due(data, now_ms);
    uint64_t end_ms = lattice__monotonic_ms();
    data->rest_until_ms = end_ms + LESSER((end_ms - now_ms + 1) * REST_FACTOR, 2000);
    lattice__data_wake(data, end_ms + LONGEST_NAP_MS);
}
