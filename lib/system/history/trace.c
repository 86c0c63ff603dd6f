#include "system/history/trace.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

/* It holds for `count` jobs in a row: one, or all the tasks of an array. */
struct lattice__live_link {
    struct lattice__link is;
    uint64_t first_id;
    uint32_t count, uid;
    const uint32_t *indices; /* NULL unless they are an array. */
};

static void copy_use(struct lattice__trace *trace, const struct lattice__allocation *job)
{
    if (*job->submission->replay_gpu ||
        (trace->until_ms && lattice__job_span_start_ms(job) >= trace->until_ms))
        return;
    uint32_t at = 0;
    while (at < job->gpu_uuid_count && strcmp(job->gpu_uuids[at], trace->uuid) != 0)
        at++;
    if (at == job->gpu_uuid_count)
        return;
    uint64_t since_ms = trace->earlier.count ? trace->earlier.ends_ms[0] : trace->since_ms;
    if (trace->live_uses)
        trace->live_uses[trace->live_use_count] =
            (struct lattice__touched){ job->id,
                                       job->array_id,
                                       job->array_index,
                                       job->submission->owner->uid,
                                       PB_ENUM(TOUCH, RAN),
                                       job->attempt,
                                       .first_ms =
                                           GREATER(since_ms, lattice__job_span_start_ms(job)) };
    trace->live_use_count++;
}

static void copy_links(struct lattice__trace *trace, const struct lattice__allocation *job)
{
    const struct lattice__array *array = job->array;
    struct lattice__live_link link = { .first_id = array ? array->id : job->id,
                                       .count = array ? array->count : 1,
                                       .uid = job->submission->owner->uid };
    for (size_t at = 0; lattice__link_next(job->submission, &at, &link.is);
         trace->live_link_count++) {
        if (!trace->live_links)
            continue;
        if (array && !link.indices)
            link.indices = lattice__arena_memdup(trace->arena, array->indices,
                                                 array->count * sizeof(*array->indices));
        trace->live_links[trace->live_link_count] = link;
    }
}

/* Only counts them while there is no room. */
static void copy_all(struct lattice__trace *trace, const lattice_state *state)
{
    const struct lattice__card *card = lattice__state_card(state, trace->uuid);
    const struct lattice__array *last_array = NULL;
    trace->live_use_count = trace->live_link_count = 0;
    LIST_FOR_EACH (job, &state->records->allocations, struct lattice__allocation, link) {
        if (lattice__allocation_has_ended(job))
            continue;
        if (lattice__allocation_runs(job) &&
            !(trace->omits_unsure && lattice__card_may_have_forestalled(card, job->start_time_ms)))
            copy_use(trace, job);
        if (!job->array || job->array != last_array)
            copy_links(trace, job);
        last_array = job->array;
    }
}

void lattice__trace_copy_live(struct lattice__trace *trace, const lattice_state *state)
{
    trace->entry_count = lattice_state_get_ledger_size(state);
    copy_all(trace, state);
    trace->live_uses =
        lattice__arena_calloc(trace->arena, trace->live_use_count, sizeof(*trace->live_uses));
    trace->live_links =
        lattice__arena_calloc(trace->arena, trace->live_link_count, sizeof(*trace->live_links));
    if (trace->live_use_count || trace->live_link_count)
        copy_all(trace, state);
}

struct search {
    struct lattice__trace *trace;
    sqlite3_stmt *uses, *links;
    struct lattice__map by_id, arrays;
    struct lattice__touched **queue;
    size_t capacity;
    bool has_failed;
};

static void clear_search_at_exit(struct search *search)
{
    sqlite3_finalize(search->uses);
    sqlite3_finalize(search->links);
    lattice__map_clear(&search->by_id);
    lattice__map_clear(&search->arrays);
    lattice_free(search->queue);
}

static void add(struct search *search, struct lattice__touched touched)
{
    struct lattice__trace *trace = search->trace;
    struct lattice__touched *known = lattice__map_get(&search->by_id, touched.id);
    if (known) {
        known->attempt = GREATER(known->attempt, touched.attempt);
        if (touched.attempt)
            known->first_ms = LESSER(known->first_ms, touched.first_ms);
        return;
    }
    trace->is_truncated = trace->count == LATTICE__MOST_TRACED;
    if (trace->is_truncated)
        return;
    known = lattice__arena_memdup(trace->arena, &touched, sizeof(touched));
    if (known && RESERVE(search->queue, search->capacity, trace->count + 1) &&
        lattice__map_put(&search->by_id, touched.id, known))
        search->queue[trace->count++] = known;
    else
        search->has_failed = true;
}

static lattice_status add_rows(struct search *search, sqlite3_stmt *rows, PB(Touch) touch,
                               uint64_t via, lattice_error *error)
{
    for (bool has_row; !search->trace->is_truncated;) {
        TRY(lattice__statement_step(rows, &has_row, error));
        if (!has_row)
            break;
        add(search, (struct lattice__touched){
                        number_at(rows, 0), number_at(rows, 1), (uint32_t)number_at(rows, 2),
                        (uint32_t)number_at(rows, 3), touch, (uint32_t)number_at(rows, 4), via,
                        number_at(rows, 5) });
    }
    return LATTICE_OK;
}

static lattice_status add_uses(struct search *search, uint64_t since_ms, uint64_t until_ms,
                               lattice_error *error)
{
    const struct lattice__trace *trace = search->trace;
    lattice__statement_bind(search->uses, "tnnn", trace->uuid, since_ms,
                            until_ms ? until_ms : UINT64_MAX, trace->entry_count);
    return add_rows(search, search->uses, PB_ENUM(TOUCH, RAN), 0, error);
}

static int compare_links(const void *first, const void *second)
{
    const struct lattice__link *a = first, *b = second;
    return a->source != b->source ? (a->source > b->source) - (a->source < b->source)
                                  : (int)a->kind - (int)b->kind;
}

static void add_live(struct search *search, const struct lattice__live_link *link,
                     const struct lattice__touched *from)
{
    uint32_t offset = 0, end = link->count;
    if (link->is.kind == LATTICE__FROM_CHECKPOINT && link->is.time_ms < from->first_ms)
        return;
    if (link->is.kind == LATTICE__ON_TASK) {
        if (!lattice__indices_find(link->indices, link->count, from->array_index, &offset))
            return;
        end = offset + 1;
    }
    for (; offset < end; offset++)
        add(search,
            (struct lattice__touched){ link->first_id + offset, link->indices ? link->first_id : 0,
                                       link->indices ? link->indices[offset] : 0, link->uid,
                                       lattice__touch_by(link->is.kind), 0, from->id });
}

static lattice_status follow(struct search *search, const struct lattice__touched *from,
                             struct lattice__link link, lattice_error *error)
{
    const struct lattice__trace *trace = search->trace;
    const struct lattice__live_link *live = trace->live_links, *end = live + trace->live_link_count;
    for (const struct lattice__live_link *high = end; live < high;) {
        const struct lattice__live_link *middle = live + (high - live) / 2;
        if (compare_links(middle, &link) < 0)
            live = middle + 1;
        else
            high = middle;
    }
    for (; live < end && compare_links(live, &link) == 0; live++)
        add_live(search, live, from);
    /* For a checkpoint, the column of the task has its time. */
    bool is_resumption = link.kind == LATTICE__FROM_CHECKPOINT;
    uint64_t task = link.kind == LATTICE__ON_TASK ? from->array_index : 0;
    lattice__statement_bind(search->links, "nnnnn", link.source, (uint64_t)link.kind,
                            is_resumption ? from->first_ms : task,
                            is_resumption ? UINT64_MAX : task, trace->entry_count);
    return add_rows(search, search->links, lattice__touch_by(link.kind), from->id, error);
}

static lattice_status spread(struct search *search, struct lattice__touched *from,
                             lattice_error *error)
{
    TRY(follow(search, from, (struct lattice__link){ from->id, LATTICE__ON_JOB }, error));
    TRY(follow(search, from, (struct lattice__link){ from->id, LATTICE__BY_PARENT }, error));
    TRY(follow(search, from, (struct lattice__link){ from->id, LATTICE__FROM_CHECKPOINT }, error));
    if (!from->array_id)
        return LATTICE_OK;
    TRY(follow(search, from, (struct lattice__link){ from->array_id, LATTICE__ON_TASK }, error));
    if (lattice__map_get(&search->arrays, from->array_id))
        return LATTICE_OK;
    search->has_failed |= !lattice__map_put(&search->arrays, from->array_id, from);
    return follow(search, from, (struct lattice__link){ from->array_id, LATTICE__ON_ARRAY }, error);
}

static int by_rising_id(const void *first, const void *second)
{
    uint64_t a = (*(struct lattice__touched *const *)first)->id,
             b = (*(struct lattice__touched *const *)second)->id;
    return (a > b) - (a < b);
}

static lattice_status run(struct lattice__trace *trace, sqlite3 *index, lattice_error *error)
{
    OWNED(clear_search) struct search search = { trace };
    /* The latest first, so that it is the oldest that a trace which is cut short lacks. */
    TRY(lattice__statement_new(
        index,
        "SELECT job, array_id, array_index, uid, attempt, max(start_ms, ?2) FROM uses WHERE gpu = "
        "?1 "
        "AND end_ms >= ?2 AND start_ms < ?3 AND entry < ?4 ORDER BY end_ms DESC",
        &search.uses, error));
    TRY(lattice__statement_new(
        index,
        "SELECT job, array_id, array_index, uid, 0, 0 FROM links WHERE source = ? "
        "AND kind = ? AND task BETWEEN ? AND ? AND entry < ?",
        &search.links, error));
    qsort(trace->live_links, trace->live_link_count, sizeof(*trace->live_links), compare_links);
    for (size_t i = 0; i < trace->live_use_count; i++)
        add(&search, trace->live_uses[i]);
    TRY(add_uses(&search, trace->since_ms, trace->until_ms, error));
    for (size_t i = trace->earlier.count; i--;)
        TRY(add_uses(&search, trace->earlier.ends_ms[2 * i], trace->earlier.ends_ms[2 * i + 1],
                     error));
    for (size_t i = 0; i < trace->count && !trace->is_truncated; i++)
        TRY(spread(&search, search.queue[i], error));

    trace->found =
        lattice__arena_memdup(trace->arena, search.queue, trace->count * sizeof(*trace->found));
    if (!trace->found || search.has_failed)
        return lattice__fail_nomem(error);
    qsort(trace->found, trace->count, sizeof(*trace->found), by_rising_id);
    return LATTICE_OK;
}

/* In one transaction, since taking the file's lock costs more than a look-up. */
lattice_status lattice__trace_run(struct lattice__trace *trace, sqlite3 *index,
                                  lattice_error *error)
{
    TRY(lattice__database_run(index, "BEGIN", error));
    return lattice__database_end(index, run(trace, index, error), error);
}

lattice_status lattice__trace_read_case(const struct lattice__trace *trace, sqlite3 *index,
                                        struct lattice__case *each, lattice_error *error)
{
    struct lattice__history_filter filter = { trace->entry_count, LATTICE__ANY_UID,
                                              .job = each->touched.id, .limit = 1 };
    struct lattice__history_page page;
    TRY(lattice__index_list_jobs(index, &filter, trace->arena, &page, error));
    each->job = page.count ? page.records[0]->allocation : NULL;

    OWNED(sqlite3_finalize) sqlite3_stmt *row = NULL;
    TRY(lattice__statement_new(
        index, "SELECT max(rerun_as), max(rerun_array_id) FROM marks WHERE job = ? AND entry < ?",
        &row, error));
    lattice__statement_bind(row, "nn", each->touched.id, trace->entry_count);
    TRY(lattice__statement_step(row, NULL, error));
    each->rerun_as = number_at(row, 0);
    each->rerun_array_id = number_at(row, 1);
    return LATTICE_OK;
}
