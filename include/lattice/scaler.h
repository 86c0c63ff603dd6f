/* Decides when a service grows or shrinks, by one node at a time, from one number. It does no I/O
 * and reads no clock. It has nothing to save: a new one only has to fill its windows again. */
#ifndef LATTICE_SCALER_H
#define LATTICE_SCALER_H

#include <stddef.h>
#include <stdint.h>

#include <lattice/error.h>

#ifdef __cplusplus
extern "C" {
#endif

/** For one service. Use a handle from one thread at a time; handles share nothing. */
typedef struct lattice_scaler lattice_scaler;

/** For each of the times, a negative value means none. */
typedef struct lattice_scaler_options {
    size_t size;            /**< Set to sizeof(lattice_scaler_options). */
    uint32_t min_nodes;     /**< 0 selects 1. */
    uint32_t max_nodes;     /**< At least `min_nodes`. */
    double target;          /**< It grows above this, which is more than 0. */
    double down_threshold;  /**< The part of the target below which it shrinks; 0 selects half. */
    int64_t up_window_ms;   /**< How long the value must be high; 0 selects 2 minutes. */
    int64_t down_window_ms; /**< How long it must be low; 0 selects 5 minutes. */
    int64_t cooldown_ms;    /**< After any change of size; 0 selects 3 minutes. */
} lattice_scaler_options;

/** How the service is. Both times are by one clock. */
typedef struct lattice_scaler_observation {
    size_t size; /**< Set to sizeof(lattice_scaler_observation). */
    uint64_t now_ms;
    uint64_t changed_ms;   /**< When either count last changed, or it was resumed; 0 for never. */
    double value;          /**< NaN if there is no recent one. */
    uint32_t nodes;        /**< That it has. */
    uint32_t wanted_nodes; /**< As of the last decision that you have carried out. */
    uint32_t is_starting;  /**< No replica serves yet, so no value is expected. */
    uint32_t lacks_quota;  /**< For one more node. */
    uint32_t is_busy;      /**< As with a checkpoint, so that a drained node has to stay. */
    uint32_t reserved;     /**< Must be 0. */
} lattice_scaler_observation;

typedef enum lattice_scaler_action {
    LATTICE_SCALER_KEEP = 0, /**< A node that was being drained gets work again. */
    LATTICE_SCALER_GROW = 1,
    LATTICE_SCALER_DRAIN = 2, /**< Send the newest node no more work. It goes next time. */
    LATTICE_SCALER_SHRINK = 3,
    LATTICE_SCALER_WITHDRAW = 4, /**< It no longer needs the nodes that it waits for. */
} lattice_scaler_action;

typedef enum lattice_scaler_alert {
    LATTICE_SCALER_NO_ALERT = 0,
    LATTICE_SCALER_BELOW_MINIMUM = 1,
    LATTICE_SCALER_NO_METRIC = 2,   /**< At three evaluations in a row. */
    LATTICE_SCALER_REFUSED = 3,     /**< Three times in a row. It rests for two cooldowns. */
    LATTICE_SCALER_OSCILLATING = 4, /**< More than five quick changes have alternated. */
} lattice_scaler_alert;

/** Its layout never changes. */
typedef struct lattice_scaler_decision {
    lattice_scaler_action action;
    lattice_scaler_alert alert; /**< The first in the list that holds, for as long as it does. */
    uint32_t wanted_nodes;
    char reason[116];
} lattice_scaler_decision;

/** The caller releases `*out` with lattice_scaler_free(). Fails with INVALID or NOMEM.
 *  @since 0.1 */
lattice_status lattice_scaler_new(const lattice_scaler_options *options, lattice_scaler **out,
                                  lattice_error *error);
/** Accepts NULL. @since 0.1 */
void lattice_scaler_free(lattice_scaler *scaler);

/** Call it at a steady interval. A decision whose `wanted_nodes` the next observation does not have
 *  counts as refused, and is tried again. Fails with INVALID, changing nothing. @since 0.1 */
lattice_status lattice_scaler_evaluate(lattice_scaler *scaler,
                                       const lattice_scaler_observation *observation,
                                       lattice_scaler_decision *decision, lattice_error *error);

/** What is wrong and what to do about it; empty for no alert. @since 0.1 */
const char *lattice_scaler_alert_describe(lattice_scaler_alert alert);

#ifdef __cplusplus
}
#endif

#endif
