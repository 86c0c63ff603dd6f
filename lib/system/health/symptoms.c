#include "system/health/symptoms.h"

#define BIT(number) (1U << (number))

enum {
    /* From Ada on, a driver may give a margin in place of the threshold. */
    LEAST_THRESHOLD_CELSIUS = 60
};

#define SUPPORT LATTICE_ACTION_CONTACT_SUPPORT
#define RESET LATTICE_ACTION_COMPONENT_RESET
#define REBOOT LATTICE_ACTION_RESTART_BM

const struct lattice__symptom lattice__symptoms[SYMPTOM_COUNT] = {
    [SYMPTOM_REMAP_FAILED] = { "GpuMemWatch", "DCGM_FR_ROW_REMAP_FAILURE", SUPPORT, true, false,
                               "a row of its memory could not be remapped", VITAL_COUNT },
    [SYMPTOM_SRAM] = { "GpuMemWatch", "DCGM_FR_SRAM_THRESHOLD", SUPPORT, true, false,
                       "its SRAM has had more errors than NVIDIA allows", VITAL_COUNT },
    [SYMPTOM_UNCORRECTED] = { "GpuMemWatch", "DCGM_FR_VOLATILE_DBE_DETECTED", RESET, true, false,
                              "it has had uncorrectable memory errors", VITAL_ECC_UNCORRECTED },
    [SYMPTOM_REMAP_PENDING] = { "GpuMemWatch", "DCGM_FR_PENDING_ROW_REMAP", RESET, true, false,
                                "a row of its memory waits to be remapped", VITAL_COUNT },
    [SYMPTOM_RETIREMENT_PENDING] = { "GpuMemWatch", "DCGM_FR_PENDING_PAGE_RETIREMENTS", RESET, true,
                                     false, "a page of its memory waits to be retired",
                                     VITAL_COUNT },
    [SYMPTOM_MANY_CORRECTED] = { "GpuMemWatch", "DCGM_FR_VOLATILE_SBE_DETECTED", SUPPORT, false,
                                 false, "it corrects many memory errors", VITAL_ECC_CORRECTED },
    [SYMPTOM_HARDWARE_HEAT] = { "GpuThermalWatch", "GPU_TEMP_HW_SLOWDOWN_VIOLATION", SUPPORT, true,
                                true, "heat has halved its clocks", VITAL_CELSIUS },
    [SYMPTOM_TOO_HOT] = { "GpuThermalWatch", "DCGM_FR_TEMP_VIOLATION", SUPPORT, true, true,
                          "it or its memory is too hot", VITAL_CELSIUS },
    [SYMPTOM_SOFTWARE_HEAT] = { "GpuThermalWatch", "DCGM_FR_CLOCK_THROTTLE_THERMAL", SUPPORT, false,
                                true, "it slows down to stay cool", VITAL_CELSIUS },
    [SYMPTOM_POWER_BRAKE] = { "GpuPowerWatch", "GPU_HW_POWER_BRAKE_VIOLATION", SUPPORT, true, true,
                              "the power supply has halved its clocks", VITAL_COUNT },
    [SYMPTOM_SLOWDOWN] = { "GpuPowerWatch", "DCGM_FR_CLOCK_THROTTLE_POWER", SUPPORT, false, true,
                           "its hardware has halved its clocks", VITAL_POWER_MILLIWATTS },
    [SYMPTOM_LOST] = { "GpuPcieWatch", "DCGM_FR_FALLEN_OFF_BUS", REBOOT, true, false,
                       "the driver has lost it", VITAL_COUNT },
    [SYMPTOM_NARROW_LINK] = { "GpuPcieWatch", "DCGM_FR_PCIE_WIDTH", SUPPORT, false, true,
                              "its PCIe link has too few lanes", VITAL_WIDTH },
    [SYMPTOM_MISSING] = { "GpuDriverWatch", "DCGM_FR_DEVICE_COUNT_MISMATCH", SUPPORT, true, false,
                          "it is missing", VITAL_COUNT },
    [SYMPTOM_NEEDS_REBOOT] = { "GpuDriverWatch", "DCGM_FR_GPU_RECOVERY_REBOOT", REBOOT, true, false,
                               "the driver asks for a reboot", VITAL_COUNT },
    [SYMPTOM_NEEDS_RESET] = { "GpuDriverWatch", "DCGM_FR_GPU_RECOVERY_RESET", RESET, true, false,
                              "the driver asks for a reset", VITAL_COUNT },
};

/* A vital that the card lacks reads as 0, which shows no symptom. */
static void judge(struct lattice__diagnosis *diagnosis, enum lattice__symptom_id symptom,
                  bool is_present, bool is_unknown)
{
    diagnosis->present |= is_present ? BIT(symptom) : 0;
    diagnosis->unknown |= is_unknown && !is_present ? BIT(symptom) : 0;
}

static void judge_heat(struct lattice__diagnosis *diagnosis, const struct lattice__vitals *gpu,
                       const struct lattice__gpu_limits *limits)
{
    const uint64_t *values = gpu->values;
    uint64_t own = values[VITAL_SLOWDOWN_CELSIUS], reasons = values[VITAL_SLOWDOWNS];
    uint64_t limit = limits->celsius ? limits->celsius : own >= LEAST_THRESHOLD_CELSIUS ? own : 0;
    uint64_t causes = SLOWDOWN_HARDWARE_THERMAL | SLOWDOWN_POWER_BRAKE;
    bool is_unknown = gpu->unreadable & BIT(VITAL_SLOWDOWNS);
    judge(diagnosis, SYMPTOM_TOO_HOT,
          (limit && values[VITAL_CELSIUS] >= limit) ||
              (limits->memory_celsius && values[VITAL_MEMORY_CELSIUS] >= limits->memory_celsius),
          gpu->unreadable & (BIT(VITAL_CELSIUS) | BIT(VITAL_MEMORY_CELSIUS)));
    judge(diagnosis, SYMPTOM_HARDWARE_HEAT, reasons & SLOWDOWN_HARDWARE_THERMAL, is_unknown);
    judge(diagnosis, SYMPTOM_SOFTWARE_HEAT, reasons & SLOWDOWN_SOFTWARE_THERMAL, is_unknown);
    judge(diagnosis, SYMPTOM_POWER_BRAKE, reasons & SLOWDOWN_POWER_BRAKE, is_unknown);
    judge(diagnosis, SYMPTOM_SLOWDOWN, reasons & SLOWDOWN_HARDWARE && !(reasons & causes),
          is_unknown);
}

/* A link that saves power runs at an older generation, and may drop lanes too. */
static void judge_link(struct lattice__diagnosis *diagnosis, const struct lattice__vitals *gpu,
                       const struct lattice__gpu_limits *limits)
{
    const uint64_t *values = gpu->values;
    uint64_t wanted = limits->width ? limits->width : values[VITAL_MOST_WIDTH];
    bool is_narrow = values[VITAL_WIDTH] && values[VITAL_WIDTH] < wanted;
    bool is_resting = !limits->width && values[VITAL_GENERATION] < values[VITAL_MOST_GENERATION];
    judge(diagnosis, SYMPTOM_NARROW_LINK, is_narrow && !is_resting,
          is_narrow || gpu->unreadable & (BIT(VITAL_WIDTH) | BIT(VITAL_MOST_WIDTH)));
}

struct lattice__diagnosis lattice__diagnose(const struct lattice__vitals *gpu,
                                            const struct lattice__gpu_limits *limits)
{
    static const struct {
        enum lattice__symptom_id symptom;
        enum lattice__vital vital;
    } flags[] = {
        { SYMPTOM_REMAP_FAILED, VITAL_REMAP_FAILED },
        { SYMPTOM_SRAM, VITAL_SRAM_PAST_THRESHOLD },
        { SYMPTOM_UNCORRECTED, VITAL_ECC_UNCORRECTED },
        { SYMPTOM_REMAP_PENDING, VITAL_REMAP_PENDING },
        { SYMPTOM_RETIREMENT_PENDING, VITAL_RETIREMENT_PENDING },
    };
    if (gpu->is_lost)
        return (struct lattice__diagnosis){ BIT(SYMPTOM_LOST),
                                            ~(BIT(SYMPTOM_LOST) | BIT(SYMPTOM_MISSING)) };
    struct lattice__diagnosis diagnosis = { 0 };
    for (size_t i = 0; i < sizeof(flags) / sizeof(*flags); i++)
        judge(&diagnosis, flags[i].symptom, gpu->values[flags[i].vital] != 0,
              gpu->unreadable & BIT(flags[i].vital));
    judge_heat(&diagnosis, gpu, limits);
    judge_link(&diagnosis, gpu, limits);
    uint64_t recovery = gpu->values[VITAL_RECOVERY];
    bool is_unknown = gpu->unreadable & BIT(VITAL_RECOVERY);
    judge(&diagnosis, SYMPTOM_NEEDS_REBOOT, recovery == RECOVERY_REBOOT, is_unknown);
    judge(&diagnosis, SYMPTOM_NEEDS_RESET,
          gpu->needs_reset || recovery == RECOVERY_RESET || recovery == RECOVERY_DRAIN_AND_RESET,
          is_unknown);
    return diagnosis;
}
