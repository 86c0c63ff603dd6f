#include "system/health/nic/port.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "system/hardware/attribute.h"
#include "system/health/nic/inventory.h"
#include "system/os/file.h"

/* As in ib_port_state and ib_port_phys_state. The files hold such as "4: ACTIVE". */
enum {
    STATE_DOWN = 1,
    STATE_ACTIVE = 4,
    STATE_ACTIVE_DEFER = 5
};
enum {
    PHYS_POLLING = 2,
    PHYS_DISABLED = 3,
    PHYS_ERROR_RECOVERY = 6
};

/* Gives the number, or 0, and leaves the name or the trouble in `name`. */
static uint64_t read_state(int port, const char *file, char name[32])
{
    char text[40];
    if (!lattice__attribute_read(port, file, text, sizeof(text))) {
        lattice__text_format(name, 32, "%s", strerror_r(errno, text, sizeof(text)));
        return 0;
    }
    const char *cursor = text;
    uint64_t number;
    bool numbered = lattice__text_scan_number(&cursor, &number) && *cursor == ':';
    lattice__text_format(name, 32, "%s", numbered ? cursor + strspn(cursor, ": ") : text);
    return numbered ? number : 0;
}

static void read_rdma_link(int port, struct lattice__nic_reading *reading)
{
    char state_name[32], phys_name[32];
    uint64_t state = read_state(port, "state", state_name);
    uint64_t phys = read_state(port, "phys_state", phys_name);
    lattice__text_format(reading->state, sizeof(reading->state), "%s, %s", state_name, phys_name);
    if (state == STATE_DOWN || phys == PHYS_DISABLED)
        reading->link = LATTICE__LINK_DOWN;
    else if (state == 0 || state > STATE_ACTIVE_DEFER)
        reading->link = LATTICE__LINK_UNREADABLE;
    else if (state == STATE_ACTIVE && phys != PHYS_POLLING && phys != PHYS_ERROR_RECOVERY)
        reading->link = LATTICE__LINK_UP;
    else
        reading->link = LATTICE__LINK_STARTING;
}

static void read_plain_link(int interface, struct lattice__nic_reading *reading)
{
    static const struct {
        const char *name;
        enum lattice__nic_link link;
    } states[] = {
        { "up", LATTICE__LINK_UP },
        { "unknown", LATTICE__LINK_UP }, /* A running interface whose driver does not say. */
        { "down", LATTICE__LINK_DOWN },
        { "lowerlayerdown", LATTICE__LINK_DOWN },
        { "notpresent", LATTICE__LINK_DOWN },
        { "dormant", LATTICE__LINK_STARTING },
        { "testing", LATTICE__LINK_STARTING },
    };
    char name[32];
    read_state(interface, "operstate", name);
    lattice__text_format(reading->state, sizeof(reading->state), "operstate %s", name);
    reading->link = LATTICE__LINK_UNREADABLE;
    for (size_t i = 0; i < ARRAY_LENGTH(states); i++) {
        if (strcmp(name, states[i].name) == 0)
            reading->link = states[i].link;
    }
}

/* A port's is such as "2.5 Gb/sec (1X SDR)". An interface's is in Mb/s, and all ones if unknown. */
static uint64_t read_rate(int directory, bool rdma)
{
    char text[64];
    const char *cursor = text;
    uint64_t millionths;
    if (!lattice__attribute_read(directory, rdma ? "rate" : "speed", text, sizeof(text)) ||
        !lattice__text_scan_millionths(&cursor, &millionths))
        return 0;
    uint64_t mbps = millionths / (rdma ? 1000 : 1000000);
    return mbps == UINT16_MAX || mbps == UINT32_MAX ? 0 : mbps;
}

static uint64_t read_counter(int directory, const char *file)
{
    char text[32];
    uint64_t count;
    if (directory < 0)
        return LATTICE__COUNTER_ABSENT;
    if (!lattice__attribute_read(directory, file, text, sizeof(text)))
        return errno == ENOENT ? LATTICE__COUNTER_ABSENT : LATTICE__COUNTER_UNREADABLE;
    return lattice__text_to_number(text, &count) ? LESSER(count, LATTICE__COUNTER_UNREADABLE)
                                                 : LATTICE__COUNTER_UNREADABLE;
}

static void read_counters(int port, int interface, const struct lattice__nic_settings *settings,
                          uint64_t *counts)
{
    for (size_t i = 0; i < settings->rule_count; i++) {
        const char *file = settings->rules[i].file;
        size_t first = 0;
        while (strcmp(settings->rules[first].file, file) != 0)
            first++;
        if (first < i)
            counts[i] = counts[first];
        else if (lattice__text_starts_with(file, "net/"))
            counts[i] = read_counter(interface, file + strlen("net/"));
        else
            counts[i] = read_counter(port, file);
    }
}

lattice_status lattice__nic_port_read(int root, const struct lattice__nic_settings *settings,
                                      bool with_rate, struct lattice__nic_reading *reading,
                                      lattice_error *error)
{
    const struct lattice__nic_place *place = &reading->place;
    char path[256];
    snprintf(path, sizeof(path), LATTICE__NET_CLASS "/%s", place->interface);
    OWNED(close) int interface = place->interface[0] ? lattice__attribute_enter(root, path) : -1;
    if (place->rdma)
        snprintf(path, sizeof(path), LATTICE__RDMA_CLASS "/%s/ports/%u", place->device,
                 place->number);
    OWNED(close) int port = place->rdma ? lattice__attribute_enter(root, path) : -1;
    int directory = place->rdma ? port : interface;
    if (directory < 0 && (errno == ENOENT || errno == ENODEV))
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "", "/%s is gone", path);
    if (directory < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM))
        return lattice__fail_errno(error, errno, "", "cannot open /%s", path);

    enum lattice__nic_link before = reading->link;
    if (place->rdma)
        read_rdma_link(port, reading);
    else
        read_plain_link(interface, reading);
    if (reading->link != LATTICE__LINK_UP)
        reading->rate_mbps = 0;
    else if (with_rate || before != LATTICE__LINK_UP)
        reading->rate_mbps = read_rate(directory, place->rdma);
    read_counters(port, interface, settings, reading->counts);
    return LATTICE_OK;
}
