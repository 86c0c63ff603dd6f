#include "system/enclosure/container/root.h"

#include <errno.h>
#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/text.h"
#include "system/enclosure/calls.h"
#include "system/os/file.h"

enum {
    LARGEST_FILE_BYTES = 16 << 20
};

static lattice_status mount_layers(const char *image, int *root, lattice_error *error)
{
    /* Its path may have a comma or a colon. */
    OWNED(close) int lower = open(image, O_PATH | O_DIRECTORY | O_CLOEXEC);
    char options[96];
    snprintf(options, sizeof(options), "lowerdir=/proc/self/fd/%d,upperdir=upper,workdir=work",
             lower);
    if (lower < 0 || mkdir("upper", 0755) != 0 || mkdir("work", 0700) != 0 ||
        mkdir(LATTICE__CONTAINER_ROOT, 0755) != 0 ||
        syscall(SYS_mount, "overlay", LATTICE__CONTAINER_ROOT, "overlay", MS_NOSUID | MS_NODEV,
                options) != 0 ||
        (*root = open(LATTICE__CONTAINER_ROOT, O_PATH | O_CLOEXEC)) < 0)
        return lattice__fail_errno(error, errno, "", "cannot mount an overlay on the image");
    return LATTICE_OK;
}

/* Whatever else the image has by that name goes, so that no link leads a runtime astray. */
static lattice_status open_directory(int root, const char *name, int *fd, lattice_error *error)
{
    unlinkat(root, name, 0);
    mkdirat(root, name, 0755);
    *fd = openat(root, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return *fd >= 0 ? LATTICE_OK
                    : lattice__fail_errno(error, errno, "", "cannot make /%s in the image", name);
}

static lattice_status put_file(int directory, const char *name, const struct lattice__buffer *text,
                               mode_t mode, lattice_error *error)
{
    if (text->failed)
        return lattice__fail_nomem(error);
    if (unlinkat(directory, name, 0) != 0 && errno == EISDIR)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Mend the image.",
                             "the image has a directory in the place of its file %s", name);
    OWNED(close) int fd = openat(directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0 || !lattice__write_all(fd, text->data, text->size))
        return lattice__fail_errno(error, errno, "", "cannot write the container's %s", name);
    return LATTICE_OK;
}

/* Of two lines with one name or number the first counts, so the image's own follow `entries`. */
static lattice_status put_accounts(int root, int etc, const char *name,
                                   struct lattice__buffer *entries, lattice_error *error)
{
    OWNED(close)
    int fd = lattice__open_resolving(root, lattice__path_join("etc", name).text,
                                     O_RDONLY | O_NONBLOCK, RESOLVE_IN_ROOT);
    struct stat file;
    if (fd >= 0 && fstat(fd, &file) == 0 && S_ISREG(file.st_mode) &&
        file.st_size < LARGEST_FILE_BYTES)
        TRY(lattice__read_all(fd, name, (size_t)2 * LARGEST_FILE_BYTES, entries, error));
    return put_file(etc, name, entries, 0644, error);
}

static void describe_group(gid_t gid, const char *member, struct lattice__buffer *entries)
{
    const struct group *group = getgrgid(gid);
    if (group)
        lattice__buffer_format(entries, "%s:x:%u:%s\n", group->gr_name, gid, member);
}

static lattice_status put_user(int root, int etc, const PB(Identity) *user, lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer users = { 0 }, groups = { 0 };
    OWNED(close) int shell = lattice__open_resolving(root, user->shell, O_PATH, RESOLVE_IN_ROOT);
    lattice__buffer_format(&users, "%s:x:%u:%u::%s:%s\n", user->user, user->uid, user->gid,
                           user->home, shell >= 0 ? user->shell : "/bin/sh");
    describe_group(user->gid, "", &groups);
    for (size_t i = 0; i < user->n_groups; i++) {
        if (user->groups[i] != user->gid)
            describe_group(user->groups[i], user->user, &groups);
    }
    TRY(put_accounts(root, etc, "passwd", &users, error));
    return put_accounts(root, etc, "group", &groups, error);
}

static lattice_status put_hosts(int etc, lattice_error *error)
{
    static const char *const names[] = { "hosts", "resolv.conf" };
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
        lattice_status status = lattice__file_read(lattice__path_join("/etc", names[i]).text,
                                                   LARGEST_FILE_BYTES, &text, error);
        if (status != LATTICE_ERR_NOT_FOUND)
            TRY(status);
        TRY(put_file(etc, names[i], &text, 0644, error));
    }
    return LATTICE_OK;
}

lattice_status lattice__container_root_make(const char *image, const PB(Identity) *user,
                                            lattice_error *error)
{
    OWNED(close) int root = -1, etc = -1, tools = -1;
    TRY(mount_layers(image, &root, error));
    static const char *const points[] = { "dev", "proc", "sys", "tmp" };
    for (size_t i = 0; i < ARRAY_LENGTH(points); i++) {
        OWNED(close) int point = -1;
        TRY(open_directory(root, points[i], &point, error));
    }
    /* runc gives a tmpfs the mode of the directory that it covers. */
    if (fchmodat(root, "tmp", 01777, 0) != 0)
        return lattice__fail_errno(error, errno, "", "cannot open the container's /tmp to all");
    TRY(open_directory(root, "etc", &etc, error));
    TRY(put_user(root, etc, user, error));
    TRY(put_hosts(etc, error));
    TRY(open_directory(root, &LATTICE__CONTAINER_TOOLS[1], &tools, error));
    return put_file(root, &LATTICE__CONTAINER_PROGRAM[1], &(struct lattice__buffer){ 0 }, 0755,
                    error);
}
