/* Writes a snapshot: a series of SnapshotRecord, each after its length in four bytes, low first. */
#include <endian.h>

#include "core/state/apply.h"

struct writer {
    struct lattice__buffer bytes;
    struct lattice__arena arena;
    struct lattice__map blob_numbers; /* From a blob's address to its number. */
};

static void clear_writer(struct writer *writer)
{
    lattice__buffer_clear(&writer->bytes);
    lattice__arena_clear(&writer->arena);
    lattice__map_clear(&writer->blob_numbers);
}
#define clear_writer_at_exit clear_writer

static void write_record(struct writer *writer, PB(SnapshotRecord) record)
{
    uint32_t size = (uint32_t)protobuf_c_message_get_packed_size(&record.base);
    lattice__buffer_append(&writer->bytes, &(uint32_t){ htole32(size) }, sizeof(size));
    uint8_t *bytes = lattice__buffer_extend(&writer->bytes, size);
    if (bytes)
        protobuf_c_message_pack(&record.base, bytes);
}

#define WRITE_RECORD(writer, KIND, ...)                              \
    write_record(writer, PB_OF_KIND(SnapshotRecord, snapshot_record, \
                                    PB_KIND(SNAPSHOT_RECORD, KIND), __VA_ARGS__))

static void write_header(struct writer *writer, const lattice_state *state)
{
    const struct lattice__records *records = state->records;
    PB(Limits) limits = lattice__state_limits(state);
    PB(SnapshotHeader) header = PB_INIT(SNAPSHOT_HEADER);
    header.version = LATTICE__SNAPSHOT_VERSION;
    header.last_id = records->last_id;
    header.last_node_number = records->last_node_number;
    header.command_count = records->command_count;
    header.limits = &limits;
    header.behaviour_version = records->behaviour_version;
    header.epoch = records->epoch;
    header.forgotten_size = records->forgotten_size;
    header.forgotten_end_ms = records->forgotten_end_ms;
    header.ledger_key = PB_BYTES_OF(records->ledger_key);
    header.ledger_size = records->frontier.size;
    ProtobufCBinaryData peaks[ARRAY_LENGTH(records->frontier.peaks)];
    header.ledger_peaks = peaks;
    for (size_t i = 0; i < ARRAY_LENGTH(peaks); i++) {
        if (records->frontier.size >> i & 1)
            peaks[header.n_ledger_peaks++] = PB_BYTES_OF(records->frontier.peaks[i]);
    }
    WRITE_RECORD(writer, HEADER, .header = &header);
}

static void write_tenant(struct writer *writer, struct lattice__tenant *tenant)
{
    PB(TenantSpec) spec = PB_INIT(TENANT_SPEC);
    spec.name = tenant->name;
    spec.has_max_nodes_case = PB_HAS(TENANT_SPEC, MAX_NODES);
    spec.max_nodes = tenant->max_nodes;
    WRITE_RECORD(writer, TENANT, .tenant = &spec);
}

static void write_node(struct writer *writer, const struct lattice__node *node)
{
    PB(StoredNode) stored = PB_INIT(STORED_NODE);
    stored.registration = node->registration;
    stored.number = node->number;
    stored.overrides = node->overrides;
    stored.liveness = node->liveness;
    stored.holds = lattice__node_holds(&writer->arena, node, &stored.n_holds);
    stored.owner = node->owner;
    stored.owner_attempt = node->owner_attempt;
    stored.unseen = node->is_unseen;
    stored.awaited = node->is_awaited;
    stored.has_stranger = node->has_stranger;
    WRITE_RECORD(writer, NODE, .node = &stored);
}

/* Writes the blob the first time that it is met. */
static uint64_t number_blob(struct writer *writer, struct lattice__blob *blob)
{
    if (!blob)
        return 0;
    uint64_t *number = lattice__map_get(&writer->blob_numbers, (uintptr_t)blob);
    if (number)
        return *number;
    number = lattice__arena_calloc(&writer->arena, 1, sizeof(*number));
    if (!number || !lattice__map_put(&writer->blob_numbers, (uintptr_t)blob, number)) {
        writer->bytes.failed = true;
        return 0;
    }
    WRITE_RECORD(writer, BLOB, .blob = { blob->size, blob->bytes });
    return *number = writer->blob_numbers.count;
}

static void write_allocation(struct writer *writer, const struct lattice__allocation *allocation)
{
    PB(StoredAllocation) stored = lattice__allocation_store(allocation);
    stored.script_blob = number_blob(writer, allocation->script);
    stored.env_blob = number_blob(writer, allocation->env);
    WRITE_RECORD(writer, ALLOCATION, .allocation = &stored);
}

static void write_leaf(struct writer *writer, struct lattice__leaf *leaf)
{
    PB(StoredLeaf) stored = PB_INIT(STORED_LEAF);
    stored.entry = (ProtobufCBinaryData){ leaf->size, leaf->entry };
    stored.script_blob = number_blob(writer, leaf->script);
    stored.env_blob = number_blob(writer, leaf->env);
    WRITE_RECORD(writer, LEAF, .leaf = &stored);
}

static void write_end(struct writer *writer, const struct lattice__records *records)
{
    PB(SnapshotEnd) end = PB_INIT(SNAPSHOT_END);
    end.finished = lattice__arena_calloc(&writer->arena, records->finished_count, sizeof(uint64_t));
    if (!end.finished)
        return;
    LIST_FOR_EACH (allocation, &records->finished, struct lattice__allocation, history_link)
        end.finished[end.n_finished++] = allocation->id;
    WRITE_RECORD(writer, END, .end = &end);
}

lattice_status lattice_state_save(const lattice_state *state, void **bytes, size_t *size,
                                  lattice_error *error)
{
    const struct lattice__records *records = state->records;
    OWNED(clear_writer) struct writer writer = { 0 };
    write_header(&writer, state);
    LIST_FOR_EACH (tenant, &records->tenants, struct lattice__tenant, link)
        write_tenant(&writer, tenant);
    LIST_FOR_EACH (node, &records->nodes, struct lattice__node, link)
        write_node(&writer, node);
    LIST_FOR_EACH (allocation, &records->allocations, struct lattice__allocation, link)
        write_allocation(&writer, allocation);
    WRITE_RECORD(&writer, REQUESTS, .requests = lattice__requests_save(&records->requests));
    LIST_FOR_EACH (leaf, &records->leaves, struct lattice__leaf, link)
        write_leaf(&writer, leaf);
    write_end(&writer, records);
    if (writer.bytes.failed || writer.arena.failed || !lattice__list_is_empty(&records->unrecorded))
        return lattice__fail_nomem(error);
    *size = writer.bytes.size;
    *bytes = MOVE(writer.bytes.data);
    return LATTICE_OK;
}
