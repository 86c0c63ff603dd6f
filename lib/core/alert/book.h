/* One receiver's alerts: which are firing, and which it has yet to hear of. It has one line for
 * each key, so a receiver that was away gets what is true now, and not each step on the way. */
#ifndef LATTICE_CORE_ALERT_BOOK_H
#define LATTICE_CORE_ALERT_BOOK_H

#include "base/list.h"
#include "base/map.h"
#include "core/alert/alert.h"

enum {
    LATTICE__MOST_BOOK_BYTES = 960 << 10, /* So that it fits in a cursor. */
    LATTICE__LONGEST_ALERT_TEXT = 500,
};

struct lattice__alert_rules {
    struct lattice__alert_routes routes;
    uint64_t wait_ms;     /* From an alert to its message, for others to join it. */
    uint64_t interval_ms; /* The least between two rounds of messages. */
    uint64_t repeat_ms;   /* Until what is firing is sent again. 0: never. */
    uint64_t linger_ms;   /* For so long, what has ended is repeated too. */
    size_t most_alerts;   /* In a message. 0: any number. */
    bool omits_resolved;
    bool goes_by_batch; /* A message has all the alerts of one batch, and no others. */
};

struct lattice__alert_line {
    struct lattice__list link, peers;
    PB(Alert) *is;
    size_t bytes;
    uint64_t told_ms;
    bool is_recalled, is_in_flight;
};

/* Set `rules`, and zero the rest. Each `now_ms` is monotonic; an alert's own times are not. */
struct lattice__alert_book {
    const struct lattice__alert_rules *rules;
    struct lattice__map by_key;
    struct lattice__list lines, by_severity[LATTICE_HEALTH_CRITICAL]; /* The oldest first. */
    size_t bytes;
    uint64_t last_batch, lost, lost_in_flight, dropped;
    bool has_fresh, has_ready;
    uint64_t fresh_ms, next_round_ms, next_repeat_ms;
    bool is_changed; /* For whoever saves it to clear. */
};

void lattice__book_clear(struct lattice__alert_book *book);
/* NULL if it has none by that key, or that has ended. */
const PB(Alert) *lattice__book_get_firing(const struct lattice__alert_book *book, const char *key);

/* Ignores one that no route takes, and one that is firing already and is no graver now. To make
 * room it drops the oldest of the least grave. A lack of memory counts as a drop too. */
void lattice__book_raise(struct lattice__alert_book *book, const PB(Alert) *alert, uint64_t now_ms);
/* Ignores a key that is not firing. It may free that alert, and no other. */
void lattice__book_resolve(struct lattice__alert_book *book, const char *key, const char *ending,
                           uint64_t time_ms, uint64_t now_ms);

/* Makes ready what is due. If it returns true, save the book before sending: then the next leader
 * can resolve whatever this one has told. */
bool lattice__book_seal(struct lattice__alert_book *book, uint64_t time_ms, uint64_t now_ms);
/* Copies the next message's alerts; false if there is none. Settle each before taking another. */
bool lattice__book_take(struct lattice__alert_book *book, struct lattice__arena *arena,
                        struct lattice__alert_batch *batch);

enum lattice__delivery {
    LATTICE__DELIVERED,
    LATTICE__REFUSED,  /* For good. */
    LATTICE__DEFERRED, /* This message may go later, and others may go now. */
    LATTICE__UNDELIVERED,
};
void lattice__book_settle(struct lattice__alert_book *book, enum lattice__delivery delivery,
                          uint64_t now_ms);

struct lattice__book_counts {
    uint64_t firing, waiting;
};
struct lattice__book_counts lattice__book_count(const struct lattice__alert_book *book);

void lattice__book_save(const struct lattice__alert_book *book, struct lattice__buffer *bytes);
/* Into an empty book. Fails with CORRUPT, UNSUPPORTED or NOMEM. */
lattice_status lattice__book_restore(struct lattice__alert_book *book, ProtobufCBinaryData bytes,
                                     uint64_t now_ms, lattice_error *error);

#endif
