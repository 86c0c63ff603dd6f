/* Reads a cluster's network from our YAML or from Slurm's topology.conf. It does no I/O. */
#ifndef LATTICE_TOPOLOGY_H
#define LATTICE_TOPOLOGY_H

#include <stddef.h>

#include <lattice/error.h>
#include <lattice/scheduler.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Groups, each with at most one parent, and nodes, each in one group. It never changes, so any
 *  thread may read it. What it lends lasts until it is freed. */
typedef struct lattice_topology lattice_topology;

/** Tells the format from the text; doc/topology.md describes both. Errors name `file_name` and the
 *  line. The caller releases `*out` with lattice_topology_free(). Fails with INVALID, LIMIT or
 *  NOMEM. @since 0.1 */
lattice_status lattice_topology_read(const char *text, size_t size, const char *file_name,
                                     lattice_topology **out, lattice_error *error);
/** Accepts NULL. @since 0.1 */
void lattice_topology_free(lattice_topology *topology);

/** In the file's order, and then NULL, as lattice_scheduler_set_network() takes them. @since 0.1 */
const lattice_scheduler_group *const *lattice_topology_get_groups(const lattice_topology *topology);
/** A group's nodes as a host list; NULL if there is no such group. @since 0.1 */
const char *lattice_topology_get_nodes(const lattice_topology *topology, const char *group);
/** A node's `topology_group`; NULL if the file does not name the node. @since 0.1 */
const char *lattice_topology_get_group_of(const lattice_topology *topology, const char *node);
/** What was changed to make the file a tree, a sentence each, and then NULL. @since 0.1 */
const char *const *lattice_topology_get_warnings(const lattice_topology *topology);

/** The request of the call SetTopology. Release `*json` with lattice_free(). Fails with NOMEM.
 *  @since 0.1 */
lattice_status lattice_topology_dup_json(const lattice_topology *topology, char **json,
                                         lattice_error *error);

#ifdef __cplusplus
}
#endif

#endif
