/* Use that decays, and the fair share that follows from it. An account is brought up to date only
 * when its rate changes, so a step costs nothing for the others. */
#include <math.h>

#include "base/error.h"
#include "core/sched/model.h"

#define LN_2 0.6931471805599453

/* The part of the fair share factor that tells the users of a tenant apart. It is small, so that a
 * tenant gains little by having many. */
#define USER_PART 0.1

static double decay(const lattice_scheduler *scheduler, uint64_t elapsed_ms)
{
    return exp2(-(double)elapsed_ms / (double)scheduler->options.half_life_ms);
}

static double use_at(const lattice_scheduler *scheduler, struct usage *usage, uint64_t time_ms)
{
    if (time_ms <= usage->since_ms)
        return usage->node_ms;
    if (usage->known_ms != time_ms + 1) {
        double left = decay(scheduler, time_ms - usage->since_ms);
        double mean_life_ms = (double)scheduler->options.half_life_ms / LN_2;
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
