/* The leader makes backups, on request and on a schedule. One for S3 is made in an outbox on
 * its own disk, and stays there until it has been sent. */
#include <stdio.h>
#include <string.h>

#include "service/server/alerts.h"
#include "service/server/handlers.h"
#include "system/history/remote.h"

enum {
    RETRY_MS = 5 * 60 * 1000,
    RESEND_MS = 60 * 1000,
    IDLE_MS = 1000, /* For a member that only looks into its outbox. */
};

static struct lattice__path shelf_of(const struct lattice__server *server)
{
    struct lattice__path path = lattice__path_join(server->config.data_dir, "backups");
    if (server->config.backup_directory)
        snprintf(path.text, sizeof(path.text), "%s", server->config.backup_directory);
    return path;
}

static bool is_remote(const struct lattice__server *server)
{
    return server->config.backup_directory && lattice__s3_is_url(server->config.backup_directory);
}

static struct lattice__path outbox_of(const struct lattice__server *server)
{
    return lattice__path_join(server->config.data_dir, "unsent-backups");
}

static lattice_status open_shelf(const struct lattice__server *server,
                                 struct lattice__remote *shelf, lattice_error *error)
{
    *shelf = (struct lattice__remote){ &server->config.s3, server->scribe.cancel_fd };
    return lattice__remote_open(shelf, server->config.backup_directory, error);
}

/* `newest` is the path of one in the outbox, and becomes its URL. */
static lattice_status empty_outbox(const struct lattice__server *server,
                                   struct lattice__path *newest, lattice_error *error)
{
    OWNED(lattice__remote_close) struct lattice__remote shelf = { 0 };
    struct lattice__s3_location sent;
    lattice_status status = open_shelf(server, &shelf, error);
    if (status == LATTICE_OK)
        status = lattice__remote_send_backups(&shelf, outbox_of(server).text, error);
    if (status != LATTICE_OK) {
        lattice_error cause = *error;
        lattice__error_set_hint(error, "%s Meanwhile the backup waits in %s.", cause.hint,
                                outbox_of(server).text);
        return status;
    }
    TRY(lattice__s3_location_join(&shelf.location, strrchr(newest->text, '/') + 1, &sent, error));
    snprintf(newest->text, sizeof(newest->text), "%s", lattice__s3_url(&sent).text);
    return lattice__remote_prune_backups(&shelf, strrchr(newest->text, '/') + 1,
                                         server->config.backup_keep,
                                         server->config.backup_keep_daily, error);
}

/* What S3 refuses is no verdict on the caller, nor on this server. */
static lattice_status blame_shelf(lattice_status status, lattice_error *error)
{
    if (status == LATTICE_ERR_UNAVAILABLE || status == LATTICE_ERR_TIMEOUT ||
        status == LATTICE_ERR_UNAUTHENTICATED || status == LATTICE_ERR_DENIED)
        return error->status = LATTICE_ERR_STATE;
    return status;
}

struct making {
    struct lattice__inquiry inquiry;
    struct lattice__backup_source source;
    PB(Origin) *origin; /* NULL for one on the schedule. */
    uint64_t time_ms, first_kept;
    struct lattice__path path;
    bool is_written;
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
    const struct lattice__server *server = inquiry->server;
    struct lattice__path shelf = is_remote(server) ? outbox_of(server) : shelf_of(server);
    TRY(lattice__backup_write(&making->source, shelf.text, &making->path, error));
    making->is_written = true;
    TRY(lattice__backups_prune(shelf.text, strrchr(making->path.text, '/') + 1, config->backup_keep,
                               config->backup_keep_daily, error));
    return is_remote(server) ? blame_shelf(empty_outbox(server, &making->path, error), error)
                             : LATTICE_OK;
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
    if (is_remote(server) && making->is_written)
        lattice__alerts_on_s3(server, "backups", failure);
    if (failure && is_remote(server) && making->is_written) {
        lattice__log(&server->service.log, LATTICE_LOG_ERROR, "made the backup %s, but %s. %s",
                     making->path.text, failure->message, failure->hint);
        server->scribe.backup_ms = 0;
        return;
    }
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
    PB(ListBackupsResponse) unsent;
    bool is_scheduling;
};

static lattice_status list(struct lattice__inquiry *inquiry, lattice_error *error)
{
    PB(ListBackupsResponse) *found = &((struct looking *)inquiry)->list;
    if (!is_remote(inquiry->server))
        return lattice__backups_list(shelf_of(inquiry->server).text, &inquiry->arena, found, error);
    OWNED(lattice__remote_close) struct lattice__remote shelf = { 0 };
    lattice_status status = open_shelf(inquiry->server, &shelf, error);
    if (status == LATTICE_OK)
        status = lattice__remote_list_backups(&shelf, &inquiry->arena, found, error);
    return blame_shelf(status, error);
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
    const struct lattice__server *server = inquiry->server;
    struct lattice__backup_access access = { &server->config.s3, server->scribe.cancel_fd,
                                             server->config.data_dir };
    return blame_shelf(lattice__backup_verify(looking->found->path, &access, NULL, error), error);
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

static lattice_status catch_up(struct lattice__inquiry *inquiry, lattice_error *error)
{
    struct looking *looking = (struct looking *)inquiry;
    const struct lattice__server *server = inquiry->server;
    if (is_remote(server))
        TRY(lattice__backups_list(outbox_of(server).text, &inquiry->arena, &looking->unsent,
                                  error));
    if (looking->unsent.n_backups) {
        const PB(Backup) *newest = looking->unsent.backups[looking->unsent.n_backups - 1];
        struct lattice__path path = lattice__path_join(outbox_of(server).text, newest->name);
        TRY(empty_outbox(server, &path, error));
    }
    return looking->is_scheduling ? list(inquiry, error) : LATTICE_OK;
}

static uint64_t latest_in(const PB(ListBackupsResponse) *list, uint64_t now_ms)
{
    uint64_t last_ms = 0;
    for (size_t i = 0; list->backups && i < list->n_backups; i++) {
        if (list->backups[i] && list->backups[i]->time_ms <= now_ms)
            last_ms = GREATER(last_ms, list->backups[i]->time_ms);
    }
    return last_ms;
}

/* The shelf says when the last one was made, so the schedule outlives restarts and leaders. */
static void decide(struct lattice__inquiry *inquiry, const lattice_error *failure)
{
    struct lattice__server *server = inquiry->server;
    const struct looking *looking = (struct looking *)inquiry;
    uint64_t interval_ms = server->config.backup_interval_ms, now_ms = lattice__wall_ms();
    uint64_t last_ms =
        GREATER(latest_in(&looking->list, now_ms), latest_in(&looking->unsent, now_ms));
    lattice__alerts_on_s3(server, "backups", is_remote(server) ? failure : NULL);
    if (failure && is_remote(server) && !server->scribe.is_closing)
        lattice__log(&server->service.log, LATTICE_LOG_ERROR, "backups cannot reach S3: %s. %s",
                     failure->message, failure->hint);
    if (!looking->is_scheduling || server->scribe.is_closing) {
        server->scribe.is_backing_up = false;
        server->scribe.backup_ms = lattice__monotonic_ms() + (failure ? RESEND_MS : IDLE_MS);
        return;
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
    bool is_scheduling =
        server->is_leading && server->config.backup_directory && server->config.backup_interval_ms;
    if (!(is_scheduling || is_remote(server)) || scribe->is_backing_up ||
        lattice__monotonic_ms() < scribe->backup_ms)
        return;
    struct looking *looking = lattice__calloc(1, sizeof(*looking));
    if (!looking)
        return;
    looking->inquiry =
        (struct lattice__inquiry){ .lane = LATTICE__PORTER, .carry = catch_up, .conclude = decide };
    looking->is_scheduling = is_scheduling;
    scribe->is_backing_up = true;
    lattice__inquiry_start(server, NULL, &looking->inquiry, NULL);
}
