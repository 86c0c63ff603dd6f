/* Turns an agent's running totals and findings into results, each counted once. */
#include <string.h>

#include "base/error.h"
#include "core/control/trusting.h"

enum {
    /* A belief carries its last report into the log. */
    LARGEST_TOTALS_BYTES = 16 << 10,
    MOST_WRONG_UNITS = 4096,
};

static lattice_purpose purpose_of(PB(Purpose) purpose)
{
    switch (purpose) {
    case PB_ENUM(PURPOSE, BURST):
        return LATTICE_PURPOSE_BURST;
    case PB_ENUM(PURPOSE, DEEP_TEST):
        return LATTICE_PURPOSE_DEEP_TEST;
    case PB_ENUM(PURPOSE, FOLLOW_UP):
        return LATTICE_PURPOSE_FOLLOW_UP;
    case PB_ENUM(PURPOSE, WITNESS):
    case PB_ENUM(PURPOSE, VOTE):
        return LATTICE_PURPOSE_WITNESS;
    default:
        return LATTICE_PURPOSE_SCHEDULED;
    }
}

/* A node's clock may be ahead. */
static lattice_trust_result result_of(const struct lattice__trusting *trusting,
                                      const struct lattice__watched *watched, uint64_t time_ms,
                                      const PB(GpuReadings) *readings)
{
    return (lattice_trust_result){
        .size = sizeof(lattice_trust_result),
        .gpu = watched->gpu,
        .time_ms = time_ms ? LESSER(time_ms, trusting->now_ms) : trusting->now_ms,
        .temperature_celsius = readings ? readings->temperature_celsius : 0,
    };
}

static lattice_status add(struct lattice__trusting *trusting,
                          const struct lattice__watched *watched,
                          const lattice_trust_result *result, lattice_error *error)
{
    lattice_error cause;
    lattice_status status = lattice_trust_add_result(trusting->engine, result, &cause);
    if (status == LATTICE_ERR_NOMEM)
        return lattice__fail_nomem(error);
    if (status != LATTICE_OK)
        lattice__log(trusting->log, LATTICE_LOG_WARNING, "a result of GPU %s is left out: %s",
                     lattice__card_label(watched->card).text, cause.message);
    return LATTICE_OK;
}

static lattice_status count_finding(struct lattice__trusting *trusting,
                                    struct lattice__watched *watched, const PB(Finding) *finding,
                                    lattice_error *error)
{
    if (finding->sequence <= watched->sequence)
        return LATTICE_OK;
    watched->sequence = finding->sequence;
    lattice__list_append(&trusting->urgent, &watched->urgent_link);
    if (finding->purpose == PB_ENUM(PURPOSE, VOTE))
        lattice__voting_on_answer(watched, finding);
    if (finding->outcome != PB_ENUM(PROBE_OUTCOME, PASSED) && *finding->detail)
        lattice__log(trusting->log, LATTICE_LOG_INFO, "GPU %s: %s: %s",
                     lattice__card_label(watched->card).text,
                     lattice_probe_outcome_name((lattice_probe_outcome)finding->outcome),
                     finding->detail);

    lattice_trust_result result = result_of(trusting, watched, finding->time_ms, finding->readings);
    result.probe = finding->probe;
    result.outcome = finding->outcome;
    result.purpose = purpose_of(finding->purpose);
    result.seed = finding->seed;
    result.wrong_units = finding->wrong_units;
    result.wrong_unit_count = (uint32_t)LESSER(finding->n_wrong_units, MOST_WRONG_UNITS);
    result.right_unit_count = finding->right_units;
    result.expected_unit_count = finding->units;
    return add(trusting, watched, &result, error);
}

static uint64_t passes_counted(const PB(GpuReport) *earlier, const PB(GpuReport) *report,
                               const PB(ProbeTally) *tally)
{
    for (size_t i = 0; earlier && earlier->series == report->series && i < earlier->n_totals; i++) {
        if (earlier->totals[i]->probe == tally->probe &&
            earlier->totals[i]->purpose == tally->purpose)
            return earlier->totals[i]->passed;
    }
    return 0;
}

static lattice_status count_passes(struct lattice__trusting *trusting,
                                   struct lattice__watched *watched, const PB(GpuReport) *earlier,
                                   lattice_error *error)
{
    const PB(GpuReport) *report = watched->report;
    for (size_t i = 0; i < report->n_totals; i++) {
        const PB(ProbeTally) *tally = report->totals[i];
        uint64_t counted = passes_counted(earlier, report, tally);
        if (tally->passed <= counted)
            continue;
        lattice_trust_result result =
            result_of(trusting, watched, tally->last_time_ms, report->readings);
        result.probe = tally->probe;
        result.outcome = LATTICE_PROBE_PASSED;
        result.purpose = purpose_of(tally->purpose);
        result.count = tally->passed - counted;
        result.right_unit_count = tally->units_seen;
        result.expected_unit_count = tally->units;
        TRY(add(trusting, watched, &result, error));
    }
    return LATTICE_OK;
}

static lattice_status take_in(struct lattice__trusting *trusting, struct lattice__watched *watched,
                              const PB(GpuReport) *report, const PB(GpuReport) *totals,
                              lattice_error *error)
{
    PB(GpuReport) *kept = lattice__message_clone(totals);
    if (!kept)
        return lattice__fail_nomem(error);
    OWNED(lattice__message_free) PB(GpuReport) *earlier = watched->report;
    watched->report = kept;
    if (!earlier || strcmp(earlier->fingerprint, report->fingerprint) != 0 ||
        strcmp(earlier->link_group, report->link_group) != 0)
        TRY(lattice__trusting_describe(trusting, watched, error));
    lattice__trusting_note_change(trusting, watched);
    /* Findings first, so that no test is passed by the runs that came with its failure. */
    for (size_t i = 0; i < report->n_findings; i++)
        TRY(count_finding(trusting, watched, report->findings[i], error));
    return count_passes(trusting, watched, earlier, error);
}

lattice_status lattice__trusting_on_report(struct lattice__trusting *trusting, const char *node,
                                           const PB(ProbeReport) *report, uint64_t now_ms,
                                           lattice_error *error)
{
    trusting->now_ms = now_ms;
    for (size_t i = 0; i < report->n_gpus; i++) {
        PB(GpuReport) totals = *report->gpus[i];
        totals.n_findings = 0;
        struct lattice__watched *watched = lattice__watched_find(trusting, totals.uuid);
        if (!watched || !watched->card->is_present || strcmp(watched->card->node, node) != 0)
            lattice__log(trusting->log, LATTICE_LOG_WARNING,
                         "%s reports on GPU %.140s, which it does not have", node, totals.uuid);
        else if (protobuf_c_message_get_packed_size(&totals.base) > LARGEST_TOTALS_BYTES ||
                 lattice__message_check(report->gpus[i], NULL) != LATTICE_OK)
            lattice__log(trusting->log, LATTICE_LOG_WARNING, "the report on GPU %s is malformed",
                         lattice__card_label(watched->card).text);
        else
            TRY(take_in(trusting, watched, report->gpus[i], &totals, error));
    }
    lattice__trusting_note_use(trusting, node);
    return LATTICE_OK;
}
