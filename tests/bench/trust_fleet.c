/* Only failures are events. The passes between them are given in counts: before each failure, and
 * once a day. */
#include "trust_fleet.h"

#include <math.h>

#include "bench.h"

enum {
    GPUS_PER_NODE = 4,
    BURST_SPACING_MS = 300,
    WITNESS_DELAY_MS = 1000,
};

const uint64_t periods_ms[] = { 0, 60000, 60000, 120000, 300000, 600000, 120000, 300000 };

struct schedule {
    uint64_t next_run_ms; /* The first that the engine has not been given. */
    uint64_t ticket;      /* Of its next failure. */
    uint64_t last_failure_ms;
    uint32_t failures, in_a_row;
    uint64_t burst_id, burst_ms; /* The time up to which the engine has the burst's runs. */
};

struct card {
    lattice_gpu gpu;
    char uuid[24];
    struct fault fault;
    bool has_failed_thrice;
    uint64_t last_witness_id;
    struct schedule probes[LATTICE_PROBE_COUNT + 1];
};

struct happening {
    uint64_t time_ms;
    uint64_t ticket; /* Or the id of an order. It is void once that is no longer the card's. */
    uint64_t seed;
    uint32_t slot, probe, purpose;
    bool fails;
};

struct fleet {
    lattice_trust *trust;
    struct fleet_watcher watcher;
    uint64_t seed, now_ms, next_day_ms, tickets;
    struct card cards[FLEET_SIZE];
    uint32_t slots[2 * FLEET_SIZE]; /* By GPU number. */
    size_t thrice_failed[2];
    struct happening *heap;
    size_t count, capacity;
};

uint64_t draw(uint64_t *seed)
{
    uint64_t bits = *seed += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

uint64_t draw_passes(uint64_t *seed, double rate)
{
    return rate >= 1 ? 0
                     : (uint64_t)(log((double)((draw(seed) >> 11) + 1) * 0x1p-53) / log1p(-rate));
}

static void push(struct fleet *fleet, struct happening happening)
{
    if (fleet->count == fleet->capacity) {
        fleet->capacity = 2 * fleet->capacity + 1024;
        struct happening *grown = realloc(fleet->heap, fleet->capacity * sizeof(*grown));
        require(grown != NULL);
        fleet->heap = grown;
    }
    size_t at = fleet->count++;
    for (; at && fleet->heap[(at - 1) / 2].time_ms > happening.time_ms; at = (at - 1) / 2)
        fleet->heap[at] = fleet->heap[(at - 1) / 2];
    fleet->heap[at] = happening;
}

static struct happening pop(struct fleet *fleet)
{
    struct happening *heap = fleet->heap, first = heap[0], last = heap[--fleet->count];
    size_t at = 0;
    for (size_t child = 1; child < fleet->count; at = child, child = 2 * at + 1) {
        child += child + 1 < fleet->count && heap[child + 1].time_ms < heap[child].time_ms;
        if (heap[child].time_ms >= last.time_ms)
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first;
}

static bool is_faulty(const struct card *card, uint32_t probe)
{
    return card->fault.rate > 0 && (card->fault.is_on_all_probes || probe == LATTICE_PROBE_FMA);
}

static double rate_of(const struct card *card, uint32_t probe)
{
    return is_faulty(card, probe) ? card->fault.rate : BACKGROUND_RATE;
}

static void give(struct fleet *fleet, const struct card *card, lattice_trust_result result)
{
    result.size = sizeof(result);
    result.gpu = card->gpu;
    result.expected_unit_count = UNITS;
    result.right_unit_count = UNITS - result.wrong_unit_count;
    result.outcome = result.wrong_unit_count ? LATTICE_PROBE_MISMATCH : LATTICE_PROBE_PASSED;
    require(lattice_trust_add_result(fleet->trust, &result, &error) == LATTICE_OK);
}

static void give_passes_before(struct fleet *fleet, struct card *card, uint32_t probe,
                               uint64_t end_ms)
{
    struct schedule *schedule = &card->probes[probe];
    if (schedule->next_run_ms >= end_ms)
        return;
    uint64_t count = (end_ms - 1 - schedule->next_run_ms) / periods_ms[probe] + 1;
    schedule->next_run_ms += count * periods_ms[probe];
    give(fleet, card,
         (lattice_trust_result){ .probe = probe,
                                 .count = count,
                                 .time_ms = schedule->next_run_ms - periods_ms[probe] });
}

static void give_burst_passes(struct fleet *fleet, struct card *card, uint32_t probe,
                              uint64_t end_ms)
{
    struct schedule *schedule = &card->probes[probe];
    if (!schedule->burst_id || end_ms < schedule->burst_ms + BURST_SPACING_MS)
        return;
    uint64_t count = (end_ms - schedule->burst_ms) / BURST_SPACING_MS;
    schedule->burst_ms += count * BURST_SPACING_MS;
    give(fleet, card,
         (lattice_trust_result){ .probe = probe,
                                 .purpose = LATTICE_PURPOSE_BURST,
                                 .count = count,
                                 .time_ms = schedule->burst_ms });
}

static void give_failure(struct fleet *fleet, const struct card *card, const struct happening *run)
{
    uint32_t units[UNITS], count = 1;
    units[0] = is_faulty(card, run->probe) ? run->slot % UNITS : draw(&fleet->seed) % UNITS;
    if (is_faulty(card, run->probe) && card->fault.is_on_all_units) {
        for (count = 0; count < UNITS; count++)
            units[count] = count;
    }
    give(fleet, card,
         (lattice_trust_result){ .probe = run->probe,
                                 .purpose = run->purpose,
                                 .time_ms = run->time_ms,
                                 .seed = run->seed ? run->seed : draw(&fleet->seed),
                                 .wrong_units = units,
                                 .wrong_unit_count = count });
}

static void plan_failure(struct fleet *fleet, uint32_t slot, uint32_t probe)
{
    struct card *card = &fleet->cards[slot];
    struct schedule *schedule = &card->probes[probe];
    schedule->ticket = ++fleet->tickets;
    if (card->fault.most_failures && schedule->failures >= card->fault.most_failures) {
        schedule->next_run_ms = UINT64_MAX;
        return;
    }
    uint64_t passes = draw_passes(&fleet->seed, rate_of(card, probe));
    push(fleet,
         (struct happening){ schedule->next_run_ms + passes * periods_ms[probe], schedule->ticket,
                             0, slot, probe, LATTICE_PURPOSE_SCHEDULED, true });
}

static void plan_burst(struct fleet *fleet, uint32_t slot, const lattice_trust_order *order)
{
    struct card *card = &fleet->cards[slot];
    uint64_t passes = draw_passes(&fleet->seed, rate_of(card, order->probe));
    bool fails = passes < order->runs;
    card->probes[order->probe].burst_ms = fleet->now_ms;
    push(fleet,
         (struct happening){ fleet->now_ms + (fails ? passes + 1 : order->runs) * BURST_SPACING_MS,
                             order->id, passes % 2 ? 0 : order->seed, slot, order->probe,
                             order->purpose, fails });
}

/* `stalled` is a probe whose burst has just had a failure, and may go on under the same id. */
static void take_orders(struct fleet *fleet, uint32_t slot, uint32_t stalled)
{
    struct card *card = &fleet->cards[slot];
    const lattice_trust_order *orders;
    uint64_t bursts[LATTICE_PROBE_COUNT + 1] = { 0 }, seen_id = card->last_witness_id;
    size_t count = lattice_trust_get_orders(fleet->trust, card->gpu, &orders);
    for (const lattice_trust_order *order = orders; order < orders + count; order++) {
        if (order->purpose == LATTICE_PURPOSE_BURST) {
            bursts[order->probe] = order->id;
            if (order->id != card->probes[order->probe].burst_id || order->probe == stalled)
                plan_burst(fleet, slot, order);
        } else if (order->purpose == LATTICE_PURPOSE_WITNESS && order->id > seen_id) {
            if (order->id > card->last_witness_id)
                card->last_witness_id = order->id;
            push(fleet,
                 (struct happening){ fleet->now_ms + WITNESS_DELAY_MS, order->id, order->seed, slot,
                                     order->probe, order->purpose,
                                     !draw_passes(&fleet->seed, rate_of(card, order->probe)) });
        }
    }
    for (uint32_t probe = 1; probe <= LATTICE_PROBE_COUNT; probe++)
        card->probes[probe].burst_id = bursts[probe];
}

static void install_card(struct fleet *fleet, uint32_t slot)
{
    struct card *card = &fleet->cards[slot];
    lattice_trust_gpu description = { .size = sizeof(description), .uuid = card->uuid };
    if (card->gpu)
        require(lattice_trust_set_gpu(fleet->trust, &description, fleet->now_ms, &card->gpu,
                                      &error) == LATTICE_OK);
    char node[16];
    *card = (struct card){ 0 };
    snprintf(card->uuid, sizeof(card->uuid), "GPU-%llx", (unsigned long long)draw(&fleet->seed));
    snprintf(node, sizeof(node), "n%u", slot / GPUS_PER_NODE);
    description.node = node;
    require(lattice_trust_set_gpu(fleet->trust, &description, fleet->now_ms, &card->gpu, &error) ==
                LATTICE_OK &&
            card->gpu < 2 * FLEET_SIZE);
    fleet->slots[card->gpu] = slot;
    for (uint32_t probe = 1; probe <= LATTICE_PROBE_COUNT; probe++) {
        card->probes[probe].next_run_ms = fleet->now_ms + draw(&fleet->seed) % periods_ms[probe];
        plan_failure(fleet, slot, probe);
    }
}

static void take_events(struct fleet *fleet)
{
    for (const lattice_trust_event *event; (event = lattice_trust_next_event(fleet->trust));) {
        uint32_t slot = fleet->slots[event->gpu];
        struct card *card = &fleet->cards[slot];
        if (card->gpu != event->gpu)
            continue;
        if (event->kind == LATTICE_TRUST_ON_ORDERS)
            take_orders(fleet, slot, 0);
        else if (event->kind == LATTICE_TRUST_ON_STATE &&
                 event->state == LATTICE_TRUST_QUARANTINED &&
                 fleet->watcher.on_quarantine(
                     fleet->watcher.userdata, &card->fault,
                     lattice_trust_get_belief(fleet->trust, card->gpu, fleet->now_ms)))
            install_card(fleet, slot);
    }
}

static void fail_scheduled_run(struct fleet *fleet, const struct happening *run)
{
    struct card *card = &fleet->cards[run->slot];
    struct schedule *schedule = &card->probes[run->probe];
    uint64_t period_ms = periods_ms[run->probe];
    give_passes_before(fleet, card, run->probe, run->time_ms);
    give_burst_passes(fleet, card, run->probe, run->time_ms);
    give_failure(fleet, card, run);
    schedule->in_a_row =
        schedule->last_failure_ms + period_ms == run->time_ms ? schedule->in_a_row + 1 : 1;
    if (schedule->in_a_row == 3 && !card->has_failed_thrice) {
        card->has_failed_thrice = true;
        fleet->thrice_failed[card->fault.rate > 0]++;
    }
    schedule->failures++;
    schedule->last_failure_ms = run->time_ms;
    schedule->next_run_ms = run->time_ms + period_ms;
    plan_failure(fleet, run->slot, run->probe);
}

static void happen(struct fleet *fleet, const struct happening *run)
{
    struct card *card = &fleet->cards[run->slot];
    const struct schedule *schedule = &card->probes[run->probe];
    if (run->purpose == LATTICE_PURPOSE_SCHEDULED && run->ticket == schedule->ticket) {
        fail_scheduled_run(fleet, run);
    } else if (run->purpose == LATTICE_PURPOSE_BURST && run->ticket == schedule->burst_id) {
        give_burst_passes(fleet, card, run->probe, run->time_ms - run->fails);
        if (run->fails)
            give_failure(fleet, card, run);
        take_orders(fleet, run->slot, run->probe);
    } else if (run->purpose == LATTICE_PURPOSE_WITNESS && run->fails) {
        give_failure(fleet, card, run);
    } else if (run->purpose == LATTICE_PURPOSE_WITNESS) {
        give(fleet, card,
             (lattice_trust_result){ .probe = run->probe,
                                     .purpose = run->purpose,
                                     .time_ms = run->time_ms,
                                     .seed = run->seed });
    }
}

static void end_day(struct fleet *fleet)
{
    for (struct card *card = fleet->cards; card < fleet->cards + FLEET_SIZE; card++) {
        for (uint32_t probe = 1; probe <= LATTICE_PROBE_COUNT; probe++)
            give_passes_before(fleet, card, probe, fleet->now_ms);
    }
    fleet->next_day_ms += DAY_MS;
}

void fleet_run_until(struct fleet *fleet, uint64_t end_ms)
{
    while (fleet->now_ms < end_ms) {
        const uint64_t times_ms[] = { fleet->heap[0].time_ms, fleet->next_day_ms,
                                      lattice_trust_get_deadline_ms(fleet->trust) };
        fleet->now_ms = end_ms;
        for (size_t i = 0; i < 3; i++)
            fleet->now_ms = times_ms[i] < fleet->now_ms ? times_ms[i] : fleet->now_ms;
        require(lattice_trust_step(fleet->trust, fleet->now_ms, &error) == LATTICE_OK);
        take_events(fleet);
        while (fleet->heap[0].time_ms <= fleet->now_ms) {
            struct happening run = pop(fleet);
            happen(fleet, &run);
            take_events(fleet);
        }
        if (fleet->now_ms == fleet->next_day_ms)
            end_day(fleet);
    }
}

bool fleet_add_fault(struct fleet *fleet, size_t slot, struct fault fault)
{
    struct card *card = &fleet->cards[slot];
    if (card->fault.rate > 0)
        return false;
    card->fault = fault;
    card->fault.onset_ms = fleet->now_ms;
    for (uint32_t probe = 1; probe <= LATTICE_PROBE_COUNT; probe++) {
        if (!is_faulty(card, probe))
            continue;
        give_passes_before(fleet, card, probe, fleet->now_ms);
        plan_failure(fleet, (uint32_t)slot, probe);
    }
    return true;
}

size_t fleet_count_thrice_failed(const struct fleet *fleet, bool with_fault)
{
    return fleet->thrice_failed[with_fault];
}

struct fleet *fleet_new(uint64_t seed, struct fleet_watcher watcher)
{
    struct fleet *fleet = calloc(1, sizeof(*fleet));
    lattice_trust_options options = { sizeof(options), .flags = LATTICE_TRUST_MANUAL_DEEP_TEST };
    require(fleet && lattice_trust_new(&options, &fleet->trust, &error) == LATTICE_OK);
    fleet->seed = seed;
    fleet->watcher = watcher;
    fleet->next_day_ms = DAY_MS;
    for (uint32_t slot = 0; slot < FLEET_SIZE; slot++)
        install_card(fleet, slot);
    return fleet;
}

void fleet_free(struct fleet *fleet)
{
    lattice_trust_free(fleet->trust);
    free(fleet->heap);
    free(fleet);
}
