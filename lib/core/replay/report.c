/* What the reports have in common, and the table of jobs. */
#include "core/replay/report.h"

#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"

bool lattice__runs_have(const struct lattice__runs *runs, lattice_measure measure)
{
    for (size_t i = 0; i < runs->count; i++) {
        if (!isnan(runs->all[i]->measures[measure]))
            return true;
    }
    return false;
}

const lattice_replay *lattice__runs_find_stranger(const struct lattice__runs *runs)
{
    for (size_t i = 0; i < runs->count; i++) {
        const lattice_replay *run = runs->all[i];
        if (strcmp(run->trace_name, runs->subject->trace_name) != 0 ||
            run->measures[LATTICE_MEASURE_JOBS] != runs->subject->measures[LATTICE_MEASURE_JOBS])
            return run;
    }
    return NULL;
}

int lattice__runs_judge(const struct lattice__runs *runs, lattice_measure measure)
{
    double gain = (runs->subject->measures[measure] - runs->baseline->measures[measure]) *
                  lattice__measure_get(measure)->sense;
    return (gain > 0) - (gain < 0);
}

bool lattice__replay_has_classes(const lattice_replay *replay)
{
    return replay->job_count > 0 &&
           replay->classes[replay->jobs->priority_class].jobs < replay->job_count;
}

void lattice__write_threshold(struct lattice__buffer *out, const lattice_replay *replay)
{
    const lattice_replay_threshold *threshold = replay->threshold;
    const struct lattice__measure *measure = lattice__measure_get(threshold->measure);
    const char *relation = measure->sense > 0 ? "above " : "below ";
    lattice__buffer_format(
        out, "%s is %s, and must be %s%s%s", measure->label,
        lattice__figure(replay->measures[threshold->measure], measure->unit).text,
        threshold->bound == 0 ? "" : relation,
        lattice__figure(threshold->bound, measure->unit).text,
        replay->skip_count ? " with no job skipped" : "");
}

/* A spreadsheet would run a cell that starts like a formula, were it not for the apostrophe. */
static void write_cell(struct lattice__buffer *out, const char *text)
{
    char cell[256];
    lattice__text_format(cell, sizeof(cell), "%s", text);
    bool is_formula = strspn(cell + strspn(cell, " "), "=+-@") > 0;
    if (!is_formula && !strpbrk(cell, ",;\"")) {
        lattice__buffer_append_text(out, cell);
        return;
    }
    lattice__buffer_append_text(out, is_formula ? "\"'" : "\"");
    for (const char *next = cell; *next; next++)
        lattice__buffer_append(out, *next == '"' ? "\"\"" : next, *next == '"' ? 2 : 1);
    lattice__buffer_append_text(out, "\"");
}

/* By hand, since printf would take longer over a large trace than replaying it. */
static void write_number(struct lattice__buffer *out, uint64_t thousandths)
{
    char text[32], *end = text + sizeof(text), *first = end;
    for (int digits = 0; digits < 4 || thousandths; digits++, thousandths /= 10) {
        if (digits == 3)
            *--first = '.';
        *--first = (char)('0' + thousandths % 10);
    }
    *--first = ',';
    while (end[-1] == '0')
        end--;
    lattice__buffer_append(out, first, (size_t)(end - first) - (end[-1] == '.'));
}

static void write_jobs(struct lattice__buffer *out, const lattice_replay *replay)
{
    lattice__buffer_append_text(out, "id,submit,start,end,nodes\n");
    for (size_t i = 0; i < replay->job_count; i++) {
        const lattice_replay_job *job = &replay->jobs[i];
        write_cell(out, job->id);
        write_number(out, job->submit_time_ms);
        write_number(out, job->start_time_ms);
        write_number(out, job->end_time_ms);
        write_number(out, job->nodes * UINT64_C(1000));
        lattice__buffer_append_text(out, "\n");
    }
}

lattice_status lattice_replay_dup_report(const lattice_replay *replay,
                                         const lattice_replay *const *baselines,
                                         lattice_replay_report report, char **text,
                                         lattice_error *error)
{
    struct lattice__runs runs = { .subject = replay };
    for (; baselines && *baselines; baselines++) {
        if (runs.count == MOST_RUNS - 1)
            return lattice__fail(error, LATTICE_ERR_INVALID, "Compare fewer at a time.",
                                 "a report holds at most %d runs", MOST_RUNS);
        runs.all[runs.count++] = runs.baseline = *baselines;
    }
    runs.all[runs.count++] = replay;

    OWNED(lattice__buffer_clear) struct lattice__buffer out = { 0 };
    if (report == LATTICE_REPORT_TEXT)
        lattice__write_text(&out, &runs);
    else if (report == LATTICE_REPORT_SUMMARY)
        lattice__write_summary(&out, &runs);
    else if (report == LATTICE_REPORT_JOBS)
        write_jobs(&out, replay);
    else if (report == LATTICE_REPORT_PAGE)
        lattice__write_page(&out, &runs);
    else if (report == LATTICE_REPORT_TABLES)
        lattice__write_tables(&out, &runs);
    else if (report == LATTICE_REPORT_WEIGHTS && replay->tuning)
        lattice__write_weights(&out, replay->tuning);
    else
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "the replay has no such report");
    char *taken = lattice__buffer_take(&out);
    if (!taken)
        return lattice__fail_nomem(error);
    *text = taken;
    return LATTICE_OK;
}
