/* The number that a reactive job scales by. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/text.h"
#include "core/control/admit_workload.h"
#include "core/scaling/lifetime.h"
#include "lattice/v1/services.pb-c.h"
#include "service/server/caller.h"
#include "service/server/services/services.h"
#include "system/telemetry/sampler.h"

#define LONGEST_LIFETIME_MS (90 * DAY_MS)

static struct lattice__metric_value value_for(double value, uint64_t lifetime_ms)
{
    return (struct lattice__metric_value){ value, lattice__monotonic_ms() +
                                                      LESSER(lifetime_ms, LONGEST_LIFETIME_MS) };
}

void lattice__served_take_sample(struct lattice__served_replica *replica,
                                 const PB(MetricSample) *sample)
{
    /* One without a value leaves the last, since a file is empty for a moment as it is written. */
    if (sample->has_value_case && isfinite(sample->value))
        replica->metric = value_for(sample->value, sample->lifetime_ms);
    lattice__text_format(replica->problem, sizeof(replica->problem), "%s", sample->problem);
}

double lattice__served_get_value(const struct lattice__served_job *served)
{
    uint64_t now_ms = lattice__monotonic_ms();
    if (now_ms < served->metric.expiry_ms)
        return served->metric.value;
    double mean = 0, count = 0;
    size_t cursor = 0;
    for (const struct lattice__served_replica *replica;
         (replica = lattice__map_next(&served->replicas, &cursor));) {
        /* What one uses while it starts is not load. */
        if (!replica->was_ready || now_ms >= replica->metric.expiry_ms)
            continue;
        count++;
        mean += replica->metric.value / count - mean / count;
    }
    return count > 0 ? mean : NAN;
}

static lattice_status check_report(const PB(ReportMetricRequest) *request, lattice_error *error)
{
    TRY(lattice__check_name("a metric", request->name, error));
    if (lattice__gauge_find(request->name))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give yours another name.",
                             "%s is measured by the nodes", request->name);
    if (!request->has_value_case || !isfinite(request->value))
        return lattice__fail(error, LATTICE_ERR_INVALID, "If it is unknown, report nothing.",
                             "the value of %s must be a finite number", request->name);
    if (request->lifetime_ms > LONGEST_LIFETIME_MS)
        return lattice__fail(error, LATTICE_ERR_INVALID, "",
                             "a value cannot count for more than 90 days");
    return LATTICE_OK;
}

static lattice_status keep(struct lattice__served_job *served, const PB(ScalePolicy) *policy,
                           const PB(ReportMetricRequest) *request, lattice_error *error)
{
    struct lattice__served_replica *replica = NULL;
    if (*request->node)
        TRY(lattice__served_find_replica(served, request->node, &replica, error));
    *(replica ? &replica->metric : &served->metric) =
        value_for(request->value, request->lifetime_ms ? request->lifetime_ms
                                                       : lattice__reported_lifetime_ms(policy));
    return LATTICE_OK;
}

lattice_status lattice__serve_report_metric(struct lattice__call *call, lattice_error *error)
{
    const PB(ReportMetricRequest) *request = call->request;
    TRY(check_report(request, error));
    uint64_t id = request->id ? request->id : claims_of(call)->job;
    if (!id)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Name the job, or report from within it.",
                             "the metric is of no job");
    const struct lattice__allocation *job;
    TRY(lattice__caller_find_job(call, id, LATTICE__TO_MANAGE, &job, error));
    if (!lattice__allocation_runs(job))
        return lattice__fail(error, LATTICE_ERR_STATE, "Report again once it does.",
                             "job %" PRIu64 " does not run", id);
    struct lattice__served_job *served = lattice__map_get(&server_of(call)->services->by_id, id);
    const PB(ScalePolicy) *policy = lattice__spec_lifecycle(job->submission->spec)->scale_policy;
    PB(ReportMetricResponse) response = PB_INIT(REPORT_METRIC_RESPONSE);
    if (served && policy && strcmp(policy->metric, request->name) == 0)
        TRY(keep(served, policy, request, error));
    else
        response.warning = lattice__arena_format(
            &call->arena, "%s has no effect, since job %" PRIu64 " %s%s", request->name, id,
            policy ? "scales by " : "is not reactive", policy ? policy->metric : "");
    return lattice__reply_built(call, &response, error);
}
