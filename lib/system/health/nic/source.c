/* The NIC monitor, on the ports that sysfs shows. */
#include <errno.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "core/nic/monitor.h"
#include "system/hardware/attribute.h"
#include "system/health/nic/inventory.h"
#include "system/health/nic/port.h"
#include "system/health/nic/surroundings.h"
#include "system/health/source.h"
#include "system/os/file.h"

/* For what changes while the names of devices stay, such as a rate. */
enum {
    INVENTORY_PERIOD_MS = 30000
};

struct source {
    const struct lattice__source_context *context;
    struct lattice__nic_settings settings;
    struct lattice__nic_monitor *monitor;
    struct lattice__nic_inventory inventory;
    uint64_t inventory_sum, inventory_due_ms;
    bool settled;
};

static void close_source(void *state)
{
    struct source *source = state;
    if (!source)
        return;
    lattice__nic_monitor_free(source->monitor);
    lattice_free(source->inventory.readings);
    lattice_free(source);
}
DEFINE_OWNED(struct source, close_source)

static lattice_status open_source(const struct lattice__source_context *context,
                                  const struct lattice__value *settings, void **state,
                                  uint64_t *period_ms, lattice_error *error)
{
    OWNED(close_source) struct source *source = lattice__calloc(1, sizeof(*source));
    if (!source)
        return lattice__fail_nomem(error);
    source->context = context;
    TRY(lattice__nic_settings_read(settings, &source->settings, error));
    TRY(lattice__nic_monitor_new(&source->settings, context->boot_id, context->emit,
                                 context->userdata, &source->monitor, error));
    *period_ms = source->settings.period_ms;
    *state = MOVE(source);
    return LATTICE_OK;
}

static bool has_settled(int root, uint64_t settle_ms)
{
    char text[64];
    const char *cursor = text;
    uint64_t seconds;
    return !lattice__attribute_read(root, "proc/uptime", text, sizeof(text)) ||
           !lattice__text_scan_number(&cursor, &seconds) || seconds >= settle_ms / 1000;
}

static lattice_status read_ports(struct source *source, int root, bool with_rates,
                                 lattice_error *error)
{
    struct lattice__nic_inventory *inventory = &source->inventory;
    for (size_t i = inventory->count; i-- > 0;) {
        struct lattice__nic_reading *reading = &inventory->readings[i];
        if (reading->place.role_is_configured && !lattice__nic_is_watched(&reading->place))
            continue;
        lattice_error cause;
        lattice_status status =
            lattice__nic_port_read(root, &source->settings, with_rates, reading, &cause);
        if (status == LATTICE_ERR_NOT_FOUND) {
            memmove(reading, reading + 1, (--inventory->count - i) * sizeof(*reading));
            source->inventory_due_ms = 0;
        } else if (status != LATTICE_OK) {
            return lattice__error_copy(error, &cause);
        }
    }
    return LATTICE_OK;
}

static lattice_status poll_source(void *state, uint64_t now_ms, lattice_error *error)
{
    struct source *source = state;
    struct lattice__nic_inventory *inventory = &source->inventory;
    OWNED(close) int root = lattice__attribute_enter_root(source->context->root);
    if (root < 0)
        return lattice__fail_errno(error, errno, "", "cannot open %s/", source->context->root);
    if (!source->settled && has_settled(root, source->settings.settle_ms)) {
        source->settled = true;
        source->inventory_due_ms = 0;
    }

    uint64_t sum;
    TRY(lattice__nic_inventory_sum(root, &sum, error));
    bool afresh = sum != source->inventory_sum || now_ms >= source->inventory_due_ms;
    if (afresh) {
        source->inventory_due_ms = 0;
        TRY(lattice__nic_inventory_take(root, inventory, error));
        lattice__nic_survey_surroundings(root, inventory);
        lattice__nic_assign_roles(&source->settings, inventory->readings, inventory->count);
        source->inventory_sum = sum;
        source->inventory_due_ms = now_ms + INVENTORY_PERIOD_MS;
    }
    TRY(read_ports(source, root, afresh, error));

    const struct lattice__nic_snapshot snapshot = {
        .readings = inventory->readings,
        .count = inventory->count,
        .now_ms = now_ms,
        .settled = source->settled,
    };
    TRY(lattice__nic_monitor_step(source->monitor, &snapshot, error));
    /* A device's ports appear a moment after it does. */
    if (lattice__nic_monitor_misses_a_port(source->monitor))
        source->inventory_due_ms = 0;
    if (lattice__nic_monitor_is_watching(source->monitor))
        return LATTICE_OK;
    return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "Name the ports to watch under \"roles\".",
                         inventory->count > 0 ? "each network port is for management, or is ignored"
                                              : "this machine has no network port");
}

static lattice_status restore_source(void *state, const char *bytes, size_t size,
                                     lattice_error *error)
{
    return lattice__nic_monitor_restore(((struct source *)state)->monitor, bytes, size, error);
}

static void save_source(const void *state, struct lattice__buffer *bytes)
{
    lattice__nic_monitor_save(((const struct source *)state)->monitor, bytes);
}

static void restate_source(void *state)
{
    struct source *source = state;
    const struct lattice__source_context *context = source->context;
    lattice__nic_monitor_restate(source->monitor);
    for (size_t i = 0; context->note && i < source->inventory.count; i++) {
        const struct lattice__nic_reading *reading = &source->inventory.readings[i];
        const struct lattice__nic_place *place = &reading->place;
        char port[sizeof(place->device) + 12], text[768];
        lattice__text_format(port, sizeof(port), "%s/%u", place->device, place->number);
        lattice__nic_describe(&source->settings, reading,
                              lattice__nic_monitor_get_role(source->monitor, place), text,
                              sizeof(text));
        context->note(place->rdma ? port : place->device, text, context->userdata);
    }
}

static void withdraw(const struct lattice__source_context *context)
{
    lattice__nic_withdraw_all(context->emit, context->userdata);
}

const struct lattice__source lattice__nic_source = {
    .name = "nic",
    .open = open_source,
    .restore = restore_source,
    .poll = poll_source,
    .save = save_source,
    .restate = restate_source,
    .close = close_source,
    .withdraw = withdraw,
};
