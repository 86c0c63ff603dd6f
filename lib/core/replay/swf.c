/* The Standard Workload Format of the Parallel Workloads Archive. */
#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/error.h"
#include "base/text.h"
#include "core/replay/reader.h"

/* Field 3, the wait under the log's own scheduler, has no name here since it must not be used. */
enum field {
    NUMBER = 0,
    SUBMIT = 1,
    RUN = 3,
    ALLOCATED_PROCESSORS = 4,
    REQUESTED_PROCESSORS = 7,
    TIME_LIMIT = 8,
    STATUS = 10,
    USER = 11,
    GROUP = 12,
    FIELD_COUNT = 18,
};

enum {
    UNKNOWN = -1,
    /* Such a row is one stretch of a job that was swapped out, and another row sums them up. */
    FIRST_PARTIAL_STATUS = 2,
    LAST_PARTIAL_STATUS = 4,
};

struct reader {
    struct lattice__rows *rows;
    uint64_t processors_per_node;
    uint64_t processors, nodes;      /* As the header gives them. */
    size_t width;                    /* Of the first row, since some tools add fields. */
    struct lattice__map submissions; /* The text of field 2, by that of field 1. */
};

static void clear_reader_at_exit(struct reader *reader)
{
    lattice__map_clear(&reader->submissions);
}

/* A remark may follow the number, as in "338 (batch partition)", and -1 means unknown. */
static lattice_status read_header_line(struct reader *reader, const char *line,
                                       lattice_error *error)
{
    line += strspn(line, "; \t");
    uint64_t *value = strncasecmp(line, "MaxProcs", 8) == 0   ? &reader->processors
                      : strncasecmp(line, "MaxNodes", 8) == 0 ? &reader->nodes
                                                              : NULL;
    const char *rest = value ? line + 8 + strspn(line + 8, ":= \t") : "";
    if (!isdigit((unsigned char)*rest))
        return LATTICE_OK;
    if (!lattice__text_scan_number(&rest, value) || isalpha((unsigned char)*rest) ||
        (*rest && isdigit((unsigned char)rest[1])))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Write it in digits alone, as in 1024.",
                             "%s:%zu: \"%.60s\" has no plain number", reader->rows->file_name,
                             reader->rows->line, line);
    return LATTICE_OK;
}

/* Gives a number in thousandths, or UNKNOWN for a negative one. */
static bool read_thousandths(const char *text, int64_t *thousandths)
{
    bool is_negative = *text == '-';
    uint64_t whole;
    text += is_negative;
    if (!lattice__text_scan_number(&text, &whole) || whole > INT64_MAX / 1000 - 1)
        return false;
    *thousandths = (int64_t)whole * 1000;
    if (*text == '.') {
        for (int64_t place = 100; isdigit((unsigned char)*++text); place /= 10)
            *thousandths += (*text - '0') * place;
    }
    if (is_negative)
        *thousandths = UNKNOWN;
    return !*text;
}

static size_t split(char *line, char *fields[FIELD_COUNT])
{
    size_t count = 0;
    for (; *line && *line != ';'; count++) {
        if (count < FIELD_COUNT)
            fields[count] = line;
        while (*line && *line != ' ' && *line != '\t')
            line++;
        while (*line == ' ' || *line == '\t')
            *line++ = '\0';
    }
    return count;
}

static lattice_status read_row(struct reader *reader, char *line, lattice_error *error)
{
    static const enum field numbers[] = {
        NUMBER, SUBMIT, RUN, ALLOCATED_PROCESSORS, REQUESTED_PROCESSORS, TIME_LIMIT, STATUS,
    };
    struct lattice__rows *rows = reader->rows;
    char *fields[FIELD_COUNT];
    int64_t values[FIELD_COUNT];
    size_t count = split(line, fields);
    if (count < FIELD_COUNT) {
        lattice__rows_reject(rows, "it has %zu of the 18 fields", count);
        return LATTICE_OK;
    }
    reader->width = reader->width ? reader->width : count;
    if (count > reader->width) {
        lattice__rows_reject(rows, "it has %zu fields, and the first row %zu", count,
                             reader->width);
        return LATTICE_OK;
    }
    for (size_t i = 0; i < ARRAY_LENGTH(numbers); i++) {
        enum field field = numbers[i];
        if (!read_thousandths(fields[field], &values[field])) {
            lattice__rows_reject(rows, "field %d is \"%.40s\"", field + 1, fields[field]);
            return LATTICE_OK;
        }
    }
    lattice_trace *trace = rows->trace;
    if (values[SUBMIT] == UNKNOWN) {
        trace->skipped[SKIP_NO_SUBMISSION]++;
        return LATTICE_OK;
    }
    if (values[STATUS] / 1000 >= FIRST_PARTIAL_STATUS &&
        values[STATUS] / 1000 <= LAST_PARTIAL_STATUS) {
        trace->skipped[SKIP_STEP]++;
        return LATTICE_OK;
    }
    /* Logs that were joined may overlap, or may each count their jobs from 1. */
    const char *earlier = lattice__map_get_name(&reader->submissions, fields[NUMBER]);
    if (values[NUMBER] > 0 && earlier && strcmp(earlier, fields[SUBMIT]) == 0) {
        trace->skipped[SKIP_DUPLICATE]++;
        return LATTICE_OK;
    }
    if (!lattice__map_put_name(&reader->submissions, fields[NUMBER], fields[SUBMIT]))
        return lattice__fail_nomem(error);

    enum field size =
        values[REQUESTED_PROCESSORS] > 0 ? REQUESTED_PROCESSORS : ALLOCATED_PROCESSORS;
    uint64_t processors = LESSER((uint64_t)(values[size] / 1000), UINT32_MAX);
    uint64_t nodes = processors ? (processors - 1) / reader->processors_per_node + 1 : 0;
    lattice_trace_job job = {
        .size = sizeof(job),
        .id = fields[NUMBER],
        .tenant = *fields[GROUP] == '-' ? NULL : fields[GROUP],
        .user = *fields[USER] == '-' ? NULL : fields[USER],
        .submit_time_ms = (uint64_t)values[SUBMIT],
        .run_ms = (uint64_t)GREATER(values[RUN], 0),
        .time_limit_ms = (uint64_t)GREATER(values[TIME_LIMIT], 0),
        .cpus = nodes ? (uint32_t)((processors - 1) / nodes + 1) : 0,
        .nodes = (uint32_t)nodes,
    };
    size_t place = trace->count;
    TRY(lattice__rows_add_job(rows, &job, error));
    if (trace->count > place)
        trace->entries[place].rank = (uint64_t)GREATER(values[NUMBER], 0);
    return LATTICE_OK;
}

lattice_status lattice__swf_read(struct lattice__rows *rows, uint64_t processors_per_node,
                                 lattice_error *error)
{
    OWNED(clear_reader) struct reader reader = { rows, processors_per_node };
    rows->trace->format = "swf";
    for (char *line; (line = lattice__rows_next(rows));) {
        if (*line == ';')
            TRY(read_header_line(&reader, line, error));
        else if (*line != '#')
            TRY(read_row(&reader, line, error));
    }

    uint64_t nodes =
        reader.processors ? (reader.processors - 1) / processors_per_node + 1 : reader.nodes;
    if (nodes == 0)
        return LATTICE_OK;
    lattice_status status = lattice_trace_set_node_count(rows->trace, nodes, error);
    if (status == LATTICE_ERR_INVALID)
        lattice__error_locate(error, "the header of %s", rows->file_name);
    return status;
}
