/* The thread of one source, and the watch that is kept on it. */
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>

#include "base/memory.h"
#include "base/text.h"
#include "core/health/event.h"
#include "system/health/monitor.h"
#include "system/os/clock.h"

enum {
    SECOND_LOOK_MS = 1000,
    /* A descriptor may stay readable for as long as its source fails. */
    REST_AFTER_FAILURE_MS = 1000,
    MOST_FAULTS = 1024,
};

void lattice__queued_event_free(struct lattice__queued_event *queued)
{
    if (queued)
        lattice__arena_clear(&queued->arena);
    lattice_free(queued);
}

static bool copy_event(const struct lattice__watcher *watcher, struct lattice__arena *arena,
                       lattice_health_event event, lattice_health_event *copy)
{
    event.size = sizeof(event);
    event.node = watcher->context.node;
    event.time_ms = event.time_ms ? event.time_ms : lattice__wall_ms();
    return copy && lattice__health_event_copy(arena, &event, copy, NULL) == LATTICE_OK;
}

static bool enqueue(struct lattice__watcher *watcher, const lattice_health_event *event)
{
    struct lattice__queued_event *queued = lattice__calloc(1, sizeof(*queued));
    if (!queued || !copy_event(watcher, &queued->arena, *event, &queued->event)) {
        lattice__queued_event_free(queued);
        return false;
    }
    lattice__list_append(&watcher->events, &queued->link);
    if (watcher->emitted++ == watcher->taken)
        eventfd_write(watcher->monitor->ready_fd, 1);
    return true;
}

static void expect_sign_of_life(struct lattice__watcher *watcher)
{
    watcher->is_late = false;
    watcher->due_ms = lattice__monotonic_ms() + watcher->hang_ms;
    lattice__monitor_alarm_by(watcher->monitor, watcher->due_ms);
}

static void add_fault(const struct lattice__watcher *watcher, struct lattice__answer *answer,
                      const lattice_health_event *event)
{
    size_t *count = &answer->source.fault_count;
    if (*count >= MOST_FAULTS && !(event->flags & LATTICE_HEALTH_FATAL))
        return;
    lattice_health_event *copy = lattice__arena_calloc(&answer->arena, 1, sizeof(*copy));
    if (copy_event(watcher, &answer->arena, *event, copy) &&
        lattice__reserve(&answer->faults, &answer->fault_capacity, *count + 1, sizeof(void *)))
        answer->faults[(*count)++] = copy;
    else
        answer->arena.failed = true;
}

void lattice__watcher_emit(const lattice_health_event *event, void *userdata)
{
    struct lattice__watcher *watcher = userdata;
    lattice_health_monitor *monitor = watcher->monitor;
    if (watcher->answer) {
        if (!(event->flags & LATTICE_HEALTH_HEALTHY))
            add_fault(watcher, watcher->answer, event);
        return;
    }
    pthread_mutex_lock(&monitor->lock);
    watcher->due_ms = NEVER; /* To wait for the caller is no hang. */
    while (watcher->emitted - watcher->taken >= LATTICE__MOST_QUEUED_EVENTS && !monitor->is_closing)
        pthread_cond_wait(&monitor->room, &monitor->lock);
    if (!monitor->is_closing && !enqueue(watcher, event))
        watcher->has_lost_event = true;
    expect_sign_of_life(watcher);
    pthread_mutex_unlock(&monitor->lock);
}

void lattice__watcher_note(const char *key, const char *value, void *userdata)
{
    struct lattice__answer *answer = ((struct lattice__watcher *)userdata)->answer;
    char clean[2][256];
    if (!answer)
        return;
    size_t *count = &answer->source.reading_count;
    lattice__text_format(clean[0], sizeof(*clean), "%s", key);
    lattice__text_format(clean[1], sizeof(*clean), "%s", value);
    lattice_health_pair pair = { lattice__arena_strdup(&answer->arena, clean[0]),
                                 lattice__arena_strdup(&answer->arena, clean[1]) };
    if (pair.key && pair.value && RESERVE(answer->readings, answer->reading_capacity, *count + 1))
        answer->readings[(*count)++] = pair;
    else
        answer->arena.failed = true;
}

struct trouble {
    lattice_health_event event;
    lattice_health_pair entity;
    const char *code;
    char message[512];
};

/* Says that the source itself is in trouble, or without a `code` that it no longer is. */
static const lattice_health_event *describe_trouble(const struct lattice__watcher *watcher,
                                                    const char *code, struct trouble *trouble)
{
    bool is_fatal = watcher->status == LATTICE_SOURCE_HUNG && watcher->source->hang_is_fatal;
    lattice__text_format(trouble->message, sizeof(trouble->message), "the %s check %s%s",
                         watcher->name, code ? "does not work: " : "answers again",
                         code ? watcher->cause.message : "");
    trouble->code = code;
    trouble->entity = (lattice_health_pair){ "MONITOR", watcher->name };
    trouble->event = (lattice_health_event){
        .agent = "lattice-health-monitor",
        .component = "Monitor",
        .check = "MonitorFailure",
        .message = trouble->message,
        .codes = &trouble->code,
        .code_count = code != NULL,
        .entities = &trouble->entity,
        .entity_count = 1,
        .action = is_fatal ? LATTICE_ACTION_CONTACT_SUPPORT : LATTICE_ACTION_NONE,
        .flags = !code      ? LATTICE_HEALTH_HEALTHY
                 : is_fatal ? LATTICE_HEALTH_FATAL
                            : 0,
    };
    return &trouble->event;
}

static void report_trouble(struct lattice__watcher *watcher, const char *code)
{
    if (!enqueue(watcher, describe_trouble(watcher, code, &(struct trouble){ 0 })))
        return;
    watcher->is_reported = code != NULL;
    lattice__saved_offer(watcher);
}

void lattice__watcher_answer_hang(const struct lattice__watcher *watcher,
                                  struct lattice__answer *answer)
{
    if (watcher->source->hang_is_fatal)
        add_fault(watcher, answer, describe_trouble(watcher, "HUNG", &(struct trouble){ 0 }));
}

void lattice__watcher_check_pulse(struct lattice__watcher *watcher, uint64_t now_ms)
{
    lattice_health_monitor *monitor = watcher->monitor;
    if (now_ms >= watcher->due_ms && !watcher->is_late) {
        /* The whole process may have been stopped, and the thread not have had its turn since. */
        watcher->is_late = true;
        watcher->due_ms = now_ms + LESSER(SECOND_LOOK_MS, watcher->hang_ms);
    } else if (now_ms >= watcher->due_ms) {
        watcher->due_ms = NEVER;
        watcher->status = LATTICE_SOURCE_HUNG;
        lattice__describe(&watcher->cause, LATTICE_ERR_TIMEOUT,
                          "Look for a stuck driver or mount in the kernel's log.",
                          "it has not answered for %g s", (double)watcher->hang_ms / 1000);
        report_trouble(watcher, "HUNG");
    }
    lattice__monitor_alarm_by(monitor, watcher->due_ms);
}

/* A failure is an event only once it has lasted as long as a hang. */
static void take_outcome(struct lattice__watcher *watcher, const lattice_error *cause)
{
    uint64_t now_ms = lattice__monotonic_ms();
    bool is_skipped = cause->status == LATTICE_ERR_NOT_FOUND || cause->status == LATTICE_ERR_DENIED;
    bool is_failing = cause->status != LATTICE_OK && !is_skipped;
    bool was_hung = watcher->status == LATTICE_SOURCE_HUNG;
    if (is_failing && watcher->status != LATTICE_SOURCE_FAILING)
        watcher->failing_since_ms = now_ms;
    watcher->status = is_failing   ? LATTICE_SOURCE_FAILING
                      : is_skipped ? LATTICE_SOURCE_SKIPPED
                                   : LATTICE_SOURCE_WATCHING;
    watcher->cause = *cause;
    watcher->due_ms = NEVER;
    if ((!is_failing || was_hung) && watcher->is_reported)
        report_trouble(watcher, NULL);
    else if (is_failing && !watcher->is_reported &&
             now_ms - watcher->failing_since_ms >= watcher->monitor->hang_after_ms)
        report_trouble(watcher, "FAILING");
}

static void take_saved(struct lattice__watcher *watcher, struct lattice__buffer *saved)
{
    if (saved->failed || watcher->has_lost_event ||
        (saved->size == watcher->saved.size &&
         (!saved->size || memcmp(saved->data, watcher->saved.data, saved->size) == 0)))
        return;
    struct lattice__buffer old = watcher->saved;
    watcher->saved = *saved;
    *saved = old;
    lattice__saved_offer(watcher);
}

static void log_change(const struct lattice__watcher *watcher, const lattice_error *before,
                       const lattice_error *cause)
{
    bool is_news = cause->status != before->status ||
                   (cause->status == LATTICE_OK && *cause->message && !*before->message);
    if (!is_news || cause->status == LATTICE_ERR_CANCELLED ||
        watcher->monitor->options.flags & LATTICE_MONITOR_ON_REQUEST)
        return;
    if (cause->status == LATTICE_OK)
        lattice__log(watcher->context.log, LATTICE_LOG_INFO, "the %s check works%s%s",
                     watcher->name, *cause->message ? ", but " : "", cause->message);
    else
        lattice__log(watcher->context.log,
                     cause->status == LATTICE_ERR_NOT_FOUND ? LATTICE_LOG_DEBUG
                                                            : LATTICE_LOG_WARNING,
                     "the %s check does not run: %s", watcher->name, cause->message);
}

/* Polls once, and fills `answer` if there is a `request`. Gives up the lock meanwhile. */
static void look(struct lattice__watcher *watcher, const lattice_health_check_request *request,
                 struct lattice__answer *answer)
{
    const struct lattice__source *source = watcher->source;
    lattice_health_monitor *monitor = watcher->monitor;
    OWNED(lattice__buffer_clear) struct lattice__buffer saved = { 0 };
    lattice_error before = watcher->cause, cause = { LATTICE_OK };
    expect_sign_of_life(watcher);
    pthread_mutex_unlock(&monitor->lock);

    lattice_status status = request && source->check
                                ? source->check(watcher->state, request, &cause)
                                : source->poll(watcher->state, lattice__monotonic_ms(), &cause);
    if (status == LATTICE_OK)
        lattice__describe(&cause, LATTICE_OK, "", "%s",
                          source->get_caveat ? source->get_caveat(watcher->state) : "");
    cause.status = status;
    if (request && source->restate) {
        watcher->answer = answer;
        source->restate(watcher->state);
        watcher->answer = NULL;
    }
    if (watcher->has_lost_event)
        lattice__describe(&cause, LATTICE_ERR_NOMEM, "A restart reports it.",
                          "an event was lost for lack of memory");
    if (source->save && monitor->options.state_dir)
        source->save(watcher->state, &saved);
    log_change(watcher, &before, &cause);

    pthread_mutex_lock(&monitor->lock);
    if (monitor->is_closing)
        return;
    take_saved(watcher, &saved);
    take_outcome(watcher, &cause);
}

static bool serve_check(struct lattice__watcher *watcher)
{
    struct lattice__answer answer = { 0 };
    lattice_health_check_request request;
    uint64_t id = lattice__checks_next(watcher, &answer.arena, &request);
    if (id && !answer.arena.failed)
        look(watcher, &request, &answer);
    lattice__checks_answer(watcher, id, &answer);
    return id != 0;
}

/* Whether the source's own descriptor asks for a poll. Gives up the lock meanwhile. */
static bool rest(struct lattice__watcher *watcher, uint64_t until_ms)
{
    bool listens = watcher->status == LATTICE_SOURCE_WATCHING && until_ms != NEVER;
    pthread_mutex_unlock(&watcher->monitor->lock);
    struct pollfd watched[] = {
        { listens && watcher->source->get_fd ? watcher->source->get_fd(watcher->state) : -1,
          POLLIN },
        { watcher->wake_fd, POLLIN },
        { watcher->context.cancel_fd, POLLIN },
    };
    uint64_t now_ms = lattice__monotonic_ms();
    poll(watched, ARRAY_LENGTH(watched),
         until_ms > now_ms ? (int)LESSER(until_ms - now_ms, INT_MAX) : 0);
    if (watched[1].revents)
        eventfd_read(watcher->wake_fd, &(eventfd_t){ 0 });
    pthread_mutex_lock(&watcher->monitor->lock);
    return watched[0].revents != 0;
}

void *lattice__watcher_work(void *argument)
{
    struct lattice__watcher *watcher = argument;
    lattice_health_monitor *monitor = watcher->monitor;
    uint64_t next_ms = monitor->options.flags & LATTICE_MONITOR_ON_REQUEST ? NEVER : 0;
    pthread_mutex_lock(&monitor->lock);
    while (!monitor->is_closing) {
        if (lattice__monotonic_ms() >= next_ms) {
            look(watcher, NULL, NULL);
            bool is_deaf = watcher->status == LATTICE_SOURCE_FAILING && watcher->source->get_fd;
            next_ms = lattice__monotonic_ms() +
                      LESSER(watcher->period_ms, is_deaf ? REST_AFTER_FAILURE_MS : NEVER);
        } else if (!serve_check(watcher) && rest(watcher, next_ms)) {
            next_ms = 0;
        }
        if (!monitor->is_closing)
            serve_check(watcher);
    }
    pthread_mutex_unlock(&monitor->lock);
    watcher->source->close(watcher->state);
    pthread_mutex_lock(&monitor->lock);
    watcher->has_ended = true;
    lattice__monitor_leave(monitor);
    return NULL;
}
