/* Settling a node: its hold, its eviction and the stage of its repair. */
#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "base/span.h"
#include "base/text.h"
#include "core/health/model.h"

enum {
    LEAST_USUAL_REPAIRS_AT_ONCE = 2
};

/* Where a held node should be. QUEUED stands for any stage of a repair. */
struct course {
    lattice_health_stage stage;
    bool needs_person;
    char advice[LINE_BYTES];
};

PRINTF_LIKE(3, 4)
static struct course course(lattice_health_stage stage, bool needs_person, const char *format, ...)
{
    struct course result = { stage, needs_person };
    va_list arguments;
    va_start(arguments, format);
    lattice__text_vformat(result.advice, sizeof(result.advice), format, arguments);
    va_end(arguments);
    return result;
}

static void enter_stage(lattice_health *health, struct node *node, lattice_health_stage stage)
{
    struct dossier *dossier = node->dossier;
    if (dossier->stage == stage)
        return;
    health->repairing_count -= is_repairing(node);
    dossier->stage = stage;
    dossier->since_ms = health->now_ms;
    health->repairing_count += is_repairing(node);
    lattice__agenda_put(&health->queue, &node->turn,
                        stage == LATTICE_HEALTH_QUEUED ? health->now_ms : NEVER);
    lattice__health_touch(health, node);
}

static void follow(lattice_health *health, struct node *node, const struct course *next)
{
    struct dossier *dossier = node->dossier;
    enter_stage(health, node, next->stage);
    bool was_needed = dossier->needs_person;
    if (was_needed == next->needs_person && strcmp(dossier->advice, next->advice) == 0)
        return;
    memcpy(dossier->advice, next->advice, sizeof(dossier->advice));
    dossier->needs_person = next->needs_person;
    lattice__health_touch(health, node);
    struct news news = { LATTICE_HEALTH_ON_PERSON, LATTICE_HEALTH_CRITICAL, node,
                         .is_resolved = !next->needs_person };
    if (next->needs_person)
        lattice__health_tell(health, news, "needs a person: %s", next->advice);
    else if (was_needed)
        lattice__health_tell(health, news, "no longer waits for a person");
}

void lattice__health_return(lattice_health *health, struct node *node, const char *text)
{
    bool was_held = is_held(node);
    follow(health, node, &(struct course){ LATTICE_HEALTH_IN_SERVICE });
    lattice__breaker_release(health, node, OWNER_HEALTH);
    node->dossier->reason[0] = '\0';
    node->dossier->is_evicting = false;
    if (was_held)
        lattice__health_tell(health,
                             (struct news){ LATTICE_HEALTH_ON_HOLD, LATTICE_HEALTH_CRITICAL, node,
                                            .is_resolved = true },
                             "%s", text);
}

/* The oldest fault that holds gives the reason. With none left, the last reason stands. */
static void hold(lattice_health *health, struct node *node)
{
    struct dossier *dossier = node->dossier;
    struct report *cause = NULL;
    FOR_EACH_FAULT (fault, dossier) {
        if (!cause && fault->effect == LATTICE_FAULT_HOLDS)
            cause = fault->report;
    }
    struct line reason =
        cause ? lattice__health_summary(&cause->event) : (struct line){ "too many faults to keep" };
    if ((cause || !*dossier->reason) && strcmp(reason.text, dossier->reason) != 0) {
        memcpy(dossier->reason, reason.text, sizeof(dossier->reason));
        node->has_new_reason = true;
        lattice__health_touch(health, node);
    }
    if (!is_held(node))
        lattice__health_tell(
            health, (struct news){ LATTICE_HEALTH_ON_HOLD, LATTICE_HEALTH_CRITICAL, node, cause },
            "is held: %s", dossier->reason);
}

uint64_t lattice__health_evict_ms(const lattice_health *health, const struct node *node)
{
    const struct dossier *dossier = node->dossier;
    if (!dossier || is_dry_run(health) || lattice__health_is_opted_out(health, node))
        return NEVER;
    uint64_t evict_ms = dossier->has_overflowed ? dossier->overflow_evict_ms : NEVER;
    FOR_EACH_FAULT (fault, dossier)
        evict_ms = LESSER(evict_ms, fault->evict_ms);
    return evict_ms;
}

static void evict_if_due(lattice_health *health, struct node *node)
{
    bool is_due =
        node->use & LATTICE_HEALTH_BUSY && lattice__health_evict_ms(health, node) <= health->now_ms;
    if (is_due == node->dossier->is_evicting)
        return;
    node->dossier->is_evicting = node->has_new_eviction = is_due;
    lattice__health_touch(health, node);
    if (is_due)
        lattice__health_tell(
            health, (struct news){ LATTICE_HEALTH_ON_REPAIR, LATTICE_HEALTH_WARNING, node },
            "its jobs are evicted, for %s", node->dossier->reason);
}

static const char *why_not_remedied(const struct dossier *dossier)
{
    if (*dossier->trouble)
        return dossier->trouble;
    FOR_EACH_FAULT (fault, dossier) {
        if (fault->effect == LATTICE_FAULT_HOLDS && fault->floor == STRENGTH_PERSON)
            return "the fault came back after its remedy";
    }
    return "no remedy applies to its fault";
}

#define THEN "then acknowledge the faults, or retry to have it verified"
#define WAIT_FOR_PERSON(...) course(LATTICE_HEALTH_WAITING, true, __VA_ARGS__)

static struct course choose_next_step(const lattice_health *health, const struct node *node)
{
    const struct dossier *dossier = node->dossier;
    struct plan plan = lattice__health_plan(node);
    uint64_t repairs = lattice__health_recent_repairs(health, dossier);
    if (dossier->has_overflowed)
        return WAIT_FOR_PERSON("it has had more than %d faults at once; repair it, " THEN,
                               MOST_FAULTS);
    if (plan.strength == STRENGTH_PERSON)
        return WAIT_FOR_PERSON("%s; repair it, " THEN, why_not_remedied(dossier));
    if (plan.strength && !plan.is_configured)
        return WAIT_FOR_PERSON("%s%sremedy %.64s is not configured; do that by hand, " THEN,
                               dossier->trouble, *dossier->trouble ? ", and " : "", plan.remedy);
    if (plan.strength && repairs >= health->options.most_repairs)
        return WAIT_FOR_PERSON("it has had %" PRIu64 " remedies within %s; find the cause, then "
                               "acknowledge the faults or retry",
                               repairs, lattice__span(health->options.repair_window_ms).text);
    if (!plan.strength && plan.has_untreated)
        return course(LATTICE_HEALTH_WAITING, false,
                      "it returns when its monitor reports health, or the fault is acknowledged");
    return course(LATTICE_HEALTH_QUEUED, false, "it waits for other repairs to end");
}

static struct course choose_course(const lattice_health *health, const struct node *node)
{
    const struct dossier *dossier = node->dossier;
    if (node->use & LATTICE_HEALTH_BUSY)
        return course(LATTICE_HEALTH_DRAINING, false, "it waits for its jobs to end");
    if (lattice__health_is_opted_out(health, node))
        return WAIT_FOR_PERSON("its label %.80s turns repairs off; repair it, then acknowledge the "
                               "faults",
                               health->rulebook.is.opt_out_label);
    if (dossier->is_overdue)
        return WAIT_FOR_PERSON("%s; bring it back, and it is verified", dossier->trouble);
    struct course next =
        dossier->phase ? course(LATTICE_HEALTH_QUEUED, false, "it waits for other repairs to end")
                       : choose_next_step(health, node);
    if (next.stage == LATTICE_HEALTH_QUEUED && node->use & LATTICE_HEALTH_ATTENDED)
        return course(LATTICE_HEALTH_WAITING, false,
                      "it is not repaired while an operator is working on it");
    if (next.stage == LATTICE_HEALTH_QUEUED && is_dry_run(health))
        return course(LATTICE_HEALTH_WAITING, false, "it is not repaired during the dry run");
    return next;
}

static void work(lattice_health *health, struct node *node)
{
    static const lattice_health_stage stages[] = {
        [PHASE_REMEDY] = LATTICE_HEALTH_REMEDIATING,
        [PHASE_BOOT] = LATTICE_HEALTH_BOOTING,
        [PHASE_RETURN] = LATTICE_HEALTH_BOOTING,
        [PHASE_VERIFY] = LATTICE_HEALTH_VERIFYING,
    };
    struct dossier *dossier = node->dossier;
    if (dossier->phase == PHASE_NONE) {
        struct plan plan = lattice__health_plan(node);
        if (plan.strength)
            lattice__order_remedy(health, node, plan);
        else if (node->use & LATTICE_HEALTH_UNREACHABLE)
            dossier->phase = PHASE_RETURN;
        else
            lattice__order_check(health, node);
        lattice__order_restart_clock(health, dossier);
        lattice__health_touch(health, node);
    } else if (!is_repairing(node)) {
        lattice__order_restart_clock(health, dossier);
    }
    follow(health, node, &(struct course){ stages[dossier->phase] });
}

static void watch_order(lattice_health *health, struct node *node)
{
    struct dossier *dossier = node->dossier;
    if (dossier->phase == PHASE_RETURN && !(node->use & LATTICE_HEALTH_UNREACHABLE)) {
        dossier->phase = PHASE_NONE;
        dossier->is_overdue = false;
        dossier->trouble[0] = '\0';
        lattice__health_touch(health, node);
    } else if (dossier->phase && is_repairing(node) &&
               dossier->order.deadline_ms <= health->now_ms) {
        lattice__order_expire(health, node);
    }
}

static uint64_t expiry_ms(const lattice_health *health, const struct fault *fault)
{
    return fault->effect == LATTICE_FAULT_WARNS
               ? later_by(fault->last_ms, health->options.warning_life_ms)
               : NEVER;
}

static void reschedule(lattice_health *health, struct node *node)
{
    const struct dossier *dossier = node->dossier;
    uint64_t due_ms = is_repairing(node) ? dossier->order.deadline_ms : NEVER;
    uint64_t evict_ms = lattice__health_evict_ms(health, node);
    if (evict_ms > health->now_ms)
        due_ms = LESSER(due_ms, evict_ms);
    FOR_EACH_FAULT (fault, dossier)
        due_ms = LESSER(due_ms, expiry_ms(health, fault));
    /* The limit on repairs ends as the oldest of them leaves the window. */
    uint32_t recent = (uint32_t)lattice__health_recent_repairs(health, dossier);
    if (dossier->needs_person && recent)
        due_ms = LESSER(due_ms, later_by(dossier->repairs_ms[dossier->repair_count - recent],
                                         health->options.repair_window_ms));
    lattice__agenda_put(&health->timers, &node->timer, GREATER(due_ms, health->now_ms + 1));
}

static void settle(lattice_health *health, struct node *node, bool has_turn)
{
    struct dossier *dossier = node->dossier;
    for (uint32_t i = dossier->fault_count; i-- > 0;) {
        if (expiry_ms(health, &dossier->faults[i]) <= health->now_ms)
            lattice__fault_close(health, node, i, "it was not repeated");
    }
    if (!dossier->owes_check && !dossier->has_overflowed &&
        !lattice__faults_with(dossier, LATTICE_FAULT_HOLDS)) {
        lattice__health_return(health, node, "is no longer held for its health");
    } else {
        hold(health, node);
        evict_if_due(health, node);
        watch_order(health, node);
        struct course next = choose_course(health, node);
        if (next.stage == LATTICE_HEALTH_QUEUED && (has_turn || is_repairing(node)))
            work(health, node);
        else
            follow(health, node, &next);
    }
    reschedule(health, node);
}

static bool has_free_turn(const lattice_health *health)
{
    uint64_t most = health->options.repairs_at_once;
    if (!most)
        most = GREATER(health->node_count / 10, LEAST_USUAL_REPAIRS_AT_ONCE);
    return health->queue.count && health->repairing_count < most;
}

uint64_t lattice_health_get_deadline_ms(const lattice_health *health)
{
    if (health->findings.count || has_free_turn(health))
        return 0;
    uint64_t analyzer_ms = lattice__analyzer_get_deadline_ms(health->analyzer);
    return health->timers.count ? LESSER(health->timers.entries[0]->time_ms, analyzer_ms)
                                : analyzer_ms;
}

lattice_status lattice_health_step(lattice_health *health, uint64_t now_ms, lattice_error *error)
{
    advance_to(health, now_ms);
    TRY(lattice__health_take_findings(health, error));
    TRY(lattice__analyzer_advance(health->analyzer, health->now_ms, &health->findings, error));
    TRY(lattice__health_take_findings(health, error));
    /* Those that are due go by name, since a restored engine has them all due at once. */
    while (health->timers.count && health->timers.entries[0]->time_ms < health->now_ms)
        lattice__agenda_put(&health->timers, health->timers.entries[0], health->now_ms);
    while (health->timers.count && health->timers.entries[0]->time_ms == health->now_ms) {
        TRY(lattice__health_prepare(health, NULL, error));
        settle(health, CONTAINER_OF(health->timers.entries[0], struct node, timer), false);
    }
    while (has_free_turn(health)) {
        TRY(lattice__health_prepare(health, NULL, error));
        settle(health, CONTAINER_OF(health->queue.entries[0], struct node, turn), true);
    }
    return LATTICE_OK;
}
