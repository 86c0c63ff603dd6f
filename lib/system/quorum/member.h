/* What the files of a member share: a replica, with a disk, links to its peers and a clock. */
#ifndef LATTICE_SYSTEM_QUORUM_MEMBER_H
#define LATTICE_SYSTEM_QUORUM_MEMBER_H

#include <raft.h>
#include <raft/uv.h>

#include "base/error.h"
#include "base/memory.h"
#include "system/net/listener.h"
#include "system/net/wire.h"
#include "system/quorum/quorum.h"
#include "system/quorum/replica.h"

/* A Raft id is a member's id under random bits, which change when its data is lost. */
static inline uint32_t member_of(raft_id id)
{
    return id & LATTICE__MOST_MEMBER_ID;
}

struct lattice__disk {
    const char *directory;
    struct raft_uv_transport transport;
    struct raft_io io;
    struct raft_io original; /* Its functions, before any was wrapped. */
    int lock;
    bool has_io, has_raft, has_joined, is_shared, is_full;
    struct raft_io_snapshot_put own_put, *put; /* One snapshot is written at a time. */
    size_t loading_count;
};

/* Another member, or one that may become one. */
struct lattice__peer_record {
    struct lattice__list link;
    uint32_t id;
    char address[sizeof(((lattice_member *)0)->address)];
    char problem[sizeof(((lattice_error *)0)->message)]; /* Why it is not reachable. */
    struct lattice__peer_link *current; /* The newest on which it has introduced itself. */
    bool is_dialling;
    uint64_t dial_ms;
    uint64_t answered_ping;
};

struct lattice__peer_link {
    struct lattice__transport transport;
    struct lattice__list link;
    lattice_quorum *quorum;
    uint32_t dialled_id; /* 0 if it was accepted. */
    PB(PeerStatus) *status;
    uint64_t heard_ms;
    struct lattice__grpc_frames input;
    struct lattice__buffer output, snapshot_parts;
    size_t output_sent;
    lattice_error fault;

    struct raft_io_send *install_request; /* While a snapshot is being sent. */
    struct raft_message install;
    size_t install_sent;
};

/* A change that lattice_quorum_assign() has started. */
struct lattice__assignment {
    uint32_t id; /* 0: there is none. */
    lattice_member_role role;
    lattice_verdict_fn done;
    void *userdata;
    uint64_t progress, progress_ms;
};

struct lattice_quorum {
    struct lattice__replica replica;
    struct raft raft;
    struct lattice__disk disk;
    lattice_quorum_options options;
    struct lattice__quorum_host host;
    struct lattice__arena arena;
    struct lattice__loop *loop, own_loop; /* The second is unused if the caller lends one. */
    struct lattice__network own_network;
    struct lattice__task step;
    uint32_t id, known_leader;
    bool is_opening, is_closing;

    raft_io_tick_cb tick;
    raft_io_recv_cb deliver;
    struct lattice__timer *timer;
    uint64_t clock_ms, loop_ms, told_ms;
    uint64_t hurry_ms, hurry_end_ms; /* When to stand next, while the leader is known to be gone. */
    uint64_t stall_ms;               /* When it announced a long snapshot. */

    struct lattice__listener listener;
    struct lattice__endpoint address;
    struct lattice__list peers, links;
    size_t link_count;
    bool told_blank;

    struct lattice__list confirmations;
    uint64_t sent_ping;

    struct lattice__assignment assignment;
    uint64_t goal_ms;
};

/* storage.c: sets up `disk->io`, and returns libraft's result. */
int lattice__storage_open(struct lattice__disk *disk, struct lattice__loop *loop);
void lattice__snapshot_free(struct raft_snapshot *snapshot);

/* disk.c: opens the log, or makes one, and starts libraft on it. */
lattice_status lattice__disk_open(lattice_quorum *quorum, lattice_error *error);
/* Also after a failure to open. Runs the loop until the disk is done with. */
void lattice__disk_close(lattice_quorum *quorum);
void lattice__disk_check(lattice_quorum *quorum);
/* Where a member was last found, which the log does not follow. False if that was never noted. */
bool lattice__disk_recall_address(const lattice_quorum *quorum, uint32_t id, char *address,
                                  size_t capacity);
void lattice__disk_note_address(const lattice_quorum *quorum, uint32_t id, const char *address);

/* pulse.c: libraft's clock and ticks. */
void lattice__pulse_install(lattice_quorum *quorum);
void lattice__pulse_beat(void *userdata);
/* It stands still while this process does, so that a stall is not taken for the others' silence. */
uint64_t lattice__pulse_now_ms(lattice_quorum *quorum);
bool lattice__pulse_may_stall(struct lattice__replica *replica);
void lattice__pulse_on_message(lattice_quorum *quorum, struct raft_message *message);
/* Its connection was closed, so it is not waited for. */
void lattice__pulse_on_lost(lattice_quorum *quorum, raft_id id);
/* libraft's leader, even if it is not ready yet; 0 if there is none. */
raft_id lattice__pulse_get_leader(const lattice_quorum *quorum);

/* peers.c: keeps a link to each member. */
lattice_status lattice__peers_open(lattice_quorum *quorum, lattice_error *error);
void lattice__peers_close(lattice_quorum *quorum);
void lattice__peers_tend(lattice_quorum *quorum);
void lattice__peers_tell_status(lattice_quorum *quorum);
struct lattice__peer_record *lattice__peer_find(const lattice_quorum *quorum, uint32_t id);
/* Finds or adds. NULL when memory runs out. */
struct lattice__peer_record *lattice__peer_get(lattice_quorum *quorum, uint32_t id);
/* The link to the server with exactly this Raft id, or NULL. */
struct lattice__peer_link *lattice__peers_find_link(const lattice_quorum *quorum, raft_id id);
lattice_status lattice__peers_on_status(struct lattice__peer_link *link,
                                        const PB(PeerStatus) *status, lattice_error *error);
void lattice__peers_drop_link(struct lattice__peer_link *link, const char *cause, bool was_closed);
/* An address as libraft's configuration holds it, where each must differ, and the inverse. */
void lattice__address_write(char *text, size_t capacity, raft_id id, const char *address);
const char *lattice__address_read(const char *text);

/* link.c: one connection. It takes `fd`, or dials `endpoint` if that is -1. NULL: no memory. */
struct lattice__peer_link *lattice__peer_link_new(lattice_quorum *quorum, int fd,
                                                  const struct lattice__endpoint *endpoint);
void lattice__peer_link_free(struct lattice__peer_link *link);
void lattice__peer_link_write(struct lattice__peer_link *link, const PB(PeerMessage) *message);
int lattice__peer_link_send_raft(struct raft_io *io, struct raft_io_send *request,
                                 const struct raft_message *message, raft_io_send_cb sent);

/* confirm.c */
void lattice__confirm_step(lattice_quorum *quorum, bool may_repeat);

/* membership.c */
void lattice__membership_step(lattice_quorum *quorum);
size_t lattice__voter_count(const lattice_quorum *quorum);

#endif
