/* A job spec in the making. Options are applied to it from the weakest source to the strongest, so
 * precedence is only a matter of the last one staying. */
#ifndef LATTICE_CORE_SLURM_DRAFT_H
#define LATTICE_CORE_SLURM_DRAFT_H

#include <stdbool.h>

#include <lattice/script.h>

#include "base/arena.h"
#include "base/list.h"

enum lattice__source {
    LATTICE__FROM_SBATCH_LINE = 1,
    LATTICE__FROM_LATTICE_LINE,
    LATTICE__FROM_ENVIRONMENT,
    LATTICE__FROM_COMMAND_LINE,
};

struct lattice__place {
    enum lattice__source source;
    const char *name; /* The script or the variable; NULL on the command line. */
    size_t line;      /* 0 outside a script. */
};

/* One use of an option. */
struct lattice__given {
    const struct lattice__option *option;
    const char *value; /* NULL if there is none. It outlives the draft's use of it. */
    struct lattice__place place;
    lattice_dialect dialect;
};

/* "NAME=value" items with distinct names, ended by NULL. */
struct lattice__pairs {
    const char **items;
    size_t count, put_count;
};

/* What the uses of an option that may be repeated have given. */
struct lattice__items {
    const char **texts; /* Ended by NULL. */
    struct lattice__item_origin {
        const char *key;
        enum lattice__source source;
    } * origins;
};

struct lattice__dependencies {
    lattice_job_dependency *items;
    size_t count, capacity;
    bool has_alternatives;
};

/* The options that can name a type of GPU. */
enum lattice__gpu_option {
    LATTICE__GPUS,
    LATTICE__GPUS_PER_NODE,
    LATTICE__GPUS_PER_TASK,
    LATTICE__GPU_TYPE,
    LATTICE__GPU_OPTION_COUNT,
};

struct lattice__gpu_choice {
    const char *type;
    enum lattice__source source;
};

struct lattice__draft {
    struct lattice__arena arena; /* Its `failed` is checked once, when the draft is complete. */
    const lattice_submission_options *context;
    lattice_job_spec spec;
    lattice_submission_switches switches;

    /* What reaches the spec only once every option is known, or needs more than the spec holds. */
    const char *wrap, *chdir, *exported, *array;
    struct lattice__pairs tags, variables;
    struct lattice__gpu_choice gpu_choices[LATTICE__GPU_OPTION_COUNT];
    struct lattice__given memory;
    struct lattice__dependencies of_dependency, of_depends_on; /* By option. */
    struct lattice__items container_mounts, data_mounts, ports;
    enum lattice__source dependency_source, software_source, checkpoint_source;
    bool has_walltime, has_gpus_per_node, has_gpus_from_gres, has_max_requeues;
    uint32_t ignores_foreign_lines;
    struct lattice__place foreign_line; /* The first directive of another scheduler. */

    struct lattice__list warnings;
    size_t line_warning_count;
};

/* warnings.c */

/* `place` may be NULL. Warnings about lines are bounded, since a script can have very many. */
void lattice__warn(struct lattice__draft *draft, const struct lattice__place *place,
                   const char *format, ...) PRINTF_LIKE(3, 4);
bool lattice__warnings_are_full(const struct lattice__draft *draft);
/* Says "--NAME VERDICT: REASON" in place of what was said of an earlier use of the option. A NULL
 * `reason` only withdraws that. */
void lattice__warn_once(struct lattice__draft *draft, const struct lattice__given *given,
                        const char *verdict, const char *reason);
const char *const *lattice__warnings_to_lines(struct lattice__draft *draft);
/* Puts the place before the message of an error that is already described. */
void lattice__place_error(const struct lattice__place *place, lattice_error *error);

/* surroundings.c */

/* Puts the current directory, if that is known, before a relative path. */
const char *lattice__path_from_here(struct lattice__draft *draft, const char *path);

/* What options mean together. */

lattice_status lattice__settle_nodes(struct lattice__draft *draft, lattice_error *error);
lattice_status lattice__settle_gpu_type(struct lattice__draft *draft, lattice_error *error);
lattice_status lattice__settle_dependencies(struct lattice__draft *draft, lattice_error *error);
lattice_status lattice__settle_paths(struct lattice__draft *draft, lattice_error *error);
lattice_status lattice__settle_environment(struct lattice__draft *draft, lattice_error *error);

#endif
