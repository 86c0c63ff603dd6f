#include "service/agent/health/outbox.h"

#include <string.h>

#include "base/error.h"
#include "base/memory.h"

enum {
    REPORT_EVENTS = 64,
    REPORT_BYTES = 128 << 10,
    /* A new fatal event is sent before it is stored, so a crash can lose numbers that were used. */
    RESTART_GAP = 1 << 20,
};

struct letter {
    struct lattice__list link;
    uint64_t sequence, ticket, added_ms, due_ms;
    uint64_t key, check_key;
    enum lattice__shelf shelf;
    bool is_sealed;     /* The leader may have it, so it must not change. These come first. */
    bool is_repeat;     /* Of a recent one. */
    bool is_superseded; /* A later one says the same. */
    struct lattice__arena arena;
    lattice_health_event event;
};

#define FOR_EACH_LETTER(letter_, outbox) \
    LIST_FOR_EACH (letter_, &(outbox)->letters, struct letter, link)

static void free_letter(struct letter *letter)
{
    lattice__arena_clear(&letter->arena);
    lattice_free(letter);
}

DEFINE_OWNED(struct letter, free_letter)

static bool is_healthy(const struct letter *letter)
{
    return letter->event.flags & LATTICE_HEALTH_HEALTHY;
}

static uint64_t mix(uint64_t hash, const char *text)
{
    do
        hash = (hash ^ (unsigned char)*text) * UINT64_C(0x100000001b3);
    while (*text++);
    return hash;
}

static void classify(struct letter *letter)
{
    const lattice_health_event *event = &letter->event;
    letter->check_key = mix(mix(UINT64_C(0xcbf29ce484222325), event->agent), event->check);
    letter->key = letter->check_key + (event->flags << 16 | event->action << 8 | event->strategy);
    for (size_t i = 0; i < event->code_count; i++)
        letter->key = mix(letter->key, event->codes[i]);
    for (size_t i = 0; i < event->entity_count; i++)
        letter->key = mix(mix(letter->key, event->entities[i].key), event->entities[i].value);

    if (event->strategy != LATTICE_STRATEGY_EXECUTE_REMEDIATION)
        letter->shelf = LATTICE__SHELF_MINOR;
    else if (is_healthy(letter))
        letter->shelf = LATTICE__SHELF_HEALTHY;
    else if (event->flags & (LATTICE_HEALTH_FATAL | LATTICE_HEALTH_FORCE_HOLD))
        letter->shelf = LATTICE__SHELF_FATAL;
}

static void put_after(struct lattice__event_outbox *outbox, struct lattice__list *place,
                      struct letter *letter)
{
    lattice__list_append(place ? place->next : &outbox->letters, &letter->link);
    outbox->shelves[letter->shelf].count++;
    outbox->shelves[letter->shelf].bytes += letter->arena.used_bytes;
    outbox->is_unsaved = true;
}

static void discard(struct lattice__event_outbox *outbox, struct letter *letter)
{
    lattice__list_remove(&letter->link);
    outbox->shelves[letter->shelf].count--;
    outbox->shelves[letter->shelf].bytes -= letter->arena.used_bytes;
    outbox->is_unsaved = true;
    free_letter(letter);
}

void lattice__event_outbox_clear(struct lattice__event_outbox *outbox)
{
    FOR_EACH_LETTER (letter, outbox)
        discard(outbox, letter);
}

/* The last that `letter` repeats. `*is_parted` says whether their check has changed its mind since.
 */
static struct letter *find_twin(const struct lattice__event_outbox *outbox,
                                const struct letter *letter, bool *is_parted)
{
    *is_parted = false;
    const struct lattice__list *head = &outbox->letters;
    for (struct lattice__list *at = head->previous; at && at != head; at = at->previous) {
        struct letter *each = CONTAINER_OF(at, struct letter, link);
        if (each->key == letter->key && lattice__health_event_repeats(&each->event, &letter->event))
            return each;
        *is_parted |=
            each->check_key == letter->check_key && is_healthy(each) != is_healthy(letter);
    }
    return NULL;
}

static uint64_t sum(uint64_t a, uint64_t b)
{
    return a + LESSER(b, UINT64_MAX - a);
}

/* The newer text takes the older one's place. */
static void merge(struct lattice__event_outbox *outbox, struct letter *twin, struct letter *letter)
{
    letter->event.count = sum(letter->event.count, twin->event.count);
    letter->sequence = twin->sequence;
    letter->ticket = twin->ticket;
    letter->added_ms = twin->added_ms;
    letter->due_ms = twin->due_ms;
    letter->is_repeat = twin->is_repeat;
    put_after(outbox, &twin->link, letter);
    discard(outbox, twin);
}

static bool fits(const struct lattice__event_outbox *outbox, enum lattice__shelf shelf,
                 size_t count, size_t bytes)
{
    return outbox->shelves[shelf].count + count <= LATTICE__SHELF_EVENTS &&
           outbox->shelves[shelf].bytes + bytes <= LATTICE__SHELF_BYTES;
}

static size_t growth(const struct letter *from, const struct letter *to)
{
    return to->arena.used_bytes - LESSER(to->arena.used_bytes, from->arena.used_bytes);
}

/* Those that are on their way stay, which bounds what a stalled connection holds. */
static bool make_room(struct lattice__event_outbox *outbox, const struct letter *letter,
                      struct letter *twin)
{
    FOR_EACH_LETTER (each, outbox) {
        if (fits(outbox, letter->shelf, 1, letter->arena.used_bytes))
            break;
        bool is_spare = each->shelf == LATTICE__SHELF_MINOR || each->is_superseded ||
                        (each == twin && fits(outbox, letter->shelf, 0, growth(twin, letter)));
        if (!is_spare || each->shelf != letter->shelf || each->sequence <= outbox->sent_sequence)
            continue;
        twin = each == twin ? NULL : twin;
        outbox->dropped_count++;
        discard(outbox, each);
    }
    bool has_room = fits(outbox, letter->shelf, 1, letter->arena.used_bytes);
    if (twin && has_room)
        twin->is_superseded = true;
    return has_room;
}

/* News is due at once. Its repeats wait a little, for more of their kind. */
static void pace(struct lattice__event_outbox *outbox, struct letter *letter, uint64_t now_ms)
{
    struct lattice__recent_event *known = NULL;
    for (size_t i = 0; i < ARRAY_LENGTH(outbox->recent); i++) {
        struct lattice__recent_event *each = &outbox->recent[i];
        if (each->key == letter->key)
            known = each;
        else if (each->check_key == letter->check_key && each->is_healthy != is_healthy(letter))
            *each = (struct lattice__recent_event){ 0 };
    }
    letter->due_ms = now_ms;
    letter->is_repeat = known != NULL;
    if (known)
        letter->due_ms = GREATER(now_ms, LESSER(known->due_ms, now_ms) + LATTICE__REPEAT_GAP_MS);
    else
        known = &outbox->recent[outbox->recent_cursor++ % ARRAY_LENGTH(outbox->recent)];
    *known = (struct lattice__recent_event){ letter->key, letter->check_key, letter->due_ms,
                                             is_healthy(letter) };
}

lattice_status lattice__event_outbox_add(struct lattice__event_outbox *outbox,
                                         const lattice_health_event *event, uint64_t now_ms,
                                         lattice_error *error)
{
    OWNED(free_letter) struct letter *letter = lattice__calloc(1, sizeof(*letter));
    if (!letter)
        return lattice__fail_nomem(error);
    TRY(lattice__health_event_copy(&letter->arena, event, &letter->event, error));
    classify(letter);
    bool is_parted;
    struct letter *twin = find_twin(outbox, letter, &is_parted);
    if (twin && !is_parted && !twin->is_sealed &&
        now_ms - twin->added_ms < LATTICE__MERGE_SPAN_MS &&
        fits(outbox, letter->shelf, 0, growth(twin, letter))) {
        outbox->added_count++;
        merge(outbox, twin, MOVE(letter));
        return LATTICE_OK;
    }

    if (!make_room(outbox, letter, twin)) {
        if (letter->shelf != LATTICE__SHELF_MINOR)
            return lattice__fail(error, LATTICE_ERR_LIMIT, "Send it again once a server is back.",
                                 "the node holds all the %s events that it has room for",
                                 is_healthy(letter) ? "healthy" : "fatal");
        outbox->dropped_count++;
        return LATTICE_OK;
    }
    letter->sequence = ++outbox->sequence;
    letter->ticket = ++outbox->added_count;
    letter->added_ms = now_ms;
    pace(outbox, letter, now_ms);
    put_after(outbox, NULL, MOVE(letter));
    return LATTICE_OK;
}

void lattice__event_outbox_hurry(struct lattice__event_outbox *outbox)
{
    FOR_EACH_LETTER (letter, outbox)
        letter->due_ms = 0;
}

/* A fatal event takes all before it along, whatever the window. */
static bool may_go(const struct lattice__event_outbox *outbox, const struct letter *letter,
                   size_t place)
{
    return outbox->is_connected && letter->sequence > outbox->sent_sequence &&
           (place < LATTICE__OUTBOX_WINDOW || letter->shelf == LATTICE__SHELF_FATAL);
}

uint64_t lattice__event_outbox_get_due_ms(const struct lattice__event_outbox *outbox)
{
    uint64_t due_ms = LATTICE__NO_DEADLINE;
    size_t place = 0;
    FOR_EACH_LETTER (letter, outbox) {
        if (may_go(outbox, letter, place++))
            due_ms = LESSER(due_ms, letter->due_ms);
    }
    return due_ms;
}

static PB(NumberedEvent) *describe(const struct letter *letter, struct lattice__arena *arena)
{
    PB(NumberedEvent) *numbered = lattice__message_new(arena, PB_TYPE(numbered_event));
    if (numbered) {
        numbered->sequence = letter->sequence;
        numbered->event = lattice__health_event_to_message(arena, &letter->event);
    }
    return numbered;
}

void lattice__event_outbox_take(struct lattice__event_outbox *outbox, uint64_t now_ms,
                                struct lattice__arena *arena, PB(HealingReport) *report)
{
    uint64_t last = 0;
    size_t place = 0, bytes = 0;
    FOR_EACH_LETTER (letter, outbox) {
        if (may_go(outbox, letter, place++) && letter->due_ms <= now_ms)
            last = letter->sequence;
    }
    if (!last)
        return;
    report->events = lattice__arena_calloc(arena, REPORT_EVENTS, sizeof(void *));
    FOR_EACH_LETTER (letter, outbox) {
        if (letter->sequence > last || report->n_events == REPORT_EVENTS || bytes >= REPORT_BYTES ||
            arena->failed)
            break;
        if (letter->sequence <= outbox->sent_sequence)
            continue;
        report->events[report->n_events++] = describe(letter, arena);
        bytes += letter->arena.used_bytes;
        letter->is_sealed = true;
    }
    if (!arena->failed)
        outbox->sent_sequence = report->events[report->n_events - 1]->sequence;
}

void lattice__event_outbox_on_ack(struct lattice__event_outbox *outbox, const PB(HealthAck) *ack)
{
    outbox->is_connected = true;
    if (ack->series != outbox->series)
        return;
    /* An earlier agent may have used the numbers of events that have never left this one. */
    bool renumbers = false;
    outbox->sequence = GREATER(outbox->sequence, ack->sequence);
    FOR_EACH_LETTER (letter, outbox) {
        if (letter->sequence <= ack->sequence && letter->is_sealed) {
            discard(outbox, letter);
        } else if (letter->sequence <= ack->sequence || renumbers) {
            letter->sequence = ++outbox->sequence;
            outbox->is_unsaved = renumbers = true;
        }
    }
}

void lattice__event_outbox_on_disconnected(struct lattice__event_outbox *outbox)
{
    outbox->is_connected = false;
    outbox->sent_sequence = 0;
}

static uint64_t ticket_before(const struct lattice__event_outbox *outbox, uint64_t sequence)
{
    FOR_EACH_LETTER (letter, outbox) {
        if (letter->sequence > sequence)
            return letter->ticket - 1;
    }
    return outbox->added_count;
}

uint64_t lattice__event_outbox_get_sent_ticket(const struct lattice__event_outbox *outbox)
{
    return ticket_before(outbox, outbox->sent_sequence);
}

uint64_t lattice__event_outbox_get_committed_ticket(const struct lattice__event_outbox *outbox)
{
    return ticket_before(outbox, 0);
}

static bool ends(const struct letter *later, const struct letter *fault)
{
    const lattice_health_event *event = &later->event;
    if (later->shelf != LATTICE__SHELF_HEALTHY || later->check_key != fault->check_key)
        return false;
    for (size_t i = 0; i < event->entity_count; i++) {
        const char *value = lattice__health_pair_find(
            fault->event.entities, fault->event.entity_count, event->entities[i].key);
        if (!value || strcmp(value, event->entities[i].value) != 0)
            return false;
    }
    return true;
}

const lattice_health_event *
lattice__event_outbox_find_fault(const struct lattice__event_outbox *outbox)
{
    FOR_EACH_LETTER (letter, outbox) {
        if (letter->shelf != LATTICE__SHELF_FATAL || letter->is_repeat ||
            letter->event.flags & LATTICE_HEALTH_SKIP_HOLD)
            continue;
        const struct letter *later = letter;
        while (later && !ends(later, letter))
            later = LIST_NEXT(&outbox->letters, later, struct letter, link);
        if (!later)
            return &letter->event;
    }
    return NULL;
}

PB(StoredEvents) lattice__event_outbox_save(const struct lattice__event_outbox *outbox,
                                            struct lattice__arena *arena)
{
    PB(StoredEvents) stored = PB_INIT(STORED_EVENTS);
    stored.version = LATTICE__OUTBOX_FILE_VERSION;
    stored.series = outbox->series;
    stored.sequence = outbox->sequence;
    size_t count = 0;
    for (size_t i = 0; i < LATTICE__SHELF_COUNT; i++)
        count += outbox->shelves[i].count;
    stored.events = lattice__arena_calloc(arena, count, sizeof(void *));
    FOR_EACH_LETTER (letter, outbox) {
        if (!arena->failed)
            stored.events[stored.n_events++] = describe(letter, arena);
    }
    return stored;
}

static lattice_status restore_letter(struct lattice__event_outbox *outbox,
                                     const PB(NumberedEvent) *stored, lattice_error *error)
{
    OWNED(free_letter) struct letter *letter = lattice__calloc(1, sizeof(*letter));
    if (!letter)
        return lattice__fail_nomem(error);
    TRY(lattice__health_event_from_message(&letter->arena, stored->event, &letter->event, error));
    classify(letter);
    bool is_parted;
    struct letter *twin = find_twin(outbox, letter, &is_parted);
    if (twin)
        twin->is_superseded = true;
    letter->sequence = stored->sequence;
    letter->ticket = ++outbox->added_count;
    letter->is_sealed = true;
    put_after(outbox, NULL, MOVE(letter));
    return LATTICE_OK;
}

lattice_status lattice__event_outbox_restore(struct lattice__event_outbox *outbox,
                                             const PB(StoredEvents) *stored, lattice_error *error)
{
    uint64_t last = 0;
    for (size_t i = 0; i < stored->n_events; i++) {
        const PB(NumberedEvent) *each = stored->events[i];
        lattice_status status = each->event && each->sequence > last
                                    ? restore_letter(outbox, each, error)
                                    : LATTICE_ERR_INVALID;
        if (status == LATTICE_ERR_NOMEM)
            return status;
        outbox->dropped_count += status != LATTICE_OK;
        last = GREATER(last, each->sequence);
    }
    outbox->series = stored->series ? stored->series : outbox->series;
    outbox->sequence = GREATER(outbox->sequence, GREATER(last, stored->sequence) + RESTART_GAP);
    outbox->is_unsaved = false;
    return LATTICE_OK;
}
