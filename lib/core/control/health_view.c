/* A node's health and the breaker, as callers see them. */
#include <string.h>

#include <lattice/hostlist.h>

#include "base/memory.h"
#include "core/control/healing.h"
#include "core/message/health_event.h"
#include "core/message/json.h"
#include "core/state/view.h"

enum {
    MOST_IN_BRIEF = 2
};

static char *take_text(struct lattice__arena *arena, struct lattice__buffer *text)
{
    arena->failed |= text->failed;
    char *copy = lattice__arena_strdup(arena, text->data ? text->data : "");
    lattice__buffer_clear(text);
    return copy ? copy : "";
}

char *lattice__event_in_brief(struct lattice__arena *arena, const PB(HealthEvent) *event)
{
    struct lattice__buffer text = { 0 };
    lattice__buffer_append_text(&text, event->check);
    for (size_t i = 0; i < LESSER(event->n_codes, MOST_IN_BRIEF); i++)
        lattice__buffer_format(&text, "%s%s", i ? "," : " ", event->codes[i]);
    for (size_t i = 0; i < LESSER(event->n_entities, MOST_IN_BRIEF); i++)
        lattice__buffer_format(&text, "%s%s %s", i ? ", " : " on ", event->entities[i]->type,
                               event->entities[i]->value);
    return take_text(arena, &text);
}

static int gravity_of(const lattice_health_fault *fault)
{
    return 2 * (fault->effect == LATTICE_FAULT_HOLDS) + (fault->effect != LATTICE_FAULT_WARNS);
}

char *lattice__faults_in_brief(lattice_health *engine, struct lattice__arena *arena,
                               const char *node)
{
    size_t count = 0, gravest = 0;
    int gravity = 0;
    const lattice_health_fault *fault;
    for (; (fault = lattice_health_get_fault(engine, node, count)); count++) {
        if (gravity_of(fault) > gravity) {
            gravity = gravity_of(fault);
            gravest = count;
        }
    }
    fault = lattice_health_get_fault(engine, node, gravest);
    const PB(HealthEvent) *event =
        fault ? lattice__health_event_to_message(arena, fault->event) : NULL;
    if (!event)
        return "";
    struct lattice__buffer text = { 0 };
    lattice__buffer_append_text(&text, lattice__event_in_brief(arena, event));
    if (fault->effect > LATTICE_FAULT_HOLDS)
        lattice__buffer_format(&text, " (%s)", lattice_health_effect_name(fault->effect));
    if (count > 1)
        lattice__buffer_format(&text, ", and %zu more", count - 1);
    return take_text(arena, &text);
}

/* NULL if nothing keeps its agent from watching it. */
static char *trouble_of(struct lattice__arena *arena, const PB(MonitorStatuses) *statuses)
{
    for (size_t i = 0; statuses && i < statuses->n_monitors; i++) {
        if (statuses->monitors[i]->condition == PB_ENUM(MONITOR_CONDITION, STUCK))
            return lattice__arena_format(arena, "its %.64s monitor is stuck",
                                         statuses->monitors[i]->name);
    }
    if (statuses && *statuses->outbox_failure)
        return "its agent cannot write events to disk";
    return statuses && statuses->dropped_events ? "its agent has dropped events" : NULL;
}

bool lattice__patient_is_well(const struct lattice__healing *healing,
                              const struct lattice__patient *patient)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    const lattice_health_standing *standing =
        lattice_health_get_standing(healing->engine, patient->name);
    return standing->stage == LATTICE_HEALTH_IN_SERVICE && !standing->fault_count &&
           !trouble_of(&arena, patient->monitors) && !arena.failed;
}

static PB(HealthFault) *fault_view(struct lattice__arena *arena, const lattice_health_fault *fault,
                                   bool shows_text)
{
    PB(HealthFault) view = PB_INIT(HEALTH_FAULT);
    view.id = fault->id;
    view.event = lattice__health_event_to_message(arena, fault->event);
    if (view.event && !shows_text) {
        view.event->message = "";
        view.event->n_metadata = 0;
    }
    view.count = fault->count;
    view.first_time_ms = fault->first_ms;
    view.last_time_ms = fault->last_ms;
    view.response = (PB(HealthResponse))fault->response;
    view.effect = (PB(HealthEffect))fault->effect;
    view.policy = (char *)fault->policy;
    view.remedy = lattice__text_field(fault->remedy);
    return lattice__message_copy(arena, &view);
}

static void add_monitors(struct lattice__arena *arena, const PB(MonitorStatuses) *statuses,
                         bool shows_text, PB(NodeHealth) *view)
{
    view->dropped_events = statuses->dropped_events;
    view->outbox_failure = statuses->outbox_failure;
    view->monitors = lattice__arena_calloc(arena, statuses->n_monitors, sizeof(void *));
    for (size_t i = 0; view->monitors && i < statuses->n_monitors; i++) {
        const PB(MonitorReport) *report = statuses->monitors[i];
        PB(HealthMonitor) monitor = PB_INIT(HEALTH_MONITOR);
        monitor.name = report->name;
        monitor.detail = shows_text ? report->detail : "";
        if (report->condition)
            monitor.condition = lattice__arena_strdup(
                arena, lattice__enum_name(PB_TYPE(monitor_condition), report->condition).text);
        view->monitors[view->n_monitors++] =
            lattice__arena_memdup(arena, &monitor, sizeof(monitor));
    }
}

static void add_repair(const struct lattice__healing *healing, struct lattice__arena *arena,
                       const struct lattice__patient *patient, bool shows_text,
                       PB(NodeHealth) *view)
{
    const char *remedies[LATTICE__MOST_NODE_REMEDIES];
    view->n_remedies = lattice__patient_remedies(healing, patient, remedies);
    view->remedies = lattice__arena_memdup(arena, remedies, view->n_remedies * sizeof(char *));
    const lattice_health_order *order = lattice_health_get_order(healing->engine, patient->name);
    if (!order)
        return;
    view->remedy = lattice__arena_strdup(arena, order->remedy);
    view->deadline_time_ms = order->deadline_ms == UINT64_MAX ? 0 : order->deadline_ms;
    if (patient->progress && shows_text)
        view->progress = patient->progress->message;
}

static void add_others(struct lattice__arena *arena, const struct lattice__node *node,
                       PB(NodeHealth) *view)
{
    size_t count;
    view->other_holds = lattice__node_holds(arena, node, &count);
    for (size_t i = 0; i < count; i++) {
        if (strcmp(view->other_holds[i]->owner, LATTICE__HEALTH_HOLD) != 0)
            view->other_holds[view->n_other_holds++] = view->other_holds[i];
    }
    view->allocations =
        lattice__arena_calloc(arena, lattice__count_items(&node->occupants), sizeof(uint64_t));
    LIST_FOR_EACH (occupant, &node->occupants, struct lattice__occupant, link) {
        if (view->allocations)
            view->allocations[view->n_allocations++] = occupant->is.job;
    }
}

PB(NodeHealth) lattice__health_view(const struct lattice__healing *healing,
                                    struct lattice__arena *arena,
                                    const struct lattice__patient *patient, bool shows_text)
{
    lattice_health *engine = healing->engine;
    const lattice_health_standing *standing = lattice_health_get_standing(engine, patient->name);
    PB(NodeHealth) view = PB_INIT(NODE_HEALTH);
    view.node = (char *)patient->name;
    view.state = lattice__node_state(patient->node);
    view.connected = lattice__liveness_is_connected(healing->liveness, patient->name);
    view.stage = (PB(RepairState))standing->stage;
    view.since_time_ms = standing->since_ms;
    view.needs_person = standing->needs_person;
    view.evict_time_ms = standing->evict_ms == UINT64_MAX ? 0 : standing->evict_ms;
    view.repair_count = standing->repair_count;
    bool has_reason = shows_text && *standing->reason;
    view.reason = lattice__arena_strdup(arena, standing->reason);
    view.advice = shows_text ? lattice__arena_strdup(arena, standing->advice) : "";
    size_t fault_count = standing->fault_count;

    view.faults = lattice__arena_calloc(arena, fault_count, sizeof(void *));
    for (size_t i = 0; view.faults && i < fault_count; i++)
        view.faults[view.n_faults++] =
            fault_view(arena, lattice_health_get_fault(engine, patient->name, i), shows_text);
    if (!has_reason)
        view.reason = fault_count ? lattice__faults_in_brief(engine, arena, patient->name)
                                  : lattice__text_field(trouble_of(arena, patient->monitors));
    add_repair(healing, arena, patient, shows_text, &view);
    add_others(arena, patient->node, &view);
    if (patient->monitors)
        add_monitors(arena, patient->monitors, shows_text, &view);
    return view;
}

static bool has_withheld_fault(lattice_health *engine, const char *node)
{
    const lattice_health_fault *fault;
    for (size_t i = 0; (fault = lattice_health_get_fault(engine, node, i)); i++) {
        if (fault->effect == LATTICE_FAULT_WITHHELD)
            return true;
    }
    return false;
}

static char *list_withheld(const struct lattice__healing *healing, struct lattice__arena *arena)
{
    const char **names = lattice__arena_calloc(arena, healing->patients.count, sizeof(*names));
    size_t count = 0;
    LIST_FOR_EACH (node, &healing->state->records->nodes, struct lattice__node, link) {
        if (names && has_withheld_fault(healing->engine, node->name))
            names[count++] = node->name;
    }
    OWNED(lattice_free) char *text = NULL;
    arena->failed |= !names || lattice_hostlist_compress(names, count, &text, NULL) != LATTICE_OK;
    return text ? lattice__arena_strdup(arena, text) : NULL;
}

PB(Breaker) lattice__breaker_view(const struct lattice__healing *healing,
                                  struct lattice__arena *arena)
{
    const lattice_health_breaker *breaker = lattice_health_get_breaker(healing->engine);
    PB(Breaker) view = PB_INIT(BREAKER);
    view.tripped = breaker->is_tripped;
    view.reason = lattice__arena_strdup(arena, breaker->reason);
    view.trip_time_ms = breaker->tripped_ms;
    view.reset_time_ms = breaker->reset_ms;
    view.held = breaker->held_count;
    view.most_held = breaker->most_held;
    view.most_in_window = breaker->most_in_window;
    view.withheld = breaker->withheld_count;
    const lattice_health_options *options = lattice_health_get_options(healing->engine);
    view.window_seconds = options->breaker_window_ms / 1000;
    view.dry_run = (options->flags & LATTICE_HEALTH_DRY_RUN) != 0;
    if (view.withheld)
        view.withheld_nodes = list_withheld(healing, arena);
    return view;
}
