/* Lets a user log in to a node where they have a job. pam_lattice.so is made from this. These ask
 * the jobs' supervisors, and so need neither the agent nor a server. The caller must be root. */
#ifndef LATTICE_GUEST_H
#define LATTICE_GUEST_H

#include <stdint.h>

#include <lattice/error.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Gives the newest job of the user `uid` that runs on this node and could take a guest.
 *  `spool_dir` is the agent's; NULL selects its default. Fails with DENIED if there is none.
 *  @since 0.1 */
lattice_status lattice_guest_find_job(const char *spool_dir, uint32_t uid, uint64_t *job_id,
                                      lattice_error *error);
/** The same, and moves the calling process into that job's cgroup. It and all that it starts are
 *  killed when the job ends. @since 0.1 */
lattice_status lattice_guest_join_job(const char *spool_dir, uint32_t uid, uint64_t *job_id,
                                      lattice_error *error);

#ifdef __cplusplus
}
#endif

#endif
