#include "base/version.h"

#include <lattice/error.h>

const char *lattice_version(void)
{
    return LATTICE_VERSION;
}

uint32_t lattice__behaviour_version(void)
{
    return 1;
}
