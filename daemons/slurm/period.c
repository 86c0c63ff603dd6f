/* The times that bound sacct's period. Unlike those of --begin, they are of today or the past. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "report.h"

/* now[{+|-}COUNT[UNIT]], without the "now". */
static bool read_offset(const char *text, time_t *seconds)
{
    static const struct {
        const char *name;
        long seconds;
    } units[] = {
        { "seconds", 1 },  { "minutes", 60 },   { "hours", 3600 },
        { "days", 86400 }, { "weeks", 604800 },
    };
    char *unit;
    long count = strtol(text, &unit, 10);
    if (*text && (!strchr("+-", *text) || unit == text || count < -INT32_MAX || count > INT32_MAX))
        return false;
    for (size_t i = 0; i < LENGTH(units); i++) {
        if (strncasecmp(unit, units[i].name, strlen(unit)) == 0) {
            *seconds += count * units[i].seconds;
            return true;
        }
    }
    return false;
}

static bool read_date(const char *text, time_t *seconds)
{
    static const char *const forms[] = {
        "%Y-%m-%dT%H:%M:%S",
        "%Y-%m-%dT%H:%M",
        "%Y-%m-%d",
        "%H:%M:%S",
        "%H:%M",
        "%I:%M:%S %p",
        "%I:%M %p",
        "%m/%d/%y-%H:%M:%S",
        "%m/%d/%y-%H:%M",
        "%m/%d-%H:%M:%S",
        "%m/%d-%H:%M",
        "%m/%d/%y",
        "%m/%d",
        "%m.%d.%y",
        "%m.%d",
        "%m%d%y",
        "%m%d",
        "today",
        "midnight",
    };
    for (size_t i = 0; i < LENGTH(forms); i++) {
        struct tm local;
        localtime_r(seconds, &local);
        local.tm_hour = local.tm_min = local.tm_sec = 0;
        const char *end = strptime(strcmp(text, "noon") == 0 ? "12:00" : text, forms[i], &local);
        if (end && !*end) {
            local.tm_isdst = -1;
            *seconds = mktime(&local);
            return true;
        }
    }
    return false;
}

uint64_t read_past_time(const char *text)
{
    time_t seconds = time(NULL);
    bool is_relative = strncasecmp(text, "now", strlen("now")) == 0;
    if (!(is_relative ? read_offset(text + strlen("now"), &seconds) : read_date(text, &seconds)))
        fail("Invalid time specification: %s; write 2026-03-01T14:30, 14:30 or now-2days", text);
    return seconds > 0 ? (uint64_t)seconds * 1000 : 0;
}
