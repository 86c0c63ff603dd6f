/* A rank's variables. */
#ifndef LATTICE_CORE_STEP_RANK_ENV_H
#define LATTICE_CORE_STEP_RANK_ENV_H

#include "core/step/variables.h"

struct lattice__rank_site {
    const PB(StepPlan) *plan;
    const PB(StepOrder) *order;
    const char *directory;    /* That the ranks start in. */
    char *const *supervisors; /* The variables that the supervisor gave, ended by NULL. */
};

/* Those of `rank`, which is number `local` on its node. They outrank the shared ones. */
void lattice__rank_env_set_own(const struct lattice__rank_site *site, uint32_t rank, uint32_t local,
                               struct lattice__variables *env);
/* Those of all ranks of the node, the inherited ones included. PATH is always among them. */
void lattice__rank_env_set_shared(const struct lattice__rank_site *site,
                                  struct lattice__variables *env);

#endif
