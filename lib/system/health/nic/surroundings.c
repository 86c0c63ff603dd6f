#include "system/health/nic/surroundings.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "system/hardware/attribute.h"
#include "system/os/file.h"

#define PCI_DEVICES "sys/bus/pci/devices"

enum {
    MOST_GPUS = 64,
    DEEPEST_STACK = 4
};

struct position {
    long numa_node;  /* Below 0: unknown. */
    char branch[16]; /* The device just below its root port, if that is a bridge above it. */
};

/* The link is such as ../../../devices/pci0000:15/ROOT_PORT/SWITCH/SWITCH_PORT/DEVICE. */
static struct position locate(int devices, const char *address)
{
    struct position position = { .numa_node = -1 };
    OWNED(close) int device = lattice__attribute_enter(devices, address);
    char text[PATH_MAX] = "";
    if (readlinkat(devices, address, text, sizeof(text) - 1) > 0) {
        const char *at = strstr(text, "/devices/pci");
        for (int steps = 0; at && steps < 3; steps++)
            at = strchr(at + 1, '/');
        const char *end = at ? strchr(at + 1, '/') : NULL;
        if (end)
            lattice__text_format(position.branch, sizeof(position.branch), "%.*s",
                                 (int)(end - at - 1), at + 1);
    }
    if (lattice__attribute_read(device, "numa_node", text, sizeof(text)))
        position.numa_node = strtol(text, NULL, 10);
    return position;
}

/* A display controller or an accelerator, of NVIDIA or of AMD. */
static bool is_gpu(int devices, const char *address)
{
    OWNED(close) int device = lattice__attribute_enter(devices, address);
    char class[16], vendor[16];
    return lattice__attribute_read(device, "class", class, sizeof(class)) &&
           (lattice__text_starts_with(class, "0x03") || lattice__text_starts_with(class, "0x12")) &&
           lattice__attribute_read(device, "vendor", vendor, sizeof(vendor)) &&
           (strcmp(vendor, "0x10de") == 0 || strcmp(vendor, "0x1002") == 0);
}

static void survey_gpus(int root, struct lattice__nic_inventory *inventory)
{
    OWNED(closedir) DIR *devices = lattice__attribute_list(root, PCI_DEVICES);
    if (!devices)
        return;
    struct position gpus[MOST_GPUS];
    size_t count = 0;
    for (const char *address; count < MOST_GPUS && (address = lattice__attribute_next(devices));) {
        if (is_gpu(dirfd(devices), address))
            gpus[count++] = locate(dirfd(devices), address);
    }
    for (size_t i = 0; count > 0 && i < inventory->count; i++) {
        struct lattice__nic_place *place = &inventory->readings[i].place;
        struct position nic = locate(dirfd(devices), place->address);
        place->far_from_gpus = nic.numa_node >= 0;
        for (size_t j = 0; j < count; j++) {
            place->beside_gpu |= nic.branch[0] && strcmp(nic.branch, gpus[j].branch) == 0;
            place->far_from_gpus &= gpus[j].numa_node >= 0 && gpus[j].numa_node != nic.numa_node;
        }
    }
}

/* Marks the ports under an interface, which may be a VLAN on a bridge on a bond. */
static void mark_route(int root, const char *interface, int depth,
                       struct lattice__nic_inventory *inventory)
{
    for (size_t i = 0; i < inventory->count; i++) {
        struct lattice__nic_place *place = &inventory->readings[i].place;
        place->has_default_route |= strcmp(place->interface, interface) == 0;
    }
    OWNED(close) int class = lattice__attribute_enter(root, LATTICE__NET_CLASS);
    OWNED(closedir) DIR *files = lattice__attribute_list(class, interface);
    for (const char *name; depth < DEEPEST_STACK && (name = lattice__attribute_next(files));) {
        if (lattice__text_starts_with(name, "lower_"))
            mark_route(root, name + strlen("lower_"), depth + 1, inventory);
    }
}

static const struct route_table {
    const char *path;
    size_t interface, destination, mask, metric; /* Columns. */
    int metric_base;
} route_tables[] = {
    { "proc/net/route", 0, 1, 7, 6, 10 },
    { "proc/net/ipv6_route", 9, 0, 1, 5, 16 },
};

static bool is_zero(const char *digits)
{
    return !digits[strspn(digits, "0")];
}

/* Only the preferred one, since each rail of a fabric may have a default route too. */
static bool find_default_route(int root, const struct route_table *table, char *interface,
                               size_t capacity)
{
    OWNED(close) int fd = openat(root, table->path, O_RDONLY | O_CLOEXEC);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
    if (!file)
        return false;
    lattice__move_fd(&fd);
    unsigned long long best = ULLONG_MAX;
    for (char line[256]; fgets(line, sizeof(line), file);) {
        char *columns[10] = { 0 }, *rest = NULL;
        size_t count = 0;
        for (char *word = strtok_r(line, " \t\n", &rest); word && count < ARRAY_LENGTH(columns);
             word = strtok_r(NULL, " \t\n", &rest))
            columns[count++] = word;
        if (count < ARRAY_LENGTH(columns) || !is_zero(columns[table->destination]) ||
            !is_zero(columns[table->mask]) || strcmp(columns[table->interface], "lo") == 0)
            continue;
        unsigned long long metric = strtoull(columns[table->metric], NULL, table->metric_base);
        if (metric < best) {
            best = metric;
            lattice__text_format(interface, capacity, "%s", columns[table->interface]);
        }
    }
    fclose(file);
    return best != ULLONG_MAX;
}

void lattice__nic_survey_surroundings(int root, struct lattice__nic_inventory *inventory)
{
    if (inventory->count == 0)
        return;
    survey_gpus(root, inventory);
    for (size_t i = 0; i < ARRAY_LENGTH(route_tables); i++) {
        char interface[LATTICE__NIC_NAME_BYTES];
        if (find_default_route(root, &route_tables[i], interface, sizeof(interface))) {
            mark_route(root, interface, 0, inventory);
            return;
        }
    }
}
