/* Values as Slurm writes them. */
#include <grp.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "report.h"

void set_number(json_t *row, const char *key, uint64_t number)
{
    json_object_set_new(row, key, checked(json_integer((json_int_t)number)));
}

void add_number(json_t *row, const char *key, uint64_t amount)
{
    set_number(row, key, number_of(row, key) + amount);
}

void set_text(json_t *row, const char *key, const char *text)
{
    json_object_set_new(row, key, checked(json_string(text)));
}

bool has_text(const json_t *row, const char *path, const char *text)
{
    return strcmp(text_of(row, path), text) == 0;
}

json_t *show_field(const struct field *field, const json_t *row)
{
    show_fn *show = field->show ? field->show : format_plain;
    return show(field->path ? member(row, field->path) : NULL);
}

json_t *show_taken(show_fn *show, json_t *value)
{
    json_t *text = show(value);
    json_decref(value);
    return text;
}

static json_t *plain_or(const json_t *value, const char *otherwise)
{
    json_t *text = checked(format_plain(value));
    if (json_string_length(text) == 0)
        json_string_set(text, otherwise);
    return text;
}

json_t *show_or_null(const json_t *value)
{
    return plain_or(value, "(null)");
}

json_t *show_or_na(const json_t *value)
{
    return plain_or(value, "N/A");
}

json_t *show_any(const json_t *value)
{
    return plain_or(value, "*");
}

json_t *show_flag(const json_t *value)
{
    return json_string(json_is_true(value) ? "1" : "0");
}

json_t *show_yes_no(const json_t *value)
{
    return json_string(json_is_true(value) ? "YES" : "NO");
}

json_t *show_group(const json_t *value)
{
    const struct group *group = value ? getgrgid((gid_t)number_of(value, "")) : NULL;
    json_t *name = group ? json_string(group->gr_name) : NULL;
    return name ? name : format_plain(value);
}

json_t *format_amount(double amount, char unit)
{
    if (amount == 0)
        return json_string("0");
    return json_sprintf("%.*f%c", amount == (double)(uint64_t)amount ? 0 : 2, amount, unit);
}

/* In the largest unit that leaves a whole or a half. */
json_t *show_memory(const json_t *value)
{
    double amount = (double)(number_of(value, "") >> 20);
    const char *unit = "MGTPE";
    for (; amount >= 1024 && (uint64_t)amount % 512 == 0; unit++)
        amount /= 1024;
    return format_amount(amount, *unit);
}

static void extend(json_t **text, const char *separator, json_t *more)
{
    json_t *before = *text;
    *text = checked(json_sprintf("%s%s%s", text_of(before, ""),
                                 *text_of(before, "") ? separator : "", text_of(more, "")));
    json_decref(before);
    json_decref(more);
}

json_t *show_features(const json_t *value)
{
    json_t *text = json_string("");
    for (size_t i = 0; i < json_array_size(value); i++) {
        const char *each = text_of(json_array_get(value, i), "");
        bool is_grouped = json_array_size(value) > 1 && strchr(each, '|');
        extend(&text, "&", json_sprintf(is_grouped ? "(%s)" : "%s", each));
    }
    return text;
}

json_t *show_dependencies(const json_t *value)
{
    static const char *const words[][2] = {
        { "failure", "afternotok" }, { "any", "afterany" },    { "corresponding", "aftercorr" },
        { "started", "after" },      { "mutex", "singleton" },
    };
    json_t *text = json_string("");
    for (size_t i = 0; i < json_array_size(value); i++) {
        const json_t *each = json_array_get(value, i);
        const char *word = "afterok", *ref = text_of(each, "ref");
        for (size_t j = 0; j < LENGTH(words); j++)
            word = strcasecmp(text_of(each, "condition"), words[j][0]) == 0 ? words[j][1] : word;
        bool is_broken = strcasecmp(text_of(each, "state"), "broken") == 0;
        if (!is_broken && strcasecmp(text_of(each, "state"), "waiting") != 0)
            continue;
        if (strcmp(word, "singleton") == 0)
            ref = "";
        extend(&text, json_is_true(member(each, "alternative")) ? "?" : ",",
               json_sprintf("%s%s%s%s(%s)", word, *ref ? ":" : "", ref,
                            json_is_true(member(each, "whole_array")) ? "_*" : "",
                            is_broken ? "failed" : "unfulfilled"));
    }
    return show_taken(show_or_null, text);
}

json_t *show_tres(const json_t *value)
{
    json_t *text = json_string("");
    if (number_of(value, "cpu"))
        extend(&text, ",", json_sprintf("cpu=%" PRIu64, number_of(value, "cpu")));
    if (number_of(value, "mem")) {
        extend(&text, ",", json_string("mem="));
        extend(&text, "", show_memory(member(value, "mem")));
    }
    if (number_of(value, "node"))
        extend(&text, ",", json_sprintf("node=%" PRIu64, number_of(value, "node")));
    if (number_of(value, "gpu"))
        extend(&text, ",", json_sprintf("gres/gpu=%" PRIu64, number_of(value, "gpu")));
    return text;
}

json_t *show_long_clock(const json_t *value)
{
    uint64_t seconds = number_of(value, ""), days = seconds / 86400;
    if (!value || seconds == FOREVER)
        return json_string(value ? "UNLIMITED" : "");
    json_t *text = days ? json_sprintf("%" PRIu64 "-", days) : json_string("");
    extend(&text, "", format_duration(seconds % 86400));
    return text;
}

json_t *show_clock(const json_t *value)
{
    uint64_t seconds = number_of(value, "");
    if (seconds >= 86400)
        return show_long_clock(value);
    unsigned hours = (unsigned)seconds / 3600, minutes = (unsigned)seconds / 60 % 60;
    return hours ? json_sprintf("%u:%02u:%02u", hours, minutes, (unsigned)seconds % 60)
                 : json_sprintf("%u:%02u", minutes, (unsigned)seconds % 60);
}

static json_t *date_or(const json_t *value, const char *otherwise)
{
    const char *format = getenv("SLURM_TIME_FORMAT");
    uint64_t ms = number_of(value, "");
    struct tm local;
    char text[128];
    if (!ms || ms == FOREVER || !localtime_r(&(time_t){ (time_t)(ms / 1000) }, &local) ||
        !strftime(text, sizeof(text), format && strchr(format, '%') ? format : "%FT%T", &local))
        return json_string(otherwise);
    return json_string(text);
}

json_t *show_date(const json_t *value)
{
    return date_or(value, "N/A");
}

json_t *show_date_or_unknown(const json_t *value)
{
    return date_or(value, "Unknown");
}

json_t *show_number(const json_t *number)
{
    return json_sprintf("%lld", json_integer_value(number));
}

json_t *show_constraint(const json_t *features)
{
    return show_taken(show_or_null, show_features(features));
}
