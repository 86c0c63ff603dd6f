/* Runs the node's own monitors, and passes on their events, reports and statuses. */
#include <string.h>

#include "service/agent/health/care.h"
#include "service/agent/machine/machine.h"
#include "system/os/clock.h"

enum {
    EVENTS_PER_TURN = 256,
    LOOK_SOON_MS = 50,
    LOOK_AGAIN_MS = 5000,
    RETRY_MS = 5000,
};

static void take_events(struct lattice__care *care)
{
    struct lattice__care_watch *watch = &care->watch;
    for (size_t i = 0; i < EVENTS_PER_TURN; i++) {
        const lattice_health_event *event =
            watch->refused ? watch->refused : lattice_health_monitor_poll(watch->monitor);
        if (!event)
            return;
        lattice_error cause;
        lattice_status status = lattice__care_events_add(care, event, &cause);
        watch->refused = status == LATTICE_ERR_LIMIT || status == LATTICE_ERR_NOMEM ? event : NULL;
        if (watch->refused) {
            lattice__care_has_come(care, care->now_ms + RETRY_MS);
            return;
        }
        if (status != LATTICE_OK)
            lattice__log(care->log, LATTICE_LOG_WARNING, "an event of %s is left out: %s",
                         event->agent, cause.message);
        watch->taken_count++;
    }
    lattice__care_wake(care);
}

static void confirm(struct lattice__care *care)
{
    struct lattice__care_watch *watch = &care->watch;
    while (watch->confirmed_count < watch->taken_count &&
           lattice__care_events_are_safe(care, watch->mark.ticket)) {
        if (watch->mark.count > watch->confirmed_count)
            lattice_health_monitor_confirm(watch->monitor, watch->mark.count);
        watch->confirmed_count = watch->mark.count;
        watch->mark.count = watch->taken_count;
        watch->mark.ticket = care->events.outbox.added_count;
    }
}

void lattice__care_watch_step(struct lattice__care *care)
{
    struct lattice__care_watch *watch = &care->watch;
    if (watch->failure.status && care->errand.stage == LATTICE__CARE_IDLE &&
        lattice__care_has_come(care, watch->retry_ms))
        lattice__care_watch_resume(care);
    if (!watch->monitor)
        return;
    take_events(care);
    for (const lattice_health_report *report;
         !watch->refused && (report = lattice_health_monitor_poll_report(watch->monitor));) {
        lattice__preflight_on_report(care, report);
        lattice__care_verify_on_report(care, report);
        lattice__care_reminder_on_report(care, report);
    }
    lattice__watch_set(watch->watch, !watch->refused, false);
    confirm(care);
}

static void on_ready(void *userdata)
{
    struct lattice__care *care = userdata;
    care->watch.look_ms = LESSER(care->watch.look_ms, lattice__monotonic_ms() + LOOK_SOON_MS);
    lattice__care_wake(care);
}

/* NULL leaves it to the monitor to find them. */
static const char *const *expected_gpus(const struct lattice__agent *agent)
{
    static const char *const none[] = { NULL };
    if (!agent->gpu_uuids || (agent->gpu_failure && !*agent->gpu_uuids))
        return NULL;
    return agent->config.gpus_simulated ? none : lattice__machine_get_cards(agent);
}

static lattice_status start(struct lattice__care *care, lattice_error *error)
{
    struct lattice__agent *agent = care->agent;
    struct lattice__care_watch *watch = &care->watch;
    struct lattice__path state_dir = lattice__path_join(care->directory, "monitors");
    lattice__directory_make(care->directory, 0700, NULL);
    lattice_health_monitor_options options = {
        .size = sizeof(options),
        .settings_path = watch->settings_path,
        .node = agent->config.name,
        .state_dir = state_dir.text,
        .root = care->root,
        .gpu_uuids = expected_gpus(agent),
        .disk_paths = (const char *[]){ agent->config.spool_dir, NULL },
        .log = care->log->write,
        .userdata = care->log->userdata,
    };
    TRY(lattice_health_monitor_new(&options, &watch->monitor, error));
    watch->watch = lattice__watch_new(
        &agent->service.loop, lattice_health_monitor_get_fd(watch->monitor), on_ready, care);
    if (!watch->watch) {
        lattice_health_monitor_free(MOVE(watch->monitor));
        return lattice__fail_nomem(error);
    }
    watch->has_preflight |=
        lattice_health_monitor_has_scripts(watch->monitor, LATTICE_OCCASION_PREFLIGHT);
    return LATTICE_OK;
}

void lattice__care_watch_stop(struct lattice__care *care)
{
    struct lattice__care_watch *watch = &care->watch;
    if (!watch->monitor)
        return;
    confirm(care);
    lattice__watch_free(MOVE(watch->watch));
    lattice_health_monitor_free(MOVE(watch->monitor));
    watch->refused = NULL;
    care->reminder.check = 0;
    watch->taken_count = watch->confirmed_count = watch->mark.count = 0;
}

void lattice__care_watch_resume(struct lattice__care *care)
{
    struct lattice__care_watch *watch = &care->watch;
    if (!watch->is_wanted || watch->monitor || care->is_closing)
        return;
    lattice_error cause;
    lattice_status status = start(care, &cause);
    if (status != LATTICE_OK && !watch->failure.status)
        lattice__log(care->log, LATTICE_LOG_ERROR, "the node is not being watched: %s",
                     cause.message);
    watch->failure = status != LATTICE_OK ? cause : (lattice_error){ 0 };
    watch->retry_ms = lattice__monotonic_ms() + RETRY_MS;
    watch->look_ms = 0;
    lattice__care_wake(care);
}

static PB(MonitorCondition) condition_of(lattice_health_source_state state)
{
    switch (state) {
    case LATTICE_SOURCE_WATCHING:
        return PB_ENUM(MONITOR_CONDITION, WATCHING);
    case LATTICE_SOURCE_SKIPPED:
        return PB_ENUM(MONITOR_CONDITION, ABSENT);
    case LATTICE_SOURCE_FAILING:
        return PB_ENUM(MONITOR_CONDITION, SKIPPED);
    case LATTICE_SOURCE_HUNG:
        return PB_ENUM(MONITOR_CONDITION, STUCK);
    default:
        return PB_ENUM(MONITOR_CONDITION, UNSPECIFIED);
    }
}

static void add_status(struct lattice__arena *arena, PB(MonitorStatuses) *statuses,
                       const char *name, PB(MonitorCondition) condition, const char *detail)
{
    PB(MonitorReport) report = PB_INIT(MONITOR_REPORT);
    report.name = lattice__arena_strdup(arena, name);
    report.condition = condition;
    report.detail = lattice__arena_strdup(arena, detail);
    if (!arena->failed)
        statuses->monitors[statuses->n_monitors++] =
            lattice__arena_memdup(arena, &report, sizeof(report));
}

static PB(MonitorStatuses) describe(struct lattice__care *care, struct lattice__arena *arena)
{
    const struct lattice__care_watch *watch = &care->watch;
    PB(MonitorStatuses) statuses = PB_INIT(MONITOR_STATUSES);
    statuses.dropped_events = care->events.outbox.dropped_count;
    statuses.outbox_failure = care->events.failure.message;
    size_t count = 0;
    while (watch->monitor && lattice_health_monitor_get_source(watch->monitor, count))
        count++;
    statuses.monitors = lattice__arena_calloc(arena, count + 2, sizeof(void *));
    for (size_t i = 0; i < count; i++) {
        const lattice_health_source *source = lattice_health_monitor_get_source(watch->monitor, i);
        add_status(arena, &statuses, source->name, condition_of(source->state), source->detail);
    }
    if (watch->failure.status)
        add_status(arena, &statuses, "all", PB_ENUM(MONITOR_CONDITION, SKIPPED),
                   watch->failure.message);
    else if (!watch->monitor)
        add_status(arena, &statuses, "all", PB_ENUM(MONITOR_CONDITION, OFF),
                   watch->is_wanted ? "a remedy is running" : "health.monitors is off");
    if (*care->connector.refusal)
        add_status(arena, &statuses, "socket", PB_ENUM(MONITOR_CONDITION, SKIPPED),
                   care->connector.refusal);
    return statuses;
}

PB(MonitorStatuses) *lattice__care_watch_take_statuses(struct lattice__care *care,
                                                       struct lattice__arena *arena)
{
    struct lattice__care_watch *watch = &care->watch;
    if (watch->told && !lattice__care_has_come(care, watch->look_ms))
        return NULL;
    /* Without monitors, only what wakes the agent anyway can change them. */
    watch->look_ms = care->now_ms + (watch->monitor ? LOOK_AGAIN_MS : 0);
    lattice__care_has_come(care, watch->look_ms);
    PB(MonitorStatuses) statuses = describe(care, arena);
    if (arena->failed || (watch->told && lattice__message_equal(watch->told, &statuses)))
        return NULL;
    lattice__message_free(watch->told);
    watch->told = lattice__message_clone(&statuses);
    arena->failed |= !watch->told;
    return watch->told;
}

lattice_status lattice__care_watch_open(struct lattice__care *care, lattice_error *error)
{
    const struct lattice__agent_config *config = &care->agent->config;
    const char *setting = config->health.monitors  ? config->health.monitors
                          : config->gpus_simulated ? "off"
                                                   : "on";
    care->watch.is_wanted = strcmp(setting, "off") != 0 && strcmp(setting, "false") != 0;
    if (!care->watch.is_wanted)
        return LATTICE_OK;
    if (strcmp(setting, "on") != 0 && strcmp(setting, "true") != 0)
        care->watch.settings_path = lattice__care_expand(care, setting);
    return care->agent->service.arena.failed ? lattice__fail_nomem(error) : start(care, error);
}

void lattice__care_watch_close(struct lattice__care *care)
{
    lattice__care_watch_stop(care);
    lattice__message_free(care->watch.told);
}
