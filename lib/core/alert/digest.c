#include "core/alert/digest.h"

#include <stdlib.h>
#include <string.h>

#include <lattice/hostlist.h>

#include "base/memory.h"

enum {
    LONGEST_HOST_LIST = 200,
    LAST_LINE_BYTES = 64,
};

/* 0 once it is resolved. */
static uint32_t rank_of(const PB(Alert) *alert)
{
    return alert->end_ms ? 0 : alert->severity;
}

static const char *rank_name(uint32_t rank)
{
    return rank ? lattice__alert_severities[rank - LATTICE_HEALTH_INFO] : "resolved";
}

static int compare_alerts(const void *left, const void *right)
{
    const PB(Alert) *a = *(PB(Alert) *const *)left, *b = *(PB(Alert) *const *)right;
    int order = (int)rank_of(b) - (int)rank_of(a);
    order = order ? order : strcmp(a->kind, b->kind);
    order = order ? order : strcmp(a->text, b->text);
    return order ? order : strcmp(a->ending, b->ending);
}

/* So that n9 comes before n10. */
static int compare_names(const void *left, const void *right)
{
    return strverscmp(*(const char *const *)left, *(const char *const *)right);
}

static const char *list_nodes(struct lattice__arena *arena, PB(Alert) *const *alerts, size_t count)
{
    OWNED(lattice_free) const char **names = lattice__calloc(count, sizeof(*names));
    OWNED(lattice_free) char *list = NULL;
    size_t distinct = 0;
    if (names) {
        for (size_t i = 0; i < count; i++)
            names[i] = alerts[i]->node;
        qsort(names, count, sizeof(*names), compare_names);
        for (size_t i = 0; i < count; i++) {
            if (*names[i] && (!distinct || strcmp(names[i], names[distinct - 1]) != 0))
                names[distinct++] = names[i];
        }
    }
    if (!names || lattice_hostlist_compress(names, distinct, &list, NULL) != LATTICE_OK) {
        arena->failed = true;
        return "";
    }
    const char *text = strlen(list) <= LONGEST_HOST_LIST
                           ? lattice__arena_strdup(arena, list)
                           : lattice__arena_format(arena, "%.*s... (%zu nodes)", LONGEST_HOST_LIST,
                                                   list, distinct);
    return text ? text : "";
}

static struct lattice__digest_line line_of(struct lattice__arena *arena, PB(Alert) *const *alerts,
                                           size_t count)
{
    const PB(Alert) *first = alerts[0];
    const char *nodes = list_nodes(arena, alerts, count);
    return (struct lattice__digest_line){
        lattice__arena_format(arena, "%s (%s) %s%s%s%s%s", rank_name(rank_of(first)), first->kind,
                              nodes, *nodes ? ": " : "", first->text, *first->ending ? " -> " : "",
                              first->ending),
        count
    };
}

/* Such as "[alps] 2 critical, 1 resolved: fault, hold on n[1-2]". */
static const char *title_of(struct lattice__arena *arena, const char *cluster,
                            PB(Alert) *const *alerts, size_t count, const char *nodes)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer title = { 0 }, kinds = { 0 };
    lattice__buffer_format(&title, "[%s]", cluster);
    for (size_t i = 0, start = 0; i < count; i++) {
        if (!kinds.data || !strstr(kinds.data, alerts[i]->kind))
            lattice__buffer_format(&kinds, "%s%s", i ? ", " : "", alerts[i]->kind);
        if (i + 1 < count && rank_of(alerts[i + 1]) == rank_of(alerts[i]))
            continue;
        lattice__buffer_format(&title, "%s %zu %s", start ? "," : "", i + 1 - start,
                               rank_name(rank_of(alerts[i])));
        start = i + 1;
    }
    arena->failed |= title.failed || kinds.failed;
    return arena->failed ? NULL
                         : lattice__arena_format(arena, "%s: %s%s%s", title.data, kinds.data,
                                                 *nodes ? " on " : "", nodes);
}

struct lattice__digest lattice__digest_of(struct lattice__arena *arena, const char *cluster,
                                          const struct lattice__alert_batch *batch)
{
    struct lattice__digest digest = { .lines = lattice__arena_calloc(arena, batch->count,
                                                                     sizeof(*digest.lines)) };
    PB(Alert) **alerts = lattice__arena_memdup(arena, batch->alerts, batch->count * sizeof(void *));
    if (!digest.lines || !alerts)
        return digest;
    qsort(alerts, batch->count, sizeof(void *), compare_alerts);
    for (size_t i = 1, start = 0; i <= batch->count; i++) {
        if (i < batch->count && compare_alerts(&alerts[start], &alerts[i]) == 0)
            continue;
        digest.lines[digest.line_count++] = line_of(arena, alerts + start, i - start);
        start = i;
    }
    digest.nodes = list_nodes(arena, alerts, batch->count);
    digest.title = title_of(arena, cluster, alerts, batch->count, digest.nodes);
    if (batch->lost)
        digest.loss = lattice__arena_format(arena, LATTICE__LOSS_FORMAT, batch->lost);
    return digest;
}

void lattice__digest_write(const struct lattice__digest *digest, size_t most_bytes,
                           void (*append)(struct lattice__buffer *text, const char *line),
                           struct lattice__buffer *text)
{
    size_t left_out = 0;
    if (digest->loss)
        lattice__buffer_format(text, "%s\n", digest->loss);
    for (size_t i = 0; i < digest->line_count; i++) {
        size_t size = text->size;
        if (!left_out) {
            append(text, digest->lines[i].text);
            lattice__buffer_append_text(text, "\n");
        }
        if (text->failed)
            return;
        if (left_out || text->size + LAST_LINE_BYTES > most_bytes) {
            lattice__buffer_truncate(text, size);
            left_out += digest->lines[i].alert_count;
        }
    }
    if (left_out)
        lattice__buffer_format(text, "And %zu more; see `lattice health list`.\n", left_out);
}
