/* The test that reinstates or condemns a quarantined GPU. Only passes bring its end nearer. */
#include "base/text.h"
#include "core/trust/model.h"

enum {
    RUNS_OF_EACH_PROBE = 5
};

void lattice__trust_start_test(lattice_trust *trust, struct gpu *gpu, const char *reason)
{
    struct dossier *dossier = gpu->dossier;
    lattice__trust_enter(trust, gpu, LATTICE_TRUST_DEEP_TEST, "%s", reason);
    dossier->test_troubles = dossier->test_doubts = dossier->vendor_outcome = 0;
    uint64_t seeds[PROBE_SLOTS] = { 0 }, runs = trust->options.deep_test_runs;
    for (uint32_t i = 0; i < dossier->evidence.strike_count; i++) {
        struct strike *strike = &dossier->evidence.strikes[i];
        strike->is_of_test = false;
        seeds[strike->probe] = strike->seed ? strike->seed : seeds[strike->probe];
    }
    for (uint32_t probe = 1; probe < PROBE_SLOTS; probe++)
        lattice__trust_order(trust, gpu, LATTICE_PURPOSE_DEEP_TEST, probe, seeds[probe],
                             probe == dossier->probe ? runs : LESSER(runs, RUNS_OF_EACH_PROBE));
    lattice__trust_order(trust, gpu, LATTICE_PURPOSE_DEEP_TEST, 0, 0, 1);
}

void lattice__trust_give_up_test(lattice_trust *trust, struct gpu *gpu, const char *why)
{
    gpu->dossier->quarantined_ms = trust->at_ms;
    lattice__trust_enter(trust, gpu, LATTICE_TRUST_QUARANTINED,
                         "its deep test was inconclusive, and an operator must decide: %s", why);
}

void lattice__trust_fail_test(lattice_trust *trust, struct gpu *gpu, uint32_t probe,
                              const char *grounds)
{
    /* Condemning is final, so a probe that is itself in doubt may not. */
    if (is_stopped(trust, probe)) {
        char why[LINE_BYTES];
        lattice__text_format(why, sizeof(why), "%s, but its verdicts are held back", grounds);
        lattice__trust_give_up_test(trust, gpu, why);
        return;
    }
    lattice__trust_enter(trust, gpu, LATTICE_TRUST_CONDEMNED, "it failed its deep test: %s",
                         grounds);
}

static void finish(lattice_trust *trust, struct gpu *gpu)
{
    struct dossier *dossier = gpu->dossier;
    if (dossier->test_troubles >= trust->options.strikes || dossier->test_doubts) {
        lattice__trust_give_up_test(trust, gpu, "some runs crashed, or failed with no witness");
        return;
    }
    lattice__text_format(dossier->verdict, sizeof(dossier->verdict), "it passed its deep test%s",
                         dossier->vendor_outcome == LATTICE_PROBE_SKIPPED
                             ? ", without the vendor's diagnostic"
                             : "");
    const char *why = NULL;
    if (dossier->is_by_hand)
        why = "an operator quarantined it";
    else if (!dossier->evidence.episodes[dossier->probe].failures || !dossier->probe)
        why = "the probes did not see its fault before either";
    else if (trust->options.flags & LATTICE_TRUST_REQUIRE_APPROVAL)
        why = "each one needs it";
    if (!why) {
        lattice__trust_reinstate(trust, gpu, dossier->verdict);
        return;
    }
    lattice__trust_enter(trust, gpu, LATTICE_TRUST_QUARANTINED, "%s", dossier->verdict);
    lattice__trust_await(trust, gpu, LATTICE_TRUST_HEALTHY, why);
}

void lattice__trust_count_test_run(lattice_trust *trust, struct gpu *gpu,
                                   const lattice_trust_result *result, bool has_struck)
{
    struct order *order =
        lattice__trust_find_order(gpu, LATTICE_PURPOSE_DEEP_TEST, result->probe, 0);
    if (gpu->record.state != LATTICE_TRUST_DEEP_TEST || has_struck)
        return;
    bool is_vendor = result->probe == 0, is_skip = result->outcome == LATTICE_PROBE_SKIPPED;
    if (is_vendor && (order || result->outcome == LATTICE_PROBE_MISMATCH))
        gpu->dossier->vendor_outcome = result->outcome;

    if (result->outcome == LATTICE_PROBE_PASSED || (is_vendor && is_skip)) {
        if (!order)
            return;
        lattice__trust_note_progress(trust, gpu, order);
        order->is.runs -= LESSER(order->is.runs, result->count);
        if (!order->is.runs)
            lattice__trust_end_order(trust, gpu, order);
        if (!lattice__trust_count_orders(gpu, LATTICE_PURPOSE_DEEP_TEST))
            finish(trust, gpu);
    } else if (is_vendor && result->outcome == LATTICE_PROBE_MISMATCH) {
        lattice__trust_fail_test(trust, gpu, 0, "the vendor's diagnostic found a fault");
    } else if (!is_skip) {
        gpu->dossier->test_troubles += (uint32_t)LESSER(result->count, MOST_STRIKES);
        gpu->dossier->test_doubts += result->outcome == LATTICE_PROBE_MISMATCH;
        /* A witness may yet turn some of them into strikes. */
        if (gpu->dossier->test_troubles >= trust->options.failed_runs &&
            !gpu->dossier->evidence.doubt_count)
            lattice__trust_give_up_test(trust, gpu,
                                        "too many runs crashed, or failed with no witness");
    }
}
