/* For an application that writes checkpoints as a job. It needs only libc, works under any of the
 * job's protocols, and is inert outside a job. */
#ifndef LATTICE_CHECKPOINT_H
#define LATTICE_CHECKPOINT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <lattice/error.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Use a handle from one thread at a time; handles share nothing. */
typedef struct lattice_checkpoint lattice_checkpoint;

typedef struct lattice_checkpoint_options {
    size_t size; /**< Set to sizeof(lattice_checkpoint_options). */
    /** For the processes of one step that write each checkpoint together, on any nodes. It is whole
     *  once all of them are done, so each must begin every checkpoint. */
    uint32_t rank;
    uint32_t rank_count; /**< 0 selects 1. */
} lattice_checkpoint_options;

/** A greater value is the more urgent, so ranks can agree by taking the maximum. */
typedef enum lattice_checkpoint_hint {
    LATTICE_CHECKPOINT_NOT_ASKED = 0,
    LATTICE_CHECKPOINT_ASKED = 1,
    LATTICE_CHECKPOINT_ASKED_TO_STOP = 2, /**< The job is stopped once it has the checkpoint. */
} lattice_checkpoint_hint;

/** Finds the job through the environment. `options` may be NULL. The caller releases `*out` with
 *  lattice_checkpoint_free(). Fails with INVALID, NOMEM, SYSTEM or UNSUPPORTED. @since 0.1 */
lattice_status lattice_checkpoint_new(const lattice_checkpoint_options *options,
                                      lattice_checkpoint **out, lattice_error *error);
/** A checkpoint that was begun and is not done fails. Accepts NULL. @since 0.1 */
void lattice_checkpoint_free(lattice_checkpoint *checkpoint);

/** Whether this process belongs to a job that makes checkpoints. @since 0.1 */
bool lattice_checkpoint_is_active(const lattice_checkpoint *checkpoint);
/** The directory of the checkpoint to resume from, which must only be read; NULL to start afresh.
 *  It stays until the job has made another. @since 0.1 */
const char *lattice_checkpoint_get_resume_directory(const lattice_checkpoint *checkpoint);

/** Whether a checkpoint is wanted that this handle has not begun. While none is, this is one read
 *  of memory. @since 0.1 */
lattice_checkpoint_hint lattice_checkpoint_poll(const lattice_checkpoint *checkpoint);
/** The same, but sleeps until one is wanted, `timeout_ms` has passed or a signal is handled.
 *  @since 0.1 */
lattice_checkpoint_hint lattice_checkpoint_wait(const lattice_checkpoint *checkpoint,
                                                uint64_t timeout_ms);
/** Puts the request off, and its timeout with it. It is reported again after `*granted_ms`, which
 *  is less than `wanted_ms` if the site allows no more. `granted_ms` may be NULL. Fails with STATE
 *  if none is wanted, or with SYSTEM. @since 0.1 */
lattice_status lattice_checkpoint_defer(lattice_checkpoint *checkpoint, uint64_t wanted_ms,
                                        uint64_t *granted_ms, lattice_error *error);

/** Begins a checkpoint, asked for or not, and lends the new directory to write it in. Its files are
 *  never copied. Fails with STATE unless the handle is active and between checkpoints, or with
 *  SYSTEM. @since 0.1 */
lattice_status lattice_checkpoint_begin(lattice_checkpoint *checkpoint, const char **directory,
                                        lattice_error *error);
/** Says that this process has written and closed its files. It waits for nothing, and the process
 *  may exit at once. Fails with STATE unless one was begun, or with SYSTEM. @since 0.1 */
lattice_status lattice_checkpoint_done(lattice_checkpoint *checkpoint, lattice_error *error);
/** Gives up the checkpoint that was begun, or else the one that is wanted. The job's status shows
 *  `reason`. Fails with STATE if there is neither, or with SYSTEM. @since 0.1 */
lattice_status lattice_checkpoint_fail(lattice_checkpoint *checkpoint, const char *reason,
                                       lattice_error *error);

#ifdef __cplusplus
}
#endif

#endif
