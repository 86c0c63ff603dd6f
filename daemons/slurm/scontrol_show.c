/* Records of KEY=value. Keys for what Lattice does not have are left out. */
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "report.h"

/* A field with this as its letter starts a line. One that shows NULL is left out. */
#define LINE .letter = '\n'

static void print_record(const struct cli *cli, const struct field *fields, const json_t *row)
{
    const char *line_break = option(cli, "oneliner") ? " " : "\n   ", *separator = "";
    for (; fields->title; fields++) {
        json_auto_t *text = show_field(fields, row);
        separator = fields->letter ? line_break : separator;
        if (!text)
            continue;
        printf("%s%s=", separator, fields->title);
        print_text(stdout, text_of(text, ""));
        separator = " ";
    }
    puts(option(cli, "oneliner") ? "" : "\n");
}

static json_t *if_any(const json_t *value)
{
    return *text_of(value, "") || number_of(value, "") ? format_plain(value) : NULL;
}

static json_t *if_task(const json_t *index)
{
    return index && !json_is_null(index) ? format_plain(index) : NULL;
}

static json_t *if_gpus(const json_t *value)
{
    return number_of(value, json_is_object(value) ? "gpu_count" : "") ? show_gpus(value) : NULL;
}

static json_t *show_user_id(const json_t *job)
{
    return json_sprintf("%s(%" PRIu64 ")", text_of(job, "user"), number_of(job, "uid"));
}

static json_t *show_group_id(const json_t *gid)
{
    json_auto_t *name = show_group(gid);
    return json_sprintf("%s(%" PRIu64 ")", text_of(name, ""), number_of(gid, ""));
}

static json_t *show_node_memory(const json_t *resources)
{
    return number_of(resources, "memory_per_cpu_bytes")
               ? NULL
               : show_memory(member(resources, "constraints.memory_bytes"));
}

static json_t *show_cpu_memory(const json_t *bytes)
{
    return number_of(bytes, "") ? show_memory(bytes) : NULL;
}

static json_t *show_mail_user(const json_t *job)
{
    const char *given = text_of(job, "spec.mail_user");
    return *text_of(job, "spec.mail_type") ? json_string(*given ? given : text_of(job, "user"))
                                           : NULL;
}

static const struct field job_fields[] = {
    { "JobId", "id" },
    { "ArrayJobId", "array_id", if_any },
    { "ArrayTaskId", "index", if_task },
    { "ArrayTaskThrottle", "spec.task_group.concurrency", if_any },
    { "JobName", "name" },
    { "UserId", "", show_user_id, LINE },
    { "GroupId", "gid", show_group_id },
    { "Priority", "priority", LINE },
    { "Nice", "spec.lifecycle.nice", show_number },
    { "Account", "account", show_or_null },
    { "QOS", "spec.qos", show_or_null },
    { "JobState", "status", LINE },
    { "Reason", "why" },
    { "Dependency", "spec.depends_on", show_dependencies },
    { "Requeue", "spec.lifecycle.requeue", show_requeue, LINE },
    { "Restarts", "", show_restarts },
    { "BatchFlag", "is_batch", show_flag },
    { "ExitCode", "", show_exit_code },
    { "RunTime", "elapsed", show_long_clock, LINE },
    { "TimeLimit", "limit", show_long_clock },
    { "TimeMin", NULL, show_or_na },
    { "SubmitTime", "submit_time_ms", show_date_or_unknown, LINE },
    { "EligibleTime", "eligible_ms", show_date_or_unknown },
    { "StartTime", "starts_ms", show_date_or_unknown, LINE },
    { "EndTime", "ends_ms", show_date_or_unknown },
    { "Deadline", NULL, show_or_na },
    { "Partition", "vcluster", LINE },
    { "ReqNodeList", "spec.resources.constraints.nodelist", show_or_null, LINE },
    { "ExcNodeList", "spec.resources.constraints.exclude", show_or_null },
    { "NodeList", "nodelist", LINE },
    { "BatchHost", "first_node", if_any, LINE },
    { "NumNodes", "size.node", LINE },
    { "NumCPUs", "size.cpu" },
    { "NumTasks", "tasks" },
    { "CPUs/Task", "cpus_per_task" },
    { "TRES", "size", show_tres, LINE },
    { "MinCPUsNode", "least_cpus", LINE },
    { "MinMemoryNode", "spec.resources", show_node_memory },
    { "MinMemoryCPU", "spec.resources.memory_per_cpu_bytes", show_cpu_memory },
    { "Features", "spec.resources.constraints.features", show_constraint, LINE },
    { "Reservation", "spec.reservation", if_any, LINE },
    { "OverSubscribe", "shared", show_oversubscribe, LINE },
    { "Command", "spec", show_command, LINE },
    { "WorkDir", "spec.working_dir", LINE },
    { "Comment", "spec.comment", if_any, LINE },
    { "StdErr", "", show_stderr, LINE },
    { "StdIn", "spec.input", show_stdin, LINE },
    { "StdOut", "output", LINE },
    { "TresPerJob", "spec.resources.gpus", if_gpus, LINE },
    { "TresPerNode", "spec.resources.constraints", if_gpus, LINE },
    { "TresPerTask", "spec.resources.gpus_per_task", if_gpus, LINE },
    { "MailUser", "", show_mail_user, LINE },
    { "MailType", "spec.mail_type", if_any },
    { NULL },
};

static const struct field step_fields[] = {
    { "StepId", "label" },
    { "UserId", "job.uid" },
    { "StartTime", "start_time_ms", show_date_or_unknown },
    { "State", "status", LINE },
    { "Partition", "job.vcluster" },
    { "NodeList", "nodelist" },
    { "Nodes", "size.node", LINE },
    { "CPUs", "size.cpu" },
    { "Tasks", "tasks" },
    { "Name", "name" },
    { NULL },
};

struct showing {
    const struct cli *cli;
    size_t count;
};

static void print_job(json_t *job, const json_t *id, void *userdata)
{
    (void)id;
    struct showing *showing = userdata;
    print_record(showing->cli, job_fields, job);
    showing->count++;
}

static void print_steps(json_t *job, const json_t *id, void *userdata)
{
    struct showing *showing = userdata;
    json_auto_t *steps = running_steps_of(job, id);
    for (size_t i = 0; i < json_array_size(steps); i++, showing->count++)
        print_record(showing->cli, step_fields, json_array_get(steps, i));
}

static int show_jobs(struct cli *cli, const char *name)
{
    json_auto_t *ids = name ? read_id_list(name) : NULL;
    struct selection selection = { ids, .folds = true };
    selection.since_ms = name ? 0 : now_ms() - MIN_JOB_AGE_SECONDS * UINT64_C(1000);
    struct showing showing = { cli };
    if (ids || !name)
        visit_jobs(cli, &selection, print_job, &showing);
    if (!showing.count && name)
        return refuse("slurm_load_jobs error: Invalid job id specified");
    if (!showing.count)
        puts("No jobs in the system");
    return EXIT_SUCCESS;
}

static int not_found(const char *kind, const char *name)
{
    printf("%s ", kind);
    print_text(stdout, name);
    puts(" not found");
    return EXIT_FAILURE;
}

static int show_steps(struct cli *cli, const char *name)
{
    json_auto_t *ids = name ? read_id_list(name) : NULL;
    struct selection selection = { ids, .folds = true, .has_steps = true, .only_live = true };
    struct showing showing = { cli };
    if (ids || !name)
        visit_jobs(cli, &selection, print_steps, &showing);
    if (!showing.count && name)
        return not_found("Job step", name);
    if (!showing.count)
        puts("No job steps in the system");
    return EXIT_SUCCESS;
}

static json_t *show_node_state(const json_t *condition)
{
    json_auto_t *text = show_whole_condition(condition);
    char upper[64];
    snprintf(upper, sizeof(upper), "%s", text_of(text, ""));
    for (char *at = upper; *at; at++)
        *at = (char)toupper((unsigned char)*at);
    return json_string(upper);
}

static json_t *tres_of(const json_t *row, const char *cpus, const char *memory, const char *gpus)
{
    return show_taken(show_tres, json_pack("{s:O? s:O? s:O?}", "cpu", member(row, cpus), "mem",
                                           member(row, memory), "gpu", member(row, gpus)));
}

static json_t *show_capacity(const json_t *attributes)
{
    return tres_of(attributes, "cpus", "memory_bytes", "gpu_count");
}

static json_t *show_load(const json_t *node)
{
    return tres_of(node, "cpus_in_use", "memory_in_use_bytes", "gpus_in_use");
}

static json_t *show_hold(const json_t *node)
{
    json_auto_t *date = show_date(member(node, "hold.time_ms"));
    const char *user = text_of(node, *text_of(node, "hold.user") ? "hold.user" : "hold.owner");
    return *user ? json_sprintf("%s [%s@%s]", text_of(node, "why"), user, text_of(date, ""))
                 : if_any(member(node, "why"));
}

static const struct field node_fields[] = {
    { "NodeName", "id" },
    { "CPUAlloc", "cpus_in_use", LINE },
    { "CPUEfctv", "attributes.cpus" },
    { "CPUTot", "attributes.cpus" },
    { "AvailableFeatures", "attributes.features", show_or_null, LINE },
    { "ActiveFeatures", "attributes.features", show_or_null, LINE },
    { "Gres", "attributes", show_gres, LINE },
    { "NodeAddr", "id", LINE },
    { "NodeHostName", "id" },
    { "Version", "agent_version" },
    { "RealMemory", "attributes.memory_bytes", show_megabytes, LINE },
    { "AllocMem", "memory_in_use_bytes", show_megabytes },
    { "State", "condition", show_node_state, LINE },
    { "Partitions", "partitions", LINE },
    { "CfgTRES", "attributes", show_capacity, LINE },
    { "AllocTRES", "", show_load, LINE },
    { "Reason", "", show_hold, LINE },
    { NULL },
};

static int show_nodes(struct cli *cli, const char *hostlist)
{
    json_auto_t *names = hostlist ? node_set(hostlist) : NULL;
    json_auto_t *nodes = list_nodes(cli), *partitions = list_partitions(cli);
    size_t i, j;
    json_t *node, *partition;
    json_array_foreach (nodes, i, node) {
        if (names && json_object_del(names, text_of(node, "id")) != 0)
            continue;
        json_object_set_new(node, "partitions", checked(json_array()));
        json_array_foreach (partitions, j, partition) {
            if (node_serves(node, partition))
                json_array_append(member(node, "partitions"), member(partition, "name"));
        }
        print_record(cli, node_fields, node);
    }
    if (json_object_size(names))
        return not_found("Node", json_object_iter_key(json_object_iter(names)));
    if (!json_array_size(nodes))
        puts("No nodes in the system");
    return EXIT_SUCCESS;
}

static json_t *show_allowed(const json_t *names)
{
    return json_string(*text_of(names, "") ? text_of(names, "") : "ALL");
}

static json_t *show_most(const json_t *count)
{
    return number_of(count, "") ? format_plain(count) : json_string("UNLIMITED");
}

static json_t *show_most_time(const json_t *seconds)
{
    return number_of(seconds, "") ? show_long_clock(seconds) : json_string("UNLIMITED");
}

static json_t *show_default_time(const json_t *seconds)
{
    return number_of(seconds, "") ? show_long_clock(seconds) : json_string("NONE");
}

static const struct field partition_fields[] = {
    { "PartitionName", "name" },
    { "AllowGroups", "spec.groups", show_allowed, LINE },
    { "AllowAccounts", "spec.tenant", show_allowed },
    { "AllowQos", NULL, show_allowed },
    { "AllocNodes", NULL, show_allowed, LINE },
    { "Default", "is_default", show_yes_no },
    { "DefaultTime", "spec.default_walltime_seconds", show_default_time, LINE },
    { "MaxNodes", "spec.max_nodes", show_most, LINE },
    { "MaxTime", "spec.max_walltime_seconds", show_most_time },
    { "MaxCPUsPerNode", NULL, show_most },
    { "Nodes", "names", format_hostlist, LINE },
    { "OverSubscribe", "spec.shared", show_sharing, LINE },
    { "PreemptMode", "spec.preempt", show_preemption, LINE },
    { "State", "status", LINE },
    { "TotalCPUs", "size.cpu", show_number },
    { "TotalNodes", "size.node", show_number },
    { "MaxMemPerNode", NULL, show_most, LINE },
    { "TRES", "size", show_tres, LINE },
    { NULL },
};

static void print_partition(const struct cli *cli, json_t *partition, const json_t *nodes)
{
    json_t *names = checked(json_array()), *size = checked(json_object());
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        if (!node_serves(node, partition))
            continue;
        json_array_append(names, member(node, "id"));
        add_number(size, "node", 1);
        add_number(size, "cpu", number_of(node, "attributes.cpus"));
        add_number(size, "mem", number_of(node, "attributes.memory_bytes"));
        add_number(size, "gpu", number_of(node, "attributes.gpu_count"));
    }
    json_object_set_new(partition, "names", names);
    json_object_set_new(partition, "size", size);
    set_text(partition, "status", "UP");
    print_record(cli, partition_fields, partition);
}

static int show_partitions(struct cli *cli, const char *name)
{
    json_auto_t *partitions = list_partitions(cli), *nodes = list_nodes(cli);
    const json_t *named = name ? find_partition(partitions, name) : NULL;
    if (name && !named)
        return not_found("Partition", name);
    for (size_t i = 0; i < json_array_size(partitions); i++) {
        if (!name || json_array_get(partitions, i) == named)
            print_partition(cli, json_array_get(partitions, i), nodes);
    }
    return EXIT_SUCCESS;
}

static const struct field reservation_fields[] = {
    { "ReservationName", "name" },
    { "StartTime", "start_time_ms", show_date_or_unknown },
    { "EndTime", "end_time_ms", show_date_or_unknown },
    { "Nodes", "nodes", LINE },
    { "Users", "users", show_or_null, LINE },
    { "Accounts", "tenants", show_or_null },
    { NULL },
};

static int show_reservations(struct cli *cli, const char *name)
{
    json_auto_t *reply = demand(cli, "ListReservations", NULL);
    size_t i, count = 0;
    json_t *each;
    json_array_foreach (member(reply, "reservations"), i, each) {
        if (!name || has_text(each, "name", name)) {
            print_record(cli, reservation_fields, each);
            count++;
        }
    }
    if (!count && name)
        return not_found("Reservation", name);
    if (!count)
        puts("No reservations in the system");
    return EXIT_SUCCESS;
}

int show_ping(struct cli *cli)
{
    /* It takes a leader to answer this. */
    json_decref(list_partitions(cli));
    fputs("Slurmctld(primary) at ", stdout);
    print_text(stdout, lattice_client_get_setting(cli->client, "api_url"));
    puts(" is UP");
    return EXIT_SUCCESS;
}

static int show_config(struct cli *cli, const char *name)
{
    if (name)
        return refuse("too many arguments for keyword:show");
    json_auto_t *caller = demand(cli, "GetCaller", NULL);
    json_auto_t *config =
        demand(cli, "GetConfig", checked(json_pack("{s:s}", "key", "scheduling.max_array_size")));
    json_auto_t *date = show_taken(show_date, json_integer((json_int_t)now_ms()));
    json_auto_t *age = json_sprintf("%d sec", MIN_JOB_AGE_SECONDS);
    const char *settings[][2] = {
        { "ClusterName", text_of(caller, "cluster_name") },
        { "LATTICE_VERSION", text_of(caller, "server_version") },
        { "MaxArraySize", text_of(json_array_get(member(config, "settings"), 0), "value") },
        { "MinJobAge", text_of(age, "") },
        { "SchedulerType", "sched/lattice" },
        { "SLURM_VERSION", SLURM_RELEASE },
    };
    printf("Configuration data as of %s\n", text_of(date, ""));
    for (size_t i = 0; i < LENGTH(settings); i++)
        printf("%-23s = %s\n", settings[i][0], settings[i][1]);
    putchar('\n');
    return show_ping(cli);
}

/* The name can also follow an "=". */
int show_entity(struct cli *cli, const char *entity, const char *name)
{
    static const struct {
        const char *keyword;
        size_t least;
        int (*show)(struct cli *cli, const char *name);
    } entities[] = {
        { "config", 1, show_config },
        { "hostnames", 5, show_hostnames },
        { "hostlist", 5, show_hostlist },
        { "hostlistsorted", 9, show_sorted_hostlist },
        { "jobs", 1, show_jobs },
        { "jobid", 4, show_jobs },
        { "nodes", 1, show_nodes },
        { "nodename", 5, show_nodes },
        { "partitions", 2, show_partitions },
        { "partitionname", 10, show_partitions },
        { "reservations", 1, show_reservations },
        { "steps", 1, show_steps },
    };
    for (size_t i = 0; i < LENGTH(entities); i++) {
        const char *value = value_of(entity, entities[i].keyword, entities[i].least);
        if (value || abbreviates(entity, entities[i].keyword, entities[i].least))
            return entities[i].show(cli, value ? value : name);
    }
    return refuse("invalid entity:%s for keyword:show ", entity);
}
