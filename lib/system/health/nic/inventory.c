#include "system/health/nic/inventory.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"
#include "system/hardware/attribute.h"
#include "system/os/file.h"

/* Containers make and remove these all day. */
static bool is_passing(const char *interface)
{
    return strcmp(interface, "lo") == 0 || lattice__text_starts_with(interface, "veth") ||
           lattice__text_starts_with(interface, "docker") ||
           lattice__text_starts_with(interface, "br-");
}

/* A class that cannot be listed must not pass for one whose devices have all vanished. */
static lattice_status list_class(int root, const char *path, DIR **listing, lattice_error *error)
{
    *listing = lattice__attribute_list(root, path);
    if (!*listing && errno != ENOENT)
        return lattice__fail_errno(error, errno, "", "cannot list /%s", path);
    return LATTICE_OK;
}

lattice_status lattice__nic_inventory_sum(int root, uint64_t *sum, lattice_error *error)
{
    static const char *const classes[] = { LATTICE__RDMA_CLASS, LATTICE__NET_CLASS };
    *sum = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(classes); i++) {
        OWNED(closedir) DIR *listing = NULL;
        TRY(list_class(root, classes[i], &listing, error));
        for (const struct dirent *entry; listing && (entry = readdir(listing));) {
            if (entry->d_name[0] == '.' || is_passing(entry->d_name))
                continue;
            /* With the inode, since another device may have taken the name. */
            uint64_t hash = entry->d_ino;
            for (const char *letter = entry->d_name; *letter; letter++)
                hash = (hash ^ (unsigned char)*letter) * UINT64_C(0x100000001b3);
            *sum += hash ^ (hash >> 29);
        }
    }
    return LATTICE_OK;
}

static uint64_t read_number(int at, const char *path, uint64_t otherwise)
{
    char text[32];
    uint64_t number;
    bool read = lattice__attribute_read(at, path, text, sizeof(text));
    return read && lattice__text_to_number(text, &number) ? number : otherwise;
}

static lattice_status add(struct lattice__nic_inventory *inventory,
                          const struct lattice__nic_place *place, lattice_error *error)
{
    if (!RESERVE(inventory->readings, inventory->capacity, inventory->count + 1))
        return lattice__fail_nomem(error);
    inventory->readings[inventory->count++] = (struct lattice__nic_reading){ .place = *place };
    return LATTICE_OK;
}

/* False for a virtual function or a subfunction, which comes and goes with a guest. */
static bool begin_place(int device, const char *name, struct lattice__nic_place *place)
{
    *place = (struct lattice__nic_place){ 0 };
    lattice__attribute_read_link(device, "device", place->address, sizeof(place->address));
    return (size_t)snprintf(place->device, sizeof(place->device), "%s", name) <
               sizeof(place->device) &&
           !lattice__attribute_exists(device, "device/physfn") &&
           !lattice__attribute_exists(device, "device/sfnum");
}

/* A switch's stand-in for a virtual function, such as "pf0vf3", hangs from the same device. */
static bool is_representor(int interface)
{
    char name[32];
    return lattice__attribute_read(interface, "phys_port_name", name, sizeof(name)) &&
           strstr(name, "pf");
}

static void find_interface(int device, int port, struct lattice__nic_place *place)
{
    /* RoCE names it, also where it is a bond. */
    if (place->ethernet && lattice__attribute_read(port, "gid_attrs/ndevs/0", place->interface,
                                                   sizeof(place->interface)))
        return;
    OWNED(closedir) DIR *listing = lattice__attribute_list(device, "device/net");
    for (const char *name; listing && (name = lattice__attribute_next(listing));) {
        OWNED(close) int interface = lattice__attribute_enter(dirfd(listing), name);
        /* The name of a partition's interface is its parent's with more after it. */
        if (read_number(interface, "dev_port", 0) + 1 == place->number &&
            !is_representor(interface) &&
            (!place->interface[0] || strcmp(name, place->interface) < 0))
            lattice__text_format(place->interface, sizeof(place->interface), "%s", name);
    }
}

static lattice_status add_rdma_device(struct lattice__nic_inventory *inventory, int class,
                                      const char *name, lattice_error *error)
{
    OWNED(close) int device = lattice__attribute_enter(class, name);
    struct lattice__nic_place common;
    if (!begin_place(device, name, &common))
        return LATTICE_OK;
    common.rdma = true;
    common.bonded = strstr(name, "bond") != NULL;
    lattice__attribute_read(device, "board_id", common.model, sizeof(common.model));

    OWNED(closedir) DIR *ports = lattice__attribute_list(device, "ports");
    for (const char *digits; ports && (digits = lattice__attribute_next(ports));) {
        uint64_t number;
        if (!lattice__text_to_number(digits, &number) || number > UINT32_MAX)
            continue;
        OWNED(close) int port = lattice__attribute_enter(dirfd(ports), digits);
        struct lattice__nic_place place = common;
        char layer[32];
        lattice__attribute_read(port, "link_layer", layer, sizeof(layer));
        place.number = (uint32_t)number;
        place.ethernet = strcmp(layer, "Ethernet") == 0;
        find_interface(device, port, &place);
        TRY(add(inventory, &place, error));
    }
    return LATTICE_OK;
}

static bool is_wired_ethernet(int class, const char *name, int interface)
{
    enum {
        ETHERNET = 1
    };
    char target[PATH_MAX] = "";
    /* What hangs from USB is, on a server, the way to its BMC. */
    if (readlinkat(class, name, target, sizeof(target) - 1) > 0 &&
        (strstr(target, "/virtual/") || strstr(target, "/usb")))
        return false;
    return read_number(interface, "type", 0) == ETHERNET &&
           !lattice__attribute_exists(interface, "wireless") && !is_representor(interface);
}

static lattice_status add_interface(struct lattice__nic_inventory *inventory, int class,
                                    const char *name, lattice_error *error)
{
    if (is_passing(name))
        return LATTICE_OK;
    OWNED(close) int interface = lattice__attribute_enter(class, name);
    struct lattice__nic_place place;
    if (!is_wired_ethernet(class, name, interface) || !begin_place(interface, name, &place))
        return LATTICE_OK;
    for (size_t i = 0; i < inventory->count; i++) {
        const struct lattice__nic_place *other = &inventory->readings[i].place;
        if (other->rdma && (strcmp(other->interface, name) == 0 ||
                            (place.address[0] && strcmp(other->address, place.address) == 0)))
            return LATTICE_OK;
    }
    place.number = (uint32_t)read_number(interface, "dev_port", 0) + 1;
    place.ethernet = true;
    place.bonded = lattice__attribute_exists(interface, "bonding_slave");
    memcpy(place.interface, place.device, sizeof(place.interface));
    return add(inventory, &place, error);
}

static int compare_readings(const void *first, const void *second)
{
    const struct lattice__nic_place *a = &((const struct lattice__nic_reading *)first)->place;
    const struct lattice__nic_place *b = &((const struct lattice__nic_reading *)second)->place;
    int order = a->rdma != b->rdma ? b->rdma - a->rdma : strverscmp(a->device, b->device);
    return order ? order : (a->number > b->number) - (a->number < b->number);
}

lattice_status lattice__nic_inventory_take(int root, struct lattice__nic_inventory *inventory,
                                           lattice_error *error)
{
    OWNED(closedir) DIR *devices = NULL;
    OWNED(closedir) DIR *interfaces = NULL;
    TRY(list_class(root, LATTICE__RDMA_CLASS, &devices, error));
    TRY(list_class(root, LATTICE__NET_CLASS, &interfaces, error));
    inventory->count = 0;
    for (const char *name; devices && (name = lattice__attribute_next(devices));)
        TRY(add_rdma_device(inventory, dirfd(devices), name, error));
    for (const char *name; interfaces && (name = lattice__attribute_next(interfaces));)
        TRY(add_interface(inventory, dirfd(interfaces), name, error));
    if (inventory->count > 0)
        qsort(inventory->readings, inventory->count, sizeof(*inventory->readings),
              compare_readings);
    return LATTICE_OK;
}
