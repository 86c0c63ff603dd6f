#include "system/history/index.h"

#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "core/state/audit.h"
#include "core/state/model.h"
#include "system/os/file.h"

#define INDEX_FILE "index.db"

enum {
    INDEX_VERSION = 4,
    ENTRIES_PER_STEP = 8192,
};

/* An entry's nodes are written as ",n1,n2,". A run's `lost` is the entry from which on it counts as
 * lost, or the largest number. Its `span` is 0, but for the spans before an attempt's last. */
static const char schema[] =
    "CREATE TABLE covered (size, root);"
    "INSERT INTO covered VALUES (0, NULL);"
    "CREATE TABLE entries (entry INTEGER PRIMARY KEY, time_ms, uid, user, action, job, nodes, "
    "record);"
    "CREATE INDEX entries_by_job ON entries (job);"
    "CREATE TABLE jobs (id INTEGER PRIMARY KEY, entry, uid, user, tenant, parent, state, "
    "submit_ms, end_ms, fate, array_id);"
    "CREATE INDEX jobs_by_end ON jobs (end_ms);"
    "CREATE INDEX jobs_by_array ON jobs (array_id) WHERE array_id > 0;"
    "CREATE TABLE runs (job, attempt, entry, uid, user, tenant, start_ms, end_ms, millinodes, "
    "gpus, lost, span, PRIMARY KEY (job, attempt, span)) WITHOUT ROWID;"
    "CREATE TABLE health (entry INTEGER PRIMARY KEY, node);"
    "CREATE INDEX health_by_node ON health (node);"
    "CREATE TABLE uses (gpu, end_ms, job, attempt, start_ms, entry, uid, array_id, array_index, "
    "PRIMARY KEY (gpu, end_ms, job, attempt)) WITHOUT ROWID;"
    "CREATE TABLE links (source, kind, task, job, entry, uid, array_id, array_index, "
    "PRIMARY KEY (source, kind, task, job)) WITHOUT ROWID;"
    "CREATE TABLE marks (job, entry, rerun_as, rerun_array_id, PRIMARY KEY (job, entry)) "
    "WITHOUT ROWID;"
    "CREATE TABLE verdicts (gpu, entry, time_ms, state, onset_ms, PRIMARY KEY (gpu, entry)) "
    "WITHOUT ROWID;";

lattice_status lattice__index_open_to_read(const char *directory, sqlite3 **index,
                                           lattice_error *error)
{
    return lattice__database_open(directory, INDEX_FILE, INDEX_VERSION, NULL, index, error);
}

static lattice_status open_as_found(const char *directory, lattice_ledger *ledger, sqlite3 **index,
                                    uint64_t *size, lattice_error *error)
{
    OWNED(sqlite3_close) sqlite3 *opened = NULL;
    OWNED(sqlite3_finalize) sqlite3_stmt *row = NULL;
    TRY(lattice__database_open(directory, INDEX_FILE, INDEX_VERSION, schema, &opened, error));
    TRY(lattice__database_run(opened, "PRAGMA synchronous = NORMAL", error));
    TRY(lattice__statement_new(opened, "SELECT size, root FROM covered", &row, error));
    TRY(lattice__statement_step(row, NULL, error));

    lattice_hash claimed, root;
    *size = number_at(row, 0);
    if (*size && (!PB_COPY_BYTES(claimed, bytes_at(row, 1)) ||
                  lattice_ledger_read_root(ledger, *size, &root, NULL) != LATTICE_OK ||
                  !lattice__hash_equal(&claimed, &root)))
        return lattice__fail(error, LATTICE_ERR_CORRUPT, "", "the index is of another ledger");
    *index = MOVE(opened);
    return LATTICE_OK;
}

void lattice__index_delete(const char *directory)
{
    static const char *const files[] = { INDEX_FILE "-wal", INDEX_FILE "-shm", INDEX_FILE };
    for (size_t i = 0; i < ARRAY_LENGTH(files); i++)
        unlink(lattice__path_join(directory, files[i]).text);
}

lattice_status lattice__index_open(const char *directory, lattice_ledger *ledger, sqlite3 **index,
                                   uint64_t *size, lattice_error *error)
{
    lattice_status status = open_as_found(directory, ledger, index, size, error);
    if (status != LATTICE_ERR_CORRUPT && status != LATTICE_ERR_UNSUPPORTED)
        return status;
    lattice__index_delete(directory);
    return open_as_found(directory, ledger, index, size, error);
}

struct inserts {
    sqlite3_stmt *entry, *job, *run, *use, *link, *mark, *verdict, *health, *write_off, *covered;
};

static void finalize_inserts_at_exit(struct inserts *inserts)
{
    sqlite3_finalize(inserts->entry);
    sqlite3_finalize(inserts->job);
    sqlite3_finalize(inserts->run);
    sqlite3_finalize(inserts->use);
    sqlite3_finalize(inserts->link);
    sqlite3_finalize(inserts->mark);
    sqlite3_finalize(inserts->verdict);
    sqlite3_finalize(inserts->health);
    sqlite3_finalize(inserts->write_off);
    sqlite3_finalize(inserts->covered);
}

static lattice_status add_uses(const struct inserts *inserts, uint64_t entry,
                               const PB(StoredAllocation) *job, lattice_error *error)
{
    if (job->never_started || *job->submission->replay_gpu)
        return LATTICE_OK;
    for (size_t i = 0; i < job->n_gpu_uuids; i++) {
        lattice__statement_bind(inserts->use, "tnnnnnnnn", job->gpu_uuids[i], job->end_time_ms,
                                job->id, (uint64_t)job->attempt, lattice__run_start_ms(job), entry,
                                (uint64_t)job->submission->owner->uid, job->array_id,
                                (uint64_t)job->array_index);
        TRY(lattice__statement_step(inserts->use, NULL, error));
    }
    return LATTICE_OK;
}

static lattice_status add_links(const struct inserts *inserts, uint64_t entry,
                                const PB(StoredAllocation) *job, lattice_error *error)
{
    struct lattice__link link;
    for (size_t at = 0; lattice__link_next(job->submission, &at, &link);) {
        uint64_t index = job->array_index;
        lattice__statement_bind(inserts->link, "nnnnnnnn", link.source, (uint64_t)link.kind,
                                link.kind == LATTICE__ON_TASK ? index : link.time_ms, job->id,
                                entry, (uint64_t)job->submission->owner->uid, job->array_id, index);
        TRY(lattice__statement_step(inserts->link, NULL, error));
    }
    return LATTICE_OK;
}

static lattice_status add_marks(const struct inserts *inserts, uint64_t entry,
                                const PB(Recall) *recall, lattice_error *error)
{
    for (size_t i = 0; i < recall->n_marks; i++) {
        const PB(Mark) *mark = recall->marks[i];
        lattice__statement_bind(inserts->mark, "nnnn", mark->job, entry, mark->rerun_as,
                                mark->rerun_array_id);
        TRY(lattice__statement_step(inserts->mark, NULL, error));
    }
    return LATTICE_OK;
}

static lattice_status add_verdict(const struct inserts *inserts, uint64_t entry,
                                  const PB(LedgerRecord) *record, lattice_error *error)
{
    const PB(TrustEvent) *event = record->trust;
    lattice__statement_bind(inserts->verdict, "tnnnn", event->uuid, entry, record->time_ms,
                            (uint64_t)event->state, event->onset_ms);
    return lattice__statement_step(inserts->verdict, NULL, error);
}

static lattice_status add_job(const struct inserts *inserts, uint64_t entry,
                              const PB(StoredAllocation) *job, lattice_error *error)
{
    const PB(Submission) *submission = job->submission;
    uint64_t uid = submission->owner->uid;
    /* A job that is cancelled while it waits to run again repeats its last attempt, which is
     * ignored. */
    bool goes_on = job->state == PB_ENUM(ALLOCATION_STATE, RUNNING);
    if (job->start_time_ms) {
        lattice__statement_bind(inserts->run, "nnnnttnnnnnn", job->id, (uint64_t)job->attempt,
                                entry, uid, submission->owner->user, submission->spec->tenant,
                                lattice__run_start_ms(job), job->end_time_ms, job->millinodes,
                                job->gpus, job->lost ? entry : UINT64_MAX, goes_on ? entry + 1 : 0);
        TRY(lattice__statement_step(inserts->run, NULL, error));
        if (sqlite3_changes(sqlite3_db_handle(inserts->run)))
            TRY(add_uses(inserts, entry, job, error));
    }
    if (goes_on || lattice__state_is_waiting(job->state))
        return LATTICE_OK;
    TRY(add_links(inserts, entry, job, error));
    struct lattice__allocation ended = lattice__allocation_borrow(job);
    lattice__statement_bind(inserts->job, "nnnttnnnnnn", job->id, entry, uid,
                            submission->owner->user, submission->spec->tenant, submission->parent,
                            (uint64_t)job->state, job->submit_time_ms, job->end_time_ms,
                            (uint64_t)lattice__fate_of(&ended), job->array_id);
    return lattice__statement_step(inserts->job, NULL, error);
}

static lattice_status add_entry(const struct inserts *inserts, lattice_ledger *ledger,
                                uint64_t entry, lattice_error *error)
{
    OWNED(lattice_free) void *data = NULL;
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    size_t size;
    PB(LedgerRecord) *record;
    TRY(lattice_ledger_dup_entry(ledger, entry, &data, &size, error));
    TRY(lattice__record_unpack(&arena, data, size, &record, error));

    struct lattice__deed deed = lattice__deed_of(record);
    OWNED(lattice__buffer_clear) struct lattice__buffer nodes = { 0 };
    lattice__buffer_append_text(&nodes, ",");
    for (size_t i = 0; i < deed.node_count; i++)
        lattice__buffer_format(&nodes, "%s,", deed.nodes[i]);
    if (nodes.failed)
        return lattice__fail_nomem(error);
    lattice__statement_bind(inserts->entry, "nnnttntb", entry, record->time_ms, (uint64_t)deed.uid,
                            deed.user, deed.action, deed.job, nodes.data,
                            (ProtobufCBinaryData){ size, data });
    TRY(lattice__statement_step(inserts->entry, NULL, error));
    switch (record->kind_case) {
    case PB_KIND(LEDGER_RECORD, ALLOCATION):
    case PB_KIND(LEDGER_RECORD, SPAN):
        return add_job(inserts, entry, lattice__record_run(record), error);
    case PB_KIND(LEDGER_RECORD, RECALL):
        return add_marks(inserts, entry, record->recall, error);
    case PB_KIND(LEDGER_RECORD, TRUST):
        return add_verdict(inserts, entry, record, error);
    case PB_KIND(LEDGER_RECORD, HEALTH):
        lattice__statement_bind(inserts->health, "nt", entry, record->health->node);
        return lattice__statement_step(inserts->health, NULL, error);
    case PB_KIND(LEDGER_RECORD, WRITE_OFF):
        lattice__statement_bind(inserts->write_off, "nnn", entry, record->write_off->job,
                                (uint64_t)record->write_off->attempt);
        return lattice__statement_step(inserts->write_off, NULL, error);
    default:
        return LATTICE_OK;
    }
}

static lattice_status prepare_inserts(sqlite3 *index, struct inserts *inserts, lattice_error *error)
{
    const struct {
        sqlite3_stmt **statement;
        const char *sql;
    } all[] = {
        { &inserts->entry, "INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?)" },
        { &inserts->job, "INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)" },
        { &inserts->run, "INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)" },
        { &inserts->use, "INSERT OR IGNORE INTO uses VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)" },
        { &inserts->link, "INSERT OR IGNORE INTO links VALUES (?, ?, ?, ?, ?, ?, ?, ?)" },
        { &inserts->mark, "INSERT OR IGNORE INTO marks VALUES (?, ?, ?, ?)" },
        { &inserts->verdict, "INSERT INTO verdicts VALUES (?, ?, ?, ?, ?)" },
        { &inserts->health, "INSERT INTO health VALUES (?, ?)" },
        { &inserts->write_off,
          "UPDATE runs SET lost = ? WHERE job = ? AND attempt = ? AND span = 0" },
        { &inserts->covered, "UPDATE covered SET size = ?, root = ?" },
    };
    for (size_t i = 0; i < ARRAY_LENGTH(all); i++)
        TRY(lattice__statement_new(index, all[i].sql, all[i].statement, error));
    return LATTICE_OK;
}

static lattice_status add_entries(sqlite3 *index, lattice_ledger *ledger, uint64_t first,
                                  uint64_t end, lattice_error *error)
{
    OWNED(finalize_inserts) struct inserts inserts = { 0 };
    TRY(prepare_inserts(index, &inserts, error));
    for (uint64_t entry = first; entry < end; entry++)
        TRY(add_entry(&inserts, ledger, entry, error));
    lattice_hash root;
    TRY(lattice_ledger_read_root(ledger, end, &root, error));
    lattice__statement_bind(inserts.covered, "nb", end, PB_BYTES_OF(root));
    return lattice__statement_step(inserts.covered, NULL, error);
}

lattice_status lattice__index_advance(sqlite3 *index, lattice_ledger *ledger, uint64_t *size,
                                      lattice_error *error)
{
    uint64_t end = LESSER(lattice_ledger_get_size(ledger), *size + ENTRIES_PER_STEP);
    if (end == *size)
        return LATTICE_OK;
    TRY(lattice__database_run(index, "BEGIN", error));
    TRY(lattice__database_end(index, add_entries(index, ledger, *size, end, error), error));
    *size = end;
    return LATTICE_OK;
}
