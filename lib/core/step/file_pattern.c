#include "core/step/file_pattern.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "base/text.h"

enum {
    WIDEST_NUMBER = 10
};
/* What Slurm gives %a in a job that is no array. */
#define NO_ARRAY_INDEX UINT64_C(4294967294)

static uint64_t number_for(const struct lattice__pattern_values *values, char letter)
{
    switch (letter) {
    case 'a':
        return values->array_id ? values->array_index : NO_ARRAY_INDEX;
    case 'A':
        return values->array_id ? values->array_id : values->job;
    case 'n':
        return values->node;
    case 's':
        return values->step;
    case 't':
        return values->rank;
    default:
        return values->job;
    }
}

/* False if the letter stands for nothing. */
static bool expand_letter(const struct lattice__pattern_values *values, char letter, int width,
                          struct lattice__buffer *path)
{
    const char *text = letter == 'x'                       ? values->job_name
                       : letter == 'u'                     ? values->user
                       : letter == 's' && !values->is_step ? "batch"
                       : letter == '%'                     ? "%"
                       : letter == 'N'                     ? values->node_name
                                                           : NULL;
    if (text)
        lattice__buffer_append_text(path, text);
    else if (letter && strchr("jJAanst", letter))
        lattice__buffer_format(path, "%0*" PRIu64, width, number_for(values, letter));
    else
        return false;
    if (letter == 'J' && values->is_step)
        lattice__buffer_format(path, ".%u", values->step);
    return true;
}

/* A backslash anywhere turns the patterns off, and is dropped. */
static bool is_literal(const char *pattern)
{
    return strchr(pattern, '\\') != NULL;
}

static const char *find_letter(const char *percent, uint64_t *width)
{
    const char *letter = percent + 1;
    *width = 0;
    lattice__text_scan_number(&letter, width);
    return letter;
}

void lattice__pattern_expand(const struct lattice__pattern_values *values, const char *directory,
                             const char *pattern, struct lattice__buffer *path)
{
    if (pattern[0] != '/' && *directory)
        lattice__buffer_format(path, "%s%s", directory,
                               lattice__text_ends_with(directory, "/") ? "" : "/");
    bool expands = !is_literal(pattern);
    /* No longer path could be opened, and the pattern could make one of megabytes. */
    for (; *pattern && path->size < PATH_MAX; pattern++) {
        if (*pattern == '%' && expands) {
            uint64_t width;
            const char *letter = find_letter(pattern, &width);
            if (expand_letter(values, *letter, (int)LESSER(width, WIDEST_NUMBER), path)) {
                pattern = letter;
                continue;
            }
        }
        lattice__buffer_append(path, pattern, *pattern != '\\');
    }
}

enum lattice__pattern_scope lattice__pattern_get_scope(const char *pattern)
{
    enum lattice__pattern_scope scope = LATTICE__FILE_OF_STEP;
    if (is_literal(pattern))
        return scope;
    while ((pattern = strchr(pattern, '%'))) {
        uint64_t width;
        const char *letter = find_letter(pattern, &width);
        if (*letter == 't')
            return LATTICE__FILE_OF_RANK;
        if (*letter == 'n' || *letter == 'N')
            scope = LATTICE__FILE_OF_NODE;
        pattern = letter + (*letter != '\0');
    }
    return scope;
}

int lattice__pattern_get_descriptor(const char *pattern)
{
    static const char *const streams[] = { "/dev/stdin", "/dev/stdout", "/dev/stderr" };
    static const char *const directories[] = { "/dev/fd/", "/proc/self/fd/" };
    for (size_t i = 0; i < ARRAY_LENGTH(streams); i++) {
        if (strcmp(pattern, streams[i]) == 0)
            return (int)i;
    }
    for (size_t i = 0; i < ARRAY_LENGTH(directories); i++) {
        uint64_t number;
        if (lattice__text_starts_with(pattern, directories[i]) &&
            lattice__text_to_number(pattern + strlen(directories[i]), &number))
            return (int)LESSER(number, INT_MAX);
    }
    return -1;
}
