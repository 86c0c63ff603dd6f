/* A steward looks after one attempt's checkpoints on one node, as the job's user, so that storage
 * which hangs holds up nothing else. It exits with its agent, which keeps its diary for the next.
 * That of the job's first node asks and seals; the others pass its hints on. */
#ifndef LATTICE_SERVICE_STEWARD_STEWARD_H
#define LATTICE_SERVICE_STEWARD_STEWARD_H

#include "base/error.h"
#include "core/checkpoint/patience.h"
#include "system/checkpoint/catchers.h"
#include "system/checkpoint/exchange.h"
#include "system/checkpoint/store.h"
#include "system/net/channel.h"

enum {
    LATTICE__MOST_ENTRIES = 16
};

struct lattice__steward {
    int agent_fd;
    const PB(StewardOrder) *order;
    PB(StewardNews) *news; /* A clone. */
    struct lattice__loop loop;
    struct lattice__timer *timer;
    struct lattice__store store;

    PB(StewardDiary) diary;
    PB(StewardEntry) *entries[LATTICE__MOST_ENTRIES]; /* Clones. */
    PB(StewardRequest) request;
    PB(CheckpointReport) progress;
    char note[64];
    lattice_error outage;
    uint64_t told_ms, last_start_ms;
    bool is_abandoned;

    uint64_t tick_ms, probed_ms, paid_ms;
    bool has_seen_own_number;
    bool is_asking;         /* The hint of the open request is out. */
    uint64_t fingerprint;   /* Of the job's files when it was last asked. */
    uint64_t doubted_ms;    /* Since when the job seems to have been killed in a write, or 0. */
    lattice_error obstacle; /* What to say if the request times out. */

    struct lattice__page *page;
    struct lattice__hint hint; /* That this node shows. */
    struct lattice__catchers catchers;
    bool was_signalled_before; /* By an earlier steward. */
    uint64_t signalled_ms, next_try_ms, try_gap_ms;

    struct {
        struct lattice__network network;
        struct lattice__endpoint endpoint;
        struct lattice__channel *channel;
        bool is_open, was_deferred;
    } callback;
    struct {
        pid_t pid;
        int output;
        bool has_succeeded;
    } dmtcp;
};

/* diary.c */

lattice_status lattice__diary_open(struct lattice__steward *steward, lattice_error *error);
void lattice__diary_close(struct lattice__steward *steward);
void lattice__diary_send(struct lattice__steward *steward);
/* Sends it if that is due. False once the agent has gone. */
bool lattice__diary_beat(void *steward);
/* Unless it `answers`, the open request stays open. */
void lattice__diary_add_checkpoint(struct lattice__steward *steward,
                                   const struct lattice__sealed *sealed, bool answers);
void lattice__diary_add_failure(struct lattice__steward *steward, PB(CheckpointPhase) phase,
                                const char *message);
/* Drops what the news shows to be committed, and deletes the checkpoints that this frees. */
void lattice__diary_prune(struct lattice__steward *steward);

/* request.c: the first node's work. */

void lattice__request_advance(struct lattice__steward *steward);
/* The server's order for the open request, or NULL. */
const PB(CheckpointOrder) *lattice__request_order(const struct lattice__steward *steward);

/* hints.c: between the exchange and this node's processes. */

void lattice__hints_show(struct lattice__steward *steward, struct lattice__hint hint);
/* Tries again to reach the job, if that is due. */
void lattice__hints_deliver(struct lattice__steward *steward);
/* Turns the job's answers in the page into marks. */
void lattice__hints_collect(struct lattice__steward *steward);

/* callback.c and dmtcp.c. They put the mark `done`, as a job would. */

void lattice__callback_deliver(struct lattice__steward *steward);
void lattice__callback_withdraw(struct lattice__steward *steward);
void lattice__dmtcp_deliver(struct lattice__steward *steward);
void lattice__dmtcp_withdraw(struct lattice__steward *steward);

#endif
