#include "world.h"

#include <inttypes.h>

#include "base/macros.h"

/* Long enough for the wait to outweigh a class. */
#define TICK_MS UINT64_C(300000)

static const char *const node_names[NODE_COUNT] = { "0", "1", "2", "3", "4", "5", "6", "7", "8" };
static const char *const group_names[] = { NULL, "a", "b", "c" };
static const char *const feature_names[] = { "x", "y" };
static const char *const alternatives[] = { NULL, "x", "y", "x|y" };

static unsigned below(struct world *world, unsigned bound)
{
    return (unsigned)random_below(&world->seed, bound);
}

static bool one_in(struct world *world, unsigned odds)
{
    return below(world, odds) == 0;
}

static const char *const *names_of(unsigned mask, const char *const *names, const char **list)
{
    size_t count = 0;
    for (; mask; mask &= mask - 1)
        list[count++] = names[__builtin_ctz(mask)];
    list[count] = NULL;
    return list;
}

void require_in(const struct world *world, bool holds, const char *condition)
{
    if (!holds)
        ck_abort_msg("world %u at %" PRIu64 " ms: %s", world->number, world->now_ms, condition);
}

unsigned mask_of(const char *const *names, size_t count)
{
    unsigned mask = 0;
    for (size_t i = 0; i < count; i++)
        mask |= 1U << (names[i][0] - '0');
    if (count_of(mask) != count)
        ck_abort_msg("a node is listed twice");
    return mask;
}

static void set_node(struct world *world, unsigned index)
{
    struct world_node *node = &world->nodes[index];
    if (!node->exists)
        *node = (struct world_node){ .exists = true, .availability = LATTICE_AVAILABLE };
    node->topology = below(world, 4);
    node->conformance = below(world, 3);
    node->gpus = below(world, 3);
    node->features = below(world, 4);

    const char *features[3];
    lattice_scheduler_node given = {
        .size = sizeof(given),
        .name = node_names[index],
        .topology_group = group_names[node->topology],
        .conformance_group = group_names[node->conformance],
        .gpu_count = node->gpus,
        .features = names_of(node->features, feature_names, features),
    };
    assert_ok(lattice_scheduler_set_node(world->scheduler, &given, &last_error));
}

static void set_trust(struct world *world, unsigned index)
{
    static const double scores[] = { 0, 0.9995, 0.995, 0.98, 0.9 };
    struct world_node *node = &world->nodes[index];
    node->tier = below(world, ARRAY_LENGTH(scores));
    node->suspect_gpus = one_in(world, 4);
    node->held_gpus = one_in(world, 4) ? 1 + below(world, 2) : 0;
    lattice_scheduler_trust trust = { sizeof(trust), scores[node->tier], node->suspect_gpus,
                                      node->held_gpus };
    assert_ok(
        lattice_scheduler_set_trust(world->scheduler, node_names[index], &trust, &last_error));
}

static void change_node(struct world *world, unsigned index)
{
    struct world_node *node = &world->nodes[index];
    if (!node->exists || one_in(world, 5)) {
        set_node(world, index);
    } else if (world->has_trust && one_in(world, 2)) {
        set_trust(world, index);
    } else if (one_in(world, 10)) {
        assert_ok(lattice_scheduler_remove_node(world->scheduler, node_names[index], &last_error));
        node->exists = false;
        for (unsigned id = 0; id < JOB_COUNT; id++)
            world->jobs[id].nodes &= ~(1U << index);
    } else {
        node->availability =
            one_in(world, 4) ? LATTICE_RELEASING + below(world, 2) : LATTICE_AVAILABLE;
        assert_ok(lattice_scheduler_set_availability(world->scheduler, node_names[index],
                                                     node->availability, &last_error));
    }
}

static void set_tenant(struct world *world, unsigned index)
{
    world->quotas[index] = one_in(world, 2) ? 2 + below(world, 6) : 0;
    lattice_scheduler_tenant tenant = { .size = sizeof(tenant),
                                        .name = group_names[index],
                                        .max_nodes = world->quotas[index],
                                        .target_share = 0.3 };
    tenant.budget_used = 0.45 * below(world, 3);
    assert_ok(lattice_scheduler_set_tenant(world->scheduler, &tenant, &last_error));
}

static unsigned some_nodes(struct world *world)
{
    unsigned nodes = 0;
    while (one_in(world, 4))
        nodes |= 1U << below(world, NODE_COUNT);
    return nodes;
}

static struct world_job invent_job(struct world *world)
{
    struct world_job job = { .exists = true, .submit_ms = world->now_ms - TICK_MS };
    if (!world->is_plain) {
        job.gpus = one_in(world, 3) ? 1 + below(world, 2) : 0;
        job.any_feature = one_in(world, 3) ? below(world, 4) : 0;
        job.required = some_nodes(world);
        job.excluded = some_nodes(world);
    }
    job.tenant = below(world, TENANT_COUNT);
    job.min_nodes = 1 + below(world, one_in(world, 2) ? 2 : 6);
    job.min_nodes = GREATER(job.min_nodes, count_of(job.required));
    job.max_nodes = job.min_nodes + (one_in(world, 4) ? below(world, 4) : 0);
    job.limit_ms = one_in(world, 4) ? 0 : (1 + below(world, 20)) * TICK_MS;
    job.begin_ms = one_in(world, 10) ? world->now_ms + below(world, 5) * TICK_MS : 0;
    job.is_held = one_in(world, 20);
    return job;
}

static void submit(struct world *world, unsigned id)
{
    const struct world_job job = world->jobs[id] = invent_job(world);
    const char *required[NODE_COUNT + 1], *excluded[NODE_COUNT + 1];
    const char *features[] = { alternatives[job.any_feature], NULL };
    lattice_scheduler_job given = {
        .size = sizeof(given),
        .id = id,
        .tenant = group_names[job.tenant],
        .submit_time_ms = job.submit_ms,
        .begin_time_ms = job.begin_ms,
        .time_limit_ms = job.limit_ms,
        .min_nodes = job.min_nodes,
        .max_nodes = job.max_nodes,
        .required_nodes = names_of(job.required, node_names, required),
        .excluded_nodes = names_of(job.excluded, node_names, excluded),
        .features = features,
        .gpus = job.gpus,
        .priority_class = one_in(world, 4) ? 5 : 0,
        .flags = job.is_held ? LATTICE_SCHEDULER_JOB_HELD : 0,
    };
    assert_ok(lattice_scheduler_add_job(world->scheduler, &given, &last_error));
}

static void change_job(struct world *world, unsigned id)
{
    struct world_job *job = &world->jobs[id];
    if (!job->exists) {
        submit(world, id);
    } else if (job->is_held || one_in(world, 20)) {
        job->is_held = !job->is_held;
        assert_ok(lattice_scheduler_set_held(world->scheduler, id, job->is_held, &last_error));
    } else if (job->is_running && one_in(world, 8)) {
        assert_ok(lattice_scheduler_requeue_job(world->scheduler, id, &last_error));
        job->is_running = false;
        job->nodes = 0;
    } else if (job->is_running || one_in(world, 2)) {
        assert_ok(lattice_scheduler_remove_job(world->scheduler, id, &last_error));
        *job = (struct world_job){ 0 };
    }
}

void create_world(struct world *world, unsigned number)
{
    *world = (struct world){ .number = number,
                             .is_plain = number % 3 == 0,
                             .has_trust = number % 5 < 2,
                             .is_easy = number % 2 == 0,
                             .seed = number,
                             .now_ms = TICK_MS };
    /* Once its jobs have waited this long, bin packing is backfill by time limits and scores. */
    lattice_scheduler_options options = { sizeof(options), .reference_wait_ms = TICK_MS };
    assert_ok(lattice_scheduler_new(&options, &world->scheduler, &last_error));
    lattice_scheduler_vcluster vcluster = { sizeof(vcluster),
                                            .flags = LATTICE_VCLUSTER_NO_PREEMPT };
    vcluster.policy = world->is_easy ? LATTICE_POLICY_EASY : LATTICE_POLICY_BIN_PACK;
    assert_ok(lattice_scheduler_set_vcluster(world->scheduler, &vcluster, &last_error));
    for (unsigned i = 0; i < NODE_COUNT; i++) {
        set_node(world, i);
        if (world->has_trust)
            set_trust(world, i);
    }
}

void change_world(struct world *world)
{
    world->now_ms += below(world, 3) * TICK_MS;
    for (unsigned changes = below(world, 8); changes > 0; changes--) {
        if (one_in(world, 30))
            set_tenant(world, below(world, TENANT_COUNT));
        else if (one_in(world, 5))
            change_node(world, below(world, NODE_COUNT));
        else
            change_job(world, below(world, JOB_COUNT));
    }
}

struct decisions step_world(struct world *world)
{
    const lattice_placement *placements;
    struct decisions decisions = { 0 };
    assert_ok(lattice_scheduler_step(world->scheduler, world->now_ms, &placements, &decisions.count,
                                     &last_error));
    require(world, decisions.count <= JOB_COUNT);
    for (size_t i = 0; i < decisions.count; i++) {
        decisions.placed[i].id = (unsigned)placements[i].job_id;
        decisions.placed[i].nodes = mask_of(placements[i].nodes, placements[i].node_count);
    }
    return decisions;
}

void start_job(struct world *world, unsigned id, unsigned nodes)
{
    world->jobs[id].is_running = true;
    world->jobs[id].nodes = nodes;
    world->jobs[id].start_ms = world->now_ms;
}
