#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

/* Those that start with the first `count` words. */
static void print_commands(FILE *stream, char **words, int count)
{
    for (const struct command_group *group = command_groups; group->commands; group++) {
        if (group->title && count == 0)
            fprintf(stream, "\n%s:\n", group->title);
        for (const struct command *command = group->commands; command->name; command++) {
            if (command->summary && count_matching(command->name, words, &(bool){ false }) >= count)
                fprintf(stream, "  %-27s %s\n", command->name, command->summary);
        }
    }
}

static int print_overview(char **words, int count)
{
    puts("Lattice runs jobs on HPC and AI clusters.\n\nUsage: lattice COMMAND [OPTIONS]");
    if (count)
        puts("");
    print_commands(stdout, words, count);
    puts("\nOptions of every command:");
    print_options(global_options);
    if (count)
        return EXIT_SUCCESS;
    puts("\nExamples:\n"
         "  lattice cluster up --nodes 4\n"
         "  lattice submit job.sbatch\n"
         "  lattice status\n"
         "  lattice help submit");
    return EXIT_SUCCESS;
}

static int print_command_help(const struct command *command)
{
    if (command->summary)
        printf("%s.\n\n", command->summary);
    printf("Usage: lattice %s [OPTIONS] %s\n\nOptions:\n", command->name, command->operands);
    if (command->options)
        print_options(command->options);
    print_options(global_options);
    if (command->examples)
        printf("\nExamples:\n%s", command->examples);
    return EXIT_SUCCESS;
}

static int refuse_command(char **words, int used)
{
    fputs(words[used] ? "Error: there is no command \"" : "Error: a command must follow \"",
          stderr);
    for (int i = 0; i <= used && words[i]; i++) {
        fputs(i ? " " : "", stderr);
        print_text(stderr, words[i]);
    }
    fputs("\"\nHint: Use one of these.\n", stderr);
    print_commands(stderr, words, used);
    return EXIT_USAGE;
}

static bool is_any(const char *word, const char *first, const char *second)
{
    return word && (strcmp(word, first) == 0 || strcmp(word, second) == 0);
}

static int run(struct cli *cli, int argc, char **argv)
{
    char **words = argv + 1 + count_global_words(argv + 1);
    if (is_any(*words, "--version", "version"))
        return printf("lattice %s\n", lattice_version()) < 0;
    bool wants_help = is_any(*words, "help", "--help") || is_any(*words, "-h", "-h");
    int used;
    cli->command = find_command(words + wants_help, &used);
    if (!cli->command) {
        char **names = words + wants_help;
        bool is_question = names[used] ? is_any(names[used], "--help", "-h") : wants_help || !used;
        return is_question ? print_overview(names, used) : refuse_command(names, used);
    }

    /* What remains is options and operands, wherever they stood. */
    used += wants_help;
    memmove(words, words + used, (size_t)(argv + argc + 1 - words - used) * sizeof(*words));
    argc -= used;
    if (cli->command->reads_own_options) {
        cli->operands = wants_help ? (char *[]){ "--help", NULL } : argv + 1;
        return cli->command->run(cli);
    }
    read_arguments(cli, argc, argv);
    return wants_help || option(cli, "help") ? print_command_help(cli->command)
                                             : cli->command->run(cli);
}

int main(int argc, char **argv)
{
    static struct cli cli;
    open_standard_streams();
    cli.options = checked(json_object());
    cli.words = checked(calloc((size_t)argc + 1, sizeof(*argv)));
    memcpy(cli.words, argv, (size_t)argc * sizeof(*argv));
    int exit_code = argc > 0 ? run(&cli, argc, argv) : EXIT_USAGE;
    if (fflush(stdout) != 0 || ferror(stdout))
        die_saying("", "cannot write the output: %s", strerror(errno));
    lattice_client_free(cli.client);
    json_decref(cli.options);
    free(cli.words);
    return exit_code;
}
