/* Tells a node what an attempt needs before its start and after its end. */
#include <inttypes.h>
#include <string.h>

#include "service/server/data/data.h"

static const struct lattice__allocation *job_on_node(const struct lattice__session *session,
                                                     const PB(StageReport) *report)
{
    const lattice_state *state = session->server->state;
    const struct lattice__node *node = lattice__state_node(state, session->node);
    const struct lattice__allocation *job = lattice__state_allocation(state, report->allocation);
    return node && job && job->submission->spec->data &&
                   lattice__node_occupant(node, report->allocation, report->attempt)
               ? job
               : NULL;
}

static char *expand_output(struct lattice__arena *arena, const struct lattice__allocation *job)
{
    static const char placeholder[] = "{allocation_id}";
    OWNED(lattice__buffer_clear) struct lattice__buffer url = { 0 };
    const char *rest = job->submission->spec->data->output;
    for (const char *at; (at = strstr(rest, placeholder)); rest = at + strlen(placeholder))
        lattice__buffer_format(&url, "%.*s%" PRIu64, (int)(at - rest), rest, job->id);
    arena->failed |= url.failed;
    return lattice__arena_format(arena, "%s%s", lattice__text_field(url.data), rest);
}

static lattice_status answer(struct lattice__session *session, const PB(StageReport) *report,
                             const struct lattice__allocation *job, lattice_error *error)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(StageOrder) order = PB_INIT(STAGE_ORDER);
    order.task = PB_ENUM(STAGE_TASK, CANCEL);
    if (job) {
        order = lattice__data_job_order(session->server->state, &arena, job,
                                        report->task == PB_ENUM(STAGE_TASK, UPLOAD)
                                            ? report->task
                                            : PB_ENUM(STAGE_TASK, PREPARE));
        order.output = expand_output(&arena, job);
        if (arena.failed)
            return lattice__fail_nomem(error);
        if (!*order.output)
            order.access = NULL;
    }
    order.allocation = report->allocation;
    order.attempt = report->attempt;
    lattice__call_send(session->call, &PB_TO_AGENT(STAGE_ORDER, .stage_order = &order));
    return LATTICE_OK;
}

static lattice_status note_upload(struct lattice__leader_data *data, const PB(StageReport) *report,
                                  lattice_error *error)
{
    lattice_free(lattice__map_remove(&data->uploads, report->allocation));
    if (report->is_last)
        return LATTICE_OK;
    const PB(StagingStatus) *progress = report->progress;
    OWNED(lattice_free)
    char *text =
        lattice__format("uploading its output: %" PRIu64 " of %" PRIu64 " files%s%s",
                        progress ? progress->staged_files : 0, progress ? progress->total_files : 0,
                        *report->message ? "; " : "", report->message);
    if (!text || !lattice__map_put(&data->uploads, report->allocation, text))
        return lattice__fail_nomem(error);
    MOVE(text);
    return LATTICE_OK;
}

lattice_status lattice__data_on_attempt(struct lattice__session *session,
                                        const PB(StageReport) *report, lattice_error *error)
{
    struct lattice__leader_data *data = session->server->data;
    const struct lattice__allocation *job = job_on_node(session, report);
    if (report->asks)
        return answer(session, report, job, error);
    if (!job || !lattice__allocation_runs(job) || job->attempt != report->attempt)
        return LATTICE_OK;
    struct lattice__data_errand *errand =
        lattice__map_get(&data->jobs_by_holder, lattice__job_holder(job));
    if (errand && report->lacks_copy)
        lattice__data_job_reopen(errand, "a node could not see its copy");
    return report->task == PB_ENUM(STAGE_TASK, UPLOAD) ? note_upload(data, report, error)
                                                       : LATTICE_OK;
}

/* The other causes have no place for a node's words, or show them already. */
static void add_upload_note(const struct lattice__allocation *job, struct lattice__arena *arena,
                            PB(Allocation) *view)
{
    if (!job || !job->detail || !*job->detail || !lattice__allocation_has_ended(job))
        return;
    if (!job->cause || job->cause == PB_ENUM(CAUSE, EXIT_CODE) ||
        job->cause == PB_ENUM(CAUSE, SIGNAL) || job->cause == PB_ENUM(CAUSE, WALLTIME_EXCEEDED))
        view->message = lattice__text_field(lattice__arena_format(
            arena, "%s%s%s", view->message, *view->message ? "; " : "", job->detail));
}

void lattice__data_add_to_view(const struct lattice__server *server, struct lattice__arena *arena,
                               PB(Allocation) *view)
{
    if (arena->failed || !view->spec || !view->spec->data || !*view->spec->data->output)
        return;
    add_upload_note(lattice__state_allocation(server->state, view->id), arena, view);
    const char *text = server->data ? lattice__map_get(&server->data->uploads, view->id) : NULL;
    if (!text || *view->reason)
        return;
    view->reason = "uploading";
    view->message = lattice__text_field(lattice__arena_strdup(arena, text));
}
