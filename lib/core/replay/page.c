/* report.html, which has no script and loads nothing. */
#include <math.h>
#include <string.h>

#include "core/replay/chart.h"
#include "core/replay/report.h"

enum {
    MOST_TENANTS = 12,
    SHARE_BAR_WIDTH = 320,
};

static const char head[] =
    "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" "
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n<style>\n"
    ":root{color-scheme:light dark;--page:#f4f5f7;--card:#fff;--ink:#1b2230;--soft:#616b7d;"
    "--rule:#e2e5eb;--good:#12794a;--bad:#be3526;--main:#2458d6}\n"
    "@media(prefers-color-scheme:dark){:root{--page:#11141a;--card:#1a1f28;--ink:#e6e9ef;"
    "--soft:#98a2b4;--rule:#2d3441;--good:#52cc8f;--bad:#ff8576;--main:#6f9cff}}\n"
    ".s0{--c:var(--main)}.s1{--c:#e8930c}.s2{--c:#929bab}.s3{--c:#15a08a}.s4{--c:#c458b8}"
    ".s5{--c:#d4503c}.s6{--c:#86a322}.s7{--c:#8c6a4a}\n"
    "*{box-sizing:border-box;margin:0}\n"
    "body{background:var(--page);color:var(--ink);font:15px/1.45 system-ui,sans-serif;"
    "max-width:1140px;margin:auto;padding:32px 20px 48px;overflow-wrap:break-word}\n"
    "h1{font-size:28px;letter-spacing:-.02em}h1 span{font-weight:400;color:var(--soft)}"
    "h2{font-size:16px}\n"
    "header p,figcaption p,section>p,footer,dt,small{color:var(--soft)}"
    "figcaption p,section>p,footer,dt,small{font-size:13px}\n"
    "main,dl{display:grid;gap:14px;margin:18px 0}main{grid-template-columns:1fr 1fr}"
    "dl{grid-template-columns:repeat(auto-fit,minmax(190px,1fr))}\n"
    "figure,section,dl div,aside{background:var(--card);border:1px solid var(--rule);"
    "border-radius:10px;padding:14px 18px;min-width:0;overflow-x:auto}\n"
    ".wide,section{grid-column:1/-1}@media(max-width:760px){figure{grid-column:1/-1}"
    ".wide>svg{min-width:720px}}\n"
    "dd{font-size:28px;font-weight:650;letter-spacing:-.02em}"
    "dd small{display:block;font-weight:400;letter-spacing:0}\n"
    "aside{margin-top:18px;border-left:4px solid currentColor}aside p{color:var(--ink)}\n"
    "code{display:block;margin-top:8px;font-size:13px;color:var(--ink)}\n"
    ".better{color:var(--good)}.worse{color:var(--bad)}\n"
    "nav{display:flex;flex-wrap:wrap;gap:4px 20px}"
    "i{display:inline-block;width:11px;height:11px;border-radius:3px;margin-right:6px;"
    "background:var(--c)}\n"
    "figure svg{display:block;width:100%;margin-top:8px}text{fill:var(--soft);font-size:11.5px}"
    ".x{text-anchor:middle}.y{text-anchor:end}\n"
    ".grid{stroke:var(--rule)}.line{fill:none;stroke:var(--c);stroke-width:1.2;"
    "stroke-linejoin:round}.line.s0{stroke-width:1.7}.area{fill:var(--c);opacity:.1}"
    "rect{fill:var(--c)}.due{stroke:var(--ink);stroke-width:2}\n"
    "table{width:100%;border-collapse:collapse;margin-top:8px;font-size:14px;"
    "font-variant-numeric:tabular-nums}\n"
    "th,td{text-align:right;padding:5px 0 5px 14px;border-bottom:1px solid var(--rule);"
    "white-space:nowrap}tr>:first-child,.words{text-align:left}tr>:first-child{padding-left:0}\n"
    "th{font-weight:600}th[colspan]{padding-top:16px;font-size:12px;color:var(--soft);"
    "text-transform:uppercase;letter-spacing:.05em}td svg{display:block}ul{margin-top:8px;"
    "padding-left:18px}\n</style>\n";

/* The other page may typeset what it takes for TeX, and has styles of its own. */
static const char tables_head[] =
    "<div class=\"lattice-replay tex2jax_ignore mathjax_ignore\"><style>\n"
    ".lattice-replay .better{color:#1a9160}.lattice-replay .worse{color:#d4503c}\n"
    ".lattice-replay aside{margin:8px 0;padding-left:10px;border-left:4px solid currentColor}\n"
    ".lattice-replay.lattice-replay h2{font-size:1.1em;margin:12px 0 4px}\n"
    ".lattice-replay.lattice-replay table{margin-left:0}\n"
    ".lattice-replay.lattice-replay :is(th,td){padding:2px 10px;text-align:right}\n"
    ".lattice-replay.lattice-replay tr>:first-child{text-align:left}\n</style>\n";

static const char *const verdicts[] = { "worse", "same", "better" };

static void write_between(struct lattice__buffer *out, const char *before, const char *text,
                          const char *after)
{
    lattice__buffer_append_text(out, before);
    lattice__write_markup_text(out, text);
    lattice__buffer_append_text(out, after);
}

static void write_figure(struct lattice__buffer *out, double value, enum lattice__unit unit)
{
    lattice__buffer_format(out, "<td>%s</td>", lattice__figure(value, unit).text);
}

static void write_change(struct lattice__buffer *out, const struct lattice__runs *runs,
                         lattice_measure measure)
{
    struct lattice__figure change =
        lattice__figure_change(runs->subject->measures[measure], runs->baseline->measures[measure]);
    if (*change.text)
        lattice__buffer_format(out, "<b class=\"%s\">%s</b> ",
                               verdicts[1 + lattice__runs_judge(runs, measure)], change.text);
}

static void write_header(struct lattice__buffer *out, const struct lattice__runs *runs)
{
    const lattice_replay *replay = runs->subject;
    write_between(out, "<title>", replay->name, " on ");
    write_between(out, "", replay->trace_name, "</title></head>\n<body><header>");
    write_between(out, "<h1>", replay->name, " <span>on ");
    write_between(out, "", replay->trace_name, "</span></h1>");
    lattice__buffer_format(
        out, "<p>Jobs: %s. Nodes: %s. Simulated time: %s.</p></header>\n",
        lattice__figure(replay->measures[LATTICE_MEASURE_JOBS], UNIT_COUNT).text,
        lattice__figure(replay->measures[LATTICE_MEASURE_NODES], UNIT_COUNT).text,
        lattice__figure(replay->measures[LATTICE_MEASURE_MAKESPAN], UNIT_SECONDS).text);
}

static void write_verdicts(struct lattice__buffer *out, const struct lattice__runs *runs)
{
    const lattice_replay *replay = runs->subject, *stranger = lattice__runs_find_stranger(runs);
    if (stranger)
        write_between(out, "<aside class=\"worse\"><p>", stranger->name,
                      " replayed other jobs, so its measures are not alike.</p></aside>\n");
    if (replay->threshold) {
        bool is_met = replay->threshold->is_met;
        lattice__buffer_format(out, "<aside class=\"%s\"><p><b>The threshold is %s.</b> ",
                               is_met ? "better" : "worse", is_met ? "met" : "missed");
        lattice__write_threshold(out, replay);
        lattice__buffer_append_text(out, ".</p></aside>\n");
    }
    if (replay->tuning) {
        lattice__buffer_format(out, "<aside class=\"%s\">",
                               replay->tuning->helps ? "better" : "worse");
        write_between(out, "<p>", replay->tuning->verdict, " What follows is of the rest.</p>");
        write_between(out, "<code>", replay->tuning->command, "</code></aside>\n");
    }
}

static void write_headlines(struct lattice__buffer *out, const struct lattice__runs *runs)
{
    static const lattice_measure headlines[] = {
        LATTICE_MEASURE_SLOWDOWN, LATTICE_MEASURE_MEAN_WAIT,   LATTICE_MEASURE_P95_WAIT,
        LATTICE_MEASURE_MAX_WAIT, LATTICE_MEASURE_UTILIZATION,
    };
    lattice__buffer_append_text(out, "<dl>");
    for (size_t i = 0; i < ARRAY_LENGTH(headlines); i++) {
        const struct lattice__measure *measure = lattice__measure_get(headlines[i]);
        lattice__buffer_format(
            out, "<div><dt>%s</dt><dd>%s", measure->label,
            lattice__figure(runs->subject->measures[headlines[i]], measure->unit).text);
        if (runs->baseline) {
            lattice__buffer_append_text(out, "<small>");
            write_change(out, runs, headlines[i]);
            write_between(out, "", runs->baseline->name, ": ");
            write_between(
                out, "",
                lattice__figure(runs->baseline->measures[headlines[i]], measure->unit).text,
                "</small>");
        }
        lattice__buffer_append_text(out, "</dd></div>\n");
    }
    lattice__buffer_append_text(out, "</dl>\n<nav>");
    for (size_t i = 0; runs->baseline && i < runs->count; i++) {
        if (runs->all[i]->job_count == 0)
            continue;
        lattice__buffer_format(out, "<span><i class=\"s%zu\"></i>", runs->count - 1 - i);
        write_between(out, "", runs->all[i]->name, "</span>");
    }
    lattice__buffer_append_text(out, "</nav>\n");
}

static void write_share_bar(struct lattice__buffer *out, const lattice_replay_tenant *tenant,
                            double most)
{
    lattice__buffer_format(out, "<td><svg width=\"%d\" height=\"16\" aria-hidden=\"true\">",
                           SHARE_BAR_WIDTH + 2);
    if (most > 0)
        lattice__buffer_format(
            out,
            "<rect class=\"s0\" y=\"3\" width=\"%s\" height=\"10\" rx=\"2\"/>"
            "<path class=\"due\" d=\"M%s 0v16\"/>",
            lattice__decimal(SHARE_BAR_WIDTH * tenant->used_share / most, 1).text,
            lattice__decimal(SHARE_BAR_WIDTH * tenant->due_share / most, 1).text);
    lattice__buffer_append_text(out, "</svg></td>");
}

static void write_tenants(struct lattice__buffer *out, const lattice_replay *replay)
{
    size_t count = LESSER(replay->tenant_count, MOST_TENANTS);
    if (count < 2)
        return;
    double most = 0;
    for (size_t i = 0; i < count; i++)
        most = fmax(most, fmax(replay->tenants[i].used_share, replay->tenants[i].due_share));
    lattice__buffer_append_text(
        out, "<section><h2>Tenants' shares</h2><p>While tenants competed: the bar is "
             "what each used, and the mark its fair part, given what each asked for.");
    if (count < replay->tenant_count)
        lattice__buffer_format(out, " These are the largest %zu of %zu.", count,
                               replay->tenant_count);
    lattice__buffer_append_text(
        out, "</p><table><tr><th>Tenant</th><th></th><th>Used</th><th>Due</th>"
             "<th>Target</th><th>Jobs</th><th>Node-hours</th><th>Mean wait</th></tr>\n");
    for (const lattice_replay_tenant *tenant = replay->tenants; tenant < replay->tenants + count;
         tenant++) {
        write_between(out, "<tr><td>", *tenant->name ? tenant->name : "(none)", "</td>");
        write_share_bar(out, tenant, most);
        write_figure(out, tenant->used_share, UNIT_PART);
        write_figure(out, tenant->due_share, UNIT_PART);
        write_figure(out, tenant->target_share, UNIT_PART);
        write_figure(out, (double)tenant->jobs, UNIT_COUNT);
        write_figure(out, tenant->node_hours, UNIT_NUMBER);
        write_figure(out, tenant->mean_wait_seconds, UNIT_SECONDS);
        lattice__buffer_append_text(out, "</tr>\n");
    }
    lattice__buffer_append_text(out, "</table></section>\n");
}

static void write_classes(struct lattice__buffer *out, const lattice_replay *replay)
{
    if (!lattice__replay_has_classes(replay))
        return;
    lattice__buffer_append_text(
        out, "<section><h2>Waits by class</h2><table><tr><th>Class</th><th>Jobs</th>"
             "<th>Slowdown</th><th>p50</th><th>p95</th><th>p99</th><th>Longest</th></tr>\n");
    for (int each = HIGHEST_CLASS; each >= 0; each--) {
        const struct lattice__waits *waits = &replay->classes[each];
        if (waits->jobs == 0)
            continue;
        lattice__buffer_format(out, "<tr><td>%d</td>", each);
        write_figure(out, (double)waits->jobs, UNIT_COUNT);
        write_figure(out, waits->slowdown, UNIT_NUMBER);
        write_figure(out, waits->p50, UNIT_SECONDS);
        write_figure(out, waits->p95, UNIT_SECONDS);
        write_figure(out, waits->p99, UNIT_SECONDS);
        write_figure(out, waits->most, UNIT_SECONDS);
        lattice__buffer_append_text(out, "</tr>\n");
    }
    lattice__buffer_append_text(out, "</table></section>\n");
}

static void write_measures(struct lattice__buffer *out, const struct lattice__runs *runs)
{
    lattice__buffer_append_text(out, "<section><h2>All measures</h2><table><tr><th></th>");
    for (size_t i = 0; i < runs->count; i++)
        write_between(out, "<th>", runs->all[i]->name, "</th>");
    if (runs->baseline)
        write_between(out, "<th>against ", runs->baseline->name, "</th>");
    const char *section = "";
    for (int which = 0; which < MEASURE_COUNT; which++) {
        const struct lattice__measure *measure = lattice__measure_get(which);
        if (!lattice__runs_have(runs, which))
            continue;
        if (strcmp(section, measure->section) != 0)
            lattice__buffer_format(out, "</tr>\n<tr><th colspan=\"%zu\">%s</th>",
                                   runs->count + 1 + (runs->baseline != NULL), measure->section);
        section = measure->section;
        lattice__buffer_format(out, "</tr>\n<tr><td>%s</td>", measure->label);
        for (size_t i = 0; i < runs->count; i++)
            write_figure(out, runs->all[i]->measures[which], measure->unit);
        if (runs->baseline) {
            lattice__buffer_append_text(out, "<td>");
            write_change(out, runs, which);
            lattice__buffer_append_text(out, "</td>");
        }
    }
    lattice__buffer_append_text(out, "</tr></table></section>\n");
}

static void write_remarks(struct lattice__buffer *out, const lattice_replay *replay)
{
    lattice__buffer_append_text(out, "<section><h2>About the trace</h2><ul>");
    if (replay->skip_count == 0)
        lattice__buffer_append_text(out, "<li>No row was skipped.</li>\n");
    for (size_t i = 0; i < replay->skip_count; i++)
        lattice__buffer_format(out, "<li>Rows skipped (%s): %s.</li>\n",
                               replay->skips[i].description,
                               lattice__figure((double)replay->skips[i].rows, UNIT_COUNT).text);
    for (size_t i = 0; i < replay->note_count; i++)
        write_between(out, "<li>", replay->notes[i], "</li>\n");
    lattice__buffer_append_text(out, "</ul></section>\n");
}

void lattice__write_page(struct lattice__buffer *out, const struct lattice__runs *runs)
{
    lattice__buffer_append_text(out, head);
    write_header(out, runs);
    write_verdicts(out, runs);
    write_headlines(out, runs);
    lattice__buffer_append_text(out, "<main>\n");
    if (runs->subject->job_count)
        lattice__write_plots(out, runs);
    write_tenants(out, runs->subject);
    write_classes(out, runs->subject);
    write_measures(out, runs);
    write_remarks(out, runs->subject);
    lattice__buffer_format(
        out,
        "</main><footer>A job's bounded slowdown is its wait and run together, over its "
        "run or 10 s if that is more, and at least 1. Made by liblattice %s.</footer>"
        "</body></html>\n",
        lattice_version());
}

void lattice__write_tables(struct lattice__buffer *out, const struct lattice__runs *runs)
{
    lattice__buffer_append_text(out, tables_head);
    write_between(out, "<p><b>", runs->subject->name, "</b> on ");
    write_between(out, "", runs->subject->trace_name, "</p>\n");
    write_verdicts(out, runs);
    write_measures(out, runs);
    write_classes(out, runs->subject);
    write_remarks(out, runs->subject);
    lattice__buffer_append_text(out, "</div>\n");
}
