#include <inttypes.h>
#include <string.h>

#include "base/bitset.h"
#include "core/hardware/layout.h"
#include "service/agent/confinement/confinement.h"
#include "system/runtime/spool.h"

/* It lives in the attempt's arena, and is there only if the attempt has CPUs to itself. */
struct lattice__attempt_confinement {
    uint64_t cpus[LATTICE__CPU_WORDS];
};

static lattice_status open_part(struct lattice__agent *agent, lattice_error *error)
{
    struct lattice__arena *arena = &agent->service.arena;
    agent->confinement = lattice__arena_calloc(arena, 1, sizeof(*agent->confinement));
    if (!agent->confinement)
        return lattice__fail_nomem(error);
    TRY(lattice__means_open(agent, error));
    TRY(lattice__clearing_open(agent, error));
    return arena->failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

static void describe(struct lattice__agent *agent, struct lattice__arena *arena, PB(Hello) *hello)
{
    (void)arena;
    hello->attributes->unenforced = agent->confinement->gaps;
    hello->attributes->n_unenforced = agent->confinement->gap_count;
}

/* Returns whether any of the others are about to be given back. */
static bool find_free_cpus(const struct lattice__agent *agent, uint64_t free[LATTICE__CPU_WORDS])
{
    bool is_any_leaving = false;
    lattice__bitset_copy(free, agent->confinement->room.cpus, LATTICE__CPU_WORDS);
    FOR_EACH_ATTEMPT (other, agent) {
        if (!other->confinement || !lattice__attempt_has_processes(other))
            continue;
        lattice__bitset_subtract(free, other->confinement->cpus, LATTICE__CPU_WORDS);
        is_any_leaving |= other->duty.phase == LATTICE__PHASE_STOPPING;
    }
    return is_any_leaving;
}

/* The server counts the CPUs of an attempt that it has given up as free. */
static bool admit(struct lattice__attempt *attempt)
{
    const PB(Share) *share = attempt->launch->share;
    uint64_t free[LATTICE__CPU_WORDS];
    return !share || !find_free_cpus(attempt->agent, free) ||
           lattice__bitset_count(free, LATTICE__CPU_WORDS) >= share->cpus;
}

static void hold_cpus(struct lattice__attempt *attempt, const PB(Confinement) *limits)
{
    if (!limits || !*limits->cpus || limits->quota_cpus)
        return;
    attempt->confinement = lattice__arena_calloc(&attempt->arena, 1, sizeof(*attempt->confinement));
    if (attempt->confinement)
        lattice__set_read(limits->cpus, attempt->confinement->cpus, LATTICE__MOST_CPUS);
}

static void allot_cpus(struct lattice__attempt *attempt, struct lattice__arena *arena,
                       PB(Confinement) *limits)
{
    struct lattice__agent *agent = attempt->agent;
    const PB(Share) *share = attempt->launch->share;
    uint64_t free[LATTICE__CPU_WORDS];
    find_free_cpus(agent, free);
    if (!lattice__allot_cpus(&agent->confinement->room, share, free, arena, limits))
        lattice__log(&agent->service.log, LATTICE_LOG_WARNING,
                     "job %" PRIu64 " is not pinned, since %u CPUs are not free for it",
                     attempt->duty.allocation, share->cpus);
    if (!agent->confinement->sets_policies)
        limits->memory_policy = PB_ENUM(MEMORY_POLICY, UNSPECIFIED);
    hold_cpus(attempt, limits);
}

static void name_cgroups(const struct lattice__attempt *attempt, struct lattice__arena *arena,
                         PB(Confinement) *limits)
{
    const bool is_needed[LATTICE__CONTROLLER_COUNT] = {
        [PB_ENUM(CONTROLLER, CPUSET)] = *limits->cpus,
        [PB_ENUM(CONTROLLER, CPU)] = limits->quota_cpus,
        [PB_ENUM(CONTROLLER, MEMORY)] = true,
        [PB_ENUM(CONTROLLER, PIDS)] = true,
        [PB_ENUM(CONTROLLER, DEVICES)] = limits->n_hidden_devices,
    };
    limits->cgroups = lattice__arena_calloc(arena, LATTICE__CONTROLLER_COUNT, sizeof(char *));
    for (size_t i = 0; limits->cgroups && i < LATTICE__CONTROLLER_COUNT; i++) {
        const char *prefix = is_needed[i] ? attempt->agent->confinement->prefixes[i] : NULL;
        limits->cgroups[limits->n_cgroups++] = lattice__text_field(
            prefix ? lattice__arena_format(arena, "%s%" PRIu64 ".%u", prefix,
                                           attempt->duty.allocation, attempt->duty.attempt)
                   : NULL);
    }
}

static void furnish(struct lattice__attempt *attempt, struct lattice__arena *arena,
                    PB(Setup) *setup)
{
    const struct lattice__agent *agent = attempt->agent;
    const struct lattice__agent_confinement *own = agent->confinement;
    const PB(Share) *share = attempt->launch->share;
    PB(Confinement) *limits = share ? lattice__message_new(arena, PB_TYPE(confinement)) : NULL;
    if (!limits)
        return;
    allot_cpus(attempt, arena, limits);
    limits->memory_bytes = lattice__allot_bytes(&own->room, share);
    limits->swap_bytes =
        (limits->memory_bytes >> 20) * agent->config.confine.swap_millionths / 1000000 << 20;
    limits->processes = own->most_processes;
    if (own->prefixes[PB_ENUM(CONTROLLER, DEVICES)])
        lattice__gpu_devices_hide(agent, share, arena, limits);
    limits->resets_oom_score = own->is_shielded;
    name_cgroups(attempt, arena, limits);
    setup->confinement = limits;
}

/* Its order says which CPUs an earlier agent gave it. */
static void on_started(struct lattice__attempt *attempt)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(SupervisorOrder) *order;
    if (!attempt->was_spawned_here && lattice__attempt_has_processes(attempt) &&
        lattice__order_read(attempt->directory, &arena, &order, NULL) == LATTICE_OK && order->setup)
        hold_cpus(attempt, order->setup->confinement);
}

const struct lattice__agent_part lattice__confinement_part = {
    .open = open_part,
    .close = lattice__clearing_close,
    .describe = describe,
    .admit = admit,
    .furnish = furnish,
    .on_started = on_started,
};
