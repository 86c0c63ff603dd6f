#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"

static uint64_t read_dag_id(const struct cli *cli)
{
    expect_operands(cli, 1, 1);
    const char *text = cli->operands[0];
    text += strncmp(text, "dag-", strlen("dag-")) == 0 ? strlen("dag-") : 0;
    return read_number(cli, "a DAG's id", text, INT64_MAX);
}

static json_t *call_about(struct cli *cli, const char *method, uint64_t id)
{
    return call(cli, method, checked(json_pack("{s:I}", "id", (json_int_t)id)));
}

static void report_failure(const json_t *dag)
{
    bool is_cancelled = strcmp(text_of(dag, "state"), "Cancelled") == 0;
    fprintf(stderr, "DAG %" PRIu64 " %s", number_of(dag, "id"),
            is_cancelled ? "was cancelled" : "failed");
    const char *before = " in ";
    for (size_t i = 0; !is_cancelled && i < json_array_size(member(dag, "allocations")); i++) {
        const json_t *step = json_array_get(member(dag, "allocations"), i);
        if (!number_of(step, "failed") && !number_of(step, "cancelled"))
            continue;
        fputs(before, stderr);
        print_text(stderr, text_of(step, "name"));
        fprintf(stderr, " (job %" PRIu64 ")", number_of(step, "id"));
        before = ", ";
    }
    fputc('\n', stderr);
}

static int wait_for_dag(struct cli *cli, uint64_t id, uint64_t timeout_ms)
{
    lattice_job_state state;
    lattice_error error;
    if (lattice_client_wait_dag(client_of(cli), id, timeout_ms, &state, &error) != LATTICE_OK) {
        print_error(&error);
        return error.status == LATTICE_ERR_TIMEOUT ? EXIT_TIMEOUT : EXIT_FAILURE;
    }
    json_t *dag = call_about(cli, "GetDag", id);
    print_document(cli, dag);
    if (state != LATTICE_JOB_COMPLETED && !option(cli, "quiet"))
        report_failure(dag);
    json_decref(dag);
    return state == LATTICE_JOB_COMPLETED ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int submit(struct cli *cli)
{
    expect_operands(cli, 1, 1);
    char *directory = current_directory();
    lattice_job_spec defaults = {
        .size = sizeof(defaults),
        .tenant = option(cli, "tenant"),
        .vcluster = option(cli, "vcluster"),
        .environment = (const char *const *)environ,
        .working_dir = directory,
        .submit_dir = directory,
        .flags = LATTICE_JOB_INHERIT_UMASK | LATTICE_JOB_INHERIT_LIMITS |
                 (option(cli, "check") ? LATTICE_JOB_CHECK_ONLY : 0),
    };
    uint64_t id;
    uint32_t count;
    lattice_error error;
    lattice_status status =
        lattice_client_submit_dag(client_of(cli), cli->operands[0], &defaults, &id, &count, &error);
    free(directory);
    if (status != LATTICE_OK)
        return print_error(&error);

    bool waits = option(cli, "wait") && !option(cli, "check");
    const char *plural = count == 1 ? "" : "s";
    json_t *reply =
        checked(json_pack("{s:I s:I}", "id", (json_int_t)id, "allocations", (json_int_t)count));
    if (option(cli, "check")) {
        say(cli, "The DAG would be accepted, with %" PRIu32 " allocation%s. Nothing was submitted.",
            count, plural);
    } else if (option(cli, "parsable")) {
        add_option(cli, "output", "table");
        printf("%" PRIu64 "\n", id);
    } else {
        say(cli, "Submitted DAG %" PRIu64 " with %" PRIu32 " allocation%s", id, count, plural);
    }
    if (!waits)
        print_document(cli, reply);
    json_decref(reply);
    fflush(stdout);
    return waits ? wait_for_dag(cli, id, 0) : EXIT_SUCCESS;
}

static int wait_command(struct cli *cli)
{
    uint64_t id = read_dag_id(cli);
    return wait_for_dag(cli, id, timeout_option(cli));
}

static json_t *format_step_state(const json_t *step)
{
    return json_string(state_of_step(step));
}

static json_t *format_tasks(const json_t *step)
{
    static const char *const kinds[] = { "completed", "failed", "cancelled", "skipped", "running" };
    char text[200] = "";
    uint64_t waiting = number_of(step, "tasks");
    size_t used = 0;
    for (size_t i = 0; number_of(step, "tasks") > 1 && i <= sizeof(kinds) / sizeof(*kinds); i++) {
        const char *kind = i < sizeof(kinds) / sizeof(*kinds) ? kinds[i] : NULL;
        uint64_t count = kind ? number_of(step, kind) : waiting;
        waiting -= count;
        if (count)
            used += (size_t)snprintf(text + used, sizeof(text) - used, "%s%" PRIu64 " %s",
                                     used ? ", " : "", count, kind ? kind : "waiting");
    }
    return json_string(text);
}

static void print_dag(const struct cli *cli, const json_t *dag)
{
    static const struct column columns[] = {
        { "STEP", "name" },
        { "JOB", "id" },
        { "STATE", "", format_step_state },
        { "DEPENDS ON", "depends_on", format_dependencies },
        { "TASKS", "", format_tasks },
        { NULL },
    };
    printf("DAG %" PRIu64 " (", number_of(dag, "id"));
    print_text(stdout, text_of(dag, "name"));
    fputs("): ", stdout);
    print_state(cli, text_of(dag, "state"));
    puts("\n");
    if (option(cli, "graph"))
        print_graph(cli, member(dag, "allocations"));
    else
        print_list(cli, columns, json_incref(member(dag, "allocations")));
}

static int status(struct cli *cli)
{
    json_t *dag = call_about(cli, "GetDag", read_dag_id(cli));
    if (!print_document(cli, dag))
        print_dag(cli, dag);
    json_decref(dag);
    return EXIT_SUCCESS;
}

static int list(struct cli *cli)
{
    static const struct column columns[] = {
        { "ID", "id" },
        { "NAME", "name" },
        { "USER", "user" },
        { "TENANT", "tenant", .shown = WHEN_WIDE },
        { "STATE", "state" },
        { "STEPS", "allocation_count" },
        { "SUBMITTED", "submit_time_ms", format_time },
        { "ENDED", "end_time_ms", format_time },
        { NULL },
    };
    expect_operands(cli, 0, 0);
    json_t *request =
        checked(json_pack("{s:o s:s? s:s?}", "state", split_commas(member(cli->options, "state")),
                          "user", option(cli, "user"), "tenant", option(cli, "tenant")));
    print_list(cli, columns, call_for_all(cli, "ListDags", request, "dags"));
    return EXIT_SUCCESS;
}

static int cancel(struct cli *cli)
{
    json_t *dag = call_about(cli, "CancelDag", read_dag_id(cli));
    say(cli, "%s DAG %" PRIu64, number_of(dag, "end_time_ms") ? "Cancelled" : "Stopping",
        number_of(dag, "id"));
    print_document(cli, dag);
    json_decref(dag);
    return EXIT_SUCCESS;
}

static const struct cli_option submit_options[] = {
    { "vcluster", 0, "NAME", "for the steps that name none" },
    { "parsable", 0, NULL, "print only the DAG's id" },
    { "wait", 'W', NULL, "wait for it to end, and exit with 1 unless it completed" },
    { "check", 0, NULL, "ask the server if it would accept it, and submit nothing" },
    { NULL },
};

static const struct cli_option status_options[] = {
    { "graph", 0, NULL, "draw the steps with their dependencies" },
    { NULL },
};

static const struct cli_option list_options[] = {
    { "state", 0, "STATE,...", "running, completed, failed or cancelled" },
    { "user", 'u', "NAME", "only that user's" },
    { NULL },
};

static const struct cli_option wait_options[] = {
    { "timeout", 0, "DURATION", "give up after this long, and exit with 124" },
    { NULL },
};

const struct command dag_commands[] = {
    { "dag submit", "FILE", "Submit a workflow from a YAML file", submit, submit_options,
      "  lattice dag submit workflow.yaml\n"
      "  lattice dag submit --check workflow.yaml\n" },
    { "dag status", "ID", "Show a workflow and its steps", status, status_options,
      "  lattice dag status 42\n"
      "  lattice dag status 42 --graph\n" },
    { "dag list", "", "Show the workflows that you may see", list, list_options,
      "  lattice dag list --state running\n" },
    { "dag wait", "ID", "Wait for a workflow, and exit with 1 unless it completed", wait_command,
      wait_options, "  lattice dag wait 42 --timeout 2h\n" },
    { "dag cancel", "ID", "Cancel all the steps of a workflow", cancel, NULL,
      "  lattice dag cancel 42\n" },
    { NULL },
};
