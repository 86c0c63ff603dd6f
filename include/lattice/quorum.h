/* Replicates a state machine through Raft: a lattice_state, or your own. With one member it makes
 * that durable; with three or five it outlives any minority of them. */
#ifndef LATTICE_QUORUM_H
#define LATTICE_QUORUM_H

#include <stddef.h>
#include <stdint.h>

#include <lattice/error.h>
#include <lattice/state.h>

#ifdef __cplusplus
extern "C" {
#endif

/** One member. Use a handle from one thread at a time. Disk work also runs on libuv's thread pool.
 *  Its callbacks may read the machine and propose, but must not process, commit or free. */
typedef struct lattice_quorum lattice_quorum;

/** Your own state machine. The same commands must give the same state on every member. */
typedef struct lattice_machine {
    size_t size; /**< Set to sizeof(lattice_machine). */
    /** `verdict` starts zeroed; a command is refused there. A failure stops the member. */
    lattice_status (*apply)(const lattice_command *command, lattice_verdict *verdict,
                            void *userdata, lattice_error *error);
    /** Sets `*bytes` to memory from malloc(), which the quorum frees. */
    lattice_status (*save)(void **bytes, size_t *size, void *userdata, lattice_error *error);
    /** Replaces the whole state. */
    lattice_status (*restore)(const void *bytes, size_t size, void *userdata, lattice_error *error);
    /** May be NULL. Keeps out of the log a command that `apply` would fail on. */
    lattice_status (*check)(const lattice_command *command, void *userdata, lattice_error *error);
    void *userdata;
} lattice_machine;

/** A member starts to lead once it has applied all that was ever committed. */
typedef void (*lattice_leadership_fn)(int is_leading, void *userdata);

typedef struct lattice_quorum_options {
    size_t size;           /**< Set to sizeof(lattice_quorum_options). */
    const char *directory; /**< Made if it is missing. One process at a time may use it. */
    /** Give this or `machine`. It must outlive the quorum, and only the quorum may change it. A new
     * quorum starts from what it holds; in any other, that is replaced. */
    lattice_state *state;
    uint64_t snapshot_entries; /**< The most log entries between snapshots; 0 selects 8,192. */
    lattice_log_fn log;
    void *log_userdata;
    const lattice_machine *machine;
    lattice_leadership_fn on_leadership; /**< May be NULL. */
    void *userdata;

    /** "HOST:PORT" for other members. With NULL no port is opened, and the quorum has one member.
     */
    const char *listen;
    const char
        *advertise; /**< The host that others dial. NULL: that of `listen`, or this host's name. */
    const char *interface; /**< The network interface to use; NULL for any. */
    /** With `listen`: the files of pki.h. A member's id is the one in its certificate. */
    const char *tls_ca, *tls_cert, *tls_key;
    /** With `listen` and an empty directory: not 0 starts a new quorum, and 0 waits to be added to
     * one. */
    uint64_t bootstrap;
    uint64_t election_timeout_ms; /**< How long a silent leader is waited for; 0 selects 1 s. */
    uint64_t reserve_bytes; /**< With less room on disk, proposals are refused; 0 selects 64 MiB. */
} lattice_quorum_options;

/** If this member is the only voter, it returns once it leads. Otherwise the machine catches up as
 *  the quorum is processed. A state's events are sent again, from the last snapshot on. Fails with
 *  EXISTS if the directory is in use, and with CORRUPT, UNSUPPORTED, SYSTEM, INVALID or NOMEM.
 * @since 0.1 */
lattice_status lattice_quorum_new(const lattice_quorum_options *options, lattice_quorum **out,
                                  lattice_error *error);
/** Whatever is still under way gets UNAVAILABLE. Accepts NULL. @since 0.1 */
void lattice_quorum_free(lattice_quorum *quorum);

/** For your event loop: call lattice_quorum_process() when this descriptor is readable, or when
 *  lattice_quorum_get_timeout_ms() has passed. @since 0.1 */
int lattice_quorum_get_fd(const lattice_quorum *quorum);
/** Ask again before each wait. -1: no timer is due. @since 0.1 */
int lattice_quorum_get_timeout_ms(const lattice_quorum *quorum);
/** Does the work that is ready, without waiting. After a failure the quorum can only be freed.
 *  @since 0.1 */
lattice_status lattice_quorum_process(lattice_quorum *quorum, lattice_error *error);

/** @since 0.1 */
uint32_t lattice_quorum_get_id(const lattice_quorum *quorum);
/** The "HOST:PORT" that others dial, with the port chosen for 0. NULL without `listen`. @since 0.1
 */
const char *lattice_quorum_get_address(const lattice_quorum *quorum);
/** The leader's id, as far as this member knows; 0 if there is none. @since 0.1 */
uint32_t lattice_quorum_get_leader(const lattice_quorum *quorum);

typedef enum lattice_member_role {
    LATTICE_MEMBER_NONE = 0,
    LATTICE_MEMBER_STANDBY = 1, /**< It copies everything, and does not vote. */
    LATTICE_MEMBER_VOTER = 2,
    LATTICE_MEMBER_LEADER = 3,
} lattice_member_role;

/** Its layout never changes. */
typedef struct lattice_member {
    uint32_t id;
    lattice_member_role role;
    uint64_t raft_id; /**< A wiped member returns under a new one, and is listed twice meanwhile. */
    uint64_t applied_index; /**< As it last said, if it is reachable. */
    uint32_t is_reachable;
    char address[268];
} lattice_member;

/** Fills up to `capacity` of them, and returns how many there are. @since 0.1 */
size_t lattice_quorum_get_members(const lattice_quorum *quorum, lattice_member *members,
                                  size_t capacity);

/* The rest is for the leader. On another member these fail with UNAVAILABLE. One that fails never
 * calls `done`; otherwise it is called once, later. */

/** A refusal of UNAVAILABLE means that it may or may not have taken effect. */
typedef void (*lattice_verdict_fn)(const lattice_verdict *verdict, void *userdata);

/** Queues a copy of `command`; those queued together share one write to disk. Verdicts come in
 *  order, once a majority has stored the command. `done` may be NULL. Fails as the machine's check
 *  does, and with LIMIT above 64 MiB and while the disk is full or 256 MiB are waiting.
 *  @since 0.1 */
lattice_status lattice_quorum_propose(lattice_quorum *quorum, const lattice_command *command,
                                      lattice_verdict_fn done, void *userdata,
                                      lattice_error *error);
/** Proposes and waits. A refusal is returned as the error. `result` may be NULL. @since 0.1 */
lattice_status lattice_quorum_commit(lattice_quorum *quorum, const lattice_command *command,
                                     uint64_t *result, lattice_error *error);
/** Asks a majority whether this member still leads. If it does, the machine then reflects every
 *  command that was acknowledged before this call. Nothing is written. @since 0.1 */
lattice_status lattice_quorum_confirm(lattice_quorum *quorum, lattice_verdict_fn done,
                                      void *userdata, lattice_error *error);
/** Adds, promotes, demotes, removes or hands over to a member, so that it has `role`. Adding takes
 *  its `address`, which may otherwise be NULL. To hand over, `id` may be 0 for the voter that is
 *  furthest on. Fails with STATE during another change and for one that would leave no majority,
 * and with NOT_FOUND or INVALID. It is refused with TIMEOUT if the member makes no progress for 10
 * s. @since 0.1 */
lattice_status lattice_quorum_assign(lattice_quorum *quorum, uint32_t id, lattice_member_role role,
                                     const char *address, lattice_verdict_fn done, void *userdata,
                                     lattice_error *error);

#ifdef __cplusplus
}
#endif

#endif
