/* What hwloc and the GPUs' drivers say of a machine, and the Hardware that is made of it. */
#ifndef LATTICE_CORE_HARDWARE_LAYOUT_H
#define LATTICE_CORE_HARDWARE_LAYOUT_H

#include "core/hardware/gpu.h"
#include "core/hardware/hardware.h"

struct lattice__layout_info {
    const char *name, *value;
    const struct lattice__layout_info *next;
};

/* One of hwloc's objects. No text is NULL. */
struct lattice__layout_object {
    const struct lattice__layout_object *parent;
    const char *type, *subtype, *name, *cpuset, *pci_address;
    uint64_t os_index, gp_index, memory_bytes;
    uint32_t pci_class, pci_vendor, megabytes_per_second, depth;
    const struct lattice__layout_info *infos;
};

struct lattice__layout_matrix {
    const char *name;
    size_t size;
    const struct lattice__layout_object **objects;
    uint64_t *values; /* By rows. */
    const struct lattice__layout_matrix *next;
};

/* A zeroed one says nothing. */
struct lattice__layout {
    struct lattice__layout_object **objects; /* Each comes before those below it. */
    size_t count;
    const struct lattice__layout_matrix *matrices;
};

#define FOR_EACH_OBJECT_OF_TYPE(object, layout, wanted)                                      \
    for (size_t at_##object = 0; at_##object < (layout)->count; at_##object++)               \
        for (const struct lattice__layout_object *(object) = (layout)->objects[at_##object]; \
             (object) && strcmp((object)->type, wanted) == 0; (object) = NULL)

/* Empty if it has none. */
const char *lattice__layout_get_info(const struct lattice__layout_object *object, const char *name);
/* These give NULL if there is none. */
const struct lattice__layout_matrix *
lattice__layout_find_matrix(const struct lattice__layout *layout, const char *name);
const struct lattice__layout_object *
lattice__layout_find_device(const struct lattice__layout *layout, const char *pci_address);
bool lattice__layout_is_nvswitch(const struct lattice__layout_object *object);
/* Those of the object, or of the nearest above it that has any. */
void lattice__layout_get_cpus(const struct lattice__layout_object *object,
                              uint64_t cpus[LATTICE__CPU_WORDS]);

/* The GPUs that hwloc saw, in their driver's order. Fails with INVALID or NOMEM. */
lattice_status lattice__layout_list_gpus(struct lattice__arena *arena,
                                         const struct lattice__layout *layout,
                                         struct lattice__gpu **gpus, size_t *count,
                                         lattice_error *error);

/* `*out` borrows nothing. Fails with INVALID or NOMEM. */
lattice_status lattice__hardware_build(struct lattice__arena *arena,
                                       const struct lattice__layout *layout,
                                       const struct lattice__gpu *gpus, size_t gpu_count,
                                       PB(Hardware) **out, lattice_error *error);

/* Its steps. Lack of memory sets `arena->failed`. */
lattice_status lattice__hardware_add_domains(struct lattice__arena *arena,
                                             const struct lattice__layout *layout,
                                             const struct lattice__gpu *gpus, size_t gpu_count,
                                             PB(Hardware) *hardware, lattice_error *error);
uint32_t lattice__hardware_locate(const PB(Hardware) *hardware,
                                  const struct lattice__layout_object *device);
lattice_status lattice__hardware_add_links(struct lattice__arena *arena,
                                           const struct lattice__layout *layout,
                                           const struct lattice__gpu *gpus, PB(Hardware) *hardware,
                                           lattice_error *error);

/* Such as "0-3,8". */
void lattice__set_write(const uint64_t *set, size_t end, struct lattice__buffer *text);
/* Adds to `set`. False if it is malformed, or goes as far as `end`. */
bool lattice__set_read(const char *text, uint64_t *set, size_t end);

#endif
