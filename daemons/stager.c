#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <lattice/stager.h>

#include "program.h"

int main(int argc, char **argv)
{
    lattice_error error;
    if (argc == 2 && strcmp(argv[1], "serve") == 0)
        return lattice_stager_serve(STDIN_FILENO, STDOUT_FILENO, &error) ? print_error(&error)
                                                                         : EXIT_SUCCESS;
    printf("lattice-stager %s stages and uploads jobs' data. lattice-agent starts it.\n",
           lattice_version());
    return argc == 2 && (strcmp(argv[1], "--version") == 0 || strcmp(argv[1], "--help") == 0)
               ? EXIT_SUCCESS
               : EXIT_USAGE;
}
