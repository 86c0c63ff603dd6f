/* A cluster on this machine: real servers and real agents, whose nodes share the hardware. */
#ifndef LATTICE_CLUSTER_H
#define LATTICE_CLUSTER_H

#include <stddef.h>
#include <stdint.h>

#include <lattice/error.h>
#include <lattice/probe.h>
#include <lattice/topology.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum lattice_cluster_flag {
    /** The default vCluster packs jobs onto nodes, by GPU, CPU and memory. */
    LATTICE_CLUSTER_SHARED = 1,
    /** The same, on one node that has the real memory, and the CPUs and NVIDIA GPUs that the
     * caller's affinity and CUDA_VISIBLE_DEVICES allow. A cluster of simulated nodes refuses it. */
    LATTICE_CLUSTER_THIS_MACHINE = 2,
    /** Fail with EXISTS, and change nothing, if any of its daemons is running. */
    LATTICE_CLUSTER_ONLY_IF_DOWN = 4,
} lattice_cluster_flag;

typedef struct lattice_cluster_options {
    size_t size; /**< Set to sizeof(lattice_cluster_options). */
    const char
        *directory; /**< NULL selects the user's default, which clients find by themselves. */
    const char *program_dir; /**< Where the daemons are. NULL: beside the running program. */
    /** "key=value" for every server or for every agent, ended by NULL. They are saved in the
     * cluster's configuration files, and a daemon whose file changes is restarted. */
    const char *const *settings;
    uint64_t nodes; /**< n1 and onward. 0: as many as it had, or 4 if it is new. */
    lattice_log_fn log;
    void *log_userdata;
    uint64_t servers; /**< 1, 3 or 5. 0: as many as it had, or 1 if it is new. */
    uint64_t flags;   /**< lattice_cluster_flag values. What they do lasts without them. */
    const lattice_topology *topology; /**< NULL leaves the one that it has. */
} lattice_cluster_options;

/** Starts whichever of the daemons are not running, and returns when every server votes and every
 * agent has reported. They are children of the caller, and outlive it. `options` may be NULL.
 * @since 0.1 */
lattice_status lattice_cluster_up(const lattice_cluster_options *options, lattice_error *error);
/** Stops the daemons and every job, and keeps the data. Jobs that were running count as having lost
 *  their nodes. It reads only `directory` and the log of `options`. @since 0.1 */
lattice_status lattice_cluster_down(const lattice_cluster_options *options, lattice_error *error);

/** Has a simulated GPU such as "n1:0" compute wrongly from its next probe on, also after its agent
 *  restarts. `fault` is as for lattice_prober_set_fault(), so NULL removes them all. It needs no
 *  daemon, and reads only `directory` and the log of `options`. Fails with INVALID or NOT_FOUND, or
 *  with UNSUPPORTED if the GPUs are real. @since 0.1 */
lattice_status lattice_cluster_set_fault(const lattice_cluster_options *options, const char *gpu,
                                         const lattice_probe_fault *fault, lattice_error *error);
/** Swaps a simulated GPU for a sound one with another UUID, and restarts its agent if that runs.
 *  Fails likewise, or with STATE while the node has a job. @since 0.1 */
lattice_status lattice_cluster_replace_gpu(const lattice_cluster_options *options, const char *gpu,
                                           lattice_error *error);

/** The Unix sockets of the cluster's servers, as an endpoint for a client. `directory` may be NULL.
 * Release
 *  `*endpoint` with lattice_free(). @since 0.1 */
lattice_status lattice_cluster_dup_endpoint(const char *directory, char **endpoint,
                                            lattice_error *error);

#ifdef __cplusplus
}
#endif

#endif
