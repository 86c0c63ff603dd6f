/* Measures what one attempt uses of one node. */
#ifndef LATTICE_SYSTEM_TELEMETRY_SAMPLER_H
#define LATTICE_SYSTEM_TELEMETRY_SAMPLER_H

#include "core/message/message.h"

struct lattice__sampler;

struct lattice__gauge {
    const char *name;
    bool asks_driver; /* Which may hang. */
    /* It blocks. What cannot be measured is a failure that says why, and never 0. */
    lattice_status (*read)(struct lattice__sampler *sampler, double *value, lattice_error *error);
};

/* NULL unless nodes measure that metric. */
const struct lattice__gauge *lattice__gauge_find(const char *name);

uint64_t lattice__telemetry_period_ms(PB(TelemetryMode) mode);

/* For the attempt that has its order in that directory. Use it from one thread at a time. */
lattice_status lattice__sampler_new(const char *attempt_directory, bool are_gpus_simulated,
                                    struct lattice__sampler **out, lattice_error *error);
/* It calls the driver, if a gauge has. Accepts NULL. */
void lattice__sampler_free(struct lattice__sampler *sampler);

#endif
