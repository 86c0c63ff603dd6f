/* A rank's variables. They are put together from lists, in which each is ended by a NUL. The first
 * to name a variable wins, and unsets it if it has no '='. */
#ifndef LATTICE_CORE_STEP_RANK_ENV_H
#define LATTICE_CORE_STEP_RANK_ENV_H

#include "core/message/message.h"

struct lattice__rank_site {
    const PB(StepPlan) *plan;
    const PB(StepOrder) *order;
    const char *directory;    /* That the ranks start in. */
    char *const *supervisors; /* The variables that the supervisor gave, ended by NULL. */
};

/* Appends those that all ranks of the node share, the inherited ones included. */
void lattice__rank_env_add_shared(const struct lattice__rank_site *site,
                                  struct lattice__buffer *list);
/* Appends those of `rank`, which is number `local` on its node. */
void lattice__rank_env_add_own(const struct lattice__rank_site *site, uint32_t rank, uint32_t local,
                               struct lattice__buffer *list);

/* The value that `list` gives `name`; NULL if it gives none. */
const char *lattice__rank_env_find(const struct lattice__buffer *list, const char *name);
/* For execve(). It points into the lists. NULL if memory runs out, or ran out for a list. */
char **lattice__rank_env_merge(struct lattice__arena *arena, const struct lattice__buffer *own,
                               const struct lattice__buffer *shared);

/* Appends numbers as Slurm writes them: "8(x2),4". */
void lattice__counts_format(struct lattice__buffer *text, const uint32_t *counts, size_t count);

#endif
