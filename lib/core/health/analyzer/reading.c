#include "core/health/analyzer/reading.h"

#include <string.h>

#define GET(key) lattice__value_get(map, key)

static lattice_status read_by(struct lattice__arena *arena, const struct lattice__value *value,
                              const char **by, lattice_error *error)
{
    const struct lattice__value *items = NULL;
    size_t count = 0;
    TRY(lattice__value_to_texts(value, &items, &count, error));
    *by = value ? "" : NULL;
    for (size_t i = 0; *by && i < count; i++)
        *by = lattice__arena_format(arena, "%s%s%s", *by, i ? "," : "", items[i].text);
    return arena->failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

/* In a pattern, zero selects the default, which is not what a file that says 0 means. */
static lattice_status read_time(const struct lattice__value *value, uint64_t *ms,
                                lattice_error *error)
{
    TRY(lattice__value_to_duration(value, ms, error));
    *ms = value ? GREATER(*ms, 1) : 0;
    return LATTICE_OK;
}

static lattice_status read_pattern(struct lattice__arena *arena, const struct lattice__value *map,
                                   struct lattice__pattern *pattern, lattice_error *error)
{
    static const char *const keys[] = { "name",  "kind",   "match",   "by",     "count", "window",
                                        "burst", "action", "message", "effect", NULL };
    static const char *const kinds[] = { "repeat", "flap", "trend", "rack", NULL };
    static const char *const effects[] = { "hold", "warn", "off", NULL };
    size_t kind = 0, effect = 0;
    uint64_t count = 0;
    TRY(lattice__value_check_keys(map, keys, error));
    if (!GET("name"))
        return lattice__value_fail(map, error, "Add one, as in name: RepeatedDiskError.",
                                   "the pattern has no name");
    TRY(lattice__value_to_text(GET("name"), &pattern->name, error));
    TRY(lattice__value_to_text(GET("match"), &pattern->match, error));
    TRY(lattice__value_to_text(GET("action"), &pattern->action, error));
    TRY(lattice__value_to_text(GET("message"), &pattern->message, error));
    TRY(read_by(arena, GET("by"), &pattern->by, error));
    TRY(read_time(GET("window"), &pattern->window_ms, error));
    TRY(read_time(GET("burst"), &pattern->burst_ms, error));
    TRY(lattice__value_to_number(GET("count"), 1, UINT32_MAX, &count, error));
    TRY(lattice__value_to_choice(GET("kind"), kinds, &kind, error));
    TRY(lattice__value_to_choice(GET("effect"), effects, &effect, error));
    pattern->count = (uint32_t)count;
    pattern->kind = GET("kind") ? LATTICE__PATTERN_REPEAT + kind : 0;
    pattern->effect = GET("effect") ? LATTICE__PATTERN_HOLDS + effect : 0;
    return lattice__value_locate(map, lattice__pattern_check(pattern, error), error);
}

lattice_status lattice__patterns_read(struct lattice__arena *arena,
                                      const struct lattice__value *list,
                                      struct lattice__pattern **patterns, size_t *count,
                                      lattice_error *error)
{
    TRY(lattice__value_expect(list, LATTICE__VALUE_LIST, error));
    size_t given = list ? list->count : 0;
    struct lattice__pattern *read = lattice__arena_calloc(arena, given + 1, sizeof(*read));
    if (!read)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < given; i++) {
        TRY(read_pattern(arena, &list->items[i], &read[i], error));
        for (size_t j = 0; j < i; j++) {
            if (strcmp(read[j].name, read[i].name) == 0)
                return lattice__value_fail(&list->items[i], error, "Rename one.",
                                           "two patterns are named %s", read[i].name);
        }
    }
    *patterns = read;
    *count = given;
    return LATTICE_OK;
}
