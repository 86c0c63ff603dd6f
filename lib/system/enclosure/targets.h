/* Attaches mounts in the caller's own mount namespace. Where a target is missing, its parent is
 * covered by a mirror: a tmpfs with a bind of each entry, and room for more. */
#ifndef LATTICE_SYSTEM_ENCLOSURE_TARGETS_H
#define LATTICE_SYSTEM_ENCLOSURE_TARGETS_H

#include <sys/types.h>

#include "core/message/message.h"

/* Set `user`, and zero the rest. */
struct lattice__targets {
    const PB(Identity) *user;
    struct lattice__mirror {
        int mount;
        dev_t device;
        bool is_of_root;
    } mirrors[64];
    size_t mirror_count;
    bool hides_files; /* A user's mount is where root's programs might look. */
};

/* Fails with INVALID if no node would take that target. */
lattice_status lattice__targets_attach(struct lattice__targets *targets, int mount,
                                       const char *target, bool is_sites, lattice_error *error);
/* Makes the mirrors read-only, since what was written there would be lost. */
lattice_status lattice__targets_seal(struct lattice__targets *targets, lattice_error *error);

#endif
