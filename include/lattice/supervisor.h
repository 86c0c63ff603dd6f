/* The bodies of lattice-supervisor, which an agent starts, and of lattice-step. Unlike the rest of
 * the library, each of these takes over the process, which must have one thread and should exit
 * afterwards. */
#ifndef LATTICE_SUPERVISOR_H
#define LATTICE_SUPERVISOR_H

#include <lattice/error.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Runs the attempt that the agent described in `directory`, and returns once none of its
 *  processes is left and its outcome is recorded. `control_fd` is the listening socket that the
 *  agent made. @since 0.1 */
lattice_status lattice_supervisor_run(const char *directory, int control_fd, lattice_error *error);

/** Answers one request, on the socket `fd`, for a piece of a job's output. It reads the file as the
 *  job's owner. @since 0.1 */
lattice_status lattice_supervisor_read(int fd, lattice_error *error);

/** Runs one node's part of a step, from the descriptors 3 to 5 that a supervisor gave the process.
 *  Returns OK once that has ended, however its ranks fared. @since 0.1 */
lattice_status lattice_supervisor_step(lattice_error *error);

/** All that lattice-preparer does: runs a job's prologue and makes its mounts, from the descriptors
 *  3 to 7 that a supervisor gave the process. It reports any failure to that. @since 0.1 */
void lattice_supervisor_prepare(void);

/** All that lattice-steward does: looks after one attempt's checkpoints, as the job's user, for the
 *  agent at the other end of the socket `fd`. @since 0.1 */
lattice_status lattice_supervisor_steward(int fd, lattice_error *error);

/** All that lattice-logger does: one task on the record of jobs' output, for the agent or the
 *  server at the other end of the socket `fd`. @since 0.1 */
lattice_status lattice_supervisor_logger(int fd, lattice_error *error);

#ifdef __cplusplus
}
#endif

#endif
