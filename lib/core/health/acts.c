/* What operators do to a node. */
#include <inttypes.h>

#include "base/text.h"
#include "core/health/model.h"

static bool is_chosen(const struct fault *fault, uint64_t id)
{
    return !id || fault->id == id;
}

static bool is_enforceable(const struct fault *fault, uint64_t id)
{
    return is_chosen(fault, id) && fault->effect != LATTICE_FAULT_HOLDS &&
           (id || fault->effect != LATTICE_FAULT_WARNS);
}

static lattice_status check_act(const struct node *node, lattice_health_act_kind kind, uint64_t id,
                                lattice_error *error)
{
    const struct dossier *dossier = node->dossier;
    bool has_chosen = false, has_enforceable = false;
    FOR_EACH_FAULT (fault, dossier) {
        has_chosen |= is_chosen(fault, id);
        has_enforceable |= is_enforceable(fault, id);
    }
    if (kind < LATTICE_HEALTH_ACKNOWLEDGE || kind > LATTICE_HEALTH_ENFORCE)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give a lattice_health_act_kind.",
                             "there is no act %d", (int)kind);
    if (id && !has_chosen)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "It may have been cleared already.",
                             "node %s has no fault %" PRIu64, node->name, id);
    if (kind == LATTICE_HEALTH_ACKNOWLEDGE && !has_chosen && !is_held(node))
        return lattice__fail(error, LATTICE_ERR_STATE, "There is nothing to acknowledge.",
                             "node %s has no fault", node->name);
    if (kind == LATTICE_HEALTH_RETRY && dossier->stage != LATTICE_HEALTH_WAITING)
        return lattice__fail(error, LATTICE_ERR_STATE, "Only a node that waits can be retried.",
                             "node %s is %s", node->name,
                             lattice_health_stage_name(dossier->stage));
    if (kind == LATTICE_HEALTH_ENFORCE && !has_enforceable)
        return lattice__fail(error, LATTICE_ERR_STATE, "To hold it for a warning, name that fault.",
                             "node %s has no fault whose hold was withheld", node->name);
    return LATTICE_OK;
}

static void acknowledge(lattice_health *health, struct node *node, uint64_t id, const char *user)
{
    struct dossier *dossier = node->dossier;
    char why[LINE_BYTES];
    lattice__text_format(why, sizeof(why), "%.80s acknowledged it", user);
    bool was_holding = false;
    for (uint32_t i = dossier->fault_count; i-- > 0;) {
        struct fault *fault = &dossier->faults[i];
        if (!is_chosen(fault, id))
            continue;
        was_holding |= fault->effect == LATTICE_FAULT_HOLDS;
        lattice__analyzer_dismiss(health->analyzer, &fault->report->event);
        fault->tried = STRENGTH_NONE;
        lattice__fault_close(health, node, i, why);
    }
    if (!id)
        lattice__analyzer_forget(health->analyzer, node->name);
    if (!id || was_holding)
        node->streak.count = 0;
    if (id && (!was_holding || lattice__faults_with(dossier, LATTICE_FAULT_HOLDS)))
        return;
    /* A remedy under way cannot be called back, and jobs must not be there when it strikes. */
    bool is_under_way = is_repairing(node) && dossier->phase && dossier->phase != PHASE_VERIFY;
    dossier->has_overflowed &= id != 0;
    if (!is_under_way) {
        lattice__order_abandon(dossier);
        dossier->owes_check = false;
    }
}

static void retry(lattice_health *health, struct node *node)
{
    struct dossier *dossier = node->dossier;
    lattice__order_abandon(dossier);
    dossier->repair_count = 0;
    dossier->has_overflowed = false;
    dossier->owes_check = true;
    FOR_EACH_FAULT (fault, dossier)
        fault->floor = fault->tried = STRENGTH_NONE;
    if (lattice__health_plan(node).is_configured)
        return;
    dossier->remedied_ms = health->now_ms;
    FOR_EACH_FAULT (fault, dossier) {
        if (fault->effect == LATTICE_FAULT_HOLDS)
            fault->tried = STRENGTH_PERSON;
    }
}

static void enforce(lattice_health *health, struct node *node, uint64_t id)
{
    lattice__breaker_count(health, node, OWNER_HEALTH);
    FOR_EACH_FAULT (fault, node->dossier) {
        if (!is_enforceable(fault, id))
            continue;
        fault->effect = LATTICE_FAULT_HOLDS;
        fault->evict_ms = later_by(health->now_ms, fault->report->grace_ms);
    }
}

lattice_status lattice_health_act(lattice_health *health, const char *name,
                                  lattice_health_act_kind kind, uint64_t fault, const char *user,
                                  const char *note, uint64_t now_ms, lattice_error *error)
{
    static const char *const deeds[] = {
        [LATTICE_HEALTH_ACKNOWLEDGE] = "acknowledged",
        [LATTICE_HEALTH_RETRY] = "asked for another try at",
        [LATTICE_HEALTH_ENFORCE] = "had the node held for",
    };
    struct node *node;
    TRY(lattice__health_find(health, name, &node, error));
    TRY(lattice__health_prepare(health, node, error));
    TRY(check_act(node, kind, fault, error));
    advance_to(health, now_ms);
    char object[32] = "its faults";
    if (fault)
        lattice__text_format(object, sizeof(object), "fault %" PRIu64, fault);
    lattice__health_tell(health, (struct news){ LATTICE_HEALTH_ON_REPAIR, .node = node },
                         "%.80s %s %s%s%s", user, deeds[kind], object, note && *note ? ": " : "",
                         note ? note : "");
    if (kind == LATTICE_HEALTH_ACKNOWLEDGE)
        acknowledge(health, node, fault, user);
    else if (kind == LATTICE_HEALTH_RETRY)
        retry(health, node);
    else
        enforce(health, node, fault);
    lattice__health_touch(health, node);
    lattice__health_wake(health, node);
    return LATTICE_OK;
}
