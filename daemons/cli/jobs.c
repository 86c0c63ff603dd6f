/* wait, and the commands that change a job. */
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include <lattice/script.h>
#include <lattice/units.h>

#include "cli.h"

/* Never so little that a job which has ended could not be asked about. */
static uint64_t time_left_ms(uint64_t start_ms, uint64_t timeout_ms)
{
    uint64_t spent_ms = now_ms() - start_ms;
    return !timeout_ms ? 0 : spent_ms + 100 > timeout_ms ? 100 : timeout_ms - spent_ms;
}

/* Of an array, it gives the first task that did not complete. */
static lattice_status wait_for_id(struct cli *cli, const json_t *id, uint64_t timeout_ms,
                                  lattice_job **job, lattice_error *error)
{
    uint64_t start_ms = now_ms(), number = number_of(id, "");
    lattice_status status = LATTICE_OK;
    if (json_is_string(id)) {
        char *mark;
        uint64_t array_id = strtoull(text_of(id, ""), &mark, 10);
        status = lattice_client_find_task(client_of(cli), array_id,
                                          (uint32_t)strtoul(mark + 1, NULL, 10), &number, error);
    }
    if (status == LATTICE_OK)
        status = lattice_client_wait(client_of(cli), number, timeout_ms, job, error);
    if (status != LATTICE_OK || json_is_string(id) || (*job)->array_id != number)
        return status;
    lattice_job_free(*job);
    return lattice_client_wait_array(cli->client, number, time_left_ms(start_ms, timeout_ms), job,
                                     error);
}

static int wait_for_job(struct cli *cli, const json_t *id, uint64_t timeout_ms)
{
    lattice_job *job;
    lattice_error error;
    if (wait_for_id(cli, id, timeout_ms, &job, &error) != LATTICE_OK) {
        print_error(&error);
        return error.status == LATTICE_ERR_TIMEOUT ? EXIT_TIMEOUT : EXIT_FAILURE;
    }
    int exit_code = EXIT_SUCCESS;
    if (job->state != LATTICE_JOB_COMPLETED)
        exit_code = job->exit_code > 0 ? job->exit_code : EXIT_FAILURE;
    if (exit_code != EXIT_SUCCESS && !option(cli, "quiet")) {
        fprintf(stderr, "Job %" PRIu64, job->array_id ? job->array_id : job->id);
        if (job->array_id)
            fprintf(stderr, "_%" PRIu32, job->array_index);
        fputs(job->state != LATTICE_JOB_CANCELLED                 ? " failed: "
              : strncmp(job->message, "cancel", strlen("cancel")) ? " was cancelled: "
                                                                  : " was ",
              stderr);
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

/* Adds the job, or all the tasks of an array, and then returns true. */
static bool add_named(struct cli *cli, const json_t *id, json_t *job, json_t *jobs)
{
    bool is_array = names_array(id, job);
    if (is_array) {
        json_t *tasks = call_for_all(cli, "ListAllocations", request_for_tasks(job), "allocations");
        json_array_extend(jobs, tasks);
        json_decref(tasks);
    } else if (job) {
        json_array_append(jobs, job);
    }
    json_decref(job);
    return is_array;
}

int wait_for_jobs(struct cli *cli, const json_t *ids, uint64_t timeout_ms)
{
    int exit_code = EXIT_SUCCESS;
    json_t *jobs = checked(json_array());
    bool is_single = json_array_size(ids) == 1;
    uint64_t start_ms = now_ms();
    for (size_t i = 0; i < json_array_size(ids); i++) {
        const json_t *id = json_array_get(ids, i);
        int code = wait_for_job(cli, id, time_left_ms(start_ms, timeout_ms));
        exit_code = exit_code ? exit_code : code;
        if (wants_document(cli))
            is_single &= !add_named(cli, id, try_call(cli, "GetAllocation", request_for(id)), jobs);
    }
    print_jobs(cli, jobs, is_single);
    return exit_code;
}

uint64_t timeout_option(const struct cli *cli)
{
    uint64_t timeout_ms = 0;
    lattice_error error;
    if (option(cli, "timeout") &&
        lattice_duration_parse(option(cli, "timeout"), &timeout_ms, &error) != LATTICE_OK)
        die(&error);
    return timeout_ms;
}

static int wait_command(struct cli *cli)
{
    expect_operands(cli, 1, INT_MAX);
    uint64_t timeout_ms = timeout_option(cli);
    json_t *ids = read_job_ids(cli);
    int exit_code = wait_for_jobs(cli, ids, timeout_ms);
    json_decref(ids);
    return exit_code;
}

static void confirm(const struct cli *cli, const json_t *id, const json_t *job, const char *done)
{
    json_t *label = checked(format_job_id(job));
    bool is_stopping = strcmp(text_of(job, "reason"), "stopping") == 0 &&
                       strcmp(cli->command->method, "Cancel") == 0;
    if (names_array(id, job))
        say(cli, "%s array %" PRIu64, done, number_of(id, ""));
    else
        say(cli, "%s job %s", is_stopping ? "Stopping" : done, text_of(label, ""));
    json_decref(label);
}

/* Takes `ids`, and `change`, which may be NULL. One that fails does not stop the rest. */
static int change_jobs(struct cli *cli, json_t *ids, json_t *change, const char *done)
{
    json_t *jobs = checked(json_array());
    bool is_single = cli->operand_count && json_array_size(ids) == 1;
    int exit_code = EXIT_SUCCESS;
    for (size_t i = 0; i < json_array_size(ids); i++) {
        const json_t *id = json_array_get(ids, i);
        json_t *request = request_for(id);
        if (change && json_object_update(request, change) != 0)
            checked(NULL);
        json_t *job = try_call(cli, cli->command->method, request);
        if (job)
            confirm(cli, id, job, done);
        else
            exit_code = EXIT_FAILURE;
        if (wants_document(cli))
            is_single &= !add_named(cli, id, job, jobs);
        else
            json_decref(job);
    }
    print_jobs(cli, jobs, is_single);
    json_decref(ids);
    json_decref(change);
    return exit_code;
}

/* Those that wait come first, or they would start on the nodes that the running ones leave; and
 * later ones before those that they may depend on. Without a filter, one call takes an array. */
static json_t *list_own_live_jobs(struct cli *cli)
{
    json_t *states = option(cli, "state") ? json_string(option(cli, "state"))
                                          : json_pack("[sss]", "Pending", "Suspended", "Running");
    json_t *request = checked(json_pack("{s:o s:b s:s?}", "state", states, "mine", true, "tenant",
                                        option(cli, "tenant")));
    json_t *jobs = call_for_all(cli, "ListAllocations", request, "allocations");
    json_t *ids = checked(json_array()), *running = checked(json_array());
    bool is_running = false;
    for (size_t i = json_array_size(jobs); i-- > 0;) {
        const json_t *job = json_array_get(jobs, i);
        uint64_t array_id = option(cli, "state") ? 0 : number_of(job, "array_id");
        is_running |= strcmp(text_of(job, "state"), "Running") == 0 ||
                      strcmp(text_of(job, "state"), "Checkpointing") == 0;
        if (array_id && i > 0 && array_id == number_of(json_array_get(jobs, i - 1), "array_id"))
            continue;
        json_array_append_new(is_running ? running : ids,
                              array_id ? json_incref(member(job, "array_id")) : format_job_id(job));
        is_running = false;
    }
    json_array_extend(ids, running);
    json_decref(running);
    json_decref(jobs);
    return ids;
}

static bool is_live_state(const char *state)
{
    static const char *const live[] = { "pending", "staging", "suspended", "running",
                                        "checkpointing" };
    for (size_t i = 0; i < sizeof(live) / sizeof(*live); i++) {
        if (strcasecmp(state, live[i]) == 0)
            return true;
    }
    return false;
}

static int cancel(struct cli *cli)
{
    bool is_sweep = option(cli, "all-mine") != NULL;
    if (option(cli, "state") && !is_sweep)
        die_of_usage(cli, "--state goes with --all-mine");
    const char *state = option(cli, "state");
    if (state && !is_live_state(state))
        die_of_usage(cli, "only jobs that wait or run can be cancelled, not \"%s\" ones", state);
    expect_operands(cli, is_sweep ? 0 : 1, is_sweep ? 0 : INT_MAX);
    return change_jobs(cli, is_sweep ? list_own_live_jobs(cli) : read_job_ids(cli), NULL,
                       "Cancelled");
}

static int release(struct cli *cli)
{
    expect_operands(cli, 1, INT_MAX);
    return change_jobs(cli, read_job_ids(cli), NULL, "Released");
}

static int hold(struct cli *cli)
{
    expect_operands(cli, 1, INT_MAX);
    return change_jobs(cli, read_job_ids(cli), NULL, "Held");
}

static int requeue(struct cli *cli)
{
    expect_operands(cli, 1, INT_MAX);
    json_t *ids = read_job_ids(cli);
    return change_jobs(cli, ids, checked(json_pack("{s:b}", "hold", option(cli, "hold") != NULL)),
                       "Requeued");
}

static int send_signal(struct cli *cli)
{
    expect_operands(cli, 2, INT_MAX);
    int number = find_signal(cli->operands[0]);
    if (number <= 0)
        die_of_usage(cli, "there is no signal \"%s\"", cli->operands[0]);
    const char *step = option(cli, "step"), *scope = option(cli, "to");
    if (step && scope)
        die_of_usage(cli, "give either --step or --to");
    if (scope && strcmp(scope, "script") != 0 && strcmp(scope, "steps") != 0 &&
        strcmp(scope, "all") != 0)
        die_of_usage(cli, "--to must be script, steps or all, not \"%s\"", scope);
    uint64_t step_number = step ? read_number(cli, "--step", step, UINT32_MAX) : 0;
    struct cli rest = *cli;
    rest.operands++;
    rest.operand_count--;
    json_t *ids = read_job_ids(&rest), *change = checked(json_pack("{s:i}", "signal", number));
    if (step)
        json_object_set_new(change, "step", checked(json_integer((json_int_t)step_number)));
    else if (!scope || strcmp(scope, "steps") != 0)
        json_object_set_new(change, "scope", checked(json_string(scope ? scope : "all")));
    return change_jobs(cli, ids, change, "Signalled");
}

static void add_text_change(const struct cli *cli, json_t *change, const char *name)
{
    if (option(cli, name))
        json_object_set_new(change, name, checked(json_string(option(cli, name))));
}

/* The value is read as `lattice submit` reads the option of that name. */
static void add_change(const struct cli *cli, json_t *change, const char *name, const char *key)
{
    if (!option(cli, name))
        return;
    json_t *word = checked(json_sprintf("--%s=%s", name, option(cli, name)));
    lattice_submission_options options = {
        .size = sizeof(options),
        .arguments = (const char *[]){ text_of(word, ""), "--", "true", NULL },
    };
    lattice_submission *submission;
    lattice_error error;
    if (lattice_submission_new(&options, &submission, &error) != LATTICE_OK) {
        print_error(&error);
        exit(EXIT_USAGE);
    }
    const lattice_job_spec *spec = lattice_submission_get_spec(submission);
    if (spec->qos)
        die_of_usage(cli, "--priority must be a number from 0 to 10 here, not \"%s\"", spec->qos);
    /* Only one of them is set. */
    json_int_t value = (json_int_t)spec->walltime_seconds + spec->priority_class + spec->nice;
    json_object_set_new(change, key, checked(json_integer(value)));
    lattice_submission_free(submission);
    json_decref(word);
}

static int update(struct cli *cli)
{
    expect_operands(cli, 1, INT_MAX);
    json_t *ids = read_job_ids(cli), *change = checked(json_object());
    add_change(cli, change, "walltime", "walltime_seconds");
    add_change(cli, change, "priority", "preemption_class");
    add_change(cli, change, "nice", "nice");
    add_text_change(cli, change, "name");
    add_text_change(cli, change, "comment");
    if (json_object_size(change) == 0)
        die_of_usage(cli, "give --walltime, --priority, --nice, --name or --comment");
    return change_jobs(cli, ids, change, "Updated");
}

static const struct cli_option wait_options[] = {
    { "timeout", 0, "DURATION", "give up after this long, and exit with 124" },
    { NULL },
};

static const struct cli_option cancel_options[] = {
    { "all-mine", 0, NULL, "all of your own jobs" },
    { "state", 0, "STATE",
      "with --all-mine: only those in this state, such as pending or running" },
    { NULL },
};

static const struct cli_option update_options[] = {
    { "walltime", 0, "TIME", "the whole time limit, as 90m, 2:00:00 or unlimited" },
    { "priority", 0, "CLASS", "0 to 10; only an operator may raise it" },
    { "nice", 0, "N", "higher waits longer" },
    { "name", 0, "NAME", "its output files keep the one that it had" },
    { "comment", 0, "TEXT", "any note" },
    { NULL },
};

static const struct cli_option requeue_options[] = {
    { "hold", 0, NULL, "then wait for `lattice release`" },
    { NULL },
};

static const struct cli_option signal_options[] = {
    { "to", 0, "WHOM", "script, steps, or by default all of the job's processes" },
    { "step", 0, "N", "only the ranks of that step" },
    { NULL },
};

const struct command job_commands[] = {
    { "wait", "ID...", "Wait for jobs to end, and exit as they did", wait_command, wait_options,
      "  lattice wait 42 && echo done\n"
      "  lattice wait --timeout 10m 42 43\n" },
    { "cancel", "ID...", "Cancel jobs, with SIGTERM and then SIGKILL", cancel, cancel_options,
      "  lattice cancel 42 50_3\n"
      "  lattice cancel --all-mine --state pending\n",
      "Cancel" },
    { "signal", "SIGNAL ID...", "Send a signal to running jobs", send_signal, signal_options,
      "  lattice signal USR1 42 --to script\n"
      "  lattice signal KILL 42 --step 3\n",
      "Signal" },
    { "hold", "ID...", "Keep jobs from starting", hold, NULL, "  lattice hold 42\n", "Hold" },
    { "release", "ID...", "Let held jobs start", release, NULL, "  lattice release 42\n",
      "Release" },
    { "requeue", "ID...", "Stop jobs, and have them run again", requeue, requeue_options,
      "  lattice requeue 42\n", "Requeue" },
    { "update", "ID...", "Change the time limit, priority or name of jobs", update, update_options,
      "  lattice update 42 --walltime 2h\n"
      "  lattice update 42 --priority 1 --nice 100\n",
      "Update" },
    { NULL },
};
