/* What an agent and lattice-puller share. An image's directory in the cache has:
 *     record                      its StoredImage, without which the rest is deleted
 *     content/store.squashfs      a uenv, perhaps with content/meta/env.json
 *     content/root/               or an OCI image */
#ifndef LATTICE_SYSTEM_IMAGES_PULLER_H
#define LATTICE_SYSTEM_IMAGES_PULLER_H

#include <sys/socket.h>

#include "core/images/reference.h"
#include "lattice/v1/pulling.pb-c.h"

#define LATTICE__IMAGE_CONTENT "content"
#define LATTICE__IMAGE_SQUASHFS LATTICE__IMAGE_CONTENT "/store.squashfs"
#define LATTICE__IMAGE_META LATTICE__IMAGE_CONTENT "/meta/env.json"
#define LATTICE__IMAGE_ROOT LATTICE__IMAGE_CONTENT "/root"

enum {
    LATTICE__PULLER_VERSION = 1,
    LATTICE__LARGEST_PULLER_MESSAGE = 8 << 20,
};

/* Here, so that the agent does not link the puller. */
static inline bool lattice__puller_send(int fd, const void *message)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer packed = { 0 };
    uint32_t size = (uint32_t)protobuf_c_message_get_packed_size(message);
    lattice__buffer_append(&packed, &size, sizeof(size));
    lattice__message_pack(message, &packed);
    return !packed.failed &&
           send(fd, packed.data, packed.size, MSG_NOSIGNAL) == (ssize_t)packed.size;
}

#endif
