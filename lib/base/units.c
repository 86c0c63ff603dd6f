#include <lattice/units.h>

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/error.h"
#include "base/text.h"

enum {
    SECOND_MS = 1000,
    MINUTE_MS = 60 * SECOND_MS,
    HOUR_MS = 60 * MINUTE_MS,
    DAY_MS = 24 * HOUR_MS,
};

/* Leaves room to add any duration to any time. */
#define LARGEST_AMOUNT 1e18

/* strtod would follow the host program's locale. */
static bool scan_decimal(const char **cursor, double *value)
{
    uint64_t whole;
    if (!lattice__text_scan_number(cursor, &whole))
        return false;
    *value = (double)whole;
    if (**cursor != '.')
        return true;
    const char *first = ++*cursor;
    for (double place = 10; isdigit((unsigned char)**cursor); ++*cursor) {
        *value += (**cursor - '0') / place;
        place *= 10;
    }
    return *cursor > first;
}

static bool round_amount(double amount, uint64_t *rounded)
{
    if (amount > LARGEST_AMOUNT)
        return false;
    *rounded = (uint64_t)amount;
    *rounded += amount - (double)*rounded >= 0.5;
    return true;
}

static bool read_clock_form(const char *text, double *ms)
{
    uint64_t days = 0, hours, minutes, seconds;
    if (strchr(text, '-') && (!lattice__text_scan_number(&text, &days) || *text++ != '-'))
        return false;
    if (!lattice__text_scan_number(&text, &hours) || *text++ != ':' ||
        !lattice__text_scan_number(&text, &minutes) || *text++ != ':' ||
        !lattice__text_to_number(text, &seconds))
        return false;
    *ms = (double)days * DAY_MS + (double)hours * HOUR_MS + (double)minutes * MINUTE_MS +
          (double)seconds * SECOND_MS;
    return true;
}

static double scan_time_unit(const char **cursor)
{
    static const struct {
        const char *name;
        double ms;
    } units[] = {
        { "ms", 1 },
        { "s", SECOND_MS },
        { "sec", SECOND_MS },
        { "seconds", SECOND_MS },
        { "m", MINUTE_MS },
        { "min", MINUTE_MS },
        { "minutes", MINUTE_MS },
        { "h", HOUR_MS },
        { "hours", HOUR_MS },
        { "d", DAY_MS },
        { "days", DAY_MS },
        { "second", SECOND_MS },
        { "minute", MINUTE_MS },
        { "hour", HOUR_MS },
        { "day", DAY_MS },
    };
    size_t size = 0;
    while (isalpha((unsigned char)(*cursor)[size]))
        size++;
    for (size_t i = 0; i < ARRAY_LENGTH(units); i++) {
        if (strlen(units[i].name) == size && strncasecmp(*cursor, units[i].name, size) == 0) {
            *cursor += size;
            return units[i].ms;
        }
    }
    return 0;
}

static bool read_unit_form(const char *text, double *ms)
{
    do {
        double amount;
        if (!scan_decimal(&text, &amount))
            return false;
        text += strspn(text, " ");
        double unit_ms = scan_time_unit(&text);
        if (unit_ms == 0)
            return false;
        *ms += amount * unit_ms;
        text += strspn(text, " ");
    } while (*text);
    return true;
}

lattice_status lattice_duration_parse(const char *text, uint64_t *ms, lattice_error *error)
{
    double amount = 0;
    bool is_read = strcmp(text, "0") == 0 ||
                   (strchr(text, ':') ? read_clock_form : read_unit_form)(text, &amount);
    if (!is_read || !round_amount(amount, ms))
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Give a unit, as in 90s, 15m, 1h30m or 2d, or write HH:MM:SS.",
                             "\"%.80s\" is not a duration", text);
    return LATTICE_OK;
}

static bool read_size(const char *text, double *bytes)
{
    static const char prefixes[] = "KMGTP";
    if (!scan_decimal(&text, bytes))
        return false;
    text += strspn(text, " ");
    const char *prefix = *text ? strchr(prefixes, toupper((unsigned char)*text)) : NULL;
    if (prefix) {
        *bytes *= (double)(UINT64_C(1) << (10 * (prefix - prefixes + 1)));
        text += text[1] == 'i' ? 2 : 1;
    }
    return !*text || strcasecmp(text, "B") == 0;
}

lattice_status lattice_size_parse(const char *text, uint64_t *bytes, lattice_error *error)
{
    double amount;
    if (!read_size(text, &amount) || !round_amount(amount, bytes))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Write it as 512M, 16G or 1.5T.",
                             "\"%.80s\" is not a size", text);
    return LATTICE_OK;
}
