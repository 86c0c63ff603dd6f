/* A shelf of backups in S3. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "base/text.h"
#include "system/history/remote.h"
#include "system/os/clock.h"

enum {
    LARGEST_HEAD_BYTES = 4096
};

lattice_status lattice__remote_open(struct lattice__remote *remote, const char *url,
                                    lattice_error *error)
{
    struct lattice__s3_config found;
    TRY(lattice__s3_location_parse(url, &remote->location, error));
    if (!remote->config)
        TRY(lattice__s3_config_from_environment(&found, &remote->arena, error));
    struct lattice__s3_options options = { remote->config ? remote->config : &found,
                                           remote->cancel_fd };
    return lattice__s3_new(&options, &remote->s3, error);
}

void lattice__remote_close(struct lattice__remote *remote)
{
    lattice__s3_free(MOVE(remote->s3));
    lattice__arena_clear(&remote->arena);
}

static lattice_status send_file(struct lattice__s3 *s3, const char *directory, const char *name,
                                const struct lattice__s3_location *folder, lattice_error *error)
{
    struct lattice__s3_location location;
    struct lattice__path path = lattice__path_join(directory, name);
    struct stat file;
    TRY(lattice__s3_location_join(folder, name, &location, error));
    OWNED(close) int fd = open(path.text, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &file) != 0)
        return lattice__fail_errno(error, errno, "Check the disk.", "cannot read %s", path.text);
    return lattice__s3_put_from_fd(s3, &location, fd, (uint64_t)file.st_size, error);
}

static lattice_status send_backup(struct lattice__remote *shelf, const PB(Backup) *backup,
                                  lattice_error *error)
{
    static const char *const others[] = { "snapshot", LATTICE__BLOBS_FILE, "keys", "head" };
    struct lattice__s3_location folder;
    struct lattice__ledger_extent extent = { 0 };
    TRY(lattice__s3_location_join(&shelf->location, backup->name, &folder, error));
    lattice_status status = lattice__ledger_measure(backup->path, &extent, error);
    OWNED(lattice_free) struct lattice__file_size *files = extent.files;
    TRY(status);
    for (size_t i = 0; i < extent.count; i++)
        TRY(send_file(shelf->s3, backup->path,
                      lattice__path_join(LATTICE__LEDGER_DIRECTORY, files[i].name).text, &folder,
                      error));
    for (size_t i = 0; i < ARRAY_LENGTH(others); i++)
        TRY(send_file(shelf->s3, backup->path, others[i], &folder, error));
    return LATTICE_OK;
}

lattice_status lattice__remote_send_backups(struct lattice__remote *shelf, const char *outbox,
                                            lattice_error *error)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(ListBackupsResponse) list;
    TRY(lattice__backups_list(outbox, &arena, &list, error));
    for (size_t i = list.n_backups; i-- > 0;) {
        const PB(Backup) *backup = list.backups[i];
        /* One without a head was sent, and then removed only in part. */
        if (backup->time_ms)
            TRY(send_backup(shelf, backup, error));
        remove(lattice__path_join(backup->path, "head").text);
        lattice__directory_remove(backup->path);
    }
    return LATTICE_OK;
}

struct survey {
    struct lattice__s3 *s3;
    struct lattice__arena *arena;
    size_t prefix_length;
    bool is_tidying;
    PB(Backup) **backups;
    size_t count, capacity;
};

static lattice_status note_latest(void *userdata, const struct lattice__s3_entry *entry,
                                  lattice_error *error)
{
    (void)error;
    uint64_t *latest_ms = userdata;
    *latest_ms =
        GREATER(*latest_ms, entry->object.modified_ms ? entry->object.modified_ms : UINT64_MAX);
    return LATTICE_OK;
}

static lattice_status delete_entry(void *s3, const struct lattice__s3_entry *entry,
                                   lattice_error *error)
{
    return lattice__s3_delete(s3, &entry->location, error);
}

/* Another member may still be sending it, so it must have lain untouched for a day. */
static lattice_status drop_if_abandoned(struct lattice__s3 *s3,
                                        const struct lattice__s3_location *folder,
                                        lattice_error *error)
{
    uint64_t latest_ms = 0;
    TRY(lattice__s3_list(s3, folder, NULL, note_latest, &latest_ms, error));
    return latest_ms && latest_ms < lattice__wall_ms() - DAY_MS
               ? lattice__s3_list(s3, folder, NULL, delete_entry, s3, error)
               : LATTICE_OK;
}

static lattice_status note_backup(void *userdata, const struct lattice__s3_entry *entry,
                                  lattice_error *error)
{
    struct survey *survey = userdata;
    struct lattice__s3_location folder = entry->location, at;
    if (!entry->is_folder || strlen(folder.key) <= survey->prefix_length)
        return LATTICE_OK;
    folder.key[strlen(folder.key) - 1] = '\0';
    if (!lattice__is_backup_name(folder.key + survey->prefix_length))
        return LATTICE_OK;

    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    lattice_ledger_head head = { 0 };
    TRY(lattice__s3_location_join(&folder, "head", &at, error));
    lattice_status status =
        lattice__s3_get_bytes(survey->s3, &at, LARGEST_HEAD_BYTES, &text, error);
    if (status == LATTICE_ERR_NOT_FOUND)
        return survey->is_tidying ? drop_if_abandoned(survey->s3, &entry->location, error)
                                  : LATTICE_OK;
    if (status == LATTICE_OK)
        lattice_ledger_head_parse(text.data, &head, NULL);
    else if (status != LATTICE_ERR_CORRUPT && status != LATTICE_ERR_LIMIT)
        return status;

    PB(Backup) backup = PB_INIT(BACKUP);
    backup.name = lattice__arena_strdup(survey->arena, folder.key + survey->prefix_length);
    backup.path = lattice__arena_strdup(survey->arena, lattice__s3_url(&folder).text);
    backup.time_ms = head.time_ms;
    backup.ledger_size = head.size;
    if (!RESERVE(survey->backups, survey->capacity, survey->count + 1))
        return lattice__fail_nomem(error);
    survey->backups[survey->count++] =
        lattice__arena_memdup(survey->arena, &backup, sizeof(backup));
    return survey->arena->failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

static int by_name(const void *a, const void *b)
{
    return strcmp((*(PB(Backup) *const *)a)->name, (*(PB(Backup) *const *)b)->name);
}

static lattice_status survey_shelf(struct lattice__remote *shelf, bool is_tidying,
                                   struct lattice__arena *arena, PB(ListBackupsResponse) *list,
                                   lattice_error *error)
{
    struct lattice__s3_location prefix;
    *list = (PB(ListBackupsResponse))PB_INIT(LIST_BACKUPS_RESPONSE);
    TRY(lattice__s3_location_join(&shelf->location, "", &prefix, error));
    struct survey survey = { shelf->s3, arena, strlen(prefix.key), is_tidying };
    lattice_status status = lattice__s3_list(shelf->s3, &prefix, "/", note_backup, &survey, error);
    OWNED(lattice_free) PB(Backup) **found = survey.backups;
    if (status != LATTICE_OK || !survey.count)
        return status;
    qsort(found, survey.count, sizeof(*found), by_name);
    list->backups = lattice__arena_memdup(arena, found, survey.count * sizeof(*found));
    list->n_backups = list->backups ? survey.count : 0;
    return list->backups ? LATTICE_OK : lattice__fail_nomem(error);
}

lattice_status lattice__remote_list_backups(struct lattice__remote *shelf,
                                            struct lattice__arena *arena,
                                            PB(ListBackupsResponse) *list, lattice_error *error)
{
    return survey_shelf(shelf, false, arena, list, error);
}

lattice_status lattice__remote_prune_backups(struct lattice__remote *shelf, const char *spared,
                                             uint64_t keep, uint64_t keep_daily,
                                             lattice_error *error)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(ListBackupsResponse) list;
    TRY(survey_shelf(shelf, true, &arena, &list, error));
    lattice__backups_select_expired(&list, spared, keep, keep_daily);
    for (size_t i = 0; i < list.n_backups; i++) {
        struct lattice__s3_location folder, head;
        TRY(lattice__s3_location_parse(list.backups[i]->path, &folder, error));
        TRY(lattice__s3_location_join(&folder, "", &folder, error));
        TRY(lattice__s3_location_join(&folder, "head", &head, error));
        TRY(lattice__s3_delete(shelf->s3, &head, error));
        TRY(lattice__s3_list(shelf->s3, &folder, NULL, delete_entry, shelf->s3, error));
    }
    return LATTICE_OK;
}

struct fetching {
    struct lattice__s3 *s3;
    const char *prefix, *directory;
};

static lattice_status fetch_file(void *userdata, const struct lattice__s3_entry *entry,
                                 lattice_error *error)
{
    const struct fetching *fetching = userdata;
    const char *name;
    TRY(lattice__s3_key_to_path(fetching->prefix, entry->location.key, &name, error));
    const char *last = lattice__text_starts_with(name, LATTICE__LEDGER_DIRECTORY "/")
                           ? name + strlen(LATTICE__LEDGER_DIRECTORY "/")
                           : name;
    if (!*last || strchr(last, '/')) /* It is no part of the backup. */
        return LATTICE_OK;
    struct lattice__path path = lattice__path_join(fetching->directory, name);
    OWNED(close) int fd = open(path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return lattice__fail_errno(error, errno, "Check the disk.", "cannot write %s", path.text);
    return lattice__s3_get_to_fd(fetching->s3, &entry->location,
                                 &(struct lattice__s3_range){ .etag = entry->object.etag }, fd,
                                 error);
}

/* With every server lost, nothing else can list a shelf. */
static lattice_status name_the_newest(struct lattice__remote *remote, lattice_error *error)
{
    PB(ListBackupsResponse) list;
    TRY(survey_shelf(remote, false, &remote->arena, &list, error));
    lattice__describe(error, LATTICE_ERR_NOT_FOUND, "Name one of the folders backup-TIME.",
                      "there is no backup in %.200s", lattice__s3_url(&remote->location).text);
    if (list.n_backups)
        lattice__error_set_hint(error, "Name one of its folders. The newest is %.200s",
                                list.backups[list.n_backups - 1]->path);
    return LATTICE_ERR_NOT_FOUND;
}

lattice_status lattice__remote_fetch_backup(struct lattice__remote *backup, const char *directory,
                                            lattice_error *error)
{
    struct lattice__s3_location prefix, head;
    TRY(lattice__s3_location_join(&backup->location, "", &prefix, error));
    TRY(lattice__s3_location_join(&prefix, "head", &head, error));
    lattice_status status =
        lattice__s3_head(backup->s3, &head, &(struct lattice__s3_object){ 0 }, error);
    TRY(status == LATTICE_ERR_NOT_FOUND ? name_the_newest(backup, error) : status);
    TRY(lattice__directory_make(lattice__path_join(directory, LATTICE__LEDGER_DIRECTORY).text, 0700,
                                error));
    struct fetching fetching = { backup->s3, prefix.key, directory };
    return lattice__s3_list(backup->s3, &prefix, NULL, fetch_file, &fetching, error);
}
