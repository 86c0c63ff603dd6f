/* Other people's test data, which is kept outside the project. */
#ifndef LATTICE_TESTS_SUPPORT_DATA_H
#define LATTICE_TESTS_SUPPORT_DATA_H

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static inline const char *data_directory(void)
{
    const char *given = getenv("LATTICE_TEST_DATA");
    return given ? given : TEST_SOURCE_DIR "/../../shared/data";
}

/* Ends the whole program as skipped, or in CI as failed. */
static inline void skip_without_data(void)
{
    enum {
        EXIT_SKIPPED = 77
    };
    if (access(data_directory(), F_OK) != 0) {
        printf("Skipped: there is no test data in %s; set LATTICE_TEST_DATA\n", data_directory());
        fflush(stdout);
        _exit(getenv("CI") ? EXIT_FAILURE : EXIT_SKIPPED);
    }
}

#endif
