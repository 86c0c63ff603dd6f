/* The records of the state. Only the files of this folder change them. */
#ifndef LATTICE_CORE_STATE_MODEL_H
#define LATTICE_CORE_STATE_MODEL_H

#include <lattice/state.h>

#include "base/list.h"
#include "base/map.h"
#include "core/merkle/tree.h"
#include "core/message/job.h"
#include "core/state/requests.h"

#define LATTICE__DEFAULT_TENANT "default"
#define LATTICE__OPERATOR_HOLD "operator"
#define LATTICE__AGENT_HOLD "agent"
#define LATTICE__DEFAULT_STORED_BYTES (UINT64_C(4) << 30)

enum {
    LATTICE__COMMAND_VERSION = 1,
    LATTICE__SNAPSHOT_VERSION = 1,
    LATTICE__RECORD_VERSION = 1,
    LATTICE__FIRST_EPOCH = 1,
    LATTICE__NO_EXIT_CODE = -1,
    LATTICE__DEFAULT_LIVE_ALLOCATIONS = 1000000,
    LATTICE__DEFAULT_FINISHED_ALLOCATIONS = 4096,
};

struct lattice__tenant {
    struct lattice__list link;
    uint64_t live_allocations;
    uint32_t max_nodes, nodes_in_use;
    char name[];
};

struct lattice__hold {
    struct lattice__list link;
    PB(Hold) *hold;
};

struct lattice__node {
    struct lattice__list link, holds;
    PB(Register) *registration;
    PB(NodeOverrides) *overrides; /* May be NULL. */
    uint64_t number;              /* Rises in the order that nodes joined. */
    /* The attempt whose processes may be here. It outlasts the attempt, until they are gone. */
    uint64_t owner;
    uint32_t owner_attempt;
    PB(NodeState) liveness; /* Ready, Degraded or Down. */
    /* After a restore: it has not reported; no job starts until it has, or is Down; its owner is an
     * attempt that the backup does not know, and which is left to run. */
    bool is_unseen, is_awaited, has_stranger;
    char name[];
};

/* A script or an environment, stored once however many jobs have it. */
struct lattice__blob {
    struct lattice__blob *next_with_hash;
    uint64_t hash;
    size_t references; /* By jobs. Only these count against the limit, since they are replicated. */
    size_t pins, size;
    uint8_t bytes[];
};

/* An entry of the ledger. */
struct lattice__leaf {
    struct lattice__list link;
    struct lattice__blob *script, *env; /* Of a job that has ended. Each may be NULL. */
    size_t size;
    uint8_t entry[];
};

struct lattice__allocation {
    struct lattice__list link, history_link;
    uint64_t id;
    PB(Submission) *submission;         /* Its script and environment are in the blobs, */
    struct lattice__blob *script, *env; /* which are NULL if empty, and once it has ended. */
    struct lattice__tenant *tenant;     /* NULL once it has ended. */
    uint64_t record;                    /* Its entry in the ledger, once it has ended. */

    char **nodes; /* Of the last attempt; one block, ended by NULL. */
    size_t node_count;
    uint64_t gpus;
    uint64_t submit_time_ms, start_time_ms, end_time_ms;
    PB(AllocationState) state;
    uint32_t attempt;
    bool is_held;

    PB(Cause) cause; /* While it runs, any cause means that it is being stopped. */
    uint32_t failed_node;
    char *detail; /* The node's message, or who cancelled it. May be NULL. */
    int32_t exit_code;
    uint32_t signal;
};

struct lattice__records {
    struct lattice__map tenants_by_name, nodes_by_name, allocations_by_id, blobs_by_hash;
    struct lattice__list tenants, nodes, allocations; /* Each in the order of creation. */
    struct lattice__list finished;                    /* In the order of ending. */
    uint64_t last_id, last_node_number, command_count, finished_count;
    uint64_t stored_bytes; /* Of specs and blobs. */
    uint64_t live_limit, finished_limit, stored_limit_bytes;
    struct lattice__requests requests;
    uint32_t behaviour_version;
    uint64_t epoch, awaited_count;

    lattice_public_key ledger_key;
    struct lattice__frontier frontier;
    struct lattice__list unrecorded; /* Jobs whose entry is still to be made. */
    struct lattice__list leaves;     /* The last entries. How many differs between replicas. */
    uint64_t leaf_count;
    /* Each job that has left the state is within so many entries, and had ended by this time. */
    uint64_t forgotten_size, forgotten_end_ms;
};

struct lattice_state {
    struct lattice__records *records;
    lattice_event_fn on_event;
    void *userdata;
    bool keeps_entries;
};

PB(Limits) lattice__state_limits(const lattice_state *state);

/* Each returns NULL for what is not there. */
struct lattice__tenant *lattice__state_tenant(const lattice_state *state, const char *name);
struct lattice__node *lattice__state_node(const lattice_state *state, const char *name);
struct lattice__allocation *lattice__state_allocation(const lattice_state *state, uint64_t id);
/* The allocation whose present attempt runs on the node. */
struct lattice__allocation *lattice__node_allocation(const lattice_state *state,
                                                     const struct lattice__node *node);

/* These fail with NOT_FOUND instead. */
lattice_status lattice__state_find_tenant(const lattice_state *state, const char *name,
                                          struct lattice__tenant **tenant, lattice_error *error);
lattice_status lattice__state_find_node(const lattice_state *state, const char *name,
                                        struct lattice__node **node, lattice_error *error);
lattice_status lattice__state_find_allocation(const lattice_state *state, uint64_t id,
                                              struct lattice__allocation **allocation,
                                              lattice_error *error);
/* The name of the tenant that a job would belong to. */
char *lattice__spec_tenant(const lattice_state *state, const PB(AllocationSpec) *spec);

/* These two borrow from what they are given, and leave out the script and the environment. */
PB(StoredAllocation) lattice__allocation_store(const struct lattice__allocation *allocation);
struct lattice__allocation lattice__allocation_borrow(const PB(StoredAllocation) *stored);
/* Reads an entry of the ledger. Fails with CORRUPT, UNSUPPORTED or NOMEM. */
lattice_status lattice__record_unpack(struct lattice__arena *arena, const void *entry, size_t size,
                                      PB(LedgerRecord) **record, lattice_error *error);

static inline bool lattice__allocation_has_ended(const struct lattice__allocation *allocation)
{
    return allocation->state != PB_ENUM(ALLOCATION_STATE, PENDING) &&
           allocation->state != PB_ENUM(ALLOCATION_STATE, RUNNING);
}

/* Alive and not held. It may be busy. */
bool lattice__node_is_in_service(const struct lattice__node *node);
bool lattice__node_is_disabled(const struct lattice__node *node);
/* Empty when memory runs out. */
PB(Hold) **lattice__node_holds(struct lattice__arena *arena, const struct lattice__node *node,
                               size_t *count);
/* What the agent reported, under any overrides. It borrows their text. */
PB(NodeAttributes) lattice__node_attributes(const struct lattice__node *node);

/* The rule for the names of nodes, tenants, features and groups. `what` names the kind. */
lattice_status lattice__name_check(const char *what, const char *name, lattice_error *error);

/* Stamps the command with the format's version, and packs it. */
lattice_status lattice__command_pack(PB(Command) *command, lattice_command *out,
                                     lattice_error *error);
/* Fails as lattice_state_apply() would, for bytes that it could give no verdict on. */
lattice_status lattice__command_unpack(struct lattice__arena *arena, const lattice_command *bytes,
                                       PB(Command) **command, lattice_error *error);

#endif
