/* A machine's layout, as hwloc sees it. */
#ifndef LATTICE_SYSTEM_HARDWARE_HWLOC_H
#define LATTICE_SYSTEM_HARDWARE_HWLOC_H

#include "core/hardware/layout.h"

enum {
    LATTICE__LARGEST_LAYOUT_BYTES = 16 << 20
};

/* Reads versions 1 to 3 of its XML, which no one release of hwloc does. Errors name `file_name`.
 * Fails with INVALID, NOMEM, or SYSTEM if Expat is missing. */
lattice_status lattice__layout_read(struct lattice__arena *arena, const char *text, size_t size,
                                    const char *file_name, struct lattice__layout *layout,
                                    lattice_error *error);

#endif
