/* The scheduler's data, and the functions that keep it. decide.h has those that decide.
 *
 * Jobs that differ only in their ids, submit and begin times and holds share a queue. A queue's
 * order never changes, and what stops its first job stops them all, so a pass merges the queues'
 * heads instead of sorting the jobs. Queues that may use the same nodes share a pool. */
#ifndef LATTICE_SCHED_MODEL_H
#define LATTICE_SCHED_MODEL_H

#include <lattice/scheduler.h>

#include "base/heap.h"
#include "base/list.h"
#include "base/map.h"
#include "core/sched/encoding.h"
#include "core/sched/holding.h"
#include "core/sched/layout.h"
#include "core/sched/network.h"
#include "core/sched/request.h"
#include "core/sched/timeline.h"

/* The last three times, so that plain comparisons give the right answers: the start of a
 * reservation that awaits an endless job, and the end of a job that has no time limit. */
#define LAST_REAL_TIME_MS (UINT64_MAX - 2)
#define OPEN_ENDED_MS (UINT64_MAX - 1)
#define ENDLESS_MS UINT64_MAX

#define MINUTE_MS UINT64_C(60000)
#define HOUR_MS (60 * MINUTE_MS)
#define DAY_MS (24 * HOUR_MS)
#define WEEK_MS (7 * DAY_MS)

enum {
    MOST_RESERVATIONS = 64, /* A set of them is the bits of a word. */
    /* Sums of fractions are kept in these parts, so that they do not depend on the order in which
     * things came and went. */
    MILLION = 1000 * 1000,
};

/* In the flags of the queue of an extension. No caller may set it. */
#define EXTENSION_FLAG (UINT64_C(1) << 63)

/* By how many hundredths the best k GPUs of a node fall short of the nearest, at index k - 1. */
struct locality {
    uint8_t of_all[LATTICE_LOCALITY_GPUS], of_free[LATTICE_LOCALITY_GPUS];
    bool is_known;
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
    char *topology_group, *conformance_group;
    struct hardware *hardware;
    uint64_t serial;   /* Rises in the order of adding. */
    uint32_t position; /* In the layout, or NO_POSITION. */
    lattice_availability availability;
    struct trust trust;
    struct locality locality;
    char name[];
};

struct vcluster {
    struct lattice__list link;
    lattice_cost_weights weights;
    uint32_t policy, flags;
    bool was_set;
    uint64_t *home; /* NULL if it has no home node. */
    struct lattice__list ready_queues;

    /* During a pass. */
    struct lattice__heap contenders;
    double leader_score; /* The plain score of the first contender, if `has_leader_score`. */
    bool has_leader_score;
    const struct job *blocker; /* The waiting head of a FIFO vCluster. */
    char name[];
};

struct booking {
    struct lattice__list link;
    struct lattice__arena arena;
    lattice_scheduler_booking settings; /* With sorted nodes, and ENDLESS_MS for no end. */
    uint64_t *nodes;
};

/* Use that decays. Between steps it grows at the rate that the last one found. */
struct usage {
    double node_ms; /* At `since_ms`. */
    uint64_t since_ms;
    uint64_t charged_rate, rate; /* In millionths of a node. */
    struct lattice__list link;   /* Among those whose rates may differ. */
    uint64_t known_ms;           /* The time of `known_node_ms`, plus 1; 0 if there is none. */
    double known_node_ms;
};

struct tally {
    uint64_t jobs, nodes, gpus;
};

/* What tenants and users have in common. */
struct account {
    struct tally held;
    struct tally pledged; /* To jobs ahead, if `pledged_in` is the present sweep. */
    uint64_t pledged_in;
    size_t job_count; /* In any state. */
    struct usage usage;
};

/* How long the last two jobs ran, the latest first; 0 where there was none. */
struct history {
    uint64_t run_ms[2];
};

struct tenant {
    struct lattice__list link, user_list;
    struct lattice__map users;
    lattice_scheduler_tenant settings; /* Its size is 0 until it is set. */
    struct account account;
    struct lattice__list active_link; /* Among those that have a job. */
    uint64_t ready_nodes;             /* That its ready jobs need together. */
    /* As the tenants were last weighed. */
    double excess; /* If it floods the queue, what it holds over what it is due; otherwise 0. */
    uint64_t first_submit_ms; /* Of its ready jobs, if so. */
    uint64_t user_shares;     /* Of the users that were set or have a job, in millionths. */
    char name[];
};

struct user {
    struct lattice__list link;
    struct tenant *tenant;
    lattice_scheduler_user settings; /* Its size is 0 until it is set. */
    struct account account;
    struct history history;
    char name[];
};

/* A count of nodes, which holds until a revision moves on. */
struct memo {
    uint64_t revision;
    size_t count;
};

struct counts {
    struct memo open, allowed, unclaimed, timely;
    uint64_t allowed_under; /* The reservations that `allowed` was counted under. */
};

/* A queue's first job in a pass. These lie together, so that ordering them stays in the cache. */
struct contender {
    double score;
    struct job *job;
    struct queue *queue;
    bool is_passing; /* It can only backfill, and is scored for that. */
    bool is_hopeful; /* It might start, or preempt. */
    bool must_serve; /* The pass goes on until it has been. */
};

struct pool {
    char *key;
    size_t queue_count;
    uint64_t sets_version;
    uint64_t *all;                /* The nodes that it could ever use, */
    size_t node_count, own_count; /* and how many of them without borrowing. */
    struct amounts largest;       /* The most that any of them has. */
    unsigned least_shortfall;     /* In the locality of any of them. */
    /* Those that held GPUs and conformance leave it, and those of them that it does not avoid in
     * this pass. They are all one set where nothing tells them apart. */
    uint64_t *offered, *nodes;
    const struct booking *booking;
    struct memo usable[2];         /* By whether only its own nodes count. */
    struct memo beyond_preemption; /* The fewest nodes that no victims were found for, */
    uint64_t preemption_under;     /* under these reservations. */
    struct counts counts[2];       /* By whether a queue must borrow. */
    uint64_t wanted_in[2];
};

struct queue {
    struct lattice__list ready_link;
    struct entry *ready; /* By submit time. */
    size_t ready_count;
    struct user *user;
    struct vcluster *vcluster;
    struct pool *pool;

    /* During a pass. */
    uint64_t urgent_in;          /* The pass in which it goes first. */
    lattice_wait_reason verdict; /* Why its jobs wait, */
    size_t ahead;                /* and how many reservations there were by then. */
    uint64_t needed_watts;       /* On the nodes that were open then, if it waits for power. */
    bool must_borrow;            /* Its own usable nodes will not do, */
    bool lacks_usable;           /* nor will all the usable ones, */
    bool lacks_conforming;       /* although they would if they conformed. */

    /* These hold for one version of the sets. */
    uint64_t sets_version;
    bool can_fit; /* The pool is large enough, and holds the required nodes. */
    bool always_borrows, is_packed;
    bool is_choosy;     /* It must conform, or avoids nodes. A pass then need not read `request`. */
    bool is_uniform;    /* Its nodes must be of one conformance group, and may be several. */
    size_t most_groups; /* 0 unless it is tight. */
    uint64_t least_watts; /* On an idle cluster, borrowing only if it must; 0 with no budget. */
    uint32_t *required;   /* Positions; valid if `can_fit`. */
    size_t required_count;

    lattice_scheduler_job request;   /* Without what differs from job to job. */
    struct lattice__list link, jobs; /* The queue lives while it has a job in any state. */
    struct lattice__arena arena;
    char *key;
};

/* What a pass can change about a job. */
struct status {
    struct holding *nodes; /* Where it runs; or what is kept for it, or NULL. */
    uint64_t start_ms;
    uint64_t predicted_ms; /* Its run time, as predicted at its start; 0: its limit. */
    bool is_running, is_packed, is_stopping;
    bool has_ended; /* Only while the future is tried out. */
};

enum job_state {
    JOB_HELD,
    JOB_DEFERRED, /* Until its begin time. */
    JOB_READY,
    JOB_OWED, /* It waits for the nodes that are kept for it. */
    JOB_RUNNING,
    JOB_ENDED,
};

struct job {
    struct entry entry; /* Holds the id. */
    struct entry predicted_end;
    struct lattice__list link;
    struct queue *queue;
    uint64_t submit_time_ms, begin_time_ms;
    struct status status;
    struct growth *growth; /* NULL until it wants or has an extension, and for an extension. */
    uint64_t saved_ms;     /* This and the two after `is_held` are its progress, while it runs. */
    bool is_held, cannot_save;
    uint8_t risk_percent;

    /* These follow from the rest. */
    enum job_state state;
    uint64_t rate, watts; /* While it runs. A packed job has no watts of its own. */
    uint64_t started_in;  /* The pass that last started it. */
    uint64_t rehearsed_in;
    lattice_wait_reason rehearsed_reason;
};

/* Each node that an elastic job gains is an extension: a job of one node, which has the same id and
 * is in no map. It is placed, charged and stopped like any other, and its stopping shrinks the job.
 * It is always held, so that it does not queue. */
struct growth {
    struct entry entry; /* By class, the highest first. */
    struct job *job;
    struct job **extensions; /* The oldest first. The last may be a spare, which does not run. */
    size_t count, capacity;
    uint32_t wanted;
    lattice_wait_reason reason, verdict; /* Of the last step that succeeded, and of this one. */
};

struct draw {
    uint64_t watts, bandwidth;
};

/* Keeps nodes for a job that cannot start yet from the jobs behind it that would still be running
 * at `start_ms`. */
struct reservation {
    struct job *job;
    uint64_t start_ms;
    bool is_predicted; /* It goes by predicted run times, not by limits. */
    uint64_t *sealed;  /* They may take none of these, */
    uint64_t *shared;  /* and of these any `spare` ones, which are more than the job needs. */
    size_t spare;
    struct draw spare_draw;
};

struct victim {
    struct job *job;
    double cost, gain;
    uint64_t id;
    uint32_t priority_class;
    bool is_bursting;
    bool is_reclaimed; /* It is a borrower, or an extension. */
};

/* What one sweep over the queues has promised so far. */
struct plan {
    struct reservation reservations[MOST_RESERVATIONS]; /* In the order of the jobs. */
    size_t count;
    uint64_t *unclaimed; /* Usable, and claimed by no reservation. */
    uint64_t *timely;    /* Usable, not endless, and in no reservation that has a real start. */
    /* Home nodes that a job of their vCluster waits for; the second set leaves out the jobs that
     * must borrow. */
    uint64_t *wanted[2];
    struct draw pledged;
    uint64_t sweep, revision; /* The latter rises when `unclaimed` or `timely` changes. */

    /* Room for a search for victims. */
    struct victim *victims, *trying, *best;
    size_t victim_capacity, trying_capacity, best_capacity;
    size_t search_work;

    bool has_held_back;  /* A job could have started but for one ahead of it. */
    bool may_start_owed; /* Nodes were kept for a job with no victim, and may all be free. */
    bool has_urgent;     /* A queue has just been made to go first. */
    uint64_t recheck_ms;
};

struct change {
    struct job *job;
    struct status before;
    struct holding *nodes; /* Afterwards. */
    bool is_start;
    lattice_preemption preemption; /* If it has a reason. */
};

/* What a pass has changed, so that it can be undone. */
struct journal {
    struct change *changes;
    size_t count, capacity;
    bool failed; /* Memory ran out. */
};

struct clock {
    uint64_t latest_ms;  /* The time of the last step. */
    uint64_t now_ms;     /* The time of the last step that had a change to look at, */
    double backlog;      /* and the backlog factor at its start. */
    uint64_t recheck_ms; /* When time alone may let a job start. */
};

struct lattice_scheduler {
    lattice_scheduler_options options; /* With the defaults filled in. */
    double energy_price;
    struct clock clock;
    bool has_changed; /* Since the last step. */

    struct lattice__list node_list, hardware_list, vcluster_list, booking_list, tenant_list;
    struct lattice__list queue_list;
    struct lattice__map nodes, hardware, vclusters, bookings, tenants, queues, pools, jobs;
    struct network network;
    uint64_t next_serial;

    struct entry *deferred;  /* By begin time. */
    struct entry *owed;      /* By submit time. */
    struct entry *running;   /* By the end of the limit, */
    struct entry *predicted; /* and by predicted end. */
    struct entry *growths;
    size_t located_count; /* Of the nodes whose locality is known. */
    uint64_t ready_work, running_work, bandwidth_drawn;
    size_t ready_count, ready_by_class[HIGHEST_CLASS + 1], running_by_class[HIGHEST_CLASS + 1];

    struct usage usage;
    struct lattice__list unsettled, active_tenants;
    uint64_t longest_run_ms, longest_run_at_ms; /* The longest of late, and when it was told. */
    double recent_longest_ms;                   /* What is left of that, */
    uint64_t weighed_revision;                  /* as of this revision. */
    struct history history;                     /* Of all users together. */
    uint64_t target_shares;                     /* In millionths. */
    size_t untargeted_count; /* Tenants that were set or have a job, and have no target. */

    uint64_t revision; /* Rises whenever anything changes, also within a pass. */
    uint64_t pass;     /* Rises with each, real or not. */
    uint64_t rehearsed_revision;
    bool has_layout, has_sets;
    struct layout layout;
    uint64_t sets_version;
    struct lattice__arena sets; /* Those of vClusters and bookings, and these: */
    uint64_t *homeless;         /* NULL if no node has a home. */
    uint64_t *lendable;
    struct plan plan;
    struct journal journal;

    struct contender *lineup;
    size_t lineup_capacity;
    void **contenders;
    lattice_placement *placements;
    lattice_preemption *preemptions;
    lattice_resize *resizes;
    size_t resize_capacity, resize_count;
    const char **placed_names, **reserved_names;
    size_t contender_capacity, placement_capacity, preemption_capacity;
    size_t placed_name_capacity, reserved_name_capacity, preemption_count;
    lattice_explanation explanation;
    uint64_t holders[16];
    lattice_advice advice[LATTICE_ADVICE_GPUS];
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

/* Declares `job_`. The timeline must not change meanwhile, nor be that of predicted ends. */
#define FOR_EACH_JOB(job_, cursor, timeline)                                          \
    for (struct job * (job_) = job_of(lattice__cursor_begin(cursor, timeline)); job_; \
         (job_) = job_of(lattice__cursor_next(cursor)))

/* A duration of 0 has no end. */
static inline uint64_t end_after(uint64_t start_ms, uint64_t duration_ms)
{
    uint64_t end_ms;
    if (duration_ms == 0)
        return ENDLESS_MS;
    if (__builtin_add_overflow(start_ms, duration_ms, &end_ms))
        return LAST_REAL_TIME_MS;
    return LESSER(end_ms, LAST_REAL_TIME_MS);
}

/* How much of `most` is left, where 0 is no limit. */
static inline uint64_t room_under(uint64_t most, uint64_t used)
{
    return most ? most - LESSER(most, used) : UINT64_MAX;
}

static inline bool is_extension(const struct queue *queue)
{
    return queue->request.flags & EXTENSION_FLAG;
}

static inline bool is_claim(const struct queue *queue)
{
    return queue->vcluster->policy == LATTICE_POLICY_RESERVATION && !is_extension(queue);
}

/* `vcluster` may be NULL for one that has the defaults. */
static inline bool is_preemptible(const lattice_scheduler_job *request,
                                  const struct vcluster *vcluster)
{
    bool is_fragile = request->flags & LATTICE_SCHEDULER_JOB_FRAGILE;
    return request->priority_class < (is_fragile ? LEAST_URGENT_CLASS : HIGHEST_CLASS) &&
           !(request->flags & LATTICE_SCHEDULER_JOB_NO_PREEMPT) &&
           !(vcluster && vcluster->policy == LATTICE_POLICY_RESERVATION);
}

static inline bool may_borrow(const lattice_scheduler_job *request, const struct vcluster *vcluster)
{
    return is_preemptible(request, vcluster) && !(request->flags & LATTICE_SCHEDULER_JOB_ELASTIC) &&
           !(vcluster && vcluster->flags & LATTICE_VCLUSTER_NO_BORROW);
}

static inline bool is_packed(const lattice_scheduler_job *request, const struct vcluster *vcluster)
{
    return vcluster && vcluster->flags & LATTICE_VCLUSTER_SHARED &&
           !(request->flags & LATTICE_SCHEDULER_JOB_EXCLUSIVE);
}

static inline bool must_conform(const struct queue *queue)
{
    return queue->request.flags & LATTICE_SCHEDULER_JOB_CONFORMING;
}

/* Whether it matters which of its pool's nodes a job gets together, and not only how many. */
static inline bool has_shape(const struct queue *queue)
{
    return queue->most_groups || queue->is_uniform;
}

/* What a packed job takes of each node. */
static inline struct amounts amounts_of(const struct queue *queue)
{
    const lattice_scheduler_job *request = &queue->request;
    return (struct amounts){ GREATER(request->cpus, 1), request->gpus, request->memory_bytes,
                             request->scratch_bytes };
}

/* What a node has, without its held GPUs. */
static inline struct amounts room_at(const struct layout *layout, size_t position)
{
    struct amounts room = layout->capacities[position];
    if (lattice__bitset_has(layout->impaired, position))
        room.gpus -= LESSER(room.gpus, layout->nodes[position]->trust.held_gpus);
    return room;
}

/* The same, with the memory that a job allows. What others use counts against the fast memory. */
static inline struct amounts room_for(const struct layout *layout, size_t position,
                                      const struct queue *queue)
{
    struct amounts room = room_at(layout, position);
    if (queue->request.flags & LATTICE_SCHEDULER_JOB_CXL_MEMORY)
        room.memory_bytes =
            memory_for(&queue->request, &layout->nodes[position]->hardware->description);
    return room;
}

/* Of a `struct locality`'s two tables. */
static inline unsigned shortfall_in(const uint8_t *table, const struct queue *queue)
{
    uint32_t gpus = queue->request.gpus;
    return gpus && gpus <= LATTICE_LOCALITY_GPUS ? table[gpus - 1] : 0;
}

/* scheduler.c */

/* Adds the vCluster if it is new. NULL when memory runs out. */
struct vcluster *lattice__sched_ensure_vcluster(lattice_scheduler *scheduler, const char *name);

/* prepare.c */

/* Brings the layout and the sets of vClusters and bookings up to date. */
lattice_status lattice__sched_prepare(lattice_scheduler *scheduler, lattice_error *error);

/* node.c */

extern const struct field lattice__sched_hardware_fields[];
lattice_status lattice__sched_find_node(const lattice_scheduler *scheduler, const char *name,
                                        struct node **node, lattice_error *error);
void lattice__sched_set_trust(lattice_scheduler *scheduler, struct node *node, struct trust trust);
void lattice__sched_delete_node(lattice_scheduler *scheduler, struct node *node);

/* locality.c */

void lattice__sched_set_locality(lattice_scheduler *scheduler, struct node *node,
                                 const struct locality *locality);
unsigned lattice__sched_find_least_shortfall(const lattice_scheduler *scheduler,
                                             const struct queue *queue);

/* booking.c */

void lattice__sched_delete_booking(lattice_scheduler *scheduler, struct booking *booking);
/* The first start or end of a booking after a time, or UINT64_MAX. */
uint64_t lattice__sched_next_booking_ms(const lattice_scheduler *scheduler, uint64_t after_ms);
/* Whether a job that started at that time would run into another's booking. */
bool lattice__sched_overlaps(const struct booking *booking, const struct queue *queue,
                             uint64_t start_ms);
/* Takes the nodes of all such bookings out of `nodes`, unless it is NULL. Says if there is one. */
bool lattice__sched_drop_booked(const lattice_scheduler *scheduler, const struct queue *queue,
                                uint64_t start_ms, uint64_t *nodes);
/* Whether the job's own booking, if it names one, lets it start at that time. */
bool lattice__sched_is_within_booking(const struct queue *queue, uint64_t start_ms);

/* account.c. Names may be NULL. */

/* These add what is new, which nothing counts until it is set or used. NULL: out of memory. */
struct tenant *lattice__sched_ensure_tenant(lattice_scheduler *scheduler, const char *name);
struct user *lattice__sched_ensure_user(lattice_scheduler *scheduler, const char *tenant,
                                        const char *name);
void lattice__sched_free_tenant(struct tenant *tenant);
/* Counts one job more, or one fewer. */
void lattice__sched_count_job(lattice_scheduler *scheduler, struct user *user, int change);
/* The parts that they are due, counting them even if they were never set and have no job. */
double lattice__sched_tenant_target(const lattice_scheduler *scheduler,
                                    const struct tenant *tenant);
double lattice__sched_user_target(const struct user *user);

/* usage.c */

/* Adds to the rate at which a user uses nodes. It wraps round, to take away. */
void lattice__sched_add_rate(lattice_scheduler *scheduler, struct user *user, uint64_t rate);
/* Charges the old rates up to the present, and the new ones from then on. */
void lattice__sched_settle_rates(lattice_scheduler *scheduler);
/* Charges all use up to the present, before the half-life changes. */
void lattice__sched_settle_all(lattice_scheduler *scheduler);
double lattice__sched_fair_share(lattice_scheduler *scheduler, struct user *user);

/* Finds the tenants that flood the queue. Scores go by this until it is called again. */
void lattice__sched_weigh_tenants(lattice_scheduler *scheduler);
/* The longest run time that it was told, halved for each week since. */
double lattice__sched_longest_run_ms(const lattice_scheduler *scheduler, uint64_t now_ms);

/* queue.c */

extern const struct field lattice__sched_pool_fields[], lattice__sched_queue_fields[];
/* Finds or adds the queue for a job. */
lattice_status lattice__sched_open_queue(lattice_scheduler *scheduler,
                                         const lattice_scheduler_job *given, struct queue **queue,
                                         lattice_error *error);
/* The same for the extensions of a job that has, or is about to have, the queue `base`. */
lattice_status lattice__sched_open_extension_queue(lattice_scheduler *scheduler,
                                                   const struct job *job, const struct queue *base,
                                                   struct queue **queue, lattice_error *error);
void lattice__sched_close_queue_if_empty(lattice_scheduler *scheduler, struct queue *queue);
/* Works out what follows from the present sets. False when memory runs out. */
bool lattice__sched_bind_queue(lattice_scheduler *scheduler, struct queue *queue);
size_t lattice__sched_count_required(const struct queue *queue, const uint64_t *nodes);
/* Makes `nodes` the set of the required nodes. */
void lattice__sched_mark_required(const struct layout *layout, const struct queue *queue,
                                  uint64_t *nodes);
/* Makes `nodes` the part of the pool that needs no borrowing. */
void lattice__sched_mark_own(const lattice_scheduler *scheduler, const struct queue *queue,
                             uint64_t *nodes);
void lattice__sched_mark_own_among(const lattice_scheduler *scheduler, const struct queue *queue,
                                   const uint64_t *among, uint64_t *nodes);

/* job.c */

lattice_status lattice__sched_find_job(const lattice_scheduler *scheduler, uint64_t id,
                                       struct job **job, lattice_error *error);
/* Adds a copy of `draft`, which gives the queue, the id, the times, the hold and the status. It
 * runs on `node_names`, or if it waits they are kept for it, unless that is NULL. */
lattice_status lattice__sched_insert_job(lattice_scheduler *scheduler, const struct job *draft,
                                         const char *const *node_names, lattice_error *error);
void lattice__sched_delete_job(lattice_scheduler *scheduler, struct job *job);
lattice_status lattice__sched_find_running_job(const lattice_scheduler *scheduler, uint64_t id,
                                               struct job **job, lattice_error *error);
/* Gives `job`, which is in no timeline, the nodes of that name if they have room. */
lattice_status lattice__sched_hold_nodes(lattice_scheduler *scheduler, struct job *job,
                                         const char *const *names, lattice_error *error);
/* Moves a job and its extensions to the queues for another request. */
lattice_status lattice__sched_change_request(lattice_scheduler *scheduler, struct job *job,
                                             const lattice_scheduler_job *request,
                                             lattice_error *error);
void lattice__sched_move_to_queue(lattice_scheduler *scheduler, struct job *job,
                                  struct queue *queue);

/* extension.c */

/* Declares `extension_`, for each that runs. */
#define FOR_EACH_EXTENSION(extension_, job_)                                         \
    for (size_t next_ = 0; (job_)->growth && next_ < (job_)->growth->count; next_++) \
        for (struct job * (extension_) = (job_)->growth->extensions[next_];          \
             (extension_) && (extension_)->status.is_running; (extension_) = NULL)

/* The job that it is an extension of, or itself. */
struct job *lattice__sched_base_of(const lattice_scheduler *scheduler, const struct job *job);
size_t lattice__sched_count_nodes(const struct job *job);
/* Adds those of the job and of its extensions to `nodes`. */
void lattice__sched_mark_nodes(const struct job *job, uint64_t *nodes);
/* Adds an extension that runs on `node_name`, with the flags of `status`; or a spare, if that is
 * NULL. */
lattice_status lattice__sched_extend(lattice_scheduler *scheduler, struct job *job,
                                     const char *node_name, struct status status,
                                     lattice_error *error);
/* Deletes it if it is an extension. */
void lattice__sched_take_node(lattice_scheduler *scheduler, struct job *job, size_t position);
/* For after the job itself has moved. */
void lattice__sched_move_extensions(lattice_scheduler *scheduler, struct job *job,
                                    struct queue *queue);
void lattice__sched_end_growth(lattice_scheduler *scheduler, struct job *job);

/* survey.c */

static inline const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

size_t lattice__sched_count_excluded(const lattice_scheduler *scheduler,
                                     const lattice_scheduler_job *request,
                                     const struct hardware *hardware);
/* Fails if the nodes that meet a request are too few, whoever may use them. */
lattice_status lattice__sched_check_hardware(const lattice_scheduler *scheduler,
                                             const lattice_scheduler_job *request,
                                             lattice_error *error);

/* status.c */

/* A job leaves every timeline and count before it or the layout changes, and then enters them. */
void lattice__sched_leave(lattice_scheduler *scheduler, struct job *job);
void lattice__sched_enter(lattice_scheduler *scheduler, struct job *job);
/* The first job of a timeline that has the node, or NULL. */
struct job *lattice__sched_find_holder(struct entry *timeline, size_t position);
/* Changes a job for good, and frees the nodes that it had unless they stay. */
void lattice__sched_set_status(lattice_scheduler *scheduler, struct job *job, struct status status);
/* Changes it in the journal, which takes over new nodes. NULL when memory runs out. */
struct change *lattice__sched_try_status(lattice_scheduler *scheduler, struct job *job,
                                         struct status status);
/* Undoes all but the first `count` changes. */
void lattice__sched_undo(lattice_scheduler *scheduler, size_t count);
void lattice__sched_commit(lattice_scheduler *scheduler);

/* occupancy.c */

void lattice__sched_occupy(lattice_scheduler *scheduler, struct job *job);
void lattice__sched_vacate(lattice_scheduler *scheduler, struct job *job);
void lattice__load_add(struct load *load, const struct queue *queue);
void lattice__load_remove(struct load *load, const struct queue *queue);
/* Whether a job could join what a node of its pool has. */
bool lattice__load_has_room(const struct load *load, const struct amounts *capacity,
                            const struct queue *queue);
/* The greatest part that `amounts` are of CPUs, GPUs or memory, from 0 to 1. */
double lattice__dominant_part(struct amounts amounts, const struct amounts *capacity);

#endif
