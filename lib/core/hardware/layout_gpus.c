/* hwloc shows a GPU once for each library that knows it, as an OS device below its PCI device. */
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "core/hardware/layout.h"

/* The better libraries come first. */
static const char *const families[] = { "nvml", "rsmi", "ze", "cuda", "opencl" };
enum {
    NO_FAMILY = ARRAY_LENGTH(families)
};

struct sighting {
    const struct lattice__layout_object *object, *device;
    uint64_t family, number, place;
};

static size_t family_of(const struct lattice__layout_object *object, uint64_t *number)
{
    for (size_t family = 0; family < NO_FAMILY; family++) {
        if (!lattice__text_starts_with(object->name, families[family]))
            continue;
        const char *rest = object->name + strlen(families[family]);
        if (lattice__text_scan_number(&rest, number) &&
            (!*rest || strcmp(lattice__layout_get_info(object, "OpenCLDeviceType"), "GPU") == 0))
            return family;
    }
    return NO_FAMILY;
}

static bool has_better_sibling(const struct lattice__layout *layout, const struct sighting *seen)
{
    uint64_t number;
    FOR_EACH_OBJECT_OF_TYPE(other, layout, "OSDev")
    {
        if (other->parent == seen->device && family_of(other, &number) < seen->family)
            return true;
    }
    return false;
}

static bool is_gpu_by_class(const struct lattice__layout_object *device)
{
    uint32_t class = device->pci_class;
    return (device->pci_vendor == 0x10de && (class == 0x0300 || class == 0x0302)) ||
           (device->pci_vendor == 0x1002 && (class == 0x0380 || class == 0x1200));
}

static int compare_sightings(const void *a, const void *b)
{
    const struct sighting *first = a, *second = b;
    if (first->family != second->family)
        return first->family < second->family ? -1 : 1;
    if (first->number != second->number)
        return first->number < second->number ? -1 : 1;
    return (first->place > second->place) - (first->place < second->place);
}

/* Stops at one more than the most. */
static size_t look(const struct lattice__layout *layout, struct sighting *seen)
{
    size_t count = 0;
    FOR_EACH_OBJECT_OF_TYPE(object, layout, "OSDev")
    {
        struct sighting one = { object, object->parent, .place = count };
        one.family = family_of(object, &one.number);
        if (count <= LATTICE__MOST_GPUS && one.device && one.family != NO_FAMILY &&
            !has_better_sibling(layout, &one))
            seen[count++] = one;
    }
    qsort(seen, count, sizeof(*seen), compare_sightings);
    if (count)
        return count;
    /* That hwloc was built without the vendors' libraries. */
    FOR_EACH_OBJECT_OF_TYPE(device, layout, "PCIDev")
    {
        if (count <= LATTICE__MOST_GPUS && is_gpu_by_class(device))
            seen[count++] = (struct sighting){ device, device };
    }
    return count;
}

/* The GPU's own, or else what another view of its card says. */
static const char *find_info(const struct lattice__layout *layout, const struct sighting *seen,
                             const char *name)
{
    const char *value = lattice__layout_get_info(seen->object, name);
    FOR_EACH_OBJECT_OF_TYPE(other, layout, "OSDev")
    {
        if (!*value && other->parent == seen->device)
            value = lattice__layout_get_info(other, name);
    }
    return value;
}

static void describe(const struct lattice__layout *layout, const struct sighting *seen,
                     struct lattice__gpu *gpu)
{
    static const char *const sizes_in_kib[] = { "CUDAGlobalMemorySize", "RSMIVRAMSize",
                                                "LevelZeroHBMSize", "OpenCLGlobalMemorySize" };
    const char *maker = find_info(layout, seen, "GPUVendor");
    uint32_t vendor = seen->device->pci_vendor;
    gpu->vendor = vendor == 0x10de || strstr(maker, "NVIDIA") ? LATTICE__BY_NVIDIA
                  : vendor == 0x1002 || strstr(maker, "AMD")  ? LATTICE__BY_AMD
                  : vendor == 0x8086                          ? LATTICE__BY_INTEL
                                                              : LATTICE__BY_UNKNOWN;
    const char *model = find_info(layout, seen, "GPUModel");
    lattice__text_format(gpu->model, sizeof(gpu->model), "%s",
                         *model ? model : lattice__layout_get_info(seen->device, "PCIDevice"));
    lattice__text_format(gpu->pci_address, sizeof(gpu->pci_address), "%s",
                         seen->device->pci_address);
    for (size_t i = 0; !gpu->memory_bytes && i < ARRAY_LENGTH(sizes_in_kib); i++)
        gpu->memory_bytes = strtoull(find_info(layout, seen, sizes_in_kib[i]), NULL, 10) * 1024;

    const char *amd = lattice__layout_get_info(seen->object, "AMDUUID");
    lattice__text_format(gpu->uuid, sizeof(gpu->uuid), "%s%s", *amd ? "GPU-" : "",
                         *amd ? amd : lattice__layout_get_info(seen->object, "NVIDIAUUID"));
    if (!gpu->uuid[strspn(gpu->uuid, "GPU-0")])
        *gpu->uuid = '\0';
}

static void add_wires(const struct lattice__layout_matrix *matrix, enum lattice__wire_kind type,
                      const struct sighting *seen, struct lattice__gpu *gpu)
{
    for (size_t row = 0; matrix && row < matrix->size; row++) {
        for (size_t column = 0; matrix->objects[row] == seen->object && column < matrix->size;
             column++) {
            const struct lattice__layout_object *peer = matrix->objects[column];
            uint32_t rate =
                (uint32_t)LESSER(matrix->values[row * matrix->size + column], UINT32_MAX);
            if (!rate || !peer || row == column)
                continue;
            if (lattice__layout_is_nvswitch(peer))
                lattice__gpu_add_wire(gpu, LATTICE__WIRE_NVSWITCH, "", rate);
            else if (strcmp(peer->type, "OSDev") == 0 && peer->parent)
                lattice__gpu_add_wire(gpu, type, peer->parent->pci_address, rate);
        }
    }
}

lattice_status lattice__layout_list_gpus(struct lattice__arena *arena,
                                         const struct lattice__layout *layout,
                                         struct lattice__gpu **gpus, size_t *count,
                                         lattice_error *error)
{
    struct sighting *seen = lattice__arena_calloc(arena, LATTICE__MOST_GPUS + 1, sizeof(*seen));
    if (!seen)
        return lattice__fail_nomem(error);
    size_t found = look(layout, seen);
    if (found > LATTICE__MOST_GPUS)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "there are more than %d GPUs",
                             LATTICE__MOST_GPUS);
    struct lattice__gpu *list = lattice__arena_calloc(arena, found + 1, sizeof(*list));
    if (!list)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < found; i++) {
        describe(layout, &seen[i], &list[i]);
        add_wires(lattice__layout_find_matrix(layout, "NVLinkBandwidth"), LATTICE__WIRE_NVLINK,
                  &seen[i], &list[i]);
        add_wires(lattice__layout_find_matrix(layout, "XGMIBandwidth"), LATTICE__WIRE_XGMI,
                  &seen[i], &list[i]);
    }
    *gpus = list;
    *count = found;
    return LATTICE_OK;
}
