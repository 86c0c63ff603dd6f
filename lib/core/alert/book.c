#include "core/alert/book.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"

#define TOLD PB_ENUM(ALERT_PHASE, UNSPECIFIED)
#define FRESH PB_ENUM(ALERT_PHASE, FRESH)
#define SEALED PB_ENUM(ALERT_PHASE, SEALED)

enum {
    LONGEST_ENDING = 64,
    /* What sealing and resolving may add to an alert, and its frame. */
    SPARE_BYTES = LONGEST_ENDING + 32,
};

static void remove_line(struct lattice__alert_book *book, struct lattice__alert_line *line)
{
    lattice__map_remove_name(&book->by_key, line->is->key);
    lattice__list_remove(&line->link);
    lattice__list_remove(&line->peers);
    book->bytes -= line->bytes;
    book->is_changed = true;
    lattice__message_free(line->is);
    lattice_free(line);
}

void lattice__book_clear(struct lattice__alert_book *book)
{
    LIST_FOR_EACH (line, &book->lines, struct lattice__alert_line, link)
        remove_line(book, line);
    lattice__map_clear(&book->by_key);
    *book = (struct lattice__alert_book){ book->rules };
}

static bool is_firing(const PB(Alert) *alert)
{
    return alert->lasts && !alert->end_ms;
}

const PB(Alert) *lattice__book_get_firing(const struct lattice__alert_book *book, const char *key)
{
    const struct lattice__alert_line *line = lattice__map_get_name(&book->by_key, key);
    return line && is_firing(line->is) ? line->is : NULL;
}

static void note_phase(struct lattice__alert_book *book, PB(AlertPhase) phase, uint64_t now_ms)
{
    if (phase == FRESH && !book->has_fresh)
        book->fresh_ms = now_ms;
    book->has_fresh |= phase == FRESH;
    book->has_ready |= phase == SEALED;
    book->is_changed = true;
}

/* In place of any with its key. False when memory runs out. */
static bool put_line(struct lattice__alert_book *book, const PB(Alert) *alert, uint64_t now_ms)
{
    OWNED(lattice__message_free) PB(Alert) *copy = lattice__message_clone(alert);
    OWNED(lattice_free) struct lattice__alert_line *line = lattice__calloc(1, sizeof(*line));
    if (!copy || !line || !lattice__map_reserve(&book->by_key, 1))
        return false;
    struct lattice__alert_line *old = lattice__map_get_name(&book->by_key, copy->key);
    if (old)
        remove_line(book, old);
    PB(Alert) bare = *copy;
    bare.ending = "";
    bare.end_ms = bare.batch = bare.phase = 0;
    line->bytes = protobuf_c_message_get_packed_size(&bare.base) + SPARE_BYTES;
    line->told_ms = now_ms;
    book->bytes += line->bytes;
    note_phase(book, copy->phase, now_ms);
    lattice__list_append(&book->lines, &line->link);
    lattice__list_append(&book->by_severity[copy->severity - 1], &line->peers);
    line->is = MOVE(copy);
    const char *key = line->is->key;
    return lattice__map_put_name(&book->by_key, key, MOVE(line));
}

static void count_drop(struct lattice__alert_book *book)
{
    book->lost++;
    book->dropped++;
    book->is_changed = true;
}

static void make_room(struct lattice__alert_book *book)
{
    for (size_t rank = 0; book->bytes > LATTICE__MOST_BOOK_BYTES; rank++) {
        LIST_FOR_EACH (line, &book->by_severity[rank], struct lattice__alert_line, peers) {
            if (book->bytes <= LATTICE__MOST_BOOK_BYTES)
                return;
            if (line->is->phase != TOLD || is_firing(line->is))
                count_drop(book);
            remove_line(book, line);
        }
    }
}

void lattice__book_raise(struct lattice__alert_book *book, const PB(Alert) *alert, uint64_t now_ms)
{
    const struct lattice__alert_line *old = lattice__map_get_name(&book->by_key, alert->key);
    if (!lattice__alert_routes_match(book->rules->routes, alert) ||
        (old && !old->is->end_ms && old->is->severity >= alert->severity))
        return;
    char text[LATTICE__LONGEST_ALERT_TEXT + 1];
    lattice__text_format(text, sizeof(text), "%s", alert->text);
    PB(Alert) next = *alert;
    next.text = text;
    next.phase = FRESH;
    /* Until the receiver has heard that it ended, it is the same trouble. */
    if (old && (!old->is->end_ms || old->is->phase != TOLD)) {
        next.batch = old->is->batch;
        next.start_ms = old->is->start_ms;
    }
    if (!put_line(book, &next, now_ms))
        count_drop(book);
    make_room(book);
}

void lattice__book_resolve(struct lattice__alert_book *book, const char *key, const char *ending,
                           uint64_t time_ms, uint64_t now_ms)
{
    struct lattice__alert_line *line = lattice__map_get_name(&book->by_key, key);
    if (!line || !is_firing(line->is))
        return;
    if (book->rules->omits_resolved && (line->is->phase == TOLD || line->is_in_flight)) {
        remove_line(book, line);
        return;
    }
    char text[LONGEST_ENDING + 1];
    lattice__text_format(text, sizeof(text), "%s", ending);
    PB(Alert) next = *line->is;
    next.ending = text;
    next.end_ms = GREATER(time_ms, next.start_ms + 1);
    next.phase = FRESH;
    if (!put_line(book, &next, now_ms)) {
        line->is->end_ms = next.end_ms;
        line->is_in_flight = false;
        note_phase(book, line->is->phase = FRESH, now_ms);
    }
}

static void recall(struct lattice__alert_book *book, uint64_t now_ms)
{
    book->next_repeat_ms = now_ms + book->rules->repeat_ms;
    LIST_FOR_EACH (line, &book->lines, struct lattice__alert_line, link) {
        if (line->is->phase != TOLD)
            continue;
        if (is_firing(line->is) || now_ms < line->told_ms + book->rules->linger_ms)
            book->has_ready = line->is_recalled = true;
        else
            remove_line(book, line);
    }
}

bool lattice__book_seal(struct lattice__alert_book *book, uint64_t time_ms, uint64_t now_ms)
{
    const struct lattice__alert_rules *rules = book->rules;
    if (rules->repeat_ms && now_ms >= book->next_repeat_ms)
        recall(book, now_ms);
    if (!book->has_fresh || now_ms < GREATER(book->fresh_ms + rules->wait_ms, book->next_round_ms))
        return false;
    /* Numbers follow the clock, so that a restored backup uses none again. What nothing will
     * resolve has a batch of its own, or the end of the others would hide it. */
    book->last_batch = GREATER(book->last_batch + 2, time_ms);
    LIST_FOR_EACH (line, &book->lines, struct lattice__alert_line, link) {
        if (line->is->phase != FRESH)
            continue;
        note_phase(book, line->is->phase = SEALED, now_ms);
        if (!line->is->batch)
            line->is->batch = book->last_batch + !line->is->lasts;
    }
    book->has_fresh = false;
    book->next_round_ms = now_ms + rules->interval_ms;
    return true;
}

static bool is_ready(const struct lattice__alert_line *line)
{
    return line->is->phase == SEALED || line->is_recalled;
}

/* 0 if none is ready. */
static uint64_t first_ready_batch(const struct lattice__alert_book *book)
{
    LIST_FOR_EACH (line, &book->lines, struct lattice__alert_line, link) {
        if (is_ready(line))
            return line->is->batch;
    }
    return 0;
}

bool lattice__book_take(struct lattice__alert_book *book, struct lattice__arena *arena,
                        struct lattice__alert_batch *batch)
{
    const struct lattice__alert_rules *rules = book->rules;
    uint64_t first = book->has_ready ? first_ready_batch(book) : 0;
    if (!(book->has_ready = first != 0))
        return false;
    size_t most = rules->most_alerts ? rules->most_alerts : book->by_key.count;
    *batch = (struct lattice__alert_batch){ lattice__arena_calloc(arena, most, sizeof(void *)) };
    LIST_FOR_EACH (line, &book->lines, struct lattice__alert_line, link) {
        if (arena->failed || batch->count == most ||
            (rules->goes_by_batch ? line->is->batch != first : !is_ready(line)))
            continue;
        line->is_in_flight = is_ready(line);
        /* The end of a batch has no words to tell of a loss in. */
        if (!rules->goes_by_batch || (line->is_in_flight && !line->is->end_ms))
            batch->lost = book->lost_in_flight = book->lost;
        batch->alerts[batch->count++] = lattice__message_copy(arena, line->is);
    }
    if (arena->failed)
        lattice__book_settle(book, LATTICE__UNDELIVERED, 0);
    return !arena->failed;
}

void lattice__book_settle(struct lattice__alert_book *book, enum lattice__delivery delivery,
                          uint64_t now_ms)
{
    bool is_over = delivery == LATTICE__DELIVERED || delivery == LATTICE__REFUSED;
    if (delivery == LATTICE__DELIVERED && book->lost_in_flight) {
        book->lost -= book->lost_in_flight;
        book->is_changed = true;
    }
    book->lost_in_flight = 0;
    LIST_FOR_EACH (line, &book->lines, struct lattice__alert_line, link) {
        bool is_settled = line->is_in_flight && is_over;
        line->is_in_flight = false;
        if (!is_settled)
            continue;
        line->is_recalled = false;
        if (line->is->phase == TOLD)
            continue;
        book->lost += delivery == LATTICE__REFUSED;
        book->is_changed = true;
        line->is->phase = TOLD;
        line->told_ms = now_ms;
        if (!is_firing(line->is) && !(line->is->lasts && book->rules->linger_ms))
            remove_line(book, line);
    }
}

struct lattice__book_counts lattice__book_count(const struct lattice__alert_book *book)
{
    struct lattice__book_counts counts = { 0 };
    LIST_FOR_EACH (line, &book->lines, struct lattice__alert_line, link) {
        counts.firing += is_firing(line->is);
        counts.waiting += line->is->phase != TOLD;
    }
    return counts;
}

void lattice__book_save(const struct lattice__alert_book *book, struct lattice__buffer *bytes)
{
    OWNED(lattice_free) PB(Alert) **alerts = lattice__calloc(book->by_key.count, sizeof(void *));
    PB(StoredAlerts) stored = PB_INIT(STORED_ALERTS);
    stored.version = LATTICE__ALERT_FORMAT_VERSION;
    stored.alerts = alerts;
    stored.lost = book->lost;
    stored.last_batch = book->last_batch;
    bytes->failed |= !alerts;
    if (!alerts)
        return;
    LIST_FOR_EACH (line, &book->lines, struct lattice__alert_line, link)
        alerts[stored.n_alerts++] = line->is;
    lattice__message_pack(&stored, bytes);
}

lattice_status lattice__book_restore(struct lattice__alert_book *book, ProtobufCBinaryData bytes,
                                     uint64_t now_ms, lattice_error *error)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(StoredAlerts) *stored;
    TRY(lattice__message_unpack(&arena, PB_TYPE(stored_alerts), bytes.data, bytes.len, &stored,
                                error));
    TRY(lattice__alert_format_check(stored->version, error));
    for (size_t i = 0; i < stored->n_alerts; i++) {
        const PB(Alert) *alert = stored->alerts[i];
        if (alert->severity < LATTICE_HEALTH_INFO || alert->severity > LATTICE_HEALTH_CRITICAL ||
            (alert->phase != FRESH && !alert->batch))
            return lattice__fail(error, LATTICE_ERR_CORRUPT, "", "a stored alert is malformed");
        if (!put_line(book, alert, now_ms))
            return lattice__fail_nomem(error);
    }
    book->lost = stored->lost;
    book->last_batch = stored->last_batch;
    /* A receiver that forgets may be about to. */
    book->next_repeat_ms = book->rules->linger_ms ? 0 : now_ms + book->rules->repeat_ms;
    book->is_changed = false;
    return LATTICE_OK;
}
