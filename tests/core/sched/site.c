#include "site.h"

#include <inttypes.h>

#include "base/macros.h"

#define TICK_MS UINT64_C(240000)

static const char *const alone[SITE_NODES][2] = { { "0" }, { "1" }, { "2" }, { "3" },
                                                  { "4" }, { "5" }, { "6" }, { "7" } };
static const char *const names[] = { NULL, "a", "b", "c" };

static unsigned below(struct site *site, unsigned bound)
{
    return (unsigned)random_below(&site->seed, bound);
}

/* `value` one time in `odds`, and otherwise 0. */
#define SOMETIMES(site, odds, value) (below(site, odds) ? 0 : (value))

static void must(const struct site *site, lattice_status status)
{
    require_at(site, status == LATTICE_OK, last_error.message);
}

void require_at(const struct site *site, bool holds, const char *condition)
{
    if (!holds)
        ck_abort_msg("site %u at %" PRIu64 " ms: %s", site->number, site->now_ms, condition);
}

static bool minds_conformance(const struct site *site)
{
    return site->number / 30 % 2;
}

static bool has_workloads(const struct site *site)
{
    return site->number % 4 >= 2;
}

static void set_locality(struct site *site, unsigned index)
{
    lattice_scheduler_locality locality = { sizeof(locality) };
    for (unsigned i = 0; i < 3; i++) {
        locality.of_all[i] = 0.5 * below(site, 3);
        locality.of_free[i] = 0.25 * below(site, 5);
    }
    must(site,
         lattice_scheduler_set_locality(site->scheduler, alone[index][0], &locality, &last_error));
}

static void lose_nodes(struct site_job *job, unsigned nodes)
{
    job->nodes &= ~nodes;
    job->extra &= ~nodes;
    job->leaving &= ~nodes;
}

void comply(struct site *site, unsigned id)
{
    struct site_job *job = &site->jobs[id];
    if (job->is_stopping) {
        must(site, lattice_scheduler_requeue_job(site->scheduler, id, &last_error));
        job->is_running = job->is_stopping = job->cannot_save = false;
        job->wanted = 0;
        lose_nodes(job, job->nodes);
    }
    for (unsigned rest = job->leaving; rest; rest &= rest - 1)
        must(site, lattice_scheduler_release_node(site->scheduler, id,
                                                  alone[__builtin_ctz(rest)][0], &last_error));
    lose_nodes(job, job->leaving);
}

static void set_node(struct site *site, unsigned index)
{
    lattice_scheduler_node *node = &site->nodes[index];
    if (!node->size) {
        *node = (lattice_scheduler_node){ sizeof(*node), alone[index][0], .cpus = 4,
                                          .memory_bytes = 8 };
        node->gpu_count = 2 + 2 * below(site, 2);
        if (has_workloads(site))
            node->cxl_memory_bytes = SOMETIMES(site, 2, 4);
        node->power_watts = 100 + SOMETIMES(site, 3, 100);
        site->availability[index] = LATTICE_AVAILABLE;
        site->trusts[index] = (lattice_scheduler_trust){ sizeof(site->trusts[index]) };
    }
    node->topology_group = names[below(site, 4)];
    node->conformance_group = names[below(site, 2)];
    if (minds_conformance(site)) {
        node->conformance_group = below(site, 8) ? names[1 + below(site, 2)] : NULL;
        node->flags = SOMETIMES(site, 8, LATTICE_SCHEDULER_NODE_DRIFTED);
    }
    node->home = site->number % 2 ? names[below(site, SITE_VCLUSTERS)] : NULL;
    must(site, lattice_scheduler_set_node(site->scheduler, node, &last_error));
}

static void set_trust(struct site *site, unsigned index)
{
    static const double scores[] = { 0, 0.9995, 0.995, 0.98, 0.9 };
    lattice_scheduler_trust *trust = &site->trusts[index];
    trust->score = scores[below(site, ARRAY_LENGTH(scores))];
    trust->suspect_gpus = SOMETIMES(site, 3, 1);
    trust->held_gpus = SOMETIMES(site, 3, 1 + below(site, 2));
    must(site, lattice_scheduler_set_trust(site->scheduler, alone[index][0], trust, &last_error));
}

static void change_node(struct site *site, unsigned index)
{
    if (has_workloads(site) && below(site, 3) == 0) {
        set_locality(site, index);
        return;
    }
    if (site->number % 3 == 1 && below(site, 2)) {
        set_trust(site, index);
        return;
    }
    if (below(site, 10)) {
        site->availability[index] = LATTICE_AVAILABLE + SOMETIMES(site, 4, 1 + below(site, 2));
        must(site, lattice_scheduler_set_availability(site->scheduler, alone[index][0],
                                                      site->availability[index], &last_error));
        return;
    }
    if (below(site, 2)) {
        must(site, lattice_scheduler_remove_node(site->scheduler, alone[index][0], &last_error));
        site->nodes[index].size = 0;
        for (unsigned id = 1; id <= SITE_JOBS; id++)
            lose_nodes(&site->jobs[id], 1U << index);
    }
    set_node(site, index);
}

static void set_vcluster(struct site *site, unsigned index)
{
    lattice_scheduler_vcluster *vcluster = &site->vclusters[index];
    *vcluster = (lattice_scheduler_vcluster){ sizeof(*vcluster), names[index] };
    vcluster->policy = SOMETIMES(site, 2, below(site, 5));
    vcluster->flags = below(site, 2);
    vcluster->flags |= SOMETIMES(site, 3, 2U << below(site, 3));
    must(site, lattice_scheduler_set_vcluster(site->scheduler, vcluster, &last_error));
}

static void set_tenant(struct site *site, unsigned index)
{
    lattice_scheduler_tenant *tenant = &site->tenants[index];
    *tenant = (lattice_scheduler_tenant){ sizeof(*tenant), names[index] };
    tenant->max_nodes = SOMETIMES(site, 4, 3 + below(site, 5));
    tenant->max_running_jobs = SOMETIMES(site, 5, 2 + below(site, 3));
    tenant->user_max_running_jobs = SOMETIMES(site, 5, 1 + below(site, 3));
    tenant->user_max_gpus = SOMETIMES(site, 5, 3 + below(site, 6));
    tenant->target_share = SOMETIMES(site, 2, 0.25);
    tenant->burst = SOMETIMES(site, 3, 2);
    must(site, lattice_scheduler_set_tenant(site->scheduler, tenant, &last_error));
}

static void set_booking(struct site *site, unsigned index)
{
    const char *nodes[SITE_NODES + 1] = { NULL };
    site->booked[index] = below(site, 1 << SITE_NODES);
    site->booked[index] &= below(site, 1 << SITE_NODES);
    for (unsigned rest = site->booked[index], i = 0; rest; rest &= rest - 1)
        nodes[i++] = alone[__builtin_ctz(rest)][0];
    lattice_scheduler_booking booking = { sizeof(booking), names[index], nodes };
    booking.start_time_ms = site->now_ms + below(site, 10) * TICK_MS;
    booking.end_time_ms = booking.start_time_ms + (1 + below(site, 20)) * TICK_MS;
    must(site, lattice_scheduler_set_booking(site->scheduler, &booking, &last_error));
    booking.nodes = NULL;
    site->bookings[index] = booking;
}

static void change_settings(struct site *site)
{
    unsigned kind = below(site, 4);
    if (kind == 0) {
        set_vcluster(site, below(site, SITE_VCLUSTERS));
    } else if (kind == 1) {
        set_tenant(site, below(site, SITE_TENANTS));
    } else if (kind == 2) {
        set_booking(site, 1 + below(site, SITE_BOOKINGS));
    } else {
        site->options.power_watts = SOMETIMES(site, 3, 400 + 100 * below(site, 5));
        site->options.storage_bandwidth = SOMETIMES(site, 3, 5);
        site->options.max_victims = 1 + below(site, 3);
        site->options.half_life_ms = (1 + below(site, 2)) * 10 * TICK_MS;
        must(site, lattice_scheduler_set_options(site->scheduler, &site->options, &last_error));
    }
}

static void submit(struct site *site, unsigned id)
{
    struct site_job *job = &site->jobs[id];
    lattice_scheduler_job *given = &job->given;
    *given = (lattice_scheduler_job){ sizeof(*given), id, .submit_time_ms = site->now_ms };
    given->vcluster = names[job->vcluster = below(site, SITE_VCLUSTERS)];
    given->tenant = names[job->tenant = below(site, SITE_TENANTS)];
    given->booking = names[job->booking = SOMETIMES(site, 12, 1 + below(site, SITE_BOOKINGS))];
    given->user = names[below(site, 2)];
    given->begin_time_ms = SOMETIMES(site, 12, site->now_ms + 2 * TICK_MS);
    given->time_limit_ms = below(site, 4) ? (1 + below(site, 20)) * TICK_MS : 0;
    given->min_nodes = 1 + SOMETIMES(site, 2, below(site, 4));
    given->max_nodes = given->min_nodes + SOMETIMES(site, 4, below(site, 4));
    given->cpus = below(site, 4);
    given->gpus = below(site, 4);
    given->memory_bytes = SOMETIMES(site, 3, below(site, 8));
    given->priority_class = SOMETIMES(site, 2, below(site, 11));
    given->storage_bandwidth = SOMETIMES(site, 3, below(site, 5));
    given->flags = SOMETIMES(site, 3, UINT64_C(2) << below(site, 4));
    if (minds_conformance(site)) {
        static const char *const avoided[] = { "3", "1", "6", "0", "4", NULL };
        given->flags |= SOMETIMES(site, 2, LATTICE_SCHEDULER_JOB_CONFORMING);
        given->avoided_nodes = below(site, 3) ? NULL : avoided + below(site, 5);
    }
    if (has_workloads(site)) {
        given->flags |= SOMETIMES(site, 2, LATTICE_SCHEDULER_JOB_ELASTIC);
        given->flags |= SOMETIMES(site, 4, LATTICE_SCHEDULER_JOB_CXL_MEMORY);
        given->flags |= SOMETIMES(site, 4, LATTICE_SCHEDULER_JOB_SERVICE);
        given->flags |= SOMETIMES(site, 4, LATTICE_SCHEDULER_JOB_FRAGILE);
    }
    job->required = SOMETIMES(site, 8, 1U << below(site, SITE_NODES));
    given->required_nodes = job->required ? alone[__builtin_ctz(job->required)] : NULL;
    must(site, lattice_scheduler_add_job(site->scheduler, given, &last_error));
}

static void change_run(struct site *site, unsigned id)
{
    struct site_job *job = &site->jobs[id];
    if (job->given.flags & LATTICE_SCHEDULER_JOB_ELASTIC && below(site, 4)) {
        job->wanted = below(site, 7);
        must(site,
             lattice_scheduler_set_wanted_nodes(site->scheduler, id, job->wanted, &last_error));
        job->leaving |= SOMETIMES(site, 6, job->nodes & (1U << below(site, SITE_NODES)));
        comply(site, id);
        return;
    }
    job->cannot_save = below(site, 3) == 0;
    lattice_scheduler_progress progress = { sizeof(progress), .flags = job->cannot_save };
    progress.checkpoint_ms = below(site, 3) * TICK_MS;
    progress.saved_time_ms = SOMETIMES(site, 2, site->now_ms);
    progress.checkpoint_risk = 0.5 * below(site, 3);
    must(site, lattice_scheduler_set_progress(site->scheduler, id, &progress, &last_error));
}

static void change_job(struct site *site, unsigned id)
{
    lattice_scheduler *scheduler = site->scheduler;
    struct site_job *job = &site->jobs[id];
    unsigned kind = below(site, 12);
    if (!job->given.size) {
        submit(site, id);
    } else if ((job->is_stopping || job->leaving) && kind == 0) {
        must(site, lattice_scheduler_spare_job(scheduler, id, &last_error));
        job->is_stopping = false;
        job->leaving = 0;
    } else if (job->is_stopping || job->leaving) {
        comply(site, id);
    } else if (job->is_running && has_workloads(site) && kind > 5) {
        change_run(site, id);
    } else if (kind == 0 || job->given.flags & LATTICE_SCHEDULER_JOB_HELD) {
        job->given.flags ^= LATTICE_SCHEDULER_JOB_HELD;
        must(site, lattice_scheduler_set_held(
                       scheduler, id, job->given.flags & LATTICE_SCHEDULER_JOB_HELD, &last_error));
    } else if (kind == 1) {
        job->given.priority_class = below(site, 11);
        job->given.time_limit_ms = below(site, 10) * TICK_MS;
        must(site, lattice_scheduler_update_job(scheduler, &job->given, &last_error));
    } else if (kind == 2 && job->is_running) {
        must(site,
             lattice_scheduler_set_stopping(scheduler, id, below(site, SITE_JOBS), &last_error));
        job->is_stopping = true;
    } else if (job->is_running || kind < 6) {
        if (job->is_running)
            must(site, lattice_scheduler_add_run_time(scheduler, job->given.tenant, job->given.user,
                                                      site->now_ms - job->start_ms, &last_error));
        must(site, lattice_scheduler_remove_job(scheduler, id, &last_error));
        *job = (struct site_job){ 0 };
    }
}

void create_site(struct site *site, unsigned number)
{
    *site = (struct site){ .number = number, .seed = number };
    site->options = (lattice_scheduler_options){ sizeof(site->options), .max_victims = 3,
                                                 .near_completion_ms = TICK_MS };
    site->options.power_watts = number % 7 == 6 ? 300 + 100 * (number % 5) : 0;
    must(site, lattice_scheduler_new(&site->options, &site->scheduler, &last_error));
    for (unsigned i = 0; i < SITE_NODES; i++)
        set_node(site, i);
    for (unsigned i = 0; i < SITE_VCLUSTERS; i++)
        set_vcluster(site, i);
    const lattice_scheduler_group a = { sizeof(a), "a", "top", (const char *const[]){ "c", NULL } };
    const lattice_scheduler_group b = { sizeof(b), "b", "top" }, *groups[] = { &a, &b, NULL };
    must(site, lattice_scheduler_set_network(site->scheduler, groups, &last_error));
}

void change_site(struct site *site)
{
    site->now_ms += below(site, 3) * TICK_MS;
    for (unsigned changes = below(site, 8); changes > 0; changes--) {
        unsigned kind = below(site, 30);
        if (kind == 0)
            change_settings(site);
        else if (kind < 5)
            change_node(site, below(site, SITE_NODES));
        else
            change_job(site, 1 + below(site, SITE_JOBS));
    }
}

lattice_status step_site(const struct site *site, struct outcome *outcome)
{
    const lattice_placement *placed;
    size_t count;
    *outcome = (struct outcome){ 0 };
    TRY(lattice_scheduler_step(site->scheduler, site->now_ms, &placed, &count, &last_error));
    for (; count > 0; count--, placed++) {
        require(site, !outcome->placed[placed->job_id]);
        for (const char *const *name = placed->nodes; *name; name++)
            outcome->placed[placed->job_id] |= 1U << (**name - '0');
        require(site, (size_t)__builtin_popcountll(outcome->placed[placed->job_id]) ==
                          placed->node_count);
    }
    const lattice_preemption *stopped;
    for (count = lattice_scheduler_get_preemptions(site->scheduler, &stopped); count > 0;
         count--, stopped++) {
        require(site, !outcome->reasons[stopped->job_id]);
        outcome->reasons[stopped->job_id] = stopped->reason;
        outcome->heirs[stopped->job_id] = stopped->for_id;
    }
    const lattice_resize *resized;
    for (count = lattice_scheduler_get_resizes(site->scheduler, &resized); count > 0;
         count--, resized++) {
        uint64_t *nodes = resized->kind == LATTICE_RESIZE_GROW ? outcome->grown : outcome->shrunk;
        require(site, !outcome->grown[resized->job_id]);
        nodes[resized->job_id] |= 1U << (*resized->node - '0');
    }
    outcome->deadline_ms = lattice_scheduler_get_deadline_ms(site->scheduler);
    return LATTICE_OK;
}

void accept_outcome(struct site *site, const struct outcome *outcome)
{
    for (unsigned id = 1; id <= SITE_JOBS; id++) {
        struct site_job *job = &site->jobs[id];
        job->is_stopping |= outcome->reasons[id] != 0;
        job->leaving |= (unsigned)outcome->shrunk[id];
        if (!outcome->placed[id])
            continue;
        job->is_running = true;
        job->nodes = (unsigned)outcome->placed[id];
        job->start_ms = site->now_ms;
        job->is_packed = site->vclusters[job->vcluster].flags & LATTICE_VCLUSTER_SHARED &&
                         !(job->given.flags & LATTICE_SCHEDULER_JOB_EXCLUSIVE);
    }
}

lattice_scheduler *copy_scheduler(const struct site *site)
{
    void *bytes;
    size_t size;
    lattice_scheduler *copy;
    must(site, lattice_scheduler_save(site->scheduler, &bytes, &size, &last_error));
    must(site, lattice_scheduler_restore(bytes, size, &copy, &last_error));
    lattice_free(bytes);
    return copy;
}
