/* The small files and the links of /sys and /proc, any of which may be gone at any moment. */
#ifndef LATTICE_SYSTEM_HARDWARE_ATTRIBUTE_H
#define LATTICE_SYSTEM_HARDWARE_ATTRIBUTE_H

#include <stdbool.h>

#include "base/macros.h"
#include "system/os/listing.h"

/* Each `path` is relative to the descriptor `at`. If that is -1, nothing is found. */

/* A descriptor to stand as `at`, or -1. */
int lattice__attribute_enter(int at, const char *path);
/* The same for the directory that stands for "/". `root` may be NULL or empty. */
int lattice__attribute_enter_root(const char *root);

/* The first line, printable and without blanks at its end. False leaves `text` empty, and the cause
 * in errno. */
bool lattice__attribute_read(int at, const char *path, char *text, size_t capacity);
/* The last part of a link's target. False leaves `name` empty. */
bool lattice__attribute_read_link(int at, const char *path, char *name, size_t capacity);
bool lattice__attribute_exists(int at, const char *path);

/* NULL leaves the cause in errno. */
DIR *lattice__attribute_list(int at, const char *path);
/* Gives each name that does not start with '.', and then NULL. Accepts NULL. */
const char *lattice__attribute_next(DIR *listing);

#endif
