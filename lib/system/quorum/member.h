/* One member of libraft's, with its log on disk and a state to apply it to. */
#ifndef LATTICE_SYSTEM_QUORUM_MEMBER_H
#define LATTICE_SYSTEM_QUORUM_MEMBER_H

#include <raft.h>
#include <raft/uv.h>

#include "base/log.h"
#include "system/quorum/entry.h"
#include "system/quorum/quorum.h"

struct lattice__member {
    struct lattice__loop *loop;
    struct lattice__log log;
    lattice_state *state;
    unsigned snapshot_entries;
    /* Told of each command that is applied, with the tag of its entry. */
    void (*on_verdict)(struct lattice__member *member, uint64_t tag,
                       const lattice_verdict *verdict);

    struct raft raft;
    struct raft_io io;
    struct raft_fsm fsm;
    struct raft_uv_transport transport;
    struct raft_barrier barrier;
    size_t bytes_since_snapshot;
    bool has_io, has_raft, is_caught_up, has_diverged;
};

/* Set the first five members, and zero the rest. Runs the loop until the log has been applied. */
lattice_status lattice__member_open(struct lattice__member *member, const char *directory,
                                    lattice_error *error);
/* Also after a failure to open. Runs the loop until the disk is done with. */
void lattice__member_close(struct lattice__member *member);

#endif
