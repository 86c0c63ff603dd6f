/* The history as the JSON lines that rm-replay reads. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cli.h"

struct event {
    uint64_t time_ms, id;
    bool is_end;
    char *line;
};

struct trace {
    struct event *events;
    size_t count, capacity;
};

/* Takes `object`. */
static char *to_line(json_t *object)
{
    char *line = checked(json_dumps(checked(object), JSON_COMPACT | JSON_ENSURE_ASCII));
    json_decref(object);
    return line;
}

static void print_nodes(struct cli *cli)
{
    json_t *nodes = call_for_all(cli, "ListNodes", checked(json_object()), "nodes");
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i), *has = member(node, "attributes");
        char *line = to_line(json_pack(
            "{s:s s:s s:O s:O s:O s:O s:O s:O}", "type", "node", "name", text_of(node, "id"),
            "cpus", member(has, "cpus"), "memory_bytes", member(has, "memory_bytes"), "gpu_count",
            member(has, "gpu_count"), "gpu_type", member(has, "gpu_type"), "group",
            member(has, "group"), "features", member(has, "features")));
        puts(line);
        free(line);
    }
    json_decref(nodes);
}

static json_t *format_instant(uint64_t ms)
{
    struct tm utc;
    char text[48] = "";
    if (gmtime_r(&(time_t){ (time_t)(ms / 1000) }, &utc))
        strftime(text, sizeof(text), "%FT%T", &utc);
    return json_sprintf("%s.%03dZ", text, (int)(ms % 1000));
}

static json_t *describe_job(const json_t *job)
{
    const json_t *each = member(job, "spec.resources.constraints");
    uint64_t walltime_seconds = number_of(job, "spec.lifecycle.walltime_seconds");
    return json_pack(
        "{s:O s:I s:I s:I s:I s:s s:o* s:s s:s s:s s:I s:b}", "id", member(job, "id"), "nodes",
        (json_int_t)json_array_size(member(job, "nodes")), "gpus",
        (json_int_t)number_of(each, "gpu_count"), "cpus", (json_int_t)number_of(each, "cpus"),
        "memory_bytes", (json_int_t)number_of(each, "memory_bytes"), "gpu_type",
        text_of(each, "gpu_type"), "walltime",
        walltime_seconds ? checked(json_sprintf("%" PRIu64 "s", walltime_seconds)) : NULL, "tenant",
        text_of(job, "tenant"), "user", text_of(job, "user"), "vcluster", text_of(job, "vcluster"),
        "priority", (json_int_t)number_of(job, "spec.lifecycle.preemption_class"), "shared",
        json_is_true(member(job, "shared")));
}

static void add_job(struct trace *trace, const json_t *job)
{
    uint64_t id = number_of(job, "id"), submit_ms = number_of(job, "submit_time_ms");
    uint64_t start_ms = number_of(job, "start_time_ms"), end_ms = number_of(job, "end_time_ms");
    if (!start_ms || json_array_size(member(job, "nodes")) == 0)
        return;
    /* The clock may have been set back in between. */
    start_ms = start_ms < submit_ms ? submit_ms : start_ms;
    end_ms = end_ms < start_ms ? start_ms : end_ms;
    json_int_t exit_code = json_integer_value(member(job, "exit_code"));
    if (exit_code == 0 && strcmp(text_of(job, "state"), "Completed") != 0)
        exit_code = EXIT_FAILURE;

    if (trace->count == trace->capacity) {
        trace->capacity = 2 * trace->capacity + 1024;
        trace->events = checked(reallocarray(trace->events, trace->capacity, sizeof(struct event)));
    }
    json_t *submit = json_pack("{s:o s:s s:o}", "ts", format_instant(submit_ms), "type", "submit",
                               "alloc", describe_job(job));
    json_t *end = json_pack("{s:o s:s s:O s:o s:I}", "ts", format_instant(end_ms), "type",
                            "complete", "alloc_id", member(job, "id"), "duration",
                            json_sprintf("%" PRIu64 "ms", end_ms - start_ms), "exit", exit_code);
    trace->events[trace->count++] = (struct event){ submit_ms, id, false, to_line(submit) };
    trace->events[trace->count++] = (struct event){ end_ms, id, true, to_line(end) };
}

static int compare_events(const void *left, const void *right)
{
    const struct event *a = left, *b = right;
    if (a->time_ms != b->time_ms)
        return a->time_ms < b->time_ms ? -1 : 1;
    return a->id != b->id ? (a->id < b->id ? -1 : 1) : a->is_end - b->is_end;
}

void print_trace(struct cli *cli, json_t *request)
{
    struct trace trace = { 0 };
    for (json_t *page; (page = next_page(cli, "ListHistory", request, "allocations"));) {
        for (size_t i = 0; i < json_array_size(page); i++)
            add_job(&trace, json_array_get(page, i));
        json_decref(page);
    }
    if (trace.count)
        qsort(trace.events, trace.count, sizeof(*trace.events), compare_events);
    print_nodes(cli);
    for (size_t i = 0; i < trace.count; i++) {
        puts(trace.events[i].line);
        free(trace.events[i].line);
    }
    free(trace.events);
}
