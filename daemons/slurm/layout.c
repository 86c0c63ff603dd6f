/* Tables in the formats that users give with --format, --Format and --sort. */
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "report.h"

enum {
    USUAL_NAMED_WIDTH = 20
};

void add_cell(struct report *report, struct cell cell)
{
    if (report->cell_count == MOST_CELLS)
        fail("a format can have at most %d fields", MOST_CELLS);
    report->cells[report->cell_count++] = cell;
}

bool has_title(const struct report *report, const char *title)
{
    for (size_t i = 0; i < report->cell_count; i++) {
        if (report->cells[i].field && strcmp(report->cells[i].field->title, title) == 0)
            return true;
    }
    return false;
}

static const struct field *field_lettered(const struct field *fields, char letter)
{
    for (; letter && fields->title; fields++) {
        if (fields->letter == letter)
            return fields;
    }
    return NULL;
}

static const struct field *field_named(const struct field *fields, const char *name, size_t size)
{
    for (; fields->title; fields++) {
        for (const char *each = fields->names; each && *each; each += strspn(each, " ")) {
            if (strcspn(each, " ") == size && strncasecmp(each, name, size) == 0)
                return fields;
            each += strcspn(each, " ");
        }
    }
    return NULL;
}

/* [.][WIDTH] */
static const char *scan_width(const char *text, struct cell *cell)
{
    cell->is_right = *text == '.';
    text += cell->is_right;
    for (cell->width = 0; *text >= '0' && *text <= '9'; text++) {
        cell->width = cell->width * 10 + *text - '0';
        if (cell->width > WIDEST_CELL)
            fail("a field can be at most %d wide", WIDEST_CELL);
    }
    return text;
}

/* As in Slurm, what names no field is complained of and then printed as it is. */
static void read_letters(struct report *report, const struct field *fields, const char *text,
                         const char *kind)
{
    if (strcasecmp(text, "%all") == 0) {
        for (; fields->title; fields++) {
            if (fields->letter)
                add_cell(report, (struct cell){ fields, .suffix = "|", .suffix_size = 1 });
        }
        report->cells[report->cell_count - 1].suffix_size = 0;
        return;
    }
    while (*text) {
        struct cell cell = { .suffix = text };
        const char *end = strchrnul(text + 1, '%');
        if (*text == '%' && end == text + 1) {
            cell.suffix = end;
        } else if (*text == '%') {
            const char *letter = scan_width(text + 1, &cell);
            cell.field = field_lettered(fields, *letter);
            if (cell.field)
                cell.suffix = letter + 1;
            else
                complain("Invalid %s format specification: %.1s", kind, letter);
        }
        cell.suffix_size = (int)(end - cell.suffix);
        add_cell(report, cell);
        text = end;
    }
}

static void read_names(struct report *report, const struct field *fields, const char *text,
                       const char *kind)
{
    while (*(text += strspn(text, ","))) {
        size_t size = strcspn(text, ":,");
        const char *end = strchrnul(text, ',');
        struct cell cell = { field_named(fields, text, size), USUAL_NAMED_WIDTH };
        cell.suffix = text[size] == ':' ? scan_width(text + size + 1, &cell) : end;
        cell.suffix_size = (int)(end - cell.suffix);
        if (cell.field)
            add_cell(report, cell);
        else
            complain("Invalid %s format specification: %.*s", kind, (int)size, text);
        text = end;
    }
}

void read_layout(struct report *report, const struct cli *cli, const struct field *fields,
                 const char *usual, const char *kind)
{
    report->cell_count = 0;
    if (option(cli, "Format"))
        read_names(report, fields, option(cli, "Format"), kind);
    else
        read_letters(report, fields, option(cli, "format") ? option(cli, "format") : usual, kind);
}

void read_sort(struct report *report, const struct field *fields, const char *text)
{
    report->key_count = 0;
    for (const char *at = text; *at; at++) {
        if (strchr(",+-#", *at))
            continue;
        const struct field *field = field_lettered(fields, *at);
        if (!field || report->key_count == MOST_SORT_KEYS)
            fail("Invalid sort specification: %s", text);
        report->keys[report->key_count].field = field;
        report->keys[report->key_count++].descends = at > text && at[-1] == '-';
    }
}

static bool starts_character(char byte)
{
    return (byte & 0xc0) != 0x80;
}

/* A width counts characters, so that none is cut in two. */
static void print_cell(FILE *stream, const struct cell *cell, const char *text, bool marks_cut)
{
    int length = 0;
    for (const char *at = text; *at; at++)
        length += starts_character(*at);
    int padding = cell->width > length ? cell->width - length : 0;
    fprintf(stream, "%*s", cell->is_right ? padding : 0, "");
    if (cell->width && length > cell->width) {
        size_t size = 0;
        for (int room = cell->width - marks_cut; !starts_character(text[size]) || room-- > 0;)
            size++;
        char *start = checked(strndup(text, size));
        print_text(stream, start);
        free(start);
        fputs(marks_cut ? "+" : "", stream);
    } else {
        print_text(stream, text);
    }
    fprintf(stream, "%*s", cell->is_right ? 0 : padding, "");
}

static bool is_split_at_bars(const struct report *report)
{
    for (size_t i = 0; i < report->cell_count; i++) {
        if (memchr(report->cells[i].suffix, '|', (size_t)report->cells[i].suffix_size))
            return true;
    }
    return false;
}

/* Or a job's name could make up the fields that follow it. */
static void hide_bars(json_t *text)
{
    char *copy = checked(strdup(text_of(text, "")));
    for (char *bar = copy; (bar = strchr(bar, '|'));)
        *bar = '?';
    json_string_set(text, copy);
    free(copy);
}

void print_row(FILE *stream, const struct report *report, const json_t *row)
{
    for (size_t i = 0; i < report->cell_count; i++) {
        const struct cell *cell = &report->cells[i];
        if (cell->field && row) {
            json_auto_t *text = show_field(cell->field, row);
            if (strchr(text_of(text, ""), '|') && is_split_at_bars(report))
                hide_bars(text);
            struct cell fitted = *cell;
            /* A duration that was cut would be another one. */
            if (cell->field->show == show_clock && json_string_length(text) > (size_t)cell->width)
                fitted.width = 0;
            print_cell(stream, &fitted, text_of(text, ""), cell->marks_cut);
        } else if (cell->field) {
            print_cell(stream, cell, cell->field->title, false);
        }
        fwrite(cell->suffix, 1, (size_t)cell->suffix_size, stream);
    }
    fputc('\n', stream);
}

void add_line(struct report *report, const json_t *row)
{
    char *text;
    size_t size;
    FILE *stream = checked(open_memstream(&text, &size));
    print_row(stream, report, row);
    if (fclose(stream) != 0)
        checked(NULL);
    json_t *line = checked(json_array());
    for (size_t i = 0; i < report->key_count; i++) {
        const struct field *field = report->keys[i].field;
        json_t *value = field->path ? member(row, field->path) : NULL;
        json_array_append_new(line, json_is_integer(value) ? json_incref(value)
                                                           : checked(show_field(field, row)));
    }
    json_array_append_new(line, checked(json_stringn_nocheck(text, size)));
    free(text);
    if (!report->lines)
        report->lines = checked(json_array());
    if (json_array_append_new(report->lines, line) != 0)
        checked(NULL);
}

static int compare_values(const json_t *a, const json_t *b)
{
    if (json_is_integer(a) != json_is_integer(b))
        return json_is_integer(a) ? -1 : 1;
    json_int_t left = json_integer_value(a), right = json_integer_value(b);
    return json_is_integer(a) ? (left > right) - (left < right)
                              : strverscmp(text_of(a, ""), text_of(b, ""));
}

/* Lines that tie keep their order. */
static int compare_lines(const void *left, const void *right, void *userdata)
{
    const struct report *report = userdata;
    size_t a = *(const size_t *)left, b = *(const size_t *)right;
    for (size_t i = 0; i < report->key_count; i++) {
        int order = compare_values(json_array_get(json_array_get(report->lines, a), i),
                                   json_array_get(json_array_get(report->lines, b), i));
        if (order)
            return report->keys[i].descends ? -order : order;
    }
    return (a > b) - (a < b);
}

void print_report(struct cli *cli, struct report *report)
{
    if (!option(cli, "noheader")) {
        char date[32];
        if (option(cli, "clusters")) {
            json_auto_t *name = cluster_name(cli);
            printf("CLUSTER: %s\n", text_of(name, ""));
        }
        if (option(cli, "long") || option(cli, "iterate"))
            fputs(ctime_r(&(time_t){ time(NULL) }, date), stdout);
        print_row(stdout, report, NULL);
    }
    size_t count = json_array_size(report->lines);
    size_t *order = checked(calloc(count + 1, sizeof(*order)));
    for (size_t i = 0; i < count; i++)
        order[i] = i;
    qsort_r(order, count, sizeof(*order), compare_lines, report);
    for (size_t i = 0; i < count; i++) {
        const json_t *line = json_array_get(report->lines, order[i]);
        fputs(text_of(json_array_get(line, report->key_count), ""), stdout);
    }
    free(order);
    json_decref(report->lines);
    report->lines = NULL;
}

bool goes_again(const struct cli *cli)
{
    const char *text = option(cli, "iterate");
    if (!text)
        return false;
    char *end;
    unsigned long seconds = strtoul(text, &end, 10);
    if (*end || seconds < 1 || seconds > INT32_MAX)
        fail("--iterate=%s is not a number of seconds", text);
    putchar('\n');
    if (fflush(stdout) != 0)
        return false;
    sleep((unsigned)seconds);
    return true;
}
