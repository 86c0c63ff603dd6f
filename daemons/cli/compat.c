/* Tells a shell where Slurm's commands are. */
#include <stdlib.h>

#include <lattice/compat.h>

#include "cli.h"

static int print_path(struct cli *cli, const char *rest)
{
    expect_operands(cli, 0, 0);
    char *directory;
    lattice_error error;
    if (lattice_compat_dup_directory(NULL, &directory, &error) != LATTICE_OK)
        die(&error);
    printf("%s%s\n", directory, rest);
    lattice_free(directory);
    return EXIT_SUCCESS;
}

static int print_directory(struct cli *cli)
{
    return print_path(cli, "");
}

static int print_aliases(struct cli *cli)
{
    return print_path(cli, "/aliases.sh");
}

const struct command compat_commands[] = {
    { "compat-bin", "", "Print the directory of sbatch, srun and the other Slurm commands",
      print_directory, .examples = "  export PATH=\"$(lattice compat-bin):$PATH\"\n" },
    { "compat-aliases", "", "Print the path of a file that makes aliases of them", print_aliases,
      .examples = "  source \"$(lattice compat-aliases)\"\n" },
    { NULL },
};
