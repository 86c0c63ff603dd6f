/* A node's store of logs, the directory `logs` of its spool:
 *     spool/    segments: entries as they came. A supervisor locks the one that it writes
 *     JOB/      that job's chunks
 *     outbox/   an empty file JOB@CHUNK for each chunk that is yet to go to S3
 * core/logs/name.h has the names. */
#ifndef LATTICE_SYSTEM_LOGS_STORE_H
#define LATTICE_SYSTEM_LOGS_STORE_H

#include "core/logs/name.h"
#include "system/os/file.h"

#define LATTICE__LOG_STORE "logs"
#define LATTICE__LOG_SPOOL "spool"
#define LATTICE__LOG_OUTBOX "outbox"

struct lattice__path lattice__log_path(const char *store, const struct lattice__log_file *file);

/* A failure ends the listing. A directory that is missing is empty. */
typedef lattice_status lattice__name_visitor(void *userdata, const char *name,
                                             lattice_error *error);
lattice_status lattice__log_store_list(const char *store, const char *folder,
                                       lattice__name_visitor *visit, void *userdata,
                                       lattice_error *error);
bool lattice__log_store_has_any(const char *store, const char *folder);

/* Whether its supervisor has finished with it, or has died. */
bool lattice__log_segment_is_closed(const char *path);
bool lattice__log_store_has_closed_segment(const char *store);

#endif
