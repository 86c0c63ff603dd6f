#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "slurm.h"

static const struct {
    const char *name;
    slurm_main_fn *run;
} commands[] = {
    { "sacct", sacct_main },   { "sacctmgr", sacctmgr_main }, { "salloc", salloc_main },
    { "sbatch", sbatch_main }, { "scancel", scancel_main },   { "scontrol", scontrol_main },
    { "sinfo", sinfo_main },   { "squeue", squeue_main },     { "srun", srun_main },
    { "sshare", sshare_main },
};

static int run(size_t index, int count, char **words)
{
    struct command command = { .name = commands[index].name };
    struct cli cli = { .command = &command, .options = checked(json_object()), .words = words };
    /* getopt starts its messages with this. */
    words[0] = program_invocation_short_name;
    int exit_code = commands[index].run(&cli, count, words);
    lattice_client_free(cli.client);
    json_decref(cli.options);
    if (fflush(stdout) != 0 || ferror(stdout))
        fail("cannot write the output: %s", strerror(errno));
    return exit_code;
}

int main(int count, char **words)
{
    open_standard_streams();
    for (size_t i = 0; i < LENGTH(commands); i++) {
        if (strcmp(program_invocation_short_name, commands[i].name) == 0)
            return run(i, count, words);
    }
    fail("call this through one of the links in the directory that `lattice compat-bin` prints");
}
