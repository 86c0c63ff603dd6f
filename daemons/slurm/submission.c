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

lattice_submission *read_value(const char *name, const char *value)
{
    json_auto_t *word = checked(json_sprintf("--%s=%s", name, value));
    lattice_submission_options options = {
        .size = sizeof(options),
        .arguments = (const char *[]){ text_of(word, ""), NULL },
        .dialect = LATTICE_DIALECT_SALLOC,
    };
    lattice_submission *submission;
    return lattice_submission_new(&options, &submission, NULL) == LATTICE_OK ? submission : NULL;
}

void print_warnings(const lattice_submission *submission)
{
    for (const char *const *line = lattice_submission_get_warnings(submission); *line; line++)
        tell("warning: %s", *line);
}
