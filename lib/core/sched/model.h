/* The scheduler's data, and what its files share.
 *
 * Jobs that differ only in their times share a queue. Their scores differ only by the wait, so a
 * queue's order never changes, and a pass merges the queues' heads instead of sorting the jobs.
 * Queues with the same constraints share a pool: the set of nodes that meet them. */
#ifndef LATTICE_SCHED_MODEL_H
#define LATTICE_SCHED_MODEL_H

#include <lattice/scheduler.h>

#include "base/list.h"
#include "base/map.h"
#include "core/sched/encoding.h"
#include "core/sched/layout.h"
#include "core/sched/timeline.h"

/* The last three times, so that plain comparisons give the right answers. */
#define LAST_REAL_TIME_MS (UINT64_MAX - 2)
#define OPEN_ENDED_MS                                                                   \
    (UINT64_MAX - 1)          /* The start of a reservation that awaits an endless job. \
                               */
#define ENDLESS_MS UINT64_MAX /* The end of a job that has no time limit. */

enum {
    MOST_RESERVATIONS = 64 /* A set of them is the bits of a word. */
};

/* What identical nodes have in common, so that a constraint is tested once for all of them. */
struct hardware {
    struct lattice__list link;
    struct lattice__arena arena;
    char *key;
    lattice_scheduler_node description; /* Without the name and the groups. */
    size_t node_count;
};

struct node {
    struct lattice__list link;
    char *name, *topology_group, *conformance_group;
    struct hardware *hardware;
    struct job *job;
    struct node *next_of_job;
    uint64_t serial;   /* Rises in the order of adding. */
    uint32_t position; /* In the layout. */
    lattice_availability availability;
};

struct tenant {
    struct lattice__list link;
    lattice_scheduler_tenant settings;
    uint64_t nodes_held;
    char name[];
};

/* A count of nodes, which holds until the scheduler's revision moves on. */
struct memo {
    uint64_t revision;
    size_t count;
};

struct pool {
    char *key;
    size_t queue_count;
    uint64_t layout_version;
    uint64_t *nodes;
    size_t node_count;
    struct memo usable, free, unclaimed, timely, allowed;
    uint64_t allowed_under; /* The reservations that `allowed` was counted under. */
};

struct queue {
    struct lattice__list link;
    struct entry *ready; /* By submit time. */
    struct tenant *tenant;
    struct pool *pool;

    /* During a pass: the first ready job whose limit is not known to be too long. */
    struct job *contender;
    double contender_score;
    uint64_t longest_limit_ms;

    uint64_t layout_version;
    uint32_t *required; /* Positions; valid if `can_fit`. */
    size_t required_count;
    bool can_fit; /* The pool is large enough, and holds the required nodes. */

    /* Of the members that differ from job to job, only `time_limit_ms` means something here: it is
     * 0 if the jobs have no limit, and 1 if they have one. */
    lattice_scheduler_job request;
    struct lattice__list jobs; /* In any state. The queue lives while there is one. */
    struct lattice__arena arena;
    char *key;
};

enum job_state {
    JOB_HELD,
    JOB_DEFERRED, /* Until its begin time. */
    JOB_READY,
    JOB_RUNNING,
};

struct job {
    struct entry entry; /* Holds the id and the time limit. */
    struct lattice__list link;
    struct queue *queue;
    uint64_t submit_time_ms, begin_time_ms, start_time_ms;
    struct node *nodes;
    enum job_state state;
    bool is_held;
};

/* Keeps nodes for a job that cannot start yet from the jobs behind it that would still be running
 * at `start_ms`. */
struct reservation {
    struct job *job;
    double score;
    uint64_t start_ms;
    uint64_t *sealed; /* They may take none of these, */
    uint64_t *shared; /* and of these any `spare` ones, which are more than the job needs. */
    size_t spare;
};

struct plan {
    struct reservation reservations[MOST_RESERVATIONS]; /* Best score first. */
    size_t count;
    uint64_t *unclaimed; /* Usable, and claimed by no reservation. */
    uint64_t *timely;    /* Usable, not endless, and in no reservation that has a real start. */
    uint64_t revision;   /* The revision that the plan explains, if any. */
};

struct lattice_scheduler {
    lattice_cost_weights weights;
    uint64_t reference_wait_ms;
    double energy_price;

    uint64_t latest_ms; /* The time of the last step. */
    uint64_t now_ms;    /* The time of the last step that had a change to look at, */
    double backlog;     /* and the backlog factor at its start. */
    bool has_changed;   /* Since that step. */

    struct lattice__list node_list, hardware_list, tenant_list, queue_list;
    struct lattice__map nodes, hardware, tenants, queues, pools, jobs;
    struct entry *deferred; /* By begin time. */
    struct entry *running;  /* By expected end. */
    uint64_t next_serial, ready_work, running_work;
    size_t free_count, ready_count;

    uint64_t revision; /* Rises whenever a count of nodes may have changed. */
    uint64_t layout_version;
    bool has_layout, are_queues_bound;
    struct layout layout;
    struct plan plan;

    void **contenders;
    lattice_placement *placements;
    const char **placed_names, **reserved_names;
    size_t contender_capacity, placement_capacity, placed_name_capacity, reserved_name_capacity;
    size_t placement_count, placed_name_count;
};

static inline void note_change(lattice_scheduler *scheduler)
{
    scheduler->has_changed = true;
    scheduler->revision++;
}

static inline struct job *job_of(struct entry *entry)
{
    return entry ? CONTAINER_OF(entry, struct job, entry) : NULL;
}

static inline uint64_t job_end_ms(const struct job *job, uint64_t start_ms)
{
    uint64_t end_ms;
    if (job->entry.limit_ms == 0)
        return ENDLESS_MS;
    if (__builtin_add_overflow(start_ms, job->entry.limit_ms, &end_ms))
        return LAST_REAL_TIME_MS;
    return LESSER(end_ms, LAST_REAL_TIME_MS);
}

/* The order of ready jobs. */
static inline bool job_goes_before(const struct job *a, double a_score, const struct job *b,
                                   double b_score)
{
    return a_score != b_score ? a_score > b_score
                              : lattice__timeline_is_earlier(&a->entry, &b->entry);
}

static inline bool node_is_free(const struct node *node)
{
    return !node->job && node->availability == LATTICE_AVAILABLE;
}

/* How many more nodes the quota allows. */
static inline uint64_t tenant_room(const struct tenant *tenant)
{
    uint64_t most = tenant->settings.max_nodes;
    return most ? most - LESSER(most, tenant->nodes_held) : UINT64_MAX;
}

/* scheduler.c */

/* Adds the tenant if it is new. NULL when memory runs out. */
struct tenant *lattice__sched_ensure_tenant(lattice_scheduler *scheduler, const char *name);
/* Brings the layout and the pools up to date, and allocates what a pass needs. */
lattice_status lattice__sched_prepare(lattice_scheduler *scheduler, lattice_error *error);

/* node.c */

extern const struct field lattice__sched_hardware_fields[];
lattice_status lattice__sched_find_node(const lattice_scheduler *scheduler, const char *name,
                                        struct node **node, lattice_error *error);
/* Makes `job`, which may be NULL, the owner of `node`. The caller keeps the job's list of nodes. */
void lattice__sched_assign_node(lattice_scheduler *scheduler, struct node *node, struct job *job);
void lattice__sched_delete_node(lattice_scheduler *scheduler, struct node *node);

/* queue.c */

extern const struct field lattice__sched_pool_fields[], lattice__sched_queue_fields[];
/* Finds or adds the queue for a job. */
lattice_status lattice__sched_open_queue(lattice_scheduler *scheduler,
                                         const lattice_scheduler_job *given, struct queue **queue,
                                         lattice_error *error);
void lattice__sched_close_queue_if_empty(lattice_scheduler *scheduler, struct queue *queue);
/* Works out the queue's pool and required positions in the present layout. */
lattice_status lattice__sched_bind_queue(lattice_scheduler *scheduler, struct queue *queue,
                                         lattice_error *error);
/* Whether `nodes` holds enough of the pool, with the required nodes. `memo` belongs to `nodes`. */
bool lattice__sched_fits_within(const lattice_scheduler *scheduler, const struct queue *queue,
                                const uint64_t *nodes, struct memo *memo);
size_t lattice__sched_count_required(const struct queue *queue, const uint64_t *nodes);
/* Makes `nodes` the set of the required nodes. */
void lattice__sched_mark_required(const struct layout *layout, const struct queue *queue,
                                  uint64_t *nodes);
/* What stops every ready job of the queue, leaving reservations aside. */
lattice_wait_reason lattice__sched_find_shortage(const lattice_scheduler *scheduler,
                                                 const struct queue *queue);

/* job.c */

lattice_status lattice__sched_find_job(const lattice_scheduler *scheduler, uint64_t id,
                                       struct job **job, lattice_error *error);
/* Adds a copy of `draft`, which gives the queue, the id, the times and the hold. It runs on
 * `node_names` if its state is JOB_RUNNING, and otherwise waits. */
lattice_status lattice__sched_insert_job(lattice_scheduler *scheduler, const struct job *draft,
                                         const char *const *node_names, lattice_error *error);
void lattice__sched_start_job(lattice_scheduler *scheduler, struct job *job,
                              struct node *const *nodes, size_t node_count, uint64_t start_ms);
/* Makes ready the jobs whose begin time has come. */
void lattice__sched_wake_jobs(lattice_scheduler *scheduler);
/* `score` may be NULL. */
double lattice__sched_score_job(const lattice_scheduler *scheduler, const struct job *job,
                                lattice_cost_score *score);

/* reservation.c */

void lattice__sched_clear_plan(lattice_scheduler *scheduler);
/* Whether earlier reservations leave enough nodes for one more, which the next call needs. */
bool lattice__sched_could_reserve(const lattice_scheduler *scheduler, const struct queue *queue);
void lattice__sched_reserve(lattice_scheduler *scheduler, struct job *job, double score);
/* Puts the nodes that the reservation's job is expected to get in the layout's `chosen`. */
void lattice__sched_choose_reserved(lattice_scheduler *scheduler,
                                    const struct reservation *reservation);

/* backfill.c. `ahead` is the number of reservations whose jobs go first. */

/* How many of the nodes that a job asks for fit in the quota that reservations leave. */
size_t lattice__sched_count_quota_left(const lattice_scheduler *scheduler,
                                       const struct queue *queue, size_t ahead);
/* How many nodes a job may take and delay no reservation. Its queue must just have been found to
 * have no shortage. */
size_t lattice__sched_count_allowed(lattice_scheduler *scheduler, const struct job *job,
                                    size_t ahead);
/* Puts `count` of those nodes in the layout's `chosen`, and charges them to the reservations. */
void lattice__sched_choose_allowed(lattice_scheduler *scheduler, const struct job *job,
                                   size_t count);
/* The longest limit with which the job would be clear of one more reservation; 0 if none. */
uint64_t lattice__sched_next_window_ms(lattice_scheduler *scheduler, const struct job *job);

/* pass.c */

/* Makes the plan that a step would make now, and starts nothing. */
void lattice__sched_rehearse(lattice_scheduler *scheduler);

#endif
