/* Makes a monitor from its options and its settings. */
#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/options.h"
#include "base/text.h"
#include "system/health/monitor.h"
#include "system/health/span.h"
#include "system/os/file.h"

enum {
    LARGEST_SETTINGS_BYTES = 1 << 20,
    USUAL_HANG_MS = 60 * 1000,
    CLOSING_MS = 3000,
};

DEFINE_OWNED(lattice_health_monitor, lattice_health_monitor_free)

const char *const *lattice__monitor_copy_list(struct lattice__arena *arena, const char *const *list)
{
    size_t count = 0;
    while (list && list[count])
        count++;
    const char **copy = list ? lattice__arena_calloc(arena, count + 1, sizeof(*copy)) : NULL;
    for (size_t i = 0; copy && i < count; i++)
        copy[i] = lattice__arena_strdup(arena, list[i]);
    return copy;
}

static lattice_status copy_options(lattice_health_monitor *monitor,
                                   const lattice_health_monitor_options *given,
                                   lattice_error *error)
{
    lattice_health_monitor_options *options = &monitor->options;
    char host[256] = "";
    struct stat root;
    TRY(lattice__options_copy(options, sizeof(*options), given, error));
    if (options->flags & ~(uint64_t)LATTICE_MONITOR_ON_REQUEST)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Zero what you do not use.",
                             "the options set a flag that this release does not know");
    if (options->root && *options->root && (stat(options->root, &root) || !S_ISDIR(root.st_mode)))
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "Give the directory that holds sys/.",
                             "there is no directory %s", options->root);
    gethostname(host, sizeof(host) - 1);
    options->node = options->node ? options->node : host;
    options->root = options->root ? options->root : "";
    const char **texts[] = { &options->settings_path, &options->node, &options->state_dir,
                             &options->root };
    for (size_t i = 0; i < ARRAY_LENGTH(texts); i++)
        *texts[i] = *texts[i] ? lattice__arena_strdup(&monitor->arena, *texts[i]) : NULL;
    const char *const **lists[] = { &options->gpu_uuids, &options->disk_paths, &options->only };
    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++)
        *lists[i] = lattice__monitor_copy_list(&monitor->arena, *lists[i]);
    return monitor->arena.failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

static lattice_status open_descriptors(lattice_health_monitor *monitor, lattice_error *error)
{
    struct epoll_event readable = { .events = EPOLLIN };
    if ((monitor->poll_fd = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (monitor->ready_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
        (monitor->cancel_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
        (monitor->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) < 0 ||
        epoll_ctl(monitor->poll_fd, EPOLL_CTL_ADD, monitor->ready_fd, &readable) != 0 ||
        epoll_ctl(monitor->poll_fd, EPOLL_CTL_ADD, monitor->timer_fd, &readable) != 0)
        return lattice__fail_errno(error, errno, "", "cannot make the monitor's descriptors");
    return LATTICE_OK;
}

static lattice_status read_settings(lattice_health_monitor *monitor,
                                    const struct lattice__source *const *sources,
                                    const struct lattice__value **root, lattice_error *error)
{
    const char *path = monitor->options.settings_path,
               *keys[LATTICE__MOST_WATCHERS] = { "hang_after" };
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    monitor->hang_after_ms = USUAL_HANG_MS;
    if (!path)
        return LATTICE_OK;
    for (size_t i = 0; sources[i]; i++)
        keys[i + 1] = sources[i]->name;
    TRY(lattice__file_read(path, LARGEST_SETTINGS_BYTES, &text, error));
    TRY(lattice__document_read(&monitor->arena, text.data, text.size, path, root, error));
    TRY(lattice__value_check_keys(*root, keys, error));
    return lattice__span_read(*root, "hang_after", &monitor->hang_after_ms, error);
}

/* Empty for a copy of /sys that has none. */
static const char *read_boot_id(lattice_health_monitor *monitor)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    const char *path = lattice__arena_format(&monitor->arena, "%s/proc/sys/kernel/random/boot_id",
                                             monitor->options.root);
    if (!path || lattice__file_read(path, 256, &text, NULL) != LATTICE_OK || !text.data)
        return text.failed ? NULL : "";
    return lattice__arena_memdup(&monitor->arena, text.data, strcspn(text.data, "\r\n"));
}

static bool is_named(const struct lattice__watcher *watcher, const char *name)
{
    return strcmp(name, watcher->name) == 0 || strcmp(name, watcher->source->name) == 0;
}

static lattice_status open_source(struct lattice__watcher *watcher, lattice_error *error)
{
    const struct lattice__source *source = watcher->source;
    void *state = NULL;
    watcher->state = NULL;
    TRY(source->open(&watcher->context, watcher->settings, &state, &watcher->period_ms, error));
    watcher->state = state;
    watcher->hang_ms = watcher->monitor->hang_after_ms +
                       (source->get_patience_ms ? source->get_patience_ms(state) : 0);
    return LATTICE_OK;
}

/* One that is left out is opened too, so that a mistake in its settings is always found. */
static lattice_status add_watcher(const struct lattice__watcher *model, const char *part,
                                  const char *why_off, lattice_error *error)
{
    lattice_health_monitor *monitor = model->monitor;
    if (monitor->watcher_count == LATTICE__MOST_WATCHERS)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Let one script run several checks.",
                             "the settings name more than %d things to watch",
                             LATTICE__MOST_WATCHERS);
    struct lattice__watcher *watcher = &monitor->watchers[monitor->watcher_count++];
    *watcher = *model;
    watcher->context.userdata = watcher;
    if (part &&
        !(watcher->name = lattice__arena_format(&monitor->arena, "%s:%s", model->name, part)))
        return lattice__fail_nomem(error);
    if (why_off) {
        watcher->status = LATTICE_SOURCE_SKIPPED;
        lattice__describe(&watcher->cause, LATTICE_ERR_NOT_FOUND, "", "%s", why_off);
    } else {
        TRY(open_source(watcher, error));
    }
    bool is_chosen = !monitor->options.only;
    for (const char *const *name = monitor->options.only; name && *name; name++)
        is_chosen |= is_named(watcher, *name);
    monitor->watcher_count -= !is_chosen;
    if (!is_chosen && watcher->state)
        watcher->source->close(watcher->state);
    return LATTICE_OK;
}

static lattice_status add_source(struct lattice__watcher *model, lattice_error *error)
{
    bool is_on = true;
    if (model->settings && model->settings->text) {
        if (lattice__value_to_flag(model->settings, &is_on, NULL) != LATTICE_OK)
            return lattice__value_fail(model->settings, error,
                                       "Put its settings on the lines below, or write off.",
                                       "\"%s\" is no section", model->settings->text);
        model->settings = NULL;
    }
    if (!is_on || !model->source->name_part)
        return add_watcher(model, NULL, is_on ? NULL : "it is off in the settings", error);
    for (;; model->context.part++) {
        const char *part = NULL;
        TRY(model->source->name_part(&model->context, model->settings, &part, error));
        if (!part)
            break;
        TRY(add_watcher(model, part, NULL, error));
    }
    return model->context.part ? LATTICE_OK
                               : add_watcher(model, NULL, "the settings name none", error);
}

static lattice_status check_chosen(const lattice_health_monitor *monitor,
                                   const struct lattice__source *const *sources,
                                   lattice_error *error)
{
    for (const char *const *name = monitor->options.only; name && *name; name++) {
        struct lattice__spelling spelling = { *name };
        bool is_found = false;
        for (size_t i = 0; i < monitor->watcher_count; i++)
            is_found |= is_named(&monitor->watchers[i], *name);
        if (is_found)
            continue;
        for (size_t i = 0; sources[i]; i++)
            lattice__spelling_offer(&spelling, sources[i]->name);
        lattice__describe(error, LATTICE_ERR_INVALID,
                          "Name kernel, gpu, nic, disk, cloud or scripts, or one as scripts:NAME.",
                          "there is no check \"%.80s\"", *name);
        if (spelling.nearest)
            lattice__error_set_hint(error, "Did you mean \"%s\"?", spelling.nearest);
        return LATTICE_ERR_INVALID;
    }
    return LATTICE_OK;
}

static lattice_status add_sources(lattice_health_monitor *monitor,
                                  const struct lattice__source *const *sources,
                                  lattice_error *error)
{
    static const char *const none[] = { NULL };
    const lattice_health_monitor_options *options = &monitor->options;
    const struct lattice__value *root = NULL;
    TRY(read_settings(monitor, sources, &root, error));
    const struct lattice__source_context context = {
        .root = options->root,
        .boot_id = read_boot_id(monitor),
        .gpu_uuids = options->gpu_uuids ? options->gpu_uuids : none,
        .finds_gpus = !options->gpu_uuids,
        .disk_paths = options->disk_paths ? options->disk_paths : none,
        .node = options->node,
        .log = &monitor->log,
        .cancel_fd = monitor->cancel_fd,
        .emit = lattice__watcher_emit,
        .note = lattice__watcher_note,
    };
    monitor->watchers =
        lattice__arena_calloc(&monitor->arena, LATTICE__MOST_WATCHERS, sizeof(*monitor->watchers));
    if (monitor->arena.failed || !context.boot_id)
        return lattice__fail_nomem(error);
    for (size_t i = 0; sources[i]; i++) {
        struct lattice__watcher model = {
            .monitor = monitor,
            .name = sources[i]->name,
            .source = sources[i],
            .settings = lattice__value_get(root, sources[i]->name),
            .context = context,
            .wake_fd = -1,
            .status = LATTICE_SOURCE_STARTING,
            .due_ms = NEVER,
        };
        TRY(add_source(&model, error));
    }
    return check_chosen(monitor, sources, error);
}

/* To report a fault twice is better than to watch nothing. */
static lattice_status restore(struct lattice__watcher *watcher, lattice_error *error)
{
    lattice_error cause;
    lattice_status status = lattice__saved_restore(watcher, &cause);
    if (status == LATTICE_OK)
        return LATTICE_OK;
    if (status == LATTICE_ERR_NOMEM)
        return lattice__fail_nomem(error);
    lattice__log(&watcher->monitor->log, LATTICE_LOG_WARNING,
                 "the %s check starts afresh, and may repeat what it has reported: %s",
                 watcher->name, cause.message);
    watcher->source->close(watcher->state);
    return open_source(watcher, error);
}

/* A disk that is full or broken is one of the things to report, so it must not stop the monitor. */
static lattice_status open_store(lattice_health_monitor *monitor, lattice_error *error)
{
    const char *path = monitor->options.state_dir;
    lattice_error cause;
    if (lattice__directory_make(path, 0700, &cause) != LATTICE_OK ||
        lattice__directory_lock(path, &monitor->lock_fd, &cause) != LATTICE_OK) {
        if (cause.status != LATTICE_ERR_SYSTEM)
            return lattice__error_copy(error, &cause);
        lattice__log(&monitor->log, LATTICE_LOG_WARNING,
                     "the health monitor will remember nothing: %s", cause.message);
        monitor->options.state_dir = NULL;
        return LATTICE_OK;
    }
    for (size_t i = 0; i < monitor->watcher_count; i++) {
        if (monitor->watchers[i].state)
            TRY(restore(&monitor->watchers[i], error));
    }
    if (monitor->options.only || !monitor->watcher_count)
        return LATTICE_OK;
    return lattice__retired_adopt(monitor->watchers, error);
}

static lattice_status start_threads(lattice_health_monitor *monitor, lattice_error *error)
{
    if (monitor->options.state_dir) {
        TRY(lattice__monitor_start_thread(monitor, &monitor->storer, lattice__saved_work, monitor,
                                          error));
        monitor->has_storer = true;
    }
    for (size_t i = 0; i < monitor->watcher_count; i++) {
        struct lattice__watcher *watcher = &monitor->watchers[i];
        if (!watcher->state)
            continue;
        if ((watcher->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
            return lattice__fail_errno(error, errno, "", "cannot make the monitor's descriptors");
        TRY(lattice__monitor_start_thread(monitor, &watcher->thread, lattice__watcher_work, watcher,
                                          error));
        watcher->has_thread = true;
    }
    return LATTICE_OK;
}

lattice_status lattice__monitor_new(const struct lattice__source *const *sources,
                                    const lattice_health_monitor_options *options,
                                    lattice_health_monitor **out, lattice_error *error)
{
    OWNED(lattice_health_monitor_free)
    lattice_health_monitor *monitor = lattice__calloc(1, sizeof(*monitor));
    if (!monitor)
        return lattice__fail_nomem(error);
    *monitor = (lattice_health_monitor){
        .log = { lattice__monitor_queue_line, monitor },
        .poll_fd = -1,
        .ready_fd = -1,
        .timer_fd = -1,
        .cancel_fd = -1,
        .lock_fd = -1,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .room = PTHREAD_COND_INITIALIZER,
        .storable = PTHREAD_COND_INITIALIZER,
        .ended = PTHREAD_COND_INITIALIZER,
        .closing_ms = CLOSING_MS,
        .users = 1,
        .alarm_ms = NEVER,
    };
    TRY(copy_options(monitor, options, error));
    TRY(open_descriptors(monitor, error));
    TRY(add_sources(monitor, sources, error));
    if (monitor->options.state_dir)
        TRY(open_store(monitor, error));
    pthread_mutex_lock(&monitor->lock);
    lattice_status status = start_threads(monitor, error);
    pthread_mutex_unlock(&monitor->lock);
    if (status == LATTICE_OK)
        *out = MOVE(monitor);
    return status;
}

lattice_status lattice_health_monitor_new(const lattice_health_monitor_options *options,
                                          lattice_health_monitor **out, lattice_error *error)
{
    static const struct lattice__source *const sources[] = {
        &lattice__kernel_source,
        &lattice__gpu_source,
        &lattice__nic_source,
        &lattice__disk_source,
        &lattice__cloud_source,
        &lattice__script_source,
        NULL,
    };
    return lattice__monitor_new(sources, options, out, error);
}
