#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <lattice/probe.h>

#include "program.h"

int main(int argc, char **argv)
{
    lattice_error error;
    if (argc == 3 && strcmp(argv[1], "serve") == 0)
        return lattice_prober_serve(argv[2], STDIN_FILENO, &error) ? print_error(&error)
                                                                   : EXIT_SUCCESS;
    printf("lattice-prober %s runs probes on one GPU. lattice-agent and `lattice probe run` start "
           "it.\n",
           lattice_version());
    return argc == 2 && (strcmp(argv[1], "--version") == 0 || strcmp(argv[1], "--help") == 0)
               ? EXIT_SUCCESS
               : EXIT_USAGE;
}
