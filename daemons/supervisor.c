#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <lattice/supervisor.h>

#include "program.h"

int main(int argc, char **argv)
{
    lattice_error error;
    if (argc == 3 && strcmp(argv[1], "run") == 0)
        return lattice_supervisor_run(argv[2], STDIN_FILENO, &error) ? print_error(&error)
                                                                     : EXIT_SUCCESS;
    if (argc == 2 && strcmp(argv[1], "read") == 0)
        return lattice_supervisor_read(STDIN_FILENO, &error) ? print_error(&error) : EXIT_SUCCESS;
    return introduce("lattice-supervisor",
                     "holds the processes of one job. lattice-agent starts it.", argc, argv);
}
