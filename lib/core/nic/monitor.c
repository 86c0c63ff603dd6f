/* Which port is which, from poll to poll and from boot to boot. */
#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "core/nic/model.h"

bool lattice__nic_port_init(const struct lattice__nic_monitor *monitor, struct port *port,
                            size_t old_faults)
{
    size_t rule_count = monitor->settings->rule_count;
    port->counters = lattice__calloc(rule_count, sizeof(*port->counters));
    port->faults =
        lattice__calloc(rule_count + STATE_CODE_COUNT + old_faults, sizeof(*port->faults));
    return port->counters && port->faults;
}

void lattice__nic_port_clear(struct port *port)
{
    lattice_free(MOVE(port->counters));
    lattice_free(MOVE(port->faults));
}

void lattice__nic_ports_free(struct lattice__nic_monitor *monitor)
{
    for (size_t i = 0; i < monitor->port_count; i++)
        lattice__nic_port_clear(&monitor->ports[i]);
    lattice_free(monitor->ports);
    lattice__nic_port_clear(&monitor->node);
}

lattice_status lattice__nic_monitor_new(const struct lattice__nic_settings *settings,
                                        const char *boot_id, lattice_health_event_fn emit,
                                        void *userdata, struct lattice__nic_monitor **out,
                                        lattice_error *error)
{
    OWNED(lattice__nic_monitor_free)
    struct lattice__nic_monitor *monitor = lattice__calloc(1, sizeof(*monitor));
    if (!monitor)
        return lattice__fail_nomem(error);
    *monitor = (struct lattice__nic_monitor){
        .settings = settings,
        .boot_id = boot_id ? boot_id : "",
        .emit = emit,
        .userdata = userdata,
        .node = { .place = { .device = "all" } },
    };
    if (!lattice__nic_port_init(monitor, &monitor->node, 0))
        return lattice__fail_nomem(error);
    *out = MOVE(monitor);
    return LATTICE_OK;
}

void lattice__nic_monitor_free(struct lattice__nic_monitor *monitor)
{
    if (monitor)
        lattice__nic_ports_free(monitor);
    lattice_free(monitor);
}

static void close_all(const struct lattice__nic_monitor *monitor, struct port *port,
                      const char *why)
{
    while (port->fault_count > 0)
        lattice__nic_close_fault(monitor, port, &port->faults[0], why);
}

static void forget(struct lattice__nic_monitor *monitor, size_t index, const char *why)
{
    struct port *port = &monitor->ports[index];
    close_all(monitor, port, why);
    lattice__nic_port_clear(port);
    memmove(port, port + 1, (--monitor->port_count - index) * sizeof(*port));
}

static void forget_history(const struct lattice__nic_monitor *monitor, struct port *port)
{
    memset(port->counters, 0, monitor->settings->rule_count * sizeof(*port->counters));
    *port = (struct port){
        .place = port->place,
        .counters = port->counters,
        .faults = port->faults,
        .fault_count = port->fault_count,
        .reading = port->reading,
    };
}

/* A reboot clears the counters, and the cards may be new. But it mends no cable: a link that was
 * down stays at fault until it is seen up, or its node would go back to work without it. */
static void begin_boot(struct lattice__nic_monitor *monitor, size_t old_port_count)
{
    monitor->earlier_ports = 0;
    for (size_t i = old_port_count; i-- > 0;) {
        struct port *port = &monitor->ports[i];
        monitor->earlier_ports += lattice__nic_is_watched(&port->place);
        for (size_t j = port->fault_count; j-- > 0;) {
            struct fault *fault = &port->faults[j];
            fault->outlived_reboot = true;
            if (fault->of_counter || !fault->fatal || strcmp(fault->code, CODE_FLAPPING) == 0)
                lattice__nic_close_fault(monitor, port, fault, "the node has been rebooted");
        }
        bool had_cable = port->was_up || port->had_cable;
        uint32_t peers_live = port->peers_live;
        forget_history(monitor, port);
        if (port->fault_count > 0) {
            port->had_cable = had_cable;
            port->peers_live = peers_live;
            port->of_earlier_boot = true;
        } else if (!port->reading) {
            forget(monitor, i, "");
        }
    }
    for (size_t i = 0; i < monitor->node.fault_count; i++)
        monitor->node.faults[i].outlived_reboot = true;
    monitor->rebooted = monitor->has_baseline = false;
}

static bool is_same(const struct lattice__nic_place *a, const struct lattice__nic_place *b,
                    bool by_name)
{
    if (a->number != b->number || a->rdma != b->rdma)
        return false;
    if (a->address[0] && b->address[0])
        return strcmp(a->address, b->address) == 0 &&
               (!by_name || strcmp(a->device, b->device) == 0);
    return strcmp(a->device, b->device) == 0;
}

static bool is_paired(const struct lattice__nic_monitor *monitor,
                      const struct lattice__nic_reading *reading)
{
    for (size_t i = 0; i < monitor->port_count; i++) {
        if (monitor->ports[i].reading == reading)
            return true;
    }
    return false;
}

static void pair_known(struct lattice__nic_monitor *monitor,
                       const struct lattice__nic_snapshot *snapshot, bool by_name)
{
    for (size_t i = 0; i < monitor->port_count; i++) {
        struct port *port = &monitor->ports[i];
        for (size_t j = 0; !port->reading && j < snapshot->count; j++) {
            const struct lattice__nic_reading *reading = &snapshot->readings[j];
            if (is_same(&port->place, &reading->place, by_name) && !is_paired(monitor, reading))
                port->reading = reading;
        }
    }
}

/* Gives each reading a port. False, when memory runs out, adds none. */
static bool pair(struct lattice__nic_monitor *monitor, const struct lattice__nic_snapshot *snapshot)
{
    size_t known = monitor->port_count;
    for (size_t i = 0; i < known; i++)
        monitor->ports[i].reading = NULL;
    pair_known(monitor, snapshot, true);
    pair_known(monitor, snapshot, false);
    for (size_t i = 0; i < snapshot->count; i++) {
        const struct lattice__nic_reading *reading = &snapshot->readings[i];
        if (is_paired(monitor, reading))
            continue;
        struct port port = { .place = reading->place, .reading = reading };
        if (!lattice__nic_port_init(monitor, &port, 0) ||
            !RESERVE(monitor->ports, monitor->port_capacity, monitor->port_count + 1)) {
            lattice__nic_port_clear(&port);
            while (monitor->port_count > known)
                lattice__nic_port_clear(&monitor->ports[--monitor->port_count]);
            return false;
        }
        monitor->ports[monitor->port_count++] = port;
    }
    return true;
}

static void follow_place(const struct lattice__nic_monitor *monitor, struct port *port)
{
    struct lattice__nic_place place = port->reading->place;
    /* A link that fails takes its route with it, which must not change what any port is for. */
    if ((port->introduced || port->had_cable) && !place.role_is_configured &&
        !port->place.role_is_configured)
        place.role = port->place.role;
    if (!lattice__nic_is_watched(&place)) {
        close_all(monitor, port, "it is no longer watched");
        if (lattice__nic_is_watched(&port->place))
            forget_history(monitor, port);
    } else if (!lattice__nic_is_watched(&port->place)) {
        forget_history(monitor, port);
    }
    port->place = place;
    port->absent_polls = 0;
    port->of_earlier_boot = false;
}

/* Why a port that is absent is not missed; NULL if it is. */
static const char *excuse_absence(const struct lattice__nic_monitor *monitor,
                                  const struct port *port)
{
    struct lattice__nic_place place = port->place;
    lattice__nic_assign_configured_role(monitor->settings, &place);
    if (!lattice__nic_is_watched(&place))
        return "it is no longer watched";

    uint32_t present = 0;
    for (size_t i = 0; i < monitor->port_count; i++) {
        const struct port *other = &monitor->ports[i];
        if (!other->reading)
            continue;
        present += lattice__nic_is_watched(&other->place);
        /* The driver shows a bond of a card's ports as one device. */
        if (place.rdma && other->place.rdma && other->place.bonded &&
            lattice__nic_share_a_card(&place, &other->place))
            return "it has joined a bond";
    }
    if (port->of_earlier_boot && present >= monitor->earlier_ports)
        return "the node has all its ports again, under other names";
    return place.rdma || port->was_up || port->fault_count > 0 ? NULL : "it was not in use";
}

/* Devices are numbered as they are found, so the name of one that is gone may pass to another. Its
 * faults then go by its address, or the other's good health would clear them. */
static void give_up_name(const struct lattice__nic_monitor *monitor, struct port *port)
{
    for (size_t i = 0; i < monitor->port_count; i++) {
        const struct port *other = &monitor->ports[i];
        if (other->reading && port->place.address[0] &&
            strcmp(port->place.address, other->place.address) != 0 &&
            strcmp(port->place.device, other->place.device) == 0)
            memcpy(port->place.device, port->place.address, sizeof(port->place.device));
    }
}

static void follow_absences(struct lattice__nic_monitor *monitor)
{
    for (size_t i = monitor->port_count; i-- > 0;) {
        struct port *port = &monitor->ports[i];
        if (port->reading)
            continue;
        const char *excuse = excuse_absence(monitor, port);
        if (excuse) {
            forget(monitor, i, excuse);
            continue;
        }
        give_up_name(monitor, port);
        port->absent_polls += port->absent_polls < monitor->settings->vanished_polls;
    }
}

static void judge_port_count(struct lattice__nic_monitor *monitor, bool settled)
{
    uint64_t live = 0, least = monitor->settings->least_ports;
    for (size_t i = 0; i < monitor->port_count; i++) {
        const struct port *port = &monitor->ports[i];
        /* One that has only just gone is given the time that any device is. */
        bool there = port->reading || port->absent_polls < monitor->settings->vanished_polls;
        live += there && port->place.rdma && lattice__nic_is_watched(&port->place) &&
                (port->link == LATTICE__LINK_UP || port->link == LATTICE__LINK_STARTING);
    }
    struct port *node = &monitor->node;
    if (live >= least)
        close_all(monitor, node, "the node has enough live RDMA ports");
    else if (settled)
        lattice__nic_open_fault(
            monitor, node, false, CODE_TOO_FEW, true,
            "the node has %" PRIu64 " live RDMA ports, and should have %" PRIu64, live, least);
}

/* Whoever rebooted the node has to learn that it did not help. */
static void report_what_outlived_reboot(const struct lattice__nic_monitor *monitor,
                                        struct port *port)
{
    for (size_t i = 0; i < port->fault_count; i++) {
        if (port->faults[i].outlived_reboot)
            lattice__nic_report(monitor, port, &port->faults[i]);
        port->faults[i].outlived_reboot = false;
    }
}

static void judge_port(const struct lattice__nic_monitor *monitor, struct port *port,
                       const struct lattice__nic_snapshot *snapshot)
{
    if (!port->reading) {
        /* Drivers come and go while a machine boots. */
        if (port->absent_polls >= monitor->settings->vanished_polls && snapshot->settled)
            lattice__nic_open_fault(monitor, port, false, CODE_VANISHED, is_vital(port),
                                    "the device is gone from sysfs");
    } else if (lattice__nic_is_watched(&port->place)) {
        uint64_t drops = lattice__nic_judge_counters(monitor, port, snapshot->now_ms);
        lattice__nic_judge_link(monitor, port, snapshot, drops);
    } else {
        port->introduced |= snapshot->settled;
    }
    if (snapshot->settled)
        report_what_outlived_reboot(monitor, port);
}

lattice_status lattice__nic_monitor_step(struct lattice__nic_monitor *monitor,
                                         const struct lattice__nic_snapshot *snapshot,
                                         lattice_error *error)
{
    size_t known = monitor->port_count;
    if (!pair(monitor, snapshot))
        return lattice__fail_nomem(error);
    bool had_ports = monitor->port_count > 0;
    if (monitor->rebooted)
        begin_boot(monitor, known);
    if (!monitor->has_baseline && (had_ports || monitor->settings->least_ports > 0)) {
        lattice__nic_report_baseline(monitor);
        monitor->has_baseline = true;
    }

    for (size_t i = 0; i < monitor->port_count; i++) {
        monitor->ports[i].former = monitor->ports[i].place;
        if (monitor->ports[i].reading)
            follow_place(monitor, &monitor->ports[i]);
    }
    follow_absences(monitor);
    lattice__nic_report_renames(monitor);
    for (size_t i = 0; i < monitor->port_count; i++)
        judge_port(monitor, &monitor->ports[i], snapshot);
    judge_port_count(monitor, snapshot->settled);
    if (snapshot->settled)
        report_what_outlived_reboot(monitor, &monitor->node);
    return LATTICE_OK;
}

void lattice__nic_monitor_restate(struct lattice__nic_monitor *monitor)
{
    if (monitor->rebooted)
        return;
    for (size_t i = 0; i < monitor->port_count; i++)
        lattice__nic_report_all(monitor, &monitor->ports[i]);
    lattice__nic_report_all(monitor, &monitor->node);
}

enum lattice__nic_role lattice__nic_monitor_get_role(const struct lattice__nic_monitor *monitor,
                                                     const struct lattice__nic_place *place)
{
    for (size_t i = 0; i < monitor->port_count; i++) {
        if (is_same(&monitor->ports[i].place, place, true))
            return monitor->ports[i].place.role;
    }
    return place->role;
}

bool lattice__nic_monitor_is_watching(const struct lattice__nic_monitor *monitor)
{
    for (size_t i = 0; i < monitor->port_count; i++) {
        if (lattice__nic_is_watched(&monitor->ports[i].place))
            return true;
    }
    return monitor->settings->least_ports > 0;
}

bool lattice__nic_monitor_misses_a_port(const struct lattice__nic_monitor *monitor)
{
    for (size_t i = 0; i < monitor->port_count; i++) {
        if (monitor->ports[i].absent_polls > 0)
            return true;
    }
    return false;
}
