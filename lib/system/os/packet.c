#include "system/os/packet.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/memory.h"
#include "system/os/file.h"

/* A byte goes first, since an empty packet would read as the end. */
bool lattice__packet_send(int fd, const void *message)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer packet = { 0 };
    lattice__buffer_append(&packet, "", 1);
    lattice__message_pack(message, &packet);
    errno = ENOMEM;
    return !packet.failed && send(fd, packet.data, packet.size, MSG_NOSIGNAL) > 0;
}

void *lattice__packet_receive(int fd, const ProtobufCMessageDescriptor *type)
{
    ssize_t size = recv(fd, NULL, 0, MSG_PEEK | MSG_TRUNC);
    /* A peer that left something unread is reported once, ahead of its last packets. */
    if (size < 0 && errno == ECONNRESET)
        size = recv(fd, NULL, 0, MSG_PEEK | MSG_TRUNC);
    OWNED(lattice_free) char *packet = size > 0 ? lattice__calloc((size_t)size, 1) : NULL;
    if (!packet)
        return NULL;
    ssize_t got = recv(fd, packet, (size_t)size, 0);
    if (got < 0 && errno == ECONNRESET)
        got = recv(fd, packet, (size_t)size, 0);
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    void *message;
    if (got != size || lattice__message_unpack(&arena, type, packet + 1, (size_t)size - 1, &message,
                                               NULL) != LATTICE_OK)
        return NULL;
    return lattice__message_clone(message);
}

int lattice__message_to_file(const void *message)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer packed = { 0 };
    lattice__message_pack(message, &packed);
    errno = ENOMEM;
    OWNED(close) int fd = packed.failed ? -1 : memfd_create("message", MFD_CLOEXEC);
    if (fd < 0 || pwrite(fd, packed.data, packed.size, 0) != (ssize_t)packed.size)
        return -1;
    return lattice__move_fd(&fd);
}

lattice_status lattice__message_from_file(int fd, const char *name, size_t limit_bytes,
                                          struct lattice__arena *arena,
                                          const ProtobufCMessageDescriptor *type, void *out,
                                          lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer packed = { 0 };
    TRY(lattice__read_all(fd, name, limit_bytes, &packed, error));
    return lattice__message_unpack(arena, type, packed.data, packed.size, out, error);
}
