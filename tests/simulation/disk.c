/* A disk in memory, in place of the fixture's, which loads the wrong entries after a snapshot.
 * Terms and votes are written at once. The rest takes time, and a crash may lose it. */
#include <string.h>

#include "base/memory.h"
#include "member.h"

struct operation {
    struct lattice__list link;
    uint64_t due_ms;
    enum {
        APPEND,
        TRUNCATE,
        PUT,
        GET
    } kind;
    void *request; /* NULL once it is answered. */

    struct raft_entry *entries;
    unsigned entry_count;
    raft_index index;
    struct raft_snapshot *snapshot;
    unsigned trailing; /* 0: the snapshot replaces the log. */
};

static struct disk *disk_of(const struct raft_io *io)
{
    return &member_of_io(io)->disk;
}

static struct raft_snapshot *copy_snapshot(const struct raft_snapshot *snapshot)
{
    struct raft_snapshot *copy = present(raft_malloc(sizeof(*copy)));
    *copy = *snapshot;
    raft_configuration_init(&copy->configuration);
    for (unsigned i = 0; i < snapshot->configuration.n; i++) {
        const struct raft_server *server = &snapshot->configuration.servers[i];
        raft_configuration_add(&copy->configuration, server->id, server->address, server->role);
    }
    struct raft_buffer *whole = copy->bufs = present(raft_calloc(1, sizeof(*whole)));
    copy->n_bufs = 1;
    for (const struct raft_buffer *part = snapshot->bufs; part < snapshot->bufs + snapshot->n_bufs;
         part++) {
        whole->base = present(raft_realloc(whole->base, whole->len + part->len));
        memcpy((char *)whole->base + whole->len, part->base, part->len);
        whole->len += part->len;
    }
    return copy;
}

static void free_snapshot(struct raft_snapshot *snapshot)
{
    if (!snapshot)
        return;
    raft_configuration_close(&snapshot->configuration);
    raft_free(snapshot->bufs->base);
    raft_free(snapshot->bufs);
    raft_free(snapshot);
}

static struct raft_entry *copy_entries(const struct raft_entry *entries, size_t count)
{
    struct raft_entry *copies = count ? present(raft_calloc(count, sizeof(*copies))) : NULL;
    for (size_t i = 0; i < count; i++) {
        copies[i] = entries[i];
        copies[i].batch = copies[i].buf.base = present(raft_malloc(entries[i].buf.len));
        memcpy(copies[i].buf.base, entries[i].buf.base, entries[i].buf.len);
    }
    return copies;
}

static void drop_from(struct disk *disk, raft_index index)
{
    while (disk->entry_count && disk->first_index + disk->entry_count > index)
        raft_free(disk->entries[--disk->entry_count].batch);
}

static void drop_before(struct disk *disk, raft_index index)
{
    if (index <= disk->first_index)
        return;
    size_t count = LESSER(index - disk->first_index, disk->entry_count);
    for (size_t i = 0; i < count; i++)
        raft_free(disk->entries[i].batch);
    disk->entry_count -= count;
    if (count)
        memmove(disk->entries, disk->entries + count, disk->entry_count * sizeof(*disk->entries));
    disk->first_index = index;
}

static void store_snapshot(struct disk *disk, struct raft_snapshot *snapshot, unsigned trailing)
{
    free_snapshot(disk->snapshot);
    disk->snapshot = snapshot;
    if (!trailing)
        drop_from(disk, 0);
    if (snapshot->index > trailing)
        drop_before(disk, snapshot->index - trailing + 1);
}

static void make_durable(struct disk *disk, struct operation *operation)
{
    if (operation->kind == TRUNCATE) {
        drop_from(disk, operation->index);
    } else if (operation->kind == PUT) {
        store_snapshot(disk, MOVE(operation->snapshot), operation->trailing);
    } else if (operation->kind == APPEND) {
        if (!RESERVE(disk->entries, disk->entry_capacity,
                     disk->entry_count + operation->entry_count))
            present(NULL);
        for (unsigned i = 0; i < operation->entry_count; i++)
            disk->entries[disk->entry_count++] = operation->entries[i];
        operation->entry_count = 0;
    }
}

static void answer(struct disk *disk, struct operation *operation, int status)
{
    void *request = MOVE(operation->request);
    if (request && operation->kind == APPEND)
        ((struct raft_io_append *)request)->cb(request, status);
    else if (request && operation->kind == PUT)
        ((struct raft_io_snapshot_put *)request)->cb(request, status);
    else if (request)
        ((struct raft_io_snapshot_get *)request)->cb(request, copy_snapshot(disk->snapshot), 0);
}

static void finish(struct disk *disk, struct operation *operation, int status)
{
    lattice__list_remove(&operation->link);
    answer(disk, operation, status);
    for (unsigned i = 0; i < operation->entry_count; i++)
        raft_free(operation->entries[i].batch);
    raft_free(operation->entries);
    free_snapshot(operation->snapshot);
    lattice_free(operation);
}

static int enqueue(struct lattice__list *queue, struct operation operation, unsigned usual_ms)
{
    operation.due_ms = after_delay(usual_ms);
    struct operation *queued = present(lattice__memdup(&operation, sizeof(operation)));
    lattice__list_append(queue, &queued->link);
    return 0;
}

static void serve(struct disk *disk, struct lattice__list *queue)
{
    struct operation *first;
    while ((first = LIST_FIRST(queue, struct operation, link)) && first->due_ms <= now_ms()) {
        make_durable(disk, first);
        finish(disk, first, 0);
    }
}

void disk_step(struct member *member)
{
    struct disk *disk = &member->disk;
    if (run.plant == HASTY_DISK) {
        LIST_FOR_EACH (operation, &disk->log_queue, struct operation, link) {
            if (operation->kind != APPEND)
                break;
            operation->due_ms += operation->request ? 2 * ELECTION_TIMEOUT_MS : 0;
            answer(disk, operation, 0);
        }
    }
    serve(disk, &disk->log_queue);
    serve(disk, &disk->snapshot_queue);
    serve(disk, &disk->read_queue);
}

/* Some of the writes at the front had reached the disk, though nobody was told. */
static void abandon(struct disk *disk, struct lattice__list *queue)
{
    bool is_lost = false;
    LIST_FOR_EACH (operation, queue, struct operation, link) {
        is_lost = is_lost || !one_in(3);
        if (!is_lost)
            make_durable(disk, operation);
        else if (operation->kind != GET)
            tally(LOST_WRITES);
        finish(disk, operation, RAFT_CANCELED);
    }
}

static void close_disk(struct raft_io *io, raft_io_close_cb closed)
{
    struct disk *disk = disk_of(io);
    abandon(disk, &disk->log_queue);
    abandon(disk, &disk->snapshot_queue);
    abandon(disk, &disk->read_queue);
    closed(io);
}

static int load(struct raft_io *io, raft_term *term, raft_id *vote, struct raft_snapshot **snapshot,
                raft_index *first_index, struct raft_entry **entries, size_t *entry_count)
{
    struct disk *disk = disk_of(io);
    if (disk->snapshot && disk->first_index + disk->entry_count <= disk->snapshot->index)
        drop_before(disk, disk->snapshot->index + 1);
    *term = disk->term;
    *vote = disk->vote;
    *snapshot = disk->snapshot ? copy_snapshot(disk->snapshot) : NULL;
    *first_index = disk->first_index;
    *entries = copy_entries(disk->entries, disk->entry_count);
    *entry_count = disk->entry_count;
    disk->next_index = disk->first_index + disk->entry_count;
    return 0;
}

static int set_term(struct raft_io *io, raft_term term)
{
    disk_of(io)->term = term;
    disk_of(io)->vote = 0;
    return 0;
}

static int set_vote(struct raft_io *io, raft_id vote)
{
    disk_of(io)->vote = vote;
    return 0;
}

static int append(struct raft_io *io, struct raft_io_append *request,
                  const struct raft_entry entries[], unsigned count, raft_io_append_cb done)
{
    struct disk *disk = disk_of(io);
    request->cb = done;
    disk->next_index += count;
    struct operation operation = { .kind = APPEND, request, copy_entries(entries, count), count };
    return enqueue(&disk->log_queue, operation, disk->latency_ms);
}

static int truncate_log(struct raft_io *io, raft_index index)
{
    struct disk *disk = disk_of(io);
    if (index >= disk->next_index)
        return 0;
    tally(TRUNCATIONS);
    disk->next_index = index;
    return enqueue(&disk->log_queue, (struct operation){ .kind = TRUNCATE, .index = index },
                   disk->latency_ms);
}

static int put_snapshot(struct raft_io *io, unsigned trailing, struct raft_io_snapshot_put *request,
                        const struct raft_snapshot *snapshot, raft_io_snapshot_put_cb done)
{
    struct disk *disk = disk_of(io);
    request->cb = done;
    tally(trailing ? SNAPSHOTS_TAKEN : SNAPSHOTS_INSTALLED);
    if (!trailing)
        disk->next_index = snapshot->index + 1;
    struct operation operation = {
        .kind = PUT, request, .snapshot = copy_snapshot(snapshot), trailing
    };
    return enqueue(trailing ? &disk->snapshot_queue : &disk->log_queue, operation,
                   4 * disk->latency_ms);
}

static int get_snapshot(struct raft_io *io, struct raft_io_snapshot_get *request,
                        raft_io_snapshot_get_cb done)
{
    struct disk *disk = disk_of(io);
    request->cb = done;
    return enqueue(&disk->read_queue, (struct operation){ .kind = GET, request }, disk->latency_ms);
}

void disk_attach(struct raft_io *io)
{
    io->close = close_disk;
    io->load = load;
    io->set_term = set_term;
    io->set_vote = set_vote;
    io->append = append;
    io->truncate = truncate_log;
    io->snapshot_put = put_snapshot;
    io->snapshot_get = get_snapshot;
}

void disk_found(struct disk *disk, const struct raft_snapshot *snapshot)
{
    disk->term = snapshot->term;
    store_snapshot(disk, copy_snapshot(snapshot), 0);
}

void disk_erase(struct disk *disk)
{
    drop_from(disk, 0);
    lattice_free(MOVE(disk->entries));
    free_snapshot(MOVE(disk->snapshot));
}
