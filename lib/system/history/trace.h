/* Finds the jobs that a GPU touched: the ended ones in the index, and the live ones in a copy of
 * what the state said of them when its ledger had `entry_count` entries. */
#ifndef LATTICE_SYSTEM_HISTORY_TRACE_H
#define LATTICE_SYSTEM_HISTORY_TRACE_H

#include "core/recall/plan.h"
#include "system/history/index.h"

enum {
    LATTICE__MOST_TRACED = 200000
};

/* Set the members before the first gap, and zero the rest. */
struct lattice__trace {
    struct lattice__arena *arena;
    const char *uuid;
    uint64_t since_ms, until_ms;     /* The second may be 0. */
    struct lattice__windows earlier; /* None ends after `until_ms`. */
    bool omits_unsure;               /* Live attempts whose scripts may never have started. */

    uint64_t entry_count;
    struct lattice__touched *live_uses;
    struct lattice__live_link *live_links;
    size_t live_use_count, live_link_count;

    struct lattice__touched **found; /* By rising id. */
    size_t count;
    bool is_truncated;
};

/* On the state's thread. Lack of memory sets `arena->failed`. */
void lattice__trace_copy_live(struct lattice__trace *trace, const lattice_state *state);
/* On any, once the index has those entries. */
lattice_status lattice__trace_run(struct lattice__trace *trace, sqlite3 *index,
                                  lattice_error *error);
/* Fills in `job`, which is NULL if it had not ended by then, and any rerun. */
lattice_status lattice__trace_read_case(const struct lattice__trace *trace, sqlite3 *index,
                                        struct lattice__case *each, lattice_error *error);

#endif
