/* A GPU, as its driver or hwloc describes it. */
#ifndef LATTICE_CORE_HARDWARE_GPU_H
#define LATTICE_CORE_HARDWARE_GPU_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    LATTICE__PCI_ADDRESS_BYTES = 20,
    LATTICE__MOST_WIRES = 64,
};

/* These two have the values of GpuVendor and GpuLinkType. */
enum lattice__gpu_maker {
    LATTICE__BY_UNKNOWN = 0,
    LATTICE__BY_NVIDIA = 1,
    LATTICE__BY_AMD = 2,
    LATTICE__BY_INTEL = 3,
};
enum lattice__wire_kind {
    LATTICE__WIRE_NVLINK = 2,
    LATTICE__WIRE_NVSWITCH = 3,
    LATTICE__WIRE_XGMI = 4,
};

/* All that joins a GPU to one other card, or to the NVSwitches. */
struct lattice__gpu_wire {
    enum lattice__wire_kind type;
    uint32_t megabytes_per_second;
    char peer[LATTICE__PCI_ADDRESS_BYTES];
};

/* What is not known is empty or 0. */
struct lattice__gpu {
    enum lattice__gpu_maker vendor;
    char uuid[96], model[96];
    char card_uuid[96];  /* For a MIG instance, that of the GPU which it is a part of. */
    bool is_in_mig_mode; /* So only its instances can be used. */
    uint32_t power_limit_watts, pcie_megabytes_per_second;
    uint64_t memory_bytes;
    char architecture[24], capability[24], driver[80], pci_address[LATTICE__PCI_ADDRESS_BYTES];
    char device_files[3][48];
    struct lattice__gpu_wire wires[LATTICE__MOST_WIRES];
    size_t wire_count;
};

/* NVLinks to one peer add up. An xGMI figure already stands for all of them. */
void lattice__gpu_add_wire(struct lattice__gpu *gpu, enum lattice__wire_kind type, const char *peer,
                           uint32_t megabytes_per_second);

/* What people write after --gres=gpu:, such as "h100". */
struct lattice__gpu_type {
    char text[128];
};
struct lattice__gpu_type lattice__gpu_type_of(const char *model);

/* Why no probe runs on the GPU with that UUID; NULL for a whole GPU of NVIDIA's. */
const char *lattice__gpu_why_unprobed(const char *uuid);

/* Starts the name of an AMD GPU that has no UUID. That name holds only within its node. */
#define LATTICE__LOCAL_GPU_PREFIX "AMD-"

#endif
