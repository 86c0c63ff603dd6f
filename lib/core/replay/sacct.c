/* What `sacct --parsable2` prints, with any columns in any order. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include <lattice/hostlist.h>
#include <lattice/units.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "core/replay/reader.h"

enum column {
    ID,
    SUBMIT,
    START,
    END,
    ELAPSED,
    LIMIT,
    STATE,
    NODES,
    NODE_LIST,
    CPUS,
    RESOURCES,
    USER,
    ACCOUNT,
    PARTITION,
    JOB_NAME,
    COLUMN_COUNT,
};

/* The first of a column's titles that the header has is used. */
static const char *const titles[COLUMN_COUNT][3] = {
    [ID] = { "JobID", "JobIDRaw" },
    [SUBMIT] = { "Submit", "Eligible" },
    [START] = { "Start" },
    [END] = { "End" },
    [ELAPSED] = { "ElapsedRaw", "Elapsed" },
    [LIMIT] = { "Timelimit", "TimelimitRaw" },
    [STATE] = { "State" },
    [NODES] = { "NNodes", "AllocNodes", "ReqNodes" },
    [NODE_LIST] = { "NodeList" },
    [CPUS] = { "AllocCPUS", "NCPUS", "ReqCPUS" },
    [RESOURCES] = { "AllocTRES", "ReqTRES" },
    [USER] = { "User", "UID" },
    [ACCOUNT] = { "Account", "Group", "GID" },
    [PARTITION] = { "Partition" },
    [JOB_NAME] = { "JobName" },
};

enum {
    MOST_FIELDS = 256
};

#define ABSENT SIZE_MAX
#define FORMAT_HINT                                                      \
    "Run sacct with its header, and --format JobID,User,Account,Submit," \
    "Start,End,Timelimit,NNodes,NodeList."

/* The steps of one job, which stand in for it if it has no row itself. */
struct steps {
    lattice_trace_job job;
    uint64_t start_ms, end_ms;
    bool has_job_row;
    struct steps *next;
};

struct reader {
    struct lattice__rows *rows;
    size_t places[COLUMN_COUNT], width;
    const char *id_title;
    const char *cells[COLUMN_COUNT]; /* Of this row; empty if absent. */
    struct lattice__arena arena;
    struct lattice__map seen, steps_by_id;
    struct steps *first_steps, **last_steps;
    struct lattice__machine machine;
    size_t first_bad_list; /* Its line, or 0. */
};

static void clear_reader_at_exit(struct reader *reader)
{
    lattice__map_clear(&reader->seen);
    lattice__map_clear(&reader->steps_by_id);
    lattice__arena_clear(&reader->arena);
    lattice__machine_clear(&reader->machine);
}

static size_t split(char *line, char *fields[MOST_FIELDS])
{
    size_t count = 0;
    while (line && count < MOST_FIELDS) {
        char *field = strsep(&line, "|"), *end = strchr(field, '\0');
        while (end > field && isblank((unsigned char)end[-1]))
            *--end = '\0';
        fields[count++] = field + strspn(field, " \t");
    }
    return count;
}

static lattice_status read_header(struct reader *reader, lattice_error *error)
{
    char *line, *fields[MOST_FIELDS];
    while ((line = lattice__rows_next(reader->rows)) && (*line == '#' || !strchr(line, '|')))
        continue;
    reader->width = split(line, fields);
    size_t *places = reader->places;
    for (enum column column = 0; column < COLUMN_COUNT; column++) {
        places[column] = ABSENT;
        for (size_t rank = 0; rank < 3 && titles[column][rank] && places[column] == ABSENT;
             rank++) {
            for (size_t i = 0; i < reader->width; i++)
                places[column] = strcasecmp(fields[i], titles[column][rank]) ? places[column] : i;
        }
    }

    const char *missing = NULL;
    if (places[NODES] == ABSENT && places[NODE_LIST] == ABSENT && places[RESOURCES] == ABSENT)
        missing = "NNodes";
    if (places[ELAPSED] == ABSENT && (places[START] == ABSENT || places[END] == ABSENT))
        missing = "Elapsed, nor Start and End";
    if (places[SUBMIT] == ABSENT || places[ID] == ABSENT)
        missing = places[ID] == ABSENT ? "JobID" : "Submit";
    if (missing)
        return lattice__fail(error, LATTICE_ERR_INVALID, FORMAT_HINT,
                             "%s:%zu: the header has no column %s", reader->rows->file_name,
                             reader->rows->line, missing);
    reader->id_title = fields[places[ID]];
    return LATTICE_OK;
}

/* sacct does not escape a bar in a job's name, so any surplus fields are taken to be of that. */
static bool take_cells(struct reader *reader, char *line)
{
    char *fields[MOST_FIELDS];
    size_t count = split(line, fields), name_place = reader->places[JOB_NAME];
    if (count < reader->width || (count > reader->width && name_place == ABSENT)) {
        lattice__rows_reject(reader->rows, "it has %zu fields, and the header %zu", count,
                             reader->width);
        return false;
    }
    for (enum column column = 0; column < COLUMN_COUNT; column++) {
        size_t place = reader->places[column];
        reader->cells[column] =
            place == ABSENT ? ""
                            : fields[place > name_place ? place + count - reader->width : place];
    }
    return true;
}

/* Such as Unknown, None, UNLIMITED or Partition_Limit. */
static bool is_word(const char *cell)
{
    return !cell[strspn(cell, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_")];
}

static bool reject_cell(const struct reader *reader, enum column column)
{
    lattice__rows_reject(reader->rows, "%s is \"%.60s\"", titles[column][column == ELAPSED],
                         reader->cells[column]);
    return false;
}

/* A date, or the seconds that SLURM_TIME_FORMAT=%s gives. A word leaves 0. */
static bool read_time(const struct reader *reader, enum column column, uint64_t *ms)
{
    const char *cell = reader->cells[column];
    uint64_t seconds;
    if (lattice__text_to_number(cell, &seconds) && seconds < LATEST_MS / 1000)
        *ms = seconds * 1000;
    else if (!is_word(cell) && lattice_time_parse(cell, 0, ms, NULL) != LATTICE_OK)
        return reject_cell(reader, column);
    return true;
}

/* [D-]H:M:S, M:S, D-H or D-H:M, with any fraction of a second; or a number of `unit_ms`. */
static bool read_duration(const struct reader *reader, enum column column, uint64_t unit_ms,
                          uint64_t *ms)
{
    const char *cell = reader->cells[column], *colon = strchr(cell, ':');
    uint64_t number;
    if (is_word(cell))
        return true;
    if (lattice__text_to_number(cell, &number) && number < LATEST_MS / unit_ms) {
        *ms = number * unit_ms;
        return true;
    }
    bool has_days = strchr(cell, '-'), is_whole = colon && strchr(colon + 1, ':');
    const char *padding = colon ? ":0" : ":0:0";
    char clock[64];
    snprintf(clock, sizeof(clock), "%s%.*s%s",
             is_whole || has_days ? "" : "0:", (int)LESSER(strcspn(cell, "."), 48), cell,
             is_whole || !has_days ? "" : padding);
    return lattice_duration_parse(clock, ms, NULL) == LATTICE_OK || reject_cell(reader, column);
}

/* Without --noconvert, 1,536 is printed as 1.50K. */
static bool read_count(const struct reader *reader, enum column column, uint64_t *count)
{
    return is_word(reader->cells[column]) ||
           lattice_size_parse(reader->cells[column], count, NULL) == LATTICE_OK ||
           reject_cell(reader, column);
}

/* From "cpu=8,mem=24000M,node=1"; 0 if it is not there. */
static uint64_t amount_of(const char *resources, const char *key)
{
    while (*resources) {
        size_t size = strcspn(resources, ",");
        if (lattice__text_starts_with(resources, key)) {
            char text[32];
            uint64_t amount;
            snprintf(text, sizeof(text), "%.*s", (int)(size - strlen(key)),
                     resources + strlen(key));
            return lattice_size_parse(text, &amount, NULL) == LATTICE_OK ? amount : 0;
        }
        resources += size + (resources[size] == ',');
    }
    return 0;
}

static uint32_t for_each_node(uint64_t total, uint64_t nodes)
{
    return (uint32_t)LESSER((total + nodes - 1) / nodes, UINT32_MAX);
}

static bool read_size(const struct reader *reader, lattice_trace_job *job)
{
    const char *resources = reader->cells[RESOURCES];
    uint64_t nodes = 0, cpus = amount_of(resources, "cpu=");
    size_t listed = 0;
    if (!read_count(reader, NODES, &nodes) || !read_count(reader, CPUS, &cpus))
        return false;
    /* The list is exact where the count is rounded. */
    lattice_hostlist_count(reader->cells[NODE_LIST], &listed, NULL);
    if (listed && (nodes == 0 || !isdigit((unsigned char)strchr(reader->cells[NODES], '\0')[-1])))
        nodes = listed;
    if (nodes == 0)
        nodes = amount_of(resources, "node=");
    if (nodes == 0)
        return true;
    job->nodes = (uint32_t)LESSER(nodes, UINT32_MAX);
    job->cpus = for_each_node(cpus, nodes);
    job->gpus = for_each_node(amount_of(resources, "gres/gpu="), nodes);
    job->memory_bytes = amount_of(resources, "mem=") / nodes;
    return true;
}

/* SKIP_COUNT if the row is of something that ran and ended. */
static enum lattice__skip judge_state(const struct reader *reader, uint64_t start_ms,
                                      uint64_t end_ms)
{
    const char *state = reader->cells[STATE];
    if ((reader->places[START] != ABSENT && start_ms == 0) || strcmp(state, "PENDING") == 0 ||
        strcmp(reader->cells[NODE_LIST], "None assigned") == 0)
        return SKIP_NEVER_STARTED;
    if ((reader->places[END] != ABSENT && end_ms == 0) || strcmp(state, "RUNNING") == 0 ||
        strcmp(state, "SUSPENDED") == 0)
        return SKIP_UNFINISHED;
    return SKIP_COUNT;
}

static lattice_status learn_nodes(struct reader *reader, lattice_error *error)
{
    OWNED(lattice_free) char **names = NULL;
    size_t count = 0;
    const char *list = reader->cells[NODE_LIST];
    lattice_status status = lattice_hostlist_expand(list, &names, &count, NULL);
    if (status == LATTICE_ERR_NOMEM)
        return lattice__fail_nomem(error);
    if (status != LATTICE_OK && *list && !reader->first_bad_list)
        reader->first_bad_list = reader->rows->line;
    for (size_t i = 0; i < count; i++) {
        lattice_scheduler_node node = { .size = sizeof(node), .name = names[i] };
        if (lattice__machine_find(&reader->machine, node.name) == SIZE_MAX)
            TRY(lattice__machine_add(reader->rows->trace, &reader->machine, &node, error));
    }
    return LATTICE_OK;
}

static struct steps *steps_of(struct reader *reader, const char *id)
{
    char job_id[128];
    snprintf(job_id, sizeof(job_id), "%.*s", (int)strcspn(id, "."), id);
    struct steps *steps = lattice__map_get_name(&reader->steps_by_id, job_id);
    if (steps)
        return steps;
    steps = lattice__arena_calloc(&reader->arena, 1, sizeof(*steps));
    if (!steps || !(steps->job.id = lattice__arena_strdup(&reader->arena, job_id)) ||
        !lattice__map_put_name(&reader->steps_by_id, steps->job.id, steps))
        return NULL;
    *reader->last_steps = steps;
    reader->last_steps = &steps->next;
    return steps;
}

static void add_step(struct steps *steps, const lattice_trace_job *step, uint64_t start_ms)
{
    bool is_first = steps->job.size == 0;
    uint64_t submit_ms = is_first ? UINT64_MAX : steps->job.submit_time_ms;
    if (is_first || step->nodes > steps->job.nodes) {
        const char *id = steps->job.id;
        steps->job = *step;
        steps->job.id = id;
    }
    steps->job.submit_time_ms = LESSER(submit_ms, step->submit_time_ms);
    steps->start_ms = is_first ? start_ms : LESSER(steps->start_ms, start_ms);
    steps->end_ms = GREATER(steps->end_ms, start_ms + step->run_ms);
    steps->job.run_ms = steps->end_ms - steps->start_ms;
}

static lattice_status read_row(struct reader *reader, lattice_error *error)
{
    const char *const *cells = reader->cells;
    uint64_t *skipped = reader->rows->trace->skipped, start_ms = 0, end_ms = 0;
    /* A job that was requeued has a row for each start. */
    char *key =
        lattice__arena_format(&reader->arena, "%s|%s|%s", cells[ID], cells[SUBMIT], cells[START]);
    struct steps *steps = steps_of(reader, cells[ID]);
    if (!key || !steps || !lattice__map_reserve(&reader->seen, 1))
        return lattice__fail_nomem(error);
    if (lattice__map_get_name(&reader->seen, key)) {
        skipped[SKIP_DUPLICATE]++;
        return LATTICE_OK;
    }
    bool is_step = strchr(cells[ID], '.');
    steps->has_job_row |= !is_step;

    lattice_trace_job job = { .size = sizeof(job),
                              .id = cells[ID],
                              .tenant = cells[ACCOUNT],
                              .user = cells[USER],
                              .vcluster = cells[PARTITION] };
    if (!read_time(reader, START, &start_ms) || !read_time(reader, END, &end_ms))
        return LATTICE_OK;
    enum lattice__skip skip = judge_state(reader, start_ms, end_ms);
    if (skip != SKIP_COUNT) {
        skipped[is_step ? SKIP_STEP : skip]++;
        return LATTICE_OK;
    }
    lattice__map_put_name(&reader->seen, key, key);
    if (end_ms && end_ms < start_ms && is_word(cells[ELAPSED])) {
        lattice__rows_reject(reader->rows, "End is before Start, as when the clocks go back; "
                                           "run sacct with TZ=UTC");
        return LATTICE_OK;
    }
    job.run_ms = start_ms && end_ms > start_ms ? end_ms - start_ms : 0;
    if ((is_word(cells[SUBMIT]) && !reject_cell(reader, SUBMIT)) ||
        !read_time(reader, SUBMIT, &job.submit_time_ms) ||
        !read_duration(reader, ELAPSED, SECOND_MS, &job.run_ms) ||
        !read_duration(reader, LIMIT, MINUTE_MS, &job.time_limit_ms) || !read_size(reader, &job))
        return LATTICE_OK;

    TRY(learn_nodes(reader, error));
    if (!is_step)
        return lattice__rows_add_job(reader->rows, &job, error);
    add_step(steps, &job, start_ms ? start_ms : job.submit_time_ms);
    skipped[SKIP_STEP]++;
    return LATTICE_OK;
}

static lattice_status add_jobs_of_steps(struct reader *reader, lattice_error *error)
{
    lattice_trace *trace = reader->rows->trace;
    size_t before = trace->count;
    for (const struct steps *steps = reader->first_steps; steps; steps = steps->next) {
        if (steps->has_job_row || steps->job.size == 0)
            continue;
        trace->skipped[SKIP_STEP]--;
        TRY(lattice__rows_add_job(reader->rows, &steps->job, error));
    }
    if (trace->count > before)
        lattice__trace_note(trace, NOTE_FORMAT,
                            "Jobs that have no row, and were made of their steps: %zu.",
                            trace->count - before);
    return LATTICE_OK;
}

lattice_status lattice__sacct_read(struct lattice__rows *rows, lattice_error *error)
{
    lattice_trace *trace = rows->trace;
    trace->format = "sacct";
    trace->has_partitions = true;
    OWNED(clear_reader) struct reader reader = { .rows = rows, .machine.is_plain = true };
    reader.last_steps = &reader.first_steps;
    TRY(read_header(&reader, error));
    for (char *line; (line = lattice__rows_next(rows));) {
        /* Files that were joined repeat the header. */
        if (*line != '#' && line[strspn(line, "|")] && take_cells(&reader, line) &&
            strcmp(reader.cells[ID], reader.id_title) != 0)
            TRY(read_row(&reader, error));
    }
    TRY(add_jobs_of_steps(&reader, error));

    lattice__machine_swap(&reader.machine, &trace->inventory.machine);
    if (trace->inventory.machine.count && reader.first_bad_list)
        lattice__trace_note(
            trace, NOTE_NODES,
            "The cluster may lack nodes, since NodeList cannot be read on line %zu. "
            "Set the nodes for a true picture.",
            reader.first_bad_list);
    else if (trace->inventory.machine.count)
        lattice__trace_note(trace, NOTE_NODES,
                            "The cluster is taken to be the nodes that the jobs ran on, and each "
                            "job takes whole nodes.");
    return LATTICE_OK;
}
