/* Our own traces: a JSON object on each line, for a node, a submission or an end. */
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include <lattice/units.h>

#include "base/error.h"
#include "base/text.h"
#include "core/replay/reader.h"

DEFINE_OWNED(json_t, json_decref)

struct submission {
    lattice_trace_job job; /* Without an id until it ends, if it was submitted with none. */
    bool has_ended;
    struct submission *next;
};

struct reader {
    struct lattice__rows *rows;
    struct lattice__arena arena;
    struct lattice__map by_id;
    struct submission *first, **last;
    struct submission *unmatched; /* None before this one lacks both an id and an end. */
    size_t matched_by_order;
    bool is_bad; /* This row has been rejected. */
};

static void clear_reader_at_exit(struct reader *reader)
{
    lattice__map_clear(&reader->by_id);
    lattice__arena_clear(&reader->arena);
}

static void reject(struct reader *reader, const char *key, const char *fault)
{
    if (!reader->is_bad)
        lattice__rows_reject(reader->rows, "\"%s\" %s", key, fault);
    reader->is_bad = true;
}

/* These give 0 or NULL for a key that is absent or null. */
static const json_t *get(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

static const char *get_text(struct reader *reader, const json_t *object, const char *key)
{
    const json_t *value = get(object, key);
    if (json_is_integer(value))
        return lattice__arena_format(&reader->arena, "%lld", (long long)json_integer_value(value));
    /* Data frames write the ids of a column that has gaps as 12.0. */
    if (json_is_real(value) && json_real_value(value) == floor(json_real_value(value)))
        return lattice__arena_format(&reader->arena, "%.0f", json_real_value(value));
    if (value && !json_is_string(value))
        reject(reader, key, "is not text");
    return json_string_length(value)
               ? lattice__arena_strdup(&reader->arena, json_string_value(value))
               : NULL;
}

static uint64_t get_scaled(struct reader *reader, const json_t *value, const char *key,
                           double scale, uint64_t most)
{
    double number =
        json_is_real(value) ? json_real_value(value) : (double)json_integer_value(value);
    if (json_is_number(value) && number >= 0 && number * scale <= (double)most)
        return (uint64_t)round(number * scale);
    if (value)
        reject(reader, key, json_is_number(value) ? "is out of range" : "is not a number");
    return 0;
}

static uint64_t get_number(struct reader *reader, const json_t *object, const char *key,
                           uint64_t most)
{
    const json_t *value = get(object, key);
    uint64_t number;
    if (json_is_string(value) && lattice__text_to_number(json_string_value(value), &number) &&
        number <= most)
        return number;
    if (json_is_real(value) && json_real_value(value) != floor(json_real_value(value)))
        reject(reader, key, "is not a whole number");
    return get_scaled(reader, value, key, 1, most);
}

static bool get_flag(struct reader *reader, const json_t *object, const char *key)
{
    const json_t *value = get(object, key);
    if (value && !json_is_boolean(value))
        reject(reader, key, "is neither true nor false");
    return json_is_true(value);
}

/* Text with a unit, or seconds. */
static uint64_t get_duration(struct reader *reader, const json_t *object, const char *key)
{
    const json_t *value = get(object, key);
    uint64_t ms = 0;
    if (!json_is_string(value))
        return get_scaled(reader, value, key, 1000, LATEST_MS);
    if (lattice_duration_parse(json_string_value(value), &ms, NULL) != LATTICE_OK)
        reject(reader, key, "is not a duration, such as \"90s\" or \"72h\"");
    return ms;
}

static uint64_t get_time(struct reader *reader, const json_t *event)
{
    const json_t *value = get(event, "ts");
    uint64_t ms = 0;
    if (json_is_number(value))
        return get_scaled(reader, value, "ts", 1000, LATEST_MS);
    /* strftime's %z leaves the colon out of the zone. */
    const char *text = json_is_string(value) ? json_string_value(value) : "";
    int size = (int)LESSER(strlen(text), 60);
    bool lacks_colon = size > 16 && strchr("+-", text[size - 5]);
    int split = lacks_colon ? size - 2 : size;
    char time[64];
    snprintf(time, sizeof(time), "%.*s%s%.2s", split, text, lacks_colon ? ":" : "", text + split);
    if (lattice_time_parse(time, 0, &ms, NULL) != LATTICE_OK)
        reject(reader, "ts", "is not a time, such as \"2026-03-01T00:00:01Z\"");
    return ms;
}

static lattice_status read_node(struct reader *reader, const json_t *event, lattice_error *error)
{
    const json_t *listed = get(event, "features");
    const char **features =
        lattice__arena_calloc(&reader->arena, json_array_size(listed) + 1, sizeof(*features));
    for (size_t i = 0; features && i < json_array_size(listed); i++)
        features[i] = json_string_value(json_array_get(listed, i));
    lattice_scheduler_node node = { .size = sizeof(node), .features = features };
    node.name = get_text(reader, event, "name");
    node.topology_group = get_text(reader, event, "group");
    node.gpu_type = get_text(reader, event, "gpu_type");
    node.memory_bytes = get_number(reader, event, "memory_bytes", INT64_MAX);
    node.cpus = (uint32_t)get_number(reader, event, "cpus", UINT32_MAX);
    node.gpu_count = (uint32_t)get_number(reader, event, "gpu_count", UINT32_MAX);
    if (reader->is_bad || reader->arena.failed)
        return LATTICE_OK;

    lattice_error cause;
    lattice_status status = lattice_trace_add_node(reader->rows->trace, &node, &cause);
    if (status == LATTICE_ERR_EXISTS)
        reader->rows->trace->skipped[SKIP_DUPLICATE]++;
    else if (status == LATTICE_ERR_INVALID)
        lattice__rows_reject(reader->rows, "%s", cause.message);
    else if (status != LATTICE_OK)
        return lattice__error_copy(error, &cause);
    return LATTICE_OK;
}

static lattice_trace_job read_job(struct reader *reader, const json_t *event)
{
    const json_t *alloc = get(event, "alloc");
    if (!json_is_object(alloc))
        reject(reader, "alloc", "is not an object");
    lattice_trace_job job = { .size = sizeof(job), .submit_time_ms = get_time(reader, event) };
    job.id = get(alloc, "id") ? get_text(reader, alloc, "id") : get_text(reader, event, "alloc_id");
    job.tenant = get_text(reader, alloc, "tenant");
    job.user = get_text(reader, alloc, "user");
    job.vcluster = get_text(reader, alloc, "vcluster");
    job.gpu_type = get_text(reader, alloc, "gpu_type");
    job.time_limit_ms = get_duration(reader, alloc, "walltime");
    job.checkpoint_ms = get_duration(reader, alloc, "checkpoint");
    job.memory_bytes = get_number(reader, alloc, "memory_bytes", INT64_MAX);
    job.cpus = (uint32_t)get_number(reader, alloc, "cpus", UINT32_MAX);
    job.gpus = (uint32_t)get_number(reader, alloc, "gpus", UINT32_MAX);
    job.nodes = get(alloc, "nodes") ? (uint32_t)get_number(reader, alloc, "nodes", UINT32_MAX) : 1;
    job.priority_class = (uint32_t)get_number(reader, alloc, "priority", HIGHEST_CLASS);
    if (get(alloc, "shared"))
        job.flags = get_flag(reader, alloc, "shared") ? LATTICE_TRACE_JOB_SHARED
                                                      : LATTICE_TRACE_JOB_EXCLUSIVE;
    if (get_flag(reader, alloc, "no_preempt"))
        job.flags |= LATTICE_TRACE_JOB_NO_PREEMPT;
    return job;
}

static void read_submission(struct reader *reader, const json_t *event)
{
    lattice_trace_job job = read_job(reader, event);
    if (reader->is_bad)
        return;
    if (job.id && lattice__map_get_name(&reader->by_id, job.id)) {
        reader->rows->trace->skipped[SKIP_DUPLICATE]++;
        return;
    }
    struct submission *submission = lattice__arena_calloc(&reader->arena, 1, sizeof(*submission));
    if (!submission || (job.id && !lattice__map_put_name(&reader->by_id, job.id, submission))) {
        reader->arena.failed = true;
        return;
    }
    submission->job = job;
    *reader->last = submission;
    reader->last = &submission->next;
    if (!reader->unmatched)
        reader->unmatched = submission;
}

/* A submission need not have an id, and then only their order can pair it with an end. */
static struct submission *match_by_order(struct reader *reader, const char *id)
{
    while (reader->unmatched && (reader->unmatched->job.id || reader->unmatched->has_ended))
        reader->unmatched = reader->unmatched->next;
    struct submission *oldest = reader->unmatched;
    if (!oldest)
        return NULL;
    oldest->job.id = id;
    reader->matched_by_order++;
    reader->arena.failed |= id && !lattice__map_put_name(&reader->by_id, id, oldest);
    return oldest;
}

static void read_end(struct reader *reader, const json_t *event)
{
    const char *id = get_text(reader, event, "alloc_id");
    uint64_t run_ms = get_duration(reader, event, "duration");
    if (reader->is_bad)
        return;
    struct submission *submission = id ? lattice__map_get_name(&reader->by_id, id) : NULL;
    if (!submission)
        submission = match_by_order(reader, id);
    if (!submission || submission->has_ended) {
        reader->rows->trace->skipped[submission ? SKIP_DUPLICATE : SKIP_NO_SUBMISSION]++;
        return;
    }
    submission->job.run_ms = run_ms;
    submission->has_ended = true;
}

static lattice_status read_event(struct reader *reader, const char *line, lattice_error *error)
{
    json_error_t cause;
    OWNED(json_decref) json_t *event = json_loadb(line, strlen(line), 0, &cause);
    const char *type = json_string_value(get(event, "type"));
    reader->is_bad = false;
    if (!event && json_error_code(&cause) == json_error_out_of_memory)
        return lattice__fail_nomem(error);
    if (!event)
        lattice__rows_reject(reader->rows, "it is not JSON (%s)", cause.text);
    else if (!type)
        reject(reader, "type", "is missing");
    else if (strcmp(type, "node") == 0)
        TRY(read_node(reader, event, error));
    else if (strcmp(type, "submit") == 0)
        read_submission(reader, event);
    else if (strcmp(type, "complete") == 0)
        read_end(reader, event);
    else
        reader->rows->trace->skipped[SKIP_UNKNOWN_EVENT]++;
    return reader->arena.failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

lattice_status lattice__event_log_read(struct lattice__rows *rows, lattice_error *error)
{
    OWNED(clear_reader) struct reader reader = { .rows = rows };
    reader.last = &reader.first;
    rows->trace->format = "jsonl";
    for (char *line; (line = lattice__rows_next(rows));) {
        if (*line != '#')
            TRY(read_event(&reader, line, error));
    }
    for (const struct submission *each = reader.first; each; each = each->next) {
        if (each->has_ended)
            TRY(lattice__rows_add_job(rows, &each->job, error));
        else
            rows->trace->skipped[SKIP_UNFINISHED]++;
    }
    struct lattice__machine *machine = &rows->trace->inventory.machine;
    machine->is_plain = true;
    for (size_t i = 0; i < machine->count; i++)
        machine->is_plain &= lattice__node_is_plain(&machine->nodes[i]);
    if (reader.matched_by_order)
        lattice__trace_note(rows->trace, NOTE_FORMAT,
                            "Submissions with no id, which were paired with ends in order: %zu.",
                            reader.matched_by_order);
    return LATTICE_OK;
}
