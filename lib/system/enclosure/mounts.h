/* Gives the calling process a mount namespace with all that a Setup asks for. */
#ifndef LATTICE_SYSTEM_ENCLOSURE_MOUNTS_H
#define LATTICE_SYSTEM_ENCLOSURE_MOUNTS_H

#include "core/message/message.h"
#include "lattice/v1/enclosure.pb-c.h"

/* Accepts NULL. */
bool lattice__setup_has_mounts(const PB(Setup) *setup);

/* For a child that then exits. The namespace is a copy of `base`, or of the node's if that is -1.
 * Without root it comes with a user namespace. INVALID means that the user is at fault. */
lattice_status lattice__mounts_make(struct lattice__arena *arena, const PB(Setup) *setup,
                                    const PB(Identity) *user, int base, PB(Preparation) *result,
                                    lattice_error *error);

#endif
