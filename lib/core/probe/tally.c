#include "core/probe/tally.h"

#include <math.h>
#include <string.h>

#include "core/probe/body_arithmetic.h"

uint64_t lattice__hash_step(uint64_t hash, uint64_t value)
{
    hash = (hash ^ value) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 29;
}

static uint64_t hash_threads(const struct lattice__launch *launch, const uint32_t *threads)
{
    uint64_t hash = 1;
    for (uint32_t i = 0; i < launch->warps * WARP_THREADS; i += 2)
        hash = lattice__hash_step(hash, (uint64_t)threads[i + 1] << 32 | threads[i]);
    return hash;
}

uint64_t lattice__record_exact(const struct lattice__launch *launch,
                               const struct lattice__record *record)
{
    if (launch->kernel == LATTICE_PROBE_TRANSCENDENTAL)
        return 0;
    return hash_threads(launch, record->checked);
}

/* Twice what PTX allows: the vote finds small errors, and this finds what all units get wrong. */
static double allowed_error(uint32_t function, double truth)
{
    switch (function) {
    case SINE:
    case COSINE:
        return exp2(-19.5);
    case HYPERBOLIC_TANGENT:
        return 0x1p-10 * fabs(truth);
    case POWER_OF_TWO:
        return 0x1p-21 * truth;
    case LOGARITHM:
        return 0x1p-21 * fmax(1, fabs(truth));
    case RECIPROCAL_ROOT:
        return exp2(-21.9) * truth;
    default:
        return 0x1p-22 * truth;
    }
}

static bool are_within_bounds(const struct lattice__launch *launch, const uint32_t *samples)
{
    for (uint32_t thread = 0; thread < launch->warps * WARP_THREADS; thread++) {
        uint32_t function = sampled_function(thread), stream = stream_of(launch->seed, thread);
        for (uint32_t earlier = 0; earlier < function; earlier++)
            draw(&stream);
        double truth = true_special(function, single_of(special_operand(function, draw(&stream))));
        /* Written so that a NaN fails. */
        if (!(fabs(single_of(samples[thread]) - truth) <= allowed_error(function, truth)))
            return false;
    }
    return true;
}

void lattice__tally_clear(struct lattice__tally *tally)
{
    memset(tally, 0, offsetof(struct lattice__tally, ballots));
}

size_t lattice__tally_count_units(const struct lattice__tally *tally)
{
    return tally->count - (tally->count && tally->ballots[tally->count - 1].unit == MOVED_UNIT);
}

static void cast(struct lattice__tally *tally, struct lattice__ballot ballot)
{
    size_t at = tally->count;
    while (at > 0 && tally->ballots[at - 1].unit >= ballot.unit)
        at--;
    struct lattice__ballot *place = &tally->ballots[at];
    if (at < tally->count && place->unit == ballot.unit) {
        place->is_wrong |=
            ballot.is_wrong || ballot.exact != place->exact || ballot.voted != place->voted;
    } else if (ballot.unit != MOVED_UNIT && lattice__tally_count_units(tally) == MOST_UNITS) {
        tally->lost_blocks++;
    } else {
        memmove(place + 1, place, (tally->count++ - at) * sizeof(*place));
        *place = ballot;
    }
}

void lattice__tally_add(struct lattice__tally *tally, const struct lattice__launch *launch,
                        const struct lattice__record *record)
{
    if (record->nonce != launch->nonce || record->phases_done != lattice__launch_phases(launch)) {
        tally->lost_blocks++;
        return;
    }
    struct lattice__ballot ballot = {
        .exact = lattice__record_exact(launch, record),
        .voted = hash_threads(launch, record->voted),
        .unit = record->unit_before == record->unit_after ? record->unit_before : MOVED_UNIT,
    };
    if (launch->kernel == LATTICE_PROBE_TRANSCENDENTAL) {
        uint64_t samples = hash_threads(launch, record->checked);
        ballot.voted = lattice__hash_step(ballot.voted, samples);
        if (samples == tally->sound_samples || are_within_bounds(launch, record->checked))
            tally->sound_samples = samples;
        else
            ballot.is_wrong = true;
    }
    cast(tally, ballot);
}
