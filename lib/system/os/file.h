#ifndef LATTICE_SYSTEM_OS_FILE_H
#define LATTICE_SYSTEM_OS_FILE_H

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

#include <lattice/error.h>

#include "base/buffer.h"

/* For `OWNED(close) int fd`. */
void lattice__close_at_exit(const int *fd);
#define close_at_exit lattice__close_at_exit
/* What MOVE is for a pointer. */
static inline int lattice__move_fd(int *fd)
{
    int moved = *fd;
    *fd = -1;
    return moved;
}

/* A path for a system call. One that is too long becomes empty, which every call refuses. */
struct lattice__path {
    char text[PATH_MAX];
};
struct lattice__path lattice__path_join(const char *directory, const char *name);
struct lattice__path lattice__path_format(const char *format, ...) PRINTF_LIKE(1, 2);

/* Appends what is left to read. `name` is for messages. Fails with LIMIT or SYSTEM. */
lattice_status lattice__read_all(int fd, const char *name, size_t limit_bytes,
                                 struct lattice__buffer *contents, lattice_error *error);
/* Appends a whole file to `contents`. Fails with NOT_FOUND, LIMIT or SYSTEM. */
lattice_status lattice__file_read(const char *path, size_t limit_bytes,
                                  struct lattice__buffer *contents, lattice_error *error);

/* False leaves the cause in errno. */
bool lattice__write_all(int fd, const void *bytes, size_t size);
/* Writes to a file that exists, as in /proc or a cgroup. False leaves the cause in errno. */
bool lattice__file_set(const char *path, const char *text);

/* Flushes a file or a directory to its disk. False leaves the cause in errno. */
bool lattice__sync(const char *path);

/* Readers see the old contents or the new. `durable` makes that hold through a power cut. */
lattice_status lattice__file_replace(const char *path, const void *bytes, size_t size, mode_t mode,
                                     bool durable, lattice_error *error);

/* Makes a directory with exactly `mode`, and any missing parents. One that exists is left alone. */
lattice_status lattice__directory_make(const char *path, mode_t mode, lattice_error *error);

/* Removes what it can of a tree, without following links or entering mounts. */
void lattice__directory_remove(const char *path);

/* Keeps other processes out of a directory until `*fd` is closed. Fails with EXISTS if one has it.
 */
lattice_status lattice__directory_lock(const char *path, int *fd, lattice_error *error);

#endif
