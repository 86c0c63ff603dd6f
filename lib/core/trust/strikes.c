/* Counts witnessed failures and dissents, and finds when they are enough. */
#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "core/trust/model.h"

enum {
    FEWEST_KEPT = 20,
    /* Two could be a pair that shares a fault. */
    CONVINCING_ACCUSERS = 3,
};

bool lattice__trust_hits(const struct strike *strike, uint32_t probe, uint32_t unit)
{
    for (uint32_t i = 0; strike->probe == probe && i < strike->unit_count; i++) {
        if (strike->units[i] == unit)
            return true;
    }
    return false;
}

static bool was_struck(const struct evidence *evidence, uint32_t probe, uint32_t unit)
{
    for (uint32_t i = 0; i < evidence->strike_count; i++) {
        if (lattice__trust_hits(&evidence->strikes[i], probe, unit))
            return true;
    }
    return false;
}

struct strike lattice__trust_strike_of(const struct gpu *gpu, const lattice_trust_result *result)
{
    struct strike strike = { result->time_ms,
                             result->seed,
                             result->probe,
                             result->purpose,
                             .wrong_unit_count = result->wrong_unit_count,
                             .celsius = result->temperature_celsius };
    /* Few units fit, so those that have been wrong before come first. */
    for (int round = 0; round < 2; round++) {
        for (uint32_t i = 0; i < result->wrong_unit_count && strike.unit_count < UNITS_PER_STRIKE;
             i++) {
            uint32_t unit = result->wrong_units[i];
            if (!lattice__trust_hits(&strike, strike.probe, unit) &&
                (round || was_struck(&gpu->dossier->evidence, strike.probe, unit)))
                strike.units[strike.unit_count++] = unit;
        }
    }
    return strike;
}

static void keep(const lattice_trust *trust, struct evidence *evidence, const struct strike *strike)
{
    uint64_t most = LESSER(GREATER(2 * trust->options.failed_runs, FEWEST_KEPT), MOST_STRIKES);
    while (evidence->strike_count >= most) {
        /* Those of a stopped probe must not crowd out the others. */
        uint32_t victim = 0;
        while (victim < evidence->strike_count &&
               !is_stopped(trust, evidence->strikes[victim].probe))
            victim++;
        victim = victim < evidence->strike_count ? victim : 0;
        REMOVE_AT(evidence->strikes, evidence->strike_count, victim);
    }
    uint32_t at = evidence->strike_count++;
    for (; at && evidence->strikes[at - 1].time_ms > strike->time_ms; at--)
        evidence->strikes[at] = evidence->strikes[at - 1];
    evidence->strikes[at] = *strike;
}

uint64_t lattice__trust_count_strikes(const lattice_trust *trust, const struct gpu *gpu,
                                      uint64_t now_ms)
{
    uint64_t count = 0;
    for (uint32_t i = 0; gpu->dossier && i < gpu->dossier->evidence.strike_count; i++) {
        const struct strike *strike = &gpu->dossier->evidence.strikes[i];
        count +=
            !strike->is_dissent && (!is_in_service(gpu) || is_live(trust, strike->time_ms, now_ms));
    }
    return count;
}

uint32_t lattice__trust_worst_probe(const lattice_trust *trust, const struct gpu *gpu,
                                    uint64_t now_ms)
{
    uint32_t counts[PROBE_SLOTS] = { 0 }, worst = 0;
    for (uint32_t i = 0; i < gpu->dossier->evidence.strike_count; i++) {
        const struct strike *strike = &gpu->dossier->evidence.strikes[i];
        if (!strike->is_dissent && is_live(trust, strike->time_ms, now_ms) &&
            ++counts[strike->probe] >= counts[worst])
            worst = strike->probe;
    }
    return worst;
}

bool lattice__trust_is_held_back(const lattice_trust *trust, const struct gpu *gpu, uint64_t now_ms)
{
    for (uint32_t i = 0; gpu->dossier && i < gpu->dossier->evidence.strike_count; i++) {
        const struct strike *strike = &gpu->dossier->evidence.strikes[i];
        if (is_stopped(trust, strike->probe) && is_live(trust, strike->time_ms, now_ms))
            return true;
    }
    return false;
}

/* What stands against a GPU, of the kind of its latest strike. */
struct count {
    uint64_t runs, on_unit;
    uint32_t unit;
};

static struct count count_like(const lattice_trust *trust, const struct gpu *gpu,
                               const struct strike *latest)
{
    const struct evidence *evidence = &gpu->dossier->evidence;
    struct count count = { 0 };
    uint64_t hits[UNITS_PER_STRIKE] = { 0 };
    for (uint32_t i = 0; i < evidence->strike_count; i++) {
        const struct strike *strike = &evidence->strikes[i];
        if (strike->is_dissent != latest->is_dissent ||
            (strike->probe != latest->probe && is_stopped(trust, strike->probe)) ||
            !(latest->is_of_test ? strike->is_of_test
                                 : is_live(trust, strike->time_ms, trust->at_ms)))
            continue;
        count.runs++;
        for (uint32_t j = 0; j < latest->unit_count; j++) {
            hits[j] += lattice__trust_hits(strike, latest->probe, latest->units[j]);
            if (hits[j] > count.on_unit) {
                count.on_unit = hits[j];
                count.unit = latest->units[j];
            }
        }
    }
    return count;
}

static void describe(const struct strike *strike, char *text)
{
    if (!strike->is_dissent)
        lattice__text_format(text, LINE_BYTES, "the %s probe was wrong on %s",
                             lattice_probe_name(strike->probe), lattice__trust_place(strike).text);
    else if (strike->probe)
        lattice__text_format(text, LINE_BYTES, "two peers outvoted it on the %s probe",
                             lattice_probe_name(strike->probe));
    else
        lattice__text_format(text, LINE_BYTES, "two peers outvoted it on real work");
}

static bool find_grounds(const lattice_trust *trust, const struct gpu *gpu,
                         const struct strike *strike, char *grounds)
{
    const lattice_trust_options *options = &trust->options;
    struct count count = count_like(trust, gpu, strike);
    char latest[LINE_BYTES];
    describe(strike, latest);
    if (count.on_unit >= options->strikes) {
        lattice__text_format(
            grounds, LINE_BYTES, "the %s probe was wrong on %s in %" PRIu64 " run%s",
            lattice_probe_name(strike->probe), lattice__trust_unit(strike->probe, count.unit).text,
            count.on_unit, plural(count.on_unit));
        return true;
    }
    if (count.runs >= options->failed_runs ||
        (strike->is_dissent && count.runs >= options->strikes &&
         lattice__trust_count_accusers(trust, gpu) >= CONVINCING_ACCUSERS)) {
        lattice__text_format(grounds, LINE_BYTES, "it %s %" PRIu64 " %s%s; in the last, %s",
                             strike->is_dissent ? "dissented in" : "failed", count.runs,
                             strike->is_dissent ? "round" : "run", plural(count.runs), latest);
        return true;
    }
    /* The failures of a stopped probe are in the score, and must not convict through it. */
    if (strike->is_of_test || lattice__trust_is_held_back(trust, gpu, trust->at_ms))
        return false;
    double score = lattice__trust_score(lattice__trust_beta(trust, gpu, trust->at_ms, false));
    lattice__text_format(grounds, LINE_BYTES, "its score fell to %.4f when %s", score, latest);
    return score < options->quarantine_below;
}

/* Nothing says which probe would find what real work did, so they share one burst. */
static void start_bursts(lattice_trust *trust, struct gpu *gpu, const struct strike *strike)
{
    uint64_t runs = trust->options.burst_runs;
    if (strike->probe)
        lattice__trust_order(trust, gpu, LATTICE_PURPOSE_BURST, strike->probe, strike->seed, runs);
    for (uint32_t probe = 1; !strike->probe && probe < PROBE_SLOTS; probe++) {
        if (!is_stopped(trust, probe) &&
            !lattice__trust_find_order(gpu, LATTICE_PURPOSE_BURST, probe, 0))
            lattice__trust_order(trust, gpu, LATTICE_PURPOSE_BURST, probe, 0,
                                 (runs - 1) / LATTICE_PROBE_COUNT + 1);
    }
}

static void announce(lattice_trust *trust, struct gpu *gpu, const struct strike *strike,
                     const char *text)
{
    const struct evidence *evidence = &gpu->dossier->evidence;
    uint64_t apart_ms = earlier_by(strike->time_ms, evidence->last_anomaly_ms) +
                        earlier_by(evidence->last_anomaly_ms, strike->time_ms);
    lattice__trust_raise(trust,
                         strike->is_dissent ? LATTICE_TRUST_ON_ALERT : LATTICE_TRUST_ON_STRIKE, gpu,
                         "%s: %s%s", strike->is_dissent ? "dissented" : "has a strike", text,
                         evidence->anomaly_count && apart_ms < trust->options.window_ms
                             ? ", close to an anomaly in its work"
                             : "");
}

static void strike_in_service(lattice_trust *trust, struct gpu *gpu, const struct strike *strike,
                              const char *text)
{
    struct dossier *dossier = gpu->dossier;
    bool is_held = is_stopped(trust, strike->probe);
    /* Once a verdict waits, more strikes are no news. */
    if (dossier->awaited_state || (dossier->deferred_until_ms && dossier->probe == strike->probe))
        return;
    if (!is_held)
        announce(trust, gpu, strike, text);
    if (gpu->record.state == LATTICE_TRUST_HEALTHY)
        lattice__trust_enter(trust, gpu, LATTICE_TRUST_SUSPECT, "%s%s", text,
                             is_held ? "; that probe's verdicts are held back" : "");
    char grounds[LINE_BYTES];
    if (is_held || dossier->deferred_until_ms)
        return;
    if (!find_grounds(trust, gpu, strike, grounds)) {
        start_bursts(trust, gpu, strike);
        return;
    }
    memcpy(dossier->verdict, grounds, sizeof(grounds));
    dossier->probe = strike->probe;
    lattice__trust_convict(trust, gpu, false);
}

static void strike_in_test(lattice_trust *trust, struct gpu *gpu, const struct strike *strike,
                           const char *text)
{
    char grounds[LINE_BYTES];
    announce(trust, gpu, strike, text);
    if (find_grounds(trust, gpu, strike, grounds))
        lattice__trust_fail_test(trust, gpu, strike->probe, grounds);
    else
        lattice__trust_order(trust, gpu, LATTICE_PURPOSE_DEEP_TEST, strike->probe, strike->seed,
                             trust->options.deep_test_runs);
}

void lattice__trust_strike(lattice_trust *trust, struct gpu *gpu, struct strike strike)
{
    struct dossier *dossier = gpu->dossier;
    if (strike.time_ms < GREATER(dossier->cleared_ms, trust->fleet.probes[strike.probe].resumed_ms))
        return;
    gpu->record.streak = 0;
    if (strike.purpose == LATTICE_PURPOSE_SCHEDULED && !strike.is_dissent)
        lattice__trust_add_weight(trust, &dossier->evidence.failures[strike.probe], 1,
                                  strike.time_ms);
    if (is_in_service(gpu) && !is_live(trust, strike.time_ms, trust->at_ms))
        return;
    strike.is_of_test =
        gpu->record.state == LATTICE_TRUST_DEEP_TEST && !strike.is_dissent &&
        (strike.purpose == LATTICE_PURPOSE_DEEP_TEST || strike.time_ms > gpu->record.since_ms);
    if (is_in_service(gpu) && !strike.is_dissent)
        lattice__trust_watch_fleet(trust, gpu, strike.probe);
    lattice__trust_note_failure(trust, gpu, &strike);
    keep(trust, &dossier->evidence, &strike);

    char text[LINE_BYTES];
    describe(&strike, text);
    if (is_in_service(gpu)) {
        strike_in_service(trust, gpu, &strike, text);
    } else if (strike.is_of_test) {
        strike_in_test(trust, gpu, &strike, text);
    } else if (dossier->awaited_state) {
        dossier->awaited_state = 0;
        dossier->quarantined_ms = trust->at_ms;
        lattice__text_format(dossier->reason, sizeof(dossier->reason), "after its deep test, %s",
                             text);
        lattice__trust_raise(trust, LATTICE_TRUST_ON_APPROVAL, gpu,
                             "no longer awaits reinstatement: %s", text);
    } else if (strike.is_dissent) {
        announce(trust, gpu, &strike, text);
    }
    lattice__trust_reschedule(trust, gpu);
}
