#include "base/options.h"
#include "system/net/socket.h"
#include "system/os/file.h"
#include "system/quorum/member.h"

enum {
    DEFAULT_SNAPSHOT_ENTRIES = 8192,
    DEFAULT_ELECTION_TIMEOUT_MS = 1000,
    LEAST_ELECTION_TIMEOUT_MS = 200,
    LONGEST_ELECTION_TIMEOUT_MS = 600000,
    DEFAULT_RESERVE_BYTES = 64 << 20,
    MOST_WAITING_BYTES = 256 << 20,
    LARGEST_COMMAND_BYTES = 64 << 20, /* Its entry must fit a frame between members. */
};

static lattice_quorum *quorum_of(struct lattice__replica *replica)
{
    return CONTAINER_OF(replica, lattice_quorum, replica);
}

uint32_t lattice_quorum_get_id(const lattice_quorum *quorum)
{
    return quorum->id;
}

uint32_t lattice_quorum_get_leader(const lattice_quorum *quorum)
{
    raft_id leader = quorum->deliver ? lattice__pulse_get_leader(quorum) : 0;
    return leader == quorum->raft.id && !quorum->replica.is_leading ? 0 : member_of(leader);
}

static void step(void *userdata)
{
    lattice_quorum *quorum = userdata;
    if (quorum->is_closing || !quorum->deliver)
        return;
    lattice__replica_step(&quorum->replica);
    lattice__confirm_step(quorum, false);
    lattice__membership_step(quorum);
    /* The leader waits to hear this before it promotes. */
    if (quorum->told_blank && quorum->replica.quorum_id) {
        lattice__disk_check(quorum);
        lattice__peers_tell_status(quorum);
    }

    uint32_t leader = lattice_quorum_get_leader(quorum);
    if (leader == quorum->known_leader)
        return;
    quorum->known_leader = leader;
    if (leader && quorum->options.listen)
        lattice__log(&quorum->replica.log, LATTICE_LOG_INFO, "member %u leads, in term %llu",
                     leader, raft_current_term(&quorum->raft));
    if (quorum->host.on_news)
        quorum->host.on_news(quorum->options.userdata);
}

static void wake(struct lattice__replica *replica)
{
    lattice__task_defer(&quorum_of(replica)->step, quorum_of(replica)->loop);
}

static void on_leadership(struct lattice__replica *replica)
{
    lattice_quorum *quorum = quorum_of(replica);
    wake(replica);
    if (quorum->options.on_leadership)
        quorum->options.on_leadership(replica->is_leading, quorum->options.userdata);
    if (!replica->is_leading)
        lattice__confirm_step(quorum, false);
    if (quorum->is_opening)
        lattice__loop_stop(quorum->loop);
}

static void on_failure(struct lattice__replica *replica, const lattice_error *failure)
{
    lattice__loop_fail(quorum_of(replica)->loop, failure);
}

static lattice_status read_options(lattice_quorum *quorum, const lattice_quorum_options *given,
                                   lattice_error *error)
{
    static const struct lattice__replica_ops ops = { wake, on_leadership, on_failure,
                                                     lattice__pulse_may_stall };
    lattice_quorum_options *options = &quorum->options;
    struct lattice__replica *replica = &quorum->replica;
    TRY(lattice__options_copy(options, sizeof(*options), given, error));
    *replica = (struct lattice__replica){
        .raft = &quorum->raft,
        .ops = &ops,
        .machine = lattice__state_machine(options->state),
        .log = { options->log, options->log_userdata },
        .snapshot_entries = options->snapshot_entries
                                ? LESSER(options->snapshot_entries, UINT32_MAX)
                                : DEFAULT_SNAPSHOT_ENTRIES,
    };
    lattice__replica_open(replica);
    if (options->machine)
        TRY(lattice__options_copy(&replica->machine, sizeof(replica->machine), options->machine,
                                  error));
    if (!options->directory || !options->state == !options->machine || !replica->machine.apply ||
        !replica->machine.save || !replica->machine.restore)
        return lattice__fail(error, LATTICE_ERR_INVALID, "",
                             "a quorum needs a directory, and either a state or a machine that "
                             "applies, saves and restores");

    if (!options->election_timeout_ms)
        options->election_timeout_ms = DEFAULT_ELECTION_TIMEOUT_MS;
    if (options->election_timeout_ms < LEAST_ELECTION_TIMEOUT_MS ||
        options->election_timeout_ms > LONGEST_ELECTION_TIMEOUT_MS)
        return lattice__fail(error, LATTICE_ERR_INVALID, "",
                             "the election timeout must be from 200 ms to 10 minutes");
    if (!options->reserve_bytes)
        options->reserve_bytes = DEFAULT_RESERVE_BYTES;
    quorum->disk.directory = lattice__arena_strdup(&quorum->arena, options->directory);
    if (options->interface)
        options->interface = lattice__arena_strdup(&quorum->arena, options->interface);
    return quorum->arena.failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

static lattice_status open_own_network(lattice_quorum *quorum, lattice_error *error)
{
    const lattice_quorum_options *options = &quorum->options;
    struct lattice__tls_files files = { options->tls_ca, options->tls_cert, options->tls_key };
    quorum->own_network =
        (struct lattice__network){ &quorum->own_loop, .interface = options->interface };
    quorum->host.network = &quorum->own_network;
    TRY(lattice__loop_open(&quorum->own_loop, error));
    if (!options->listen || !files.ca || !files.cert || !files.key)
        return LATTICE_OK;
    TRY(lattice__interface_check(options->interface, error));
    return lattice__tls_new(&files, &quorum->replica.log, &quorum->own_network.tls, error);
}

static lattice_status open_member(lattice_quorum *quorum, lattice_error *error)
{
    if (!quorum->host.network)
        TRY(open_own_network(quorum, error));
    const struct lattice__tls *tls = quorum->host.network->tls;
    quorum->loop = quorum->host.network->loop;
    quorum->id = tls ? lattice__tls_get_self(tls)->member_id : quorum->host.id;
    if (quorum->options.listen &&
        (!tls || lattice__tls_get_self(tls)->kind != LATTICE_HOLDER_MEMBER))
        return lattice__fail(
            error, LATTICE_ERR_INVALID, "Make them with `lattice admin pki issue --member ID`.",
            "to listen for other members it needs a CA, and a member's certificate and key");
    quorum->timer = lattice__timer_new(quorum->loop, lattice__pulse_beat, quorum);
    if (!quorum->timer)
        return lattice__fail_nomem(error);

    TRY(lattice__directory_make(quorum->disk.directory, 0700, error));
    TRY(lattice__directory_lock(quorum->disk.directory, &quorum->disk.lock, error));
    if (quorum->options.listen)
        TRY(lattice__peers_open(quorum, error));
    TRY(lattice__disk_open(quorum, error));
    lattice__disk_check(quorum);
    if (!quorum->options.listen &&
        (lattice__voter_count(quorum) > 1 || raft_state(&quorum->raft) != RAFT_LEADER))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Set quorum.listen again.",
                             "member %u is one of several, and has no port for the others",
                             quorum->id);

    wake(&quorum->replica);
    TRY(lattice__loop_process(quorum->loop, error));
    while (raft_state(&quorum->raft) == RAFT_LEADER && !quorum->replica.is_leading)
        TRY(lattice__loop_run(quorum->loop, error));
    quorum->is_opening = false;
    return LATTICE_OK;
}

lattice_status lattice__quorum_new(const struct lattice__quorum_host *host,
                                   const lattice_quorum_options *options, lattice_quorum **out,
                                   lattice_error *error)
{
    lattice_quorum *quorum = lattice__calloc(1, sizeof(*quorum));
    if (!quorum)
        return lattice__fail_nomem(error);
    quorum->disk.lock = -1;
    quorum->host = *host;
    quorum->step = (struct lattice__task){ step, quorum };
    quorum->is_opening = true;
    *out = quorum;
    lattice_status status = read_options(quorum, options, error);
    if (status == LATTICE_OK)
        status = open_member(quorum, error);
    if (status != LATTICE_OK) {
        lattice_quorum_free(quorum);
        *out = NULL;
    }
    return status;
}

lattice_status lattice_quorum_new(const lattice_quorum_options *options, lattice_quorum **out,
                                  lattice_error *error)
{
    return lattice__quorum_new(&(struct lattice__quorum_host){ 0 }, options, out, error);
}

void lattice_quorum_free(lattice_quorum *quorum)
{
    if (!quorum)
        return;
    quorum->is_closing = true;
    quorum->replica.is_leading = false;
    lattice__timer_free(MOVE(quorum->timer));
    lattice__confirm_step(quorum, false);
    if (quorum->assignment.id)
        lattice__membership_step(quorum);
    lattice__peers_close(quorum);
    lattice__disk_close(quorum);
    lattice__replica_close(&quorum->replica);
    lattice__task_cancel(&quorum->step);
    lattice__tls_free(quorum->own_network.tls);
    lattice__loop_close(&quorum->own_loop);
    lattice__arena_clear(&quorum->arena);
    lattice_free(quorum);
}

lattice_status lattice__quorum_check_room(const lattice_quorum *quorum, lattice_error *error)
{
    uint32_t full_id = quorum->disk.is_full ? quorum->id : 0, other_id = 0;
    size_t full_count = 0;
    LIST_FOR_EACH (peer, &quorum->peers, struct lattice__peer_record, link) {
        const PB(PeerStatus) *status = peer->current ? peer->current->status : NULL;
        if (status && status->full &&
            lattice__replica_rank(&quorum->replica, status->raft_id) == LATTICE__RANK_VOTER) {
            full_count++;
            other_id = peer->id;
        }
    }
    if (!full_id && full_count && 2 * full_count >= lattice__voter_count(quorum))
        full_id = other_id;
    if (full_id)
        return lattice__fail(
            error, LATTICE_ERR_LIMIT,
            "Free some space there; changes are then taken again. Running jobs go on.",
            "the disk of member %u is full, so the change was not made", full_id);
    if (quorum->replica.waiting_bytes > MOST_WAITING_BYTES)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "Check the server's disk, and try again.",
                             "more than %d MiB of changes are waiting to be stored",
                             MOST_WAITING_BYTES >> 20);
    return LATTICE_OK;
}

lattice_status lattice__quorum_enqueue(lattice_quorum *quorum, const lattice_command *command,
                                       lattice_verdict_fn done, void *userdata,
                                       lattice_error *error)
{
    if (!command)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "command is NULL");
    if (command->size > LARGEST_COMMAND_BYTES)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "Split it.",
                             "a command of %zu bytes is larger than %d MiB", command->size,
                             LARGEST_COMMAND_BYTES >> 20);
    return lattice__replica_propose(&quorum->replica, command, done, userdata, error);
}

lattice_status lattice_quorum_propose(lattice_quorum *quorum, const lattice_command *command,
                                      lattice_verdict_fn done, void *userdata, lattice_error *error)
{
    const lattice_machine *machine = &quorum->replica.machine;
    TRY(lattice__quorum_check_room(quorum, error));
    /* A command that cannot be applied would stop every member at every start. */
    if (command && machine->check)
        TRY(machine->check(command, machine->userdata, error));
    return lattice__quorum_enqueue(quorum, command, done, userdata, error);
}

struct commit {
    struct lattice__loop *loop;
    lattice_verdict verdict;
    bool is_done;
};

static void on_committed(const lattice_verdict *verdict, void *userdata)
{
    struct commit *commit = userdata;
    commit->verdict = *verdict;
    commit->is_done = true;
    lattice__loop_stop(commit->loop);
}

lattice_status lattice_quorum_commit(lattice_quorum *quorum, const lattice_command *command,
                                     uint64_t *result, lattice_error *error)
{
    struct commit commit = { .loop = quorum->loop };
    TRY(lattice_quorum_propose(quorum, command, on_committed, &commit, error));
    while (!commit.is_done) {
        lattice_status status = lattice__loop_run(commit.loop, error);
        if (status != LATTICE_OK) {
            lattice__replica_forget(&quorum->replica, &commit);
            return status;
        }
    }
    if (commit.verdict.refusal.status)
        return lattice__error_copy(error, &commit.verdict.refusal);
    if (result)
        *result = commit.verdict.result;
    return LATTICE_OK;
}

struct lattice__quorum_progress lattice__quorum_get_progress(const lattice_quorum *quorum)
{
    const struct lattice__replica *replica = &quorum->replica;
    return (struct lattice__quorum_progress){
        .term = quorum->raft.current_term,
        .commit_index = quorum->raft.commit_index,
        .applied_index = quorum->raft.last_applied,
        .is_blank = !replica->quorum_id,
        .is_alone = replica->is_leading && lattice__voter_count(quorum) == 1,
        .is_handing_over = replica->goal.id && replica->goal.rank == LATTICE__RANK_LEADER,
        .is_full = quorum->disk.is_full,
    };
}

int lattice_quorum_get_fd(const lattice_quorum *quorum)
{
    return lattice__loop_get_fd(quorum->loop);
}

int lattice_quorum_get_timeout_ms(const lattice_quorum *quorum)
{
    return lattice__loop_get_timeout_ms(quorum->loop);
}

lattice_status lattice_quorum_process(lattice_quorum *quorum, lattice_error *error)
{
    return lattice__loop_process(quorum->loop, error);
}
