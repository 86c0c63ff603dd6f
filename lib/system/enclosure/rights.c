#include "system/enclosure/rights.h"

#include <errno.h>
#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "system/enclosure/calls.h"
#include "system/os/file.h"

/* The kernel forgets at each change of ids that a process is to die with its parent. */
static void act_as(uid_t uid, gid_t gid)
{
    int death_signal = 0;
    if (prctl(PR_GET_PDEATHSIG, &death_signal) != 0 || setegid(gid) != 0 || seteuid(uid) != 0 ||
        prctl(PR_SET_PDEATHSIG, death_signal) != 0)
        _exit(EXIT_FAILURE);
}

void lattice__rights_borrow(const PB(Identity) *user)
{
    if (!user || getuid() != 0)
        return;
    if (setgroups(user->n_groups, user->groups) != 0)
        _exit(EXIT_FAILURE);
    act_as(user->uid, user->gid);
}

void lattice__rights_return(const PB(Identity) *user)
{
    int cause = errno;
    if (user && getuid() == 0)
        act_as(0, getgid());
    errno = cause;
}

bool lattice__rights_map(uid_t inner_uid, uid_t outer_uid, gid_t inner_gid, gid_t outer_gid)
{
    char users[40], groups[40];
    snprintf(users, sizeof(users), "%u %u 1", inner_uid, outer_uid);
    snprintf(groups, sizeof(groups), "%u %u 1", inner_gid, outer_gid);
    return lattice__file_set("/proc/self/setgroups", "deny") &&
           lattice__file_set("/proc/self/uid_map", users) &&
           lattice__file_set("/proc/self/gid_map", groups);
}

int lattice__open_as(const PB(Identity) *user, int directory, const char *path, int flags,
                     uint64_t resolve)
{
    lattice__rights_borrow(user);
    int fd = lattice__open_resolving(directory, path, flags, resolve);
    lattice__rights_return(user);
    return fd;
}
