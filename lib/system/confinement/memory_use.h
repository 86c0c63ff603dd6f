/* What a job's memory cgroup has seen. Anybody may ask. */
#ifndef LATTICE_SYSTEM_CONFINEMENT_MEMORY_USE_H
#define LATTICE_SYSTEM_CONFINEMENT_MEMORY_USE_H

#include "system/confinement/confinement.h"

/* Processes that the kernel has killed for lack of memory. 0 without such a cgroup. */
uint64_t lattice__count_oom_kills(const PB(Confinement) *limits);

struct lattice__oom_story {
    char text[200];
};
/* After a kill: the limit, the peak and what to do, as the end of a sentence. */
struct lattice__oom_story lattice__explain_oom(const PB(Confinement) *limits);

#endif
