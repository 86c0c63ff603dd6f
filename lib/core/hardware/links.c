/* How GPUs reach each other and the network. */
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "core/hardware/layout.h"

/* A GPU or a NIC. */
struct end {
    const struct lattice__layout_object *device; /* NULL if hwloc did not see it. */
    uint32_t domain;
    uint32_t megabytes_per_second; /* Of its own hop when it is busy; 0 if that is not known. */
};

static uint32_t narrower(uint32_t a, uint32_t b)
{
    return a && b ? LESSER(a, b) : GREATER(a, b);
}

/* An idle GPU slows its link down, which its port shows too. */
static uint32_t rate_above(const struct end *end, const struct lattice__layout_object *top)
{
    uint32_t rate = end->megabytes_per_second;
    for (const struct lattice__layout_object *hop = end->device; hop != top; hop = hop->parent) {
        if (!end->megabytes_per_second || hop->depth + 1 < end->device->depth)
            rate = narrower(rate, hop->megabytes_per_second);
    }
    return rate;
}

static PB(PciPath) trace(const struct end *a, const struct end *b, uint32_t *rate)
{
    const struct lattice__layout_object *top = a->device, *other = b->device;
    *rate = narrower(a->megabytes_per_second, b->megabytes_per_second);
    if (!top || !other)
        return PB_ENUM(PCI_PATH, UNSPECIFIED);
    while (top != other) {
        if (top->depth > other->depth)
            top = top->parent;
        else
            other = other->parent;
    }
    *rate = a->device == b->device ? rate_above(a, NULL)
                                   : narrower(rate_above(a, top), rate_above(b, top));
    /* A switch is two levels of bridges: one port that faces up, and those that face down. */
    if (*top->pci_address)
        return GREATER(a->device->depth, b->device->depth) - top->depth <= 2
                   ? PB_ENUM(PCI_PATH, SWITCH)
                   : PB_ENUM(PCI_PATH, SWITCHES);
    if (strcmp(top->type, "Bridge") == 0)
        return PB_ENUM(PCI_PATH, HOST_BRIDGE);
    return a->domain == b->domain ? PB_ENUM(PCI_PATH, NUMA_NODE) : PB_ENUM(PCI_PATH, SYSTEM);
}

static uint32_t rate_to_switches(const struct lattice__layout *layout,
                                 const struct lattice__gpu *gpu)
{
    uint64_t rate = 0;
    for (const struct lattice__gpu_wire *wire = gpu->wires; wire < gpu->wires + gpu->wire_count;
         wire++) {
        if (wire->type == LATTICE__WIRE_NVSWITCH ||
            lattice__layout_is_nvswitch(lattice__layout_find_device(layout, wire->peer)))
            rate += wire->megabytes_per_second;
    }
    return (uint32_t)LESSER(rate, UINT32_MAX);
}

static const struct lattice__gpu_wire *find_wire(const struct lattice__gpu *from,
                                                 const struct lattice__gpu *to)
{
    for (size_t i = 0; *to->pci_address && i < from->wire_count; i++) {
        if (strcmp(from->wires[i].peer, to->pci_address) == 0)
            return &from->wires[i];
    }
    return NULL;
}

struct member {
    const struct lattice__gpu *gpu;
    struct end end;
    uint32_t switch_rate;
};

static PB(GpuLink) link_between(const struct member *a, const struct member *b)
{
    PB(GpuLink) link = PB_INIT(GPU_LINK);
    const struct lattice__gpu_wire *wire = find_wire(a->gpu, b->gpu);
    uint32_t switched = LESSER(a->switch_rate, b->switch_rate);
    if (wire && wire->megabytes_per_second >= switched) {
        link.type = (PB(GpuLinkType))wire->type;
        link.megabytes_per_second = wire->megabytes_per_second;
    } else if (switched) {
        link.type = PB_ENUM(GPU_LINK_TYPE, NVSWITCH);
        link.megabytes_per_second = switched;
    } else {
        bool is_one_card =
            *a->gpu->pci_address && strcmp(a->gpu->pci_address, b->gpu->pci_address) == 0;
        link.type = is_one_card ? PB_ENUM(GPU_LINK_TYPE, SAME_CARD) : PB_ENUM(GPU_LINK_TYPE, PCIE);
        link.path = trace(&a->end, &b->end, &link.megabytes_per_second);
    }
    return link;
}

static void add_links_of(struct lattice__arena *arena, const struct member *members, uint32_t gpu,
                         PB(Hardware) *hardware)
{
    PB(GpuLink) *run = NULL;
    for (uint32_t peer = gpu + 1; peer < hardware->n_gpus; peer++) {
        PB(GpuLink) link = link_between(&members[gpu], &members[peer]);
        if (run && run->type == link.type && run->path == link.path &&
            run->megabytes_per_second == link.megabytes_per_second) {
            run->last_peer = peer;
            continue;
        }
        link.gpu = gpu;
        link.first_peer = link.last_peer = peer;
        /* One too many is kept, so that the check refuses it. */
        if (hardware->n_links > LATTICE__MOST_LINKS ||
            !(run = lattice__arena_memdup(arena, &link, sizeof(link))))
            return;
        hardware->links[hardware->n_links++] = run;
    }
}

struct nic {
    const struct lattice__layout_object *device;
    const char *name;
    uint64_t rank;
};

/* A fabric outranks plain Ethernet, among which the wider slot outranks the narrower. */
static struct nic describe_nic(const struct lattice__layout *layout, size_t place)
{
    const struct lattice__layout_object *device = layout->objects[place];
    struct nic nic = { device, NULL, 1 + (uint64_t)device->megabytes_per_second };
    bool is_fabric =
        device->pci_class == 0x0207 || device->pci_class == 0x0208 || device->pci_class == 0x0c06;
    if (strcmp(device->type, "PCIDev") != 0 || (!is_fabric && device->pci_class >> 8 != 0x02))
        return (struct nic){ NULL };
    for (size_t i = place + 1; i < layout->count && layout->objects[i]->parent == device; i++) {
        const struct lattice__layout_object *child = layout->objects[i];
        bool has_verbs = *lattice__layout_get_info(child, "NodeGUID");
        is_fabric |= has_verbs || strcmp(child->subtype, "Slingshot") == 0;
        if (!nic.name || has_verbs)
            nic.name = child->name;
    }
    nic.rank = !nic.name ? 0 : is_fabric ? UINT64_MAX : nic.rank;
    return nic;
}

static char *printable(struct lattice__arena *arena, const char *text)
{
    char line[64];
    lattice__text_format(line, sizeof(line), "%s", text);
    return lattice__arena_strdup(arena, line);
}

static void add_nics(struct lattice__arena *arena, const struct lattice__layout *layout,
                     struct end *ends, PB(Hardware) *hardware)
{
    uint64_t best = 1;
    for (size_t i = 0; i < layout->count; i++)
        best = GREATER(best, describe_nic(layout, i).rank);
    hardware->nics = lattice__arena_calloc(arena, LATTICE__MOST_NICS, sizeof(void *));
    for (size_t i = 0; i < layout->count && hardware->n_nics < LATTICE__MOST_NICS; i++) {
        struct nic nic = describe_nic(layout, i);
        if (!nic.device || nic.rank != best)
            continue;
        PB(NetworkCard) *card = lattice__message_new(arena, PB_TYPE(network_card));
        if (arena->failed)
            return;
        card->name = printable(arena, nic.name);
        card->pci_address = printable(arena, nic.device->pci_address);
        card->domain = lattice__hardware_locate(hardware, nic.device);
        ends[hardware->n_nics] = (struct end){ nic.device, card->domain };
        hardware->nics[hardware->n_nics++] = card;
    }
}

lattice_status lattice__hardware_add_links(struct lattice__arena *arena,
                                           const struct lattice__layout *layout,
                                           const struct lattice__gpu *gpus, PB(Hardware) *hardware,
                                           lattice_error *error)
{
    size_t count = hardware->n_gpus;
    struct end nics[LATTICE__MOST_NICS];
    add_nics(arena, layout, nics, hardware);
    OWNED(lattice_free) struct member *members = lattice__calloc(count, sizeof(*members));
    hardware->links = lattice__arena_calloc(
        arena, LESSER(count * count / 2, LATTICE__MOST_LINKS) + 1, sizeof(void *));
    if (!members || arena->failed)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < count; i++) {
        PB(GpuDevice) *gpu = hardware->gpus[i];
        members[i] = (struct member){
            &gpus[i],
            { lattice__layout_find_device(layout, gpus[i].pci_address), gpu->domain,
              gpus[i].pcie_megabytes_per_second },
            rate_to_switches(layout, &gpus[i]),
        };
        gpu->nic_paths =
            lattice__arena_calloc(arena, hardware->n_nics + 1, sizeof(*gpu->nic_paths));
        for (uint32_t rate; gpu->nic_paths && gpu->n_nic_paths < hardware->n_nics;
             gpu->n_nic_paths++)
            gpu->nic_paths[gpu->n_nic_paths] =
                trace(&members[i].end, &nics[gpu->n_nic_paths], &rate);
    }
    for (uint32_t i = 0; i < count; i++)
        add_links_of(arena, members, i, hardware);
    return arena->failed ? lattice__fail_nomem(error) : LATTICE_OK;
}
