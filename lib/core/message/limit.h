/* The names by which a job's resource limits travel. */
#ifndef LATTICE_CORE_MESSAGE_LIMIT_H
#define LATTICE_CORE_MESSAGE_LIMIT_H

#include <stddef.h>

struct lattice__limit {
    const char *name;
    int resource; /* For setrlimit(). */
};

/* Ended by a NULL name. */
extern const struct lattice__limit lattice__limits[];

/* -1 for an unknown name. */
int lattice__limit_resource(const char *name);

#endif
