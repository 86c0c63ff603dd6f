#ifndef LATTICE_REPLAY_TRACE_H
#define LATTICE_REPLAY_TRACE_H

#include <lattice/replay.h>

#include "base/arena.h"
#include "base/macros.h"
#include "base/map.h"
#include "core/replay/assumptions.h"

#define SECOND_MS UINT64_C(1000)
#define MINUTE_MS (60 * SECOND_MS)
#define HOUR_MS (60 * MINUTE_MS)
#define DAY_MS (24 * HOUR_MS)
/* Some 3,000 years, which no date or duration in a trace may pass. */
#define LATEST_MS UINT64_C(100000000000000)

enum {
    MOST_NODES = 1000000,
    HIGHEST_CLASS = 10,
    NOTE_BYTES = 320,
};

enum lattice__skip {
    SKIP_MALFORMED,
    SKIP_NO_RUN_TIME,
    SKIP_NO_SIZE,
    SKIP_NEVER_STARTED,
    SKIP_UNFINISHED,
    SKIP_STEP,
    SKIP_DUPLICATE,
    SKIP_NO_SUBMISSION,
    SKIP_UNKNOWN_EVENT,
    SKIP_DOES_NOT_FIT,
    SKIP_CLAIM_REFUSED,
    SKIP_NEVER_PLACED,
    SKIP_COUNT,
};

/* Each has one line, which the last to write it decides. */
enum lattice__note {
    NOTE_NODES,
    NOTE_MALFORMED,
    NOTE_FORMAT,
    NOTE_FAULTS,
    NOTE_COUNT,
};

struct lattice__trace_entry {
    lattice_trace_job job;
    uint64_t rank; /* Orders the jobs of one instant. */
};

/* The text in these three is in the trace's arena. */
struct lattice__machine {
    lattice_scheduler_node *nodes;
    size_t count, capacity;
    struct lattice__map places; /* By name; see lattice__machine_find(). */
    bool is_plain;              /* Nothing is known of the nodes, so each suits any job. */
};

struct lattice__inventory {
    struct lattice__machine machine;
    lattice_scheduler_tenant *tenants;
    size_t tenant_count, tenant_capacity;
    lattice_scheduler_vcluster *vclusters;
    size_t vcluster_count, vcluster_capacity;
};

struct lattice__fault {
    const char *node;
    uint64_t after_ms, down_ms;
    const char *fault_class;
};

struct lattice_trace {
    struct lattice__arena arena;
    struct lattice__map words; /* So that a name is stored once. */
    const char *name, *format;
    struct lattice__trace_entry *entries;
    size_t count, capacity;
    uint64_t first_submit_ms;
    bool has_partitions; /* Jobs name these, which are vClusters only if they are described. */
    struct lattice__inventory inventory;
    /* As outages, in which those of a log that overlap are one, and each by itself. */
    struct lattice__fault *faults, *causes;
    size_t fault_count, fault_capacity, cause_count, cause_capacity;
    struct lattice__assumptions assumptions;
    const char *health_policies;
    uint64_t skipped[SKIP_COUNT];
    char notes[NOTE_COUNT][NOTE_BYTES];
    const lattice_replay_threshold *threshold;
};

DEFINE_OWNED(lattice_trace, lattice_trace_free)

/* Points `*word` at the trace's copy, or at NULL if it is empty. False when memory runs out. */
bool lattice__trace_keep_word(lattice_trace *trace, const char **word);
void lattice__trace_note(lattice_trace *trace, enum lattice__note note, const char *format, ...)
    PRINTF_LIKE(3, 4);
lattice_replay_skip lattice__skip_describe(enum lattice__skip cause, uint64_t rows);
/* These add to one of the two lists of faults. */
lattice_status lattice__trace_add_outage(lattice_trace *trace, struct lattice__fault fault,
                                         lattice_error *error);
lattice_status lattice__trace_add_cause(lattice_trace *trace, struct lattice__fault fault,
                                        lattice_error *error);
/* The index of a fault's node. Fails if the nodes have been replaced since. */
lattice_status lattice__trace_find_faulty(const lattice_trace *trace,
                                          const struct lattice__fault *fault, size_t *node,
                                          lattice_error *error);
/* From 0 up to 1. */
double lattice__draw(uint64_t *state);

/* Whether nothing is known of its hardware. */
bool lattice__node_is_plain(const lattice_scheduler_node *node);
/* A node's index, or SIZE_MAX. */
size_t lattice__machine_find(const struct lattice__machine *machine, const char *name);
lattice_status lattice__machine_add(lattice_trace *trace, struct lattice__machine *machine,
                                    const lattice_scheduler_node *node, lattice_error *error);
/* Fills an empty machine. */
lattice_status lattice__machine_add_plain(lattice_trace *trace, struct lattice__machine *machine,
                                          uint64_t count, lattice_error *error);
void lattice__machine_swap(struct lattice__machine *a, struct lattice__machine *b);
void lattice__machine_clear(struct lattice__machine *machine);
#define lattice__machine_clear_at_exit lattice__machine_clear

lattice_status lattice__inventory_add_tenant(lattice_trace *trace,
                                             struct lattice__inventory *inventory,
                                             const lattice_scheduler_tenant *tenant,
                                             lattice_error *error);
lattice_status lattice__inventory_add_vcluster(lattice_trace *trace,
                                               struct lattice__inventory *inventory,
                                               const lattice_scheduler_vcluster *vcluster,
                                               lattice_error *error);
void lattice__inventory_clear(struct lattice__inventory *inventory);
#define lattice__inventory_clear_at_exit lattice__inventory_clear

#endif
