/* Each test has a mount namespace, and a root, of its own. */
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>

#include "../../support/test.h"
#include "system/enclosure/calls.h"
#include "system/enclosure/filesystems.h"
#include "system/enclosure/rights.h"
#include "system/enclosure/targets.h"
#include "system/os/file.h"

enum {
    NOBODY = 65534
};

static PB(Identity) user;
static int old_root;

static bool enter_new_root(void)
{
    if (getuid() != 0 || unshare(CLONE_NEWNS) != 0) {
        printf("Skipped: mounts need root\n");
        return false;
    }
    user = (PB(Identity))PB_INIT(IDENTITY);
    user.uid = user.gid = NOBODY;
    user.home = "/users/nobody";
    old_root = open("/", O_PATH | O_CLOEXEC);
    ck_assert_int_eq(syscall(SYS_mount, NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), 0);
    ck_assert_int_eq(syscall(SYS_mount, "tmpfs", "/tmp", "tmpfs", 0, "mode=755"), 0);
    ck_assert_int_eq(mkdir("/tmp/proc", 0755), 0);
    ck_assert_int_eq(syscall(SYS_mount, "/proc", "/tmp/proc", NULL, MS_BIND | MS_REC, NULL), 0);
    ck_assert(chdir("/tmp") == 0 && chroot(".") == 0);
    return true;
}

/* The test's runner needs its files. */
static void leave_new_root(void)
{
    ck_assert(fchdir(old_root) == 0 && chroot(".") == 0);
}

static bool attach_and_see_if_it_hides(const char *target)
{
    struct lattice__targets targets = { &user };
    OWNED(close) int mount = -1;
    assert_ok(lattice__tmpfs_open(0, &mount, &last_error));
    assert_ok(lattice__targets_attach(&targets, mount, target, false, &last_error));
    assert_ok(lattice__targets_seal(&targets, &last_error));
    return targets.hides_files;
}

START_TEST(a_login_is_kept_from_mounts_where_root_might_write)
{
    if (!enter_new_root())
        return;
    ck_assert(mkdir("/mnt", 0755) == 0 && mkdir("/tmp", 0) == 0 && chmod("/tmp", 01777) == 0);
    ck_assert(!attach_and_see_if_it_hides("/mnt"));
    ck_assert(!attach_and_see_if_it_hides("/user/data"));
    ck_assert(attach_and_see_if_it_hides("/tmp"));
    ck_assert(attach_and_see_if_it_hides("/users"));
    leave_new_root();
}
END_TEST

static bool can_open(const char *path, int flags)
{
    OWNED(close) int fd = lattice__open_as(&user, AT_FDCWD, path, flags, 0);
    return fd >= 0;
}

START_TEST(a_mirror_allows_what_an_acl_did)
{
    if (!enter_new_root())
        return;
    bool may_list = _i;
    struct {
        struct posix_acl_xattr_header header;
        struct posix_acl_xattr_entry entries[5];
    } acl = { { POSIX_ACL_XATTR_VERSION },
              { { ACL_USER_OBJ, 7 },
                { ACL_USER, may_list ? 5 : 1, NOBODY },
                { ACL_GROUP_OBJ, 0 },
                { ACL_MASK, 5 },
                { ACL_OTHER, may_list ? 0 : 5 } } };
    ck_assert_int_eq(mkdir("/project", 0700), 0);
    if (setxattr("/project", "system.posix_acl_access", &acl, sizeof(acl), 0) == 0) {
        attach_and_see_if_it_hides("/project/input");
        ck_assert(can_open("/project/input", O_RDONLY));
        ck_assert(can_open("/project", O_RDONLY) == may_list);
    } else {
        ck_assert_int_eq(errno, EOPNOTSUPP);
        printf("Skipped: a tmpfs has no ACLs here\n");
    }
    leave_new_root();
}
END_TEST

START_TEST(a_preparer_that_acts_for_a_user_still_dies_with_its_parent)
{
    if (!enter_new_root())
        return;
    int during = 0, after = 0;
    ck_assert_int_eq(prctl(PR_SET_PDEATHSIG, SIGKILL), 0);
    lattice__rights_borrow(&user);
    prctl(PR_GET_PDEATHSIG, &during);
    lattice__rights_return(&user);
    prctl(PR_GET_PDEATHSIG, &after);
    ck_assert(during == SIGKILL && after == SIGKILL);
    ck_assert(geteuid() == 0 && getegid() == getgid());
    leave_new_root();
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_login_is_kept_from_mounts_where_root_might_write);
    tcase_add_loop_test(tests, a_mirror_allows_what_an_acl_did, 0, 2);
    tcase_add_test(tests, a_preparer_that_acts_for_a_user_still_dies_with_its_parent);
}
