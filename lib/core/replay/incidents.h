/* Faults that nobody is told of, and what people and the health engine do about them. */
#ifndef LATTICE_REPLAY_INCIDENTS_H
#define LATTICE_REPLAY_INCIDENTS_H

#include "core/replay/simulation.h"

struct lattice__sim_node {
    const lattice_scheduler_node *is;
    struct lattice__incident *open; /* A list. */
    uint32_t jobs;
    bool is_drained; /* By a person. */
    bool is_held;    /* By the engine. */
    bool is_out;     /* As the scheduler was told, */
    bool is_unused;  /* and the meter. */
    uint64_t boots, order_id;
};

struct lattice__incident {
    struct lattice__incident *next;
    struct lattice__sim_node *node;
    const struct lattice__fault_rule *rule;
    const char *fault_class;
    uint64_t number;
    bool is_false; /* Only its monitor is at fault. */
    bool is_open, is_reported, has_killed;
};

/* `subject` and `serial` are those that the alarm was set with. */
typedef lattice_status lattice__alarm_fn(struct lattice__simulation *sim, void *subject,
                                         uint64_t serial, lattice_error *error);

struct lattice__incidents {
    struct lattice__sim_node *nodes;
    struct lattice__heap alarms;
    size_t alarm_capacity;
    uint64_t alarms_set, count;

    lattice_health *engine; /* NULL unless it is the response. */
    const char **names;     /* Scratch, for a job's nodes. */
    uint64_t evictions, holds, blame_holds, false_holds, job_holds, breaker_trips;
};

/* For the simulation. All but the first need `sim->incidents`. */
lattice_status lattice__incidents_prepare(struct lattice__simulation *sim, lattice_error *error);
void lattice__incidents_clear(struct lattice__incidents *incidents);
uint64_t lattice__incidents_next_ms(const struct lattice__incidents *incidents);
/* Does what is due. Jobs that it stops are left for the caller to take off their nodes. */
lattice_status lattice__incidents_play(struct lattice__simulation *sim, lattice_error *error);
lattice_status lattice__incidents_on_start(struct lattice__simulation *sim,
                                           struct lattice__sim_job *job, lattice_error *error);
/* While the job still has its placement, and the state in which it ran. */
lattice_status lattice__incidents_on_leave(struct lattice__simulation *sim,
                                           struct lattice__sim_job *job, lattice_error *error);
void lattice__incidents_measure(const struct lattice__simulation *sim, double *measure);

/* For the engine's side. */
lattice_status lattice__alarm_set(struct lattice__simulation *sim, uint64_t time_ms,
                                  lattice__alarm_fn *ring, void *subject, uint64_t serial,
                                  lattice_error *error);
lattice_status lattice__incident_end(struct lattice__simulation *sim,
                                     struct lattice__incident *incident, lattice_error *error);
bool lattice__node_suffers(const struct lattice__sim_node *node, enum lattice__harm harm);
/* Tells the scheduler, the meter and the engine of a change. */
lattice_status lattice__node_publish(struct lattice__simulation *sim,
                                     struct lattice__sim_node *node, lattice_error *error);
bool lattice__job_runs_on(const struct lattice__simulation *sim, const struct lattice__sim_job *job,
                          const struct lattice__sim_node *node);
/* From 0 up to 1. The same for one seed, purpose and number, whatever happened before. */
enum lattice__purpose {
    DRAW_JOB_FAILURE = 1,
    DRAW_REMEDY,
    DRAW_FALSE_ALARM,
};
double lattice__incidents_draw(const struct lattice__simulation *sim, enum lattice__purpose purpose,
                               uint64_t number);

/* The engine's side. All but the first need the engine. */
lattice_status lattice__responses_prepare(struct lattice__simulation *sim, lattice_error *error);
lattice_status lattice__responses_step(struct lattice__simulation *sim, lattice_error *error);
void lattice__responses_on_use(const struct lattice__simulation *sim,
                               const struct lattice__sim_node *node);
lattice_status lattice__responses_on_begin(struct lattice__simulation *sim,
                                           struct lattice__incident *incident,
                                           lattice_error *error);
lattice_status lattice__responses_on_end(struct lattice__simulation *sim,
                                         struct lattice__incident *incident, lattice_error *error);
lattice_status lattice__responses_on_leave(struct lattice__simulation *sim,
                                           struct lattice__sim_job *job, lattice_error *error);

#endif
