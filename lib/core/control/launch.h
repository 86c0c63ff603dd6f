/* What a node is told to run. Both borrow from the state and from `arena`, and must not be used if
 * `arena->failed` is set. */
#ifndef LATTICE_CORE_CONTROL_LAUNCH_H
#define LATTICE_CORE_CONTROL_LAUNCH_H

#include "core/state/model.h"

struct lattice__launch_site {
    const lattice_state *state;
    const char *cluster_name;
};

/* For a running allocation's first node. The caller adds the token. */
PB(Launch) lattice__launch_describe(const struct lattice__launch_site *site,
                                    struct lattice__arena *arena,
                                    const struct lattice__allocation *allocation);
ProtobufCBinaryData lattice__job_environment(const struct lattice__launch_site *site,
                                             struct lattice__arena *arena,
                                             const struct lattice__allocation *allocation);
/* What each of its nodes needs to probe around it. Lack of memory sets `arena->failed`. */
void lattice__launch_add_gpus(const lattice_state *state, struct lattice__arena *arena,
                              const struct lattice__allocation *allocation,
                              const struct lattice__node *node, PB(Launch) *launch);

#endif
