/* The end of a step, as its root tells it. That runs as the job's owner, and could say anything. */
#include <signal.h>
#include <string.h>

#include "base/text.h"
#include "service/server/steps.h"

struct receipt {
    struct lattice__server *server;
    PB(StepId) id;
    char node[];
};

static const PB(StoredStep) *running_step(const struct lattice__server *server,
                                          const PB(StepId) *id)
{
    return lattice__job_running_step(lattice__state_allocation(server->state, id->allocation), id);
}

static void acknowledge(const struct lattice__server *server, const char *node, PB(StepId) *id)
{
    struct lattice__session *session = lattice__session_find(server, node);
    if (session)
        lattice__call_send(session->call, &PB_TO_AGENT(STEP_RECORDED, .step_recorded = id));
}

static void on_verdict(const lattice_verdict *verdict, void *userdata)
{
    (void)verdict;
    OWNED(lattice_free) struct receipt *receipt = userdata;
    if (receipt->server->is_leading && !running_step(receipt->server, &receipt->id))
        acknowledge(receipt->server, receipt->node, &receipt->id);
}

static PB(StepEnd) made_sound(const PB(StepEnd) *told, const PB(Step) *step, char *message,
                              size_t capacity)
{
    PB(StepEnd) end = told ? *told : (PB(StepEnd))PB_INIT(STEP_END);
    lattice__text_format(message, capacity, "%s", end.message);
    end.message = message;
    if (!lattice__step_can_end_as(end.state) || end.exit_code < 0 || end.exit_code > UINT8_MAX) {
        end.state = PB_ENUM(ALLOCATION_STATE, FAILED);
        end.exit_code = 1;
    }
    if (end.signal >= NSIG)
        end.signal = 0;
    if (end.rank >= step->tasks)
        end.has_rank_case = 0;
    return end;
}

lattice_status lattice__step_on_report(struct lattice__server *server, const char *node,
                                       const PB(StepReport) *report, lattice_error *error)
{
    if (!report->id)
        return LATTICE_OK;
    const PB(StoredStep) *step = running_step(server, report->id);
    const struct lattice__allocation *job =
        lattice__state_allocation(server->state, report->id->allocation);
    if (!step || strcmp(job->nodes[step->root], node) != 0) {
        acknowledge(server, node, report->id);
        return LATTICE_OK;
    }

    size_t node_size = strlen(node) + 1;
    OWNED(lattice_free) struct receipt *receipt = lattice__calloc(1, sizeof(*receipt) + node_size);
    if (!receipt)
        return lattice__fail_nomem(error);
    *receipt = (struct receipt){ server, lattice__step_id(job, step) };
    memcpy(receipt->node, node, node_size);
    char message[LATTICE__LONGEST_STEP_MESSAGE];
    PB(StepEnd) end = made_sound(report->end, step->step, message, sizeof(message));
    PB(StepReport) sound = *report;
    sound.end = &end;
    TRY(lattice__server_propose(server, &PB_COMMAND(END_STEP, .end_step = &sound), on_verdict,
                                receipt, error));
    receipt = NULL;
    return LATTICE_OK;
}
