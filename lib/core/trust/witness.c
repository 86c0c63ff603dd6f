/* A run that is wrong on every unit may be the fault of the driver or the probe. It stays a doubt
 * until another GPU of the same fingerprint gets its seed right. */
#include <string.h>

#include "core/trust/model.h"

enum {
    DOUBTS_PER_PROBE = 3,
    /* Of one probe and fingerprint. More than this is a broken driver, and needs no more orders. */
    MOST_DOUBTERS = 8,
    WITNESSES_PER_DOUBT = 3,
};

static uint64_t key_of(const struct gpu *gpu, uint32_t probe, uint64_t seed)
{
    return mixed(mixed(gpu->kin + probe) ^ seed) | UINT64_C(1) << 63;
}

bool lattice__trust_was_passed(const lattice_trust *trust, const struct gpu *gpu, uint32_t probe,
                               uint64_t seed)
{
    uint64_t key = key_of(gpu, probe, seed);
    const struct remembered_pass *pass = &trust->passes[key % REMEMBERED_PASSES];
    return seed && pass->key == key && pass->gpu != gpu->number;
}

void lattice__trust_index_doubts(lattice_trust *trust, const struct gpu *gpu)
{
    size_t at = 0;
    while (at < trust->doubter_count && trust->doubters[at] < gpu->number)
        at++;
    bool is_listed = at < trust->doubter_count && trust->doubters[at] == gpu->number;
    bool has_doubts = gpu->dossier && gpu->dossier->evidence.doubt_count;
    if (is_listed && !has_doubts) {
        REMOVE_AT(trust->doubters, trust->doubter_count, at);
    } else if (!is_listed && has_doubts) {
        memmove(trust->doubters + at + 1, trust->doubters + at,
                (trust->doubter_count++ - at) * sizeof(*trust->doubters));
        trust->doubters[at] = gpu->number;
    }
    lattice__trust_reschedule(trust, gpu);
}

static size_t count_doubts_of(const struct gpu *gpu, uint64_t kin, uint32_t probe)
{
    size_t count = 0;
    for (uint32_t i = 0; gpu->dossier && i < gpu->dossier->evidence.doubt_count; i++) {
        const struct doubt *doubt = &gpu->dossier->evidence.doubts[i];
        count += doubt->kin == kin && doubt->strike.probe == probe;
    }
    return count;
}

static struct doubt *find_doubt(const struct gpu *gpu, uint64_t kin, uint32_t probe, uint64_t seed)
{
    for (uint32_t i = 0; i < gpu->dossier->evidence.doubt_count; i++) {
        struct doubt *doubt = &gpu->dossier->evidence.doubts[i];
        if (doubt->strike.seed == seed && doubt->strike.probe == probe && doubt->kin == kin)
            return doubt;
    }
    return NULL;
}

static const struct gpu *call_witness(lattice_trust *trust, const struct gpu *gpu,
                                      struct doubt *doubt, const struct gpu *failed)
{
    if (!doubt->witnesses_left || is_stopped(trust, doubt->strike.probe))
        return NULL;
    struct gpu *best = NULL;
    unsigned best_rank = 0;
    /* Each search starts somewhere else, to spread the work. */
    size_t first = mixed(doubt->strike.seed + doubt->witnesses_left) % trust->gpu_count;
    for (size_t i = 0; i < trust->gpu_count && (!best || best_rank); i++) {
        struct gpu *other = trust->gpus[(first + i) % trust->gpu_count];
        if (other == gpu || other == failed || other->kin != doubt->kin || !other->node ||
            other->use == LATTICE_GPU_UNREACHABLE || other->record.state != LATTICE_TRUST_HEALTHY ||
            lattice__trust_count_orders(other, LATTICE_PURPOSE_WITNESS) == MOST_WITNESS_ORDERS)
            continue;
        unsigned rank = 4 * (count_doubts_of(other, doubt->kin, doubt->strike.probe) > 0) +
                        2 * (other->use != LATTICE_GPU_IDLE) +
                        (gpu->node && strcmp(other->node, gpu->node) == 0);
        if (!best || rank < best_rank) {
            best = other;
            best_rank = rank;
        }
    }
    if (best) {
        doubt->witnesses_left--;
        lattice__trust_order(trust, best, LATTICE_PURPOSE_WITNESS, doubt->strike.probe,
                             doubt->strike.seed, 1);
    }
    return best;
}

static bool has_room(const lattice_trust *trust, const struct gpu *gpu, uint32_t probe)
{
    size_t own = count_doubts_of(gpu, gpu->kin, probe), doubters = 0;
    if (own >= DOUBTS_PER_PROBE || gpu->dossier->evidence.doubt_count == MOST_DOUBTS)
        return false;
    for (size_t i = 0; !own && i < trust->doubter_count; i++)
        doubters += count_doubts_of(gpu_at(trust, trust->doubters[i]), gpu->kin, probe) > 0;
    return doubters < MOST_DOUBTERS;
}

void lattice__trust_doubt(lattice_trust *trust, struct gpu *gpu, const struct strike *strike)
{
    struct dossier *dossier = gpu->dossier;
    struct evidence *evidence = &dossier->evidence;
    evidence->unwitnessed++;
    if (!is_in_service(gpu) && gpu->record.state != LATTICE_TRUST_DEEP_TEST)
        return;
    const struct gpu *witness = NULL;
    if (strike->seed && has_room(trust, gpu, strike->probe)) {
        struct doubt *doubt = &evidence->doubts[evidence->doubt_count++];
        /* A witness that fails calls none of its own, or a broken driver would never run out. */
        *doubt =
            (struct doubt){ *strike, gpu->kin, later_by(trust->at_ms, DOUBT_LIFE_MS),
                            strike->purpose == LATTICE_PURPOSE_WITNESS ? 0 : WITNESSES_PER_DOUBT };
        lattice__trust_index_doubts(trust, gpu);
        witness = call_witness(trust, gpu, doubt, NULL);
    }
    if ((!witness && trust->at_ms < dossier->next_alert_ms) ||
        !lattice__trust_may_alert(trust, strike->probe))
        return;
    dossier->next_alert_ms = later_by(trust->at_ms, HOUR_MS);
    lattice__trust_raise(trust, LATTICE_TRUST_ON_ALERT, gpu,
                         "failed the %s probe with no unit right, which is no strike without a "
                         "witness; %s%s is asked to be one",
                         lattice_probe_name(strike->probe), witness ? "GPU " : "no other GPU",
                         witness ? witness->label : "");
}

size_t lattice__trust_count_doubts(const lattice_trust *trust, const struct gpu *witness,
                                   uint32_t probe, uint64_t seed)
{
    size_t count = 0;
    for (size_t i = 0; seed && i < trust->doubter_count; i++) {
        const struct gpu *gpu = gpu_at(trust, trust->doubters[i]);
        if (gpu->number != witness->number && find_doubt(gpu, witness->kin, probe, seed))
            count += gpu->dossier->evidence.doubt_count;
    }
    return count;
}

void lattice__trust_witness(lattice_trust *trust, const struct gpu *witness, uint32_t probe,
                            uint64_t seed)
{
    uint64_t key = key_of(witness, probe, seed);
    struct remembered_pass *pass = &trust->passes[key % REMEMBERED_PASSES];
    bool is_shared = pass->key == key && pass->gpu != witness->number;
    *pass = (struct remembered_pass){ key, is_shared ? 0 : witness->number };

    /* Backwards, since each may leave the list. */
    for (size_t i = trust->doubter_count; i-- > 0;) {
        struct gpu *gpu = gpu_at(trust, trust->doubters[i]);
        struct evidence *evidence = &gpu->dossier->evidence;
        while (gpu != witness) {
            const struct doubt *doubt = find_doubt(gpu, witness->kin, probe, seed);
            if (!doubt)
                break;
            struct strike strike = doubt->strike;
            size_t index = (size_t)(doubt - evidence->doubts);
            REMOVE_AT(evidence->doubts, evidence->doubt_count, index);
            evidence->unwitnessed -= evidence->unwitnessed > 0;
            if (strike.purpose == LATTICE_PURPOSE_DEEP_TEST && gpu->dossier->test_doubts) {
                gpu->dossier->test_doubts--;
                gpu->dossier->test_troubles--;
            }
            lattice__trust_index_doubts(trust, gpu);
            lattice__trust_strike(trust, gpu, strike);
        }
    }
}

void lattice__trust_replace_witness(lattice_trust *trust, const struct gpu *witness, uint32_t probe,
                                    uint64_t seed)
{
    for (size_t i = 0; i < trust->doubter_count; i++) {
        const struct gpu *gpu = gpu_at(trust, trust->doubters[i]);
        struct doubt *doubt = find_doubt(gpu, witness->kin, probe, seed);
        if (doubt && call_witness(trust, gpu, doubt, witness))
            return;
    }
}
