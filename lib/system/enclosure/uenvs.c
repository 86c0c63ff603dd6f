#include "system/enclosure/uenvs.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "core/step/views.h"
#include "system/enclosure/calls.h"
#include "system/enclosure/filesystems.h"
#include "system/enclosure/rights.h"
#include "system/os/file.h"

enum {
    LARGEST_META_BYTES = 4 << 20,
    READING = O_RDONLY | O_NONBLOCK | O_NOCTTY,
};

/* Anyone can put one beside an image in a directory such as /tmp, and a view can run code. */
static bool is_planted(int fd, const char *image, const PB(Identity) *user)
{
    struct stat meta, file;
    lattice__rights_borrow(user);
    bool is_trusted =
        fstat(fd, &meta) == 0 && (meta.st_uid == 0 || meta.st_uid == user->uid ||
                                  (stat(image, &file) == 0 && file.st_uid == meta.st_uid));
    lattice__rights_return(user);
    return !is_trusted;
}

static lattice_status read_meta(struct lattice__arena *arena, const PB(UenvMount) *uenv,
                                const PB(Identity) *user, int mount,
                                struct lattice__uenv_meta *meta, lattice_error *error)
{
    OWNED(close)
    int fd = lattice__open_as(uenv->is_users ? user : NULL, AT_FDCWD, uenv->meta_file, READING, 0);
    if (fd >= 0 && uenv->is_users && is_planted(fd, uenv->file, user))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give the image a directory of its own.",
                             "%s is neither yours, root's nor its owner's", uenv->meta_file);
    if (fd < 0)
        fd = lattice__open_as(user, mount, "meta/env.json", READING, RESOLVE_IN_ROOT);
    if (fd < 0 && (errno == ENOENT || errno == ENOTDIR))
        return LATTICE_OK;
    struct stat file;
    if (fd < 0 || fstat(fd, &file) != 0)
        return lattice__fail_errno(error, errno, "", "cannot read meta/env.json");
    if (!S_ISREG(file.st_mode))
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "meta/env.json is no plain file");
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    TRY(lattice__read_all(fd, "env.json", LARGEST_META_BYTES, &text, error));
    return lattice__uenv_meta_read(arena, lattice__text_field(text.data), text.size, meta, error);
}

static lattice_status blame_user(lattice_status status)
{
    return status == LATTICE_OK || status == LATTICE_ERR_NOMEM ? status : LATTICE_ERR_INVALID;
}

lattice_status lattice__uenvs_open(struct lattice__arena *arena, const PB(Setup) *setup,
                                   const PB(Identity) *user, struct lattice__loose_mount *mounts,
                                   PB(Preparation) *result, lattice_error *error)
{
    struct lattice__uenv_meta *metas = lattice__arena_calloc(arena, setup->n_uenvs, sizeof(*metas));
    result->env = lattice__arena_calloc(arena, 2, sizeof(char *));
    if (!metas || !result->env)
        return lattice__fail_nomem(error);
    OWNED(lattice__buffer_clear) struct lattice__buffer list = { 0 };
    for (size_t i = 0; i < setup->n_uenvs; i++) {
        const PB(UenvMount) *uenv = setup->uenvs[i];
        TRY(lattice__squashfs_open(uenv->file, uenv->is_users ? user : NULL,
                                   setup->allows_users_images, &mounts[i].fd, error));
        metas[i] = (struct lattice__uenv_meta){ uenv->name, uenv->is_tools ? "/user-tools"
                                                                           : "/user-environment" };
        lattice_status status = read_meta(arena, uenv, user, mounts[i].fd, &metas[i], error);
        if (status != LATTICE_OK) {
            lattice__error_locate(error, "%s", uenv->name);
            return blame_user(status);
        }
        if (i && strcmp(metas[i].mount, metas[0].mount) == 0)
            return lattice__fail(error, LATTICE_ERR_INVALID,
                                 "Tools are usually built for /user-tools.",
                                 "both uenvs are built for %s", metas[i].mount);
        mounts[i].target = metas[i].mount;
        lattice__buffer_format(&list, "%s%s:%s", i ? "," : "", uenv->file, metas[i].mount);
    }
    struct lattice__views views;
    TRY(blame_user(lattice__views_choose(arena, metas, setup->n_uenvs, setup->uenvs[0]->views,
                                         &views, error)));
    result->edits = views.edits;
    result->n_edits = views.edit_count;
    result->env[0] =
        lattice__arena_format(arena, "UENV_MOUNT_LIST=%s", lattice__text_field(list.data));
    result->env[1] = lattice__arena_format(arena, "UENV_VIEW=%s", views.names);
    if (list.failed || arena->failed)
        return lattice__fail_nomem(error);
    result->n_env = *views.names ? 2 : 1;
    return LATTICE_OK;
}
