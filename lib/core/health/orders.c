/* Which remedy a node needs, the orders that carry it out, and how they end. */
#include <string.h>

#include "base/span.h"
#include "base/text.h"
#include "core/health/model.h"

static bool is_untreated(const struct fault *fault)
{
    return fault->effect == LATTICE_FAULT_HOLDS && !fault->tried;
}

static enum strength need_of(const struct fault *fault)
{
    return GREATER(lattice__remedy_strength(fault->report->remedy), fault->floor);
}

static bool can_do(const struct node *node, const char *remedy)
{
    for (size_t i = 0; i < node->description.is.remedy_count; i++) {
        if (lattice__remedy_is(node->description.is.remedies[i], remedy))
            return true;
    }
    return false;
}

struct plan lattice__health_plan(const struct node *node)
{
    struct plan plan = { .strength = node->dossier->floor, .remedy = REMEDY_PERSON };
    FOR_EACH_FAULT (fault, node->dossier) {
        plan.has_untreated |= is_untreated(fault);
        if (is_untreated(fault) && need_of(fault) > plan.strength) {
            plan.strength = need_of(fault);
            plan.remedy = fault->report->remedy;
        }
    }
    if (plan.strength == STRENGTH_RESET && !can_do(node, REMEDY_RESET) &&
        can_do(node, REMEDY_REBOOT))
        plan.strength = STRENGTH_REBOOT;
    if (plan.strength == STRENGTH_RESET || plan.strength == STRENGTH_REBOOT)
        plan.remedy = plan.strength == STRENGTH_RESET ? REMEDY_RESET : REMEDY_REBOOT;
    plan.is_configured =
        plan.strength && plan.strength < STRENGTH_PERSON && can_do(node, plan.remedy);
    return plan;
}

uint64_t lattice__health_recent_repairs(const lattice_health *health, const struct dossier *dossier)
{
    uint64_t count = 0;
    for (uint32_t i = 0; i < dossier->repair_count; i++)
        count +=
            health->now_ms < later_by(dossier->repairs_ms[i], health->options.repair_window_ms);
    return count;
}

/* Nothing is known of a site's remedy, so it cures only the faults that name it. */
static bool cures(struct plan plan, const struct fault *fault)
{
    if (!is_untreated(fault) || !need_of(fault))
        return false;
    if (need_of(fault) == STRENGTH_SITE)
        return lattice__remedy_is(fault->report->remedy, plan.remedy);
    return plan.strength != STRENGTH_SITE || lattice__remedy_is(plan.remedy, REMEDY_REPLACE);
}

/* False if the list cannot name the fault's GPUs. */
static bool list_gpus(struct order *order, const lattice_health_event *event)
{
    bool has_uuid = lattice__health_pair_find(event->entities, event->entity_count, "GPU_UUID");
    bool has_any = false;
    for (size_t i = 0; i < event->entity_count; i++) {
        const lattice_health_pair *entity = &event->entities[i];
        if (strcmp(entity->key, has_uuid ? "GPU_UUID" : "PCI") != 0)
            continue;
        uint32_t at = 0;
        while (at < order->gpu_count && strcmp(order->gpus[at], entity->value) != 0)
            at++;
        if (at == MOST_GPUS || !*entity->value || strlen(entity->value) >= WORD_BYTES)
            return false;
        lattice__text_format(order->gpus[at], WORD_BYTES, "%s", entity->value);
        order->gpu_count = GREATER(order->gpu_count, at + 1);
        has_any = true;
    }
    return has_any;
}

static bool awaits_reboot(const struct dossier *dossier)
{
    return dossier->phase == PHASE_BOOT ||
           (dossier->phase == PHASE_REMEDY && dossier->order.strength == STRENGTH_REBOOT);
}

static uint64_t time_allowed_ms(const lattice_health *health, const struct dossier *dossier)
{
    if (awaits_reboot(dossier) || dossier->phase == PHASE_RETURN)
        return health->options.boot_timeout_ms;
    return dossier->phase == PHASE_VERIFY ? health->options.verify_timeout_ms
                                          : health->options.remedy_timeout_ms;
}

void lattice__order_restart_clock(const lattice_health *health, struct dossier *dossier)
{
    dossier->order.deadline_ms = later_by(health->now_ms, time_allowed_ms(health, dossier));
}

static void enter_phase(lattice_health *health, struct node *node, enum phase phase)
{
    node->dossier->phase = phase;
    node->dossier->is_overdue = false;
    lattice__order_restart_clock(health, node->dossier);
    lattice__health_touch(health, node);
    lattice__health_wake(health, node);
}

/* Ids follow the time, so that they rise also across a node's removal or a lost part. */
static void issue(lattice_health *health, struct node *node, enum phase phase,
                  enum strength strength)
{
    struct order *order = &node->dossier->order;
    *order = (struct order){
        .id = GREATER(order->id + 1, health->now_ms),
        .strength = strength,
        .has_left = node->use & LATTICE_HEALTH_UNREACHABLE,
    };
    memcpy(order->boot_id, node->boot_id, sizeof(order->boot_id));
    enter_phase(health, node, phase);
}

void lattice__order_remedy(lattice_health *health, struct node *node, struct plan plan)
{
    struct dossier *dossier = node->dossier;
    issue(health, node, PHASE_REMEDY, plan.strength);
    lattice__text_format(dossier->order.remedy, WORD_BYTES, "%s", plan.remedy);
    dossier->remedied_ms = health->now_ms;
    bool are_gpus_known = true;
    FOR_EACH_FAULT (fault, dossier) {
        if (!cures(plan, fault))
            continue;
        fault->tried = plan.strength;
        are_gpus_known &= list_gpus(&dossier->order, &fault->report->event);
    }
    if (!are_gpus_known)
        dossier->order.gpu_count = 0;
    if (dossier->repair_count == MOST_REPAIRS)
        REMOVE_AT(dossier->repairs_ms, dossier->repair_count, 0);
    dossier->repairs_ms[dossier->repair_count++] = health->now_ms;
    dossier->floor = STRENGTH_NONE;
    dossier->trouble[0] = '\0';
    dossier->owes_check = true;
    lattice__health_tell(health, (struct news){ LATTICE_HEALTH_ON_REPAIR, .node = node },
                         "remedy %s was ordered, for %s", plan.remedy, dossier->reason);
}

void lattice__order_check(lattice_health *health, struct node *node)
{
    issue(health, node, PHASE_VERIFY, node->dossier->order.strength);
    lattice__health_tell(health, (struct news){ LATTICE_HEALTH_ON_REPAIR, .node = node },
                         "is being verified");
}

void lattice__order_abandon(struct dossier *dossier)
{
    dossier->phase = PHASE_NONE;
    dossier->floor = dossier->order.strength = STRENGTH_NONE;
    dossier->is_overdue = false;
    dossier->trouble[0] = '\0';
}

static void tell_trouble(lattice_health *health, const struct node *node)
{
    lattice__health_tell(health,
                         (struct news){ LATTICE_HEALTH_ON_REPAIR, LATTICE_HEALTH_WARNING, node },
                         "%s", node->dossier->trouble);
}

static void escalate(lattice_health *health, struct node *node, const char *detail)
{
    struct dossier *dossier = node->dossier;
    bool is_check = dossier->phase == PHASE_VERIFY;
    lattice__text_format(dossier->trouble, LINE_BYTES, "%s%s failed%s%.200s",
                         is_check ? "verification" : "remedy ", dossier->order.remedy,
                         *detail ? ": " : "", detail);
    dossier->floor = stronger_than(dossier->order.strength);
    FOR_EACH_FAULT (fault, dossier)
        fault->tried = STRENGTH_NONE;
    enter_phase(health, node, PHASE_NONE);
    tell_trouble(health, node);
}

/* A node that is late may yet come back, and its repair then goes on. */
void lattice__order_expire(lattice_health *health, struct node *node)
{
    struct dossier *dossier = node->dossier;
    char detail[80];
    lattice__text_format(detail, sizeof(detail), "no answer within %s",
                         lattice__span(time_allowed_ms(health, dossier)).text);
    if (!awaits_reboot(dossier) && dossier->phase != PHASE_RETURN) {
        escalate(health, node, detail);
        return;
    }
    enter_phase(health, node, dossier->phase == PHASE_RETURN ? PHASE_RETURN : PHASE_BOOT);
    dossier->is_overdue = true;
    lattice__text_format(dossier->trouble, LINE_BYTES, "it has not come back within %s",
                         lattice__span(health->options.boot_timeout_ms).text);
    tell_trouble(health, node);
}

static void end_remedy(lattice_health *health, struct node *node, const char *detail)
{
    lattice__health_tell(health, (struct news){ LATTICE_HEALTH_ON_REPAIR, .node = node },
                         "remedy %s has ended%s%s", node->dossier->order.remedy,
                         *detail ? ": " : "", detail);
    node->dossier->remedied_ms = health->now_ms;
    enter_phase(health, node, PHASE_RETURN);
}

/* A GPU that fails logs more errors while its node goes down, and the same reboot serves them. */
static void end_reboot(lattice_health *health, struct node *node)
{
    struct dossier *dossier = node->dossier;
    FOR_EACH_FAULT (fault, dossier) {
        if (is_untreated(fault) && need_of(fault) && need_of(fault) <= STRENGTH_REBOOT)
            fault->tried = STRENGTH_REBOOT;
    }
    if (!dossier->order.has_left)
        dossier->remedied_ms = health->now_ms;
    enter_phase(health, node, PHASE_RETURN);
}

static void pass(lattice_health *health, struct node *node, const char *detail)
{
    struct dossier *dossier = node->dossier;
    lattice__health_tell(health, (struct news){ LATTICE_HEALTH_ON_REPAIR, .node = node },
                         "verification passed%s%s", *detail ? ": " : "", detail);
    for (uint32_t i = dossier->fault_count; i-- > 0;) {
        if (dossier->faults[i].tried)
            lattice__fault_close(health, node, i, "the node was repaired and verified");
    }
    dossier->owes_check = false;
    node->streak.count = 0;
    enter_phase(health, node, PHASE_NONE);
}

lattice_status lattice_health_finish_order(lattice_health *health, const char *name, uint64_t id,
                                           bool has_succeeded, const char *detail, uint64_t now_ms,
                                           lattice_error *error)
{
    struct node *node;
    TRY(lattice__health_find(health, name, &node, error));
    struct dossier *dossier = node->dossier;
    if (!dossier || id != dossier->order.id ||
        (dossier->phase != PHASE_REMEDY && dossier->phase != PHASE_VERIFY))
        return LATTICE_OK;
    TRY(lattice__health_prepare(health, node, error));
    advance_to(health, now_ms);
    detail = detail ? detail : "";
    if (!has_succeeded)
        escalate(health, node, detail);
    else if (dossier->phase == PHASE_VERIFY)
        pass(health, node, detail);
    else if (awaits_reboot(dossier))
        enter_phase(health, node, PHASE_BOOT);
    else
        end_remedy(health, node, detail);
    return LATTICE_OK;
}

/* Without a boot id to compare, going away and coming back has to do. */
static void watch_for_reboot(lattice_health *health, struct node *node)
{
    struct order *order = &node->dossier->order;
    bool is_away = node->use & LATTICE_HEALTH_UNREACHABLE;
    if (is_away && !order->has_left) {
        order->has_left = true;
        /* What the new boot logs before the node is reached is a relapse, not an old copy. */
        node->dossier->remedied_ms = health->now_ms;
        lattice__health_touch(health, node);
    }
    if (*order->boot_id ? *node->boot_id && strcmp(order->boot_id, node->boot_id) != 0
                        : order->has_left && !is_away)
        end_reboot(health, node);
}

void lattice_health_set_use(lattice_health *health, const char *name, uint32_t use,
                            const char *boot_id, uint64_t now_ms)
{
    struct node *node = lattice__map_get_name(&health->by_name, name);
    if (!node)
        return;
    advance_to(health, now_ms);
    use &= 2 * LATTICE_HEALTH_ATTENDED - 1;
    if (use != node->use && is_held(node))
        lattice__health_wake(health, node);
    node->use = use;
    if (boot_id && *boot_id && strcmp(boot_id, node->boot_id) != 0)
        lattice__text_format(node->boot_id, sizeof(node->boot_id), "%s", boot_id);
    if (node->dossier && awaits_reboot(node->dossier))
        watch_for_reboot(health, node);
}

uint64_t lattice__order_shown_id(const struct node *node)
{
    const struct dossier *dossier = node->dossier;
    return is_repairing(node) && (dossier->phase == PHASE_REMEDY || dossier->phase == PHASE_VERIFY)
               ? dossier->order.id
               : 0;
}

const lattice_health_order *lattice_health_get_order(lattice_health *health, const char *name)
{
    const struct node *node = lattice__map_get_name(&health->by_name, name);
    if (!node || !lattice__order_shown_id(node) ||
        node->use & (LATTICE_HEALTH_BUSY | LATTICE_HEALTH_ATTENDED))
        return NULL;
    const struct order *order = &node->dossier->order;
    for (uint32_t i = 0; i < order->gpu_count; i++)
        health->order_gpus[i] = order->gpus[i];
    health->order = (lattice_health_order){
        .id = order->id,
        .kind =
            node->dossier->phase == PHASE_VERIFY ? LATTICE_HEALTH_VERIFY : LATTICE_HEALTH_REMEDY,
        .remedy = order->remedy,
        .boot_id = order->boot_id,
        .gpus = health->order_gpus,
        .gpu_count = order->gpu_count,
        .reason = node->dossier->reason,
        .deadline_ms = order->deadline_ms,
    };
    return &health->order;
}
