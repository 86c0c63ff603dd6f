/* libraft's files, with a correction wherever its own handling of them goes wrong. */
#include <stdio.h>

#include "system/quorum/member.h"
#include "system/quorum/survey.h"

enum {
    DISK_RETRY_MS = 500
};

/* libraft's own transport is unused: link.c carries its messages. */
static int transport_init(struct raft_uv_transport *transport, raft_id id, const char *address)
{
    (void)transport, (void)id, (void)address;
    return 0;
}

static int transport_listen(struct raft_uv_transport *transport, raft_uv_accept_cb accept)
{
    (void)transport, (void)accept;
    return 0;
}

static void transport_close(struct raft_uv_transport *transport, raft_uv_transport_close_cb closed)
{
    if (closed)
        closed(transport);
}

struct loading {
    struct raft_io_snapshot_get own, *request;
    struct lattice__disk *disk;
    struct raft_buffer *nothing;
};

/* libraft frees what it never set if loading fails, so it is given an empty snapshot instead. */
static void on_loaded(struct raft_io_snapshot_get *own, struct raft_snapshot *snapshot, int result)
{
    OWNED(lattice_free) struct loading *loading = CONTAINER_OF(own, struct loading, own);
    loading->disk->loading_count--;
    if (result == 0) {
        raft_free(loading->nothing);
    } else {
        *snapshot = (struct raft_snapshot){ .bufs = loading->nothing, .n_bufs = 1 };
    }
    loading->request->cb(loading->request, snapshot, 0);
}

/* libraft does not see a snapshot that is empty or lacks its .meta file, and if it sees none it
 * reports success with memory that it never set. */
static int begin_loading(struct loading *loading)
{
    struct lattice__disk *disk = loading->disk;
    struct lattice__survey survey;
    if (lattice__survey_take(disk->directory, &survey, NULL) != LATTICE_OK)
        return RAFT_IOERR;
    if (survey.is_newest_whole) {
        int result = disk->original.snapshot_get(&disk->io, &loading->own, on_loaded);
        disk->loading_count += result == 0;
        return result;
    }
    struct raft_snapshot *snapshot = raft_malloc(sizeof(*snapshot));
    if (!snapshot)
        return RAFT_NOMEM;
    disk->loading_count++;
    on_loaded(&loading->own, snapshot, RAFT_CORRUPT);
    return 0;
}

static int load_snapshot(struct raft_io *io, struct raft_io_snapshot_get *request,
                         raft_io_snapshot_get_cb loaded)
{
    struct lattice__disk *disk = CONTAINER_OF(io, struct lattice__disk, io);
    struct loading *loading = lattice__calloc(1, sizeof(*loading));
    if (!loading)
        return RAFT_NOMEM;
    request->cb = loaded;
    *loading =
        (struct loading){ .request = request, disk, raft_calloc(1, sizeof(*loading->nothing)) };
    int result = loading->nothing ? begin_loading(loading) : RAFT_NOMEM;
    if (result != 0) {
        raft_free(loading->nothing);
        lattice_free(loading);
    }
    return result;
}

/* Once it is closing, libraft frees a snapshot that it was sent only if storing it is cancelled. */
static void on_stored(struct raft_io_snapshot_put *own, int result)
{
    struct lattice__disk *disk = CONTAINER_OF(own, struct lattice__disk, own_put);
    bool is_closing = CONTAINER_OF(disk, lattice_quorum, disk)->is_closing;
    disk->put->cb(disk->put, is_closing ? RAFT_CANCELED : result);
}

static int store_snapshot(struct raft_io *io, unsigned trailing,
                          struct raft_io_snapshot_put *request,
                          const struct raft_snapshot *snapshot, raft_io_snapshot_put_cb stored)
{
    struct lattice__disk *disk = CONTAINER_OF(io, struct lattice__disk, io);
    request->cb = stored;
    disk->put = request;
    /* On disk the log stays back to the snapshot before, in case this one gets damaged. */
    if (trailing)
        trailing = CONTAINER_OF(disk, lattice_quorum, disk)->replica.entries_since_snapshot;
    return disk->original.snapshot_put(io, trailing, &disk->own_put, snapshot, on_stored);
}

void lattice__snapshot_free(struct raft_snapshot *snapshot)
{
    raft_configuration_close(&snapshot->configuration);
    raft_free(snapshot->bufs->base);
    raft_free(snapshot->bufs);
    raft_free(snapshot);
}

/* A crash while a snapshot was being installed can leave the log that it was to replace. */
static int load_log(struct raft_io *io, raft_term *term, raft_id *vote,
                    struct raft_snapshot **snapshot, raft_index *first, struct raft_entry **entries,
                    size_t *count)
{
    const struct lattice__disk *disk = CONTAINER_OF(io, struct lattice__disk, io);
    int result = disk->original.load(io, term, vote, snapshot, first, entries, count);
    const struct raft_snapshot *found = result == 0 ? *snapshot : NULL;
    if (!found || found->index < *first || found->index - *first >= *count ||
        (*entries)[found->index - *first].term == found->term)
        return result;

    for (size_t i = *count; i-- > 0;) {
        if (i == 0 || (*entries)[i].batch != (*entries)[i - 1].batch)
            raft_free((*entries)[i].batch);
    }
    raft_free(*entries);
    lattice__snapshot_free(*snapshot);
    snprintf(io->errmsg, sizeof(io->errmsg), "its entries do not lead to its snapshot");
    return RAFT_CORRUPT;
}

int lattice__storage_open(struct lattice__disk *disk, struct lattice__loop *loop)
{
    disk->transport = (struct raft_uv_transport){
        .version = 1, .init = transport_init, .listen = transport_listen, .close = transport_close
    };
    int result = raft_uv_init(&disk->io, &loop->uv, disk->directory, &disk->transport);
    if (result != 0)
        return result;
    disk->has_io = true;
    /* It would set a damaged segment aside, and with it jobs that were acknowledged. */
    raft_uv_set_auto_recovery(&disk->io, false);
    raft_uv_set_disk_retry(&disk->io, DISK_RETRY_MS);
    disk->original = disk->io;
    disk->io.load = load_log;
    disk->io.snapshot_get = load_snapshot;
    disk->io.snapshot_put = store_snapshot;
    return 0;
}
