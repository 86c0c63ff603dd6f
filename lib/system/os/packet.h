/* Messages between a process and a program that it starts. */
#ifndef LATTICE_SYSTEM_OS_PACKET_H
#define LATTICE_SYSTEM_OS_PACKET_H

#include "core/message/message.h"

/* One message to a packet, on a SOCK_SEQPACKET socket. False leaves the cause in errno. */
bool lattice__packet_send(int fd, const void *message);
/* A clone. NULL at the end, or for anything but such a message. */
void *lattice__packet_receive(int fd, const ProtobufCMessageDescriptor *type);

/* A file in memory, for a message that may not fit a packet. -1 leaves the cause in errno. */
int lattice__message_to_file(const void *message);
/* Takes what is left to read as one message. `name` is for errors. */
lattice_status lattice__message_from_file(int fd, const char *name, size_t limit_bytes,
                                          struct lattice__arena *arena,
                                          const ProtobufCMessageDescriptor *type, void *out,
                                          lattice_error *error);

#endif
