/* STAND_IN_DRIVER says how the stand-in misbehaves, in words such as "hang" or "sticky=700". */
#ifndef LATTICE_TESTS_STAND_IN_SETTINGS_H
#define LATTICE_TESTS_STAND_IN_SETTINGS_H

#include <stdlib.h>
#include <string.h>

/* 1 for a bare word. */
static inline long setting(const char *name, long otherwise)
{
    size_t size = strlen(name);
    for (const char *word = getenv("STAND_IN_DRIVER"); word && *(word += strspn(word, " "));
         word += strcspn(word, " ")) {
        if (strncmp(word, name, size) == 0 && strchr("= ", word[size]))
            return word[size] == '=' ? strtol(word + size + 1, NULL, 10) : 1;
    }
    return otherwise;
}

#endif
