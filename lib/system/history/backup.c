/* Writes backups to a shelf, lists them, and thins them out. */
#include "system/history/backup.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/memory.h"
#include "system/os/clock.h"
#include "system/quorum/envelope.h"

#define PREFIX "backup-"
#define PARTIAL "partial"

bool lattice__is_backup_name(const char *name)
{
    int end = 0;
    sscanf(name, PREFIX "%*8[0-9]T%*9[0-9]Z%n", &end);
    return end == sizeof(PREFIX "YYYYMMDDTHHMMSSmmmZ") - 1 && !name[end];
}

static int is_backup(const struct dirent *each)
{
    return lattice__is_backup_name(each->d_name);
}

static void add_to_list(const char *shelf, const char *name, struct lattice__arena *arena,
                        PB(ListBackupsResponse) *list)
{
    struct lattice__path path = lattice__path_join(shelf, name);
    lattice_ledger_head head = { 0 };
    lattice__backup_read_head(path.text, &head, NULL);
    PB(Backup) backup = PB_INIT(BACKUP);
    backup.name = lattice__arena_strdup(arena, name);
    backup.path = lattice__arena_strdup(arena, path.text);
    backup.time_ms = head.time_ms;
    backup.ledger_size = head.size;
    list->backups[list->n_backups++] = lattice__arena_memdup(arena, &backup, sizeof(backup));
}

lattice_status lattice__backups_list(const char *shelf, struct lattice__arena *arena,
                                     PB(ListBackupsResponse) *list, lattice_error *error)
{
    struct dirent **names;
    int count = scandir(shelf, &names, is_backup, versionsort);
    *list = (PB(ListBackupsResponse))PB_INIT(LIST_BACKUPS_RESPONSE);
    if (count < 0)
        return errno == ENOENT ? LATTICE_OK
                               : lattice__fail_errno(error, errno, "Check backup.directory.",
                                                     "cannot read %s", shelf);
    list->backups = lattice__arena_calloc(arena, (size_t)count, sizeof(*list->backups));
    for (int i = 0; i < count; i++) {
        if (list->backups)
            add_to_list(shelf, names[i]->d_name, arena, list);
        free(names[i]);
    }
    free(names);
    return arena->failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

static lattice_status write_snapshot(const struct lattice__backup_source *source,
                                     const char *directory, lattice_error *error)
{
    struct lattice__envelope envelope =
        lattice__envelope_seal(0, 0, source->snapshot, source->snapshot_size);
    OWNED(lattice__buffer_clear) struct lattice__buffer bytes = { 0 };
    lattice__buffer_append(&bytes, &envelope, sizeof(envelope));
    lattice__buffer_append(&bytes, source->snapshot, source->snapshot_size);
    if (bytes.failed)
        return lattice__fail_nomem(error);
    return lattice__file_replace(lattice__path_join(directory, "snapshot").text, bytes.data,
                                 bytes.size, 0600, true, error);
}

static lattice_status fill(const struct lattice__backup_source *source, const char *earlier,
                           const char *directory, lattice_error *error)
{
    OWNED(lattice_free) char *head = NULL;
    lattice__directory_remove(directory);
    TRY(lattice__directory_make(directory, 0700, error));
    TRY(lattice__ledger_copy(source->data_dir, &source->ledger, earlier, directory, error));
    TRY(lattice__blobs_copy(source->data_dir, directory, error));
    TRY(lattice__cluster_keys_save(directory, source->keys, error));
    TRY(write_snapshot(source, directory, error));
    TRY(lattice_ledger_head_dup_text(&source->head, &head, error));
    TRY(lattice__file_replace(lattice__path_join(directory, "head").text, head, strlen(head), 0600,
                              true, error));
    return lattice_backup_verify(directory, NULL, error);
}

static struct lattice__path name_for(const char *shelf, uint64_t time_ms)
{
    time_t seconds = (time_t)(time_ms / 1000);
    struct tm utc;
    char stamp[32], name[64];
    strftime(stamp, sizeof(stamp), "%Y%m%dT%H%M%S", gmtime_r(&seconds, &utc));
    snprintf(name, sizeof(name), PREFIX "%s%03uZ", stamp, (unsigned)(time_ms % 1000));
    return lattice__path_join(shelf, name);
}

lattice_status lattice__backup_write(const struct lattice__backup_source *source, const char *shelf,
                                     struct lattice__path *path, lattice_error *error)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    OWNED(close) int lock = -1;
    PB(ListBackupsResponse) list;
    TRY(lattice__directory_make(shelf, 0700, error));
    TRY(lattice__directory_lock(shelf, &lock, error));
    TRY(lattice__backups_list(shelf, &arena, &list, error));

    struct lattice__path partial = lattice__path_join(shelf, PARTIAL);
    const char *earlier = list.n_backups ? list.backups[list.n_backups - 1]->path : NULL;
    lattice_status status = fill(source, earlier, partial.text, error);
    if (status == LATTICE_ERR_CORRUPT && earlier) /* The damage may be in a file that was linked. */
        status = fill(source, NULL, partial.text, error);
    *path = name_for(shelf, source->head.time_ms);
    if (status == LATTICE_OK && (rename(partial.text, path->text) != 0 || !lattice__sync(shelf)))
        status = lattice__fail_errno(error, errno, "Check the disk.", "cannot make %s", path->text);
    lattice__directory_remove(partial.text);
    return status;
}

void lattice__backups_select_expired(PB(ListBackupsResponse) *list, const char *spared,
                                     uint64_t keep, uint64_t keep_daily)
{
    uint64_t day = UINT64_MAX, day_count = 0, count = 0;
    size_t first_expired = list->n_backups;
    for (size_t i = list->n_backups; i-- > 0;) {
        PB(Backup) *backup = list->backups[i];
        if (!backup->time_ms) /* It is damaged, and is left as evidence. */
            continue;
        bool is_daily = backup->time_ms / DAY_MS != day && day_count++ < keep_daily;
        day = backup->time_ms / DAY_MS;
        if (count++ >= keep && !is_daily && strcmp(backup->name, spared) != 0)
            list->backups[--first_expired] = backup;
    }
    if (first_expired)
        list->backups += first_expired;
    list->n_backups -= first_expired;
}

lattice_status lattice__backups_prune(const char *shelf, const char *spared, uint64_t keep,
                                      uint64_t keep_daily, lattice_error *error)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(ListBackupsResponse) list;
    TRY(lattice__backups_list(shelf, &arena, &list, error));
    lattice__backups_select_expired(&list, spared, keep, keep_daily);
    for (size_t i = 0; i < list.n_backups; i++)
        lattice__directory_remove(list.backups[i]->path);
    return LATTICE_OK;
}
