#include "core/control/assignment.h"

#include <string.h>

#include "base/error.h"

static void add_checkpoint(struct lattice__arena *arena, const lattice_state *state,
                           const struct lattice__allocation *job, PB(Assignment) *assignment)
{
    const PB(Checkpoint) *last = lattice__job_last_checkpoint(job);
    if (last)
        assignment->last_checkpoint = last->path;
    size_t count = job->checkpoints->n_kept;
    char **kept = assignment->kept_checkpoints = lattice__arena_calloc(arena, count, sizeof(*kept));
    for (size_t i = 0; kept && i < count; i++)
        kept[assignment->n_kept_checkpoints++] = job->checkpoints->kept[i]->path;
    if (!lattice__job_owes_checkpoint(job) ||
        !lattice__spec_makes_checkpoints(job->submission->spec))
        return;
    const PB(CheckpointStatus) *status = job->checkpoints->status;
    PB(CheckpointOrder) order = PB_INIT(CHECKPOINT_ORDER);
    order.request = status->request;
    order.reason = status->reason;
    order.stops = job->cause != 0;
    order.timeout_ms = lattice__checkpoint_spec(state, job->submission->spec).timeout_ms;
    order.max_deferral_ms = state->records->config.checkpoint.max_deferral_ms;
    order.asked_time_ms = status->asked_time_ms;
    assignment->checkpoint = lattice__arena_memdup(arena, &order, sizeof(order));
}

struct lattice__node_plan lattice__node_plan_make(struct lattice__arena *arena,
                                                  const lattice_state *state,
                                                  const struct lattice__node *node,
                                                  uint64_t raft_index, uint64_t *launched)
{
    struct lattice__node_plan plan = { PB_INIT(ASSIGNMENTS) };
    plan.message.epoch = state->records->epoch;
    plan.message.index = raft_index;
    plan.message.assignments =
        lattice__arena_calloc(arena, lattice__count_items(&node->occupants), sizeof(void *));
    LIST_FOR_EACH (occupant, &node->occupants, struct lattice__occupant, link) {
        const struct lattice__allocation *job = lattice__occupant_allocation(state, occupant);
        PB(Assignment) *assignment = lattice__message_new(arena, PB_TYPE(assignment));
        if (arena->failed)
            break;
        plan.message.assignments[plan.message.n_assignments++] = assignment;
        assignment->allocation = occupant->is.job;
        assignment->attempt = occupant->is.attempt;
        assignment->stop =
            job ? job->cause && !lattice__job_stops_after_checkpoint(job) : !occupant->is.stranger;
        if (job) {
            assignment->has_walltime_seconds_case = PB_HAS(ASSIGNMENT, WALLTIME_SECONDS);
            assignment->walltime_seconds = job->walltime_seconds;
        }
        if (job && job->checkpoints && strcmp(job->nodes[0], node->name) == 0)
            add_checkpoint(arena, state, job, assignment);
        if (!job || assignment->stop || occupant->is.serial <= *launched)
            continue;
        if (plan.to_launch) {
            assignment->launch_follows = true;
            plan.has_more = true;
            continue;
        }
        plan.to_launch = job;
        plan.launching = assignment;
        *launched = occupant->is.serial;
    }
    return plan;
}

lattice_status lattice__report_propose(const lattice_state *state,
                                       const struct lattice__proposer *proposer, const char *node,
                                       const PB(Report) *report, lattice_error *error)
{
    const struct lattice__node *known = lattice__state_node(state, node);
    if (!known || !lattice__node_occupant(known, report->allocation, report->attempt))
        return LATTICE_OK;
    PB(Finish) finish = PB_INIT(FINISH);
    finish.id = report->allocation;
    finish.attempt = report->attempt;
    finish.node = (char *)node;
    finish.outcome = report->outcome;
    finish.coverage = report->coverage;
    finish.n_coverage = report->n_coverage;
    PB(Command) command = PB_COMMAND(FINISH, .finish = &finish);
    return proposer->propose(&command, proposer->userdata, error);
}

lattice_status lattice__checkpoint_report_propose(const lattice_state *state,
                                                  const struct lattice__proposer *proposer,
                                                  const char *node,
                                                  const PB(CheckpointReport) *report,
                                                  lattice_error *error)
{
    const struct lattice__allocation *job = lattice__state_allocation(state, report->allocation);
    bool only_observes = report->phase == PB_ENUM(CHECKPOINT_PHASE, WRITING) ||
                         report->phase == PB_ENUM(CHECKPOINT_PHASE, DEFERRED);
    if (!lattice__is_live(job) || !job->checkpoints || job->attempt != report->attempt ||
        !job->node_count || strcmp(job->nodes[0], node) != 0 ||
        (only_observes && !report->n_deleted))
        return LATTICE_OK;
    PB(Command) command =
        PB_COMMAND(NOTE_CHECKPOINT, .note_checkpoint = (PB(CheckpointReport) *)report);
    return proposer->propose(&command, proposer->userdata, error);
}

lattice_status lattice__hello_propose_reports(const lattice_state *state,
                                              const struct lattice__proposer *proposer,
                                              const PB(Hello) *hello, lattice_error *error)
{
    for (size_t i = 0; i < hello->n_checkpoint_reports; i++)
        TRY(lattice__checkpoint_report_propose(state, proposer, hello->node,
                                               hello->checkpoint_reports[i], error));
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
