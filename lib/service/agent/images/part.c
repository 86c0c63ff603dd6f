#include "service/agent/images/images.h"

lattice_status lattice__image_acquire(struct lattice__attempt *attempt,
                                      enum lattice__image_kind kind, const char *reference,
                                      const struct lattice__image **image, lattice_error *error)
{
    (void)attempt, (void)kind, (void)image;
    return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "", "cannot pull %s", reference);
}

const struct lattice__agent_part lattice__image_part = { 0 };
