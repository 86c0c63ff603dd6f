#ifndef LATTICE_TESTS_CORE_CEL_SAMPLE_H
#define LATTICE_TESTS_CORE_CEL_SAMPLE_H

#include "core/cel/cel.h"

static const lattice_health_event sample_event = {
    .node = "gpu-07",
    .agent = "syslog-health-monitor",
    .component = "GPU",
    .check = "SysLogsXIDError",
    .message = "Xid 48: an uncorrectable double bit error",
    .codes = (const char *const[]){ "48" },
    .code_count = 1,
    .entities = (const lattice_health_pair[]){ { "PCI", "0000:3b:00" }, { "GPU_UUID", "GPU-1f" } },
    .entity_count = 2,
    .metadata =
        (const lattice_health_pair[]){ { "temperature", "91.5" }, { "driver", "535.104.05" } },
    .metadata_count = 2,
    .time_ms = 1761646530250,
    .action = LATTICE_ACTION_COMPONENT_RESET,
    .flags = LATTICE_HEALTH_FATAL | LATTICE_HEALTH_SKIP_DRAIN,
};

static const struct lattice__cel_node sample_node = {
    .name = "gpu-07",
    .rack = "r1",
    .gpu_type = "h100",
    .gpu_count = 8,
    .features = (const char *const[]){ "nvlink", "tier=gold", "owner=other" },
    .feature_count = 3,
    .labels =
        (const lattice_health_pair[]){ { "example.com/managed", "false" }, { "owner", "ml" } },
    .label_count = 2,
};

#endif
