/* Lets a root process of one thread open what a user has named with that user's rights. */
#ifndef LATTICE_SYSTEM_ENCLOSURE_RIGHTS_H
#define LATTICE_SYSTEM_ENCLOSURE_RIGHTS_H

#include <sys/types.h>

#include "core/message/message.h"

/* These do nothing for NULL, or without root. A process that cannot change its rights ends. */
void lattice__rights_borrow(const PB(Identity) *user);
/* Keeps errno. */
void lattice__rights_return(const PB(Identity) *user);

/* For a process that has just got a user namespace: gives it one user and one group. False leaves
 * the cause in errno. */
bool lattice__rights_map(uid_t inner_uid, uid_t outer_uid, gid_t inner_gid, gid_t outer_gid);

/* Like openat2(). -1 leaves the cause in errno. */
int lattice__open_as(const PB(Identity) *user, int directory, const char *path, int flags,
                     uint64_t resolve);

#endif
