/* Joins the parts to the loop and the link. */
#include "service/agent/health/care.h"

#include "service/agent/enclosure/enclosure.h"
#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "system/os/clock.h"

enum {
    RETRY_REPORT_MS = 100
};

void lattice__care_wake(struct lattice__care *care)
{
    if (!care->is_closing)
        lattice__task_defer(&care->step, &care->agent->service.loop);
}

bool lattice__care_has_come(struct lattice__care *care, uint64_t time_ms)
{
    if (time_ms > care->now_ms)
        care->deadline_ms = LESSER(care->deadline_ms, time_ms);
    return time_ms <= care->now_ms;
}

lattice_status lattice__care_delegate(struct lattice__care *care, struct lattice__worker **worker,
                                      struct lattice__work *work, lattice_error *error)
{
    if (!*worker)
        TRY(lattice__worker_new(&care->agent->service.loop, worker, error));
    lattice__worker_add(*worker, work);
    return LATTICE_OK;
}

lattice_status lattice__care_store(const struct lattice__care *care, const char *name,
                                   const struct lattice__buffer *bytes, lattice_error *error)
{
    struct lattice__path path = lattice__path_join(care->directory, name);
    if (bytes->failed)
        return lattice__fail_nomem(error);
    bool is_new = access(path.text, F_OK) != 0;
    TRY(lattice__directory_make(care->directory, 0700, error));
    if (is_new && !lattice__sync(care->agent->config.spool_dir))
        return lattice__fail_errno(error, errno, "", "cannot sync the directory of %s",
                                   care->directory);
    return lattice__file_replace(path.text, bytes->data, bytes->size, 0600, true, error);
}

const char *lattice__care_expand(struct lattice__care *care, const char *setting)
{
    static const char mark[] = "{node}";
    const char *found = setting ? strstr(setting, mark) : NULL;
    if (!found)
        return setting;
    const char *rest = lattice__care_expand(care, found + strlen(mark));
    return lattice__arena_format(&care->agent->service.arena, "%.*s%s%s", (int)(found - setting),
                                 setting, care->agent->config.name, lattice__text_field(rest));
}

/* False once there is nothing more to say. */
static bool send_report(struct lattice__care *care)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    struct lattice__event_outbox *outbox = &care->events.outbox;
    PB(HealingReport) report = PB_INIT(HEALING_REPORT);
    report.series = outbox->series;
    report.time_ms = lattice__wall_ms();
    lattice__event_outbox_take(outbox, care->now_ms, &arena, &report);
    if (!report.n_events && !arena.failed) {
        report.monitors = lattice__care_watch_take_statuses(care, &arena);
        report.fingerprint = lattice__care_conformance_take(care, &arena);
        lattice__care_orders_take_results(care, &arena, &report);
    }
    if (arena.failed && !report.n_events) {
        lattice__link_restart(care->agent, "the agent ran out of memory");
        return false;
    }
    if (arena.failed)
        return lattice__care_has_come(care, care->now_ms + RETRY_REPORT_MS);
    return (report.n_events || report.monitors || report.fingerprint || report.n_results) &&
           lattice__link_send(care->agent,
                              &PB_TO_SERVER(HEALING_REPORT, .healing_report = &report));
}

void lattice__care_send(struct lattice__care *care)
{
    care->now_ms = lattice__monotonic_ms();
    while (care->events.outbox.is_connected && send_report(care))
        continue;
}

static void step(void *userdata)
{
    struct lattice__care *care = userdata;
    care->now_ms = lattice__monotonic_ms();
    care->deadline_ms = LATTICE__NO_DEADLINE;
    lattice__care_watch_step(care);
    lattice__care_reminder_step(care);
    lattice__care_orders_step(care);
    lattice__care_conformance_step(care);
    lattice__care_send(care);
    lattice__preflight_tell(care);
    lattice__care_events_step(care);
    lattice__care_connector_step(care);

    lattice__care_has_come(care, lattice__event_outbox_get_due_ms(&care->events.outbox));
    if (care->deadline_ms == LATTICE__NO_DEADLINE)
        lattice__timer_stop(care->timer);
    else
        lattice__timer_start(care->timer,
                             care->deadline_ms - LESSER(care->deadline_ms, care->now_ms));
}

void lattice__care_describe(struct lattice__agent *agent, struct lattice__arena *arena,
                            PB(Hello) *hello)
{
    struct lattice__care *care = agent->care;
    PB(HealingOffer) *offer = hello->healing = lattice__message_new(arena, PB_TYPE(healing_offer));
    if (!offer)
        return;
    offer->has_preflight =
        care->watch.has_preflight || lattice__has_scripts(&agent->config.prologue);
    offer->has_fatal_event = care->events.outbox.shelves[LATTICE__SHELF_FATAL].count > 0;
    offer->declares_group = *lattice__text_field(agent->config.conformance_group) != '\0';
    offer->remedies = lattice__arena_calloc(arena, care->remedies.count, sizeof(void *));
    for (size_t i = 0; i < care->remedies.count && !arena->failed; i++) {
        const struct lattice__site_remedy *remedy = &care->remedies.items[i];
        PB(RemedyOffer) each = PB_INIT(REMEDY_OFFER);
        each.name = (char *)remedy->name;
        each.simulated = remedy_is_simulated(remedy);
        each.reboots = remedy->reboots;
        each.limit_ms = remedy->limit_ms;
        offer->remedies[offer->n_remedies++] = lattice__arena_memdup(arena, &each, sizeof(each));
    }
}

void lattice__care_on_ack(struct lattice__agent *agent, const PB(HealthAck) *ack)
{
    if (!agent->care->events.outbox.is_connected) {
        lattice__event_outbox_hurry(&agent->care->events.outbox);
        lattice__task_defer(&agent->reconcile, &agent->service.loop);
    }
    lattice__event_outbox_on_ack(&agent->care->events.outbox, ack);
    lattice__care_reminder_on_ack(agent->care, ack);
    lattice__care_wake(agent->care);
}

void lattice__care_on_reconciled(struct lattice__agent *agent)
{
    struct lattice__care *care = agent->care;
    lattice__preflight_tell(care);
    if (care->watch.has_preflight || (care->orders && care->orders->n_orders))
        lattice__care_wake(care);
}

void lattice__care_on_disconnected(struct lattice__agent *agent)
{
    struct lattice__care *care = agent->care;
    lattice__event_outbox_on_disconnected(&care->events.outbox);
    lattice__message_free(MOVE(care->orders));
    lattice__message_free(MOVE(care->watch.told));
    care->conformance.is_sent = false;
    FOR_EACH_DEED (deed, &care->deeds)
        deed->is_sent = false;
    FOR_EACH_ATTEMPT (attempt, agent)
        attempt->preflight.is_told = false;
    lattice__care_wake(care);
}

void lattice__care_report_inventory(struct lattice__care *care)
{
    const char *failure = care->agent->gpu_failure;
    if (failure || care->agent->had_gpu_failure)
        lattice__care_events_raise(
            care, &(lattice_health_event){
                      .size = sizeof(lattice_health_event),
                      .agent = LATTICE__AGENT_AS_MONITOR,
                      .component = "GPU",
                      .check = "GpuDiscovery",
                      .message = failure ? failure : "the node's GPUs were found",
                      .action = failure ? LATTICE_ACTION_RESTART_BM : LATTICE_ACTION_NONE,
                      .flags = failure ? LATTICE_HEALTH_FATAL : LATTICE_HEALTH_HEALTHY,
                  });
}

lattice_status lattice__care_open(struct lattice__agent *agent, lattice_error *error)
{
    struct lattice__arena *arena = &agent->service.arena;
    struct lattice__care *care = agent->care = lattice__calloc(1, sizeof(*care));
    if (!care)
        return lattice__fail_nomem(error);
    care->agent = agent;
    care->log = &agent->service.log;
    care->step = (struct lattice__task){ step, care };
    care->cancel_fd = eventfd(0, EFD_CLOEXEC);
    if (care->cancel_fd < 0)
        return lattice__fail_errno(error, errno, "", "cannot make a descriptor");
    care->directory = lattice__arena_format(arena, "%s/health", agent->config.spool_dir);
    care->root = lattice__text_field(lattice__care_expand(care, agent->config.health.root));
    care->timer = lattice__timer_new(&agent->service.loop, step, care);
    if (!care->timer || arena->failed)
        return lattice__fail_nomem(error);
    TRY(lattice__care_events_open(care, error));
    TRY(lattice__care_orders_open(care, error));
    TRY(lattice__care_watch_open(care, error));
    TRY(lattice__care_connector_open(care, error));
    lattice__care_conformance_open(care);
    lattice__care_reminder_open(care);
    lattice__care_report_inventory(care);
    lattice__care_wake(care);
    return arena->failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

void lattice__care_close(struct lattice__agent *agent)
{
    struct lattice__care *care = agent->care;
    if (!care)
        return;
    care->is_closing = true;
    if (care->cancel_fd >= 0)
        eventfd_write(care->cancel_fd, 1);
    lattice__care_connector_close(care);
    lattice__care_conformance_close(care);
    lattice__care_orders_close(care);
    lattice__care_events_close(care);
    lattice__care_reminder_close(care);
    lattice__care_watch_close(care);
    lattice__event_outbox_clear(&care->events.outbox);
    lattice__task_cancel(&care->step);
    lattice__timer_free(care->timer);
    lattice__close_at_exit(&care->cancel_fd);
    lattice_free(MOVE(agent->care));
}
