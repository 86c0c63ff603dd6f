/* An allocation from its submission to its being forgotten. attempt.c has its runs. */
#include <inttypes.h>

#include "core/message/json.h"
#include "core/state/apply.h"

struct lattice__allocation *lattice__state_allocation(const lattice_state *state, uint64_t id)
{
    return lattice__map_get(&state->records->allocations_by_id, id);
}

lattice_status lattice__state_find_allocation(const lattice_state *state, uint64_t id,
                                              struct lattice__allocation **allocation,
                                              lattice_error *error)
{
    *allocation = lattice__state_allocation(state, id);
    if (*allocation)
        return LATTICE_OK;
    if (id > 0 && id <= state->records->last_id && state->records->forgotten_size)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "Look for it in the ledger.",
                             "job %" PRIu64 " is not among the live and the recent ones", id);
    return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "`lattice status` lists your jobs.",
                         "there is no job %" PRIu64, id);
}

void lattice__allocation_free(struct lattice__records *records,
                              struct lattice__allocation *allocation)
{
    if (lattice__list_is_linked(&allocation->link)) {
        records->stored_bytes -= protobuf_c_message_get_packed_size(&allocation->submission->base);
        lattice__map_remove(&records->allocations_by_id, allocation->id);
    }
    lattice__list_remove(&allocation->link);
    lattice__list_remove(&allocation->history_link);
    lattice__blob_release(records, allocation->script);
    lattice__blob_release(records, allocation->env);
    lattice__message_free(allocation->submission);
    lattice_free(allocation->nodes);
    lattice_free(allocation->detail);
    lattice_free(allocation);
}

static bool copy_submission(struct lattice__records *records, const PB(Submission) *submission,
                            struct lattice__allocation *allocation)
{
    PB(AllocationSpec) spec = *submission->spec;
    PB(Submission) slim = *submission;
    slim.spec = &spec;
    spec.raw_script.len = spec.inherited_env.len = 0;
    allocation->submission = lattice__message_clone(&slim);
    allocation->script = lattice__blob_acquire(records, submission->spec->raw_script);
    allocation->env = lattice__blob_acquire(records, submission->spec->inherited_env);
    return allocation->submission && (allocation->script || !submission->spec->raw_script.len) &&
           (allocation->env || !submission->spec->inherited_env.len);
}

lattice_status lattice__allocation_add(struct lattice__records *records, uint64_t id,
                                       const PB(Submission) *submission,
                                       struct lattice__allocation **out, lattice_error *error)
{
    struct lattice__allocation *allocation = lattice__calloc(1, sizeof(*allocation));
    if (!allocation)
        return lattice__fail_nomem(error);
    if (!copy_submission(records, submission, allocation) ||
        !lattice__map_reserve(&records->allocations_by_id, 1)) {
        lattice__allocation_free(records, allocation);
        return lattice__fail_nomem(error);
    }
    records->stored_bytes += protobuf_c_message_get_packed_size(&allocation->submission->base);
    allocation->id = id;
    allocation->state = PB_ENUM(ALLOCATION_STATE, PENDING);
    allocation->exit_code = LATTICE__NO_EXIT_CODE;
    lattice__list_append(&records->allocations, &allocation->link);
    lattice__map_put(&records->allocations_by_id, id, allocation);
    *out = allocation;
    return LATTICE_OK;
}

static lattice_status check_room(const struct lattice__records *records,
                                 const struct lattice__tenant *tenant,
                                 const PB(AllocationSpec) *spec, lattice_error *error)
{
    uint32_t nodes = lattice__spec_resources(spec)->nodes;
    if (tenant->max_nodes && nodes > tenant->max_nodes)
        return lattice__fail(error, LATTICE_ERR_LIMIT,
                             "Ask for fewer nodes, or ask an admin for a larger quota.",
                             "the job needs %u nodes, and tenant \"%s\" has a quota of %u", nodes,
                             tenant->name, tenant->max_nodes);
    if (records->allocations_by_id.count - records->finished_count >= records->live_limit)
        return lattice__fail(error, LATTICE_ERR_LIMIT,
                             "Submit it when some have ended, or raise limits.live_allocations.",
                             "the cluster is at its limit of %" PRIu64 " pending and running jobs",
                             records->live_limit);
    if (records->stored_bytes + protobuf_c_message_get_packed_size(&spec->base) >
        records->stored_limit_bytes)
        return lattice__fail(
            error, LATTICE_ERR_LIMIT, "Submit it when some have ended, or raise limits.stored.",
            "the jobs' scripts and environments would pass the limit of %" PRIu64 " bytes",
            records->stored_limit_bytes);
    return LATTICE_OK;
}

lattice_status lattice__apply_submit(lattice_state *state, const PB(Submission) *submission,
                                     uint64_t time_ms, uint64_t *id, lattice_error *error)
{
    PB(AllocationSpec) *spec = submission->spec;
    if (!spec || !submission->owner)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give its spec and its owner.",
                             "the submission is incomplete");
    spec->tenant = lattice__spec_tenant(state, spec);
    struct lattice__tenant *tenant;
    struct lattice__allocation *allocation;
    TRY(lattice__state_find_tenant(state, spec->tenant, &tenant, error));
    TRY(check_room(state->records, tenant, spec, error));
    TRY(lattice__allocation_add(state->records, state->records->last_id + 1, submission,
                                &allocation, error));

    *id = ++state->records->last_id;
    allocation->submit_time_ms = time_ms;
    allocation->is_held = spec->hold;
    allocation->tenant = tenant;
    tenant->live_allocations++;
    lattice__emit(state, LATTICE_EVENT_JOB_SUBMITTED, *id, NULL);
    return LATTICE_OK;
}

void lattice__allocation_end(lattice_state *state, struct lattice__allocation *allocation,
                             PB(AllocationState) final_state, uint64_t time_ms)
{
    struct lattice__records *records = state->records;
    allocation->state = final_state;
    allocation->is_held = false;
    allocation->tenant->live_allocations--;
    allocation->tenant = NULL;
    lattice__record_later(records, allocation, time_ms);
    records->finished_count++;
    lattice__emit(state, LATTICE_EVENT_JOB_ENDED, allocation->id, NULL);
}

static lattice_status refuse_ended(const struct lattice__allocation *allocation,
                                   lattice_error *error)
{
    return lattice__fail(error, LATTICE_ERR_STATE, "Submit it again to run it again.",
                         "job %" PRIu64 " has already ended as %s", allocation->id,
                         lattice__enum_name(PB_TYPE(allocation_state), allocation->state).text);
}

lattice_status lattice__apply_release(lattice_state *state, uint64_t id, lattice_error *error)
{
    struct lattice__allocation *allocation;
    TRY(lattice__state_find_allocation(state, id, &allocation, error));
    if (lattice__allocation_has_ended(allocation))
        return refuse_ended(allocation, error);
    if (allocation->is_held) {
        allocation->is_held = false;
        lattice__emit(state, LATTICE_EVENT_JOB_RELEASED, id, NULL);
    }
    return LATTICE_OK;
}

lattice_status lattice__apply_cancel(lattice_state *state, const PB(Cancel) *cancel,
                                     uint64_t time_ms, lattice_error *error)
{
    struct lattice__allocation *allocation;
    TRY(lattice__state_find_allocation(state, cancel->id, &allocation, error));
    if (allocation->cause == PB_ENUM(CAUSE, CANCELLED))
        return LATTICE_OK;
    if (lattice__allocation_has_ended(allocation))
        return refuse_ended(allocation, error);
    char *user = lattice__strdup(cancel->user);
    if (!user)
        return lattice__fail_nomem(error);

    if (allocation->cause == PB_ENUM(CAUSE, OUTCOME_LOST))
        lattice__stranger_stop_everywhere(state, allocation->id);
    lattice_free(allocation->detail);
    allocation->detail = user;
    allocation->cause = PB_ENUM(CAUSE, CANCELLED);
    if (allocation->state == PB_ENUM(ALLOCATION_STATE, RUNNING))
        lattice__emit(state, LATTICE_EVENT_JOB_STOPPING, allocation->id, NULL);
    else
        lattice__allocation_end(state, allocation, PB_ENUM(ALLOCATION_STATE, CANCELLED), time_ms);
    return LATTICE_OK;
}
