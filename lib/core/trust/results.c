/* Takes in the results of probes, and anomalies. */
#include <inttypes.h>

#include "base/options.h"
#include "core/trust/model.h"

#define ANOMALY_WEIGHT 0.3
#define HEAT_MEMORY_RUNS 1e5

static lattice_status check_result(const lattice_trust_result *result, lattice_error *error)
{
    if (result->purpose > LATTICE_PURPOSE_WITNESS)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "there is no purpose %" PRIu32,
                             result->purpose);
    if (result->probe >= PROBE_SLOTS ||
        (!result->probe && result->purpose != LATTICE_PURPOSE_DEEP_TEST))
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "there is no probe %" PRIu32,
                             result->probe);
    if (result->outcome < LATTICE_PROBE_PASSED || result->outcome > LATTICE_PROBE_TIMED_OUT)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "there is no outcome %" PRIu32,
                             result->outcome);
    if (result->outcome == LATTICE_PROBE_MISMATCH && result->count > 1)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give each one by itself.",
                             "a mismatch cannot stand for %" PRIu64 " runs", result->count);
    if (result->wrong_unit_count &&
        (!result->wrong_units || result->outcome == LATTICE_PROBE_PASSED))
        return lattice__fail(
            error, LATTICE_ERR_INVALID, "", "a result counts %" PRIu32 " wrong units, but %s",
            result->wrong_unit_count, result->wrong_units ? "it passed" : "lists none");
    return LATTICE_OK;
}

static void note_heat(struct record *record, const lattice_trust_result *result)
{
    double count = (double)result->count, celsius = result->temperature_celsius;
    double kept = record->heat.count > HEAT_MEMORY_RUNS ? 0.5 : 1;
    record->heat.count = record->heat.count * kept + count;
    record->heat.sum = record->heat.sum * kept + count * celsius;
    record->heat.squares = record->heat.squares * kept + count * celsius * celsius;
}

static void count_pass(lattice_trust *trust, struct gpu *gpu, const lattice_trust_result *result)
{
    if (result->seed)
        lattice__trust_witness(trust, gpu, result->probe, result->seed);
    if (result->purpose > LATTICE_PURPOSE_BURST)
        return;
    if (result->temperature_celsius)
        note_heat(&gpu->record, result);
    if (gpu->dossier) {
        struct episode *episode = &gpu->dossier->evidence.episodes[result->probe];
        /* Passes are often reported after the strike that ended the burst. */
        if (episode->failures && result->time_ms >= episode->first_ms &&
            (is_in_service(gpu) ||
             earlier_by(result->time_ms, gpu->dossier->isolated_ms) < trust->options.window_ms))
            episode->passes = later_by(episode->passes, result->count);
    }
    if (result->purpose == LATTICE_PURPOSE_SCHEDULED) {
        lattice__trust_add_weight(trust, &gpu->record.coverage[result->probe].passes,
                                  (double)result->count, result->time_ms);
        lattice__trust_consider_recovery(trust, gpu, result->count);
    }
}

/* Returns whether it had a witness. */
static bool count_mismatch(lattice_trust *trust, struct gpu *gpu,
                           const lattice_trust_result *result)
{
    struct strike strike = lattice__trust_strike_of(gpu, result);
    if (result->right_unit_count ||
        lattice__trust_was_passed(trust, gpu, result->probe, result->seed)) {
        lattice__trust_strike(trust, gpu, strike);
        return true;
    }
    gpu->record.streak = 0;
    lattice__trust_doubt(trust, gpu, &strike);
    return false;
}

static void count_crash(lattice_trust *trust, struct gpu *gpu, const lattice_trust_result *result)
{
    struct dossier *dossier = gpu->dossier;
    gpu->record.streak = 0;
    dossier->evidence.crashes = later_by(dossier->evidence.crashes, result->count);
    if (trust->at_ms < dossier->next_alert_ms || !lattice__trust_may_alert(trust, result->probe))
        return;
    dossier->next_alert_ms = later_by(trust->at_ms, HOUR_MS);
    lattice__trust_raise(
        trust, LATTICE_TRUST_ON_ALERT, gpu,
        "gave no answer to the %s probe (%s), which is neither a pass nor a strike",
        lattice_probe_name(result->probe), lattice_probe_outcome_name(result->outcome));
}

static void count_burst_run(lattice_trust *trust, struct gpu *gpu,
                            const lattice_trust_result *result)
{
    struct order *order = lattice__trust_find_order(gpu, LATTICE_PURPOSE_BURST, result->probe, 0);
    if (!order || result->outcome == LATTICE_PROBE_SKIPPED)
        return;
    if (result->outcome == LATTICE_PROBE_PASSED) {
        lattice__trust_note_progress(trust, gpu, order);
        order->is.runs -= LESSER(order->is.runs, result->count);
    } else {
        order->troubles += (uint32_t)LESSER(result->count, MOST_STRIKES);
    }
    uint32_t troubles = order->troubles;
    if (order->is.runs && troubles < trust->options.failed_runs)
        return;
    lattice__trust_end_order(trust, gpu, order);
    if (troubles)
        lattice__trust_raise(trust, LATTICE_TRUST_ON_ALERT, gpu,
                             "did not pass its burst of the %s probe: %" PRIu32
                             " run%s crashed, or failed with no witness",
                             lattice_probe_name(result->probe), troubles, plural(troubles));
    else if (lattice__trust_is_clearable(trust, gpu))
        lattice__trust_enter(trust, gpu, LATTICE_TRUST_HEALTHY,
                             "it passed a burst of the %s probe; its strikes remain",
                             lattice_probe_name(result->probe));
}

/* One try ends it, whatever the outcome. */
static void count_single_run(lattice_trust *trust, struct gpu *gpu,
                             const lattice_trust_result *result)
{
    bool is_witness = result->purpose == LATTICE_PURPOSE_WITNESS;
    bool is_pass = result->outcome == LATTICE_PROBE_PASSED;
    struct order *order =
        lattice__trust_find_order(gpu, result->purpose, result->probe, result->seed);
    if (!order || (is_witness && is_pass && !result->seed))
        return;
    uint64_t seed = order->is.seed;
    lattice__trust_end_order(trust, gpu, order);
    if (is_witness && !is_pass)
        lattice__trust_replace_witness(trust, gpu, result->probe, seed);
}

lattice_status lattice_trust_add_result(lattice_trust *trust, const lattice_trust_result *result,
                                        lattice_error *error)
{
    lattice_trust_result run;
    struct gpu *gpu;
    TRY(lattice__options_copy(&run, sizeof(run), result, error));
    TRY(lattice__trust_find(trust, run.gpu, &gpu, error));
    TRY(check_result(&run, error));
    run.count = GREATER(run.count, 1);
    bool is_pass = run.outcome == LATTICE_PROBE_PASSED, has_struck = false;
    bool is_skip = run.outcome == LATTICE_PROBE_SKIPPED;
    size_t doubts = is_pass ? lattice__trust_count_doubts(trust, gpu, run.probe, run.seed) : 0;
    TRY(lattice__trust_prepare(trust, is_pass || is_skip ? NULL : gpu, 2 + doubts, error));

    trust->at_ms = GREATER(trust->now_ms, run.time_ms);
    if (!is_skip)
        gpu->record.last_result_ms = GREATER(gpu->record.last_result_ms, run.time_ms);
    if (run.purpose == LATTICE_PURPOSE_SCHEDULED && run.outcome <= LATTICE_PROBE_MISMATCH)
        lattice__trust_note_runs(&gpu->record.coverage[run.probe], &run);
    if (run.probe && is_pass)
        count_pass(trust, gpu, &run);
    else if (run.probe && run.outcome == LATTICE_PROBE_MISMATCH)
        has_struck = count_mismatch(trust, gpu, &run);
    else if (run.probe && !is_skip)
        count_crash(trust, gpu, &run);

    if (run.purpose == LATTICE_PURPOSE_SCHEDULED)
        return LATTICE_OK;
    if (run.purpose == LATTICE_PURPOSE_DEEP_TEST)
        lattice__trust_count_test_run(trust, gpu, &run, has_struck);
    else if (run.purpose != LATTICE_PURPOSE_BURST)
        count_single_run(trust, gpu, &run);
    else if (!has_struck)
        count_burst_run(trust, gpu, &run);
    lattice__trust_reschedule(trust, gpu);
    return LATTICE_OK;
}

lattice_status lattice_trust_add_anomaly(lattice_trust *trust, lattice_gpu gpu, const char *what,
                                         uint64_t time_ms, lattice_error *error)
{
    struct gpu *known;
    TRY(lattice__trust_find(trust, gpu, &known, error));
    TRY(lattice__trust_prepare(trust, known, 1, error));

    trust->at_ms = GREATER(trust->now_ms, time_ms);
    struct dossier *dossier = known->dossier;
    dossier->evidence.anomaly_count++;
    dossier->evidence.last_anomaly_ms = GREATER(dossier->evidence.last_anomaly_ms, time_ms);
    if (trust->at_ms < dossier->next_anomaly_ms)
        return LATTICE_OK;
    dossier->next_anomaly_ms = later_by(trust->at_ms, HOUR_MS);
    lattice__trust_add_weight(trust, &dossier->evidence.anomalies, ANOMALY_WEIGHT, time_ms);
    lattice__trust_raise(trust, LATTICE_TRUST_ON_ALERT, known, "had an anomaly in its work%s%.200s",
                         what && *what ? ": " : "", what ? what : "");
    lattice__trust_follow_up(trust, known);
    double score = lattice__trust_score(lattice__trust_beta(trust, known, trust->at_ms, true));
    if (known->record.state == LATTICE_TRUST_HEALTHY && score < trust->options.suspect_below) {
        known->record.streak = 0;
        lattice__trust_enter(trust, known, LATTICE_TRUST_SUSPECT,
                             "anomalies in its work have brought its score to %.4f", score);
    }
    return LATTICE_OK;
}
