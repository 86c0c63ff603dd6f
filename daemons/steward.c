#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <lattice/supervisor.h>

#include "program.h"

int main(int argc, char **argv)
{
    lattice_error error;
    if (argc == 2 && strcmp(argv[1], "serve") == 0)
        return lattice_supervisor_steward(STDIN_FILENO, &error) ? print_error(&error)
                                                                : EXIT_SUCCESS;
    return introduce("lattice-steward",
                     "looks after one job's checkpoints. lattice-agent starts it.", argc, argv);
}
