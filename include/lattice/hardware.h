/* What is inside one machine, and which of its GPUs and CPUs a job should get. */
#ifndef LATTICE_HARDWARE_H
#define LATTICE_HARDWARE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <lattice/error.h>

#ifdef __cplusplus
extern "C" {
#endif

/** It never changes, so any thread may read it. What it lends lasts until it is freed. In what it
 *  lends, a text or a number that is not known is empty or 0. */
typedef struct lattice_hardware lattice_hardware;

typedef enum lattice_gpu_vendor {
    LATTICE_GPU_VENDOR_UNKNOWN = 0,
    LATTICE_GPU_VENDOR_NVIDIA = 1,
    LATTICE_GPU_VENDOR_AMD = 2,
    LATTICE_GPU_VENDOR_INTEL = 3,
} lattice_gpu_vendor;

typedef enum lattice_link_type {
    LATTICE_LINK_UNKNOWN = 0,
    LATTICE_LINK_PCIE = 1,
    LATTICE_LINK_NVLINK = 2,
    LATTICE_LINK_NVSWITCH = 3,
    LATTICE_LINK_XGMI = 4,
    LATTICE_LINK_SAME_CARD = 5, /**< Two MIG instances of one GPU. */
} lattice_link_type;

/** What lies between two PCI devices, from near to far. */
typedef enum lattice_pci_path {
    LATTICE_PCI_PATH_UNKNOWN = 0,
    LATTICE_PCI_PATH_SWITCH = 1,      /**< nvidia-smi's PIX. */
    LATTICE_PCI_PATH_SWITCHES = 2,    /**< PXB. */
    LATTICE_PCI_PATH_HOST_BRIDGE = 3, /**< PHB. */
    LATTICE_PCI_PATH_NUMA_NODE = 4,   /**< NODE. */
    LATTICE_PCI_PATH_SYSTEM = 5,      /**< SYS. */
} lattice_pci_path;

typedef enum lattice_memory_kind {
    LATTICE_MEMORY_UNKNOWN = 0,
    LATTICE_MEMORY_DRAM = 1,
    LATTICE_MEMORY_HBM = 2,
    LATTICE_MEMORY_CXL = 3,
    LATTICE_MEMORY_UNIFIED = 4, /**< Its CPUs and its GPUs share it. */
    LATTICE_MEMORY_GPU = 5,     /**< A GPU's own, which the kernel shows as a NUMA node. */
} lattice_memory_kind;

typedef struct lattice_hardware_nic {
    const char *name, *pci_address;
    uint32_t numa_node;
} lattice_hardware_nic;

typedef struct lattice_hardware_gpu {
    const char *model, *uuid, *pci_address;
    const char *compute_capability;  /**< Such as "9.0" or "gfx942". */
    const char *const *device_files; /**< Those that other cards do not need, and then NULL. */
    const lattice_hardware_nic *nic; /**< The nearest, or NULL. */
    uint64_t memory_bytes;
    lattice_gpu_vendor vendor;
    lattice_pci_path nic_path;
    uint32_t numa_node;
    bool is_partitioned; /**< It is a MIG instance, or a partition of an AMD GPU. */
} lattice_hardware_gpu;

/** Its layout never changes. */
typedef struct lattice_hardware_link {
    lattice_link_type type;
    lattice_pci_path path;         /**< For PCIe. */
    uint32_t megabytes_per_second; /**< In each direction. */
} lattice_hardware_link;

typedef struct lattice_hardware_domain {
    const char *cpus;          /**< Such as "0-23,96-119". */
    const uint32_t *distances; /**< To each domain, where 10 is local; or NULL. */
    uint64_t capacity_bytes;
    lattice_memory_kind kind;
    uint32_t numa_node;
} lattice_hardware_domain;

typedef struct lattice_hardware_options {
    size_t size;              /**< Set to sizeof(lattice_hardware_options). */
    const char *visible_gpus; /**< As CUDA_VISIBLE_DEVICES, "all" or "none". NULL reads that. */
    uint64_t timeout_ms;      /**< For the GPUs' drivers. 0 selects 2 minutes. */
    lattice_log_fn log;       /**< Hears of GPUs that are left out. */
    void *userdata;
} lattice_hardware_options;

/** What hwloc sees of this machine, as its XML. The caller releases `*out` with lattice_free().
 *  Fails with SYSTEM or NOMEM. @since 0.1 */
lattice_status lattice_hardware_dup_layout(char **out, lattice_error *error);
/** Looks at this machine, with hwloc and a thread for the drivers. `options` may be NULL. The
 * caller releases `*out` with lattice_hardware_free(). Fails with SYSTEM, TIMEOUT, UNSUPPORTED,
 * INVALID or NOMEM. @since 0.1 */
lattice_status lattice_hardware_discover(const lattice_hardware_options *options,
                                         lattice_hardware **out, lattice_error *error);
/** Reads what `lstopo --of xml` of hwloc 1, 2 or 3 wrote. Errors name `file_name`. Fails with
 *  INVALID, SYSTEM or NOMEM. @since 0.1 */
lattice_status lattice_hardware_read_xml(const char *text, size_t size, const char *file_name,
                                         lattice_hardware **out, lattice_error *error);
/** Reads `attributes.hardware` of the call GetNode, or what lattice_hardware_dup_json() gave. Fails
 *  with INVALID or NOMEM. @since 0.1 */
lattice_status lattice_hardware_read_json(const char *text, lattice_hardware **out,
                                          lattice_error *error);
/** Accepts NULL. @since 0.1 */
void lattice_hardware_free(lattice_hardware *hardware);

/** Release `*json` with lattice_free(). Fails with NOMEM. @since 0.1 */
lattice_status lattice_hardware_dup_json(const lattice_hardware *hardware, char **json,
                                         lattice_error *error);
/** Tables for people. Release `*text` with lattice_free(). Fails with NOMEM. @since 0.1 */
lattice_status lattice_hardware_dup_text(const lattice_hardware *hardware, char **text,
                                         lattice_error *error);

/** By their indices, and then NULL. @since 0.1 */
const lattice_hardware_gpu *const *lattice_hardware_get_gpus(const lattice_hardware *hardware);
/** The fastest kind that it has, and then NULL. @since 0.1 */
const lattice_hardware_nic *const *lattice_hardware_get_nics(const lattice_hardware *hardware);
/** In the order of their NUMA nodes, and then NULL. @since 0.1 */
const lattice_hardware_domain *const *
lattice_hardware_get_domains(const lattice_hardware *hardware);
/** The best between two GPUs. All is 0 unless they are two, and exist. @since 0.1 */
lattice_hardware_link lattice_hardware_get_link(const lattice_hardware *hardware, size_t a,
                                                size_t b);

/** Lists are written as "0-3,8". */
typedef struct lattice_hardware_request {
    size_t size; /**< Set to sizeof(lattice_hardware_request). */
    size_t gpu_count, cpu_count;
    const char *free_gpus, *free_cpus; /**< NULL selects all. */
    uint64_t flags;                    /**< Of lattice_hardware_flag. */
} lattice_hardware_request;

typedef enum lattice_hardware_flag {
    LATTICE_HARDWARE_PREFER_SAME_NUMA = 1, /**< The CPUs come from one domain if one has enough. */
    LATTICE_HARDWARE_ALLOW_CXL_MEMORY = 2,
} lattice_hardware_flag;

/** Each list is in ascending order. */
typedef struct lattice_hardware_choice {
    const uint32_t *gpus, *cpus, *numa_nodes;
    size_t gpu_count, cpu_count, numa_node_count;
    uint32_t weakest_megabytes_per_second; /**< Between two of those GPUs. */
    bool is_exact;                         /**< The search for them was not cut short. */
} lattice_hardware_choice;

/** Takes the GPUs with the best weakest link, then the nearest NICs, then the fewest NUMA domains;
 *  and whole cores and NUMA nodes near them. Release `*out` with lattice_free(). Fails with STATE
 * if too few are free, INVALID or NOMEM. @since 0.1 */
lattice_status lattice_hardware_choose(const lattice_hardware *hardware,
                                       const lattice_hardware_request *request,
                                       lattice_hardware_choice **out, lattice_error *error);

#ifdef __cplusplus
}
#endif

#endif
