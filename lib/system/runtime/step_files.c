#include "system/runtime/step_files.h"

#include <stdio.h>

struct lattice__path lattice__step_socket_path(const char *attempt_directory, uint32_t step)
{
    char name[24];
    snprintf(name, sizeof(name), "step-%u", step);
    return lattice__path_join(attempt_directory, name);
}
