/* The decayed Beta belief in each GPU and unit. */
#include <math.h>
#include <stdlib.h>

#include "core/trust/model.h"

static double decay(const lattice_trust *trust, uint64_t from_ms, uint64_t to_ms)
{
    return to_ms > from_ms ? exp2(-(double)(to_ms - from_ms) / (double)trust->options.half_life_ms)
                           : 1;
}

static double weight_at(const lattice_trust *trust, struct tally tally, uint64_t now_ms)
{
    return tally.weight > 0 ? tally.weight * decay(trust, tally.at_ms, now_ms) : 0;
}

void lattice__trust_add_weight(const lattice_trust *trust, struct tally *tally, double weight,
                               uint64_t time_ms)
{
    tally->weight =
        weight_at(trust, *tally, time_ms) + weight * decay(trust, time_ms, tally->at_ms);
    tally->at_ms = GREATER(tally->at_ms, time_ms);
}

struct beta lattice__trust_beta(const lattice_trust *trust, const struct gpu *gpu, uint64_t now_ms,
                                bool with_anomalies)
{
    struct beta belief = { trust->options.prior_alpha, trust->options.prior_beta };
    for (uint32_t probe = 1; probe < PROBE_SLOTS; probe++)
        belief.alpha += weight_at(trust, gpu->record.coverage[probe].passes, now_ms);
    if (!gpu->dossier)
        return belief;
    const struct evidence *evidence = &gpu->dossier->evidence;
    for (uint32_t probe = 1; probe < PROBE_SLOTS; probe++)
        belief.beta += weight_at(trust, evidence->failures[probe], now_ms);
    belief.beta += weight_at(trust, evidence->dissents, now_ms);
    belief.beta += with_anomalies ? weight_at(trust, evidence->anomalies, now_ms) : 0;
    return belief;
}

double lattice__trust_score(struct beta belief)
{
    return lattice_beta_lower_bound(belief.alpha, belief.beta, 0.95);
}

const lattice_belief *lattice_trust_get_belief(lattice_trust *trust, lattice_gpu gpu,
                                               uint64_t now_ms)
{
    const struct gpu *known = gpu_at(trust, gpu);
    if (!known)
        return NULL;
    struct beta belief = lattice__trust_beta(trust, known, now_ms, true);
    trust->lent.belief = (lattice_belief){
        .uuid = known->uuid,
        .state = known->record.state,
        .awaited_state = known->dossier ? known->dossier->awaited_state : 0,
        .since_ms = known->record.since_ms,
        .reason = known->dossier ? known->dossier->reason : "",
        .alpha = belief.alpha,
        .beta = belief.beta,
        .score = lattice__trust_score(belief),
        .strikes = lattice__trust_count_strikes(trust, known, now_ms),
        .last_result_ms = known->record.last_result_ms,
        .onset_ms = lattice__trust_onset(trust, known, now_ms, trust->lent.onset_reason),
        .onset_reason = trust->lent.onset_reason,
        .label = known->label,
        .node = known->node,
    };
    return &trust->lent.belief;
}

/* A run that failed on other units only is a pass of this one. */
static lattice_unit_belief believe_unit(const lattice_trust *trust, const struct gpu *gpu,
                                        uint32_t probe, uint32_t unit, uint64_t now_ms)
{
    const struct evidence *evidence = &gpu->dossier->evidence;
    lattice_unit_belief belief = { .probe = probe, .unit = unit };
    struct beta beta = { trust->options.prior_alpha, trust->options.prior_beta };
    beta.alpha += weight_at(trust, gpu->record.coverage[probe].passes, now_ms);
    for (uint32_t i = 0; i < evidence->strike_count; i++) {
        const struct strike *strike = &evidence->strikes[i];
        if (strike->is_dissent || strike->probe != probe)
            continue;
        double weight = strike->purpose == LATTICE_PURPOSE_SCHEDULED
                            ? decay(trust, strike->time_ms, now_ms)
                            : 0;
        if (lattice__trust_hits(strike, probe, unit)) {
            beta.beta += weight;
            belief.strikes += !is_in_service(gpu) || is_live(trust, strike->time_ms, now_ms);
            belief.last_strike_ms = strike->time_ms;
        } else if (strike->unit_count && strike->unit_count == strike->wrong_unit_count) {
            beta.alpha += weight;
        }
    }
    belief.score = lattice__trust_score(beta);
    return belief;
}

static int compare_units(const void *first, const void *second)
{
    const lattice_unit_belief *a = first, *b = second;
    if (a->strikes != b->strikes)
        return a->strikes > b->strikes ? -1 : 1;
    if (a->score != b->score)
        return a->score < b->score ? -1 : 1;
    if (a->probe != b->probe)
        return a->probe < b->probe ? -1 : 1;
    return (a->unit > b->unit) - (a->unit < b->unit);
}

size_t lattice_trust_get_units(lattice_trust *trust, lattice_gpu gpu, uint64_t now_ms,
                               const lattice_unit_belief **units)
{
    const struct gpu *known = gpu_at(trust, gpu);
    lattice_unit_belief *found = trust->lent.units;
    size_t count = 0;
    for (uint32_t i = 0; known && known->dossier && i < known->dossier->evidence.strike_count;
         i++) {
        const struct strike *strike = &known->dossier->evidence.strikes[i];
        for (uint32_t j = 0; j < strike->unit_count; j++) {
            size_t at = 0;
            while (at < count &&
                   (found[at].probe != strike->probe || found[at].unit != strike->units[j]))
                at++;
            if (at == count)
                found[count++] =
                    believe_unit(trust, known, strike->probe, strike->units[j], now_ms);
        }
    }
    qsort(found, count, sizeof(*found), compare_units);
    *units = found;
    return count;
}
