/* Files of faults: our own list of outages, or a log of faults' starts and ends. */
#include <math.h>
#include <string.h>

#include <lattice/units.h>

#include "base/memory.h"
#include "base/text.h"
#include "core/replay/reader.h"

/* A fault of a log that has not ended. */
struct open_cause {
    struct open_cause *next;
    size_t index; /* Of the trace's causes. */
};

/* A machine of a log, which was usually recorded on another cluster. */
struct logged_node {
    const char *name; /* Of the node that it stands for; NULL if there are too few. */
    size_t order;
    size_t open_faults;
    uint64_t down_since_ms;
    struct open_cause *causes;
};

struct reader {
    lattice_trace *trace;
    struct lattice__arena arena;
    struct lattice__map logged;
};

static void clear_reader_at_exit(struct reader *reader)
{
    lattice__map_clear(&reader->logged);
    lattice__arena_clear(&reader->arena);
}

static lattice_status require(const struct lattice__value *map, const char *key,
                              const struct lattice__value **value, lattice_error *error)
{
    TRY(lattice__value_expect(map, LATTICE__VALUE_MAP, error));
    *value = lattice__value_get(map, key);
    if (!*value)
        return lattice__value_fail(map, error, "A fault is like {nodes: n7, at: 2h, for: 30m}.",
                                   "this fault has no \"%s\"", key);
    return LATTICE_OK;
}

static lattice_status read_start(const lattice_trace *trace, const struct lattice__value *at,
                                 uint64_t *after_ms, lattice_error *error)
{
    uint64_t date_ms;
    if (lattice__value_to_duration(at, after_ms, NULL) == LATTICE_OK)
        return LATTICE_OK;
    if (!at->text || lattice_time_parse(at->text, 0, &date_ms, NULL) != LATTICE_OK)
        return lattice__value_fail(at, error, "Write 36h after the first job, or 2026-03-02T08:00.",
                                   "this is neither a duration nor a date");
    if (date_ms < trace->first_submit_ms)
        return lattice__value_fail(at, error, "Write 0 for a node that is down from the start.",
                                   "this is before the first job");
    *after_ms = date_ms - trace->first_submit_ms;
    return LATTICE_OK;
}

static lattice_status read_outage(lattice_trace *trace, const struct lattice__value *outage,
                                  lattice_error *error)
{
    static const char *const keys[] = { "nodes", "at", "for", "class", NULL };
    const struct lattice__value *nodes, *at, *length = lattice__value_get(outage, "for");
    TRY(lattice__value_check_keys(outage, keys, error));
    TRY(require(outage, "nodes", &nodes, error));
    TRY(require(outage, "at", &at, error));
    for (size_t i = 0; !length && i < outage->count; i++) {
        if (strcmp(outage->items[i].key, "for") == 0)
            return lattice__value_fail(&outage->items[i], error,
                                       "Leave it out for a node that stays down.",
                                       "this has no value");
    }

    uint64_t after_ms = 0, down_ms = 0;
    TRY(lattice__value_to_duration(length, &down_ms, error));
    if (length && down_ms == 0)
        return lattice__value_fail(length, error, "Leave it out for a node that stays down.",
                                   "this must be more than 0");
    TRY(read_start(trace, at, &after_ms, error));

    const char *fault_class = NULL;
    TRY(lattice__value_to_text(lattice__value_get(outage, "class"), &fault_class, error));
    OWNED(lattice_free) char **names = NULL;
    TRY(lattice__value_to_node_names(nodes, &names, error));
    for (size_t i = 0; names[i]; i++) {
        lattice_status status = lattice_trace_add_fault_of_class(trace, names[i], fault_class,
                                                                 after_ms, down_ms, error);
        TRY(lattice__value_locate(nodes, status, error));
    }
    return LATTICE_OK;
}

/* Unless the log names this cluster's nodes, its machines are spread evenly over them. Those that
 * are too many are left out, which keeps the rate of faults for a node. */
static lattice_status assign_nodes(struct reader *reader, const struct lattice__value *events,
                                   lattice_error *error)
{
    const struct lattice__machine *machine = &reader->trace->inventory.machine;
    bool are_ours = true;
    for (size_t i = 0; i < events->count; i++) {
        const struct lattice__value *id;
        const char *name = "";
        TRY(require(&events->items[i], "node_id", &id, error));
        TRY(lattice__value_to_text(id, &name, error));
        if (lattice__map_get_name(&reader->logged, name))
            continue;
        struct logged_node node = { .name = name, .order = reader->logged.count };
        void *kept = lattice__arena_memdup(&reader->arena, &node, sizeof(node));
        if (!kept || !lattice__map_put_name(&reader->logged, name, kept))
            return lattice__fail_nomem(error);
        are_ours &= lattice__machine_find(machine, name) != SIZE_MAX;
    }
    struct logged_node *node;
    size_t used = LESSER(reader->logged.count, machine->count);
    for (size_t cursor = 0; !are_ours && (node = lattice__map_next(&reader->logged, &cursor));)
        node->name =
            node->order < used ? machine->nodes[node->order * machine->count / used].name : NULL;
    if (!are_ours)
        lattice__trace_note(
            reader->trace, NOTE_FAULTS,
            "The faults are of %zu other machines, of which %zu stand for nodes here.",
            reader->logged.count, used);
    return LATTICE_OK;
}

/* Text, or a map of texts, which are joined. */
static void name_class(const struct lattice__value *type, char *name, size_t capacity)
{
    lattice__text_format(name, capacity, "%s", type && type->text ? type->text : "");
    for (size_t i = 0; type && i < type->count; i++) {
        size_t size = strlen(name);
        if (type->items[i].text)
            lattice__text_format(name + size, capacity - size, "%s%s", size ? ": " : "",
                                 type->items[i].text);
    }
}

static lattice_status open_cause(struct reader *reader, struct logged_node *node,
                                 const char *fault_class, uint64_t time_ms, lattice_error *error)
{
    struct open_cause open = { node->causes, reader->trace->cause_count };
    node->causes = lattice__arena_memdup(&reader->arena, &open, sizeof(open));
    if (!node->causes)
        return lattice__fail_nomem(error);
    struct lattice__fault cause = { node->name, time_ms, 0, fault_class };
    return lattice__trace_add_cause(reader->trace, cause, error);
}

/* Ends the latest of that class, or failing that the oldest. */
static void close_cause(lattice_trace *trace, struct logged_node *node, const char *fault_class,
                        uint64_t time_ms)
{
    for (struct open_cause **link = &node->causes; *link; link = &(*link)->next) {
        struct lattice__fault *cause = &trace->causes[(*link)->index];
        if ((*link)->next && (!cause->fault_class || strcmp(cause->fault_class, fault_class) != 0))
            continue;
        cause->down_ms = GREATER(time_ms - cause->after_ms, SECOND_MS);
        *link = (*link)->next;
        return;
    }
}

static lattice_status read_event(struct reader *reader, const struct lattice__value *event,
                                 uint64_t *time_ms, lattice_error *error)
{
    static const char *const types[] = { "fault_start", "fault_end", NULL };
    const struct lattice__value *time, *type;
    double days = 0;
    size_t is_end = 0;
    TRY(require(event, "event_time", &time, error));
    TRY(require(event, "event_type", &type, error));
    TRY(lattice__value_to_real(time, &days, error));
    TRY(lattice__value_to_choice(type, types, &is_end, error));
    double ms = round(days * DAY_MS / 1000) * 1000;
    if (!(ms >= (double)*time_ms && ms <= (double)LATEST_MS))
        return lattice__value_fail(time, error, "Give days from the first job, in rising order.",
                                   "this is out of order");
    *time_ms = (uint64_t)ms;

    struct logged_node *node =
        lattice__map_get_name(&reader->logged, lattice__value_get(event, "node_id")->text);
    if (is_end && node->open_faults == 0)
        return lattice__value_fail(type, error, "", "the node has no fault to end");
    char fault_class[NOTE_BYTES];
    name_class(lattice__value_get(event, "fault_type"), fault_class, sizeof(fault_class));
    if (is_end)
        close_cause(reader->trace, node, fault_class, *time_ms);
    else if (node->name)
        TRY(open_cause(reader, node, fault_class, *time_ms, error));

    if (!is_end && node->open_faults++ == 0)
        node->down_since_ms = *time_ms;
    if (!is_end || --node->open_faults > 0 || !node->name)
        return LATTICE_OK;
    struct lattice__fault outage = { node->name, node->down_since_ms,
                                     GREATER(*time_ms - node->down_since_ms, SECOND_MS) };
    return lattice__trace_add_outage(reader->trace, outage, error);
}

static lattice_status read_log(struct reader *reader, const struct lattice__value *events,
                               lattice_error *error)
{
    TRY(assign_nodes(reader, events, error));
    uint64_t time_ms = 0;
    for (size_t i = 0; i < events->count; i++)
        TRY(read_event(reader, &events->items[i], &time_ms, error));
    const struct logged_node *node;
    for (size_t cursor = 0; (node = lattice__map_next(&reader->logged, &cursor));) {
        struct lattice__fault outage = { node->name, node->down_since_ms };
        if (node->open_faults && node->name)
            TRY(lattice__trace_add_outage(reader->trace, outage, error));
    }
    return LATTICE_OK;
}

static lattice_status read_faults(struct reader *reader, const struct lattice__source *source,
                                  lattice_error *error)
{
    const struct lattice__value *faults;
    TRY(lattice__source_read_document(source, &reader->arena, &faults, error));
    if (faults->count == 1 && lattice__value_get(faults, "faults"))
        faults = faults->items;
    TRY(lattice__value_expect(faults, LATTICE__VALUE_LIST, error));
    if (faults->count && lattice__value_get(faults->items, "event_type"))
        return read_log(reader, faults, error);
    for (size_t i = 0; i < faults->count; i++)
        TRY(read_outage(reader->trace, &faults->items[i], error));
    return LATTICE_OK;
}

lattice_status lattice__faults_parse(lattice_trace *trace, const struct lattice__source *source,
                                     lattice_error *error)
{
    OWNED(clear_reader) struct reader reader = { .trace = trace };
    size_t count = trace->fault_count, cause_count = trace->cause_count;
    char note[NOTE_BYTES];
    memcpy(note, trace->notes[NOTE_FAULTS], sizeof(note));
    lattice_status status = read_faults(&reader, source, error);
    if (status != LATTICE_OK) {
        trace->fault_count = count;
        trace->cause_count = cause_count;
        memcpy(trace->notes[NOTE_FAULTS], note, sizeof(note));
    }
    return status;
}
