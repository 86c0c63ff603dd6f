#include "base/bitset.h"
#include "base/error.h"
#include "core/hardware/hardware.h"

struct plan {
    const PB(Hardware) *hardware;
    /* For each domain. `near` counts the job's GPUs in it. */
    size_t free[LATTICE__MOST_DOMAINS], near[LATTICE__MOST_DOMAINS], taken[LATTICE__MOST_DOMAINS];
    size_t left, threads; /* Of the largest core. */
};

static size_t count_free(const PB(CpuCore) *core, const uint64_t *free)
{
    size_t count = 0;
    for (size_t i = 0; i < core->n_cpus; i++)
        count += lattice__bitset_has(free, core->cpus[i]);
    return count;
}

static void allot(struct plan *plan, size_t domain, size_t most)
{
    size_t count = LESSER(LESSER(most, plan->left), plan->free[domain]);
    plan->free[domain] -= count;
    plan->taken[domain] += count;
    plan->left -= count;
}

/* Of the domains with `least` free CPUs, the nearest to what the job has. Among equals it is the
 * fullest that holds all the rest, which keeps others whole, or else the emptiest. */
static bool allot_nearest(struct plan *plan, size_t least)
{
    size_t count = plan->hardware->n_memory, best = count, best_misfit = 0;
    uint64_t best_distance = 0;
    for (size_t domain = 0; domain < count; domain++) {
        size_t free = plan->free[domain];
        if (free < least)
            continue;
        uint64_t sum = 0;
        for (size_t i = 0; i < count; i++)
            sum += (plan->near[i] + (plan->taken[i] > 0)) *
                   lattice__hardware_get_distance(plan->hardware, i, domain);
        size_t misfit = free >= plan->left ? free : SIZE_MAX - free;
        if (best == count || sum < best_distance ||
            (sum == best_distance && misfit < best_misfit)) {
            best = domain;
            best_distance = sum;
            best_misfit = misfit;
        }
    }
    if (best < count)
        allot(plan, best, plan->left);
    return best < count;
}

/* Each GPU in turn gets a core of its domain. */
static void allot_beside_gpus(struct plan *plan)
{
    for (size_t before = 0; before != plan->left;) {
        before = plan->left;
        for (size_t domain = 0; domain < plan->hardware->n_memory; domain++)
            allot(plan, domain, plan->near[domain] * plan->threads);
    }
}

enum pass {
    WHOLE_CORES,
    BROKEN_CORES,
    ANY_CORES
};

static void take_from(const PB(CpuCore) *core, enum pass pass, uint64_t *free, size_t *left,
                      uint64_t *chosen)
{
    bool is_whole = count_free(core, free) == core->n_cpus;
    if (pass == WHOLE_CORES ? !is_whole || core->n_cpus > *left : pass == BROKEN_CORES && is_whole)
        return;
    for (size_t i = 0; *left && i < core->n_cpus; i++) {
        if (!lattice__bitset_has(free, core->cpus[i]))
            continue;
        lattice__bitset_put(free, core->cpus[i], false);
        lattice__bitset_put(chosen, core->cpus[i], true);
        --*left;
    }
}

/* Memory without CPUs goes with the CPUs that are nearest to it. */
static void add_outlying_memory(const struct plan *plan, bool allow_cxl, uint64_t *domains)
{
    const PB(Hardware) *hardware = plan->hardware;
    for (size_t far = 0; far < hardware->n_memory; far++) {
        PB(MemoryKind) kind = hardware->memory[far]->kind;
        if (hardware->memory[far]->cpu_count || (kind == PB_ENUM(MEMORY_KIND, CXL) && !allow_cxl))
            continue;
        uint64_t from_any = UINT64_MAX, from_job = UINT64_MAX;
        for (size_t i = 0; i < hardware->n_memory; i++) {
            if (hardware->memory[i]->cpu_count)
                from_any = LESSER(from_any, lattice__hardware_get_distance(hardware, i, far));
            if (plan->taken[i] || plan->near[i])
                from_job = LESSER(from_job, lattice__hardware_get_distance(hardware, i, far));
        }
        if (from_job == from_any || kind == PB_ENUM(MEMORY_KIND, CXL))
            lattice__bitset_put(domains, far, true);
    }
}

lattice_status lattice__hardware_choose_cpus(const PB(Hardware) *hardware,
                                             const struct lattice__cpu_wish *wish,
                                             struct lattice__cpu_choice *choice,
                                             lattice_error *error)
{
    struct plan plan = { hardware, .left = wish->count };
    struct lattice__cpu_choice made = { 0 };
    uint64_t free[LATTICE__CPU_WORDS];
    lattice__bitset_copy(free, wish->free, LATTICE__CPU_WORDS);
    bool is_known = hardware && hardware->n_cores;
    size_t total = is_known ? 0 : lattice__bitset_count(free, LATTICE__CPU_WORDS);
    for (size_t i = 0; is_known && i < hardware->n_cores; i++) {
        size_t count = count_free(hardware->cores[i], free);
        plan.free[hardware->cores[i]->domain] += count;
        plan.threads = GREATER(plan.threads, hardware->cores[i]->n_cpus);
        total += count;
    }
    if (total < wish->count)
        return lattice__fail(error, LATTICE_ERR_STATE, "", "%zu CPUs are wanted, and %zu are free",
                             wish->count, total);
    if (!is_known) {
        lattice__bitset_move_range(free, made.cpus, 0, LATTICE__MOST_CPUS, wish->count);
        *choice = made;
        return LATTICE_OK;
    }

    for (size_t i = 0; i < wish->gpu_count; i++) {
        if (wish->gpus[i] < hardware->n_gpus)
            plan.near[hardware->gpus[wish->gpus[i]]->domain]++;
    }
    if (wish->prefer_same_numa)
        allot_nearest(&plan, plan.left);
    allot_beside_gpus(&plan);
    while (plan.left && allot_nearest(&plan, 1))
        continue;

    for (size_t i = 0; i < hardware->n_memory; i++)
        lattice__bitset_put(made.domains, i, plan.taken[i] > 0);
    add_outlying_memory(&plan, wish->allow_cxl_memory, made.domains);
    for (enum pass pass = WHOLE_CORES; pass <= ANY_CORES; pass++) {
        for (size_t i = 0; i < hardware->n_cores; i++) {
            const PB(CpuCore) *core = hardware->cores[i];
            take_from(core, pass, free, &plan.taken[core->domain], made.cpus);
        }
    }
    *choice = made;
    return LATTICE_OK;
}
