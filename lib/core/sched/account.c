/* Tenants and their users, and the shares that they are due. */
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "core/sched/model.h"

#define GREATEST_NUMBER 1e9

struct tenant *lattice__sched_ensure_tenant(lattice_scheduler *scheduler, const char *name)
{
    name = name_or_default(name);
    struct tenant *known = lattice__map_get_name(&scheduler->tenants, name);
    if (known)
        return known;
    size_t name_size = strlen(name) + 1;
    OWNED(lattice_free) struct tenant *tenant = lattice__calloc(1, sizeof(*tenant) + name_size);
    if (!tenant)
        return NULL;
    tenant->settings.name = memcpy(tenant->name, name, name_size);
    if (!lattice__map_put_name(&scheduler->tenants, tenant->name, tenant))
        return NULL;
    lattice__list_append(&scheduler->tenant_list, &tenant->link);
    return MOVE(tenant);
}

struct user *lattice__sched_ensure_user(lattice_scheduler *scheduler, const char *tenant,
                                        const char *name)
{
    name = name_or_default(name);
    struct tenant *owner = lattice__sched_ensure_tenant(scheduler, tenant);
    struct user *known = owner ? lattice__map_get_name(&owner->users, name) : NULL;
    if (known || !owner)
        return known;
    size_t name_size = strlen(name) + 1;
    OWNED(lattice_free) struct user *user = lattice__calloc(1, sizeof(*user) + name_size);
    if (!user)
        return NULL;
    user->tenant = owner;
    user->settings.tenant = owner->name;
    user->settings.name = memcpy(user->name, name, name_size);
    if (!lattice__map_put_name(&owner->users, user->name, user))
        return NULL;
    lattice__list_append(&owner->user_list, &user->link);
    return MOVE(user);
}

void lattice__sched_free_tenant(struct tenant *tenant)
{
    LIST_FOR_EACH (user, &tenant->user_list, struct user, link)
        lattice_free(user);
    lattice__map_clear(&tenant->users);
    lattice_free(tenant);
}

static bool does_tenant_count(const struct tenant *tenant)
{
    return tenant->settings.size || tenant->account.job_count;
}

static bool does_user_count(const struct user *user)
{
    return user->settings.size || user->account.job_count;
}

static uint64_t millionths(double number)
{
    return (uint64_t)(number * MILLION);
}

static uint64_t share_of(const struct user *user)
{
    return user->settings.share > 0 ? GREATER(millionths(user->settings.share), 1) : MILLION;
}

/* These two take it out of the sums before a change, with a `sign` of -1, and put it back. */
static void sum_tenant(lattice_scheduler *scheduler, const struct tenant *tenant, int sign)
{
    scheduler->target_shares += (uint64_t)sign * millionths(tenant->settings.target_share);
    if (does_tenant_count(tenant) && tenant->settings.target_share == 0)
        scheduler->untargeted_count += (size_t)sign;
}

static void sum_user(const struct user *user, int sign)
{
    if (does_user_count(user))
        user->tenant->user_shares += (uint64_t)sign * share_of(user);
}

void lattice__sched_count_job(lattice_scheduler *scheduler, struct user *user, int change)
{
    sum_tenant(scheduler, user->tenant, -1);
    sum_user(user, -1);
    user->account.job_count += (size_t)change;
    user->tenant->account.job_count += (size_t)change;
    if (user->tenant->account.job_count)
        lattice__list_append(&scheduler->active_tenants, &user->tenant->active_link);
    else
        lattice__list_remove(&user->tenant->active_link);
    sum_user(user, 1);
    sum_tenant(scheduler, user->tenant, 1);
}

double lattice__sched_tenant_target(const lattice_scheduler *scheduler, const struct tenant *tenant)
{
    if (tenant->settings.target_share > 0)
        return tenant->settings.target_share;
    double left = (double)room_under(MILLION, scheduler->target_shares) / MILLION;
    return left / (double)(scheduler->untargeted_count + !does_tenant_count(tenant));
}

double lattice__sched_user_target(const struct user *user)
{
    uint64_t share = share_of(user);
    uint64_t all = user->tenant->user_shares + (does_user_count(user) ? 0 : share);
    return (double)share / (double)all;
}

static lattice_status check_number(const char *owner, const char *member, double value, double most,
                                   lattice_error *error)
{
    if (value >= 0 && value <= most)
        return LATTICE_OK;
    lattice__describe(error, LATTICE_ERR_INVALID, "", "the %s of \"%s\" is %g", member,
                      name_or_default(owner), value);
    lattice__error_set_hint(error, "Use a number from 0 to %.0f.", most);
    return LATTICE_ERR_INVALID;
}

lattice_status lattice_scheduler_set_tenant(lattice_scheduler *scheduler,
                                            const lattice_scheduler_tenant *tenant,
                                            lattice_error *error)
{
    lattice_scheduler_tenant given;
    TRY(lattice__options_copy(&given, sizeof(given), tenant, error));
    /* A tiny budget can be overspent many times, and all that matters is that it is. */
    if (given.budget_used > GREATEST_NUMBER)
        given.budget_used = GREATEST_NUMBER;
    TRY(check_number(given.name, "target_share", given.target_share, 1, error));
    TRY(check_number(given.name, "budget_used", given.budget_used, GREATEST_NUMBER, error));
    TRY(check_number(given.name, "burst", given.burst, GREATEST_NUMBER, error));

    struct tenant *known = lattice__sched_ensure_tenant(scheduler, given.name);
    if (!known)
        return lattice__fail_nomem(error);
    sum_tenant(scheduler, known, -1);
    known->settings = given;
    known->settings.size = sizeof(given);
    known->settings.name = known->name;
    sum_tenant(scheduler, known, 1);
    note_change(scheduler);
    return LATTICE_OK;
}

lattice_status lattice_scheduler_set_user(lattice_scheduler *scheduler,
                                          const lattice_scheduler_user *user, lattice_error *error)
{
    lattice_scheduler_user given;
    TRY(lattice__options_copy(&given, sizeof(given), user, error));
    TRY(check_number(given.name, "share", given.share, GREATEST_NUMBER, error));
    struct user *known = lattice__sched_ensure_user(scheduler, given.tenant, given.name);
    if (!known)
        return lattice__fail_nomem(error);
    sum_user(known, -1);
    known->settings = given;
    known->settings.size = sizeof(given);
    known->settings.tenant = known->tenant->name;
    known->settings.name = known->name;
    sum_user(known, 1);
    note_change(scheduler);
    return LATTICE_OK;
}

static void remember(struct history *history, uint64_t run_ms)
{
    *history = (struct history){ { GREATER(run_ms, 1), history->run_ms[0] } };
}

lattice_status lattice_scheduler_add_run_time(lattice_scheduler *scheduler, const char *tenant,
                                              const char *user, uint64_t run_ms,
                                              lattice_error *error)
{
    struct user *known = lattice__sched_ensure_user(scheduler, tenant, user);
    if (!known)
        return lattice__fail_nomem(error);
    remember(&known->history, run_ms);
    remember(&scheduler->history, run_ms);
    if ((double)run_ms >= lattice__sched_longest_run_ms(scheduler, scheduler->clock.latest_ms)) {
        scheduler->longest_run_ms = run_ms;
        scheduler->longest_run_at_ms = scheduler->clock.latest_ms;
    }
    note_change(scheduler);
    return LATTICE_OK;
}
