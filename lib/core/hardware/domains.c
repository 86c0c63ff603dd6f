#include <stdlib.h>
#include <string.h>

#include "base/bitset.h"
#include "base/error.h"
#include "base/text.h"
#include "core/hardware/layout.h"

enum {
    CXL_MEMORY_CLASS = 0x0502
};

static int compare_nodes(const void *a, const void *b)
{
    uint64_t first = (*(const struct lattice__layout_object *const *)a)->os_index;
    uint64_t second = (*(const struct lattice__layout_object *const *)b)->os_index;
    return (first > second) - (first < second);
}

static PB(MemoryKind) stated_kind(const struct lattice__layout_object *node)
{
    const char *subtype = *node->subtype ? node->subtype : lattice__layout_get_info(node, "Type");
    if (lattice__text_starts_with(subtype, "CXL") || *lattice__layout_get_info(node, "CXLDevice") ||
        strstr(lattice__layout_get_info(node, "DAXParent"), "ACPI0017"))
        return PB_ENUM(MEMORY_KIND, CXL);
    if (strcmp(subtype, "GPUMemory") == 0)
        return PB_ENUM(MEMORY_KIND, GPU);
    if (strcmp(subtype, "HBM") == 0 || strcmp(subtype, "MCDRAM") == 0)
        return PB_ENUM(MEMORY_KIND, HBM);
    return PB_ENUM(MEMORY_KIND, DRAM);
}

/* Older kernels and hwlocs do not say what memory without CPUs is. */
static PB(MemoryKind) likely_kind(const struct lattice__layout *layout, uint64_t bytes,
                                  const struct lattice__gpu *gpus, size_t gpu_count)
{
    FOR_EACH_OBJECT_OF_TYPE(device, layout, "PCIDev")
    {
        if (device->pci_class == CXL_MEMORY_CLASS)
            return PB_ENUM(MEMORY_KIND, CXL);
    }
    for (size_t i = 0; i < gpu_count; i++) {
        if (GREATER(bytes, gpus[i].memory_bytes) - LESSER(bytes, gpus[i].memory_bytes) < bytes / 16)
            return PB_ENUM(MEMORY_KIND, GPU);
    }
    return PB_ENUM(MEMORY_KIND, DRAM);
}

/* hwloc gives memory the CPUs that are near it too, so a CPU belongs to the first node of ordinary
 * memory that has it. */
static void share_out_cpus(const struct lattice__layout_object **nodes, size_t count,
                           uint64_t (*cpus)[LATTICE__CPU_WORDS])
{
    static const PB(MemoryKind) owners[] = { PB_ENUM(MEMORY_KIND, DRAM),
                                             PB_ENUM(MEMORY_KIND, HBM) };
    uint64_t given[LATTICE__CPU_WORDS] = { 0 };
    for (size_t turn = 0; turn < ARRAY_LENGTH(owners); turn++) {
        for (size_t i = 0; i < count; i++) {
            if (stated_kind(nodes[i]) != owners[turn])
                continue;
            lattice__layout_get_cpus(nodes[i], cpus[i]);
            lattice__bitset_subtract(cpus[i], given, LATTICE__CPU_WORDS);
            lattice__bitset_unite(given, cpus[i], LATTICE__CPU_WORDS);
        }
    }
}

static void add_distances(struct lattice__arena *arena, const struct lattice__layout *layout,
                          PB(Hardware) *hardware)
{
    const struct lattice__layout_matrix *matrix =
        lattice__layout_find_matrix(layout, "NUMALatency");
    size_t places[LATTICE__MOST_DOMAINS], count = hardware->n_memory;
    if (!matrix)
        return;
    for (size_t i = 0; i < count; i++) {
        size_t at = 0;
        while (at < matrix->size && (!matrix->objects[at] || matrix->objects[at]->os_index !=
                                                                 hardware->memory[i]->numa_node))
            at++;
        if (at == matrix->size)
            return;
        places[i] = at;
    }
    for (size_t i = 0; i < count; i++) {
        PB(MemoryDomain) *domain = hardware->memory[i];
        domain->distances = lattice__arena_calloc(arena, count, sizeof(*domain->distances));
        for (; domain->distances && domain->n_distances < count; domain->n_distances++) {
            uint64_t value = matrix->values[places[i] * matrix->size + places[domain->n_distances]];
            domain->distances[domain->n_distances] = (uint32_t)LESSER(value, UINT16_MAX);
        }
    }
}

static void add_core(struct lattice__arena *arena, const uint64_t *cpus, uint32_t domain,
                     PB(Hardware) *hardware)
{
    size_t count = lattice__bitset_count(cpus, LATTICE__CPU_WORDS);
    PB(CpuCore) *core = lattice__message_new(arena, PB_TYPE(cpu_core));
    uint32_t *list = lattice__arena_calloc(arena, count, sizeof(*list));
    if (!core || !list)
        return;
    core->domain = domain;
    core->cpus = list;
    BITSET_FOR_EACH (cpu, cpus, LATTICE__MOST_CPUS)
        list[core->n_cpus++] = (uint32_t)cpu;
    hardware->cores[hardware->n_cores++] = core;
}

/* Empties `cpus`, which has a set for each domain. */
static void add_cores(struct lattice__arena *arena, const struct lattice__layout *layout,
                      uint64_t (*cpus)[LATTICE__CPU_WORDS], PB(Hardware) *hardware)
{
    hardware->cores = lattice__arena_calloc(arena, layout->count + 1, sizeof(void *));
    FOR_EACH_OBJECT_OF_TYPE(thread, layout, "PU")
    {
        bool has_core = thread->parent && strcmp(thread->parent->type, "Core") == 0;
        uint64_t own[LATTICE__CPU_WORDS];
        for (uint32_t i = 0; !arena->failed && i < hardware->n_memory; i++) {
            if (thread->os_index >= LATTICE__MOST_CPUS ||
                !lattice__bitset_has(cpus[i], thread->os_index))
                continue;
            lattice__layout_get_cpus(has_core ? thread->parent : thread, own);
            lattice__bitset_put(own, thread->os_index, true);
            lattice__bitset_intersect(own, own, cpus[i], LATTICE__CPU_WORDS);
            lattice__bitset_subtract(cpus[i], own, LATTICE__CPU_WORDS);
            add_core(arena, own, i, hardware);
        }
    }
}

static PB(MemoryDomain) *describe(struct lattice__arena *arena,
                                  const struct lattice__layout_object *node, const uint64_t *cpus)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    lattice__set_write(cpus, LATTICE__MOST_CPUS, &text);
    PB(MemoryDomain) *domain = lattice__message_new(arena, PB_TYPE(memory_domain));
    if (!domain || text.failed)
        return NULL;
    domain->numa_node = (uint32_t)node->os_index;
    domain->kind = stated_kind(node);
    domain->capacity_bytes = node->memory_bytes;
    domain->cpus = lattice__arena_strdup(arena, text.data);
    domain->cpu_count = (uint32_t)lattice__bitset_count(cpus, LATTICE__CPU_WORDS);
    return domain->cpus ? domain : NULL;
}

lattice_status lattice__hardware_add_domains(struct lattice__arena *arena,
                                             const struct lattice__layout *layout,
                                             const struct lattice__gpu *gpus, size_t gpu_count,
                                             PB(Hardware) *hardware, lattice_error *error)
{
    const struct lattice__layout_object *nodes[LATTICE__MOST_DOMAINS];
    size_t count = 0;
    FOR_EACH_OBJECT_OF_TYPE(node, layout, "NUMANode")
    {
        if (count == LATTICE__MOST_DOMAINS || node->os_index >= LATTICE__MOST_CPUS)
            return lattice__fail(error, LATTICE_ERR_INVALID, "", "there are too many NUMA nodes");
        nodes[count++] = node;
    }
    /* hwloc 1 shows no node where there is only one. */
    if (!count && layout->count)
        nodes[count++] = layout->objects[0];
    qsort(nodes, count, sizeof(void *), compare_nodes);

    OWNED(lattice__arena_clear) struct lattice__arena scratch = { 0 };
    uint64_t(*cpus)[LATTICE__CPU_WORDS] = lattice__arena_calloc(&scratch, count + 1, sizeof(*cpus));
    hardware->memory = lattice__arena_calloc(arena, count + 1, sizeof(void *));
    if (!cpus || !hardware->memory)
        return lattice__fail_nomem(error);
    share_out_cpus(nodes, count, cpus);
    for (size_t i = 0; i < count; i++) {
        PB(MemoryDomain) *domain = describe(arena, nodes[i], cpus[i]);
        if (!domain)
            return lattice__fail_nomem(error);
        /* A GH200 has such a node for each MIG instance that it could have. */
        if (!domain->cpu_count && !domain->capacity_bytes)
            continue;
        if (!domain->cpu_count && domain->kind == PB_ENUM(MEMORY_KIND, DRAM))
            domain->kind = likely_kind(layout, domain->capacity_bytes, gpus, gpu_count);
        memmove(cpus[hardware->n_memory], cpus[i], sizeof(*cpus));
        hardware->memory[hardware->n_memory++] = domain;
    }
    add_distances(arena, layout, hardware);
    add_cores(arena, layout, cpus, hardware);
    return arena->failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

uint32_t lattice__hardware_locate(const PB(Hardware) *hardware,
                                  const struct lattice__layout_object *device)
{
    uint64_t near[LATTICE__CPU_WORDS];
    lattice__layout_get_cpus(device, near);
    for (size_t i = 0; i < hardware->n_cores; i++) {
        if (lattice__bitset_has(near, hardware->cores[i]->cpus[0]))
            return hardware->cores[i]->domain;
    }
    return 0;
}
