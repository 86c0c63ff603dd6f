/* A backup is a directory:
 *     snapshot  the state, after the envelope of quorum/envelope.h
 *     ledger/   a copy, which reaches to the entries that the state still keeps
 *     head      signed for that copy, at the time of the backup
 *     blobs.db, keys */
#ifndef LATTICE_SYSTEM_HISTORY_BACKUP_H
#define LATTICE_SYSTEM_HISTORY_BACKUP_H

#include <lattice/backup.h>
#include <lattice/state.h>

#include "system/history/archive.h"
#include "system/os/file.h"
#include "system/s3/config.h"

#define LATTICE__RAFT_DIRECTORY "raft"

/* files.c */

struct lattice__file_size {
    char name[NAME_MAX + 1];
    uint64_t bytes;
};

/* A ledger's files only grow, so their sizes at one moment are enough to copy it later. */
struct lattice__ledger_extent {
    struct lattice__file_size *files; /* By name. For lattice_free(). */
    size_t count;
};

/* Each of these takes the directories that hold `ledger`. */
lattice_status lattice__ledger_measure(const char *directory, struct lattice__ledger_extent *extent,
                                       lattice_error *error);
/* Segments that `earlier` has in full are linked instead, unless that is NULL. */
lattice_status lattice__ledger_copy(const char *from, const struct lattice__ledger_extent *extent,
                                    const char *earlier, const char *to, lattice_error *error);

/* backup.c */

struct lattice__backup_source {
    const char *data_dir;
    const struct lattice__cluster_keys *keys;
    void *snapshot;
    size_t snapshot_size;
    lattice_ledger_head head;
    struct lattice__ledger_extent ledger;
};

bool lattice__is_backup_name(const char *name);
/* Adds a backup to `shelf`, and verifies it. */
lattice_status lattice__backup_write(const struct lattice__backup_source *source, const char *shelf,
                                     struct lattice__path *path, lattice_error *error);
/* The oldest first. `member` is left to the caller. A shelf that is missing is empty. */
lattice_status lattice__backups_list(const char *shelf, struct lattice__arena *arena,
                                     PB(ListBackupsResponse) *list, lattice_error *error);
/* Keeps the one named `spared`, the newest `keep`, and the newest of each of the last `keep_daily`
 * days that have one. */
lattice_status lattice__backups_prune(const char *shelf, const char *spared, uint64_t keep,
                                      uint64_t keep_daily, lattice_error *error);
/* Leaves in `list` only those that pruning deletes. */
void lattice__backups_select_expired(PB(ListBackupsResponse) *list, const char *spared,
                                     uint64_t keep, uint64_t keep_daily);

/* restore.c: the command with which a cluster begins, or begins again after `backup_time_ms`. */
lattice_status lattice__state_found(lattice_state *state, const struct lattice__cluster_keys *keys,
                                    uint64_t backup_time_ms, lattice_error *error);
lattice_status lattice__backup_read_head(const char *backup, lattice_ledger_head *head,
                                         lattice_error *error);

/* Like the public two. A NULL `s3` is taken from the environment. */
struct lattice__backup_access {
    const struct lattice__s3_config *s3;
    int cancel_fd;
    const char *scratch; /* Where a copy is kept meanwhile. NULL selects TMPDIR. */
};
lattice_status lattice__backup_verify(const char *backup,
                                      const struct lattice__backup_access *access,
                                      lattice_backup_report *report, lattice_error *error);
lattice_status lattice__backup_restore(const char *backup, const struct lattice__s3_config *s3,
                                       const char *data_dir, uint32_t member_id,
                                       lattice_backup_report *report, lattice_error *error);

#endif
