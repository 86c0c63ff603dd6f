/* The servers themselves: who they are, who leads, and which release they run. */
#include "base/text.h"
#include "base/version.h"
#include "service/server/handlers.h"

void lattice__members_describe(PB(PeerStatus) *status, void *userdata)
{
    struct lattice__server *server = userdata;
    server->status = (PB(ServerStatus))PB_INIT(SERVER_STATUS);
    server->status.api_endpoint = lattice__text_field(server->tls_endpoint);
    server->status.behaviour_version = lattice__behaviour_version();
    server->status.ledger_size = server->scribe.stored_size;
    server->status.ledger_fault = (char *)lattice__scribe_get_problem(server);
    status->server = &server->status;
    status->unready = !lattice__scribe_is_whole(server) || *server->status.ledger_fault;
}

static PB(Member) view_of(struct lattice__server *server, const lattice_member *member)
{
    static const PB(MemberRole) roles[] = {
        [LATTICE_MEMBER_STANDBY] = PB_ENUM(MEMBER_ROLE, STANDBY),
        [LATTICE_MEMBER_VOTER] = PB_ENUM(MEMBER_ROLE, VOTER),
        [LATTICE_MEMBER_LEADER] = PB_ENUM(MEMBER_ROLE, LEADER),
    };
    PB(Member) view = PB_INIT(MEMBER);
    view.id = member->id;
    view.raft_id = member->raft_id;
    view.role = roles[member->role];
    view.address = (char *)member->address;
    view.reachable = member->is_reachable != 0;
    view.applied_index = member->applied_index;

    PB(PeerStatus) own = PB_INIT(PEER_STATUS);
    const PB(PeerStatus) *status = lattice__quorum_get_peer(server->quorum, member->id);
    if (member->id == lattice_quorum_get_id(server->quorum)) {
        own.release = (char *)lattice_version();
        own.full = lattice__quorum_get_progress(server->quorum).is_full;
        lattice__members_describe(&own, server);
        status = &own;
    }
    if (!member->is_reachable || !status || !status->server)
        return view;
    view.api_endpoint = status->server->api_endpoint;
    view.version = status->release;
    view.behaviour_version = status->server->behaviour_version;
    view.ledger_size = status->server->ledger_size;
    view.problem = status->full                    ? "its disk is full"
                   : *status->server->ledger_fault ? status->server->ledger_fault
                   : status->unready               ? "it is catching up"
                                                   : "";
    return view;
}

struct roll {
    lattice_member listed[LATTICE__MOST_LISTED_MEMBERS];
    PB(Member) views[LATTICE__MOST_LISTED_MEMBERS], *pointers[LATTICE__MOST_LISTED_MEMBERS];
    size_t count;
};

static void call_roll(struct lattice__server *server, struct roll *roll)
{
    roll->count =
        lattice_quorum_get_members(server->quorum, roll->listed, ARRAY_LENGTH(roll->listed));
    roll->count = LESSER(roll->count, ARRAY_LENGTH(roll->listed));
    for (size_t i = 0; i < roll->count; i++) {
        roll->views[i] = view_of(server, &roll->listed[i]);
        roll->pointers[i] = &roll->views[i];
    }
}

lattice_status lattice__serve_raft_status(struct lattice__call *call, lattice_error *error)
{
    struct lattice__server *server = server_of(call);
    struct lattice__quorum_progress progress = lattice__quorum_get_progress(server->quorum);
    struct roll roll;
    call_roll(server, &roll);
    PB(RaftStatus) status = PB_INIT(RAFT_STATUS);
    status.id = lattice_quorum_get_id(server->quorum);
    status.leader_id = lattice_quorum_get_leader(server->quorum);
    status.term = progress.term;
    status.commit_index = progress.commit_index;
    status.epoch = server->state->records->epoch;
    status.behaviour_version = server->state->records->behaviour_version;
    status.members = roll.pointers;
    status.n_members = roll.count;
    return lattice__reply_built(call, &status, error);
}

static lattice_status reply_status(struct lattice__call *call, const lattice_verdict *verdict,
                                   lattice_error *error)
{
    (void)verdict;
    return lattice__serve_raft_status(call, error);
}

static lattice_status assign(struct lattice__call *call, const void *role, lattice_verdict_fn done,
                             void *userdata, lattice_error *error)
{
    const PB(MemberRequest) *request = call->request;
    return lattice_quorum_assign(
        server_of(call)->quorum, request->id, *(const lattice_member_role *)role,
        *request->address ? request->address : NULL, done, userdata, error);
}

/* A change goes on without its client, so its record must too. */
struct recording {
    struct lattice__server *server;
    PB(Origin) *origin;
    char text[320];
    lattice_verdict_fn done;
    void *userdata;
};

static void free_recording(struct recording *recording)
{
    lattice__message_free(recording->origin);
    lattice_free(recording);
}

DEFINE_OWNED(struct recording, free_recording)

static void record(const lattice_verdict *verdict, void *userdata)
{
    OWNED(free_recording) struct recording *recording = userdata;
    lattice_verdict outcome = *verdict;
    if (outcome.refusal.status ||
        lattice__server_note(recording->server, recording->origin, recording->text, recording->done,
                             recording->userdata, &outcome.refusal) != LATTICE_OK)
        recording->done(&outcome, recording->userdata);
}

static lattice_status assign_and_record(struct lattice__call *call, const void *role,
                                        lattice_verdict_fn done, void *userdata,
                                        lattice_error *error)
{
    const PB(MemberRequest) *request = call->request;
    OWNED(free_recording) struct recording *recording = lattice__calloc(1, sizeof(*recording));
    if (recording)
        *recording = (struct recording){ server_of(call), lattice__call_dup_origin(call), "", done,
                                         userdata };
    if (!recording || !recording->origin)
        return lattice__fail_nomem(error);
    lattice__text_format(recording->text, sizeof(recording->text), "member %u%s%s", request->id,
                         *request->address ? " at " : "", request->address);
    TRY(assign(call, role, record, recording, error));
    recording = NULL;
    return LATTICE_OK;
}

static lattice_member_role role_of(struct lattice__server *server, uint32_t id)
{
    struct roll roll;
    lattice_member_role role = LATTICE_MEMBER_NONE;
    call_roll(server, &roll);
    for (size_t i = 0; i < roll.count; i++) {
        if (roll.listed[i].id == id)
            role = GREATER(role, roll.listed[i].role);
    }
    return role;
}

static lattice_status change(struct lattice__call *call, lattice_member_role role,
                             lattice_error *error)
{
    const PB(MemberRequest) *request = call->request;
    if (lattice__call_was_done(call, &(uint64_t){ 0 }))
        return lattice__serve_raft_status(call, error);
    if (role == LATTICE_MEMBER_NONE && role_of(server_of(call), request->id) == LATTICE_MEMBER_NONE)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND,
                             "`lattice admin raft status` lists them.", "there is no member %u",
                             request->id);
    return lattice__call_await(call, assign_and_record, &role, reply_status, NULL, error);
}

lattice_status lattice__serve_add_member(struct lattice__call *call, lattice_error *error)
{
    const PB(MemberRequest) *request = call->request;
    if (!*request->address)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give its quorum.listen, as HOST:PORT.",
                             "member %u has no address", request->id);
    bool votes = role_of(server_of(call), request->id) > LATTICE_MEMBER_STANDBY;
    return change(call, votes ? LATTICE_MEMBER_VOTER : LATTICE_MEMBER_STANDBY, error);
}

lattice_status lattice__serve_promote_member(struct lattice__call *call, lattice_error *error)
{
    return change(call, LATTICE_MEMBER_VOTER, error);
}

lattice_status lattice__serve_remove_member(struct lattice__call *call, lattice_error *error)
{
    return change(call, LATTICE_MEMBER_NONE, error);
}

static lattice_status hand_over(struct lattice__call *call, const lattice_verdict *verdict,
                                lattice_error *error)
{
    (void)verdict;
    /* It is answered after this member has stopped leading. */
    lattice__list_remove(&call->link);
    return lattice__call_await(call, assign, &(lattice_member_role){ LATTICE_MEMBER_LEADER },
                               reply_status, NULL, error);
}

/* It is recorded first, since afterwards this member cannot. */
lattice_status lattice__serve_transfer(struct lattice__call *call, lattice_error *error)
{
    const PB(MemberRequest) *request = call->request;
    bool is_met = request->id == 0 || request->id == lattice_quorum_get_id(server_of(call)->quorum);
    if (is_met && lattice__call_was_done(call, &(uint64_t){ 0 }))
        return lattice__serve_raft_status(call, error);
    const char *text = request->id
                           ? lattice__arena_format(&call->arena, "asked for member %u", request->id)
                           : "asked for any member";
    return lattice__call_note(call, text, hand_over, NULL, error);
}

lattice_status lattice__serve_finalize(struct lattice__call *call, lattice_error *error)
{
    struct roll roll;
    call_roll(server_of(call), &roll);
    PB(Finalize) finalize = PB_INIT(FINALIZE);
    finalize.behaviour_version = lattice__behaviour_version();
    for (const PB(Member) *member = roll.views; member < roll.views + roll.count; member++) {
        if (!member->reachable)
            return lattice__fail(error, LATTICE_ERR_STATE, "Start it, or remove it.",
                                 "member %u is not reachable, so its release is unknown",
                                 member->id);
        if (member->behaviour_version != finalize.behaviour_version)
            return lattice__fail(error, LATTICE_ERR_STATE, "Upgrade every member first.",
                                 "member %u runs release %.40s, and the leader %s", member->id,
                                 member->version, lattice_version());
    }
    return lattice__call_commit(call, &PB_COMMAND(FINALIZE, .finalize = &finalize), reply_status,
                                NULL, error);
}
