#include "system/enclosure/container/container.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "system/enclosure/calls.h"
#include "system/enclosure/container/tools.h"
#include "system/enclosure/container/workshop.h"
#include "system/enclosure/filesystems.h"
#include "system/enclosure/rights.h"
#include "system/os/file.h"

/* Those with shorter targets come first, so that none covers one below it. */
lattice_status lattice__container_keep(struct lattice__container *container, int fd,
                                       const char *target, bool is_optional, lattice_error *error)
{
    if (!target || !RESERVE(container->mounts, container->capacity, container->count + 1))
        return lattice__fail_nomem(error);
    size_t at = container->count++;
    for (; at && strlen(container->mounts[at - 1].target) > strlen(target); at--)
        container->mounts[at] = container->mounts[at - 1];
    container->mounts[at] = (struct lattice__container_mount){ fd, target, is_optional };
    return LATTICE_OK;
}

lattice_status lattice__container_add(struct lattice__container *container, const char *source,
                                      const char *target, bool is_writable, bool is_optional,
                                      lattice_error *error)
{
    int fd;
    lattice_status status = lattice__bind_open(source, container->user, is_writable, &fd, error);
    if (status != LATTICE_OK)
        return is_optional && status == LATTICE_ERR_INVALID ? LATTICE_OK : status;
    return lattice__container_keep(container, fd, target, is_optional, error);
}

lattice_status lattice__container_begin(struct lattice__container *container, lattice_error *error)
{
    TRY(lattice__workshop_run(container->order, container->user, &container->namespace, error));
    /* The job's cgroup decides which devices open, as it does outside. */
    static const char *const kernels[] = { "/dev", "/proc", "/sys" };
    for (size_t i = 0; i < ARRAY_LENGTH(kernels); i++) {
        int fd = lattice__mount_clone(AT_FDCWD, kernels[i]);
        if (fd < 0)
            return lattice__fail_errno(error, errno, "", "cannot mount %s", kernels[i]);
        TRY(lattice__container_keep(container, fd, kernels[i], false, error));
    }
    return lattice__container_tools_open(container, error);
}

/* Sarus gives the root to the user. Those of the others are a layer that is thrown away. */
static bool has_own_root(const struct lattice__container *container)
{
    return container->order->runtime != PB_ENUM(CONTAINER_RUNTIME, SARUS);
}

static bool examine(const PB(Identity) *user, int fd, struct stat *status)
{
    lattice__rights_borrow(user);
    bool is_done = fstat(fd, status) == 0;
    lattice__rights_return(user);
    return is_done;
}

/* Only in the container's own root does it take more rights than the user's. */
static bool make_entry(const struct lattice__container *container, int directory, const char *name,
                       bool is_directory)
{
    struct stat root, parent;
    if (stat("/", &root) != 0 || !examine(container->user, directory, &parent))
        return false;
    const PB(Identity) *maker =
        has_own_root(container) && parent.st_dev == root.st_dev ? NULL : container->user;
    lattice__rights_borrow(maker);
    int result =
        is_directory ? mkdirat(directory, name, 0755) : mknodat(directory, name, S_IFREG | 0644, 0);
    lattice__rights_return(maker);
    return result == 0 || errno == EEXIST;
}

/* Makes what is missing of `path`, below `directory`. -1 leaves the cause in errno. */
static int open_point(const struct lattice__container *container, int directory, const char *path,
                      bool is_directory)
{
    char name[NAME_MAX + 2];
    path += strspn(path, "/");
    size_t size = strcspn(path, "/");
    snprintf(name, sizeof(name), "%.*s", (int)size, path);
    path += size + strspn(path + size, "/");
    OWNED(close) int fd = lattice__open_as(container->user, directory, name, O_PATH, 0);
    if (fd < 0 && errno == ENOENT && make_entry(container, directory, name, is_directory || *path))
        fd = lattice__open_as(container->user, directory, name, O_PATH, 0);
    return fd >= 0 && *path ? open_point(container, fd, path, is_directory) : lattice__move_fd(&fd);
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static lattice_status attach(const struct lattice__container *container,
                             const struct lattice__container_mount *mount, lattice_error *error)
{
    struct stat source, target, root;
    OWNED(close) int top = open("/", O_PATH | O_CLOEXEC);
    if (fstat(top, &root) != 0 || !examine(container->user, mount->fd, &source))
        return lattice__fail_errno(error, errno, "", "cannot mount on %s", mount->target);
    OWNED(close) int point = open_point(container, top, mount->target, S_ISDIR(source.st_mode));
    if (point < 0 || !examine(container->user, point, &target)) {
        lattice__describe_errno(error, errno, "", "cannot make %s in the container", mount->target);
        return LATTICE_ERR_INVALID;
    }
    if (is_same_file(&target, &root))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Choose another target.",
                             "%s is a link to the container's root", mount->target);
    if (S_ISDIR(source.st_mode) != S_ISDIR(target.st_mode))
        return lattice__fail(error, LATTICE_ERR_INVALID, "",
                             "in the container %s is %s directory, unlike its source",
                             mount->target, S_ISDIR(target.st_mode) ? "a" : "no");
    /* It came with its parent, and no file could be renamed across a mount of its own. */
    if (mount->is_optional && is_same_file(&source, &target))
        return LATTICE_OK;
    if (lattice__mount_attach(mount->fd, point, "") != 0)
        return lattice__fail_errno(error, errno, "", "cannot mount on %s", mount->target);
    return LATTICE_OK;
}

static lattice_status attach_all(struct lattice__container *container, lattice_error *error)
{
    for (size_t i = 0; i < container->count; i++) {
        const struct lattice__container_mount *mount = &container->mounts[i];
        lattice_status status = attach(container, mount, error);
        close(mount->fd);
        if (status != LATTICE_OK && !(mount->is_optional && status == LATTICE_ERR_INVALID))
            return status;
    }
    container->count = 0;
    return LATTICE_OK;
}

static lattice_status add_edits(const struct lattice__container *container, PB(Preparation) *result,
                                lattice_error *error)
{
    const PB(Container) *order = container->order;
    PB(VariableEdit) **edits = lattice__arena_calloc(
        container->arena, order->n_edits + result->n_edits + 1, sizeof(void *));
    PB(VariableEdit) *shell = lattice__message_new(container->arena, PB_TYPE(variable_edit));
    if (!edits || !shell)
        return lattice__fail_nomem(error);
    OWNED(close)
    int usual = lattice__open_as(container->user, AT_FDCWD, container->user->shell, O_PATH, 0);
    shell->name = "SHELL";
    shell->kind = PB_ENUM(EDIT_KIND, SET);
    shell->value = usual >= 0 ? container->user->shell : "/bin/sh";
    size_t count = 0;
    edits[count++] = shell;
    for (size_t i = 0; i < order->n_edits; i++)
        edits[count++] = order->edits[i];
    for (size_t i = 0; i < result->n_edits; i++)
        edits[count++] = result->edits[i];
    result->edits = edits;
    result->n_edits = count;
    return LATTICE_OK;
}

static lattice_status fill(struct lattice__container *container, PB(Preparation) *result,
                           lattice_error *error)
{
    TRY(attach_all(container, error));
    TRY(lattice__container_tools_repeat(container, error));
    TRY(attach_all(container, error));
    OWNED(close) int root = open("/", O_PATH | O_CLOEXEC);
    if (has_own_root(container) &&
        lattice__mount_change(root, 0, (struct mount_attr){ MOUNT_ATTR_RDONLY }) != 0)
        return lattice__fail_errno(error, errno, "", "cannot make the container read-only");
    return add_edits(container, result, error);
}

lattice_status lattice__container_finish(struct lattice__container *container,
                                         PB(Preparation) *result, lattice_error *error)
{
    for (size_t i = 0; i < container->order->n_mounts; i++) {
        const PB(Mount) *mount = container->order->mounts[i];
        TRY(lattice__container_add(container, mount->source, mount->target, mount->writable,
                                   mount->is_optional, error));
    }
    OWNED(close) int outside = open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC);
    if (outside < 0 || setns(container->namespace, CLONE_NEWNS) != 0)
        return lattice__fail_errno(error, errno, "", "cannot enter the container");
    /* Every path is now the user's, so nothing in there may load a library or look a name up. */
    lattice_status status = fill(container, result, error);
    if (setns(outside, CLONE_NEWNS) != 0)
        _exit(EXIT_FAILURE);
    result->has_container = true;
    return status;
}
