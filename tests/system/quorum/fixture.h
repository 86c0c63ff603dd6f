/* Real members on loopback, all run by one thread. Each replicates a tally of its commands. */
#ifndef LATTICE_TESTS_SYSTEM_QUORUM_FIXTURE_H
#define LATTICE_TESTS_SYSTEM_QUORUM_FIXTURE_H

#include <lattice/pki.h>
#include <lattice/quorum.h>

#include "../../support/test.h"
#include "base/macros.h"
#include "system/os/file.h"

enum {
    MOST_MEMBERS = 5,
    SHORT_TIMEOUT_MS = 300,
    PATIENCE_MS = 15000,
};

/* It refuses the command "refuse", fails on "fail", and keeps "garbage" out of the log. */
struct tally {
    uint64_t count, hash;
    uint64_t padding_bytes; /* Makes its snapshots larger. */
};

struct member {
    uint32_t id;
    lattice_quorum *quorum;
    lattice_quorum_options options; /* For its next start. */
    lattice_machine machine;
    struct tally tally;
    unsigned save_count, restore_count, leadership_count;
    bool is_leading;
    bool is_frozen; /* It is not run, and its connections stay open. */
    bool may_fail;
    lattice_error failure;
    struct lattice__path directory, ca, cert, key;
    char address[32];
    int port_holder;
    char log[16384];
};

/* By id, so the first is unused. */
extern struct member members[MOST_MEMBERS + 1];
/* The CA's directory. */
extern struct lattice__path pki;

void set_up_members(void);
void tear_down_members(void);

/* Has the member use a new certificate from the CA in `directory`, which is made if missing. */
void certify(struct member *member, const char *directory, lattice_holder_kind kind,
             const char *name, uint64_t lifetime_ms);
void move_to_new_port(struct member *member);
void set_election_timeouts(uint64_t timeout_ms);
void set_snapshot_entries(uint64_t count);

lattice_status try_start(struct member *member);
void start(struct member *member);
void stop(struct member *member);
void wipe(struct member *member);
/* Starts the members from 1 to `count` as voters, of which the first leads. */
void form_quorum(uint32_t count);

/* Runs each member once. Fails the test when `deadline_ms` has passed. */
void run_members(uint64_t deadline_ms, const char *awaited);
uint64_t now_ms(void);
#define RUN_UNTIL(condition)                                            \
    for (uint64_t deadline_ms_ = now_ms() + PATIENCE_MS; !(condition);) \
    run_members(deadline_ms_, #condition)

struct outcome {
    lattice_verdict verdict;
    unsigned count;
};
/* Takes a struct outcome. */
void keep_outcome(const lattice_verdict *verdict, void *userdata);
/* These wait for the verdict, and put a refusal in `last_error`. */
lattice_status await(struct outcome *outcome);
lattice_status commit_on(struct member *member, const char *text);
lattice_status confirm_on(struct member *member);
lattice_status assign_on(struct member *member, uint32_t id, lattice_member_role role,
                         const char *address);

/* Waits until one that is not frozen leads. */
struct member *leader(void);
/* Each in an entry of its own. */
void commit_many(unsigned count);
/* Starts the member if need be. */
void add(struct member *member, lattice_member_role role);
/* Waits until all that run have the same tally, of `count` commands. */
void await_agreement(uint64_t count);
void await_log(const struct member *member, const char *part);

/* The list of members as `viewer` has it, such as "1L 2V 3S". One out of reach is as in "2V?". */
const char *roster(const struct member *viewer);
void await_roster(const struct member *viewer, const char *expected);
/* Its first entry in the list of `viewer`; zeroed if it has none. */
lattice_member listing(const struct member *viewer, uint32_t id);

size_t count_files(const struct member *member, const char *pattern);
/* The matching file that comes last by version order. */
struct lattice__path last_file(const struct member *member, const char *pattern);

#endif
