/* Jobs and their steps over a period, live or ended. Rows are printed as they come. */
#include <ctype.h>
#include <inttypes.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "report.h"

static const struct cli_option options[] = {
    { "jobs", 'j', "IDS", "only these jobs or steps, of any time" },
    { "starttime", 'S', "TIME", "from this time; by default midnight" },
    { "endtime", 'E', "TIME", "until this time; by default now" },
    { "allusers", 'a', NULL, "those of every user that you may see" },
    { "users", 'u', "LIST", "only those of these users" },
    { "uid", 0, "LIST" },
    { "names", 0, "LIST", "only those with these names" },
    { "states", 's', "LIST", "only those that were in these states in the period" },
    { "partitions", 'r', "LIST", "only those in these vClusters" },
    { "accounts", 'A', "LIST", "only those of these accounts" },
    { "qos", 'q', "LIST", "only those with these QOS" },
    { "nodelist", 'N', "HOSTS", "only those on these nodes" },
    { "allocations", 'X', NULL, "leave out steps" },
    { "array", 0, NULL, "give each task of an array a line" },
    { "format", 'o', "FIELDS", "as JobID,JobName%30,State%-12" },
    { "fields", 0, "FIELDS" },
    { "helpformat", 'e', NULL, "list the fields" },
    { "brief", 'b', NULL, "show JobID, State and ExitCode" },
    { "long", 'l', NULL, "show more" },
    { "parsable", 'p', NULL, "end each field with |" },
    { "parsable2", 'P', NULL, "put | between the fields" },
    { "delimiter", 0, "TEXT", "in place of |" },
    { "units", 0, "K|M|G|T|P", "for MaxRSS and ReqMem" },
    { "noconvert", 0, NULL, "show those in bytes, and in M" },
    { "noheader", 'n', NULL, "print no titles" },
    { "clusters", 'M', "NAMES", "this cluster, or all" },
    { "allclusters", 'L' },
    { "duplicates", 'D' },
    { "local" },
    { "federation" },
    { "verbose", 'v' },
    { NULL },
};

static bool is_step(const json_t *row)
{
    return member(row, "step");
}

static json_t *show_state(const json_t *row)
{
    static const char lead[] = "cancelled by ";
    const char *message = text_of(row, "message");
    const struct passwd *account = !is_step(row) && strncmp(message, lead, strlen(lead)) == 0
                                       ? getpwnam(message + strlen(lead))
                                       : NULL;
    if (account)
        return json_sprintf("CANCELLED by %u", account->pw_uid);
    return json_string(has_text(row, "status", "COMPLETING") ? "RUNNING" : text_of(row, "status"));
}

/* Slurm gives the signal that stopped a job to its script's row alone. */
static json_t *show_outcome(const json_t *row)
{
    return show_exit_code(is_step(row) || has_text(row, "status", "FAILED") ? row : NULL);
}

static json_t *show_worst_step(const json_t *row)
{
    const json_t *steps = member(row, "steps"), *worst = NULL;
    for (size_t i = 0; i < json_array_size(steps); i++) {
        if (number_of(json_array_get(steps, i), "exit_code") > number_of(worst, "exit_code"))
            worst = json_array_get(steps, i);
    }
    return is_step(row) ? json_string("") : show_exit_code(worst);
}

static json_t *show_nodes(const json_t *nodelist)
{
    return json_string(*text_of(nodelist, "") ? text_of(nodelist, "") : "None assigned");
}

static json_t *show_tasks(const json_t *row)
{
    return format_plain(is_step(row) ? member(row, "tasks") : NULL);
}

static json_t *show_start(const json_t *row)
{
    bool never_ran = !number_of(row, "start_time_ms") && number_of(row, "end_time_ms");
    return never_ran ? json_string("None") : show_date_or_unknown(member(row, "start_time_ms"));
}

static json_t *show_allocated(const json_t *row)
{
    return show_tres(number_of(row, "start_time_ms") ? member(row, "size") : NULL);
}

static json_t *cpu_seconds(const json_t *row)
{
    uint64_t seconds = number_of(row, "elapsed") * number_of(row, "size.cpu");
    return checked(json_integer((json_int_t)seconds));
}

static json_t *show_cpu_time(const json_t *row)
{
    return show_taken(show_long_clock, cpu_seconds(row));
}

static json_t *show_cpu_seconds(const json_t *row)
{
    return show_taken(format_plain, cpu_seconds(row));
}

/* Milliseconds, or the sum of a step's. */
static json_t *show_usage(const json_t *value)
{
    uint64_t ms =
        number_of(value, "") + number_of(value, "user_ms") + number_of(value, "system_ms");
    if (!value || json_is_null(value))
        return json_string("");
    if (ms >= 3600000)
        return show_taken(show_long_clock, json_integer((json_int_t)(ms / 1000)));
    return json_sprintf("%02u:%02u.%03u", (unsigned)ms / 60000, (unsigned)ms / 1000 % 60,
                        (unsigned)ms % 1000);
}

static const char units[] = "KMGTP";

static json_t *format_in_unit(uint64_t bytes, char unit)
{
    uint64_t size = UINT64_C(1024) << 10 * (strchr(units, unit) - units);
    return format_amount((double)bytes / (double)size, unit);
}

/* A row's `unit` is that of --units, or "" for --noconvert. */
static json_t *show_peak_memory(const json_t *row)
{
    const json_t *bytes = member(row, "usage.max_rss_bytes");
    const char *unit = member(row, "unit") ? text_of(row, "unit") : "K";
    return bytes && *unit ? format_in_unit(number_of(bytes, ""), *unit) : format_plain(bytes);
}

static json_t *show_asked_memory(const json_t *row)
{
    const json_t *bytes = member(row, "wanted.mem");
    const char *unit = text_of(row, "unit");
    if (!number_of(bytes, ""))
        return json_string("");
    return member(row, "unit") ? format_in_unit(number_of(bytes, ""), (char)(*unit ? *unit : 'M'))
                               : show_memory(bytes);
}

static json_t *show_minutes(const json_t *seconds)
{
    return !seconds || number_of(seconds, "") == FOREVER
               ? show_long_clock(seconds)
               : json_sprintf("%" PRIu64, (number_of(seconds, "") + 59) / 60);
}

/* A name can be cut short, and the first field that it then fits has it. */
#define FIELD(title, size, ...)             \
    {                                       \
        title, __VA_ARGS__, .width = (size) \
    }
static const struct field fields[] = {
    FIELD("Account", 10, "account"),
    FIELD("AdminComment", 15, NULL),
    FIELD("AllocCPUS", 10, "size.cpu"),
    FIELD("AllocNodes", 10, "size.node"),
    FIELD("AllocTRES", 10, "", show_allocated),
    FIELD("AssocID", 7, NULL),
    FIELD("AveCPU", 10, NULL),
    FIELD("AveCPUFreq", 10, NULL),
    FIELD("AveDiskRead", 14, NULL),
    FIELD("AveDiskWrite", 14, NULL),
    FIELD("AvePages", 10, NULL),
    FIELD("AveRSS", 10, NULL),
    FIELD("AveVMSize", 10, NULL),
    FIELD("Cluster", 10, "cluster"),
    FIELD("Comment", 14, "spec.comment"),
    FIELD("Constraints", 19, "spec.resources.constraints.features", show_features),
    FIELD("ConsumedEnergy", 14, NULL),
    FIELD("ConsumedEnergyRaw", 17, NULL),
    FIELD("CPUTime", 10, "", show_cpu_time),
    FIELD("CPUTimeRAW", 10, "", show_cpu_seconds),
    FIELD("DerivedExitCode", 15, "", show_worst_step),
    FIELD("Elapsed", 10, "elapsed", show_long_clock),
    FIELD("ElapsedRaw", 10, "elapsed"),
    FIELD("Eligible", 19, "eligible_ms", show_date_or_unknown),
    FIELD("End", 19, "end_time_ms", show_date_or_unknown),
    FIELD("ExitCode", 8, "", show_outcome),
    FIELD("GID", 6, "gid"),
    FIELD("Group", 9, "gid", show_group),
    FIELD("JobID", -12, "label"),
    FIELD("JobIDRaw", -12, "id"),
    FIELD("JobName", 10, "name"),
    FIELD("MaxDiskRead", 12, NULL),
    FIELD("MaxDiskWrite", 12, NULL),
    FIELD("MaxPages", 8, NULL),
    FIELD("MaxRSS", 10, "", show_peak_memory),
    FIELD("MaxRSSNode", 10, NULL),
    FIELD("MaxRSSTask", 10, NULL),
    FIELD("MaxVMSize", 10, NULL),
    FIELD("MinCPU", 10, NULL),
    FIELD("NCPUS", 10, "size.cpu"),
    FIELD("NNodes", 8, "size.node"),
    FIELD("NodeList", 15, "nodelist", show_nodes),
    FIELD("NTasks", 8, "", show_tasks),
    FIELD("Partition", 10, "vcluster"),
    FIELD("Planned", 10, "waited", show_long_clock),
    FIELD("Priority", 10, "priority"),
    FIELD("QOS", 10, "spec.qos"),
    FIELD("Reason", 22, "why"),
    FIELD("ReqCPUS", 8, "wanted.cpu"),
    FIELD("ReqMem", 10, "", show_asked_memory),
    FIELD("ReqNodes", 8, "wanted.node"),
    FIELD("ReqTRES", 10, "wanted", show_tres),
    FIELD("Reservation", 20, "spec.reservation"),
    FIELD("Reserved", 10, "waited", show_long_clock),
    FIELD("Start", 19, "", show_start),
    FIELD("State", 10, "", show_state),
    FIELD("StdOut", 20, "output"),
    FIELD("Submit", 19, "submit_time_ms", show_date_or_unknown),
    FIELD("SubmitLine", 20, NULL),
    FIELD("Suspended", 10, NULL),
    FIELD("SystemCPU", 10, "usage.system_ms", show_usage),
    FIELD("Timelimit", 10, "limit", show_long_clock),
    FIELD("TimelimitRaw", 10, "limit", show_minutes),
    FIELD("TotalCPU", 10, "usage", show_usage),
    FIELD("TRESUsageInMax", 14, NULL),
    FIELD("TRESUsageInTot", 14, NULL),
    FIELD("UID", 6, "uid"),
    FIELD("User", 9, "user"),
    FIELD("UserCPU", 10, "usage.user_ms", show_usage),
    FIELD("WCKey", 10, NULL),
    FIELD("WorkDir", 20, "spec.working_dir"),
};

static void add_field(const struct cli *cli, struct report *report, const struct field *field,
                      long width)
{
    bool is_parsable = option(cli, "parsable") || option(cli, "parsable2");
    const char *delimiter = option(cli, "delimiter") ? option(cli, "delimiter") : "|";
    const char *suffix = is_parsable ? delimiter : " ";
    add_cell(report, (struct cell){ field, is_parsable ? 0 : (int)labs(width), width > 0, true,
                                    suffix, (int)strlen(suffix) });
}

static void read_field(const struct cli *cli, struct report *report, const char *text)
{
    text += strspn(text, " ");
    size_t size = strcspn(text, "% ");
    long width = text[size] == '%' ? strtol(text + size + 1, NULL, 10) : 0;
    if (width < -WIDEST_CELL || width > WIDEST_CELL)
        fail("a field can be at most %d wide", WIDEST_CELL);
    bool is_all = size == strlen("all") && strncasecmp(text, "all", size) == 0;
    for (size_t i = 0; i < LENGTH(fields); i++) {
        if (is_all || (size && strncasecmp(fields[i].title, text, size) == 0)) {
            add_field(cli, report, &fields[i], width ? width : fields[i].width);
            if (!is_all)
                return;
        }
    }
    if (!is_all)
        fail("Invalid field requested: \"%.*s\"", (int)size, text);
}

static void lay_out(struct cli *cli, struct report *report)
{
    if (option(cli, "fields"))
        add_option(cli, "format", option(cli, "fields"));
    if (option(cli, "brief"))
        add_option(cli, "format", "JobID,State,ExitCode");
    if (option(cli, "long"))
        add_option(cli, "format",
                   "JobID,JobIDRaw,JobName,Partition,MaxRSS,NTasks,AllocCPUS,Elapsed,State,"
                   "ExitCode,ReqMem,ReqTRES,AllocTRES");
    default_from(cli, "format", "SACCT_FORMAT");
    if (!option(cli, "format"))
        add_option(cli, "format", "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode");
    json_auto_t *names = list_option(cli, "format", true);
    for (size_t i = 0; i < json_array_size(names); i++)
        read_field(cli, report, text_of(json_array_get(names, i), ""));
    if (option(cli, "parsable2") && report->cell_count)
        report->cells[report->cell_count - 1].suffix_size = 0;
}

static void print_titles(const struct report *report)
{
    print_row(stdout, report, NULL);
    if (!report->cells[0].width)
        return;
    for (size_t i = 0; i < report->cell_count; i++) {
        for (int dash = 0; dash < report->cells[i].width; dash++)
            putchar('-');
        putchar(' ');
    }
    putchar('\n');
}

struct account {
    struct report report;
    json_t *states;
    json_t *common; /* Members for every row. */
    uint64_t since_ms, until_ms;
    bool has_steps;
};

/* Whether the job was in one of the states at some time of the period. */
static bool was_in_state(const struct account *account, const json_t *job)
{
    uint64_t start_ms = number_of(job, "start_time_ms"), end_ms = number_of(job, "end_time_ms");
    return (list_has(account->states, "PENDING") && (!start_ms || start_ms >= account->since_ms)) ||
           (list_has(account->states, "RUNNING") && start_ms &&
            (!account->until_ms || start_ms < account->until_ms)) ||
           (list_has(account->states, text_of(job, "status")) && end_ms &&
            (!account->until_ms || end_ms < account->until_ms)) ||
           !account->states;
}

static void print_job(json_t *job, const json_t *id, void *userdata)
{
    const struct account *account = userdata;
    if (!was_in_state(account, job))
        return;
    json_object_update(job, account->common);
    if (!member(id, "step") || !account->has_steps)
        print_row(stdout, &account->report, job);
    json_auto_t *steps = account->has_steps ? steps_of(job) : NULL;
    for (size_t i = 0; i < json_array_size(steps); i++) {
        json_t *step = json_array_get(steps, i);
        json_object_update(step, account->common);
        if (!member(id, "step") || has_text(step, "step", text_of(id, "step")))
            print_row(stdout, &account->report, step);
    }
}

/* An end of 0 is now, by the server's clock. An end includes all of its second. */
static void read_period(const struct cli *cli, struct account *account)
{
    const char *start = option(cli, "starttime"), *end = option(cli, "endtime");
    if (start)
        account->since_ms = read_past_time(start);
    else if (!option(cli, "jobs"))
        account->since_ms = account->states ? now_ms() : read_past_time("midnight");
    if (end && strcasecmp(end, "now") != 0)
        account->until_ms = read_past_time(end) + 1000;
    else if (!end && start && account->states)
        account->until_ms = account->since_ms + 1000;
    if (account->until_ms && account->until_ms <= account->since_ms)
        fail("Start time requested is after end time.");
}

static void read_unit(const struct cli *cli, json_t *common)
{
    const char *text = option(cli, "units");
    char unit[] = { (char)(text ? toupper((unsigned char)*text) : 0), '\0' };
    if (text && (strlen(text) != 1 || !strchr(units, *unit)))
        fail("Invalid unit type '%s'. Possible options are '%s'", text, units);
    if (text || option(cli, "noconvert"))
        set_text(common, "unit", unit);
}

static json_t *read_states(const struct cli *cli)
{
    json_t *states = list_option(cli, "states", true);
    for (size_t i = 0; i < json_array_size(states); i++) {
        const char *text = text_of(json_array_get(states, i), "");
        if (!state_named(text))
            fail("Invalid job state specified: %s", text);
        json_string_set(json_array_get(states, i), state_named(text));
    }
    return states;
}

static json_t *read_ids(const struct cli *cli)
{
    const json_t *texts = json_object_get(cli->options, "jobs");
    json_t *ids = texts ? checked(json_array()) : NULL;
    for (size_t i = 0; i < json_array_size(texts); i++) {
        json_auto_t *more = read_id_list(text_of(json_array_get(texts, i), ""));
        if (!more)
            fail("Bad job/step specified: %s", text_of(json_array_get(texts, i), ""));
        json_array_extend(ids, more);
    }
    return ids;
}

static int print_field_names(void)
{
    for (size_t i = 0; i < LENGTH(fields); i++)
        printf("%-19s%c", fields[i].title, i % 4 == 3 || i + 1 == LENGTH(fields) ? '\n' : ' ');
    return EXIT_SUCCESS;
}

int sacct_main(struct cli *cli, int count, char **words)
{
    read_options(cli, count, words, options, "sacct [OPTIONS]");
    if (option(cli, "helpformat"))
        return print_field_names();
    if (cli->operand_count)
        fail("Unknown arguments: %s", cli->operands[0]);
    if (option(cli, "uid"))
        add_option(cli, "users", option(cli, "uid"));
    if (!option(cli, "users") && !option(cli, "allusers") && !option(cli, "jobs") && getuid() != 0)
        add_option(cli, "me", "");

    json_auto_t *states = read_states(cli), *ids = read_ids(cli), *common = checked(json_object());
    struct account account = { .states = states,
                               .common = common,
                               .has_steps = !option(cli, "allocations") };
    lay_out(cli, &account.report);
    read_period(cli, &account);
    read_unit(cli, common);
    if (has_title(&account.report, "Cluster"))
        json_object_set_new(common, "cluster", cluster_name(cli));
    struct selection selection = read_selection(cli, true);
    selection.ids = json_incref(ids);
    /* Any job may have been in these two, but one that ended in another is still in it. */
    if (!list_has(states, "PENDING") && !list_has(states, "RUNNING"))
        selection.states = json_incref(states);
    selection.folds = !option(cli, "array");
    selection.has_steps = account.has_steps || has_title(&account.report, "DerivedExitCode");
    selection.since_ms = account.since_ms;
    selection.until_ms = account.until_ms;
    if (!option(cli, "noheader"))
        print_titles(&account.report);
    visit_jobs(cli, &selection, print_job, &account);
    selection_clear(&selection);
    return EXIT_SUCCESS;
}
