/* File names as Slurm's patterns give them. */
#ifndef LATTICE_CORE_STEP_FILE_PATTERN_H
#define LATTICE_CORE_STEP_FILE_PATTERN_H

#include <stdint.h>

#include "base/buffer.h"

struct lattice__pattern_values {
    uint64_t job;
    uint64_t array_id; /* 0 outside an array. */
    uint32_t array_index;
    const char *job_name, *user;
    const char *node_name; /* NULL leaves %N as it is. */
    bool is_step;          /* If not, it is the job's script. */
    uint32_t step, node, rank;
};

/* Appends the path. A relative one is put under `directory`, unless that is empty. */
void lattice__pattern_expand(const struct lattice__pattern_values *values, const char *directory,
                             const char *pattern, struct lattice__buffer *path);

/* What has a file of its own. */
enum lattice__pattern_scope {
    LATTICE__FILE_OF_STEP,
    LATTICE__FILE_OF_NODE,
    LATTICE__FILE_OF_RANK,
};
enum lattice__pattern_scope lattice__pattern_get_scope(const char *pattern);

/* The descriptor that a name such as /dev/stdout or /dev/fd/7 stands for, or -1. */
int lattice__pattern_get_descriptor(const char *pattern);

#endif
