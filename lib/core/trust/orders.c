/* The runs that the engine asks for. */
#include "core/trust/model.h"

/* How long an order may go without a pass. */
static const uint64_t patience_ms[] = {
    [LATTICE_PURPOSE_BURST] = HOUR_MS,
    [LATTICE_PURPOSE_DEEP_TEST] = DAY_MS,
    [LATTICE_PURPOSE_FOLLOW_UP] = HOUR_MS,
    [LATTICE_PURPOSE_WITNESS] = DOUBT_LIFE_MS / 3,
};

struct order *lattice__trust_find_order(struct gpu *gpu, lattice_purpose purpose, uint32_t probe,
                                        uint64_t seed)
{
    for (uint32_t i = 0; i < gpu->record.order_count; i++) {
        struct order *order = &gpu->record.orders[i];
        if (order->is.purpose == purpose && order->is.probe == probe &&
            (purpose != LATTICE_PURPOSE_WITNESS || !seed || order->is.seed == seed))
            return order;
    }
    return NULL;
}

size_t lattice__trust_count_orders(const struct gpu *gpu, lattice_purpose purpose)
{
    size_t count = 0;
    for (uint32_t i = 0; i < gpu->record.order_count; i++)
        count += gpu->record.orders[i].is.purpose == purpose;
    return count;
}

/* Ids follow the clock, so that a successor does not reuse one that was never saved. */
static uint64_t next_id(lattice_trust *trust)
{
    uint64_t id = GREATER(trust->fleet.last_order_id + 1, trust->at_ms % (ORDER_ID_LIMIT / 2));
    trust->fleet.last_order_id = id < ORDER_ID_LIMIT ? id : 1;
    return trust->fleet.last_order_id;
}

void lattice__trust_order(lattice_trust *trust, struct gpu *gpu, lattice_purpose purpose,
                          uint32_t probe, uint64_t seed, uint64_t runs)
{
    struct order *order = lattice__trust_find_order(gpu, purpose, probe, seed);
    if (!order)
        order = &gpu->record.orders[gpu->record.order_count++];
    *order = (struct order){ { next_id(trust), purpose, probe, seed, runs },
                             later_by(trust->at_ms, patience_ms[purpose]) };
    lattice__trust_raise_orders(trust, gpu);
    lattice__trust_reschedule(trust, gpu);
}

/* Orders of one purpose may wait for each other, so the progress of one serves them all. */
void lattice__trust_note_progress(const lattice_trust *trust, struct gpu *gpu, struct order *order)
{
    for (uint32_t i = 0; i < gpu->record.order_count; i++) {
        if (gpu->record.orders[i].is.purpose == order->is.purpose)
            gpu->record.orders[i].deadline_ms =
                later_by(trust->at_ms, patience_ms[order->is.purpose]);
    }
}

void lattice__trust_end_order(lattice_trust *trust, struct gpu *gpu, struct order *order)
{
    size_t index = (size_t)(order - gpu->record.orders);
    REMOVE_AT(gpu->record.orders, gpu->record.order_count, index);
    lattice__trust_raise_orders(trust, gpu);
    lattice__trust_reschedule(trust, gpu);
}

void lattice__trust_end_orders(lattice_trust *trust, struct gpu *gpu, lattice_purpose purpose)
{
    for (uint32_t i = gpu->record.order_count; i-- > 0;) {
        if (gpu->record.orders[i].is.purpose == purpose)
            lattice__trust_end_order(trust, gpu, &gpu->record.orders[i]);
    }
}

void lattice__trust_follow_up(lattice_trust *trust, struct gpu *gpu)
{
    for (uint32_t probe = 1; probe < PROBE_SLOTS && is_in_service(gpu); probe++) {
        if (!is_stopped(trust, probe))
            lattice__trust_order(trust, gpu, LATTICE_PURPOSE_FOLLOW_UP, probe, 0, 1);
    }
}

size_t lattice_trust_get_orders(lattice_trust *trust, lattice_gpu gpu,
                                const lattice_trust_order **orders)
{
    const struct gpu *known = gpu_at(trust, gpu);
    size_t count = known ? known->record.order_count : 0;
    for (size_t i = 0; i < count; i++)
        trust->lent.orders[i] = known->record.orders[i].is;
    *orders = trust->lent.orders;
    return count;
}
