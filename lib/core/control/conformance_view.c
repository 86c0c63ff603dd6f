/* Nodes, groups and baselines as the API shows them. */
#include <stdlib.h>
#include <string.h>

#include <lattice/hostlist.h>

#include "base/memory.h"
#include "core/control/conforming.h"
#include "core/state/view.h"

#define CONFORMITY(VALUE) PB_ENUM(CONFORMITY, VALUE)

/* Among its nodes that have a fresh fingerprint. */
struct kind {
    const struct lattice__stored_fingerprint *candidate;
    size_t lead, votes, voters;
};

static const lattice_state *state_of(const struct lattice__census *census)
{
    return census->conforming->healing->state;
}

static char *kind_of(const struct lattice__node *node)
{
    PB(NodeAttributes) attributes = lattice__node_attributes(node);
    return attributes.gpu_count ? attributes.gpu_type : "cpu";
}

/* The item under `name`, or a new one of zeros. NULL when memory runs out. */
static void *find_or_add(struct lattice__arena *arena, struct lattice__map *map, const char *name,
                         size_t size)
{
    void *item = lattice__map_get_name(map, name);
    if (!item && (item = lattice__arena_calloc(arena, 1, size)))
        arena->failed |= !lattice__map_put_name(map, name, item);
    return arena->failed ? NULL : item;
}

/* Boyer and Moore's vote: the first pass finds the only one that can have a majority. */
void lattice__census_take(struct lattice__census *census)
{
    for (int pass = 0; pass < 2; pass++) {
        LIST_FOR_EACH (node, &state_of(census)->records->nodes, struct lattice__node, link) {
            struct kind *kind =
                find_or_add(census->arena, &census->kinds, kind_of(node), sizeof(*kind));
            if (!kind || !*lattice__node_fingerprint(node))
                continue;
            if (pass == 0 && kind->lead == 0)
                kind->candidate = node->conformance.fingerprint;
            bool agrees = kind->candidate == node->conformance.fingerprint;
            if (pass == 0) {
                kind->lead = agrees ? kind->lead + 1 : kind->lead - 1;
                kind->voters++;
            } else {
                kind->votes += agrees;
            }
        }
    }
}

void lattice__census_clear(struct lattice__census *census)
{
    lattice__map_clear(&census->kinds);
}

struct yardstick {
    const PB(StoredFingerprint) *fingerprint; /* NULL if there is none. Otherwise it is of */
    const struct lattice__baseline *baseline; /* this, */
    const struct kind *kind;                  /* or of most of these. */
};

static struct yardstick yardstick_of(const struct lattice__census *census,
                                     const struct lattice__node *node)
{
    const struct lattice__baseline *baseline = lattice__node_baseline(state_of(census), node);
    if (baseline)
        return (struct yardstick){ baseline->fingerprint->is, baseline };
    const struct kind *kind = lattice__map_get_name(&census->kinds, kind_of(node));
    if (kind && 2 * kind->votes > kind->voters)
        return (struct yardstick){ kind->candidate->is, .kind = kind };
    return (struct yardstick){ 0 };
}

static PB(Conformity) conformity_of(const struct lattice__census *census,
                                    const struct lattice__node *node, struct yardstick yardstick)
{
    const struct lattice__conformance *own = &node->conformance;
    if (own->drifted_since_ms)
        return census->now_ms < lattice__drift_due_ms(state_of(census), node) ? CONFORMITY(DRIFTED)
                                                                              : CONFORMITY(OVERDUE);
    if (!own->fingerprint || own->is_stale)
        return own->fingerprint ? CONFORMITY(STALE) : CONFORMITY(UNKNOWN);
    if (yardstick.baseline)
        return CONFORMITY(CONFORMING);
    return yardstick.kind && yardstick.fingerprint != own->fingerprint->is
               ? CONFORMITY(OUTLIER)
               : CONFORMITY(NO_BASELINE);
}

bool lattice__census_needs_look(const struct lattice__census *census,
                                const struct lattice__node *node)
{
    PB(Conformity) conformity = conformity_of(census, node, yardstick_of(census, node));
    return (conformity != CONFORMITY(CONFORMING) && conformity != CONFORMITY(NO_BASELINE)) ||
           lattice__node_hold_of(node, LATTICE__DRIFT_HOLD);
}

static char *name_yardstick(struct lattice__arena *arena, const struct lattice__node *node,
                            struct yardstick yardstick)
{
    if (yardstick.kind)
        return lattice__arena_format(arena, "%zu of the %zu %s nodes", yardstick.kind->votes,
                                     yardstick.kind->voters,
                                     *kind_of(node) ? kind_of(node) : "GPU");
    if (!yardstick.baseline)
        return "";
    const PB(StoredBaseline) *stored = yardstick.baseline->is;
    return *stored->nodes || *stored->kind
               ? lattice__arena_format(arena, "the baseline for %.200s%s", stored->nodes,
                                       stored->kind)
               : "the cluster's baseline";
}

/* `expected` may be NULL. */
static char *summarize(struct lattice__arena *arena, const PB(StoredFingerprint) *expected,
                       const struct lattice__node *node)
{
    const struct lattice__stored_fingerprint *own = node->conformance.fingerprint;
    if (!expected || !own || own->is == expected)
        return "";
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    lattice__differences_describe(expected, own->is, &text);
    arena->failed |= text.failed;
    return text.failed ? "" : lattice__arena_strdup(arena, text.data);
}

static char *advise(struct lattice__arena *arena, const struct lattice__node *node,
                    const PB(ConformanceReport) *report)
{
    const char *name = node->name;
    if (lattice__node_is_out_for_drift(node))
        return lattice__arena_format(
            arena, "%s, an admin returns it with `lattice node undrain %s --owner drift`.",
            report->drifted_time_ms ? "Once it is mended" : "Its drift has ended. After a look",
            name);
    if (report->drifted_time_ms)
        return lattice__arena_format(arena,
                                     "Mend it and run `lattice conformance refresh %s`, or change "
                                     "its baseline.",
                                     name);
    if (*report->failure)
        return "Mend what its agent's `fingerprint.components` runs or reads.";
    if (report->conformity == CONFORMITY(OUTLIER))
        return "Nothing is done about it, since it has no baseline.";
    if (report->stale || !*report->fingerprint)
        return "It is a group of one until its agent reports.";
    return "";
}

PB(ConformanceReport) lattice__conformance_report(const struct lattice__census *census,
                                                  const struct lattice__node *node)
{
    const struct lattice__specimen *specimen =
        lattice__specimen_find(census->conforming, node->name);
    struct yardstick yardstick = yardstick_of(census, node);
    PB(NodeConformance) stored = lattice__conformance_view(state_of(census), node);
    uint64_t due_ms = lattice__drift_due_ms(state_of(census), node);
    PB(ConformanceReport) report = PB_INIT(CONFORMANCE_REPORT);
    report.node = (char *)node->name;
    report.state = lattice__node_state(node);
    report.conformity = conformity_of(census, node, yardstick);
    report.kind = kind_of(node);
    report.group = lattice__node_attributes(node).conformance_group;
    report.fingerprint = stored.fingerprint;
    report.stale = stored.stale;
    report.changed_time_ms = stored.changed_ms;
    report.computed_time_ms = specimen->computed_ms;
    if (specimen->failure)
        report.failure = census->shows_failures && *specimen->failure
                             ? specimen->failure
                             : "its agent cannot take the fingerprint";
    report.refreshing =
        strcmp(specimen->hash, lattice__node_fingerprint(node)) != 0 ||
        (specimen->order.id &&
         lattice__liveness_is_connected(census->conforming->healing->liveness, node->name));
    report.expected = yardstick.fingerprint ? yardstick.fingerprint->hash : "";
    report.compared_to = name_yardstick(census->arena, node, yardstick);
    report.summary = summarize(census->arena, yardstick.fingerprint, node);
    report.drifted_time_ms = stored.drifted_since_ms;
    report.due_time_ms = due_ms == LATTICE__NO_DEADLINE ? 0 : due_ms;
    report.held = lattice__node_hold_of(node, LATTICE__DRIFT_HOLD) != NULL;
    report.advice = advise(census->arena, node, &report);
    return report;
}

/* The entries of every map of text have one layout, and differ in their descriptors. */
static void *map_components(struct lattice__arena *arena, const PB(StoredFingerprint) *fingerprint,
                            const ProtobufCMessageDescriptor *type, size_t *count)
{
    PB(Baseline__ComponentsEntry) **entries =
        lattice__arena_calloc(arena, fingerprint->n_components, sizeof(*entries));
    for (size_t i = 0; !arena->failed && i < fingerprint->n_components; i++) {
        if (!(entries[i] = lattice__message_new(arena, type)))
            break;
        entries[i]->key = fingerprint->components[i]->name;
        entries[i]->value = fingerprint->components[i]->value;
        ++*count;
    }
    return entries;
}

static void list_differences(struct lattice__arena *arena, const PB(StoredFingerprint) *expected,
                             const PB(StoredFingerprint) *actual, PB(ConformanceReport) *report)
{
    report->differences = lattice__arena_calloc(
        arena, expected->n_components + actual->n_components, sizeof(*report->differences));
    for (struct lattice__difference each = { 0 };
         !arena->failed && lattice__difference_next(expected, actual, &each);) {
        PB(ComponentDifference) view = PB_INIT(COMPONENT_DIFFERENCE);
        view.name = (char *)each.name;
        if ((view.expected = (char *)each.expected))
            view.has_expected_case = PB_HAS(COMPONENT_DIFFERENCE, EXPECTED);
        if ((view.actual = (char *)each.actual))
            view.has_actual_case = PB_HAS(COMPONENT_DIFFERENCE, ACTUAL);
        report->differences[report->n_differences++] =
            lattice__arena_memdup(arena, &view, sizeof(view));
    }
}

PB(ConformanceReport) lattice__conformance_details(const struct lattice__census *census,
                                                   const struct lattice__node *node,
                                                   const PB(StoredFingerprint) *other,
                                                   const char *other_name)
{
    PB(ConformanceReport) report = lattice__conformance_report(census, node);
    if (other) {
        report.expected = other->hash;
        report.compared_to = (char *)other_name;
        report.summary = summarize(census->arena, other, node);
    }
    const struct lattice__stored_fingerprint *own = node->conformance.fingerprint;
    const PB(StoredFingerprint) *expected = other ? other : yardstick_of(census, node).fingerprint;
    if (own)
        report.components =
            map_components(census->arena, own->is, PB_TYPE(conformance_report__components_entry),
                           &report.n_components);
    if (own && expected)
        list_differences(census->arena, expected, own->is, &report);
    return report;
}

struct member {
    const struct lattice__node *node;
    const char *group;
};

static int by_group(const void *first, const void *second)
{
    const struct member *a = first, *b = second;
    int order = strcmp(a->group, b->group);
    if (!order) /* So that n2 is before n10, and a host list is short. */
        order = (int)strlen(a->node->name) - (int)strlen(b->node->name);
    return order ? order : strcmp(a->node->name, b->node->name);
}

static int by_size(const void *first, const void *second)
{
    const PB(ConformanceGroup) *a = first, *b = second;
    if (!*a->name || !*b->name)
        return *a->name ? -1 : 1;
    return a->count != b->count ? (a->count > b->count ? -1 : 1) : strcmp(a->name, b->name);
}

static void add_kind(PB(ConformanceGroup) *group, char *kind)
{
    for (size_t i = 0; i < group->n_kinds; i++) {
        if (strcmp(group->kinds[i], kind) == 0)
            return;
    }
    group->kinds[group->n_kinds++] = kind;
}

static PB(ConformanceGroup) view_group(const struct lattice__census *census,
                                       const struct member *members, size_t count)
{
    struct lattice__arena *arena = census->arena;
    PB(ConformanceGroup) group = PB_INIT(CONFORMANCE_GROUP);
    group.name = (char *)members->group;
    group.count = (uint32_t)count;
    group.kinds = lattice__arena_calloc(arena, LESSER(count, census->kinds.count), sizeof(char *));
    const char **names = lattice__arena_calloc(arena, count, sizeof(*names));
    for (size_t i = 0; !arena->failed && i < count; i++) {
        const struct lattice__node *node = members[i].node;
        names[i] = node->name;
        group.drifted += node->conformance.drifted_since_ms != 0;
        add_kind(&group, kind_of(node));
        if (*group.name && !*group.summary)
            group.summary = summarize(arena, yardstick_of(census, node).fingerprint, node);
    }
    OWNED(lattice_free) char *hostlist = NULL;
    if (!arena->failed && lattice_hostlist_compress(names, count, &hostlist, NULL) == LATTICE_OK)
        group.nodes = lattice__arena_strdup(arena, hostlist);
    else
        arena->failed = true;
    return group;
}

PB(ConformanceGroup) *lattice__conformance_groups(const struct lattice__census *census,
                                                  size_t *count)
{
    const struct lattice__list *nodes = &state_of(census)->records->nodes;
    size_t room = lattice__count_items(nodes) + 1, node_count = 0;
    struct member *members = lattice__arena_calloc(census->arena, room, sizeof(*members));
    PB(ConformanceGroup) *groups = lattice__arena_calloc(census->arena, room, sizeof(*groups));
    *count = 0;
    if (census->arena->failed)
        return NULL;
    LIST_FOR_EACH (node, nodes, struct lattice__node, link)
        members[node_count++] =
            (struct member){ node, lattice__node_attributes(node).conformance_group };
    qsort(members, node_count, sizeof(*members), by_group);
    for (size_t first = 0, end = 0; first < node_count; first = end) {
        while (end < node_count && strcmp(members[end].group, members[first].group) == 0)
            end++;
        groups[(*count)++] = view_group(census, members + first, end - first);
    }
    qsort(groups, *count, sizeof(*groups), by_size);
    return groups;
}

PB(Baseline) **lattice__baseline_views(const lattice_state *state, struct lattice__arena *arena,
                                       size_t *count)
{
    const struct lattice__list *baselines = &state->records->conformance.baselines;
    PB(Baseline) **views =
        lattice__arena_calloc(arena, lattice__count_items(baselines), sizeof(*views));
    OWNED(lattice__map_clear) struct lattice__map by_address = { 0 };
    *count = 0;
    LIST_FOR_EACH (baseline, baselines, struct lattice__baseline, link) {
        PB(Baseline) *view = lattice__message_new(arena, PB_TYPE(baseline));
        arena->failed |= !view || !lattice__map_put(&by_address, (uintptr_t)baseline, view);
        if (arena->failed)
            return NULL;
        views[(*count)++] = view;
        view->nodes = baseline->is->nodes;
        view->kind = baseline->is->kind;
        view->fingerprint = baseline->is->hash;
        view->from_node = baseline->is->from_node;
        view->user = baseline->is->user;
        view->time_ms = baseline->is->time_ms;
        view->components = map_components(arena, baseline->fingerprint->is,
                                          PB_TYPE(baseline__components_entry), &view->n_components);
    }
    LIST_FOR_EACH (node, &state->records->nodes, struct lattice__node, link) {
        PB(Baseline) *view =
            lattice__map_get(&by_address, (uintptr_t)lattice__node_baseline(state, node));
        if (!view)
            continue;
        view->count++;
        view->drifted += node->conformance.drifted_since_ms != 0;
    }
    return views;
}
