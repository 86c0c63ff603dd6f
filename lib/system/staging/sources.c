/* Lists and reads what is to be staged: a place in S3, or a path. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"
#include "system/checkpoint/tree.h"
#include "system/enclosure/calls.h"
#include "system/os/listing.h"
#include "system/staging/rules.h"
#include "system/staging/stager.h"

enum {
    DEEPEST = 256,
    PIECE_BYTES = 256 << 10,
};

struct walk {
    lattice__walker *visit;
    void *userdata;
    size_t root_size;
    char path[PATH_MAX];
};

static lattice_status fail_to_read(const char *path, lattice_error *error)
{
    return lattice__fail_errno(error, errno,
                               "The nodes must see it, and you must be able to read it.",
                               "cannot read %.180s", path);
}

static lattice_status descend(struct walk *walk, int depth, lattice_error *error)
{
    struct stat file;
    if (fstatat(AT_FDCWD, walk->path, &file, depth ? AT_SYMLINK_NOFOLLOW : 0) != 0)
        return fail_to_read(walk->path, error);
    TRY(walk->visit(walk->userdata, walk->path, walk->path + walk->root_size, &file, error));
    if (!S_ISDIR(file.st_mode))
        return LATTICE_OK;
    size_t size = strlen(walk->path), room = sizeof(walk->path) - size;
    OWNED(closedir) DIR *listing = opendir(walk->path);
    for (const char *name; listing && (errno = 0, name = lattice__listing_next(listing));) {
        if (depth == DEEPEST || (size_t)snprintf(walk->path + size, room, "/%s", name) >= room)
            return lattice__fail(error, LATTICE_ERR_INVALID, "Make the tree flatter.",
                                 "a path is too deep or too long: %.180s", walk->path);
        TRY(descend(walk, depth + 1, error));
        walk->path[size] = '\0';
    }
    return errno ? fail_to_read(walk->path, error) : LATTICE_OK;
}

lattice_status lattice__walk(const char *root, lattice__walker *visit, void *userdata,
                             lattice_error *error)
{
    struct walk walk = { visit, userdata, strlen(root) };
    snprintf(walk.path, sizeof(walk.path), "%s", root);
    return descend(&walk, 0, error);
}

/* Unlike the time of modification, that of the last change cannot be set back. */
static void stamp_file(const struct stat *file, char *stamp, size_t capacity)
{
    snprintf(stamp, capacity, "%" PRIu64 " %" PRIu64 " %jd", lattice__nanoseconds(file->st_ctim),
             lattice__nanoseconds(file->st_mtim), (intmax_t)file->st_size);
}

static lattice_status add_file(void *origin, const char *path, const char *below,
                               const struct stat *file, lattice_error *error)
{
    struct lattice__item item = { .kind = LATTICE__ITEM_DIRECTORY };
    snprintf(item.path, sizeof(item.path), "%s", below);
    if (S_ISREG(file->st_mode)) {
        item.kind = LATTICE__ITEM_FILE;
        item.mode = (file->st_mode & 0111) | 0444;
        item.bytes = (uint64_t)file->st_size;
        item.modified = file->st_mtim;
        stamp_file(file, item.stamp, sizeof(item.stamp));
    } else if (S_ISLNK(file->st_mode)) {
        item.kind = LATTICE__ITEM_LINK;
        if (readlink(path, item.stamp, sizeof(item.stamp) - 1) < 0)
            return fail_to_read(path, error);
        if (!lattice__link_stays_inside(below + 1, item.stamp))
            return lattice__fail(error, LATTICE_ERR_INVALID,
                                 "Put the file in its place, or mount the path without `hot`.",
                                 "the link %.120s leads out of the copy, to %.80s", path,
                                 item.stamp);
    } else if (!S_ISDIR(file->st_mode)) {
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Remove it, or mount the path without `hot`.",
                             "%.180s is not a file, a directory or a link", path);
    }
    return lattice__manifest_add(&((struct lattice__origin *)origin)->manifest, &item, error);
}

static struct lattice__item describe_object(const struct lattice__s3_object *object)
{
    struct lattice__item item = { LATTICE__ITEM_FILE, 0444, object->bytes };
    item.modified.tv_sec = (time_t)(object->modified_ms / 1000);
    snprintf(item.stamp, sizeof(item.stamp), "%s", object->etag);
    /* Without an ETag only the time tells of a change. */
    if (!*object->etag)
        snprintf(item.stamp, sizeof(item.stamp), "@%" PRIu64, object->modified_ms);
    return item;
}

struct folder {
    struct lattice__s3_location prefix;
    struct lattice__manifest *manifest;
    bool has_keys;
};

static lattice_status add_key(void *userdata, const struct lattice__s3_entry *entry,
                              lattice_error *error)
{
    struct folder *folder = userdata;
    const char *path;
    folder->has_keys = true;
    TRY(lattice__s3_key_to_path(folder->prefix.key, entry->location.key, &path, error));
    struct lattice__item item = { .kind = LATTICE__ITEM_DIRECTORY };
    if (*path && !lattice__text_ends_with(path, "/"))
        item = describe_object(&entry->object);
    else if (entry->object.bytes)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Rename that object.",
                             "the key \"%.150s\" has data, but ends in a slash",
                             entry->location.key);
    snprintf(item.path, sizeof(item.path), "/%s", path);
    return lattice__manifest_add(folder->manifest, &item, error);
}

static lattice_status list_in_s3(struct lattice__stager *stager, struct lattice__origin *origin,
                                 lattice_error *error)
{
    struct lattice__s3_location *given = &origin->location;
    struct folder folder = { .manifest = &origin->manifest };
    TRY(lattice__s3_location_parse(origin->name, given, error));
    TRY(lattice__s3_location_join(given, "", &folder.prefix, error));
    OWNED(lattice__s3_free) struct lattice__s3 *s3 = NULL;
    TRY(lattice__stager_connect(stager, &folder.prefix, &s3, error));
    lattice_status status = lattice__s3_list(s3, &folder.prefix, NULL, add_key, &folder, error);
    /* Credentials may be good for one object, and for no listing. */
    if (status != LATTICE_OK && (status != LATTICE_ERR_DENIED || folder.has_keys))
        return status;

    struct lattice__s3_object object = { 0 };
    lattice_status found = LATTICE_ERR_NOT_FOUND;
    lattice_error cause;
    if (strcmp(given->key, folder.prefix.key) != 0) {
        lattice__s3_free(MOVE(s3));
        found = lattice__stager_connect(stager, given, &s3, &cause);
        if (found == LATTICE_OK)
            found = lattice__s3_head(s3, given, &object, &cause);
    }
    if (found == LATTICE_OK && !folder.has_keys) {
        struct lattice__item item = describe_object(&object);
        return lattice__manifest_add(&origin->manifest, &item, error);
    }
    if (found == LATTICE_OK && object.bytes)
        return lattice__fail(error, LATTICE_ERR_INVALID, "End it with a slash to get the folder.",
                             "%.180s is both an object and a folder", origin->name);
    if (found == LATTICE_ERR_UNAVAILABLE || found == LATTICE_ERR_TIMEOUT)
        return lattice__error_copy(error, &cause);
    if (status == LATTICE_OK && !folder.has_keys)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "`lattice data ls` shows what there is.",
                             "there is nothing at %.180s", origin->name);
    *given = folder.prefix;
    return status;
}

lattice_status lattice__origin_list(struct lattice__stager *stager, struct lattice__origin *origin,
                                    lattice_error *error)
{
    origin->is_in_s3 = lattice__s3_is_url(origin->name);
    TRY(lattice__manifest_open(&origin->manifest, stager->home.text, error));
    return origin->is_in_s3 ? list_in_s3(stager, origin, error)
                            : lattice__walk(origin->name, add_file, origin, error);
}

struct transfer {
    struct lattice__stager *stager;
    const char *name;
    int to;
    uint64_t left_bytes;
};

static lattice_status fail_for_change(const char *name, lattice_error *error)
{
    return lattice__fail(error, LATTICE_ERR_STATE, "Stage it once nothing writes to it.",
                         "%.180s changed while it was copied", name);
}

static lattice_status take_bytes(void *userdata, const void *bytes, size_t size,
                                 lattice_error *error)
{
    struct transfer *transfer = userdata;
    if (size > transfer->left_bytes)
        return fail_for_change(transfer->name, error);
    if (!lattice__write_all(transfer->to, bytes, size))
        return lattice__fail_errno(error, errno, "The staging directory may be full.",
                                   "cannot write the copy of %.150s", transfer->name);
    transfer->left_bytes -= size;
    lattice__stager_pace(transfer->stager, size);
    return LATTICE_OK;
}

static bool is_unchanged(int fd, const struct lattice__item *item)
{
    struct stat file;
    char stamp[80];
    if (fstat(fd, &file) != 0 || !S_ISREG(file.st_mode))
        return false;
    stamp_file(&file, stamp, sizeof(stamp));
    return strcmp(stamp, item->stamp) == 0;
}

static lattice_status read_file(struct transfer *transfer, const struct lattice__item *item,
                                uint64_t offset, lattice_error *error)
{
    OWNED(lattice_free) char *piece = lattice__realloc(NULL, PIECE_BYTES, 1);
    if (!piece)
        return lattice__fail_nomem(error);
    OWNED(close)
    int from =
        lattice__open_resolving(AT_FDCWD, transfer->name, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    if (from < 0)
        return fail_to_read(transfer->name, error);
    if (!is_unchanged(from, item))
        return fail_for_change(transfer->name, error);
    for (ssize_t size; (size = pread(from, piece, PIECE_BYTES, (off_t)offset));
         offset += (uint64_t)size) {
        if (size < 0)
            return fail_to_read(transfer->name, error);
        TRY(take_bytes(transfer, piece, (size_t)size, error));
    }
    return is_unchanged(from, item) ? LATTICE_OK : fail_for_change(transfer->name, error);
}

lattice_status lattice__origin_read(struct lattice__stager *stager,
                                    const struct lattice__origin *origin, struct lattice__s3 *s3,
                                    const struct lattice__item *item, uint64_t offset, int to,
                                    lattice_error *error)
{
    bool skips_slash = *item->path && lattice__text_ends_with(origin->name, "/");
    struct lattice__path name =
        lattice__path_format("%s%s", origin->name, item->path + skips_slash);
    struct transfer transfer = { stager, name.text, to, item->bytes - offset };
    if (origin->is_in_s3) {
        struct lattice__s3_location location = origin->location;
        struct lattice__s3_range range = { offset, 0, *item->stamp == '@' ? NULL : item->stamp };
        if (*item->path)
            TRY(lattice__s3_location_join(&location, item->path + 1, &location, error));
        if (transfer.left_bytes)
            TRY(lattice__s3_get(s3, &location, &range, take_bytes, &transfer, error));
    } else {
        TRY(read_file(&transfer, item, offset, error));
    }
    return transfer.left_bytes ? fail_for_change(name.text, error) : LATTICE_OK;
}
