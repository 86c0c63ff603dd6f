/* The leader makes backups, on request and on a schedule. */
#include <stdio.h>
#include <string.h>

#include "service/server/handlers.h"

enum {
    RETRY_MS = 5 * 60 * 1000
};

static struct lattice__path shelf_of(const struct lattice__server *server)
{
    struct lattice__path path = lattice__path_join(server->config.data_dir, "backups");
    if (server->config.backup_directory)
        snprintf(path.text, sizeof(path.text), "%s", server->config.backup_directory);
    return path;
}

struct making {
    struct lattice__inquiry inquiry;
    struct lattice__backup_source source;
    PB(Origin) *origin; /* NULL for one on the schedule. */
    uint64_t time_ms, first_kept;
    struct lattice__path path;
};

/* The writer takes its work in order, so the ledger has no entry yet that the snapshot lacks. */
static lattice_status measure(struct lattice__inquiry *inquiry, struct lattice__archive *archive,
                              lattice_error *error)
{
    struct making *making = (struct making *)inquiry;
    if (lattice_ledger_get_size(archive->ledger) < making->first_kept)
        return lattice__fail(error, LATTICE_ERR_STATE,
                             "See `lattice admin raft status`, and try again.",
                             "this member's ledger is not whole yet");
    TRY(lattice_ledger_sign_head(archive->ledger, &archive->keys->ledger, making->time_ms,
                                 &making->source.head, error));
    return lattice__ledger_measure(archive->directory, &making->source.ledger, error);
}

static lattice_status write_out(struct lattice__inquiry *inquiry, lattice_error *error)
{
    struct making *making = (struct making *)inquiry;
    const struct lattice__server_config *config = &inquiry->server->config;
    struct lattice__path shelf = shelf_of(inquiry->server);
    TRY(lattice__backup_write(&making->source, shelf.text, &making->path, error));
    return lattice__backups_prune(shelf.text, making->path.text, config->backup_keep,
                                  config->backup_keep_daily, error);
}

static void on_made(struct lattice__inquiry *inquiry, const lattice_error *failure)
{
    struct making *making = (struct making *)inquiry;
    struct lattice__server *server = inquiry->server;
    server->scribe.is_backing_up = false;
    if (!failure && making->origin && !inquiry->call && server->is_leading)
        lattice__server_note(server, making->origin, making->path.text, NULL, NULL, NULL);
    lattice__message_free(making->origin);
    lattice_free(making->source.snapshot);
    lattice_free(making->source.ledger.files);
    if (failure)
        lattice__log(&server->service.log, LATTICE_LOG_ERROR, "no backup was made: %s",
                     failure->message);
    else
        lattice__log(&server->service.log, LATTICE_LOG_INFO, "made the backup %s",
                     making->path.text);
}

static lattice_status report_made(struct lattice__inquiry *inquiry, lattice_error *error)
{
    const struct making *making = (struct making *)inquiry;
    struct lattice__call *call = inquiry->call;
    PB(Backup) *backup = lattice__message_new(&call->arena, PB_TYPE(backup));
    char *path = lattice__arena_strdup(&call->arena, making->path.text);
    if (!backup || !path)
        return lattice__fail_nomem(error);
    backup->path = path;
    backup->name = strrchr(path, '/') + 1;
    backup->member = lattice_quorum_get_id(inquiry->server->quorum);
    backup->time_ms = making->source.head.time_ms;
    backup->ledger_size = making->source.head.size;
    return lattice__call_note(call, path, lattice__reply_with_context, backup, error);
}

/* `call` may be NULL. */
static lattice_status make(struct lattice__server *server, struct lattice__call *call,
                           lattice_error *error)
{
    OWNED(lattice_free) struct making *making = lattice__calloc(1, sizeof(*making));
    if (!making)
        return lattice__fail_nomem(error);
    making->inquiry = (struct lattice__inquiry){ .prepare = measure,
                                                 .lane = LATTICE__PORTER,
                                                 .carry = write_out,
                                                 .conclude = on_made,
                                                 .answer = report_made };
    making->source = (struct lattice__backup_source){ server->config.data_dir, &server->keys };
    making->time_ms = lattice__wall_ms();
    making->first_kept = lattice_state_get_first_kept(server->state);
    TRY(lattice_state_save(server->state, &making->source.snapshot, &making->source.snapshot_size,
                           error));
    making->origin = call ? lattice__call_dup_origin(call) : NULL;
    server->scribe.is_backing_up = true;
    return lattice__inquiry_start(server, call, MOVE(making), error);
}

lattice_status lattice__serve_create_backup(struct lattice__call *call, lattice_error *error)
{
    return make(server_of(call), call, error);
}

struct looking {
    struct lattice__inquiry inquiry;
    PB(ListBackupsResponse) list;
    const char *name;
    PB(Backup) *found;
};

static lattice_status list(struct lattice__inquiry *inquiry, lattice_error *error)
{
    return lattice__backups_list(shelf_of(inquiry->server).text, &inquiry->arena,
                                 &((struct looking *)inquiry)->list, error);
}

static lattice_status find_and_verify(struct lattice__inquiry *inquiry, lattice_error *error)
{
    struct looking *looking = (struct looking *)inquiry;
    TRY(list(inquiry, error));
    for (size_t i = 0; i < looking->list.n_backups; i++) {
        if (!*looking->name || strcmp(looking->name, looking->list.backups[i]->name) == 0)
            looking->found = looking->list.backups[i];
    }
    if (!looking->found)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND,
                             "`lattice admin backup list` shows the leader's.",
                             "there is no backup %.80s%sin %.150s", looking->name,
                             *looking->name ? " " : "", shelf_of(inquiry->server).text);
    return lattice_backup_verify(looking->found->path, NULL, error);
}

static lattice_status report_found(struct lattice__inquiry *inquiry, lattice_error *error)
{
    (void)error;
    struct looking *looking = (struct looking *)inquiry;
    for (size_t i = 0; i < looking->list.n_backups; i++)
        looking->list.backups[i]->member = lattice_quorum_get_id(inquiry->server->quorum);
    return lattice__call_reply(inquiry->call,
                               looking->found ? &looking->found->base : &looking->list.base);
}

/* It verifies the one of this `name`, unless that is NULL. */
static lattice_status look(struct lattice__call *call, const char *name, lattice_error *error)
{
    struct looking *looking = lattice__calloc(1, sizeof(*looking));
    if (!looking)
        return lattice__fail_nomem(error);
    looking->inquiry = (struct lattice__inquiry){ .lane = LATTICE__PORTER,
                                                  .carry = name ? find_and_verify : list,
                                                  .answer = report_found };
    looking->name = name ? lattice__arena_strdup(&looking->inquiry.arena, name) : NULL;
    return lattice__inquiry_start(server_of(call), call, &looking->inquiry, error);
}

lattice_status lattice__serve_list_backups(struct lattice__call *call, lattice_error *error)
{
    return look(call, NULL, error);
}

lattice_status lattice__serve_verify_backup(struct lattice__call *call, lattice_error *error)
{
    return look(call, ((const PB(VerifyBackupRequest) *)call->request)->name, error);
}

/* The shelf says when the last one was made, so the schedule outlives restarts and leaders. */
static void decide(struct lattice__inquiry *inquiry, const lattice_error *failure)
{
    struct lattice__server *server = inquiry->server;
    const PB(ListBackupsResponse) *found = &((struct looking *)inquiry)->list;
    uint64_t interval_ms = server->config.backup_interval_ms, now_ms = lattice__wall_ms();
    uint64_t last_ms = 0;
    for (size_t i = 0; !failure && i < found->n_backups; i++) {
        if (found->backups[i]->time_ms <= now_ms)
            last_ms = GREATER(last_ms, found->backups[i]->time_ms);
    }
    bool is_due = now_ms - last_ms >= interval_ms;
    server->scribe.is_backing_up = false;
    server->scribe.backup_ms =
        lattice__monotonic_ms() +
        LESSER(is_due ? interval_ms : last_ms + interval_ms - now_ms, RETRY_MS);
    lattice_error error;
    if (is_due && server->is_leading && make(server, NULL, &error) != LATTICE_OK)
        lattice__log(&server->service.log, LATTICE_LOG_ERROR, "no backup was made: %s",
                     error.message);
}

void lattice__backup_if_due(struct lattice__server *server)
{
    struct lattice__scribe *scribe = &server->scribe;
    if (!server->config.backup_directory || !server->config.backup_interval_ms ||
        scribe->is_backing_up || lattice__monotonic_ms() < scribe->backup_ms)
        return;
    struct looking *looking = lattice__calloc(1, sizeof(*looking));
    if (!looking)
        return;
    looking->inquiry =
        (struct lattice__inquiry){ .lane = LATTICE__PORTER, .carry = list, .conclude = decide };
    scribe->is_backing_up = true;
    lattice__inquiry_start(server, NULL, &looking->inquiry, NULL);
}
