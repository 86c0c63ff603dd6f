/* Checks and restores a server's backups, with no server running. A server makes them: see the
 * method CreateBackup. A backup holds the cluster's keys, so guard it as you do a server's data. */
#ifndef LATTICE_BACKUP_H
#define LATTICE_BACKUP_H

#include <stdint.h>

#include <lattice/error.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Its layout never changes. */
typedef struct lattice_backup_report {
    uint64_t time_ms, ledger_size, node_count, live_job_count;
} lattice_backup_report;

/** Reads all of a backup's directory, and writes nothing. `report` may be NULL. Fails with CORRUPT,
 * NOT_FOUND, UNSUPPORTED or SYSTEM. @since 0.1 */
lattice_status lattice_backup_verify(const char *backup, lattice_backup_report *report,
                                     lattice_error *error);
/** Verifies it, and makes `data_dir` that of the only member, `member_id`, of a new quorum. Fails
 *  with EXISTS, changing nothing, if a server's data is there. @since 0.1 */
lattice_status lattice_backup_restore(const char *backup, const char *data_dir, uint32_t member_id,
                                      lattice_backup_report *report, lattice_error *error);

#ifdef __cplusplus
}
#endif

#endif
