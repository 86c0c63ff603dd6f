/* Reads a backup: to verify it, and to start a cluster from it. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/state/model.h"
#include "system/history/remote.h"
#include "system/ledger/store.h"
#include "system/os/clock.h"
#include "system/quorum/envelope.h"
#include "system/quorum/quorum.h"

enum {
    LARGEST_HEAD_BYTES = 4096
};

struct contents {
    lattice_ledger_head head;
    struct lattice__cluster_keys keys;
    lattice_state *state;
    struct lattice__path copy; /* Of one in S3; otherwise empty. */
};

static void clear_contents_at_exit(struct contents *contents)
{
    lattice_state_free(contents->state);
    if (*contents->copy.text)
        lattice__directory_remove(contents->copy.text);
}

lattice_status lattice__backup_read_head(const char *backup, lattice_ledger_head *head,
                                         lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    lattice_status status = lattice__file_read(lattice__path_join(backup, "head").text,
                                               LARGEST_HEAD_BYTES, &text, error);
    if (status == LATTICE_ERR_NOT_FOUND)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND,
                             "Name one of the directories backup-TIME.", "there is no backup in %s",
                             backup);
    TRY(status);
    if (lattice_ledger_head_parse(text.data, head, NULL) != LATTICE_OK)
        return lattice__fail(error, LATTICE_ERR_CORRUPT, "Use another backup.",
                             "the head in %s is damaged", backup);
    return LATTICE_OK;
}

static lattice_status read_state(const char *backup, lattice_state **state, lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer bytes = { 0 };
    TRY(lattice__file_read(lattice__path_join(backup, "snapshot").text, SIZE_MAX / 2, &bytes,
                           error));
    lattice_status status = lattice__envelope_open(bytes.data, bytes.size, 0, error);
    if (status != LATTICE_OK) {
        lattice__error_locate(error, "the snapshot in %s", backup);
        return status;
    }
    TRY(lattice_state_new(
        &(lattice_state_options){ sizeof(lattice_state_options), .keep_entries = 1 }, state,
        error));
    return lattice_state_restore(*state, bytes.data + sizeof(struct lattice__envelope),
                                 bytes.size - sizeof(struct lattice__envelope), error);
}

static lattice_status read_frontier(const char *directory, uint64_t size,
                                    struct lattice__frontier *frontier, lattice_error *error)
{
    struct lattice__store store = { 0 };
    lattice_status status = lattice__store_open(&store, directory, false, error);
    struct lattice__hash_store hashes = lattice__store_hashes(&store);
    if (status == LATTICE_OK)
        status = lattice__frontier_read(&hashes, 0, size, frontier, error);
    lattice__store_close(&store);
    return status;
}

/* The stored entries, and then those that the state keeps, must make the state's own tree. */
static lattice_status check_ledger(const char *backup, const struct contents *contents,
                                   lattice_error *error)
{
    struct lattice__path directory = lattice__path_join(backup, LATTICE__LEDGER_DIRECTORY);
    lattice_ledger_report report;
    struct lattice__frontier frontier;
    TRY(lattice_ledger_verify(directory.text, &contents->head, &report, error));
    TRY(read_frontier(directory.text, report.size, &frontier, error));
    uint64_t number = lattice_state_get_first_kept(contents->state);
    LIST_FOR_EACH (leaf, &contents->state->records->leaves, struct lattice__leaf, link) {
        lattice_hash hash = lattice_ledger_hash_entry(leaf->entry, leaf->size),
                     stored[LATTICE__MOST_HASHES_PER_LEAF];
        if (number++ == frontier.size)
            lattice__frontier_add(&frontier, &hash, stored);
    }
    lattice_hash root = lattice__frontier_root(&frontier),
                 expected = lattice_state_get_ledger_root(contents->state);
    if (!lattice__hash_equal(&root, &expected))
        return lattice__fail(error, LATTICE_ERR_CORRUPT, "",
                             "the ledger and the snapshot in %s do not belong together", backup);
    return LATTICE_OK;
}

static lattice_status read_parts(const char *backup, struct contents *contents,
                                 lattice_error *error)
{
    TRY(read_state(backup, &contents->state, error));
    TRY(lattice__cluster_keys_load(backup, &contents->keys, error));
    TRY(lattice__cluster_keys_check(&contents->keys, &contents->state->records->ledger_key, error));
    TRY(check_ledger(backup, contents, error));
    return lattice__blobs_verify(backup, &contents->keys, error);
}

static lattice_status read_backup(const char *backup, struct contents *contents,
                                  lattice_backup_report *report, lattice_error *error)
{
    TRY(lattice__backup_read_head(backup, &contents->head, error));
    lattice_error cause;
    lattice_status status = read_parts(backup, contents, &cause);
    if (status == LATTICE_ERR_CORRUPT || status == LATTICE_ERR_NOT_FOUND)
        return lattice__fail(error, LATTICE_ERR_CORRUPT, "Use another backup.", "%s",
                             cause.message);
    if (status != LATTICE_OK)
        return lattice__error_copy(error, &cause);
    const struct lattice__records *records = contents->state->records;
    if (report)
        *report =
            (lattice_backup_report){ contents->head.time_ms, records->frontier.size,
                                     records->nodes_by_name.count,
                                     records->allocations_by_id.count - records->finished_count };
    return LATTICE_OK;
}

static lattice_status fetch_copy(const char *url, const struct lattice__backup_access *access,
                                 struct lattice__path *copy, lattice_error *error)
{
    OWNED(lattice__remote_close) struct lattice__remote remote = { access->s3, access->cancel_fd };
    TRY(lattice__remote_open(&remote, url, error));
    const char *scratch = access->scratch ? access->scratch : getenv("TMPDIR");
    scratch = scratch && *scratch ? scratch : "/var/tmp";
    struct lattice__path path = lattice__path_join(scratch, "lattice-backup-XXXXXX");
    if (!mkdtemp(path.text))
        return lattice__fail_errno(error, errno, "Set TMPDIR to a place with room for the backup.",
                                   "cannot make a directory in %s", scratch);
    *copy = path;
    return lattice__remote_fetch_backup(&remote, copy->text, error);
}

static lattice_status open_backup(const char *backup, const struct lattice__backup_access *access,
                                  struct contents *contents, lattice_backup_report *report,
                                  lattice_error *error)
{
    if (!lattice__s3_is_url(backup))
        return read_backup(backup, contents, report, error);
    TRY(fetch_copy(backup, access, &contents->copy, error));
    lattice_error cause;
    if (read_backup(contents->copy.text, contents, report, &cause) == LATTICE_OK)
        return LATTICE_OK;
    const char *named = strstr(cause.message, contents->copy.text);
    if (!named)
        return lattice__error_copy(error, &cause);
    return lattice__fail(error, cause.status, cause.hint, "%.*s%s%s", (int)(named - cause.message),
                         cause.message, backup, named + strlen(contents->copy.text));
}

lattice_status lattice__backup_verify(const char *backup,
                                      const struct lattice__backup_access *access,
                                      lattice_backup_report *report, lattice_error *error)
{
    OWNED(clear_contents) struct contents contents = { 0 };
    return open_backup(backup, access, &contents, report, error);
}

lattice_status lattice_backup_verify(const char *backup, lattice_backup_report *report,
                                     lattice_error *error)
{
    return lattice__backup_verify(backup, &(struct lattice__backup_access){ NULL, -1 }, report,
                                  error);
}

lattice_status lattice__state_found(lattice_state *state, const struct lattice__cluster_keys *keys,
                                    uint64_t backup_time_ms, lattice_error *error)
{
    lattice_public_key key = lattice_signing_key_get_public(&keys->ledger);
    PB(Found) found = PB_INIT(FOUND);
    found.ledger_key = PB_BYTES_OF(key);
    found.backup_time_ms = backup_time_ms;
    PB(Origin) origin = PB_INIT(ORIGIN);
    origin.uid = geteuid();
    origin.action = backup_time_ms ? "ClusterRestored" : "ClusterFounded";
    PB(Command) command =
        PB_COMMAND(FOUND, .found = &found, .origin = &origin, .time_ms = lattice__wall_ms());

    lattice_command packed;
    lattice_verdict verdict;
    TRY(lattice__command_pack(&command, &packed, error));
    OWNED(lattice_free) void *bytes = packed.data;
    TRY(lattice_state_apply(state, &(lattice_command){ bytes, packed.size }, &verdict, error));
    return verdict.refusal.status ? lattice__error_copy(error, &verdict.refusal) : LATTICE_OK;
}

static lattice_status check_is_empty(const char *data_dir, lattice_error *error)
{
    static const char *const parts[] = { LATTICE__RAFT_DIRECTORY "/joined",
                                         LATTICE__LEDGER_DIRECTORY, LATTICE__BLOBS_FILE };
    for (size_t i = 0; i < ARRAY_LENGTH(parts); i++) {
        if (access(lattice__path_join(data_dir, parts[i]).text, F_OK) == 0)
            return lattice__fail(
                error, LATTICE_ERR_EXISTS,
                "Move it away, or drop --recover-from if this is the restored cluster.",
                "%s holds a server's data already", data_dir);
    }
    return LATTICE_OK;
}

struct restoration {
    const char *backup, *data_dir;
    struct contents *contents;
};

/* Called with the directory locked. */
static lattice_status put_back(void *userdata, lattice_error *error)
{
    const struct restoration *restoration = userdata;
    const struct contents *contents = restoration->contents;
    struct lattice__ledger_extent extent = { 0 };
    lattice_status status = lattice__ledger_measure(restoration->backup, &extent, error);
    if (status == LATTICE_OK)
        status =
            lattice__ledger_copy(restoration->backup, &extent, NULL, restoration->data_dir, error);
    lattice_free(extent.files);
    TRY(status);
    TRY(lattice__blobs_copy(restoration->backup, restoration->data_dir, error));
    TRY(lattice__cluster_keys_save(restoration->data_dir, &contents->keys, error));
    return lattice__state_found(contents->state, &contents->keys, contents->head.time_ms, error);
}

lattice_status lattice__backup_restore(const char *backup, const struct lattice__s3_config *s3,
                                       const char *data_dir, uint32_t member_id,
                                       lattice_backup_report *report, lattice_error *error)
{
    if (member_id == 0 || member_id > LATTICE__MOST_MEMBER_ID)
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "A member's id is from 1 to 65535, as in its certificate.",
                             "there can be no member %u", member_id);
    OWNED(clear_contents) struct contents contents = { 0 };
    TRY(check_is_empty(data_dir, error));
    TRY(open_backup(backup, &(struct lattice__backup_access){ s3, -1 }, &contents, report, error));
    TRY(lattice__directory_make(data_dir, 0700, error));

    struct restoration restoration = { *contents.copy.text ? contents.copy.text : backup, data_dir,
                                       &contents };
    struct lattice__path raft = lattice__path_join(data_dir, LATTICE__RAFT_DIRECTORY);
    lattice_quorum_options options = { sizeof(options), raft.text, contents.state,
                                       .userdata = &restoration };
    lattice_quorum *quorum;
    TRY(lattice__quorum_new(&(struct lattice__quorum_host){ .found = put_back, .id = member_id },
                            &options, &quorum, error));
    lattice_quorum_free(quorum);
    return LATTICE_OK;
}

lattice_status lattice_backup_restore(const char *backup, const char *data_dir, uint32_t member_id,
                                      lattice_backup_report *report, lattice_error *error)
{
    return lattice__backup_restore(backup, NULL, data_dir, member_id, report, error);
}
