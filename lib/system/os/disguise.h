/* Has a process take this machine for another, without changing it for anyone else. */
#ifndef LATTICE_SYSTEM_OS_DISGUISE_H
#define LATTICE_SYSTEM_OS_DISGUISE_H

#include <stdbool.h>
#include <sys/types.h>

struct lattice__disguise {
    const char *host_name;
    const char *hosts_file; /* It is seen as /etc/hosts. */
    /* Without root it takes a user namespace. That of this process is joined, if it is not 0, since
     * MPI's shared memory does not work between two. */
    pid_t fellow;
};

/* Like lattice__spawn(), with no input. False leaves the cause in errno. */
bool lattice__spawn_disguised(const struct lattice__disguise *disguise, const char *const *argv,
                              int output_fd, pid_t *pid);

#endif
