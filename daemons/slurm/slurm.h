/* Slurm's commands: one program, which acts by the name that it is called by. They share the
 * helpers of `lattice`, but word their errors as Slurm does. */
#ifndef LATTICE_SLURM_SLURM_H
#define LATTICE_SLURM_SLURM_H

#include <lattice/script.h>

#include "../cli/cli.h"

#define LENGTH(array) (sizeof(array) / sizeof(*(array)))
/* The one that these commands follow. */
#define SLURM_RELEASE "22.05.8"

enum {
    EXIT_BAD_OPTION = 255 /* Of sbatch, srun and salloc. */
};

/* `words[0]` is the command's name. The caller frees what `cli` holds. */
typedef int slurm_main_fn(struct cli *cli, int count, char **words);
slurm_main_fn sbatch_main, srun_main, salloc_main, squeue_main, scancel_main, sinfo_main,
    sacct_main, scontrol_main, sacctmgr_main, sshare_main;

/* voice.c: all but print_version() write to stderr. */

/* "sbatch: ..." */
void tell(const char *format, ...) PRINTF_LIKE(1, 2);
/* "sbatch: error: ..." */
void complain(const char *format, ...) PRINTF_LIKE(1, 2);
/* The same, and exits with EXIT_FAILURE. */
_Noreturn void fail(const char *format, ...) PRINTF_LIKE(1, 2);
/* "sbatch: error: CONTEXT: message", and a line for the hint. `context` may be NULL. */
void complain_of(const char *context, const lattice_error *error);
int print_version(void);

/* options.c: in these lists a `value_name` in brackets is optional, and a NULL `help` hides the
 * option. option() and `cli->operands` then give what was read. */

/* Answers --help, --usage and --version, and exits for them or for an unknown option. */
void read_options(struct cli *cli, int count, char **words, const struct cli_option *options,
                  const char *usage);
/* For srun and salloc, whose options end at the first operand. They have those of sbatch too,
 * except for the names and letters in `own`. `defaults`, such as "--time=5", come before these; it
 * ends with NULL, and may be NULL. The spec's command is the operands. The caller frees it, and
 * chooses whether to print_warnings(). */
lattice_submission *read_allocation(struct cli *cli, int count, char **words,
                                    const struct cli_option *own, const char *const *defaults,
                                    const char *usage);

/* submission.c */

/* Exits if the words are refused. */
lattice_submission *submission_of(const char *const *words, lattice_dialect dialect);
/* Reads `value` as sbatch reads that of the option. NULL if it is refused. */
lattice_submission *read_value(const char *name, const char *value);
void print_warnings(const lattice_submission *submission);

/* calls.c */

/* Use this in place of client_of(), which it may follow. */
lattice_client *connect_client(struct cli *cli);
/* Takes `request`. Returns NULL if the server refuses, and exits if there is none to ask. In a job
 * it asks as the user, unless connect_client() came first. */
json_t *ask(struct cli *cli, const char *method, json_t *request, lattice_error *error);
/* The same, but exits if it refuses. */
json_t *demand(struct cli *cli, const char *method, json_t *request);
/* As next_page(). */
json_t *demand_page(struct cli *cli, const char *method, json_t *request, const char *key);
json_t *demand_all(struct cli *cli, const char *method, json_t *request, const char *key);

#endif
