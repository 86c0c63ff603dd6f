/* libarchive only reads a layer. Writing it is ours, since its links must hold within the root. */
#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "system/images/root.h"
#include "system/os/library.h"

// clang-format off
#define FUNCTIONS(X)                                                                             \
    X(archive_entry_filetype) X(archive_entry_hardlink) X(archive_entry_mtime)                   \
    X(archive_entry_pathname) X(archive_entry_perm) X(archive_entry_size)                        \
    X(archive_entry_symlink) X(archive_error_string) X(archive_read_data) X(archive_read_free)   \
    X(archive_read_new) X(archive_read_next_header) X(archive_read_open_fd)                      \
    X(archive_read_support_filter_gzip) X(archive_read_support_filter_zstd)                      \
    X(archive_read_support_format_empty) X(archive_read_support_format_tar)
// clang-format on

enum {
    PIECE_BYTES = 1 << 16,
    ENTRY_BYTES = 2048, /* Charged for each, so that a flood of empty files is a bomb too. */
};

#define MEMBER(name) __typeof__(name) *(name);
struct layer {
    FUNCTIONS(MEMBER)
    struct lattice__root *root;
    struct archive *archive;
    struct archive_entry *entry;
    const char *name;
};

#define SYMBOL(name) { #name, offsetof(struct layer, name) },
static const struct lattice__symbol symbols[] = { FUNCTIONS(SYMBOL) };
static const struct lattice__library library = {
    "libarchive.so.13",
    symbols,
    ARRAY_LENGTH(symbols),
    .failure = "cannot unpack an OCI image",
    .hint = "Install libarchive.",
};

static lattice_status fail_to_read(const struct layer *layer, lattice_error *error)
{
    const char *cause = layer->archive_error_string(layer->archive);
    return lattice__fail(error, LATTICE_ERR_INVALID, "Build the image again.",
                         "a layer is not a whole tar archive: %s",
                         cause ? cause : "it is cut short");
}

static lattice_status fail_to_write(const struct layer *layer, lattice_error *error)
{
    return lattice__fail_errno(error, errno, "", "cannot unpack %.100s", layer->name);
}

static lattice_status refuse_entry(const struct layer *layer, lattice_error *error)
{
    return lattice__fail(error, LATTICE_ERR_INVALID, "Build the image again.",
                         "a layer has an entry that cannot be applied: %.100s", layer->name);
}

static lattice_status write_file(struct layer *layer, const char *path, lattice_error *error)
{
    mode_t given = layer->archive_entry_perm(layer->entry);
    OWNED(close)
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, given & 0111 ? 0755 : 0644);
    if (fd < 0)
        return fail_to_write(layer, error);
    char piece[PIECE_BYTES];
    for (la_ssize_t size;
         (size = layer->archive_read_data(layer->archive, piece, sizeof(piece)));) {
        if (size < 0)
            return fail_to_read(layer, error);
        if (!lattice__write_all(fd, piece, (size_t)size))
            return fail_to_write(layer, error);
    }
    /* Python compares it with that of its compiled files. */
    struct timespec time = { .tv_sec = layer->archive_entry_mtime(layer->entry) };
    futimens(fd, (struct timespec[]){ time, time });
    return LATTICE_OK;
}

static lattice_status write_hard_link(struct layer *layer, const char *target_name,
                                      const char *path, lattice_error *error)
{
    struct lattice__path target;
    struct stat file;
    TRY(lattice__root_resolve(layer->root, target_name, false, &target, error));
    if (lstat(target.text, &file) != 0 || S_ISDIR(file.st_mode))
        return refuse_entry(layer, error);
    return linkat(AT_FDCWD, target.text, AT_FDCWD, path, 0) == 0 ? LATTICE_OK
                                                                 : fail_to_write(layer, error);
}

static lattice_status apply_whiteout(struct layer *layer, char *path, lattice_error *error)
{
    char *base = strrchr(path, '/') + 1;
    const char *hidden = base + strlen(".wh.");
    bool is_opaque = strcmp(hidden, ".wh..opq") == 0;
    if (!*hidden || strcmp(hidden, ".") == 0 || strcmp(hidden, "..") == 0)
        return refuse_entry(layer, error);
    if (is_opaque)
        base[-1] = '\0';
    else
        memmove(base, hidden, strlen(hidden) + 1);
    lattice__root_hide(layer->root, path, is_opaque);
    return LATTICE_OK;
}

static lattice_status apply_entry(struct layer *layer, lattice_error *error)
{
    struct lattice__root *root = layer->root;
    const char *hard_link = layer->archive_entry_hardlink(layer->entry);
    const char *target = layer->archive_entry_symlink(layer->entry);
    mode_t type = layer->archive_entry_filetype(layer->entry);
    la_int64_t size = layer->archive_entry_size(layer->entry);
    TRY(root->charge(root, (uint64_t)GREATER(size, 0) + ENTRY_BYTES, error));

    struct lattice__path path;
    TRY(lattice__root_resolve(root, layer->name, true, &path, error));
    if (strcmp(path.text, root->path) == 0)
        return type == AE_IFDIR ? LATTICE_OK : refuse_entry(layer, error);
    if (lattice__text_starts_with(strrchr(path.text, '/'), "/.wh."))
        return apply_whiteout(layer, path.text, error);

    struct stat old;
    if (lstat(path.text, &old) == 0) {
        if (S_ISDIR(old.st_mode) && type == AE_IFDIR)
            return LATTICE_OK;
        lattice__directory_remove(path.text);
    }
    if (hard_link)
        return write_hard_link(layer, hard_link, path.text, error);
    if (type == AE_IFREG)
        return write_file(layer, path.text, error);
    if (type == AE_IFLNK && (!target || !*target || strlen(target) >= PATH_MAX))
        return refuse_entry(layer, error);
    if ((type == AE_IFDIR && mkdir(path.text, 0755) != 0) ||
        (type == AE_IFLNK && symlink(target, path.text) != 0))
        return fail_to_write(layer, error);
    return LATTICE_OK;
}

static lattice_status apply_entries(struct layer *layer, int fd, lattice_error *error)
{
    layer->archive_read_support_filter_gzip(layer->archive);
    layer->archive_read_support_filter_zstd(layer->archive);
    layer->archive_read_support_format_tar(layer->archive);
    layer->archive_read_support_format_empty(layer->archive);
    if (layer->archive_read_open_fd(layer->archive, fd, PIECE_BYTES) != ARCHIVE_OK)
        return fail_to_read(layer, error);
    for (;;) {
        int result = layer->archive_read_next_header(layer->archive, &layer->entry);
        if (result == ARCHIVE_EOF)
            return LATTICE_OK;
        /* In the C locale a name that is not ASCII gives a warning, and keeps its bytes. */
        bool is_read = result == ARCHIVE_OK || result == ARCHIVE_WARN;
        layer->name = is_read ? layer->archive_entry_pathname(layer->entry) : NULL;
        if (!layer->name)
            return fail_to_read(layer, error);
        TRY(apply_entry(layer, error));
    }
}

lattice_status lattice__root_apply_layer(struct lattice__root *root, int fd, lattice_error *error)
{
    struct layer layer = { .root = root };
    TRY(lattice__library_load(&library, &layer, error));
    layer.archive = layer.archive_read_new();
    if (!layer.archive)
        return lattice__fail_nomem(error);
    lattice_status status = apply_entries(&layer, fd, error);
    layer.archive_read_free(layer.archive);
    lattice__map_clear(&root->added);
    lattice__arena_clear(&root->arena);
    return status;
}
