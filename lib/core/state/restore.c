/* Reads what save.c wrote into new records, checking whatever the rest of the state relies on. */
#include <endian.h>
#include <string.h>

#include "core/state/apply.h"

struct reader {
    lattice_state state; /* Without an event callback. */
    const char *at, *end;
    struct lattice__blob **blobs;
    size_t blob_count, blob_capacity;
    uint64_t last_id;
    bool has_header, has_end;
};

static void clear_reader(struct reader *reader)
{
    for (size_t i = 0; i < reader->blob_count; i++)
        lattice__blob_release(reader->state.records, reader->blobs[i]);
    lattice_free(MOVE(reader->blobs));
    reader->blob_count = 0;
}

static lattice_status damaged(const char *what, lattice_error *error)
{
    return lattice__fail(error, LATTICE_ERR_CORRUPT, "", "the snapshot is damaged: bad %s", what);
}

/* A record that a command could not have made means damage. */
static lattice_status as_damage(lattice_status status, const char *what, lattice_error *error)
{
    return status == LATTICE_OK || status == LATTICE_ERR_NOMEM ? status : damaged(what, error);
}

static lattice_status read_header(struct reader *reader, const PB(SnapshotHeader) *header,
                                  lattice_error *error)
{
    if (header->version > LATTICE__SNAPSHOT_VERSION)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "Run the release that wrote it.",
                             "release %s cannot read a snapshot of version %u", lattice_version(),
                             header->version);
    if (!header->version || !header->limits)
        return damaged("header", error);
    struct lattice__records *records = reader->state.records;
    records->last_id = header->last_id;
    records->last_node_number = header->last_node_number;
    records->command_count = header->command_count;
    lattice__records_set_limits(records, header->limits);
    reader->has_header = true;
    return LATTICE_OK;
}

static lattice_status read_node(struct reader *reader, const PB(StoredNode) *stored,
                                lattice_error *error)
{
    if (!stored->registration || lattice__state_node(&reader->state, stored->registration->name))
        return damaged("node", error);
    struct lattice__node *node = NULL;
    TRY(as_damage(lattice__node_add(reader->state.records, stored->registration, &node, error),
                  "node", error));
    node->number = stored->number;
    node->liveness = stored->liveness;
    node->owner = stored->owner;
    node->owner_attempt = stored->owner_attempt;
    node->overrides = stored->overrides ? lattice__message_clone(stored->overrides) : NULL;
    if (stored->overrides && !node->overrides)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < stored->n_holds; i++) {
        struct lattice__hold *hold = lattice__hold_new(stored->holds[i]);
        if (!hold)
            return lattice__fail_nomem(error);
        lattice__node_put_hold(node, hold);
    }
    return LATTICE_OK;
}

static lattice_status read_blob(struct reader *reader, ProtobufCBinaryData bytes,
                                lattice_error *error)
{
    if (bytes.len == 0)
        return damaged("blob", error);
    struct lattice__blob *blob =
        RESERVE(reader->blobs, reader->blob_capacity, reader->blob_count + 1)
            ? lattice__blob_acquire(reader->state.records, bytes)
            : NULL;
    if (!blob)
        return lattice__fail_nomem(error);
    reader->blobs[reader->blob_count++] = blob;
    return LATTICE_OK;
}

static struct lattice__blob *share_blob(const struct reader *reader, uint64_t number)
{
    if (number == 0)
        return NULL;
    reader->blobs[number - 1]->references++;
    return reader->blobs[number - 1];
}

static bool is_sound(const struct reader *reader, const PB(StoredAllocation) *stored)
{
    const PB(Submission) *submission = stored->submission;
    if (!submission || !submission->spec || !submission->owner)
        return false;
    bool needs_nodes = stored->attempt || stored->state == PB_ENUM(ALLOCATION_STATE, RUNNING) ||
                       stored->cause == PB_ENUM(CAUSE, NODE_FAILURE);
    return stored->id > reader->last_id && stored->id <= reader->state.records->last_id &&
           stored->state && (!needs_nodes || stored->failed_node < stored->n_nodes) &&
           stored->script_blob <= reader->blob_count && stored->env_blob <= reader->blob_count &&
           !submission->spec->raw_script.len && !submission->spec->inherited_env.len &&
           !lattice__state_request(&reader->state, submission->owner->uid, submission->request_id);
}

static lattice_status read_allocation(struct reader *reader, const PB(StoredAllocation) *stored,
                                      lattice_error *error)
{
    if (!is_sound(reader, stored))
        return damaged("allocation", error);
    struct lattice__allocation *allocation;
    TRY(lattice__allocation_add(reader->state.records, stored->id, stored->submission, &allocation,
                                error));
    reader->last_id = stored->id;
    allocation->script = share_blob(reader, stored->script_blob);
    allocation->env = share_blob(reader, stored->env_blob);
    allocation->state = stored->state;
    allocation->is_held = stored->held;
    allocation->attempt = stored->attempt;
    allocation->submit_time_ms = stored->submit_time_ms;
    allocation->start_time_ms = stored->start_time_ms;
    allocation->end_time_ms = stored->end_time_ms;
    allocation->cause = stored->cause;
    allocation->failed_node = stored->failed_node;
    allocation->exit_code = stored->exit_code;
    allocation->signal = stored->signal;
    allocation->node_count = stored->n_nodes;
    allocation->nodes =
        stored->n_nodes ? lattice__names_copy(stored->nodes, stored->n_nodes) : NULL;
    allocation->detail = *stored->detail ? lattice__strdup(stored->detail) : NULL;
    if ((stored->n_nodes && !allocation->nodes) || (*stored->detail && !allocation->detail))
        return lattice__fail_nomem(error);
    if (lattice__allocation_has_ended(allocation)) {
        reader->state.records->finished_count++;
        return LATTICE_OK;
    }

    allocation->tenant = lattice__state_tenant(&reader->state, stored->submission->spec->tenant);
    if (!allocation->tenant)
        return damaged("tenant", error);
    allocation->tenant->live_allocations++;
    if (allocation->state == PB_ENUM(ALLOCATION_STATE, RUNNING))
        allocation->tenant->nodes_in_use += (uint32_t)allocation->node_count;
    return LATTICE_OK;
}

static lattice_status read_end(struct reader *reader, const PB(SnapshotEnd) *end,
                               lattice_error *error)
{
    struct lattice__records *records = reader->state.records;
    for (size_t i = 0; i < end->n_finished; i++) {
        struct lattice__allocation *allocation =
            lattice__state_allocation(&reader->state, end->finished[i]);
        if (!allocation || !lattice__allocation_has_ended(allocation) ||
            lattice__list_is_linked(&allocation->finished_link))
            return damaged("order of finished jobs", error);
        lattice__list_append(&records->finished, &allocation->finished_link);
    }
    if (end->n_finished != records->finished_count || reader->at != reader->end)
        return damaged("end", error);
    reader->has_end = true;
    return LATTICE_OK;
}

static lattice_status read_record(struct reader *reader, lattice_error *error)
{
    uint32_t size;
    if ((size_t)(reader->end - reader->at) < sizeof(size))
        return damaged("length", error);
    memcpy(&size, reader->at, sizeof(size));
    size = le32toh(size);
    const char *bytes = reader->at + sizeof(size);
    if ((size_t)(reader->end - bytes) < size)
        return damaged("length", error);
    reader->at = bytes + size;

    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(SnapshotRecord) *record;
    TRY(lattice__message_unpack(&arena, PB_TYPE(snapshot_record), bytes, size, &record, error));
    if (!reader->has_header)
        return record->kind_case == PB_KIND(SNAPSHOT_RECORD, HEADER)
                   ? read_header(reader, record->header, error)
                   : damaged("header", error);
    TRY(as_damage(lattice__message_check(record, error), "field", error));
    switch (record->kind_case) {
    case PB_KIND(SNAPSHOT_RECORD, TENANT):
        return as_damage(lattice__tenant_add(reader->state.records, record->tenant, error),
                         "tenant", error);
    case PB_KIND(SNAPSHOT_RECORD, NODE):
        return read_node(reader, record->node, error);
    case PB_KIND(SNAPSHOT_RECORD, BLOB):
        return read_blob(reader, record->blob, error);
    case PB_KIND(SNAPSHOT_RECORD, ALLOCATION):
        return read_allocation(reader, record->allocation, error);
    case PB_KIND(SNAPSHOT_RECORD, END):
        return read_end(reader, record->end, error);
    default:
        return damaged("record", error);
    }
}

lattice_status lattice_state_restore(lattice_state *state, const void *bytes, size_t size,
                                     lattice_error *error)
{
    struct reader reader = {
        .state.records = lattice__records_new(),
        .at = bytes,
        .end = (const char *)bytes + size,
    };
    lattice_status status = reader.state.records ? LATTICE_OK : lattice__fail_nomem(error);
    while (status == LATTICE_OK && !reader.has_end)
        status = read_record(&reader, error);
    clear_reader(&reader);
    if (status != LATTICE_OK) {
        lattice__records_free(reader.state.records);
        return status;
    }
    lattice__records_free(state->records);
    state->records = reader.state.records;
    lattice__emit(state, LATTICE_EVENT_RESTORED, 0, NULL);
    return LATTICE_OK;
}
