/* Messages on the socket between an agent and a steward. */
#ifndef LATTICE_SYSTEM_CHECKPOINT_PACKET_H
#define LATTICE_SYSTEM_CHECKPOINT_PACKET_H

#include "core/message/message.h"

enum {
    LATTICE__STEWARD_VERSION = 1
};

/* False leaves the cause in errno. */
bool lattice__packet_send(int fd, const void *message);
/* A clone. NULL at the end, or for anything but such a message. */
void *lattice__packet_receive(int fd, const ProtobufCMessageDescriptor *type);

#endif
