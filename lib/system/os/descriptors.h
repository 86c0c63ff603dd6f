/* Passes open files over a Unix socket. Nothing here allocates. */
#ifndef LATTICE_SYSTEM_OS_DESCRIPTORS_H
#define LATTICE_SYSTEM_OS_DESCRIPTORS_H

#include <stdbool.h>
#include <sys/types.h>

enum {
    LATTICE__MOST_DESCRIPTORS = 8 /* With one packet. */
};

/* False leaves the cause in errno. */
bool lattice__descriptors_send(int fd, const void *packet, size_t size, const int *files,
                               size_t count);
/* Like recv(). Each of `files` is -1 unless it came with the packet. */
ssize_t lattice__descriptors_receive(int fd, void *packet, size_t capacity, int *files,
                                     size_t count);

#endif
