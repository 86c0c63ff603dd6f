#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <lattice/hardware.h>
#include <lattice/probe.h>

#include "program.h"

static int clear(const char *uuid)
{
    lattice_error error;
    uint64_t bytes;
    if (lattice_prober_clear_memory(uuid, &bytes, &error) != LATTICE_OK)
        return print_error(&error);
    printf("%" PRIu64 " MiB were overwritten\n", bytes >> 20);
    return EXIT_SUCCESS;
}

static int print_layout(void)
{
    lattice_error error;
    char *xml;
    if (lattice_hardware_dup_layout(&xml, &error) != LATTICE_OK)
        return print_error(&error);
    bool is_printed = fputs(xml, stdout) >= 0 && fflush(stdout) == 0;
    lattice_free(xml);
    return is_printed ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    lattice_error error;
    if (argc == 3 && strcmp(argv[1], "serve") == 0)
        return lattice_prober_serve(argv[2], STDIN_FILENO, &error) ? print_error(&error)
                                                                   : EXIT_SUCCESS;
    if (argc == 3 && strcmp(argv[1], "clear") == 0)
        return clear(argv[2]);
    if (argc == 2 && strcmp(argv[1], "layout") == 0)
        return print_layout();
    return introduce("lattice-prober",
                     "runs probes on one GPU. lattice-agent and `lattice probe run` start "
                     "it.\n`lattice-prober clear UUID` overwrites the memory of that GPU, "
                     "and\n`lattice-prober layout` prints this machine as hwloc's XML.",
                     argc, argv);
}
