/* The mails about jobs that have yet to be sent. Times are by the wall clock. */
#ifndef LATTICE_CORE_ALERT_POSTBAG_H
#define LATTICE_CORE_ALERT_POSTBAG_H

#include "core/alert/book.h"
#include "core/alert/letter.h"

struct lattice__bagged_letter {
    struct lattice__list link;
    PB(Letter) *is;
    uint64_t retry_ms;
    unsigned deferrals;
};

/* A zeroed one is empty. */
struct lattice__postbag {
    struct lattice__list letters;
    size_t count, bytes;
    struct lattice__bagged_letter *in_flight;
    struct lattice__map rations; /* By uid. */
    uint64_t dropped;
    bool is_changed; /* For whoever saves it to clear. */
};

void lattice__postbag_clear(struct lattice__postbag *bag);
/* Then write no more for now. What one job's event adds still fits. */
bool lattice__postbag_is_full(const struct lattice__postbag *bag);
/* False when memory runs out. */
bool lattice__postbag_put(struct lattice__postbag *bag, const PB(Letter) *letter);
/* Puts a copy for each of `addresses` that the rules allow, while the ration of `uid` lasts. */
void lattice__postbag_address(struct lattice__postbag *bag, const struct lattice__mail_rules *rules,
                              const PB(Letter) *letter, const char *addresses, uint32_t uid);

/* The oldest that is due, or NULL. Settle it before taking another. */
const PB(Letter) *lattice__postbag_take(struct lattice__postbag *bag, uint64_t time_ms);
void lattice__postbag_settle(struct lattice__postbag *bag, enum lattice__delivery delivery,
                             uint64_t time_ms);

#endif
