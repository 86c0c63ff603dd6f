#include "system/history/database.h"

#include <stdio.h>

#include "system/os/file.h"

enum {
    BUSY_WAIT_MS = 10000
};

static lattice_status fail_in(sqlite3 *database, lattice_error *error)
{
    int code = sqlite3_errcode(database);
    const char *path = sqlite3_db_filename(database, "main");
    if (code == SQLITE_NOMEM)
        return lattice__fail_nomem(error);
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB)
        return lattice__fail(error, LATTICE_ERR_CORRUPT,
                             "The index is made again by itself. For blobs.db, see the manual's "
                             "page on the history.",
                             "%s is damaged", path);
    return lattice__fail(error, LATTICE_ERR_SYSTEM, "Check the disk.", "cannot use %s: %s",
                         path ? path : "a database", sqlite3_errmsg(database));
}

lattice_status lattice__database_run(sqlite3 *database, const char *sql, lattice_error *error)
{
    return sqlite3_exec(database, sql, NULL, NULL, NULL) == SQLITE_OK ? LATTICE_OK
                                                                      : fail_in(database, error);
}

lattice_status lattice__database_end(sqlite3 *database, lattice_status status, lattice_error *error)
{
    if (status == LATTICE_OK)
        status = lattice__database_run(database, "COMMIT", error);
    if (status != LATTICE_OK)
        lattice__database_run(database, "ROLLBACK", NULL);
    return status;
}

lattice_status lattice__statement_new(sqlite3 *database, const char *sql, sqlite3_stmt **statement,
                                      lattice_error *error)
{
    return sqlite3_prepare_v2(database, sql, -1, statement, NULL) == SQLITE_OK
               ? LATTICE_OK
               : fail_in(database, error);
}

static void bind_bytes(sqlite3_stmt *statement, int place, ProtobufCBinaryData bytes)
{
    sqlite3_bind_blob64(statement, place, bytes.len ? bytes.data : (void *)"", bytes.len,
                        SQLITE_STATIC);
}

static void bind_number(sqlite3_stmt *statement, int place, uint64_t number)
{
    sqlite3_bind_int64(statement, place, (sqlite3_int64)LESSER(number, INT64_MAX));
}

void lattice__statement_bind(sqlite3_stmt *statement, const char *types, ...)
{
    va_list values;
    va_start(values, types);
    sqlite3_reset(statement);
    for (int place = 1; *types; types++, place++) {
        if (*types == 'n')
            bind_number(statement, place, va_arg(values, uint64_t));
        else if (*types == 't')
            sqlite3_bind_text(statement, place, va_arg(values, const char *), -1, SQLITE_STATIC);
        else
            bind_bytes(statement, place, va_arg(values, ProtobufCBinaryData));
    }
    va_end(values);
}

lattice_status lattice__statement_step(sqlite3_stmt *statement, bool *has_row, lattice_error *error)
{
    int result = sqlite3_step(statement);
    if (has_row)
        *has_row = result == SQLITE_ROW;
    return result == SQLITE_ROW || result == SQLITE_DONE
               ? LATTICE_OK
               : fail_in(sqlite3_db_handle(statement), error);
}

bool lattice__database_is_sound(sqlite3 *database)
{
    OWNED(sqlite3_finalize) sqlite3_stmt *row = NULL;
    lattice_status status = lattice__statement_new(
        database, "SELECT quick_check = 'ok' FROM pragma_quick_check(1)", &row, NULL);
    if (status == LATTICE_OK)
        status = lattice__statement_step(row, NULL, NULL);
    return status == LATTICE_OK ? number_at(row, 0) != 0 : status != LATTICE_ERR_CORRUPT;
}

static lattice_status read_version(sqlite3 *database, uint64_t *version, lattice_error *error)
{
    OWNED(sqlite3_finalize) sqlite3_stmt *row = NULL;
    TRY(lattice__statement_new(database, "PRAGMA user_version", &row, error));
    TRY(lattice__statement_step(row, NULL, error));
    *version = number_at(row, 0);
    return LATTICE_OK;
}

static lattice_status create(sqlite3 *database, int version, const char *schema,
                             lattice_error *error)
{
    char stamp[48];
    snprintf(stamp, sizeof(stamp), "PRAGMA user_version = %d", version);
    TRY(lattice__database_run(database, "BEGIN", error));
    lattice_status status = lattice__database_run(database, schema, error);
    return lattice__database_end(
        database, status ? status : lattice__database_run(database, stamp, error), error);
}

lattice_status lattice__database_open(const char *directory, const char *name, int version,
                                      const char *schema, sqlite3 **database, lattice_error *error)
{
    struct lattice__path path = lattice__path_join(directory, name);
    OWNED(sqlite3_close) sqlite3 *opened = NULL;
    int flags = schema ? SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE : SQLITE_OPEN_READONLY;
    if (sqlite3_open_v2(path.text, &opened, flags | SQLITE_OPEN_NOMUTEX, NULL) != SQLITE_OK)
        return lattice__fail(error, LATTICE_ERR_SYSTEM, "Check the file and its disk.",
                             "cannot open %s", path.text);
    sqlite3_busy_timeout(opened, BUSY_WAIT_MS);

    uint64_t found;
    TRY(read_version(opened, &found, error));
    if (found != (uint64_t)version && (found || !schema))
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "Run the release that wrote it.",
                             "release %s cannot read %s", lattice_version(), path.text);
    if (schema)
        TRY(lattice__database_run(opened, "PRAGMA journal_mode = WAL", error));
    if (!found)
        TRY(create(opened, version, schema, error));
    *database = MOVE(opened);
    return LATTICE_OK;
}
