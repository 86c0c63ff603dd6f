/* The CPU time that an attempt's processes have used, those that have ended too. */
#ifndef LATTICE_SYSTEM_TELEMETRY_CPU_TIME_H
#define LATTICE_SYSTEM_TELEMETRY_CPU_TIME_H

#include <stdint.h>

#include <lattice/error.h>

lattice_status lattice__cgroup_read_cpu_us(const char *directory, uint64_t *used_us,
                                           lattice_error *error);

/* Of the descendants of the attempt's supervisor. It reads all of /proc, and may miss a process
 * that ends meanwhile. Fails with NOT_FOUND if there is no supervisor. */
lattice_status lattice__family_read_cpu_us(const char *attempt_directory, uint64_t *used_us,
                                           lattice_error *error);

#endif
