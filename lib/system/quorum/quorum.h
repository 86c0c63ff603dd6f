/* What the server needs of a quorum beyond <lattice/quorum.h>. */
#ifndef LATTICE_SYSTEM_QUORUM_QUORUM_H
#define LATTICE_SYSTEM_QUORUM_QUORUM_H

#include <lattice/quorum.h>

#include "core/message/message.h"
#include "system/net/transport.h"

/* The callbacks get the options' `userdata`. */
struct lattice__quorum_host {
    const struct lattice__network *network; /* In place of the options' TLS and interface. */
    /* Adds to what this member tells the others. It may be NULL, like the next. */
    void (*describe)(PB(PeerStatus) *status, void *userdata);
    /* The leader, or what a member has told, may have changed. */
    void (*on_news)(void *userdata);
    /* Called before a new quorum takes the machine as it is. */
    lattice_status (*found)(void *userdata, lattice_error *error);
    uint32_t id; /* For a member without a certificate. 0 selects the directory's, or 1. */
};

/* Like lattice_quorum_new(), on a loop that the caller runs and closes. `*out` is set before any
 * callback. */
lattice_status lattice__quorum_new(const struct lattice__quorum_host *host,
                                   const lattice_quorum_options *options, lattice_quorum **out,
                                   lattice_error *error);
/* lattice_quorum_propose() in two halves, for commands that have been checked. Commands whose
 * number the cluster's size bounds skip the first, so that neither a flood of requests nor a disk
 * that is nearly full stops running jobs from ending. */
lattice_status lattice__quorum_check_room(const lattice_quorum *quorum, lattice_error *error);
lattice_status lattice__quorum_enqueue(lattice_quorum *quorum, const lattice_command *command,
                                       lattice_verdict_fn done, void *userdata,
                                       lattice_error *error);

struct lattice__quorum_progress {
    uint64_t term, commit_index, applied_index;
    bool is_blank; /* It has not joined a quorum yet. */
    bool is_alone; /* It leads, and needs nobody to confirm that. */
    bool is_handing_over;
    bool is_full;
};

struct lattice__quorum_progress lattice__quorum_get_progress(const lattice_quorum *quorum);
/* What another member last told, lent until the loop runs again; NULL if it is not reachable. */
const PB(PeerStatus) *lattice__quorum_get_peer(const lattice_quorum *quorum, uint32_t id);
/* The host by which others reach this one; NULL without a port. */
const char *lattice__quorum_get_host(const lattice_quorum *quorum);

#endif
