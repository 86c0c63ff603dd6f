/* A member's life. The fixture's own kill only pauses, so a crash closes its Raft instance. */
#include "member.h"

#include <string.h>

#include "history.h"

enum {
    FIRST_INDEX = 2,
    HEARTBEAT_MS = 100,
    INSTALL_TIMEOUT_MS = 600000,
};

struct member members[MEMBER_COUNT];

static struct member *member_of(struct lattice__replica *replica)
{
    return CONTAINER_OF(replica, struct member, replica);
}

struct member *member_of_io(const struct raft_io *io)
{
    return &members[((struct raft *)io->data)->id - 1];
}

struct member *find_leader(bool may_be_stale)
{
    struct member *found = NULL;
    FOR_EACH_MEMBER (member) {
        if (member->is_serving &&
            (!found || (may_be_stale ? one_in(2) : member->replica.term > found->replica.term)))
            found = member;
    }
    return found;
}

static void wake(struct lattice__replica *replica)
{
    member_of(replica)->is_woken = true;
}

static void on_leadership(struct lattice__replica *replica)
{
    if (replica->is_leading)
        leader_open(member_of(replica));
    else
        leader_close(member_of(replica));
}

static void on_failure(struct lattice__replica *replica, const lattice_error *failure)
{
    violate(CALL_FAILED, "member %llu stopped: %s", member_of(replica)->id, failure->message);
}

static bool may_stall(struct lattice__replica *replica)
{
    (void)replica;
    return true;
}

static lattice_status apply_and_compare(const lattice_command *command, lattice_verdict *verdict,
                                        void *state, lattice_error *error)
{
    TRY(lattice_state_apply(state, command, verdict, error));
    history_compare(((lattice_state *)state)->userdata, command, verdict);
    return LATTICE_OK;
}

static void trace_raft(struct raft_tracer *tracer, int type, const void *data)
{
    const struct raft_tracer_info *info = data;
    if (type == RAFT_TRACER_DIAGNOSTIC && info->diagnostic.level <= 3)
        trace("raft %llu: %s", ((struct member *)tracer->impl)->id, info->diagnostic.message);
}

/* The fixture looks at every instance, so one that is down is made anew, and not started. */
static void renew_raft(struct member *member)
{
    static const struct lattice__replica_ops ops = { wake, on_leadership, on_failure, may_stall };
    struct raft *raft = member->raft;
    struct raft_io *io = raft->io;
    raft_close(raft, NULL);
    lattice__replica_close(&member->replica);
    lattice_state_free(member->state);

    lattice_state_options options = { sizeof(options), leader_on_event, member, .keep_entries = 1 };
    MUST(lattice_state_new(&options, &member->state, &last_error));
    member->replica = (struct lattice__replica){ raft, &ops, lattice__state_machine(member->state),
                                                 .snapshot_entries = member->snapshot_entries };
    member->replica.machine.apply = apply_and_compare;
    lattice__replica_open(&member->replica);

    static const char *const addresses[MEMBER_COUNT] = { "1", "2", "3", "4", "5", "6", "7", "8" };
    memset(raft, 0, sizeof(*raft));
    if (raft_init(raft, io, &member->replica.fsm, member->id, addresses[member->id - 1]) != 0)
        violate(CALL_FAILED, "raft_init: %s", raft_errmsg(raft));
    member->tracer = (struct raft_tracer){ member, 2, trace_raft };
    raft->tracer = run.is_traced ? &member->tracer : NULL;
    raft_set_election_timeout(raft, ELECTION_TIMEOUT_MS);
    raft_set_heartbeat_timeout(raft, HEARTBEAT_MS);
    raft_set_install_snapshot_timeout(raft, INSTALL_TIMEOUT_MS);
    lattice__replica_tune(&member->replica);
}

void member_start(struct member *member)
{
    trace("member %llu starts", member->id);
    member->status = MEMBER_UP;
    member->is_woken = true;
    member->raft->now = now_ms();
    raft_seed(member->raft, below(UINT32_MAX));
    if (raft_start(member->raft) != 0)
        violate(CALL_FAILED, "raft_start: %s", raft_errmsg(member->raft));
}

void member_crash(struct member *member)
{
    trace("member %llu crashes", member->id);
    member->status = MEMBER_DOWN;
    leader_close(member);
    renew_raft(member);
}

void member_step(struct member *member)
{
    if (member->status == MEMBER_DOWN && now_ms() >= member->restart_ms)
        member_start(member);
    if (member->status != MEMBER_UP)
        return;
    disk_step(member);
    ledger_step(member);
    leader_step(member);
    if (member->is_woken) {
        member->is_woken = false;
        lattice__replica_step(&member->replica);
    }
}

static void found_quorum(struct member *member)
{
    struct lattice__replica *replica = &member->replica;
    replica->quorum_id = 1;
    MUST(lattice__replica_save(replica, FIRST_INDEX, &last_error));
    struct raft_server self = { member->id, member->raft->address, RAFT_VOTER };
    disk_found(&member->disk,
               &(struct raft_snapshot){ FIRST_INDEX, 1, .configuration = { &self, 1 }, 1,
                                        replica->snapshot, ARRAY_LENGTH(replica->snapshot) });
    lattice__replica_drop_snapshot(replica);
}

void members_open(void)
{
    static struct raft_fsm no_machine = { .version = 1 };
    for (unsigned i = 0; i < MEMBER_COUNT; i++) {
        if (raft_fixture_grow(&run.fixture, &no_machine) != 0)
            violate(CALL_FAILED, "the fixture cannot grow");
        struct member *member = &members[i];
        *member = (struct member){ .id = i + 1, .raft = raft_fixture_get(&run.fixture, i) };
        member->fixture_io = *member->raft->io;
        member->disk = (struct disk){ .first_index = 1, .latency_ms = between(2, 20) };
        member->snapshot_entries = one_in(3) ? between(40, 200) : between(2, 30);
        disk_attach(member->raft->io);
        network_attach(member);
        renew_raft(member);
    }
    found_quorum(&members[0]);
    member_start(&members[0]);
}

void members_close(void)
{
    FOR_EACH_MEMBER (member) {
        if (member->status == MEMBER_UP)
            member_crash(member);
        lattice_state_free(member->state);
        disk_erase(&member->disk);
    }
}
