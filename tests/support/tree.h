/* Files below the scratch directory. Each path is relative to it, and missing parents are made. */
#ifndef LATTICE_TESTS_SUPPORT_TREE_H
#define LATTICE_TESTS_SUPPORT_TREE_H

#include "base/macros.h"

/* Adds a newline to `line`. */
void put(const char *line, const char *path, ...) PRINTF_LIKE(2, 3);
void put_link(const char *target, const char *path, ...) PRINTF_LIKE(2, 3);
void move(const char *from, const char *to);
/* A file, a link or a directory. */
void erase(const char *path);
/* `from` is a full path. */
void copy_tree(const char *from, const char *to);

#endif
