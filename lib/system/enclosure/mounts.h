/* Gives the calling process a mount namespace with all that a Setup asks for. */
#ifndef LATTICE_SYSTEM_ENCLOSURE_MOUNTS_H
#define LATTICE_SYSTEM_ENCLOSURE_MOUNTS_H

#include "system/enclosure/enclosure.h"

/* For a child that then exits. The namespace is a copy of that of `base`, or of the node's.
 * Without root it comes with a user namespace. INVALID means that the user is at fault. */
lattice_status lattice__mounts_make(struct lattice__arena *arena, const PB(Setup) *setup,
                                    const PB(Identity) *user, const struct lattice__enclosure *base,
                                    PB(Preparation) *result, int *container_namespace,
                                    lattice_error *error);

#endif
