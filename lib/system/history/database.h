/* The little of SQLite that the index and the blob store need. */
#ifndef LATTICE_SYSTEM_HISTORY_DATABASE_H
#define LATTICE_SYSTEM_HISTORY_DATABASE_H

#include <sqlite3.h>

#include "base/error.h"
#include "core/message/message.h"

DEFINE_OWNED(sqlite3, sqlite3_close)
DEFINE_OWNED(sqlite3_stmt, sqlite3_finalize)

/* A NULL `schema` opens it only for reading. Otherwise it is made if it is missing. Fails with
 * UNSUPPORTED if it has another version. */
lattice_status lattice__database_open(const char *directory, const char *name, int version,
                                      const char *schema, sqlite3 **database, lattice_error *error);
/* Reads all of it. */
bool lattice__database_is_sound(sqlite3 *database);
lattice_status lattice__database_run(sqlite3 *database, const char *sql, lattice_error *error);
/* Commits what `status` says went well, and otherwise rolls it back. Returns the outcome. */
lattice_status lattice__database_end(sqlite3 *database, lattice_status status,
                                     lattice_error *error);
lattice_status lattice__statement_new(sqlite3 *database, const char *sql, sqlite3_stmt **statement,
                                      lattice_error *error);
/* Starts it over with these parameters, which it borrows. Each letter of `types` is one: n for a
 * uint64_t, t for text, b for ProtobufCBinaryData. */
void lattice__statement_bind(sqlite3_stmt *statement, const char *types, ...);
/* `has_row` may be NULL. */
lattice_status lattice__statement_step(sqlite3_stmt *statement, bool *has_row,
                                       lattice_error *error);

static inline uint64_t number_at(sqlite3_stmt *row, int column)
{
    return (uint64_t)sqlite3_column_int64(row, column);
}

static inline ProtobufCBinaryData bytes_at(sqlite3_stmt *row, int column)
{
    uint8_t *data = (uint8_t *)sqlite3_column_blob(row, column);
    return (ProtobufCBinaryData){ (size_t)sqlite3_column_bytes(row, column), data };
}

#endif
