/* The health events that the leader has yet to commit: which are kept, and which go out when. It
 * does no I/O. doc/health-agent.md gives the rules. */
#ifndef LATTICE_SERVICE_AGENT_HEALTH_OUTBOX_H
#define LATTICE_SERVICE_AGENT_HEALTH_OUTBOX_H

#include "base/list.h"
#include "core/control/controller.h"
#include "core/message/health_event.h"
#include "lattice/v1/spool.pb-c.h"

enum {
    LATTICE__OUTBOX_FILE_VERSION = 1,
    LATTICE__SHELF_EVENTS = 512,
    LATTICE__SHELF_BYTES = 1 << 20,
    LATTICE__OUTBOX_WINDOW = 64, /* Uncommitted events, past which only a fatal one is sent. */
    LATTICE__REPEAT_GAP_MS = 250,
    LATTICE__MERGE_SPAN_MS = 60000,
};

/* Each kind has room of its own, so that none can displace another. */
enum lattice__shelf {
    LATTICE__SHELF_MINOR,
    LATTICE__SHELF_HEALTHY,
    LATTICE__SHELF_FATAL,
    LATTICE__SHELF_COUNT,
};

/* Set `series` and `sequence`, and zero the rest. */
struct lattice__event_outbox {
    uint64_t series;
    uint64_t sequence;      /* The last that was given out. */
    uint64_t sent_sequence; /* On this connection. */
    uint64_t added_count;   /* An event's ticket is this count once it has been added. */
    uint64_t dropped_count;
    bool is_connected; /* This connection has brought an acknowledgement. */
    bool is_unsaved;   /* For the caller to clear. */

    struct lattice__list letters;
    struct {
        size_t count, bytes;
    } shelves[LATTICE__SHELF_COUNT];
    struct lattice__recent_event {
        uint64_t key, check_key, due_ms;
        bool is_healthy;
    } recent[32];
    size_t recent_cursor;
};

void lattice__event_outbox_clear(struct lattice__event_outbox *outbox);

/* Copies the event. `now_ms` is monotonic. Fails with INVALID or NOMEM, or with LIMIT if it is
 * fatal or healthy and has to be offered again later. */
lattice_status lattice__event_outbox_add(struct lattice__event_outbox *outbox,
                                         const lattice_health_event *event, uint64_t now_ms,
                                         lattice_error *error);
/* Has the repeats that are held back be due now. */
void lattice__event_outbox_hurry(struct lattice__event_outbox *outbox);

/* LATTICE__NO_DEADLINE if nothing can be sent. */
uint64_t lattice__event_outbox_get_due_ms(const struct lattice__event_outbox *outbox);
/* Adds some that are due, lent until the next change, and takes them as sent, unless it sets
 * `arena->failed`. */
void lattice__event_outbox_take(struct lattice__event_outbox *outbox, uint64_t now_ms,
                                struct lattice__arena *arena, PB(HealingReport) *report);
void lattice__event_outbox_on_ack(struct lattice__event_outbox *outbox, const PB(HealthAck) *ack);
void lattice__event_outbox_on_disconnected(struct lattice__event_outbox *outbox);

/* The tickets up to which no event waits to be sent, and to be committed. */
uint64_t lattice__event_outbox_get_sent_ticket(const struct lattice__event_outbox *outbox);
uint64_t lattice__event_outbox_get_committed_ticket(const struct lattice__event_outbox *outbox);

/* A fatal event that is news to the leader, and that no later one ends; or NULL. */
const lattice_health_event *
lattice__event_outbox_find_fault(const struct lattice__event_outbox *outbox);

PB(StoredEvents) lattice__event_outbox_save(const struct lattice__event_outbox *outbox,
                                            struct lattice__arena *arena);
/* Into an empty one. Fails with NOMEM. */
lattice_status lattice__event_outbox_restore(struct lattice__event_outbox *outbox,
                                             const PB(StoredEvents) *stored, lattice_error *error);

#endif
