/* How long a fault may have gone unseen. doc/trust-engine.md gives the formula. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/text.h"
#include "core/trust/model.h"

#define CHANCE_UNSEEN 0.01

enum {
    SPACING_MEMORY_RUNS = 64,
    /* A wait of this many times the usual is a gap. */
    GAP_SPACINGS = 4,
};

static void add_gap(struct coverage *coverage, struct gap gap)
{
    struct gap *gaps = coverage->gaps, oldest = gaps[MOST_GAPS - 1];
    memmove(gaps + 1, gaps, (MOST_GAPS - 1) * sizeof(*gaps));
    gaps[0] = gap;
    if (oldest.unprobed_ms) {
        gaps[MOST_GAPS - 1].start_ms = oldest.start_ms;
        gaps[MOST_GAPS - 1].unprobed_ms += oldest.unprobed_ms;
    }
}

void lattice__trust_note_runs(struct coverage *coverage, const lattice_trust_result *result)
{
    if (coverage->runs && result->time_ms > coverage->last_ms) {
        /* A run that reached half of the units is half a look at any one. */
        double looks = (double)result->count;
        double reached = (double)result->right_unit_count + result->wrong_unit_count;
        if (reached > 0 && reached < result->expected_unit_count)
            looks *= reached / result->expected_unit_count;
        uint64_t waited_ms = result->time_ms - coverage->last_ms;
        double spacing_ms = (double)waited_ms / looks;
        if (coverage->spacing_ms > 0 && spacing_ms > GAP_SPACINGS * coverage->spacing_ms) {
            uint64_t unprobed_ms = waited_ms - (uint64_t)(looks * coverage->spacing_ms);
            add_gap(coverage,
                    (struct gap){ result->time_ms - unprobed_ms, result->time_ms, unprobed_ms });
            spacing_ms = GAP_SPACINGS * coverage->spacing_ms;
        }
        double memory =
            coverage->spacing_ms > 0 ? (double)LESSER(coverage->runs, SPACING_MEMORY_RUNS) : 0;
        coverage->spacing_ms += (spacing_ms - coverage->spacing_ms) * looks / (looks + memory);
    }
    coverage->runs = later_by(coverage->runs, result->count);
    coverage->last_ms = GREATER(coverage->last_ms, result->time_ms);
}

void lattice__trust_note_failure(lattice_trust *trust, struct gpu *gpu, const struct strike *strike)
{
    struct evidence *evidence = &gpu->dossier->evidence;
    uint32_t slot = strike->is_dissent ? 0 : strike->probe;
    struct episode *episode = &evidence->episodes[slot];
    if (!episode->failures ||
        (is_in_service(gpu) && !is_live(trust, episode->last_ms, strike->time_ms))) {
        *episode = (struct episode){ strike->time_ms, strike->time_ms, .failures = 1,
                                     .spacing_ms = gpu->record.coverage[slot].spacing_ms };
        return;
    }
    episode->first_ms = LESSER(episode->first_ms, strike->time_ms);
    episode->last_ms = GREATER(episode->last_ms, strike->time_ms);
    /* A seed that has failed before says nothing of how often fresh ones do. */
    for (uint32_t i = 0; strike->seed && i < evidence->strike_count; i++) {
        if (evidence->strikes[i].probe == strike->probe &&
            evidence->strikes[i].seed == strike->seed && strike->purpose == LATTICE_PURPOSE_BURST)
            return;
    }
    episode->failures += strike->purpose <= LATTICE_PURPOSE_BURST;
}

/* The time from which there was `needed_ms` of probing until `end_ms`. */
static double go_back(const struct coverage *coverage, double end_ms, double needed_ms)
{
    for (size_t i = 0; i < MOST_GAPS && coverage->gaps[i].unprobed_ms; i++) {
        const struct gap *gap = &coverage->gaps[i];
        double start_ms = (double)gap->start_ms, top_ms = fmin((double)gap->end_ms, end_ms);
        if (start_ms >= top_ms)
            continue;
        if (end_ms - top_ms >= needed_ms)
            break;
        needed_ms -= end_ms - top_ms;
        double share = fmax(0, 1 - (double)gap->unprobed_ms / ((double)gap->end_ms - start_ms));
        if ((top_ms - start_ms) * share >= needed_ms)
            return top_ms - needed_ms / share;
        needed_ms -= (top_ms - start_ms) * share;
        end_ms = start_ms;
    }
    return end_ms - needed_ms;
}

static uint64_t onset_by_rate(const struct gpu *gpu, uint32_t probe, char *reason)
{
    const struct episode *episode = &gpu->dossier->evidence.episodes[probe];
    if (episode->spacing_ms <= 0) {
        lattice__text_format(reason, LINE_BYTES,
                             "the %s probe had hardly run before its first strike, so it goes back "
                             "to when the GPU was first seen",
                             lattice_probe_name(probe));
        return gpu->record.first_seen_ms;
    }
    double rate =
        lattice_beta_lower_bound((double)episode->failures, (double)episode->passes + 1, 0.95);
    double runs = ceil(log(CHANCE_UNSEEN) / log1p(-rate));
    double onset_ms = go_back(&gpu->record.coverage[probe], (double)episode->first_ms,
                              (runs + 1) * episode->spacing_ms);
    bool is_cut = !(onset_ms > (double)gpu->record.first_seen_ms && onset_ms < 0x1p64);
    uint64_t since_ms = is_cut ? gpu->record.first_seen_ms : (uint64_t)onset_ms;
    lattice__text_format(reason, LINE_BYTES,
                         "the %s probe failed %" PRIu64 " of %" PRIu64
                         " runs with a fresh seed, so the fault may show "
                         "in as few as %.2g%% and pass %.0f in a row, at one every %s; that goes "
                         "back %s before the first strike%s",
                         lattice_probe_name(probe), episode->failures,
                         later_by(episode->failures, episode->passes), 100 * rate, runs,
                         lattice__trust_span((uint64_t)fmin(episode->spacing_ms, 0x1p62)).text,
                         lattice__trust_span(earlier_by(episode->first_ms, since_ms)).text,
                         is_cut ? ", to when the GPU was first seen" : "");
    return since_ms;
}

/* When the GPU last did work, or `now_ms`. */
static uint64_t served_until(const struct gpu *gpu, uint64_t now_ms)
{
    return is_in_service(gpu) ? now_ms : gpu->dossier->isolated_ms;
}

static uint64_t onset_by_evidence(const lattice_trust *trust, const struct gpu *gpu,
                                  uint64_t now_ms, char *reason)
{
    const struct episode *episodes = gpu->dossier->evidence.episodes;
    uint32_t probe =
        is_in_service(gpu) ? lattice__trust_worst_probe(trust, gpu, now_ms) : gpu->dossier->probe;
    if (probe && episodes[probe].failures)
        return onset_by_rate(gpu, probe, reason);
    if (!episodes[0].failures || !is_live(trust, episodes[0].last_ms, served_until(gpu, now_ms)))
        return NEVER;
    uint64_t window_ms = trust->options.strike_window_ms;
    lattice__text_format(reason, LINE_BYTES,
                         "no probe has seen the fault, so it goes back up to %s before the "
                         "GPU was first outvoted",
                         lattice__trust_span(window_ms).text);
    return GREATER(earlier_by(episodes[0].first_ms, window_ms), gpu->record.first_seen_ms);
}

/* For a GPU that was taken out of service with no evidence against it. What a probe finds after
 * that gives no rate, but it does outweigh an operator's word. */
static uint64_t onset_by_default(const lattice_trust *trust, const struct gpu *gpu, char *reason)
{
    const struct dossier *dossier = gpu->dossier;
    bool has_failed = false;
    for (uint32_t probe = 1; probe < PROBE_SLOTS; probe++) {
        const struct episode *episode = &dossier->evidence.episodes[probe];
        has_failed |= episode->failures && is_live(trust, episode->last_ms, dossier->isolated_ms);
    }
    if (dossier->evidence.has_stated_onset && !has_failed)
        return NEVER;
    uint64_t window_ms = trust->options.strike_window_ms;
    lattice__text_format(
        reason, LINE_BYTES, "%s, so it goes back up to %s before the GPU was taken out of service",
        has_failed ? "a probe saw the fault only afterwards" : "no probe has seen a fault",
        lattice__trust_span(window_ms).text);
    return GREATER(earlier_by(dossier->isolated_ms, window_ms), gpu->record.first_seen_ms);
}

/* A dismissal was wrong if the GPU strikes again soon after it. */
static uint64_t dismissed_onset(const lattice_trust *trust, const struct evidence *evidence)
{
    for (uint32_t slot = 0; evidence->dismissed_ms && slot < PROBE_SLOTS; slot++) {
        const struct episode *episode = &evidence->episodes[slot];
        if (episode->failures && is_live(trust, evidence->dismissed_ms, episode->first_ms))
            return evidence->dismissed_onset_ms;
    }
    return NEVER;
}

uint64_t lattice__trust_onset_at_stake(const lattice_trust *trust, const struct gpu *gpu,
                                       uint32_t probe)
{
    char reason[LINE_BYTES];
    const struct evidence *evidence = &gpu->dossier->evidence;
    if (!probe || !evidence->episodes[probe].failures)
        return lattice__trust_onset(trust, gpu, trust->at_ms, reason);
    return LESSER(onset_by_rate(gpu, probe, reason), dismissed_onset(trust, evidence));
}

void lattice__trust_keep_onset(const lattice_trust *trust, struct gpu *gpu, uint64_t onset_ms)
{
    gpu->dossier->evidence.dismissed_onset_ms = onset_ms;
    gpu->dossier->evidence.dismissed_ms = trust->at_ms;
}

uint64_t lattice__trust_onset(const lattice_trust *trust, const struct gpu *gpu, uint64_t now_ms,
                              char *reason)
{
    *reason = '\0';
    if (!gpu->dossier)
        return NEVER;
    const struct evidence *evidence = &gpu->dossier->evidence;
    uint64_t onset_ms = onset_by_evidence(trust, gpu, now_ms, reason);
    if (onset_ms == NEVER && is_in_service(gpu))
        return NEVER;
    if (onset_ms == NEVER)
        onset_ms = onset_by_default(trust, gpu, reason);
    if (dismissed_onset(trust, evidence) < onset_ms) {
        onset_ms = evidence->dismissed_onset_ms;
        lattice__text_format(reason, LINE_BYTES,
                             "earlier strikes, which an operator dismissed, went back that far");
    }
    if (evidence->has_stated_onset && evidence->stated_onset_ms < onset_ms) {
        onset_ms = evidence->stated_onset_ms;
        lattice__text_format(reason, LINE_BYTES, "the operator who quarantined it gave that time");
    }
    return onset_ms;
}
