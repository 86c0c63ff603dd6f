/* A machine on one of libraft's servers. It has no disk, socket or clock of its own, so the
 * simulation runs it as it is. libraft is given no callback for a request: its state is looked at.
 */
#ifndef LATTICE_SYSTEM_QUORUM_REPLICA_H
#define LATTICE_SYSTEM_QUORUM_REPLICA_H

#include <raft.h>

#include <lattice/quorum.h>

#include "base/list.h"
#include "base/log.h"
#include "system/quorum/envelope.h"

struct lattice__replica;

/* None may call libraft. */
struct lattice__replica_ops {
    /* Call lattice__replica_step() soon. */
    void (*wake)(struct lattice__replica *replica);
    void (*on_leadership)(struct lattice__replica *replica);
    /* Nothing more will be applied. */
    void (*on_failure)(struct lattice__replica *replica, const lattice_error *failure);
    /* Asked before a large snapshot, and again until it agrees. */
    bool (*may_stall)(struct lattice__replica *replica);
};

/* A server's place in libraft's configuration. */
enum lattice__rank {
    LATTICE__RANK_ABSENT,
    LATTICE__RANK_SPARE,
    LATTICE__RANK_STANDBY,
    LATTICE__RANK_VOTER,
    LATTICE__RANK_LEADER,
};

struct lattice__goal {
    raft_id id; /* 0: there is none, or it has been reached. */
    enum lattice__rank rank;
    char address[300]; /* For one that is absent. */
};

struct lattice__replica {
    struct raft *raft;
    const struct lattice__replica_ops *ops;
    lattice_machine machine;
    struct lattice__log log;
    unsigned snapshot_entries;

    struct raft_fsm fsm;
    uint64_t quorum_id; /* 0 until it has had a snapshot, which every member starts from. */
    bool has_failed;
    size_t log_bytes, snapshot_bytes; /* Since the last snapshot, and of it. */
    struct lattice__envelope envelope;
    struct raft_buffer snapshot[2];
    raft_index earlier_snapshots[16]; /* A ring, of those that a follower may be waiting for. */
    size_t snapshot_count;
    unsigned entries_since_snapshot; /* When the one that is being written was taken. */

    raft_term term;  /* In which it won an election, while it is libraft's leader. */
    bool is_leading; /* It has also applied an entry of that term. */
    struct lattice__list waiting, in_flight;
    size_t in_flight_count, waiting_bytes;

    struct lattice__goal goal; /* The leader's to set, and to clear. */
    struct raft_change change;
    struct raft_transfer transfer;
};

/* machine.c. Set the first five members, zero the rest, and give `fsm` to raft_init(). */
void lattice__replica_open(struct lattice__replica *replica);
/* Between raft_init() and raft_start(). */
void lattice__replica_tune(struct lattice__replica *replica);
/* Fills `snapshot` with the machine as it is now. */
lattice_status lattice__replica_save(struct lattice__replica *replica, raft_index index,
                                     lattice_error *error);
void lattice__replica_drop_snapshot(struct lattice__replica *replica);
/* For when the one on disk is damaged. */
void lattice__replica_snapshot_soon(struct lattice__replica *replica);
lattice_machine lattice__state_machine(lattice_state *state);

/* replica.c. Also call it after each of libraft's ticks. */
void lattice__replica_step(struct lattice__replica *replica);
/* Fails with UNAVAILABLE unless it leads. */
lattice_status lattice__replica_check_lead(const struct lattice__replica *replica,
                                           lattice_error *error);
/* A NULL `command` makes an entry all the same. */
lattice_status lattice__replica_propose(struct lattice__replica *replica,
                                        const lattice_command *command, lattice_verdict_fn done,
                                        void *userdata, lattice_error *error);
/* Its verdict is no longer wanted. */
void lattice__replica_forget(struct lattice__replica *replica, const void *userdata);
/* Gives up the lead if libraft has. */
void lattice__replica_notice_loss(struct lattice__replica *replica);
void lattice__replica_on_verdict(struct lattice__replica *replica, raft_index index,
                                 const lattice_verdict *verdict);
void lattice__replica_fail(struct lattice__replica *replica, const lattice_error *failure);
/* After raft_close(). */
void lattice__replica_close(struct lattice__replica *replica);

/* reshape.c */
enum lattice__rank lattice__replica_rank(const struct lattice__replica *replica, raft_id id);
/* Takes the next step to the goal. True while new entries have to wait for it. */
bool lattice__replica_pursue_goal(struct lattice__replica *replica);

/* guard.c: takes a message, and hands it to libraft's `deliver` in a form that is safe. */
void lattice__replica_receive(struct lattice__replica *replica, raft_io_recv_cb deliver,
                              struct raft_message *message);
/* Gives a new leader a term in which nobody has written. False if that cannot be stored. */
bool lattice__replica_secure_term(struct lattice__replica *replica);
/* Corrects a message that libraft wants sent. False if it must be dropped. */
bool lattice__replica_vet(struct lattice__replica *replica, struct raft_message *message);
void lattice__raft_message_clear(struct raft_message *message);

#endif
