/* A part of RE2's syntax, matched in time that is linear in the text. */
#ifndef LATTICE_CORE_CEL_REGEX_H
#define LATTICE_CORE_CEL_REGEX_H

#include "base/arena.h"

struct regex;

/* NULL if the arena fails, or with `*fault` set to words such as "an open bracket". */
const struct regex *lattice__regex_compile(struct lattice__arena *arena, const char *pattern,
                                           size_t size, const char **fault);
/* Whether it matches anywhere. Adds its work to `*steps`, and gives up past `most_steps`. */
bool lattice__regex_search(const struct regex *regex, const char *text, size_t size, size_t *steps,
                           size_t most_steps);

#endif
