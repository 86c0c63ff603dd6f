/* An attempt's data: its mounts before the start, and its output after the end. */
#include <inttypes.h>

#include "base/text.h"
#include "core/state/staging.h"
#include "service/agent/data/data.h"

enum progress {
    UNASKED,
    ASKED, /* For the leader's order. */
    RUNNING,
    DONE
};

struct lattice__attempt_data {
    enum progress preparation, upload;
    const PB(StageReport) *places;
    bool has_started;
};

static bool has_output(const struct lattice__attempt *attempt)
{
    return attempt->launch && attempt->launch->data && *attempt->launch->data->output;
}

static bool needs_preparation(const struct lattice__attempt *attempt)
{
    const PB(DataNeeds) *needs = attempt->launch->data;
    for (size_t i = 0; needs && i < needs->n_mounts; i++) {
        if (lattice__mount_is_staged(needs->mounts[i]))
            return true;
    }
    return has_output(attempt);
}

/* NULL when memory runs out. */
static struct lattice__attempt_data *data_of(struct lattice__attempt *attempt)
{
    if (!attempt->data)
        attempt->data = lattice__arena_calloc(&attempt->arena, 1, sizeof(*attempt->data));
    return attempt->data;
}

static bool tell(const struct lattice__attempt *attempt, PB(StageTask) task, PB(StageReport) report)
{
    report.task = task;
    report.allocation = attempt->duty.allocation;
    report.attempt = attempt->duty.attempt;
    return lattice__link_send(attempt->agent, &PB_TO_SERVER(STAGE_REPORT, .stage_report = &report));
}

static bool is_done(struct lattice__attempt *attempt, enum progress *errand, PB(StageTask) task)
{
    PB(StageReport) question = PB_INIT(STAGE_REPORT);
    question.asks = true;
    if (*errand == UNASKED && tell(attempt, task, question))
        *errand = ASKED;
    return *errand == DONE;
}

bool lattice__data_admit(struct lattice__attempt *attempt)
{
    if (!needs_preparation(attempt))
        return true;
    if (data_of(attempt))
        return is_done(attempt, &attempt->data->preparation, PB_ENUM(STAGE_TASK, PREPARE));
    lattice__attempt_end(attempt, PB_ENUM(OUTCOME_KIND, NODE_FAULT), "the agent is out of memory");
    return false;
}

void lattice__data_furnish(struct lattice__attempt *attempt, struct lattice__arena *arena,
                           PB(Setup) *setup)
{
    const PB(Launch) *launch = attempt->launch;
    const PB(StageReport) *places = attempt->data ? attempt->data->places : NULL;
    for (size_t i = 0, staged = 0; launch->data && i < launch->data->n_mounts; i++) {
        const PB(DataMount) *wanted = launch->data->mounts[i];
        bool is_staged = lattice__mount_is_staged(wanted);
        if (is_staged && (!places || staged == places->n_paths)) {
            arena->failed = true;
            return;
        }
        PB(Mount) *mount = lattice__setup_add_mount(
            arena, setup, is_staged ? places->paths[staged++] : wanted->source, wanted->target);
        if (mount) {
            mount->is_users = true;
            mount->writable = !is_staged && wanted->access == PB_ENUM(ACCESS, READ_WRITE);
        }
    }
    if (places && has_output(attempt))
        lattice__setup_add_variable(arena, setup, "LATTICE_OUTPUT_DIR", places->output_directory);
}

void lattice__data_on_started(struct lattice__attempt *attempt)
{
    if (has_output(attempt) && data_of(attempt))
        attempt->data->has_started = true;
}

static bool owes_upload(const struct lattice__attempt *attempt)
{
    return attempt->data && attempt->data->has_started && attempt->launch->is_first &&
           attempt->duty.phase == LATTICE__PHASE_ENDED && attempt->data->upload != DONE;
}

bool lattice__data_settle(struct lattice__attempt *attempt)
{
    return !owes_upload(attempt) ||
           is_done(attempt, &attempt->data->upload, PB_ENUM(STAGE_TASK, UPLOAD));
}

/* Questions to an earlier leader are void, and no outcome may go ahead of its upload. */
void lattice__data_describe(struct lattice__agent *agent, struct lattice__arena *arena,
                            PB(Hello) *hello)
{
    FOR_EACH_ATTEMPT (attempt, agent) {
        struct lattice__attempt_data *data = attempt->data;
        if (data && data->preparation == ASKED)
            data->preparation = UNASKED;
        if (data && data->upload == ASKED)
            data->upload = UNASKED;
        if (!owes_upload(attempt) || arena->failed)
            continue;
        attempt->duty.is_reported = false;
        size_t kept = 0;
        for (size_t i = 0; i < hello->n_reports; i++) {
            if (hello->reports[i]->allocation != attempt->duty.allocation ||
                hello->reports[i]->attempt != attempt->duty.attempt)
                hello->reports[kept++] = hello->reports[i];
        }
        hello->n_reports = kept;
    }
}

static bool has_succeeded(const PB(Outcome) *outcome)
{
    return outcome->kind == PB_ENUM(OUTCOME_KIND, EXITED) && outcome->has_exit_code_case &&
           !outcome->exit_code;
}

static void finish_upload(struct lattice__attempt *attempt, const PB(StageReport) *report)
{
    PB(Outcome) *outcome = &attempt->duty.outcome;
    char *message = report->message;
    attempt->data->upload = DONE;
    if (*report->status) {
        message = lattice__arena_format(
            &attempt->arena, "its output was not all uploaded, and is kept in %s: %s",
            *report->output_directory ? report->output_directory : "the staging directory",
            message);
        lattice__log(&attempt->agent->service.log, LATTICE_LOG_WARNING, "job %" PRIu64 ": %s",
                     attempt->duty.allocation, lattice__text_field(message));
    }
    if (*report->status && has_succeeded(outcome))
        outcome->kind = PB_ENUM(OUTCOME_KIND, OUTPUT_FAILED);
    if (message && *message &&
        (!*outcome->message || outcome->kind == PB_ENUM(OUTCOME_KIND, OUTPUT_FAILED)))
        outcome->message = lattice__text_field(lattice__arena_strdup(&attempt->arena, message));
}

static void finish_preparation(struct lattice__attempt *attempt, const PB(StageReport) *report)
{
    attempt->data->preparation = DONE;
    if (attempt->duty.phase != LATTICE__PHASE_WAITING)
        return;
    if (!*report->status &&
        (attempt->data->places = lattice__message_copy(&attempt->arena, report)))
        return;
    lattice_status status = lattice__status_from_name(report->status, LATTICE_ERR_NOMEM);
    char message[sizeof(attempt->message)];
    lattice__text_format(message, sizeof(message), "%s%s%s", report->message,
                         *report->hint ? ". " : "", report->hint);
    if (status != LATTICE_ERR_UNAUTHENTICATED)
        lattice__log(&attempt->agent->service.log, LATTICE_LOG_WARNING, "job %" PRIu64 ": %s",
                     attempt->duty.allocation, message);
    lattice__attempt_end(attempt,
                         status == LATTICE_ERR_UNAUTHENTICATED
                             ? PB_ENUM(OUTCOME_KIND, LAUNCH_FAILED)
                             : PB_ENUM(OUTCOME_KIND, PROLOGUE_FAILED),
                         message);
}

void lattice__data_on_attempt_report(struct lattice__attempt *attempt, PB(StageReport) *report)
{
    bool is_upload = attempt->data->upload == RUNNING;
    if (is_upload || report->lacks_copy)
        tell(attempt, is_upload ? PB_ENUM(STAGE_TASK, UPLOAD) : PB_ENUM(STAGE_TASK, PREPARE),
             *report);
    if (!report->is_last)
        return;
    if (is_upload)
        finish_upload(attempt, report);
    else
        finish_preparation(attempt, report);
    lattice__attempts_wake(attempt->agent);
}

void lattice__data_on_attempt_order(struct lattice__agent *agent, const PB(StageOrder) *given)
{
    struct lattice__attempt *attempt =
        attempt_of(lattice__roster_find(&agent->roster, given->allocation, given->attempt));
    if (!attempt || !attempt->data)
        return;
    enum progress *errand =
        attempt->data->has_started ? &attempt->data->upload : &attempt->data->preparation;
    if (*errand != ASKED)
        return;
    *errand = RUNNING;
    if (given->task == PB_ENUM(STAGE_TASK, CANCEL)) {
        PB(StageReport) report = PB_INIT(STAGE_REPORT);
        report.is_last = true;
        report.status = (char *)lattice_status_name(LATTICE_ERR_NOT_FOUND);
        report.message = "the server no longer knows the attempt";
        lattice__data_on_attempt_report(attempt, &report);
        return;
    }
    const PB(Launch) *launch = attempt->launch;
    PB(StageOrder) order = *given;
    order.is_first = launch->is_first;
    /* A replica does not wait for the others. */
    order.node_count =
        launch->scale_policy || attempt->duty.outcome.kind != PB_ENUM(OUTCOME_KIND, EXITED)
            ? 0
            : launch->node_count;
    order.keeps_output =
        launch->is_service || launch->checkpoint || !has_succeeded(&attempt->duty.outcome);
    lattice__stager_start(agent, order, attempt);
}

void lattice__data_drop(struct lattice__attempt *attempt, bool is_forgotten)
{
    (void)is_forgotten;
    if (!attempt->data)
        return;
    FOR_EACH_STAGER (stager, attempt->agent) {
        if (stager->attempt == attempt)
            lattice__stager_drop(stager);
    }
}
