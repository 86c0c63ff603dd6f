/* One round of making a scheduler agree with the verdicts. */
#ifndef LATTICE_SYSTEM_SITE_PASS_H
#define LATTICE_SYSTEM_SITE_PASS_H

#include "system/site/settings.h"

struct lattice__subject {
    lattice_actuator_report report;
    /* These stand only during the pass. */
    const char *node;
    const char *cause; /* NULL unless it should be closed. */
    const char *reason, *reboot;
    bool evicts;
    bool is_ours_to_repair; /* If it proves to be empty. */
};

struct lattice__pass {
    const struct lattice__site_settings *settings;
    struct lattice__arena *arena;       /* Its failure is checked at the end. */
    struct lattice__subject **subjects; /* Covered, each with a name of its own; ended by NULL. */
    int cancel_fd;
};

/* These two add to the report's `detail` and to its `actions`, within a limit. */
void lattice__pass_say(struct lattice__pass *pass, struct lattice__subject *subject,
                       const char *format, ...) PRINTF_LIKE(3, 4);
void lattice__pass_did(struct lattice__pass *pass, struct lattice__subject *subject,
                       const char *format, ...) PRINTF_LIKE(3, 4);
/* Whether a change may be made. A dry run says "would " and the rest instead. */
bool lattice__pass_may(struct lattice__pass *pass, struct lattice__subject *subject,
                       const char *format, ...) PRINTF_LIKE(3, 4);
/* The refusal of one change (STATE) goes into the report, and the pass goes on. Any other failure
 * in `cause` is handed on. */
lattice_status lattice__pass_tolerate(struct lattice__pass *pass, struct lattice__subject *subject,
                                      lattice_status status, const lattice_error *cause,
                                      lattice_error *error);
/* Call it once the node's jobs have been counted, which must come after its closing. */
void lattice__pass_settle(struct lattice__pass *pass, struct lattice__subject *subject);

lattice_status lattice__slurm_reconcile(struct lattice__pass *pass, lattice_error *error);
struct lattice__curl;
lattice_status lattice__kube_reconcile(struct lattice__pass *pass, struct lattice__curl *curl,
                                       lattice_error *error);

#endif
