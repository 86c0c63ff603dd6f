#ifndef LATTICE_BASE_VERSION_H
#define LATTICE_BASE_VERSION_H

#include <stdint.h>

/* The latest behaviour of lattice_state_apply() that this release has. Whatever changes what it
 * does or writes raises this, and applies only once the state's own version has been raised too. */
uint32_t lattice__behaviour_version(void);

#endif
