/* A small random site that uses every feature at once, kept both in the caller's own structs and in
 * a scheduler. world.h is plainer, so that an oracle can judge each decision. */
#ifndef LATTICE_TESTS_SCHED_SITE_H
#define LATTICE_TESTS_SCHED_SITE_H

#include <lattice/scheduler.h>

#include "../../support/test.h"

enum {
    SITE_NODES = 8,
    SITE_JOBS = 20, /* Ids count from 1. */
    SITE_VCLUSTERS = 3,
    SITE_TENANTS = 2,
    SITE_BOOKINGS = 2,
};

/* Check's own assertions write to a file each time that they pass, which is too slow here. */
#define require(site, condition) require_at(site, condition, #condition)

struct site_job {
    lattice_scheduler_job given;        /* Its size is 0 if there is no such job. */
    unsigned vcluster, tenant, booking; /* Booking 0: none. */
    unsigned required, nodes;           /* Masks. */
    unsigned extra, leaving;            /* Of those, what it grew by, and what it must give up. */
    unsigned wanted;
    bool is_running, is_packed, is_stopping, cannot_save;
    uint64_t start_ms;
};

struct site {
    unsigned number;
    uint64_t seed, now_ms;
    lattice_scheduler *scheduler;
    lattice_scheduler_options options;
    lattice_scheduler_node nodes[SITE_NODES];
    lattice_availability availability[SITE_NODES];
    lattice_scheduler_trust trusts[SITE_NODES];
    lattice_scheduler_vcluster vclusters[SITE_VCLUSTERS];
    lattice_scheduler_tenant tenants[SITE_TENANTS];
    lattice_scheduler_booking bookings[SITE_BOOKINGS + 1];
    unsigned booked[SITE_BOOKINGS + 1];
    struct site_job jobs[SITE_JOBS + 1];
};

/* Without padding, so that two can be compared as bytes. */
struct outcome {
    uint64_t placed[SITE_JOBS + 1];                        /* The nodes, by id. */
    uint64_t reasons[SITE_JOBS + 1], heirs[SITE_JOBS + 1]; /* Of the preemptions. */
    uint64_t grown[SITE_JOBS + 1], shrunk[SITE_JOBS + 1];
    uint64_t deadline_ms;
};

/* The same number gives the same site, which then changes in the same way. */
void create_site(struct site *site, unsigned number);
void change_site(struct site *site);
/* Steps only the scheduler, which leaves `outcome` zero if that fails. */
lattice_status step_site(const struct site *site, struct outcome *outcome);
void accept_outcome(struct site *site, const struct outcome *outcome);
/* Lets a job give up the nodes that it was told to, or all if it is stopping. */
void comply(struct site *site, unsigned id);
/* A restored copy of the site's scheduler. */
lattice_scheduler *copy_scheduler(const struct site *site);

void require_at(const struct site *site, bool holds, const char *condition);

#endif
