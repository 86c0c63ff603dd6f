/* Durations, sizes and times as people write them. */
#ifndef LATTICE_UNITS_H
#define LATTICE_UNITS_H

#include <stdint.h>

#include <lattice/error.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Reads "250ms", "90s", "1.5h", "2d12h" or "[DAYS-]HH:MM:SS". A bare number other than 0 is
 *  refused, since its unit would be a guess. @since 0.1 */
lattice_status lattice_duration_parse(const char *text, uint64_t *ms, lattice_error *error);

/** Reads a number of bytes, or "512M", "1.5GiB", "2 TB". Every unit is a power of 1,024.
 *  @since 0.1 */
lattice_status lattice_size_parse(const char *text, uint64_t *bytes, lattice_error *error);

/** Reads "2026-03-01", or that with "T14:30", seconds, and "Z" or "+02:00", into milliseconds since
 *  the Unix epoch. A time without a zone is `utc_offset_seconds` east of UTC. @since 0.1 */
lattice_status lattice_time_parse(const char *text, int32_t utc_offset_seconds, uint64_t *ms,
                                  lattice_error *error);

#ifdef __cplusplus
}
#endif

#endif
