/* A server: the real replica, state and controllers, on one of the fixture's Raft instances. */
#ifndef LATTICE_TESTS_SIMULATION_MEMBER_H
#define LATTICE_TESTS_SIMULATION_MEMBER_H

#include "core/control/scheduling.h"
#include "run.h"
#include "system/quorum/replica.h"

enum {
    MEMBER_COUNT = RAFT_FIXTURE_MAX_SERVERS,
    ELECTION_TIMEOUT_MS = 1000,
    MOST_LEDGER_ENTRIES = 1024,
};

struct disk {
    raft_term term;
    raft_id vote;
    struct raft_snapshot *snapshot;
    struct raft_entry *entries;
    size_t entry_count, entry_capacity;
    raft_index first_index;

    /* These are lost in a crash. Each queue is served in order. */
    struct lattice__list log_queue, snapshot_queue, read_queue;
    raft_index next_index; /* Once the queue has been written. */
    unsigned latency_ms;
};

struct stored_ledger {
    lattice_hash leaves[MOST_LEDGER_ENTRIES];
    uint64_t size;
    uint64_t due_ms;
};

struct member {
    raft_id id;
    enum {
        MEMBER_UNUSED,
        MEMBER_UP,
        MEMBER_DOWN,
        MEMBER_WIPED, /* For good: the machine returns under another id. */
    } status;
    uint64_t restart_ms, hurry_end_ms;
    struct disk disk;
    struct stored_ledger ledger;

    struct raft *raft;
    struct raft_io fixture_io; /* The methods that the fixture came with. */
    struct raft_tracer tracer;
    raft_io_tick_cb tick;
    raft_io_recv_cb deliver;
    struct lattice__replica replica;
    lattice_state *state;
    bool is_woken, vouches;
    unsigned messages_per_mishap, snapshot_entries;

    bool is_serving, has_news;
    struct lattice__liveness liveness;
    struct lattice__scheduling scheduling;
    uint64_t control_due_ms;
};

extern struct member members[MEMBER_COUNT];
#define FOR_EACH_MEMBER(each) \
    for (struct member * (each) = members; (each) < members + MEMBER_COUNT; (each)++)

/* member.c. The first founds the quorum, as its only voter. */
void members_open(void);
void members_close(void);
struct member *member_of_io(const struct raft_io *io);
/* The one that leads in the highest term, or with `may_be_stale` any that believes it leads. */
struct member *find_leader(bool may_be_stale);
void member_start(struct member *member);
void member_crash(struct member *member);
void member_step(struct member *member);

/* disk.c */
void disk_attach(struct raft_io *io);
void disk_found(struct disk *disk, const struct raft_snapshot *snapshot);
void disk_step(struct member *member);
void disk_erase(struct disk *disk);

/* network.c */
void network_attach(struct member *member);
bool can_talk(const struct member *a, const struct member *b);
void network_cut(const struct member *from, const struct member *to);
void network_heal(void);

/* ledger.c */
void ledger_step(struct member *member);
/* Whether it has stored every entry of its state. They must then hash to the state's root. */
bool ledger_check(const struct member *member);

/* leader.c */
void leader_open(struct member *member);
void leader_close(struct member *member);
void leader_on_event(const lattice_event *event, void *userdata);
void leader_step(struct member *member);
void leader_propose(struct member *member, PB(Command) *command, lattice_verdict_fn done,
                    void *userdata);

/* membership.c */
void membership_open(void);
void membership_step(void);
/* Does nothing if the quorum could not survive it. */
void membership_wipe(struct member *member);
bool membership_can_spare_one(void);
bool membership_is_settled(const struct member *leader);

/* faults.c */
void faults_open(void);
void faults_step(void);
void faults_end(void);
/* The leader half of the time. NULL if all are down. */
struct member *choose_victim(void);

#endif
