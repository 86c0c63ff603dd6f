/* Libraries that are opened on first use, so that a program which never needs one stays small. */
#ifndef LATTICE_SYSTEM_OS_LIBRARY_H
#define LATTICE_SYSTEM_OS_LIBRARY_H

#include <stdbool.h>
#include <stddef.h>

#include <lattice/error.h>

struct lattice__symbol {
    const char *name;
    size_t offset;    /* Of its pointer, in the caller's table of functions. */
    bool is_optional; /* The pointer is NULL if the library lacks it. */
};

struct lattice__library {
    const char *file; /* "libcurl.so.4" */
    const struct lattice__symbol *symbols;
    size_t symbol_count;
    const char *failure; /* "cannot use TLS", which the loader's reason follows. */
    const char *hint;
    bool is_global; /* Its symbols are visible to its own plugins. */
};

/* Fills in `functions`. The library then stays until the process ends. Fails with SYSTEM. */
lattice_status lattice__library_load(const struct lattice__library *library, void *functions,
                                     lattice_error *error);

#endif
