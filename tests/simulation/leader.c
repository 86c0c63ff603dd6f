/* The controllers, wired as the server wires them while it leads. */
#include "base/memory.h"
#include "client.h"
#include "connection.h"

enum {
    HEARTBEAT_TIMEOUT_MS = 3 * AGENT_HEARTBEAT_MS,
    GRACE_MS = 1000,
};

struct proposal {
    struct member *member;
    struct lattice__decision decision;
};

void leader_propose(struct member *member, PB(Command) *command, lattice_verdict_fn done,
                    void *userdata)
{
    lattice_command packed;
    command->time_ms = now_ms();
    MUST(lattice__command_pack(command, &packed, &last_error));
    MUST(lattice__replica_propose(&member->replica, &packed, done, userdata, &last_error));
    lattice_free(packed.data);
}

static void on_verdict(const lattice_verdict *verdict, void *userdata)
{
    OWNED(lattice_free) struct proposal *proposal = userdata;
    if (verdict->refusal.status == LATTICE_OK || !proposal->member->is_serving)
        return;
    tally(REFUSED_DECISIONS);
    lattice__scheduling_on_refused(&proposal->member->scheduling, proposal->decision, now_ms());
    proposal->member->has_news = true;
}

static lattice_status propose(PB(Command) *command, void *member, lattice_error *error)
{
    (void)error;
    if (!lattice__decision_in(command).job_id) {
        leader_propose(member, command, NULL, NULL);
        return LATTICE_OK;
    }
    struct proposal proposal = { member, lattice__decision_in(command) };
    leader_propose(member, command, on_verdict,
                   present(lattice__memdup(&proposal, sizeof(proposal))));
    return LATTICE_OK;
}

void leader_open(struct member *member)
{
    trace("member %llu leads in term %llu", member->id, member->replica.term);
    tally(ELECTIONS);
    const struct member *rival = find_leader(false);
    if (!rival || rival->replica.term < member->replica.term)
        clients_check_leader(member);

    struct lattice__proposer proposer = { propose, member };
    member->liveness =
        (struct lattice__liveness){ member->state, proposer, HEARTBEAT_TIMEOUT_MS, GRACE_MS };
    member->scheduling = (struct lattice__scheduling){ member->state, &member->liveness, proposer };
    MUST(lattice__liveness_open(&member->liveness, now_ms(), &last_error));
    MUST(lattice__scheduling_open(&member->scheduling, now_ms(), &last_error));
    member->is_serving = member->has_news = true;
}

void leader_close(struct member *member)
{
    if (!member->is_serving)
        return;
    trace("member %llu no longer leads", member->id);
    member->is_serving = false;
    sessions_close(member);
    lattice__scheduling_close(&member->scheduling);
    lattice__liveness_close(&member->liveness);
}

void leader_on_event(const lattice_event *event, void *userdata)
{
    struct member *member = userdata;
    if (!member->is_serving)
        return;
    MUST(lattice__liveness_on_event(&member->liveness, event, now_ms(), &last_error));
    MUST(lattice__scheduling_on_event(&member->scheduling, event, &last_error));
    member->has_news = true;
    const struct lattice__allocation *job = lattice__state_allocation(member->state, event->job_id);
    for (size_t i = 0; job && i < job->node_count; i++)
        session_on_node_changed(member, job->nodes[i]);
    if (!job && event->kind != LATTICE_EVENT_TENANT_CHANGED)
        session_on_node_changed(member, event->name);
}

void leader_step(struct member *member)
{
    if (!member->is_serving || (!member->has_news && now_ms() < member->control_due_ms))
        return;
    member->has_news = false;
    MUST(lattice__liveness_step(&member->liveness, now_ms(), &last_error));
    MUST(lattice__scheduling_step(&member->scheduling, now_ms(), &last_error));
    member->control_due_ms = LESSER(lattice__liveness_get_deadline_ms(&member->liveness),
                                    lattice__scheduling_get_deadline_ms(&member->scheduling));
}
