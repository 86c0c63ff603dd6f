/* Goes through all users' copies, each with its owner's rights: to list them, or to evict some. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/order.h"
#include "base/text.h"
#include "system/enclosure/rights.h"
#include "system/os/clock.h"
#include "system/staging/stager.h"

enum {
    BATCH_COUNT = 8,
    MOST_OF_A_USER = 100000, /* They can make directories there themselves. */
};

struct stock {
    PB(StagedCopy) view;
    PB(Identity) owner;
    const char *source_directory, *version; /* NULL for a job's output. */
};

struct census {
    struct lattice__stager *stager;
    struct lattice__arena arena;
    bool tidies;
    PB(Identity) owner;
    struct stock *items;
    size_t count, capacity, first_of_owner;
};

static void clear_census_at_exit(struct census *census)
{
    lattice_free(census->items);
    lattice__arena_clear(&census->arena);
}

static bool is_live(const struct census *census, const char *name)
{
    const PB(StageLimits) *limits = census->stager->order->limits;
    uint64_t id;
    return lattice__text_scan_number(&name, &id) &&
           (!limits || id > limits->last_id ||
            (limits->n_holders && bsearch(&id, limits->holders, limits->n_holders, sizeof(id),
                                          lattice__compare_uint64)));
}

/* A user can make any name in their part, and a report holds only UTF-8. */
static bool is_hash(const char *name)
{
    size_t size = strspn(name, "0123456789abcdef");
    return size == sizeof(struct lattice__hash) - 1 && !name[size];
}

static void add(struct census *census, const PB(StagedCopy) *view, const char *source_directory,
                const char *version)
{
    if (census->count - census->first_of_owner >= MOST_OF_A_USER)
        return;
    if (!RESERVE(census->items, census->capacity, census->count + 1)) {
        census->arena.failed = true;
        return;
    }
    census->items[census->count++] = (struct stock){
        *view,
        census->owner,
        source_directory ? lattice__arena_strdup(&census->arena, source_directory) : NULL,
        version ? lattice__arena_strdup(&census->arena, version) : NULL,
    };
}

/* Counts the live holders of each of `items`. To forget the others, the caller has the lock. */
static void count_holders(const struct census *census, const char *directory, struct stock *items,
                          size_t count, bool forgets)
{
    OWNED(closedir) DIR *holders = opendir(lattice__path_join(directory, "holders").text);
    for (const char *name; holders && (name = lattice__store_next_name(holders));) {
        struct lattice__hash hash = { "" };
        bool is_link = readlinkat(dirfd(holders), name, hash.text, sizeof(hash.text) - 1) > 0;
        bool holds = is_live(census, name);
        for (struct stock *each = items; is_link && each < items + count; each++) {
            if (strcmp(basename(each->version), hash.text) != 0)
                continue;
            each->view.jobs += holds;
            if (!holds && forgets) {
                lattice__record_touch(each->version);
                each->view.used_time_ms = GREATER(each->view.used_time_ms, lattice__wall_ms());
            }
        }
        if (!holds && forgets)
            unlinkat(dirfd(holders), name, 0);
    }
}

static void survey_source(struct census *census, const char *directory)
{
    OWNED(close) int lock = census->tidies ? lattice__store_lock(directory, false) : -1;
    OWNED(closedir) DIR *versions = opendir(directory);
    size_t first = census->count;
    for (const char *name; (name = lattice__store_next_name(versions));) {
        if (!is_hash(name))
            continue;
        struct lattice__path version = lattice__path_join(directory, name);
        PB(StagedCopy) *record = lattice__record_read(&census->arena, version.text);
        if (record) {
            record->jobs = 0;
            record->path = lattice__arena_format(&census->arena, "%s/content", version.text);
            add(census, record, directory, version.text);
        }
    }
    if (census->arena.failed)
        return;
    if (census->count > first)
        count_holders(census, directory, census->items + first, census->count - first, lock >= 0);
    else if (lock >= 0)
        lattice__directory_remove(directory);
}

/* Output that was not uploaded stays until its user removes it. */
static void survey_output(struct census *census, const char *directory, const char *name)
{
    const char *job = name + strspn(name, "0123456789");
    struct stat file;
    struct lattice__path files = lattice__path_join(directory, "files");
    if (*job++ != '.' || is_live(census, name) || !lattice__text_to_number(job, &(uint64_t){ 0 }))
        return;
    bool is_left = lstat(files.text, &file) == 0 &&
                   lstat(lattice__path_join(directory, "sent").text, &(struct stat){ 0 }) != 0;
    if (census->tidies && (!is_left || rmdir(files.text) == 0))
        lattice__directory_remove(directory);
    if (census->tidies || !is_left)
        return;
    PB(StagedCopy) view = PB_INIT(STAGED_COPY);
    view.source = lattice__arena_format(&census->arena, "output of job %s", job);
    view.path = lattice__arena_strdup(&census->arena, files.text);
    view.used_time_ms = (uint64_t)file.st_mtime * 1000;
    add(census, &view, NULL, NULL);
}

static void survey_home(struct census *census, const char *home)
{
    struct lattice__path copies = lattice__path_join(home, "copies");
    struct lattice__path outputs = lattice__path_join(home, "outputs");
    OWNED(closedir) DIR *sources = opendir(copies.text);
    for (const char *name; (name = lattice__store_next_name(sources));) {
        if (is_hash(name))
            survey_source(census, lattice__path_join(copies.text, name).text);
    }
    OWNED(closedir) DIR *jobs = opendir(outputs.text);
    for (const char *name; (name = lattice__store_next_name(jobs));)
        survey_output(census, lattice__path_join(outputs.text, name).text, name);
}

/* `user` is NULL for all. */
static lattice_status take_census(struct census *census, const PB(Identity) *user,
                                  lattice_error *error)
{
    const char *top = census->stager->order->site->directory;
    OWNED(closedir) DIR *homes = opendir(top);
    if (!homes)
        return errno == ENOENT ? LATTICE_OK
                               : lattice__fail_errno(error, errno, "", "cannot read %s", top);
    for (const char *name; (name = lattice__store_next_name(homes));) {
        struct stat file;
        uint64_t uid;
        if (!lattice__text_to_number(name, &uid) || (user && uid != user->uid) ||
            fstatat(dirfd(homes), name, &file, AT_SYMLINK_NOFOLLOW) != 0 ||
            !S_ISDIR(file.st_mode) || file.st_uid != uid)
            continue;
        census->owner = (PB(Identity))PB_INIT(IDENTITY);
        census->owner.uid = file.st_uid;
        census->owner.gid = file.st_gid;
        census->first_of_owner = census->count;
        lattice__rights_borrow(&census->owner);
        survey_home(census, lattice__path_join(top, name).text);
        lattice__rights_return(&census->owner);
    }
    return census->arena.failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

static int compare_use(const void *a, const void *b)
{
    return lattice__compare_uint64(&((const struct stock *)a)->view.used_time_ms,
                                   &((const struct stock *)b)->view.used_time_ms);
}

/* The files of a source that the caller has locked stay, for the version that it is making. */
static bool evict_as_owner(const struct census *census, struct stock *stock, bool is_locked)
{
    OWNED(close) int lock = is_locked ? -1 : lattice__store_lock(stock->source_directory, false);
    if (lock < 0 && !is_locked)
        return false;
    count_holders(census, stock->source_directory, stock, 1, false);
    struct lattice__path record = lattice__path_join(stock->version, "record");
    if (stock->view.jobs)
        return false;
    /* The record goes last, so that a removal that is cut off is found again. */
    stock->view.complete = false;
    lattice__record_write(stock->version, &stock->view, NULL);
    struct lattice__path content = lattice__path_join(stock->version, "content");
    if (unlink(content.text) != 0)
        lattice__directory_remove(content.text);
    if (!is_locked)
        lattice__store_prune(stock->source_directory);
    unlink(record.text);
    rmdir(stock->version);
    return true;
}

lattice_status lattice__store_make_room(struct lattice__stager *stager, uint64_t bytes,
                                        const char *source_directory, const char *version,
                                        lattice_error *error)
{
    const PB(StageLimits) *limits = stager->order->limits;
    OWNED(clear_census) struct census census = { stager, .tidies = true };
    TRY(take_census(&census, NULL, error));
    if (!limits || !census.count)
        return LATTICE_OK;
    qsort(census.items, census.count, sizeof(*census.items), compare_use);
    uint64_t most = limits->max_bytes ? limits->max_bytes : UINT64_MAX, used = 0, held = 0;
    for (struct stock *each = census.items; each < census.items + census.count; each++) {
        each->view.jobs += strcmp(each->version, version) == 0;
        each->view.size_bytes = strcmp(each->version, version) == 0
                                    ? 0
                                    : LESSER(each->view.size_bytes, UINT64_C(1) << 50);
        used += each->view.size_bytes;
        held += each->view.jobs ? each->view.size_bytes : 0;
    }
    uint64_t now_ms = lattice__wall_ms();
    bool is_hopeless = bytes && held + bytes > most;
    for (struct stock *each = census.items; each < census.items + census.count; each++) {
        bool is_old = each->view.used_time_ms + limits->retention_ms <= now_ms;
        if (each->view.jobs || (!is_old && (is_hopeless || used + bytes <= most)))
            continue;
        lattice__rights_borrow(&each->owner);
        if (evict_as_owner(&census, each, strcmp(each->source_directory, source_directory) == 0))
            used -= each->view.size_bytes;
        lattice__rights_return(&each->owner);
    }
    if (bytes && used + bytes > most)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "Try again once other jobs have ended.",
                             "there is no room: copies in use take %" PRIu64 " of the %" PRIu64
                             " bytes of data.max_size",
                             is_hopeless ? held : used, most);
    return LATTICE_OK;
}

lattice_status lattice__stager_sweep(struct lattice__stager *stager, lattice_error *error)
{
    return lattice__store_make_room(stager, 0, "", "", error);
}

lattice_status lattice__stager_take_inventory(struct lattice__stager *stager, lattice_error *error)
{
    OWNED(clear_census) struct census census = { stager };
    TRY(take_census(&census, stager->order->identity, error));
    if (census.count)
        qsort(census.items, census.count, sizeof(*census.items), compare_use);
    for (size_t at = 0; at < census.count;) {
        PB(StagedCopy) *copies[BATCH_COUNT];
        PB(StageReport) batch = PB_INIT(STAGE_REPORT);
        batch.copies = copies;
        for (; at < census.count && batch.n_copies < BATCH_COUNT; at++) {
            struct stock *stock = &census.items[at];
            const struct passwd *account = getpwuid(stock->owner.uid);
            stock->view.user = account
                                   ? lattice__arena_strdup(&census.arena, account->pw_name)
                                   : lattice__arena_format(&census.arena, "%u", stock->owner.uid);
            copies[batch.n_copies++] = &stock->view;
        }
        if (census.arena.failed)
            return lattice__fail_nomem(error);
        lattice__stager_send_batch(stager, &batch);
    }
    return LATTICE_OK;
}
