/* The faults that this boot has logged. The first of each is emitted at once. Its repeats are
 * counted, and emitted as one event at the end of that poll, and then at most once a second. */
#ifndef LATTICE_SYSTEM_HEALTH_KERNEL_FAULTS_H
#define LATTICE_SYSTEM_HEALTH_KERNEL_FAULTS_H

#include "base/arena.h"
#include "system/health/source.h"

enum {
    LATTICE__MOST_LOGGED_FAULTS = 128
};

struct lattice__logged_fault {
    struct lattice__arena arena;
    lattice_health_event event; /* Its count is of all copies, and its time that of the last. */
    uint64_t unsent_count;
    uint64_t due_ms;         /* For those. */
    uint64_t flood_until_ms; /* Before which a copy is only counted. */
    bool is_fresh;           /* The last poll read a copy. */
};

/* Set `context`, and zero the rest. */
struct lattice__logged_faults {
    const struct lattice__source_context *context;
    struct lattice__logged_fault items[LATTICE__MOST_LOGGED_FAULTS]; /* The oldest first. */
    size_t count;
    uint64_t now_ms;
};

void lattice__logged_faults_begin_poll(struct lattice__logged_faults *faults, uint64_t now_ms);
/* Takes healthy events too. If memory runs out, the event is still emitted. */
void lattice__logged_faults_add(struct lattice__logged_faults *faults,
                                const lattice_health_event *event);
void lattice__logged_faults_end_poll(struct lattice__logged_faults *faults);

/* Forgets those of which the last poll read no copy. */
void lattice__logged_faults_keep_fresh(struct lattice__logged_faults *faults);
void lattice__logged_faults_restate(const struct lattice__logged_faults *faults, bool only_fresh);

/* A line that starts with "fault" for each fatal one. */
void lattice__logged_faults_save(const struct lattice__logged_faults *faults,
                                 struct lattice__buffer *text);
/* Takes those lines from the start of `text`, which it changes. Fails with CORRUPT or NOMEM. */
lattice_status lattice__logged_faults_restore(struct lattice__logged_faults *faults, char **text,
                                              lattice_error *error);

void lattice__logged_faults_clear(struct lattice__logged_faults *faults);

#endif
