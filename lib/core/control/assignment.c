#include "core/control/assignment.h"

#include "base/error.h"

void lattice__node_plan_make(struct lattice__node_plan *plan, const lattice_state *state,
                             const struct lattice__node *node, uint64_t raft_index,
                             struct lattice__launched *launched)
{
    const struct lattice__allocation *job = lattice__node_allocation(state, node);
    *plan =
        (struct lattice__node_plan){ PB_INIT(ASSIGNMENTS), PB_INIT(ASSIGNMENT), &plan->assignment };
    plan->message.epoch = state->records->epoch;
    plan->message.index = raft_index;
    plan->message.assignments = &plan->list;
    plan->message.n_assignments = node->owner != 0;
    plan->assignment.allocation = node->owner;
    plan->assignment.attempt = node->owner_attempt;
    plan->assignment.stop = job ? job->cause != 0 : !node->has_stranger;
    if (job && !job->cause &&
        (launched->allocation != job->id || launched->attempt != job->attempt)) {
        plan->to_launch = job;
        *launched = (struct lattice__launched){ job->id, job->attempt };
    }
}

lattice_status lattice__report_propose(const lattice_state *state,
                                       const struct lattice__proposer *proposer, const char *node,
                                       const PB(Report) *report, lattice_error *error)
{
    const struct lattice__node *known = lattice__state_node(state, node);
    if (!known || known->owner != report->allocation || known->owner_attempt != report->attempt)
        return LATTICE_OK;
    PB(Finish) finish = PB_INIT(FINISH);
    finish.id = report->allocation;
    finish.attempt = report->attempt;
    finish.node = (char *)node;
    finish.outcome = report->outcome;
    PB(Command) command = PB_COMMAND(FINISH, .finish = &finish);
    return proposer->propose(&command, proposer->userdata, error);
}

lattice_status lattice__hello_propose_reports(const lattice_state *state,
                                              const struct lattice__proposer *proposer,
                                              const PB(Hello) *hello, lattice_error *error)
{
    for (size_t i = 0; i < hello->n_reports; i++)
        TRY(lattice__report_propose(state, proposer, hello->node, hello->reports[i], error));
    return LATTICE_OK;
}

bool lattice__hello_needs_registration(const lattice_state *state, const PB(Hello) *hello,
                                       PB(Register) *registration)
{
    *registration = (PB(Register))PB_INIT(REGISTER);
    registration->name = hello->node;
    registration->attributes = hello->attributes;
    registration->incarnation = hello->incarnation;
    const struct lattice__node *node = lattice__state_node(state, hello->node);
    if (node && !node->is_unseen)
        return !lattice__message_equal(node->registration, registration);
    registration->present = hello->present;
    registration->n_present = hello->n_present;
    return true;
}
