#include <stdlib.h>
#include <sys/stat.h>

#include <lattice/supervisor.h>

#include "program.h"

enum {
    LISTENER_FD = 3
};

int main(int argc, char **argv)
{
    lattice_error error;
    struct stat listener;
    if (argc == 1 && fstat(LISTENER_FD, &listener) == 0 && S_ISSOCK(listener.st_mode))
        return lattice_supervisor_step(&error) ? print_error(&error) : EXIT_SUCCESS;
    return introduce("lattice-step",
                     "runs one node's ranks of a step. lattice-supervisor starts it.", argc, argv);
}
