/* The limits on tenants and users, and the budgets for power and storage bandwidth. */
#include <string.h>

#include "core/sched/decide.h"

enum {
    LIMIT_COUNT = 5
};

/* A limit with what a job needs of it, for each node or once. */
struct meter {
    lattice_wait_reason reason;
    const char *unit;
    uint64_t most, held, pledged;
    uint64_t for_each_node, once;
    bool is_on_gpus;
};

static struct tally pledged_to(const lattice_scheduler *scheduler, const struct account *account)
{
    return account->pledged_in == scheduler->plan.sweep ? account->pledged : (struct tally){ 0 };
}

static uint64_t most_jobs_of(const struct user *user)
{
    return user->settings.size ? user->settings.max_running_jobs
                               : user->tenant->settings.user_max_running_jobs;
}

uint64_t lattice__sched_most_gpus(const struct user *user)
{
    return user->settings.size ? user->settings.max_gpus : user->tenant->settings.user_max_gpus;
}

static bool has_burst(const struct tenant *tenant)
{
    return tenant->settings.burst > 0 && tenant->settings.target_share > 0;
}

static bool has_tenant_limit(const struct tenant *tenant)
{
    return tenant->settings.max_nodes || tenant->settings.max_running_jobs || has_burst(tenant);
}

static bool has_user_limit(const struct user *user)
{
    return most_jobs_of(user) || lattice__sched_most_gpus(user);
}

static uint64_t count_burst_nodes(const lattice_scheduler *scheduler, const struct queue *queue)
{
    const struct tenant *tenant = queue->user->tenant;
    if (!has_burst(tenant))
        return 0;
    /* The margin makes up for fractions such as 0.1, which a double cannot hold. */
    double nodes =
        tenant->settings.burst * tenant->settings.target_share * (double)scheduler->nodes.count;
    uint64_t always = tenant->account.held.jobs ? 1 : queue->request.min_nodes;
    return GREATER((uint64_t)(nodes + 1e-6), always);
}

static void read_meters(const lattice_scheduler *scheduler, const struct queue *queue,
                        struct meter meters[LIMIT_COUNT])
{
    const struct user *user = queue->user;
    const lattice_scheduler_tenant *settings = &user->tenant->settings;
    struct tally tenant_held = user->tenant->account.held, user_held = user->account.held;
    struct tally tenant_pledged = pledged_to(scheduler, &user->tenant->account);
    struct tally user_pledged = pledged_to(scheduler, &user->account);
    uint64_t jobs = !is_extension(queue);
    const struct meter read[LIMIT_COUNT] = {
        { LATTICE_WAIT_QUOTA, "nodes", settings->max_nodes, tenant_held.nodes, tenant_pledged.nodes,
          .for_each_node = 1 },
        { LATTICE_WAIT_QUOTA, "jobs", settings->max_running_jobs, tenant_held.jobs,
          tenant_pledged.jobs, .once = jobs },
        { LATTICE_WAIT_USER_LIMIT, "jobs", most_jobs_of(user), user_held.jobs, user_pledged.jobs,
          .once = jobs },
        { LATTICE_WAIT_USER_LIMIT, "GPUs", lattice__sched_most_gpus(user), user_held.gpus,
          user_pledged.gpus, .for_each_node = queue->request.gpus, .is_on_gpus = true },
        { LATTICE_WAIT_BURST, "nodes", count_burst_nodes(scheduler, queue), tenant_held.nodes,
          tenant_pledged.nodes, .for_each_node = 1 },
    };
    memcpy(meters, read, sizeof(read));
}

struct limit lattice__sched_find_limit(const lattice_scheduler *scheduler,
                                       const struct queue *queue)
{
    if (!has_tenant_limit(queue->user->tenant) && !has_user_limit(queue->user))
        return (struct limit){ LATTICE_WAIT_NONE };
    struct meter meters[LIMIT_COUNT];
    read_meters(scheduler, queue, meters);
    for (const struct meter *meter = meters; meter < meters + LIMIT_COUNT; meter++) {
        uint64_t needed = meter->once + meter->for_each_node * queue->request.min_nodes;
        if (needed > room_under(meter->most, meter->held))
            return (struct limit){ meter->reason, meter->unit, meter->most,
                                   meter->held,   needed,      meter->is_on_gpus };
    }
    return (struct limit){ LATTICE_WAIT_NONE };
}

size_t lattice__sched_count_room(const lattice_scheduler *scheduler, const struct queue *queue)
{
    uint64_t nodes = queue->request.max_nodes;
    if (!has_tenant_limit(queue->user->tenant) && !has_user_limit(queue->user))
        return nodes;
    struct meter meters[LIMIT_COUNT];
    read_meters(scheduler, queue, meters);
    for (const struct meter *meter = meters; meter < meters + LIMIT_COUNT; meter++) {
        uint64_t room = room_under(meter->most, meter->held + meter->pledged);
        if (room < meter->once)
            return 0;
        if (meter->for_each_node)
            nodes = LESSER(nodes, room / meter->for_each_node);
    }
    return nodes;
}

void lattice__sched_pledge(lattice_scheduler *scheduler, const struct queue *queue)
{
    struct account *accounts[] = { &queue->user->account, &queue->user->tenant->account };
    for (size_t i = 0; i < ARRAY_LENGTH(accounts); i++) {
        struct tally pledged = pledged_to(scheduler, accounts[i]);
        pledged.jobs++;
        pledged.nodes += queue->request.min_nodes;
        pledged.gpus += (uint64_t)queue->request.min_nodes * queue->request.gpus;
        accounts[i]->pledged = pledged;
        accounts[i]->pledged_in = scheduler->plan.sweep;
    }
}

bool lattice__sched_share_limit(const struct queue *queue, const struct queue *holder)
{
    const struct user *user = queue->user;
    return (user->tenant == holder->user->tenant && has_tenant_limit(user->tenant)) ||
           (user == holder->user && has_user_limit(user));
}

bool lattice__sched_has_power_budget(const lattice_scheduler *scheduler)
{
    return scheduler->options.power_watts && scheduler->layout.by_watts;
}

struct draw lattice__sched_budget_left(const lattice_scheduler *scheduler, struct draw drawn)
{
    return (struct draw){ room_under(scheduler->options.power_watts, drawn.watts),
                          room_under(scheduler->options.storage_bandwidth, drawn.bandwidth) };
}
