#include "system/runtime/identity.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "system/os/file.h"

lattice_status lattice__become(const PB(Identity) *identity, lattice_error *error)
{
    if (geteuid() != 0 && geteuid() != identity->uid)
        return lattice__fail(error, LATTICE_ERR_DENIED, "",
                             "the node's agent is not root, so it cannot act for user %s",
                             identity->user);
    /* To the calls below, -1 means "leave it as it is", which is root. */
    if (identity->uid == (uid_t)-1 || identity->gid == (gid_t)-1)
        return lattice__fail(error, LATTICE_ERR_DENIED, "", "user %s has no account",
                             identity->user);
    if (geteuid() == 0 && (setgroups(identity->n_groups, identity->groups) != 0 ||
                           setgid(identity->gid) != 0 || setuid(identity->uid) != 0))
        return lattice__fail_errno(error, errno, "", "cannot become user %s", identity->user);
    return LATTICE_OK;
}

lattice_status lattice__give_file(const char *path, const void *bytes, size_t size, mode_t mode,
                                  const PB(Identity) *owner, lattice_error *error)
{
    OWNED(close) int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0);
    if (fd < 0 || !lattice__write_all(fd, bytes, size) || fchmod(fd, mode) != 0 ||
        (geteuid() == 0 && fchown(fd, owner->uid, owner->gid) != 0))
        return lattice__fail_errno(error, errno, "", "cannot write %s", path);
    return LATTICE_OK;
}
