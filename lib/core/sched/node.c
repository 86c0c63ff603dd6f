#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "core/sched/model.h"
#include "core/sched/request.h"

enum {
    KNOWN_FLAGS = 2 * LATTICE_SCHEDULER_NODE_UNIFIED_MEMORY - 1,
    MOST_WATTS = 1000 * 1000 * 1000, /* So that no sum overflows. */
};

const struct field lattice__sched_hardware_fields[] = {
    { FIELD_TEXT, offsetof(lattice_scheduler_node, gpu_type) },
    { FIELD_NAMES, offsetof(lattice_scheduler_node, features) },
    { FIELD_64, offsetof(lattice_scheduler_node, memory_bytes) },
    { FIELD_32, offsetof(lattice_scheduler_node, cpus) },
    { FIELD_32, offsetof(lattice_scheduler_node, gpu_count) },
    { FIELD_TEXT, offsetof(lattice_scheduler_node, home) },
    { FIELD_64, offsetof(lattice_scheduler_node, power_watts) },
    { FIELD_64, offsetof(lattice_scheduler_node, flags), .since = 2 },
    { FIELD_64, offsetof(lattice_scheduler_node, cxl_memory_bytes), .since = 2 },
    { FIELD_64, offsetof(lattice_scheduler_node, scratch_bytes), .since = 2 },
    { FIELD_END },
};

static void free_hardware(struct hardware *hardware)
{
    lattice__arena_clear(&hardware->arena);
    lattice_free(hardware->key);
    lattice_free(hardware);
}
DEFINE_OWNED(struct hardware, free_hardware)

/* Counts one more node with this hardware. NULL when memory runs out. */
static struct hardware *acquire_hardware(lattice_scheduler *scheduler,
                                         const lattice_scheduler_node *given)
{
    OWNED(free_hardware) struct hardware *fresh = lattice__calloc(1, sizeof(*fresh));
    if (!fresh)
        return NULL;
    fresh->description = (lattice_scheduler_node){
        .gpu_type = lattice__name_copy(&fresh->arena, given->gpu_type),
        .features = lattice__names_copy_sorted(&fresh->arena, given->features),
        .memory_bytes = given->memory_bytes,
        .cpus = given->cpus,
        .gpu_count = given->gpu_count,
        .home = lattice__name_copy(&fresh->arena, given->home),
        .power_watts = given->power_watts,
        .flags = given->flags,
        .cxl_memory_bytes = given->cxl_memory_bytes,
        .scratch_bytes = given->scratch_bytes,
    };
    if (fresh->arena.failed)
        return NULL;
    struct lattice__buffer key = { 0 };
    lattice__encode_fields(&key, lattice__sched_hardware_fields, &fresh->description);
    fresh->key = lattice__buffer_take(&key);
    if (!fresh->key)
        return NULL;

    struct hardware *hardware = lattice__map_get_name(&scheduler->hardware, fresh->key);
    if (!hardware) {
        if (!lattice__map_put_name(&scheduler->hardware, fresh->key, fresh))
            return NULL;
        hardware = MOVE(fresh);
        lattice__list_append(&scheduler->hardware_list, &hardware->link);
    }
    hardware->node_count++;
    return hardware;
}

static void release_hardware(lattice_scheduler *scheduler, struct hardware *hardware)
{
    if (--hardware->node_count > 0)
        return;
    lattice__map_remove_name(&scheduler->hardware, hardware->key);
    lattice__list_remove(&hardware->link);
    free_hardware(hardware);
}

static void free_node(struct node *node)
{
    lattice_free(node->topology_group);
    lattice_free(node->conformance_group);
    lattice_free(node);
}
DEFINE_OWNED(struct node, free_node)

static bool copy_name(char **copy, const char *name)
{
    return !name || !*name || (*copy = lattice__strdup(name));
}

static bool is_same_name(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static void swap_names(char **a, char **b)
{
    char *first = *a;
    *a = *b;
    *b = first;
}

static void discard_layout(lattice_scheduler *scheduler)
{
    scheduler->has_layout = false;
    note_change(scheduler);
}

static void add_node(lattice_scheduler *scheduler, struct node *node)
{
    node->serial = scheduler->next_serial++;
    node->availability = LATTICE_AVAILABLE;
    node->position = NO_POSITION;
    lattice__map_put_name(&scheduler->nodes, node->name, node);
    lattice__list_append(&scheduler->node_list, &node->link);
    discard_layout(scheduler);
}

static void update_node(lattice_scheduler *scheduler, struct node *node, struct node *update)
{
    if (node->hardware != update->hardware ||
        !is_same_name(node->topology_group, update->topology_group) ||
        !is_same_name(node->conformance_group, update->conformance_group))
        discard_layout(scheduler);
    release_hardware(scheduler, node->hardware);
    node->hardware = update->hardware;
    swap_names(&node->topology_group, &update->topology_group);
    swap_names(&node->conformance_group, &update->conformance_group);
}

lattice_status lattice_scheduler_set_node(lattice_scheduler *scheduler,
                                          const lattice_scheduler_node *node, lattice_error *error)
{
    lattice_scheduler_node given;
    TRY(lattice__options_copy(&given, sizeof(given), node, error));
    if (!given.name || !*given.name)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "a node needs a name");
    if (given.power_watts > MOST_WATTS)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give the power in watts.",
                             "node %s draws more than a gigawatt", given.name);
    if (given.flags > KNOWN_FLAGS)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "node %s has an unknown flag",
                             given.name);

    size_t name_size = strlen(given.name) + 1;
    OWNED(free_node) struct node *fresh = lattice__calloc(1, sizeof(*fresh) + name_size);
    if (!fresh || !copy_name(&fresh->topology_group, given.topology_group) ||
        !copy_name(&fresh->conformance_group, given.conformance_group) ||
        !lattice__map_reserve(&scheduler->nodes, 1))
        return lattice__fail_nomem(error);
    memcpy(fresh->name, given.name, name_size);
    fresh->hardware = acquire_hardware(scheduler, &given);
    if (!fresh->hardware)
        return lattice__fail_nomem(error);

    struct node *known = lattice__map_get_name(&scheduler->nodes, given.name);
    if (known)
        update_node(scheduler, known, fresh);
    else
        add_node(scheduler, MOVE(fresh));
    return LATTICE_OK;
}

lattice_status lattice__sched_find_node(const lattice_scheduler *scheduler, const char *name,
                                        struct node **node, lattice_error *error)
{
    *node = lattice__map_get_name(&scheduler->nodes, name);
    if (!*node)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "", "there is no node %s", name);
    return LATTICE_OK;
}

lattice_status lattice_scheduler_set_availability(lattice_scheduler *scheduler, const char *name,
                                                  lattice_availability availability,
                                                  lattice_error *error)
{
    if (availability < LATTICE_AVAILABLE || availability > LATTICE_UNAVAILABLE)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "there is no availability %d",
                             (int)availability);
    struct node *node;
    TRY(lattice__sched_find_node(scheduler, name, &node, error));
    if (node->availability == availability)
        return LATTICE_OK;
    node->availability = availability;
    if (node->position != NO_POSITION)
        lattice__layout_set_availability(&scheduler->layout, node->position, availability);
    note_change(scheduler);
    return LATTICE_OK;
}

void lattice__sched_set_trust(lattice_scheduler *scheduler, struct node *node, struct trust trust)
{
    if (is_same_trust(node->trust, trust))
        return;
    if (node->trust.held_gpus != trust.held_gpus)
        scheduler->has_sets = false;
    /* A tier decides where a job starts and never whether, so it calls for no pass. */
    if (node->trust.held_gpus != trust.held_gpus || node->trust.suspect_gpus != trust.suspect_gpus)
        note_change(scheduler);
    scheduler->revision++;
    node->trust = trust;
    if (node->position != NO_POSITION)
        lattice__layout_set_trust(&scheduler->layout, node->position, trust);
}

static uint32_t tier_of(double score)
{
    /* A new GPU has 0.9705 under the trust engine's default prior. */
    static const double least_scores[TRUST_TIERS - 1] = { 0.999, 0.99, 0.97 };
    uint32_t tier = score > 0;
    while (tier && tier < TRUST_TIERS && score < least_scores[tier - 1])
        tier++;
    return tier;
}

lattice_status lattice_scheduler_set_trust(lattice_scheduler *scheduler, const char *name,
                                           const lattice_scheduler_trust *trust,
                                           lattice_error *error)
{
    lattice_scheduler_trust given;
    TRY(lattice__options_copy(&given, sizeof(given), trust, error));
    if (!(given.score >= 0 && given.score <= 1))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Use a number from 0 to 1.",
                             "the trust score of node %s is %g", name, given.score);
    struct node *node;
    TRY(lattice__sched_find_node(scheduler, name, &node, error));
    lattice__sched_set_trust(
        scheduler, node,
        (struct trust){ tier_of(given.score), given.suspect_gpus, given.held_gpus });
    return LATTICE_OK;
}

void lattice__sched_delete_node(lattice_scheduler *scheduler, struct node *node)
{
    lattice__map_remove_name(&scheduler->nodes, node->name);
    lattice__list_remove(&node->link);
    release_hardware(scheduler, node->hardware);
    scheduler->located_count -= node->locality.is_known;
    free_node(node);
    discard_layout(scheduler);
}

static void take_from_holders(lattice_scheduler *scheduler, struct entry **timeline,
                              size_t position)
{
    for (struct job *job; (job = lattice__sched_find_holder(*timeline, position));)
        lattice__sched_take_node(scheduler, job, position);
}

lattice_status lattice_scheduler_remove_node(lattice_scheduler *scheduler, const char *name,
                                             lattice_error *error)
{
    struct layout *layout = &scheduler->layout;
    struct node *node;
    TRY(lattice__sched_find_node(scheduler, name, &node, error));
    if (node->position != NO_POSITION) {
        if (!lattice__bitset_has(layout->idle, node->position))
            take_from_holders(scheduler, &scheduler->running, node->position);
        take_from_holders(scheduler, &scheduler->owed, node->position);
        layout->nodes[node->position] = NULL;
    }
    lattice__sched_delete_node(scheduler, node);
    return LATTICE_OK;
}
