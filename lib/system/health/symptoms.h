/* What a GPU's vitals mean. The checks and codes are those that NVSentinel takes from DCGM. */
#ifndef LATTICE_SYSTEM_HEALTH_SYMPTOMS_H
#define LATTICE_SYSTEM_HEALTH_SYMPTOMS_H

#include <lattice/health_event.h>

#include "system/health/vitals.h"

/* Those of one check stand together, the gravest first. */
enum lattice__symptom_id {
    SYMPTOM_REMAP_FAILED,
    SYMPTOM_SRAM,
    SYMPTOM_UNCORRECTED,
    SYMPTOM_REMAP_PENDING,
    SYMPTOM_RETIREMENT_PENDING,
    SYMPTOM_MANY_CORRECTED,
    SYMPTOM_HARDWARE_HEAT,
    SYMPTOM_TOO_HOT,
    SYMPTOM_SOFTWARE_HEAT,
    SYMPTOM_POWER_BRAKE,
    SYMPTOM_SLOWDOWN,
    SYMPTOM_LOST,
    SYMPTOM_NARROW_LINK,
    SYMPTOM_MISSING,
    SYMPTOM_NEEDS_REBOOT,
    SYMPTOM_NEEDS_RESET,
    SYMPTOM_COUNT,
};

struct lattice__symptom {
    const char *check, *code;
    lattice_health_action action; /* When it is fatal. */
    bool is_fatal;
    bool flickers; /* It must be seen several times in a row, and ends only after a quiet time. */
    const char *text;
    int shown; /* The vital whose value follows the text, or VITAL_COUNT. */
};
extern const struct lattice__symptom lattice__symptoms[SYMPTOM_COUNT];

struct lattice__gpu_limits {
    uint64_t celsius, memory_celsius, width; /* 0: the GPU's own, if it has one. */
};

/* A bit for each symptom. */
struct lattice__diagnosis {
    uint32_t present, unknown;
};

/* Leaves out what one reading cannot show: MANY_CORRECTED and MISSING. */
struct lattice__diagnosis lattice__diagnose(const struct lattice__vitals *gpu,
                                            const struct lattice__gpu_limits *limits);

#endif
