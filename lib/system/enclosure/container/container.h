/* A container is a mount namespace whose root is an image. A runtime makes it and runs the site's
 * hooks, and is then done: the job's mounts are added through descriptors, and its processes enter
 * it as they would any other namespace. So a runtime never sees a user's words or variables.
 *
 * A container is filled by a preparer, which then exits. INVALID means that the user is at fault.
 */
#ifndef LATTICE_SYSTEM_ENCLOSURE_CONTAINER_CONTAINER_H
#define LATTICE_SYSTEM_ENCLOSURE_CONTAINER_CONTAINER_H

#include "core/message/message.h"
#include "lattice/v1/enclosure.pb-c.h"

/* Lattice's own files in a container. */
#define LATTICE__CONTAINER_TOOLS "/.lattice"

struct lattice__container_mount {
    int fd; /* It is attached nowhere yet. */
    const char *target;
    bool is_optional;
};

/* Set the first three, and zero the rest. */
struct lattice__container {
    struct lattice__arena *arena;
    const PB(Container) *order;
    const PB(Identity) *user;
    int namespace;
    struct lattice__container_mount *mounts;
    size_t count, capacity;
};

/* Adds to `order` the scratch space, data and directory for output that `setup` gives a job. */
lattice_status lattice__container_share(struct lattice__arena *arena, const PB(Setup) *setup,
                                        PB(Container) *order, lattice_error *error);

/* While the caller has none of a user's mounts. */
lattice_status lattice__container_begin(struct lattice__container *container, lattice_error *error);
/* Adds `source` of the caller's namespace, which is opened with the user's rights. */
lattice_status lattice__container_add(struct lattice__container *container, const char *source,
                                      const char *target, bool is_writable, bool is_optional,
                                      lattice_error *error);
/* Adds those of its order, attaches all, and puts the image's edits before those of `result`. */
lattice_status lattice__container_finish(struct lattice__container *container,
                                         PB(Preparation) *result, lattice_error *error);

/* Takes `fd`. */
lattice_status lattice__container_keep(struct lattice__container *container, int fd,
                                       const char *target, bool is_optional, lattice_error *error);

#endif
