/* What srun and salloc share. */
#ifndef LATTICE_SLURM_SRUN_H
#define LATTICE_SLURM_SRUN_H

#include "../cli/drive.h"
#include "slurm.h"

/* A variable that stands for an option. */
struct option_variable {
    const char *variable; /* NULL ends a list. Of two for one option, the later wins. */
    const char *option;
    bool is_switch;
};

/* srun_shared.c */

/* Reads the command line over the variables of `lists`, which ends with NULL. */
lattice_submission *read_with_variables(struct cli *cli, int count, char **words,
                                        const struct cli_option *own,
                                        const struct option_variable *const *lists,
                                        const char *usage);
/* Exits if `text` is none. */
uint32_t read_count(const char *name, const char *text);
/* For --immediate; 0 without it. */
uint64_t read_patience_ms(const struct cli *cli);
void complain_of_stage(const struct launch *launch, enum stage stage, const lattice_error *error);
/* The exit code for a failure that is not the program's own. */
int exit_code_of_error(const struct launch *launch, int exit_code);

/* srun_options.c */

/* Exits if they are refused. The caller frees the result. */
lattice_submission *read_srun_options(struct cli *cli, int count, char **words);
/* The job that the step is for; 0 if it is to make its own. */
uint64_t find_srun_job(const struct cli *cli);
lattice_step_spec read_srun_step(const struct cli *cli, const lattice_job_spec *job,
                                 uint64_t job_id);

#endif
