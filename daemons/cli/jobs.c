/* wait, cancel and release. */
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include <lattice/units.h>

#include "cli.h"

enum {
    EXIT_TIMEOUT = 124
}; /* As timeout(1) exits. */

static json_t *request_for(const json_t *id)
{
    return checked(json_pack("{s:O}", "id", id));
}

static int wait_for_job(struct cli *cli, uint64_t id, uint64_t timeout_ms)
{
    lattice_job *job;
    lattice_error error;
    if (lattice_client_wait(client_of(cli), id, timeout_ms, &job, &error) != LATTICE_OK) {
        print_error(&error);
        return error.status == LATTICE_ERR_TIMEOUT ? EXIT_TIMEOUT : EXIT_FAILURE;
    }
    int exit_code = EXIT_SUCCESS;
    if (job->state != LATTICE_JOB_COMPLETED)
        exit_code = job->exit_code > 0 ? job->exit_code : EXIT_FAILURE;
    if (exit_code != EXIT_SUCCESS && !option(cli, "quiet")) {
        fprintf(stderr, "Job %" PRIu64 " %s", id,
                job->state == LATTICE_JOB_CANCELLED ? "was " : "failed: ");
        print_text(stderr, job->message);
        fputc('\n', stderr);
    }
    lattice_job_free(job);
    return exit_code;
}

/* An object for one job that was asked for, and a list for several. */
static void print_jobs(const struct cli *cli, json_t *jobs, bool is_single)
{
    if (!is_single || json_array_size(jobs))
        print_document(cli, is_single ? json_array_get(jobs, 0) : jobs);
    json_decref(jobs);
}

int wait_for_jobs(struct cli *cli, const json_t *ids, uint64_t timeout_ms)
{
    int exit_code = EXIT_SUCCESS;
    json_t *jobs = checked(json_array());
    uint64_t start_ms = now_ms();
    for (size_t i = 0; i < json_array_size(ids); i++) {
        const json_t *id = json_array_get(ids, i);
        /* Never so little that a job which has ended could not be asked about. */
        uint64_t spent_ms = i ? now_ms() - start_ms : 0;
        uint64_t left_ms = spent_ms && spent_ms + 100 > timeout_ms ? 100 : timeout_ms - spent_ms;
        int code = wait_for_job(cli, number_of(id, ""), timeout_ms ? left_ms : 0);
        exit_code = exit_code ? exit_code : code;
        if (wants_document(cli))
            json_array_append_new(jobs, try_call(cli, "GetAllocation", request_for(id)));
    }
    print_jobs(cli, jobs, json_array_size(ids) == 1);
    return exit_code;
}

static int wait_command(struct cli *cli)
{
    expect_operands(cli, 1, INT_MAX);
    uint64_t timeout_ms = 0;
    lattice_error error;
    if (option(cli, "timeout") &&
        lattice_duration_parse(option(cli, "timeout"), &timeout_ms, &error) != LATTICE_OK)
        die(&error);
    json_t *ids = read_job_ids(cli);
    int exit_code = wait_for_jobs(cli, ids, timeout_ms);
    json_decref(ids);
    return exit_code;
}

/* Takes `ids`. One that fails does not stop the rest. */
static int change_jobs(struct cli *cli, json_t *ids, const char *done)
{
    json_t *jobs = checked(json_array());
    for (size_t i = 0; i < json_array_size(ids); i++) {
        json_t *job = try_call(cli, cli->command->method, request_for(json_array_get(ids, i)));
        if (job)
            say(cli, "%s job %" PRIu64,
                strcmp(text_of(job, "reason"), "stopping") == 0 ? "Stopping" : done,
                number_of(job, "id"));
        json_array_append_new(jobs, job);
    }
    int exit_code = json_array_size(jobs) == json_array_size(ids) ? EXIT_SUCCESS : EXIT_FAILURE;
    print_jobs(cli, jobs, cli->operand_count && json_array_size(ids) == 1);
    json_decref(ids);
    return exit_code;
}

/* Pending ones come first, or they would start on the nodes that the running ones leave. */
static json_t *list_own_live_jobs(struct cli *cli)
{
    static const char *const live_states[] = { "Pending", "Running" };
    json_t *states = option(cli, "state") ? json_string(option(cli, "state"))
                                          : json_pack("[ss]", live_states[0], live_states[1]);
    json_t *request = checked(json_pack("{s:o s:b s:s?}", "state", states, "mine", true, "tenant",
                                        option(cli, "tenant")));
    json_t *jobs = call_for_all(cli, "ListAllocations", request, "allocations"),
           *ids = checked(json_array());
    for (size_t pass = 0; pass < 2; pass++) {
        for (size_t i = json_array_size(jobs); i-- > 0;) {
            if (strcmp(text_of(json_array_get(jobs, i), "state"), live_states[pass]) == 0)
                json_array_append(ids, member(json_array_get(jobs, i), "id"));
        }
    }
    json_decref(jobs);
    return ids;
}

static int cancel(struct cli *cli)
{
    bool is_sweep = option(cli, "all-mine") != NULL;
    if (option(cli, "state") && !is_sweep)
        die_of_usage(cli, "--state goes with --all-mine");
    const char *state = option(cli, "state");
    if (state && strcasecmp(state, "pending") != 0 && strcasecmp(state, "running") != 0)
        die_of_usage(cli, "only pending and running jobs can be cancelled, not \"%s\"", state);
    expect_operands(cli, is_sweep ? 0 : 1, is_sweep ? 0 : INT_MAX);
    return change_jobs(cli, is_sweep ? list_own_live_jobs(cli) : read_job_ids(cli), "Cancelled");
}

static int release(struct cli *cli)
{
    expect_operands(cli, 1, INT_MAX);
    return change_jobs(cli, read_job_ids(cli), "Released");
}

static const struct cli_option wait_options[] = {
    { "timeout", 0, "DURATION", "give up after this long, and exit with 124" },
    { NULL },
};

static const struct cli_option cancel_options[] = {
    { "all-mine", 0, NULL, "all of your own jobs" },
    { "state", 0, "STATE", "with --all-mine: only the pending ones, or the running" },
    { NULL },
};

const struct command job_commands[] = {
    { "wait", "ID...", "Wait for jobs to end, and exit as they did", wait_command, wait_options,
      "  lattice wait 42 && echo done\n"
      "  lattice wait --timeout 10m 42 43\n" },
    { "cancel", "ID...", "Cancel jobs, with SIGTERM and then SIGKILL", cancel, cancel_options,
      "  lattice cancel 42 43\n"
      "  lattice cancel --all-mine --state pending\n",
      "Cancel" },
    { "release", "ID...", "Let jobs start that were submitted with --hold", release, NULL,
      "  lattice release 42\n", "Release" },
    { NULL },
};
