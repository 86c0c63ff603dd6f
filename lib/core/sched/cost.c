#include <lattice/cost.h>

#include <math.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

#define MINUTE_MS 60000.0
#define HOUR_MS 3600000.0
#define GREATEST_WEIGHT 1e6
#define SCORE_PER_NICE 0.001

static const char *const factor_names[LATTICE_FACTOR_COUNT] = {
    "priority",    "wait",  "fair_share", "topology", "data",  "backlog", "energy", "checkpoint",
    "conformance", "own_1", "own_2",      "own_3",    "own_4", "own_5",   "own_6",  "own_7",
};

/* In the order of lattice_cost_profile. */
static const struct profile {
    const char *name;
    lattice_cost_weights weights;
} profiles[] = {
    { "balanced", { { 0.20, 0.20, 0.20, 0.15, 0.10, 0.05, 0.00, 0.00, 0.10 } } },
    { "hpc_batch", { { 0.15, 0.20, 0.20, 0.15, 0.10, 0.05, 0.00, 0.05, 0.10 } } },
    { "ml_training", { { 0.10, 0.10, 0.10, 0.25, 0.15, 0.05, 0.05, 0.10, 0.10 } } },
    { "service", { { 0.15, 0.05, 0.10, 0.05, 0.10, 0.05, 0.10, 0.10, 0.30 } } },
    { "sensitive", { { 0.90, 0.00, 0.00, 0.00, 0.00, 0.00, 0.00, 0.00, 0.10 } } },
    { "interactive", { { 0.10, 0.30, 0.10, 0.00, 0.05, 0.15, 0.00, 0.00, 0.30 } } },
};

/* NaN becomes 0, so that no input can leave two scores without an order. */
static double clamp_to_unit(double value)
{
    return value > 0 ? LESSER(value, 1) : 0;
}

const char *lattice_factor_name(lattice_factor factor)
{
    return (size_t)factor < LATTICE_FACTOR_COUNT ? factor_names[factor] : "unknown";
}

double lattice_cost_priority(uint32_t priority_class)
{
    return clamp_to_unit(priority_class / 10.0);
}

double lattice_cost_wait(uint64_t waited_ms, uint64_t reference_ms)
{
    return log1p((double)waited_ms / (reference_ms ? (double)reference_ms : HOUR_MS));
}

double lattice_cost_fair_share(double target_share, double used_share)
{
    return target_share > 0 ? clamp_to_unit((target_share - used_share) / target_share) : 0;
}

double lattice_cost_topology(uint32_t groups_needed, uint32_t group_count)
{
    return group_count ? clamp_to_unit(1 - (double)groups_needed / group_count) : 0;
}

double lattice_cost_data(uint64_t hot_bytes, uint64_t input_bytes)
{
    return input_bytes ? clamp_to_unit((double)hot_bytes / (double)input_bytes) : 0.5;
}

double lattice_cost_backlog(double waiting_work, double running_work)
{
    if (running_work > 0)
        return clamp_to_unit(waiting_work / running_work);
    return waiting_work > 0 ? 1 : 0;
}

double lattice_cost_energy(double price)
{
    return clamp_to_unit(1 - price);
}

double lattice_cost_checkpoint(uint64_t checkpoint_ms)
{
    return 1 / (1 + (double)checkpoint_ms / MINUTE_MS);
}

double lattice_cost_conformance(uint32_t largest_group_nodes, uint32_t nodes)
{
    return nodes > 1 ? clamp_to_unit((double)largest_group_nodes / nodes) : 1;
}

double lattice_cost_budget_penalty(double budget_used)
{
    if (budget_used > 1)
        return 0.01;
    return 1 - 0.9 * clamp_to_unit((budget_used - 0.8) / 0.2);
}

const char *lattice_cost_profile_name(lattice_cost_profile profile)
{
    return (size_t)profile < ARRAY_LENGTH(profiles) ? profiles[profile].name : "unknown";
}

static bool spells(const char *given, const char *name)
{
    while (*name && (*given == *name || (*given == '-' && *name == '_'))) {
        given++;
        name++;
    }
    return !*given && !*name;
}

lattice_status lattice_cost_profile_parse(const char *name, lattice_cost_profile *profile,
                                          lattice_error *error)
{
    for (size_t i = 0; i < ARRAY_LENGTH(profiles); i++) {
        if (spells(name, profiles[i].name)) {
            *profile = (lattice_cost_profile)i;
            return LATTICE_OK;
        }
    }
    return lattice__fail(error, LATTICE_ERR_INVALID,
                         "Use balanced, hpc_batch, ml_training, service, sensitive or interactive.",
                         "there is no weight profile \"%s\"", name);
}

const lattice_cost_weights *lattice_cost_get_weights(lattice_cost_profile profile)
{
    return (size_t)profile < ARRAY_LENGTH(profiles) ? &profiles[profile].weights : NULL;
}

lattice_status lattice_cost_check_weights(const lattice_cost_weights *weights, lattice_error *error)
{
    for (size_t i = 0; i < LATTICE_FACTOR_COUNT; i++) {
        if (!(weights->of[i] >= 0 && weights->of[i] <= GREATEST_WEIGHT))
            return lattice__fail(error, LATTICE_ERR_INVALID, "Use a number from 0 to 1,000,000.",
                                 "the weight of %s is %g", factor_names[i], weights->of[i]);
    }
    return LATTICE_OK;
}

double lattice_cost_evaluate(const lattice_cost_weights *weights, const lattice_cost_inputs *inputs,
                             lattice_cost_score *score)
{
    lattice_cost_score unwanted;
    if (!score)
        score = &unwanted;

    double sum = 0;
    for (size_t i = 0; i < LATTICE_FACTOR_COUNT; i++) {
        score->shares[i] = weights->of[i] * inputs->factors[i];
        sum += score->shares[i];
    }
    double penalised = sum * lattice_cost_budget_penalty(inputs->budget_used);
    score->budget_share = penalised - sum;
    score->nice_share = 0 - SCORE_PER_NICE * (double)inputs->nice;
    score->total = penalised + score->nice_share;
    return score->total;
}
