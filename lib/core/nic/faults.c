/* Open faults, and the events that begin and end them. */
#include <string.h>

#include "base/text.h"
#include "core/nic/model.h"

static const char *const checks[2][2] = {
    { "InfiniBandStateCheck", "InfiniBandDegradationCheck" },
    { "EthernetStateCheck", "EthernetDegradationCheck" },
};

static lattice_health_event begin_event(bool ethernet, bool of_counter, uint32_t flags)
{
    return (lattice_health_event){
        .size = sizeof(lattice_health_event),
        .agent = "nic-health-monitor",
        .component = "NIC",
        .check = checks[ethernet][of_counter],
        .action = flags & LATTICE_HEALTH_FATAL ? LATTICE_ACTION_REPLACE_VM : LATTICE_ACTION_NONE,
        .flags = flags,
    };
}

/* `fault` may be NULL. */
static void emit(const struct lattice__nic_monitor *monitor, const struct lattice__nic_place *place,
                 const struct fault *fault, uint32_t flags, const char *detail)
{
    bool whole_node = place == &monitor->node.place;
    char number[12], message[1024];
    lattice__text_format(number, sizeof(number), "%u", place->number);
    if (whole_node)
        lattice__text_format(message, sizeof(message), "%s", detail);
    else if (place->rdma)
        lattice__text_format(message, sizeof(message), "%s port %s: %s", place->device, number,
                             detail);
    else
        lattice__text_format(message, sizeof(message), "%s: %s", place->device, detail);

    const lattice_health_pair entities[] = { { "NIC", place->device }, { "NICPort", number } };
    lattice_health_pair metadata[3] = { { "role", lattice__nic_role_name(place->role) } };
    const char *code = fault ? fault->code : NULL;
    lattice_health_event event = begin_event(place->ethernet, fault && fault->of_counter, flags);
    event.message = message;
    event.codes = &code;
    event.code_count = fault ? 1 : 0;
    event.entities = entities;
    event.entity_count = whole_node ? 1 : 2;
    event.metadata = metadata;
    event.metadata_count = whole_node ? 0 : 1;
    if (place->address[0])
        metadata[event.metadata_count++] = (lattice_health_pair){ "pci", place->address };
    if (place->interface[0])
        metadata[event.metadata_count++] = (lattice_health_pair){ "interface", place->interface };
    monitor->emit(&event, monitor->userdata);
}

struct fault *lattice__nic_find_fault(const struct port *port, bool of_counter, const char *code)
{
    for (size_t i = 0; i < port->fault_count; i++) {
        if (port->faults[i].of_counter == of_counter && strcmp(port->faults[i].code, code) == 0)
            return &port->faults[i];
    }
    return NULL;
}

void lattice__nic_report(const struct lattice__nic_monitor *monitor, const struct port *port,
                         const struct fault *fault)
{
    emit(monitor, &port->place, fault, fault->fatal ? LATTICE_HEALTH_FATAL : 0, fault->detail);
}

void lattice__nic_open_fault(const struct lattice__nic_monitor *monitor, struct port *port,
                             bool of_counter, const char *code, bool fatal, const char *format, ...)
{
    if (lattice__nic_find_fault(port, of_counter, code))
        return;
    struct fault *fault = &port->faults[port->fault_count++];
    *fault = (struct fault){ .of_counter = of_counter, .fatal = fatal };
    lattice__text_format(fault->code, sizeof(fault->code), "%s", code);
    va_list arguments;
    va_start(arguments, format);
    lattice__text_vformat(fault->detail, sizeof(fault->detail), format, arguments);
    va_end(arguments);
    lattice__nic_report(monitor, port, fault);
}

void lattice__nic_close_fault(const struct lattice__nic_monitor *monitor, struct port *port,
                              struct fault *fault, const char *why)
{
    if (!fault)
        return;
    emit(monitor, &port->place, fault, LATTICE_HEALTH_HEALTHY, why);
    *fault = port->faults[--port->fault_count];
}

void lattice__nic_report_all(const struct lattice__nic_monitor *monitor, const struct port *port)
{
    for (size_t i = 0; i < port->fault_count; i++)
        lattice__nic_report(monitor, port, &port->faults[i]);
}

static bool go_by_one_name(const struct lattice__nic_place *a, const struct lattice__nic_place *b)
{
    return strcmp(a->device, b->device) == 0 && a->number == b->number &&
           a->ethernet == b->ethernet;
}

static void withdraw_former_name(const struct lattice__nic_monitor *monitor,
                                 const struct port *port, const struct fault *fault)
{
    for (size_t i = 0; i < monitor->port_count; i++) {
        const struct port *heir = &monitor->ports[i];
        if (go_by_one_name(&heir->place, &port->former) &&
            lattice__nic_find_fault(heir, fault->of_counter, fault->code))
            return;
    }
    char why[sizeof(port->place.device) + 32];
    lattice__text_format(why, sizeof(why), "it is now %s", port->place.device);
    emit(monitor, &port->former, fault, LATTICE_HEALTH_HEALTHY, why);
}

void lattice__nic_report_renames(const struct lattice__nic_monitor *monitor)
{
    const struct port *end = monitor->ports ? monitor->ports + monitor->port_count : NULL;
    for (const struct port *port = monitor->ports; port != end; port++) {
        if (!go_by_one_name(&port->place, &port->former))
            lattice__nic_report_all(monitor, port);
    }
    for (const struct port *port = monitor->ports; port != end; port++) {
        for (size_t i = 0; i < port->fault_count && !go_by_one_name(&port->place, &port->former);
             i++)
            withdraw_former_name(monitor, port, &port->faults[i]);
    }
}

void lattice__nic_report_sound(const struct lattice__nic_monitor *monitor, const struct port *port,
                               const char *detail)
{
    emit(monitor, &port->place, NULL, LATTICE_HEALTH_HEALTHY, detail);
}

static void clear_checks(bool spared[2][2], const char *why, lattice_health_event_fn take,
                         void *userdata)
{
    for (size_t ethernet = 0; ethernet < 2; ethernet++) {
        for (size_t of_counter = 0; of_counter < 2; of_counter++) {
            lattice_health_event event = begin_event(ethernet, of_counter, LATTICE_HEALTH_HEALTHY);
            event.message = why;
            if (!spared[ethernet][of_counter])
                take(&event, userdata);
        }
    }
}

void lattice__nic_report_baseline(const struct lattice__nic_monitor *monitor)
{
    bool open[2][2] = { { monitor->node.fault_count > 0 } };
    for (size_t i = 0; i < monitor->port_count; i++) {
        const struct port *port = &monitor->ports[i];
        for (size_t j = 0; j < port->fault_count; j++)
            open[port->place.ethernet][port->faults[j].of_counter] = true;
    }
    clear_checks(open, "the ports are judged afresh in this boot", monitor->emit,
                 monitor->userdata);
}

void lattice__nic_withdraw_all(lattice_health_event_fn take, void *userdata)
{
    clear_checks((bool[2][2]){ 0 }, "the ports are no longer watched", take, userdata);
}
