#include "core/trust/codec.h"

#include <string.h>

#include "base/memory.h"

#define LARGEST_REAL 1e100

/* The bytes are reversed, so that a round number is short. */
static void code_real(struct codec *codec, double *real, double least)
{
    uint64_t bits;
    memcpy(&bits, real, sizeof(bits));
    bits = __builtin_bswap64(bits);
    lattice__code_64(codec, &bits);
    bits = __builtin_bswap64(bits);
    if (!codec->out)
        memcpy(real, &bits, sizeof(bits));
    codec->failed |= !(*real >= least && *real <= LARGEST_REAL);
}

static void code_line(struct codec *codec, char *line)
{
    lattice__code_line(codec, line, LINE_BYTES);
}

static void code_probe(struct codec *codec, uint32_t *probe)
{
    lattice__code_32(codec, probe, LATTICE_PROBE_COUNT);
}

static void code_tally(struct codec *codec, struct tally *tally)
{
    code_real(codec, &tally->weight, 0);
    lattice__code_64(codec, &tally->at_ms);
}

static void code_notes(struct codec *codec, struct note *notes, uint32_t *count)
{
    lattice__code_32(codec, count, MOST_NOTES);
    for (uint32_t i = 0; i < *count; i++) {
        lattice__code_64(codec, &notes[i].time_ms);
        code_line(codec, notes[i].text);
    }
}

void lattice__trust_code_options(struct codec *codec, lattice_trust_options *options)
{
    double *const reals[] = { &options->prior_alpha, &options->prior_beta, &options->suspect_below,
                              &options->quarantine_below, &options->healthy_from };
    for (size_t i = 0; i < ARRAY_LENGTH(reals); i++)
        code_real(codec, reals[i], 0);
    CODE_NUMBERS(codec, &options->half_life_ms, &options->strikes, &options->failed_runs,
                 &options->strike_window_ms, &options->burst_runs, &options->deep_test_runs,
                 &options->deep_test_delay_ms, &options->longest_quarantine_ms, &options->daily_cap,
                 &options->window_ms, &options->seed);
    lattice__code_32(codec, &options->triple_strategy, UINT32_MAX);
    lattice__code_32(codec, &options->flags, UINT32_MAX);
}

void lattice__trust_code_fleet(struct codec *codec, struct fleet *fleet)
{
    for (uint32_t probe = 1; probe < PROBE_SLOTS; probe++) {
        struct probe_standing *standing = &fleet->probes[probe];
        lattice__code_flag(codec, &standing->is_stopped);
        code_line(codec, standing->reason);
        CODE_NUMBERS(codec, &standing->stopped_ms, &standing->resumed_ms, &standing->quiet_until_ms,
                     &standing->struck.since_ms, &standing->struck.count,
                     &standing->alerts.since_ms, &standing->alerts.count);
    }
    CODE_NUMBERS(codec, &fleet->struck.since_ms, &fleet->struck.count, &fleet->last_order_id,
                 &fleet->last_turn);
    codec->failed |= fleet->last_order_id >= ORDER_ID_LIMIT;
    code_notes(codec, fleet->notes, &fleet->note_count);
}

static void code_strike(struct codec *codec, struct strike *strike)
{
    CODE_NUMBERS(codec, &strike->time_ms, &strike->seed);
    code_probe(codec, &strike->probe);
    lattice__code_32(codec, &strike->purpose, LATTICE_PURPOSE_WITNESS);
    lattice__code_32(codec, &strike->wrong_unit_count, UINT32_MAX);
    lattice__code_32(codec, &strike->unit_count, UNITS_PER_STRIKE);
    for (uint32_t i = 0; i < strike->unit_count; i++)
        lattice__code_32(codec, &strike->units[i], UINT32_MAX);
    lattice__code_32(codec, (uint32_t *)&strike->celsius, UINT32_MAX);
    lattice__code_flag(codec, &strike->is_dissent);
    lattice__code_flag(codec, &strike->is_of_test);
    codec->failed |= !strike->probe && !strike->is_dissent;
}

static void code_evidence(struct codec *codec, struct evidence *evidence)
{
    for (uint32_t probe = 0; probe < PROBE_SLOTS; probe++) {
        struct episode *episode = &evidence->episodes[probe];
        code_tally(codec, &evidence->failures[probe]);
        CODE_NUMBERS(codec, &episode->first_ms, &episode->last_ms, &episode->failures,
                     &episode->passes);
        code_real(codec, &episode->spacing_ms, 0);
    }
    code_tally(codec, &evidence->dissents);
    code_tally(codec, &evidence->anomalies);
    lattice__code_32(codec, &evidence->strike_count, MOST_STRIKES);
    for (uint32_t i = 0; i < evidence->strike_count; i++)
        code_strike(codec, &evidence->strikes[i]);
    lattice__code_32(codec, &evidence->doubt_count, MOST_DOUBTS);
    for (uint32_t i = 0; i < evidence->doubt_count; i++) {
        struct doubt *doubt = &evidence->doubts[i];
        code_strike(codec, &doubt->strike);
        CODE_NUMBERS(codec, &doubt->kin, &doubt->deadline_ms);
        lattice__code_32(codec, &doubt->witnesses_left, UINT8_MAX);
        codec->failed |= doubt->strike.is_dissent || !doubt->strike.seed;
    }
    CODE_NUMBERS(codec, &evidence->unwitnessed, &evidence->crashes, &evidence->anomaly_count,
                 &evidence->last_anomaly_ms, &evidence->stated_onset_ms,
                 &evidence->dismissed_onset_ms, &evidence->dismissed_ms);
    lattice__code_flag(codec, &evidence->has_stated_onset);
}

static void code_dossier(struct codec *codec, struct dossier *dossier)
{
    code_evidence(codec, &dossier->evidence);
    code_line(codec, dossier->reason);
    code_line(codec, dossier->verdict);
    lattice__code_32(codec, &dossier->awaited_state, LATTICE_TRUST_QUARANTINED);
    code_probe(codec, &dossier->probe);
    code_probe(codec, &dossier->conviction.probe);
    lattice__code_flag(codec, &dossier->conviction.is_charged);
    lattice__code_flag(codec, &dossier->is_by_hand);
    lattice__code_flag(codec, &dossier->awaits_test);
    lattice__code_32(codec, &dossier->test_troubles, UINT32_MAX);
    lattice__code_32(codec, &dossier->test_doubts, UINT32_MAX);
    lattice__code_32(codec, &dossier->vendor_outcome, LATTICE_PROBE_TIMED_OUT);
    CODE_NUMBERS(codec, &dossier->conviction.time_ms, &dossier->deferred_until_ms,
                 &dossier->cleared_ms, &dossier->isolated_ms, &dossier->quarantined_ms,
                 &dossier->next_anomaly_ms, &dossier->next_rigged_ms, &dossier->next_alert_ms);
    code_notes(codec, dossier->notes, &dossier->note_count);
}

static void code_order(struct codec *codec, struct order *order)
{
    uint32_t purpose = order->is.purpose;
    lattice__code_32(codec, &purpose, LATTICE_PURPOSE_WITNESS);
    if (!codec->out)
        order->is.purpose = purpose;
    code_probe(codec, &order->is.probe);
    CODE_NUMBERS(codec, &order->is.id, &order->is.seed, &order->is.runs, &order->deadline_ms);
    lattice__code_32(codec, &order->troubles, UINT16_MAX);
}

/* A peer that the engine has not been given is left out. */
static void code_edges(struct codec *codec, struct record *record)
{
    uint32_t count = record->edge_count;
    lattice__code_32(codec, &count, MOST_PEERS);
    for (uint32_t i = 0; i < count; i++) {
        struct edge edge = codec->out ? record->edges[i] : (struct edge){ 0 };
        const lattice_trust *trust = codec->context;
        const char *uuid = codec->out ? trust->gpus[edge.is.gpu - 1]->uuid : NULL;
        lattice__code_text(codec, &uuid);
        lattice__code_32(codec, &edge.is.agreed, UINT32_MAX);
        lattice__code_32(codec, &edge.is.disagreed, UINT32_MAX);
        lattice__code_64(codec, &edge.outvoted_ms);
        lattice__code_flag(codec, &edge.has_outvoted);
        edge.is.gpu = codec->out ? 0 : lattice_trust_find_gpu(trust, uuid);
        if (edge.is.gpu)
            record->edges[record->edge_count++] = edge;
    }
}

static void code_record(struct codec *codec, struct record *record)
{
    lattice__code_32(codec, &record->state, LATTICE_TRUST_CONDEMNED);
    CODE_NUMBERS(codec, &record->streak, &record->last_result_ms, &record->first_seen_ms,
                 &record->since_ms, &record->turn);
    code_real(codec, &record->heat.count, 0);
    code_real(codec, &record->heat.sum, -LARGEST_REAL);
    code_real(codec, &record->heat.squares, 0);
    for (uint32_t probe = 1; probe < PROBE_SLOTS; probe++) {
        struct coverage *coverage = &record->coverage[probe];
        code_tally(codec, &coverage->passes);
        CODE_NUMBERS(codec, &coverage->runs, &coverage->last_ms);
        code_real(codec, &coverage->spacing_ms, 0);
        for (struct gap *gap = coverage->gaps; gap < coverage->gaps + MOST_GAPS; gap++)
            CODE_NUMBERS(codec, &gap->start_ms, &gap->end_ms, &gap->unprobed_ms);
    }
    lattice__code_32(codec, &record->order_count, MOST_ORDERS);
    for (uint32_t i = 0; i < record->order_count; i++)
        code_order(codec, &record->orders[i]);
    code_edges(codec, record);
}

/* The table of orders has room only for those that the GPU's state allows. */
static bool are_orders_sound(const struct record *record)
{
    bool is_taken[LATTICE_PURPOSE_WITNESS + 1][PROBE_SLOTS] = { 0 };
    size_t witnesses = 0;
    for (uint32_t i = 0; i < record->order_count; i++) {
        const lattice_trust_order *order = &record->orders[i].is;
        bool is_test = order->purpose == LATTICE_PURPOSE_DEEP_TEST;
        if (!order->id || order->id >= ORDER_ID_LIMIT || !order->runs ||
            order->purpose == LATTICE_PURPOSE_SCHEDULED || (!order->probe && !is_test) ||
            (is_test && record->state != LATTICE_TRUST_DEEP_TEST) ||
            (order->purpose == LATTICE_PURPOSE_BURST && record->state != LATTICE_TRUST_SUSPECT))
            return false;
        if (order->purpose == LATTICE_PURPOSE_WITNESS ? ++witnesses > MOST_WITNESS_ORDERS
                                                      : is_taken[order->purpose][order->probe])
            return false;
        is_taken[order->purpose][order->probe] = true;
    }
    return true;
}

static bool is_sound(const struct record *record, const struct dossier *dossier)
{
    if (!record->state || !are_orders_sound(record))
        return false;
    if (!dossier)
        return record->state == LATTICE_TRUST_HEALTHY;
    if (record->state == LATTICE_TRUST_SUSPECT)
        return !dossier->awaited_state ||
               (dossier->awaited_state == LATTICE_TRUST_QUARANTINED && !dossier->deferred_until_ms);
    return !dossier->deferred_until_ms &&
           (!dossier->awaited_state || (dossier->awaited_state == LATTICE_TRUST_HEALTHY &&
                                        record->state == LATTICE_TRUST_QUARANTINED));
}

void lattice__trust_code_gpu(struct codec *codec, struct record *record, struct dossier **dossier)
{
    code_record(codec, record);
    bool has_dossier = *dossier != NULL;
    lattice__code_flag(codec, &has_dossier);
    if (has_dossier && !*dossier) {
        *dossier = lattice__calloc(1, sizeof(**dossier));
        codec->arena.failed |= !*dossier;
    }
    if (*dossier)
        code_dossier(codec, *dossier);
    codec->failed |= !is_sound(record, *dossier);
}
