/* What the server is told, and what is kept until it has been committed. */
#include <inttypes.h>
#include <string.h>

#include "core/probing/parts.h"

enum {
    BATCH_MS = 5,
    REPEAT_REPORT_MS = 250,
    LONGEST_REPORT_GAP_MS = 10000,
    MOST_GPUS_PER_REPORT = 16,
};

static bool is_finding(const PB(Finding) *run)
{
    if (run->outcome == PB_ENUM(PROBE_OUTCOME, SKIPPED))
        return !run->probe;
    return run->outcome != PB_ENUM(PROBE_OUTCOME, PASSED) || !run->probe ||
           run->purpose == PB_ENUM(PURPOSE, WITNESS) || run->purpose == PB_ENUM(PURPOSE, VOTE) ||
           run->purpose == PB_ENUM(PURPOSE, FOLLOW_UP);
}

/* The totals then show it, without its particulars. */
static void drop(struct lattice__probing *probing, struct lattice__probed_gpu *gpu,
                 const PB(Finding) *finding)
{
    lattice__tallies_count(&gpu->totals, finding);
    gpu->dropped_count++;
    if ((gpu->dropped_count & (gpu->dropped_count - 1)) == 0)
        lattice__log(probing->log, LATTICE_LOG_WARNING,
                     "GPU %s has more findings than can be kept for the server: %" PRIu64
                     " dropped so far",
                     gpu->uuid, gpu->dropped_count);
}

static void remove_findings(struct lattice__probed_gpu *gpu, size_t first, size_t count)
{
    for (size_t i = first; i < first + count; i++)
        lattice__message_free(gpu->findings[i]);
    gpu->finding_count -= count;
    memmove(&gpu->findings[first], &gpu->findings[first + count],
            (gpu->finding_count - first) * sizeof(void *));
}

static void keep(struct lattice__probing *probing, struct lattice__probed_gpu *gpu,
                 const PB(Finding) *finding)
{
    PB(Finding) *kept = lattice__message_clone(finding);
    if (!kept) {
        drop(probing, gpu, finding);
        return;
    }
    /* The first say when a fault began, and the last whether it is still there. */
    if (gpu->finding_count == LATTICE__MOST_FINDINGS) {
        drop(probing, gpu, gpu->findings[LATTICE__MOST_FINDINGS / 2]);
        remove_findings(gpu, LATTICE__MOST_FINDINGS / 2, 1);
    }
    gpu->findings[gpu->finding_count++] = kept;
}

void lattice__findings_count(struct lattice__probing *probing, struct lattice__probed_gpu *gpu,
                             PB(Finding) *run)
{
    gpu->has_news = probing->has_totals = true;
    uint64_t due_ms = LATTICE__NO_DEADLINE;
    if (is_finding(run)) {
        run->sequence = ++gpu->sequence;
        keep(probing, gpu, run);
        probing->are_findings_unsaved = true;
        /* The server should hear of it before it hears that the GPU is free. */
        due_ms = probing->now_ms + (is_around_job(run->purpose) ? 0 : BATCH_MS);
    } else {
        lattice__tallies_count(&gpu->totals, run);
        if (is_repeated(run->purpose, run->probe))
            due_ms = probing->reported_ms + REPEAT_REPORT_MS;
    }
    probing->urgent_ms = LESSER(probing->urgent_ms, due_ms);
}

void lattice__findings_forget(struct lattice__probing *probing, struct lattice__probed_gpu *gpu,
                              uint64_t committed_sequence)
{
    size_t count = 0;
    while (count < gpu->finding_count && gpu->findings[count]->sequence <= committed_sequence)
        count++;
    remove_findings(gpu, 0, count);
    gpu->sequence = GREATER(gpu->sequence, committed_sequence);
    probing->are_findings_unsaved |= count > 0;
}

bool lattice__findings_answer(const struct lattice__probed_gpu *gpu,
                              const struct lattice__order *order)
{
    for (size_t i = 0; i < gpu->finding_count; i++) {
        const PB(Finding) *finding = gpu->findings[i];
        if (finding->order == order->id && finding->purpose == order->purpose &&
            finding->probe == order->probe &&
            !must_be_retried(order->probe, (lattice_probe_outcome)finding->outcome))
            return true;
    }
    return false;
}

void lattice__probing_on_disconnected(struct lattice__probing *probing)
{
    probing->is_connected = false;
    FOR_EACH_GPU (gpu, probing)
        gpu->sent_sequence = 0;
}

uint64_t lattice__probing_get_report_ms(const struct lattice__probing *probing)
{
    if (!probing->is_connected)
        return LATTICE__NO_DEADLINE;
    uint64_t gap_ms = LONGEST_REPORT_GAP_MS;
    for (size_t i = 0; i < LATTICE_PROBE_COUNT; i++)
        gap_ms = probing->periods_ms[i] ? LESSER(gap_ms, probing->periods_ms[i]) : gap_ms;
    return probing->has_totals ? LESSER(probing->urgent_ms, probing->reported_ms + gap_ms)
                               : probing->urgent_ms;
}

static PB(GpuReport) report_on(const struct lattice__probing *probing,
                               struct lattice__probed_gpu *gpu)
{
    PB(GpuReport) report = PB_INIT(GPU_REPORT);
    report.uuid = (char *)gpu->uuid;
    if (gpu->device) {
        report.fingerprint = lattice__text_field(gpu->device->fingerprint);
        report.link_group = lattice__text_field(gpu->device->link_group);
    }
    report.unprobed_reason =
        lattice__text_field(gpu->unprobed_reason ? gpu->unprobed_reason : probing->unprobed_reason);
    report.series = probing->series;
    report.totals = gpu->totals.list;
    report.n_totals = gpu->totals.count;
    size_t sent = 0;
    while (sent < gpu->finding_count && gpu->findings[sent]->sequence <= gpu->sent_sequence)
        sent++;
    report.findings = gpu->findings + sent;
    report.n_findings = gpu->finding_count - sent;
    report.readings = gpu->readings.base.descriptor ? &gpu->readings : NULL;
    return report;
}

PB(ProbeReport) lattice__probing_report(struct lattice__probing *probing,
                                        struct lattice__arena *arena)
{
    PB(ProbeReport) report = PB_INIT(PROBE_REPORT);
    PB(GpuReport) *parts = lattice__arena_calloc(arena, MOST_GPUS_PER_REPORT, sizeof(*parts));
    report.gpus = lattice__arena_calloc(arena, MOST_GPUS_PER_REPORT, sizeof(void *));
    if (!parts || !report.gpus)
        return report;
    FOR_EACH_GPU (gpu, probing) {
        if (!gpu->has_news)
            continue;
        if (report.n_gpus == MOST_GPUS_PER_REPORT)
            return report;
        *parts = report_on(probing, gpu);
        report.gpus[report.n_gpus++] = parts++;
        gpu->sent_sequence = gpu->sequence;
        gpu->has_news = false;
    }
    probing->reported_ms = probing->now_ms;
    probing->urgent_ms = LATTICE__NO_DEADLINE;
    probing->has_totals = false;
    return report;
}

PB(StoredFindings) lattice__probing_save(struct lattice__probing *probing,
                                         struct lattice__arena *arena)
{
    PB(StoredFindings) stored = PB_INIT(STORED_FINDINGS);
    stored.version = LATTICE__PROBING_FILE_VERSION;
    stored.gpus = lattice__arena_calloc(arena, probing->gpu_count, sizeof(void *));
    FOR_EACH_GPU (gpu, probing) {
        PB(GpuFindings) each = PB_INIT(GPU_FINDINGS);
        each.uuid = (char *)gpu->uuid;
        each.sequence = gpu->sequence;
        each.findings = gpu->findings;
        each.n_findings = gpu->finding_count;
        if (stored.gpus && gpu->sequence)
            stored.gpus[stored.n_gpus++] = lattice__arena_memdup(arena, &each, sizeof(each));
    }
    return stored;
}

void lattice__probing_restore(struct lattice__probing *probing, const PB(StoredFindings) *stored)
{
    for (size_t i = 0; i < stored->n_gpus; i++) {
        const PB(GpuFindings) *each = stored->gpus[i];
        struct lattice__probed_gpu *gpu = lattice__probing_find(probing, each->uuid);
        if (!gpu && each->n_findings)
            lattice__log(probing->log, LATTICE_LOG_WARNING,
                         "%zu findings are dropped, since the node no longer has GPU %s",
                         each->n_findings, each->uuid);
        for (size_t j = 0; gpu && j < each->n_findings; j++)
            keep(probing, gpu, each->findings[j]);
        if (gpu)
            gpu->sequence = each->sequence;
    }
}
