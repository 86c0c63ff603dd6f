#include "core/receipt/facts.h"

#include <string.h>

#include "base/error.h"
#include "core/message/json.h"

/* Any reader of JSON holds this much exactly. */
#define LARGEST_NUMBER ((UINT64_C(1) << 53) - 1)

enum {
    PROBE_COUNT = PB_ENUM(PROBE, SHARED_MEMORY)
};

struct reading {
    struct lattice__arena *arena;
    PB(Receipt) *receipt;
    PB(LedgerRecord) **records;
    const PB(StoredAllocation) *job; /* Its last entry. */
    PB(Mark) mark;
    bool *never_started; /* For each attempt. */
};

static uint64_t bounded(uint64_t number)
{
    return LESSER(number, LARGEST_NUMBER);
}

static void add_to(uint64_t *sum, uint64_t more)
{
    *sum = bounded(*sum + bounded(more));
}

static char *name_of(struct lattice__arena *arena, const ProtobufCEnumDescriptor *type, int value)
{
    return lattice__arena_strdup(arena, lattice__enum_name(type, value).text);
}

static void add_tally(PB(ReceiptProbe) *probe, const PB(ProbeTally) *tally)
{
    bool is_first = !probe->passed_before && !probe->passed_during && !probe->passed_after;
    if (tally->passed && (is_first || tally->units_seen < probe->units_seen)) {
        probe->units_seen = tally->units_seen;
        probe->units = tally->units;
    }
    add_to(tally->purpose == PB_ENUM(PURPOSE, BEFORE_JOB)  ? &probe->passed_before
           : tally->purpose == PB_ENUM(PURPOSE, AFTER_JOB) ? &probe->passed_after
                                                           : &probe->passed_during,
           tally->passed);
    add_to(&probe->mismatched, tally->mismatched);
    add_to(&probe->inconclusive, tally->inconclusive);
    add_to(&probe->skipped, tally->skipped);
    add_to(&probe->broken, tally->broken);
}

static void describe_gpu(struct lattice__arena *arena, PB(ReceiptGpu) *gpu, const char *node,
                         const PB(GpuCoverage) *coverage)
{
    gpu->id = lattice__arena_format(arena, "%s:%u", node, coverage->index);
    gpu->model = coverage->model;
    gpu->fingerprint = coverage->fingerprint;
    gpu->simulated = coverage->simulated;
    gpu->gap = coverage->gap;
    gpu->n_probes = 0;
    gpu->probes = lattice__arena_calloc(arena, PROBE_COUNT, sizeof(*gpu->probes));
    for (int kind = 1; kind <= PROBE_COUNT && !arena->failed; kind++) {
        PB(ReceiptProbe) probe = PB_INIT(RECEIPT_PROBE);
        probe.probe = name_of(arena, PB_TYPE(probe), kind);
        for (size_t i = 0; i < coverage->n_probes; i++) {
            if ((int)coverage->probes[i]->probe == kind)
                add_tally(&probe, coverage->probes[i]);
        }
        gpu->probes[gpu->n_probes++] = lattice__arena_memdup(arena, &probe, sizeof(probe));
    }
}

static void add_coverage(struct reading *reading, const PB(StoredAllocation) *job,
                         const struct lattice__map *gpus)
{
    for (size_t i = 0; i < reading->receipt->n_entries; i++) {
        const PB(Coverage) *coverage = reading->records[i]->coverage;
        if (reading->records[i]->kind_case != PB_KIND(LEDGER_RECORD, COVERAGE) ||
            coverage->job != job->id || coverage->attempt != job->attempt)
            continue;
        for (size_t j = 0; j < coverage->n_gpus; j++) {
            PB(ReceiptGpu) *gpu = lattice__map_get_name(gpus, coverage->gpus[j]->uuid);
            if (gpu) {
                describe_gpu(reading->arena, gpu, coverage->node, coverage->gpus[j]);
                reading->receipt->simulated |= gpu->simulated;
            }
        }
    }
}

static lattice_status add_attempt(struct reading *reading, const PB(StoredAllocation) *job,
                                  lattice_error *error)
{
    struct lattice__arena *arena = reading->arena;
    PB(ReceiptAttempt) *attempt = lattice__message_new(arena, PB_TYPE(receipt_attempt));
    PB(ReceiptGpu) **gpus = lattice__arena_calloc(arena, job->n_gpu_uuids, sizeof(*gpus));
    if (arena->failed)
        return lattice__fail_nomem(error);
    attempt->attempt = job->attempt;
    attempt->start_time_ms = bounded(lattice__run_start_ms(job));
    attempt->end_time_ms = bounded(job->end_time_ms);
    attempt->nodes = job->nodes;
    attempt->n_nodes = job->n_nodes;
    attempt->fingerprints = job->fingerprints;
    attempt->n_fingerprints = job->n_fingerprints;
    attempt->gpu_count = bounded(job->gpus);
    attempt->gpus = gpus;
    OWNED(lattice__map_clear) struct lattice__map by_uuid = { 0 };
    for (size_t i = 0; i < job->n_gpu_uuids; i++) {
        PB(ReceiptGpu) *gpu = lattice__message_new(arena, PB_TYPE(receipt_gpu));
        if (!gpu || !lattice__map_put_name(&by_uuid, job->gpu_uuids[i], gpu))
            return lattice__fail_nomem(error);
        gpu->uuid = job->gpu_uuids[i];
        gpu->gap = "its node did not report on it";
        gpus[attempt->n_gpus++] = gpu;
    }
    add_coverage(reading, job, &by_uuid);
    reading->never_started[reading->receipt->n_attempts] = job->never_started;
    reading->receipt->attempts[reading->receipt->n_attempts++] = attempt;
    return LATTICE_OK;
}

static lattice_status refuse(lattice_error *error)
{
    return lattice__fail(error, LATTICE_ERR_CORRUPT, "Do not rely on it.",
                         "the receipt's entries do not tell of one job, to its end");
}

/* An attempt whose nodes changed is listed once for each set that it had. */
static bool is_span(const PB(StoredAllocation) *job)
{
    return job->state == PB_ENUM(ALLOCATION_STATE, RUNNING);
}

static lattice_status read_attempts(struct reading *reading, lattice_error *error)
{
    for (size_t i = 0; i < reading->receipt->n_entries; i++) {
        const PB(StoredAllocation) *job = lattice__record_run(reading->records[i]),
                                   *last = reading->job;
        if (!job)
            continue;
        if (last && last->id != job->id)
            return refuse(error);
        /* One that is cancelled while it waits to run again repeats its last attempt. */
        if (job->start_time_ms &&
            (!last || is_span(last) || last->start_time_ms != job->start_time_ms ||
             last->attempt != job->attempt))
            TRY(add_attempt(reading, job, error));
        reading->job = job;
    }
    return reading->job && !lattice__state_is_waiting(reading->job->state) && !is_span(reading->job)
               ? LATTICE_OK
               : refuse(error);
}

static void describe_job(struct reading *reading)
{
    const PB(StoredAllocation) *stored = reading->job;
    PB(ReceiptJob) job = PB_INIT(RECEIPT_JOB);
    job.id = stored->id;
    job.name = stored->submission->spec->name;
    job.user = stored->submission->owner->user;
    job.tenant = stored->submission->spec->tenant;
    job.state = name_of(reading->arena, PB_TYPE(allocation_state), stored->state);
    job.exit_code = stored->exit_code;
    job.attempts = stored->attempt;
    job.submit_time_ms = bounded(stored->submit_time_ms);
    job.end_time_ms = bounded(stored->end_time_ms);
    job.rerun_of = stored->submission->rerun_of;
    reading->receipt->job = lattice__arena_memdup(reading->arena, &job, sizeof(job));
}

static void add_event(struct reading *reading, uint64_t entry, const PB(LedgerRecord) *record)
{
    PB(Receipt) *receipt = reading->receipt;
    PB(ReceiptEvent) event = PB_INIT(RECEIPT_EVENT);
    event.entry = entry;
    event.time_ms = bounded(record->time_ms);
    event.action = record->trust->action;
    event.uuid = record->trust->uuid;
    event.state = name_of(reading->arena, PB_TYPE(trust_state), record->trust->state);
    event.onset_time_ms = bounded(record->trust->onset_ms);
    event.text = record->trust->text;
    receipt->trust_events[receipt->n_trust_events++] =
        lattice__arena_memdup(reading->arena, &event, sizeof(event));
}

static void read_verdicts(struct reading *reading)
{
    if (reading->job->mark)
        reading->mark = *reading->job->mark;
    for (size_t i = 0; i < reading->receipt->n_entries; i++) {
        const PB(LedgerRecord) *record = reading->records[i];
        if (record->kind_case == PB_KIND(LEDGER_RECORD, TRUST))
            add_event(reading, reading->receipt->entries[i]->number, record);
        if (record->kind_case != PB_KIND(LEDGER_RECORD, RECALL))
            continue;
        for (size_t j = 0; j < record->recall->n_marks && !reading->mark.job; j++) {
            if (record->recall->marks[j]->job == reading->job->id) {
                reading->mark = *record->recall->marks[j];
                reading->mark.uuid = record->recall->uuid;
            }
        }
    }
}

lattice_status lattice__receipt_derive(struct lattice__arena *arena, PB(Receipt) *receipt,
                                       lattice_claim *claim, lattice_error *error)
{
    size_t count = receipt->n_entries;
    struct reading reading = { arena, receipt,
                               lattice__arena_calloc(arena, count, sizeof(void *)) };
    reading.never_started = lattice__arena_calloc(arena, count, sizeof(bool));
    receipt->format = LATTICE__RECEIPT_FORMAT;
    receipt->attempts = lattice__arena_calloc(arena, count, sizeof(void *));
    receipt->trust_events = lattice__arena_calloc(arena, count, sizeof(void *));
    if (arena->failed)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < count; i++) {
        const PB(ProvenEntry) *each = receipt->entries[i];
        if (i && each->number <= receipt->entries[i - 1]->number)
            return refuse(error);
        TRY(lattice__record_unpack(arena, each->entry.data, each->entry.len, &reading.records[i],
                                   error));
    }
    TRY(read_attempts(&reading, error));
    describe_job(&reading);
    read_verdicts(&reading);
    if (!arena->failed)
        *claim = lattice__receipt_judge(arena, receipt, reading.never_started,
                                        reading.mark.job ? &reading.mark : NULL);
    return arena->failed ? lattice__fail_nomem(error) : LATTICE_OK;
}
