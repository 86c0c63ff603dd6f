/* Lets a root process of one thread open what a user has named with that user's rights. */
#ifndef LATTICE_SYSTEM_ENCLOSURE_RIGHTS_H
#define LATTICE_SYSTEM_ENCLOSURE_RIGHTS_H

#include "core/message/message.h"

/* These do nothing for NULL, or without root. A process that cannot change its rights ends. */
void lattice__rights_borrow(const PB(Identity) *user);
/* Keeps errno. */
void lattice__rights_return(const PB(Identity) *user);

/* Like openat2(). -1 leaves the cause in errno. */
int lattice__open_as(const PB(Identity) *user, int directory, const char *path, int flags,
                     uint64_t resolve);

#endif
