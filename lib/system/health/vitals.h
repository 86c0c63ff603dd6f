/* One reading of all that tells a GPU's health. The driver is held only during the call, since a
 * GPU cannot be reset while a process has it. */
#ifndef LATTICE_SYSTEM_HEALTH_VITALS_H
#define LATTICE_SYSTEM_HEALTH_VITALS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <lattice/error.h>

enum lattice__vital {
    VITAL_ECC_CORRECTED, /* Since the driver was loaded or the GPU reset, like the next. */
    VITAL_ECC_UNCORRECTED,
    VITAL_REMAPPED_ROWS,
    VITAL_REMAP_PENDING,
    VITAL_REMAP_FAILED,
    VITAL_RETIREMENT_PENDING,
    VITAL_SRAM_PAST_THRESHOLD,
    VITAL_CELSIUS,
    VITAL_SLOWDOWN_CELSIUS,
    VITAL_MEMORY_CELSIUS,
    VITAL_POWER_MILLIWATTS,
    VITAL_SLOWDOWNS,
    VITAL_WIDTH,
    VITAL_MOST_WIDTH,
    VITAL_GENERATION,
    VITAL_MOST_GENERATION,
    VITAL_RECOVERY,
    VITAL_COUNT,
};
extern const char *const lattice__vital_names[VITAL_COUNT];

/* The values of nvml.h. */
enum {
    SLOWDOWN_HARDWARE = 0x08,
    SLOWDOWN_SOFTWARE_THERMAL = 0x20,
    SLOWDOWN_HARDWARE_THERMAL = 0x40,
    SLOWDOWN_POWER_BRAKE = 0x80,
    RECOVERY_RESET = 1,
    RECOVERY_REBOOT = 2,
    RECOVERY_DRAIN_AND_RESET = 4,
};

enum {
    LATTICE__MOST_GPUS = 64
};

struct lattice__vitals {
    char uuid[96], model[96], pci_address[32]; /* Empty where the driver does not say. */
    uint64_t values[VITAL_COUNT];
    /* A bit for each vital. One that is in neither is not supported. */
    uint32_t known, unreadable;
    bool is_denied, is_lost, needs_reset;
    char problem[96]; /* The first error. */
};

struct lattice__survey {
    char driver[80];
    size_t count;
    struct lattice__vitals gpus[LATTICE__MOST_GPUS]; /* In nvidia-smi's order. */
};

/* Fails with NOT_FOUND without a driver, and with SYSTEM if that fails. */
lattice_status lattice__vitals_survey(struct lattice__survey *survey, lattice_error *error);

#endif
