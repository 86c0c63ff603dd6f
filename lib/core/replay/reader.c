/* What the readers share, and the choice of one for a trace. */
#include "core/replay/reader.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include <lattice/hostlist.h>

#include "base/error.h"
#include "base/options.h"
#include "base/text.h"

enum format {
    FORMAT_UNKNOWN,
    FORMAT_SWF,
    FORMAT_SACCT,
    FORMAT_EVENT_LOG,
};

enum {
    MOST_TITLE_LINES = 20,
    SHORTEST_SWF_ROW = 35,
};

lattice_status lattice__source_read_document(const struct lattice__source *source,
                                             struct lattice__arena *arena,
                                             const struct lattice__value **root,
                                             lattice_error *error)
{
    TRY(lattice__document_read(arena, source->text.data, source->text.size, source->name, root,
                               error));
    if ((*root)->kind == LATTICE__VALUE_NULL)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "%s is empty", source->name);
    return LATTICE_OK;
}

lattice_status lattice__value_to_node_names(const struct lattice__value *value, char ***names,
                                            lattice_error *error)
{
    const struct lattice__value *items = NULL;
    size_t count = 0;
    TRY(lattice__value_to_texts(value, &items, &count, error));
    OWNED(lattice__buffer_clear) struct lattice__buffer list = { 0 };
    lattice__buffer_append_text(&list, "");
    for (size_t i = 0; i < count; i++)
        lattice__buffer_format(&list, "%s%s", i ? "," : "", items[i].text);
    if (list.failed)
        return lattice__fail_nomem(error);
    return lattice__value_locate(value, lattice_hostlist_expand(list.data, names, &count, error),
                                 error);
}

char *lattice__rows_next(struct lattice__rows *rows)
{
    while (rows->next < rows->end) {
        char *start = rows->next, *stop = start;
        while (stop < rows->end && *stop != '\n' && *stop != '\r')
            stop++;
        rows->next = stop + (stop < rows->end) + (stop[0] == '\r' && stop[1] == '\n');
        rows->line++;
        while (stop > start && (stop[-1] == ' ' || stop[-1] == '\t' || stop[-1] == '\x1a'))
            stop--;
        *stop = '\0';
        start += strspn(start, " \t");
        if (start + strlen(start) < stop)
            lattice__rows_reject(rows, "it has a NUL byte");
        else if (start < stop)
            return start;
    }
    return NULL;
}

void lattice__rows_reject(struct lattice__rows *rows, const char *format, ...)
{
    if (rows->trace->skipped[SKIP_MALFORMED]++ > 0)
        return;
    char cause[200];
    va_list arguments;
    va_start(arguments, format);
    lattice__text_vformat(cause, sizeof(cause), format, arguments);
    va_end(arguments);
    lattice__trace_note(rows->trace, NOTE_MALFORMED, "The first malformed row is on line %zu: %s.",
                        rows->line, cause);
}

lattice_status lattice__rows_add_job(struct lattice__rows *rows, const lattice_trace_job *job,
                                     lattice_error *error)
{
    if (job->run_ms == 0 || job->nodes == 0) {
        rows->trace->skipped[job->run_ms == 0 ? SKIP_NO_RUN_TIME : SKIP_NO_SIZE]++;
        return LATTICE_OK;
    }
    lattice_error cause;
    lattice_status status = lattice_trace_add_job(rows->trace, job, &cause);
    if (status == LATTICE_ERR_NOMEM)
        return lattice__fail_nomem(error);
    if (status != LATTICE_OK)
        lattice__rows_reject(rows, "%s", cause.message);
    return LATTICE_OK;
}

/* The first line that looks like one of the formats decides, so a title may come before it. */
static enum format find_format(const char *text)
{
    for (int lines = 0; lines < MOST_TITLE_LINES; lines++) {
        text += strspn(text, " \t\r\n");
        size_t size = strcspn(text, "\r\n");
        if (*text == '{')
            return FORMAT_EVENT_LOG;
        if (*text == ';' || (isdigit((unsigned char)*text) &&
                             strspn(text, "0123456789.- \t") == size && size >= SHORTEST_SWF_ROW))
            return FORMAT_SWF;
        if (*text != '#' && memchr(text, '|', size))
            return FORMAT_SACCT;
        lines -= *text == '#';
        text += size;
    }
    return FORMAT_UNKNOWN;
}

static lattice_status fail_for_lack_of_jobs(const lattice_trace *trace, const char *file_name,
                                            lattice_error *error)
{
    enum lattice__skip commonest = SKIP_MALFORMED;
    for (enum lattice__skip cause = 0; cause < SKIP_COUNT; cause++) {
        if (trace->skipped[cause] > trace->skipped[commonest])
            commonest = cause;
    }
    lattice_replay_skip skip = lattice__skip_describe(commonest, trace->skipped[commonest]);
    if (skip.rows == 0)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Export a longer period.",
                             "%s has no jobs", file_name);
    return lattice__fail(error, LATTICE_ERR_INVALID, trace->notes[NOTE_MALFORMED],
                         "%s has no job that can be replayed (%s: %" PRIu64 ")", file_name,
                         skip.description, skip.rows);
}

static lattice_status size_by_largest_job(lattice_trace *trace, lattice_error *error)
{
    uint32_t largest = 1;
    for (size_t i = 0; i < trace->count; i++) {
        if (trace->entries[i].job.nodes <= MOST_NODES)
            largest = GREATER(largest, trace->entries[i].job.nodes);
    }
    TRY(lattice_trace_set_node_count(trace, largest, error));
    lattice__trace_note(trace, NOTE_NODES,
                        "The trace does not give the cluster's size, so that of its largest job "
                        "is used. Set the nodes for a true picture.");
    return LATTICE_OK;
}

lattice_status lattice__trace_parse(struct lattice__source *source,
                                    const lattice_trace_options *given, lattice_trace **out,
                                    lattice_error *error)
{
    lattice_trace_options options;
    TRY(lattice__options_copy(&options, sizeof(options), given, error));
    const char *slash = strrchr(source->name, '/');
    OWNED(lattice_trace_free) lattice_trace *trace = NULL;
    TRY(lattice_trace_new(slash ? slash + 1 : source->name, &trace, error));

    char *text = source->text.data;
    struct lattice__rows rows = { trace, source->name, text, text + source->text.size };
    enum format format = find_format(text);
    if (format == FORMAT_UNKNOWN)
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Give a log in the Standard Workload Format, the output of `sacct "
                             "--parsable2`, or that of `lattice history --trace`.",
                             "%s is %s", source->name,
                             text[strspn(text, " \t\r\n")] ? "in no known format" : "empty");
    if (format != FORMAT_SWF && options.processors_per_node > 1)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Leave it out: this trace counts nodes.",
                             "processors per node are for SWF, which %s is not", source->name);
    if (format == FORMAT_SWF)
        TRY(lattice__swf_read(&rows, GREATER(options.processors_per_node, 1), error));
    else
        TRY((format == FORMAT_SACCT ? lattice__sacct_read : lattice__event_log_read)(&rows, error));

    if (trace->count == 0)
        return fail_for_lack_of_jobs(trace, source->name, error);
    if (trace->inventory.machine.count == 0)
        TRY(size_by_largest_job(trace, error));
    *out = MOVE(trace);
    return LATTICE_OK;
}
