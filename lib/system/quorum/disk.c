/* A member's directory: libraft's log and snapshots, the file `identity` with its Raft id, a file
 * `address-ID` for each other member, and two marks: `joined` once it has held a quorum's data, and
 * `shared` while other members could give it all back. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/text.h"
#include "system/os/random.h"
#include "system/quorum/member.h"
#include "system/quorum/survey.h"

enum {
    /* A quorum starts from a snapshot, and not at 1, so that every new member is sent one. */
    FIRST_INDEX = 2,
    HEARTBEATS_PER_TIMEOUT = 10,
    INSTALL_TIMEOUT_MS = 600000,
    LEAST_SHARING_VOTERS = 3,
};

static lattice_status fail_to_open(const struct lattice__disk *disk, int result,
                                   lattice_error *error)
{
    const char *cause = *disk->io.errmsg ? disk->io.errmsg : raft_strerror(result);
    /* Only its words tell a file that was cut short from a disk that does not answer. */
    bool is_short = strstr(cause, "short read") || strstr(cause, "file has only");
    if (result == RAFT_CORRUPT || result == RAFT_MALFORMED || is_short)
        return lattice__fail(error, LATTICE_ERR_CORRUPT, "", "%.200s", cause);
    return lattice__fail(error, LATTICE_ERR_SYSTEM, "Check the directory and its disk.",
                         "cannot open the Raft log in %.100s: %s", disk->directory, cause);
}

static lattice_status open_raft(lattice_quorum *quorum, raft_id id, lattice_error *error)
{
    struct lattice__disk *disk = &quorum->disk;
    int result = lattice__storage_open(disk, quorum->loop);
    if (result != 0)
        return fail_to_open(disk, result, error);
    disk->io.send = lattice__peer_link_send_raft;
    lattice__pulse_install(quorum);

    char address[sizeof(quorum->replica.goal.address)];
    lattice__address_write(address, sizeof(address), id,
                           lattice__endpoint_get_authority(&quorum->address));
    result = raft_init(&quorum->raft, &disk->io, &quorum->replica.fsm, id, address);
    if (result != 0)
        return fail_to_open(disk, result, error);
    disk->has_raft = true;
    unsigned timeout_ms = (unsigned)quorum->options.election_timeout_ms;
    raft_set_election_timeout(&quorum->raft, timeout_ms);
    raft_set_heartbeat_timeout(&quorum->raft, timeout_ms / HEARTBEATS_PER_TIMEOUT);
    raft_set_install_snapshot_timeout(&quorum->raft, INSTALL_TIMEOUT_MS);
    lattice__replica_tune(&quorum->replica);
    return LATTICE_OK;
}

static void on_closed(struct raft *raft)
{
    CONTAINER_OF(raft, lattice_quorum, raft)->disk.has_raft = false;
}

static void close_raft(lattice_quorum *quorum)
{
    if (quorum->disk.has_raft)
        raft_close(&quorum->raft, on_closed);
    while (quorum->disk.has_raft)
        uv_run(&quorum->loop->uv, UV_RUN_ONCE);
    if (quorum->disk.has_io)
        raft_uv_close(&quorum->disk.io);
    quorum->disk.has_io = false;
    quorum->raft = (struct raft){ 0 };
}

/* A request of ours to libraft's disk, before libraft has started. */
struct chore {
    struct raft_io_snapshot_put put;
    struct raft_io_snapshot_get get;
    lattice_error error;
    int result;
    bool is_done;
};

static void wait_for(lattice_quorum *quorum, struct chore *chore, int result)
{
    chore->result = result;
    while (result == 0 && !chore->is_done)
        uv_run(&quorum->loop->uv, UV_RUN_ONCE);
}

static void on_first_written(struct raft_io_snapshot_put *put, int result)
{
    struct chore *chore = CONTAINER_OF(put, struct chore, put);
    chore->result = result;
    chore->is_done = true;
}

static lattice_status found_quorum(lattice_quorum *quorum, lattice_error *error)
{
    struct lattice__replica *replica = &quorum->replica;
    struct raft_io *io = &quorum->disk.io;
    if (quorum->host.found)
        TRY(quorum->host.found(quorum->options.userdata, error));
    TRY(lattice__random_bytes(&replica->quorum_id, sizeof(replica->quorum_id), error));
    replica->quorum_id |= 1;
    TRY(lattice__replica_save(replica, FIRST_INDEX, error));

    struct raft_server self = { quorum->raft.id, quorum->raft.address, RAFT_VOTER };
    struct raft_snapshot snapshot = { FIRST_INDEX,       1,
                                      { &self, 1 },      1,
                                      replica->snapshot, ARRAY_LENGTH(replica->snapshot) };
    struct chore chore = { .result = quorum->disk.original.set_term(io, 1) };
    if (chore.result == 0)
        wait_for(quorum, &chore, io->snapshot_put(io, 0, &chore.put, &snapshot, on_first_written));
    lattice__replica_drop_snapshot(replica);
    return chore.result ? fail_to_open(&quorum->disk, chore.result, error) : LATTICE_OK;
}

static void on_newest_loaded(struct raft_io_snapshot_get *get, struct raft_snapshot *snapshot,
                             int result)
{
    (void)result;
    struct chore *chore = CONTAINER_OF(get, struct chore, get);
    lattice__envelope_open(snapshot->bufs->base, snapshot->bufs->len, snapshot->index,
                           &chore->error);
    chore->is_done = true;
    lattice__snapshot_free(snapshot);
}

static lattice_status fall_back(lattice_quorum *quorum, const struct lattice__survey *survey,
                                lattice_error *fault, lattice_error *error)
{
    lattice__error_locate(fault, "%s", survey->newest_name);
    if (fault->status != LATTICE_ERR_CORRUPT || !survey->covers_newest)
        return lattice__error_copy(error, fault);

    struct lattice__path place;
    TRY(lattice__set_aside(quorum->disk.directory, survey->newest_name, &place, error));
    lattice__log(&quorum->replica.log, LATTICE_LOG_WARNING,
                 "%s; it is now in %s, and the snapshot before it is used", fault->message,
                 place.text);
    return LATTICE_OK;
}

static lattice_status find_sound_snapshot(lattice_quorum *quorum, lattice_error *error)
{
    struct lattice__disk *disk = &quorum->disk;
    for (;;) {
        struct lattice__survey survey;
        struct chore chore = { 0 };
        TRY(lattice__survey_take(disk->directory, &survey, error));
        if (!survey.snapshot_count || !survey.has_term)
            return lattice__fail(error, LATTICE_ERR_CORRUPT, "", "its %s missing",
                                 survey.has_term ? "snapshots are" : "metadata is");
        wait_for(quorum, &chore, disk->io.snapshot_get(&disk->io, &chore.get, on_newest_loaded));
        if (chore.result != 0)
            return fail_to_open(disk, chore.result, error);
        if (chore.error.status == LATTICE_OK)
            return LATTICE_OK;
        TRY(fall_back(quorum, &survey, &chore.error, error));
    }
}

static lattice_status read_identity(lattice_quorum *quorum, raft_id *id, lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    uint64_t number;
    lattice_status status = lattice__file_read(
        lattice__path_join(quorum->disk.directory, "identity").text, 64, &text, error);
    if (status != LATTICE_OK && status != LATTICE_ERR_NOT_FOUND && status != LATTICE_ERR_LIMIT)
        return status;
    if (status != LATTICE_OK || !lattice__text_scan_number(&(const char *){ text.data }, &number) ||
        !member_of(number))
        return lattice__fail(error, LATTICE_ERR_CORRUPT, "", "its identity is missing");
    if (quorum->id && quorum->id != member_of(number))
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Use that member's certificate, or an empty directory.",
                             "%s belongs to member %u, not to member %u", quorum->disk.directory,
                             member_of(number), quorum->id);
    quorum->id = member_of(number);
    *id = number;
    return LATTICE_OK;
}

static lattice_status make_identity(lattice_quorum *quorum, raft_id *id, lattice_error *error)
{
    uint32_t random;
    TRY(lattice__random_bytes(&random, sizeof(random), error));
    quorum->id = GREATER(quorum->id, 1);
    *id = (raft_id)random * (LATTICE__MOST_MEMBER_ID + 1) + quorum->id;
    char text[32];
    int size = snprintf(text, sizeof(text), "%llu\n", *id);
    return lattice__file_replace(lattice__path_join(quorum->disk.directory, "identity").text, text,
                                 (size_t)size, 0600, true, error);
}

static lattice_status start(lattice_quorum *quorum, bool may_found, lattice_error *error)
{
    struct lattice__survey survey;
    TRY(lattice__survey_take(quorum->disk.directory, &survey, error));
    bool is_blank = !survey.snapshot_count && !survey.has_entries && !quorum->disk.is_shared &&
                    access(lattice__path_join(quorum->disk.directory, "joined").text, F_OK) != 0;
    raft_id id = 0;
    TRY(is_blank ? make_identity(quorum, &id, error) : read_identity(quorum, &id, error));
    /* libraft would delete what is left of it, without a word. */
    if (survey.snapshot_count && !survey.is_newest_whole)
        TRY(fall_back(quorum, &survey,
                      &(lattice_error){ LATTICE_ERR_CORRUPT, "part of it is missing" }, error));
    TRY(open_raft(quorum, id, error));
    if (!is_blank)
        TRY(find_sound_snapshot(quorum, error));
    else if (may_found)
        TRY(found_quorum(quorum, error));
    if (!is_blank && quorum->options.bootstrap)
        lattice__log(&quorum->replica.log, LATTICE_LOG_WARNING,
                     "there is a quorum here already, so it is not bootstrapped; drop that option, "
                     "or losing this directory would start a second one");
    int result = raft_start(&quorum->raft);
    return result ? fail_to_open(&quorum->disk, result, error) : LATTICE_OK;
}

lattice_status lattice__disk_open(lattice_quorum *quorum, lattice_error *error)
{
    struct lattice__disk *disk = &quorum->disk;
    disk->is_shared = access(lattice__path_join(disk->directory, "shared").text, F_OK) == 0;
    lattice_error cause;
    lattice_status status =
        start(quorum, quorum->options.bootstrap || !quorum->options.listen, &cause);
    if (status != LATTICE_ERR_CORRUPT)
        return status ? lattice__error_copy(error, &cause) : LATTICE_OK;
    if (!disk->is_shared || !quorum->options.listen)
        return lattice__fail(
            error, LATTICE_ERR_CORRUPT, "Put back a copy of the directory, or restore a backup.",
            "the Raft log in %.100s is damaged: %.140s", disk->directory, cause.message);

    struct lattice__path place;
    close_raft(quorum);
    TRY(lattice__set_aside(disk->directory, "", &place, error));
    lattice__log(
        &quorum->replica.log, LATTICE_LOG_ERROR,
        "the Raft log is damaged: %s; it is now in %s, and the other members will replace it",
        cause.message, place.text);
    disk->is_shared = false;
    quorum->replica.quorum_id = 0;
    return start(quorum, false, error);
}

void lattice__disk_close(lattice_quorum *quorum)
{
    close_raft(quorum);
    if (quorum->disk.lock >= 0)
        close(quorum->disk.lock);
}

static struct lattice__path address_path(const lattice_quorum *quorum, uint32_t id)
{
    char name[32];
    snprintf(name, sizeof(name), "address-%u", id);
    return lattice__path_join(quorum->disk.directory, name);
}

bool lattice__disk_recall_address(const lattice_quorum *quorum, uint32_t id, char *address,
                                  size_t capacity)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    struct lattice__endpoint endpoint;
    if (lattice__file_read(address_path(quorum, id).text, capacity, &text, NULL) != LATTICE_OK ||
        !text.size ||
        lattice__endpoint_parse_tls(text.data, LATTICE__QUORUM_PORT, &endpoint, NULL) != LATTICE_OK)
        return false;
    lattice__text_format(address, capacity, "%s", text.data);
    return true;
}

void lattice__disk_note_address(const lattice_quorum *quorum, uint32_t id, const char *address)
{
    char noted[sizeof(((lattice_member *)0)->address)];
    if (!lattice__disk_recall_address(quorum, id, noted, sizeof(noted)) ||
        strcmp(noted, address) != 0)
        lattice__file_replace(address_path(quorum, id).text, address, strlen(address), 0600, false,
                              NULL);
}

static bool put_mark(const struct lattice__disk *disk, const char *name)
{
    return lattice__file_replace(lattice__path_join(disk->directory, name).text, "", 0, 0600, true,
                                 NULL) == LATTICE_OK;
}

/* libraft writes its two metadata files in turn. Once both exist, a vote needs no more space. */
static void make_room_for_votes(lattice_quorum *quorum)
{
    struct lattice__disk *disk = &quorum->disk;
    if (access(lattice__path_join(disk->directory, "metadata2").text, F_OK) != 0)
        disk->original.set_vote(&disk->io, raft_voted_for(&quorum->raft));
}

void lattice__disk_check(lattice_quorum *quorum)
{
    struct lattice__disk *disk = &quorum->disk;
    if (!disk->has_joined && quorum->replica.quorum_id) {
        disk->has_joined = put_mark(disk, "joined");
        if (disk->has_joined)
            make_room_for_votes(quorum);
    }
    bool is_shared =
        lattice__voter_count(quorum) >= LEAST_SHARING_VOTERS ||
        (quorum->raft.configuration.n &&
         lattice__replica_rank(&quorum->replica, quorum->raft.id) != LATTICE__RANK_VOTER);
    if (is_shared && !disk->is_shared)
        disk->is_shared = put_mark(disk, "shared");
    else if (!is_shared && disk->is_shared)
        disk->is_shared =
            unlink(lattice__path_join(disk->directory, "shared").text) != 0 && errno != ENOENT;

    struct statvfs space;
    if (fstatvfs(disk->lock, &space) != 0 || space.f_blocks == 0)
        return;
    uint64_t free_bytes = (uint64_t)space.f_bavail * space.f_frsize;
    bool is_full = free_bytes < quorum->options.reserve_bytes;
    if (is_full != disk->is_full)
        lattice__log(&quorum->replica.log, is_full ? LATTICE_LOG_ERROR : LATTICE_LOG_INFO,
                     "the disk of %s %s: %" PRIu64 " MiB are free", disk->directory,
                     is_full ? "is full" : "has room again", free_bytes >> 20);
    disk->is_full = is_full;
}
