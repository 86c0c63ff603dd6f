#include "fixture.h"

#include <stdio.h>

static const struct lattice__source *opened;
static struct lattice__arena arena;
static const struct lattice__value *section;
static struct lattice__buffer events;
void *state;
char last_message[512];
uint32_t last_flags;

static void hear(const lattice_health_event *event, void *userdata)
{
    (void)userdata;
    lattice__buffer_format(&events, "%s%s %s %.5s", events.size ? "; " : "",
                           event->flags & LATTICE_HEALTH_HEALTHY ? "healthy"
                           : event->flags & LATTICE_HEALTH_FATAL ? "fatal"
                                                                 : "warning",
                           event->check, event->entities->value);
    for (size_t i = 0; i < event->code_count; i++)
        lattice__buffer_format(&events, "%s%s", i ? "+" : " ", event->codes[i]);
    if (event->action)
        lattice__buffer_format(&events, " %s", lattice_health_action_name(event->action));
    snprintf(last_message, sizeof(last_message), "%s", event->message);
    last_flags = event->flags;
}

struct lattice__source_context context = {
    .root = "",
    .node = "node1",
    .gpu_uuids = (const char *[]){ NULL },
    .finds_gpus = true,
    .cancel_fd = -1,
    .emit = hear,
};

void close_source(void)
{
    if (state)
        opened->close(MOVE(state));
    lattice__arena_clear(&arena);
    lattice__buffer_clear(&events);
}

lattice_status open_source(const struct lattice__source *source, const char *settings)
{
    const char *name = NULL;
    close_source();
    opened = source;
    section = NULL;
    if (*settings)
        assert_ok(lattice__document_read(&arena, settings, strlen(settings), "monitors.yaml",
                                         &section, &last_error));
    if (source->name_part)
        TRY(source->name_part(&context, section, &name, &last_error));
    return source->open(&context, section, &state, &(uint64_t){ 0 }, &last_error);
}

void restart_source(void)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer bytes = { 0 };
    opened->save(state, &bytes);
    opened->close(MOVE(state));
    assert_ok(opened->open(&context, section, &state, &(uint64_t){ 0 }, &last_error));
    assert_ok(opened->restore(state, bytes.data, bytes.size, &last_error));
}

const char *heard(void)
{
    static char text[2048];
    snprintf(text, sizeof(text), "%s", events.size ? events.data : "");
    lattice__buffer_clear(&events);
    return text;
}

const char *polled_at(uint64_t ms)
{
    assert_ok(opened->poll(state, ms, &last_error));
    return heard();
}
