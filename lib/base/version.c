#include <lattice/error.h>

const char *lattice_version(void)
{
    return LATTICE_VERSION;
}
