/* Finds a script's directives, splits them into words as Slurm does, and applies them. */
#include "core/slurm/header.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "core/slurm/option.h"

struct word_list {
    struct lattice__word *items;
    size_t count, capacity;
};

struct scan {
    struct lattice__draft *draft;
    struct lattice__place place;
    struct word_list sbatch, lattice;
    size_t first_command_line; /* 0 while in the header. */
    const char *document_end;  /* The line that ends the open here-document, if any. */
};

static void scan_clear_at_exit(struct scan *scan)
{
    lattice_free(scan->sbatch.items);
    lattice_free(scan->lattice.items);
}

/* Text that is copied from a web page brings no-break spaces with it. */
static size_t blank_size(const char *text)
{
    if (lattice__text_starts_with(text, "\xc2\xa0"))
        return 2;
    return *text && strchr(" \t\v\f\r", *text) ? 1 : 0;
}

static char *skip_blanks(char *text)
{
    for (size_t size; (size = blank_size(text));)
        text += size;
    return text;
}

/* Unquotes the word at `*cursor` in place, and moves to the next. Unlike a shell's, a backslash
 * escapes inside any quotes but never a blank, and # starts a comment in the middle of a word. */
static lattice_status cut_word(char **cursor, lattice_error *error)
{
    char *in = *cursor, *out = in, quote = 0;
    for (; *in && (quote || (*in != '#' && !blank_size(in))); in++) {
        if (*in == '\\') {
            if (in[1] && !blank_size(in + 1))
                *out++ = *++in;
        } else if (*in == quote) {
            quote = 0;
        } else if (!quote && (*in == '"' || *in == '\'')) {
            quote = *in;
        } else {
            *out++ = *in;
        }
    }
    if (quote)
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Close it on the same line, or put a backslash before it.",
                             "the quote %c is never closed", quote);
    in = skip_blanks(in);
    *cursor = *in == '#' ? in + strlen(in) : in;
    *out = '\0';
    return LATTICE_OK;
}

static lattice_status add_words(struct scan *scan, struct word_list *list, char *rest,
                                lattice_error *error)
{
    for (rest = skip_blanks(rest); *rest && *rest != '#';) {
        if (rest[0] == '\\' && !*skip_blanks(rest + 1)) {
            lattice__warn(scan->draft, &scan->place, "a backslash does not continue a directive");
            break;
        }
        if (!RESERVE(list->items, list->capacity, list->count + 1))
            return lattice__fail_nomem(error);
        list->items[list->count++] = (struct lattice__word){ rest, scan->place.line };
        TRY(cut_word(&rest, error));
    }
    return LATTICE_OK;
}

/* Whether `line` is `mark`, in either case, and then an option. */
static bool looks_like_directive(char *line, const char *mark)
{
    return strncasecmp(line, mark, strlen(mark)) == 0 && *skip_blanks(line + strlen(mark)) == '-';
}

static void check_comment(struct scan *scan, char *comment)
{
    if (!scan->draft->foreign_line.line &&
        (looks_like_directive(comment, "#PBS") || looks_like_directive(comment, "#BSUB")))
        scan->draft->foreign_line = scan->place;

    bool is_sbatch = looks_like_directive(comment, "#SBATCH");
    if (!is_sbatch && !looks_like_directive(comment, "#LATTICE"))
        return;
    const char *mark = is_sbatch ? "#SBATCH" : "#LATTICE";
    bool is_in_capitals = lattice__text_starts_with(comment, mark);
    if (is_sbatch && is_in_capitals)
        scan->draft->spec.flags |= LATTICE_JOB_SLURM;

    if (!scan->first_command_line)
        lattice__warn(scan->draft, &scan->place, "this line is ignored: %s must %s", mark,
                      is_in_capitals ? "start the line, with no indent" : "be in capitals");
    else if (is_in_capitals)
        lattice__warn(scan->draft, &scan->place,
                      "this line is ignored: %s must come before the first command, on line %zu",
                      mark, scan->first_command_line);
}

/* Gives the delimiter of the last here-document that a command opens, or NULL. This decides only
 * whether to warn, so it need not know all of the shell's grammar. */
static const char *cut_document_end(char *command)
{
    char *delimiter = NULL;
    for (char *at = command; (at = strchr(at, '<'));) {
        size_t arrows = strspn(at, "<");
        at += arrows;
        at += strspn(at, "- \t\\\"'");
        if (arrows == 2 && !isdigit((unsigned char)*at))
            delimiter = at;
    }
    if (!delimiter || strstr(delimiter, "))"))
        return NULL;
    delimiter[strcspn(delimiter, " \t\"';&|<>)")] = '\0';
    return *delimiter ? delimiter : NULL;
}

/* Gives what follows `mark` at the start of `line`, or NULL. */
static char *after_mark(char *line, const char *mark)
{
    return lattice__text_starts_with(line, mark) ? line + strlen(mark) : NULL;
}

static lattice_status scan_header_line(struct scan *scan, char *line, lattice_error *error)
{
    /* #LATTICE_SIZE=32 and #SLURM_CONF=/etc are comments. */
    char *rest = after_mark(line, "#LATTICE");
    if (rest && (*rest == '-' || blank_size(rest)))
        return add_words(scan, &scan->lattice, rest, error);
    rest = after_mark(line, "#SLURM");
    if (rest && *skip_blanks(rest) == '-')
        lattice__warn(scan->draft, &scan->place, "#SLURM is read as #SBATCH, its newer name");
    else
        rest = after_mark(line, "#SBATCH");
    if (!rest) {
        check_comment(scan, skip_blanks(line));
        return LATTICE_OK;
    }
    scan->draft->spec.flags |= LATTICE_JOB_SLURM;
    return add_words(scan, &scan->sbatch, rest, error);
}

static lattice_status scan_line(struct scan *scan, char *line, lattice_error *error)
{
    char *content = skip_blanks(line);
    if (scan->document_end) {
        size_t size = strcspn(content, " \t");
        if (strncmp(content, scan->document_end, size) == 0 && !scan->document_end[size] &&
            !*skip_blanks(content + size))
            scan->document_end = NULL;
        return LATTICE_OK;
    }
    if (*content && *content != '#') {
        if (!scan->first_command_line)
            scan->first_command_line = scan->place.line;
        scan->document_end = cut_document_end(content);
        return LATTICE_OK;
    }

    if (scan->first_command_line) {
        check_comment(scan, content);
        return LATTICE_OK;
    }
    return scan_header_line(scan, line, error);
}

static const char *explain_stray_word(const char *word)
{
    if (strcasecmp(word, "hetjob") == 0 || strcasecmp(word, "packjob") == 0)
        return "A job has one kind of node: submit each part as a job of its own.";
    if (lattice__text_starts_with(word, "\xe2\x80") || lattice__text_starts_with(word, "\xe2\x88"))
        return "It starts with a typographic dash or quote: type that again.";
    return "Quote a value that has blanks, join an optional value with =, and start a comment with "
           "#.";
}

static lattice_status apply_list(struct scan *scan, const struct word_list *list,
                                 enum lattice__source source, lattice_error *error)
{
    if (list->count == 0)
        return LATTICE_OK;
    struct lattice__words words = {
        .next = list->items,
        .end = list->items + list->count,
        .place = { source, scan->place.name },
        .dialect =
            source == LATTICE__FROM_SBATCH_LINE ? LATTICE_DIALECT_SBATCH : LATTICE_DIALECT_LATTICE,
    };
    TRY(lattice__apply_words(scan->draft, &words, error));
    words.next += words.next < words.end && strcmp(words.next->text, "--") == 0;
    if (words.next == words.end)
        return LATTICE_OK;

    lattice__describe(error, LATTICE_ERR_INVALID, explain_stray_word(words.next->text),
                      "\"%.80s\" is neither an option nor the value of one", words.next->text);
    words.place.line = words.next->line;
    lattice__place_error(&words.place, error);
    return LATTICE_ERR_INVALID;
}

lattice_status lattice__apply_header(struct lattice__draft *draft, const char *text,
                                     const char *file_name, lattice_error *error)
{
    OWNED(scan_clear) struct scan scan = { draft, .place.name = file_name };
    /* Lines and words are cut from this copy, and the spec points into it. */
    char *rest = lattice__arena_strdup(&draft->arena, text);
    if (!rest)
        return lattice__fail_nomem(error);
    while (rest) {
        scan.place.line++;
        lattice_status status = scan_line(&scan, strsep(&rest, "\n"), error);
        if (status != LATTICE_OK) {
            lattice__place_error(&scan.place, error);
            return status;
        }
    }
    TRY(apply_list(&scan, &scan.sbatch, LATTICE__FROM_SBATCH_LINE, error));
    return apply_list(&scan, &scan.lattice, LATTICE__FROM_LATTICE_LINE, error);
}
