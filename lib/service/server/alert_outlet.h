/* Each receiver has an outlet, and so has mail about jobs: a thread, a place in the ledger, and a
 * replicated cursor that holds that place with all that is still to be sent. */
#ifndef LATTICE_SERVICE_SERVER_ALERT_OUTLET_H
#define LATTICE_SERVICE_SERVER_ALERT_OUTLET_H

#include "core/alert/job_mail.h"
#include "core/alert/news.h"
#include "service/server/alerts.h"
#include "system/alert/courier.h"

#define LATTICE__ALERT_CURSORS "alerts."

/* One message on its way. The thread reads only this, and what never changes. */
struct lattice__parcel {
    struct lattice__work work;
    struct lattice__outlet *outlet;
    struct lattice__arena arena;
    struct lattice__alert_batch batch;
    const PB(Letter) *letter; /* In place of the batch. */
    struct lattice__sending sending;
};

/* What lasts only as long as this member leads. */
struct lattice__outlet_term {
    uint64_t position; /* The next entry of the ledger to take. */
    uint64_t next_save_ms, last_save_ms, retry_ms;
    unsigned failures; /* In a row. */
    bool must_save;    /* Before it sends anything more. */
    bool is_cleared;   /* What it sealed last is saved, and goes out before it seals again. */
    bool awaits_parcel;

    const char *status; /* NULL until the first try. */
    uint64_t sent, refused, logged_drops, sent_time_ms, problem_time_ms;
    char problem[sizeof(((struct lattice__sending *)0)->problem)];
};

struct lattice__outlet {
    struct lattice__server *server;
    const char *name, *cursor;
    const struct lattice__receiver *receiver; /* NULL for mail about jobs, which has no book. */
    struct lattice__alert_book book;
    struct lattice__job_mail mail;
    struct lattice__outlet_term term;

    struct lattice__worker *worker;
    struct lattice__courier courier; /* Only for that. */
    struct lattice__parcel parcel;
    bool is_sending, is_saving; /* Either may outlast a term. */
};

struct lattice__alerts {
    struct lattice__receivers receivers;
    struct lattice__outlet *outlets;
    size_t outlet_count;
    struct lattice__timer *timer;
    int cancel_fd;
    bool is_started, is_reading, suspects_departure;
    uint64_t read_retry_ms;
};

/* alert_outlet.c */
lattice_status lattice__outlet_start(struct lattice__outlet *outlet, lattice_error *error);
void lattice__outlet_stop(struct lattice__outlet *outlet);
void lattice__outlet_step(struct lattice__outlet *outlet);
struct lattice__news lattice__outlet_news(struct lattice__outlet *outlet);
uint64_t lattice__outlet_get_dropped(const struct lattice__outlet *outlet);
/* Counts a try in its status, and logs a change for the worse or the better. */
void lattice__outlet_note(struct lattice__outlet *outlet, const struct lattice__sending *sending);
/* Hands the parcel to its outlet's thread. `done` is as for any work. */
void lattice__parcel_send(struct lattice__parcel *parcel,
                          void (*done)(struct lattice__work *work, const lattice_error *failure));

/* alert_feed.c */
void lattice__alert_feed_step(struct lattice__server *server);

#endif
