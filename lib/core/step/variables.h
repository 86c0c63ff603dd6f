/* Puts an environment together. The first to name a variable wins. */
#ifndef LATTICE_CORE_STEP_VARIABLES_H
#define LATTICE_CORE_STEP_VARIABLES_H

#include "base/map.h"
#include "core/message/message.h"

/* Zeroed, it is empty. Each text in its buffers is ended by a NUL. */
struct lattice__variables {
    struct lattice__buffer list;  /* NAME=value. It has failed if memory ran out for any part. */
    struct lattice__buffer unset; /* The names that were given no value. */
    struct lattice__arena names;
    struct lattice__map claimed;
};

void lattice__variables_clear(struct lattice__variables *variables);
#define lattice__variables_clear_at_exit lattice__variables_clear

/* `name` has `size` bytes. A NULL value keeps it unset, whatever is inherited later. */
void lattice__variables_put(struct lattice__variables *variables, const char *name, size_t size,
                            const char *value);
/* In these, `names` are separated by blanks. */
void lattice__variables_set(struct lattice__variables *variables, const char *names,
                            const char *value);
void lattice__variables_set_number(struct lattice__variables *variables, const char *names,
                                   uint64_t value);
/* Clears `value`. One that is too long for a program to be run with is left unset. */
void lattice__variables_set_buffer(struct lattice__variables *variables, const char *names,
                                   struct lattice__buffer *value);
/* A number for each of `count` nodes, as Slurm writes them: "8(x2),4". */
void lattice__variables_set_counts(struct lattice__variables *variables, const char *names,
                                   size_t count,
                                   uint32_t (*count_on)(const void *userdata, size_t node),
                                   const void *userdata);
/* From texts that are each ended by a NUL. One that has no '=' unsets. */
void lattice__variables_add(struct lattice__variables *variables, const void *texts, size_t size);

/* NULL if it is unset. Valid until the next change. */
const char *lattice__variables_get(const struct lattice__variables *variables, const char *name);

/* Points to each of such texts, and then to NULL. `count` may be NULL. */
char **lattice__texts_split(struct lattice__arena *arena, char *texts, size_t size, size_t *count);

#endif
