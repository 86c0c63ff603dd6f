/* Gets from the index the jobs that a call needs, and that the state has forgotten. */
#include "service/server/recall.h"

#include "core/message/field.h"

struct search {
    struct lattice__inquiry inquiry;
    lattice__recalled_fn then;
    void *context;
    size_t count;
    struct item {
        struct lattice__recollection wanted;
        const PB(StoredAllocation) *job, *task;
    } items[];
};

static lattice_status find_one(sqlite3 *index, struct lattice__inquiry *inquiry, uint64_t id,
                               const PB(StoredAllocation) **job, lattice_error *error)
{
    struct lattice__history_filter filter = { inquiry->entry_count, LATTICE__ANY_UID, .job = id,
                                              .limit = 1 };
    struct lattice__history_page found = { 0 };
    if (id)
        TRY(lattice__index_list_jobs(index, &filter, &inquiry->arena, &found, error));
    *job = found.count ? found.records[0]->allocation : NULL;
    return LATTICE_OK;
}

static lattice_status look_up(sqlite3 *index, struct lattice__inquiry *inquiry, struct item *item,
                              lattice_error *error)
{
    struct lattice__recollection *wanted = &item->wanted;
    TRY(find_one(index, inquiry, wanted->id, &item->job, error));
    uint64_t task_id = wanted->task_id;
    if (item->job && item->job->array_id == wanted->id) {
        struct lattice__indices indices;
        uint32_t offset;
        TRY(lattice__array_parse(item->job->submission->spec->task_group, LATTICE__LARGEST_ARRAY,
                                 &indices, error));
        if (wanted->index >= 0 &&
            lattice__indices_find(indices.items, indices.count, (uint32_t)wanted->index, &offset))
            task_id = wanted->id + offset;
        lattice_free(indices.items);
        if (wanted->needs_fates)
            TRY(lattice__index_count_fates(index, wanted->id, indices.count, &wanted->array_fates,
                                           error));
    }
    return find_one(index, inquiry, task_id, &item->task, error);
}

static lattice_status query(struct lattice__inquiry *inquiry, sqlite3 *index, lattice_error *error)
{
    struct search *search = (struct search *)inquiry;
    for (size_t i = 0; i < search->count; i++)
        TRY(look_up(index, inquiry, &search->items[i], error));
    return LATTICE_OK;
}

static const struct lattice__allocation *keep(struct lattice__call *call,
                                              const PB(StoredAllocation) *job)
{
    const PB(StoredAllocation) *copy = job ? lattice__message_copy(&call->arena, job) : NULL;
    if (!copy)
        return NULL;
    struct lattice__allocation kept = lattice__allocation_borrow(copy);
    return lattice__arena_memdup(&call->arena, &kept, sizeof(kept));
}

static lattice_status answer(struct lattice__inquiry *inquiry, lattice_error *error)
{
    const struct search *search = (struct search *)inquiry;
    struct lattice__call *call = inquiry->call;
    struct lattice__recalled recalled = {
        lattice__arena_calloc(&call->arena, search->count, sizeof(*recalled.items)), search->count
    };
    for (size_t i = 0; i < search->count && recalled.items; i++) {
        recalled.items[i] = search->items[i].wanted;
        recalled.items[i].job = keep(call, search->items[i].job);
        recalled.items[i].task = keep(call, search->items[i].task);
    }
    return call->arena.failed ? lattice__fail_nomem(error)
                              : search->then(call, recalled, search->context, error);
}

static bool is_forgotten(const lattice_state *state, uint64_t id)
{
    return id && id <= state->records->last_id && state->records->forgotten_size &&
           !lattice__state_allocation(state, id);
}

lattice_status lattice__recall(struct lattice__call *call, struct lattice__recalled wanted,
                               lattice__recalled_fn then, void *context, lattice_error *error)
{
    const lattice_state *state = server_of(call)->state;
    bool needs_index = false;
    for (size_t i = 0; i < wanted.count; i++) {
        struct lattice__recollection *each = &wanted.items[i];
        if (each->index >= 0)
            lattice__task_id(state, each->id, NULL, (uint32_t)each->index, &each->task_id, NULL);
        each->needs_fates &= each->index < 0 && !lattice__state_array(state, each->id);
        needs_index |= is_forgotten(state, each->id) || is_forgotten(state, each->task_id);
    }
    if (!needs_index)
        return then(call, (struct lattice__recalled){ 0 }, context, error);

    struct search *search =
        lattice__calloc(1, sizeof(*search) + wanted.count * sizeof(struct item));
    if (!search)
        return lattice__fail_nomem(error);
    *search = (struct search){ { .entry_count = state->records->forgotten_size,
                                 .lane = LATTICE__READER,
                                 .query = query,
                                 .answer = answer },
                               then,
                               context,
                               wanted.count };
    for (size_t i = 0; i < wanted.count; i++)
        search->items[i].wanted = wanted.items[i];
    return lattice__inquiry_start(server_of(call), call, &search->inquiry, error);
}

struct lattice__precursor lattice__recalled_get(const lattice_state *state,
                                                struct lattice__recalled recalled, uint64_t id)
{
    struct lattice__precursor found = { lattice__state_allocation(state, id) };
    for (size_t i = 0; i < recalled.count; i++) {
        const struct lattice__recollection *each = &recalled.items[i];
        if (!found.job && each->task && each->task->id == id)
            found.job = each->task;
        if (!found.job && each->id == id)
            found.job = each->job;
        if (each->id == id && each->needs_fates)
            found.array_fates = each->array_fates;
    }
    return found;
}

static void *field_of_request(const struct lattice__call *call, const char *name, bool *is_set)
{
    const ProtobufCFieldDescriptor *field = protobuf_c_message_descriptor_get_field_by_name(
        ((ProtobufCMessage *)call->request)->descriptor, name);
    *is_set = lattice__field_count(call->request, field);
    return field_member(call->request, field);
}

static struct lattice__recollection named_by(const struct lattice__call *call)
{
    bool has_index;
    const uint64_t *id = field_of_request(call, "id", &has_index);
    const uint32_t *index = field_of_request(call, "array_index", &has_index);
    return (struct lattice__recollection){ *id, has_index ? (int64_t)*index : -1 };
}

static lattice_status go_on_with_job(struct lattice__call *call, struct lattice__recalled recalled,
                                     void *context, lattice_error *error)
{
    const lattice_state *state = server_of(call)->state;
    struct lattice__caller *caller = context;
    struct lattice__recollection named = named_by(call);
    caller->job_id = named.id;
    if (named.index >= 0) {
        TRY(lattice__task_id(state, named.id, lattice__recalled_get(state, recalled, named.id).job,
                             (uint32_t)named.index, &caller->job_id, error));
        caller->names_task = true;
    }
    if (!lattice__state_allocation(state, caller->job_id))
        caller->ended_job = lattice__recalled_get(state, recalled, caller->job_id).job;
    return caller->with_job(call, error);
}

lattice_status lattice__recall_then(struct lattice__call *call, lattice__handler *then,
                                    lattice_error *error)
{
    struct lattice__recollection named = named_by(call);
    caller_of(call)->with_job = then;
    return lattice__recall(call, (struct lattice__recalled){ &named, 1 }, go_on_with_job,
                           caller_of(call), error);
}
