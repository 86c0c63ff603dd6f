#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "slurm.h"

/* More than any server takes, so that the server is the one to name its limit. */
enum {
    LARGEST_SCRIPT_BYTES = 48 << 20
};

static int print_help(void)
{
    char *options;
    lattice_error error;
    if (lattice_submission_dup_help(LATTICE_DIALECT_SBATCH, &options, &error) != LATTICE_OK)
        fail("%s", error.message);
    printf("Usage: sbatch [OPTIONS] [SCRIPT [ARGUMENT...]]\n\n%s\n"
           "This is Lattice %s, standing in for Slurm.\n",
           options, lattice_version());
    lattice_free(options);
    return EXIT_SUCCESS;
}

static int read_script(lattice_submission *submission, const char *path)
{
    /* Standard input can be a socket, which cannot be opened again by its name. */
    bool is_stdin = strcmp(path, "-") == 0 || strcmp(path, "/dev/stdin") == 0;
    FILE *file = is_stdin ? stdin : fopen(path, "rb");
    if (!file)
        fail("Unable to open file %s", path);
    char *text = checked(malloc(LARGEST_SCRIPT_BYTES));
    size_t size = fread(text, 1, LARGEST_SCRIPT_BYTES, file);
    if (ferror(file))
        fail("Unable to read file %s: %s", path, strerror(errno));
    if (size == LARGEST_SCRIPT_BYTES)
        fail("%s is far too large for a script", path);
    if (!is_stdin)
        fclose(file);

    lattice_error error;
    lattice_status status = lattice_submission_read_script(submission, text, size, path, &error);
    bool is_text = size > 0 && !memchr(text, '\0', size);
    free(text);
    if (status == LATTICE_OK)
        return EXIT_SUCCESS;
    complain_of(NULL, &error);
    return is_text ? EXIT_BAD_OPTION : EXIT_FAILURE;
}

/* Of an array, the highest of its tasks'. A job that a signal ended counts as 1. */
static int wait_for_exit_code(struct cli *cli, uint64_t id, bool is_array)
{
    lattice_job *last;
    lattice_error error;
    if ((is_array ? lattice_client_wait_array : lattice_client_wait)(cli->client, id, 0, &last,
                                                                     &error) != LATTICE_OK) {
        complain_of(NULL, &error);
        return EXIT_FAILURE;
    }
    int highest = last->state == LATTICE_JOB_COMPLETED ? EXIT_SUCCESS : EXIT_FAILURE;
    lattice_job_free(last);
    if (highest == EXIT_SUCCESS)
        return highest;

    json_t *request = checked(json_pack("{s:I}", is_array ? "array_id" : "id", (json_int_t)id));
    json_t *jobs = is_array ? demand_all(cli, "ListAllocations", request, "allocations")
                            : checked(json_pack("[o]", demand(cli, "GetAllocation", request)));
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        const json_t *job = json_array_get(jobs, i);
        int code = (int)number_of(job, "exit_code");
        if (strcmp(text_of(job, "reason"), "exit_code") == 0 && code > highest)
            highest = code;
    }
    json_decref(jobs);
    return highest;
}

static int submit(struct cli *cli, const lattice_submission *submission)
{
    const lattice_submission_switches *switches = lattice_submission_get_switches(submission);
    lattice_job_spec spec = *lattice_submission_get_spec(submission);
    spec.flags |= LATTICE_JOB_INHERIT_UMASK | LATTICE_JOB_INHERIT_LIMITS;
    spec.flags |= switches->test_only ? LATTICE_JOB_CHECK_ONLY : 0;
    if (switches->verbose)
        add_option(cli, "verbose", "");
    if (!switches->quiet)
        print_warnings(submission);

    uint64_t id;
    lattice_error error;
    if (lattice_client_submit(connect_client(cli), &spec, &id, &error) != LATTICE_OK) {
        complain_of("Batch job submission failed", &error);
        return EXIT_FAILURE;
    }
    if (switches->test_only) {
        tell("Job would be accepted; nothing was submitted");
        return EXIT_SUCCESS;
    }
    if (!switches->quiet)
        printf("%s%" PRIu64 "\n", switches->parsable ? "" : "Submitted batch job ", id);
    fflush(stdout);
    return switches->wait ? wait_for_exit_code(cli, id, spec.task_group) : EXIT_SUCCESS;
}

int sbatch_main(struct cli *cli, int count, char **words)
{
    (void)count;
    lattice_submission *submission =
        submission_of((const char *const *)words + 1, LATTICE_DIALECT_SBATCH);
    const lattice_submission_switches *switches = lattice_submission_get_switches(submission);
    const char *path = lattice_submission_get_script_path(submission);
    int exit_code = path ? read_script(submission, path) : EXIT_SUCCESS;
    if (exit_code == EXIT_SUCCESS)
        exit_code = switches->help      ? print_help()
                    : switches->version ? print_version()
                                        : submit(cli, submission);
    lattice_submission_free(submission);
    return exit_code;
}
