/* What a monitor says about a node: the one message that all of health speaks. It has the fields
 * and the numbers of NVSentinel's HealthEvent. */
#ifndef LATTICE_HEALTH_EVENT_H
#define LATTICE_HEALTH_EVENT_H

#include <stddef.h>
#include <stdint.h>

#include <lattice/error.h>

#ifdef __cplusplus
extern "C" {
#endif

/** What the monitor recommends. */
typedef enum lattice_health_action {
    LATTICE_ACTION_NONE = 0,
    LATTICE_ACTION_COMPONENT_RESET = 2,
    LATTICE_ACTION_CONTACT_SUPPORT = 5,
    LATTICE_ACTION_RUN_FIELDDIAG = 6,
    LATTICE_ACTION_RESTART_VM = 15,
    LATTICE_ACTION_RESTART_BM = 24,
    LATTICE_ACTION_REPLACE_VM = 25,
    LATTICE_ACTION_RUN_DCGMEUD = 26,
    LATTICE_ACTION_CUSTOM = 27,
    LATTICE_ACTION_UNKNOWN = 99,
} lattice_health_action;

/** Such as "COMPONENT_RESET"; NULL for a number that is no action. @since 0.1 */
const char *lattice_health_action_name(uint32_t action);

typedef enum lattice_health_strategy {
    LATTICE_STRATEGY_EXECUTE_REMEDIATION = 1, /**< 0 selects it too. */
    LATTICE_STRATEGY_STORE_ONLY = 2,          /**< Recorded, and nothing else. */
    LATTICE_STRATEGY_STORE_AND_ANALYSE = 3,   /**< It also counts towards patterns. */
} lattice_health_strategy;

typedef enum lattice_health_event_flag {
    LATTICE_HEALTH_FATAL = 1,
    /** Clears the faults of its agent and check on its entities; all of them, if it has none. */
    LATTICE_HEALTH_HEALTHY = 2,
    LATTICE_HEALTH_FORCE_HOLD = 4,
    LATTICE_HEALTH_SKIP_HOLD = 8,
    LATTICE_HEALTH_FORCE_DRAIN = 16,
    LATTICE_HEALTH_SKIP_DRAIN = 32,
} lattice_health_event_flag;

typedef struct lattice_health_pair {
    const char *key, *value;
} lattice_health_pair;

/** A caller may give NULL for empty text. In an event that the library gives, no text is NULL. */
typedef struct lattice_health_event {
    size_t size; /**< Set to sizeof(lattice_health_event). */
    const char *node;
    const char *agent;     /**< The monitor, such as "syslog-health-monitor". */
    const char *component; /**< Such as "GPU" or "NIC". */
    const char *check;     /**< Such as "SysLogsXIDError". */
    const char *message;
    const char *const *codes; /**< Such as "48". */
    size_t code_count;
    const lattice_health_pair *entities; /**< A type and a value, such as "GPU_UUID" and one. */
    size_t entity_count;
    const lattice_health_pair *metadata;
    size_t metadata_count;
    const char *id;
    const char *custom_action; /**< Which LATTICE_ACTION_CUSTOM needs. */
    uint64_t time_ms;          /**< When it happened, since 1970. 0: unknown. */
    uint64_t count;            /**< How many copies it stands for. 0 selects 1. */
    uint32_t action;           /**< A lattice_health_action. */
    uint32_t strategy;         /**< A lattice_health_strategy. */
    uint32_t flags;            /**< lattice_health_event_flag values. */
    uint32_t reserved;         /**< Zero. */
} lattice_health_event;

/** `event` is lent for the call. */
typedef void (*lattice_health_event_fn)(const lattice_health_event *event, void *userdata);

#ifdef __cplusplus
}
#endif

#endif
