/* What a running job takes: nodes or parts of them, power, and room under its owners' limits. */
#include "core/sched/model.h"

void lattice__load_add(struct load *load, const struct queue *queue)
{
    struct amounts amounts = amounts_of(queue);
    load->used.cpus += amounts.cpus;
    load->used.gpus += amounts.gpus;
    load->used.memory_bytes += amounts.memory_bytes;
    load->used.scratch_bytes += amounts.scratch_bytes;
    load->vcluster = queue->vcluster;
    load->job_count++;
}

void lattice__load_remove(struct load *load, const struct queue *queue)
{
    struct amounts amounts = amounts_of(queue);
    load->used.cpus -= amounts.cpus;
    load->used.gpus -= amounts.gpus;
    load->used.memory_bytes -= amounts.memory_bytes;
    load->used.scratch_bytes -= amounts.scratch_bytes;
    load->job_count--;
}

static bool fits(uint64_t amount, uint64_t used, uint64_t capacity)
{
    return amount <= capacity - LESSER(used, capacity);
}

bool lattice__load_has_room(const struct load *load, const struct amounts *capacity,
                            const struct queue *queue)
{
    if (load->job_count == 0)
        return true;
    struct amounts amounts = amounts_of(queue);
    return queue->is_packed && load->vcluster == queue->vcluster &&
           fits(amounts.gpus, load->used.gpus, capacity->gpus) &&
           fits(amounts.cpus, load->used.cpus, capacity->cpus) &&
           fits(amounts.memory_bytes, load->used.memory_bytes, capacity->memory_bytes) &&
           fits(amounts.scratch_bytes, load->used.scratch_bytes, capacity->scratch_bytes);
}

static double part_of(uint64_t amount, uint64_t capacity)
{
    if (amount == 0)
        return 0;
    return amount >= capacity ? 1 : (double)amount / (double)capacity;
}

double lattice__dominant_part(struct amounts amounts, const struct amounts *capacity)
{
    double cpus = part_of(amounts.cpus, capacity->cpus);
    double gpus = part_of(amounts.gpus, capacity->gpus);
    double memory = part_of(amounts.memory_bytes, capacity->memory_bytes);
    return GREATER(GREATER(cpus, gpus), memory);
}

static void take_idle(struct layout *layout, size_t word, uint64_t bits)
{
    layout->free_count -= lattice__count_bits(layout->free[word] & bits);
    layout->free[word] &= ~bits;
    layout->idle[word] &= ~bits;
}

static void make_idle(struct layout *layout, size_t word, uint64_t bits)
{
    layout->free_count += lattice__count_bits(layout->available[word] & bits);
    layout->free[word] |= layout->available[word] & bits;
    layout->idle[word] |= bits;
}

static void occupy_whole(struct layout *layout, struct job *job)
{
    const struct holding *nodes = job->status.nodes;
    FOR_EACH_PATCH (patch, nodes) {
        take_idle(layout, patch->word, patch->bits);
        for (struct patch rest = *patch; layout->by_watts && rest.bits;)
            job->watts += layout->watts[take_position(&rest)];
    }
    if (job->entry.time_ms == ENDLESS_MS)
        lattice__holding_add_to(nodes, layout->endless);
    layout->watts_drawn += job->watts;
    job->rate = nodes->node_count * MILLION;
}

static void vacate_whole(struct layout *layout, const struct job *job)
{
    FOR_EACH_PATCH (patch, job->status.nodes)
        make_idle(layout, patch->word, patch->bits);
    if (job->entry.time_ms == ENDLESS_MS)
        lattice__holding_remove_from(job->status.nodes, layout->endless);
    layout->watts_drawn -= job->watts;
}

static void occupy_part(struct layout *layout, struct job *job, size_t position)
{
    if (layout->loads[position].job_count == 0) {
        take_idle(layout, position / 64, UINT64_C(1) << position % 64);
        lattice__bitset_put(layout->packed, position, true);
        layout->packed_count++;
        layout->watts_drawn += layout->watts[position];
    }
    lattice__load_add(&layout->loads[position], job->queue);
    double part = lattice__dominant_part(amounts_of(job->queue), &layout->capacities[position]);
    job->rate += (uint64_t)(part * MILLION);
}

static void vacate_part(struct layout *layout, const struct job *job, size_t position)
{
    lattice__load_remove(&layout->loads[position], job->queue);
    if (layout->loads[position].job_count == 0) {
        make_idle(layout, position / 64, UINT64_C(1) << position % 64);
        lattice__bitset_put(layout->packed, position, false);
        layout->packed_count--;
        layout->watts_drawn -= layout->watts[position];
    }
}

/* `sign` is 1, or its negation. */
static void charge(lattice_scheduler *scheduler, const struct job *job, uint64_t sign)
{
    struct user *user = job->queue->user;
    uint64_t nodes = job->status.nodes->node_count;
    struct tally *tallies[] = { &user->account.held, &user->tenant->account.held };
    for (size_t i = 0; i < ARRAY_LENGTH(tallies); i++) {
        tallies[i]->jobs += is_extension(job->queue) ? 0 : sign;
        tallies[i]->nodes += sign * nodes;
        tallies[i]->gpus += sign * nodes * job->queue->request.gpus;
    }
    scheduler->bandwidth_drawn += sign * job->queue->request.storage_bandwidth;
    lattice__sched_add_rate(scheduler, user, sign * job->rate);
}

void lattice__sched_occupy(lattice_scheduler *scheduler, struct job *job)
{
    job->rate = job->watts = 0;
    if (job->status.is_packed) {
        FOR_EACH_PATCH (patch, job->status.nodes) {
            for (struct patch rest = *patch; rest.bits;)
                occupy_part(&scheduler->layout, job, take_position(&rest));
        }
    } else {
        occupy_whole(&scheduler->layout, job);
    }
    charge(scheduler, job, 1);
}

void lattice__sched_vacate(lattice_scheduler *scheduler, struct job *job)
{
    if (job->status.is_packed) {
        FOR_EACH_PATCH (patch, job->status.nodes) {
            for (struct patch rest = *patch; rest.bits;)
                vacate_part(&scheduler->layout, job, take_position(&rest));
        }
    } else {
        vacate_whole(&scheduler->layout, job);
    }
    charge(scheduler, job, UINT64_MAX);
}
