#include "system/os/random.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/error.h"

lattice_status lattice__random_bytes(void *bytes, size_t size, lattice_error *error)
{
    if (getentropy(bytes, size) != 0)
        return lattice__fail_errno(error, errno, "", "cannot get random bytes");
    return LATTICE_OK;
}

lattice_status lattice__random_id(struct lattice__random_id *id, lattice_error *error)
{
    uint64_t halves[2];
    TRY(lattice__random_bytes(halves, sizeof(halves), error));
    snprintf(id->text, sizeof(id->text), "%016" PRIx64 "%016" PRIx64, halves[0], halves[1]);
    return LATTICE_OK;
}
