/* The public handle around a Hardware. */
#ifndef LATTICE_CORE_HARDWARE_HANDLE_H
#define LATTICE_CORE_HARDWARE_HANDLE_H

#include <lattice/hardware.h>

#include "core/hardware/hardware.h"

struct lattice_hardware {
    struct lattice__arena arena;
    const PB(Hardware) *message;
    const lattice_hardware_gpu **gpus;
    const lattice_hardware_nic **nics;
    const lattice_hardware_domain **domains;
};

/* Copies `message`. Fails with INVALID or NOMEM. */
lattice_status lattice__hardware_wrap(const PB(Hardware) *message, lattice_hardware **out,
                                      lattice_error *error);

#endif
