/* A trace's jobs and faults. */
#include "core/replay/trace.h"

#include <stdarg.h>
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/text.h"

lattice_replay_skip lattice__skip_describe(enum lattice__skip cause, uint64_t rows)
{
    static const char *const causes[SKIP_COUNT][2] = {
        [SKIP_MALFORMED] = { "malformed", "could not be read" },
        [SKIP_NO_RUN_TIME] = { "no_run_time", "no run time" },
        [SKIP_NO_SIZE] = { "no_size", "no count of processors or nodes" },
        [SKIP_NEVER_STARTED] = { "never_started", "never started" },
        [SKIP_UNFINISHED] = { "unfinished", "not ended when the trace was taken" },
        [SKIP_STEP] = { "step", "a step or a part of a job" },
        [SKIP_DUPLICATE] = { "duplicate", "the same as an earlier row" },
        [SKIP_NO_SUBMISSION] = { "no_submission", "no time of submission" },
        [SKIP_UNKNOWN_EVENT] = { "unknown_event", "an event of another type" },
        [SKIP_DOES_NOT_FIT] = { "does_not_fit", "more than the cluster or a quota has" },
        [SKIP_CLAIM_REFUSED] = { "claim_refused", "a claim that could not have its nodes" },
        [SKIP_NEVER_PLACED] = { "never_placed", "still waiting when all else had ended" },
    };
    return (lattice_replay_skip){ causes[cause][0], causes[cause][1], rows };
}

lattice_status lattice_trace_new(const char *name, lattice_trace **out, lattice_error *error)
{
    OWNED(lattice_trace_free) lattice_trace *trace = lattice__calloc(1, sizeof(*trace));
    if (!trace)
        return lattice__fail_nomem(error);
    char label[256];
    lattice__text_format(label, sizeof(label), "%s", name);
    trace->name = lattice__arena_strdup(&trace->arena, label);
    if (!trace->name)
        return lattice__fail_nomem(error);
    trace->format = "built";
    trace->assumptions = lattice__assumptions_usual();
    *out = MOVE(trace);
    return LATTICE_OK;
}

void lattice_trace_free(lattice_trace *trace)
{
    if (!trace)
        return;
    lattice__inventory_clear(&trace->inventory);
    lattice_free(trace->entries);
    lattice_free(trace->faults);
    lattice_free(trace->causes);
    lattice__map_clear(&trace->words);
    lattice__arena_clear(&trace->arena);
    lattice_free(trace);
}

bool lattice__trace_keep_word(lattice_trace *trace, const char **word)
{
    if (!*word || !**word) {
        *word = NULL;
        return true;
    }
    char *kept = lattice__map_get_name(&trace->words, *word);
    if (!kept) {
        kept = lattice__arena_strdup(&trace->arena, *word);
        if (!kept || !lattice__map_put_name(&trace->words, kept, kept))
            return false;
    }
    *word = kept;
    return true;
}

void lattice__trace_note(lattice_trace *trace, enum lattice__note note, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    lattice__text_vformat(trace->notes[note], NOTE_BYTES, format, arguments);
    va_end(arguments);
}

static lattice_status check_job(const lattice_trace_job *job, lattice_error *error)
{
    const uint64_t known_flags =
        LATTICE_TRACE_JOB_SHARED | LATTICE_TRACE_JOB_EXCLUSIVE | LATTICE_TRACE_JOB_NO_PREEMPT;
    uint64_t longest_ms = GREATER(job->run_ms, GREATER(job->time_limit_ms, job->checkpoint_ms));
    if (job->run_ms == 0)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give it 1 ms or more.",
                             "a job has no run time");
    if (job->submit_time_ms > LATEST_MS || longest_ms > LATEST_MS)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Check its unit.",
                             "a job has a time of more than 3,000 years");
    if (job->priority_class > HIGHEST_CLASS)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Classes run from 0 to 10.",
                             "a job has the priority class %u", job->priority_class);
    if (job->flags & ~known_flags)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "a job has an unknown flag");
    return LATTICE_OK;
}

lattice_status lattice_trace_add_job(lattice_trace *trace, const lattice_trace_job *job,
                                     lattice_error *error)
{
    lattice_trace_job copy;
    TRY(lattice__options_copy(&copy, sizeof(copy), job, error));
    TRY(check_job(&copy, error));
    copy.nodes = GREATER(copy.nodes, 1);
    copy.id = copy.id && *copy.id ? lattice__arena_strdup(&trace->arena, copy.id)
                                  : lattice__arena_format(&trace->arena, "%zu", trace->count + 1);
    if (!copy.id || !lattice__trace_keep_word(trace, &copy.tenant) ||
        !lattice__trace_keep_word(trace, &copy.user) ||
        !lattice__trace_keep_word(trace, &copy.vcluster) ||
        !lattice__trace_keep_word(trace, &copy.gpu_type) ||
        !RESERVE(trace->entries, trace->capacity, trace->count + 1))
        return lattice__fail_nomem(error);

    if (trace->count == 0 || copy.submit_time_ms < trace->first_submit_ms)
        trace->first_submit_ms = copy.submit_time_ms;
    trace->entries[trace->count] = (struct lattice__trace_entry){ copy, trace->count };
    trace->count++;
    return LATTICE_OK;
}

const char *lattice_trace_get_name(const lattice_trace *trace)
{
    return trace->name;
}

size_t lattice_trace_count_nodes(const lattice_trace *trace)
{
    return trace->inventory.machine.count;
}

size_t lattice_trace_count_jobs(const lattice_trace *trace)
{
    return trace->count;
}

const lattice_trace_job *lattice_trace_get_job(const lattice_trace *trace, size_t index)
{
    return index < trace->count ? &trace->entries[index].job : NULL;
}

static lattice_status keep_fault(lattice_trace *trace, struct lattice__fault *fault,
                                 lattice_error *error)
{
    if (lattice__machine_find(&trace->inventory.machine, fault->node) == SIZE_MAX)
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Name a node of the inventory; plain nodes are n1, n2 and so on.",
                             "the cluster has no node \"%.80s\"", fault->node);
    if (fault->after_ms > LATEST_MS || fault->down_ms > LATEST_MS)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Check its unit.",
                             "a fault has a time of more than 3,000 years");
    if (!lattice__trace_keep_word(trace, &fault->node) ||
        !lattice__trace_keep_word(trace, &fault->fault_class) ||
        !RESERVE(trace->faults, trace->fault_capacity, trace->fault_count + 1) ||
        !RESERVE(trace->causes, trace->cause_capacity, trace->cause_count + 1))
        return lattice__fail_nomem(error);
    return LATTICE_OK;
}

lattice_status lattice__trace_add_outage(lattice_trace *trace, struct lattice__fault fault,
                                         lattice_error *error)
{
    TRY(keep_fault(trace, &fault, error));
    trace->faults[trace->fault_count++] = fault;
    return LATTICE_OK;
}

lattice_status lattice__trace_add_cause(lattice_trace *trace, struct lattice__fault fault,
                                        lattice_error *error)
{
    TRY(keep_fault(trace, &fault, error));
    trace->causes[trace->cause_count++] = fault;
    return LATTICE_OK;
}

lattice_status lattice_trace_add_fault_of_class(lattice_trace *trace, const char *node,
                                                const char *fault_class, uint64_t after_ms,
                                                uint64_t down_ms, lattice_error *error)
{
    struct lattice__fault fault = { node, after_ms, down_ms, fault_class };
    TRY(keep_fault(trace, &fault, error));
    trace->faults[trace->fault_count++] = trace->causes[trace->cause_count++] = fault;
    return LATTICE_OK;
}

lattice_status lattice_trace_add_fault(lattice_trace *trace, const char *node, uint64_t after_ms,
                                       uint64_t down_ms, lattice_error *error)
{
    return lattice_trace_add_fault_of_class(trace, node, NULL, after_ms, down_ms, error);
}

lattice_status lattice__trace_find_faulty(const lattice_trace *trace,
                                          const struct lattice__fault *fault, size_t *node,
                                          lattice_error *error)
{
    *node = lattice__machine_find(&trace->inventory.machine, fault->node);
    if (*node == SIZE_MAX)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Set the nodes before the faults.",
                             "a fault is of \"%.80s\", which is no longer a node", fault->node);
    return LATTICE_OK;
}
