#include "base/options.h"

#include <string.h>

#include "base/error.h"

enum {
    LARGEST_PLAUSIBLE_BYTES = 4096
};

lattice_status lattice__options_copy(void *copy, size_t copy_size, const void *given,
                                     lattice_error *error)
{
    size_t given_size = 0;
    if (given) {
        memcpy(&given_size, given, sizeof(given_size));
        if (given_size < sizeof(size_t) || given_size > LARGEST_PLAUSIBLE_BYTES)
            return lattice__fail(error, LATTICE_ERR_INVALID,
                                 "Zero the struct, then set its `size` with sizeof.",
                                 "a struct gives its size as %zu", given_size);
        for (size_t i = copy_size; i < given_size; i++) {
            if (((const char *)given)[i])
                return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "Upgrade liblattice.",
                                     "a struct sets a member that liblattice %s does not know",
                                     lattice_version());
        }
    }
    memset(copy, 0, copy_size);
    if (given)
        memcpy(copy, given, LESSER(copy_size, given_size));
    memcpy(copy, &copy_size, sizeof(copy_size));
    return LATTICE_OK;
}
