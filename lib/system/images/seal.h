/* Tells whether a cached image still is what was pulled. These block. */
#ifndef LATTICE_SYSTEM_IMAGES_SEAL_H
#define LATTICE_SYSTEM_IMAGES_SEAL_H

#include "core/message/message.h"
#include "lattice/v1/pulling.pb-c.h"

lattice_status lattice__seal_make(struct lattice__arena *arena, const char *directory,
                                  PB(ImageSeal) **seal, lattice_error *error);
/* Reads the content only if the stamp differs, as it does after a reboot. Fails with CORRUPT. */
lattice_status lattice__seal_renew(struct lattice__arena *arena, const char *directory,
                                   PB(ImageSeal) *old, PB(ImageSeal) **seal, lattice_error *error);

#endif
