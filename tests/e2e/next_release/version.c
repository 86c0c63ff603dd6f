/* Linked ahead of the archive, this takes the place of lib/base/version.c. */
#include "base/version.h"

#include <lattice/error.h>

const char *lattice_version(void)
{
    return "99.0.0";
}

uint32_t lattice__behaviour_version(void)
{
    return 99;
}
