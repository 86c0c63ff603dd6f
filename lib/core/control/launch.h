/* What a node is told to run. All of it borrows from the state and from `arena`, and must not be
 * used if `arena->failed` is set. */
#ifndef LATTICE_CORE_CONTROL_LAUNCH_H
#define LATTICE_CORE_CONTROL_LAUNCH_H

#include "core/control/layout.h"
#include "core/state/model.h"

enum {
    LATTICE__DEFAULT_UMASK = 022
};

struct lattice__launch_site {
    const lattice_state *state;
    const char *cluster_name;
};

/* launch.c: for a node of a running allocation. The caller adds the token. */
PB(Launch) lattice__launch_describe(const struct lattice__launch_site *site,
                                    struct lattice__arena *arena,
                                    const struct lattice__allocation *allocation,
                                    const struct lattice__node *node);

/* environment.c */

struct lattice__gpu_list {
    uint32_t *indices;
    size_t count;
};
/* `node` may be NULL. */
struct lattice__gpu_list lattice__job_gpus(const struct lattice__node *node,
                                           const struct lattice__allocation *job);
/* As CUDA_VISIBLE_DEVICES names it. */
char *lattice__gpu_device(struct lattice__arena *arena, const PB(NodeAttributes) *node,
                          uint32_t index);

/* Of its script, on the node at that index. */
ProtobufCBinaryData lattice__job_environment(const struct lattice__launch_site *site,
                                             struct lattice__arena *arena,
                                             const struct lattice__allocation *allocation,
                                             size_t node);
/* What all ranks of a step have, and what those on one of the allocation's nodes have besides. */
ProtobufCBinaryData lattice__plan_environment(const struct lattice__launch_site *site,
                                              struct lattice__arena *arena,
                                              const struct lattice__allocation *allocation,
                                              const PB(StepSpec) *spec);
ProtobufCBinaryData lattice__node_environment(const lattice_state *state,
                                              struct lattice__arena *arena,
                                              const struct lattice__allocation *allocation,
                                              size_t node, struct lattice__gpu_list step_gpus);
PB(Environment) lattice__shell_environment(const struct lattice__launch_site *site,
                                           struct lattice__arena *arena,
                                           const struct lattice__allocation *allocation);

/* step_plan.c */

/* Checks what a caller asks for, and gives it all that it takes from the job, but for variables and
 * its layout. It then borrows nothing from the state. `*warning` is set if there is one. */
lattice_status lattice__step_admit(struct lattice__arena *arena,
                                   const struct lattice__allocation *job, PB(StepSpec) *spec,
                                   char **warning, lattice_error *error);
/* Lays out an admitted step beside the job's, and beside those that are proposed for it. */
lattice_status lattice__step_lay_out(const lattice_state *state, struct lattice__arena *arena,
                                     const struct lattice__allocation *job,
                                     const PB(StepSpec) *spec, PB(StoredStep) *const *proposed,
                                     size_t proposed_count, struct lattice__layout *layout,
                                     lattice_error *error);
/* Fills all but the plan's id and nodes, and borrows nothing. */
lattice_status lattice__step_plan(const struct lattice__launch_site *site,
                                  struct lattice__arena *arena,
                                  const struct lattice__allocation *job, const PB(StoredStep) *step,
                                  const PB(StepSpec) *spec, PB(StepPlan) *plan,
                                  lattice_error *error);
/* For the node at `place` in a running step, without its id and key. `first_gpu` is where that
 * node's begin in `step->gpus`. */
PB(StepOrder) lattice__step_order(const lattice_state *state, struct lattice__arena *arena,
                                  const struct lattice__allocation *job, const PB(StoredStep) *step,
                                  uint32_t place, size_t first_gpu);

#endif
