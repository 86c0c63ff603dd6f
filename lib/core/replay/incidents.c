/* What faults do to jobs, and the person who drains a node. Both are the same in every response. */
#include "core/replay/incidents.h"

#include <math.h>

#include "base/error.h"
#include "base/memory.h"

enum {
    MOST_FALSE_ALARMS = 1000000
};

struct alarm {
    uint64_t time_ms, turn;
    lattice__alarm_fn *ring;
    void *subject;
    uint64_t serial;
};

static bool rings_sooner(const void *a, const void *b)
{
    const struct alarm *first = a, *second = b;
    return first->time_ms != second->time_ms ? first->time_ms < second->time_ms
                                             : first->turn < second->turn;
}

lattice_status lattice__alarm_set(struct lattice__simulation *sim, uint64_t time_ms,
                                  lattice__alarm_fn *ring, void *subject, uint64_t serial,
                                  lattice_error *error)
{
    struct lattice__incidents *incidents = sim->incidents;
    struct alarm *alarm = NULL;
    if (RESERVE(incidents->alarms.items, incidents->alarm_capacity, incidents->alarms.count + 1))
        alarm = lattice__calloc(1, sizeof(*alarm));
    if (!alarm)
        return lattice__fail_nomem(error);
    *alarm = (struct alarm){ time_ms, incidents->alarms_set++, ring, subject, serial };
    lattice__sim_push(&incidents->alarms, alarm);
    return LATTICE_OK;
}

static uint64_t next_alarm_ms(const struct lattice__incidents *incidents)
{
    return incidents->alarms.count ? ((struct alarm *)incidents->alarms.items[0])->time_ms
                                   : UINT64_MAX;
}

double lattice__incidents_draw(const struct lattice__simulation *sim, enum lattice__purpose purpose,
                               uint64_t number)
{
    uint64_t state = (sim->trace->assumptions.seed << 40) ^ ((uint64_t)purpose << 36) ^ number;
    return lattice__draw(&state);
}

bool lattice__node_suffers(const struct lattice__sim_node *node, enum lattice__harm harm)
{
    for (const struct lattice__incident *open = node->open; open; open = open->next) {
        if (open->rule->harm == harm)
            return true;
    }
    return false;
}

lattice_status lattice__node_publish(struct lattice__simulation *sim,
                                     struct lattice__sim_node *node, lattice_error *error)
{
    bool is_out = node->is_drained || node->is_held || lattice__node_suffers(node, HARM_DOWN);
    if (node->is_unused != (is_out && !node->jobs)) {
        node->is_unused = !node->is_unused;
        double sign = node->is_unused ? -1 : 1;
        sim->meter.up_nodes += sign;
        sim->meter.up_gpus += sign * node->is->gpu_count;
    }
    if (sim->incidents->engine)
        lattice__responses_on_use(sim, node);
    if (node->is_out == is_out)
        return LATTICE_OK;
    node->is_out = is_out;
    return lattice_scheduler_set_availability(
        sim->scheduler, node->is->name, is_out ? LATTICE_UNAVAILABLE : LATTICE_AVAILABLE, error);
}

static struct lattice__sim_node *node_of(const struct lattice__simulation *sim,
                                         const struct lattice__sim_job *job, size_t place)
{
    return &sim->incidents->nodes[job->placement[place]];
}

bool lattice__job_runs_on(const struct lattice__simulation *sim, const struct lattice__sim_job *job,
                          const struct lattice__sim_node *node)
{
    for (size_t i = 0; job->due_ms > sim->meter.now_ms && i < job->entry->job.nodes; i++) {
        if (node_of(sim, job, i) == node)
            return true;
    }
    return false;
}

static lattice_status drain(struct lattice__simulation *sim, void *subject, uint64_t serial,
                            lattice_error *error)
{
    struct lattice__incident *incident = subject;
    (void)serial;
    incident->node->is_drained |= incident->is_open;
    return lattice__node_publish(sim, incident->node, error);
}

/* A person has nothing to notice until a job has died. */
static lattice_status arouse_suspicion(struct lattice__simulation *sim,
                                       const struct lattice__sim_node *node, lattice_error *error)
{
    for (struct lattice__incident *open = node->open; open; open = open->next) {
        if (open->rule->harm != HARM_CRASHES || open->has_killed)
            continue;
        open->has_killed = true;
        TRY(lattice__alarm_set(sim, sim->meter.now_ms + sim->trace->assumptions.notice_ms, drain,
                               open, 0, error));
    }
    return LATTICE_OK;
}

static lattice_status kill_job(struct lattice__simulation *sim, struct lattice__sim_job *job,
                               bool is_node_gone, lattice_error *error)
{
    sim->fault_requeues++;
    job->has_crashed = !is_node_gone;
    lattice__sim_stop(sim, job, 0, false);
    for (size_t i = 0; i < job->entry->job.nodes; i++)
        TRY(arouse_suspicion(sim, node_of(sim, job, i), error));
    return LATTICE_OK;
}

static bool is_doomed(const struct lattice__simulation *sim, const struct lattice__sim_job *job)
{
    for (size_t i = 0; i < job->entry->job.nodes; i++) {
        if (lattice__node_suffers(node_of(sim, job, i), HARM_CRASHES))
            return true;
    }
    return false;
}

static lattice_status crash(struct lattice__simulation *sim, void *subject, uint64_t attempt,
                            lattice_error *error)
{
    struct lattice__sim_job *job = subject;
    if (!job->placement || job->requeues != attempt || job->due_ms <= sim->meter.now_ms ||
        !is_doomed(sim, job))
        return LATTICE_OK;
    TRY(kill_job(sim, job, false, error));
    lattice__heap_arrange(&sim->running);
    return LATTICE_OK;
}

static lattice_status begin(struct lattice__simulation *sim, void *subject, uint64_t serial,
                            lattice_error *error)
{
    struct lattice__incident *incident = subject;
    struct lattice__sim_node *node = incident->node;
    enum lattice__harm harm = incident->rule->harm;
    (void)serial;
    sim->node_faults += !incident->is_false;
    incident->is_open = true;
    incident->next = node->open;
    node->open = incident;
    for (size_t i = 0; harm != HARM_NONE && i < sim->running.count; i++) {
        if (lattice__job_runs_on(sim, sim->running.items[i], node))
            TRY(kill_job(sim, sim->running.items[i], harm == HARM_DOWN, error));
    }
    lattice__heap_arrange(&sim->running);
    if (harm == HARM_CRASHES && sim->options.fault_response == LATTICE_FAULTS_ORACLE)
        node->is_drained = true;
    TRY(lattice__node_publish(sim, node, error));
    return sim->incidents->engine ? lattice__responses_on_begin(sim, incident, error) : LATTICE_OK;
}

lattice_status lattice__incident_end(struct lattice__simulation *sim,
                                     struct lattice__incident *incident, lattice_error *error)
{
    struct lattice__sim_node *node = incident->node;
    if (!incident->is_open)
        return LATTICE_OK;
    struct lattice__incident **link = &node->open;
    while (*link != incident)
        link = &(*link)->next;
    *link = incident->next;
    incident->is_open = false;
    node->is_drained &= lattice__node_suffers(node, HARM_CRASHES);
    TRY(lattice__node_publish(sim, node, error));
    return sim->incidents->engine ? lattice__responses_on_end(sim, incident, error) : LATTICE_OK;
}

static lattice_status end(struct lattice__simulation *sim, void *subject, uint64_t serial,
                          lattice_error *error)
{
    (void)serial;
    return lattice__incident_end(sim, subject, error);
}

static lattice_status add_incident(struct lattice__simulation *sim, struct lattice__incident given,
                                   uint64_t start_ms, uint64_t length_ms, lattice_error *error)
{
    given.number = sim->incidents->count++;
    if (length_ms && start_ms + length_ms <= sim->meter.start_ms)
        return LATTICE_OK;
    void *incident = lattice__arena_memdup(&sim->arena, &given, sizeof(given));
    if (!incident)
        return lattice__fail_nomem(error);
    TRY(lattice__alarm_set(sim, start_ms, begin, incident, 0, error));
    return length_ms ? lattice__alarm_set(sim, start_ms + length_ms, end, incident, 0, error)
                     : LATTICE_OK;
}

static lattice_status add_faults(struct lattice__simulation *sim, lattice_error *error)
{
    static const struct lattice__fault_rule unknown = { "", HARM_CRASHES, SIGN_NONE };
    const lattice_trace *trace = sim->trace;
    size_t unknown_count = 0;
    for (size_t i = 0; i < trace->cause_count; i++) {
        const struct lattice__fault *fault = &trace->causes[i];
        size_t node;
        TRY(lattice__trace_find_faulty(trace, fault, &node, error));
        const struct lattice__fault_rule *rule =
            lattice__assumptions_find_rule(&trace->assumptions, fault->fault_class);
        unknown_count += !rule;
        struct lattice__incident incident = { .node = &sim->incidents->nodes[node],
                                              .rule = rule ? rule : &unknown,
                                              .fault_class = fault->fault_class };
        TRY(add_incident(sim, incident, trace->first_submit_ms + fault->after_ms, fault->down_ms,
                         error));
    }
    if (unknown_count)
        lattice__replay_note(sim->replay,
                             "Faults of no known class, taken to crash jobs and to show in no "
                             "monitor: %zu of %zu.",
                             unknown_count, trace->cause_count);
    return LATTICE_OK;
}

/* Each lasts until a person has looked at the node. */
static lattice_status add_false_alarms(struct lattice__simulation *sim, lattice_error *error)
{
    static const struct lattice__fault_rule rule = { "", HARM_NONE, SIGN_FATAL, "FalseAlarm" };
    const struct lattice__assumptions *assumed = &sim->trace->assumptions;
    double nodes = (double)sim->trace->inventory.machine.count;
    double span_ms =
        (double)(sim->jobs[sim->job_count - 1].entry->job.submit_time_ms - sim->meter.start_ms);
    double count = round(assumed->false_alarms * nodes * span_ms / (double)(365 * DAY_MS));
    if (count > MOST_FALSE_ALARMS)
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "false_alarms is for one node in a year; lower it.",
                             "there would be %.0f false alarms, of at most a million", count);
    for (uint64_t i = 0; i < (uint64_t)count; i++) {
        size_t node = (size_t)(nodes * lattice__incidents_draw(sim, DRAW_FALSE_ALARM, 2 * i));
        double after_ms = span_ms * lattice__incidents_draw(sim, DRAW_FALSE_ALARM, 2 * i + 1);
        struct lattice__incident incident = { .node = &sim->incidents->nodes[node],
                                              .rule = &rule,
                                              .is_false = true };
        TRY(add_incident(sim, incident, sim->meter.start_ms + (uint64_t)after_ms,
                         assumed->detect_ms + assumed->notice_ms, error));
    }
    return LATTICE_OK;
}

lattice_status lattice__incidents_prepare(struct lattice__simulation *sim, lattice_error *error)
{
    const struct lattice__machine *machine = &sim->trace->inventory.machine;
    struct lattice__sim_node *nodes =
        lattice__arena_calloc(&sim->arena, machine->count, sizeof(*nodes));
    sim->incidents = lattice__arena_calloc(&sim->arena, 1, sizeof(*sim->incidents));
    if (!nodes || !sim->incidents)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < machine->count; i++)
        nodes[i].is = &machine->nodes[i];
    sim->incidents->nodes = nodes;
    sim->incidents->alarms.comes_before = rings_sooner;
    TRY(add_faults(sim, error));
    if (sim->options.fault_response != LATTICE_FAULTS_HEALTH)
        return LATTICE_OK;
    TRY(lattice__responses_prepare(sim, error));
    return add_false_alarms(sim, error);
}

void lattice__incidents_clear(struct lattice__incidents *incidents)
{
    for (size_t i = 0; i < incidents->alarms.count; i++)
        lattice_free(incidents->alarms.items[i]);
    lattice_free(incidents->alarms.items);
    lattice_health_free(incidents->engine);
}

uint64_t lattice__incidents_next_ms(const struct lattice__incidents *incidents)
{
    uint64_t engine_ms =
        incidents->engine ? lattice_health_get_deadline_ms(incidents->engine) : UINT64_MAX;
    return LESSER(next_alarm_ms(incidents), engine_ms);
}

lattice_status lattice__incidents_play(struct lattice__simulation *sim, lattice_error *error)
{
    struct lattice__incidents *incidents = sim->incidents;
    for (;;) {
        if (incidents->engine)
            TRY(lattice__responses_step(sim, error));
        if (next_alarm_ms(incidents) > sim->meter.now_ms)
            return LATTICE_OK;
        OWNED(lattice_free) struct alarm *alarm = lattice__heap_pop(&incidents->alarms);
        TRY(alarm->ring(sim, alarm->subject, alarm->serial, error));
    }
}

lattice_status lattice__incidents_on_start(struct lattice__simulation *sim,
                                           struct lattice__sim_job *job, lattice_error *error)
{
    job->has_crashed = false;
    for (size_t i = 0; i < job->entry->job.nodes; i++) {
        if (node_of(sim, job, i)->jobs++ == 0)
            TRY(lattice__node_publish(sim, node_of(sim, job, i), error));
    }
    if (!is_doomed(sim, job))
        return LATTICE_OK;
    return lattice__alarm_set(sim, sim->meter.now_ms + sim->trace->assumptions.crash_ms, crash, job,
                              job->requeues, error);
}

lattice_status lattice__incidents_on_leave(struct lattice__simulation *sim,
                                           struct lattice__sim_job *job, lattice_error *error)
{
    for (size_t i = 0; i < job->entry->job.nodes; i++) {
        if (--node_of(sim, job, i)->jobs == 0)
            TRY(lattice__node_publish(sim, node_of(sim, job, i), error));
    }
    return sim->incidents->engine ? lattice__responses_on_leave(sim, job, error) : LATTICE_OK;
}

void lattice__incidents_measure(const struct lattice__simulation *sim, double *measure)
{
    const struct lattice__incidents *incidents = sim->incidents;
    const struct lattice__meter *meter = &sim->meter;
    double all_ms =
        (double)sim->trace->inventory.machine.count * (double)(meter->now_ms - meter->start_ms);
    measure[LATTICE_MEASURE_LOST_SHARE] = sim->lost_node_ms / meter->node_ms;
    measure[LATTICE_MEASURE_OUT_OF_SERVICE] = fmax(all_ms - meter->up_node_ms, 0) / HOUR_MS;
    measure[LATTICE_MEASURE_EVICTIONS] = (double)incidents->evictions;
    measure[LATTICE_MEASURE_HOLDS] = (double)incidents->holds;
    measure[LATTICE_MEASURE_BLAME_HOLDS] = (double)incidents->blame_holds;
    measure[LATTICE_MEASURE_FALSE_HOLDS] = (double)incidents->false_holds;
    measure[LATTICE_MEASURE_JOB_HOLDS] = (double)incidents->job_holds;
    measure[LATTICE_MEASURE_BREAKER_TRIPS] = (double)incidents->breaker_trips;
}
