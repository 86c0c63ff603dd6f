/* Use that decays, and the fair share that follows from it. An account is brought up to date only
 * when its rate changes, so a step costs nothing for the others. */
#include <math.h>

#include "base/error.h"
#include "core/sched/model.h"

#define LN_2 0.6931471805599453

/* The part of the fair share factor that tells the users of a tenant apart. It is small, so that a
 * tenant gains little by having many. */
#define USER_PART 0.1

#define FLOOD_IN_CLUSTERS 2

/* Beyond this, what decays between two steps is lost to rounding, and the new use with it. */
#define LONGEST_HALF_LIFE_MS (365000 * DAY_MS)

static double half_life_ms(const lattice_scheduler *scheduler)
{
    return (double)LESSER(scheduler->options.half_life_ms, LONGEST_HALF_LIFE_MS);
}

static double decay(const lattice_scheduler *scheduler, uint64_t elapsed_ms)
{
    return exp(-LN_2 * (double)elapsed_ms / half_life_ms(scheduler));
}

static double use_at(const lattice_scheduler *scheduler, struct usage *usage, uint64_t time_ms)
{
    if (time_ms <= usage->since_ms)
        return usage->node_ms;
    if (usage->known_ms != time_ms + 1) {
        double left = decay(scheduler, time_ms - usage->since_ms);
        double mean_life_ms = half_life_ms(scheduler) / LN_2;
        double nodes = (double)usage->charged_rate / MILLION;
        usage->known_node_ms = usage->node_ms * left + nodes * mean_life_ms * (1 - left);
        usage->known_ms = time_ms + 1;
    }
    return usage->known_node_ms;
}

static void settle(const lattice_scheduler *scheduler, struct usage *usage, uint64_t time_ms)
{
    usage->node_ms = use_at(scheduler, usage, time_ms);
    usage->since_ms = GREATER(usage->since_ms, time_ms);
    usage->known_ms = 0;
}

void lattice__sched_add_rate(lattice_scheduler *scheduler, struct user *user, uint64_t rate)
{
    struct usage *usages[] = { &user->account.usage, &user->tenant->account.usage,
                               &scheduler->usage };
    for (size_t i = 0; i < ARRAY_LENGTH(usages); i++) {
        usages[i]->rate += rate;
        lattice__list_append(&scheduler->unsettled, &usages[i]->link);
    }
}

void lattice__sched_settle_rates(lattice_scheduler *scheduler)
{
    LIST_FOR_EACH (usage, &scheduler->unsettled, struct usage, link) {
        lattice__list_remove(&usage->link);
        if (usage->charged_rate != usage->rate) {
            settle(scheduler, usage, scheduler->clock.now_ms);
            usage->charged_rate = usage->rate;
        }
    }
}

void lattice__sched_settle_all(lattice_scheduler *scheduler)
{
    uint64_t now_ms = scheduler->clock.latest_ms;
    settle(scheduler, &scheduler->usage, now_ms);
    LIST_FOR_EACH (tenant, &scheduler->tenant_list, struct tenant, link) {
        settle(scheduler, &tenant->account.usage, now_ms);
        LIST_FOR_EACH (user, &tenant->user_list, struct user, link)
            settle(scheduler, &user->account.usage, now_ms);
    }
}

lattice_status lattice_scheduler_add_usage(lattice_scheduler *scheduler, const char *tenant,
                                           const char *user, uint64_t node_ms, uint64_t time_ms,
                                           lattice_error *error)
{
    struct user *known = lattice__sched_ensure_user(scheduler, tenant, user);
    if (!known)
        return lattice__fail_nomem(error);
    time_ms = LESSER(time_ms, LAST_REAL_TIME_MS);
    struct usage *usages[] = { &known->account.usage, &known->tenant->account.usage,
                               &scheduler->usage };
    for (size_t i = 0; i < ARRAY_LENGTH(usages); i++) {
        settle(scheduler, usages[i], time_ms);
        usages[i]->node_ms += (double)node_ms * decay(scheduler, usages[i]->since_ms - time_ms);
    }
    note_change(scheduler);
    return LATTICE_OK;
}

lattice_status lattice_scheduler_refund_usage(lattice_scheduler *scheduler, const char *tenant,
                                              const char *user, double nodes,
                                              uint64_t start_time_ms, uint64_t end_time_ms,
                                              lattice_error *error)
{
    if (!(nodes >= 0 && nodes <= UINT32_MAX) || start_time_ms > end_time_ms ||
        end_time_ms > LAST_REAL_TIME_MS)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give the earlier time first.",
                             "the use of %g nodes cannot be refunded for that time", nodes);
    struct user *known = lattice__sched_ensure_user(scheduler, tenant, user);
    if (!known)
        return lattice__fail_nomem(error);
    double node_ms = nodes * half_life_ms(scheduler) / LN_2 *
                     (1 - decay(scheduler, end_time_ms - start_time_ms));
    struct usage *usages[] = { &known->account.usage, &known->tenant->account.usage,
                               &scheduler->usage };
    for (size_t i = 0; i < ARRAY_LENGTH(usages); i++)
        settle(scheduler, usages[i], end_time_ms);
    /* Others' use must not pay for what this user was never charged. */
    const struct usage *own = usages[0];
    node_ms = LESSER(node_ms * decay(scheduler, own->since_ms - end_time_ms), own->node_ms);
    uint64_t own_ms = own->since_ms;
    for (size_t i = 0; i < ARRAY_LENGTH(usages); i++) {
        settle(scheduler, usages[i], own_ms);
        double refund = node_ms * decay(scheduler, usages[i]->since_ms - own_ms);
        usages[i]->node_ms -= LESSER(refund, usages[i]->node_ms);
    }
    note_change(scheduler);
    return LATTICE_OK;
}

static double part_of(const lattice_scheduler *scheduler, struct usage *part, struct usage *whole,
                      uint64_t time_ms)
{
    /* Use may have been added for a time that no step has reached. */
    time_ms = GREATER(time_ms, scheduler->usage.since_ms);
    double all = use_at(scheduler, whole, time_ms), own = use_at(scheduler, part, time_ms);
    return all > 0 ? LESSER(own / all, 1) : 0;
}

static lattice_scheduler_share tenant_share(lattice_scheduler *scheduler, struct tenant *tenant,
                                            uint64_t time_ms)
{
    double used = part_of(scheduler, &tenant->account.usage, &scheduler->usage, time_ms);
    return (lattice_scheduler_share){ lattice__sched_tenant_target(scheduler, tenant), used };
}

static lattice_scheduler_share user_share(lattice_scheduler *scheduler, struct user *user,
                                          uint64_t time_ms)
{
    double used = part_of(scheduler, &user->account.usage, &user->tenant->account.usage, time_ms);
    return (lattice_scheduler_share){ lattice__sched_user_target(user), used };
}

double lattice__sched_fair_share(lattice_scheduler *scheduler, struct user *user)
{
    lattice_scheduler_share outer = tenant_share(scheduler, user->tenant, scheduler->clock.now_ms);
    lattice_scheduler_share inner = user_share(scheduler, user, scheduler->clock.now_ms);
    return (1 - USER_PART) * lattice_cost_fair_share(outer.target, outer.used) +
           USER_PART * lattice_cost_fair_share(inner.target, inner.used);
}

static void find_first_submits(lattice_scheduler *scheduler)
{
    LIST_FOR_EACH (vcluster, &scheduler->vcluster_list, struct vcluster, link) {
        LIST_FOR_EACH (queue, &vcluster->ready_queues, struct queue, ready_link) {
            struct tenant *tenant = queue->user->tenant;
            uint64_t submit_ms = lattice__timeline_first(queue->ready)->time_ms;
            tenant->first_submit_ms = LESSER(tenant->first_submit_ms, submit_ms);
        }
    }
}

/* In millionths, so that a sum does not depend on its order. */
static uint64_t whole_target(const lattice_scheduler *scheduler, const struct tenant *tenant)
{
    return (uint64_t)(lattice__sched_tenant_target(scheduler, tenant) * MILLION) + 1;
}

/* A tenant floods the queue if its waiting jobs would fill the cluster several times, it has used
 * more than its share, and it holds more than that now among the tenants that have a job. */
static double find_excess(lattice_scheduler *scheduler, struct tenant *tenant)
{
    lattice_scheduler_share share = tenant_share(scheduler, tenant, scheduler->clock.now_ms);
    if (share.used <= share.target)
        return 0;
    uint64_t targets = 0;
    LIST_FOR_EACH (each, &scheduler->active_tenants, struct tenant, active_link)
        targets += whole_target(scheduler, each);
    double due = (double)whole_target(scheduler, tenant) / (double)targets;
    double held = (double)tenant->account.usage.rate / MILLION / (double)scheduler->nodes.count;
    return held > due ? held / due : 0;
}

void lattice__sched_weigh_tenants(lattice_scheduler *scheduler)
{
    scheduler->recent_longest_ms =
        lattice__sched_longest_run_ms(scheduler, scheduler->clock.now_ms);
    bool does_any_flood = false;
    LIST_FOR_EACH (tenant, &scheduler->active_tenants, struct tenant, active_link) {
        bool has_backlog = scheduler->nodes.count &&
                           tenant->ready_nodes > FLOOD_IN_CLUSTERS * scheduler->nodes.count;
        tenant->excess = has_backlog ? find_excess(scheduler, tenant) : 0;
        tenant->first_submit_ms = UINT64_MAX;
        does_any_flood |= tenant->excess > 0;
    }
    if (does_any_flood)
        find_first_submits(scheduler);
}

double lattice__sched_longest_run_ms(const lattice_scheduler *scheduler, uint64_t now_ms)
{
    uint64_t age_ms = now_ms - LESSER(scheduler->longest_run_at_ms, now_ms);
    return (double)scheduler->longest_run_ms * exp(-LN_2 * (double)age_ms / (double)WEEK_MS);
}

lattice_scheduler_share lattice_scheduler_get_share(lattice_scheduler *scheduler,
                                                    const char *tenant, const char *user)
{
    struct tenant new_tenant = { 0 };
    struct tenant *owner = lattice__map_get_name(&scheduler->tenants, name_or_default(tenant));
    if (!owner)
        owner = &new_tenant;
    if (!user)
        return tenant_share(scheduler, owner, scheduler->clock.latest_ms);
    struct user new_user = { .tenant = owner };
    struct user *known = lattice__map_get_name(&owner->users, user);
    return user_share(scheduler, known ? known : &new_user, scheduler->clock.latest_ms);
}
