#include "core/hardware/hardware.h"

#include <string.h>

#include "base/error.h"

static lattice_status refuse(lattice_error *error, const char *what)
{
    return lattice__fail(error, LATTICE_ERR_INVALID, "", "the hardware has %s", what);
}

static bool is_domain(const PB(Hardware) *hardware, uint32_t index)
{
    return index < GREATER(hardware->n_memory, 1);
}

static bool is_path(PB(PciPath) path)
{
    return (unsigned)path <= PB_ENUM(PCI_PATH, SYSTEM);
}

static lattice_status check_devices(const PB(Hardware) *hardware, lattice_error *error)
{
    for (size_t i = 0; i < hardware->n_gpus; i++) {
        const PB(GpuDevice) *gpu = hardware->gpus[i];
        bool is_sound = is_domain(hardware, gpu->domain) && gpu->n_nic_paths == hardware->n_nics;
        for (size_t nic = 0; is_sound && nic < gpu->n_nic_paths; nic++)
            is_sound = is_path(gpu->nic_paths[nic]);
        if (!is_sound)
            return refuse(error, "a GPU whose domain or NICs it lacks");
    }
    for (size_t i = 0; i < hardware->n_nics; i++) {
        if (!is_domain(hardware, hardware->nics[i]->domain))
            return refuse(error, "a NIC whose domain it lacks");
    }
    for (size_t i = 0; i < hardware->n_cores; i++) {
        const PB(CpuCore) *core = hardware->cores[i];
        bool is_sound = core->domain < hardware->n_memory;
        for (size_t cpu = 0; is_sound && cpu < core->n_cpus; cpu++)
            is_sound = core->cpus[cpu] < LATTICE__MOST_CPUS;
        if (!is_sound)
            return refuse(error, "a core whose domain or CPUs it lacks");
    }
    return LATTICE_OK;
}

lattice_status lattice__hardware_check(const PB(Hardware) *hardware, lattice_error *error)
{
    if (!hardware)
        return LATTICE_OK;
    if (hardware->n_gpus > LATTICE__MOST_GPUS || hardware->n_nics > LATTICE__MOST_NICS ||
        hardware->n_memory > LATTICE__MOST_DOMAINS || hardware->n_links > LATTICE__MOST_LINKS ||
        hardware->n_cores > LATTICE__MOST_CPUS)
        return refuse(error, "too many GPUs, links, NICs, cores or memory domains");
    for (size_t i = 0; i < hardware->n_links; i++) {
        const PB(GpuLink) *link = hardware->links[i], *before = i ? hardware->links[i - 1] : NULL;
        if (link->gpu >= link->first_peer || link->first_peer > link->last_peer ||
            link->last_peer >= hardware->n_gpus || !is_path(link->path))
            return refuse(error, "a link between GPUs that it lacks");
        if (before && (before->gpu > link->gpu ||
                       (before->gpu == link->gpu && before->last_peer >= link->first_peer)))
            return refuse(error, "links that are out of order");
    }
    for (size_t i = 0; i < hardware->n_memory; i++) {
        const PB(MemoryDomain) *domain = hardware->memory[i];
        if (domain->n_distances && domain->n_distances != hardware->n_memory)
            return refuse(error, "distances to domains that it lacks");
        if (domain->capacity_bytes > UINT64_MAX / 2 / LATTICE__MOST_DOMAINS)
            return refuse(error, "more memory than any machine");
    }
    return check_devices(hardware, error);
}

uint64_t lattice__hardware_get_bytes(const PB(Hardware) *hardware, PB(MemoryKind) kind)
{
    uint64_t bytes = 0;
    for (size_t i = 0; hardware && i < hardware->n_memory; i++)
        bytes += hardware->memory[i]->kind == kind ? hardware->memory[i]->capacity_bytes : 0;
    return bytes;
}

bool lattice__hardware_has_unified_memory(const PB(Hardware) *hardware)
{
    return lattice__hardware_get_bytes(hardware, PB_ENUM(MEMORY_KIND, UNIFIED)) > 0;
}

const PB(GpuLink) *lattice__hardware_get_link(const PB(Hardware) *hardware, size_t a, size_t b)
{
    size_t gpu = LESSER(a, b), peer = GREATER(a, b);
    for (size_t low = 0, high = hardware ? hardware->n_links : 0; low < high;) {
        size_t middle = low + (high - low) / 2;
        const PB(GpuLink) *link = hardware->links[middle];
        if (link->gpu < gpu || (link->gpu == gpu && link->last_peer < peer))
            low = middle + 1;
        else if (link->gpu > gpu || link->first_peer > peer)
            high = middle;
        else
            return link;
    }
    return NULL;
}

uint32_t lattice__hardware_get_distance(const PB(Hardware) *hardware, size_t from, size_t to)
{
    if (hardware->n_memory && hardware->memory[from]->n_distances)
        return hardware->memory[from]->distances[to];
    return from == to ? 10 : 20;
}

PB(PciPath) lattice__hardware_get_nic_path(const PB(GpuDevice) *gpu)
{
    PB(PciPath) nearest = PB_ENUM(PCI_PATH, UNSPECIFIED);
    for (size_t i = 0; i < gpu->n_nic_paths; i++) {
        if (gpu->nic_paths[i] && (!nearest || gpu->nic_paths[i] < nearest))
            nearest = gpu->nic_paths[i];
    }
    return nearest;
}

size_t lattice__hardware_get_nic(const PB(Hardware) *hardware, size_t gpu)
{
    const PB(GpuDevice) *device = hardware->gpus[gpu];
    PB(PciPath) path = lattice__hardware_get_nic_path(device);
    size_t equals[LATTICE__MOST_NICS], count = 0, turn = 0;
    uint32_t least = UINT32_MAX;
    for (size_t i = 0; path && i < hardware->n_nics; i++) {
        uint32_t distance =
            lattice__hardware_get_distance(hardware, device->domain, hardware->nics[i]->domain);
        if (device->nic_paths[i] != path || distance > least)
            continue;
        count = distance < least ? 0 : count;
        least = distance;
        equals[count++] = i;
    }
    /* GPUs that are equally near to the same NICs take them in turn. */
    for (size_t i = 0; count && i < gpu; i++)
        turn += memcmp(hardware->gpus[i]->nic_paths, device->nic_paths,
                       hardware->n_nics * sizeof(*device->nic_paths)) == 0;
    return count ? equals[turn % count] : hardware->n_nics;
}

static void mix(uint64_t *hash, uint64_t value)
{
    *hash = (*hash ^ value) * 0x9e3779b97f4a7c15;
    *hash ^= *hash >> 29;
}

uint64_t lattice__hardware_hash_shape(const PB(Hardware) *hardware)
{
    uint64_t hash = 1;
    if (!hardware)
        return 0;
    mix(&hash, hardware->n_gpus << 16 | hardware->n_memory);
    for (size_t i = 0; i < hardware->n_gpus; i++) {
        const PB(GpuDevice) *gpu = hardware->gpus[i];
        mix(&hash, gpu->domain << 8 | lattice__hardware_get_nic_path(gpu));
    }
    for (size_t i = 0; i < hardware->n_links; i++) {
        const PB(GpuLink) *link = hardware->links[i];
        mix(&hash, link->gpu << 20 | link->first_peer << 10 | link->last_peer);
        mix(&hash, (uint64_t)link->megabytes_per_second << 8 | link->path);
    }
    for (size_t i = 0; i < hardware->n_memory; i++)
        mix(&hash, hardware->memory[i]->cpu_count);
    return hash;
}
