/* What a receipt's facts come to: the evidence against the job, the gaps, and the claim. */
#include <inttypes.h>
#include <string.h>

#include "core/receipt/facts.h"
#include "core/state/view.h"

enum {
    /* Of each kind. The facts have the rest. */
    MOST_LINES = 100
};

struct judge {
    struct lattice__arena *arena;
    PB(Receipt) *receipt;
    bool was_probed;
};

static void add_line(char **lines, size_t *count, char *line)
{
    if (*count <= MOST_LINES) {
        lines[*count] = *count < MOST_LINES ? line : "and more";
        ++*count;
    }
}

#define NOTE(judge, kind, ...)                                    \
    add_line((judge)->receipt->kind, &(judge)->receipt->n_##kind, \
             lattice__arena_format((judge)->arena, __VA_ARGS__))

static bool is_held(const PB(ReceiptEvent) *event)
{
    return strcmp(event->state, "Healthy") != 0 && strcmp(event->state, "Suspect") != 0;
}

/* A later doubt counts only while it stands, but a quarantine counts for good. */
static const PB(ReceiptEvent) *event_against(const PB(Receipt) *receipt,
                                             const PB(ReceiptAttempt) *attempt, const char *uuid)
{
    const PB(ReceiptEvent) *standing = NULL, *strike = NULL;
    for (size_t i = 0; i < receipt->n_trust_events; i++) {
        const PB(ReceiptEvent) *event = receipt->trust_events[i];
        if (strcmp(event->uuid, uuid) != 0)
            continue;
        bool reaches_back = event->onset_time_ms && event->onset_time_ms <= attempt->end_time_ms,
             is_after_start = event->time_ms >= attempt->start_time_ms;
        if (reaches_back && is_after_start && is_held(event))
            return event;
        if (is_after_start && event->time_ms <= attempt->end_time_ms &&
            strcmp(event->action, "GpuStrike") == 0)
            strike = event;
        standing = reaches_back && strcmp(event->state, "Healthy") != 0 ? event : NULL;
    }
    return strike ? strike : standing;
}

/* Returns whether it passed at all. */
static bool judge_probe(struct judge *judge, const char *place, const PB(ReceiptProbe) *probe)
{
    if (probe->mismatched)
        NOTE(judge, evidence, "%s: %" PRIu64 " runs of the %s probe mismatched", place,
             probe->mismatched, probe->probe);
    if (probe->inconclusive || probe->broken)
        NOTE(judge, gaps, "%s: %" PRIu64 " runs of the %s probe were inconclusive, crashed or hung",
             place, probe->inconclusive + probe->broken, probe->probe);
    if (probe->units_seen < probe->units)
        NOTE(judge, gaps, "%s: a run of the %s probe reached only %u of %u units", place,
             probe->probe, probe->units_seen, probe->units);
    return probe->passed_before || probe->passed_during || probe->passed_after;
}

static void judge_gpu(struct judge *judge, const PB(ReceiptAttempt) *attempt,
                      const PB(ReceiptGpu) *gpu)
{
    const char *place = lattice__arena_format(judge->arena, "attempt %u, GPU %s", attempt->attempt,
                                              *gpu->id ? gpu->id : gpu->uuid);
    const char *unpassed = "";
    size_t passed = 0;
    bool was_during = false;
    for (size_t i = 0; i < gpu->n_probes && !judge->arena->failed; i++) {
        was_during |= gpu->probes[i]->passed_during > 0;
        if (judge_probe(judge, place, gpu->probes[i]))
            passed++;
        else
            unpassed = lattice__arena_format(judge->arena, "%s%s%s", unpassed,
                                             *unpassed ? ", " : "", gpu->probes[i]->probe);
    }
    if (judge->arena->failed)
        return;
    judge->was_probed |= passed > 0;
    if (*gpu->gap)
        NOTE(judge, gaps, "%s: %s", place, gpu->gap);
    else if (!was_during)
        NOTE(judge, gaps, "%s: no probe passed%s", place, passed ? " while the job ran" : "");
    if (passed && *unpassed)
        NOTE(judge, gaps, "%s: no pass of %s", place, unpassed);
    const PB(ReceiptEvent) *event = event_against(judge->receipt, attempt, gpu->uuid);
    if (event)
        NOTE(judge, evidence, "attempt %u: %s", attempt->attempt, event->text);
}

static void judge_attempts(struct judge *judge, const bool *never_started)
{
    const PB(Receipt) *receipt = judge->receipt;
    if (!receipt->job->attempts)
        NOTE(judge, gaps, "the job never ran");
    else if (receipt->n_attempts < receipt->job->attempts)
        NOTE(judge, gaps, "the ledger has %zu of its %u attempts", receipt->n_attempts,
             receipt->job->attempts);
    for (size_t i = 0; i < receipt->n_attempts; i++) {
        const PB(ReceiptAttempt) *attempt = receipt->attempts[i];
        /* Its results are those of its last attempt. */
        judge->was_probed = false;
        if (never_started[i]) {
            NOTE(judge, gaps, "attempt %u was stopped before its script started", attempt->attempt);
            continue;
        }
        if (attempt->n_gpus < attempt->gpu_count)
            NOTE(judge, gaps,
                 "attempt %u: %" PRIu64 " of its GPUs are only declared, and never probed",
                 attempt->attempt, attempt->gpu_count - attempt->n_gpus);
        else if (!attempt->n_gpus)
            NOTE(judge, gaps, "attempt %u had no GPU", attempt->attempt);
        for (size_t j = 0; j < attempt->n_gpus; j++)
            judge_gpu(judge, attempt, attempt->gpus[j]);
    }
}

lattice_claim lattice__receipt_judge(struct lattice__arena *arena, PB(Receipt) *receipt,
                                     const bool *never_started, const PB(Mark) *mark)
{
    struct judge judge = { arena, receipt };
    receipt->evidence = lattice__arena_calloc(arena, MOST_LINES + 1, sizeof(char *));
    receipt->gaps = lattice__arena_calloc(arena, MOST_LINES + 1, sizeof(char *));
    const char *touch =
        mark ? lattice__touch_describe(arena, mark->uuid, mark->touch, mark->via) : NULL;
    if (arena->failed)
        return LATTICE_CLAIM_NOT_PROBED;
    if (touch)
        NOTE(&judge, evidence, "it is recalled: it %s", touch);
    judge_attempts(&judge, never_started);
    lattice_claim claim = receipt->n_evidence ? LATTICE_CLAIM_EVIDENCE
                          : judge.was_probed  ? LATTICE_CLAIM_NO_EVIDENCE
                                              : LATTICE_CLAIM_NOT_PROBED;
    receipt->claim = (char *)lattice_claim_name(claim);
    return claim;
}

const char *lattice_claim_name(lattice_claim claim)
{
    switch (claim) {
    case LATTICE_CLAIM_NO_EVIDENCE:
        return "no evidence of corruption";
    case LATTICE_CLAIM_EVIDENCE:
        return "evidence of possible corruption";
    case LATTICE_CLAIM_NOT_PROBED:
        return "nothing was probed";
    default:
        return "";
    }
}
