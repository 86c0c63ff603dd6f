/* Between a prober and its child, one packet each. Both are of one build, or the child refuses. */
#ifndef LATTICE_SYSTEM_PROBE_PROTOCOL_H
#define LATTICE_SYSTEM_PROBE_PROTOCOL_H

#include <lattice/probe.h>

#include "core/probe/tally.h"

/* The fatbin of kernels.cu, which is empty in a build without CUDA. */
extern const unsigned char lattice__kernels[];
extern const size_t lattice__kernels_size;

/* Differs between builds that might give other bits, or lay these packets out otherwise. */
uint64_t lattice__probe_build(void);

/* A packet of one byte instead asks for the present run to end soon. It still gets its report. */
struct lattice__order {
    uint64_t build;
    uint64_t deep_ms, flags;
    struct lattice__launch launch;
};

struct lattice__report {
    uint32_t failure;   /* A lattice_probe_outcome; 0 if the tally is to decide. */
    uint32_t is_ending; /* The child exits after this. */
    uint64_t expected_unit_count, duration_us;
    lattice_readings readings;
    char detail[192];
    struct lattice__tally tally;
};

#endif
