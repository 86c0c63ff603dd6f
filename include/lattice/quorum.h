/* Makes a state durable by committing its commands through Raft. A quorum has one member. */
#ifndef LATTICE_QUORUM_H
#define LATTICE_QUORUM_H

#include <stddef.h>
#include <stdint.h>

#include <lattice/error.h>
#include <lattice/state.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Use a handle from one thread at a time. Disk work also runs on libuv's thread pool. */
typedef struct lattice_quorum lattice_quorum;

typedef struct lattice_quorum_options {
    size_t size;           /**< Set to sizeof(lattice_quorum_options). */
    const char *directory; /**< Made if it is missing. One process at a time may use it. */
    /** A new state, which must outlive the quorum. From now on only the quorum may change it. */
    lattice_state *state;
    uint64_t snapshot_entries; /**< Log entries between snapshots; 0 selects 8,192. */
    lattice_log_fn log;
    void *log_userdata;
} lattice_quorum_options;

/** Returns once the state holds everything that was ever committed. Its events are sent again on
 *  the way, from the last snapshot on. Fails with EXISTS if the directory is in use, and with
 *  CORRUPT, UNSUPPORTED, SYSTEM, INVALID or NOMEM. @since 0.1 */
lattice_status lattice_quorum_new(const lattice_quorum_options *options, lattice_quorum **out,
                                  lattice_error *error);
/** Proposals still under way get UNAVAILABLE. Accepts NULL. @since 0.1 */
void lattice_quorum_free(lattice_quorum *quorum);

/** Called once for each proposal, in order, when it is durable and has been applied. A refusal of
 *  UNAVAILABLE means that it may or may not have been committed. The function may read the state
 *  and propose, but must not process, commit or free. */
typedef void (*lattice_verdict_fn)(const lattice_verdict *verdict, void *userdata);

/** Queues a copy of `command`; those queued together share one write to disk. `done` may be NULL.
 *  Fails, and then never calls it, with CORRUPT or UNSUPPORTED for bytes that are no command, with
 *  LIMIT while 256 MiB are waiting, and with UNAVAILABLE or NOMEM. @since 0.1 */
lattice_status lattice_quorum_propose(lattice_quorum *quorum, const lattice_command *command,
                                      lattice_verdict_fn done, void *userdata,
                                      lattice_error *error);
/** Proposes and waits. A refusal is returned as the error. `job_id` may be NULL. @since 0.1 */
lattice_status lattice_quorum_commit(lattice_quorum *quorum, const lattice_command *command,
                                     uint64_t *job_id, lattice_error *error);

/** For your event loop: call lattice_quorum_process() when this descriptor is readable, or when
 *  lattice_quorum_get_timeout_ms() has passed. @since 0.1 */
int lattice_quorum_get_fd(const lattice_quorum *quorum);
/** Ask again before each wait. -1: no timer is due. @since 0.1 */
int lattice_quorum_get_timeout_ms(const lattice_quorum *quorum);
/** Does the work that is ready, without waiting. After a failure the quorum can only be freed.
 *  @since 0.1 */
lattice_status lattice_quorum_process(lattice_quorum *quorum, lattice_error *error);

#ifdef __cplusplus
}
#endif

#endif
