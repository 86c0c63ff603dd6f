#include "service/server/alert_outlet.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"

enum {
    FIRST_RETRY_MS = 1000,
    LONGEST_RETRY_MS = 5 * 60 * 1000,
    LONGEST_RETRY_AFTER_MS = 60 * 60 * 1000,
    /* Saves are this far apart, and further the larger they are, to spare the Raft log. */
    SAVE_PAUSE_MS = 100,
    SAVED_BYTES_PER_MS = 256,
    /* When only the position has moved. A new leader reads that much again. */
    IDLE_SAVE_MS = 60000,
};

struct lattice__news lattice__outlet_news(struct lattice__outlet *outlet)
{
    return (struct lattice__news){ &outlet->book, outlet->server->state, lattice__wall_ms(),
                                   lattice__monotonic_ms() };
}

uint64_t lattice__outlet_get_dropped(const struct lattice__outlet *outlet)
{
    return outlet->receiver ? outlet->book.dropped : outlet->mail.bag.dropped;
}

/* `cursor` may be NULL. */
static lattice_status restore(struct lattice__outlet *outlet, const PB(StoredCursor) *cursor,
                              lattice_error *error)
{
    const lattice_state *state = outlet->mail.state = outlet->server->state;
    outlet->term.position = cursor ? cursor->position : lattice_state_get_ledger_size(state);
    outlet->term.must_save = !cursor;
    if (!outlet->receiver)
        return lattice__job_mail_restore(&outlet->mail,
                                         cursor ? cursor->data : (ProtobufCBinaryData){ 0 }, error);
    struct lattice__news news = lattice__outlet_news(outlet);
    if (cursor)
        TRY(lattice__book_restore(&outlet->book, cursor->data, news.now_ms, error));
    else
        lattice__news_of_standing(news);
    LIST_FOR_EACH (node, &state->records->nodes, struct lattice__node, link)
        lattice__news_of_node(news, node);
    return LATTICE_OK;
}

lattice_status lattice__outlet_start(struct lattice__outlet *outlet, lattice_error *error)
{
    lattice_error fault;
    if (restore(outlet, lattice__state_cursor(outlet->server->state, outlet->cursor), &fault) ==
        LATTICE_OK)
        return LATTICE_OK;
    if (fault.status == LATTICE_ERR_NOMEM)
        return lattice__error_copy(error, &fault);
    /* That is no reason to stop scheduling. */
    lattice__log(&outlet->server->service.log, LATTICE_LOG_ERROR,
                 "what waited for the receiver %s is dropped: %s", outlet->name, fault.message);
    lattice__outlet_stop(outlet);
    return restore(outlet, NULL, error);
}

void lattice__outlet_stop(struct lattice__outlet *outlet)
{
    lattice__book_clear(&outlet->book);
    lattice__job_mail_clear(&outlet->mail);
    outlet->term = (struct lattice__outlet_term){ 0 };
}

static bool *change_flag_of(struct lattice__outlet *outlet)
{
    return outlet->receiver ? &outlet->book.is_changed : &outlet->mail.bag.is_changed;
}

static bool is_led(const struct lattice__outlet *outlet)
{
    return outlet->server->is_leading && outlet->server->alerts->is_started;
}

static void on_saved(const lattice_verdict *verdict, void *userdata)
{
    struct lattice__outlet *outlet = userdata;
    outlet->is_saving = false;
    if (verdict->refusal.status == LATTICE_OK || !is_led(outlet))
        return;
    /* It sends all the same: an alert that comes twice is better than none. */
    *change_flag_of(outlet) = true;
    outlet->term.next_save_ms = lattice__monotonic_ms() + FIRST_RETRY_MS;
    lattice__log(&outlet->server->service.log, LATTICE_LOG_WARNING,
                 "cannot save what waits for the receiver %s: %s", outlet->name,
                 verdict->refusal.message);
}

static void save_if_due(struct lattice__outlet *outlet, uint64_t now_ms)
{
    struct lattice__outlet_term *term = &outlet->term;
    const PB(StoredCursor) *saved = lattice__state_cursor(outlet->server->state, outlet->cursor);
    bool has_moved = saved && saved->position != term->position;
    if (outlet->is_saving || now_ms < term->next_save_ms ||
        !(term->must_save || *change_flag_of(outlet) ||
          (has_moved && now_ms >= term->last_save_ms + IDLE_SAVE_MS)))
        return;
    OWNED(lattice__buffer_clear) struct lattice__buffer bytes = { 0 };
    if (outlet->receiver)
        lattice__book_save(&outlet->book, &bytes);
    else
        lattice__job_mail_save(&outlet->mail, &bytes);
    PB(StoredCursor) cursor = PB_INIT(STORED_CURSOR);
    cursor.name = (char *)outlet->cursor;
    cursor.position = term->position;
    cursor.data = (ProtobufCBinaryData){ bytes.size, (uint8_t *)bytes.data };
    term->next_save_ms = now_ms + SAVE_PAUSE_MS + bytes.size / SAVED_BYTES_PER_MS;
    if (bytes.failed ||
        lattice__server_propose(outlet->server, &PB_COMMAND(SET_CURSOR, .set_cursor = &cursor),
                                on_saved, outlet, NULL) != LATTICE_OK)
        return;
    outlet->is_saving = true;
    term->last_save_ms = now_ms;
    term->is_cleared |= term->must_save;
    term->must_save = *change_flag_of(outlet) = false;
}

static lattice_status deliver(struct lattice__work *work, lattice_error *error)
{
    (void)error;
    struct lattice__parcel *parcel = CONTAINER_OF(work, struct lattice__parcel, work);
    struct lattice__outlet *outlet = parcel->outlet;
    parcel->sending =
        parcel->letter
            ? lattice__courier_send_letter(&outlet->courier, parcel->letter)
            : lattice__courier_send_alerts(&outlet->courier, outlet->receiver, &parcel->batch);
    return LATTICE_OK;
}

void lattice__parcel_send(struct lattice__parcel *parcel,
                          void (*done)(struct lattice__work *work, const lattice_error *failure))
{
    parcel->work = (struct lattice__work){ deliver, done };
    parcel->batch.time_ms = lattice__wall_ms();
    lattice__worker_add(parcel->outlet->worker, &parcel->work);
}

void lattice__outlet_note(struct lattice__outlet *outlet, const struct lattice__sending *sending)
{
    const struct lattice__log *log = &outlet->server->service.log;
    struct lattice__outlet_term *term = &outlet->term;
    if (sending->had_nothing_to_say)
        return;
    bool is_refused = sending->delivery == LATTICE__REFUSED;
    term->status = is_refused ? "Refused" : "Failing";
    term->refused += is_refused;
    if (sending->delivery == LATTICE__DELIVERED) {
        if (term->failures)
            lattice__log(log, LATTICE_LOG_INFO, "the receiver %s works again", outlet->name);
        term->status = "Working";
        term->sent++;
        term->sent_time_ms = lattice__wall_ms();
        term->failures = 0;
        term->retry_ms = 0;
    }
    if (!*sending->problem)
        return;
    if (!term->failures || is_refused)
        lattice__log(log, LATTICE_LOG_WARNING, "the receiver %s %s: %s", outlet->name,
                     is_refused ? "refused a message, which is dropped" : "has a problem",
                     sending->problem);
    memcpy(term->problem, sending->problem, sizeof(term->problem));
    term->problem_time_ms = lattice__wall_ms();
}

static void back_off(struct lattice__outlet_term *term, uint64_t retry_after_ms, uint64_t now_ms)
{
    uint64_t own_ms = (uint64_t)FIRST_RETRY_MS << LESSER(term->failures, 16);
    term->failures++;
    term->retry_ms = now_ms + GREATER(LESSER(own_ms, LONGEST_RETRY_MS),
                                      LESSER(retry_after_ms, LONGEST_RETRY_AFTER_MS));
}

static void on_delivered(struct lattice__work *work, const lattice_error *failure)
{
    struct lattice__outlet *outlet = CONTAINER_OF(work, struct lattice__outlet, parcel.work);
    const struct lattice__sending *sending = &outlet->parcel.sending;
    uint64_t now_ms = lattice__monotonic_ms();
    lattice__arena_clear(&outlet->parcel.arena);
    outlet->is_sending = false;
    if (failure || !outlet->term.awaits_parcel || !is_led(outlet))
        return;
    outlet->term.awaits_parcel = false;
    lattice__outlet_note(outlet, sending);
    if (outlet->receiver)
        lattice__book_settle(&outlet->book, sending->delivery, now_ms);
    else
        lattice__postbag_settle(&outlet->mail.bag, sending->delivery, lattice__wall_ms());
    if (sending->delivery == LATTICE__UNDELIVERED ||
        (sending->delivery == LATTICE__DEFERRED && outlet->receiver))
        back_off(&outlet->term, sending->retry_after_ms, now_ms);
    lattice__outlet_step(outlet);
}

static bool pack_alerts(struct lattice__outlet *outlet, uint64_t now_ms)
{
    struct lattice__outlet_term *term = &outlet->term;
    if (!term->is_cleared)
        term->must_save |= lattice__book_seal(&outlet->book, lattice__wall_ms(), now_ms);
    if (term->must_save || outlet->is_saving)
        return false;
    term->is_cleared = false;
    return lattice__book_take(&outlet->book, &outlet->parcel.arena, &outlet->parcel.batch);
}

static bool pack_letter(struct lattice__outlet *outlet)
{
    struct lattice__postbag *bag = &outlet->mail.bag;
    const PB(Letter) *letter = lattice__postbag_take(bag, lattice__wall_ms());
    outlet->parcel.letter = letter ? lattice__message_copy(&outlet->parcel.arena, letter) : NULL;
    if (letter && !outlet->parcel.letter)
        lattice__postbag_settle(bag, LATTICE__UNDELIVERED, 0);
    return outlet->parcel.letter;
}

/* Each time that their number has doubled. */
static void log_drops(struct lattice__outlet *outlet)
{
    uint64_t dropped = lattice__outlet_get_dropped(outlet);
    if (dropped <= 2 * outlet->term.logged_drops)
        return;
    outlet->term.logged_drops = dropped;
    lattice__log(&outlet->server->service.log, LATTICE_LOG_WARNING,
                 "the receiver %s has dropped %" PRIu64 " %s so far", outlet->name, dropped,
                 outlet->receiver ? "alerts for lack of room"
                                  : "mails that passed job_mail.per_hour or were put off too long");
}

void lattice__outlet_step(struct lattice__outlet *outlet)
{
    struct lattice__outlet_term *term = &outlet->term;
    uint64_t now_ms = lattice__monotonic_ms();
    if (!outlet->is_sending && now_ms >= term->retry_ms) {
        outlet->parcel = (struct lattice__parcel){ .outlet = outlet };
        outlet->is_sending = term->awaits_parcel =
            outlet->receiver ? pack_alerts(outlet, now_ms) : pack_letter(outlet);
        if (outlet->is_sending)
            lattice__parcel_send(&outlet->parcel, on_delivered);
        else
            lattice__arena_clear(&outlet->parcel.arena);
    }
    save_if_due(outlet, now_ms);
    log_drops(outlet);
}
