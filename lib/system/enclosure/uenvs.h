/* Opens the uenvs of a Setup, and learns from them where they belong and what their views set. */
#ifndef LATTICE_SYSTEM_ENCLOSURE_UENVS_H
#define LATTICE_SYSTEM_ENCLOSURE_UENVS_H

#include "core/message/message.h"
#include "lattice/v1/enclosure.pb-c.h"

struct lattice__loose_mount {
    int fd;
    const char *target;
    bool is_sites;
};

/* Fills one of `mounts` for each, and the variables and edits of `result`. */
lattice_status lattice__uenvs_open(struct lattice__arena *arena, const PB(Setup) *setup,
                                   const PB(Identity) *user, struct lattice__loose_mount *mounts,
                                   PB(Preparation) *result, lattice_error *error);

#endif
