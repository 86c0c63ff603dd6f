#ifndef LATTICE_SYSTEM_HARDWARE_MACHINE_H
#define LATTICE_SYSTEM_HARDWARE_MACHINE_H

#include <stdint.h>

#include <lattice/error.h>

struct lattice__machine {
    char name[65];    /* The host name, up to its first dot. */
    char boot_id[37]; /* Changes at each boot. */
    uint64_t cpus;    /* Those that this process may run on. */
    uint64_t memory_bytes;
};

lattice_status lattice__machine_read(struct lattice__machine *machine, lattice_error *error);

#endif
