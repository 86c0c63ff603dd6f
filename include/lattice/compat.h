/* Where Lattice's stand-ins for Slurm's commands are. */
#ifndef LATTICE_COMPAT_H
#define LATTICE_COMPAT_H

#include <lattice/error.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Gives the directory that holds sbatch, srun and the rest, for lattice_free(). `program_dir`
 * holds Lattice's other programs; NULL selects that of the running one. Fails with NOT_FOUND.
 *  @since 0.1 */
lattice_status lattice_compat_dup_directory(const char *program_dir, char **directory,
                                            lattice_error *error);

#ifdef __cplusplus
}
#endif

#endif
