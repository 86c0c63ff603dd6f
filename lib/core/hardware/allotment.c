#include "core/hardware/allotment.h"

#include "base/bitset.h"
#include "core/hardware/layout.h"

/* With less, a job could be killed before its program has loaded. */
enum {
    LEAST_BYTES = 32 << 20
};

struct nodes {
    uint64_t set[LATTICE__NUMA_WORDS];
};

static size_t count_nodes(const uint64_t *set)
{
    return lattice__bitset_count(set, LATTICE__NUMA_WORDS);
}

static char *text_of(struct lattice__arena *arena, const uint64_t *set, size_t end)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    lattice__set_write(set, end, &text);
    arena->failed |= text.failed;
    return lattice__text_field(lattice__arena_strdup(arena, lattice__text_field(text.data)));
}

/* Those of `all` but for the domains in `left_out`, or all if that would leave none. */
static struct nodes without(const PB(Hardware) *hardware, struct nodes all,
                            const uint64_t *left_out)
{
    struct nodes rest = all;
    BITSET_FOR_EACH (domain, left_out, hardware->n_memory) {
        if (hardware->memory[domain]->numa_node < LATTICE__MOST_NUMA_NODES)
            lattice__bitset_put(rest.set, hardware->memory[domain]->numa_node, false);
    }
    return count_nodes(rest.set) ? rest : all;
}

static struct nodes without_kind(const PB(Hardware) *hardware, struct nodes all,
                                 PB(MemoryKind) kind)
{
    uint64_t left_out[LATTICE__MOST_DOMAINS / 64] = { 0 };
    for (size_t i = 0; i < hardware->n_memory; i++)
        lattice__bitset_put(left_out, i, hardware->memory[i]->kind == kind);
    return without(hardware, all, left_out);
}

static struct nodes near_choice(const PB(Hardware) *hardware, struct nodes all,
                                const struct lattice__cpu_choice *choice)
{
    uint64_t far[ARRAY_LENGTH(choice->domains)];
    for (size_t i = 0; i < ARRAY_LENGTH(far); i++)
        far[i] = ~choice->domains[i];
    return without(hardware, all, far);
}

/* That of its first GPU, or else the first near its CPUs. */
static struct nodes favourite(const PB(Hardware) *hardware, const PB(Share) *share,
                              struct nodes near)
{
    size_t node = LATTICE__MOST_NUMA_NODES;
    if (share->n_gpus && share->gpus[0] < hardware->n_gpus && hardware->n_memory)
        node = hardware->memory[hardware->gpus[share->gpus[0]]->domain]->numa_node;
    if (node >= LATTICE__MOST_NUMA_NODES || !lattice__bitset_has(near.set, node))
        node = lattice__bitset_next(near.set, 0, LATTICE__MOST_NUMA_NODES);
    struct nodes one = { 0 };
    if (node < LATTICE__MOST_NUMA_NODES)
        lattice__bitset_put(one.set, node, true);
    return one;
}

static void set_policy(const struct lattice__node_room *room, const PB(Share) *share,
                       struct nodes usable, struct nodes near, struct lattice__arena *arena,
                       PB(Confinement) *limits)
{
    const PB(Hardware) *hardware = room->hardware;
    struct nodes nodes = { 0 };
    limits->memory_policy = share->memory_policy;
    if (share->memory_policy == PB_ENUM(MEMORY_POLICY, INTERLEAVE))
        nodes = without_kind(hardware, usable, PB_ENUM(MEMORY_KIND, GPU));
    else if (share->memory_policy == PB_ENUM(MEMORY_POLICY, PREFERRED))
        nodes = favourite(hardware, share, near);
    else if (share->memory_policy == PB_ENUM(MEMORY_POLICY, BIND))
        nodes = near;
    else if (count_nodes(room->numa_nodes) > 1 && !lattice__hardware_has_unified_memory(hardware))
        limits->memory_policy = PB_ENUM(MEMORY_POLICY, LOCAL);
    limits->policy_nodes = text_of(arena, nodes.set, LATTICE__MOST_NUMA_NODES);
}

bool lattice__allot_cpus(const struct lattice__node_room *room, const PB(Share) *share,
                         const uint64_t free[LATTICE__CPU_WORDS], struct lattice__arena *arena,
                         PB(Confinement) *limits)
{
    const PB(Hardware) *hardware = room->hardware;
    struct nodes usable;
    lattice__bitset_copy(usable.set, room->numa_nodes, LATTICE__NUMA_WORDS);
    if (!share->allow_cxl_memory)
        usable = without_kind(hardware, usable, PB_ENUM(MEMORY_KIND, CXL));

    bool has_part = room->cpu_limit && share->cpus &&
                    share->cpus < lattice__bitset_count(room->cpus, LATTICE__CPU_WORDS);
    bool wants_pins = has_part && room->cpu_limit == LATTICE__CPUS_PINNED;
    struct lattice__cpu_wish wish = {
        free,
        share->cpus,
        share->gpus,
        share->n_gpus,
        share->prefer_same_numa,
        share->allow_cxl_memory,
    };
    struct lattice__cpu_choice choice;
    bool is_pinned =
        wants_pins && lattice__hardware_choose_cpus(hardware, &wish, &choice, NULL) == LATTICE_OK;
    if (has_part && !is_pinned)
        limits->quota_cpus = share->cpus;
    /* Far memory is better than none, so only a policy keeps a job to its own domains. */
    if (is_pinned || (room->cpu_limit && count_nodes(usable.set) < count_nodes(room->numa_nodes))) {
        limits->cpus = text_of(arena, is_pinned ? choice.cpus : room->cpus, LATTICE__MOST_CPUS);
        limits->numa_nodes = text_of(arena, usable.set, LATTICE__MOST_NUMA_NODES);
    }
    set_policy(room, share, usable, is_pinned ? near_choice(hardware, usable, &choice) : usable,
               arena, limits);
    return is_pinned == wants_pins;
}

uint64_t lattice__allot_bytes(const struct lattice__node_room *room, const PB(Share) *share)
{
    /* Pages that move to a GPU's own NUMA node stay charged to the job. */
    uint64_t extra = lattice__hardware_get_bytes(room->hardware, PB_ENUM(MEMORY_KIND, GPU));
    if (share->allow_cxl_memory)
        extra += lattice__hardware_get_bytes(room->hardware, PB_ENUM(MEMORY_KIND, CXL));
    bool has_all =
        !share->memory_bytes || (!share->shared && share->memory_bytes == room->declared_bytes);
    uint64_t bytes = has_all ? LESSER(room->declared_bytes, room->most_bytes) + extra
                             : LESSER(share->memory_bytes, room->most_bytes + extra);
    return GREATER(bytes, LEAST_BYTES);
}
