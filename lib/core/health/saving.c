/* The saved forms of an engine and of its parts. */
#include <string.h>

#include "core/health/codec.h"

enum {
    FORMAT_VERSION = 1
};

static const struct lattice__format engine_format = { "LHE", "health", FORMAT_VERSION };
static const struct lattice__format node_format = { "LHN", "health", FORMAT_VERSION };
static const struct lattice__format fleet_format = { "LHF", "health", FORMAT_VERSION };

/* What was saved had been accepted, so a refusal of it means damage. */
static lattice_status check_accepted(struct codec *codec, lattice_status status,
                                     lattice_error *error)
{
    codec->arena.failed |= status == LATTICE_ERR_NOMEM;
    codec->failed |= status != LATTICE_OK;
    return lattice__codec_check(codec, error);
}

static void code_hold(struct codec *codec, struct node *node)
{
    lattice__code_32(codec, &node->owners, ALL_OWNERS);
    lattice__code_64(codec, &node->held_ms);
    lattice__code_64(codec, &node->round);
}

static void write_node(struct codec *codec, const lattice_health *health, struct node *node)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer past = { 0 };
    code_hold(codec, node);
    lattice__health_code_dossier(codec, &node->dossier);
    lattice__analyzer_save(health->analyzer, node->name, &past);
    lattice__code_64(codec, &(uint64_t){ past.size });
    if (past.size)
        lattice__buffer_append(codec->out, past.data, past.size);
    codec->out->failed |= past.failed;
}

static lattice_status read_node(struct codec *codec, lattice_health *health, struct node *node,
                                bool is_last, lattice_error *error)
{
    OWNED(lattice__dossier_free) struct dossier *dossier = NULL;
    struct node read = { 0 };
    uint64_t size = 0;
    code_hold(codec, &read);
    lattice__health_code_dossier(codec, &dossier);
    lattice__code_64(codec, &size);
    size_t left = (size_t)(codec->end - codec->at);
    codec->failed |= size > left || (is_last && size != left);
    TRY(lattice__codec_check(codec, error));
    TRY(check_accepted(
        codec, lattice__analyzer_load(health->analyzer, node->name, codec->at, size, NULL), error));
    codec->at += size;

    lattice__health_unlist(health, node);
    lattice__dossier_free(node->dossier);
    node->dossier = MOVE(dossier);
    node->owners = read.owners;
    node->held_ms = read.held_ms;
    node->round = read.round;
    lattice__health_enlist(health, node);
    return LATTICE_OK;
}

lattice_status lattice_health_save_part(const lattice_health *health, const char *name,
                                        void **bytes, size_t *size, lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer out = { 0 };
    struct codec codec = lattice__codec_start_writing(name ? &node_format : &fleet_format, &out);
    if (name) {
        struct node *node;
        TRY(lattice__health_find(health, name, &node, error));
        write_node(&codec, health, node);
    } else {
        struct breaker breaker = health->breaker;
        lattice__health_code_breaker(&codec, &breaker);
    }
    return lattice__codec_finish_writing(&codec, bytes, size, error);
}

lattice_status lattice_health_restore_part(lattice_health *health, const char *name,
                                           const void *bytes, size_t size, lattice_error *error)
{
    OWNED(lattice__codec_clear) struct codec codec = { 0 };
    TRY(lattice__codec_start_reading(&codec, name ? &node_format : &fleet_format, bytes, size,
                                     error));
    if (name) {
        struct node *node;
        TRY(lattice__health_find(health, name, &node, error));
        return read_node(&codec, health, node, true, error);
    }
    struct breaker breaker = { 0 };
    lattice__health_code_breaker(&codec, &breaker);
    codec.failed |= codec.at != codec.end;
    TRY(lattice__codec_check(&codec, error));
    health->breaker = breaker;
    health->held_count = 0;
    for (size_t i = 0; i < health->node_count; i++)
        health->held_count += lattice__breaker_counts(health, health->nodes[i]);
    return LATTICE_OK;
}

static void code_fleet(struct codec *codec, lattice_health *health)
{
    lattice__code_64(codec, &health->now_ms);
    codec->failed |= health->now_ms > NEVER / 2;
    lattice__code_64(codec, &health->analyzer_quiet_until_ms);
    for (size_t i = 0; i < health->rulebook.is.policy_count; i++)
        lattice__code_64(codec, &health->rulebook.conditions[i].quiet_until_ms);
    lattice__health_code_breaker(codec, &health->breaker);
    lattice__health_code_blame(codec, &health->blame);
}

lattice_status lattice_health_save(const lattice_health *health, void **bytes, size_t *size,
                                   lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer out = { 0 };
    struct codec codec = lattice__codec_start_writing(&engine_format, &out);
    lattice_health *unchanged = (lattice_health *)health;
    lattice__health_code_options(&codec, &unchanged->options);
    lattice__health_code_policies(&codec, &unchanged->rulebook.is);
    code_fleet(&codec, unchanged);
    lattice__code_64(&codec, &(uint64_t){ health->node_count });
    for (size_t i = 0; i < health->node_count; i++) {
        struct node *node = health->nodes[i];
        lattice__health_code_description(&codec, &node->description.is);
        lattice__health_code_observations(&codec, node);
        write_node(&codec, health, node);
    }
    return lattice__codec_finish_writing(&codec, bytes, size, error);
}

static lattice_status read_whole_node(struct codec *codec, lattice_health *health,
                                      lattice_error *error)
{
    lattice_health_node description = { .size = sizeof(description) };
    struct node *node;
    lattice__health_code_description(codec, &description);
    TRY(lattice__codec_check(codec, error));
    TRY(check_accepted(codec, lattice_health_set_node(health, &description, NULL), error));
    TRY(lattice__health_find(health, description.name, &node, error));
    lattice__health_code_observations(codec, node);
    return read_node(codec, health, node, false, error);
}

lattice_status lattice_health_restore(const void *bytes, size_t size, lattice_health **out,
                                      lattice_error *error)
{
    OWNED(lattice__codec_clear) struct codec codec = { 0 };
    OWNED(lattice_health_free) lattice_health *health = NULL;
    lattice_health_options options = { .size = sizeof(options) };
    lattice_health_policies policies = { .size = sizeof(policies) };
    TRY(lattice__codec_start_reading(&codec, &engine_format, bytes, size, error));
    lattice__health_code_options(&codec, &options);
    lattice__health_code_policies(&codec, &policies);
    TRY(lattice__codec_check(&codec, error));
    TRY(check_accepted(&codec, lattice_health_new(&options, &health, NULL), error));
    TRY(check_accepted(&codec, lattice_health_set_policies(health, &policies, NULL), error));
    code_fleet(&codec, health);
    uint64_t count = 0;
    lattice__code_64(&codec, &count);
    for (uint64_t i = 0; i < count; i++)
        TRY(read_whole_node(&codec, health, error));
    codec.failed |= codec.at != codec.end;
    TRY(lattice__codec_check(&codec, error));
    *out = MOVE(health);
    return LATTICE_OK;
}
