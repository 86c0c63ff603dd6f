/* Ends the faults of a check that has been taken out of the settings, which would otherwise hold
 * its node for ever. */
#include <dirent.h>
#include <string.h>

#include "base/memory.h"
#include "system/health/faults.h"
#include "system/health/monitor.h"
#include "system/os/clock.h"
#include "system/os/file.h"

struct retired {
    struct lattice__faults faults;
    void (*withdraw)(const struct lattice__source_context *context); /* Its source's, or NULL. */
    bool must_withdraw;
};

static lattice_status restore(void *state, const char *bytes, size_t size, lattice_error *error)
{
    struct retired *retired = state;
    retired->must_withdraw = retired->withdraw != NULL;
    return retired->withdraw ? LATTICE_OK
                             : lattice__faults_restore(&retired->faults, bytes, size, NULL, error);
}

static lattice_status end_faults(void *state, uint64_t monotonic_ms, lattice_error *error)
{
    struct retired *retired = state;
    (void)monotonic_ms;
    if (retired->must_withdraw)
        retired->withdraw(retired->faults.context);
    retired->must_withdraw = false;
    lattice__faults_sweep(&retired->faults);
    return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "", "it is no longer in the settings");
}

static void save(const void *state, struct lattice__buffer *bytes)
{
    const struct retired *retired = state;
    if (!retired->withdraw)
        lattice__faults_save(&retired->faults, NULL, bytes);
}

static void close_retired(void *state)
{
    lattice__faults_forget(&((struct retired *)state)->faults);
    lattice_free(state);
}

static const struct lattice__source retired_source = {
    .name = "retired",
    .restore = restore,
    .poll = end_faults,
    .save = save,
    .close = close_retired,
};

/* That of a check that is off, or a new one. NULL if the check runs, or if there is no room. */
static struct lattice__watcher *find_place(lattice_health_monitor *monitor, const char *name)
{
    for (size_t i = 0; i < monitor->watcher_count; i++) {
        if (strcmp(monitor->watchers[i].name, name) == 0)
            return monitor->watchers[i].state ? NULL : &monitor->watchers[i];
    }
    return monitor->watcher_count < LATTICE__MOST_WATCHERS
               ? &monitor->watchers[monitor->watcher_count]
               : NULL;
}

static lattice_status adopt(const struct lattice__watcher *model, const char *name,
                            lattice_error *error)
{
    lattice_health_monitor *monitor = model->monitor;
    struct lattice__watcher *place = find_place(monitor, name);
    if (!place)
        return LATTICE_OK;
    struct lattice__watcher watcher = {
        .monitor = monitor,
        .name = lattice__arena_strdup(&monitor->arena, name),
        .source = &retired_source,
        .context = model->context,
        .period_ms = DAY_MS,
        .hang_ms = monitor->hang_after_ms,
        .wake_fd = -1,
        .status = LATTICE_SOURCE_STARTING,
        .due_ms = NEVER,
    };
    struct retired *retired = watcher.name ? lattice__calloc(1, sizeof(*retired)) : NULL;
    if (!retired)
        return lattice__fail_nomem(error);
    bool is_new = place == &monitor->watchers[monitor->watcher_count];
    watcher.state = retired;
    watcher.context.userdata = place;
    retired->faults.context = &place->context;
    retired->withdraw = is_new ? NULL : place->source->withdraw;
    if (lattice__saved_restore(&watcher, NULL) != LATTICE_OK ||
        (lattice__list_is_empty(&retired->faults.open) && !retired->must_withdraw &&
         !watcher.is_reported)) {
        lattice__buffer_clear(&watcher.saved);
        close_retired(retired);
        return LATTICE_OK;
    }
    *place = watcher;
    monitor->watcher_count += is_new;
    return LATTICE_OK;
}

lattice_status lattice__retired_adopt(const struct lattice__watcher *model, lattice_error *error)
{
    const char *path = model->monitor->options.state_dir, *name;
    lattice_status status = LATTICE_OK;
    DIR *directory = opendir(path);
    if (!directory)
        return LATTICE_OK;
    for (struct dirent *entry; status == LATTICE_OK && (entry = readdir(directory));) {
        OWNED(lattice__buffer_clear) struct lattice__buffer bytes = { 0 };
        if ((entry->d_type == DT_REG || entry->d_type == DT_UNKNOWN) &&
            lattice__saved_read(lattice__path_join(path, entry->d_name).text, &bytes, &name,
                                NULL) == LATTICE_OK)
            status = adopt(model, name, error);
    }
    closedir(directory);
    return status;
}
