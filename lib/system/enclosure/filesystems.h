/* Makes mounts that are attached nowhere yet, and are all nosuid and nodev. One goes, and its loop
 * device with it, once no descriptor and no namespace has it.
 *
 * INVALID means that the user is at fault. `user` is NULL for a source that no user has named. */
#ifndef LATTICE_SYSTEM_ENCLOSURE_FILESYSTEMS_H
#define LATTICE_SYSTEM_ENCLOSURE_FILESYSTEMS_H

#include <sys/types.h>

#include "core/message/message.h"

lattice_status lattice__bind_open(const char *source, const PB(Identity) *user, bool is_writable,
                                  int *mount, lattice_error *error);
lattice_status lattice__squashfs_open(const char *file, const PB(Identity) *user,
                                      bool allows_users_images, int *mount, lattice_error *error);
/* It is the caller's. A `size_bytes` of 0 leaves the kernel's limit. */
lattice_status lattice__tmpfs_open(uint64_t size_bytes, int *mount, lattice_error *error);
/* An empty file system in a nameless file, whose space is reserved in `directory`. */
lattice_status lattice__ext4_open(const char *directory, uint64_t size_bytes, int *mount,
                                  lattice_error *error);

#endif
