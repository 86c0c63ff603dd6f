/* The patterns of a policy file. Only in a library with the services, which read YAML. */
#ifndef LATTICE_CORE_HEALTH_ANALYZER_READING_H
#define LATTICE_CORE_HEALTH_ANALYZER_READING_H

#include "base/document.h"
#include "core/health/analyzer/analyzer.h"

/* Reads and checks a list, which may be NULL. `*patterns` lives in `arena` and in the document.
 * Errors name the line. */
lattice_status lattice__patterns_read(struct lattice__arena *arena,
                                      const struct lattice__value *list,
                                      struct lattice__pattern **patterns, size_t *count,
                                      lattice_error *error);

#endif
