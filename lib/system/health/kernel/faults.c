#include "system/health/kernel/faults.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "core/health/event.h"
#include "core/kernel_log/kernel_log.h"

enum {
    FLOOD_PERIOD_MS = 1000,
    /* One bad kernel of a job raises an Xid 13 on every SM. Past this many parts of one device, its
     * faults with one code are counted together. */
    MOST_PARTS = 8,
};

static void emit(const struct lattice__logged_faults *faults, const lattice_health_event *event)
{
    faults->context->emit(event, faults->context->userdata);
}

static void send_repeats(const struct lattice__logged_faults *faults,
                         struct lattice__logged_fault *fault)
{
    if (fault->unsent_count == 0)
        return;
    lattice_health_event repeats = fault->event;
    repeats.count = fault->unsent_count;
    emit(faults, &repeats);
    fault->unsent_count = 0;
    fault->due_ms = faults->now_ms + FLOOD_PERIOD_MS;
    fault->flood_until_ms = fault->due_ms + FLOOD_PERIOD_MS;
}

static void drop(struct lattice__logged_faults *faults, size_t index)
{
    send_repeats(faults, &faults->items[index]);
    lattice__arena_clear(&faults->items[index].arena);
    faults->count--;
    memmove(&faults->items[index], &faults->items[index + 1],
            (faults->count - index) * sizeof(*faults->items));
}

static const char *entity(const lattice_health_event *event, const char *type)
{
    const char *value = lattice__health_pair_find(event->entities, event->entity_count, type);
    return value ? value : "";
}

static bool shares(const lattice_health_event *a, const lattice_health_event *b, const char *type)
{
    return strcmp(entity(a, type), entity(b, type)) == 0;
}

static bool is_on_same_device(const lattice_health_event *a, const lattice_health_event *b)
{
    return strcmp(a->check, b->check) == 0 && shares(a, b,
                                                     *entity(a, "PCI")   ? "PCI"
                                                     : *entity(a, "NIC") ? "NIC"
                                                                         : "GPU_UUID");
}

/* Whether they differ only in the part of the device. */
static bool is_akin(const lattice_health_event *a, const lattice_health_event *b)
{
    return a->action == b->action && a->code_count == b->code_count &&
           (a->code_count == 0 || strcmp(a->codes[0], b->codes[0]) == 0) && is_on_same_device(a, b);
}

static struct lattice__logged_fault *keep(struct lattice__logged_faults *faults,
                                          const lattice_health_event *event, lattice_error *error)
{
    struct lattice__logged_fault fault = { 0 };
    if (lattice__health_event_copy(&fault.arena, event, &fault.event, error) != LATTICE_OK) {
        lattice__arena_clear(&fault.arena);
        return NULL;
    }
    if (faults->count == LATTICE__MOST_LOGGED_FAULTS) {
        size_t oldest = 0;
        while (oldest < faults->count && faults->items[oldest].event.flags & LATTICE_HEALTH_FATAL)
            oldest++;
        drop(faults, oldest % faults->count);
    }
    faults->items[faults->count] = fault;
    return &faults->items[faults->count++];
}

static struct lattice__logged_fault *find(struct lattice__logged_faults *faults,
                                          const lattice_health_event *event)
{
    struct lattice__logged_fault *akin = NULL;
    size_t flooding_count = 0;
    for (struct lattice__logged_fault *each = faults->items; each < faults->items + faults->count;
         each++) {
        if (!is_akin(event, &each->event))
            continue;
        if (lattice__health_event_repeats(event, &each->event))
            return each;
        if (faults->now_ms < each->flood_until_ms && ++flooding_count == MOST_PARTS)
            akin = each;
    }
    return akin;
}

void lattice__logged_faults_begin_poll(struct lattice__logged_faults *faults, uint64_t now_ms)
{
    faults->now_ms = now_ms;
    for (size_t i = 0; i < faults->count; i++)
        faults->items[i].is_fresh = false;
}

void lattice__logged_faults_add(struct lattice__logged_faults *faults,
                                const lattice_health_event *event)
{
    if (event->flags & LATTICE_HEALTH_HEALTHY) {
        /* Their repeats go first, or they would open the fault again. */
        for (size_t i = faults->count; i-- > 0;) {
            if (is_on_same_device(event, &faults->items[i].event))
                drop(faults, i);
        }
        emit(faults, event);
        return;
    }
    struct lattice__logged_fault *fault = find(faults, event);
    bool is_flood = fault && (fault->unsent_count || faults->now_ms < fault->flood_until_ms);
    if (!is_flood)
        emit(faults, event);
    if (fault) {
        fault->event.count += event->count;
        fault->event.time_ms = event->time_ms;
    } else if (!(fault = keep(faults, event, NULL))) {
        return;
    }
    fault->is_fresh = true;
    if (is_flood)
        fault->unsent_count += event->count;
    else
        fault->flood_until_ms = faults->now_ms + FLOOD_PERIOD_MS;
}

void lattice__logged_faults_end_poll(struct lattice__logged_faults *faults)
{
    for (size_t i = 0; i < faults->count; i++) {
        if (faults->now_ms >= faults->items[i].due_ms)
            send_repeats(faults, &faults->items[i]);
    }
}

void lattice__logged_faults_keep_fresh(struct lattice__logged_faults *faults)
{
    for (size_t i = faults->count; i-- > 0;) {
        if (!faults->items[i].is_fresh)
            drop(faults, i);
    }
}

void lattice__logged_faults_restate(const struct lattice__logged_faults *faults, bool only_fresh)
{
    for (size_t i = 0; i < faults->count; i++) {
        if (!only_fresh || faults->items[i].is_fresh)
            emit(faults, &faults->items[i].event);
    }
}

/* An event's text has no control character, so tabs can part it. */
void lattice__logged_faults_save(const struct lattice__logged_faults *faults,
                                 struct lattice__buffer *text)
{
    for (size_t i = 0; i < faults->count; i++) {
        const lattice_health_event *event = &faults->items[i].event;
        if (!(event->flags & LATTICE_HEALTH_FATAL))
            continue;
        lattice__buffer_format(text, "fault\t%" PRIu32 "\t%" PRIu64 "\t%" PRIu64 "\t%s\t%s\t%s\t%s",
                               event->action, event->count, event->time_ms, event->component,
                               event->check, event->code_count ? event->codes[0] : "",
                               event->message);
        for (size_t j = 0; j < event->entity_count; j++)
            lattice__buffer_format(text, "\t%s\t%s", event->entities[j].key,
                                   event->entities[j].value);
        lattice__buffer_append_text(text, "\n");
    }
}

static lattice_status restore_fault(struct lattice__logged_faults *faults, char *line,
                                    lattice_error *error)
{
    enum {
        TAG,
        ACTION,
        COUNT,
        TIME,
        COMPONENT,
        CHECK,
        CODE,
        MESSAGE,
        FIXED_FIELDS
    };
    const char *fields[FIXED_FIELDS];
    for (size_t i = 0; i < FIXED_FIELDS; i++)
        fields[i] = strsep(&line, "\t");
    lattice_health_pair entities[LATTICE__MOST_EVENT_ITEMS];
    lattice_health_event event = {
        .size = sizeof(event),
        .agent = LATTICE__KERNEL_AGENT,
        .component = fields[COMPONENT],
        .check = fields[CHECK],
        .message = fields[MESSAGE],
        .codes = &fields[CODE],
        .code_count = 1,
        .entities = entities,
        .flags = LATTICE_HEALTH_FATAL,
    };
    for (; line && event.entity_count < ARRAY_LENGTH(entities); event.entity_count++) {
        entities[event.entity_count].key = strsep(&line, "\t");
        entities[event.entity_count].value = strsep(&line, "\t");
    }
    uint64_t action;
    if (!event.message || !lattice__text_to_number(fields[ACTION], &action) ||
        !lattice__text_to_number(fields[COUNT], &event.count) ||
        !lattice__text_to_number(fields[TIME], &event.time_ms))
        return lattice__fail(error, LATTICE_ERR_CORRUPT, "", "a saved fault is damaged");
    event.action = (uint32_t)action;
    lattice_error cause;
    return keep(faults, &event, &cause) ? LATTICE_OK : lattice__error_copy(error, &cause);
}

lattice_status lattice__logged_faults_restore(struct lattice__logged_faults *faults, char **text,
                                              lattice_error *error)
{
    while (*text && lattice__text_starts_with(*text, "fault\t"))
        TRY(restore_fault(faults, strsep(text, "\n"), error));
    return LATTICE_OK;
}

void lattice__logged_faults_clear(struct lattice__logged_faults *faults)
{
    while (faults->count)
        lattice__arena_clear(&faults->items[--faults->count].arena);
}
