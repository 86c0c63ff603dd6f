/* A line stands for the nodes that look alike in the fields that are shown. */
#include <inttypes.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>

#include "report.h"

static const struct cli_option options[] = {
    { "partitions", 'p', "LIST", "only these vClusters" },
    { "nodes", 'n', "HOSTS", "only these nodes" },
    { "states", 't', "LIST", "only nodes in these states" },
    { "dead", 'd', NULL, "only nodes that do not respond" },
    { "responding", 'r', NULL, "only nodes that do" },
    { "list-reasons", 'R', NULL, "show why nodes are down or drained" },
    { "summarize", 's', NULL, "one line for each partition" },
    { "Node", 'N', NULL, "one line for each node in each partition" },
    { "exact", 'e', NULL, "keep nodes of different sizes apart" },
    { "long", 'l', NULL, "show more" },
    { "format", 'o', "FORMAT", "fields by letter, as \"%P %.6D %t\"" },
    { "Format", 'O', "FORMAT", "fields by name, as Partition:12,Gres" },
    { "sort", 'S', "LETTERS", "the order, as P,-t" },
    { "noheader", 'h', NULL, "print no titles" },
    { "iterate", 'i', "SECONDS", "print it again and again" },
    { "clusters", 'M', "NAMES", "this cluster, or all" },
    { "all", 'a' },
    { "hide" },
    { "local" },
    { "federation" },
    { "noconvert" },
    { "verbose", 'v' },
    { NULL },
};

static json_t *show_partition(const json_t *partition)
{
    return json_sprintf("%s%s", text_of(partition, "name"),
                        json_is_true(member(partition, "is_default")) ? "*" : "");
}

static json_t *show_up(const json_t *partition)
{
    return json_string(partition ? "up" : "n/a");
}

static json_t *show_limit(const json_t *seconds)
{
    return number_of(seconds, "") ? show_clock(seconds) : json_string("infinite");
}

static json_t *show_default_time(const json_t *seconds)
{
    return number_of(seconds, "") ? show_clock(seconds) : json_string("n/a");
}

static json_t *show_job_size(const json_t *most)
{
    uint64_t nodes = number_of(most, "");
    return nodes > 1 ? json_sprintf("1-%" PRIu64, nodes) : json_string(nodes ? "1" : "1-infinite");
}

static json_t *show_groups(const json_t *groups)
{
    return json_string(*text_of(groups, "") ? text_of(groups, "") : "all");
}

static json_t *show_no(const json_t *unused)
{
    (void)unused;
    return json_string("no");
}

static json_t *show_reason(const json_t *reason)
{
    return json_string(*text_of(reason, "") ? text_of(reason, "") : "none");
}

static json_t *show_holder(const json_t *user)
{
    return json_string(*text_of(user, "") ? text_of(user, "") : "Unknown");
}

static json_t *show_holder_with_id(const json_t *user)
{
    const struct passwd *account = getpwnam(text_of(user, ""));
    return account ? json_sprintf("%s(%u)", text_of(user, ""), account->pw_uid) : show_holder(user);
}

static json_t *show_gres_used(const json_t *node)
{
    const char *type = text_of(node, "attributes.gpu_type");
    if (!number_of(node, "attributes.gpu_count"))
        return json_string("(null)");
    return json_sprintf("gpu:%s%s%" PRIu64, type, *type ? ":" : "", number_of(node, "gpus_in_use"));
}

static json_t *show_count(const json_t *names)
{
    return json_sprintf("%zu", json_array_size(names));
}

static json_t *show_pair(const json_t *tally)
{
    return json_sprintf("%" PRIu64 "/%" PRIu64, number_of(tally, "busy"), number_of(tally, "idle"));
}

static json_t *show_tally(const json_t *tally)
{
    uint64_t busy = number_of(tally, "busy"), idle = number_of(tally, "idle");
    uint64_t other = number_of(tally, "other");
    return json_sprintf("%" PRIu64 "/%" PRIu64 "/%" PRIu64 "/%" PRIu64, busy, idle, other,
                        busy + idle + other);
}

static json_t *show_least(const json_t *span)
{
    uint64_t least = number_of(span, "least");
    return json_sprintf("%" PRIu64 "%s", least, number_of(span, "most") > least ? "+" : "");
}

/* What is under `all` is gathered from the nodes of a line, and does not tell lines apart. */
static const struct field fields[] = {
    { "AVAIL", "partition", show_up, "Available", 'a' },
    { "NODES(A/I)", "all.nodes", show_pair, "NodeAI", 'A' },
    { "ACTIVE_FEATURES", "node.attributes.features", show_or_null, "features_act", 'b' },
    { "CPUS", "all.size", show_least, "CPUs", 'c' },
    { "CPUS(A/I/O/T)", "all.cpus", show_tally, "CPUsState", 'C' },
    { "TMP_DISK", "all.scratch", show_least, "Disk", 'd' },
    { "NODES", "all.names", show_count, "Nodes", 'D' },
    { "FREE_MEM", NULL, show_or_na, "FreeMem", 'e' },
    { "REASON", "node.why", show_reason, "Reason", 'E' },
    { "AVAIL_FEATURES", "node.attributes.features", show_or_null, "Features", 'f' },
    { "NODES(A/I/O/T)", "all.nodes", show_tally, "NodeAIOT", 'F' },
    { "GROUPS", "partition.spec.groups", show_groups, "Groups", 'g' },
    { "GRES", "node.attributes", show_gres, "Gres", 'G' },
    { "OVERSUBSCRIBE", "partition.spec.shared", show_sharing, "OverSubscribe", 'h' },
    { "TIMESTAMP", "node.hold.time_ms", show_date_or_unknown, "TimeStamp", 'H' },
    { "TIMELIMIT", "partition.spec.max_walltime_seconds", show_limit, "Time", 'l' },
    { "DEFAULTTIME", "partition.spec.default_walltime_seconds", show_default_time, "DefaultTime",
      'L' },
    { "MEMORY", "all.memory", show_least, "Memory", 'm' },
    { "PREEMPT_MODE", "partition.spec.preempt", show_preemption, "PreemptMode", 'M' },
    { "HOSTNAMES", "node.id", NULL, "NodeHost", 'n' },
    { "NODELIST", "all.names", format_hostlist, "NodeList", 'N' },
    { "NODE_ADDR", "node.id", NULL, "NodeAddr", 'o' },
    { "CPU_LOAD", NULL, show_or_na, "CPUsLoad", 'O' },
    { "PRIO_TIER", NULL, show_or_na, "PriorityTier", 'p' },
    { "PARTITION", "partition", show_partition, "Partition", 'P' },
    { "ROOT", NULL, show_no, "Root", 'r' },
    { "PARTITION", "partition.name", NULL, "PartitionName", 'R' },
    { "JOB_SIZE", "partition.spec.max_nodes", show_job_size, "Size", 's' },
    { "STATE", "node.condition", show_short_condition, "StateCompact", 't' },
    { "STATE", "node.condition", show_condition, "StateLong", 'T' },
    { "USER", "node.hold.user", show_holder, "User", 'u' },
    { "USER", "node.hold.user", show_holder_with_id, "UserLong", 'U' },
    { "VERSION", "node.agent_version", show_or_na, "Version", 'v' },
    { "CLUSTER", NULL, show_or_na, "Cluster", 'V' },
    { "WEIGHT", NULL, show_or_na, "Weight", 'w' },
    { "SOCKETS", NULL, show_or_na, "Sockets", 'X' },
    { "CORES", NULL, show_or_na, "Cores", 'Y' },
    { "S:C:T", NULL, show_or_na, "SocketCoreThread", 'z' },
    { "THREADS", NULL, show_or_na, "Threads", 'Z' },
    { "ALLOCMEM", "node.memory_in_use_bytes", show_megabytes, "AllocMem" },
    { "GRES_USED", "node", show_gres_used, "GresUsed" },
    { "STATECOMPLETE", "node.condition", show_whole_condition, "StateComplete" },
    { NULL },
};

static const char *const absent_states[] = {
    "unknown",    "unk",  "future",     "futr",  "reserved", "resv",         "cloud",
    "completing", "comp", "power_down", "maint", "planned",  "powered_down", "powering_up",
};

static bool is_one_of(const char *word, const char *name, const char *other_name)
{
    return strcasecmp(word, name) == 0 || strcasecmp(word, other_name) == 0;
}

static bool is_in_state(uint64_t condition, const char *state)
{
    uint64_t base = condition & NODE_BASE;
    if (is_one_of(state, "idle", "down"))
        return base == (strcasecmp(state, "idle") == 0 ? NODE_IDLE : NODE_DOWN);
    if (is_one_of(state, "alloc", "allocated"))
        return base >= NODE_ALLOCATED;
    if (is_one_of(state, "mix", "mixed"))
        return base == NODE_MIXED;
    if (is_one_of(state, "draining", "drng"))
        return condition & NODE_DRAIN && base >= NODE_ALLOCATED;
    if (is_one_of(state, "drain", "drained"))
        return condition & NODE_DRAIN && (strcasecmp(state, "drain") == 0 || base < NODE_ALLOCATED);
    if (is_one_of(state, "reboot", "reboot_issued"))
        return condition & NODE_REBOOTING;
    if (strcasecmp(state, "fail") == 0)
        return condition & NODE_FAILED;
    if (is_one_of(state, "no_respond", "all"))
        return condition & NODE_SILENT || strcasecmp(state, "all") == 0;
    for (size_t i = 0; i < LENGTH(absent_states); i++) {
        if (strcasecmp(state, absent_states[i]) == 0)
            return false;
    }
    fail("Bad state string: \"%s\"", state);
}

struct survey {
    struct cli *cli;
    struct report report;
    json_t *states, *names;
    json_t *lines; /* By what tells them apart. */
};

static bool is_wanted(const struct survey *survey, const json_t *node)
{
    uint64_t condition = number_of(node, "condition");
    bool has_state = !survey->states;
    for (size_t i = 0; i < json_array_size(survey->states); i++)
        has_state |= is_in_state(condition, text_of(json_array_get(survey->states, i), ""));
    return has_state && !option(survey->cli, condition & NODE_SILENT ? "responding" : "dead") &&
           (!survey->names || json_object_get(survey->names, text_of(node, "id")));
}

static json_t *key_of(const struct survey *survey, const json_t *row)
{
    json_auto_t *parts = checked(json_array());
    for (size_t i = 0; i < survey->report.cell_count; i++) {
        const struct field *field = survey->report.cells[i].field;
        if (field && field->path && strncmp(field->path, "all.", strlen("all.")) != 0)
            json_array_append_new(parts, show_field(field, row));
    }
    if (option(survey->cli, "Node")) {
        json_array_append(parts, member(row, "node.id"));
        json_array_append(parts, member(row, "partition.name"));
    } else if (option(survey->cli, "exact")) {
        json_array_append(parts, member(row, "node.attributes.cpus"));
        json_array_append(parts, member(row, "node.attributes.memory_bytes"));
    }
    return checked(format_plain(parts));
}

static void widen(json_t *span, uint64_t amount)
{
    if (!member(span, "least") || amount < number_of(span, "least"))
        set_number(span, "least", amount);
    if (amount > number_of(span, "most"))
        set_number(span, "most", amount);
}

/* A node in several partitions of one line counts once. */
static void count_node(json_t *all, const json_t *node)
{
    json_t *names = member(all, "names");
    if (json_array_get(names, json_array_size(names) - 1) == member(node, "id"))
        return;
    json_array_append(names, member(node, "id"));
    uint64_t condition = number_of(node, "condition"), used = number_of(node, "cpus_in_use");
    uint64_t cpus = number_of(node, "attributes.cpus");
    const char *rest = condition == NODE_IDLE || condition == NODE_MIXED ? "idle" : "other";
    add_number(member(all, "nodes"), (condition & NODE_BASE) >= NODE_ALLOCATED ? "busy" : rest, 1);
    add_number(member(all, "cpus"), "busy", used);
    add_number(member(all, "cpus"), rest, cpus > used ? cpus - used : 0);
    widen(member(all, "size"), cpus);
    widen(member(all, "memory"), number_of(node, "attributes.memory_bytes") >> 20);
    widen(member(all, "scratch"), number_of(node, "attributes.scratch_bytes") >> 20);
}

/* `node` is NULL for a partition that has none to show. */
static void add_node(struct survey *survey, json_t *partition, json_t *node)
{
    json_auto_t *row = checked(json_pack("{s:O s:O*}", "partition", partition, "node", node));
    json_auto_t *key = key_of(survey, row);
    if (!json_object_get(survey->lines, text_of(key, ""))) {
        json_object_set_new(row, "all",
                            checked(json_pack("{s:[] s:{} s:{} s:{} s:{} s:{}}", "names", "nodes",
                                              "cpus", "size", "memory", "scratch")));
        json_object_set(survey->lines, text_of(key, ""), row);
    }
    if (node)
        count_node(member(json_object_get(survey->lines, text_of(key, "")), "all"), node);
    json_object_set(partition, "is_shown", json_true());
}

static json_t *chosen_partitions(struct cli *cli)
{
    json_auto_t *all = list_partitions(cli), *names = list_option(cli, "partitions", false);
    json_t *chosen = checked(json_array());
    for (size_t i = 0; i < json_array_size(all); i++) {
        json_t *each = json_array_get(all, i);
        bool is_chosen = !names;
        for (size_t j = 0; j < json_array_size(names); j++)
            is_chosen |= find_partition(all, text_of(json_array_get(names, j), "")) == each;
        if (is_chosen)
            json_array_append(chosen, each);
    }
    return chosen;
}

static int widest(const json_t *rows, const char *path, int extra)
{
    int width = (int)strlen("PARTITION");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        int size = (int)strlen(text_of(json_array_get(rows, i), path)) + extra;
        width = size > width ? size : width;
    }
    return width;
}

static void write_usual_format(const struct cli *cli, int node_width, int partition_width,
                               char *format, size_t size)
{
    bool is_long = option(cli, "long");
    if (option(cli, "list-reasons"))
        snprintf(format, size, "%s", is_long ? "%20E %12U %19H %6t %N" : "%20E %9u %19H %N");
    else if (option(cli, "summarize"))
        snprintf(format, size, "%%%dP %s", partition_width, "%.5a %.10l %.16F %N");
    else if (option(cli, "Node"))
        snprintf(format, size, "%%%dN %%.6D %%.%dP %s", node_width, partition_width,
                 is_long ? "%.11T %4c %.8z %.6m %.8d %.6w %.8f %20E" : "%6t");
    else
        snprintf(format, size, "%%%dP %%.5a %%.10l %s", partition_width,
                 is_long ? "%.10s %.4r %.8h %.10g %.6D %.11T %N" : "%.6D %.6t %N");
}

static void print_survey(struct survey *survey)
{
    struct cli *cli = survey->cli;
    json_auto_t *partitions = chosen_partitions(cli), *nodes = list_nodes(cli);
    json_auto_t *lines = survey->lines = checked(json_object());
    char format[96];
    write_usual_format(cli, widest(nodes, "id", 0), widest(partitions, "name", 1), format,
                       sizeof(format));
    read_layout(&survey->report, cli, fields, format, "node");
    const char *sort = option(cli, "Node")                       ? "N"
                       : has_title(&survey->report, "PARTITION") ? "R,-t"
                                                                 : "-t";
    read_sort(&survey->report, fields, option(cli, "sort") ? option(cli, "sort") : sort);

    size_t i, j;
    json_t *node, *partition, *line;
    json_array_foreach (nodes, i, node) {
        json_array_foreach (partitions, j, partition) {
            if (node_serves(node, partition) && is_wanted(survey, node))
                add_node(survey, partition, node);
        }
    }
    json_array_foreach (partitions, j, partition) {
        if (!member(partition, "is_shown") && !option(cli, "Node") &&
            has_title(&survey->report, "PARTITION"))
            add_node(survey, partition, NULL);
    }
    const char *key;
    json_object_foreach (lines, key, line)
        add_line(&survey->report, line);
    print_report(cli, &survey->report);
}

int sinfo_main(struct cli *cli, int count, char **words)
{
    read_options(cli, count, words, options, "sinfo [OPTIONS]");
    default_from(cli, "partitions", "SINFO_PARTITION");
    default_from(cli, "sort", "SINFO_SORT");
    if (!option(cli, "Format") && !option(cli, "long") && !option(cli, "summarize") &&
        !option(cli, "list-reasons") && !option(cli, "Node"))
        default_from(cli, "format", "SINFO_FORMAT");
    if (option(cli, "list-reasons") && !option(cli, "states"))
        add_option(cli, "states", "down,drain");
    check_clusters(cli);

    json_auto_t *states = list_option(cli, "states", false);
    json_auto_t *names = option(cli, "nodes") ? node_set(option(cli, "nodes")) : NULL;
    struct survey survey = { cli, .states = states, .names = names };
    do
        print_survey(&survey);
    while (goes_again(cli));
    return EXIT_SUCCESS;
}
