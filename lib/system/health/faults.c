#include "system/health/faults.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "core/health/event.h"

struct fault {
    struct lattice__list link;
    struct lattice__arena arena;
    lattice_health_event event;
    bool is_present;
};

static void free_fault(struct fault *fault)
{
    lattice__list_remove(&fault->link);
    lattice__arena_clear(&fault->arena);
    lattice_free(fault);
}
DEFINE_OWNED(struct fault, free_fault)

static lattice_status new_fault(lattice_health_event event, struct fault **out,
                                lattice_error *error)
{
    OWNED(free_fault) struct fault *fault = lattice__calloc(1, sizeof(*fault));
    if (!fault)
        return lattice__fail_nomem(error);
    event.size = sizeof(event);
    TRY(lattice__health_event_copy(&fault->arena, &event, &fault->event, error));
    *out = MOVE(fault);
    return LATTICE_OK;
}

static void emit(const struct lattice__faults *faults, const lattice_health_event *event)
{
    faults->context->emit(event, faults->context->userdata);
}

static void emit_end(const struct lattice__faults *faults, const lattice_health_event *event)
{
    emit(faults, &(lattice_health_event){ .size = sizeof(*event),
                                          .agent = event->agent,
                                          .component = event->component,
                                          .check = event->check,
                                          .message = "the fault has ended",
                                          .entities = event->entities,
                                          .entity_count = 1,
                                          .flags = LATTICE_HEALTH_HEALTHY });
}

static bool repeats(lattice_health_event old, lattice_health_event event)
{
    old.entity_count = event.entity_count = 1;
    return lattice__health_event_repeats(&old, &event);
}

lattice_status lattice__faults_raise(struct lattice__faults *faults,
                                     const lattice_health_event *event, lattice_error *error)
{
    struct fault *fault;
    bool is_news = true;
    TRY(new_fault(*event, &fault, error));
    event = &fault->event;
    LIST_FOR_EACH (old, &faults->open, struct fault, link) {
        if (strcmp(old->event.check, event->check) != 0 ||
            strcmp(old->event.entities->value, event->entities->value) != 0)
            continue;
        is_news = !repeats(old->event, *event);
        /* A milder event would leave the fatal one standing. */
        if (old->event.flags & ~event->flags & LATTICE_HEALTH_FATAL)
            emit_end(faults, &old->event);
        free_fault(old);
    }
    fault->is_present = true;
    lattice__list_append(&faults->open, &fault->link);
    if (is_news)
        emit(faults, event);
    return LATTICE_OK;
}

/* An event's text is cut and cleaned. */
static bool is_about(const struct fault *fault, const char *entity)
{
    char clean[LATTICE__LONGEST_EVENT_NAME + 1];
    lattice__text_format(clean, sizeof(clean), "%s", entity);
    return strcmp(fault->event.entities->value, clean) == 0;
}

void lattice__faults_keep(struct lattice__faults *faults, const char *entity)
{
    LIST_FOR_EACH (fault, &faults->open, struct fault, link)
        fault->is_present |= is_about(fault, entity);
}

void lattice__faults_sweep(struct lattice__faults *faults)
{
    LIST_FOR_EACH (fault, &faults->open, struct fault, link) {
        if (fault->is_present) {
            fault->is_present = false;
            continue;
        }
        emit_end(faults, &fault->event);
        free_fault(fault);
    }
}

const lattice_health_event *lattice__faults_find(const struct lattice__faults *faults,
                                                 const char *entity, const char *code)
{
    LIST_FOR_EACH (fault, &faults->open, struct fault, link) {
        for (size_t i = 0; i < fault->event.code_count; i++) {
            if (strcmp(fault->event.codes[i], code) == 0 && is_about(fault, entity))
                return &fault->event;
        }
    }
    return NULL;
}

void lattice__faults_restate(const struct lattice__faults *faults)
{
    LIST_FOR_EACH (fault, &faults->open, struct fault, link)
        emit(faults, &fault->event);
}

#define FAULT_LAYOUT "{s:s s:s s:s s:s s:s s:s s:s s:i s:i s:o}"

static json_t *pack(const lattice_health_event *event)
{
    json_t *codes = json_array();
    for (size_t i = 0; i < event->code_count; i++) {
        if (json_array_append_new(codes, json_string(event->codes[i])) != 0)
            json_decref(MOVE(codes));
    }
    return json_pack(FAULT_LAYOUT, "agent", event->agent, "component", event->component, "check",
                     event->check, "type", event->entities->key, "entity", event->entities->value,
                     "message", event->message, "custom_action", event->custom_action, "action",
                     (int)event->action, "flags", (int)event->flags, "codes", codes);
}

void lattice__faults_save(const struct lattice__faults *faults, json_t *more,
                          struct lattice__buffer *bytes)
{
    json_t *list = json_array();
    LIST_FOR_EACH (fault, &faults->open, struct fault, link)
        bytes->failed |= json_array_append_new(list, pack(&fault->event)) != 0;
    json_t *saved = json_pack("{s:o s:o*}", "faults", list, "more", more);
    size_t size = saved ? json_dumpb(saved, NULL, 0, JSON_COMPACT) : 0;
    char *room = size ? lattice__buffer_extend(bytes, size) : NULL;
    bytes->failed |= !room || json_dumpb(saved, room, size, JSON_COMPACT) != size;
    json_decref(saved);
}

static lattice_status fail_damaged(lattice_error *error)
{
    return lattice__fail(error, LATTICE_ERR_CORRUPT, "", "its list of faults is damaged");
}

static lattice_status unpack(struct lattice__faults *faults, json_t *item, lattice_error *error)
{
    const char *codes[LATTICE__MOST_EVENT_ITEMS];
    lattice_health_pair entity;
    lattice_health_event event = { .codes = codes, .entities = &entity, .entity_count = 1 };
    json_t *list;
    struct fault *fault;
    if (json_unpack(item, FAULT_LAYOUT, "agent", &event.agent, "component", &event.component,
                    "check", &event.check, "type", &entity.key, "entity", &entity.value, "message",
                    &event.message, "custom_action", &event.custom_action, "action",
                    (int *)&event.action, "flags", (int *)&event.flags, "codes", &list) != 0)
        return fail_damaged(error);
    event.code_count = LESSER(json_array_size(list), ARRAY_LENGTH(codes));
    for (size_t i = 0; i < event.code_count; i++)
        codes[i] = json_string_value(json_array_get(list, i));
    TRY(new_fault(event, &fault, error));
    lattice__list_append(&faults->open, &fault->link);
    return LATTICE_OK;
}

lattice_status lattice__faults_restore(struct lattice__faults *faults, const char *bytes,
                                       size_t size, json_t **more, lattice_error *error)
{
    json_t *saved = json_loadb(bytes, size, 0, NULL), *list = json_object_get(saved, "faults");
    lattice_status status = json_is_array(list) ? LATTICE_OK : fail_damaged(error);
    for (size_t i = 0; status == LATTICE_OK && i < json_array_size(list); i++)
        status = unpack(faults, json_array_get(list, i), error);
    if (status == LATTICE_OK && more)
        *more = json_incref(json_object_get(saved, "more"));
    json_decref(saved);
    return status;
}

void lattice__faults_forget(struct lattice__faults *faults)
{
    LIST_FOR_EACH (fault, &faults->open, struct fault, link)
        free_fault(fault);
}

void lattice__source_note(const struct lattice__source_context *context, const char *key,
                          const char *format, ...)
{
    char value[256];
    va_list arguments;
    va_start(arguments, format);
    lattice__text_vformat(value, sizeof(value), format, arguments);
    va_end(arguments);
    if (context->note)
        context->note(key, value, context->userdata);
}
