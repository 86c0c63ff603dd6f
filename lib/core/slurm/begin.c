/* The earliest start of a job: a delay, or a date and a time of day. */
#include <ctype.h>
#include <string.h>
#include <strings.h>

#include <lattice/units.h>

#include "base/text.h"
#include "core/slurm/option.h"

enum {
    MINUTE = 60,
    HOUR = 60 * MINUTE,
    DAY = 24 * HOUR,
    WEEK = 7 * DAY,
    EPOCH_YEAR = 1970,
};

/* Moves past `word` if it comes next, in either case. */
static bool skip(const char **cursor, const char *word)
{
    size_t size = strlen(word);
    if (strncasecmp(*cursor, word, size) != 0)
        return false;
    *cursor += size;
    return true;
}

static bool scan_digits(const char **cursor, int least, int most, int *number)
{
    int count = 0;
    for (*number = 0; count < most && isdigit((unsigned char)(*cursor)[count]); count++)
        *number = *number * 10 + ((*cursor)[count] - '0');
    if (count < least)
        return false;
    *cursor += count;
    return true;
}

static bool read_delay(const char *text, uint64_t *ms)
{
    const char *unit = text;
    uint64_t number;
    if (!lattice__text_scan_number(&unit, &number) || number > UINT32_MAX)
        return false;
    bool is_weeks = strcasecmp(unit, "week") == 0 || strcasecmp(unit, "weeks") == 0;
    if (*unit && !is_weeks)
        return lattice_duration_parse(text, ms, NULL) == LATTICE_OK;
    *ms = number * (is_weeks ? WEEK : 1) * 1000;
    return true;
}

static bool read_relative(const char *text, uint64_t now_ms, uint64_t *begin_ms)
{
    uint64_t ms = 0;
    bool has_now = skip(&text, "now");
    if (has_now && !*text)
        *begin_ms = now_ms;
    else if (*text == '+' && read_delay(text + 1, &ms))
        *begin_ms = now_ms + ms;
    else if (has_now && *text == '-' && read_delay(text + 1, &ms))
        *begin_ms = now_ms - LESSER(ms, now_ms);
    else
        return false;
    return true;
}

/* The calendar, by arithmetic, since libc's would read the time zone's file. */

static int days_in_month(int year, int month)
{
    static const int days[] = { 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31 };
    bool is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    return days[month - 1] + (month == 2 && is_leap);
}

static int64_t days_before_year(int64_t year)
{
    int64_t past = year - 1;
    return past * 365 + past / 4 - past / 100 + past / 400;
}

/* Days are counted from the Unix epoch. */
static bool find_day(int year, int month, int day_of_month, int64_t *day)
{
    if (year < EPOCH_YEAR || month < 1 || month > 12 || day_of_month < 1 ||
        day_of_month > days_in_month(year, month))
        return false;
    *day = days_before_year(year) - days_before_year(EPOCH_YEAR) + day_of_month - 1;
    while (--month > 0)
        *day += days_in_month(year, month);
    return true;
}

static bool find_next_day(int64_t today, int month, int day_of_month, int64_t *day)
{
    /* The guess is never late, and leap days are at most eight years apart. */
    int first_year = EPOCH_YEAR + (int)(today / 366);
    for (int year = first_year; year <= first_year + 10; year++) {
        if (find_day(year, month, day_of_month, day) && *day >= today)
            return true;
    }
    return false;
}

static bool scan_iso_date(const char **cursor, int64_t *day)
{
    const char *at = *cursor;
    int year, month, day_of_month;
    if (!scan_digits(&at, 4, 4, &year) || !skip(&at, "-") || !scan_digits(&at, 1, 2, &month) ||
        !skip(&at, "-") || !scan_digits(&at, 1, 2, &day_of_month) ||
        !find_day(year, month, day_of_month, day))
        return false;
    *cursor = at;
    return true;
}

/* MM/DD[/YY], MM.DD[.YY] or MMDD[YY]. */
static bool scan_american_date(const char **cursor, int64_t today, int64_t *day)
{
    const char *at = *cursor;
    int year, month, day_of_month;
    if (!scan_digits(&at, 1, 2, &month))
        return false;
    const char *separator = skip(&at, "/") ? "/" : skip(&at, ".") ? "." : "";
    if (!scan_digits(&at, *separator ? 1 : 2, 2, &day_of_month))
        return false;
    bool has_year = skip(&at, separator) && scan_digits(&at, 2, 2, &year);
    if (isdigit((unsigned char)*at) || !(has_year ? find_day(2000 + year, month, day_of_month, day)
                                                  : find_next_day(today, month, day_of_month, day)))
        return false;
    *cursor = at;
    return true;
}

static bool scan_date(const char **cursor, int64_t today, int64_t *day)
{
    if (skip(cursor, "today"))
        *day = today;
    else if (skip(cursor, "tomorrow"))
        *day = today + 1;
    else
        return scan_iso_date(cursor, day) || scan_american_date(cursor, today, day);
    return true;
}

static bool scan_time_of_day(const char **cursor, int64_t *second_of_day)
{
    static const struct {
        const char *name;
        int hour;
    } named[] = {
        { "midnight", 0 }, { "elevenses", 11 }, { "noon", 12 }, { "fika", 15 }, { "teatime", 16 }
    };
    for (size_t i = 0; i < ARRAY_LENGTH(named); i++) {
        if (skip(cursor, named[i].name)) {
            *second_of_day = named[i].hour * HOUR;
            return true;
        }
    }

    int hour, minute, second = 0;
    if (!scan_digits(cursor, 1, 2, &hour) || !skip(cursor, ":") ||
        !scan_digits(cursor, 2, 2, &minute) ||
        (skip(cursor, ":") && !scan_digits(cursor, 2, 2, &second)))
        return false;
    if (skip(cursor, "."))
        *cursor += strspn(*cursor, "0123456789");
    *cursor += strspn(*cursor, " ");
    bool is_afternoon = skip(cursor, "pm");
    if (is_afternoon || skip(cursor, "am")) {
        if (hour < 1 || hour > 12)
            return false;
        hour = hour % 12 + (is_afternoon ? 12 : 0);
    }
    *second_of_day = hour * HOUR + minute * MINUTE + second;
    return hour < 24 && minute < 60 && second <= 60;
}

static bool read_zone(const char *text, int64_t *offset)
{
    int sign = *text == '-' ? -1 : 1, hours = 0, minutes = 0;
    if (!skip(&text, "Z") &&
        (!(skip(&text, "+") || skip(&text, "-")) || !scan_digits(&text, 2, 2, &hours) ||
         !skip(&text, ":") || !scan_digits(&text, 2, 2, &minutes)))
        return false;
    *offset = sign * (hours * HOUR + minutes * MINUTE);
    return !*text && hours < 24 && minutes < 60;
}

static int64_t offset_at(const lattice_submission_options *context, int64_t moment)
{
    return context->utc_offset ? context->utc_offset(moment, context->utc_offset_userdata) : 0;
}

static bool read_absolute(const char *text, const lattice_submission_options *context,
                          uint64_t *begin_ms)
{
    int64_t now = (int64_t)(context->now_ms / 1000), offset = 0;
    int64_t local_now = now + offset_at(context, now), day = local_now / DAY, second_of_day = 0;
    int64_t named_day;
    bool has_date = scan_date(&text, day, &named_day);
    if (has_date && *text && !skip(&text, "T") && !skip(&text, "-") && !skip(&text, " "))
        return false;
    if ((*text || !has_date) && !scan_time_of_day(&text, &second_of_day))
        return false;
    if (*text && (!has_date || !read_zone(text, &offset)))
        return false;

    int64_t local = (has_date ? named_day : day) * DAY + second_of_day;
    if (!has_date && local <= local_now)
        local += DAY;
    /* The offset depends on the moment that it helps to find, so a first guess is refined. */
    if (!*text)
        offset = offset_at(context, local - offset_at(context, local));
    *begin_ms = (uint64_t)GREATER(local - offset, 0) * 1000;
    return true;
}

lattice_status lattice__take_begin(struct lattice__draft *draft, const struct lattice__given *given,
                                   lattice_error *error)
{
    uint64_t *begin_ms = &draft->spec.begin_time_ms;
    if (read_relative(given->value, draft->context->now_ms, begin_ms) ||
        read_absolute(given->value, draft->context, begin_ms))
        return LATTICE_OK;
    return lattice__refuse_value(
        given, "is not a time to begin",
        "Write it as now+1hour, +90s, 16:00, tomorrow or 2030-01-02T03:04.", error);
}
