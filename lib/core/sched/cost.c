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

/* The formulas take doubles, so that rows need no conversion. */
static double priority(double priority_class, double unused)
{
    (void)unused;
    return clamp_to_unit(priority_class / 10);
}

static double waiting(double waited_ms, double reference_ms)
{
    return log1p(waited_ms / (reference_ms > 0 ? reference_ms : HOUR_MS));
}

static double topology(double groups_needed, double group_count)
{
    return group_count > 0 ? clamp_to_unit(1 - groups_needed / group_count) : 0;
}

static double data(double hot_bytes, double input_bytes)
{
    return input_bytes > 0 ? clamp_to_unit(hot_bytes / input_bytes) : 0.5;
}

static double energy(double price, double unused)
{
    (void)unused;
    return clamp_to_unit(1 - price);
}

static double checkpoint(double checkpoint_ms, double unused)
{
    (void)unused;
    return 1 / (1 + checkpoint_ms / MINUTE_MS);
}

static double conformance(double largest_group_nodes, double nodes)
{
    return nodes > 1 ? clamp_to_unit(largest_group_nodes / nodes) : 1;
}

double lattice_cost_priority(uint32_t priority_class)
{
    return priority(priority_class, 0);
}

double lattice_cost_wait(uint64_t waited_ms, uint64_t reference_ms)
{
    return waiting((double)waited_ms, (double)reference_ms);
}

double lattice_cost_fair_share(double target_share, double used_share)
{
    return target_share > 0 ? clamp_to_unit((target_share - used_share) / target_share) : 0;
}

double lattice_cost_topology(uint32_t groups_needed, uint32_t group_count)
{
    return topology(groups_needed, group_count);
}

double lattice_cost_locality(uint32_t nodes, double between_nodes, double within_node)
{
    double alpha = nodes > 1 ? 0.7 : 0;
    return alpha * clamp_to_unit(between_nodes) + (1 - alpha) * clamp_to_unit(within_node);
}

double lattice_cost_data(uint64_t hot_bytes, uint64_t input_bytes)
{
    return data((double)hot_bytes, (double)input_bytes);
}

double lattice_cost_backlog(double waiting_work, double running_work)
{
    if (running_work > 0)
        return clamp_to_unit(waiting_work / running_work);
    return waiting_work > 0 ? 1 : 0;
}

double lattice_cost_energy(double price)
{
    return energy(price, 0);
}

double lattice_cost_checkpoint(uint64_t checkpoint_ms)
{
    return checkpoint((double)checkpoint_ms, 0);
}

double lattice_cost_conformance(uint32_t largest_group_nodes, uint32_t nodes)
{
    return conformance(largest_group_nodes, nodes);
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

static double evaluate(const lattice_cost_weights *weights, const double *factors, double penalty,
                       double nice, lattice_cost_score *score)
{
    lattice_cost_score unwanted;
    if (!score)
        score = &unwanted;

    double sum = 0;
    for (size_t i = 0; i < LATTICE_FACTOR_COUNT; i++) {
        score->shares[i] = weights->of[i] * factors[i];
        sum += score->shares[i];
    }
    double penalised = sum * penalty;
    score->budget_share = penalised - sum;
    score->nice_share = 0 - SCORE_PER_NICE * nice;
    score->total = penalised + score->nice_share;
    return score->total;
}

double lattice_cost_evaluate(const lattice_cost_weights *weights, const lattice_cost_inputs *inputs,
                             lattice_cost_score *score)
{
    return evaluate(weights, inputs->factors, lattice_cost_budget_penalty(inputs->budget_used),
                    (double)inputs->nice, score);
}

static double cell(lattice_cost_column column, size_t row)
{
    return column.values ? column.values[row * column.stride] : 0;
}

lattice_status lattice_cost_factor_rows(lattice_factor factor, lattice_cost_column first,
                                        lattice_cost_column second, size_t count, double *values,
                                        lattice_error *error)
{
    static const struct formula {
        double (*apply)(double first, double second);
        bool is_unsigned;
    } formulas[LATTICE_FACTOR_OWN] = {
        [LATTICE_FACTOR_PRIORITY] = { priority, true },
        [LATTICE_FACTOR_WAIT] = { waiting, true },
        [LATTICE_FACTOR_FAIR_SHARE] = { lattice_cost_fair_share, false },
        [LATTICE_FACTOR_TOPOLOGY] = { topology, true },
        [LATTICE_FACTOR_DATA] = { data, true },
        [LATTICE_FACTOR_BACKLOG] = { lattice_cost_backlog, false },
        [LATTICE_FACTOR_ENERGY] = { energy, false },
        [LATTICE_FACTOR_CHECKPOINT] = { checkpoint, true },
        [LATTICE_FACTOR_CONFORMANCE] = { conformance, true },
    };
    if ((size_t)factor >= ARRAY_LENGTH(formulas))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Compute your own factors yourself.",
                             "the factor %s has no formula", lattice_factor_name(factor));
    const struct formula *formula = &formulas[factor];
    for (size_t row = 0; formula->is_unsigned && row < count; row++) {
        if (cell(first, row) < 0 || cell(second, row) < 0)
            return lattice__fail(error, LATTICE_ERR_INVALID, "Give 0 or more, or NaN if unknown.",
                                 "row %zu has a negative input to the factor %s", row,
                                 factor_names[factor]);
    }
    for (size_t row = 0; row < count; row++) {
        double a = cell(first, row), b = cell(second, row);
        values[row] = isunordered(a, b) ? NAN : formula->apply(a, b);
    }
    return LATTICE_OK;
}

static double penalty_of(lattice_cost_column budget_used, size_t row)
{
    double used = cell(budget_used, row);
    return isnan(used) ? NAN : lattice_cost_budget_penalty(used);
}

void lattice_cost_budget_penalty_rows(lattice_cost_column budget_used, size_t count,
                                      double *penalties)
{
    for (size_t row = 0; row < count; row++)
        penalties[row] = penalty_of(budget_used, row);
}

void lattice_cost_evaluate_rows(const lattice_cost_weights *weights,
                                const lattice_cost_columns *inputs, size_t count, double *totals,
                                lattice_cost_score *scores)
{
    for (size_t row = 0; row < count; row++) {
        double factors[LATTICE_FACTOR_COUNT];
        for (size_t i = 0; i < LATTICE_FACTOR_COUNT; i++)
            factors[i] = cell(inputs->factors[i], row);
        double total = evaluate(weights, factors, penalty_of(inputs->budget_used, row),
                                cell(inputs->nice, row), scores ? &scores[row] : NULL);
        if (totals)
            totals[row] = total;
    }
}
