/* A node's health in words: what happened, what is being done, and what to do. */
#include <inttypes.h>
#include <string.h>

#include "base/span.h"
#include "base/text.h"
#include "core/control/healing.h"
#include "core/message/json.h"

enum {
    MOST_TOLD = 12
};

struct telling {
    struct lattice__arena *arena;
    struct lattice__buffer text;
    const PB(NodeHealth) *view;
    uint64_t now_ms;
};

#define SAY(telling, ...) lattice__buffer_format(&(telling)->text, __VA_ARGS__)

/* What a node or a person wrote must not start a line of its own. */
static void quote(struct telling *telling, const char *lead, const char *text)
{
    char line[2048];
    lattice__text_format(line, sizeof(line), "%s", text);
    if (*line)
        SAY(telling, "%s%s", lead, line);
}

static struct lattice__span since(const struct telling *telling, uint64_t time_ms)
{
    return lattice__span(telling->now_ms - LESSER(time_ms, telling->now_ms));
}

static struct lattice__span until(const struct telling *telling, uint64_t time_ms)
{
    return lattice__span(time_ms - LESSER(time_ms, telling->now_ms));
}

static bool has_effect(const PB(NodeHealth) *view, PB(HealthEffect) effect)
{
    for (size_t i = 0; i < view->n_faults; i++) {
        if (view->faults[i]->effect == effect)
            return true;
    }
    return false;
}

static bool is_held(const PB(NodeHealth) *view)
{
    return view->stage != PB_ENUM(REPAIR_STATE, IN_SERVICE);
}

static bool is_attended(const PB(NodeHealth) *view)
{
    for (size_t i = 0; i < view->n_other_holds; i++) {
        if (strcmp(view->other_holds[i]->owner, LATTICE__OPERATOR_HOLD) == 0)
            return true;
    }
    return false;
}

static void tell_state(struct telling *telling)
{
    const PB(NodeHealth) *view = telling->view;
    SAY(telling, "Node %s is %s", view->node,
        lattice__enum_name(PB_TYPE(node_state), view->state).text);
    if (is_held(view))
        SAY(telling, ", and held for its health.\n");
    else if (view->n_faults)
        SAY(telling, ". It has %zu fault%s, and health does not hold it.\n", view->n_faults,
            view->n_faults == 1 ? "" : "s");
    else
        SAY(telling, ", and has no known fault.\n");
    for (size_t i = 0; i < view->n_other_holds; i++) {
        const PB(Hold) *hold = view->other_holds[i];
        SAY(telling, "It was %s%s %s ago", is_held(view) ? "also " : "",
            hold->kind == PB_ENUM(HOLD_KIND, DRAIN) ? "drained" : "disabled",
            since(telling, hold->time_ms).text);
        quote(telling, " by ", *hold->user ? hold->user : hold->owner);
        quote(telling, ": ", hold->reason);
        SAY(telling, ". Health never lifts that.\n");
    }
    if (!view->connected)
        SAY(telling, "Its agent is not connected, so there may be events that have not arrived.\n");
}

static void tell_fault(struct telling *telling, const PB(HealthFault) *fault)
{
    static const char *const effects[] = {
        [PB_ENUM(HEALTH_EFFECT, UNSPECIFIED)] = "It is recorded",
        [PB_ENUM(HEALTH_EFFECT, WARNS)] = "It is only a warning",
        [PB_ENUM(HEALTH_EFFECT, HOLDS)] = "It holds the node",
        [PB_ENUM(HEALTH_EFFECT, WITHHELD)] = "The circuit breaker withheld its hold",
        [PB_ENUM(HEALTH_EFFECT, DRY_RUN)] = "It would hold the node, but for a dry run",
        [PB_ENUM(HEALTH_EFFECT, OPTED_OUT)] = "It would hold the node, but that is left to people",
    };
    const PB(HealthEvent) *event = fault->event;
    SAY(telling, "  Fault %" PRIu64 ", %s ago: %s\n", fault->id,
        since(telling, fault->first_time_ms).text, lattice__event_in_brief(telling->arena, event));
    if (*event->message)
        SAY(telling, "    %s\n", event->message);
    if (strcmp(event->agent, LATTICE__MANUAL_AGENT) == 0)
        SAY(telling, "    Reported by hand");
    else
        SAY(telling, "    Reported by %s", *event->agent ? event->agent : "a monitor with no name");
    if (fault->count > 1)
        SAY(telling, " %" PRIu64 " times, the last %s ago", fault->count,
            since(telling, fault->last_time_ms).text);
    if (event->action)
        SAY(telling, "; it recommends %s",
            *event->custom_action ? event->custom_action
                                  : lattice_health_action_name(event->action));
    SAY(telling, ".\n    %s", effects[fault->effect < ARRAY_LENGTH(effects) ? fault->effect : 0]);
    quote(telling, ", by the policy ", fault->policy);
    SAY(telling, ".\n");
}

static void tell_faults(struct telling *telling)
{
    const PB(NodeHealth) *view = telling->view;
    if (!view->n_faults && !(is_held(view) && *view->reason))
        return;
    SAY(telling, "\nWhat happened\n");
    if (!view->n_faults) {
        quote(telling, "  ", view->reason);
        SAY(telling, "\n");
    }
    size_t told = 0;
    for (int are_warnings = 0; are_warnings < 2; are_warnings++) {
        for (size_t i = 0; i < view->n_faults && told < MOST_TOLD; i++) {
            if ((view->faults[i]->effect == PB_ENUM(HEALTH_EFFECT, WARNS)) == are_warnings) {
                tell_fault(telling, view->faults[i]);
                told++;
            }
        }
    }
    if (told < view->n_faults)
        SAY(telling, "  And %zu more, which -o json lists.\n", view->n_faults - told);
}

static void tell_draining(struct telling *telling)
{
    const PB(NodeHealth) *view = telling->view;
    SAY(telling, "It gets no new job");
    for (size_t i = 0; i < LESSER(view->n_allocations, MOST_TOLD); i++)
        SAY(telling, "%s%" PRIu64, i ? ", " : ", and still has job ", view->allocations[i]);
    if (!view->evict_time_ms)
        SAY(telling, ". What runs there may finish");
    else if (view->evict_time_ms > telling->now_ms)
        SAY(telling, ". What still runs there in %s is stopped",
            until(telling, view->evict_time_ms).text);
    else
        SAY(telling, ". Its grace period is over, and what runs there is being stopped");
}

static void tell_stage(struct telling *telling)
{
    const PB(NodeHealth) *view = telling->view;
    struct lattice__span span = since(telling, view->since_time_ms);
    SAY(telling, "\nWhat is being done\n  ");
    if (view->stage == PB_ENUM(REPAIR_STATE, DRAINING))
        tell_draining(telling);
    else if (view->stage == PB_ENUM(REPAIR_STATE, WAITING))
        SAY(telling, "Nothing: it has waited %s for %s", span.text,
            view->needs_person  ? "a person"
            : is_attended(view) ? "the operator's hold to end"
                                : "its fault to end");
    else if (view->stage == PB_ENUM(REPAIR_STATE, QUEUED))
        SAY(telling, "Its repair has waited %s for its turn", span.text);
    else if (view->stage == PB_ENUM(REPAIR_STATE, REMEDIATING))
        SAY(telling, "The remedy %s%swas ordered %s ago", view->remedy, *view->remedy ? " " : "",
            span.text);
    else if (view->stage == PB_ENUM(REPAIR_STATE, BOOTING))
        SAY(telling, "It was told to reboot %s ago", span.text);
    else
        SAY(telling, "Its checks and probes were ordered %s ago; it returns if they pass",
            span.text);
    SAY(telling, ".\n");
    if (view->deadline_time_ms)
        SAY(telling, "  That counts as failed unless it ends within %s.\n",
            until(telling, view->deadline_time_ms).text);
    if (*view->progress) {
        quote(telling, "  Its agent says: ", view->progress);
        SAY(telling, "\n");
    }
    if (view->repair_count)
        SAY(telling, "  It has had %" PRIu64 " remed%s lately.\n", view->repair_count,
            view->repair_count == 1 ? "y" : "ies");
}

static void tell_advice(struct telling *telling)
{
    const PB(NodeHealth) *view = telling->view;
    const char *node = view->node;
    bool was_spared = has_effect(view, PB_ENUM(HEALTH_EFFECT, WITHHELD)) ||
                      has_effect(view, PB_ENUM(HEALTH_EFFECT, DRY_RUN)) ||
                      has_effect(view, PB_ENUM(HEALTH_EFFECT, OPTED_OUT));
    if (!is_held(view) && !was_spared)
        return;
    SAY(telling, "\nWhat to do\n");
    if (*view->advice) {
        quote(telling,
              view->needs_person ? "  It needs a person: " : "  Nothing yet: ", view->advice);
        SAY(telling, "%s\n", lattice__text_ends_with(view->advice, ".") ? "" : ".");
    } else if (is_held(view) && !view->needs_person) {
        SAY(telling, "  Nothing yet.\n");
    }
    if (is_held(view) && is_attended(view))
        SAY(telling, "  No remedy runs while an operator holds the node.\n");
    if (has_effect(view, PB_ENUM(HEALTH_EFFECT, WITHHELD)))
        SAY(telling, "  To see what tripped the breaker:   lattice health breaker\n");
    if (was_spared)
        SAY(telling, "  To hold and repair it after all:   lattice health enforce %s\n", node);
    if (view->stage == PB_ENUM(REPAIR_STATE, WAITING))
        SAY(telling, "  To repair or verify it afresh:     lattice health retry %s\n", node);
    SAY(telling, "  To clear its faults, unchecked:    lattice health ack %s\n", node);
}

static void tell_monitors(struct telling *telling)
{
    const PB(NodeHealth) *view = telling->view;
    size_t watching = 0;
    for (size_t i = 0; i < view->n_monitors; i++) {
        if (strcmp(view->monitors[i]->condition, "watching") == 0)
            quote(telling, watching++ ? ", " : "\nIts monitors: ", view->monitors[i]->name);
    }
    if (!watching && view->n_monitors) {
        SAY(telling, "\nNone of its agent's monitors is watching it");
        if (strcmp(view->monitors[0]->condition, "off") == 0)
            quote(telling, ": ", view->monitors[0]->detail);
    }
    if (view->n_monitors)
        SAY(telling, ".\n");
    for (size_t i = 0; i < view->n_monitors; i++) {
        const PB(HealthMonitor) *monitor = view->monitors[i];
        bool is_stuck = strcmp(monitor->condition, "stuck") == 0;
        if (!is_stuck && strcmp(monitor->condition, "skipped") != 0)
            continue;
        quote(telling, "The monitor ", monitor->name);
        SAY(telling, " %s", is_stuck ? "is stuck" : "cannot look");
        quote(telling, ": ", monitor->detail);
        SAY(telling, "\n");
    }
    if (view->dropped_events)
        SAY(telling, "Its agent had no room for %" PRIu64 " events.\n", view->dropped_events);
    if (*view->outbox_failure) {
        quote(telling, "Its agent cannot write events to disk: ", view->outbox_failure);
        SAY(telling, "\n");
    }
    for (size_t i = 0; i < view->n_remedies; i++)
        SAY(telling, "%s%s%s", i ? ", " : "Its remedies: ", view->remedies[i],
            i + 1 == view->n_remedies ? ".\n" : "");
}

char *lattice__health_account(struct lattice__arena *arena, const PB(NodeHealth) *view,
                              uint64_t now_ms)
{
    if (arena->failed)
        return NULL;
    struct telling telling = { arena, .view = view, .now_ms = now_ms };
    tell_state(&telling);
    tell_faults(&telling);
    if (is_held(view))
        tell_stage(&telling);
    tell_advice(&telling);
    tell_monitors(&telling);
    arena->failed |= telling.text.failed;
    char *text = arena->failed ? NULL : lattice__arena_strdup(arena, telling.text.data);
    lattice__buffer_clear(&telling.text);
    return text;
}
