/* The files of libraft's directory, by their names. */
#ifndef LATTICE_SYSTEM_QUORUM_SURVEY_H
#define LATTICE_SYSTEM_QUORUM_SURVEY_H

#include <stdint.h>

#include "system/os/file.h"

struct lattice__survey {
    size_t snapshot_count;
    uint64_t newest_index, previous_index;
    char newest_name[NAME_MAX + 1];
    bool is_newest_whole; /* It is not empty, and has its .meta file. */
    bool has_entries, has_term;
    bool covers_newest; /* The log leads from the previous snapshot to the newest. */
};

lattice_status lattice__survey_take(const char *directory, struct lattice__survey *survey,
                                    lattice_error *error);
/* Moves the files whose names start with `prefix` into a new directory within, which it names. The
 * lock stays. */
lattice_status lattice__set_aside(const char *directory, const char *prefix,
                                  struct lattice__path *place, lattice_error *error);

#endif
