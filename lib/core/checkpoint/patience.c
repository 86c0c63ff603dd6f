#include "core/checkpoint/patience.h"

enum {
    PACE_MS = 1000,
    BURST = 16,
};

void lattice__patience_spend(PB(StewardRequest) *request, uint64_t elapsed_ms)
{
    uint64_t excused_ms = LESSER(elapsed_ms, request->deferral_left_ms);
    request->deferral_left_ms -= excused_ms;
    request->deferred_ms += excused_ms;
    request->spent_ms += elapsed_ms - excused_ms;
}

uint64_t lattice__patience_left_ms(const PB(StewardRequest) *request,
                                   const PB(CheckpointOrder) *order)
{
    uint64_t limit_ms = order->timeout_ms + (request->has_responded ? order->timeout_ms / 2 : 0);
    return limit_ms - LESSER(limit_ms, request->spent_ms);
}

uint64_t lattice__patience_deferrable_ms(const PB(StewardRequest) *request,
                                         const PB(CheckpointOrder) *order)
{
    return order->max_deferral_ms - LESSER(order->max_deferral_ms, request->deferred_ms);
}

uint64_t lattice__patience_defer(PB(StewardRequest) *request, const PB(CheckpointOrder) *order,
                                 uint64_t wanted_ms)
{
    request->has_responded = true;
    request->deferral_left_ms = LESSER(wanted_ms, lattice__patience_deferrable_ms(request, order));
    return request->deferral_left_ms;
}

bool lattice__pace_allows(uint64_t paid_ms, uint64_t now_ms)
{
    return paid_ms <= now_ms + (uint64_t)(BURST - 1) * PACE_MS;
}

void lattice__pace_charge(uint64_t *paid_ms, uint64_t now_ms)
{
    if (lattice__pace_allows(*paid_ms, now_ms))
        *paid_ms = GREATER(*paid_ms, now_ms) + PACE_MS;
}
