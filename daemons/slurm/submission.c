/* The options that ask for an allocation. */
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "slurm.h"

static int32_t local_offset(int64_t unix_seconds, void *unused)
{
    (void)unused;
    struct tm local;
    return localtime_r(&(time_t){ unix_seconds }, &local) ? (int32_t)local.tm_gmtoff : 0;
}

lattice_submission *submission_of(const char *const *words, lattice_dialect dialect)
{
    char *directory = current_directory();
    lattice_submission_options options = {
        .size = sizeof(options),
        .arguments = words,
        .environment = (const char *const *)environ,
        .current_dir = directory,
        .utc_offset = local_offset,
        .now_ms = now_ms(),
        .dialect = dialect,
    };
    lattice_submission *submission;
    lattice_error error;
    lattice_status status = lattice_submission_new(&options, &submission, &error);
    free(directory);
    if (status != LATTICE_OK) {
        complain_of(NULL, &error);
        exit(EXIT_BAD_OPTION);
    }
    return submission;
}

void print_warnings(const lattice_submission *submission)
{
    for (const char *const *line = lattice_submission_get_warnings(submission); *line; line++)
        tell("warning: %s", *line);
}
