#include "system/enclosure/targets.h"

#include <dirent.h>
#include <errno.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/error.h"
#include "base/text.h"
#include "system/enclosure/calls.h"
#include "system/enclosure/filesystems.h"
#include "system/enclosure/rights.h"
#include "system/os/file.h"
#include "system/os/listing.h"

enum {
    MOST_MIRRORED_ENTRIES = 1024
};

/* As much of a target as exists. */
struct place {
    int fd;
    struct stat status;
    struct lattice__path path; /* Without links. */
    const char *missing;       /* The rest. */
};

static void close_place_at_exit(const struct place *place)
{
    lattice__close_at_exit(&place->fd);
}

/* False leaves the cause in errno. */
static bool find_place(const PB(Identity) *user, const char *target, struct place *place)
{
    struct lattice__path head;
    size_t size = (size_t)snprintf(head.text, sizeof(head.text), "%s", target);
    errno = ENAMETOOLONG;
    if (size >= sizeof(head.text))
        return false;
    while ((place->fd = lattice__open_as(user, AT_FDCWD, size ? head.text : "/", O_PATH, 0)) < 0) {
        if (errno != ENOENT || !size)
            return false;
        size = (size_t)(strrchr(head.text, '/') - head.text);
        head.text[size] = '\0';
    }
    place->missing = target + size + strspn(target + size, "/");
    char link[32];
    snprintf(link, sizeof(link), "/proc/self/fd/%d", place->fd);
    ssize_t length = readlink(link, place->path.text, sizeof(place->path.text) - 1);
    place->path.text[GREATER(length, 0)] = '\0';
    lattice__rights_borrow(user);
    bool is_found = length > 0 && fstat(place->fd, &place->status) == 0;
    lattice__rights_return(user);
    return is_found;
}

static bool is_root(const struct place *place)
{
    return strcmp(place->path.text, "/") == 0;
}

static bool is_at_top(const struct place *place)
{
    return !strchr(place->path.text + 1, '/');
}

/* It starts with the name of the top-level directory that the target is in. */
static const char *path_from_top(const struct place *place)
{
    return is_root(place) ? place->missing : place->path.text + 1;
}

static bool has_same_top(const char *one, const char *other)
{
    size_t size = strcspn(one, "/");
    return strcspn(other, "/") == size && strncmp(one, other, size) == 0;
}

static bool is_systems(const struct place *place)
{
    static const char *const names[] = { "bin",   "boot",   "dev",  "etc",  "lib", "lib32",
                                         "lib64", "libx32", "proc", "root", "run", "sbin",
                                         "sys",   "usr",    "var",  "" };
    const char *path = path_from_top(place);
    if (lattice__text_starts_with(path, "var/tmp/") ||
        (strcmp(path, "var/tmp") == 0 && *place->missing))
        return false;
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        if (has_same_top(path, names[i]))
            return true;
    }
    return false;
}

static bool has_dots(const char *path)
{
    return strstr(path, "/./") || strstr(path, "/../") || lattice__text_ends_with(path, "/.") ||
           lattice__text_ends_with(path, "/..");
}

static bool is_dot(const char *name)
{
    return strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

static DIR *list(int directory)
{
    int fd = openat(directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? NULL : fdopendir(fd);
}

static bool is_empty(int directory)
{
    OWNED(closedir) DIR *listing = list(directory);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        if (!is_dot(entry->d_name))
            return false;
    }
    return listing != NULL;
}

static bool make_entry(int directory, const char *name, bool is_directory)
{
    return (is_directory ? mkdirat(directory, name, 0755)
                         : mknodat(directory, name, S_IFREG | 0644, 0)) == 0;
}

static bool mirror_entry(int original, const struct dirent *entry, int mirror)
{
    const char *name = entry->d_name;
    /* An entry may be the mount of a server that does not answer. */
    struct stat status = { .st_mode = (mode_t)DTTOIF(entry->d_type) };
    if (entry->d_type == DT_UNKNOWN &&
        fstatat(original, name, &status, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT) != 0)
        return errno == ENOENT;
    if (S_ISLNK(status.st_mode)) {
        struct lattice__path link = { "" };
        return readlinkat(original, name, link.text, sizeof(link.text) - 1) < 0 ||
               symlinkat(link.text, mirror, name) == 0;
    }
    OWNED(close) int clone = lattice__mount_clone(original, name);
    if (clone < 0)
        return errno == ENOENT || errno == ESTALE;
    return make_entry(mirror, name, S_ISDIR(status.st_mode)) &&
           lattice__mount_attach(clone, mirror, name) == 0;
}

static bool may(const PB(Identity) *user, const struct place *place, int access)
{
    lattice__rights_borrow(user);
    bool is_allowed = faccessat(place->fd, ".", access, AT_EACCESS) == 0;
    lattice__rights_return(user);
    return is_allowed;
}

/* A mirror lacks the original's ACL, so its mode has to say what the user may do there. */
static mode_t mode_of_mirror(const PB(Identity) *user, const struct place *place)
{
    /* Without root the mirror is the user's own, who has to make entries in it. */
    if (getuid() != 0)
        return 0755;
    return (place->status.st_mode & 07222) | (may(user, place, R_OK) ? 0444 : 0) |
           (may(user, place, X_OK) ? 0111 : 0);
}

static lattice_status add_mirror(struct lattice__targets *targets, const struct place *place,
                                 const struct lattice__mirror **out, lattice_error *error)
{
    if (targets->mirror_count == ARRAY_LENGTH(targets->mirrors))
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "too many targets are missing");
    OWNED(closedir) DIR *listing = list(place->fd);
    OWNED(close) int mount = -1;
    if (!listing)
        return lattice__fail_errno(error, errno, "", "cannot list %s", place->path.text);
    TRY(lattice__tmpfs_open(0, &mount, error));
    struct stat status;
    bool is_done = fstat(mount, &status) == 0 &&
                   fchmodat(mount, ".", mode_of_mirror(targets->user, place), 0) == 0 &&
                   (getuid() != 0 ||
                    fchownat(mount, ".", place->status.st_uid, place->status.st_gid, 0) == 0) &&
                   lattice__mount_attach(mount, place->fd, "") == 0;
    size_t count = 0;
    for (const struct dirent *entry; is_done && (entry = readdir(listing));) {
        if (++count > MOST_MIRRORED_ENTRIES)
            return lattice__fail(error, LATTICE_ERR_INVALID, "Choose another target.",
                                 "%s has too many entries to add one", place->path.text);
        is_done = is_dot(entry->d_name) || mirror_entry(place->fd, entry, mount);
    }
    /* A process does not see what is mounted on its own root, until it enters the namespace. */
    if (!is_done || (is_root(place) && (fchdir(mount) != 0 || chroot(".") != 0)))
        return lattice__fail_errno(error, errno, "", "cannot make room in %s", place->path.text);
    *out = &targets->mirrors[targets->mirror_count];
    targets->mirrors[targets->mirror_count++] =
        (struct lattice__mirror){ lattice__move_fd(&mount), status.st_dev, is_root(place) };
    return LATTICE_OK;
}

/* Gives its last part. -1 leaves the cause in errno. A mirror has a mount by the first name if that
 * has just been made in the original, and root must not go on in there. */
static int make_path(int directory, const char *path, bool is_directory)
{
    char name[NAME_MAX + 2];
    size_t size = strcspn(path, "/");
    snprintf(name, sizeof(name), "%.*s", (int)size, path);
    path += size + strspn(path + size, "/");
    if (!make_entry(directory, name, is_directory || *path) && errno != EEXIST)
        return -1;
    OWNED(close)
    int fd =
        lattice__open_resolving(directory, name, O_PATH, RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
    return fd >= 0 && *path ? make_path(fd, path, is_directory) : lattice__move_fd(&fd);
}

static const struct lattice__mirror *find_mirror(const struct lattice__targets *targets,
                                                 const struct place *place)
{
    for (size_t i = 0; i < targets->mirror_count; i++) {
        if (targets->mirrors[i].device == place->status.st_dev)
            return &targets->mirrors[i];
    }
    return NULL;
}

/* A mirror takes no new files, so it must not cover a directory in which the job may make some. */
static bool is_for_user_to_write(const PB(Identity) *user, const struct place *place)
{
    if (is_root(place) ||
        (user->uid == 0 && is_at_top(place) && !(place->status.st_mode & S_IWOTH)))
        return false;
    return may(user, place, W_OK | X_OK);
}

static lattice_status make_missing(struct lattice__targets *targets, const struct place *place,
                                   bool is_directory, int *point, lattice_error *error)
{
    const struct lattice__mirror *mirror = find_mirror(targets, place);
    int parent = place->fd;
    if (!mirror && !is_for_user_to_write(targets->user, place)) {
        TRY(add_mirror(targets, place, &mirror, error));
        parent = mirror->mount;
    }
    lattice__rights_borrow(mirror ? NULL : targets->user);
    *point = make_path(parent, place->missing, is_directory);
    lattice__rights_return(mirror ? NULL : targets->user);
    if (*point >= 0)
        return LATTICE_OK;
    lattice__describe_errno(error, errno, "", "cannot make %s in %s", place->missing,
                            place->path.text);
    return LATTICE_ERR_INVALID;
}

/* A /tmp or an automounter's directory is in use even while it is empty. */
static bool is_unused(const struct place *place)
{
    struct statfs holder;
    return !(place->status.st_mode & S_IWOTH) && fstatfs(place->fd, &holder) == 0 &&
           holder.f_type != AUTOFS_SUPER_MAGIC && is_empty(place->fd);
}

static bool is_out_of_the_way(const struct lattice__targets *targets, const struct place *place)
{
    const struct lattice__mirror *mirror = find_mirror(targets, place);
    const char *home = targets->user->home;
    /* At a login, root may make the user's home. */
    if (has_same_top(path_from_top(place), home + strspn(home, "/")))
        return false;
    if (*place->missing)
        return is_root(place) || (mirror && mirror->is_of_root);
    return is_at_top(place) && is_unused(place);
}

lattice_status lattice__targets_attach(struct lattice__targets *targets, int mount,
                                       const char *target, bool is_sites, lattice_error *error)
{
    if (*target != '/' || has_dots(target))
        return lattice__fail(error, LATTICE_ERR_INVALID, "",
                             "the target %s must be absolute, and without . or ..", target);
    OWNED(close_place) struct place place = { -1 };
    if (!find_place(is_sites ? NULL : targets->user, target, &place)) {
        lattice__describe_errno(error, errno, "", "cannot reach the target %s", target);
        return LATTICE_ERR_INVALID;
    }
    if (!is_sites && is_systems(&place))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Choose one such as /data/input.",
                             "the target %s is among the system's own files", target);
    targets->hides_files |= !is_sites && !is_out_of_the_way(targets, &place);

    struct stat source;
    lattice__rights_borrow(targets->user);
    bool is_directory = fstat(mount, &source) != 0 || S_ISDIR(source.st_mode);
    lattice__rights_return(targets->user);
    OWNED(close) int made = -1;
    if (*place.missing)
        TRY(make_missing(targets, &place, is_directory, &made, error));
    else if (S_ISDIR(place.status.st_mode) != is_directory)
        return lattice__fail(error, LATTICE_ERR_INVALID, "",
                             "the target %s is %s directory, unlike its source", target,
                             is_directory ? "no" : "a");
    if (lattice__mount_attach(mount, made >= 0 ? made : place.fd, "") != 0)
        return lattice__fail_errno(error, errno, "", "cannot mount on %s", target);
    return LATTICE_OK;
}

lattice_status lattice__targets_seal(struct lattice__targets *targets, lattice_error *error)
{
    while (targets->mirror_count) {
        OWNED(close) int mount = targets->mirrors[--targets->mirror_count].mount;
        if (lattice__mount_change(mount, 0, (struct mount_attr){ MOUNT_ATTR_RDONLY }) != 0)
            return lattice__fail_errno(error, errno, "", "cannot make a mount read-only");
    }
    return LATTICE_OK;
}
