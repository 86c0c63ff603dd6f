/* Runs Slurm's own commands, and reads what they print. */
#ifndef LATTICE_SYSTEM_SITE_SLURM_COMMANDS_H
#define LATTICE_SYSTEM_SITE_SLURM_COMMANDS_H

#include "system/site/pass.h"

struct lattice__slurm_node {
    const char *name;
    const char *reason; /* Its first line, without who gave it and when. */
    bool is_drained;    /* Or failing: it stays so until someone resumes it. */
    bool is_down;       /* Slurm may return it by itself. */
    bool is_in_use, is_rebooting;
};

/* Adds to `nodes`, by name, each that `scontrol show node` printed. They point into `text`. */
lattice_status lattice__slurm_parse_nodes(struct lattice__arena *arena, char *text,
                                          struct lattice__map *nodes, lattice_error *error);

/* Fails if the commands are Lattice's own, or if the environment would have them hide something. */
lattice_status lattice__slurm_check_commands(struct lattice__pass *pass, lattice_error *error);
/* `words` are a command's name and up to 7 arguments, ended by NULL. `*output` lives as long as the
 * pass. If the command fails, so does this, with UNAVAILABLE. */
lattice_status lattice__slurm_ask(struct lattice__pass *pass, const char *const *words,
                                  char **output, lattice_error *error);
/* The same with STATE, for a change that Slurm may refuse. */
lattice_status lattice__slurm_tell(struct lattice__pass *pass, const char *const *words,
                                   lattice_error *error);

#endif
