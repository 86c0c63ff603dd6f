/* A PMI-1 and PMI-2 server for the ranks of one job on one node. It does no I/O: a launcher passes
 * it what each rank writes to its PMI_FD, and carries its replies and its fences. */
#ifndef LATTICE_PMI_H
#define LATTICE_PMI_H

#include <stddef.h>
#include <stdint.h>

#include <lattice/error.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Use a handle from one thread at a time; handles share nothing. */
typedef struct lattice_pmi lattice_pmi;

typedef enum lattice_pmi_rank_state {
    LATTICE_PMI_RANK_UNKNOWN = 0,   /**< It is not a rank of this node. */
    LATTICE_PMI_RANK_SILENT = 1,    /**< It has not used PMI. */
    LATTICE_PMI_RANK_JOINED = 2,    /**< If it exits now, the others may wait for ever. */
    LATTICE_PMI_RANK_IN_FENCE = 3,  /**< It has joined, and waits for the others. */
    LATTICE_PMI_RANK_FINALIZED = 4, /**< It has taken its leave, and may join again. */
    LATTICE_PMI_RANK_FAILED = 5,    /**< It aborted or broke the protocol, and is ignored. */
} lattice_pmi_rank_state;

/** The callbacks are lent their arguments, and may call lattice_pmi_get_rank_state(). */
typedef struct lattice_pmi_options {
    size_t size; /**< Set to sizeof(lattice_pmi_options). */
    /** Up to 63 letters, digits, '.', '-' and '_'. The same on every node of the job. */
    const char *job_name;
    uint32_t rank_count; /**< Over all nodes. */
    uint32_t node;       /**< This one. Nodes are numbered from 0. */
    /** The node of each rank. NULL puts all on node 0. */
    const uint32_t *rank_nodes;
    size_t limit_bytes; /**< Of all keys and values that are ever stored; 0 selects 256 MiB. */

    /** Write this reply, of at most 4 KiB, to the rank. Each request gets at most one. */
    void (*on_reply)(uint32_t rank, const void *bytes, size_t size, void *userdata);
    /** All ranks of this node are in a fence. Join `data` end to end with that of every other node,
     *  and pass the whole to lattice_pmi_finish_fence() on each, from here or later. May be NULL if
     *  there is no other node. */
    void (*on_fence)(const void *data, size_t size, void *userdata);
    /** End the job. `message` may be empty, and has no control characters. */
    void (*on_abort)(uint32_t rank, int exit_code, const char *message, void *userdata);
    void *userdata;
} lattice_pmi_options;

/** Copies what it needs of `options`. Release `*out` with lattice_pmi_free(). Fails with INVALID or
 *  NOMEM. @since 0.1 */
lattice_status lattice_pmi_new(const lattice_pmi_options *options, lattice_pmi **out,
                               lattice_error *error);
/** Accepts NULL. @since 0.1 */
void lattice_pmi_free(lattice_pmi *pmi);

/** Takes what `rank` wrote, cut anywhere. `*taken`, unless NULL, is set to the bytes that were
 * dealt with, also on failure; on success that is all. Fails with:
 *  - NOMEM or LIMIT: the request at `*taken` has changed nothing, and can be passed again;
 *  - UNSUPPORTED: the rank asked to spawn or to publish a name, and has been refused. Pass the rest
 *    to carry on, or end the job with the error's message;
 *  - INVALID: the input is malformed, and the rank has failed;
 *  - NOT_FOUND: it is not a rank of this node.
 *  @since 0.1 */
lattice_status lattice_pmi_receive(lattice_pmi *pmi, uint32_t rank, const void *bytes, size_t size,
                                   size_t *taken, lattice_error *error);

/** Stores the data of all nodes, and lets the ranks go on. Join it in the same order for every
 * node. Fails with STATE if `on_fence` has not asked for this, or with CORRUPT, LIMIT or NOMEM,
 * changing nothing. @since 0.1 */
lattice_status lattice_pmi_finish_fence(lattice_pmi *pmi, const void *data, size_t size,
                                        lattice_error *error);

/** Tells a launcher which ranks a fence waits for, and whether an exit came too early. @since 0.1
 */
lattice_pmi_rank_state lattice_pmi_get_rank_state(const lattice_pmi *pmi, uint32_t rank);

#ifdef __cplusplus
}
#endif

#endif
