/* The options that ask for an allocation. */
#include <stdlib.h>

#include "slurm.h"

lattice_submission *submission_of(const char *const *words, lattice_dialect dialect)
{
    lattice_submission *submission;
    lattice_error error;
    if (read_words(words, dialect, &submission, &error) != LATTICE_OK) {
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
