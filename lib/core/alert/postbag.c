#include "core/alert/postbag.h"

#include <inttypes.h>

#include "base/memory.h"

enum {
    FULL_BYTES = 192 << 10,
    HOUR_MS = 60 * 60 * 1000,
    FIRST_DEFERRAL_MS = 2000,
    MOST_DEFERRALS = 12, /* Each is twice as long, so they take over two hours. */
};

struct ration {
    uint64_t since_ms, used;
};

static void remove_letter(struct lattice__postbag *bag, struct lattice__bagged_letter *letter)
{
    bag->count--;
    bag->bytes -= protobuf_c_message_get_packed_size(&letter->is->base);
    bag->is_changed = true;
    lattice__list_remove(&letter->link);
    lattice__message_free(letter->is);
    lattice_free(letter);
}

void lattice__postbag_clear(struct lattice__postbag *bag)
{
    LIST_FOR_EACH (letter, &bag->letters, struct lattice__bagged_letter, link)
        remove_letter(bag, letter);
    struct ration *ration;
    for (size_t cursor = 0; (ration = lattice__map_next(&bag->rations, &cursor));)
        lattice_free(ration);
    lattice__map_clear(&bag->rations);
    *bag = (struct lattice__postbag){ 0 };
}

bool lattice__postbag_is_full(const struct lattice__postbag *bag)
{
    return bag->bytes >= FULL_BYTES;
}

bool lattice__postbag_put(struct lattice__postbag *bag, const PB(Letter) *letter)
{
    OWNED(lattice_free) struct lattice__bagged_letter *bagged = lattice__calloc(1, sizeof(*bagged));
    if (!bagged || !(bagged->is = lattice__message_clone(letter)))
        return false;
    bag->count++;
    bag->bytes += protobuf_c_message_get_packed_size(&letter->base);
    bag->is_changed = true;
    lattice__list_append(&bag->letters, &bagged->link);
    bagged = NULL;
    return true;
}

/* How many the user has had in this hour, with this one. UINT64_MAX when memory runs out. */
static uint64_t spend(struct lattice__postbag *bag, uint32_t uid, uint64_t time_ms)
{
    struct ration *ration = lattice__map_get(&bag->rations, uid);
    if (!ration) {
        if (!lattice__map_reserve(&bag->rations, 1) ||
            !(ration = lattice__calloc(1, sizeof(*ration))))
            return UINT64_MAX;
        lattice__map_put(&bag->rations, uid, ration);
    }
    if (!ration->used || time_ms >= ration->since_ms + HOUR_MS)
        *ration = (struct ration){ time_ms };
    return ++ration->used;
}

void lattice__postbag_address(struct lattice__postbag *bag, const struct lattice__mail_rules *rules,
                              const PB(Letter) *letter, const char *addresses, uint32_t uid)
{
    struct lattice__recipient address;
    for (unsigned i = 0; lattice__recipient_next(rules, &addresses, &address); i++) {
        if (!address.is_allowed)
            continue;
        uint64_t used = spend(bag, uid, letter->time_ms);
        OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
        PB(Letter) copy = *letter;
        copy.to = address.text;
        copy.id = lattice__arena_format(&arena, "%s.%u", letter->id, i);
        if (used == rules->per_hour)
            copy.body = lattice__arena_format(&arena,
                                              "%s\nYour jobs have sent the %" PRIu64
                                              " mails that they may in an hour. For the "
                                              "rest of that hour, theirs are dropped.\n",
                                              letter->body, used);
        bag->dropped += used > rules->per_hour || arena.failed || !lattice__postbag_put(bag, &copy);
    }
}

const PB(Letter) *lattice__postbag_take(struct lattice__postbag *bag, uint64_t time_ms)
{
    LIST_FOR_EACH (letter, &bag->letters, struct lattice__bagged_letter, link) {
        if (letter->retry_ms <= time_ms) {
            bag->in_flight = letter;
            return letter->is;
        }
    }
    /* One mailbox that puts everything off must not keep the room from all the others. */
    if (lattice__postbag_is_full(bag)) {
        bag->dropped++;
        remove_letter(bag, LIST_FIRST(&bag->letters, struct lattice__bagged_letter, link));
    }
    return NULL;
}

void lattice__postbag_settle(struct lattice__postbag *bag, enum lattice__delivery delivery,
                             uint64_t time_ms)
{
    struct lattice__bagged_letter *letter = MOVE(bag->in_flight);
    if (delivery == LATTICE__UNDELIVERED)
        return;
    if (delivery == LATTICE__DEFERRED && letter->deferrals < MOST_DEFERRALS) {
        letter->retry_ms = time_ms + ((uint64_t)FIRST_DEFERRAL_MS << letter->deferrals++);
        return;
    }
    bag->dropped += delivery == LATTICE__DEFERRED;
    remove_letter(bag, letter);
}
