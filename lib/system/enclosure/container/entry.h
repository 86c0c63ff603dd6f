/* How a job's process gets into its container. It becomes the user first, and opens their output
 * files on the node, so it has to keep the two capabilities that entering takes until then.
 *
 * These act on the calling thread. False leaves the cause in errno. */
#ifndef LATTICE_SYSTEM_ENCLOSURE_CONTAINER_ENTRY_H
#define LATTICE_SYSTEM_ENCLOSURE_CONTAINER_ENTRY_H

#include <stdbool.h>

/* Before root is given up. No program will gain a privilege after this. */
bool lattice__entry_reserve(void);
/* Afterwards, for an exec of a trusted program. */
bool lattice__entry_pass_on(void);
bool lattice__entry_was_passed_on(void);

/* Either leaves no capability. The first leaves the thread in the container's root directory. */
bool lattice__entry_use(int container);
bool lattice__entry_waive(void);

#endif
