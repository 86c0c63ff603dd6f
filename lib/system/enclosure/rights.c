#include "system/enclosure/rights.h"

#include <errno.h>
#include <grp.h>
#include <stdlib.h>

#include "system/enclosure/calls.h"

void lattice__rights_borrow(const PB(Identity) *user)
{
    if (user && getuid() == 0 &&
        (setgroups(user->n_groups, user->groups) != 0 || setegid(user->gid) != 0 ||
         seteuid(user->uid) != 0))
        _exit(EXIT_FAILURE);
}

void lattice__rights_return(const PB(Identity) *user)
{
    int cause = errno;
    if (user && getuid() == 0 && (seteuid(0) != 0 || setegid(getgid()) != 0))
        _exit(EXIT_FAILURE);
    errno = cause;
}

int lattice__open_as(const PB(Identity) *user, int directory, const char *path, int flags,
                     uint64_t resolve)
{
    lattice__rights_borrow(user);
    int fd = lattice__open_resolving(directory, path, flags, resolve);
    lattice__rights_return(user);
    return fd;
}
