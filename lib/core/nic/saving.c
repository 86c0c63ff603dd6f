/* The monitor as bytes. One description of each record serves for writing and for reading. */
#include <string.h>

#include "base/codec.h"
#include "base/memory.h"
#include "base/text.h"
#include "core/nic/model.h"

static const struct lattice__format format = { "lattice-nic", "NIC monitor", 1 };

enum {
    MOST_PORTS = 1 << 16
};

/* Gives the number that was written or read. */
static uint64_t code_number(struct codec *codec, uint64_t number, uint64_t most)
{
    lattice__code_64(codec, &number);
    codec->failed |= number > most;
    return codec->failed && !codec->out ? 0 : number;
}

#define CODE(codec, field, most) ((field) = (__typeof__(field))code_number(codec, field, most))

static void code_place(struct codec *codec, struct lattice__nic_place *place)
{
    lattice__code_line(codec, place->device, sizeof(place->device));
    lattice__code_line(codec, place->address, sizeof(place->address));
    lattice__code_line(codec, place->interface, sizeof(place->interface));
    CODE(codec, place->number, UINT32_MAX);
    CODE(codec, place->rdma, 1);
    CODE(codec, place->ethernet, 1);
    CODE(codec, place->bonded, 1);
    CODE(codec, place->role, LATTICE__NIC_ROLE_COUNT - 1);
    CODE(codec, place->role_is_configured, 1);
}

static void code_drops(struct codec *codec, struct drops *drops)
{
    CODE(codec, drops->count, LATTICE__MOST_FLAP_DROPS);
    for (size_t i = 0; i < drops->count; i++)
        CODE(codec, drops->at_ms[i], UINT64_MAX);
}

static void code_fault(struct codec *codec, struct fault *fault)
{
    lattice__code_line(codec, fault->code, sizeof(fault->code));
    lattice__code_line(codec, fault->detail, sizeof(fault->detail));
    CODE(codec, fault->of_counter, 1);
    CODE(codec, fault->fatal, 1);
    CODE(codec, fault->outlived_reboot, 1);
}

/* A port that is being read has no arrays yet, and gets them here. */
static void code_faults(struct codec *codec, const struct lattice__nic_monitor *monitor,
                        struct port *port)
{
    CODE(codec, port->fault_count, 2 * LATTICE__MOST_NIC_COUNTERS + STATE_CODE_COUNT);
    if (port->faults) {
        for (size_t i = 0; i < port->fault_count; i++) {
            struct fault copy = port->faults[i];
            code_fault(codec, &copy);
        }
    } else if (lattice__nic_port_init(monitor, port, port->fault_count)) {
        for (size_t i = 0; i < port->fault_count; i++)
            code_fault(codec, &port->faults[i]);
    } else {
        codec->failed = codec->arena.failed = true;
    }
}

static void code_counter(struct codec *codec, struct counter *counter)
{
    CODE(codec, counter->known, 1);
    if (!counter->known)
        return;
    CODE(codec, counter->value, UINT64_MAX);
    CODE(codec, counter->changed_ms, UINT64_MAX);
    CODE(codec, counter->rise, UINT64_MAX);
    CODE(codec, counter->since_ms, UINT64_MAX);
    counter->read_ms = counter->changed_ms;
}

/* For each rule that was saved, its place among today's; or `rule_count`, if it has none. */
struct columns {
    size_t places[LATTICE__MOST_NIC_COUNTERS];
    size_t count;
};

static void code_columns(struct codec *codec, const struct lattice__nic_settings *settings,
                         struct columns *columns)
{
    columns->count = (size_t)code_number(codec, settings->rule_count, LATTICE__MOST_NIC_COUNTERS);
    for (size_t i = 0; i < columns->count; i++) {
        char name[LATTICE__NIC_NAME_BYTES] = "", file[LATTICE__NIC_FILE_BYTES] = "";
        if (codec->out) {
            lattice__text_format(name, sizeof(name), "%s", settings->rules[i].name);
            lattice__text_format(file, sizeof(file), "%s", settings->rules[i].file);
        }
        lattice__code_line(codec, name, sizeof(name));
        lattice__code_line(codec, file, sizeof(file));
        size_t at = 0;
        while (at < settings->rule_count && (strcmp(settings->rules[at].name, name) != 0 ||
                                             strcmp(settings->rules[at].file, file) != 0))
            at++;
        columns->places[i] = at;
    }
}

static void code_port(struct codec *codec, const struct lattice__nic_monitor *monitor,
                      const struct columns *columns, struct port *port)
{
    code_place(codec, &port->place);
    CODE(codec, port->link, LATTICE__LINK_DOWN);
    CODE(codec, port->introduced, 1);
    CODE(codec, port->was_up, 1);
    CODE(codec, port->had_cable, 1);
    CODE(codec, port->of_earlier_boot, 1);
    CODE(codec, port->peers_live, UINT32_MAX);
    CODE(codec, port->best_mbps, UINT64_MAX);
    CODE(codec, port->absent_polls, UINT32_MAX);
    CODE(codec, port->unreadable_polls, UINT32_MAX);
    code_drops(codec, &port->seen_drops);
    code_drops(codec, &port->counted_drops);
    code_faults(codec, monitor, port);
    for (size_t i = 0; i < columns->count && !codec->failed; i++) {
        size_t at = columns->places[i];
        struct counter counter = codec->out ? port->counters[at] : (struct counter){ 0 };
        code_counter(codec, &counter);
        if (!codec->out && at < monitor->settings->rule_count)
            port->counters[at] = counter;
    }
}

/* When writing, `monitor` is a shallow copy. */
static void code_monitor(struct codec *codec, struct lattice__nic_monitor *monitor,
                         struct columns *columns)
{
    char boot_id[128], this_boot[sizeof(boot_id)];
    lattice__text_format(this_boot, sizeof(this_boot), "%s", monitor->boot_id);
    memcpy(boot_id, this_boot, strlen(this_boot) + 1);
    lattice__code_line(codec, boot_id, sizeof(boot_id));
    CODE(codec, monitor->rebooted, 1);
    monitor->rebooted |= strcmp(boot_id, this_boot) != 0;
    CODE(codec, monitor->has_baseline, 1);
    CODE(codec, monitor->earlier_ports, MOST_PORTS);
    code_faults(codec, monitor, &monitor->node);
    code_columns(codec, monitor->settings, columns);
}

void lattice__nic_monitor_save(const struct lattice__nic_monitor *monitor,
                               struct lattice__buffer *bytes)
{
    struct codec codec = lattice__codec_start_writing(&format, bytes);
    struct lattice__nic_monitor copy = *monitor;
    struct columns columns;
    code_monitor(&codec, &copy, &columns);
    code_number(&codec, monitor->port_count, MOST_PORTS);
    for (size_t i = 0; i < monitor->port_count; i++) {
        struct port port = monitor->ports[i];
        code_port(&codec, monitor, &columns, &port);
    }
}

static void read_ports(struct codec *codec, struct lattice__nic_monitor *monitor,
                       const struct columns *columns)
{
    for (uint64_t left = code_number(codec, 0, MOST_PORTS); left > 0 && !codec->failed; left--) {
        if (!RESERVE(monitor->ports, monitor->port_capacity, monitor->port_count + 1)) {
            codec->failed = codec->arena.failed = true;
            return;
        }
        struct port *port = &monitor->ports[monitor->port_count++];
        *port = (struct port){ 0 };
        code_port(codec, monitor, columns, port);
    }
}

lattice_status lattice__nic_monitor_restore(struct lattice__nic_monitor *monitor, const char *bytes,
                                            size_t size, lattice_error *error)
{
    OWNED(lattice__codec_clear) struct codec codec = { 0 };
    TRY(lattice__codec_start_reading(&codec, &format, bytes, size, error));
    struct lattice__nic_monitor restored = {
        .settings = monitor->settings,
        .boot_id = monitor->boot_id,
        .emit = monitor->emit,
        .userdata = monitor->userdata,
        .node = { .place = monitor->node.place },
    };
    struct columns columns;
    code_monitor(&codec, &restored, &columns);
    read_ports(&codec, &restored, &columns);
    codec.failed |= codec.at != codec.end;
    lattice_status status = lattice__codec_check(&codec, error);
    if (status != LATTICE_OK) {
        lattice__nic_ports_free(&restored);
        return status;
    }
    lattice__nic_ports_free(monitor);
    *monitor = restored;
    return LATTICE_OK;
}
