/* The report for a terminal. */
#include <string.h>

#include "core/replay/report.h"

enum {
    LABEL_WIDTH = 24,
    COLUMN_WIDTH = 12,
};

static int column_width(const lattice_replay *run)
{
    return (int)GREATER(strlen(run->name) + 2, COLUMN_WIDTH);
}

static void write_measure(struct lattice__buffer *out, const struct lattice__runs *runs,
                          lattice_measure which)
{
    const struct lattice__measure *measure = lattice__measure_get(which);
    lattice__buffer_format(out, "  %-*s", LABEL_WIDTH, measure->label);
    for (size_t i = 0; i < runs->count; i++)
        lattice__buffer_format(out, "%*s", column_width(runs->all[i]),
                               lattice__figure(runs->all[i]->measures[which], measure->unit).text);
    if (runs->baseline) {
        static const char *const verdicts[] = { "  worse", "", "  better" };
        struct lattice__figure change =
            lattice__figure_change(runs->subject->measures[which], runs->baseline->measures[which]);
        if (*change.text)
            lattice__buffer_format(out, "%10s%s", change.text,
                                   verdicts[1 + lattice__runs_judge(runs, which)]);
    }
    lattice__buffer_append_text(out, "\n");
}

static void write_measures(struct lattice__buffer *out, const struct lattice__runs *runs)
{
    if (runs->baseline) {
        lattice__buffer_format(out, "  %*s", LABEL_WIDTH, "");
        for (size_t i = 0; i < runs->count; i++)
            lattice__buffer_format(out, "%*s", column_width(runs->all[i]), runs->all[i]->name);
        lattice__buffer_format(out, "   against %s\n", runs->baseline->name);
    }
    const char *section = "";
    for (int which = 0; which < MEASURE_COUNT; which++) {
        if (!lattice__runs_have(runs, which))
            continue;
        if (strcmp(section, lattice__measure_get(which)->section) != 0) {
            section = lattice__measure_get(which)->section;
            lattice__buffer_format(out, "%s\n", section);
        }
        write_measure(out, runs, which);
    }
}

static void write_classes(struct lattice__buffer *out, const lattice_replay *replay)
{
    const char *row = "%-8s%10s%12s%12s%12s%12s\n";
    if (!lattice__replay_has_classes(replay))
        return;
    lattice__buffer_format(out, row, "\nClass   ", "Jobs", "Wait, p50", "p95", "p99", "Longest");
    for (int each = HIGHEST_CLASS; each >= 0; each--) {
        const struct lattice__waits *waits = &replay->classes[each];
        if (waits->jobs == 0)
            continue;
        lattice__buffer_format(out, row, lattice__figure(each, UNIT_COUNT).text,
                               lattice__figure((double)waits->jobs, UNIT_COUNT).text,
                               lattice__figure(waits->p50, UNIT_SECONDS).text,
                               lattice__figure(waits->p95, UNIT_SECONDS).text,
                               lattice__figure(waits->p99, UNIT_SECONDS).text,
                               lattice__figure(waits->most, UNIT_SECONDS).text);
    }
}

static void write_remarks(struct lattice__buffer *out, const struct lattice__runs *runs)
{
    const lattice_replay *replay = runs->subject, *stranger = lattice__runs_find_stranger(runs);
    lattice__buffer_append_text(out, replay->skip_count ? "\nRows skipped\n"
                                                        : "\nNo row was skipped.\n");
    for (size_t i = 0; i < replay->skip_count; i++)
        lattice__buffer_format(out, "%10s  %s\n",
                               lattice__figure((double)replay->skips[i].rows, UNIT_COUNT).text,
                               replay->skips[i].description);
    for (size_t i = 0; i < replay->note_count; i++)
        lattice__buffer_format(out, "Note: %s\n", replay->notes[i]);
    if (stranger)
        lattice__buffer_format(out, "Note: %s replayed other jobs, of %s.\n", stranger->name,
                               stranger->trace_name);
    for (size_t i = 0; i < runs->count; i++) {
        if (!runs->all[i]->threshold)
            continue;
        lattice__buffer_format(out, "%s %s the threshold: ", runs->all[i]->name,
                               runs->all[i]->threshold->is_met ? "meets" : "FAILS");
        lattice__write_threshold(out, runs->all[i]);
        lattice__buffer_append_text(out, ".\n");
    }
}

void lattice__write_text(struct lattice__buffer *out, const struct lattice__runs *runs)
{
    const lattice_replay *replay = runs->subject;
    lattice__buffer_format(out, "=== %s on %s ===\n", replay->name, replay->trace_name);
    write_measures(out, runs);
    write_classes(out, replay);
    write_remarks(out, runs);
    if (replay->tuning)
        lattice__buffer_format(out, "\n%s\n%s\n  %s\n", replay->tuning->verdict,
                               replay->tuning->helps ? "To use them:" : "The best that was found:",
                               replay->tuning->command);
}
