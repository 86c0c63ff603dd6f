/* What must hold at random sites that use every feature. A failure names the site. */
#include "base/macros.h"
#include "site.h"

enum {
    SITE_COUNT = 360,
    STEP_COUNT = 150,
};

#define AFTER_ALL_BOOKINGS_MS UINT64_C(86400000)

#define FOR_EACH_JOB(job, site)                                                              \
    for (const struct site_job *(job) = (site)->jobs + 1; (job) <= (site)->jobs + SITE_JOBS; \
         (job)++)

static unsigned count_of(unsigned nodes)
{
    return (unsigned)__builtin_popcount(nodes);
}

static bool is_within(uint64_t amount, uint64_t most)
{
    return !most || amount <= most;
}

static bool is_claim(const struct site *site, const struct site_job *job)
{
    return site->vclusters[job->vcluster].policy == LATTICE_POLICY_RESERVATION;
}

static bool is_preemptible(const struct site *site, const struct site_job *job)
{
    bool is_fragile = job->given.flags & LATTICE_SCHEDULER_JOB_FRAGILE;
    return job->given.priority_class < (is_fragile ? 7 : 10) && !is_claim(site, job) &&
           !(job->given.flags & LATTICE_SCHEDULER_JOB_NO_PREEMPT);
}

static uint64_t end_of(const struct site_job *job)
{
    return job->given.time_limit_ms ? job->start_ms + job->given.time_limit_ms : UINT64_MAX;
}

static unsigned home_of(const struct site *site, unsigned vcluster)
{
    unsigned nodes = 0;
    for (unsigned i = 0; vcluster && i < SITE_NODES; i++)
        nodes |= (unsigned)(site->nodes[i].home == site->vclusters[vcluster].name) << i;
    return nodes;
}

static void check_node(const struct site *site, const struct site_job *placed, unsigned index)
{
    uint64_t cpus = 0, gpus = 0, memory_bytes = 0;
    bool has_cxl = false;
    FOR_EACH_JOB (job, site) {
        if (!(job->nodes >> index & 1))
            continue;
        require(site, job == placed || (job->is_packed && placed->is_packed &&
                                        job->vcluster == placed->vcluster));
        cpus += GREATER(job->given.cpus, 1);
        gpus += job->given.gpus;
        has_cxl |= job->given.flags & LATTICE_SCHEDULER_JOB_CXL_MEMORY;
        memory_bytes += job->given.memory_bytes;
    }
    const lattice_scheduler_node *node = &site->nodes[index];
    require(site, site->availability[index] == LATTICE_AVAILABLE);
    require(site, cpus <= node->cpus && gpus <= node->gpu_count);
    require(site, memory_bytes <= node->memory_bytes + (has_cxl ? node->cxl_memory_bytes : 0));
    require(site, !placed->given.gpus || gpus + site->trusts[index].held_gpus <= node->gpu_count);
}

static void check_limits(const struct site *site, const struct site_job *placed)
{
    uint64_t nodes = 0, jobs = 0, user_jobs = 0, user_gpus = 0, bandwidth = 0, watts = 0;
    unsigned busy = 0, busy_before = 0;
    FOR_EACH_JOB (job, site) {
        busy |= job->nodes;
        busy_before |= job != placed ? job->nodes : 0;
        bandwidth += job->is_running ? job->given.storage_bandwidth : 0;
        if (!job->is_running || job->tenant != placed->tenant)
            continue;
        nodes += count_of(job->nodes);
        jobs++;
        user_jobs += job->given.user == placed->given.user;
        user_gpus +=
            job->given.user == placed->given.user ? job->given.gpus * count_of(job->nodes) : 0;
    }
    for (unsigned i = 0; i < SITE_NODES; i++)
        watts += busy >> i & 1 ? site->nodes[i].power_watts : 0;

    const lattice_scheduler_tenant *tenant = &site->tenants[placed->tenant];
    require(site, is_within(nodes, tenant->max_nodes) && is_within(jobs, tenant->max_running_jobs));
    require(site, is_within(user_jobs, tenant->user_max_running_jobs));
    require(site, !placed->given.gpus || is_within(user_gpus, tenant->user_max_gpus));
    require(site, jobs == 1 || is_within(nodes, (uint64_t)(tenant->burst * tenant->target_share *
                                                           SITE_NODES)));
    require(site, !placed->given.storage_bandwidth ||
                      is_within(bandwidth, site->options.storage_bandwidth));
    require(site, busy == busy_before || is_within(watts, site->options.power_watts));
}

static void check_rights(const struct site *site, const struct site_job *job)
{
    uint64_t end_ms = job->booking && !job->given.time_limit_ms
                          ? site->bookings[job->booking].end_time_ms
                          : end_of(job);
    for (unsigned i = 1; i <= SITE_BOOKINGS; i++) {
        const lattice_scheduler_booking *booking = &site->bookings[i];
        bool overlaps = site->now_ms < booking->end_time_ms && end_ms > booking->start_time_ms;
        if (i != job->booking) {
            require(site, !overlaps || !(job->nodes & site->booked[i]));
            continue;
        }
        require(site, overlaps && site->now_ms >= booking->start_time_ms);
        require(site, !job->given.time_limit_ms || end_of(job) <= booking->end_time_ms);
        require(site, !(job->nodes & ~site->booked[i]));
    }
    for (unsigned owner = 0; owner < SITE_VCLUSTERS && !job->booking; owner++) {
        if (owner == job->vcluster || !(job->nodes & home_of(site, owner)))
            continue;
        require(site, is_preemptible(site, job));
        require(site, job->extra || !(job->given.flags & LATTICE_SCHEDULER_JOB_ELASTIC));
        require(site, !(site->vclusters[owner].flags & LATTICE_VCLUSTER_NO_LEND));
        require(site, !(site->vclusters[job->vcluster].flags & LATTICE_VCLUSTER_NO_BORROW));
    }
}

static void check_conformance(const struct site *site, const struct site_job *job)
{
    const char *group = site->nodes[__builtin_ctz(job->nodes)].conformance_group;
    for (unsigned rest = job->nodes; rest; rest &= rest - 1) {
        const lattice_scheduler_node *node = &site->nodes[__builtin_ctz(rest)];
        require(site, group && node->conformance_group == group && !node->flags);
    }
}

static void check_placement(const struct site *site, const struct site_job *job)
{
    require(site, job->given.size && job->given.begin_time_ms <= site->now_ms);
    require(site,
            !(job->given.flags & LATTICE_SCHEDULER_JOB_HELD) && !(job->required & ~job->nodes));
    require(site, count_of(job->nodes) >= job->given.min_nodes &&
                      count_of(job->nodes) <= job->given.max_nodes);
    for (unsigned rest = job->nodes; rest; rest &= rest - 1)
        check_node(site, job, (unsigned)__builtin_ctz(rest));
    check_limits(site, job);
    check_rights(site, job);
    if (job->given.flags & LATTICE_SCHEDULER_JOB_CONFORMING)
        check_conformance(site, job);
}

static void check_victim(const struct site *site, const struct outcome *outcome, unsigned id)
{
    const struct site_job *victim = &site->jobs[id], *heir = &site->jobs[outcome->heirs[id]];
    uint64_t reason = outcome->reasons[id];
    require(site, victim->is_running && !victim->is_stopping && is_preemptible(site, victim));
    require(site, (reason == LATTICE_PREEMPT_BOOKING) == !heir->given.size && !heir->is_running);
    require(site, !victim->cannot_save || is_claim(site, heir));
    if (reason == LATTICE_PREEMPT_RECLAIM) {
        require(site, victim->vcluster != heir->vcluster &&
                          victim->nodes & ~victim->extra & home_of(site, heir->vcluster));
        return;
    }
    require(site, !(site->vclusters[victim->vcluster].flags & LATTICE_VCLUSTER_NO_PREEMPT));
    require(site, reason != LATTICE_PREEMPT_CLAIM || is_claim(site, heir));
    if (reason != LATTICE_PREEMPT_PRIORITY)
        return;
    require(site, !(victim->given.flags & LATTICE_SCHEDULER_JOB_SERVICE) ||
                      !home_of(site, victim->vcluster));
    uint64_t fellows = 0;
    for (unsigned other = 1; other <= SITE_JOBS; other++)
        fellows += outcome->heirs[other] == outcome->heirs[id] && outcome->reasons[other] == reason;
    require(site, fellows <= site->options.max_victims);
    require(site, victim->given.priority_class < heir->given.priority_class);
    require(site, end_of(victim) > site->now_ms + site->options.near_completion_ms);
}

static void check_growth(struct site *site, struct site_job *job, unsigned node)
{
    require(site, job->is_running && !job->is_stopping && !(job->nodes & node));
    require(site, count_of(job->nodes) < job->wanted);
    unsigned index = (unsigned)__builtin_ctz(node), nodes = 0;
    FOR_EACH_JOB (other, site) {
        nodes += other->tenant == job->tenant ? count_of(other->nodes) : 0;
        require(site, !(other->nodes & node) || (other->is_packed && job->is_packed));
    }
    require(site, is_within(nodes + 1, site->tenants[job->tenant].max_nodes));
    job->nodes |= node;
    job->extra |= node;
    check_node(site, job, index);
    struct site_job part = *job;
    part.nodes = node;
    check_rights(site, &part);
}

static struct outcome step_and_check(struct site *site)
{
    struct outcome outcome;
    require(site, step_site(site, &outcome) == LATTICE_OK);
    for (unsigned id = 1; id <= SITE_JOBS; id++) {
        require(site, !outcome.placed[id] || !site->jobs[id].is_running);
        if (outcome.reasons[id])
            check_victim(site, &outcome, id);
    }
    accept_outcome(site, &outcome);
    for (unsigned id = 1; id <= SITE_JOBS; id++) {
        if (outcome.placed[id])
            check_placement(site, &site->jobs[id]);
    }
    for (unsigned id = 1; id <= SITE_JOBS; id++) {
        struct site_job *job = &site->jobs[id];
        require(site, !outcome.shrunk[id] || (!job->is_stopping && is_preemptible(site, job)));
        require(site, !(outcome.shrunk[id] & ~job->extra));
        if (outcome.grown[id])
            check_growth(site, job, (unsigned)outcome.grown[id]);
    }
    return outcome;
}

START_TEST(no_step_breaks_a_rule)
{
    uint64_t by_reason[LATTICE_PREEMPT_BOOKING + 1] = { 0 }, grown = 0, shrunk = 0;
    for (unsigned number = 0; number < SITE_COUNT; number++) {
        struct site site;
        create_site(&site, number);
        for (unsigned step = 0; step < STEP_COUNT; step++) {
            change_site(&site);
            struct outcome outcome = step_and_check(&site);
            for (unsigned id = 1; id <= SITE_JOBS; id++) {
                by_reason[outcome.reasons[id]]++;
                grown += outcome.grown[id] != 0;
                shrunk += outcome.shrunk[id] != 0;
            }
        }
        lattice_scheduler_free(site.scheduler);
    }
    for (size_t i = 1; i < ARRAY_LENGTH(by_reason); i++)
        ck_assert_uint_gt(by_reason[i], 100);
    ck_assert_uint_gt(grown, 100);
    ck_assert_uint_gt(shrunk, 10);
}
END_TEST

/* Steps, and requeues the victims, until nothing more happens. */
static void settle(struct site *site)
{
    for (unsigned round = 0;; round++) {
        require(site, round < SITE_JOBS);
        for (unsigned id = 1; id <= SITE_JOBS; id++)
            comply(site, id);
        struct outcome outcome = step_and_check(site),
                       nothing = { .deadline_ms = outcome.deadline_ms };
        if (memcmp(&outcome, &nothing, sizeof(outcome)) == 0 && outcome.deadline_ms > site->now_ms)
            return;
    }
}

START_TEST(preemptions_come_to_an_end)
{
    for (unsigned number = 0; number < SITE_COUNT / 2; number++) {
        struct site site;
        create_site(&site, number);
        for (unsigned step = 0; step < STEP_COUNT; step++) {
            change_site(&site);
            settle(&site);
        }
        lattice_scheduler_free(site.scheduler);
    }
}
END_TEST

static bool end_running_jobs(struct site *site)
{
    bool has_ended = false;
    for (unsigned id = 1; id <= SITE_JOBS; id++) {
        if (site->jobs[id].is_running) {
            require(site, !lattice_scheduler_remove_job(site->scheduler, id, NULL));
            site->jobs[id] = (struct site_job){ 0 };
            has_ended = true;
        }
    }
    return has_ended;
}

/* Brings back the nodes of one availability, the held GPUs with those that are unavailable, and
 * runs all the jobs that will start. */
static void run_dry(struct site *site, lattice_availability ended)
{
    for (unsigned i = 0; i < SITE_NODES; i++) {
        if (ended == LATTICE_UNAVAILABLE) {
            site->trusts[i].held_gpus = 0;
            require(site, !lattice_scheduler_set_trust(site->scheduler, site->nodes[i].name,
                                                       &site->trusts[i], NULL));
        }
        if (site->availability[i] == ended) {
            site->availability[i] = LATTICE_AVAILABLE;
            require(site, !lattice_scheduler_set_availability(site->scheduler, site->nodes[i].name,
                                                              LATTICE_AVAILABLE, NULL));
        }
    }
    do
        step_and_check(site);
    while (end_running_jobs(site));
    FOR_EACH_JOB (job, site) {
        lattice_wait_reason reason;
        if (!job->given.size)
            continue;
        require(site, !lattice_scheduler_get_reason(site->scheduler, job->given.id, &reason, NULL));
        require(site, reason != LATTICE_WAIT_RESOURCES && reason != LATTICE_WAIT_TOPOLOGY &&
                          reason != LATTICE_WAIT_PRIORITY);
    }
}

/* Such a job is accepted, since nodes can be brought into line. */
static bool lacks_conformance(const struct site *site, const struct site_job *job)
{
    const lattice_explanation *why;
    require(site, !lattice_scheduler_explain(site->scheduler, job->given.id, &why, NULL));
    if (why->reason == LATTICE_WAIT_POWER)
        return job->given.flags & LATTICE_SCHEDULER_JOB_CONFORMING && why->needed > why->limit;
    return why->reason == LATTICE_WAIT_CONFORMANCE && !why->holder_count &&
           (why->largest_group < job->given.min_nodes || job->required ||
            site->options.power_watts);
}

START_TEST(no_jobs_wait_for_each_other_on_an_idle_cluster)
{
    for (unsigned number = 0; number < 4 * SITE_COUNT; number++) {
        struct site site;
        create_site(&site, number);
        for (unsigned step = 0; step < STEP_COUNT / 8; step++) {
            change_site(&site);
            step_and_check(&site);
        }
        site.now_ms += AFTER_ALL_BOOKINGS_MS;
        run_dry(&site, LATTICE_RELEASING);
        run_dry(&site, LATTICE_UNAVAILABLE);
        for (unsigned id = 1; id <= SITE_JOBS; id++) {
            const struct site_job *job = &site.jobs[id];
            lattice_status status = lattice_scheduler_check_job(site.scheduler, &job->given, NULL);
            bool is_held = job->given.flags & LATTICE_SCHEDULER_JOB_HELD;
            require(&site, !job->given.size || status != LATTICE_OK || is_held ||
                               lacks_conformance(&site, job));
        }
        lattice_scheduler_free(site.scheduler);
    }
}
END_TEST

static void ask_about(const struct site *site, unsigned id)
{
    const lattice_explanation *why;
    lattice_wait_reason reason;
    lattice_reservation reservation;
    if (!site->jobs[id].given.size)
        return;
    require(site, !lattice_scheduler_explain(site->scheduler, id, &why, NULL));
    lattice_wait_reason explained = why->reason;
    require(site, explained != LATTICE_WAIT_PRIORITY || why->holder_count > 0);
    require(site, explained != LATTICE_WAIT_BOOKING || why->booking);
    require(site, (explained == LATTICE_WAIT_NODES_UNAVAILABLE) ==
                      (why->unavailable_nodes || why->held_gpus));
    require(site, !why->unit || why->used + why->needed > why->limit);
    require(site, !lattice_scheduler_get_reason(site->scheduler, id, &reason, NULL));
    require(site, reason == explained);
    require(site, !lattice_scheduler_get_reservation(site->scheduler, id, &reservation, NULL));
    lattice_scheduler_check_job(site->scheduler, &site->jobs[id].given, NULL);
    lattice_scheduler_get_pressure(site->scheduler, id, &(lattice_scheduler_pressure){ 0 }, NULL);
}

static void disturb(struct site *site, uint64_t *seed)
{
    if (random_below(seed, 8) == 0) {
        lattice_scheduler *copy = copy_scheduler(site);
        lattice_scheduler_free(site->scheduler);
        site->scheduler = copy;
    }
    if (random_below(seed, 4) == 0)
        ask_about(site, 1 + (unsigned)random_below(seed, SITE_JOBS));
}

START_TEST(equal_trust_everywhere_changes_no_decision)
{
    /* These are the sites that set no trust themselves. */
    for (unsigned number = 0; number < SITE_COUNT / 2; number += 3) {
        struct site site, twin;
        create_site(&site, number);
        create_site(&twin, number);
        for (unsigned step = 0; step < STEP_COUNT; step++) {
            change_site(&site);
            change_site(&twin);
            lattice_scheduler_trust trust = { sizeof(trust), 1 - 0.001 * (step % 40) };
            for (unsigned i = 0; i < SITE_NODES; i++)
                require(&twin, !lattice_scheduler_set_trust(twin.scheduler, twin.nodes[i].name,
                                                            &trust, NULL));
            struct outcome expected = step_and_check(&site), outcome = step_and_check(&twin);
            require(&twin, memcmp(&expected, &outcome, sizeof(outcome)) == 0);
        }
        lattice_scheduler_free(site.scheduler);
        lattice_scheduler_free(twin.scheduler);
    }
}
END_TEST

START_TEST(no_query_nor_restoring_nor_lack_of_memory_changes_a_decision)
{
    for (unsigned number = 0; number < SITE_COUNT / 6; number++) {
        struct site site, twin;
        create_site(&site, number);
        create_site(&twin, number);
        uint64_t seed = number;
        for (unsigned step = 0; step < STEP_COUNT; step++) {
            change_site(&site);
            change_site(&twin);
            disturb(&twin, &seed);
            struct outcome expected = step_and_check(&site), outcome;
            fail_allocation_after(random_below(&seed, 8));
            lattice_status status = step_site(&twin, &outcome);
            require(&twin, status == (allocation_failed() ? LATTICE_ERR_NOMEM : LATTICE_OK));
            require(&twin, status == LATTICE_OK || step_site(&twin, &outcome) == LATTICE_OK);
            require(&twin, memcmp(&expected, &outcome, sizeof(outcome)) == 0);
            memcpy(twin.jobs, site.jobs, sizeof(site.jobs));
            disturb(&twin, &seed);
        }
        lattice_scheduler_free(site.scheduler);
        lattice_scheduler_free(twin.scheduler);
    }
}
END_TEST

static uint64_t find_reserved_start(const struct site *site, unsigned id)
{
    lattice_reservation reservation;
    require(site, !lattice_scheduler_get_reservation(site->scheduler, id, &reservation, NULL));
    return reservation.node_count ? reservation.start_time_ms : UINT64_MAX;
}

static void compare_without_growth(struct site *site)
{
    struct site copy = *site;
    copy.scheduler = copy_scheduler(site);
    for (unsigned id = 1; id <= SITE_JOBS; id++)
        lattice_scheduler_set_wanted_nodes(copy.scheduler, id, 0, NULL);
    struct outcome outcome = step_and_check(site), plain = step_and_check(&copy);
    unsigned waiting = 0, head = 0, grown = 0;
    for (unsigned id = 1; id <= SITE_JOBS; id++) {
        grown |= (unsigned)outcome.grown[id];
        if (site->jobs[id].given.size && !site->jobs[id].is_running) {
            waiting++;
            head = id;
        }
    }
    require(site, !grown || memcmp(outcome.placed, plain.placed, sizeof(plain.placed)) == 0);
    require(site, !grown || memcmp(outcome.heirs, plain.heirs, sizeof(plain.heirs)) == 0);
    if (grown && waiting == 1 && site->vclusters[site->jobs[head].vcluster].policy)
        require(site, find_reserved_start(site, head) <= find_reserved_start(&copy, head));
    lattice_scheduler_free(copy.scheduler);
}

START_TEST(growth_changes_no_other_decision_and_delays_no_reservation)
{
    /* These are the sites that have elastic jobs. */
    for (unsigned number = 2; number < SITE_COUNT / 2; number += number % 2 ? 3 : 1) {
        struct site site;
        create_site(&site, number);
        for (unsigned step = 0; step < STEP_COUNT / 3; step++) {
            change_site(&site);
            compare_without_growth(&site);
        }
        lattice_scheduler_free(site.scheduler);
    }
}
END_TEST

static void check_advice(const struct site *site, unsigned id, lattice_advice advice)
{
    lattice_scheduler_job job = site->jobs[id].given;
    if (advice.kind == LATTICE_ADVICE_TIME_LIMIT)
        job.time_limit_ms = advice.value;
    else if (advice.kind == LATTICE_ADVICE_NODES)
        job.min_nodes = job.max_nodes = (uint32_t)advice.value;
    else if (advice.kind == LATTICE_ADVICE_CLASS)
        job.priority_class = (uint32_t)advice.value;
    else if (advice.kind == LATTICE_ADVICE_GPUS)
        job.gpus = (uint32_t)advice.value;
    else
        job.flags ^= advice.kind == LATTICE_ADVICE_NOT_TIGHT ? LATTICE_SCHEDULER_JOB_TIGHT
                                                             : LATTICE_SCHEDULER_JOB_NO_PREEMPT;

    struct site copy = *site;
    copy.scheduler = copy_scheduler(site);
    struct outcome outcome;
    lattice_wait_reason reason;
    require(site, !lattice_scheduler_remove_job(copy.scheduler, id, NULL));
    require(site, !lattice_scheduler_add_job(copy.scheduler, &job, NULL));
    require(site, !step_site(&copy, &outcome));
    require(site, !lattice_scheduler_get_reason(copy.scheduler, id, &reason, NULL));
    require(site, outcome.placed[id] || reason == LATTICE_WAIT_PREEMPTING);
    lattice_scheduler_free(copy.scheduler);
}

START_TEST(job_that_follows_advice_starts_or_preempts_in_the_next_step)
{
    uint64_t by_kind[LATTICE_ADVICE_GPUS + 1] = { 0 };
    for (unsigned number = 0; number < SITE_COUNT / 8; number++) {
        struct site site;
        create_site(&site, number);
        for (unsigned step = 0; step < STEP_COUNT; step++) {
            change_site(&site);
            step_and_check(&site);
            const lattice_explanation *why;
            unsigned id = 1 + step % SITE_JOBS;
            if (lattice_scheduler_explain(site.scheduler, id, &why, NULL) == LATTICE_ERR_NOT_FOUND)
                continue;
            for (size_t i = 0; i < why->advice_count; i++) {
                check_advice(&site, id, why->advice[i]);
                by_kind[why->advice[i].kind]++;
            }
        }
        lattice_scheduler_free(site.scheduler);
    }
    for (size_t i = 1; i < ARRAY_LENGTH(by_kind); i++)
        ck_assert_uint_gt(by_kind[i], 0);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, no_step_breaks_a_rule);
    tcase_add_test(tests, preemptions_come_to_an_end);
    tcase_add_test(tests, no_jobs_wait_for_each_other_on_an_idle_cluster);
    tcase_add_test(tests, equal_trust_everywhere_changes_no_decision);
    tcase_add_test(tests, no_query_nor_restoring_nor_lack_of_memory_changes_a_decision);
    tcase_add_test(tests, growth_changes_no_other_decision_and_delays_no_reservation);
    tcase_add_test(tests, job_that_follows_advice_starts_or_preempts_in_the_next_step);
}
