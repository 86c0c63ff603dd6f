/* The scripts and environments of jobs that have ended, each stored once, in `blobs.db`. */
#ifndef LATTICE_SYSTEM_HISTORY_BLOBS_H
#define LATTICE_SYSTEM_HISTORY_BLOBS_H

#include "system/auth/cluster_keys.h"
#include "system/history/database.h"

#define LATTICE__BLOBS_FILE "blobs.db"

enum {
    LATTICE__BLOB_DAYS = 30
};

lattice_status lattice__blobs_open(const char *directory, bool may_write, sqlite3 **blobs,
                                   lattice_error *error);
/* Durably, for jobs that had ended by `time_ms`. */
lattice_status lattice__blobs_put(sqlite3 *blobs, const struct lattice__cluster_keys *keys,
                                  const ProtobufCBinaryData *items, size_t count, uint64_t time_ms,
                                  lattice_error *error);
/* `*blob` is empty if it is not there. */
lattice_status lattice__blobs_find(sqlite3 *blobs, ProtobufCBinaryData key,
                                   struct lattice__arena *arena, ProtobufCBinaryData *blob,
                                   lattice_error *error);
lattice_status lattice__blobs_expire(sqlite3 *blobs, uint64_t now_ms, lattice_error *error);
/* These two open the file themselves. */
lattice_status lattice__blobs_copy(const char *from, const char *to, lattice_error *error);
lattice_status lattice__blobs_verify(const char *directory,
                                     const struct lattice__cluster_keys *keys,
                                     lattice_error *error);

#endif
