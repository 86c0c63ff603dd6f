/* The queue of events, and the notes that an account later tells them from. */
#include <assert.h>
#include <stdarg.h>

#include "base/text.h"
#include "core/trust/model.h"

enum {
    ALERTS_PER_HOUR = 10
};

static void add_note(struct note *notes, uint32_t *count, uint64_t time_ms, const char *text)
{
    if (*count == MOST_NOTES)
        REMOVE_AT(notes, *count, 0);
    struct note *note = &notes[(*count)++];
    note->time_ms = time_ms;
    lattice__text_format(note->text, sizeof(note->text), "%s", text);
}

void lattice__trust_raise(lattice_trust *trust, lattice_trust_event_kind kind, struct gpu *gpu,
                          const char *format, ...)
{
    char text[EVENT_BYTES];
    va_list arguments;
    va_start(arguments, format);
    lattice__text_vformat(text, sizeof(text), format, arguments);
    va_end(arguments);

    assert(trust->event_count < trust->event_capacity);
    struct event *event = &trust->events[trust->event_count++];
    event->is = (lattice_trust_event){ .kind = kind, .time_ms = trust->at_ms };
    if (!gpu) {
        lattice__text_format(event->text, sizeof(event->text), "%s", text);
        add_note(trust->fleet.notes, &trust->fleet.note_count, trust->at_ms, text);
        return;
    }
    event->is.gpu = gpu->number;
    event->is.state = gpu->record.state;
    lattice__text_format(event->text, sizeof(event->text), "GPU %s %s", gpu->label, text);
    if (gpu->dossier && kind != LATTICE_TRUST_ON_STRIKE)
        add_note(gpu->dossier->notes, &gpu->dossier->note_count, trust->at_ms, text);
}

/* These need no room in the queue, since stopping a probe can change the orders of every GPU. */
void lattice__trust_raise_orders(lattice_trust *trust, struct gpu *gpu)
{
    if (!lattice__list_is_linked(&gpu->reordered_link))
        lattice__list_append(&trust->reordered, &gpu->reordered_link);
}

const lattice_trust_event *lattice_trust_next_event(lattice_trust *trust)
{
    struct event *lent = &trust->lent.event;
    struct gpu *gpu = LIST_FIRST(&trust->reordered, struct gpu, reordered_link);
    if (trust->first_event < trust->event_count) {
        *lent = trust->events[trust->first_event++];
    } else if (gpu) {
        lattice__list_remove(&gpu->reordered_link);
        lent->is = (lattice_trust_event){ LATTICE_TRUST_ON_ORDERS, gpu->number, trust->at_ms,
                                          gpu->record.state };
        lent->text[0] = '\0';
    } else {
        return NULL;
    }
    lent->is.text = lent->text;
    return &lent->is;
}

void lattice__trust_roll(struct wave *wave, uint64_t now_ms, uint64_t window_ms)
{
    if (!wave->count || earlier_by(now_ms, wave->since_ms) >= window_ms)
        *wave = (struct wave){ .since_ms = now_ms };
}

bool lattice__trust_may_alert(lattice_trust *trust, uint32_t probe)
{
    struct probe_standing *standing = &trust->fleet.probes[probe];
    if (trust->at_ms < standing->quiet_until_ms)
        return false;
    lattice__trust_roll(&standing->alerts, trust->at_ms, HOUR_MS);
    if (++standing->alerts.count <= ALERTS_PER_HOUR)
        return true;
    standing->quiet_until_ms = later_by(trust->at_ms, DAY_MS);
    lattice__trust_raise(trust, LATTICE_TRUST_ON_PATTERN, NULL,
                         "the %s probe keeps crashing, or failing with no witness, which points to "
                         "a driver or to the probe; such runs raise no more alerts for a day",
                         lattice_probe_name(probe));
    return false;
}
