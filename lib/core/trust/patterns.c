/* Faults of silicon are rare and independent. Many at once have a common cause, and taking out one
 * GPU after another would not cure it. */
#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "base/text.h"
#include "core/trust/model.h"

enum {
    GPUS_PER_VERDICT = 1000,
    LEAST_CAP = 2,
    LEAST_FLEET_CAP = 10,
    WAVE_CAPS = 5,
    /* GPUs with one probe's strikes in a day, that are more than chance once the fleet is capped.
     */
    SPREAD_GPUS = 3,
    /* Verdicts in one node that need no second look. */
    FREE_NEIGHBOURS = 2,
};

uint64_t lattice__trust_cap(const lattice_trust *trust)
{
    return trust->options.daily_cap ? LESSER(trust->options.daily_cap, UINT32_MAX)
                                    : GREATER(trust->fleet_size / GPUS_PER_VERDICT, LEAST_CAP);
}

bool lattice_trust_is_probe_stopped(const lattice_trust *trust, lattice_probe probe)
{
    return (uint32_t)probe < PROBE_SLOTS && is_stopped(trust, probe);
}

PRINTF_LIKE(3, 4)
static void stop(lattice_trust *trust, uint32_t probe, const char *format, ...)
{
    struct probe_standing *standing = &trust->fleet.probes[probe];
    if (standing->is_stopped)
        return;
    va_list arguments;
    va_start(arguments, format);
    lattice__text_vformat(standing->reason, sizeof(standing->reason), format, arguments);
    va_end(arguments);
    standing->is_stopped = true;
    standing->stopped_ms = trust->at_ms;
    lattice__trust_raise(trust, LATTICE_TRUST_ON_PATTERN, NULL,
                         "the %s probe's verdicts are held back until an operator resumes it: %s",
                         lattice_probe_name(probe), standing->reason);
    for (size_t i = 0; i < trust->gpu_count; i++) {
        struct order *burst =
            lattice__trust_find_order(trust->gpus[i], LATTICE_PURPOSE_BURST, probe, 0);
        if (burst)
            lattice__trust_end_order(trust, trust->gpus[i], burst);
    }
    lattice__trust_reschedule_all(trust);
}

static bool was_struck_since(const struct gpu *gpu, uint32_t probe, uint64_t since_ms)
{
    const struct episode *episode = &gpu->dossier->evidence.episodes[probe];
    return episode->failures && episode->last_ms >= since_ms;
}

/* Counts GPUs that begin to fail, so that one which fails a lot is not a wave. */
void lattice__trust_watch_fleet(lattice_trust *trust, const struct gpu *gpu, uint32_t probe)
{
    struct fleet *fleet = &trust->fleet;
    uint64_t window_ms = trust->options.window_ms, most = WAVE_CAPS * lattice__trust_cap(trust);
    uint64_t since_ms = earlier_by(trust->at_ms, trust->options.strike_window_ms);
    if (is_stopped(trust, probe) || was_struck_since(gpu, probe, since_ms))
        return;
    bool is_new = true;
    for (uint32_t other = 1; other < PROBE_SLOTS; other++)
        is_new &= is_stopped(trust, other) || !was_struck_since(gpu, other, since_ms);
    struct wave *own = &fleet->probes[probe].struck;
    lattice__trust_roll(own, trust->at_ms, window_ms);
    lattice__trust_roll(&fleet->struck, trust->at_ms, window_ms);
    own->count++;
    fleet->struck.count += is_new;
    if (own->count >= most) {
        stop(trust, probe,
             "it began to fail on %" PRIu64
             " GPUs within %s, which points to the probe or a driver",
             own->count, lattice__trust_span(window_ms).text);
    } else if (fleet->struck.count >= most) {
        for (uint32_t other = 1; other < PROBE_SLOTS; other++) {
            struct wave *wave = &fleet->probes[other].struck;
            lattice__trust_roll(wave, trust->at_ms, window_ms);
            if (wave->count >= SPREAD_GPUS)
                stop(trust, other,
                     "%" PRIu64 " GPUs across the fleet began to fail probes within %s, which "
                     "points to a driver or to firmware",
                     fleet->struck.count, lattice__trust_span(window_ms).text);
        }
    }
}

static bool is_charged(const lattice_trust *trust, const struct dossier *dossier, uint32_t probe,
                       uint64_t now_ms)
{
    const struct probe_standing *probes = trust->fleet.probes;
    uint64_t time_ms = dossier->conviction.time_ms;
    return dossier->conviction.is_charged && earlier_by(now_ms, time_ms) < DAY_MS &&
           time_ms >
               GREATER(probes[probe].resumed_ms, probes[dossier->conviction.probe].resumed_ms);
}

uint64_t lattice__trust_count_charged(const lattice_trust *trust, uint32_t probe, uint64_t now_ms)
{
    uint64_t count = 0;
    for (size_t i = 0; i < trust->gpu_count; i++) {
        const struct dossier *dossier = trust->gpus[i]->dossier;
        count += dossier && dossier->conviction.probe == probe &&
                 is_charged(trust, dossier, probe, now_ms);
    }
    return count;
}

struct census {
    uint64_t own_verdicts, all_verdicts, struck; /* In a day. */
    uint64_t in_node, in_link_group;             /* Verdicts within the window. */
};

static bool is_same(const char *a, const char *b)
{
    return a && b && strcmp(a, b) == 0;
}

static struct census take_census(const lattice_trust *trust, const struct gpu *gpu, uint32_t probe)
{
    struct census census = { 0 };
    for (size_t i = 0; i < trust->gpu_count; i++) {
        const struct gpu *other = trust->gpus[i];
        const struct dossier *dossier = other->dossier;
        if (!dossier)
            continue;
        census.struck += was_struck_since(other, probe, earlier_by(trust->at_ms, DAY_MS));
        if (other == gpu || !dossier->conviction.time_ms)
            continue;
        if (is_charged(trust, dossier, probe, trust->at_ms)) {
            census.all_verdicts++;
            census.own_verdicts += dossier->conviction.probe == probe;
        }
        if (earlier_by(trust->at_ms, dossier->conviction.time_ms) < trust->options.window_ms &&
            (!is_in_service(other) || dossier->awaited_state) && is_same(other->node, gpu->node)) {
            census.in_node++;
            census.in_link_group += is_same(other->link_group, gpu->link_group);
        }
    }
    return census;
}

static void record_conviction(const lattice_trust *trust, struct dossier *dossier, bool is_charged)
{
    uint64_t resumed_ms = trust->fleet.probes[dossier->probe].resumed_ms;
    dossier->conviction.time_ms = GREATER(trust->at_ms, later_by(resumed_ms, 1));
    dossier->conviction.probe = dossier->probe;
    dossier->conviction.is_charged = is_charged;
}

static void hold_back(lattice_trust *trust, struct gpu *gpu, const char *why)
{
    struct dossier *dossier = gpu->dossier;
    lattice__text_format(dossier->reason, sizeof(dossier->reason), "%s; its quarantine %s",
                         dossier->verdict, why);
    lattice__trust_raise(trust, LATTICE_TRUST_ON_ALERT, gpu, "stays Suspect: %s", dossier->reason);
}

static void blame_node(lattice_trust *trust, struct gpu *gpu, const struct census *census)
{
    bool is_link = census->in_link_group == census->in_node;
    record_conviction(trust, gpu->dossier, false);
    lattice__trust_raise(
        trust, LATTICE_TRUST_ON_PATTERN, NULL,
        "%" PRIu64 " GPUs of node %.100s%s%.100s failed within %s, which points to %s",
        census->in_node + 1, gpu->node, is_link ? " in link group " : "",
        is_link ? gpu->link_group : "", lattice__trust_span(trust->options.window_ms).text,
        is_link ? "their switch or PCIe root" : "its power, cooling or software");
    lattice__trust_await(trust, gpu, LATTICE_TRUST_QUARANTINED,
                         is_link ? "others of its link group failed with it"
                                 : "others of its node failed with it");
}

void lattice_trust_set_gate(lattice_trust *trust, lattice_trust_gate_fn gate, void *userdata)
{
    trust->gate = gate;
    trust->gate_userdata = userdata;
}

static void quarantine_if_let(lattice_trust *trust, struct gpu *gpu)
{
    struct dossier *dossier = gpu->dossier;
    const char *objection =
        trust->gate && gpu->node ? trust->gate(gpu->node, gpu->uuid, trust->gate_userdata) : NULL;
    if (!objection) {
        lattice__trust_quarantine(trust, gpu, dossier->verdict);
        return;
    }
    lattice__trust_await(trust, gpu, LATTICE_TRUST_QUARANTINED, objection);
    lattice__text_format(dossier->reason, sizeof(dossier->reason),
                         "its quarantine is withheld, since %s: %s", objection, dossier->verdict);
}

void lattice__trust_convict(lattice_trust *trust, struct gpu *gpu, bool has_waited)
{
    struct dossier *dossier = gpu->dossier;
    uint32_t probe = dossier->probe;
    uint64_t cap = lattice__trust_cap(trust);
    struct census census = take_census(trust, gpu, probe);
    bool is_fleet_capped = census.all_verdicts >= GREATER(cap, LEAST_FLEET_CAP);
    if (probe && census.own_verdicts >= cap)
        stop(trust, probe, "it has reached its cap of %" PRIu64 " quarantine%s in a day", cap,
             plural(cap));
    else if (probe && is_fleet_capped && census.struck >= SPREAD_GPUS)
        stop(trust, probe,
             "it fails on %" PRIu64 " GPUs, on a day with %" PRIu64 " quarantines across the fleet",
             census.struck, census.all_verdicts);

    lattice__trust_end_orders(trust, gpu, LATTICE_PURPOSE_BURST);
    if (is_stopped(trust, probe)) {
        hold_back(trust, gpu, "is held back until an operator resumes that probe");
    } else if (!probe && (census.own_verdicts >= cap || is_fleet_capped)) {
        lattice__trust_await(trust, gpu, LATTICE_TRUST_QUARANTINED, "the daily cap is reached");
    } else if (is_fleet_capped && !has_waited) {
        dossier->deferred_until_ms = later_by(trust->at_ms, HOUR_MS);
        hold_back(trust, gpu, "waits an hour, to see whether that probe fails across the fleet");
    } else if (census.in_node >= FREE_NEIGHBOURS) {
        blame_node(trust, gpu, &census);
    } else if (trust->options.flags & LATTICE_TRUST_REQUIRE_APPROVAL) {
        record_conviction(trust, dossier, true);
        lattice__trust_await(trust, gpu, LATTICE_TRUST_QUARANTINED, "each one needs it");
    } else {
        record_conviction(trust, dossier, true);
        quarantine_if_let(trust, gpu);
    }
}

static bool forget_probe(const lattice_trust *trust, struct gpu *gpu, uint32_t probe)
{
    uint64_t onset_ms = lattice__trust_onset_at_stake(trust, gpu, probe);
    struct evidence *evidence = &gpu->dossier->evidence;
    uint32_t before = evidence->strike_count;
    for (uint32_t i = before; i-- > 0;) {
        if (evidence->strikes[i].probe == probe)
            REMOVE_AT(evidence->strikes, evidence->strike_count, i);
    }
    if (evidence->strike_count == before)
        return false;
    lattice__trust_keep_onset(trust, gpu, onset_ms);
    evidence->failures[probe] = (struct tally){ 0 };
    evidence->episodes[probe] = (struct episode){ 0 };
    if (gpu->dossier->probe == probe)
        gpu->dossier->deferred_until_ms = 0;
    return true;
}

lattice_status lattice_trust_resume_probe(lattice_trust *trust, lattice_probe probe,
                                          uint64_t now_ms, lattice_error *error)
{
    if (probe < 1 || (uint32_t)probe >= PROBE_SLOTS)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "there is no probe %d", (int)probe);
    const char *name = lattice_probe_name(probe);
    if (!is_stopped(trust, probe))
        return lattice__fail(error, LATTICE_ERR_STATE,
                             "Only a probe that a pattern has stopped can be resumed.",
                             "the %s probe is not stopped", name);
    /* One event for each GPU. */
    TRY(lattice__trust_prepare(trust, NULL, trust->gpu_count / EVENTS_PER_CHANGE + 2, error));

    advance_to(trust, now_ms);
    trust->fleet.probes[probe] = (struct probe_standing){ .resumed_ms = trust->at_ms };
    trust->fleet.struck = (struct wave){ 0 };
    lattice__trust_raise(
        trust, LATTICE_TRUST_ON_PATTERN, NULL,
        "the %s probe is resumed, and the strikes that were held back are forgotten", name);
    for (size_t i = 0; i < trust->gpu_count; i++) {
        struct gpu *gpu = trust->gpus[i];
        if (!gpu->dossier || !is_in_service(gpu) || gpu->dossier->awaited_state ||
            !forget_probe(trust, gpu, probe))
            continue;
        if (lattice__trust_is_clearable(trust, gpu))
            lattice__trust_enter(trust, gpu, LATTICE_TRUST_HEALTHY,
                                 "its strikes of the %s probe were forgotten when that was resumed",
                                 name);
        else
            lattice__trust_raise(trust, LATTICE_TRUST_ON_ALERT, gpu,
                                 "has had its strikes of the %s probe forgotten", name);
    }
    lattice__trust_reschedule_all(trust);
    return LATTICE_OK;
}
