#include <lattice/hardware.h>

#include <errno.h>
#include <hwloc.h>

#include "base/error.h"
#include "base/memory.h"
#include "system/os/library.h"

// clang-format off
#define FUNCTIONS(X)                                                                     \
    X(init) X(load) X(set_flags) X(set_components) X(set_io_types_filter)                \
    X(set_cache_types_filter) X(export_xmlbuffer) X(destroy)
// clang-format on

#define MEMBER(name) __typeof__(hwloc_topology_##name) *(name);
struct hwloc {
    FUNCTIONS(MEMBER)
    __typeof__(hwloc_free_xmlbuffer) *free_xmlbuffer;
};

#define SYMBOL(name) { "hwloc_topology_" #name, offsetof(struct hwloc, name) },
static const struct lattice__symbol symbols[] = {
    { "hwloc_free_xmlbuffer", offsetof(struct hwloc, free_xmlbuffer) }, FUNCTIONS(SYMBOL)
};
static const struct lattice__library library = {
    "libhwloc.so.15",           symbols, ARRAY_LENGTH(symbols), .failure = "cannot use hwloc",
    .hint = "Install hwloc 2.",
};

static lattice_status export_layout(const struct hwloc *hwloc, hwloc_topology_t topology,
                                    char **out, lattice_error *error)
{
    /* GPUs are asked for apart, and what the kernel says of CPUs and PCI devices is enough. */
    static const char *const unwanted[] = { "x86", "cuda", "nvml",      "rsmi",
                                            "gl",  "pci",  "levelzero", "opencl" };
    char *xml;
    int size;
    for (size_t i = 0; i < ARRAY_LENGTH(unwanted); i++)
        hwloc->set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, unwanted[i]);
    if (hwloc->set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED) != 0 ||
        hwloc->set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_ALL) != 0 ||
        hwloc->set_cache_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE) != 0 ||
        hwloc->load(topology) != 0 || hwloc->export_xmlbuffer(topology, &xml, &size, 0) != 0)
        return lattice__fail_errno(error, errno, "", "hwloc cannot describe this machine");
    char *copy = lattice__strdup(xml);
    hwloc->free_xmlbuffer(topology, xml);
    if (!copy)
        return lattice__fail_nomem(error);
    *out = copy;
    return LATTICE_OK;
}

lattice_status lattice_hardware_dup_layout(char **out, lattice_error *error)
{
    struct hwloc hwloc;
    hwloc_topology_t topology;
    if (!out)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "out is NULL");
    TRY(lattice__library_load(&library, &hwloc, error));
    if (hwloc.init(&topology) != 0)
        return lattice__fail_nomem(error);
    lattice_status status = export_layout(&hwloc, topology, out, error);
    hwloc.destroy(topology);
    return status;
}
