/* Steps at the leader: the calls that ask for them, and their way to the nodes. */
#ifndef LATTICE_SERVICE_SERVER_STEPS_H
#define LATTICE_SERVICE_SERVER_STEPS_H

#include "service/server/caller.h"
#include "service/server/session.h"

/* steps.c */

/* The job that the call names, if the caller is its owner. It may have ended. */
lattice_status lattice__caller_find_owned_job(const struct lattice__call *call,
                                              const struct lattice__allocation **job,
                                              lattice_error *error);

/* Goes on with a call as a handler would. `response` is lent. */
typedef lattice_status (*lattice__launched_fn)(struct lattice__call *call,
                                               const PB(LaunchResponse) *response,
                                               lattice_error *error);
/* Launches what `start` asks for, in the job that the call names. A failure aborts the call. It
 * uses the call's `userdata` and `on_abandoned` meanwhile; `launched` finds `context` in
 * `userdata`. `start` must last as long as the call. */
lattice_status lattice__terminal_launch(struct lattice__call *call, const PB(AttachStart) *start,
                                        lattice__launched_fn launched, void *context,
                                        lattice_error *error);

/* launches.c: a launch lasts from a step's start until its root has the plan. */

/* Sends out a step that has started and has not been launched. Repeating this does no harm. */
lattice_status lattice__launch_dispatch(struct lattice__server *server,
                                        const struct lattice__allocation *job,
                                        const PB(StoredStep) *step, const PB(StepSpec) *spec,
                                        lattice_error *error);
/* Has it abandoned, unless it is launched in time. */
lattice_status lattice__launch_expect(struct lattice__server *server,
                                      const struct lattice__allocation *job,
                                      const PB(StoredStep) *step, lattice_error *error);
/* For a new leader: expects those that the last one left unfinished. */
lattice_status lattice__launches_open(struct lattice__server *server, lattice_error *error);
void lattice__launches_close(struct lattice__server *server);
lattice_status lattice__launches_on_connected(struct lattice__session *session,
                                              lattice_error *error);
lattice_status lattice__launch_on_ready(struct lattice__session *session,
                                        const PB(StepReady) *ready, lattice_error *error);

/* step_reports.c */
lattice_status lattice__step_on_report(struct lattice__server *server, const char *node,
                                       const PB(StepReport) *report, lattice_error *error);

#endif
