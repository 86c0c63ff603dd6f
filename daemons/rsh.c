/* What mpirun runs in place of ssh: a command on one of the job's nodes, as a step of one task. */
#include <pwd.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <lattice/launch.h>

#include "program.h"

enum {
    EXIT_NOT_RUN = 255 /* As in ssh. */
};

static const char usage[] = "Usage: lattice-rsh [-n] NODE COMMAND...\n"
                            "Runs a shell command on a node of the job that it is called in.\n";

static int refuse(const char *message, const char *hint)
{
    fprintf(stderr, "Error: %s\nHint: %s\n", message, hint);
    return EXIT_NOT_RUN;
}

/* Those that launchers give to ssh mean nothing here, but for -n. */
static bool read_options(int argc, char **argv, int *input_fd)
{
    for (int letter; (letter = getopt(argc, argv, "+nqxTo:")) != -1;) {
        if (letter == '?')
            return false;
        if (letter == 'n')
            *input_fd = -1;
    }
    return optind < argc;
}

static uint64_t number_in(const char *variable)
{
    const char *text = getenv(variable);
    return text ? strtoull(text, NULL, 10) : 0;
}

/* NULL when memory runs out. */
static char *join(char **words)
{
    size_t size = 1;
    for (char **word = words; *word; word++)
        size += strlen(*word) + 1;
    char *line = calloc(size, 1), *end = line;
    for (char **word = words; line && *word; word++)
        end = stpcpy(stpcpy(end, word == words ? "" : " "), *word);
    return line;
}

/* Open MPI writes for the user's login shell, in one of two languages. */
static const char *choose_shell(void)
{
    const struct passwd *account = getpwuid(getuid());
    return account && strstr(account->pw_shell, "csh") ? account->pw_shell : "/bin/sh";
}

static lattice_status follow(lattice_step *step, int input_fd, int *exit_code, lattice_error *error)
{
    const lattice_step_event *event;
    lattice_status status =
        lattice_step_set_streams(step, input_fd, STDOUT_FILENO, STDERR_FILENO, 0, error);
    while (status == LATTICE_OK &&
           (status = lattice_step_wait(step, 0, &event, error)) == LATTICE_OK) {
        bool has_ended = event->kind == LATTICE_STEP_ENDED;
        if ((has_ended || event->kind == LATTICE_STEP_NOTICE) && event->size)
            fprintf(stderr, "lattice-rsh: %s\n", event->data);
        if (has_ended) {
            *exit_code = event->exit_code;
            break;
        }
    }
    return status;
}

static int run(uint64_t job_id, const char *node, const char *line, int input_fd)
{
    char directory[4096];
    lattice_step_spec spec = {
        .size = sizeof(spec),
        .command = (const char *[]){ choose_shell(), "-c", line, NULL },
        .name = "rsh",
        .environment = (const char *const *)environ,
        .working_dir = getcwd(directory, sizeof(directory)),
        .input = input_fd < 0 ? "none" : NULL,
        .nodelist = node,
        .flags = LATTICE_STEP_DIRECT | LATTICE_STEP_UNBUFFERED | LATTICE_STEP_OVERCOMMIT |
                 LATTICE_STEP_INHERIT_UMASK | LATTICE_STEP_INHERIT_LIMITS,
        .nodes = 1,
        .tasks = 1,
        .pmi = LATTICE_OFFER_NONE,
    };
    /* The one task starts all of its node's ranks, and so needs all of their GPUs. */
    if (number_in("SLURM_GPUS_PER_TASK"))
        spec.gpus_per_node = (uint32_t)number_in("LATTICE_GPUS_ON_NODE");

    lattice_client *client = NULL;
    lattice_step *step = NULL;
    lattice_error error;
    int exit_code = EXIT_NOT_RUN;
    if (lattice_client_new(NULL, &client, &error) != LATTICE_OK ||
        lattice_step_new(client, job_id, &spec, &step, &error) != LATTICE_OK ||
        follow(step, input_fd, &exit_code, &error) != LATTICE_OK)
        print_error(&error);
    lattice_step_free(step);
    lattice_client_free(client);
    return exit_code;
}

int main(int argc, char **argv)
{
    open_standard_streams();
    if (argc == 2 && (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "--version") == 0)) {
        printf("lattice-rsh %s\n%s", lattice_version(), usage);
        return EXIT_SUCCESS;
    }
    int input_fd = STDIN_FILENO;
    const char *node = read_options(argc, argv, &input_fd) ? argv[optind++] : NULL;
    if (!node || !read_options(argc, argv, &input_fd))
        return refuse("lattice-rsh needs a node and a command", "Run lattice-rsh --help.");
    uint64_t job_id = number_in("LATTICE_ALLOC_ID");
    if (!job_id)
        return refuse("lattice-rsh works only inside a job", "Use `lattice launch` elsewhere.");
    char *line = join(argv + optind);
    int exit_code =
        line ? run(job_id, node, line, input_fd) : refuse("out of memory", "Try again.");
    free(line);
    return exit_code;
}
