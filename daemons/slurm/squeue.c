#include <stdlib.h>
#include <string.h>

#include "report.h"

static const struct cli_option options[] = {
    { "jobs", 'j', "[IDS]", "only these jobs" },
    { "steps", 's', "[IDS]", "list steps, or only these" },
    { "me", 0, NULL, "only your own" },
    { "users", 'u', "LIST", "only those of these users" },
    { "names", 'n', "LIST", "only those with these names" },
    { "states", 't', "LIST", "only those in these states, or all" },
    { "partitions", 'p', "LIST", "only those in these vClusters" },
    { "accounts", 'A', "LIST", "only those of these accounts" },
    { "qos", 'q', "LIST", "only those with these QOS" },
    { "reservation", 'R', "NAME", "only those in this reservation" },
    { "nodelist", 'w', "HOSTS", "only those on these nodes" },
    { "array", 'r', NULL, "give each task of an array a line" },
    { "start", 0, NULL, "show when waiting jobs should start" },
    { "long", 'l', NULL, "show more" },
    { "format", 'o', "FORMAT", "fields by letter, as \"%.18i %T\"" },
    { "Format", 'O', "FORMAT", "fields by name, as JobID:12,State" },
    { "sort", 'S', "LETTERS", "the order, as P,-p" },
    { "noheader", 'h', NULL, "print no titles" },
    { "iterate", 'i', "SECONDS", "print it again and again" },
    { "clusters", 'M', "NAMES", "this cluster, or all" },
    /* Nothing is hidden or federated, so these change nothing. */
    { "all", 'a' },
    { "hide" },
    { "local" },
    { "federation" },
    { "only-job-state" },
    { "priority", 'P' },
    { "verbose", 'v' },
    { NULL },
};

static json_t *show_place(const json_t *job)
{
    bool has_reason = has_text(job, "status", "PENDING") || has_text(job, "status", "FAILED") ||
                      has_text(job, "status", "TIMEOUT") ||
                      has_text(job, "status", "OUT_OF_MEMORY");
    return has_reason ? json_sprintf("(%s)", text_of(job, "why"))
                      : json_string(text_of(job, "nodelist"));
}

static json_t *show_host(const json_t *name)
{
    return json_string(*text_of(name, "") ? text_of(name, "") : "n/a");
}

static json_t *show_priority(const json_t *class)
{
    return json_sprintf("%.14f", (double)number_of(class, "") / 10);
}

/* As wait(2) gives it. */
static json_t *show_wait_status(const json_t *job)
{
    int signal = (int)number_of(job, "signal");
    return json_sprintf("%d", signal ? signal : (int)number_of(job, "exit_code") << 8);
}

static json_t *show_any_layout(const json_t *unused)
{
    (void)unused;
    return json_string("*:*:*");
}

static const struct field job_fields[] = {
    { "ACCOUNT", "account", show_or_null, "Account", 'a' },
    { "JOBID", "id", NULL, "JobID", 'A' },
    { "TRES_PER_NODE", "spec.resources.constraints", show_gpus, "tres-per-node gres", 'b' },
    { "EXEC_HOST", "first_node", show_host, "BatchHost", 'B' },
    { "MIN_CPUS", "least_cpus", NULL, "MinCpus", 'c' },
    { "CPUS", "size.cpu", NULL, "NumCPUs", 'C' },
    { "MIN_TMP_DISK", "spec.resources.constraints.scratch_bytes", show_memory, "MinTmpDisk", 'd' },
    { "NODES", "size.node", NULL, "NumNodes", 'D' },
    { "END_TIME", "ends_ms", show_date, "EndTime", 'e' },
    { "DEPENDENCY", "spec.depends_on", show_dependencies, "Dependency", 'E' },
    { "FEATURES", "spec.resources.constraints.features", show_constraint, "Feature", 'f' },
    { "ARRAY_JOB_ID", "group_id", NULL, "ArrayJobID", 'F' },
    { "GROUP", "gid", show_group, "GroupName", 'g' },
    { "GROUP", "gid", NULL, "GroupID", 'G' },
    { "OVER_SUBSCRIBE", "shared", show_oversubscribe, "OverSubscribe", 'h' },
    { "SOCKETS_PER_NODE", NULL, show_any, "Sockets", 'H' },
    { "JOBID", "label", NULL, "JobArrayID", 'i' },
    { "CORES_PER_SOCKET", NULL, show_any, "Cores", 'I' },
    { "NAME", "name", NULL, "Name", 'j' },
    { "THREADS_PER_CORE", NULL, show_any, "Threads", 'J' },
    { "COMMENT", "spec.comment", show_or_null, "Comment", 'k' },
    { "ARRAY_TASK_ID", "index", show_or_na, "ArrayTaskID", 'K' },
    { "TIME_LIMIT", "limit", show_clock, "TimeLimit", 'l' },
    { "TIME_LEFT", "left", show_clock, "TimeLeft", 'L' },
    { "MIN_MEMORY", "least_memory", show_memory, "MinMemory", 'm' },
    { "TIME", "elapsed", show_clock, "TimeUsed", 'M' },
    { "REQ_NODES", "spec.resources.constraints.nodelist", NULL, "ReqNodes", 'n' },
    { "NODELIST", "nodelist", NULL, "NodeList", 'N' },
    { "COMMAND", "spec", show_command, "Command", 'o' },
    { "CONTIGUOUS", NULL, show_flag, "Contiguous", 'O' },
    { "PRIORITY", "priority", show_priority, "Priority", 'p' },
    { "PARTITION", "vcluster", NULL, "Partition", 'P' },
    { "QOS", "spec.qos", show_or_null, "QOS", 'q' },
    { "PRIORITY", "priority", NULL, "PriorityLong", 'Q' },
    { "REASON", "why", NULL, "Reason", 'r' },
    { "NODELIST(REASON)", "", show_place, "ReasonList", 'R' },
    { "START_TIME", "starts_ms", show_date, "StartTime", 'S' },
    { "ST", "status", show_state_code, "StateCompact", 't' },
    { "STATE", "status", NULL, "State", 'T' },
    { "USER", "user", NULL, "UserName", 'u' },
    { "UID", "uid", NULL, "UserID", 'U' },
    { "RESERVATION", "spec.reservation", show_or_null, "Reservation", 'v' },
    { "SUBMIT_TIME", "submit_time_ms", show_date, "SubmitTime", 'V' },
    { "WCKEY", NULL, show_or_null, "WCKey", 'w' },
    { "LICENSES", NULL, show_or_null, "Licenses", 'W' },
    { "EXC_NODES", "spec.resources.constraints.exclude", NULL, NULL, 'x' },
    { "CORE_SPEC", NULL, show_or_na, "CoreSpec", 'X' },
    { "NICE", "spec.lifecycle.nice", show_number, "Nice", 'y' },
    { "SCHEDNODES", NULL, show_or_null, "SchedNodes", 'Y' },
    { "S:C:T", NULL, show_any_layout, "SCT", 'z' },
    { "WORK_DIR", "spec.working_dir", NULL, "WorkDir", 'Z' },
    { "ALLOC_NODES", "spec.submit_host", show_or_null, "AllocNodes" },
    { "BATCH_FLAG", "is_batch", show_flag, "BatchFlag" },
    { "CLUSTER", "cluster", NULL, "Cluster" },
    { "CPUS_PER_TASK", "cpus_per_task", NULL, "cpus-per-task" },
    { "ELIGIBLE_TIME", "eligible_ms", show_date, "EligibleTime" },
    { "EXIT_CODE", "", show_wait_status, "exit_code" },
    { "NTASKS_PER_NODE", "spec.resources.tasks_per_node", show_number, "NTPerNode" },
    { "TASKS", "tasks", NULL, "NumTasks" },
    { "PENDING_TIME", "waited", NULL, "PendingTime" },
    { "REQUEUE", "spec.lifecycle.requeue", show_requeue, "Requeue" },
    { "RESTART_COUNT", "", show_restarts, "RestartCnt" },
    { "STDERR", "", show_stderr, "STDERR" },
    { "STDIN", "spec.input", show_stdin, "STDIN" },
    { "STDOUT", "output", NULL, "STDOUT" },
    { "TRES_ALLOC", "size", show_tres, "tres-alloc tres" },
    { "TRES_PER_JOB", "spec.resources.gpus", show_gpus, "tres-per-job" },
    { "TRES_PER_TASK", "spec.resources.gpus_per_task", show_gpus, "tres-per-task" },
    { NULL },
};

static const struct field step_fields[] = {
    { "TASKS", "tasks", NULL, "NumTasks", 'A' },
    { "STEPID", "label", NULL, "StepID", 'i' },
    { "NAME", "name", NULL, "StepName", 'j' },
    { "TIME", "elapsed", show_clock, "TimeUsed", 'M' },
    { "NODELIST", "nodelist", NULL, "Nodes NodeList", 'N' },
    { "PARTITION", "job.vcluster", NULL, "Partition", 'P' },
    { "START_TIME", "start_time_ms", show_date, "StartTime", 'S' },
    { "USER", "job.user", NULL, "UserName", 'u' },
    { "UID", "job.uid", NULL, "UserID", 'U' },
    { "JOBID", "job.id", NULL, "JobID" },
    { "CPUS", "size.cpu", NULL, "NumCPUs" },
    { "STATE", "status", NULL, "StepState" },
    { NULL },
};

struct queue {
    struct report report;
    json_t *cluster;
};

static void add_job(json_t *job, const json_t *id, void *userdata)
{
    (void)id;
    struct queue *queue = userdata;
    if (queue->cluster)
        json_object_set(job, "cluster", queue->cluster);
    add_line(&queue->report, job);
}

static void add_steps(json_t *job, const json_t *id, void *userdata)
{
    json_auto_t *steps = running_steps_of(job, id);
    for (size_t i = 0; i < json_array_size(steps); i++)
        add_line(&((struct queue *)userdata)->report, json_array_get(steps, i));
}

/* Their value is optional, so it can have become an operand. */
static json_t *read_ids(const struct cli *cli)
{
    const char *jobs = option(cli, "jobs"), *steps = option(cli, "steps");
    const char *text = steps && *steps ? steps : jobs ? jobs : steps;
    bool takes_operand = text && !*text && cli->operand_count;
    if (cli->operand_count > takes_operand)
        fail("Unrecognized option: %s", cli->operands[takes_operand]);
    text = takes_operand ? cli->operands[0] : text;
    json_t *ids = text && *text ? read_id_list(text) : NULL;
    if (text && *text && !ids)
        fail("Invalid job id: %s", text);
    return ids;
}

static void read_states(const struct cli *cli, struct selection *selection)
{
    json_t *states = selection->states = list_option(cli, "states", false);
    selection->only_live = true;
    for (size_t i = 0; i < json_array_size(states); i++) {
        const char *text = text_of(json_array_get(states, i), ""), *state = state_named(text);
        if (strcasecmp(text, "all") == 0) {
            json_decref(states);
            selection->states = NULL;
            selection->only_live = false;
            return;
        }
        if (!state)
            fail("Invalid job state specified: %s", text);
        json_string_set(json_array_get(states, i), state);
        selection->only_live &= strstr("PENDING RUNNING COMPLETING SUSPENDED", state) != NULL;
    }
}

static void read_variables(struct cli *cli)
{
    static const char *const variables[][2] = {
        { "accounts", "SQUEUE_ACCOUNT" }, { "array", "SQUEUE_ARRAY" },
        { "names", "SQUEUE_NAMES" },      { "partitions", "SQUEUE_PARTITION" },
        { "qos", "SQUEUE_QOS" },          { "sort", "SQUEUE_SORT" },
        { "states", "SQUEUE_STATES" },    { "users", "SQUEUE_USERS" },
    };
    if (option(cli, "start") && !option(cli, "states"))
        add_option(cli, "states", "PENDING");
    for (size_t i = 0; i < LENGTH(variables); i++)
        default_from(cli, variables[i][0], variables[i][1]);
    if (option(cli, "format") || option(cli, "Format") || option(cli, "long") ||
        option(cli, "start") || option(cli, "steps"))
        return;
    default_from(cli, "format", "SQUEUE_FORMAT");
    if (!option(cli, "format"))
        default_from(cli, "Format", "SQUEUE_FORMAT2");
}

static void lay_out(const struct cli *cli, struct report *report)
{
    const char *format = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R", *sort = "P,t,-p";
    if (option(cli, "steps")) {
        format = "%.15i %.8j %.9P %.8u %.9M %N";
        sort = "P,i";
    } else if (option(cli, "start")) {
        format = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R";
        sort = "S";
    } else if (option(cli, "long")) {
        format = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
    }
    const struct field *fields = option(cli, "steps") ? step_fields : job_fields;
    read_layout(report, cli, fields, format, option(cli, "steps") ? "job step" : "job");
    read_sort(report, fields, option(cli, "sort") ? option(cli, "sort") : sort);
}

int squeue_main(struct cli *cli, int count, char **words)
{
    read_options(cli, count, words, options, "squeue [OPTIONS]");
    read_variables(cli);
    struct queue queue = { 0 };
    lay_out(cli, &queue.report);
    json_t *ids = read_ids(cli);
    struct selection selection = read_selection(cli, false);
    selection.ids = ids;
    selection.folds = !option(cli, "array");
    selection.has_steps = option(cli, "steps");
    read_states(cli, &selection);
    if (has_title(&queue.report, "CLUSTER"))
        queue.cluster = cluster_name(cli);

    int exit_code = EXIT_SUCCESS;
    do {
        selection.since_ms = now_ms() - MIN_JOB_AGE_SECONDS * UINT64_C(1000);
        size_t found =
            visit_jobs(cli, &selection, selection.has_steps ? add_steps : add_job, &queue);
        if (json_array_size(ids) == 1 && !found) {
            fputs("slurm_load_jobs error: Invalid job id specified\n", stderr);
            exit_code = EXIT_FAILURE;
            break;
        }
        print_report(cli, &queue.report);
    } while (goes_again(cli));
    selection_clear(&selection);
    json_decref(queue.cluster);
    return exit_code;
}
