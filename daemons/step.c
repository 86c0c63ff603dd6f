#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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
    printf("lattice-step %s runs one node's ranks of a step. lattice-supervisor starts it.\n",
           lattice_version());
    return argc == 2 && (strcmp(argv[1], "--version") == 0 || strcmp(argv[1], "--help") == 0)
               ? EXIT_SUCCESS
               : EXIT_USAGE;
}
