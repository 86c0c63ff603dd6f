/* An OCI image's root directory, while its layers are applied. Nothing else may write to it. */
#ifndef LATTICE_SYSTEM_IMAGES_ROOT_H
#define LATTICE_SYSTEM_IMAGES_ROOT_H

#include <stdint.h>

#include "base/arena.h"
#include "base/map.h"
#include "system/os/file.h"

struct lattice__root {
    const char *path;
    /* Told of what is about to be written, and may refuse it. */
    lattice_status (*charge)(struct lattice__root *root, uint64_t bytes, lattice_error *error);
    struct lattice__map added; /* The paths that this layer has written, or written below. */
    struct lattice__arena arena;
};

/* root.c */

/* Where `name` is for a process inside the root: the links on its way are followed, but for the
 * last, and neither they nor ".." lead out. With `is_added` it makes the directories on the way;
 * otherwise it fails with NOT_FOUND for lack of one. */
lattice_status lattice__root_resolve(struct lattice__root *root, const char *name, bool is_added,
                                     struct lattice__path *path, lattice_error *error);
/* Removes what lower layers put at `path`, or only below it. */
void lattice__root_hide(struct lattice__root *root, const char *path, bool keeps_itself);

/* layer.c: applies a tar archive, which may be compressed. Owners, devices, pipes, extended
 * attributes and setuid bits are left out. With a umask of 022 all may read what it makes. */
lattice_status lattice__root_apply_layer(struct lattice__root *root, int fd, lattice_error *error);

#endif
