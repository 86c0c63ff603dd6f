/* Submissions written as rows of a table: what is typed, and what must come of it. */
#ifndef LATTICE_TESTS_CORE_SLURM_CASES_H
#define LATTICE_TESTS_CORE_SLURM_CASES_H

#include "../../support/test.h"

#include <lattice/script.h>

#include "base/macros.h"

/* Friday 2026-12-25, 03:46:06 UTC. Local time is Zurich's, and the current directory is /work. */
#define NOW_MS UINT64_C(1798170366000)

struct submit_case {
    const char *header; /* The lines of job.sh between "#!/bin/sh" and "true". */
    /* Each part of the outcome that is not the default, as "nodes=2 hold=1". NULL with `error`. */
    const char *outcome;
    const char *warnings; /* Part of each warning, one a line. NULL: there are none. */
    const char *error;    /* Part of "MESSAGE (HINT)". */
    const char *words[8]; /* The command line. */
    const char *environment[6];
    const char *file; /* All of job.sh, in place of `header`. */
    size_t file_size; /* If it has NUL bytes. */
};

/* Reads the script too, if one is needed. `*out` is set even if that fails. */
lattice_status submit(const struct submit_case *row, lattice_dialect dialect,
                      lattice_submission **out);
void check_case(const struct submit_case *row, lattice_dialect dialect);

/* Reads a file under tests/. Release it with lattice_free(). */
char *read_test_file(const char *path, size_t *size);

/* Defines a test that checks each of `rows`. */
#define TEST_CASES(name, rows, dialect)   \
    START_TEST(name)                      \
    {                                     \
        check_case(&(rows)[_i], dialect); \
    }                                     \
    END_TEST
#define ADD_CASES(tests, name, rows) tcase_add_loop_test(tests, name, 0, ARRAY_LENGTH(rows))

#endif
