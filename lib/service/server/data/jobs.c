/* The staging of one job or array: its order, its status and its retries. */
#include <string.h>

#include "base/text.h"
#include "service/server/data/data.h"

enum {
    MOST_DOUBLINGS = 6,
    LONGEST_VARIABLE = 8192,
};

static const PB(StagingStatus) no_status = PB_INIT(STAGING_STATUS);

const struct lattice__allocation *lattice__data_job_find(const struct lattice__data_errand *errand)
{
    struct lattice__allocation *job;
    struct lattice__jobs jobs;
    return lattice__state_find_jobs(errand->data->server->state, errand->holder, true, &job, &jobs,
                                    NULL) == LATTICE_OK &&
                   lattice__is_live(job)
               ? job
               : NULL;
}

static const PB(StagingStatus) *status_of(const struct lattice__data_errand *errand)
{
    const struct lattice__allocation *job = lattice__data_job_find(errand);
    return job && lattice__job_staging(job) ? lattice__job_staging(job) : &no_status;
}

static bool has_corresponding_waits(const PB(AllocationSpec) *spec)
{
    for (size_t i = 0; i < spec->n_depends_on; i++) {
        if (spec->depends_on[i]->condition == PB_ENUM(CONDITION, CORRESPONDING))
            return true;
    }
    return false;
}

static bool awaits_others(const struct lattice__allocation *job)
{
    return lattice__is_live(job) && job->blocker == PB_ENUM(BLOCKER, DEPENDENCY);
}

bool lattice__data_job_is_due(const struct lattice__data_errand *errand)
{
    const struct lattice__allocation *job = lattice__data_job_find(errand);
    const PB(StagingStatus) *status = status_of(errand);
    /* The jobs that it depends on may be the ones that write its data. */
    if (!job || errand->awaits_state || status->complete || status->given_up ||
        !lattice__spec_needs_staging(job->submission->spec) || awaits_others(job))
        return false;
    bool looks_at_all = job->array && has_corresponding_waits(job->submission->spec);
    for (uint32_t i = 0; looks_at_all && i < job->array->count; i++) {
        if (awaits_others(job->array->tasks[i]))
            return false;
    }
    return true;
}

/* The first with that name wins. */
static char *find_variable(struct lattice__arena *arena, const struct lattice__blob *env,
                           const char *start)
{
    size_t skipped = strlen(start);
    for (size_t at = 0, size; env && at < env->size; at += size + 1) {
        const char *variable = (const char *)env->bytes + at;
        size = strnlen(variable, env->size - at);
        if (size < skipped || memcmp(variable, start, skipped) != 0)
            continue;
        size = LESSER(size - skipped, LONGEST_VARIABLE);
        char *value = lattice__arena_memdup(arena, variable + skipped, size);
        return value && lattice__text_is_utf8(value, size) ? value : "?";
    }
    return "";
}

PB(StageOrder) lattice__data_job_order(const lattice_state *state, struct lattice__arena *arena,
                                       const struct lattice__allocation *job, PB(StageTask) task)
{
    const PB(AllocationSpec) *spec = job->submission->spec;
    PB(StageOrder) order = PB_INIT(STAGE_ORDER);
    order.task = task;
    order.identity = job->submission->owner;
    order.tenant = lattice__proven_tenant(state, spec->tenant, order.identity->user);
    order.holder = lattice__job_holder(job);
    order.sources = lattice__arena_calloc(arena, spec->data->n_mounts + 1, sizeof(char *));
    for (size_t i = 0; order.sources && i < spec->data->n_mounts; i++) {
        if (lattice__mount_is_staged(spec->data->mounts[i]))
            order.sources[order.n_sources++] = spec->data->mounts[i]->source;
    }
    PB(S3Access) access = PB_INIT(S3_ACCESS);
    access.access_key_id = find_variable(arena, job->env, "AWS_ACCESS_KEY_ID=");
    access.secret_access_key = find_variable(arena, job->env, "AWS_SECRET_ACCESS_KEY=");
    access.session_token = find_variable(arena, job->env, "AWS_SESSION_TOKEN=");
    access.profile = find_variable(arena, job->env, "AWS_PROFILE=");
    char *file = find_variable(arena, job->env, "AWS_SHARED_CREDENTIALS_FILE=");
    access.credentials_file = *file && *file != '/'
                                  ? lattice__arena_format(arena, "%s/%s", spec->working_dir, file)
                                  : file;
    order.access = lattice__arena_memdup(arena, &access, sizeof(access));
    return order;
}

static void propose(struct lattice__data_errand *errand, PB(StagingStatus) status)
{
    status.failures = errand->failures;
    if (errand->awaits_state || lattice__message_equal(&status, status_of(errand)))
        return;
    PB(StagingChange) change = PB_INIT(STAGING_CHANGE);
    change.id = errand->holder;
    change.status = &status;
    errand->awaits_state = status.complete || status.given_up;
    if (lattice__server_propose(errand->data->server,
                                &PB_COMMAND(SET_STAGING, .set_staging = &change), NULL, NULL,
                                NULL) != LATTICE_OK)
        errand->awaits_state = false;
}

void lattice__data_job_explain(struct lattice__data_errand *errand, const char *message)
{
    PB(StagingStatus) status = *status_of(errand);
    status.message = (char *)message;
    propose(errand, status);
}

void lattice__data_job_reopen(struct lattice__data_errand *errand, const char *message)
{
    PB(StagingStatus) status = no_status;
    status.message = (char *)message;
    if (status_of(errand)->complete)
        propose(errand, status);
}

void lattice__data_job_on_changed(struct lattice__data_errand *errand)
{
    const PB(StagingStatus) *status = status_of(errand);
    if (!status->complete && !status->given_up)
        return;
    errand->awaits_state = errand->is_measured = false;
    errand->retry_ms = errand->failures = 0;
}

static void count_failure(struct lattice__data_errand *errand, const PB(StageReport) *report,
                          PB(StagingStatus) *status)
{
    const struct lattice__data_config *config = &errand->data->server->state->records->config.data;
    errand->retry_ms = lattice__monotonic_ms() +
                       (config->retry_delay_ms << LESSER(errand->failures, MOST_DOUBLINGS));
    /* Only its user can mend a bad key or link, and then releases it. */
    status->given_up =
        ++errand->failures > config->retries ||
        lattice__status_from_name(report->status, LATTICE_ERR_SYSTEM) == LATTICE_ERR_INVALID;
}

static void on_report(struct lattice__data_errand *errand, const PB(StageReport) *report)
{
    if (!report)
        return;
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(StagingStatus) status = report->progress ? *report->progress : *status_of(errand);
    status.complete = status.given_up = false;
    if (!report->is_last) {
        if (lattice__data_errand_describe(errand, report, &arena, &status))
            propose(errand, status);
        return;
    }
    status.message = report->message;
    if (report->is_deferred && *report->status) {
        errand->retry_ms = lattice__monotonic_ms() +
                           errand->data->server->state->records->config.data.retry_delay_ms;
    } else if (report->is_deferred) {
        status.message = "other transfers go first";
    } else if (*report->status) {
        count_failure(errand, report, &status);
        if (*report->hint)
            status.message = lattice__text_field(
                lattice__arena_format(&arena, "%s. %s", report->message, report->hint));
    } else {
        status.complete = true;
        status.staged_bytes = status.total_bytes;
        status.staged_files = status.total_files;
    }
    propose(errand, status);
}

lattice_status lattice__data_job_add(struct lattice__leader_data *data,
                                     const struct lattice__allocation *job, lattice_error *error)
{
    const PB(AllocationSpec) *spec = lattice__is_live(job) ? job->submission->spec : NULL;
    if (!spec || !spec->data || (!lattice__spec_needs_staging(spec) && !*spec->data->output) ||
        lattice__map_get(&data->jobs_by_holder, lattice__job_holder(job)))
        return LATTICE_OK;
    struct lattice__data_errand *errand = lattice__calloc(1, sizeof(*errand));
    if (!errand || !lattice__map_put(&data->jobs_by_holder, lattice__job_holder(job), errand)) {
        lattice_free(errand);
        return lattice__fail_nomem(error);
    }
    *errand = (struct lattice__data_errand){
        .data = data,
        .holder = lattice__job_holder(job),
        .on_report = on_report,
        .uid = job->submission->owner->uid,
        .failures = lattice__job_staging(job) ? lattice__job_staging(job)->failures : 0,
    };
    lattice__data_job_on_changed(errand);
    lattice__list_append(&data->jobs, &errand->link);
    return LATTICE_OK;
}

void lattice__data_job_free(struct lattice__data_errand *errand)
{
    lattice__data_errand_stop(errand);
    lattice__map_remove(&errand->data->jobs_by_holder, errand->holder);
    lattice__list_remove(&errand->link);
    lattice_free(errand);
}
