#include "core/control/energy.h"

#include "base/macros.h"

#define MINUTE_MS UINT64_C(60000)
#define DAY_MS (MINUTE_MS * 24 * 60)

static uint64_t price_at(const struct lattice__config *config, uint64_t time_ms, uint64_t *until_ms)
{
    const struct lattice__energy_price *prices = config->prices;
    uint64_t midnight_ms = time_ms - time_ms % DAY_MS;
    size_t next = 0, count = config->price_count;
    while (next < count && midnight_ms + prices[next].minute * MINUTE_MS <= time_ms)
        next++;
    *until_ms =
        midnight_ms + (next == count ? DAY_MS : 0) + prices[next % count].minute * MINUTE_MS;
    return prices[(next + count - 1) % count].millionths;
}

double lattice__energy_price_at(const struct lattice__config *config, uint64_t time_ms,
                                uint64_t *until_ms)
{
    uint64_t least = UINT64_MAX, most = 0;
    for (size_t i = 0; i < config->price_count; i++) {
        least = LESSER(least, config->prices[i].millionths);
        most = GREATER(most, config->prices[i].millionths);
    }
    *until_ms = UINT64_MAX;
    return least < most
               ? (double)(price_at(config, time_ms, until_ms) - least) / (double)(most - least)
               : 0;
}

static double cost_of(const struct lattice__config *config, uint64_t start_ms, uint64_t run_ms)
{
    double cost = 0;
    for (uint64_t at_ms = start_ms, until_ms; at_ms < start_ms + run_ms; at_ms = until_ms) {
        uint64_t price = price_at(config, at_ms, &until_ms);
        cost += (double)price * (double)(LESSER(until_ms, start_ms + run_ms) - at_ms);
    }
    return cost;
}

/* The cost is least at an end of the span, or where the run starts or ends with a period. Whole
 * days of a run cost the same from any start. */
uint64_t lattice__energy_best_start(const struct lattice__config *config, uint64_t earliest_ms,
                                    uint64_t slack_ms, uint64_t run_ms)
{
    if (!config->price_count)
        return earliest_ms;
    run_ms = run_ms ? run_ms % DAY_MS : 1;
    uint64_t latest_ms = earliest_ms + LESSER(slack_ms, DAY_MS), best_ms = earliest_ms;
    double best = cost_of(config, best_ms, run_ms);
    for (uint64_t start_ms = earliest_ms; start_ms < latest_ms;) {
        uint64_t next_start_ms, next_end_ms;
        price_at(config, start_ms, &next_start_ms);
        price_at(config, start_ms + run_ms, &next_end_ms);
        start_ms = LESSER(LESSER(next_start_ms, next_end_ms - run_ms), latest_ms);
        double cost = cost_of(config, start_ms, run_ms);
        if (cost < best * (1 - 1e-9)) {
            best = cost;
            best_ms = start_ms;
        }
    }
    return best_ms;
}
