/* What follows from a node's hardware. It uses only integers, so every replica agrees. Sets are
 * those of base/bitset.h. `hardware` has passed the check. It may be NULL unless a part of it is
 * named. */
#ifndef LATTICE_CORE_HARDWARE_HARDWARE_H
#define LATTICE_CORE_HARDWARE_HARDWARE_H

#include "core/message/message.h"
#include "lattice/v1/hardware.pb-c.h"

enum {
    LATTICE__MOST_GPUS = 1024,
    LATTICE__MOST_CPUS = 8192,
    LATTICE__MOST_NICS = 64,
    LATTICE__MOST_DOMAINS = 256,
    LATTICE__MOST_LINKS = 16384,
    LATTICE__GPU_WORDS = LATTICE__MOST_GPUS / 64,
    LATTICE__CPU_WORDS = LATTICE__MOST_CPUS / 64,
};

/* Fails with INVALID. */
lattice_status lattice__hardware_check(const PB(Hardware) *hardware, lattice_error *error);

uint64_t lattice__hardware_get_bytes(const PB(Hardware) *hardware, PB(MemoryKind) kind);
bool lattice__hardware_has_unified_memory(const PB(Hardware) *hardware);
/* NULL if none is known. */
const PB(GpuLink) *lattice__hardware_get_link(const PB(Hardware) *hardware, size_t a, size_t b);
/* Between two memory domains, where 10 is local. */
uint32_t lattice__hardware_get_distance(const PB(Hardware) *hardware, size_t from, size_t to);
/* To the nearest NIC. Unspecified if none is known. */
PB(PciPath) lattice__hardware_get_nic_path(const PB(GpuDevice) *gpu);
/* The index of the one nearest to a GPU; `n_nics` if there is none. */
size_t lattice__hardware_get_nic(const PB(Hardware) *hardware, size_t gpu);
/* Equal for machines on which every choice and every fit is the same. */
uint64_t lattice__hardware_hash_shape(const PB(Hardware) *hardware);

struct lattice__gpu_choice {
    uint64_t gpus[LATTICE__GPU_WORDS];
    uint32_t weakest_megabytes_per_second; /* 0 for fewer than two, or if it is not known. */
    bool is_exact;                         /* The search was not cut short. */
};

/* Chooses `count` of `free`, or all if there are fewer: those with the best weakest link, then the
 * nearest NICs, the fewest memory domains, and the lowest indices. All of `required`, which may be
 * NULL, are among them and count as free. If any of the GPUs is not described it takes the lowest.
 * The work is bounded. Fails with NOMEM. */
lattice_status lattice__hardware_choose_gpus(const PB(Hardware) *hardware,
                                             const uint64_t free[LATTICE__GPU_WORDS],
                                             const uint64_t *required, size_t count,
                                             struct lattice__gpu_choice *choice,
                                             lattice_error *error);

/* In thousandths. What is not known counts as 1,000. */
struct lattice__hardware_fit {
    uint32_t links;    /* The weakest link of the GPUs over the node's strongest. */
    uint32_t locality; /* The largest share of the GPUs and the CPUs that one domain can hold. */
};

/* Of the GPUs that would be chosen from `free`, where NULL stands for all. Fails with NOMEM. */
lattice_status lattice__hardware_fit(const PB(Hardware) *hardware, const uint64_t *free,
                                     size_t gpu_count, size_t cpu_count,
                                     struct lattice__hardware_fit *fit, lattice_error *error);

struct lattice__cpu_wish {
    const uint64_t *free; /* LATTICE__CPU_WORDS of them. */
    size_t count;
    const uint32_t *gpus;
    size_t gpu_count;
    bool prefer_same_numa, allow_cxl_memory;
};

struct lattice__cpu_choice {
    uint64_t cpus[LATTICE__CPU_WORDS];
    uint64_t domains[LATTICE__MOST_DOMAINS / 64]; /* As indices into `memory`. */
};

/* Exactly `count` CPUs, in whole cores as far as that goes, near the GPUs. It needs `cores`, so a
 * node has to call it itself. Fails with STATE if too few are free. */
lattice_status lattice__hardware_choose_cpus(const PB(Hardware) *hardware,
                                             const struct lattice__cpu_wish *wish,
                                             struct lattice__cpu_choice *choice,
                                             lattice_error *error);

#endif
