/* Ends the faults of a check that has been taken out of the settings, which would otherwise hold
 * its node for ever. */
#include <dirent.h>
#include <string.h>

#include "base/memory.h"
#include "system/health/faults.h"
#include "system/health/monitor.h"
#include "system/os/clock.h"
#include "system/os/file.h"

static lattice_status restore(void *state, const char *bytes, size_t size, lattice_error *error)
{
    return lattice__faults_restore(state, bytes, size, NULL, error);
}

static lattice_status end_faults(void *state, uint64_t monotonic_ms, lattice_error *error)
{
    (void)monotonic_ms;
    lattice__faults_sweep(state);
    return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "", "it is no longer in the settings");
}

static void save(const void *state, struct lattice__buffer *bytes)
{
    lattice__faults_save(state, NULL, bytes);
}

static void close_retired(void *state)
{
    lattice__faults_forget(state);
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
    struct lattice__faults *faults = watcher.name ? lattice__calloc(1, sizeof(*faults)) : NULL;
    if (!faults)
        return lattice__fail_nomem(error);
    watcher.state = faults;
    watcher.context.userdata = place;
    faults->context = &place->context;
    /* The kernel's and the NICs' sources keep their faults in another form, and are left alone. */
    if (lattice__saved_restore(&watcher, NULL) != LATTICE_OK ||
        (lattice__list_is_empty(&faults->open) && !watcher.is_reported)) {
        lattice__buffer_clear(&watcher.saved);
        close_retired(faults);
        return LATTICE_OK;
    }
    *place = watcher;
    monitor->watcher_count += place == &monitor->watchers[monitor->watcher_count];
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
