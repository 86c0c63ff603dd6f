/* The option table as text for --help. */
#include <string.h>

#include "base/buffer.h"
#include "base/error.h"
#include "core/slurm/option.h"

enum {
    HELP_COLUMN = 30,
    LINE_COLUMNS = 84,
};

static bool is_offered(const struct lattice__words *words, const struct lattice__option *option)
{
    return lattice__option_named(words, option->name) == option;
}

static void write_option(struct lattice__buffer *text, const struct lattice__words *words,
                         const struct lattice__option *option)
{
    size_t start = text->size;
    if (option->letter && lattice__option_lettered(words, option->letter) == option)
        lattice__buffer_format(text, "  -%c, --%s", option->letter, option->name);
    else
        lattice__buffer_format(text, "      --%s", option->name);
    if (lattice__option_needs_value(option))
        lattice__buffer_format(text, "=%s", option->value_name);
    else if (option->value_name)
        lattice__buffer_format(text, "[=%s", option->value_name + 1);

    int used = (int)(text->size - start);
    if (used + 2 > HELP_COLUMN) {
        lattice__buffer_append_text(text, "\n");
        used = 0;
    }
    lattice__buffer_format(text, "%*s%s\n", HELP_COLUMN - used, "", option->help);
}

static void write_options_without_effect(struct lattice__buffer *text,
                                         const struct lattice__words *words)
{
    lattice__buffer_append_text(text, "\nAccepted with a warning, and without effect:");
    size_t column = LINE_COLUMNS;
    for (const struct lattice__option *option = lattice__option_table; option->name; option++) {
        if (!option->instead || !is_offered(words, option))
            continue;
        size_t size = strlen(" --") + strlen(option->name);
        if (column + size > LINE_COLUMNS) {
            lattice__buffer_append_text(text, "\n ");
            column = 1;
        }
        lattice__buffer_format(text, " --%s", option->name);
        column += size;
    }
    lattice__buffer_append_text(text, "\n");
}

lattice_status lattice_submission_dup_help(lattice_dialect dialect, char **text,
                                           lattice_error *error)
{
    struct lattice__words words = { .place.source = LATTICE__FROM_COMMAND_LINE,
                                    .dialect = dialect };
    struct lattice__buffer help = { 0 };
    for (const struct lattice__option *option = lattice__option_table; option->name; option++) {
        if (option->heading)
            lattice__buffer_format(&help, "%s%s:\n", help.size ? "\n" : "", option->heading);
        if (option->help && is_offered(&words, option))
            write_option(&help, &words, option);
    }
    write_options_without_effect(&help, &words);

    char *written = lattice__buffer_take(&help);
    if (!written)
        return lattice__fail_nomem(error);
    *text = written;
    return LATTICE_OK;
}

int lattice_submission_find_option(lattice_dialect dialect, size_t index,
                                   lattice_submission_option *option)
{
    struct lattice__words words = { .place.source = LATTICE__FROM_COMMAND_LINE,
                                    .dialect = dialect };
    for (const struct lattice__option *row = lattice__option_table; row->name; row++) {
        if (!lattice__option_is_known(row, &words) || index-- > 0)
            continue;
        bool has_letter = row->letter && lattice__option_lettered(&words, row->letter) == row;
        *option = (lattice_submission_option){ row->name, row->value_name, row->help,
                                               (char)(has_letter ? row->letter : 0) };
        return 1;
    }
    return 0;
}
