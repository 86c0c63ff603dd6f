#ifndef LATTICE_SYSTEM_RUNTIME_IDENTITY_H
#define LATTICE_SYSTEM_RUNTIME_IDENTITY_H

#include <sys/types.h>

#include "core/message/message.h"

/* Changes this process's user for good. Without root, it can only be its own user. */
lattice_status lattice__become(const PB(Identity) *identity, lattice_error *error);
/* Makes a file that is that user's, in a directory that is not. */
lattice_status lattice__give_file(const char *path, const void *bytes, size_t size, mode_t mode,
                                  const PB(Identity) *owner, lattice_error *error);

#endif
