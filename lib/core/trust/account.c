/* Tells people what is believed, and why. The clock is the caller's, so times are relative. */
#include <inttypes.h>
#include <math.h>

#include "base/buffer.h"
#include "base/span.h"
#include "base/text.h"
#include "core/trust/model.h"

/* A smaller difference in temperature says nothing, however steady the passes were. */
#define LEAST_TELLING_CELSIUS 5.0

enum {
    MOST_LISTED = 10
};

struct phrase lattice__trust_span(uint64_t ms)
{
    struct phrase phrase;
    lattice__text_format(phrase.text, sizeof(phrase.text), "%s", lattice__span(ms).text);
    return phrase;
}

struct phrase lattice__trust_unit(uint32_t probe, uint32_t unit)
{
    struct phrase phrase;
    lattice__text_format(phrase.text, sizeof(phrase.text), "%s %" PRIu32,
                         probe == LATTICE_PROBE_MEMORY ? "slice" : "SM", unit);
    return phrase;
}

struct phrase lattice__trust_place(const struct strike *strike)
{
    struct phrase first = lattice__trust_unit(strike->probe, strike->units[0]), phrase;
    if (!strike->unit_count)
        return (struct phrase){ "the GPU as a whole" };
    if (strike->wrong_unit_count <= 1)
        return first;
    lattice__text_format(phrase.text, sizeof(phrase.text), "%s and %" PRIu32 " more", first.text,
                         strike->wrong_unit_count - 1);
    return phrase;
}

struct telling {
    lattice_trust *trust;
    uint64_t now_ms;
    struct lattice__buffer *out;
};

#define SAY(telling, ...) lattice__buffer_format((telling)->out, __VA_ARGS__)

static struct phrase age_of(const struct telling *telling, uint64_t time_ms)
{
    return lattice__trust_span(earlier_by(telling->now_ms, time_ms));
}

static struct phrase wait_for(const struct telling *telling, uint64_t time_ms)
{
    return lattice__trust_span(earlier_by(time_ms, telling->now_ms));
}

static void tell_notes(const struct telling *telling, const struct note *notes, uint32_t count,
                       const char *subject)
{
    if (count)
        SAY(telling, "History:\n");
    for (uint32_t i = 0; i < count; i++)
        SAY(telling, "  %s ago: %s%s\n", age_of(telling, notes[i].time_ms).text, subject,
            notes[i].text);
}

static void tell_coverage(const struct telling *telling, const struct gpu *gpu)
{
    uint64_t runs = 0, missing = 0;
    for (uint32_t probe = 1; probe < PROBE_SLOTS; probe++)
        runs = later_by(runs, gpu->record.coverage[probe].runs);
    if (!runs) {
        SAY(telling, "No scheduled probe has run on it.\n");
        return;
    }
    SAY(telling, "It has had %" PRIu64 " scheduled run%s, and last gave a result %s ago", runs,
        plural(runs), age_of(telling, gpu->record.last_result_ms).text);
    for (uint32_t probe = 1; probe < PROBE_SLOTS; probe++) {
        if (!gpu->record.coverage[probe].runs)
            SAY(telling, "%s%s", missing++ ? ", " : ". Never run: ", lattice_probe_name(probe));
    }
    SAY(telling, ".\n");
}

static void tell_strike(const struct telling *telling, const struct strike *strike)
{
    static const char *const purposes[] = { "a scheduled run", "a burst", "a deep test",
                                            "a follow-up", "a run for a witness or a vote" };
    SAY(telling, "  %s ago: ", age_of(telling, strike->time_ms).text);
    if (strike->is_dissent) {
        SAY(telling, "outvoted on %s\n",
            strike->probe ? lattice_probe_name(strike->probe) : "real work");
        return;
    }
    SAY(telling, "%s wrong on %s, in %s", lattice_probe_name(strike->probe),
        lattice__trust_place(strike).text, purposes[strike->purpose]);
    if (strike->seed)
        SAY(telling, ", with seed %" PRIu64, strike->seed);
    if (strike->celsius)
        SAY(telling, ", at %" PRId32 " C", strike->celsius);
    SAY(telling, "\n");
}

static void tell_evidence(const struct telling *telling, const struct evidence *evidence)
{
    uint32_t count = evidence->strike_count, first = count - LESSER(count, MOST_LISTED);
    uint64_t window_ms = telling->trust->options.window_ms;
    bool is_mixed = false, is_with_anomaly = false;
    if (count)
        SAY(telling, "%s:\n", first ? "The latest evidence" : "Evidence");
    for (uint32_t i = first; i < count; i++) {
        const struct strike *strike = &evidence->strikes[i];
        tell_strike(telling, strike);
        is_mixed |= i && strike[-1].probe != strike->probe &&
                    earlier_by(strike->time_ms, strike[-1].time_ms) < window_ms;
        is_with_anomaly |= evidence->anomaly_count &&
                           earlier_by(strike->time_ms, evidence->last_anomaly_ms) < window_ms &&
                           earlier_by(evidence->last_anomaly_ms, strike->time_ms) < window_ms;
    }
    if (is_mixed)
        SAY(telling, "Different tests failed within %s, which points to the GPU as a whole.\n",
            lattice__trust_span(window_ms).text);
    if (evidence->anomaly_count)
        SAY(telling, "Anomalies in its work: %" PRIu64 ", the last %s ago%s.\n",
            evidence->anomaly_count, age_of(telling, evidence->last_anomaly_ms).text,
            is_with_anomaly ? " and close to a strike, so the fault may reach real work" : "");
    if (evidence->unwitnessed)
        SAY(telling,
            "Mismatches without a witness, which are no strikes: %" PRIu64 " (%" PRIu32
            " still waiting for one).\n",
            evidence->unwitnessed, evidence->doubt_count);
    if (evidence->crashes)
        SAY(telling, "Runs that crashed, timed out or were inconclusive: %" PRIu64 ".\n",
            evidence->crashes);
}

/* A deep test heats the GPU on purpose, and its passes are not counted, so its strikes are not. */
static void tell_heat(const struct telling *telling, const struct gpu *gpu)
{
    double count = 0, sum = 0, passes = gpu->record.heat.count;
    for (uint32_t i = 0; i < gpu->dossier->evidence.strike_count; i++) {
        const struct strike *strike = &gpu->dossier->evidence.strikes[i];
        if (strike->celsius && strike->purpose != LATTICE_PURPOSE_DEEP_TEST) {
            count++;
            sum += strike->celsius;
        }
    }
    if (count < 1 || passes < 1)
        return;
    double usual = gpu->record.heat.sum / passes, excess = sum / count - usual;
    double spread = sqrt(fmax(0, gpu->record.heat.squares / passes - usual * usual));
    bool is_hotter = excess >= fmax(LEAST_TELLING_CELSIUS, 2 * spread / sqrt(count));
    SAY(telling,
        "Heat: it failed at %.0f C on average, and passed at %.0f C, give or take %.0f. %s\n",
        sum / count, usual, spread,
        is_hotter ? "The fault seems to come with heat." : "Nothing ties the fault to heat.");
}

static void tell_peers(const struct telling *telling, const struct record *record)
{
    for (uint32_t i = 0; i < record->edge_count; i++) {
        const lattice_trust_peer *peer = &record->edges[i].is;
        SAY(telling, "%s%s (%" PRIu32 " agreed, %" PRIu32 " disagreed)",
            i ? ", " : "Peers: ", gpu_at(telling->trust, peer->gpu)->label, peer->agreed,
            peer->disagreed);
    }
    if (record->edge_count)
        SAY(telling, ".\n");
}

static uint64_t runs_left(const struct gpu *gpu, lattice_purpose purpose)
{
    uint64_t runs = 0;
    for (uint32_t i = 0; i < gpu->record.order_count; i++) {
        if (gpu->record.orders[i].is.purpose == purpose)
            runs = later_by(runs, gpu->record.orders[i].is.runs);
    }
    return runs;
}

static void tell_next_of_suspect(const struct telling *telling, const struct gpu *gpu)
{
    uint64_t runs = runs_left(gpu, LATTICE_PURPOSE_BURST);
    if (gpu->dossier->deferred_until_ms)
        SAY(telling, "it is quarantined in %s, unless that probe fails across the fleet",
            wait_for(telling, gpu->dossier->deferred_until_ms).text);
    else if (lattice__trust_is_held_back(telling->trust, gpu, telling->now_ms))
        SAY(telling, "it stays Suspect until an operator resumes the probe, or decides on the GPU");
    else if (runs)
        SAY(telling, "it is Healthy again if it passes %" PRIu64 " more run%s of its burst", runs,
            plural(runs));
    else
        SAY(telling,
            "it is Healthy again after 1,000 passes in a row (it has %" PRIu64
            ") with a score of %g",
            gpu->record.streak, telling->trust->options.healthy_from);
}

static void tell_next(const struct telling *telling, const struct gpu *gpu)
{
    uint64_t test_ms = lattice__trust_test_due_ms(telling->trust, gpu);
    uint64_t condemn_ms = lattice__trust_condemn_due_ms(telling->trust, gpu);
    SAY(telling, "Next: ");
    if (gpu->record.state == LATTICE_TRUST_HEALTHY)
        SAY(telling, "it goes on being probed; a pass is evidence, and never proof");
    else if (gpu->dossier->awaited_state)
        SAY(telling, "an operator approves or rejects its change to %s",
            lattice_trust_state_name(gpu->dossier->awaited_state));
    else if (gpu->record.state == LATTICE_TRUST_SUSPECT)
        tell_next_of_suspect(telling, gpu);
    else if (gpu->record.state == LATTICE_TRUST_DEEP_TEST)
        SAY(telling, "its deep test has %" PRIu64 " more to run; failing it condemns the GPU",
            runs_left(gpu, LATTICE_PURPOSE_DEEP_TEST));
    else if (gpu->record.state == LATTICE_TRUST_CONDEMNED)
        SAY(telling, "replace it; another card starts afresh");
    else if (test_ms != NEVER && test_ms <= condemn_ms)
        SAY(telling, "a deep test starts in %s", wait_for(telling, test_ms).text);
    else if (condemn_ms != NEVER)
        SAY(telling, "an operator orders a deep test or reinstates it, or it is condemned in %s",
            wait_for(telling, condemn_ms).text);
    else
        SAY(telling, "it waits until an operator resumes the probe, or decides on the GPU");
    SAY(telling, ".\n");
}

static void tell_gpu(const struct telling *telling, const struct gpu *gpu)
{
    const lattice_belief *belief =
        lattice_trust_get_belief(telling->trust, gpu->number, telling->now_ms);
    const struct dossier *dossier = gpu->dossier;
    SAY(telling, "GPU %s has been %s%s for %s%s%s.\n", gpu->label,
        belief->state == LATTICE_TRUST_DEEP_TEST ? "in " : "",
        lattice_trust_state_name(belief->state), age_of(telling, belief->since_ms).text,
        *belief->reason ? ": " : "", belief->reason);
    SAY(telling, "Its score is %.4f, the 95%% lower bound of Beta(%.1f, %.1f).\n", belief->score,
        belief->alpha, belief->beta);
    tell_coverage(telling, gpu);
    if (dossier) {
        tell_evidence(telling, &dossier->evidence);
        tell_heat(telling, gpu);
        if (dossier->vendor_outcome == LATTICE_PROBE_SKIPPED)
            SAY(telling, "The vendor's diagnostic (dcgmi) is not installed, and was left out of "
                         "the last deep test.\n");
        else if (dossier->vendor_outcome)
            SAY(telling, "The vendor's diagnostic (dcgmi) in the last deep test: %s.\n",
                lattice_probe_outcome_name(dossier->vendor_outcome));
    }
    tell_peers(telling, &gpu->record);
    if (belief->onset_ms != NEVER)
        SAY(telling, "A fault may have begun %s ago: %s.\n", age_of(telling, belief->onset_ms).text,
            belief->onset_reason);
    if (dossier)
        tell_notes(telling, dossier->notes, dossier->note_count, "it ");
    tell_next(telling, gpu);
}

static void tell_fleet(const struct telling *telling)
{
    const lattice_trust *trust = telling->trust;
    size_t counts[LATTICE_TRUST_CONDEMNED + 1] = { 0 }, waiting = 0;
    for (size_t i = 0; i < trust->gpu_count; i++) {
        const struct gpu *gpu = trust->gpus[i];
        counts[gpu->record.state] += gpu->node != NULL;
        waiting += gpu->node && gpu->dossier && gpu->dossier->awaited_state;
    }
    SAY(telling, "The fleet has %zu GPU%s", trust->fleet_size, plural(trust->fleet_size));
    for (uint32_t state = LATTICE_TRUST_HEALTHY; state <= LATTICE_TRUST_CONDEMNED; state++)
        SAY(telling, "%s%zu %s", state == LATTICE_TRUST_HEALTHY ? ": " : ", ", counts[state],
            lattice_trust_state_name(state));
    SAY(telling, ".\n");
    if (waiting)
        SAY(telling, "Changes that await approval: %zu.\n", waiting);
    SAY(telling, "Each probe may quarantine %" PRIu64 " in a day.\n", lattice__trust_cap(trust));
    for (uint32_t probe = 1; probe < PROBE_SLOTS; probe++) {
        const struct probe_standing *standing = &trust->fleet.probes[probe];
        uint64_t charged = lattice__trust_count_charged(trust, probe, telling->now_ms);
        if (standing->is_stopped)
            SAY(telling,
                "The %s probe's verdicts have been held back for %s: %s. Resume it once the cause "
                "is known.\n",
                lattice_probe_name(probe), age_of(telling, standing->stopped_ms).text,
                standing->reason);
        else if (charged)
            SAY(telling, "The %s probe has convicted %" PRIu64 " in the last day.\n",
                lattice_probe_name(probe), charged);
    }
    tell_notes(telling, trust->fleet.notes, trust->fleet.note_count, "");
}

lattice_status lattice_trust_dup_account(lattice_trust *trust, lattice_gpu gpu, uint64_t now_ms,
                                         char **text, lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer out = { 0 };
    struct telling telling = { trust, now_ms, &out };
    if (gpu) {
        struct gpu *known;
        TRY(lattice__trust_find(trust, gpu, &known, error));
        tell_gpu(&telling, known);
    } else {
        tell_fleet(&telling);
    }
    char *taken = lattice__buffer_take(&out);
    if (!taken)
        return lattice__fail_nomem(error);
    *text = taken;
    return LATTICE_OK;
}
