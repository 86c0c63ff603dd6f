/* The state's records as the API shows them. A view borrows from the state and from `arena`, and
 * must not be used if `arena->failed` is set. */
#ifndef LATTICE_CORE_STATE_VIEW_H
#define LATTICE_CORE_STATE_VIEW_H

#include "core/state/model.h"

#define LATTICE__PRIVATE_DOMAIN_FORMAT "alloc-%" PRIu64

PB(Allocation) lattice__allocation_view(struct lattice__arena *arena,
                                        const struct lattice__allocation *allocation);
void lattice__view_add_steps(struct lattice__arena *arena, const struct lattice__allocation *job,
                             PB(Allocation) *view);
/* workload_view.c. The first gives Staging and Checkpointing too. */
PB(AllocationState) lattice__job_shown_state(const struct lattice__allocation *job);
void lattice__view_add_workload(struct lattice__arena *arena, const struct lattice__allocation *job,
                                PB(Allocation) *view);
/* False, with the view as it was, unless the job waits for its data or for a network domain. */
bool lattice__view_explain_wait(struct lattice__arena *arena, const struct lattice__allocation *job,
                                PB(Allocation) *view);

/* NULL if the job has no mark. */
PB(RecallMark) *lattice__mark_view(struct lattice__arena *arena, const lattice_state *state,
                                   uint64_t id);
/* Such as "ran on GPU n1:0". */
char *lattice__touch_describe(struct lattice__arena *arena, const char *gpu, PB(Touch) touch,
                              uint64_t via);
PB(Node) lattice__node_view(struct lattice__arena *arena, const lattice_state *state,
                            const struct lattice__node *node);
PB(Dag) lattice__dag_view(struct lattice__arena *arena, const lattice_state *state,
                          const struct lattice__dag *dag);
/* Without its allocations. */
PB(Dag) lattice__dag_summary(const struct lattice__dag *dag);

/* policy_view.c. Shares of use are the scheduler's to add. */
PB(Tenant) lattice__tenant_view(const lattice_state *state, const struct lattice__tenant *tenant,
                                uint64_t now_ms);
PB(User) lattice__user_view(struct lattice__arena *arena, const struct lattice__tenant *tenant,
                            const char *name);
PB(VCluster) lattice__vcluster_view(struct lattice__arena *arena, const lattice_state *state,
                                    const struct lattice__vcluster *vcluster);

/* Whose jobs run on it, or NULL. */
const struct lattice__vcluster *lattice__node_vcluster(const lattice_state *state,
                                                       const struct lattice__node *node);
PB(NodeState) lattice__node_state(const struct lattice__node *node);
/* Where a job's stdout or stderr goes, as an absolute path. NULL when memory runs out. */
char *lattice__output_path(struct lattice__arena *arena,
                           const struct lattice__allocation *allocation, bool is_stderr);

#endif
