/* The file in which an application leaves its own numbers, as lines of "NAME VALUE". */
#ifndef LATTICE_SYSTEM_TELEMETRY_METRICS_FILE_H
#define LATTICE_SYSTEM_TELEMETRY_METRICS_FILE_H

#include <stdint.h>

#include <lattice/error.h>

#define LATTICE__METRICS_VARIABLE "LATTICE_METRICS_FILE"
#define LATTICE__METRICS_FILE "metrics"

/* An empty one, which only that user may write if this process is root. */
lattice_status lattice__metrics_file_make(const char *path, uint32_t uid, uint32_t gid,
                                          lattice_error *error);

/* The last value of that name, and the time since the file was written. A file that has grown large
 * is emptied. Fails with NOT_FOUND, INVALID, NOMEM or SYSTEM. */
lattice_status lattice__metrics_file_read(const char *path, const char *name, double *value,
                                          uint64_t *age_ms, lattice_error *error);

#endif
