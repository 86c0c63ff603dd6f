/* Cuts a log's bytes into lines, and reads those that have a keyword. */
#include "core/kernel_log/scanner.h"

/* A crash leaves NULs in a log file, before the first line of the next boot. */
static bool is_debris(char c)
{
    return c == '\0' || c == '\r';
}

static bool is_escape_parameter(char c)
{
    return c >= ' ' && c < '@';
}

/* Without colours, and without the no-break spaces of a log that has been through mail. */
static struct span make_plain(struct span line, char *plain)
{
    char *end = plain;
    while (line.at < line.end) {
        if (take(&line, "\033[") || take(&line, "\033(")) {
            take_while(&line, is_escape_parameter);
            line.at += line.at < line.end;
        } else if (take(&line, "\xc2\xa0")) {
            *end++ = ' ';
        } else {
            *end++ = *line.at++;
        }
    }
    return (struct span){ plain, end };
}

static struct span tidy(lattice_kernel_log *log, struct span line)
{
    take_while(&line, is_debris);
    line.end = line.at + LESSER(span_size(line), LONGEST_LINE);
    if (memchr(line.at, '\033', span_size(line)) || memchr(line.at, '\xa0', span_size(line)))
        line = make_plain(line, log->plain);
    while (line.at < line.end && (is_debris(line.end[-1]) || is_blank(line.end[-1])))
        line.end--;
    return line;
}

static void hold(lattice_kernel_log *log, struct span more)
{
    size_t size = LESSER(span_size(more), sizeof(log->held) - log->held_size);
    memcpy(log->held + log->held_size, more.at, size);
    log->held_size += size;
}

static void review_held(lattice_kernel_log *log, bool can_wait)
{
    struct prefix prefix = { 0 };
    struct note note = { 0 };
    lattice__kernel_read_line((struct span){ log->held, log->held + log->held_size }, &log->head,
                              &prefix, &note);
    if (note.may_go_on && can_wait && log->held_size < sizeof(log->held))
        return;
    log->held_size = 0;
    lattice__kernel_consider(log, log->held_line, &prefix, &note);
}

static void read_line(lattice_kernel_log *log, struct span given)
{
    struct span line = tidy(log, given);
    struct prefix prefix = { 0 };
    struct note note = { 0 };
    log->line_count++;
    bool is_known = lattice__kernel_read_line(line, &log->head, &prefix, &note);
    if (log->held_size) {
        /* A name's few bytes can spell a harmless message, but no other. */
        bool goes_on = note.type == NOTE_HARMLESS;
        if (goes_on) {
            hold(log, span_of(" "));
            take_while(&line, is_blank);
            hold(log, line);
        }
        review_held(log, goes_on);
    }
    if (is_known && note.may_go_on && span_size(line) < sizeof(log->held) / 2) {
        hold(log, line);
        log->held_line = log->line_count;
    } else if (is_known) {
        lattice__kernel_consider(log, log->line_count, &prefix, &note);
    }
}

/* `text` ends with a line break. */
static void read_lines(lattice_kernel_log *log, struct span text)
{
    while (text.at < text.end) {
        const char *found =
            log->held_size ? text.at : lattice__kernel_find_keyword(&log->sieve, text);
        const char *before = memrchr(text.at, '\n', (size_t)(found - text.at));
        if (before) {
            log->line_count += lattice__kernel_count_lines((struct span){ text.at, before + 1 });
            text.at = before + 1;
        }
        if (found == text.end)
            return;
        const char *end = memchr(found, '\n', (size_t)(text.end - found));
        read_line(log, (struct span){ text.at, end });
        text.at = end + 1;
    }
}

static void keep_partial(lattice_kernel_log *log, struct span more)
{
    log->has_partial |= more.at < more.end;
    if (log->partial_size == 0)
        take_while(&more, is_debris);
    size_t size = LESSER(span_size(more), sizeof(log->partial) - log->partial_size);
    memcpy(log->partial + log->partial_size, more.at, size);
    log->partial_size += size;
}

static void read_partial(lattice_kernel_log *log)
{
    struct span line = { log->partial, log->partial + log->partial_size };
    if (log->held_size || lattice__kernel_find_keyword(&log->sieve, line) != line.end)
        read_line(log, line);
    else
        log->line_count++;
    log->partial_size = 0;
    log->has_partial = false;
}

void lattice_kernel_log_feed(lattice_kernel_log *log, const void *bytes, size_t size)
{
    if (size == 0)
        return;
    struct span text = { bytes, (const char *)bytes + size };
    const char *last = memrchr(bytes, '\n', size);
    if (last) {
        if (log->has_partial) {
            const char *first = memchr(bytes, '\n', size);
            keep_partial(log, (struct span){ text.at, first });
            read_partial(log);
            text.at = first + 1;
        }
        read_lines(log, (struct span){ text.at, last + 1 });
        text.at = last + 1;
    }
    keep_partial(log, text);
}

void lattice_kernel_log_finish(lattice_kernel_log *log)
{
    if (log->has_partial)
        read_partial(log);
    if (log->held_size)
        review_held(log, false);
}
