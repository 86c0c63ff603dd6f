/* A GPU's context, in the child: launches the kernels, and tallies their records. */
#ifndef LATTICE_SYSTEM_PROBE_CONTEXT_H
#define LATTICE_SYSTEM_PROBE_CONTEXT_H

#include "system/probe/driver.h"
#include "system/probe/protocol.h"

enum {
    MOST_REGIONS = 2048
};

/* Set the first three members, and zero the rest. Only the process's end gives it back. */
struct lattice__context {
    const char *uuid;
    int fd; /* A run ends early once this is readable. */
    struct lattice__report *report;

    struct lattice__driver driver;
    void *kernels[HEAT_KERNEL + 1];
    bool is_open, has_launched;
    uint32_t units, nonce;
    unsigned long long records_address;
    struct lattice__record *records; /* For lattice_free. */
    unsigned long long regions[MOST_REGIONS];
    size_t region_count;
};

/* Loads the driver and makes the GPU's context current. False leaves the cause in the report. */
bool lattice__context_attach(struct lattice__context *context, int *device);

/* Fills in the report, which starts zeroed, but for its duration and readings. */
void lattice__context_run(struct lattice__context *context, const struct lattice__order *order);

/* Has the run end with `failure`, and the child after it. Returns false. */
bool lattice__report_fail(struct lattice__report *report, lattice_probe_outcome failure,
                          const char *reason);

#endif
