#include "core/probing/tally.h"

#include "base/text.h"

/* NULL only for numbers that this release does not know. */
static struct lattice__run_tally *find_or_add(struct lattice__tallies *tallies, PB(Probe) probe,
                                              PB(Purpose) purpose)
{
    if ((uint32_t)probe > LATTICE_PROBE_COUNT ||
        (uint32_t)purpose - 1 >= PB_ENUM(PURPOSE, AFTER_JOB))
        return NULL;
    for (size_t i = 0; i < tallies->count; i++) {
        if (tallies->list[i]->probe == probe && tallies->list[i]->purpose == purpose)
            return &tallies->items[i];
    }
    struct lattice__run_tally *tally = &tallies->items[tallies->count];
    tally->is = (PB(ProbeTally))PB_INIT(PROBE_TALLY);
    tally->is.probe = probe;
    tally->is.purpose = purpose;
    tally->is.skip_reason = tally->skip_reason;
    tallies->list[tallies->count++] = &tally->is;
    return tally;
}

void lattice__tallies_count(struct lattice__tallies *tallies, const PB(Finding) *run)
{
    struct lattice__run_tally *tally = find_or_add(tallies, run->probe, run->purpose);
    if (!tally)
        return;
    PB(ProbeTally) *is = &tally->is;
    is->last_time_ms = GREATER(is->last_time_ms, run->time_ms);
    switch (run->outcome) {
    case PB_ENUM(PROBE_OUTCOME, PASSED):
        is->units_seen = is->passed++ ? LESSER(is->units_seen, run->right_units) : run->right_units;
        is->units = GREATER(is->units, run->units);
        break;
    case PB_ENUM(PROBE_OUTCOME, MISMATCH):
        is->mismatched++;
        break;
    case PB_ENUM(PROBE_OUTCOME, INCONCLUSIVE):
        is->inconclusive++;
        break;
    case PB_ENUM(PROBE_OUTCOME, SKIPPED):
        is->skipped++;
        lattice__text_format(tally->skip_reason, sizeof(tally->skip_reason), "%s", run->detail);
        break;
    default:
        is->broken++;
    }
}

void lattice__tallies_restore(struct lattice__tallies *tallies, const PB(ProbeTally) *stored)
{
    struct lattice__run_tally *tally = find_or_add(tallies, stored->probe, stored->purpose);
    if (!tally)
        return;
    ProtobufCMessage base = tally->is.base;
    tally->is = *stored;
    tally->is.base = base;
    tally->is.skip_reason = tally->skip_reason;
    lattice__text_format(tally->skip_reason, sizeof(tally->skip_reason), "%s", stored->skip_reason);
}
