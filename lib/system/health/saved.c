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
static struct lattice__path path_of(const struct lattice__runner *runner)
{
    char stem[LONGEST_STEM] = "", name[LONGEST_STEM + 32];
    uint32_t hash = 2166136261U;
    for (size_t i = 0; runner->name[i]; i++) {
        unsigned char byte = (unsigned char)runner->name[i];
        hash = (hash ^ byte) * 16777619U;
        if (i < sizeof(stem) - 1)
            stem[i] = (char)(byte < 0x80 && isalnum(byte) ? byte : '-');
    }
    lattice__text_format(name, sizeof(name), strchr(runner->name, ':') ? "%s.%08x" : "%s", stem,
                         hash);
    return lattice__path_join(runner->monitor->options.state_dir, name);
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

lattice_status lattice__saved_restore(struct lattice__runner *runner, lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer bytes = { 0 };
    const char *name;
    lattice_status status = lattice__saved_read(path_of(runner).text, &bytes, &name, error);
    if (status != LATTICE_OK)
        return status == LATTICE_ERR_NOT_FOUND ? LATTICE_OK : status;
    runner->is_reported = bytes.data[strlen(HEADING)] == '1';
    lattice__buffer_consume(&bytes, HEADING_BYTES + strlen(name) + 1);
    if (bytes.size && runner->source->restore)
        TRY(runner->source->restore(runner->state, bytes.data, bytes.size, error));
    runner->saved = bytes;
    bytes = (struct lattice__buffer){ 0 };
    return LATTICE_OK;
}

static void move(struct lattice__snapshot *to, struct lattice__snapshot *from)
{
    lattice__buffer_clear(&to->bytes);
    *to = *from;
    *from = (struct lattice__snapshot){ 0 };
}

void lattice__saved_advance(struct lattice__runner *runner)
{
    lattice_health_monitor *monitor = runner->monitor;
    struct lattice__snapshot *waiting[] = { &runner->older, &runner->newer };
    for (size_t i = 0; i < ARRAY_LENGTH(waiting); i++) {
        if (waiting[i]->needs == NEVER && waiting[i]->emitted == runner->taken)
            waiting[i]->needs = runner->last_given;
    }
    while (runner->older.bytes.size && runner->older.needs <= monitor->confirmed) {
        if (!runner->safe.bytes.size || runner->older.emitted != runner->stored_emitted)
            pthread_cond_signal(&monitor->storable);
        move(&runner->safe, &runner->older);
        move(&runner->older, &runner->newer);
    }
}

void lattice__saved_offer(struct lattice__runner *runner)
{
    struct lattice__snapshot snapshot = { .emitted = runner->emitted, .needs = NEVER };
    if (!runner->monitor->options.state_dir)
        return;
    lattice__buffer_format(&snapshot.bytes, HEADING "%d ", runner->is_reported);
    lattice__buffer_append(&snapshot.bytes, runner->name, strlen(runner->name) + 1);
    if (runner->saved.size)
        lattice__buffer_append(&snapshot.bytes, runner->saved.data, runner->saved.size);
    if (snapshot.bytes.failed) {
        lattice__buffer_clear(&snapshot.bytes);
        return;
    }
    bool keeps_older = runner->older.bytes.size && runner->older.emitted != snapshot.emitted;
    move(keeps_older ? &runner->newer : &runner->older, &snapshot);
    lattice__saved_advance(runner);
}

static uint64_t time_to_store(const struct lattice__runner *runner)
{
    bool has_news = runner->safe.emitted != runner->stored_emitted && !runner->store_fails;
    if (!runner->safe.bytes.size)
        return NEVER;
    return has_news || runner->monitor->is_closing ? 0 : runner->store_at_ms;
}

/* Gives up the lock meanwhile. */
static void store(struct lattice__runner *runner)
{
    lattice_health_monitor *monitor = runner->monitor;
    struct lattice__snapshot snapshot = { 0 };
    lattice_error error;
    move(&snapshot, &runner->safe);
    pthread_mutex_unlock(&monitor->lock);
    bool fails = lattice__file_replace(path_of(runner).text, snapshot.bytes.data,
                                       snapshot.bytes.size, 0600, true, &error) != LATTICE_OK;
    if (fails && !runner->store_fails)
        lattice__log(&monitor->log, LATTICE_LOG_WARNING,
                     "after a restart, the %s check may repeat what it has reported: %s",
                     runner->name, error.message);
    pthread_mutex_lock(&monitor->lock);
    runner->store_fails = fails;
    runner->store_at_ms = lattice__monotonic_ms() + (fails ? RETRY_MS : QUIET_PERIOD_MS);
    if (!fails)
        runner->stored_emitted = snapshot.emitted;
    else if (!runner->safe.bytes.size && !monitor->is_closing)
        move(&runner->safe, &snapshot);
    lattice__buffer_clear(&snapshot.bytes);
}

void *lattice__saved_work(void *argument)
{
    lattice_health_monitor *monitor = argument;
    pthread_mutex_lock(&monitor->lock);
    for (;;) {
        uint64_t next_ms = NEVER;
        for (size_t i = 0; i < monitor->runner_count; i++) {
            if (time_to_store(&monitor->runners[i]) <= lattice__monotonic_ms())
                store(&monitor->runners[i]);
        }
        for (size_t i = 0; i < monitor->runner_count; i++)
            next_ms = LESSER(next_ms, time_to_store(&monitor->runners[i]));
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
