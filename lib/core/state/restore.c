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
        lattice__blob_unpin(reader->state.records, reader->blobs[i]);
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

static bool read_frontier(const PB(SnapshotHeader) *header, struct lattice__frontier *frontier)
{
    size_t count = 0;
    frontier->size = header->ledger_size;
    for (size_t i = 0; i < ARRAY_LENGTH(frontier->peaks); i++) {
        if ((frontier->size >> i & 1) &&
            (count == header->n_ledger_peaks ||
             !PB_COPY_BYTES(frontier->peaks[i], header->ledger_peaks[count++])))
            return false;
    }
    return count == header->n_ledger_peaks;
}

static lattice_status read_header(struct reader *reader, const PB(SnapshotHeader) *header,
                                  lattice_error *error)
{
    if (header->version > LATTICE__SNAPSHOT_VERSION)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "Run the release that wrote it.",
                             "release %s cannot read a snapshot of version %u", lattice_version(),
                             header->version);
    TRY(lattice__behaviour_check(header->behaviour_version, error));
    struct lattice__records *records = reader->state.records;
    if (!header->version || !header->limits || !read_frontier(header, &records->frontier) ||
        !PB_COPY_BYTES(records->ledger_key, header->ledger_key))
        return damaged("header", error);
    records->behaviour_version = header->behaviour_version;
    records->epoch = header->epoch;
    records->forgotten_size = header->forgotten_size;
    records->forgotten_end_ms = header->forgotten_end_ms;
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
    node->is_unseen = stored->unseen;
    node->is_awaited = stored->awaited;
    node->has_stranger = stored->has_stranger;
    reader->state.records->awaited_count += node->is_awaited;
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
    reader->blobs[reader->blob_count++] = lattice__blob_pin(blob);
    lattice__blob_release(reader->state.records, blob);
    return LATTICE_OK;
}

static struct lattice__blob *blob_numbered(const struct reader *reader, uint64_t number)
{
    return number ? reader->blobs[number - 1] : NULL;
}

static bool is_sound(const struct reader *reader, const PB(StoredAllocation) *stored)
{
    return lattice__stored_allocation_is_whole(stored) && stored->id > reader->last_id &&
           stored->id <= reader->state.records->last_id &&
           stored->script_blob <= reader->blob_count && stored->env_blob <= reader->blob_count &&
           !stored->submission->spec->raw_script.len &&
           !stored->submission->spec->inherited_env.len;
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
    struct lattice__allocation added = *allocation;
    *allocation = lattice__allocation_borrow(stored);
    allocation->link = added.link;
    allocation->submission = added.submission;
    allocation->script =
        lattice__blob_share(reader->state.records, blob_numbered(reader, stored->script_blob));
    allocation->env =
        lattice__blob_share(reader->state.records, blob_numbered(reader, stored->env_blob));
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

static lattice_status read_leaf(struct reader *reader, const PB(StoredLeaf) *stored,
                                lattice_error *error)
{
    const struct lattice__records *records = reader->state.records;
    if (stored->script_blob > reader->blob_count || stored->env_blob > reader->blob_count ||
        records->leaf_count == records->frontier.size || !stored->entry.len)
        return damaged("entry", error);
    struct lattice__leaf *leaf = lattice__leaf_new(stored->entry.data, stored->entry.len);
    if (!leaf)
        return lattice__fail_nomem(error);
    leaf->script = lattice__blob_pin(blob_numbered(reader, stored->script_blob));
    leaf->env = lattice__blob_pin(blob_numbered(reader, stored->env_blob));
    lattice__leaf_keep(&reader->state, leaf);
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
            lattice__list_is_linked(&allocation->history_link))
            return damaged("order of finished jobs", error);
        lattice__list_append(&records->finished, &allocation->history_link);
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
    case PB_KIND(SNAPSHOT_RECORD, REQUESTS):
        return as_damage(
            lattice__requests_restore(&reader->state.records->requests, record->requests, error),
            "request", error);
    case PB_KIND(SNAPSHOT_RECORD, LEAF):
        return read_leaf(reader, record->leaf, error);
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
        .state = { lattice__records_new(), .keeps_entries = state->keeps_entries },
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
