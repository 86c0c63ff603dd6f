/* The score that orders waiting jobs. Every function is pure, and safe from any thread. */
#ifndef LATTICE_COST_H
#define LATTICE_COST_H

#include <stddef.h>
#include <stdint.h>

#include <lattice/error.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Indexes the arrays below. */
typedef enum lattice_factor {
    LATTICE_FACTOR_PRIORITY = 0,
    LATTICE_FACTOR_WAIT = 1,
    LATTICE_FACTOR_FAIR_SHARE = 2,
    LATTICE_FACTOR_TOPOLOGY = 3,
    LATTICE_FACTOR_DATA = 4,
    LATTICE_FACTOR_BACKLOG = 5,
    LATTICE_FACTOR_ENERGY = 6,
    LATTICE_FACTOR_CHECKPOINT = 7,
    LATTICE_FACTOR_CONFORMANCE = 8,
    LATTICE_FACTOR_OWN = 9, /**< This and the six after it mean what the caller likes. */
    LATTICE_FACTOR_COUNT = 16,
} lattice_factor;

/** Such as "fair_share", or "own_1" to "own_7"; "unknown" for any other value. @since 0.1 */
const char *lattice_factor_name(lattice_factor factor);

/** f1: a tenth for each class, up to 10. @since 0.1 */
double lattice_cost_priority(uint32_t priority_class);
/** f2: ln(1 + waited / reference), the only factor that passes 1. A reference of 0 selects an
 *  hour. @since 0.1 */
double lattice_cost_wait(uint64_t waited_ms, uint64_t reference_ms);
/** f3: the part of its target share that a tenant has not used; 0 without a target. @since 0.1 */
double lattice_cost_fair_share(double target_share, double used_share);
/** f4: the part of the topology groups that a job does not need. @since 0.1 */
double lattice_cost_topology(uint32_t groups_needed, uint32_t group_count);
/** f4 where the insides of nodes are known: `within_node` for a job on one node; for any other, 0.7
 *  of `between_nodes`, which is the above, and 0.3 of `within_node`. @since 0.1 */
double lattice_cost_locality(uint32_t nodes, double between_nodes, double within_node);
/** f5: the part of the input that is on fast storage; 0.5 if `input_bytes` is 0. @since 0.1 */
double lattice_cost_data(uint64_t hot_bytes, uint64_t input_bytes);
/** f6: waiting work over running work, in any one unit, up to 1. @since 0.1 */
double lattice_cost_backlog(double waiting_work, double running_work);
/** f7: 1 - price, for a price from 0 (the cheapest) to 1 (the dearest). @since 0.1 */
double lattice_cost_energy(double price);
/** f8: 1 / (1 + the minutes that a checkpoint takes). @since 0.1 */
double lattice_cost_checkpoint(uint64_t checkpoint_ms);
/** f9: the part of a job's nodes that is in their largest conformance group. @since 0.1 */
double lattice_cost_conformance(uint32_t largest_group_nodes, uint32_t nodes);

/** What a score is multiplied by when `budget_used` of a budget is spent: 1 up to 0.8, falling in
 *  a line to 0.1 at 1, and 0.01 beyond that. @since 0.1 */
double lattice_cost_budget_penalty(double budget_used);

typedef enum lattice_cost_profile {
    LATTICE_PROFILE_BALANCED = 0,
    LATTICE_PROFILE_HPC_BATCH = 1,
    LATTICE_PROFILE_ML_TRAINING = 2,
    LATTICE_PROFILE_SERVICE = 3,
    LATTICE_PROFILE_SENSITIVE = 4,
    LATTICE_PROFILE_INTERACTIVE = 5,
} lattice_cost_profile;

/** Such as "hpc_batch"; "unknown" for any other value. @since 0.1 */
const char *lattice_cost_profile_name(lattice_cost_profile profile);
/** The inverse, which also takes '-' for '_'. Fails with INVALID. @since 0.1 */
lattice_status lattice_cost_profile_parse(const char *name, lattice_cost_profile *profile,
                                          lattice_error *error);

/** The layouts of these three structs never change. */
typedef struct lattice_cost_weights {
    double of[LATTICE_FACTOR_COUNT]; /**< Each from 0 to 1,000,000. They need not add up to 1. */
} lattice_cost_weights;

typedef struct lattice_cost_inputs {
    double factors[LATTICE_FACTOR_COUNT];
    double budget_used; /**< 1: all of it. */
    int64_t nice;       /**< Each unit takes 0.001 from the score. */
} lattice_cost_inputs;

/** The other members add up to `total`. */
typedef struct lattice_cost_score {
    double total;                        /**< Higher goes first. */
    double shares[LATTICE_FACTOR_COUNT]; /**< Each factor times its weight. */
    double budget_share;                 /**< What the budget penalty takes away. */
    double nice_share;
} lattice_cost_score;

/** A profile's weights, with 0 for the caller's own factors. NULL for an unknown profile.
 *  @since 0.1 */
const lattice_cost_weights *lattice_cost_get_weights(lattice_cost_profile profile);
/** Fails with INVALID, naming a weight that is out of range. @since 0.1 */
lattice_status lattice_cost_check_weights(const lattice_cost_weights *weights,
                                          lattice_error *error);

/** Returns the total, and fills `score` unless it is NULL. @since 0.1 */
double lattice_cost_evaluate(const lattice_cost_weights *weights, const lattice_cost_inputs *inputs,
                             lattice_cost_score *score);

/* Many rows at once. A NaN among a row's inputs makes its result NaN. */

/** Row i is `values[i * stride]`, so a stride of 0 repeats one number. NULL stands for zeros. The
 *  layouts of these two structs never change. */
typedef struct lattice_cost_column {
    const double *values;
    size_t stride;
} lattice_cost_column;

typedef struct lattice_cost_columns {
    lattice_cost_column factors[LATTICE_FACTOR_COUNT];
    lattice_cost_column budget_used;
    lattice_cost_column nice;
} lattice_cost_columns;

/** Applies the function of one of the nine factors, whose arguments are `first` and `second`. Fails
 *  with INVALID for another factor, or for a negative class, time or count. @since 0.1 */
lattice_status lattice_cost_factor_rows(lattice_factor factor, lattice_cost_column first,
                                        lattice_cost_column second, size_t count, double *values,
                                        lattice_error *error);
/** @since 0.1 */
void lattice_cost_budget_penalty_rows(lattice_cost_column budget_used, size_t count,
                                      double *penalties);
/** Fills `totals` and `scores`, either of which may be NULL. @since 0.1 */
void lattice_cost_evaluate_rows(const lattice_cost_weights *weights,
                                const lattice_cost_columns *inputs, size_t count, double *totals,
                                lattice_cost_score *scores);

#ifdef __cplusplus
}
#endif

#endif
