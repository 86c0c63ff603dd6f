/* The options of `lattice submit` and `sbatch`, and the functions that take their values. */
#ifndef LATTICE_CORE_SLURM_OPTION_H
#define LATTICE_CORE_SLURM_OPTION_H

#include "core/slurm/draft.h"

typedef lattice_status lattice__take_fn(struct lattice__draft *draft,
                                        const struct lattice__given *given, lattice_error *error);

enum lattice__option_trait {
    LATTICE__LATTICE_ONLY = 1,
    LATTICE__SBATCH_ONLY = 2,
    LATTICE__NOT_IN_HEADER = 4,      /* Known there, and ignored with a warning. */
    LATTICE__NOT_AFTER_SUBMIT = 8,   /* A later row has the name on lattice's command line. */
    LATTICE__NEVER_ABBREVIATED = 16, /* So that it spoils no abbreviation of an older option. */
    LATTICE__NEEDS_SCRIPT = 32,      /* So salloc lacks it. */
};

struct lattice__option {
    const char *name; /* NULL ends the table. */
    char letter;
    const char *value_name; /* NULL: it takes no value. In brackets: the value is optional. */
    const char *help;       /* NULL for an option that has no effect. */
    lattice__take_fn *take; /* May be NULL, or only check the value. */
    size_t member; /* For takers that serve many options: an offset in the draft, or a flag. */
    const char *instead;  /* What happens, given that the option has no effect. */
    const char *variable; /* Sets it from the environment, for a Slurm job. */
    const char *heading;  /* Starts a part of the help. */
    uint64_t traits;      /* lattice__option_trait values. */
};

/* Where two rows share a name or a letter, the first that the dialect knows has it. */
extern const struct lattice__option lattice__option_table[];

#define DRAFT_MEMBER(type, draft, given) ((type *)((char *)(draft) + (given)->option->member))

/* parser.c */

struct lattice__word {
    const char *text;
    size_t line;
};

struct lattice__words {
    const struct lattice__word *next, *end;
    struct lattice__place place; /* Each word has its own line. */
    lattice_dialect dialect;
};

/* Applies options as getopt_long() would find them. Stops before "--" or a word that is none. */
lattice_status lattice__apply_words(struct lattice__draft *draft, struct lattice__words *words,
                                    lattice_error *error);
lattice_status lattice__apply_variables(struct lattice__draft *draft, lattice_error *error);
/* The row that has this name, or this letter, where `words` come from. NULL if none does. */
const struct lattice__option *lattice__option_named(const struct lattice__words *words,
                                                    const char *name);
const struct lattice__option *lattice__option_lettered(const struct lattice__words *words,
                                                       char letter);
bool lattice__option_is_known(const struct lattice__option *option,
                              const struct lattice__words *words);
bool lattice__option_needs_value(const struct lattice__option *option);

/* values.c */

/* Fails with INVALID and `"VALUE" FAULT`. */
lattice_status lattice__refuse_value(const struct lattice__given *given, const char *fault,
                                     const char *hint, lattice_error *error);
lattice__take_fn lattice__take_switch, lattice__take_text, lattice__take_count, lattice__take_wrap,
    lattice__take_tenant, lattice__take_format, lattice__take_flag, lattice__take_open_mode,
    lattice__take_nice, lattice__take_priority, lattice__take_qos, lattice__take_topology,
    lattice__take_switches, lattice__take_kill_on_invalid, lattice__take_requeue,
    lattice__take_no_requeue, lattice__take_max_requeues, lattice__take_signal,
    lattice__take_signal_name;
/* mail.c */
lattice__take_fn lattice__take_mail_type, lattice__take_mail_user;
/* nodes.c */
lattice__take_fn lattice__take_nodes, lattice__take_hosts;
/* resources.c and constraint.c */
lattice__take_fn lattice__take_memory, lattice__take_bandwidth, lattice__take_gres,
    lattice__take_gpus, lattice__take_gpus_per_node, lattice__take_gpus_per_task,
    lattice__take_gpu_type, lattice__take_constraint, lattice__take_size,
    lattice__take_memory_policy, lattice__take_mem_bind;
/* Whether `text` can be a feature or a type of GPU. */
bool lattice__is_label(const char *text, size_t size);
/* walltime.c and begin.c */
lattice__take_fn lattice__take_time, lattice__take_walltime, lattice__take_flexible,
    lattice__take_begin;
bool lattice__is_slurm_time(const char *text);
/* array.c and dependencies.c */
lattice__take_fn lattice__take_array, lattice__take_dependency, lattice__take_depends_on;
/* Reads REF, REF:CONDITION, mutex or mutex:NAME, cutting `term` after the ref. */
lattice_status lattice__dependency_read(char *term, lattice_job_dependency *dependency,
                                        lattice_error *error);
/* surroundings.c */
lattice__take_fn lattice__take_tag, lattice__take_variable, lattice__take_export,
    lattice__take_path;
/* software.c */
lattice__take_fn lattice__take_uenv, lattice__take_image, lattice__take_container_mounts,
    lattice__take_data_mount, lattice__take_expose;
/* lifecycle.c. Those that end in _or_none store -1 for 0, which would select the default. */
lattice__take_fn lattice__take_ms, lattice__take_ms_or_none, lattice__take_seconds,
    lattice__take_seconds_or_none, lattice__take_level, lattice__take_liveness,
    lattice__take_checkpoint, lattice__take_telemetry;

#endif
