#include <string.h>
#include <time.h>

#include <lattice/units.h>

#include "base/error.h"
#include "base/text.h"

/* Moves past one of `marks` and then exactly `digits` digits, if they are there and within `most`.
 */
static bool take(const char **cursor, const char *marks, int digits, uint64_t most, int *value)
{
    const char *start = *cursor + (*marks != '\0'), *end = start;
    uint64_t number;
    if ((*marks && (!**cursor || !strchr(marks, **cursor))) ||
        !lattice__text_scan_number(&end, &number) || end - start != digits || number > most)
        return false;
    *cursor = end;
    *value = (int)number;
    return true;
}

static bool take_clock(const char **cursor, struct tm *when, int *ms, int32_t *offset_seconds)
{
    if (!take(cursor, "Tt ", 2, 23, &when->tm_hour) || !take(cursor, ":", 2, 59, &when->tm_min))
        return false;
    if (take(cursor, ":", 2, 59, &when->tm_sec) && **cursor == '.') {
        int scale = 100;
        for ((*cursor)++; **cursor >= '0' && **cursor <= '9'; scale /= 10)
            *ms += (*(*cursor)++ - '0') * scale;
    }
    int sign = **cursor == '-' ? -1 : 1, hours, minutes = 0;
    if (**cursor == 'Z' || **cursor == 'z') {
        (*cursor)++;
        *offset_seconds = 0;
    } else if (take(cursor, "+- ", 2, 23, &hours)) { /* A plus in a URL arrives as a blank. */
        take(cursor, ":", 2, 59, &minutes);
        *offset_seconds = sign * (hours * 3600 + minutes * 60);
    }
    return true;
}

lattice_status lattice_time_parse(const char *text, int32_t utc_offset_seconds, uint64_t *ms,
                                  lattice_error *error)
{
    const char *cursor = text;
    struct tm when = { 0 };
    int year, month, day, fraction_ms = 0;
    if (take(&cursor, "", 4, 9999, &year) && take(&cursor, "-", 2, 12, &month) &&
        take(&cursor, "-", 2, 31, &day) &&
        (!*cursor || take_clock(&cursor, &when, &fraction_ms, &utc_offset_seconds)) && !*cursor) {
        when.tm_year = year - 1900;
        when.tm_mon = month - 1;
        when.tm_mday = day;
        time_t seconds = timegm(&when) - utc_offset_seconds;
        if (when.tm_mon == month - 1 && year >= 1970) {
            *ms = (uint64_t)GREATER(seconds, 0) * 1000 + (uint64_t)fraction_ms;
            return LATTICE_OK;
        }
    }
    return lattice__fail(error, LATTICE_ERR_INVALID,
                         "Write it as 2026-03-01, 2026-03-01T14:30 or 2026-03-01T14:30:00Z.",
                         "\"%.80s\" is not a time", text);
}
