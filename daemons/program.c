#include "program.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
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
