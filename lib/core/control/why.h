/* Why a job waits, in words. What these give borrows from the state and from `arena`, and must not
 * be used if `arena->failed` is set. */
#ifndef LATTICE_CORE_CONTROL_WHY_H
#define LATTICE_CORE_CONTROL_WHY_H

#include "core/control/scheduling.h"

/* A job's view with the scheduler's reason, which is cheap enough for a listing. */
PB(Allocation) lattice__scheduling_view(const struct lattice__scheduling *scheduling,
                                        struct lattice__arena *arena,
                                        const struct lattice__allocation *job);
PB(Explanation) lattice__scheduling_explain(const struct lattice__scheduling *scheduling,
                                            struct lattice__arena *arena,
                                            const struct lattice__allocation *job);

#endif
