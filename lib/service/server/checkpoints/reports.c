#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "service/server/checkpoints/checkpoints.h"

struct progress {
    uint64_t allocation;
    uint32_t attempt, request, percent;
    char message[64];
};

static bool is_current(const struct lattice__server *server, const struct progress *progress)
{
    const struct lattice__allocation *job =
        lattice__state_allocation(server->state, progress->allocation);
    return lattice__is_live(job) && job->attempt == progress->attempt;
}

/* A job that ends without an answer leaves its entry behind. */
static void forget_one_stale(struct lattice__server *server)
{
    struct lattice__map *all = &server->checkpoints->progress;
    size_t cursor = 0;
    for (const struct progress *each; (each = lattice__map_next(all, &cursor));) {
        if (!is_current(server, each)) {
            lattice_free(lattice__map_remove(all, each->allocation));
            return;
        }
    }
}

static lattice_status observe(struct lattice__server *server, const PB(CheckpointReport) *report,
                              lattice_error *error)
{
    struct lattice__map *all = &server->checkpoints->progress;
    struct progress *progress = lattice__map_get(all, report->allocation);
    if (!progress) {
        forget_one_stale(server);
        progress = lattice__map_reserve(all, 1) ? lattice__calloc(1, sizeof(*progress)) : NULL;
        if (!progress)
            return lattice__fail_nomem(error);
        lattice__map_put(all, report->allocation, progress);
    }
    *progress = (struct progress){ report->allocation, report->attempt, report->request,
                                   LESSER(report->percent, 100) };
    bool is_deferred = report->phase == PB_ENUM(CHECKPOINT_PHASE, DEFERRED);
    lattice__text_format(progress->message, sizeof(progress->message), "%s",
                         is_deferred ? "the job has deferred it" : report->message);
    lattice__followers_notify(server, report->allocation, false);
    return LATTICE_OK;
}

static bool speaks_for(const struct lattice__session *session, const PB(CheckpointReport) *report)
{
    const struct lattice__allocation *job =
        lattice__state_allocation(session->server->state, report->allocation);
    return lattice__is_live(job) && job->attempt == report->attempt && job->node_count &&
           strcmp(job->nodes[0], session->node) == 0;
}

static lattice_status take_report(struct lattice__session *session, PB(CheckpointReport) *report,
                                  lattice_error *error)
{
    struct lattice__server *server = session->server;
    if (!speaks_for(session, report))
        return LATTICE_OK;
    if (report->phase == PB_ENUM(CHECKPOINT_PHASE, WRITING) ||
        report->phase == PB_ENUM(CHECKPOINT_PHASE, DEFERRED))
        return observe(server, report, error);
    if (report->request)
        lattice_free(lattice__map_remove(&server->checkpoints->progress, report->allocation));
    struct lattice__proposer proposer = lattice__control_proposer(server);
    return proposer.propose(&PB_COMMAND(NOTE_CHECKPOINT, .note_checkpoint = report),
                            proposer.userdata, error);
}

lattice_status lattice__checkpoint_reports_on_hello(struct lattice__session *session,
                                                    lattice_error *error)
{
    for (size_t i = 0; i < session->hello->n_checkpoint_reports; i++)
        TRY(take_report(session, session->hello->checkpoint_reports[i], error));
    return LATTICE_OK;
}

static void answer_expiry(struct lattice__session *session, uint64_t allocation)
{
    PB(CheckpointExpiry) answer = PB_INIT(CHECKPOINT_EXPIRY);
    answer.allocation = allocation;
    const struct lattice__server *server = session->server;
    answer.is_over = !lattice__is_live(lattice__state_allocation(server->state, allocation)) &&
                     !lattice__brokering_has_resumer(&server->checkpoints->brokering, allocation);
    lattice__call_send(session->call,
                       &PB_TO_AGENT(CHECKPOINT_EXPIRY, .checkpoint_expiry = &answer));
}

lattice_status lattice__checkpoint_reports_on_message(struct lattice__session *session,
                                                      const PB(AgentMessage) *message,
                                                      lattice_error *error)
{
    if (message->kind_case == PB_KIND(AGENT_MESSAGE, CHECKPOINT_REPORT))
        return take_report(session, message->checkpoint_report, error);
    if (message->kind_case == PB_KIND(AGENT_MESSAGE, CHECKPOINT_EXPIRY))
        answer_expiry(session, message->checkpoint_expiry->allocation);
    return LATTICE_OK;
}

void lattice__checkpoint_progress_show(const struct lattice__server *server,
                                       struct lattice__arena *arena, PB(Allocation) *view)
{
    if (!server->checkpoints || !view->checkpoint || !view->checkpoint->pending)
        return;
    const struct progress *progress = lattice__map_get(&server->checkpoints->progress, view->id);
    if (!progress || progress->attempt != view->attempt ||
        progress->request != view->checkpoint->request)
        return;
    /* The view may only have borrowed it from the state. */
    PB(CheckpointStatus) *status = lattice__arena_memdup(arena, view->checkpoint, sizeof(*status));
    if (!status)
        return;
    status->percent = progress->percent;
    if (*progress->message && !status->storage_unavailable)
        status->message = lattice__text_field(lattice__arena_strdup(arena, progress->message));
    view->checkpoint = status;
}

void lattice__checkpoint_progress_clear(struct lattice__server *server)
{
    size_t cursor = 0;
    for (void *each; (each = lattice__map_next(&server->checkpoints->progress, &cursor));)
        lattice_free(each);
    lattice__map_clear(&server->checkpoints->progress);
}
