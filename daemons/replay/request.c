#include "request.h"

#include <errno.h>
#include <getopt.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <lattice/units.h>

#include "../program.h"

enum kind {
    TEXT,
    LIST,
    WORDS,
    NUMBER,
    DURATION,
    PERCENTAGE,
    SWITCH,
    HELP,
    VERSION,
};

enum {
    FIRST_CODE = 256
};

#define AT(member) offsetof(struct request, member)

static const struct flag {
    const char *name, *value_name;
    enum kind kind;
    size_t offset;
    const char *help, *heading;
} flags[] = {
    { "trace", "FILE", TEXT, AT(trace), "SWF, `sacct --parsable2` or JSON lines; gzipped or not",
      "What to replay" },
    { "workload", "NAME", TEXT, AT(workload), "one of the workloads below, in place of a trace" },
    { "seed", "N", NUMBER, AT(seed), "of the workload (1)" },
    { "nodes", "FILE|N", TEXT, AT(nodes), "an inventory in YAML, or a count (as the trace says)" },
    { "processors-per-node", "N", NUMBER, AT(reading.processors_per_node), "for SWF (1)" },
    { "faults", "FILE", TEXT, AT(faults), "nodes that fail, and are repaired" },
    { "policy", "NAME", WORDS, AT(policies), "fcfs, easy or lattice (lattice); several with commas",
      "How" },
    { "weights", "FILE", LIST, AT(weights), "of the score, in YAML; repeat it to compare several" },
    { "default-time-limit", "TIME", DURATION, AT(replaying.default_time_limit_ms),
      "for jobs that have none (none)" },
    { "checkpoint-time", "TIME", DURATION, AT(replaying.default_checkpoint_ms),
      "that a preempted job needs to save its work (it cannot)" },
    { "checkpoint-timeout", "TIME", DURATION, AT(replaying.checkpoint_timeout_ms),
      "after which it is killed (10m)" },
    { "response", "NAME", WORDS, AT(responses),
      "manual, health, oracle or outage (outage); several with commas", "Responses to faults" },
    { "assume", "FILE", TEXT, AT(assumptions),
      "what faults do, what monitors see, and when people act" },
    { "health-policy", "FILE", TEXT, AT(health_policies),
      "for the health engine, as a server loads it (none)" },
    { "output", "DIR", TEXT, AT(output), "for summary.json, jobs.csv and report.html", "Results" },
    { "compare", "DIR", LIST, AT(earlier), "with an earlier output; may be repeated" },
    { "name", "TEXT", TEXT, AT(name), "of the run (its policy, or its weights file)" },
    { "target-wait", "TIME", DURATION, AT(replaying.target_wait_ms),
      "that jobs should start within (1h)" },
    { "quiet", NULL, SWITCH, AT(is_quiet), "print only errors" },
    { "tune", NULL, SWITCH, AT(tunes), "search the weights on the first jobs; report on the rest",
      "Tuning" },
    { "tune-for", "MEASURE", TEXT, AT(tuning.measure),
      "a key of summary.json (mean_bounded_slowdown)" },
    { "tune-part", "PERCENT", PERCENTAGE, AT(tuning.search_part), "of the jobs to search on (50)" },
    { "tune-trials", "N", NUMBER, AT(tuning.max_trials), "the most sets of weights to try (24)" },
    { "tune-vcluster", "NAME", TEXT, AT(tuning.vcluster), "whose weights (that with most jobs)" },
    { "help", NULL, HELP, 0, "show this help", "Other" },
    { "version", NULL, VERSION, 0, "show the version" },
};

#define FLAG_COUNT (sizeof(flags) / sizeof(flags[0]))

static void print_help(void)
{
    puts("Usage: rm-replay --trace FILE [--policy fcfs|easy|lattice] [--output DIR] [OPTION...]\n\n"
         "Replays a trace of jobs through the real scheduler, in simulated time.");
    for (const struct flag *flag = flags; flag < flags + FLAG_COUNT; flag++) {
        if (flag->heading)
            printf("\n%s:\n", flag->heading);
        int used = printf("  --%s %s", flag->name, flag->value_name ? flag->value_name : "");
        printf("%*s%s\n", 30 - used, "", flag->help);
    }
    puts("\nWorkloads:");
    const lattice_workload *workload;
    for (size_t i = 0; (workload = lattice_workload_get(i)); i++)
        printf("  %-18s%s\n", workload->name, workload->description);
    puts("\nExamples:\n"
         "  rm-replay --workload steady-state --policy fcfs,easy,lattice --output results\n"
         "  TZ=UTC sacct --allusers --allocations --parsable2 --starttime now-90days \\\n"
         "      --format JobID,User,Account,Partition,Submit,Start,End,Timelimit,NNodes,"
         "NodeList,AllocTRES \\\n      > jobs.sacct\n"
         "  rm-replay --trace jobs.sacct --policy easy,lattice --output results\n"
         "  rm-replay --trace jobs.sacct --faults faults.yaml --response manual,health\n"
         "  rm-replay --trace jobs.sacct --tune --output tuned");
}

__attribute__((format(printf, 1, 2))) static _Noreturn void die_of_usage(const char *format, ...)
{
    lattice_error error = { .hint = "See rm-replay --help." };
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error.message, sizeof(error.message), format, arguments);
    va_end(arguments);
    for (char *next = error.message; *next; next++) {
        if ((unsigned char)*next < ' ' || *next == '\x7f')
            *next = '?';
    }
    print_error(&error);
    exit(EXIT_USAGE);
}

static void check_usage(lattice_status status, const lattice_error *error)
{
    if (status != LATTICE_OK) {
        print_error(error);
        exit(EXIT_USAGE);
    }
}

bool is_number(const char *text)
{
    return *text && !text[strspn(text, "0123456789")];
}

static uint64_t read_number(const struct flag *flag, const char *value, uint64_t least,
                            uint64_t most)
{
    errno = 0;
    uint64_t number = strtoull(value, NULL, 10);
    if (!is_number(value) || errno || number < least || number > most)
        die_of_usage("--%s takes a whole number%s, not \"%.80s\"", flag->name,
                     flag->kind == PERCENTAGE ? " from 1 to 99"
                     : least                  ? " above 0"
                                              : "",
                     value);
    return number;
}

static void add_to_list(struct list *list, const char *item)
{
    if (list->count == MOST_RUNS)
        die_of_usage("at most %d runs can be compared", MOST_RUNS);
    list->items[list->count++] = item;
}

static void take(struct request *request, const struct flag *flag, char *value)
{
    void *member = (char *)request + flag->offset;
    lattice_error error;
    if (flag->value_name && !*value)
        die_of_usage("--%s needs a value", flag->name);
    switch (flag->kind) {
    case TEXT:
        *(const char **)member = value;
        break;
    case LIST:
        add_to_list(member, value);
        break;
    case WORDS:
        while (value)
            add_to_list(member, strsep(&value, ","));
        break;
    case NUMBER:
        *(uint64_t *)member = read_number(flag, value, member != &request->seed, UINT64_MAX);
        break;
    case DURATION:
        check_usage(lattice_duration_parse(value, member, &error), &error);
        if (*(uint64_t *)member == 0)
            die_of_usage("--%s must be more than 0", flag->name);
        break;
    case PERCENTAGE:
        if (value[strlen(value) - 1] == '%')
            value[strlen(value) - 1] = '\0';
        *(double *)member = (double)read_number(flag, value, 1, 99) / 100;
        break;
    case SWITCH:
        *(bool *)member = true;
        break;
    case HELP:
        print_help();
        exit(EXIT_SUCCESS);
    case VERSION:
        printf("rm-replay %s\n", lattice_version());
        exit(EXIT_SUCCESS);
    }
}

static void check_responses(struct request *request)
{
    bool assumes = false, has_engine = false;
    for (size_t i = 0; i < request->responses.count; i++) {
        lattice_fault_response response;
        lattice_error error;
        check_usage(lattice_replay_parse_response(request->responses.items[i], &response, &error),
                    &error);
        request->replaying.fault_response = response;
        assumes |= response != LATTICE_FAULTS_OUTAGE;
        has_engine |= response == LATTICE_FAULTS_HEALTH;
    }
    if (request->responses.count && !request->faults)
        die_of_usage("--response needs --faults");
    if (request->assumptions && !assumes)
        die_of_usage("--assume is for --response manual, health or oracle");
    if (request->health_policies && !has_engine)
        die_of_usage("--health-policy is for --response health");
    if (request->responses.count > 1 &&
        (request->policies.count > 1 || request->weights.count > 1 || request->tunes))
        die_of_usage("several responses take one policy, at most one --weights, and no --tune");
}

static void check_request(struct request *request, bool has_seed)
{
    if (!request->trace == !request->workload)
        die_of_usage("give either --trace or --workload");
    if (request->trace ? has_seed : request->reading.processors_per_node > 0)
        die_of_usage(has_seed && request->trace ? "--seed is for --workload"
                                                : "--processors-per-node is for --trace");
    if (request->policies.count == 0)
        add_to_list(&request->policies, "lattice");
    check_responses(request);

    size_t runs = request->earlier.count + request->tunes;
    if (request->responses.count > 1)
        runs += request->responses.count - 1;
    bool has_lattice = false;
    for (size_t i = 0; i < request->policies.count; i++) {
        lattice_policy policy;
        lattice_error error;
        check_usage(lattice_replay_parse_policy(request->policies.items[i], &policy, &error),
                    &error);
        bool is_lattice = policy == LATTICE_POLICY_BACKFILL;
        has_lattice |= is_lattice;
        runs += is_lattice && request->weights.count ? request->weights.count : 1;
    }
    if (runs > MOST_RUNS)
        die_of_usage("at most %d runs can be compared", MOST_RUNS);
    if (request->tunes &&
        (request->policies.count > 1 || !has_lattice || request->weights.count > 1))
        die_of_usage("--tune takes the lattice policy alone, and at most one --weights");
}

struct request read_request(int argc, char **argv)
{
    struct request request = {
        .seed = 1,
        .reading = { .size = sizeof(request.reading) },
        .replaying = { .size = sizeof(request.replaying) },
        .tuning = { .size = sizeof(request.tuning) },
    };
    struct option options[FLAG_COUNT + 1] = { 0 };
    for (size_t i = 0; i < FLAG_COUNT; i++)
        options[i] = (struct option){ flags[i].name, flags[i].value_name != NULL, NULL,
                                      FIRST_CODE + (int)i };

    bool has_seed = false;
    for (int code; (code = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
        if (code == ':')
            die_of_usage("%.80s needs a value", argv[optind - 1]);
        if (code == '?' && optopt > 0 && optopt < FIRST_CODE)
            die_of_usage("-%c is not an option", optopt);
        if (code == '?')
            die_of_usage("%.80s is not an option", argv[optind - 1]);
        const struct flag *flag =
            &flags[code == 'h' ? FLAG_COUNT - 2 : (size_t)(code - FIRST_CODE)];
        take(&request, flag, optarg);
        has_seed |= flag->offset == AT(seed);
        request.tunes |= strncmp(flag->name, "tune-", 5) == 0;
    }
    if (optind < argc)
        die_of_usage("\"%.80s\" follows no option; a trace needs --trace", argv[optind]);
    check_request(&request, has_seed);
    return request;
}
