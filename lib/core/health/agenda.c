#include "core/health/agenda.h"

#include <assert.h>
#include <stdbool.h>
#include <string.h>

static bool comes_before(const struct lattice__appointment *a, const struct lattice__appointment *b)
{
    return a->time_ms != b->time_ms ? a->time_ms < b->time_ms : strcmp(a->name, b->name) < 0;
}

static void seat(struct lattice__agenda *agenda, struct lattice__appointment *entry, size_t place)
{
    agenda->entries[place - 1] = entry;
    entry->place = place;
}

static void sift(struct lattice__agenda *agenda, struct lattice__appointment *entry, size_t place)
{
    struct lattice__appointment **entries = agenda->entries;
    for (; place > 1 && comes_before(entry, entries[place / 2 - 1]); place /= 2)
        seat(agenda, entries[place / 2 - 1], place);
    for (size_t child; (child = 2 * place) <= agenda->count; place = child) {
        child += child < agenda->count && comes_before(entries[child], entries[child - 1]);
        if (!comes_before(entries[child - 1], entry))
            break;
        seat(agenda, entries[child - 1], place);
    }
    seat(agenda, entry, place);
}

void lattice__agenda_put(struct lattice__agenda *agenda, struct lattice__appointment *entry,
                         uint64_t time_ms)
{
    entry->time_ms = time_ms;
    if (time_ms != UINT64_MAX) {
        assert(entry->place || agenda->count < agenda->capacity);
        sift(agenda, entry, entry->place ? entry->place : ++agenda->count);
    } else if (entry->place) {
        struct lattice__appointment *last = agenda->entries[--agenda->count];
        if (last != entry)
            sift(agenda, last, entry->place);
        entry->place = 0;
    }
}
