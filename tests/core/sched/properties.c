/* What must hold after every step in random worlds. A failure names the world, which replays it. */
#include "base/macros.h"
#include "oracle.h"

enum {
    WORLD_COUNT = 1500,
    STEP_COUNT = 120,
};

/* A step replayed job by job, in the order of their scores. */
struct audit {
    struct world *world;
    unsigned order[JOB_COUNT];
    size_t count;
    const struct world_job *head; /* The first job that had to wait for nodes. */
    unsigned passed[JOB_COUNT];   /* The ids of all that did so far. */
    size_t passed_count;
};

static double score_of(const struct world *world, unsigned id)
{
    lattice_cost_score score;
    assert_ok(lattice_scheduler_get_score(world->scheduler, id, &score, &last_error));
    return score.total;
}

static lattice_wait_reason reason_of(const struct world *world, unsigned id)
{
    lattice_wait_reason reason;
    assert_ok(lattice_scheduler_get_reason(world->scheduler, id, &reason, &last_error));
    return reason;
}

struct reserved {
    uint64_t start_ms, nodes;
};

static struct reserved reservation_of(const struct world *world, unsigned id)
{
    lattice_reservation found;
    assert_ok(lattice_scheduler_get_reservation(world->scheduler, id, &found, &last_error));
    return (struct reserved){ found.start_time_ms, mask_of(found.nodes, found.node_count) };
}

static bool goes_before(const struct world *world, unsigned a, unsigned b)
{
    double a_score = score_of(world, a), b_score = score_of(world, b);
    if (a_score != b_score && !world->is_easy)
        return a_score > b_score;
    uint64_t a_ms = world->jobs[a].submit_ms, b_ms = world->jobs[b].submit_ms;
    return a_ms != b_ms ? a_ms < b_ms : a < b;
}

static void rank_waiting_jobs(struct audit *audit)
{
    for (unsigned id = 0; id < JOB_COUNT; id++) {
        if (!audit->world->jobs[id].exists || audit->world->jobs[id].is_running)
            continue;
        size_t at = audit->count++;
        for (; at > 0 && goes_before(audit->world, id, audit->order[at - 1]); at--)
            audit->order[at] = audit->order[at - 1];
        audit->order[at] = id;
    }
}

/* How many of the nodes that the job needs are not held by a job without a limit. */
static unsigned count_assured(const struct world *world, const struct world_job *job)
{
    unsigned nodes = nodes_idle_by(world, NEVER - 1) & matching_nodes(world, job);
    unsigned others =
        LESSER(count_of(nodes & ~job->required), job->min_nodes - count_of(job->required));
    return count_of(nodes & job->required) + others;
}

static bool would_delay(const struct world *world, const struct world_job *waiting, unsigned id,
                        unsigned nodes)
{
    struct world after = *world;
    start_job(&after, id, nodes);
    return earliest_start(&after, waiting) > earliest_start(world, waiting) ||
           count_assured(&after, waiting) < count_assured(world, waiting) ||
           quota_left(&after, waiting->tenant) < waiting->min_nodes;
}

/* An open-ended reservation keeps particular nodes from jobs without a limit. */
static unsigned kept_for(const struct world *world, unsigned id)
{
    struct reserved reserved = reservation_of(world, id);
    return reserved.start_ms == NEVER ? (unsigned)reserved.nodes : 0;
}

/* The nodes that no job passed over can tell from `node`. */
static unsigned find_alike(const struct audit *audit, unsigned node)
{
    unsigned alike = ALL_NODES;
    for (size_t i = 0; i < audit->passed_count; i++) {
        const struct world_job *job = &audit->world->jobs[audit->passed[i]];
        unsigned sets[] = { matching_nodes(audit->world, job), job->required,
                            kept_for(audit->world, audit->passed[i]) };
        for (size_t j = 0; j < ARRAY_LENGTH(sets); j++)
            alike &= sets[j] & node ? sets[j] : ~sets[j];
    }
    return alike;
}

/* Whether the job could have had `other` in place of `nodes`, at no cost to the jobs ahead. */
static bool is_alternative(const struct audit *audit, unsigned id, unsigned nodes, unsigned other)
{
    const struct world *world = audit->world;
    unsigned contested = 0;
    bool do_compete = false, is_any_delayed = false;
    for (size_t i = 0; i < audit->passed_count; i++) {
        const struct world_job *job = &world->jobs[audit->passed[i]];
        if (!world->jobs[id].limit_ms && kept_for(world, audit->passed[i]) & other)
            return false;
        do_compete |= (contested & matching_nodes(world, job)) != 0;
        contested |= matching_nodes(world, job);
        is_any_delayed |= would_delay(world, job, id, other);
    }
    if (!do_compete)
        return !is_any_delayed;

    /* Jobs that compete delay each other too, so only a swap of like for like is surely free. */
    for (unsigned node = 1; node < ALL_NODES; node <<= 1) {
        unsigned alike = find_alike(audit, node) & contested;
        if (count_of(other & alike) > count_of(nodes & alike))
            return false;
    }
    return true;
}

/* Whether `other` would have been the better choice, by the rules that are exact. */
static bool is_better(const struct world *world, const struct world_job *job, unsigned other,
                      unsigned nodes)
{
    unsigned suspect = count_suspect(world, job, nodes), doubted = count_doubted(world, job, nodes);
    if (count_suspect(world, job, other) != suspect)
        return count_suspect(world, job, other) < suspect;
    if (count_doubted(world, job, other) != doubted)
        return count_doubted(world, job, other) < doubted;
    /* A job that needs doubted nodes takes all the others first, wherever they are. */
    if (doubted && doubted < count_of(nodes & ~job->required))
        return false;
    if (suspect && suspect < doubted)
        return false;
    if (spread_of(world, other) != spread_of(world, nodes))
        return spread_of(world, other) < spread_of(world, nodes);
    /* Mixed conformance groups are counted by the scheduler, and not here. */
    return has_much_to_lose(job, count_of(nodes)) && spread_of(world, nodes) % 2 == 0 &&
           tier_rank_of(world, job, other) < tier_rank_of(world, job, nodes);
}

static void check_choice(const struct audit *audit, unsigned id, unsigned nodes)
{
    const struct world *world = audit->world;
    unsigned unowned = free_nodes(world);
    for (unsigned other = unowned; other; other = next_subset(other, unowned)) {
        if (is_placement(world, &world->jobs[id], other, count_of(nodes)) &&
            is_better(world, &world->jobs[id], other, nodes))
            require(world, !is_alternative(audit, id, nodes, other));
    }
}

static void check_placement(const struct audit *audit, unsigned id, unsigned nodes)
{
    const struct world *world = audit->world;
    const struct world_job *job = &world->jobs[id];
    unsigned count = count_of(nodes), unowned = free_nodes(world);
    require(world, plain_reason(world, job) == LATTICE_WAIT_NONE);
    require(world, (nodes & ~unowned) == 0);
    require(world, is_placement(world, job, nodes, count));

    unsigned most = LESSER(job->max_nodes, quota_left(world, job->tenant));
    most = LESSER(most, count_of(unowned & matching_nodes(world, job)));
    require(world, count >= job->min_nodes && count <= most);
    /* It does without the extra nodes that are more doubted than those that it has. */
    unsigned left = unowned & matching_nodes(world, job) & ~nodes;
    bool shuns_rest =
        count_suspect(world, job, nodes) == 0 &&
        (count_doubted(world, job, nodes) ? count_suspect(world, job, left)
                                          : count_doubted(world, job, left)) == count_of(left);
    require(world, audit->head ? !would_delay(world, audit->head, id, nodes)
                               : count == most || shuns_rest);
    check_choice(audit, id, nodes);
}

static void replay_step(struct audit *audit, const struct decisions *decisions)
{
    struct world *world = audit->world;
    size_t next = 0;
    for (size_t i = 0; i < audit->count; i++) {
        unsigned id = audit->order[i];
        const struct world_job *job = &world->jobs[id];
        if (next < decisions->count && decisions->placed[next].id == id) {
            check_placement(audit, id, decisions->placed[next].nodes);
            start_job(world, id, decisions->placed[next++].nodes);
            continue;
        }
        lattice_wait_reason reason = plain_reason(world, job);
        require(world, reason != LATTICE_WAIT_NONE || audit->head);
        if (reason == LATTICE_WAIT_NONE || reason == LATTICE_WAIT_RESOURCES) {
            audit->passed[audit->passed_count++] = id;
            if (!audit->head)
                audit->head = job;
        }
    }
    require(world, next == decisions->count);
}

static void check_reservations(const struct audit *audit)
{
    const struct world *world = audit->world;
    uint64_t timed = 0;
    for (size_t i = 0; i < audit->count; i++) {
        const struct world_job *job = &world->jobs[audit->order[i]];
        struct reserved reserved = reservation_of(world, audit->order[i]);
        if (job == audit->head)
            require(world, reserved.nodes && reserved.start_ms == earliest_start(world, job));
        if (!reserved.nodes)
            continue;
        require(world, !job->is_running && quota_left(world, job->tenant) >= job->min_nodes);
        require(world, is_placement(world, job, reserved.nodes, job->min_nodes));
        require(world, (reserved.nodes & ~nodes_idle_by(world, reserved.start_ms)) == 0);
        require(world, (reserved.nodes & timed) == 0);
        timed |= reserved.start_ms == NEVER ? 0 : reserved.nodes;
    }
}

static void check_every_start_would_delay_head(const struct audit *audit, unsigned id)
{
    const struct world *world = audit->world;
    const struct world_job *job = &world->jobs[id];
    unsigned unowned = free_nodes(world);
    for (unsigned nodes = unowned; nodes; nodes = next_subset(nodes, unowned)) {
        if (is_placement(world, job, nodes, job->min_nodes))
            require(world, would_delay(world, audit->head, id, nodes));
    }
}

static void check_reasons(const struct audit *audit)
{
    const struct world *world = audit->world;
    size_t reservations_ahead = 0;
    for (size_t i = 0; i < audit->count; i++) {
        unsigned id = audit->order[i];
        if (world->jobs[id].is_running)
            continue;
        lattice_wait_reason expected = plain_reason(world, &world->jobs[id]);
        if (expected == LATTICE_WAIT_NONE) {
            expected = LATTICE_WAIT_PRIORITY;
            require(world, audit->head && reservations_ahead > 0);
            /* An open-ended reservation keeps particular nodes even where others would do. */
            if (reservations_ahead == 1 &&
                (!audit->head->required || earliest_start(world, audit->head) != NEVER))
                check_every_start_would_delay_head(audit, id);
        }
        require(world, reason_of(world, id) == expected);
        reservations_ahead += reservation_of(world, id).nodes != 0;
    }
}

START_TEST(every_step_agrees_with_the_oracle)
{
    for (unsigned number = 0; number < WORLD_COUNT; number++) {
        struct world world;
        create_world(&world, number);
        for (unsigned step = 0; step < STEP_COUNT; step++) {
            change_world(&world);
            /* A change, so that the scheduler looks at the same time as the oracle. */
            assert_ok(lattice_scheduler_set_energy_price(world.scheduler, 0, &last_error));
            struct decisions decisions = step_world(&world);
            struct audit audit = { .world = &world };
            rank_waiting_jobs(&audit);
            replay_step(&audit, &decisions);
            check_reservations(&audit);
            check_reasons(&audit);
        }
        lattice_scheduler_free(world.scheduler);
    }
}
END_TEST

static void save_and_restore(struct world *world)
{
    void *bytes;
    size_t size;
    assert_ok(lattice_scheduler_save(world->scheduler, &bytes, &size, &last_error));
    lattice_scheduler_free(world->scheduler);
    assert_ok(lattice_scheduler_restore(bytes, size, &world->scheduler, &last_error));
    lattice_free(bytes);
}

static void check_same_answers(const struct world *world, const struct world *twin)
{
    require(world, lattice_scheduler_get_deadline_ms(world->scheduler) ==
                       lattice_scheduler_get_deadline_ms(twin->scheduler));
    for (unsigned id = 0; id < JOB_COUNT; id++) {
        if (!world->jobs[id].exists)
            continue;
        struct reserved first = reservation_of(world, id), second = reservation_of(twin, id);
        require(world, first.nodes == second.nodes && first.start_ms == second.start_ms);
        require(world, reason_of(world, id) == reason_of(twin, id));
        require(world, score_of(world, id) == score_of(twin, id));
    }
}

static void check_same_step(struct world *world, struct world *twin)
{
    struct decisions first = step_world(world), second = step_world(twin);
    require(world, memcmp(&first, &second, sizeof(first)) == 0);
    for (size_t i = 0; i < first.count; i++) {
        start_job(world, first.placed[i].id, first.placed[i].nodes);
        start_job(twin, first.placed[i].id, first.placed[i].nodes);
    }
}

START_TEST(saving_and_restoring_at_any_point_changes_no_decision)
{
    for (unsigned number = 0; number < WORLD_COUNT / 3; number++) {
        struct world world, twin;
        create_world(&world, number);
        create_world(&twin, number);
        uint64_t seed = number;
        for (unsigned turn = 0; turn < 2 * STEP_COUNT; turn++) {
            if (turn % 2 == 0) {
                change_world(&world);
                change_world(&twin);
            } else {
                check_same_step(&world, &twin);
            }
            if (random_below(&seed, 8) == 0)
                save_and_restore(&twin);
            if (random_below(&seed, 4) == 0)
                check_same_answers(&world, &twin);
        }
        lattice_scheduler_free(world.scheduler);
        lattice_scheduler_free(twin.scheduler);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, every_step_agrees_with_the_oracle);
    tcase_add_test(tests, saving_and_restoring_at_any_point_changes_no_decision);
}
