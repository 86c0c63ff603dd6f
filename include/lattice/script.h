/* Turns a command line and a job script, with its #LATTICE or #SBATCH lines, into a job spec. */
#ifndef LATTICE_SCRIPT_H
#define LATTICE_SCRIPT_H

#include <stddef.h>
#include <stdint.h>

#include <lattice/error.h>
#include <lattice/job.h>

#ifdef __cplusplus
extern "C" {
#endif

/** One request to submit a job. It reads no file, clock or environment of its own. Use a handle
 *  from one thread at a time; handles share nothing. What a `_get_` call lends lasts as long as
 *  the handle. */
typedef struct lattice_submission lattice_submission;

typedef enum lattice_dialect {
    LATTICE_DIALECT_LATTICE = 0, /**< The options of `lattice submit`. */
    LATTICE_DIALECT_SBATCH = 1,  /**< The options of Slurm's `sbatch`. */
    /** The same without a script or SBATCH_* variables. What follows them, if anything, is the
     *  spec's command. */
    LATTICE_DIALECT_SALLOC = 2,
} lattice_dialect;

/** The seconds by which local time is ahead of UTC at a moment since the Unix epoch: `tm_gmtoff`
 *  of localtime_r(). Must not use the submission. */
typedef int32_t (*lattice_utc_offset_fn)(int64_t unix_seconds, void *userdata);

typedef struct lattice_submission_options {
    size_t size; /**< Set to sizeof(lattice_submission_options). */
    /** The words after `lattice submit` or `sbatch`, ended by NULL. NULL: a script alone. */
    const char *const *arguments;
    const char *const *environment; /**< The submitter's "NAME=value", ended by NULL; or NULL. */
    /** Absolute. If NULL, only an absolute --chdir gives the job a working directory. */
    const char *current_dir;
    lattice_utc_offset_fn utc_offset; /**< For --begin. NULL selects UTC. */
    void *utc_offset_userdata;
    uint64_t now_ms;  /**< Since the Unix epoch, for --begin. */
    uint64_t dialect; /**< The lattice_dialect of `arguments`. */
} lattice_submission_options;

/** What the program that submits must act on. Made by the library, so it may gain members at its
 *  end. Each number is 0 or 1, and text is NULL unless it was given. */
typedef struct lattice_submission_switches {
    const char *format;      /**< "table", "wide", "json" or "yaml". */
    const char *config_path; /**< --config */
    const char *endpoint;    /**< --endpoint */
    uint32_t parsable;       /**< Print only the id. */
    uint32_t wait;           /**< Wait for the job, and exit as it did. */
    uint32_t dry_run;        /**< Show the spec, and submit nothing. */
    uint32_t test_only;      /**< Submit with LATTICE_JOB_CHECK_ONLY. */
    uint32_t quiet;
    uint32_t verbose;
    uint32_t no_color;
    uint32_t help;    /**< Print lattice_submission_dup_help() and stop. There is no spec. */
    uint32_t version; /**< Print the release and stop. There is no spec. */
} lattice_submission_switches;

/** Reads the command line, copying all that `options` points to (NULL selects the defaults). The
 *  caller releases `*out` with lattice_submission_free(). Fails with INVALID, LIMIT or NOMEM.
 *  @since 0.1 */
lattice_status lattice_submission_new(const lattice_submission_options *options,
                                      lattice_submission **out, lattice_error *error);
/** Accepts NULL. @since 0.1 */
void lattice_submission_free(lattice_submission *submission);

/** The file to hand to lattice_submission_read_script(), or "-" for standard input. NULL if no
 *  script is needed: with `-- COMMAND`, --wrap, --help or --version. @since 0.1 */
const char *lattice_submission_get_script_path(const lattice_submission *submission);

/** Reads the script, in time linear in `size`, which the caller bounds. `file_name` is for messages
 *  and the job's default name; NULL or "-" stands for a script that has none. Fails with INVALID,
 *  LIMIT or NOMEM, changing nothing, and with STATE if no script is needed or one has been read.
 *  @since 0.1 */
lattice_status lattice_submission_read_script(lattice_submission *submission, const void *bytes,
                                              size_t size, const char *file_name,
                                              lattice_error *error);

/** The command line over the SBATCH_* variables over the script's header. NULL while a script is
 *  still needed, and with --help or --version. The INHERIT flags are left to the caller.
 *  @since 0.1 */
const lattice_job_spec *lattice_submission_get_spec(const lattice_submission *submission);

/** Never NULL. A script's header can turn more of them on, so look again after reading it.
 *  @since 0.1 */
const lattice_submission_switches *
lattice_submission_get_switches(const lattice_submission *submission);

/** Lines for the user, such as "job.sh:3: --hint has no effect: ...", ended by NULL and free of
 *  control characters. Never NULL, and empty until there is a spec. @since 0.1 */
const char *const *lattice_submission_get_warnings(const lattice_submission *submission);

/** A JSON object of what the script's header alone sets, among `name`, `nodes`, `ntasks`,
 *  `ntasks_per_node`, `gpus_per_node`, `walltime_seconds`, `array` and `output`. Release `*json`
 *  with lattice_free(). Fails with NOMEM. @since 0.1 */
lattice_status lattice_submission_dup_directives(const lattice_submission *submission, char **json,
                                                 lattice_error *error);

/** The options of a dialect, under headings, for --help; the usage line and examples are the
 *  caller's. Release `*text` with lattice_free(). Fails with NOMEM. @since 0.1 */
lattice_status lattice_submission_dup_help(lattice_dialect dialect, char **text,
                                           lattice_error *error);

/** Its layout never changes, and its texts last for ever. */
typedef struct lattice_submission_option {
    const char *name;
    const char *value_name; /**< NULL: it takes no value. In brackets: the value is optional. */
    const char *help;       /**< NULL for an option that has no effect. */
    char letter;            /**< Or 0. */
} lattice_submission_option;

/** Gives the options of a dialect's command line by their index from 0, and returns 0 after the
 *  last. @since 0.1 */
int lattice_submission_find_option(lattice_dialect dialect, size_t index,
                                   lattice_submission_option *option);

#ifdef __cplusplus
}
#endif

#endif
