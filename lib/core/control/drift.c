/* What is done about a node that has drifted: its alert is raised, and it is held.
 *
 * Drifts fall due in the order that they began. So one replicated time for each measure, its mark,
 * tells a new leader which of them have had it. */
#include <string.h>

#include "base/error.h"
#include "base/span.h"
#include "base/text.h"
#include "core/control/conforming.h"

#define OVERDUE_ACTION "NodeDriftOverdue"
#define HOLD_ACTION "NodeDriftHold"
#define MENDED_ACTION "NodeDriftMended"
#define RETURN_ACTION "NodeDriftReturn"
/* The start of a hold's reason, by which it is known to be one that stays. */
#define OVERDUE_REASON "drifted for over "

enum {
    LONGEST_REASON_BYTES = 1000 /* Within the limit of a hold's. */
};

const char *const lattice__conformance_actions[] = {
    "FingerprintSeen",
    "FingerprintReported",
    "FingerprintChanged",
    "FingerprintStale",
    "NodeDrifted",
    "NodeDriftEnded",
    OVERDUE_ACTION,
    HOLD_ACTION,
    MENDED_ACTION,
    RETURN_ACTION,
    NULL,
};

static const char *const mark_names[LATTICE__DRIFT_MEASURES] = {
    [LATTICE__DRAIN_AT_ONCE] = "conformance.drained",
    [LATTICE__ESCALATE] = "conformance.overdue",
};

void lattice__drift_recall_marks(struct lattice__conforming *conforming)
{
    for (size_t i = 0; i < LATTICE__DRIFT_MEASURES; i++) {
        const PB(StoredCursor) *mark =
            lattice__state_cursor(conforming->healing->state, mark_names[i]);
        conforming->marks_ms[i] = mark ? mark->position : 0;
    }
}

void lattice__drift_recall(const struct lattice__conforming *conforming,
                           struct lattice__specimen *specimen)
{
    uint64_t since_ms = specimen->node->conformance.drifted_since_ms;
    for (size_t i = 0; i < LATTICE__DRIFT_MEASURES; i++)
        specimen->measured_ms[i] = since_ms <= conforming->marks_ms[i] ? since_ms : 0;
    /* The last leader may have committed only one of a hold and the breaker's grant. */
    specimen->was_held = !lattice__node_hold_of(specimen->node, LATTICE__DRIFT_HOLD);
}

uint64_t lattice__drift_due_ms(const lattice_state *state, const struct lattice__node *node)
{
    uint64_t timeout_ms = state->records->config.conformance.drift_timeout_ms,
             since_ms = node->conformance.drifted_since_ms;
    return timeout_ms && since_ms ? since_ms + timeout_ms : LATTICE__NO_DEADLINE;
}

bool lattice__node_is_out_for_drift(const struct lattice__node *node)
{
    const PB(Hold) *hold = lattice__node_hold_of(node, LATTICE__DRIFT_HOLD);
    return hold && lattice__text_starts_with(hold->reason, OVERDUE_REASON);
}

/* Lifts the hold if `reason` is NULL. A command for several nodes would fail with one's removal. */
static lattice_status propose_hold(const struct lattice__healing *healing, char *node, char *reason,
                                   lattice_error *error)
{
    PB(Hold) hold = PB_INIT(HOLD);
    hold.owner = LATTICE__DRIFT_HOLD;
    hold.kind = PB_ENUM(HOLD_KIND, DRAIN);
    hold.reason = lattice__text_field(reason);
    PB(HoldChange) change = PB_INIT(HOLD_CHANGE);
    change.nodes = &node;
    change.n_nodes = 1;
    change.hold = &hold;
    PB(Command) command = reason ? PB_COMMAND(ADD_HOLD, .add_hold = &change)
                                 : PB_COMMAND(LIFT_HOLD, .lift_hold = &change);
    return healing->proposer.propose(&command, healing->proposer.userdata, error);
}

static lattice_status propose_entry(const struct lattice__healing *healing, char *node,
                                    char *action, char *text, lattice_error *error)
{
    char key[sizeof("drift/") + LATTICE__LONGEST_NAME];
    PB(HealthEntry) entry = PB_INIT(HEALTH_ENTRY), *entries = &entry;
    entry.action = action;
    entry.node = node;
    entry.text = text;
    entry.user = "conformance";
    if (strcmp(action, OVERDUE_ACTION) == 0) {
        /* That of the state's own entries, so it raises their alert, and ends with it. */
        lattice__text_format(key, sizeof(key), "drift/%s", node);
        entry.key = key;
        entry.severity = (char *)lattice_health_severity_name(LATTICE_HEALTH_CRITICAL);
    } else if (strcmp(action, MENDED_ACTION) == 0) {
        entry.severity = (char *)lattice_health_severity_name(LATTICE_HEALTH_WARNING);
    }
    lattice__log(healing->log, *entry.severity ? LATTICE_LOG_WARNING : LATTICE_LOG_INFO, "%s: %s",
                 node, text);
    PB(HealthUpdate) update = PB_INIT(HEALTH_UPDATE);
    update.entries = &entries;
    update.n_entries = 1;
    return healing->proposer.propose(&PB_COMMAND(UPDATE_HEALTH, .update_health = &update),
                                     healing->proposer.userdata, error);
}

static lattice_status take_measure(struct lattice__healing *healing,
                                   struct lattice__specimen *specimen,
                                   enum lattice__drift_measure measure, uint64_t now_ms,
                                   lattice_error *error)
{
    const struct lattice__node *node = specimen->node;
    const struct lattice__config *config = &healing->state->records->config;
    const struct lattice__baseline *baseline = lattice__node_baseline(healing->state, node);
    if (!baseline) /* The state lacked the memory to end the drift, and is about to. */
        return LATTICE_OK;
    bool is_overdue = measure == LATTICE__ESCALATE;
    OWNED(lattice__buffer_clear) struct lattice__buffer differences = { 0 };
    lattice__differences_describe(baseline->fingerprint->is, node->conformance.fingerprint->is,
                                  &differences);
    if (differences.failed)
        return lattice__fail_nomem(error);
    char reason[LONGEST_REASON_BYTES], text[2 * LONGEST_REASON_BYTES];
    lattice__text_format(reason, sizeof(reason), "%s%s: %s",
                         is_overdue ? OVERDUE_REASON : "drifted",
                         is_overdue ? lattice__span(config->conformance.drift_timeout_ms).text : "",
                         differences.data);

    const char *refusal =
        config->health.is_dry_run
            ? "health.dry_run is set"
            : lattice__healing_ask_breaker(healing, node->name, LATTICE_HEALTH_OWNER_DRIFT, now_ms);
    lattice__text_format(text, sizeof(text), "%s. It is %s%s", reason,
                         refusal      ? "not held, since "
                         : is_overdue ? "held until an admin returns it"
                                      : "held until it conforms",
                         lattice__text_field(refusal));
    specimen->measured_ms[measure] = node->conformance.drifted_since_ms;
    if (!refusal) {
        specimen->is_lifting = false;
        TRY(propose_hold(healing, specimen->name, reason, error));
    }
    return propose_entry(healing, specimen->name, is_overdue ? OVERDUE_ACTION : HOLD_ACTION, text,
                         error);
}

/* A grant that is not committed yet has no hold, so it is released only on a change. */
static void tell_breaker(struct lattice__healing *healing, struct lattice__specimen *specimen,
                         uint64_t now_ms)
{
    bool is_held = lattice__node_hold_of(specimen->node, LATTICE__DRIFT_HOLD) != NULL;
    if (is_held == specimen->was_held)
        return;
    specimen->was_held = is_held;
    specimen->is_lifting = false;
    if (is_held)
        lattice__healing_ask_breaker(healing, specimen->name, LATTICE_HEALTH_OWNER_DRIFT, now_ms);
    else
        lattice_health_release_hold(healing->engine, specimen->name, LATTICE_HEALTH_OWNER_DRIFT);
}

/* Its alert ends with its drift, and its hold does not. */
static lattice_status tell_of_waiting(const struct lattice__healing *healing,
                                      struct lattice__specimen *specimen, lattice_error *error)
{
    if (!specimen->measured_ms[LATTICE__ESCALATE])
        return LATTICE_OK;
    specimen->measured_ms[LATTICE__ESCALATE] = 0;
    return propose_entry(healing, specimen->name, MENDED_ACTION,
                         "its drift has ended, and it is held until an admin returns it", error);
}

static lattice_status review(struct lattice__healing *healing, struct lattice__specimen *specimen,
                             uint64_t now_ms, lattice_error *error)
{
    const struct lattice__node *node = specimen->node;
    uint64_t since_ms = node->conformance.drifted_since_ms, *measured_ms = specimen->measured_ms;
    bool drains = healing->state->records->config.conformance.drains_drifted;
    tell_breaker(healing, specimen, now_ms);
    if (!drains)
        measured_ms[LATTICE__DRAIN_AT_ONCE] = 0;
    if (since_ms && measured_ms[LATTICE__ESCALATE] == since_ms)
        return LATTICE_OK;
    if (now_ms >= lattice__drift_due_ms(healing->state, node))
        return take_measure(healing, specimen, LATTICE__ESCALATE, now_ms, error);
    if (lattice__node_is_out_for_drift(node))
        return since_ms ? LATTICE_OK : tell_of_waiting(healing, specimen, error);
    if (since_ms && drains)
        return measured_ms[LATTICE__DRAIN_AT_ONCE] == since_ms
                   ? LATTICE_OK
                   : take_measure(healing, specimen, LATTICE__DRAIN_AT_ONCE, now_ms, error);
    if (!specimen->was_held || specimen->is_lifting)
        return LATTICE_OK;
    specimen->is_lifting = true;
    TRY(propose_hold(healing, specimen->name, NULL, error));
    return propose_entry(healing, specimen->name, RETURN_ACTION,
                         since_ms ? "its hold is lifted, since conformance.drain_drifted is off"
                                  : "its hold is lifted, since its drift has ended",
                         error);
}

/* The marks go last, so a leader that fails in between has a measure repeated, and never lost. */
lattice_status lattice__drift_review(struct lattice__conforming *conforming, uint64_t now_ms,
                                     lattice_error *error)
{
    struct lattice__healing *healing = conforming->healing;
    uint64_t marks_ms[LATTICE__DRIFT_MEASURES];
    memcpy(marks_ms, conforming->marks_ms, sizeof(marks_ms));
    if (!healing->state->records->config.conformance.drains_drifted)
        marks_ms[LATTICE__DRAIN_AT_ONCE] = 0;
    LIST_FOR_EACH (specimen, &conforming->unreviewed, struct lattice__specimen, unreviewed_link) {
        lattice__list_remove(&specimen->unreviewed_link);
        TRY(review(healing, specimen, now_ms, error));
        for (size_t i = 0; i < LATTICE__DRIFT_MEASURES; i++)
            marks_ms[i] = GREATER(marks_ms[i], specimen->measured_ms[i]);
    }
    for (size_t i = 0; i < LATTICE__DRIFT_MEASURES; i++) {
        if (marks_ms[i] == conforming->marks_ms[i])
            continue;
        PB(StoredCursor) mark = PB_INIT(STORED_CURSOR);
        mark.name = (char *)mark_names[i];
        mark.position = conforming->marks_ms[i] = marks_ms[i];
        TRY(healing->proposer.propose(&PB_COMMAND(SET_CURSOR, .set_cursor = &mark),
                                      healing->proposer.userdata, error));
    }
    return LATTICE_OK;
}
