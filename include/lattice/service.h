/* The server and the node agent, to run inside your own program. */
#ifndef LATTICE_SERVICE_H
#define LATTICE_SERVICE_H

#include <stddef.h>

#include <lattice/error.h>

#ifdef __cplusplus
extern "C" {
#endif

/** A running server or agent. Use a handle from one thread at a time, except to stop it. */
typedef struct lattice_service lattice_service;

typedef struct lattice_service_options {
    size_t size;                 /**< Set to sizeof(lattice_service_options). */
    const char *config_path;     /**< A YAML file, or NULL. */
    const char *const *settings; /**< "key=value", ended by NULL. These override the file. */
    lattice_log_fn log;
    void *log_userdata;
} lattice_service_options;

/** Opens the server's data directory and starts to listen. @since 0.1 */
lattice_status lattice_server_new(const lattice_service_options *options, lattice_service **out,
                                  lattice_error *error);
/** Opens the agent's spool directory, finds the jobs still running, and starts to dial the
 *  server. @since 0.1 */
lattice_status lattice_agent_new(const lattice_service_options *options, lattice_service **out,
                                 lattice_error *error);

/** Serves until lattice_service_stop() or an error that it cannot get past. @since 0.1 */
lattice_status lattice_service_run(lattice_service *service, lattice_error *error);
/** Makes lattice_service_run() return. Safe in any thread and in a signal handler. @since 0.1 */
void lattice_service_stop(lattice_service *service);
/** Running jobs go on. Accepts NULL. @since 0.1 */
void lattice_service_free(lattice_service *service);

/** For your own event loop, in place of lattice_service_run(): call lattice_service_process() when
 *  this descriptor is readable, or when lattice_service_get_timeout_ms() has passed. @since 0.1 */
int lattice_service_get_fd(const lattice_service *service);
/** -1: no timer is due. @since 0.1 */
int lattice_service_get_timeout_ms(const lattice_service *service);
/** Does the work that is ready, without waiting. @since 0.1 */
lattice_status lattice_service_process(lattice_service *service, lattice_error *error);

#ifdef __cplusplus
}
#endif

#endif
