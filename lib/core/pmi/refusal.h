#ifndef LATTICE_CORE_PMI_REFUSAL_H
#define LATTICE_CORE_PMI_REFUSAL_H

#include <stdint.h>

#include <lattice/error.h>

/* Describes a request that is not supported, such as "spawn", in any version of PMI. */
lattice_status lattice__pmi_refuse(uint32_t rank, const char *command, lattice_error *error);

#endif
