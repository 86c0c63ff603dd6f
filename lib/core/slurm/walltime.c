/* Time limits, in Slurm's forms and with units. */
#include <string.h>
#include <strings.h>

#include <lattice/units.h>

#include "base/text.h"
#include "core/slurm/option.h"

enum {
    MINUTE = 60,
    HOUR = 60 * MINUTE,
    DAY = 24 * HOUR,
};

static const uint64_t longest_seconds = UINT64_C(100) * 365 * DAY;

/* M, M:S or H:M:S, and after "D-" the fields are H, H:M or H:M:S. */
static bool read_slurm_time(const char *text, uint64_t *seconds)
{
    static const uint64_t field_seconds[] = { HOUR, MINUTE, 1 };
    uint64_t days = 0, fields[3] = { 0 };
    size_t count = 0;
    bool has_days = strchr(text, '-');
    if (has_days && (!lattice__text_scan_number(&text, &days) || *text++ != '-'))
        return false;
    while (*text || (count == 0 && !has_days)) {
        if (count == ARRAY_LENGTH(fields) || (count > 0 && *text++ != ':') ||
            !lattice__text_scan_number(&text, &fields[count++]))
            return false;
    }

    /* Clamping keeps the sum from wrapping, and still too long. */
    const uint64_t *unit = field_seconds + (!has_days && count < 3);
    *seconds = LESSER(days, longest_seconds) * DAY;
    for (size_t i = 0; i < count; i++)
        *seconds += LESSER(fields[i], longest_seconds + 1) * unit[i];
    return true;
}

bool lattice__is_slurm_time(const char *text)
{
    uint64_t seconds;
    return read_slurm_time(text, &seconds);
}

static bool means_no_limit(const char *text)
{
    return strcasecmp(text, "unlimited") == 0 || strcasecmp(text, "infinite") == 0 ||
           strcmp(text, "-1") == 0;
}

/* Slurm's forms are rounded up to a multiple of `step_seconds`. */
static lattice_status take_limit(struct lattice__draft *draft, const struct lattice__given *given,
                                 uint64_t step_seconds, lattice_error *error)
{
    bool allows_units = given->dialect == LATTICE_DIALECT_LATTICE;
    uint64_t seconds, ms;
    if (means_no_limit(given->value))
        seconds = 0;
    else if (read_slurm_time(given->value, &seconds))
        seconds = (seconds + step_seconds - 1) / step_seconds * step_seconds;
    else if (allows_units && lattice_duration_parse(given->value, &ms, NULL) == LATTICE_OK)
        seconds = (ms + 999) / 1000;
    else
        return lattice__refuse_value(given, "is not a time limit",
                                     allows_units
                                         ? "Write it as 90s, 1h30m, 72h or [DAYS-]HH:MM:SS."
                                         : "Write MINUTES, MM:SS, HH:MM:SS or DAYS-HH[:MM[:SS]].",
                                     error);
    if (seconds > longest_seconds)
        return lattice__refuse_value(given, "is more than 100 years",
                                     "For no limit, write unlimited.", error);
    draft->spec.walltime_seconds = seconds;
    draft->has_walltime = true;
    return LATTICE_OK;
}

lattice_status lattice__take_time(struct lattice__draft *draft, const struct lattice__given *given,
                                  lattice_error *error)
{
    return take_limit(draft, given, MINUTE, error);
}

lattice_status lattice__take_walltime(struct lattice__draft *draft,
                                      const struct lattice__given *given, lattice_error *error)
{
    return take_limit(draft, given, 1, error);
}

lattice_status lattice__take_flexible(struct lattice__draft *draft,
                                      const struct lattice__given *given, lattice_error *error)
{
    uint64_t ms;
    TRY(lattice_duration_parse(given->value, &ms, error));
    draft->spec.flexible_seconds = (ms + 999) / 1000;
    return LATTICE_OK;
}
