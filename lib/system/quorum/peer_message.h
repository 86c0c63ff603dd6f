/* libraft's messages as they travel. */
#ifndef LATTICE_SYSTEM_QUORUM_PEER_MESSAGE_H
#define LATTICE_SYSTEM_QUORUM_PEER_MESSAGE_H

#include <raft.h>

#include "core/message/message.h"

#define PB_TO_PEER(KIND, ...) \
    PB_OF_KIND(PeerMessage, peer_message, PB_KIND(PEER_MESSAGE, KIND), __VA_ARGS__)

/* Appends one frame, or several for many entries. A snapshot's data is left to the caller. */
void lattice__raft_message_write(const struct raft_message *message,
                                 struct lattice__buffer *frames);
/* False if it is malformed or memory runs out. Release it with lattice__raft_message_clear(). */
bool lattice__raft_message_read(const PB(RaftMessage) *wire, const struct lattice__buffer *snapshot,
                                struct raft_message *message);

#endif
