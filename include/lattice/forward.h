/* A local port that leads, through the cluster's servers, to a port of a job. */
#ifndef LATTICE_FORWARD_H
#define LATTICE_FORWARD_H

#include <stddef.h>
#include <stdint.h>

#include <lattice/client.h>

#ifdef __cplusplus
extern "C" {
#endif

/** It belongs to its client's thread, and moves data whenever that client waits for anything or
 *  lattice_client_process() is called. Why a connection failed goes to the client's log. */
typedef struct lattice_forward lattice_forward;

typedef enum lattice_forward_flag {
    /** Takes connections from other users and hosts, who then reach the port as the caller. */
    LATTICE_FORWARD_ANYONE = 1,
    /** Without a `local_port`, the job's number is tried before a free one is taken. */
    LATTICE_FORWARD_SAME_PORT = 2,
    /** lattice_forward_new() does not wait for a server to confirm the job and the port. */
    LATTICE_FORWARD_UNCHECKED = 4,
} lattice_forward_flag;

typedef struct lattice_forward_options {
    size_t size;      /**< Set to sizeof(lattice_forward_options). */
    const char *port; /**< A number, or the name of a port that the job exposes. */
    const char *node; /**< NULL selects the job's first, wherever it runs at the time. */
    const char
        *address; /**< To listen on. NULL selects 127.0.0.1; any but loopback needs ANYONE. */
    uint32_t local_port; /**< 0 selects a free one. */
    uint32_t flags;      /**< Of lattice_forward_flag. */
} lattice_forward_options;

/** Listens until the job ends, which need not run yet. Free it before the client. Fails with DENIED
 *  unless the job is the caller's, with STATE if it has ended, with NOT_FOUND for an unknown job,
 *  name or node, and with SYSTEM if it cannot listen. @since 0.1 */
lattice_status lattice_forward_new(lattice_client *client, uint64_t job_id,
                                   const lattice_forward_options *options, lattice_forward **out,
                                   lattice_error *error);
/** Resets the connections that are open. Accepts NULL. @since 0.1 */
void lattice_forward_free(lattice_forward *forward);

/** Where it listens, such as "127.0.0.1:8888" or "[::1]:8888". @since 0.1 */
const char *lattice_forward_get_address(const lattice_forward *forward);
/** @since 0.1 */
const char *lattice_forward_get_host(const lattice_forward *forward);
/** @since 0.1 */
uint32_t lattice_forward_get_port(const lattice_forward *forward);
/** Where it leads. 0 if it is UNCHECKED. @since 0.1 */
uint32_t lattice_forward_get_job_port(const lattice_forward *forward);
/** As the job exposes the port, or "tcp". @since 0.1 */
const char *lattice_forward_get_protocol(const lattice_forward *forward);

/** Whether it has stopped listening, and its connections have ended. @since 0.1 */
int lattice_forward_is_over(const lattice_forward *forward);
/** Blocks until it is over, and succeeds if that is because the job has ended. It goes on after
 *  TIMEOUT (0: never) and CANCELLED (see lattice_client_set_interrupt_fd()). @since 0.1 */
lattice_status lattice_forward_wait(lattice_forward *forward, uint64_t timeout_ms,
                                    lattice_error *error);

#ifdef __cplusplus
}
#endif

#endif
