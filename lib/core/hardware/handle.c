#include "core/hardware/handle.h"

#include <string.h>

#include "base/bitset.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "core/hardware/layout.h"
#include "core/message/json.h"

DEFINE_OWNED(lattice_hardware, lattice_hardware_free)

static uint32_t numa_node_of(const PB(Hardware) *message, uint32_t domain)
{
    return message->n_memory ? message->memory[domain]->numa_node : 0;
}

static const lattice_hardware_gpu *lend_gpu(lattice_hardware *hardware, size_t index)
{
    const PB(GpuDevice) *from = hardware->message->gpus[index];
    size_t nic = lattice__hardware_get_nic(hardware->message, index);
    const char **files =
        lattice__arena_calloc(&hardware->arena, from->n_device_files + 1, sizeof(*files));
    for (size_t i = 0; files && i < from->n_device_files; i++)
        files[i] = from->device_files[i];
    lattice_hardware_gpu gpu = {
        .model = from->model,
        .uuid = from->uuid,
        .pci_address = from->pci_address,
        .compute_capability = from->compute_capability,
        .device_files = files,
        .nic = hardware->nics[nic],
        .memory_bytes = from->memory_bytes,
        .vendor = (lattice_gpu_vendor)from->vendor,
        .nic_path = nic < from->n_nic_paths ? (lattice_pci_path)from->nic_paths[nic] : 0,
        .numa_node = numa_node_of(hardware->message, from->domain),
        .is_partitioned = from->partitioned,
    };
    return lattice__arena_memdup(&hardware->arena, &gpu, sizeof(gpu));
}

lattice_status lattice__hardware_wrap(const PB(Hardware) *message, lattice_hardware **out,
                                      lattice_error *error)
{
    TRY(lattice__hardware_check(message, error));
    OWNED(lattice_hardware_free) lattice_hardware *hardware = lattice__calloc(1, sizeof(*hardware));
    if (!hardware)
        return lattice__fail_nomem(error);
    struct lattice__arena *arena = &hardware->arena;
    hardware->gpus = lattice__arena_calloc(arena, message->n_gpus + 1, sizeof(void *));
    hardware->nics = lattice__arena_calloc(arena, message->n_nics + 1, sizeof(void *));
    hardware->domains = lattice__arena_calloc(arena, message->n_memory + 1, sizeof(void *));
    message = hardware->message = lattice__message_copy(arena, message);
    if (arena->failed)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < message->n_nics; i++) {
        const PB(NetworkCard) *from = message->nics[i];
        lattice_hardware_nic nic = { from->name, from->pci_address,
                                     numa_node_of(message, from->domain) };
        hardware->nics[i] = lattice__arena_memdup(arena, &nic, sizeof(nic));
    }
    for (size_t i = 0; i < message->n_memory; i++) {
        const PB(MemoryDomain) *from = message->memory[i];
        lattice_hardware_domain domain = { from->cpus, from->n_distances ? from->distances : NULL,
                                           from->capacity_bytes, (lattice_memory_kind)from->kind,
                                           from->numa_node };
        hardware->domains[i] = lattice__arena_memdup(arena, &domain, sizeof(domain));
    }
    for (size_t i = 0; i < message->n_gpus; i++)
        hardware->gpus[i] = lend_gpu(hardware, i);
    if (arena->failed)
        return lattice__fail_nomem(error);
    *out = MOVE(hardware);
    return LATTICE_OK;
}

lattice_status lattice_hardware_read_json(const char *text, lattice_hardware **out,
                                          lattice_error *error)
{
    if (!text || !out)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "%s is NULL", text ? "out" : "text");
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(Hardware) *message;
    TRY(lattice__json_read_text(&arena, PB_TYPE(hardware), text, &message, error));
    return lattice__hardware_wrap(message, out, error);
}

void lattice_hardware_free(lattice_hardware *hardware)
{
    if (hardware)
        lattice__arena_clear(&hardware->arena);
    lattice_free(hardware);
}

lattice_status lattice_hardware_dup_json(const lattice_hardware *hardware, char **json,
                                         lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    lattice__json_write(hardware->message, &text);
    if (text.failed)
        return lattice__fail_nomem(error);
    *json = lattice__buffer_take(&text);
    return LATTICE_OK;
}

const lattice_hardware_gpu *const *lattice_hardware_get_gpus(const lattice_hardware *hardware)
{
    return hardware->gpus;
}

const lattice_hardware_nic *const *lattice_hardware_get_nics(const lattice_hardware *hardware)
{
    return hardware->nics;
}

const lattice_hardware_domain *const *lattice_hardware_get_domains(const lattice_hardware *hardware)
{
    return hardware->domains;
}

lattice_hardware_link lattice_hardware_get_link(const lattice_hardware *hardware, size_t a,
                                                size_t b)
{
    const PB(GpuLink) *link = lattice__hardware_get_link(hardware->message, a, b);
    if (!link)
        return (lattice_hardware_link){ 0 };
    return (lattice_hardware_link){ (lattice_link_type)link->type, (lattice_pci_path)link->path,
                                    link->megabytes_per_second };
}

/* Narrows `set`, which has all that exist, to those of `list`. */
static lattice_status narrow(uint64_t set[LATTICE__CPU_WORDS], const char *list, size_t wanted,
                             const char *what, lattice_error *error)
{
    uint64_t named[LATTICE__CPU_WORDS] = { 0 };
    if (list && !lattice__set_read(list, named, LATTICE__MOST_CPUS))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Write one such as 0-3,8.",
                             "\"%.80s\" is not a list of %ss", list, what);
    BITSET_FOR_EACH (index, named, LATTICE__MOST_CPUS) {
        if (!lattice__bitset_has(set, index))
            return lattice__fail(error, LATTICE_ERR_INVALID,
                                 "Name only those that the machine has, which count from 0.",
                                 "there is no %s %zu", what, index);
    }
    if (list)
        lattice__bitset_copy(set, named, LATTICE__CPU_WORDS);
    size_t count = lattice__bitset_count(set, LATTICE__CPU_WORDS);
    if (count < wanted)
        return lattice__fail(error, LATTICE_ERR_STATE, "Ask for fewer.",
                             "cannot choose %zu of %zu free %s%s", wanted, count, what,
                             count == 1 ? "" : "s");
    return LATTICE_OK;
}

static size_t unpack(const uint64_t *set, size_t end, uint32_t *list)
{
    size_t count = 0;
    BITSET_FOR_EACH (index, set, end)
        list[count++] = (uint32_t)index;
    return count;
}

lattice_status lattice_hardware_choose(const lattice_hardware *hardware,
                                       const lattice_hardware_request *request,
                                       lattice_hardware_choice **out, lattice_error *error)
{
    const PB(Hardware) *message = hardware->message;
    lattice_hardware_request asked;
    TRY(lattice__options_copy(&asked, sizeof(asked), request, error));
    if (!out ||
        asked.flags > (LATTICE_HARDWARE_PREFER_SAME_NUMA | LATTICE_HARDWARE_ALLOW_CXL_MEMORY))
        return lattice__fail(error, LATTICE_ERR_INVALID, "",
                             out ? "a flag is unknown" : "out is NULL");
    if (asked.cpu_count && !message->n_cores)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Choose CPUs on the node itself.",
                             "this description has no cores");
    uint64_t free_gpus[LATTICE__CPU_WORDS] = { 0 }, free_cpus[LATTICE__CPU_WORDS] = { 0 };
    lattice__bitset_add_range(free_gpus, 0, message->n_gpus);
    for (size_t i = 0; i < message->n_cores; i++) {
        for (size_t thread = 0; thread < message->cores[i]->n_cpus; thread++)
            lattice__bitset_put(free_cpus, message->cores[i]->cpus[thread], true);
    }
    TRY(narrow(free_gpus, asked.free_gpus, asked.gpu_count, "GPU", error));
    TRY(narrow(free_cpus, asked.free_cpus, asked.cpu_count, "CPU", error));

    struct lattice__gpu_choice gpus;
    TRY(lattice__hardware_choose_gpus(message, free_gpus, NULL, asked.gpu_count, &gpus, error));
    OWNED(lattice_free)
    lattice_hardware_choice *choice = lattice__calloc(
        1, sizeof(*choice) +
               (asked.gpu_count + asked.cpu_count + message->n_memory) * sizeof(uint32_t));
    if (!choice)
        return lattice__fail_nomem(error);
    uint32_t *gpu_list = (uint32_t *)(choice + 1), *cpu_list = gpu_list + asked.gpu_count;
    uint32_t *node_list = cpu_list + asked.cpu_count;
    struct lattice__cpu_wish wish = {
        .free = free_cpus,
        .count = asked.cpu_count,
        .gpus = gpu_list,
        .gpu_count = unpack(gpus.gpus, LATTICE__MOST_GPUS, gpu_list),
        .prefer_same_numa = asked.flags & LATTICE_HARDWARE_PREFER_SAME_NUMA,
        .allow_cxl_memory = asked.flags & LATTICE_HARDWARE_ALLOW_CXL_MEMORY,
    };
    struct lattice__cpu_choice cpus = { 0 };
    if (wish.count)
        TRY(lattice__hardware_choose_cpus(message, &wish, &cpus, error));
    *choice = (lattice_hardware_choice){
        .gpus = gpu_list,
        .cpus = cpu_list,
        .numa_nodes = node_list,
        .gpu_count = wish.gpu_count,
        .cpu_count = unpack(cpus.cpus, LATTICE__MOST_CPUS, cpu_list),
        .numa_node_count = unpack(cpus.domains, message->n_memory, node_list),
        .weakest_megabytes_per_second = gpus.weakest_megabytes_per_second,
        .is_exact = gpus.is_exact,
    };
    for (size_t i = 0; i < choice->numa_node_count; i++)
        node_list[i] = numa_node_of(message, node_list[i]);
    *out = MOVE(choice);
    return LATTICE_OK;
}
