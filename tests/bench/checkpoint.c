/* The GPU-hours that a year of real faults costs, by who decides when to checkpoint.
 *
 * Usage: bench-checkpoint TRACE [SEED]. doc/checkpoint-broker.md gives the method. */
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <jansson.h>
#include <lattice/broker.h>

enum {
    NODES = 400,
    GPUS_PER_NODE = 8,
    PLACEMENTS = 40,
    SIZE_COUNT = 3,
    JOB_COUNT = SIZE_COUNT * PLACEMENTS,
    MOST_EVENTS = 4096,
};
enum policy {
    HOURLY,
    YOUNG_DALY,
    BROKER,
    POLICY_COUNT
};

#define HOURS (348 * 24.0)
#define HOUR_MS 3.6e6
#define REFRESH_HOURS 0.25
#define TURN_HOURS (30 / 3600.0)

static const int sizes[SIZE_COUNT] = { 8, 64, 256 };

struct event {
    double hour;
    int node;
    bool starts;
};

struct trace {
    struct event events[MOST_EVENTS];
    size_t count;
    char names[NODES][40];
};

struct progress {
    double interval, unsaved, writing; /* `writing` is what is left of a write. */
    double wasted;
};

struct job {
    int size, nodes[NODES];
    struct progress under[POLICY_COUNT];
};

struct run {
    const struct trace *trace;
    double write_hours;
    bool replaces; /* A job leaves a failed node for a spare one. */
    uint64_t random;
    lattice_broker *broker;
    int open_faults[NODES];
    struct job jobs[JOB_COUNT];
};

static void require(bool holds, const char *problem)
{
    if (holds)
        return;
    fprintf(stderr, "bench-checkpoint: %s\n", problem);
    exit(EXIT_FAILURE);
}

static void read_trace(const char *path, struct trace *trace)
{
    json_error_t problem;
    json_t *events = json_load_file(path, 0, &problem), *each;
    require(events != NULL, problem.text);
    require(json_array_size(events) <= MOST_EVENTS, "the trace is too long");
    int named = 0;
    json_array_foreach (events, trace->count, each) {
        const char *name, *type;
        double day;
        require(json_unpack(each, "{s:s, s:F, s:s}", "node_id", &name, "event_time", &day,
                            "event_type", &type) == 0,
                "an event lacks its node, its time or its type");
        int node = 0;
        while (node < named && strcmp(trace->names[node], name) != 0)
            node++;
        require(node < NODES, "the trace has too many nodes");
        if (node == named)
            snprintf(trace->names[named++], sizeof(*trace->names), "%s", name);
        require(!trace->count || trace->events[trace->count - 1].hour <= day * 24,
                "the trace is not in order");
        trace->events[trace->count] =
            (struct event){ day * 24, node, strcmp(type, "fault_start") == 0 };
    }
    /* The trace leaves out the nodes that never failed. */
    for (; named < NODES; named++)
        snprintf(trace->names[named], sizeof(*trace->names), "sound-%d", named);
    json_decref(events);
}

static int place_of(const struct job *job, int node)
{
    for (int i = 0; i < job->size; i++) {
        if (job->nodes[i] == node)
            return i;
    }
    return -1;
}

static int draw_spare(struct run *run, const struct job *job)
{
    for (;;) {
        run->random = run->random * 6364136223846793005U + 1442695040888963407U;
        int node = (int)((run->random >> 33) % NODES);
        if (!run->open_faults[node] && place_of(job, node) < 0)
            return node;
    }
}

/* In hindsight: a node's faults for each hour in which a job could have had it. */
static double true_failure_rate(const struct run *run)
{
    int open_faults[NODES] = { 0 };
    double faults = 0, node_hours = NODES * HOURS;
    for (size_t i = 0; i < run->trace->count; i++) {
        const struct event *event = &run->trace->events[i];
        int *open = &open_faults[event->node];
        faults += event->starts && !(run->replaces && *open);
        *open += event->starts ? 1 : -1;
        if (run->replaces && *open == event->starts)
            node_hours += (event->starts ? -1 : 1) * fmax(HOURS - event->hour, 0);
    }
    return faults / node_hours;
}

/* Daly's estimate of higher order (Future Generation Computer Systems 22, 2006). */
static double young_daly(double write_hours, double mtbf_hours)
{
    double ratio = write_hours / (2 * mtbf_hours);
    return sqrt(2 * write_hours * mtbf_hours) * (1 + sqrt(ratio) / 3 + ratio / 9) - write_hours;
}

static void place_jobs(struct run *run)
{
    double rate = true_failure_rate(run);
    for (int i = 0; i < JOB_COUNT; i++) {
        struct job *job = &run->jobs[i];
        for (; job->size < sizes[i / PLACEMENTS]; job->size++)
            job->nodes[job->size] = draw_spare(run, job);
        job->under[HOURLY].interval = 1;
        job->under[YOUNG_DALY].interval = young_daly(run->write_hours, 1 / (rate * job->size));
    }
}

static void work(struct progress *progress, double hours, double write_hours)
{
    while (hours > 0) {
        bool is_writing = progress->writing > 0;
        double left = is_writing ? progress->writing : progress->interval - progress->unsaved;
        double span = fmin(hours, fmax(left, 0));
        hours -= span;
        if (is_writing) {
            progress->wasted += span;
            progress->writing -= span;
            progress->unsaved = progress->writing > 0 ? progress->unsaved : 0;
        } else {
            progress->unsaved += span;
            progress->writing = span >= left ? write_hours : 0;
        }
    }
}

static void ask_broker(struct run *run, double hour)
{
    double rates[NODES];
    lattice_broker_step(run->broker, (uint64_t)(hour * HOUR_MS));
    for (int node = 0; node < NODES; node++)
        rates[node] = lattice_broker_get_failure_rate(run->broker, run->trace->names[node]);
    /* Each placement is a world of its own, with the storage to itself. */
    for (struct job *job = run->jobs; job < run->jobs + JOB_COUNT; job++) {
        lattice_broker_job asked = { sizeof(asked), .gpus = (uint64_t)job->size * GPUS_PER_NODE,
                                     .write_ms = (uint64_t)(run->write_hours * HOUR_MS) };
        for (int i = 0; i < job->size; i++)
            asked.failure_rate += rates[job->nodes[i]];
        lattice_broker_assessment found;
        lattice_error error;
        require(lattice_broker_assess(run->broker, &asked, 1, &found, &error) == LATTICE_OK,
                error.message);
        job->under[BROKER].interval =
            ceil((double)found.interval_ms / HOUR_MS / TURN_HOURS) * TURN_HOURS;
    }
}

static void set_condition(struct run *run, int node, double hour)
{
    bool is_out = run->replaces && run->open_faults[node];
    lattice_error error;
    require(lattice_broker_set_node(run->broker, run->trace->names[node],
                                    is_out ? LATTICE_BROKER_OUT : LATTICE_BROKER_SOUND,
                                    (uint64_t)(hour * HOUR_MS), &error) == LATTICE_OK,
            error.message);
}

static void undergo(struct run *run, const struct event *event)
{
    lattice_error error;
    if (event->starts)
        require(lattice_broker_note_fault(run->broker, run->trace->names[event->node],
                                          (uint64_t)(event->hour * HOUR_MS), &error) == LATTICE_OK,
                error.message);
    run->open_faults[event->node] += event->starts ? 1 : -1;
    set_condition(run, event->node, event->hour);
    for (struct job *job = run->jobs; event->starts && job < run->jobs + JOB_COUNT; job++) {
        int place = place_of(job, event->node);
        if (place < 0)
            continue;
        for (struct progress *each = job->under; each < job->under + POLICY_COUNT; each++)
            *each = (struct progress){ each->interval, .wasted = each->wasted + each->unsaved };
        if (run->replaces)
            job->nodes[place] = draw_spare(run, job);
    }
}

static void replay(struct run *run)
{
    lattice_error error;
    /* As a cluster has them. */
    lattice_broker_options options = { sizeof(options), .shortest_interval_ms = 300000,
                                       .longest_interval_ms = (uint64_t)(24 * HOUR_MS) };
    require(lattice_broker_new(&options, &run->broker, &error) == LATTICE_OK, error.message);
    for (int node = 0; node < NODES; node++)
        set_condition(run, node, 0);
    place_jobs(run);
    const struct event *next = run->trace->events, *end = next + run->trace->count;
    for (double hour = 0; hour < HOURS;) {
        ask_broker(run, hour);
        double until = fmin(fmin(hour + REFRESH_HOURS, HOURS), next < end ? next->hour : HOURS);
        for (struct job *job = run->jobs; job < run->jobs + JOB_COUNT; job++) {
            for (int policy = 0; policy < POLICY_COUNT; policy++)
                work(&job->under[policy], until - hour, run->write_hours);
        }
        for (hour = until; next < end && next->hour <= hour; next++)
            undergo(run, next);
    }
    lattice_broker_free(run->broker);
}

/* Whether the targets are met. */
static bool report(const struct run *run)
{
    bool is_met = true;
    for (int size = 0; size < SIZE_COUNT; size++) {
        double lost[POLICY_COUNT] = { 0 };
        for (int i = size * PLACEMENTS; i < (size + 1) * PLACEMENTS; i++) {
            for (int policy = 0; policy < POLICY_COUNT; policy++)
                lost[policy] +=
                    run->jobs[i].under[policy].wasted * sizes[size] * GPUS_PER_NODE / PLACEMENTS;
        }
        bool meets = lost[BROKER] < lost[HOURLY] && lost[BROKER] <= 1.02 * lost[YOUNG_DALY];
        printf("%-9s %5.0f min %6d %11.0f %11.0f %11.0f %9.3f %9.3f  %s\n",
               run->replaces ? "replaced" : "kept", run->write_hours * 60, sizes[size],
               lost[HOURLY], lost[YOUNG_DALY], lost[BROKER], lost[BROKER] / lost[HOURLY],
               lost[BROKER] / lost[YOUNG_DALY], meets ? "met" : "MISSED");
        is_met &= meets;
    }
    return is_met;
}

int main(int argc, char **argv)
{
    require(argc == 2 || argc == 3, "give the path of fault_trace.json, and perhaps a seed");
    static struct trace trace;
    static struct run run;
    read_trace(argv[1], &trace);
    printf("GPU-hours lost in a year, as the mean of %d placements. The targets are below 1 of\n"
           "hourly checkpoints, and at most 1.02 of the Young-Daly interval.\n\n"
           "%-9s %9s %6s %11s %11s %11s %9s %9s\n",
           PLACEMENTS, "Node is", "Write", "Nodes", "Hourly", "Young-Daly", "Broker", "/ hourly",
           "/ Y-D");
    const double write_minutes[] = { 1, 5, 15 };
    bool is_met = true;
    for (int i = 0; i < 6; i++) {
        run = (struct run){ &trace, write_minutes[i % 3] / 60, .replaces = i >= 3,
                            .random = argc == 3 ? strtoull(argv[2], NULL, 10) : 1 };
        replay(&run);
        /* The targets are for fixed placements. The others are shown beside them. */
        is_met &= report(&run) || run.replaces;
    }
    return is_met ? EXIT_SUCCESS : EXIT_FAILURE;
}
