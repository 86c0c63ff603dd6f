#include "core/control/conforming.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"

enum {
    MOST_PER_COMMAND = 1000,
    LEAST_SWEEP_GAP_MS = 100,
    LONGEST_FAILURE_BYTES = 256,
};

#define MALFORMED "its agent's report is malformed"
/* Clear of the health engine's ids, which follow the clock. */
#define FIRST_ORDER_ID (UINT64_C(1) << 62)

static lattice_status admit(struct lattice__conforming *conforming,
                            const struct lattice__node *node, lattice_error *error)
{
    if (lattice__specimen_find(conforming, node->name))
        return LATTICE_OK;
    size_t name_size = strlen(node->name) + 1;
    struct lattice__specimen *specimen = lattice__map_reserve(&conforming->specimens, 1)
                                             ? lattice__calloc(1, sizeof(*specimen) + name_size)
                                             : NULL;
    if (!specimen)
        return lattice__fail_nomem(error);
    memcpy(specimen->name, node->name, name_size);
    specimen->node = node;
    lattice__text_format(specimen->hash, sizeof(specimen->hash), "%s",
                         lattice__node_fingerprint(node));
    lattice__drift_recall(conforming, specimen);
    lattice__map_put_name(&conforming->specimens, specimen->name, specimen);
    lattice__list_append(&conforming->unreviewed, &specimen->unreviewed_link);
    return LATTICE_OK;
}

static void specimen_free(struct lattice__specimen *specimen)
{
    lattice__list_remove(&specimen->unsaved_link);
    lattice__list_remove(&specimen->unreviewed_link);
    lattice__message_free(specimen->unsaved);
    lattice_free(specimen->failure);
    lattice_free(specimen);
}

lattice_status lattice__conforming_open(struct lattice__conforming *conforming,
                                        lattice_error *error)
{
    lattice__drift_recall_marks(conforming);
    LIST_FOR_EACH (node, &conforming->healing->state->records->nodes, struct lattice__node, link)
        TRY(admit(conforming, node, error));
    return LATTICE_OK;
}

void lattice__conforming_close(struct lattice__conforming *conforming)
{
    struct lattice__specimen *specimen;
    for (size_t cursor = 0; (specimen = lattice__map_next(&conforming->specimens, &cursor));)
        specimen_free(specimen);
    lattice__map_clear(&conforming->specimens);
    *conforming = (struct lattice__conforming){ 0 };
}

lattice_status lattice__conforming_on_event(struct lattice__conforming *conforming,
                                            const lattice_event *event, lattice_error *error)
{
    struct lattice__specimen *specimen;
    switch (event->kind) {
    case LATTICE_EVENT_NODE_DESCRIBED:
        return admit(conforming, lattice__state_node(conforming->healing->state, event->name),
                     error);
    case LATTICE_EVENT_NODE_REMOVED:
        if ((specimen = lattice__map_remove_name(&conforming->specimens, event->name)))
            specimen_free(specimen);
        break;
    case LATTICE_EVENT_NODE_CHANGED:
    case LATTICE_EVENT_CONFORMANCE_CHANGED:
        if ((specimen = lattice__specimen_find(conforming, event->name)))
            lattice__list_append(&conforming->unreviewed, &specimen->unreviewed_link);
        break;
    case LATTICE_EVENT_CONFIG_CHANGED:
        conforming->sweep_ms = 0;
        break;
    default:
        break;
    }
    return LATTICE_OK;
}

/* Takes `fingerprint`, which is NULL for staleness. */
static void change(struct lattice__conforming *conforming, struct lattice__specimen *specimen,
                   PB(StoredFingerprint) *fingerprint)
{
    lattice__message_free(specimen->unsaved);
    specimen->unsaved = fingerprint;
    lattice__text_format(specimen->hash, sizeof(specimen->hash), "%s",
                         fingerprint ? fingerprint->hash : "");
    lattice__list_append(&conforming->unsaved, &specimen->unsaved_link);
}

static bool has_right_size(const PB(NodeFingerprint) *report)
{
    return strlen(report->hash) == LATTICE__HASH_DIGITS &&
           report->n_components <= LATTICE__MOST_STORED_COMPONENTS;
}

static PB(StoredFingerprint) *clone_as_stored(const PB(NodeFingerprint) *report)
{
    PB(StoredComponent) components[LATTICE__MOST_STORED_COMPONENTS],
        *list[LATTICE__MOST_STORED_COMPONENTS];
    for (size_t i = 0; i < report->n_components; i++) {
        components[i] = (PB(StoredComponent))PB_INIT(STORED_COMPONENT);
        components[i].name = report->components[i]->key;
        components[i].value = report->components[i]->value;
        list[i] = &components[i];
    }
    PB(StoredFingerprint) stored = PB_INIT(STORED_FINGERPRINT);
    stored.hash = report->hash;
    stored.components = list;
    stored.n_components = report->n_components;
    return lattice__message_clone(&stored);
}

/* It is stale at once: the agent may have restarted on other software, and could not tell a later
 * leader how old the last good one is. */
static lattice_status note_failure(struct lattice__conforming *conforming,
                                   struct lattice__specimen *specimen, const char *failure,
                                   lattice_error *error)
{
    char text[LONGEST_FAILURE_BYTES];
    lattice__text_format(text, sizeof(text), "%s", failure);
    if (!specimen->failure)
        lattice__log(conforming->healing->log, LATTICE_LOG_WARNING,
                     "node %s has no fingerprint: %s", specimen->name, text);
    if (*specimen->hash)
        change(conforming, specimen, NULL);
    lattice_free(specimen->failure);
    specimen->failure = lattice__strdup(text);
    return specimen->failure ? LATTICE_OK : lattice__fail_nomem(error);
}

/* LATTICE__NO_DEADLINE if it is stale already. */
static uint64_t fresh_until_ms(const struct lattice__conforming *conforming,
                               const struct lattice__specimen *specimen)
{
    uint64_t window_ms = conforming->healing->state->records->config.conformance.stale_after_ms;
    if (!*specimen->hash)
        return LATTICE__NO_DEADLINE;
    if (specimen->computed_ms)
        return specimen->computed_ms + GREATER(window_ms, 2 * specimen->period_ms);
    /* A whole window from each leader's start would never end, if leaders changed often. */
    return GREATER(specimen->node->conformance.changed_ms + window_ms,
                   conforming->start_ms + LESSER(window_ms, LATTICE__FIRST_REPORT_MS));
}

static lattice_status take_fingerprint(struct lattice__conforming *conforming,
                                       struct lattice__specimen *specimen,
                                       const PB(NodeFingerprint) *report, uint64_t now_ms,
                                       lattice_error *error)
{
    specimen->computed_ms = report->age_ms < now_ms ? now_ms - report->age_ms : 1;
    specimen->period_ms = LESSER(report->period_ms, now_ms);
    lattice__list_append(&conforming->unreviewed, &specimen->unreviewed_link);
    if (!*report->hash)
        return note_failure(conforming, specimen, report->failure, error);
    if (strcmp(report->hash, specimen->hash) != 0) {
        if (!has_right_size(report))
            return note_failure(conforming, specimen, MALFORMED, error);
        OWNED(lattice__message_free) PB(StoredFingerprint) *fingerprint = clone_as_stored(report);
        if (!fingerprint)
            return lattice__fail_nomem(error);
        /* If the state refused it, the node would keep its last one as if that were fresh. */
        if (lattice__fingerprint_sort_and_check(fingerprint, NULL) != LATTICE_OK)
            return note_failure(conforming, specimen, MALFORMED, error);
        change(conforming, specimen, MOVE(fingerprint));
    }
    lattice_free(MOVE(specimen->failure));
    return LATTICE_OK;
}

lattice_status lattice__conforming_on_report(struct lattice__conforming *conforming,
                                             const char *node, const PB(HealingReport) *report,
                                             uint64_t now_ms, lattice_error *error)
{
    struct lattice__specimen *specimen = lattice__specimen_find(conforming, node);
    if (specimen && report->fingerprint)
        TRY(take_fingerprint(conforming, specimen, report->fingerprint, now_ms, error));
    for (size_t i = 0; specimen && specimen->order.id && i < report->n_results; i++) {
        const PB(HealingResult) *result = report->results[i];
        if (result->id != specimen->order.id || result->time_ms != specimen->order.time_ms ||
            result->outcome < PB_ENUM(HEALING_OUTCOME, SUCCEEDED))
            continue;
        /* Two clocks' rounding must not date the answer before the order. */
        if (result->outcome != PB_ENUM(HEALING_OUTCOME, UNAVAILABLE))
            specimen->computed_ms = GREATER(specimen->computed_ms, result->time_ms);
        specimen->order.id = 0;
        conforming->on_order(node, conforming->healing->proposer.userdata);
    }
    return LATTICE_OK;
}

bool lattice__conforming_refresh(struct lattice__conforming *conforming, const char *node,
                                 uint64_t now_ms)
{
    struct lattice__specimen *specimen = lattice__specimen_find(conforming, node);
    if (!specimen || !lattice__liveness_is_connected(conforming->healing->liveness, node))
        return false;
    specimen->order = (PB(HealingOrder))PB_INIT(HEALING_ORDER);
    specimen->order.id = FIRST_ORDER_ID + conforming->order_count++;
    specimen->order.time_ms = now_ms;
    specimen->order.kind = PB_ENUM(HEALING_KIND, FINGERPRINT);
    conforming->on_order(node, conforming->healing->proposer.userdata);
    return true;
}

PB(HealingOrder) *lattice__conforming_order(const struct lattice__conforming *conforming,
                                            const char *node)
{
    struct lattice__specimen *specimen = lattice__specimen_find(conforming, node);
    return specimen && specimen->order.id ? &specimen->order : NULL;
}

static int by_hash(const void *first, const void *second)
{
    const struct lattice__specimen *a = *(void *const *)first, *b = *(void *const *)second;
    int order = strcmp(a->hash, b->hash);
    return order ? order : a->node->number < b->node->number ? -1 : 1;
}

/* Proposes the first of `specimens` and those after it that are alike. The components go along even
 * if the state has them now, since it drops them with their last node. */
static lattice_status save_alike(struct lattice__proposer proposer,
                                 struct lattice__specimen **specimens, size_t count, size_t *saved,
                                 lattice_error *error)
{
    char *names[MOST_PER_COMMAND];
    PB(FingerprintChange) alike = PB_INIT(FINGERPRINT_CHANGE), *changes = &alike;
    alike.nodes = names;
    alike.fingerprint = specimens[0]->unsaved;
    for (; alike.n_nodes < LESSER(count, MOST_PER_COMMAND) &&
           strcmp(specimens[alike.n_nodes]->hash, specimens[0]->hash) == 0;
         alike.n_nodes++)
        names[alike.n_nodes] = specimens[alike.n_nodes]->name;
    *saved += alike.n_nodes;
    PB(ConformanceUpdate) update = PB_INIT(CONFORMANCE_UPDATE);
    update.changes = &changes;
    update.n_changes = 1;
    return proposer.propose(&PB_COMMAND(UPDATE_CONFORMANCE, .update_conformance = &update),
                            proposer.userdata, error);
}

static lattice_status save(struct lattice__conforming *conforming, lattice_error *error)
{
    size_t count = lattice__count_items(&conforming->unsaved), taken = 0;
    if (!count)
        return LATTICE_OK;
    OWNED(lattice_free) struct lattice__specimen **sorted = lattice__calloc(count, sizeof(*sorted));
    if (!sorted)
        return lattice__fail_nomem(error);
    LIST_FOR_EACH (specimen, &conforming->unsaved, struct lattice__specimen, unsaved_link)
        sorted[taken++] = specimen;
    qsort(sorted, count, sizeof(*sorted), by_hash);
    for (size_t saved = 0; saved < count;)
        TRY(save_alike(conforming->healing->proposer, sorted + saved, count - saved, &saved,
                       error));
    LIST_FOR_EACH (specimen, &conforming->unsaved, struct lattice__specimen, unsaved_link) {
        lattice__list_remove(&specimen->unsaved_link);
        lattice__message_free(MOVE(specimen->unsaved));
    }
    return LATTICE_OK;
}

static void expire(struct lattice__conforming *conforming, struct lattice__specimen *specimen,
                   uint64_t now_ms)
{
    if (now_ms < fresh_until_ms(conforming, specimen))
        return;
    change(conforming, specimen, NULL);
    /* If it was only this clock that jumped, the answer ends the staleness. */
    if (!specimen->order.id)
        lattice__conforming_refresh(conforming, specimen->name, now_ms);
}

static void plan_sweep(struct lattice__conforming *conforming, uint64_t due_ms, uint64_t now_ms)
{
    if (due_ms > now_ms && due_ms < conforming->sweep_ms)
        conforming->sweep_ms = GREATER(due_ms, now_ms + LEAST_SWEEP_GAP_MS);
}

lattice_status lattice__conforming_step(struct lattice__conforming *conforming, uint64_t now_ms,
                                        lattice_error *error)
{
    const lattice_state *state = conforming->healing->state;
    if (now_ms >= conforming->sweep_ms) {
        conforming->sweep_ms = LATTICE__NO_DEADLINE;
        LIST_FOR_EACH (node, &state->records->nodes, struct lattice__node, link) {
            struct lattice__specimen *specimen = lattice__specimen_find(conforming, node->name);
            if (specimen)
                lattice__list_append(&conforming->unreviewed, &specimen->unreviewed_link);
        }
    }
    LIST_FOR_EACH (specimen, &conforming->unreviewed, struct lattice__specimen, unreviewed_link) {
        expire(conforming, specimen, now_ms);
        plan_sweep(conforming, fresh_until_ms(conforming, specimen), now_ms);
        plan_sweep(conforming, lattice__drift_due_ms(state, specimen->node), now_ms);
    }
    TRY(save(conforming, error));
    return lattice__drift_review(conforming, now_ms, error);
}

uint64_t lattice__conforming_get_deadline_ms(const struct lattice__conforming *conforming)
{
    return conforming->sweep_ms;
}
