/* Anomalies on their way to the caller. */
#ifndef LATTICE_MONITOR_REPORT_H
#define LATTICE_MONITOR_REPORT_H

#include <stdbool.h>

#include <lattice/monitor.h>

#include "base/macros.h"

/* Whoever makes one gives it room for all that a sample can raise. */
struct report {
    lattice_anomaly *anomalies;
    size_t count;
};

/* Adds `facts`, with their severity, the source and a sentence. */
void lattice__report_add(struct report *report, const char *source, lattice_anomaly facts,
                         const char *format, ...) PRINTF_LIKE(4, 5);

/* Counts one more of a run of bad samples, and says whether its length is a power of ten. */
bool lattice__report_is_due(uint64_t *run);
/* Reports a NaN or an infinity if that is due, and says whether `value` is one. */
bool lattice__report_non_finite(struct report *report, const char *source, uint64_t sample,
                                double value, uint64_t *run);

/* NULL selects `otherwise`. */
lattice_status lattice__report_name(char name[LATTICE_SOURCE_BYTES], const char *given,
                                    const char *otherwise, lattice_error *error);
lattice_status lattice__report_check_call(const void *values, size_t count,
                                          const lattice_findings *findings, lattice_error *error);

#endif
