/* The handle, its options and its nodes. */
#include <inttypes.h>
#include <string.h>

#include "base/options.h"
#include "base/text.h"
#include "core/health/model.h"

enum {
    KNOWN_FLAGS = 2 * LATTICE_HEALTH_NO_BLAME - 1
};

#define OPTION(name, usual, least, most)                                  \
    {                                                                     \
#name, offsetof(lattice_health_options, name), usual, least, most \
    }
static const struct option {
    const char *name;
    size_t offset;
    uint64_t usual, least, most;
} known_options[] = {
    OPTION(drain_grace_ms, 5 * MINUTE_MS, 1, NEVER),
    OPTION(remedy_timeout_ms, 30 * MINUTE_MS, 1, NEVER),
    OPTION(boot_timeout_ms, 10 * MINUTE_MS, 1, NEVER),
    OPTION(verify_timeout_ms, 15 * MINUTE_MS, 1, NEVER),
    OPTION(relapse_ms, HOUR_MS, 1, NEVER),
    OPTION(most_repairs, 5, 1, MOST_REPAIRS),
    OPTION(repair_window_ms, 7 * DAY_MS, 1, NEVER),
    OPTION(warning_life_ms, DAY_MS, 1, NEVER),
    OPTION(breaker_percent, 50, 1, 100),
    OPTION(breaker_window_ms, 5 * MINUTE_MS, 1, NEVER),
    OPTION(blame_jobs, 4, 1, LONGEST_STREAK),
    OPTION(blame_users, 2, 1, LONGEST_STREAK),
    OPTION(blame_odds, 100000, 1, NEVER),
    OPTION(blame_nodes, 3, 2, MOST_JOB_NODES),
    OPTION(blame_window_ms, DAY_MS, 1, NEVER),
    OPTION(flags, 0, 0, KNOWN_FLAGS),
};

lattice_status lattice_health_set_options(lattice_health *health,
                                          const lattice_health_options *options,
                                          lattice_error *error)
{
    lattice_health_options copy;
    TRY(lattice__options_copy(&copy, sizeof(copy), options, error));
    for (size_t i = 0; i < ARRAY_LENGTH(known_options); i++) {
        const struct option *option = &known_options[i];
        uint64_t *value = (uint64_t *)((char *)&copy + option->offset);
        *value = *value ? *value : option->usual;
        if (*value < option->least || *value > option->most)
            return lattice__fail(error, LATTICE_ERR_INVALID, "0 selects the default.",
                                 "%s is %" PRIu64 ", and must be from %" PRIu64 " to %" PRIu64,
                                 option->name, *value, option->least, option->most);
    }
    health->options = copy;
    lattice__health_wake_all(health);
    return LATTICE_OK;
}

const lattice_health_options *lattice_health_get_options(const lattice_health *health)
{
    return &health->options;
}

lattice_status lattice_health_new(const lattice_health_options *options, lattice_health **out,
                                  lattice_error *error)
{
    OWNED(lattice_health_free) lattice_health *health = lattice__calloc(1, sizeof(*health));
    if (!health)
        return lattice__fail_nomem(error);
    TRY(lattice_health_set_options(health, options, error));
    TRY(lattice__analyzer_new(&health->analyzer, error));
    TRY(lattice_health_set_policies(health, NULL, error));
    *out = MOVE(health);
    return LATTICE_OK;
}

struct dossier *lattice__dossier_new(void)
{
    struct dossier *dossier = lattice__calloc(1, sizeof(*dossier));
    if (dossier)
        dossier->stage = LATTICE_HEALTH_IN_SERVICE;
    return dossier;
}

void lattice__dossier_free(struct dossier *dossier)
{
    for (uint32_t i = 0; dossier && i < dossier->fault_count; i++)
        lattice__report_release(dossier->faults[i].report);
    lattice_free(dossier);
}

static void free_node(struct node *node)
{
    lattice__dossier_free(node->dossier);
    lattice__arena_clear(&node->description.arena);
    lattice_free(node->name);
    lattice_free(node);
}
DEFINE_OWNED(struct node, free_node)

void lattice_health_free(lattice_health *health)
{
    if (!health)
        return;
    while (lattice_health_next_notice(health))
        continue;
    for (size_t i = 0; i < health->node_count; i++)
        free_node(health->nodes[i]);
    lattice_free(health->nodes);
    lattice_free(health->notices);
    lattice_free(health->timers.entries);
    lattice_free(health->queue.entries);
    lattice__map_clear(&health->by_name);
    lattice__map_clear(&health->by_key);
    lattice__recents_clear(&health->blame.users);
    lattice__recents_clear(&health->blame.jobs);
    lattice__findings_clear(&health->findings);
    lattice__analyzer_free(health->analyzer);
    lattice__rulebook_clear(&health->rulebook);
    lattice_free(health);
}

/* Saved parts hold these, so it must not change. */
uint64_t lattice__health_hash(const char *text, uint64_t seed)
{
    uint64_t hash = seed ^ 0xcbf29ce484222325;
    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * 0x100000001b3;
    hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 29;
}

lattice_status lattice__health_find(const lattice_health *health, const char *name,
                                    struct node **node, lattice_error *error)
{
    *node = lattice__map_get_name(&health->by_name, name ? name : "");
    if (!*node)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "Check its name.",
                             "there is no node \"%.80s\"", name ? name : "");
    return LATTICE_OK;
}

void lattice__health_wake(lattice_health *health, struct node *node)
{
    if (node->dossier)
        lattice__agenda_put(&health->timers, &node->timer, health->now_ms);
}

void lattice__health_wake_all(lattice_health *health)
{
    for (size_t i = 0; i < health->node_count; i++)
        lattice__health_wake(health, health->nodes[i]);
}

void lattice__health_unlist(lattice_health *health, struct node *node)
{
    health->repairing_count -= is_repairing(node);
    health->held_count -= lattice__breaker_counts(health, node);
    lattice__agenda_put(&health->timers, &node->timer, NEVER);
    lattice__agenda_put(&health->queue, &node->turn, NEVER);
    lattice__list_remove(&node->changed_link);
}

void lattice__health_enlist(lattice_health *health, struct node *node)
{
    health->repairing_count += is_repairing(node);
    health->held_count += lattice__breaker_counts(health, node);
    if (node->dossier && node->dossier->stage == LATTICE_HEALTH_QUEUED)
        lattice__agenda_put(&health->queue, &node->turn, node->dossier->since_ms);
    lattice__health_wake(health, node);
    node->is_told_held = is_held(node);
    node->told_order_id = lattice__order_shown_id(node);
    node->has_new_reason = node->has_new_eviction = false;
}

static bool is_plain(const char *text, size_t capacity)
{
    char clean[NAME_BYTES];
    lattice__text_format(clean, capacity, "%s", text ? text : "");
    return text && *text && strcmp(clean, text) == 0;
}

static lattice_status check_description(const lattice_health_node *node, lattice_error *error)
{
    if (!is_plain(node->name, NAME_BYTES))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give 1 to 256 bytes of plain text.",
                             "\"%.80s\" is no name for a node", node->name ? node->name : "");
    if ((node->label_count && !node->labels) || (node->remedy_count && !node->remedies) ||
        (node->feature_count && !node->features))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Set its count to 0.",
                             "a list of node %s is NULL", node->name);
    for (size_t i = 0; i < node->remedy_count; i++) {
        if (!is_plain(node->remedies[i], WORD_BYTES))
            return lattice__fail(error, LATTICE_ERR_INVALID, "Give 1 to 64 bytes of plain text.",
                                 "remedy %zu of node %s has a bad name", i + 1, node->name);
    }
    return LATTICE_OK;
}

static const char *copy_text(struct lattice__arena *arena, const char *text)
{
    return text && *text ? lattice__arena_strdup(arena, text) : "";
}

static const char **copy_texts(struct lattice__arena *arena, const char *const *texts, size_t count)
{
    const char **copies = lattice__arena_calloc(arena, count, sizeof(*copies));
    for (size_t i = 0; copies && i < count; i++)
        copies[i] = copy_text(arena, texts[i]);
    return copies;
}

static void copy_description(struct lattice__arena *arena, lattice_health_node *node)
{
    lattice_health_pair *labels = lattice__arena_calloc(arena, node->label_count, sizeof(*labels));
    for (size_t i = 0; labels && i < node->label_count; i++) {
        labels[i].key = copy_text(arena, node->labels[i].key);
        labels[i].value = copy_text(arena, node->labels[i].value);
    }
    node->labels = labels;
    node->remedies = copy_texts(arena, node->remedies, node->remedy_count);
    node->features = copy_texts(arena, node->features, node->feature_count);
    node->rack = copy_text(arena, node->rack);
    node->gpu_type = copy_text(arena, node->gpu_type);
}

static struct node *add_node(lattice_health *health, const char *name)
{
    size_t count = health->node_count + 1;
    OWNED(free_node) struct node *node = lattice__calloc(1, sizeof(*node));
    if (!node)
        return NULL;
    node->name = lattice__strdup(name);
    if (!node->name || !RESERVE(health->nodes, health->node_capacity, count) ||
        !RESERVE(health->timers.entries, health->timers.capacity, count) ||
        !RESERVE(health->queue.entries, health->queue.capacity, count) ||
        !lattice__map_reserve(&health->by_name, 1) || !lattice__map_reserve(&health->by_key, 1))
        return NULL;
    node->key = lattice__health_hash(name, 0);
    node->timer.name = node->turn.name = node->name;
    node->index = health->node_count++;
    health->nodes[node->index] = node;
    lattice__map_put_name(&health->by_name, node->name, node);
    lattice__map_put(&health->by_key, node->key, node);
    return MOVE(node);
}

lattice_status lattice_health_set_node(lattice_health *health,
                                       const lattice_health_node *description, lattice_error *error)
{
    struct description copy = { 0 };
    TRY(lattice__options_copy(&copy.is, sizeof(copy.is), description, error));
    TRY(check_description(&copy.is, error));
    copy_description(&copy.arena, &copy.is);
    struct node *node = lattice__map_get_name(&health->by_name, copy.is.name);
    if (!node && !copy.arena.failed)
        node = add_node(health, copy.is.name);
    if (!node || copy.arena.failed) {
        lattice__arena_clear(&copy.arena);
        return lattice__fail_nomem(error);
    }
    lattice__arena_clear(&node->description.arena);
    node->description = copy;
    node->description.is.name = node->name;
    lattice__health_wake(health, node);
    return LATTICE_OK;
}

lattice_status lattice_health_remove_node(lattice_health *health, const char *name, uint64_t now_ms,
                                          lattice_error *error)
{
    struct node *node;
    TRY(lattice__health_find(health, name, &node, error));
    TRY(lattice__health_prepare(health, node, error));
    advance_to(health, now_ms);
    while (node->dossier->fault_count)
        lattice__fault_close(health, node, 0, "the node was removed");
    lattice__health_return(health, node, "was removed");
    lattice__health_unlist(health, node);
    lattice__analyzer_forget(health->analyzer, node->name);
    lattice__map_remove_name(&health->by_name, node->name);
    lattice__map_remove(&health->by_key, node->key);
    struct node *last = health->nodes[--health->node_count];
    last->index = node->index;
    health->nodes[last->index] = last;
    free_node(node);
    return LATTICE_OK;
}

size_t lattice_health_get_node_count(const lattice_health *health)
{
    return health->node_count;
}

const char *lattice_health_get_node_name(const lattice_health *health, size_t index)
{
    return index < health->node_count ? health->nodes[index]->name : NULL;
}
