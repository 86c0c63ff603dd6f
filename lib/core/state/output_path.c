/* File names as Slurm's patterns give them. */
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "base/text.h"
#include "core/state/view.h"

enum {
    WIDEST_NUMBER = 10
};
/* What Slurm gives %a in a job that is no array. */
#define NO_ARRAY_INDEX UINT64_C(4294967294)

static uint64_t number_for(const struct lattice__allocation *allocation, char letter)
{
    if (letter == 'a')
        return allocation->array_id ? allocation->array_index : NO_ARRAY_INDEX;
    if (letter == 'A' && allocation->array_id)
        return allocation->array_id;
    return strchr("nt", letter) ? 0 : allocation->id;
}

/* False if the letter stands for nothing. */
static bool expand_letter(const struct lattice__allocation *allocation, char letter, int width,
                          struct lattice__buffer *path)
{
    const PB(Submission) *submission = allocation->submission;
    const char *text = letter == 'x'                             ? submission->spec->name
                       : letter == 'u'                           ? submission->owner->user
                       : letter == 's'                           ? "batch"
                       : letter == '%'                           ? "%"
                       : letter == 'N' && allocation->node_count ? allocation->nodes[0]
                                                                 : NULL;
    if (text)
        lattice__buffer_append_text(path, text);
    else if (letter && strchr("jJAant", letter))
        lattice__buffer_format(path, "%0*" PRIu64, width, number_for(allocation, letter));
    else
        return false;
    return true;
}

static void expand(const struct lattice__allocation *allocation, const char *pattern,
                   struct lattice__buffer *path)
{
    /* A backslash anywhere turns the patterns off, and is dropped. */
    bool is_literal = strchr(pattern, '\\') != NULL;
    /* No longer path could be opened, and the pattern could make one of megabytes. */
    for (; *pattern && path->size < PATH_MAX; pattern++) {
        if (*pattern == '%' && !is_literal) {
            const char *letter = pattern + 1;
            uint64_t width = 0;
            lattice__text_scan_number(&letter, &width);
            if (expand_letter(allocation, *letter, (int)LESSER(width, WIDEST_NUMBER), path)) {
                pattern = letter;
                continue;
            }
        }
        lattice__buffer_append(path, pattern, *pattern != '\\');
    }
}

char *lattice__output_path(struct lattice__arena *arena,
                           const struct lattice__allocation *allocation, bool is_stderr)
{
    const PB(AllocationSpec) *spec = allocation->submission->spec;
    const char *pattern = is_stderr && *spec->error_output ? spec->error_output : spec->output;
    if (!*pattern && allocation->array_id)
        pattern = spec->slurm ? "slurm-%A_%a.out" : "lattice-%A_%a.out";
    else if (!*pattern)
        pattern = spec->slurm ? "slurm-%j.out" : "lattice-%j.out";

    OWNED(lattice__buffer_clear) struct lattice__buffer path = { 0 };
    if (pattern[0] != '/' && *spec->working_dir)
        lattice__buffer_format(&path, "%s%s", spec->working_dir,
                               lattice__text_ends_with(spec->working_dir, "/") ? "" : "/");
    expand(allocation, pattern, &path);
    arena->failed |= path.failed;
    return path.failed ? NULL : lattice__arena_memdup(arena, path.data, path.size);
}
