#ifndef LATTICE_CORE_SLURM_SUBMISSION_H
#define LATTICE_CORE_SLURM_SUBMISSION_H

#include "core/slurm/option.h"

DEFINE_OWNED(lattice_submission, lattice_submission_free)

/* If `settings` is not NULL, it stands in for the command line: options alone, which know their
 * file and lines, and outlive the submission. */
lattice_status lattice__submission_new(const lattice_submission_options *options,
                                       const struct lattice__words *settings,
                                       lattice_submission **out, lattice_error *error);

#endif
