#ifndef LATTICE_SYSTEM_HEALTH_SPAN_H
#define LATTICE_SYSTEM_HEALTH_SPAN_H

#include "base/document.h"
#include "system/os/clock.h"

/* Reads a period or a time limit, if `section` has it. */
static inline lattice_status lattice__span_read(const struct lattice__value *section,
                                                const char *key, uint64_t *ms, lattice_error *error)
{
    const struct lattice__value *value = lattice__value_get(section, key);
    TRY(lattice__value_to_duration(value, ms, error));
    if (value && (*ms < 10 || *ms > 365 * DAY_MS))
        return lattice__value_fail(value, error, "It must be from 10ms to 365d.",
                                   "%s is out of range", value->text);
    return LATTICE_OK;
}

#endif
