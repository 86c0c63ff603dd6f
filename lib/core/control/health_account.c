/* A node's health in words: what happened, what is being done, and what to do. */
#include <inttypes.h>
#include <string.h>

#include "base/span.h"
#include "base/text.h"
#include "core/control/healing.h"
#include "core/health/event.h"
#include "core/message/json.h"

enum {
    MOST_TOLD = 12,
    SHORTEST_SPAN_MS = 1000,
};

struct telling {
    struct lattice__arena *arena;
    struct lattice__buffer text;
    const PB(NodeHealth) *view;
    uint64_t now_ms;
    bool is_for_operator;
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

static struct lattice__span ago(const struct telling *telling, uint64_t time_ms)
{
    struct lattice__span span = { "just now" };
    uint64_t age_ms = telling->now_ms - LESSER(time_ms, telling->now_ms);
    if (age_ms >= SHORTEST_SPAN_MS)
        lattice__text_format(span.text, sizeof(span.text), "%s ago", lattice__span(age_ms).text);
    return span;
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

static bool is_remedy(const char *name)
{
    return *name && strcmp(name, "none") != 0 && strcmp(name, "person") != 0;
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
        SAY(telling, "It was %s%s %s", is_held(view) ? "also " : "",
            hold->kind == PB_ENUM(HOLD_KIND, DRAIN) ? "drained" : "disabled",
            ago(telling, hold->time_ms).text);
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
    SAY(telling, "  Fault %" PRIu64 ", %s: %s\n", fault->id,
        ago(telling, fault->first_time_ms).text, lattice__event_in_brief(telling->arena, event));
    if (*event->message)
        SAY(telling, "    %s\n", event->message);
    if (strcmp(event->agent, LATTICE__MANUAL_AGENT) == 0)
        SAY(telling, "    Reported by hand");
    else
        SAY(telling, "    Reported by %s", *event->agent ? event->agent : "a monitor with no name");
    if (fault->count > 1)
        SAY(telling, " %" PRIu64 " times, the last %s", fault->count,
            ago(telling, fault->last_time_ms).text);
    if (event->action)
        SAY(telling, "; it recommends %s",
            *event->custom_action ? event->custom_action
                                  : lattice_health_action_name(event->action));
    SAY(telling, ".\n    %s", effects[fault->effect < ARRAY_LENGTH(effects) ? fault->effect : 0]);
    quote(telling, ", by the policy ", fault->policy);
    if (fault->effect != PB_ENUM(HEALTH_EFFECT, WARNS) && is_remedy(fault->remedy))
        quote(telling, ". Its remedy is ", fault->remedy);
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
        SAY(telling, "%s%" PRIu64,
            i                         ? ", "
            : view->n_allocations > 1 ? ", and still has jobs "
                                      : ", and still has job ",
            view->allocations[i]);
    if (!view->evict_time_ms)
        SAY(telling, ". What runs there may finish");
    else if (view->evict_time_ms > telling->now_ms)
        SAY(telling, ". What still runs there in %s is stopped",
            until(telling, view->evict_time_ms).text);
    else
        SAY(telling, ". Its grace period is over, and what runs there is being stopped");
}

/* A remedy, or the verification after one. */
static bool has_work_due(const PB(NodeHealth) *view)
{
    bool has_remedy = false;
    for (size_t i = 0; i < view->n_faults; i++)
        has_remedy |= view->faults[i]->effect == PB_ENUM(HEALTH_EFFECT, HOLDS) &&
                      is_remedy(view->faults[i]->remedy);
    return has_remedy || !has_effect(view, PB_ENUM(HEALTH_EFFECT, HOLDS));
}

static void tell_waiting(struct telling *telling)
{
    const PB(NodeHealth) *view = telling->view;
    const char *awaited = view->needs_person    ? "a person"
                          : !has_work_due(view) ? "its fault to end"
                          : is_attended(view)   ? "the operator's hold to end"
                                                : "its repair to be allowed";
    if (telling->now_ms < view->since_time_ms + SHORTEST_SPAN_MS)
        SAY(telling, "Nothing: it waits for %s", awaited);
    else
        SAY(telling, "Nothing: it has waited %s for %s",
            lattice__span(telling->now_ms - view->since_time_ms).text, awaited);
}

static void tell_stage(struct telling *telling)
{
    const PB(NodeHealth) *view = telling->view;
    struct lattice__span when = ago(telling, view->since_time_ms);
    SAY(telling, "\nWhat is being done\n  ");
    if (view->stage == PB_ENUM(REPAIR_STATE, DRAINING))
        tell_draining(telling);
    else if (view->stage == PB_ENUM(REPAIR_STATE, WAITING))
        tell_waiting(telling);
    else if (view->stage == PB_ENUM(REPAIR_STATE, QUEUED))
        SAY(telling, "Its repair was queued behind others %s", when.text);
    else if (view->stage == PB_ENUM(REPAIR_STATE, REMEDIATING))
        SAY(telling, "The remedy %s%swas ordered %s", view->remedy, *view->remedy ? " " : "",
            when.text);
    else if (view->stage == PB_ENUM(REPAIR_STATE, BOOTING))
        SAY(telling, "The wait for it to come back began %s", when.text);
    else
        SAY(telling, "Its checks and probes were ordered %s, and it returns if they pass",
            when.text);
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

static void suggest(struct telling *telling, const char *purpose, const char *verb,
                    const char *options)
{
    SAY(telling, "  %-35slattice health %s %s%s\n", purpose, verb, telling->view->node, options);
}

/* No monitor will end a fault that was reported by hand. A name that a shell would not take as it
 * is gets no command. */
static void suggest_ending(struct telling *telling)
{
    const PB(NodeHealth) *view = telling->view;
    for (size_t i = 0; i < view->n_faults; i++) {
        const PB(HealthEvent) *event = view->faults[i]->event;
        if (strcmp(event->agent, LATTICE__MANUAL_AGENT) != 0 ||
            lattice__name_check("check", event->check, NULL) != LATTICE_OK)
            continue;
        char options[LATTICE__LONGEST_EVENT_NAME + 32];
        lattice__text_format(options, sizeof(options), " --check %s --healthy", event->check);
        suggest(telling, "To say that it has been mended:", "report --node", options);
        return;
    }
}

static void tell_advice(struct telling *telling)
{
    const PB(NodeHealth) *view = telling->view;
    bool was_spared = has_effect(view, PB_ENUM(HEALTH_EFFECT, WITHHELD)) ||
                      has_effect(view, PB_ENUM(HEALTH_EFFECT, DRY_RUN)) ||
                      has_effect(view, PB_ENUM(HEALTH_EFFECT, OPTED_OUT));
    bool is_waiting = view->stage == PB_ENUM(REPAIR_STATE, WAITING);
    if (!is_held(view) && !view->n_faults)
        return;
    if (!telling->is_for_operator) {
        SAY(telling, "\nAn operator sees more here, and can act on it.\n");
        return;
    }
    SAY(telling, "\nWhat to do\n");
    if (is_waiting) {
        quote(telling,
              view->needs_person ? "  It needs a person: " : "  Nothing yet: ", view->advice);
        SAY(telling, "%s\n", lattice__text_ends_with(view->advice, ".") ? "" : ".");
    } else if (!was_spared) {
        SAY(telling, "  Nothing%s.\n", is_held(view) ? " yet" : ": it takes jobs as usual");
    }
    if (!is_waiting && is_held(view) && is_attended(view))
        SAY(telling, "  No remedy runs while an operator holds the node.\n");
    if (has_effect(view, PB_ENUM(HEALTH_EFFECT, WITHHELD)))
        SAY(telling, "  To see what tripped the breaker:   lattice health breaker\n");
    if (was_spared)
        suggest(telling, "To hold and repair it after all:", "enforce", "");
    else if (!is_held(view))
        suggest(telling, "To hold it for fault N after all:", "enforce", " --fault N");
    suggest_ending(telling);
    if (is_waiting)
        suggest(telling, "To repair or verify it afresh:", "retry", "");
    suggest(telling, "To clear its faults, unchecked:", "ack", "");
}

static const char *blindness_of(const PB(HealthMonitor) *monitor)
{
    static const char *const phrases[][2] = {
        { "stuck", "is stuck" },
        { "skipped", "cannot look" },
        { "absent", "is skipped" },
    };
    for (size_t i = 0; i < ARRAY_LENGTH(phrases); i++) {
        if (strcmp(monitor->condition, phrases[i][0]) == 0)
            return phrases[i][1];
    }
    return strcmp(monitor->condition, "watching") == 0 && *monitor->detail ? "sees only a part"
                                                                           : NULL;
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
        SAY(telling, "\nIts agent is not watching it");
        if (strcmp(view->monitors[0]->condition, "off") == 0)
            quote(telling, ": ", view->monitors[0]->detail);
    }
    if (view->n_monitors)
        SAY(telling, ".\n");
    for (size_t i = 0; i < view->n_monitors; i++) {
        const PB(HealthMonitor) *monitor = view->monitors[i];
        const char *blindness = blindness_of(monitor);
        if (!blindness)
            continue;
        quote(telling, "  The ", monitor->name);
        SAY(telling, " check %s", blindness);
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
                              bool is_for_operator, uint64_t now_ms)
{
    if (arena->failed)
        return NULL;
    struct telling telling = { arena, .view = view, .now_ms = now_ms,
                               .is_for_operator = is_for_operator };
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
