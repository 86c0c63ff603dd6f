/* The inside of lattice_health_monitor. One lock guards all that changes, and no source is called
 * while it is held, but for `takes_part`. */
#ifndef LATTICE_SYSTEM_HEALTH_MONITOR_H
#define LATTICE_SYSTEM_HEALTH_MONITOR_H

#include <pthread.h>

#include <lattice/health_monitor.h>

#include "base/list.h"
#include "system/health/source.h"

#define NEVER UINT64_MAX

enum {
    LATTICE__MOST_QUEUED_EVENTS = 256, /* Of one source. */
    LATTICE__MOST_WATCHERS = 128,
};

struct lattice__queued_event {
    struct lattice__list link;
    struct lattice__arena arena;
    lattice_health_event event;
};

/* What a source remembers, on its way to the disk. */
struct lattice__snapshot {
    struct lattice__buffer bytes; /* Empty if there is no snapshot. */
    uint64_t emitted;             /* How many of its source's events came before it. */
    uint64_t needs;               /* The count that confirms them. NEVER until they are taken. */
};

/* One source's part of a report. */
struct lattice__answer {
    struct lattice__arena arena;
    const lattice_health_event **faults;
    lattice_health_pair *readings;
    size_t fault_capacity, reading_capacity;
    lattice_health_source source; /* Its state is 0 while the answer is awaited. */
    uint64_t emitted;             /* As in a snapshot. */
};

/* A source, or one part of it, with its thread. */
struct lattice__watcher {
    lattice_health_monitor *monitor;
    const char *name;
    const struct lattice__source *source;
    const struct lattice__value *settings;
    struct lattice__source_context context;
    void *state; /* NULL if it is off. */
    uint64_t period_ms, hang_ms;
    pthread_t thread;
    int wake_fd;
    bool has_thread, has_ended;
    struct lattice__answer *answer; /* Its thread's alone: takes the events of `restate`. */
    bool has_lost_event;

    lattice_health_source_state status;
    lattice_error cause;
    uint64_t due_ms;           /* When its work is late, or NEVER. */
    bool is_late, is_reported; /* The latter: an event has said that it hangs or fails. */
    uint64_t failing_since_ms;

    struct lattice__list events;
    uint64_t emitted, taken;
    uint64_t last_given; /* The monitor's count when the last one was taken. */

    struct lattice__buffer saved;
    /* The older is kept, since a caller that always lags would never confirm the newest. */
    struct lattice__snapshot older, newer, safe;
    uint64_t stored_emitted, store_at_ms;
    bool store_fails;
};

struct lattice_health_monitor {
    struct lattice__arena arena;
    lattice_health_monitor_options options;
    uint64_t hang_after_ms, closing_ms;
    struct lattice__log log; /* Queues the lines, for the caller's thread. */
    struct lattice__watcher *watchers;
    size_t watcher_count;
    int poll_fd, ready_fd, timer_fd, cancel_fd, lock_fd;

    pthread_mutex_t lock;
    pthread_cond_t room, storable, ended;
    pthread_t storer;
    bool has_storer, has_storer_ended, is_closing;
    size_t users; /* The caller and each thread. The last to leave frees the monitor. */
    uint64_t alarm_ms, given, confirmed;
    size_t turn;
    struct lattice__buffer log_lines;
    struct lattice__list checks;
    size_t check_count;
    uint64_t last_check_id;

    struct lattice__queued_event *lent_event;
    struct lattice__check *lent_check;
    lattice_health_source lent_source;
    lattice_error lent_cause;
};

/* monitor_setup.c. `sources` ends with NULL. */
lattice_status lattice__monitor_new(const struct lattice__source *const *sources,
                                    const lattice_health_monitor_options *options,
                                    lattice_health_monitor **out, lattice_error *error);

/* The rest need the lock, unless they say otherwise. */

/* monitor.c */
lattice_status lattice__monitor_start_thread(lattice_health_monitor *monitor, pthread_t *thread,
                                             void *(*work)(void *), void *argument,
                                             lattice_error *error);
/* Gives up the lock too. */
void lattice__monitor_leave(lattice_health_monitor *monitor);
/* False if the time came first. */
bool lattice__monitor_wait(lattice_health_monitor *monitor, pthread_cond_t *condition,
                           uint64_t until_ms);
void lattice__monitor_alarm_by(lattice_health_monitor *monitor, uint64_t ms);
/* A lattice_log_fn, which takes the lock itself. */
void lattice__monitor_queue_line(lattice_log_level level, const char *line, void *userdata);

/* watcher.c. The first three take the lock themselves. */
void *lattice__watcher_work(void *argument);
void lattice__watcher_emit(const lattice_health_event *event, void *userdata);
void lattice__watcher_note(const char *key, const char *value, void *userdata);
void lattice__watcher_check_pulse(struct lattice__watcher *watcher, uint64_t now_ms);
/* Adds the fault that a hang is for some sources. */
void lattice__watcher_answer_hang(const struct lattice__watcher *watcher,
                                  struct lattice__answer *answer);
void lattice__queued_event_free(struct lattice__queued_event *queued);

/* saved.c. The first three need no lock. */
void *lattice__saved_work(void *argument);
/* `*name`, that of its watcher, points into `bytes`. */
lattice_status lattice__saved_read(const char *path, struct lattice__buffer *bytes,
                                   const char **name, lattice_error *error);
lattice_status lattice__saved_restore(struct lattice__watcher *watcher, lattice_error *error);
/* After `saved` or `is_reported` has changed. */
void lattice__saved_offer(struct lattice__watcher *watcher);
/* After an event has been taken or confirmed. */
void lattice__saved_advance(struct lattice__watcher *watcher);

/* retired.c, before any thread starts: gives a watcher to each check that has left the settings
 * with a fault open, to end it. `model` has what watchers share. Fails with NOMEM. */
lattice_status lattice__retired_adopt(const struct lattice__watcher *model, lattice_error *error);

/* checks.c */
/* The id of the oldest check that awaits the watcher, with a copy of its request; or 0. */
uint64_t lattice__checks_next(struct lattice__watcher *watcher, struct lattice__arena *arena,
                              lattice_health_check_request *request);
/* Takes `answer`, and completes it from the watcher's status. */
void lattice__checks_answer(struct lattice__watcher *watcher, uint64_t id,
                            struct lattice__answer *answer);
void lattice__checks_expire(lattice_health_monitor *monitor, uint64_t now_ms);
void lattice__checks_free(lattice_health_monitor *monitor);

/* A copy of a list that ends with NULL, or NULL for none. It needs no lock. */
const char *const *lattice__monitor_copy_list(struct lattice__arena *arena,
                                              const char *const *list);

#endif
