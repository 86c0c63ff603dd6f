/* The GPUs that the cluster has seen, and what the leader's trust engine last said of them. A card
 * is known by its UUID, and stays when it leaves its node. */
#ifndef LATTICE_CORE_STATE_CARD_H
#define LATTICE_CORE_STATE_CARD_H

#include <lattice/state.h>

#include "base/list.h"
#include "core/message/message.h"

enum {
    LATTICE__LONGEST_NAME = 128,
    LATTICE__LONGEST_DIGEST = 64,
    LATTICE__ROUND_SIZE = 3,
    LATTICE__MOST_WINDOWS = 8,
    LATTICE__LONGEST_START_MS = 60000, /* Well above what an agent lets probes delay one. */
};

/* Closed fault windows, the oldest first. */
struct lattice__windows {
    size_t count;
    uint64_t ends_ms[2 * LATTICE__MOST_WINDOWS]; /* The start and the end of each. */
};

/* When there is no room, the oldest two become one that spans both, so that no job is lost. */
void lattice__windows_add(struct lattice__windows *windows, const PB(FaultWindow) *window);

struct lattice__card {
    struct lattice__list link;
    PB(GpuBelief) *belief;   /* NULL until the first. */
    PB(FaultWindow) *window; /* NULL until it is first held with an onset. */
    struct lattice__windows earlier;
    uint64_t number; /* Rises in the order that cards were seen. */
    bool is_present;
    uint32_t index;
    char node[LATTICE__LONGEST_NAME + 1]; /* Where it is, or was last. */
    char uuid[];
};

/* The same work on three cards, as the jobs of one DAG. */
struct lattice__round {
    bool is_trusted;
    PB(Vote) vote; /* Unspecified until the leader has counted it. */
    char uuids[LATTICE__ROUND_SIZE][LATTICE__LONGEST_NAME + 1];
    char digests[LATTICE__ROUND_SIZE][LATTICE__LONGEST_DIGEST + 1];
};

struct lattice__label {
    char text[LATTICE__LONGEST_NAME + 12];
};

struct lattice__node;

/* These two return NULL for what is not there. */
struct lattice__card *lattice__state_card(const lattice_state *state, const char *uuid);
struct lattice__card *lattice__node_card(const lattice_state *state,
                                         const struct lattice__node *node, uint32_t index);
/* By its UUID or its label. Fails with NOT_FOUND. */
lattice_status lattice__state_find_card(const lattice_state *state, const char *name,
                                        struct lattice__card **card, lattice_error *error);
/* Such as "n1:0"; its UUID once it has left. */
struct lattice__label lattice__card_label(const struct lattice__card *card);

/* These two accept NULL. */
static inline PB(TrustState) lattice__card_state(const struct lattice__card *card)
{
    return card && card->belief ? card->belief->state : PB_ENUM(TRUST_STATE, HEALTHY);
}

static inline bool lattice__card_is_held(const struct lattice__card *card)
{
    return lattice__card_state(card) >= PB_ENUM(TRUST_STATE, QUARANTINED);
}

/* A card that is held with no onset has none, and recalls nothing. */
static inline bool lattice__card_has_open_window(const struct lattice__card *card)
{
    return card->window && !card->window->until_ms;
}

/* Whether the leader has yet to mark the jobs in its window. */
static inline bool lattice__card_awaits_marks(const struct lattice__card *card)
{
    return card && card->window && card->window->marked_revision != card->window->revision;
}

/* Whether the card was held so soon after an attempt was placed on it that the script may never
 * have started. Only the attempt's end tells, so its mark waits for that. */
static inline bool lattice__card_may_have_forestalled(const struct lattice__card *card,
                                                      uint64_t start_ms)
{
    return card && card->window && card->window->held_ms >= start_ms &&
           card->window->held_ms - start_ms < LATTICE__LONGEST_START_MS;
}

#endif
