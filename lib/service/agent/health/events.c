/* Keeps the outbox on disk. Sending never waits for that. */
#include <inttypes.h>

#include "service/agent/health/care.h"
#include "system/os/clock.h"
#include "system/runtime/spool.h"

enum {
    /* Most events are committed within this, and so never compete with the leader for a disk. */
    WRITE_DELAY_MS = 50,
    RETRY_WRITE_MS = 2000,
};

lattice_status lattice__care_events_add(struct lattice__care *care,
                                        const lattice_health_event *event, lattice_error *error)
{
    struct lattice__agent *agent = care->agent;
    struct lattice__event_outbox *outbox = &care->events.outbox;
    lattice_health_event own = *event;
    own.node = agent->config.name;
    own.time_ms = own.time_ms ? own.time_ms : lattice__wall_ms();
    uint64_t dropped_count = outbox->dropped_count;
    TRY(lattice__event_outbox_add(outbox, &own, lattice__monotonic_ms(), error));
    /* Each time that the count passes a power of two. */
    if ((dropped_count ^ outbox->dropped_count) > dropped_count)
        lattice__log(care->log, LATTICE_LOG_WARNING,
                     "there are more health events than can be kept for the server: %" PRIu64
                     " warnings and repeats dropped so far",
                     outbox->dropped_count);
    if (own.flags & LATTICE_HEALTH_FATAL && !lattice__list_is_empty(&agent->roster.duties))
        lattice__task_defer(&agent->reconcile, &agent->service.loop);
    lattice__care_wake(care);
    return LATTICE_OK;
}

void lattice__care_events_raise(struct lattice__care *care, const lattice_health_event *event)
{
    lattice_error cause;
    if (lattice__care_events_add(care, event, &cause) != LATTICE_OK)
        lattice__log(care->log, LATTICE_LOG_ERROR, "an event of %s is lost: %s", event->check,
                     cause.message);
}

bool lattice__care_events_are_safe(const struct lattice__care *care, uint64_t ticket)
{
    return ticket <= care->events.stored_ticket ||
           ticket <= lattice__event_outbox_get_committed_ticket(&care->events.outbox);
}

static struct lattice__care *care_of(struct lattice__work *work)
{
    return CONTAINER_OF(work, struct lattice__care, events.write);
}

static lattice_status write_file(struct lattice__work *work, lattice_error *error)
{
    return lattice__care_store(care_of(work), "outbox", &care_of(work)->events.bytes, error);
}

static void on_written(struct lattice__work *work, const lattice_error *failure)
{
    struct lattice__care *care = care_of(work);
    struct lattice__care_events *events = &care->events;
    lattice__buffer_clear(&events->bytes);
    events->is_writing = false;
    events->outbox.is_unsaved |= failure != NULL;
    if (failure && failure->status == LATTICE_ERR_CANCELLED)
        return;
    if (failure && !events->failure.status)
        lattice__log(care->log, LATTICE_LOG_WARNING,
                     "health events are still sent, but a restart would lose those that wait: %s",
                     failure->message);
    events->failure = failure ? *failure : (lattice_error){ 0 };
    events->write_ms = failure ? lattice__monotonic_ms() + RETRY_WRITE_MS : 0;
    if (!failure) {
        events->stored_ticket = events->writing_ticket;
        events->has_file = true;
    }
    lattice__care_wake(care);
}

static void prepare_write(struct lattice__care_events *events)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(StoredEvents) stored = lattice__event_outbox_save(&events->outbox, &arena);
    if (arena.failed)
        events->bytes.failed = true;
    else
        lattice__message_pack(&stored, &events->bytes);
    events->write = (struct lattice__work){ write_file, on_written };
    events->writing_ticket = events->outbox.added_count;
    events->outbox.is_unsaved = false;
    events->is_writing = true;
}

static bool needs_write(const struct lattice__care_events *events)
{
    return events->outbox.is_unsaved && (events->has_file || events->failure.status ||
                                         !lattice__list_is_empty(&events->outbox.letters));
}

void lattice__care_events_step(struct lattice__care *care)
{
    struct lattice__care_events *events = &care->events;
    if (events->is_writing)
        return;
    if (!needs_write(events)) {
        events->write_ms = 0;
        return;
    }
    if (!events->write_ms)
        events->write_ms = care->now_ms + WRITE_DELAY_MS;
    bool is_awaited = !lattice__list_is_empty(&care->connector.calls) && !events->failure.status &&
                      events->stored_ticket < events->outbox.added_count;
    if (!is_awaited && !lattice__care_has_come(care, events->write_ms))
        return;
    prepare_write(events);
    lattice_error cause;
    if (lattice__care_delegate(care, &events->disk, &events->write, &cause) != LATTICE_OK)
        on_written(&events->write, &cause);
}

/* Neither this nor the first number needs a write, so a full disk keeps no event from the leader.
 */
static uint64_t series_of(const char *spool_id)
{
    uint64_t series = 0;
    for (; *spool_id; spool_id++)
        series = series * 1000003 + (unsigned char)*spool_id;
    return series >> 11 | 1;
}

lattice_status lattice__care_events_open(struct lattice__care *care, lattice_error *error)
{
    struct lattice__care_events *events = &care->events;
    events->outbox.series = series_of(care->agent->spool_id);
    events->outbox.sequence = lattice__wall_ms() * 1000;
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(StoredEvents) *stored;
    lattice_error cause;
    lattice_status status =
        lattice__spool_load(care->directory, "outbox", PB_TYPE(stored_events),
                            LATTICE__OUTBOX_FILE_VERSION, &arena, &stored, &cause);
    if (status == LATTICE_OK)
        status = lattice__event_outbox_restore(&events->outbox, stored, &cause);
    if (status == LATTICE_ERR_UNSUPPORTED || status == LATTICE_ERR_NOMEM) {
        events->outbox.is_unsaved = false;
        return lattice__error_copy(error, &cause);
    }
    if (status != LATTICE_OK && status != LATTICE_ERR_NOT_FOUND)
        lattice__log(care->log, LATTICE_LOG_WARNING, "earlier health events may be lost: %s",
                     cause.message);
    events->has_file = status != LATTICE_ERR_NOT_FOUND;
    events->stored_ticket = events->outbox.added_count;
    return LATTICE_OK;
}

void lattice__care_events_close(struct lattice__care *care)
{
    struct lattice__care_events *events = &care->events;
    lattice__worker_free(MOVE(events->disk));
    if (!needs_write(events))
        return;
    prepare_write(events);
    lattice_error cause;
    on_written(&events->write, write_file(&events->write, &cause) == LATTICE_OK ? NULL : &cause);
}
