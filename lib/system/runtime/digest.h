/* The fingerprint of a job's output. For a supervisor: the caller must have one thread. */
#ifndef LATTICE_SYSTEM_RUNTIME_DIGEST_H
#define LATTICE_SYSTEM_RUNTIME_DIGEST_H

#include "core/message/message.h"

struct lattice__digest {
    char text[33]; /* XXH128, in hexadecimal. */
};

/* Reads it in a child, as the job's user. Empty if it is no regular file, or has nothing in it:
 * three jobs that print nothing must not agree. */
struct lattice__digest lattice__digest_output(const PB(Launch) *launch);

#endif
