/* A step is first placed as if it were alone, which settles its size or shows that it can never
 * fit. An exclusive one is then placed again, on what the other exclusive ones have left. */
#include "core/control/layout.h"

#include <inttypes.h>
#include <stdlib.h>

#include <lattice/hostlist.h>

#include "base/bitset.h"
#include "base/error.h"
#include "base/map.h"
#include "base/memory.h"
#include "core/hardware/hardware.h"

enum {
    MOST_SURPLUS_NAMES = 10000,
    /* In the count of a GPU's users, an exclusive step outweighs all others. */
    TAKEN = 1 << 20,
};

struct slot {
    const struct lattice__layout_node *node;
    uint64_t load, taken_cpus; /* The CPUs of the other steps, and of the exclusive ones. */
    uint32_t *gpu_users;       /* By their place in `node->gpus`. NULL while there are none. */
    uint32_t taken_gpus;
    uint32_t mentions, turn; /* How often the node list names it, and as which of its nodes. */
    bool is_excluded;
    uint32_t room, tasks;
};

struct planner {
    struct lattice__arena *arena;
    const struct lattice__layout_site *site;
    struct lattice__layout *out;
    PB(StepLayout) want; /* `nodes` and `max_nodes` become the least and the most. */
    bool is_in_order;    /* It takes the first nodes, whatever their load. */
    struct slot *slots;
    struct slot **chosen;
    uint32_t chosen_count, named_count, usable_count;
};

static bool is_arbitrary(const struct planner *planner)
{
    return planner->want.distribution == PB_ENUM(DISTRIBUTION, ARBITRARY);
}

static void warn(struct planner *planner, char *text)
{
    planner->out->warnings[planner->out->warning_count++] = text;
}

static void count_gpu_user(struct planner *planner, struct slot *slot, uint32_t gpu, bool takes)
{
    if (!slot->gpu_users)
        slot->gpu_users =
            lattice__arena_calloc(planner->arena, slot->node->gpu_count, sizeof(uint32_t));
    for (uint32_t i = 0; slot->gpu_users && i < slot->node->gpu_count; i++) {
        if (slot->node->gpus[i] != gpu)
            continue;
        slot->taken_gpus += takes && slot->gpu_users[i] < TAKEN;
        slot->gpu_users[i] += takes ? TAKEN : 1;
    }
}

static void count_other(struct planner *planner, const PB(StoredStep) *other)
{
    for (size_t i = 0, gpu = 0; i < other->n_nodes; i++) {
        struct slot *slot = &planner->slots[other->nodes[i]];
        uint64_t cpus = (uint64_t)other->tasks[i] * other->cpus_per_task;
        slot->load += other->step->terminal ? 0 : cpus;
        slot->taken_cpus += other->exclusive ? cpus : 0;
        for (uint32_t j = 0; other->n_gpu_counts && j < other->gpu_counts[i]; j++)
            count_gpu_user(planner, slot, other->gpus[gpu++], other->exclusive);
    }
}

static lattice_status expand(const char *hostlist, size_t most, char ***names, lattice_error *error)
{
    size_t count;
    TRY(lattice_hostlist_count(hostlist, &count, error));
    if (count > most)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "Name only nodes that the job has.",
                             "the step names %zu nodes", count);
    return lattice_hostlist_expand(hostlist, names, &count, error);
}

static lattice_status read_names(struct planner *planner, lattice_error *error)
{
    size_t count = planner->site->node_count, most = count + MOST_SURPLUS_NAMES;
    OWNED(lattice_free) char **named = NULL;
    OWNED(lattice_free) char **excluded = NULL;
    TRY(expand(planner->want.nodelist, is_arbitrary(planner) ? LATTICE__MOST_RANKS : most, &named,
               error));
    TRY(expand(planner->want.exclude, most, &excluded, error));
    OWNED(lattice__map_clear) struct lattice__map by_name = { 0 };
    if (!lattice__map_reserve(&by_name, count))
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < count; i++)
        lattice__map_put_name(&by_name, planner->slots[i].node->name, &planner->slots[i]);

    for (char **name = excluded; *name; name++) {
        struct slot *slot = lattice__map_get_name(&by_name, *name);
        if (slot)
            slot->is_excluded = true;
    }
    for (char **name = named; *name; name++) {
        struct slot *slot = lattice__map_get_name(&by_name, *name);
        if (!slot || slot->is_excluded)
            return lattice__fail(error, LATTICE_ERR_INVALID, "`lattice status ID` shows its nodes.",
                                 slot ? "the step both names and excludes node %.130s"
                                      : "the job does not have node %.130s",
                                 *name);
        if (!slot->mentions++)
            slot->turn = planner->named_count++;
    }
    return LATTICE_OK;
}

static lattice_status open_slots(struct planner *planner, lattice_error *error)
{
    const struct lattice__layout_site *site = planner->site;
    const PB(StepLayout) *want = &planner->want;
    uint32_t first = want->has_relative_case ? want->relative : 0;
    if (want->has_relative_case && *want->nodelist)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give one of them.",
                             "the step has both a node list and a relative start");
    for (size_t i = 0; i < site->node_count; i++)
        planner->slots[i] = (struct slot){ &site->nodes[i], .is_excluded = i < first };
    for (size_t i = 0; i < site->step_count; i++)
        count_other(planner, site->steps[i]);
    if (*want->nodelist || *want->exclude)
        TRY(read_names(planner, error));
    for (size_t i = 0; i < site->node_count; i++)
        planner->usable_count += !planner->slots[i].is_excluded;
    return planner->arena->failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

static lattice_status settle_arbitrary(struct planner *planner, lattice_error *error)
{
    uint32_t listed = 0;
    for (size_t i = 0; i < planner->site->node_count; i++)
        listed += planner->slots[i].mentions;
    if (!listed || (planner->want.tasks && planner->want.tasks != listed))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Name one node for each task.",
                             "an arbitrary distribution of %u tasks has a list of %u nodes",
                             GREATER(planner->want.tasks, 1), listed);
    planner->want.tasks = listed;
    planner->want.tasks_per_node = 0;
    planner->want.nodes = planner->want.max_nodes = planner->named_count;
    return LATTICE_OK;
}

static void settle_tasks(struct planner *planner, bool is_terminal)
{
    PB(StepLayout) *want = &planner->want;
    const PB(Resources) *job = planner->site->resources;
    if (want->tasks || want->tasks_per_node)
        return;
    if (is_terminal) {
        want->tasks = GREATER(GREATER(want->nodes, planner->named_count), 1);
        return;
    }
    uint64_t tasks = job->tasks ? job->tasks : job->tasks_per_node * planner->site->node_count;
    want->tasks = (uint32_t)LESSER(tasks, UINT32_MAX);
}

static lattice_status settle_nodes(struct planner *planner, lattice_error *error)
{
    PB(StepLayout) *want = &planner->want;
    uint32_t most = GREATER(want->nodes, want->max_nodes);
    if (most && planner->named_count > most)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Leave the node count out, or name fewer.",
                             "the step names %u nodes but asks for only %u", planner->named_count,
                             most);
    want->nodes = GREATER(GREATER(want->nodes, planner->named_count), 1);
    if (want->nodes > planner->usable_count)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Ask for fewer, or for a larger job.",
                             "the step needs %u nodes, and can have only %u of the job's %zu",
                             want->nodes, planner->usable_count, planner->site->node_count);
    want->max_nodes = most ? LESSER(most, planner->usable_count) : planner->usable_count;
    if (!want->tasks)
        return LATTICE_OK;

    if (want->nodes > want->tasks) {
        warn(planner, lattice__arena_format(planner->arena,
                                            "%u tasks cannot run on %u nodes, so the step has %u",
                                            want->tasks, want->nodes, want->tasks));
        want->nodes = want->tasks;
        for (size_t i = 0; i < planner->site->node_count; i++)
            planner->slots[i].mentions *= planner->slots[i].turn < want->tasks;
    }
    want->max_nodes = LESSER(want->max_nodes, want->tasks);
    if (want->tasks_per_node && (uint64_t)want->tasks_per_node * want->max_nodes < want->tasks) {
        warn(planner, lattice__arena_format(
                          planner->arena,
                          "--ntasks-per-node=%u has no effect: %u tasks do not fit on %u nodes at "
                          "that",
                          want->tasks_per_node, want->tasks, want->max_nodes));
        want->tasks_per_node = 0;
    }
    return LATTICE_OK;
}

/* A total is spread evenly, and so fixes the number of nodes. */
static uint32_t gpus_on_node(const PB(StepLayout) *want, uint32_t place, uint32_t tasks)
{
    uint32_t share = want->gpus / want->max_nodes + (place < want->gpus % want->max_nodes);
    return GREATER(GREATER(share, want->gpus_per_node), tasks * want->gpus_per_task);
}

static uint32_t room_on(const PB(StepLayout) *want, const struct slot *slot, bool is_alone)
{
    uint32_t cpus = GREATER(slot->node->cpus, 1), gpus = slot->node->gpu_count;
    if (!is_alone) {
        cpus -= (uint32_t)LESSER(slot->taken_cpus, cpus);
        gpus -= slot->taken_gpus;
    }
    if (slot->is_excluded || !cpus || gpus < gpus_on_node(want, 0, 0))
        return 0;
    uint32_t room = LATTICE__MOST_RANKS_ON_NODE;
    if (!want->overcommit)
        room = LESSER(room, cpus / want->cpus_per_task);
    if (want->gpus_per_task)
        room = LESSER(room, gpus / want->gpus_per_task);
    if (!want->tasks_per_node)
        return room;
    /* Without a total, each node must take just so many. */
    return want->tasks || room >= want->tasks_per_node ? LESSER(room, want->tasks_per_node) : 0;
}

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static const struct slot *slot_at(const void *item)
{
    return *(struct slot *const *)item;
}

static int by_place(const void *a, const void *b)
{
    return COMPARE(slot_at(a), slot_at(b));
}

static int by_turn(const void *a, const void *b)
{
    return COMPARE(slot_at(a)->turn, slot_at(b)->turn);
}

static int by_load(const void *a, const void *b)
{
    int order = COMPARE(slot_at(a)->load, slot_at(b)->load);
    return order ? order : by_place(a, b);
}

static int by_room(const void *a, const void *b)
{
    int order = COMPARE(slot_at(b)->room, slot_at(a)->room);
    return order ? order : by_place(a, b);
}

static uint64_t chosen_room(const struct planner *planner)
{
    uint64_t room = 0;
    for (uint32_t i = 0; i < planner->chosen_count; i++)
        room += planner->chosen[i]->room;
    return room;
}

/* Whether it fits. The named nodes come first, and the rest are sorted only if some are spare. */
static bool choose(struct planner *planner, bool is_alone)
{
    const PB(StepLayout) *want = &planner->want;
    uint32_t count = 0;
    for (size_t i = 0; i < planner->site->node_count; i++) {
        struct slot *slot = &planner->slots[i];
        slot->room = room_on(want, slot, is_alone);
        if (slot->room < (is_arbitrary(planner) ? slot->mentions : slot->mentions > 0))
            return false;
        if (slot->mentions)
            planner->chosen[count++] = slot;
    }
    uint32_t named = count;
    for (size_t i = 0; i < planner->site->node_count; i++) {
        if (planner->slots[i].room && !planner->slots[i].mentions)
            planner->chosen[count++] = &planner->slots[i];
    }
    planner->chosen_count = LESSER(count, want->max_nodes);
    bool has_spare = count > planner->chosen_count;
    if (has_spare && !planner->is_in_order)
        qsort(planner->chosen + named, count - named, sizeof(void *), by_load);
    if (has_spare && chosen_room(planner) < want->tasks)
        qsort(planner->chosen + named, count - named, sizeof(void *), by_room);
    return count >= (want->gpus ? want->max_nodes : want->nodes) &&
           chosen_room(planner) >= want->tasks;
}

/* What the job asked for each task or node counts only where the step can have it. */
static bool choose_alone(struct planner *planner, bool is_terminal)
{
    PB(StepLayout) *want = &planner->want, own = *want;
    const PB(Resources) *job = planner->site->resources;
    bool inherits_gpus = !is_terminal && !own.gpus && !own.gpus_per_node && !own.gpus_per_task;
    for (int tries = 0; tries < 4; tries++) {
        *want = own;
        if (!own.cpus_per_task)
            want->cpus_per_task = tries & 1 || is_terminal ? 1 : GREATER(job->cpus_per_task, 1);
        if (inherits_gpus && tries < 2) {
            want->gpus_per_task = job->gpus_per_task;
            /* Exclusive steps that each took all of them could only run in turn. */
            if (!job->gpus_per_task && !own.exclusive && job->constraints)
                want->gpus_per_node = job->constraints->gpu_count;
        }
        if (choose(planner, true))
            return true;
    }
    return false;
}

static lattice_status refuse_size(const struct planner *planner, lattice_error *error)
{
    const PB(StepLayout) *want = &planner->want;
    const struct lattice__layout_node *first = planner->site->nodes;
    bool wants_gpus = want->gpus || want->gpus_per_node || want->gpus_per_task;
    uint64_t tasks =
        want->tasks ? want->tasks : (uint64_t)GREATER(want->tasks_per_node, 1) * want->nodes;
    lattice__describe(error, LATTICE_ERR_INVALID, "",
                      "%" PRIu64 " tasks of %u CPU%s%s do not fit on %u of the job's nodes", tasks,
                      want->cpus_per_task, want->cpus_per_task == 1 ? "" : "s",
                      wants_gpus ? ", with their GPUs," : "", want->max_nodes);
    lattice__error_set_hint(error, "It has %u CPUs and %u GPUs on %.130s. Ask for fewer%s.",
                            first->cpus, first->gpu_count, first->name,
                            want->overcommit || wants_gpus ? "" : ", or use --overcommit");
    return LATTICE_ERR_INVALID;
}

/* Each node gets one, and then they take turns. */
static void deal_tasks(struct planner *planner)
{
    uint32_t left = planner->want.tasks, plane = lattice__layout_plane(&planner->want);
    for (uint32_t i = 0; i < planner->chosen_count; i++) {
        struct slot *slot = planner->chosen[i];
        slot->tasks = is_arbitrary(planner) ? slot->mentions : 1;
        left -= slot->tasks;
    }
    for (uint64_t level = plane; left; level += plane) {
        for (uint32_t i = 0; i < planner->chosen_count && left; i++) {
            struct slot *slot = planner->chosen[i];
            uint32_t more = LESSER((uint32_t)LESSER(level, slot->room) - slot->tasks, left);
            slot->tasks += more;
            left -= more;
        }
    }
}

static uint32_t users_of(const struct slot *slot, uint32_t place)
{
    return slot->gpu_users ? slot->gpu_users[place] : 0;
}

/* Those with the fewest users, and among equals those with the best links. False when memory runs
 * out. */
static bool deal_gpus(const struct slot *slot, uint32_t count, uint32_t *gpus)
{
    const struct lattice__layout_node *node = slot->node;
    uint64_t sure[LATTICE__GPU_WORDS] = { 0 }, tied[LATTICE__GPU_WORDS] = { 0 };
    for (uint32_t i = 0; i < node->gpu_count; i++) {
        uint32_t better = 0, as_good = 0;
        for (uint32_t j = 0; j < node->gpu_count; j++) {
            better += users_of(slot, j) < users_of(slot, i);
            as_good += users_of(slot, j) <= users_of(slot, i);
        }
        if (better < count)
            lattice__bitset_put(as_good <= count ? sure : tied, node->gpus[i] % LATTICE__MOST_GPUS,
                                true);
    }
    struct lattice__gpu_choice choice;
    if (lattice__hardware_choose_gpus(node->hardware, tied, sure, count, &choice, NULL) !=
        LATTICE_OK)
        return false;
    for (uint32_t i = 0; i < node->gpu_count; i++) {
        if (lattice__bitset_has(choice.gpus, node->gpus[i] % LATTICE__MOST_GPUS))
            *gpus++ = node->gpus[i];
    }
    return true;
}

static void describe_gpus(const struct planner *planner, PB(StoredStep) *step)
{
    step->n_gpu_counts = planner->chosen_count;
    step->gpu_counts = lattice__arena_calloc(planner->arena, step->n_gpu_counts, sizeof(uint32_t));
    if (!step->gpu_counts)
        return;
    for (uint32_t i = 0; i < planner->chosen_count; i++) {
        step->gpu_counts[i] = gpus_on_node(&planner->want, i, planner->chosen[i]->tasks);
        step->n_gpus += step->gpu_counts[i];
    }
    step->gpus = lattice__arena_calloc(planner->arena, step->n_gpus, sizeof(uint32_t));
    for (size_t i = 0, at = 0; !planner->arena->failed && i < planner->chosen_count; i++) {
        planner->arena->failed |=
            !deal_gpus(planner->chosen[i], step->gpu_counts[i], step->gpus + at);
        at += step->gpu_counts[i];
    }
}

static lattice_status describe(const struct planner *planner, bool is_terminal,
                               lattice_error *error)
{
    struct lattice__arena *arena = planner->arena;
    const PB(StepLayout) *want = &planner->want;
    uint32_t count = planner->chosen_count;
    PB(StoredStep) *stored = lattice__message_new(arena, PB_TYPE(stored_step));
    PB(Step) *step = lattice__message_new(arena, PB_TYPE(step));
    uint32_t *numbers = lattice__arena_calloc(arena, count, 2 * sizeof(*numbers));
    OWNED(lattice_free) const char **names = lattice__calloc(count, sizeof(*names));
    if (arena->failed || !names)
        return lattice__fail_nomem(error);
    stored->step = step;
    stored->n_nodes = stored->n_tasks = step->nodes = count;
    stored->nodes = numbers;
    stored->tasks = numbers + count;
    for (uint32_t i = 0; i < count; i++) {
        stored->nodes[i] = (uint32_t)(planner->chosen[i] - planner->slots);
        stored->tasks[i] = planner->chosen[i]->tasks;
        names[i] = planner->chosen[i]->node->name;
    }
    stored->root = stored->nodes[0];
    stored->exclusive = want->exclusive;
    stored->cpus_per_task = want->cpus_per_task;
    stored->gpus_per_task = want->gpus_per_task;
    if (want->gpus || want->gpus_per_node || want->gpus_per_task)
        describe_gpus(planner, stored);

    OWNED(lattice_free) char *nodelist = NULL;
    TRY(lattice_hostlist_compress(names, count, &nodelist, error));
    step->nodelist = lattice__arena_strdup(arena, nodelist);
    step->tasks = want->tasks;
    step->cpus = (uint32_t)LESSER((uint64_t)want->tasks * want->cpus_per_task, UINT32_MAX);
    step->terminal = is_terminal;
    planner->out->step = stored;
    return arena->failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

static lattice_status check_ranks(uint64_t tasks, lattice_error *error)
{
    if (tasks > LATTICE__MOST_RANKS)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "Launch them as several steps.",
                             "a step has at most %d tasks, not %" PRIu64, LATTICE__MOST_RANKS,
                             tasks);
    return LATTICE_OK;
}

static lattice_status settle(struct planner *planner, bool is_terminal, lattice_error *error)
{
    PB(StepLayout) *want = &planner->want;
    TRY(open_slots(planner, error));
    if (is_arbitrary(planner))
        TRY(settle_arbitrary(planner, error));
    settle_tasks(planner, is_terminal);
    TRY(check_ranks(want->tasks, error));
    TRY(settle_nodes(planner, error));
    if (!choose_alone(planner, is_terminal))
        return refuse_size(planner, error);
    if (want->tasks)
        return LATTICE_OK;
    uint64_t tasks = (uint64_t)GREATER(want->tasks_per_node, 1) * planner->chosen_count;
    TRY(check_ranks(tasks, error));
    want->tasks = (uint32_t)tasks;
    want->nodes = want->max_nodes = planner->chosen_count;
    return LATTICE_OK;
}

lattice_status lattice__layout_make(struct lattice__arena *arena,
                                    const struct lattice__layout_site *site,
                                    const PB(StepLayout) *asked, bool is_terminal,
                                    struct lattice__layout *out, lattice_error *error)
{
    OWNED(lattice_free) struct slot *slots = lattice__calloc(site->node_count, sizeof(*slots));
    OWNED(lattice_free) struct slot **chosen = lattice__calloc(site->node_count, sizeof(void *));
    if (!slots || !chosen)
        return lattice__fail_nomem(error);
    *out = (struct lattice__layout){ 0 };
    struct planner planner = { arena, site,  out, *asked, is_terminal || asked->has_relative_case,
                               slots, chosen };
    planner.want.overcommit |= is_terminal;
    planner.want.exclusive &= !is_terminal;
    TRY(settle(&planner, is_terminal, error));
    if (planner.want.exclusive && !choose(&planner, false))
        return arena->failed ? lattice__fail_nomem(error) : LATTICE_OK;
    qsort(chosen, planner.chosen_count, sizeof(void *),
          is_arbitrary(&planner) ? by_turn : by_place);
    deal_tasks(&planner);
    return describe(&planner, is_terminal, error);
}
