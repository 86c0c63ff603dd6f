#include "service/agent/config.h"

#include <arpa/inet.h>

#include "base/error.h"
#include "service/agent/health/remedy.h"
#include "system/hardware/fingerprint.h"
#include "system/net/socket.h"
#include "system/os/clock.h"
#include "system/runtime/spool.h"

const struct lattice__agent_config lattice__agent_defaults = {
    .server = "unix:" LATTICE__SYSTEM_SOCKET,
    .spool_dir = LATTICE__USUAL_SPOOL,
    .cgroup = "auto",
    .kill_grace_ms = 30000,
    .discover_timeout_ms = 120000,
    .has_own_host_name = true,
    .health.preflight_timeout_ms = 60000,
    .fingerprint.period_ms = DAY_MS / 4,
/* clang-format off */
#include "pending/state/agent_defaults.inc"
#include "pending/sched/agent_defaults.inc"
#include "pending/options/agent_defaults.inc"
#include "pending/hardware/agent_defaults.inc"
#include "pending/enclosure/agent_defaults.inc"
#include "pending/images/agent_defaults.inc"
#include "pending/s3/agent_defaults.inc"
#include "pending/hints/agent_defaults.inc"
#include "pending/broker/agent_defaults.inc"
#include "pending/services/agent_defaults.inc"
#include "pending/forward/agent_defaults.inc"
#include "pending/staging/agent_defaults.inc"
#include "pending/logs/agent_defaults.inc"
#include "pending/domains/agent_defaults.inc"
#include "pending/confine/agent_defaults.inc"
    /* clang-format on */
};

#define AS(type, member) LATTICE__SETTING_##type, offsetof(struct lattice__agent_config, member)

const struct lattice__setting lattice__agent_settings[] = {
    { "name", AS(TEXT, name) },
    { "server", AS(TEXT, server) },
    { "servers", AS(LIST, servers) },
    { "tls.ca", AS(TEXT, tls.ca) },
    { "tls.cert", AS(TEXT, tls.cert) },
    { "tls.key", AS(TEXT, tls.key) },
    { "interface", AS(TEXT, interface) },
    { "address", AS(TEXT, address) },
    { "socket", AS(TEXT, socket) },
    { "login", AS(FLAG, is_login) },
    { "spool_dir", AS(TEXT, spool_dir) },
    { "program_dir", AS(TEXT, program_dir) },
    { "cgroup", AS(TEXT, cgroup) },
    { "kill_grace", AS(DURATION, kill_grace_ms) },
    { "local_host_names", AS(FLAG, has_own_host_name) },
    { "cpus", AS(NUMBER, cpus), .least = 1, .most = UINT32_MAX },
    { "memory", AS(SIZE, memory_bytes), .least = 1 << 20 },
    { "gpus.count", AS(NUMBER, gpu_count), .most = 1024 },
    { "gpus.type", AS(TEXT, gpu_type) },
    { "gpus.simulated", AS(FLAG, gpus_simulated) },
    { "gpus.discover", AS(FLAG, discovers_gpus) },
    { "gpus.discover_timeout", AS(DURATION, discover_timeout_ms), .least = 1, .most = DAY_MS },
    { "gpus.visible", AS(TEXT, visible_gpus) },
    { "gpus.foreign_jobs", AS(FLAG, has_foreign_jobs) },
    { "gpus.dcgmi", AS(TEXT, dcgmi) },
    { "power_watts", AS(NUMBER, power_watts), .most = UINT32_MAX },
    { "features", AS(LIST, features) },
    { "group", AS(TEXT, group) },
    { "conformance_group", AS(TEXT, conformance_group) },
    { "fingerprint.components", AS(TREE, fingerprint.components) },
    { "fingerprint.period", AS(DURATION, fingerprint.period_ms), .least = 10,
      .most = 365 * DAY_MS },
    { "health.monitors", AS(TEXT, health.monitors) },
    { "health.root", AS(TEXT, health.root) },
    { "health.socket", AS(TEXT, health.socket) },
    { "health.socket_group", AS(TEXT, health.socket_group) },
    { "health.node_names", AS(LIST, health.node_names) },
    { "health.preflight_timeout", AS(DURATION, health.preflight_timeout_ms), .least = 1,
      .most = DAY_MS },
    { "health.remedies", AS(TREE, health.remedies) },
/* clang-format off */
#include "pending/state/agent_settings.inc"
#include "pending/sched/agent_settings.inc"
#include "pending/options/agent_settings.inc"
#include "pending/hardware/agent_settings.inc"
#include "pending/enclosure/agent_settings.inc"
#include "pending/images/agent_settings.inc"
#include "pending/s3/agent_settings.inc"
#include "pending/hints/agent_settings.inc"
#include "pending/broker/agent_settings.inc"
#include "pending/services/agent_settings.inc"
#include "pending/forward/agent_settings.inc"
#include "pending/staging/agent_settings.inc"
#include "pending/logs/agent_settings.inc"
#include "pending/domains/agent_settings.inc"
#include "pending/confine/agent_settings.inc"
    /* clang-format on */
    { NULL },
};

static bool is_host_address(const char *text)
{
    struct in6_addr address = IN6ADDR_ANY_INIT;
    return (inet_pton(AF_INET, text, &address) == 1 || inet_pton(AF_INET6, text, &address) == 1) &&
           !IN6_IS_ADDR_UNSPECIFIED(&address);
}

lattice_status lattice__agent_config_check(const struct lattice__agent_config *config,
                                           lattice_error *error)
{
    TRY(lattice__s3_config_check(&config->s3, error));
    if (config->address && !is_host_address(config->address))
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Give the one at which other nodes reach it, such as 10.0.0.7.",
                             "address must be an IP address of this node, not \"%s\"",
                             config->address);
    if (config->discovers_gpus && (config->gpu_count || config->gpus_simulated))
        return lattice__fail(
            error, LATTICE_ERR_INVALID,
            "To offer only some, list them in gpus.visible or CUDA_VISIBLE_DEVICES.",
            "GPUs that are discovered can be neither counted out nor simulated");
    if (!config->discovers_gpus && config->visible_gpus)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Set gpus.discover to true.",
                             "gpus.visible selects among GPUs that are discovered");
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    struct lattice__remedies remedies;
    TRY(lattice__remedies_read(&arena, config->health.remedies, false, &remedies, error));
    return lattice__fingerprint_check_settings(config->fingerprint.components, error);
}
