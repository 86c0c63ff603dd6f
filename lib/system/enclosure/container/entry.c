#include "system/enclosure/container/entry.h"

#include <errno.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    NEEDED = 1 << CAP_SYS_ADMIN | 1 << CAP_SYS_CHROOT
};

static bool keep_only(uint32_t capabilities)
{
    struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct sets[2] = { { capabilities, capabilities, capabilities } };
    return syscall(SYS_capset, &header, sets) == 0;
}

bool lattice__entry_reserve(void)
{
    struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct sets[2];
    if (syscall(SYS_capget, &header, sets) != 0)
        return false;
    /* Nothing can be added to this set once the bounding set is empty. */
    sets[0].inheritable = NEEDED;
    sets[1].inheritable = 0;
    if (syscall(SYS_capset, &header, sets) != 0)
        return false;
    for (unsigned long each = 0; prctl(PR_CAPBSET_READ, each, 0, 0, 0) >= 0; each++) {
        if (prctl(PR_CAPBSET_DROP, each, 0, 0, 0) != 0)
            return false;
    }
    return prctl(PR_SET_KEEPCAPS, 1, 0, 0, 0) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0;
}

bool lattice__entry_pass_on(void)
{
    return keep_only(NEEDED) &&
           prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_SYS_ADMIN, 0, 0) == 0 &&
           prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_SYS_CHROOT, 0, 0) == 0;
}

bool lattice__entry_was_passed_on(void)
{
    return prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_IS_SET, CAP_SYS_CHROOT, 0, 0) == 1 &&
           prctl(PR_CAPBSET_READ, CAP_SYS_CHROOT, 0, 0, 0) == 0;
}

bool lattice__entry_use(int container)
{
    bool is_inside =
        keep_only(NEEDED) && unshare(CLONE_FS) == 0 && setns(container, CLONE_NEWNS) == 0;
    int cause = errno;
    if (!lattice__entry_waive())
        return false;
    errno = cause;
    return is_inside;
}

bool lattice__entry_waive(void)
{
    return keep_only(0);
}
