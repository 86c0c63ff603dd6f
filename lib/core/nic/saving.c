/* The monitor as bytes. One description of each record serves for writing and for reading. */
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "core/nic/model.h"

static const char magic[] = "lattice-nic";
enum {
    VERSION = 1,
    MOST_PORTS = 1 << 16
};

/* After a failure every read gives zero. */
struct codec {
    struct lattice__buffer *out; /* NULL when reading. */
    const unsigned char *at, *end;
    bool damaged, out_of_memory;
};

/* Seven bits to a byte, the lowest first. Gives the number that was written or read. */
static uint64_t code_number(struct codec *codec, uint64_t number, uint64_t most)
{
    if (codec->out) {
        unsigned char bytes[10];
        size_t size = 0;
        for (uint64_t rest = number; size == 0 || rest > 0; rest >>= 7)
            bytes[size++] = (unsigned char)((rest & 0x7f) | (rest > 0x7f ? 0x80 : 0));
        lattice__buffer_append(codec->out, bytes, size);
        return number;
    }
    number = 0;
    for (unsigned shift = 0; !codec->damaged && codec->at < codec->end && shift < 64; shift += 7) {
        number |= (uint64_t)(*codec->at & 0x7f) << shift;
        if (*codec->at++ & 0x80)
            continue;
        codec->damaged = number > most;
        return codec->damaged ? 0 : number;
    }
    codec->damaged = true;
    return 0;
}

#define CODE(codec, field, most) ((field) = (__typeof__(field))code_number(codec, field, most))

static void code_text(struct codec *codec, char *text, size_t capacity)
{
    size_t size = (size_t)code_number(codec, strlen(text), capacity - 1);
    if (codec->out) {
        lattice__buffer_append(codec->out, text, size);
        return;
    }
    codec->damaged |= size > (size_t)(codec->end - codec->at);
    size = codec->damaged ? 0 : size;
    memcpy(text, codec->at, size);
    text[size] = '\0';
    codec->at += size;
}

static void code_place(struct codec *codec, struct lattice__nic_place *place)
{
    code_text(codec, place->device, sizeof(place->device));
    code_text(codec, place->address, sizeof(place->address));
    code_text(codec, place->interface, sizeof(place->interface));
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
    code_text(codec, fault->code, sizeof(fault->code));
    code_text(codec, fault->detail, sizeof(fault->detail));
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
        codec->damaged = codec->out_of_memory = true;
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
        code_text(codec, name, sizeof(name));
        code_text(codec, file, sizeof(file));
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
    for (size_t i = 0; i < columns->count && !codec->damaged; i++) {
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
    code_text(codec, boot_id, sizeof(boot_id));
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
    struct codec codec = { .out = bytes };
    struct lattice__nic_monitor copy = *monitor;
    struct columns columns;
    lattice__buffer_append(bytes, magic, sizeof(magic));
    code_number(&codec, VERSION, VERSION);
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
    for (uint64_t left = code_number(codec, 0, MOST_PORTS); left > 0 && !codec->damaged; left--) {
        if (!RESERVE(monitor->ports, monitor->port_capacity, monitor->port_count + 1)) {
            codec->damaged = codec->out_of_memory = true;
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
    static const char hint[] = "Without it, the ports are judged from how they are now.";
    if (size < sizeof(magic) || memcmp(bytes, magic, sizeof(magic)) != 0)
        return lattice__fail(error, LATTICE_ERR_INVALID, hint,
                             "this is not the saved state of a NIC monitor");
    const unsigned char *start = (const unsigned char *)bytes;
    struct codec codec = { .at = start + sizeof(magic), .end = start + size };
    unsigned version = (unsigned)code_number(&codec, 0, UINT32_MAX);
    if (!codec.damaged && version != VERSION)
        return lattice__fail(error, LATTICE_ERR_INVALID, hint,
                             "the NIC monitor's saved state has version %u, and only %d is known",
                             version, VERSION);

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
    if (codec.damaged || codec.at != codec.end) {
        lattice__nic_ports_free(&restored);
        return codec.out_of_memory ? lattice__fail_nomem(error)
                                   : lattice__fail(error, LATTICE_ERR_INVALID, hint,
                                                   "the NIC monitor's saved state is damaged");
    }
    lattice__nic_ports_free(monitor);
    *monitor = restored;
    return LATTICE_OK;
}
