/* The numbers of GPUs' device files. */
#ifndef LATTICE_SYSTEM_CONFINEMENT_GPU_FILES_H
#define LATTICE_SYSTEM_CONFINEMENT_GPU_FILES_H

#include <stdint.h>

#include <lattice/error.h>

#include "base/buffer.h"

/* As a dev_t. A driver's file need not exist yet: NVIDIA's are made on first use. */
lattice_status lattice__gpu_file_number(const char *path, uint64_t *number, lattice_error *error);

/* Appends the numbers of the files that a driver has beside `path` for other GPUs or instances,
 * whether or not the node offers those. */
void lattice__gpu_file_list_kin(const char *path, struct lattice__buffer *numbers);

#endif
