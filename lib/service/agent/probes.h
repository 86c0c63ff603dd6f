/* What the files that probe share. */
#ifndef LATTICE_SERVICE_AGENT_PROBES_H
#define LATTICE_SERVICE_AGENT_PROBES_H

#include "core/probing/probing.h"
#include "service/agent/agent.h"

struct lattice__probes {
    struct lattice__probing probing;
    struct lattice__agent *agent;
    lattice_prober *prober; /* NULL if it could not be made. */
    lattice_error no_prober;
    struct lattice__watch *watch;
    struct lattice__timer *timer;
    struct lattice__task step;
    struct lattice__list diagnostics;
    bool has_save_failed;
};

/* probes.c */

/* Sets the time, and has a step follow. */
struct lattice__probing *lattice__probes_touch(struct lattice__probes *probes);

/* diagnostic.c: runs NVIDIA's dcgmi, whose verdict comes as the result of probe 0. */

lattice_status lattice__diagnostic_start(struct lattice__probes *probes, size_t gpu,
                                         lattice_error *error);
void lattice__diagnostic_cancel(struct lattice__probes *probes, size_t gpu);
/* Also one that was cancelled, until it has exited. */
bool lattice__diagnostic_is_running(const struct lattice__probes *probes, size_t gpu);
void lattice__diagnostics_close(struct lattice__probes *probes);

#endif
