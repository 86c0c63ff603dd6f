/* What is used of NVIDIA's management library. */
#ifndef LATTICE_SYSTEM_HARDWARE_NVML_LIBRARY_H
#define LATTICE_SYSTEM_HARDWARE_NVML_LIBRARY_H

#include <lattice/error.h>

/* These and the signatures below are those of nvml.h, which a build does not need. */
enum {
    NVML_SUCCESS = 0,
    NVML_ERROR_NOT_SUPPORTED = 3,
    NVML_ERROR_NO_PERMISSION = 4,
    NVML_ERROR_NOT_FOUND = 6,
    NVML_ERROR_INSUFFICIENT_SIZE = 7,
    NVML_ERROR_DRIVER_NOT_LOADED = 9,
    NVML_ERROR_GPU_IS_LOST = 15,
    NVML_ERROR_RESET_REQUIRED = 16,
    NVML_DEVICE_MIG_ENABLE = 1,
    NVML_TEMPERATURE_GPU = 0,
    NVML_TEMPERATURE_THRESHOLD_SLOWDOWN = 1,
    NVML_CLOCK_SM = 1,
    NVML_CLOCK_MEM = 2,
    NVML_MEMORY_ERROR_TYPE_CORRECTED = 0,
    NVML_MEMORY_ERROR_TYPE_UNCORRECTED = 1,
    NVML_VOLATILE_ECC = 0,
    NVML_COMPUTEMODE_DEFAULT = 0,
    NVML_FI_DEV_MEMORY_TEMP = 82,
    NVML_FI_DEV_GET_GPU_RECOVERY_ACTION = 230,
    NVML_VALUE_TYPE_UNSIGNED_INT = 1,
    NVML_NVLINK_MAX_LINKS = 18,
    NVML_NVLINK_DEVICE_TYPE_SWITCH = 2,
    NVML_NVLINK_VERSION_1_0 = 1,
    NVML_NVLINK_VERSION_5_0 = 7,
};

struct nvml_pci {
    char short_address[16];
    unsigned domain, bus, device, model, subsystem;
    char address[32];
};

struct nvml_memory {
    unsigned long long total, free, used;
};

struct nvml_utilization {
    unsigned gpu, memory;
};

struct nvml_field {
    unsigned id, scope;
    long long timestamp, latency;
    int type, result;
    union {
        unsigned narrow;
        unsigned long long wide;
    } value;
};

struct nvml_sram {
    unsigned version;
    unsigned long long counts[11];
    unsigned is_past_threshold;
};

struct nvml {
    int (*init)(void);
    int (*shutdown)(void);
    const char *(*error_string)(int result);
    int (*get_count)(unsigned *count);
    int (*get_handle)(unsigned index, void **device);
    int (*get_name)(void *device, char *name, unsigned size);
    int (*get_uuid)(void *device, char *uuid, unsigned size);
    int (*get_power_limit)(void *device, unsigned *milliwatts);
    int (*get_mig_mode)(void *device, unsigned *current, unsigned *pending);
    int (*get_driver)(char *version, unsigned size);
    int (*get_capability)(void *device, int *major, int *minor);
    int (*get_pci)(void *device, struct nvml_pci *pci);
    int (*find)(const char *uuid, void **device);
    int (*get_temperature)(void *device, int sensor, unsigned *celsius);
    int (*get_fields)(void *device, int count, struct nvml_field *fields);
    int (*get_power)(void *device, unsigned *milliwatts);
    int (*get_clock)(void *device, int clock, unsigned *mhz);
    int (*get_ecc)(void *device, int type, int counter, unsigned long long *count);
    int (*get_rows)(void *device, unsigned *corrected, unsigned *uncorrected, unsigned *is_pending,
                    unsigned *has_failed);
    int (*get_memory)(void *device, struct nvml_memory *memory);
    int (*get_utilization)(void *device, struct nvml_utilization *percent);
    int (*get_mode)(void *device, int *mode);
    int (*get_mps_clients)(void *device, unsigned *count, void *clients);
    int (*get_threshold)(void *device, int threshold, unsigned *celsius);
    int (*get_slowdowns)(void *device, unsigned long long *reasons);
    int (*get_old_slowdowns)(void *device, unsigned long long *reasons);
    int (*get_pending_pages)(void *device, unsigned *is_pending);
    int (*get_sram)(void *device, struct nvml_sram *sram);
    int (*get_width)(void *device, unsigned *lanes);
    int (*get_most_width)(void *device, unsigned *lanes);
    int (*get_generation)(void *device, unsigned *generation);
    int (*get_most_generation)(void *device, unsigned *generation);
    int (*get_minor)(void *device, unsigned *minor);
    int (*get_link_state)(void *device, unsigned link, int *is_active);
    int (*get_link_version)(void *device, unsigned link, unsigned *version);
    int (*get_link_peer)(void *device, unsigned link, struct nvml_pci *pci);
    int (*get_link_peer_type)(void *device, unsigned link, int *type);
    int (*get_most_instances)(void *device, unsigned *count);
    int (*get_instance)(void *device, unsigned index, void **instance);
    int (*get_gpu_instance_id)(void *instance, unsigned *id);
    int (*get_compute_instance_id)(void *instance, unsigned *id);
};

#define NVML_REPAIR_HINT                                                                           \
    "Mend the driver until nvidia-smi works, or to go without the GPUs, set CUDA_VISIBLE_DEVICES " \
    "to nothing."

/* Leaves `nvml` zeroed if no driver is installed, and NULL what an older one lacks. */
lattice_status lattice__nvml_load(struct nvml *nvml, lattice_error *error);

#endif
