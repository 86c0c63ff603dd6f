/* Keeps what each source remembers in a file, once the events that led to it are safe. A file has
 * its version, whether the source was reported as failing, its name, a NUL, and its bytes. */
#include <ctype.h>
#include <string.h>

#include "base/text.h"
#include "system/health/monitor.h"
#include "system/os/clock.h"
#include "system/os/file.h"

#define HEADING "lattice-monitor 1 "

enum {
    HEADING_BYTES = sizeof(HEADING "0 ") - 1,
    LARGEST_FILE_BYTES = 16 << 20,
    /* Counters and cursors move all the time, and to lose their last moves costs nothing. */
    QUIET_PERIOD_MS = 60 * 1000,
    RETRY_MS = 5000,
    LONGEST_STEM = 64,
};

/* A name may be a path of any length, so a hash tells those apart that look alike. */
static struct lattice__path path_of(const struct lattice__watcher *watcher)
{
    char stem[LONGEST_STEM] = "", name[LONGEST_STEM + 32];
    uint32_t hash = 2166136261U;
    for (size_t i = 0; watcher->name[i]; i++) {
        unsigned char byte = (unsigned char)watcher->name[i];
        hash = (hash ^ byte) * 16777619U;
        if (i < sizeof(stem) - 1)
            stem[i] = (char)(byte < 0x80 && isalnum(byte) ? byte : '-');
    }
    lattice__text_format(name, sizeof(name), strchr(watcher->name, ':') ? "%s.%08x" : "%s", stem,
                         hash);
    return lattice__path_join(watcher->monitor->options.state_dir, name);
}

lattice_status lattice__saved_read(const char *path, struct lattice__buffer *bytes,
                                   const char **name, lattice_error *error)
{
    TRY(lattice__file_read(path, LARGEST_FILE_BYTES, bytes, error));
    if (bytes->size <= HEADING_BYTES || !lattice__text_starts_with(bytes->data, HEADING) ||
        !memchr(bytes->data + HEADING_BYTES, '\0', bytes->size - HEADING_BYTES))
        return lattice__fail(error, LATTICE_ERR_CORRUPT, "",
                             "%s is damaged, or is a later release's", path);
    *name = bytes->data + HEADING_BYTES;
    return LATTICE_OK;
}

lattice_status lattice__saved_restore(struct lattice__watcher *watcher, lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer bytes = { 0 };
    const char *name;
    lattice_status status = lattice__saved_read(path_of(watcher).text, &bytes, &name, error);
    if (status != LATTICE_OK)
        return status == LATTICE_ERR_NOT_FOUND ? LATTICE_OK : status;
    watcher->is_reported = bytes.data[strlen(HEADING)] == '1';
    lattice__buffer_consume(&bytes, HEADING_BYTES + strlen(name) + 1);
    if (bytes.size && watcher->source->restore)
        TRY(watcher->source->restore(watcher->state, bytes.data, bytes.size, error));
    watcher->saved = bytes;
    bytes = (struct lattice__buffer){ 0 };
    return LATTICE_OK;
}

static void move(struct lattice__snapshot *to, struct lattice__snapshot *from)
{
    lattice__buffer_clear(&to->bytes);
    *to = *from;
    *from = (struct lattice__snapshot){ 0 };
}

void lattice__saved_advance(struct lattice__watcher *watcher)
{
    lattice_health_monitor *monitor = watcher->monitor;
    struct lattice__snapshot *waiting[] = { &watcher->older, &watcher->newer };
    for (size_t i = 0; i < ARRAY_LENGTH(waiting); i++) {
        if (waiting[i]->needs == NEVER && waiting[i]->emitted == watcher->taken)
            waiting[i]->needs = watcher->last_given;
    }
    while (watcher->older.bytes.size && watcher->older.needs <= monitor->confirmed) {
        if (!watcher->safe.bytes.size || watcher->older.emitted != watcher->stored_emitted)
            pthread_cond_signal(&monitor->storable);
        move(&watcher->safe, &watcher->older);
        move(&watcher->older, &watcher->newer);
    }
}

void lattice__saved_offer(struct lattice__watcher *watcher)
{
    struct lattice__snapshot snapshot = { .emitted = watcher->emitted, .needs = NEVER };
    if (!watcher->monitor->options.state_dir)
        return;
    lattice__buffer_format(&snapshot.bytes, HEADING "%d ", watcher->is_reported);
    lattice__buffer_append(&snapshot.bytes, watcher->name, strlen(watcher->name) + 1);
    if (watcher->saved.size)
        lattice__buffer_append(&snapshot.bytes, watcher->saved.data, watcher->saved.size);
    if (snapshot.bytes.failed) {
        lattice__buffer_clear(&snapshot.bytes);
        return;
    }
    bool keeps_older = watcher->older.bytes.size && watcher->older.emitted != snapshot.emitted;
    move(keeps_older ? &watcher->newer : &watcher->older, &snapshot);
    lattice__saved_advance(watcher);
}

static uint64_t time_to_store(const struct lattice__watcher *watcher)
{
    bool has_news = watcher->safe.emitted != watcher->stored_emitted && !watcher->store_fails;
    if (!watcher->safe.bytes.size)
        return NEVER;
    return has_news || watcher->monitor->is_closing ? 0 : watcher->store_at_ms;
}

/* Gives up the lock meanwhile. */
static void store(struct lattice__watcher *watcher)
{
    lattice_health_monitor *monitor = watcher->monitor;
    struct lattice__snapshot snapshot = { 0 };
    lattice_error error;
    move(&snapshot, &watcher->safe);
    pthread_mutex_unlock(&monitor->lock);
    bool fails = lattice__file_replace(path_of(watcher).text, snapshot.bytes.data,
                                       snapshot.bytes.size, 0600, true, &error) != LATTICE_OK;
    if (fails && !watcher->store_fails)
        lattice__log(&monitor->log, LATTICE_LOG_WARNING,
                     "after a restart, the %s check may repeat what it has reported: %s",
                     watcher->name, error.message);
    pthread_mutex_lock(&monitor->lock);
    watcher->store_fails = fails;
    watcher->store_at_ms = lattice__monotonic_ms() + (fails ? RETRY_MS : QUIET_PERIOD_MS);
    if (!fails)
        watcher->stored_emitted = snapshot.emitted;
    else if (!watcher->safe.bytes.size && !monitor->is_closing)
        move(&watcher->safe, &snapshot);
    lattice__buffer_clear(&snapshot.bytes);
}

void *lattice__saved_work(void *argument)
{
    lattice_health_monitor *monitor = argument;
    pthread_mutex_lock(&monitor->lock);
    for (;;) {
        uint64_t next_ms = NEVER;
        for (size_t i = 0; i < monitor->watcher_count; i++) {
            if (time_to_store(&monitor->watchers[i]) <= lattice__monotonic_ms())
                store(&monitor->watchers[i]);
        }
        for (size_t i = 0; i < monitor->watcher_count; i++)
            next_ms = LESSER(next_ms, time_to_store(&monitor->watchers[i]));
        if (next_ms == NEVER && monitor->is_closing)
            break;
        if (next_ms == NEVER)
            pthread_cond_wait(&monitor->storable, &monitor->lock);
        else
            lattice__monitor_wait(monitor, &monitor->storable, next_ms);
    }
    monitor->has_storer_ended = true;
    lattice__monitor_leave(monitor);
    return NULL;
}
