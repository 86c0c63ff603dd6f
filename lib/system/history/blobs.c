#include "system/history/blobs.h"

#include <errno.h>
#include <string.h>

#include "system/os/file.h"

enum {
    BLOBS_VERSION = 1,
    /* Times are kept in hours, so that a blob in steady use costs no write. */
    HOUR_MS = 60 * 60 * 1000,
    KEPT_HOURS = LATTICE__BLOB_DAYS * 24,
};

static const char schema[] =
    "CREATE TABLE blobs (key BLOB PRIMARY KEY, data BLOB);"
    "CREATE TABLE uses (key BLOB PRIMARY KEY, hour INTEGER) WITHOUT ROWID;";

lattice_status lattice__blobs_open(const char *directory, bool may_write, sqlite3 **blobs,
                                   lattice_error *error)
{
    TRY(lattice__database_open(directory, LATTICE__BLOBS_FILE, BLOBS_VERSION,
                               may_write ? schema : NULL, blobs, error));
    return lattice__database_run(*blobs, "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON",
                                 error);
}

static lattice_status insert(sqlite3 *blobs, const struct lattice__cluster_keys *keys,
                             const ProtobufCBinaryData *items, size_t count, uint64_t hour,
                             lattice_error *error)
{
    OWNED(sqlite3_finalize) sqlite3_stmt *add = NULL;
    OWNED(sqlite3_finalize) sqlite3_stmt *use = NULL;
    TRY(lattice__statement_new(blobs, "INSERT OR IGNORE INTO blobs VALUES (?, ?)", &add, error));
    TRY(lattice__statement_new(
        blobs,
        "INSERT INTO uses VALUES (?1, ?2) ON CONFLICT DO UPDATE SET hour = ?2 WHERE hour < ?2",
        &use, error));
    for (size_t i = 0; i < count; i++) {
        struct lattice__blob_key key = lattice__blob_key_of(keys, items[i]);
        lattice__statement_bind(add, "bb", PB_BYTES_OF(key), items[i]);
        TRY(lattice__statement_step(add, NULL, error));
        lattice__statement_bind(use, "bn", PB_BYTES_OF(key), hour);
        TRY(lattice__statement_step(use, NULL, error));
    }
    return LATTICE_OK;
}

lattice_status lattice__blobs_put(sqlite3 *blobs, const struct lattice__cluster_keys *keys,
                                  const ProtobufCBinaryData *items, size_t count, uint64_t time_ms,
                                  lattice_error *error)
{
    if (count == 0)
        return LATTICE_OK;
    TRY(lattice__database_run(blobs, "BEGIN", error));
    return lattice__database_end(
        blobs, insert(blobs, keys, items, count, time_ms / HOUR_MS + 1, error), error);
}

lattice_status lattice__blobs_find(sqlite3 *blobs, ProtobufCBinaryData key,
                                   struct lattice__arena *arena, ProtobufCBinaryData *blob,
                                   lattice_error *error)
{
    OWNED(sqlite3_finalize) sqlite3_stmt *row = NULL;
    bool has_row;
    TRY(lattice__statement_new(blobs, "SELECT data FROM blobs WHERE key = ?", &row, error));
    lattice__statement_bind(row, "b", key);
    TRY(lattice__statement_step(row, &has_row, error));
    *blob = has_row ? bytes_at(row, 0) : (ProtobufCBinaryData){ 0 };
    if (blob->len)
        blob->data = lattice__arena_memdup(arena, blob->data, blob->len);
    return arena->failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

static lattice_status delete_before(sqlite3 *blobs, uint64_t hour, lattice_error *error)
{
    static const char *const steps[] = {
        "DELETE FROM blobs WHERE key IN (SELECT key FROM uses WHERE hour < ?)",
        "DELETE FROM uses WHERE hour < ?"
    };
    for (size_t i = 0; i < ARRAY_LENGTH(steps); i++) {
        OWNED(sqlite3_finalize) sqlite3_stmt *step = NULL;
        TRY(lattice__statement_new(blobs, steps[i], &step, error));
        lattice__statement_bind(step, "n", hour);
        TRY(lattice__statement_step(step, NULL, error));
    }
    return LATTICE_OK;
}

lattice_status lattice__blobs_expire(sqlite3 *blobs, uint64_t now_ms, lattice_error *error)
{
    TRY(lattice__database_run(blobs, "BEGIN", error));
    return lattice__database_end(
        blobs, delete_before(blobs, GREATER(now_ms / HOUR_MS, KEPT_HOURS) - KEPT_HOURS, error),
        error);
}

lattice_status lattice__blobs_copy(const char *from, const char *to, lattice_error *error)
{
    OWNED(sqlite3_close) sqlite3 *blobs = NULL;
    OWNED(sqlite3_finalize) sqlite3_stmt *copy = NULL;
    struct lattice__path path = lattice__path_join(to, LATTICE__BLOBS_FILE);
    TRY(lattice__blobs_open(from, false, &blobs, error));
    TRY(lattice__statement_new(blobs, "VACUUM INTO ?", &copy, error));
    lattice__statement_bind(copy, "t", path.text);
    TRY(lattice__statement_step(copy, NULL, error));
    return lattice__sync(path.text)
               ? LATTICE_OK
               : lattice__fail_errno(error, errno, "Check the disk.", "cannot write %s", path.text);
}

lattice_status lattice__blobs_verify(const char *directory,
                                     const struct lattice__cluster_keys *keys, lattice_error *error)
{
    OWNED(sqlite3_close) sqlite3 *blobs = NULL;
    OWNED(sqlite3_finalize) sqlite3_stmt *row = NULL;
    TRY(lattice__blobs_open(directory, false, &blobs, error));
    TRY(lattice__statement_new(blobs, "SELECT key, data FROM uses LEFT JOIN blobs USING (key)",
                               &row, error));
    for (;;) {
        bool has_row;
        TRY(lattice__statement_step(row, &has_row, error));
        if (!has_row)
            return LATTICE_OK;
        struct lattice__blob_key claimed, key = lattice__blob_key_of(keys, bytes_at(row, 1));
        if (!PB_COPY_BYTES(claimed, bytes_at(row, 0)) || memcmp(&claimed, &key, sizeof(key)) != 0)
            return lattice__fail(
                error, LATTICE_ERR_CORRUPT, "",
                "a script or an environment in %s/" LATTICE__BLOBS_FILE " is damaged", directory);
    }
}
