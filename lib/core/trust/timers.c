/* What happens when time passes. */
#include "base/text.h"
#include "core/trust/model.h"

/* Nothing moves on while an operator is asked, or while the convicting probe is in doubt. */
static bool is_quarantine_running(const lattice_trust *trust, const struct gpu *gpu)
{
    return gpu->record.state == LATTICE_TRUST_QUARANTINED && !gpu->dossier->awaited_state &&
           !is_stopped(trust, gpu->dossier->probe);
}

static uint64_t quarantine_start_ms(const lattice_trust *trust, const struct dossier *dossier)
{
    return GREATER(dossier->quarantined_ms, trust->fleet.probes[dossier->probe].resumed_ms);
}

uint64_t lattice__trust_test_due_ms(const lattice_trust *trust, const struct gpu *gpu)
{
    if (!is_quarantine_running(trust, gpu) || !gpu->dossier->awaits_test ||
        trust->options.flags & LATTICE_TRUST_MANUAL_DEEP_TEST)
        return NEVER;
    return later_by(quarantine_start_ms(trust, gpu->dossier), trust->options.deep_test_delay_ms);
}

uint64_t lattice__trust_condemn_due_ms(const lattice_trust *trust, const struct gpu *gpu)
{
    if (!is_quarantine_running(trust, gpu))
        return NEVER;
    return later_by(quarantine_start_ms(trust, gpu->dossier), trust->options.longest_quarantine_ms);
}

void lattice__trust_reschedule(lattice_trust *trust, const struct gpu *gpu)
{
    uint64_t test_ms = lattice__trust_test_due_ms(trust, gpu);
    uint64_t condemn_ms = lattice__trust_condemn_due_ms(trust, gpu);
    uint64_t due_ms = LESSER(test_ms, condemn_ms);
    for (uint32_t i = 0; i < gpu->record.order_count; i++)
        due_ms = LESSER(due_ms, gpu->record.orders[i].deadline_ms);
    const struct dossier *dossier = gpu->dossier;
    for (uint32_t i = 0; dossier && i < dossier->evidence.doubt_count; i++)
        due_ms = LESSER(due_ms, dossier->evidence.doubts[i].deadline_ms);
    if (dossier && dossier->deferred_until_ms)
        due_ms = LESSER(due_ms, dossier->deferred_until_ms);
    trust->due_ms[gpu->number - 1] = due_ms;
    trust->deadline_ms = LESSER(trust->deadline_ms, due_ms);
}

void lattice__trust_reschedule_all(lattice_trust *trust)
{
    trust->deadline_ms = NEVER;
    for (size_t i = 0; i < trust->gpu_count; i++)
        lattice__trust_reschedule(trust, trust->gpus[i]);
}

uint64_t lattice_trust_get_deadline_ms(const lattice_trust *trust)
{
    return trust->deadline_ms;
}

static bool is_due(const lattice_trust *trust, uint64_t time_ms)
{
    return time_ms != NEVER && time_ms <= trust->at_ms;
}

static void expire_orders(lattice_trust *trust, struct gpu *gpu)
{
    bool has_stalled_burst = false, has_stalled_test = false;
    for (uint32_t i = gpu->record.order_count; i-- > 0;) {
        struct order *order = &gpu->record.orders[i];
        lattice_trust_order was = order->is;
        if (!is_due(trust, order->deadline_ms))
            continue;
        if (was.purpose == LATTICE_PURPOSE_BURST) {
            has_stalled_burst = true;
            order->deadline_ms = later_by(trust->at_ms, DAY_MS);
        } else if (was.purpose == LATTICE_PURPOSE_DEEP_TEST) {
            has_stalled_test = true;
        } else {
            lattice__trust_end_order(trust, gpu, order);
            if (was.purpose == LATTICE_PURPOSE_WITNESS)
                lattice__trust_replace_witness(trust, gpu, was.probe, was.seed);
        }
    }
    if (has_stalled_burst && gpu->node)
        lattice__trust_raise(trust, LATTICE_TRUST_ON_ALERT, gpu,
                             "stays Suspect, because its burst is not being run");
    if (has_stalled_test)
        lattice__trust_give_up_test(trust, gpu, "no run passed for a day");
}

static void expire_doubts(lattice_trust *trust, struct gpu *gpu)
{
    struct evidence *evidence = &gpu->dossier->evidence;
    uint32_t before = evidence->doubt_count;
    for (uint32_t i = before; i-- > 0;) {
        if (is_due(trust, evidence->doubts[i].deadline_ms))
            REMOVE_AT(evidence->doubts, evidence->doubt_count, i);
    }
    if (evidence->doubt_count == before)
        return;
    lattice__trust_index_doubts(trust, gpu);
    if (gpu->record.state == LATTICE_TRUST_DEEP_TEST &&
        gpu->dossier->test_troubles >= trust->options.failed_runs)
        lattice__trust_give_up_test(trust, gpu, "too many runs failed with no witness");
}

static void attend_to(lattice_trust *trust, struct gpu *gpu)
{
    struct dossier *dossier = gpu->dossier;
    if (dossier)
        expire_doubts(trust, gpu);
    expire_orders(trust, gpu);
    if (!dossier)
        return;
    uint64_t test_ms = lattice__trust_test_due_ms(trust, gpu);
    uint64_t condemn_ms = lattice__trust_condemn_due_ms(trust, gpu);
    if (dossier->deferred_until_ms && is_due(trust, dossier->deferred_until_ms)) {
        dossier->deferred_until_ms = 0;
        lattice__trust_convict(trust, gpu, true);
    } else if (is_due(trust, test_ms) && test_ms <= condemn_ms) {
        char reason[LINE_BYTES];
        lattice__text_format(reason, sizeof(reason), "it is being tested, since %s",
                             dossier->reason);
        lattice__trust_start_test(trust, gpu, reason);
    } else if (is_due(trust, condemn_ms)) {
        lattice__trust_enter(trust, gpu, LATTICE_TRUST_CONDEMNED, "its quarantine lasted %s: %s",
                             lattice__trust_span(trust->options.longest_quarantine_ms).text,
                             dossier->reason);
    }
}

lattice_status lattice_trust_step(lattice_trust *trust, uint64_t now_ms, lattice_error *error)
{
    /* At the end of time a renewed deadline would be due again at once. */
    now_ms = LESSER(GREATER(now_ms, trust->now_ms), NEVER - 1);
    if (now_ms < trust->deadline_ms) {
        advance_to(trust, now_ms);
        return LATTICE_OK;
    }
    size_t due = 0;
    for (size_t i = 0; i < trust->gpu_count; i++)
        due += trust->due_ms[i] <= now_ms;
    /* A GPU raises at most a quarter of what one change may. */
    TRY(lattice__trust_prepare(trust, NULL, due / 4 + 1, error));

    advance_to(trust, now_ms);
    for (size_t i = 0; due && i < trust->gpu_count; i++) {
        if (trust->due_ms[i] <= now_ms) {
            attend_to(trust, trust->gpus[i]);
            lattice__trust_reschedule(trust, trust->gpus[i]);
        }
    }
    uint64_t deadline_ms = NEVER;
    for (size_t i = 0; i < trust->gpu_count; i++)
        deadline_ms = LESSER(deadline_ms, trust->due_ms[i]);
    trust->deadline_ms = deadline_ms;
    return LATTICE_OK;
}
