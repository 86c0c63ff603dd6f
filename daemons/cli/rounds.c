#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <lattice/units.h>

#include "cli.h"

enum {
    EXIT_INCONCLUSIVE = 3,
    ASK_AGAIN_US = 20000,
};

static json_t *fetch_round(struct cli *cli, uint64_t id)
{
    return call(cli, "GetRound", checked(json_pack("{s:I}", "id", (json_int_t)id)));
}

/* Takes `round`. */
static int print_round(const struct cli *cli, json_t *round)
{
    static const struct column columns[] = {
        { "GPU", "gpu" }, { "JOB", "allocation" }, { "STATE", "state" }, { "DIGEST", "digest" },
        { NULL },
    };
    const char *vote = text_of(round, "vote");
    int exit_code = strcmp(vote, "dissent") == 0        ? EXIT_FAILURE
                    : strcmp(vote, "inconclusive") == 0 ? EXIT_INCONCLUSIVE
                                                        : EXIT_SUCCESS;
    if (!print_document(cli, round) && !option(cli, "quiet")) {
        print_list(cli, columns, json_incref(member(round, "ballots")));
        putchar('\n');
        if (exit_code == EXIT_FAILURE)
            say(cli, "GPU %s differs from the other two.", text_of(round, "dissenter"));
        else if (exit_code == EXIT_INCONCLUSIVE)
            say(cli, "Inconclusive. Each job must succeed, and the work must be deterministic.");
        else
            say(cli, *vote ? "All three agree." : "The round has not ended.");
    }
    json_decref(round);
    return exit_code;
}

static int await_vote(struct cli *cli, uint64_t id)
{
    lattice_error error;
    if (lattice_client_wait_dag(client_of(cli), id, timeout_option(cli), &(lattice_job_state){ 0 },
                                &error) != LATTICE_OK) {
        print_error(&error);
        return error.status == LATTICE_ERR_TIMEOUT ? EXIT_TIMEOUT : EXIT_FAILURE;
    }
    json_t *round;
    /* The leader counts it right after its last job. */
    while (!*text_of(round = fetch_round(cli, id), "vote")) {
        json_decref(round);
        usleep(ASK_AGAIN_US);
    }
    return print_round(cli, round);
}

static int replay(struct cli *cli)
{
    expect_operands(cli, 2, INT_MAX);
    lattice_error error;
    uint64_t walltime_ms = 0, id;
    timeout_option(cli); /* A bad one is refused before anything is submitted. */
    if (option(cli, "walltime") &&
        lattice_duration_parse(option(cli, "walltime"), &walltime_ms, &error) != LATTICE_OK)
        die(&error);
    char *directory = current_directory();
    lattice_job_spec spec = {
        .size = sizeof(spec),
        .command = (const char *const *)cli->operands + 1,
        .tenant = option(cli, "tenant"),
        .vcluster = option(cli, "vcluster"),
        .walltime_seconds = (walltime_ms + 999) / 1000,
        .environment = (const char *const *)environ,
        .working_dir = directory,
        .submit_dir = directory,
        .flags = LATTICE_JOB_INHERIT_UMASK | LATTICE_JOB_INHERIT_LIMITS,
    };
    lattice_status status =
        lattice_client_replay(client_of(cli), cli->operands[0], &spec, &id, &error);
    free(directory);
    if (status != LATTICE_OK)
        return print_error(&error);
    say(cli, "Submitted round %" PRIu64, id);
    fflush(stdout);
    return option(cli, "no-wait") ? print_round(cli, fetch_round(cli, id)) : await_vote(cli, id);
}

static int show(struct cli *cli)
{
    expect_operands(cli, 1, 1);
    return print_round(
        cli, fetch_round(cli, read_number(cli, "a round's id", cli->operands[0], INT64_MAX)));
}

static const struct cli_option replay_options[] = {
    { "walltime", 't', "DURATION", "the time limit of each of the three jobs" },
    { "vcluster", 0, "NAME", "to run them in" },
    { "timeout", 0, "DURATION", "stop waiting after this long, and exit with 124" },
    { "no-wait", 0, NULL, "leave the vote to `trust round`" },
    { NULL },
};

const struct command round_commands[] = {
    { "trust replay", "GPU -- COMMAND...",
      "Run a command on a GPU and on two trusted peers, and compare what it prints", replay,
      replay_options,
      "  lattice trust replay n1:0 -- python step.py --seed 7\n"
      "  lattice trust replay any --walltime 10m -- ./canary\n" },
    { "trust round", "ID", "Show such a round", show, NULL, "  lattice trust round 42\n" },
    { NULL },
};
