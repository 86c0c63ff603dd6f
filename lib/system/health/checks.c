/* Checks that the caller asks for, from the request to the report. */
#include <string.h>
#include <sys/eventfd.h>

#include "base/memory.h"
#include "base/options.h"
#include "system/health/monitor.h"
#include "system/os/clock.h"

enum {
    MOST_CHECKS = 1024
};

struct lattice__check {
    struct lattice__list link;
    struct lattice__arena arena;
    lattice_health_check_request request;
    uint64_t due_ms;
    size_t awaited;
    struct lattice__answer *answers; /* One for each watcher. */
    lattice_health_report report;
};

static void clear_answer(struct lattice__answer *answer)
{
    lattice__arena_clear(&answer->arena);
    lattice_free((void *)answer->faults);
    lattice_free(answer->readings);
}

static void free_check(struct lattice__check *check)
{
    if (!check)
        return;
    for (size_t i = 0; i < check->report.source_count; i++)
        clear_answer(&check->answers[i]);
    lattice__arena_clear(&check->arena);
    lattice_free(check);
}
DEFINE_OWNED(struct lattice__check, free_check)

void lattice__checks_free(lattice_health_monitor *monitor)
{
    LIST_FOR_EACH (check, &monitor->checks, struct lattice__check, link)
        free_check(check);
    monitor->checks = (struct lattice__list){ 0 };
    free_check(MOVE(monitor->lent_check));
}

static struct lattice__answer *answer_of(const struct lattice__check *check,
                                         const struct lattice__watcher *watcher)
{
    return &check->answers[watcher - watcher->monitor->watchers];
}

static void conclude(struct lattice__check *check, const struct lattice__watcher *watcher,
                     lattice_health_source_state state, const char *detail, const char *hint)
{
    struct lattice__answer *answer = answer_of(check, watcher);
    lattice_health_source *source = &answer->source;
    source->name = watcher->name;
    source->state = state;
    source->detail = *detail ? lattice__arena_strdup(&answer->arena, detail) : "";
    source->hint = *hint ? lattice__arena_strdup(&answer->arena, hint) : "";
    source->faults = answer->faults;
    source->readings = answer->readings;
    if (answer->arena.failed) {
        source->state = LATTICE_SOURCE_FAILING;
        source->detail = "out of memory";
        source->hint = "";
    }
    answer->emitted = watcher->emitted;
    if (--check->awaited == 0)
        eventfd_write(watcher->monitor->ready_fd, 1);
}

static void conclude_from_status(struct lattice__check *check,
                                 const struct lattice__watcher *watcher)
{
    if (watcher->status == LATTICE_SOURCE_HUNG)
        lattice__watcher_answer_hang(watcher, answer_of(check, watcher));
    conclude(check, watcher, watcher->status, watcher->cause.message, watcher->cause.hint);
}

static void ask(struct lattice__check *check, const struct lattice__watcher *watcher)
{
    static const char *const absences[] = {
        [LATTICE_OCCASION_PERIODIC] = "it does not run periodically",
        [LATTICE_OCCASION_PREFLIGHT] = "it does not run before a job",
        [LATTICE_OCCASION_VERIFY] = "it does not run after a repair",
    };
    lattice_health_occasion occasion = check->request.occasion;
    if (watcher->state && watcher->source->takes_part &&
        !watcher->source->takes_part(watcher->state, occasion))
        conclude(check, watcher, LATTICE_SOURCE_SKIPPED, absences[occasion], "");
    else if (!watcher->state || watcher->status == LATTICE_SOURCE_HUNG)
        conclude_from_status(check, watcher);
    else
        eventfd_write(watcher->wake_fd, 1);
}

bool lattice_health_monitor_has_scripts(const lattice_health_monitor *monitor,
                                        lattice_health_occasion occasion)
{
    bool has_any = false;
    for (size_t i = 0; occasion <= LATTICE_OCCASION_VERIFY && i < monitor->watcher_count; i++) {
        const struct lattice__watcher *watcher = &monitor->watchers[i];
        has_any |= watcher->source == &lattice__script_source && watcher->state &&
                   watcher->source->takes_part(watcher->state, occasion);
    }
    return has_any;
}

static lattice_status copy_request(struct lattice__check *check,
                                   const lattice_health_check_request *given, lattice_error *error)
{
    lattice_health_check_request *request = &check->request;
    TRY(lattice__options_copy(request, sizeof(*request), given, error));
    if (request->occasion > LATTICE_OCCASION_VERIFY || request->reserved)
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Give a lattice_health_occasion, and zero what you do not use.",
                             "there is no such occasion");
    for (const char *const *each = request->env; each && *each; each++) {
        if (**each == '=' || !strchr(*each, '='))
            return lattice__fail(error, LATTICE_ERR_INVALID, "Write it as NAME=value.",
                                 "\"%.80s\" sets no variable", *each);
    }
    request->occasion = GREATER(request->occasion, LATTICE_OCCASION_PERIODIC);
    request->env = lattice__monitor_copy_list(&check->arena, request->env);
    check->due_ms = request->timeout_ms
                        ? lattice__monotonic_ms() + LESSER(request->timeout_ms, 365 * DAY_MS)
                        : NEVER;
    return LATTICE_OK;
}

lattice_status lattice_health_monitor_start_check(lattice_health_monitor *monitor,
                                                  const lattice_health_check_request *request,
                                                  uint64_t *id, lattice_error *error)
{
    size_t count = monitor->watcher_count;
    if (monitor->check_count == MOST_CHECKS)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "Wait for their reports.",
                             "%d checks are under way", MOST_CHECKS);
    OWNED(free_check) struct lattice__check *made = lattice__calloc(1, sizeof(*made));
    if (!made)
        return lattice__fail_nomem(error);
    TRY(copy_request(made, request, error));
    made->answers = lattice__arena_calloc(&made->arena, count + 1, sizeof(*made->answers));
    const lattice_health_source **sources =
        lattice__arena_calloc(&made->arena, count + 1, sizeof(void *));
    if (made->arena.failed)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < count; i++)
        sources[i] = &made->answers[i].source;
    struct lattice__check *check = MOVE(made);
    check->report = (lattice_health_report){ ++monitor->last_check_id, sources, count };
    check->awaited = count;
    if (id)
        *id = check->report.id;

    pthread_mutex_lock(&monitor->lock);
    lattice__list_append(&monitor->checks, &check->link);
    monitor->check_count++;
    for (size_t i = 0; i < count; i++)
        ask(check, &monitor->watchers[i]);
    if (count == 0)
        eventfd_write(monitor->ready_fd, 1);
    lattice__monitor_alarm_by(monitor, check->due_ms);
    pthread_mutex_unlock(&monitor->lock);
    return LATTICE_OK;
}

uint64_t lattice__checks_next(struct lattice__watcher *watcher, struct lattice__arena *arena,
                              lattice_health_check_request *request)
{
    LIST_FOR_EACH (check, &watcher->monitor->checks, struct lattice__check, link) {
        if (answer_of(check, watcher)->source.state)
            continue;
        *request = check->request;
        request->env = lattice__monitor_copy_list(arena, request->env);
        return check->report.id;
    }
    return 0;
}

void lattice__checks_answer(struct lattice__watcher *watcher, uint64_t id,
                            struct lattice__answer *answer)
{
    LIST_FOR_EACH (check, &watcher->monitor->checks, struct lattice__check, link) {
        if (check->report.id != id || answer_of(check, watcher)->source.state)
            continue;
        *answer_of(check, watcher) = *answer;
        conclude_from_status(check, watcher);
        return;
    }
    clear_answer(answer);
}

void lattice__checks_expire(lattice_health_monitor *monitor, uint64_t now_ms)
{
    LIST_FOR_EACH (check, &monitor->checks, struct lattice__check, link) {
        for (size_t i = 0; i < monitor->watcher_count; i++) {
            const struct lattice__watcher *watcher = &monitor->watchers[i];
            if (check->answers[i].source.state)
                continue;
            if (watcher->status == LATTICE_SOURCE_HUNG)
                conclude_from_status(check, watcher);
            else if (now_ms >= check->due_ms)
                conclude(check, watcher, LATTICE_SOURCE_HUNG, "it did not answer in time", "");
        }
        if (check->awaited)
            lattice__monitor_alarm_by(monitor, check->due_ms);
    }
}

static bool is_ready(const lattice_health_monitor *monitor, const struct lattice__check *check)
{
    bool is_ready = check->awaited == 0;
    for (size_t i = 0; is_ready && i < monitor->watcher_count; i++)
        is_ready = monitor->watchers[i].taken >= check->answers[i].emitted;
    return is_ready;
}

static void sum_up(lattice_health_report *report)
{
    for (size_t i = 0; i < report->source_count; i++) {
        const lattice_health_source *source = report->sources[i];
        report->fault_count += source->fault_count;
        report->unanswered_count +=
            source->state == LATTICE_SOURCE_FAILING || source->state == LATTICE_SOURCE_HUNG;
        for (size_t j = 0; !report->first_fatal && j < source->fault_count; j++) {
            if (source->faults[j]->flags & LATTICE_HEALTH_FATAL)
                report->first_fatal = source->faults[j];
        }
    }
}

const lattice_health_report *lattice_health_monitor_poll_report(lattice_health_monitor *monitor)
{
    free_check(MOVE(monitor->lent_check));
    pthread_mutex_lock(&monitor->lock);
    LIST_FOR_EACH (check, &monitor->checks, struct lattice__check, link) {
        if (!is_ready(monitor, check))
            continue;
        lattice__list_remove(&check->link);
        monitor->check_count--;
        monitor->lent_check = check;
        sum_up(&check->report);
        break;
    }
    pthread_mutex_unlock(&monitor->lock);
    return monitor->lent_check ? &monitor->lent_check->report : NULL;
}
