#ifndef LATTICE_SERVICE_AGENT_CONFIG_H
#define LATTICE_SERVICE_AGENT_CONFIG_H

#include <stdbool.h>

#include "base/document.h"
#include "base/settings.h"
#include "system/net/tls.h"
#include "system/s3/config.h"

/* doc/configuration.md explains each. */
struct lattice__agent_config {
    const char *name, *server, *spool_dir, *program_dir, *cgroup;
    const char *gpu_type, *group, *conformance_group, *visible_gpus, *dcgmi;
    const char *socket, *interface, *address;
    const char **features, **servers;
    struct lattice__tls_files tls;
    struct {
        const char *monitors, *root, *socket, *socket_group;
        const char **node_names;
        const struct lattice__value *remedies;
        uint64_t preflight_timeout_ms;
    } health;
    struct {
        const struct lattice__value *components;
        uint64_t period_ms;
    } fingerprint;
/* clang-format off */
#include "pending/state/agent_fields.inc"
#include "pending/sched/agent_fields.inc"
#include "pending/options/agent_fields.inc"
#include "pending/hardware/agent_fields.inc"
#include "pending/enclosure/agent_fields.inc"
#include "pending/images/agent_fields.inc"
#include "pending/s3/agent_fields.inc"
#include "pending/hints/agent_fields.inc"
#include "pending/broker/agent_fields.inc"
#include "pending/services/agent_fields.inc"
#include "pending/forward/agent_fields.inc"
#include "pending/staging/agent_fields.inc"
#include "pending/logs/agent_fields.inc"
#include "pending/domains/agent_fields.inc"
#include "pending/confine/agent_fields.inc"
    /* clang-format on */
    uint64_t cpus, memory_bytes, gpu_count, power_watts, kill_grace_ms, discover_timeout_ms;
    bool gpus_simulated, discovers_gpus, has_foreign_jobs, is_login;
    bool has_own_host_name; /* Only a local cluster heeds it, when it starts the agent. */
};

extern const struct lattice__agent_config lattice__agent_defaults;
extern const struct lattice__setting lattice__agent_settings[];

/* Refuses settings that contradict each other. */
lattice_status lattice__agent_config_check(const struct lattice__agent_config *config,
                                           lattice_error *error);

#endif
