/* A script as text, and the directives in it. */
#ifndef LATTICE_CORE_SLURM_HEADER_H
#define LATTICE_CORE_SLURM_HEADER_H

#include "core/slurm/draft.h"

/* Gives the text of a script however an editor saved it, with its lines where they were. */
lattice_status lattice__script_decode(struct lattice__arena *arena, const char *bytes, size_t size,
                                      const char **text, lattice_error *error);
/* The same text, starting with the #! line that the kernel needs. */
const char *lattice__script_make_runnable(struct lattice__arena *arena, const char *text);

/* Applies the #SBATCH lines and then the #LATTICE lines, and warns of misplaced ones. */
lattice_status lattice__apply_header(struct lattice__draft *draft, const char *text,
                                     const char *file_name, lattice_error *error);

#endif
