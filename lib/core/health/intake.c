/* What an event does to its node's faults. */
#include <inttypes.h>

#include "core/health/model.h"

/* A time in the future would keep every healthy event from clearing the fault. */
static uint64_t time_of(const lattice_health *health, const struct report *report)
{
    return report->event.time_ms ? LESSER(report->event.time_ms, health->now_ms) : health->now_ms;
}

static void record(lattice_health *health, struct node *node, struct report *report,
                   const char *remark)
{
    if (lattice__health_may_tell(health, node, &node->records))
        lattice__health_tell(health,
                             (struct news){ LATTICE_HEALTH_ON_RECORD, .node = node, report },
                             "%s (%s)", lattice__health_summary(&report->event).text, remark);
}

static void rehearse(lattice_health *health, struct node *node, struct report *report,
                     const lattice_health_policy *policy)
{
    if (policy && lattice__health_may_tell(health, node, &node->records))
        lattice__health_tell(
            health, (struct news){ LATTICE_HEALTH_ON_DRY_RUN, .node = node, report },
            "policy %s would %s%s%s: %s", policy->name,
            lattice_health_response_name(policy->response), policy->remedy ? ", with remedy " : "",
            policy->remedy ? policy->remedy : "", lattice__health_summary(&report->event).text);
}

/* One that answers no fault is not recorded: monitors send many whenever they start. */
static void take_healthy(lattice_health *health, struct node *node, struct report *report)
{
    struct dossier *dossier = node->dossier;
    if (!dossier)
        return;
    size_t holding = lattice__faults_with(dossier, LATTICE_FAULT_HOLDS);
    for (uint32_t i = dossier->fault_count; i-- > 0;) {
        struct fault *fault = &dossier->faults[i];
        if (!lattice__fault_is_answered(fault, &report->event) ||
            time_of(health, report) < fault->reported_ms)
            continue;
        fault->reported_ms = time_of(health, report);
        lattice__fault_close(health, node, i, "its monitor reports health");
    }
    /* Somebody has mended what the remedy could not, so the node deserves another check. */
    if (holding && dossier->floor && !lattice__faults_with(dossier, LATTICE_FAULT_HOLDS))
        lattice__order_abandon(dossier);
}

static lattice_health_effect admit(lattice_health *health, struct node *node,
                                   const struct report *report)
{
    if (report->response < LATTICE_RESPONSE_HOLD)
        return LATTICE_FAULT_WARNS;
    if (lattice__health_is_opted_out(health, node))
        return LATTICE_FAULT_OPTED_OUT;
    if (is_dry_run(health))
        return LATTICE_FAULT_DRY_RUN;
    return lattice__breaker_admit(health, node, OWNER_HEALTH) ? LATTICE_FAULT_HOLDS
                                                              : LATTICE_FAULT_WITHHELD;
}

static bool is_graver(const struct report *new, const struct report *old)
{
    if (new->response != old->response)
        return new->response > old->response;
    return lattice__remedy_strength(new->remedy) > lattice__remedy_strength(old->remedy);
}

static uint64_t digits_of(uint64_t number)
{
    uint64_t digits = 1;
    for (; number >= 10; number /= 10)
        digits++;
    return digits;
}

static void count_copies(lattice_health *health, struct node *node, struct fault *fault,
                         const struct report *report)
{
    uint64_t before = fault->count;
    fault->count = later_by(before, report->event.count);
    fault->last_ms = health->now_ms;
    fault->reported_ms = GREATER(fault->reported_ms, time_of(health, report));
    if (digits_of(fault->count) == digits_of(before) ||
        !lattice__health_may_tell(health, node, &node->dossier->mild))
        return;
    lattice__health_touch(health, node);
    lattice__health_tell(health,
                         (struct news){ LATTICE_HEALTH_ON_REPEAT, .node = node, fault->report },
                         "%" PRIu64 " times so far: %s", fault->count,
                         lattice__health_summary(&fault->report->event).text);
}

static bool has_relapsed(const lattice_health *health, const struct dossier *dossier,
                         const struct fault *fault, const struct report *report)
{
    return fault->tried && report->response >= LATTICE_RESPONSE_HOLD &&
           dossier->phase != PHASE_REMEDY && dossier->phase != PHASE_BOOT &&
           time_of(health, report) >= dossier->remedied_ms;
}

static void repeat(lattice_health *health, struct node *node, struct fault *fault,
                   struct report *report)
{
    struct fault was = *fault;
    bool is_worse = is_graver(report, fault->report);
    count_copies(health, node, fault, report);
    if (has_relapsed(health, node->dossier, fault, report)) {
        fault->floor = fault->tried < STRENGTH_PERSON ? stronger_than(fault->tried) : fault->floor;
        fault->tried = STRENGTH_NONE;
    }
    if (is_worse) {
        lattice__report_release(fault->report);
        fault->report = report;
        report->references++;
        if (lattice__remedy_strength(report->remedy) > fault->tried)
            fault->tried = STRENGTH_NONE;
    }
    bool is_stale = fault->effect == LATTICE_FAULT_WITHHELD &&
                    time_of(health, report) < health->breaker.reset_ms;
    if (fault->effect != LATTICE_FAULT_HOLDS && report->response >= LATTICE_RESPONSE_HOLD &&
        !is_stale)
        fault->effect = admit(health, node, report);
    if (fault->effect == LATTICE_FAULT_HOLDS)
        fault->evict_ms = LESSER(fault->evict_ms, later_by(health->now_ms, report->grace_ms));

    bool is_news = is_worse || fault->effect != was.effect;
    if (is_news)
        lattice__fault_announce(health, node, fault);
    if (is_news || fault->tried != was.tried || fault->evict_ms != was.evict_ms) {
        lattice__health_touch(health, node);
        lattice__health_wake(health, node);
    }
}

static int rank_of(uint32_t effect)
{
    return effect == LATTICE_FAULT_WARNS ? 0 : effect == LATTICE_FAULT_HOLDS ? 2 : 1;
}

/* The mildest and stalest fault gives way, but never one that holds, and never to a milder one. */
static bool make_room(lattice_health *health, struct node *node, uint32_t effect)
{
    struct dossier *dossier = node->dossier;
    if (dossier->fault_count < MOST_FAULTS)
        return true;
    const struct fault *least = dossier->faults;
    FOR_EACH_FAULT (fault, dossier) {
        int difference = rank_of(fault->effect) - rank_of(least->effect);
        if (difference < 0 || (difference == 0 && fault->last_ms < least->last_ms))
            least = fault;
    }
    if (least->effect == LATTICE_FAULT_HOLDS || rank_of(least->effect) > rank_of(effect))
        return false;
    lattice__fault_close(health, node, (uint32_t)(least - dossier->faults),
                         "newer faults need its room");
    return true;
}

static void overflow(lattice_health *health, struct node *node, uint64_t evict_ms)
{
    struct dossier *dossier = node->dossier;
    if (dossier->has_overflowed && dossier->overflow_evict_ms <= evict_ms)
        return;
    dossier->has_overflowed = true;
    dossier->overflow_evict_ms = evict_ms;
    lattice__health_touch(health, node);
    lattice__health_wake(health, node);
}

static void open_fault(lattice_health *health, struct node *node, struct report *report,
                       uint64_t key, uint32_t tried)
{
    struct dossier *dossier = node->dossier;
    uint32_t effect = admit(health, node, report);
    uint64_t evict_ms =
        effect == LATTICE_FAULT_HOLDS ? later_by(health->now_ms, report->grace_ms) : NEVER;
    if (!make_room(health, node, effect)) {
        if (effect == LATTICE_FAULT_HOLDS)
            overflow(health, node, evict_ms);
        record(health, node, report, "the node has too many faults to keep this one");
        return;
    }
    struct fault *fault = &dossier->faults[dossier->fault_count++];
    *fault = (struct fault){
        .report = report,
        .id = ++dossier->last_fault_id,
        .key = key,
        .count = report->event.count,
        .first_ms = health->now_ms,
        .last_ms = health->now_ms,
        .reported_ms = time_of(health, report),
        .evict_ms = evict_ms,
        .effect = effect,
        .floor = tried && tried < STRENGTH_PERSON ? stronger_than(tried) : STRENGTH_NONE,
    };
    report->references++;
    lattice__fault_announce(health, node, fault);
    /* A flood of warnings is not worth a write for each. */
    if (fault->is_announced || effect != LATTICE_FAULT_WARNS)
        lattice__health_touch(health, node);
    lattice__health_wake(health, node);
}

static lattice_status take_fault(lattice_health *health, struct node *node, struct report *report,
                                 bool *is_evidence, lattice_error *error)
{
    const lattice_health_policy *rehearsed;
    TRY(lattice__health_decide(health, node, report, &rehearsed, error));
    *is_evidence = report->response != LATTICE_RESPONSE_IGNORE;
    TRY(lattice__health_prepare(health, *is_evidence ? node : NULL, error));
    if (!*is_evidence) {
        rehearse(health, node, report, rehearsed);
        record(health, node, report, "ignored by policy");
        return LATTICE_OK;
    }
    uint64_t key = lattice__fault_key(&report->event);
    FOR_EACH_FAULT (fault, node->dossier) {
        if (fault->key == key) {
            repeat(health, node, fault, report);
            return LATTICE_OK;
        }
    }
    const struct scar *scar = lattice__scar_find(health, node->dossier, key);
    if (scar && time_of(health, report) < scar->reported_ms) {
        *is_evidence = false;
        record(health, node, report, "a late copy of a fault that has ended");
        return LATTICE_OK;
    }
    rehearse(health, node, report, rehearsed);
    open_fault(health, node, report, key, scar ? scar->tried : STRENGTH_NONE);
    return LATTICE_OK;
}

/* `*is_evidence` says whether the analyzer should see it. */
static lattice_status take_report(lattice_health *health, struct node *node, struct report *report,
                                  bool *is_evidence, lattice_error *error)
{
    TRY(lattice__health_prepare(health, NULL, error));
    *is_evidence = report->event.strategy != LATTICE_STRATEGY_STORE_ONLY;
    if (report->event.strategy != LATTICE_STRATEGY_EXECUTE_REMEDIATION)
        record(health, node, report, *is_evidence ? "only analysed" : "only stored");
    else if (report->event.flags & LATTICE_HEALTH_HEALTHY)
        take_healthy(health, node, report);
    else
        return take_fault(health, node, report, is_evidence, error);
    return LATTICE_OK;
}

lattice_status lattice__health_take(lattice_health *health, struct node *node,
                                    const lattice_health_event *event, lattice_error *error)
{
    OWNED(lattice__report_release) struct report *report = NULL;
    bool is_evidence;
    TRY(lattice__report_new(event, &report, error));
    return take_report(health, node, report, &is_evidence, error);
}

/* The analyzer gives a finding once, so each stays in the list until it has been taken. */
lattice_status lattice__health_take_findings(lattice_health *health, lattice_error *error)
{
    struct lattice__findings *findings = &health->findings;
    for (; health->findings_taken < findings->count; health->findings_taken++) {
        const lattice_health_event *event = &findings->events[health->findings_taken];
        struct node *node = lattice__map_get_name(&health->by_name, event->node);
        if (!node)
            continue;
        TRY(lattice__health_take(health, node, event, error));
        lattice__health_touch(health, node);
    }
    lattice__findings_clear(findings);
    *findings = (struct lattice__findings){ 0 };
    health->findings_taken = 0;
    return LATTICE_OK;
}

static lattice_status analyse(lattice_health *health, struct node *node, struct report *report,
                              lattice_error *error)
{
    struct lattice__findings *findings = &health->findings;
    struct lattice__cel_node seen = lattice__health_cel_node(node);
    TRY(lattice__health_take_findings(health, error));
    TRY(lattice__health_prepare(health, NULL, error));
    TRY(lattice__analyzer_observe(health->analyzer, &report->event, &seen, health->now_ms, findings,
                                  error));
    if (findings->is_worth_saving)
        lattice__health_touch(health, node);
    if (findings->trouble && health->now_ms >= health->analyzer_quiet_until_ms) {
        health->analyzer_quiet_until_ms = later_by(health->now_ms, DAY_MS);
        lattice__health_tell(
            health, (struct news){ LATTICE_HEALTH_ON_POLICY, LATTICE_HEALTH_WARNING, node, report },
            "%s", findings->trouble);
    }
    return lattice__health_take_findings(health, error);
}

lattice_status lattice_health_add_event(lattice_health *health, const lattice_health_event *event,
                                        uint64_t now_ms, lattice_error *error)
{
    OWNED(lattice__report_release) struct report *report = NULL;
    struct node *node;
    bool is_evidence;
    TRY(lattice__report_new(event, &report, error));
    TRY(lattice__health_find(health, report->event.node, &node, error));
    advance_to(health, now_ms);
    TRY(take_report(health, node, report, &is_evidence, error));
    if (!is_evidence || health->options.flags & LATTICE_HEALTH_NO_ANALYZER)
        return LATTICE_OK;
    return analyse(health, node, report, error);
}
