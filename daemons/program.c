#include "program.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void open_standard_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            exit(EXIT_FAILURE);
    }
}

int print_error(const lattice_error *error)
{
    fflush(stdout);
    fprintf(stderr, "Error: %s\n", error->message);
    if (*error->hint)
        fprintf(stderr, "Hint: %s\n", error->hint);
    return EXIT_FAILURE;
}

int introduce(const char *name, const char *purpose, int argc, char **argv)
{
    printf("%s %s %s\n", name, lattice_version(), purpose);
    return argc == 2 && (strcmp(argv[1], "--version") == 0 || strcmp(argv[1], "--help") == 0)
               ? EXIT_SUCCESS
               : EXIT_USAGE;
}
