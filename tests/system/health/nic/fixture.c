#include "fixture.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "core/health/event.h"
#include "system/health/source.h"

static struct lattice__arena arena;
static const struct lattice__value *section;
static struct lattice__source_context context;
static void *source;
static char boot_id[24], events[1 << 16], notes[1 << 14];
static uint64_t now_ms;
static int boots;

static struct held {
    char name[160], check[40], port[80], code[80];
    bool fatal;
} held[128];
static size_t held_count;
int releases;

static bool holds_fatal(void)
{
    for (size_t i = 0; i < held_count; i++) {
        if (held[i].fatal)
            return true;
    }
    return false;
}

static void receive(const lattice_health_event *event, void *userdata)
{
    (void)userdata;
    size_t used = strlen(events);
    snprintf(events + used, sizeof(events) - used, "%s: %s\n", event->check, event->message);
    const char *nic = lattice__health_pair_find(event->entities, event->entity_count, "NIC");
    const char *port = lattice__health_pair_find(event->entities, event->entity_count, "NICPort");
    struct held fault = { .fatal = event->flags & LATTICE_HEALTH_FATAL };
    snprintf(fault.check, sizeof(fault.check), "%s", event->check);
    snprintf(fault.code, sizeof(fault.code), "%s", event->code_count ? event->codes[0] : "");
    snprintf(fault.port, sizeof(fault.port), "%s%s%s", nic ? nic : "", port ? "/" : "",
             port ? port : "");
    lattice__text_format(fault.name, sizeof(fault.name), "%s %s%s", fault.port, fault.code,
                         fault.fatal ? " fatal" : "");
    /* An assertion that passes allocates, which a test may be failing on purpose. */
    if (strcmp(event->agent, "nic-health-monitor") != 0 || held_count == ARRAY_LENGTH(held) ||
        event->action != (fault.fatal ? LATTICE_ACTION_REPLACE_VM : LATTICE_ACTION_NONE))
        ck_abort_msg("unexpected event: %s", event->message);

    bool was_fatal = holds_fatal();
    for (size_t i = held_count; i-- > 0;) {
        if (strcmp(held[i].check, fault.check) == 0 &&
            (!nic || strcmp(held[i].port, fault.port) == 0) &&
            (!fault.code[0] || strcmp(held[i].code, fault.code) == 0))
            held[i] = held[--held_count];
    }
    if (!(event->flags & LATTICE_HEALTH_HEALTHY))
        held[held_count++] = fault;
    releases += was_fatal && !holds_fatal();
}

static void take_note(const char *key, const char *value, void *userdata)
{
    (void)userdata;
    size_t used = strlen(notes);
    snprintf(notes + used, sizeof(notes) - used, "%s: %s\n", key, value);
}

void set_up_machine(void)
{
    make_scratch_directory();
    context = (struct lattice__source_context){
        .root = scratch_directory,
        .boot_id = strcpy(boot_id, "boot-0"),
        .cancel_fd = -1,
        .emit = receive,
        .note = take_note,
    };
    section = NULL;
    now_ms = 500000;
    held_count = 0;
    releases = 0;
    events[0] = '\0';
}

static void stop(void)
{
    if (source)
        lattice__nic_source.close(MOVE(source));
}

void tear_down_machine(void)
{
    stop();
    lattice__arena_clear(&arena);
    remove_scratch_directory();
}

static void link_to_bus(const char *class, const char *name, const char *address)
{
    char target[128];
    if (!address)
        return;
    put("0x020700", "sys/bus/pci/devices/%s/class", address);
    snprintf(target, sizeof(target), "../../../bus/pci/devices/%s", address);
    put_link(target, "%s%s/device", class, name);
}

void add_card(const char *device, const char *address)
{
    char port[96];
    snprintf(port, sizeof(port), "%s/ports/1", device);
    bring_up(port);
    put("InfiniBand", IB "%s/link_layer", port);
    put("400 Gb/sec (4X NDR)", IB "%s/rate", port);
    put("0", IB "%s/counters/link_downed", port);
    put("0", IB "%s/counters/symbol_error", port);
    put("0", IB "%s/hw_counters/rnr_nak_retry_err", port);
    put("MT_0000000838", IB "%s/board_id", device);
    link_to_bus(IB, device, address);
}

void add_interface(const char *name, const char *address)
{
    put("up", NET "%s/operstate", name);
    put("1", NET "%s/type", name);
    put("1", NET "%s/carrier_changes", name);
    link_to_bus(NET, name, address);
}

void take_down(const char *port)
{
    put("1: DOWN", IB "%s/state", port);
    put("2: Polling", IB "%s/phys_state", port);
}

void bring_up(const char *port)
{
    put("4: ACTIVE", IB "%s/state", port);
    put("5: LinkUp", IB "%s/phys_state", port);
}

void save(struct lattice__buffer *bytes)
{
    lattice__nic_source.save(source, bytes);
}

lattice_status restore(const char *bytes, size_t size)
{
    return lattice__nic_source.restore(source, bytes, size, &last_error);
}

static lattice_status reopen(bool in_new_boot)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer bytes = { 0 };
    if (source)
        save(&bytes);
    stop();
    if (in_new_boot) {
        snprintf(boot_id, sizeof(boot_id), "boot-%d", ++boots);
        now_ms = 20000;
    }
    uint64_t period_ms;
    TRY(lattice__nic_source.open(&context, section, &source, &period_ms, &last_error));
    return bytes.size ? restore(bytes.data, bytes.size) : LATTICE_OK;
}

lattice_status try_start(const char *settings)
{
    if (settings)
        assert_ok(lattice__document_read(&arena, settings, strlen(settings), "nic.yaml", &section,
                                         &last_error));
    return reopen(false);
}

void start(const char *settings)
{
    assert_ok(try_start(settings));
    poll_for(1);
}

void reboot(void)
{
    assert_ok(reopen(true));
    poll_for(1);
}

void pass_time(int seconds)
{
    now_ms += (uint64_t)seconds * 1000;
}

lattice_status try_poll(void)
{
    pass_time(1);
    return lattice__nic_source.poll(source, now_ms, &last_error);
}

void poll_for(int seconds)
{
    for (int i = 0; i < seconds; i++)
        assert_ok(try_poll());
}

const char *restate(void)
{
    held_count = 0;
    notes[0] = '\0';
    lattice__nic_source.restate(source);
    return notes;
}

static int compare_held(const void *a, const void *b)
{
    return strcmp(((const struct held *)a)->name, ((const struct held *)b)->name);
}

const char *open_faults(void)
{
    static char text[sizeof(held)];
    qsort(held, held_count, sizeof(*held), compare_held);
    char *end = text;
    *end = '\0';
    for (size_t i = 0; i < held_count; i++)
        end = stpcpy(stpcpy(end, i ? ", " : ""), held[i].name);
    return text;
}

const char *take_events(void)
{
    static char taken[sizeof(events)];
    memcpy(taken, events, strlen(events) + 1);
    events[0] = '\0';
    return taken;
}
