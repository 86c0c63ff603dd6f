/* Chooses among the open nodes, taking from each reservation no more than it can spare: home nodes
 * first, then those with no home, and borrowed ones last. */
#include "core/sched/decide.h"

static const struct reservation *reservation_at(const struct choice *choice, size_t index)
{
    return &choice->scheduler->plan.reservations[index];
}

/* What another tenant's reservation can spare is not for one that floods the queue. */
static size_t spare_of(const struct choice *choice, size_t index)
{
    const struct reservation *reservation = reservation_at(choice, index);
    bool is_own = reservation->job->queue->user->tenant == choice->queue->user->tenant;
    return is_own || !is_flooding(choice->queue) ? reservation->spare : 0;
}

/* Chooses the required nodes, and says whether they are allowed. */
static bool begin(struct choice *choice)
{
    const struct queue *queue = choice->queue;
    struct layout *layout = &choice->scheduler->layout;
    lattice__sched_mark_required(layout, queue, layout->chosen);
    choice->count = queue->required_count;
    for (uint64_t rest = choice->overlapped; rest;) {
        size_t i = take_first(&rest);
        const struct reservation *each = reservation_at(choice, i);
        size_t taken = lattice__sched_count_required(queue, each->shared);
        if (taken > spare_of(choice, i) || lattice__sched_count_required(queue, each->sealed))
            return false;
        choice->spare[i] = spare_of(choice, i) - taken;
    }
    return lattice__sched_count_required(queue, choice->open) == queue->required_count;
}

/* Makes the layout's `candidates` those of `nodes` that may still be chosen. */
static void gather(const struct choice *choice, const uint64_t *nodes)
{
    struct layout *layout = &choice->scheduler->layout;
    lattice__bitset_copy(layout->candidates, nodes, layout->words);
    if (choice->count)
        lattice__bitset_subtract(layout->candidates, layout->chosen, layout->words);
    for (uint64_t rest = choice->overlapped; rest;) {
        size_t i = take_first(&rest);
        const struct reservation *each = reservation_at(choice, i);
        lattice__bitset_subtract(layout->candidates, each->sealed, layout->words);
        if (choice->spare[i] == 0)
            lattice__bitset_subtract(layout->candidates, each->shared, layout->words);
    }
}

/* No node is shared by two reservations, so none is subtracted twice. */
static size_t count_candidates(const struct choice *choice)
{
    const struct layout *layout = &choice->scheduler->layout;
    size_t count = lattice__bitset_count(layout->candidates, layout->words);
    for (uint64_t rest = choice->overlapped; rest && count;) {
        size_t i = take_first(&rest);
        size_t shared = lattice__bitset_count_common(
            layout->candidates, reservation_at(choice, i)->shared, layout->words);
        count -= shared - LESSER(shared, choice->spare[i]);
    }
    return count;
}

size_t lattice__choice_count_allowed(struct choice *choice)
{
    if (!begin(choice))
        return 0;
    gather(choice, choice->open);
    return choice->count + count_candidates(choice);
}

static size_t count_chosen_from(const struct choice *choice, size_t index)
{
    const struct layout *layout = &choice->scheduler->layout;
    return lattice__bitset_count_common(layout->chosen, reservation_at(choice, index)->shared,
                                        layout->words);
}

static bool is_spared(const struct choice *choice)
{
    for (uint64_t rest = choice->overlapped; rest;) {
        size_t i = take_first(&rest), spare = spare_of(choice, i);
        if (spare < choice->count && count_chosen_from(choice, i) > spare)
            return false;
    }
    return true;
}

static void update_spare(struct choice *choice)
{
    for (uint64_t rest = choice->overlapped; rest;) {
        size_t i = take_first(&rest);
        choice->spare[i] = spare_of(choice, i) - count_chosen_from(choice, i);
    }
}

static void select_nodes(const struct choice *choice, uint64_t *candidates, uint64_t *chosen,
                         size_t wanted)
{
    struct layout *layout = &choice->scheduler->layout;
    if (choice->queue->request.flags & LATTICE_SCHEDULER_JOB_ANY_GROUPS)
        lattice__layout_scatter(layout, candidates, chosen, wanted);
    else
        lattice__layout_select(layout, candidates, chosen, wanted);
}

/* Leaves among the candidates only the best of the ration's nodes, as many as it allows. */
static void apply_ration(const struct choice *choice, const struct ration *ration)
{
    struct layout *layout = &choice->scheduler->layout;
    size_t words = layout->words;
    lattice__bitset_intersect(layout->part, layout->candidates, ration->nodes, words);
    lattice__bitset_intersect(layout->part_chosen, layout->chosen, ration->nodes, words);
    if (lattice__bitset_count(layout->part, words) > ration->most) {
        select_nodes(choice, layout->part, layout->part_chosen, ration->most);
        lattice__bitset_subtract(layout->candidates, layout->part, words);
    }
}

static void limit_to_spare(const struct choice *choice, size_t wanted)
{
    struct ration rations[MOST_RESERVATIONS];
    size_t count = 0;
    for (uint64_t rest = choice->overlapped; rest;) {
        size_t i = take_first(&rest);
        if (choice->spare[i] > 0 && choice->spare[i] < wanted)
            rations[count++] =
                (struct ration){ reservation_at(choice, i)->shared, choice->spare[i] };
    }
    if (!(choice->queue->request.flags & LATTICE_SCHEDULER_JOB_ANY_GROUPS))
        lattice__layout_narrow(&choice->scheduler->layout, rations, count, wanted);
    for (size_t i = 0; i < count; i++)
        apply_ration(choice, &rations[i]);
}

/* Chooses `wanted` more of the candidates, which were gathered from `nodes`. */
static void take_best(struct choice *choice, const uint64_t *nodes, size_t wanted)
{
    struct layout *layout = &choice->scheduler->layout;
    if (choice->overlapped)
        lattice__bitset_copy(layout->chosen_before, layout->chosen, layout->words);
    /* The best nodes of all are usually spared, and only the number taken matters. */
    select_nodes(choice, layout->candidates, layout->chosen, wanted);
    choice->count += wanted;
    if (is_spared(choice))
        return;
    lattice__bitset_copy(layout->chosen, layout->chosen_before, layout->words);
    gather(choice, nodes);
    limit_to_spare(choice, wanted);
    select_nodes(choice, layout->candidates, layout->chosen, wanted);
}

/* Of the candidates that have jobs, the one that would be fullest with this job; or SIZE_MAX. */
static size_t find_fullest(const struct layout *layout, const struct queue *queue)
{
    size_t best = SIZE_MAX;
    double best_part = 0;
    for (size_t i = 0; i < layout->words; i++) {
        for (struct patch rest = { i, layout->candidates[i] & layout->packed[i] }; rest.bits;) {
            size_t position = take_position(&rest);
            struct load load = layout->loads[position];
            lattice__load_add(&load, queue);
            struct amounts room = room_at(layout, position);
            double part = lattice__dominant_part(load.used, &room);
            if (best == SIZE_MAX || part > best_part) {
                best = position;
                best_part = part;
            }
        }
    }
    return best;
}

static bool prefers_full_nodes(const struct queue *queue, size_t count)
{
    return queue->is_packed && !queue->most_groups &&
           (count == 1 || queue->vcluster->policy == LATTICE_POLICY_BIN_PACK);
}

/* Chooses from `nodes` until it has `count`, or all that it may. `is_ample`: there are enough. */
static void take(struct choice *choice, const uint64_t *nodes, size_t count, bool is_ample)
{
    struct layout *layout = &choice->scheduler->layout;
    while (choice->count < count) {
        gather(choice, nodes);
        size_t fullest = prefers_full_nodes(choice->queue, count)
                             ? find_fullest(layout, choice->queue)
                             : SIZE_MAX;
        if (fullest == SIZE_MAX)
            break;
        lattice__bitset_put(layout->chosen, fullest, true);
        choice->count++;
        update_spare(choice);
    }
    size_t wanted = count - choice->count;
    if (wanted == 0)
        return;
    size_t allowed = is_ample ? wanted : count_candidates(choice);
    take_best(choice, nodes, LESSER(wanted, allowed));
    if (choice->count < count)
        update_spare(choice);
}

static void take_favoured(struct choice *choice, const uint64_t *nodes, size_t count)
{
    struct layout *layout = &choice->scheduler->layout;
    const uint64_t *kinds[] = { layout->sound, layout->unsuspected };
    for (size_t i = 0; i < ARRAY_LENGTH(kinds); i++) {
        lattice__bitset_intersect(layout->favoured, nodes, kinds[i], layout->words);
        take(choice, layout->favoured, count, false);
    }
}

/* Takes from `nodes`, which include those tried before. A tight job starts afresh, since its first
 * choice may be in the wrong groups. Says whether the choice is complete. */
static bool widen(struct choice *choice, const uint64_t *nodes, size_t count)
{
    struct layout *layout = &choice->scheduler->layout;
    if (choice->queue->most_groups)
        begin(choice);
    if (choice->favours_sound)
        take_favoured(choice, nodes, count);
    take(choice, nodes, count, nodes == choice->open);
    return choice->count == count &&
           lattice__sched_is_tight_enough(layout, choice->queue, layout->chosen, count);
}

/* Makes the layout's `tier` the open nodes that need no borrowing. */
static void mark_own_open(const struct choice *choice)
{
    struct layout *layout = &choice->scheduler->layout;
    lattice__sched_mark_own(choice->scheduler, choice->queue, layout->tier);
    lattice__bitset_intersect(layout->tier, layout->tier, choice->open, layout->words);
}

bool lattice__choice_make(struct choice *choice, size_t count)
{
    lattice_scheduler *scheduler = choice->scheduler;
    struct layout *layout = &scheduler->layout;
    const struct queue *queue = choice->queue;
    begin(choice);
    if (!scheduler->homeless || queue->pool->booking)
        return widen(choice, choice->open, count);

    if (choice->favours_sound && !queue->most_groups) {
        mark_own_open(choice);
        take_favoured(choice, layout->tier, count);
    }
    if (queue->vcluster->home) {
        lattice__bitset_intersect(layout->tier, choice->open, queue->vcluster->home, layout->words);
        if (widen(choice, layout->tier, count))
            return true;
    }
    mark_own_open(choice);
    if (widen(choice, layout->tier, count))
        return true;
    /* A borrowed node can be taken back, which stops the whole job, so it takes no extra ones. */
    size_t least = queue->request.min_nodes;
    if (queue->most_groups)
        return count == least && widen(choice, choice->open, least);
    return choice->count >= least || widen(choice, choice->open, least);
}
