/* What the files of the state share. A command's function allocates first and changes afterwards,
 * so that a refusal or a lack of memory leaves the state as it was. */
#ifndef LATTICE_CORE_STATE_APPLY_H
#define LATTICE_CORE_STATE_APPLY_H

#include "base/error.h"
#include "base/memory.h"
#include "core/state/model.h"

struct lattice__records *lattice__records_new(void);
void lattice__records_free(struct lattice__records *records);
void lattice__records_set_limits(struct lattice__records *records, const PB(Limits) *limits);
/* Fails with UNSUPPORTED for one that this release does not have. */
lattice_status lattice__behaviour_check(uint32_t version, lattice_error *error);
void lattice__emit(const lattice_state *state, lattice_event_kind kind, uint64_t job_id,
                   const char *name);

/* NULL for no bytes, and when memory runs out. */
struct lattice__blob *lattice__blob_acquire(struct lattice__records *records,
                                            ProtobufCBinaryData bytes);
void lattice__blob_release(struct lattice__records *records, struct lattice__blob *blob);
/* These keep a blob for what is not a job. Both accept NULL. */
struct lattice__blob *lattice__blob_pin(struct lattice__blob *blob);
void lattice__blob_unpin(struct lattice__records *records, struct lattice__blob *blob);
/* Another reference to one that is there. Accepts NULL. */
struct lattice__blob *lattice__blob_share(struct lattice__records *records,
                                          struct lattice__blob *blob);

/* These return NULL when memory runs out. */
struct lattice__leaf *lattice__leaf_new(const void *entry, size_t size);
struct lattice__leaf *lattice__leaf_of_action(const PB(Command) *command);
void lattice__leaf_free(struct lattice__records *records, struct lattice__leaf *leaf);
/* Both take the leaf. The second also adds it to the tree. */
void lattice__leaf_keep(lattice_state *state, struct lattice__leaf *leaf);
void lattice__leaf_add(lattice_state *state, struct lattice__leaf *leaf);
/* The job, or an attempt of it, has ended. */
void lattice__record_later(struct lattice__records *records, struct lattice__allocation *allocation,
                           uint64_t end_time_ms);
/* Makes their entries, and forgets old jobs. False when memory runs out; it can be called again. */
bool lattice__record_jobs(lattice_state *state);
bool lattice__stored_allocation_is_whole(const PB(StoredAllocation) *stored);

lattice_status lattice__apply_found(lattice_state *state, const PB(Found) *found, uint64_t time_ms,
                                    lattice_error *error);
/* What became of a running job after the backup is unknown. Accepts NULL. */
void lattice__job_give_up(lattice_state *state, struct lattice__allocation *job);
void lattice__node_stop_awaiting(struct lattice__records *records, struct lattice__node *node);
/* For a node's first report after a restore. It may take `*node_list`, a list of the node alone. */
void lattice__node_see_again(lattice_state *state, struct lattice__node *node,
                             const PB(Register) *registration, char ***node_list, uint64_t time_ms);
void lattice__stranger_stop_everywhere(lattice_state *state, uint64_t id);

lattice_status lattice__tenant_add(struct lattice__records *records, const PB(TenantSpec) *spec,
                                   lattice_error *error);
lattice_status lattice__apply_create_tenant(lattice_state *state, const PB(TenantSpec) *spec,
                                            lattice_error *error);
lattice_status lattice__apply_update_tenant(lattice_state *state, const PB(TenantSpec) *spec,
                                            lattice_error *error);
lattice_status lattice__apply_delete_tenant(lattice_state *state, const char *name,
                                            lattice_error *error);

lattice_status lattice__node_add(struct lattice__records *records, const PB(Register) *registration,
                                 struct lattice__node **out, lattice_error *error);
void lattice__node_free(struct lattice__records *records, struct lattice__node *node);
void lattice__node_disown(struct lattice__node *node);
lattice_status lattice__apply_register(lattice_state *state, const PB(Register) *registration,
                                       uint64_t time_ms, lattice_error *error);
lattice_status lattice__apply_liveness(lattice_state *state, const PB(Liveness) *liveness,
                                       uint64_t time_ms, lattice_error *error);
lattice_status lattice__apply_override(lattice_state *state, const PB(Override) *override,
                                       lattice_error *error);
lattice_status lattice__apply_remove_nodes(lattice_state *state, const PB(NodeNames) *names,
                                           lattice_error *error);
/* Fails if any is unknown. */
lattice_status lattice__check_nodes_exist(const lattice_state *state, char *const *names,
                                          size_t count, lattice_error *error);

/* NULL when memory runs out. */
struct lattice__hold *lattice__hold_new(const PB(Hold) *hold);
void lattice__hold_free(struct lattice__hold *hold);
/* Takes `hold`, in place of any of the same owner and kind. */
void lattice__node_put_hold(struct lattice__node *node, struct lattice__hold *hold);
lattice_status lattice__apply_add_hold(lattice_state *state, const PB(HoldChange) *change,
                                       uint64_t time_ms, lattice_error *error);
lattice_status lattice__apply_lift_hold(lattice_state *state, const PB(HoldChange) *change,
                                        lattice_error *error);

/* Adds a Pending allocation with this id, which belongs to no tenant yet. */
lattice_status lattice__allocation_add(struct lattice__records *records, uint64_t id,
                                       const PB(Submission) *submission,
                                       struct lattice__allocation **out, lattice_error *error);
void lattice__allocation_free(struct lattice__records *records,
                              struct lattice__allocation *allocation);
void lattice__allocation_end(lattice_state *state, struct lattice__allocation *allocation,
                             PB(AllocationState) final_state, uint64_t time_ms);
lattice_status lattice__apply_submit(lattice_state *state, const PB(Submission) *submission,
                                     uint64_t time_ms, uint64_t *id, lattice_error *error);
lattice_status lattice__apply_release(lattice_state *state, uint64_t id, lattice_error *error);
lattice_status lattice__apply_cancel(lattice_state *state, const PB(Cancel) *cancel,
                                     uint64_t time_ms, lattice_error *error);

/* One block, ended by NULL; NULL when memory runs out. */
char **lattice__names_copy(char *const *names, size_t count);
lattice_status lattice__apply_start(lattice_state *state, const PB(Start) *start, uint64_t time_ms,
                                    lattice_error *error);
lattice_status lattice__apply_finish(lattice_state *state, const PB(Finish) *finish,
                                     uint64_t time_ms, lattice_error *error);
/* Has the attempt on the node stopped, if there is one, as a failure of that node. */
void lattice__attempt_evict(lattice_state *state, const struct lattice__node *node);
/* The same for a node that will never report on it. */
void lattice__attempt_lose(lattice_state *state, const struct lattice__node *node,
                           uint64_t time_ms);

#endif
