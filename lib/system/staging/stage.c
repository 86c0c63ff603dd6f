/* Makes the copies of a job's sources, and finds them again on its nodes. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "system/enclosure/rights.h"
#include "system/staging/stager.h"

struct copy {
    struct lattice__stager *stager;
    struct lattice__origin origin;
    struct lattice__hash hash;
    struct lattice__path directory, version, content;
    int lock;
    bool is_complete;
};

static struct lattice__path directory_of(const struct lattice__stager *stager, const char *source)
{
    /* A folder is the same with a slash at its end. */
    int size = (int)strlen(source);
    while (size > 1 && source[size - 1] == '/')
        size--;
    struct lattice__path name = lattice__path_format("%.*s", size, source);
    return lattice__path_format("%s/copies/%s", stager->home.text,
                                lattice__hash_text(name.text).text);
}

static struct lattice__path place_of(const struct copy *copy, const struct lattice__item *item)
{
    return lattice__path_format("%s%s", copy->content.text, item->path);
}

static struct lattice__path file_of(const struct copy *copy, const struct lattice__item *item,
                                    const char *suffix)
{
    return lattice__path_format("%s/files/%s%s", copy->directory.text,
                                lattice__item_hash(item).text, suffix);
}

static bool is_whole(const char *path, const struct lattice__item *item)
{
    struct stat file;
    return lstat(path, &file) == 0 && S_ISREG(file.st_mode) &&
           (uint64_t)file.st_size == item->bytes;
}

static uint64_t measure_part(const struct copy *copy, const struct lattice__item *item)
{
    struct stat file;
    return lstat(file_of(copy, item, ".part").text, &file) == 0 &&
                   (uint64_t)file.st_size <= item->bytes
               ? (uint64_t)file.st_size
               : 0;
}

static lattice_status run(struct copy *copy,
                          __typeof__(((struct lattice__chore *)0)->handle) handle, bool transfers,
                          lattice_error *error)
{
    struct lattice__origin *origin = &copy->origin;
    struct lattice__chore chore = {
        copy->stager,
        &origin->manifest,
        transfers && origin->is_in_s3 ? &origin->location : NULL,
        handle,
        copy,
    };
    return lattice__crew_run(&chore, copy->stager->order->site->streams, error);
}

static lattice_status count_present(void *userdata, struct lattice__s3 *s3,
                                    const struct lattice__item *item, lattice_error *error)
{
    (void)s3, (void)error;
    struct copy *copy = userdata;
    if (item->kind != LATTICE__ITEM_FILE)
        return LATTICE_OK;
    bool is_here = is_whole(file_of(copy, item, "").text, item);
    lattice__stager_count(copy->stager, is_here ? item->bytes : measure_part(copy, item), is_here);
    return LATTICE_OK;
}

/* Its user, or a site's purge of old files, may have been at a copy. */
static lattice_status check_present(void *copy, struct lattice__s3 *s3,
                                    const struct lattice__item *item, lattice_error *error)
{
    (void)s3;
    struct lattice__path place = place_of(copy, item);
    if (item->kind == LATTICE__ITEM_FILE ? is_whole(place.text, item)
                                         : lstat(place.text, &(struct stat){ 0 }) == 0)
        return LATTICE_OK;
    return lattice__fail(error, LATTICE_ERR_CORRUPT, "", "%s is gone", place.text);
}

static lattice_status make_directories(void *userdata, struct lattice__s3 *s3,
                                       const struct lattice__item *item, lattice_error *error)
{
    (void)s3;
    struct copy *copy = userdata;
    struct lattice__path place = place_of(copy, item);
    if (!*place.text)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Make the tree flatter.",
                             "a path is too long for its copy: %.180s", item->path);
    for (char *slash = place.text + strlen(copy->content.text); (slash = strchr(slash, '/'));) {
        *slash = '\0';
        TRY(lattice__store_make(place.text, error));
        *slash++ = '/';
    }
    return item->kind == LATTICE__ITEM_DIRECTORY ? lattice__store_make(place.text, error)
                                                 : LATTICE_OK;
}

static lattice_status check_place(void *copy, struct lattice__s3 *s3,
                                  const struct lattice__item *item, lattice_error *error)
{
    (void)s3;
    struct stat file;
    if (item->kind == LATTICE__ITEM_FILE && lstat(place_of(copy, item).text, &file) == 0 &&
        S_ISDIR(file.st_mode))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Rename that object.",
                             "\"%.100s\" in %.100s is both a file and a directory",
                             item->path + (*item->path == '/'), ((struct copy *)copy)->origin.name);
    return LATTICE_OK;
}

static lattice_status fetch(const struct copy *copy, struct lattice__s3 *s3,
                            const struct lattice__item *item, const char *whole,
                            lattice_error *error)
{
    struct lattice__path part = file_of(copy, item, ".part");
    uint64_t offset = measure_part(copy, item);
    OWNED(close) int fd = open(part.text, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0 || ftruncate(fd, (off_t)offset) != 0 || lseek(fd, 0, SEEK_END) < 0)
        return lattice__fail_errno(error, errno, "", "cannot write %s", part.text);
    lattice_status status =
        lattice__origin_read(copy->stager, &copy->origin, s3, item, offset, fd, error);
    if (status == LATTICE_ERR_CORRUPT || status == LATTICE_ERR_STATE)
        unlink(part.text);
    TRY(status);
    if (futimens(fd, (struct timespec[]){ { 0, UTIME_NOW }, item->modified }) != 0 ||
        close(lattice__move_fd(&fd)) != 0 || rename(part.text, whole) != 0)
        return lattice__fail_errno(error, errno, "", "cannot write %s", part.text);
    lattice__stager_count(copy->stager, 0, 1);
    return LATTICE_OK;
}

static lattice_status put_in_place(void *userdata, struct lattice__s3 *s3,
                                   const struct lattice__item *item, lattice_error *error)
{
    struct copy *copy = userdata;
    struct lattice__path place = place_of(copy, item), file = file_of(copy, item, "");
    if (item->kind == LATTICE__ITEM_LINK && symlink(item->stamp, place.text) != 0 &&
        errno != EEXIST)
        return lattice__fail_errno(error, errno, "", "cannot make %.180s", place.text);
    if (item->kind != LATTICE__ITEM_FILE || is_whole(place.text, item))
        return LATTICE_OK;
    if (!is_whole(file.text, item))
        TRY(fetch(copy, s3, item, file.text, error));
    unlink(place.text);
    if (chmod(file.text, item->mode) != 0 || link(file.text, place.text) != 0)
        return lattice__fail_errno(error, errno, "The staging directory must take hard links.",
                                   "cannot make %.180s", place.text);
    return LATTICE_OK;
}

static lattice_status write_record(const struct copy *copy, bool is_complete, lattice_error *error)
{
    PB(StagedCopy) record = PB_INIT(STAGED_COPY);
    record.source = (char *)copy->origin.name;
    record.size_bytes = copy->origin.manifest.bytes;
    record.files = copy->origin.manifest.file_count;
    record.complete = is_complete;
    TRY(lattice__store_make(copy->version.text, error));
    return lattice__record_write(copy->version.text, &record, error);
}

/* The record claims the room, so no other stager may count in between. */
static lattice_status reserve(struct copy *copy, lattice_error *error)
{
    struct lattice__stager *stager = copy->stager;
    const char *top = stager->order->site->directory;
    lattice__rights_return(stager->order->identity);
    OWNED(close) int lock = lattice__store_lock(top, true);
    lattice_status status =
        lock < 0 ? lattice__fail_errno(error, errno, "", "cannot lock %s", top)
                 : lattice__store_make_room(stager, copy->origin.manifest.bytes,
                                            copy->directory.text, copy->version.text, error);
    lattice__rights_borrow(stager->order->identity);
    stager->result.is_deferred = status == LATTICE_ERR_LIMIT;
    return status == LATTICE_OK ? write_record(copy, false, error) : status;
}

static lattice_status hold(const struct copy *copy, lattice_error *error)
{
    lattice__record_touch(copy->version.text);
    uint64_t holder = copy->stager->order->holder;
    if (!holder)
        return LATTICE_OK;
    struct lattice__path holders = lattice__path_join(copy->directory.text, "holders");
    struct lattice__path draft = lattice__path_join(holders.text, ".new");
    TRY(lattice__store_make(holders.text, error));
    struct lattice__path link = lattice__path_format("%s/%" PRIu64, holders.text, holder);
    /* Tasks of its array may still be reading an earlier version. */
    struct lattice__hash old = { "" };
    if (readlink(link.text, old.text, sizeof(old.text) - 1) > 0 &&
        strcmp(old.text, copy->hash.text) != 0 &&
        symlink(old.text, lattice__path_format("%s.%s", link.text, old.text).text) != 0 &&
        errno != EEXIST)
        return lattice__fail_errno(error, errno, "", "cannot write in %s", holders.text);
    unlink(draft.text);
    if (symlink(copy->hash.text, draft.text) != 0 || rename(draft.text, link.text) != 0)
        return lattice__fail_errno(error, errno, "", "cannot write in %s", holders.text);
    return LATTICE_OK;
}

static lattice_status complete(struct copy *copy, lattice_error *error)
{
    TRY(reserve(copy, error));
    TRY(lattice__store_make(lattice__path_join(copy->directory.text, "files").text, error));
    TRY(run(copy, make_directories, false, error));
    TRY(run(copy, check_place, false, error));
    TRY(run(copy, put_in_place, true, error));
    if (syncfs(copy->lock) != 0)
        return lattice__fail_errno(error, errno, "", "cannot flush %s", copy->version.text);
    TRY(write_record(copy, true, error));
    lattice__store_prune(copy->directory.text);
    return LATTICE_OK;
}

static bool is_recorded_complete(struct lattice__stager *stager, const char *version)
{
    const PB(StagedCopy) *record = lattice__record_read(&stager->arena, version);
    return record && record->complete;
}

static lattice_status survey(struct copy *copy, lattice_error *error)
{
    struct lattice__stager *stager = copy->stager;
    struct lattice__manifest *manifest = &copy->origin.manifest;
    TRY(lattice__origin_list(stager, &copy->origin, error));
    copy->hash = lattice__manifest_version(manifest);
    copy->directory = directory_of(stager, copy->origin.name);
    copy->version = lattice__path_join(copy->directory.text, copy->hash.text);
    copy->content = lattice__path_join(copy->version.text, "content");
    copy->is_complete = is_recorded_complete(stager, copy->version.text) &&
                        run(copy, check_present, false, NULL) == LATTICE_OK;
    if (!copy->is_complete)
        return run(copy, count_present, false, error);
    lattice__stager_count(stager, manifest->bytes, manifest->file_count);
    return LATTICE_OK;
}

static lattice_status settle(struct copy *copy, lattice_error *error)
{
    struct lattice__stager *stager = copy->stager;
    lattice__stager_set_trouble(stager, "its copy is in use by another transfer");
    OWNED(close) int lock = copy->lock = lattice__store_lock(copy->directory.text, true);
    if (lock < 0)
        return lattice__fail_errno(error, errno, "", "cannot lock %s", copy->directory.text);
    lattice__stager_set_trouble(stager, "");
    if (!copy->is_complete || !is_recorded_complete(stager, copy->version.text))
        TRY(complete(copy, error));
    return hold(copy, error);
}

static lattice_status stage_all(struct lattice__stager *stager, struct copy *copies,
                                lattice_error *error)
{
    const PB(StageOrder) *order = stager->order;
    uint64_t bytes = 0, files = 0;
    bool has_all = true;
    TRY(lattice__store_make(lattice__path_join(stager->home.text, "copies").text, error));
    for (size_t i = 0; i < order->n_sources; i++) {
        copies[i].stager = stager;
        copies[i].origin.name = order->sources[i];
        TRY(survey(&copies[i], error));
        bytes += copies[i].origin.manifest.bytes;
        files += copies[i].origin.manifest.file_count;
        has_all &= copies[i].is_complete;
    }
    lattice__stager_set_totals(stager, bytes, files);
    uint64_t most = order->limits ? order->limits->max_bytes : 0;
    if (most && bytes > most && !has_all)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Stage less, or ask an admin to raise it.",
                             "the data has %" PRIu64 " bytes, and data.max_size is %" PRIu64, bytes,
                             most);
    stager->result.is_deferred = order->only_measures && !has_all;
    for (size_t i = 0; !stager->result.is_deferred && i < order->n_sources; i++)
        TRY(settle(&copies[i], error));
    return LATTICE_OK;
}

lattice_status lattice__stager_stage(struct lattice__stager *stager, lattice_error *error)
{
    size_t count = stager->order->n_sources;
    struct copy *copies = lattice__arena_calloc(&stager->arena, count + 1, sizeof(*copies));
    if (!copies)
        return lattice__fail_nomem(error);
    lattice_status status = stage_all(stager, copies, error);
    for (size_t i = 0; i < count; i++)
        lattice__manifest_close(&copies[i].origin.manifest);
    return status;
}

lattice_status lattice__stager_find_copies(struct lattice__stager *stager, lattice_error *error)
{
    const PB(StageOrder) *order = stager->order;
    PB(StageReport) *result = &stager->result;
    result->paths = lattice__arena_calloc(&stager->arena, order->n_sources + 1, sizeof(char *));
    for (size_t i = 0; !stager->arena.failed && i < order->n_sources; i++) {
        struct lattice__path directory = directory_of(stager, order->sources[i]);
        struct lattice__hash hash = { "" };
        struct lattice__path link =
            lattice__path_format("%s/holders/%" PRIu64, directory.text, order->holder);
        bool is_held = readlink(link.text, hash.text, sizeof(hash.text) - 1) > 0 &&
                       !hash.text[strspn(hash.text, "0123456789abcdef")];
        struct lattice__path version = lattice__path_join(directory.text, hash.text);
        char *content = lattice__arena_format(&stager->arena, "%s/content", version.text);
        if (!content)
            break;
        result->lacks_copy = !is_held || !is_recorded_complete(stager, version.text) ||
                             lstat(content, &(struct stat){ 0 }) != 0;
        if (result->lacks_copy)
            return lattice__fail(
                error, LATTICE_ERR_NOT_FOUND, "",
                "it cannot see the copy of %.100s in %.80s, which all nodes must share",
                order->sources[i], order->site->directory);
        lattice__record_touch(version.text);
        result->paths[result->n_paths++] = content;
    }
    return stager->arena.failed ? lattice__fail_nomem(error) : LATTICE_OK;
}
