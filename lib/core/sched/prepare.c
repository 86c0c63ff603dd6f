/* Works out what follows from the nodes and the settings. That waits until it is needed, so a
 * caller can change many things for the cost of one. */
#include "base/error.h"
#include "base/memory.h"
#include "core/sched/model.h"

/* A new layout, and the jobs' nodes in it, before any of that takes effect. */
struct move {
    struct layout layout;
    uint32_t *positions; /* By the old ones. */
    struct mover {
        struct job *job;
        struct holding *nodes;
    } * movers;
    size_t count, capacity;
};

static void clear_move(struct move *move)
{
    lattice__arena_clear(&move->layout.arena);
    for (size_t i = 0; i < move->count; i++)
        lattice_free(move->movers[i].nodes);
    lattice_free(move->movers);
    lattice_free(move->positions);
}
#define clear_move_at_exit clear_move

static bool add_movers(struct move *move, struct entry *timeline)
{
    struct cursor cursor;
    FOR_EACH_JOB (job, &cursor, timeline) {
        if (!RESERVE(move->movers, move->capacity, move->count + 1))
            return false;
        struct holding *nodes =
            lattice__holding_move(job->status.nodes, move->positions, &move->layout);
        if (!nodes)
            return false;
        move->movers[move->count++] = (struct mover){ job, nodes };
    }
    return true;
}

static bool plan_move(lattice_scheduler *scheduler, struct move *move)
{
    move->positions = lattice__calloc(scheduler->layout.node_count, sizeof(*move->positions));
    if (!move->positions)
        return false;
    for (uint32_t i = 0; i < move->layout.node_count; i++) {
        if (move->layout.nodes[i]->position != NO_POSITION)
            move->positions[move->layout.nodes[i]->position] = i;
    }
    return add_movers(move, scheduler->running) && add_movers(move, scheduler->owed);
}

/* Leaves the old layout and holdings in `move`. */
static void make_move(lattice_scheduler *scheduler, struct move *move)
{
    for (size_t i = 0; i < move->count; i++)
        lattice__sched_leave(scheduler, move->movers[i].job);
    struct layout old = scheduler->layout;
    scheduler->layout = move->layout;
    move->layout = old;
    for (uint32_t i = 0; i < scheduler->layout.node_count; i++)
        scheduler->layout.nodes[i]->position = i;
    for (struct mover *mover = move->movers; mover != move->movers + move->count; mover++) {
        struct holding *old_nodes = mover->job->status.nodes;
        mover->job->status.nodes = mover->nodes;
        mover->nodes = old_nodes;
        lattice__sched_enter(scheduler, mover->job);
    }
}

static lattice_status rebuild_layout(lattice_scheduler *scheduler, lattice_error *error)
{
    OWNED(clear_move) struct move move = { 0 };
    TRY(lattice__layout_build(&move.layout, &scheduler->node_list, scheduler->nodes.count, error));
    if (!plan_move(scheduler, &move))
        return lattice__fail_nomem(error);
    make_move(scheduler, &move);
    scheduler->has_layout = true;
    scheduler->has_sets = false;
    return LATTICE_OK;
}

/* Check the arena afterwards. */
static uint64_t *new_set(lattice_scheduler *scheduler)
{
    return lattice__arena_calloc(&scheduler->sets, scheduler->layout.words, sizeof(uint64_t));
}

static void add_run(lattice_scheduler *scheduler, uint64_t **set, const struct run *run)
{
    if (!*set)
        *set = new_set(scheduler);
    if (*set)
        lattice__bitset_add_range(*set, run->first, run->end);
}

static void mark_homes(lattice_scheduler *scheduler)
{
    const struct layout *layout = &scheduler->layout;
    LIST_FOR_EACH (vcluster, &scheduler->vcluster_list, struct vcluster, link)
        vcluster->home = NULL;
    scheduler->homeless = new_set(scheduler);
    scheduler->lendable = new_set(scheduler);
    bool has_homes = false;
    for (size_t i = 0; i < layout->run_count; i++) {
        const struct run *run = &layout->runs[i];
        const char *home = run->hardware->description.home;
        struct vcluster *owner = home ? lattice__map_get_name(&scheduler->vclusters, home) : NULL;
        has_homes |= home != NULL;
        if (owner)
            add_run(scheduler, &owner->home, run);
        if (!home)
            add_run(scheduler, &scheduler->homeless, run);
        else if (!owner || !(owner->flags & LATTICE_VCLUSTER_NO_LEND))
            add_run(scheduler, &scheduler->lendable, run);
    }
    if (!has_homes)
        scheduler->homeless = NULL;
}

static void mark_booking(lattice_scheduler *scheduler, struct booking *booking)
{
    booking->nodes = new_set(scheduler);
    for (const char *const *name = booking->settings.nodes; booking->nodes && *name; name++) {
        const struct node *node = lattice__map_get_name(&scheduler->nodes, *name);
        if (node)
            lattice__bitset_put(booking->nodes, node->position, true);
    }
}

static lattice_status rebuild_sets(lattice_scheduler *scheduler, lattice_error *error)
{
    lattice__arena_clear(&scheduler->sets);
    mark_homes(scheduler);
    LIST_FOR_EACH (booking, &scheduler->booking_list, struct booking, link)
        mark_booking(scheduler, booking);
    lattice__network_bind(&scheduler->network, &scheduler->layout);

    struct plan *plan = &scheduler->plan;
    uint64_t **sets[] = { &plan->unclaimed, &plan->timely, &plan->wanted[0], &plan->wanted[1] };
    for (size_t i = 0; i < ARRAY_LENGTH(sets); i++)
        *sets[i] = new_set(scheduler);
    for (size_t i = 0; i < MOST_RESERVATIONS; i++) {
        plan->reservations[i].sealed = new_set(scheduler);
        plan->reservations[i].shared = new_set(scheduler);
    }
    if (scheduler->sets.failed)
        return lattice__fail_nomem(error);
    scheduler->sets_version++;
    scheduler->revision++;
    scheduler->has_sets = true;
    return LATTICE_OK;
}

lattice_status lattice__sched_prepare(lattice_scheduler *scheduler, lattice_error *error)
{
    if (!scheduler->has_layout)
        TRY(rebuild_layout(scheduler, error));
    return scheduler->has_sets ? LATTICE_OK : rebuild_sets(scheduler, error);
}
