#include "system/quorum/peer_message.h"

#include <string.h>

#include "system/net/wire.h"

enum {
    MOST_FRAME_ENTRIES = 32,
    FULL_FRAME_BYTES = 1 << 20,
};

static void write_frame(PB(RaftMessage) *wire, struct lattice__buffer *frames)
{
    PB(PeerMessage) message = PB_TO_PEER(RAFT, .raft = wire);
    lattice__grpc_write_frame(&message, frames);
}

static void write_entries(const struct raft_append_entries *append, PB(RaftMessage) wire,
                          struct lattice__buffer *frames)
{
    PB(RaftEntry) entries[MOST_FRAME_ENTRIES], *list[MOST_FRAME_ENTRIES];
    wire.version = append->version;
    wire.term = append->term;
    wire.commit_index = append->leader_commit;
    wire.entries = list;
    unsigned next = 0;
    do {
        wire.index = append->prev_log_index + next;
        wire.index_term = next ? append->entries[next - 1].term : append->prev_log_term;
        wire.n_entries = 0;
        for (size_t bytes = 0; next < append->n_entries && wire.n_entries < MOST_FRAME_ENTRIES &&
                               bytes < FULL_FRAME_BYTES;
             next++) {
            const struct raft_entry *entry = &append->entries[next];
            /* A receiver takes a configuration only at the start of a message. */
            if (entry->type == RAFT_CHANGE && wire.n_entries)
                break;
            PB(RaftEntry) *copy = list[wire.n_entries] = &entries[wire.n_entries];
            *copy = (PB(RaftEntry))PB_INIT(RAFT_ENTRY);
            copy->term = entry->term;
            copy->type = entry->type;
            copy->data = (ProtobufCBinaryData){ entry->buf.len, entry->buf.base };
            bytes += entry->buf.len;
            wire.n_entries++;
        }
        write_frame(&wire, frames);
    } while (next < append->n_entries);
}

static void write_install(const struct raft_install_snapshot *install, PB(RaftMessage) wire,
                          struct lattice__buffer *frames)
{
    struct raft_buffer configuration;
    if (raft_configuration_encode(&install->conf, &configuration) != 0) {
        frames->failed = true;
        return;
    }
    wire.version = install->version;
    wire.term = install->term;
    wire.index = install->last_index;
    wire.index_term = install->last_term;
    wire.configuration = (ProtobufCBinaryData){ configuration.len, configuration.base };
    wire.configuration_index = install->conf_index;
    write_frame(&wire, frames);
    raft_free(configuration.base);
}

void lattice__raft_message_write(const struct raft_message *message, struct lattice__buffer *frames)
{
    PB(RaftMessage) wire = PB_INIT(RAFT_MESSAGE);
    wire.type = message->type;
    switch (message->type) {
    case RAFT_APPEND_ENTRIES:
        write_entries(&message->append_entries, wire, frames);
        return;
    case RAFT_INSTALL_SNAPSHOT:
        write_install(&message->install_snapshot, wire, frames);
        return;
    case RAFT_APPEND_ENTRIES_RESULT:
        wire.version = message->append_entries_result.version;
        wire.term = message->append_entries_result.term;
        wire.rejected = message->append_entries_result.rejected;
        wire.index = message->append_entries_result.last_log_index;
        wire.features = message->append_entries_result.features;
        wire.capacity = message->append_entries_result.capacity;
        break;
    case RAFT_REQUEST_VOTE:
        wire.version = message->request_vote.version;
        wire.term = message->request_vote.term;
        wire.index = message->request_vote.last_log_index;
        wire.index_term = message->request_vote.last_log_term;
        wire.disrupt_leader = message->request_vote.disrupt_leader;
        wire.pre_vote = message->request_vote.pre_vote;
        break;
    case RAFT_REQUEST_VOTE_RESULT:
        wire.version = message->request_vote_result.version;
        wire.term = message->request_vote_result.term;
        wire.granted = message->request_vote_result.vote_granted;
        wire.pre_vote = message->request_vote_result.pre_vote;
        wire.features = message->request_vote_result.features;
        wire.capacity = message->request_vote_result.capacity;
        break;
    case RAFT_TIMEOUT_NOW:
        wire.version = message->timeout_now.version;
        wire.term = message->timeout_now.term;
        wire.index = message->timeout_now.last_log_index;
        wire.index_term = message->timeout_now.last_log_term;
        break;
    }
    write_frame(&wire, frames);
}

/* libraft expects the entries' bytes in one block. */
static bool read_entries(const PB(RaftMessage) *wire, struct raft_append_entries *append)
{
    size_t size = 0;
    for (size_t i = 0; i < wire->n_entries; i++) {
        const PB(RaftEntry) *entry = wire->entries[i];
        if (entry->type < RAFT_COMMAND || entry->type > RAFT_CHANGE || !entry->data.len ||
            entry->data.len % sizeof(uint64_t))
            return false;
        size += entry->data.len;
    }
    if (size == 0)
        return true;
    char *batch = raft_malloc(size), *at = batch;
    append->entries = batch ? raft_calloc(wire->n_entries, sizeof(*append->entries)) : NULL;
    if (!append->entries) {
        raft_free(batch);
        return false;
    }
    for (size_t i = 0; i < wire->n_entries; at += wire->entries[i++]->data.len) {
        const PB(RaftEntry) *entry = wire->entries[i];
        memcpy(at, entry->data.data, entry->data.len);
        append->entries[append->n_entries++] =
            (struct raft_entry){ entry->term, entry->type, { at, entry->data.len }, batch };
    }
    return true;
}

static bool read_install(const PB(RaftMessage) *wire, const struct lattice__buffer *snapshot,
                         struct raft_install_snapshot *install)
{
    struct raft_buffer configuration = { wire->configuration.data, wire->configuration.len };
    if (snapshot->failed || !snapshot->size || configuration.len <= sizeof(uint64_t))
        return false;
    install->data = (struct raft_buffer){ raft_malloc(snapshot->size), snapshot->size };
    if (!install->data.base || raft_configuration_decode(&configuration, &install->conf) != 0) {
        raft_free(install->data.base);
        return false;
    }
    memcpy(install->data.base, snapshot->data, snapshot->size);
    return true;
}

bool lattice__raft_message_read(const PB(RaftMessage) *wire, const struct lattice__buffer *snapshot,
                                struct raft_message *message)
{
    unsigned char version = (unsigned char)wire->version;
    unsigned short features = (unsigned short)wire->features,
                   capacity = (unsigned short)wire->capacity;
    message->type = wire->type;
    switch (wire->type) {
    case RAFT_APPEND_ENTRIES:
        message->append_entries =
            (struct raft_append_entries){ version, wire->term, wire->index, wire->index_term,
                                          wire->commit_index };
        return read_entries(wire, &message->append_entries);
    case RAFT_INSTALL_SNAPSHOT:
        message->install_snapshot =
            (struct raft_install_snapshot){ version, wire->term, wire->index, wire->index_term,
                                            .conf_index = wire->configuration_index };
        return read_install(wire, snapshot, &message->install_snapshot);
    case RAFT_APPEND_ENTRIES_RESULT:
        message->append_entries_result =
            (struct raft_append_entries_result){ version,     wire->term, wire->rejected,
                                                 wire->index, features,   capacity };
        return true;
    case RAFT_REQUEST_VOTE:
        message->request_vote =
            (struct raft_request_vote){ version,       wire->term,       message->server_id,
                                        wire->index,   wire->index_term, wire->disrupt_leader,
                                        wire->pre_vote };
        return true;
    case RAFT_REQUEST_VOTE_RESULT:
        message->request_vote_result =
            (struct raft_request_vote_result){ version,        wire->term, wire->granted,
                                               wire->pre_vote, features,   capacity };
        return true;
    case RAFT_TIMEOUT_NOW:
        message->timeout_now =
            (struct raft_timeout_now){ version, wire->term, wire->index, wire->index_term };
        return true;
    default:
        return false;
    }
}
