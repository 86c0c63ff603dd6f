/* The saved form: a signature, a version, the settings, and then lists of nodes, groups, bookings,
 * vClusters, tenants with their users, and queues with their jobs. Nothing derived is saved, and
 * restoring makes the same checks as the calls that add each thing. */
#ifndef LATTICE_SCHED_SAVED_H
#define LATTICE_SCHED_SAVED_H

#include "core/sched/model.h"

#define SIGNATURE "lattice-scheduler "

enum {
    FORMAT_VERSION = 2
};

/* Each item of a list follows a 1, and a 0 ends the list. */
enum {
    NO_MORE,
    ONE_MORE
};

extern const struct field lattice__saved_scheduler[], lattice__saved_usage[];
extern const struct field lattice__saved_node[], lattice__saved_group[], lattice__saved_booking[];
extern const struct field lattice__saved_vcluster[], lattice__saved_tenant[], lattice__saved_user[];
extern const struct field lattice__saved_history[], lattice__saved_job[], lattice__saved_run[];
extern const struct field lattice__saved_trust[], lattice__saved_progress[];

#endif
