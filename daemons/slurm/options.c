/* Command lines, read by getopt_long() as Slurm's are, so that its messages are the same. */
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "slurm.h"

enum {
    MOST_OPTIONS = 320,
    FIRST_CODE = 256,
};

static const struct cli_option common_options[] = {
    { "help", 0, NULL, "show this help" },
    { "usage", 0, NULL, NULL },
    { "version", 'V', NULL, "print the release of Slurm that this stands in for" },
    { NULL },
};

struct table {
    struct cli_option rows[MOST_OPTIONS + 1];
    struct option getopt_rows[MOST_OPTIONS + 1];
    char letters[3 * MOST_OPTIONS + 2];
    int count;
};

/* The first row to have a name or a letter keeps it. */
static void add_row(struct table *table, struct cli_option row)
{
    for (int i = 0; i < table->count; i++) {
        if (strcmp(table->rows[i].name, row.name) == 0)
            return;
    }
    if (table->count == MOST_OPTIONS)
        fail("there are more than %d options", MOST_OPTIONS);
    int colons = !row.value_name ? 0 : row.value_name[0] == '[' ? 2 : 1;
    if (row.letter && strchr(table->letters, row.letter))
        row.letter = 0;
    if (row.letter)
        snprintf(strchr(table->letters, '\0'), 4, "%c%.*s", row.letter, colons, "::");
    table->getopt_rows[table->count] =
        (struct option){ row.name, colons, NULL, FIRST_CODE + table->count };
    table->rows[table->count++] = row;
}

static void add_rows(struct table *table, const struct cli_option *rows)
{
    for (; rows->name; rows++)
        add_row(table, *rows);
}

static void print_help(const struct table *table, const char *usage)
{
    printf("Usage: %s\n\n", usage);
    for (int i = 0; i < table->count; i++) {
        if (table->rows[i].help)
            print_options((struct cli_option[]){ table->rows[i], { NULL } });
    }
    printf("\nThis is Lattice %s, standing in for Slurm.\n", lattice_version());
}

/* Gives the index of the next option's row, or -1 after the last. */
static int next_option(struct cli *cli, int count, char **words, const struct table *table,
                       const char *usage)
{
    int code = getopt_long(count, words, table->letters, table->getopt_rows, NULL);
    cli->operands = words + optind;
    cli->operand_count = count - optind;
    if (code == -1)
        return -1;
    int index = 0;
    while (index < table->count && code != FIRST_CODE + index && code != table->rows[index].letter)
        index++;
    if (index == table->count) {
        fprintf(stderr, "Try \"%s --help\" for more information\n", words[0]);
        exit(table->letters[0] == '+' ? EXIT_BAD_OPTION : EXIT_FAILURE);
    }
    const char *name = table->rows[index].name;
    if (strcmp(name, "version") == 0)
        exit(print_version());
    if (strcmp(name, "help") == 0 || strcmp(name, "usage") == 0) {
        print_help(table, usage);
        exit(EXIT_SUCCESS);
    }
    add_option(cli, name, optarg ? optarg : "");
    return index;
}

void read_options(struct cli *cli, int count, char **words, const struct cli_option *options,
                  const char *usage)
{
    struct table table = { 0 };
    add_rows(&table, options);
    add_rows(&table, common_options);
    while (next_option(cli, count, words, &table, usage) >= 0)
        continue;
}

lattice_submission *read_allocation(struct cli *cli, int count, char **words,
                                    const struct cli_option *own, const char *const *defaults,
                                    const char *usage)
{
    struct table table = { .letters = "+" };
    add_rows(&table, own);
    int own_count = table.count;
    lattice_submission_option row;
    for (size_t i = 0; lattice_submission_find_option(LATTICE_DIALECT_SALLOC, i, &row); i++)
        add_row(&table, (struct cli_option){ row.name, row.letter, row.value_name, row.help });

    json_t *given = checked(json_array());
    for (; defaults && *defaults; defaults++)
        json_array_append_new(given, checked(json_string_nocheck(*defaults)));
    for (int index; (index = next_option(cli, count, words, &table, usage)) >= 0;) {
        if (index >= own_count)
            add_word(given, table.rows[index].name, optarg);
    }
    add_word(given, "", NULL);

    const char **list = join_words(given, cli->operands);
    lattice_submission *submission = submission_of(list, LATTICE_DIALECT_SALLOC);
    free(list);
    json_decref(given);
    return submission;
}
