/* Jobs' scratch directories. Their parent is the agent's alone, so no user can replace one. */
#ifndef LATTICE_SYSTEM_ENCLOSURE_SCRATCH_H
#define LATTICE_SYSTEM_ENCLOSURE_SCRATCH_H

#include "core/message/message.h"

lattice_status lattice__job_scratch_make(const char *directory, const PB(Identity) *user,
                                         lattice_error *error);
/* Takes a tree of any depth and any modes. It follows no link, and enters no mount. */
void lattice__job_scratch_remove(const char *directory);

/* Renames those whose attempts are not in the spool, since their names may be needed again. False
 * if nothing is left over. */
bool lattice__job_scratch_set_aside(const char *parent, const char *spool);
/* Removes those. */
void lattice__job_scratch_sweep(const char *parent);

/* The size of the file system of a directory, or of where it would be made; 0 if it is unknown. */
uint64_t lattice__filesystem_bytes(const char *directory);
/* Whether all the disks under a directory, or under where it would be made, are NVMe. */
bool lattice__is_on_nvme(const char *directory);

#endif
