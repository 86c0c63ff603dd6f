#include "core/monitor/report.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"

static const char *const kind_names[] = {
    [LATTICE_ANOMALY_NON_FINITE] = "non_finite",
    [LATTICE_ANOMALY_SPIKE] = "spike",
    [LATTICE_ANOMALY_SHIFT] = "shift",
    [LATTICE_ANOMALY_SPREAD] = "spread",
    [LATTICE_ANOMALY_DIVERGENCE] = "divergence",
    [LATTICE_ANOMALY_PERIODIC] = "periodic",
    [LATTICE_ANOMALY_ENTROPY_COLLAPSE] = "entropy_collapse",
    [LATTICE_ANOMALY_ENTROPY_EXPLOSION] = "entropy_explosion",
    [LATTICE_ANOMALY_ODD_GPU] = "odd_gpu",
};

const char *lattice_anomaly_kind_name(lattice_anomaly_kind kind)
{
    return (size_t)kind < ARRAY_LENGTH(kind_names) && kind ? kind_names[kind] : "unknown";
}

void lattice__report_add(struct report *report, const char *source, lattice_anomaly facts,
                         const char *format, ...)
{
    facts.severity = facts.kind == LATTICE_ANOMALY_NON_FINITE ? LATTICE_SEVERITY_CRITICAL
                                                              : LATTICE_SEVERITY_WARNING;
    lattice__text_format(facts.source, sizeof(facts.source), "%s", source);
    va_list arguments;
    va_start(arguments, format);
    lattice__text_vformat(facts.message, sizeof(facts.message), format, arguments);
    va_end(arguments);
    report->anomalies[report->count++] = facts;
}

bool lattice__report_is_due(uint64_t *run)
{
    uint64_t rest = ++*run;
    while (rest && rest % 10 == 0)
        rest /= 10;
    return rest == 1;
}

bool lattice__report_non_finite(struct report *report, const char *source, uint64_t sample,
                                double value, uint64_t *run)
{
    if (isfinite(value)) {
        *run = 0;
        return false;
    }
    if (!lattice__report_is_due(run))
        return true;
    lattice_anomaly facts = { .kind = LATTICE_ANOMALY_NON_FINITE,
                              .sample = sample,
                              .value = value,
                              .baseline = NAN,
                              .statistic = (double)*run };
    if (*run == 1)
        lattice__report_add(report, source, facts, "%s is %s", source,
                            isnan(value) ? "NaN" : "infinite");
    else
        lattice__report_add(report, source, facts,
                            "%s has been NaN or infinite %" PRIu64 " times in a row", source, *run);
    return true;
}

lattice_status lattice__report_name(char name[LATTICE_SOURCE_BYTES], const char *given,
                                    const char *otherwise, lattice_error *error)
{
    const char *chosen = given ? given : otherwise;
    lattice__text_format(name, LATTICE_SOURCE_BYTES, "%s", chosen);
    if (!*chosen || strcmp(name, chosen) != 0)
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Give 1 to 127 bytes of UTF-8, without control characters.",
                             "\"%s\" cannot be a name", name);
    return LATTICE_OK;
}

lattice_status lattice__report_check_call(const void *values, size_t count,
                                          const lattice_findings *findings, lattice_error *error)
{
    if ((count && !values) || !findings)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "%s is NULL",
                             findings ? "values" : "findings");
    return LATTICE_OK;
}
