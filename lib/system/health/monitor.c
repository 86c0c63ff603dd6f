/* The caller's side of a monitor: its descriptor, its events, and its end. */
#include "system/health/monitor.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include "base/memory.h"
#include "system/os/clock.h"
#include "system/os/file.h"

enum {
    MOST_LOG_BYTES = 64 << 10,
};

const char *lattice_health_source_state_name(lattice_health_source_state state)
{
    static const char *const names[] = { "unknown", "starting", "watching",
                                         "skipped", "failing",  "hung" };
    return names[(size_t)state < ARRAY_LENGTH(names) ? state : 0];
}

static struct timespec to_timespec(uint64_t ms)
{
    return (struct timespec){ (time_t)(ms / 1000), (long)(ms % 1000) * 1000000 };
}

bool lattice__monitor_wait(lattice_health_monitor *monitor, pthread_cond_t *condition,
                           uint64_t until_ms)
{
    struct timespec until = to_timespec(until_ms);
    return pthread_cond_clockwait(condition, &monitor->lock, CLOCK_MONOTONIC, &until) != ETIMEDOUT;
}

void lattice__monitor_alarm_by(lattice_health_monitor *monitor, uint64_t ms)
{
    if (ms >= monitor->alarm_ms)
        return;
    monitor->alarm_ms = ms;
    struct itimerspec when = { .it_value = to_timespec(ms) };
    timerfd_settime(monitor->timer_fd, TFD_TIMER_ABSTIME, &when, NULL);
}

void lattice__monitor_queue_line(lattice_log_level level, const char *line, void *userdata)
{
    lattice_health_monitor *monitor = userdata;
    pthread_mutex_lock(&monitor->lock);
    if (monitor->options.log && monitor->log_lines.size < MOST_LOG_BYTES) {
        lattice__buffer_format(&monitor->log_lines, "%c%s\n", '0' + level, line);
        eventfd_write(monitor->ready_fd, 1);
    }
    pthread_mutex_unlock(&monitor->lock);
}

/* Gives up the lock. */
static void unlock_and_log(lattice_health_monitor *monitor)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer lines = monitor->log_lines;
    monitor->log_lines = (struct lattice__buffer){ 0 };
    pthread_mutex_unlock(&monitor->lock);
    for (char *line = lines.data, *end; line && (end = strchr(line, '\n')); line = end + 1) {
        *end = '\0';
        monitor->options.log((lattice_log_level)(*line - '0'), line + 1, monitor->options.userdata);
    }
}

lattice_status lattice__monitor_start_thread(lattice_health_monitor *monitor, pthread_t *thread,
                                             void *(*work)(void *), void *argument,
                                             lattice_error *error)
{
    sigset_t all, usual;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &usual);
    int result = pthread_create(thread, NULL, work, argument);
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    if (result != 0)
        return lattice__fail_errno(error, result, "", "cannot start a thread");
    monitor->users++;
    return LATTICE_OK;
}

int lattice_health_monitor_get_fd(const lattice_health_monitor *monitor)
{
    return monitor->poll_fd;
}

static void answer_alarm(lattice_health_monitor *monitor)
{
    uint64_t now_ms = lattice__monotonic_ms();
    if (now_ms < monitor->alarm_ms)
        return;
    monitor->alarm_ms = NEVER;
    timerfd_settime(monitor->timer_fd, 0, &(struct itimerspec){ 0 }, NULL);
    for (size_t i = 0; i < monitor->watcher_count; i++)
        lattice__watcher_check_pulse(&monitor->watchers[i], now_ms);
    lattice__checks_expire(monitor, now_ms);
}

static struct lattice__queued_event *take_event(lattice_health_monitor *monitor)
{
    for (size_t i = 0; i < monitor->watcher_count; i++) {
        struct lattice__watcher *watcher =
            &monitor->watchers[monitor->turn++ % monitor->watcher_count];
        struct lattice__queued_event *queued =
            LIST_FIRST(&watcher->events, struct lattice__queued_event, link);
        if (!queued)
            continue;
        lattice__list_remove(&queued->link);
        /* Waking it for each free place would cost a switch of threads for each event. */
        if (watcher->emitted - ++watcher->taken == LATTICE__MOST_QUEUED_EVENTS / 2)
            pthread_cond_broadcast(&monitor->room);
        watcher->last_given = ++monitor->given;
        lattice__saved_advance(watcher);
        return queued;
    }
    return NULL;
}

const lattice_health_event *lattice_health_monitor_poll(lattice_health_monitor *monitor)
{
    lattice__queued_event_free(monitor->lent_event);
    pthread_mutex_lock(&monitor->lock);
    answer_alarm(monitor);
    monitor->lent_event = take_event(monitor);
    if (!monitor->lent_event)
        eventfd_read(monitor->ready_fd, &(eventfd_t){ 0 });
    unlock_and_log(monitor);
    return monitor->lent_event ? &monitor->lent_event->event : NULL;
}

void lattice_health_monitor_confirm(lattice_health_monitor *monitor, uint64_t count)
{
    pthread_mutex_lock(&monitor->lock);
    monitor->confirmed = GREATER(monitor->confirmed, LESSER(count, monitor->given));
    for (size_t i = 0; i < monitor->watcher_count; i++)
        lattice__saved_advance(&monitor->watchers[i]);
    pthread_mutex_unlock(&monitor->lock);
}

const lattice_health_source *lattice_health_monitor_get_source(lattice_health_monitor *monitor,
                                                               size_t index)
{
    if (index >= monitor->watcher_count)
        return NULL;
    pthread_mutex_lock(&monitor->lock);
    const struct lattice__watcher *watcher = &monitor->watchers[index];
    monitor->lent_cause = watcher->cause;
    monitor->lent_source =
        (lattice_health_source){ watcher->name, watcher->status, monitor->lent_cause.message,
                                 monitor->lent_cause.hint };
    pthread_mutex_unlock(&monitor->lock);
    return &monitor->lent_source;
}

static void clear_watcher(struct lattice__watcher *watcher)
{
    if (watcher->state && !watcher->has_thread)
        watcher->source->close(watcher->state);
    LIST_FOR_EACH (queued, &watcher->events, struct lattice__queued_event, link)
        lattice__queued_event_free(queued);
    lattice__buffer_clear(&watcher->saved);
    lattice__buffer_clear(&watcher->older.bytes);
    lattice__buffer_clear(&watcher->newer.bytes);
    lattice__buffer_clear(&watcher->safe.bytes);
    lattice__close_at_exit(&watcher->wake_fd);
}

void lattice__monitor_leave(lattice_health_monitor *monitor)
{
    bool is_last = --monitor->users == 0;
    pthread_cond_signal(&monitor->ended);
    pthread_mutex_unlock(&monitor->lock);
    if (!is_last)
        return;
    for (size_t i = 0; i < monitor->watcher_count; i++)
        clear_watcher(&monitor->watchers[i]);
    const int fds[] = { monitor->poll_fd, monitor->ready_fd, monitor->timer_fd, monitor->cancel_fd,
                        monitor->lock_fd };
    for (size_t i = 0; i < ARRAY_LENGTH(fds); i++)
        lattice__close_at_exit(&fds[i]);
    lattice__queued_event_free(monitor->lent_event);
    lattice__buffer_clear(&monitor->log_lines);
    lattice__arena_clear(&monitor->arena);
    lattice_free(monitor);
}

static bool is_worth_waiting(const lattice_health_monitor *monitor)
{
    bool is_worth = monitor->has_storer && !monitor->has_storer_ended;
    for (size_t i = 0; i < monitor->watcher_count; i++) {
        const struct lattice__watcher *watcher = &monitor->watchers[i];
        is_worth |=
            watcher->has_thread && !watcher->has_ended && watcher->status != LATTICE_SOURCE_HUNG;
    }
    return is_worth;
}

/* One that has ended has given up the lock for the last time. */
static void part_with(pthread_t thread, bool has_ended)
{
    if (has_ended)
        pthread_join(thread, NULL);
    else
        pthread_detach(thread);
}

void lattice_health_monitor_free(lattice_health_monitor *monitor)
{
    if (!monitor)
        return;
    uint64_t until_ms = lattice__monotonic_ms() + monitor->closing_ms;
    pthread_mutex_lock(&monitor->lock);
    monitor->is_closing = true;
    eventfd_write(monitor->cancel_fd, 1);
    pthread_cond_broadcast(&monitor->room);
    pthread_cond_signal(&monitor->storable);
    while (is_worth_waiting(monitor) && lattice__monitor_wait(monitor, &monitor->ended, until_ms))
        continue;
    for (size_t i = 0; i < monitor->watcher_count; i++) {
        if (monitor->watchers[i].has_thread)
            part_with(monitor->watchers[i].thread, monitor->watchers[i].has_ended);
    }
    if (monitor->has_storer)
        part_with(monitor->storer, monitor->has_storer_ended);
    /* A stuck source must not keep the directory from the next monitor. */
    if (monitor->has_storer_ended)
        lattice__close_at_exit(&(int){ lattice__move_fd(&monitor->lock_fd) });
    lattice__checks_free(monitor);
    unlock_and_log(monitor);
    pthread_mutex_lock(&monitor->lock);
    lattice__monitor_leave(monitor);
}
