/* The broker as bytes. One description of each record serves for writing and for reading. */
#include <math.h>
#include <string.h>

#include "base/codec.h"
#include "base/error.h"
#include "base/memory.h"
#include "core/broker/model.h"

static const struct lattice__format format = { "lattice-broker", "checkpoint broker", 1 };

DEFINE_OWNED(lattice_broker, lattice_broker_free)

static void code_amount(struct codec *codec, double *amount)
{
    uint64_t bits;
    memcpy(&bits, amount, sizeof(bits));
    lattice__code_64(codec, &bits);
    memcpy(amount, &bits, sizeof(bits));
    codec->failed |= !isfinite(*amount) || *amount < 0;
}

/* When writing, `broker` and `node` are copies. */
static void code_fleet(struct codec *codec, lattice_broker *broker)
{
    lattice_broker_options *options = &broker->options;
    CODE_EACH(lattice__code_64, uint64_t, codec, &options->node_mtbf_ms,
              &options->shortest_interval_ms, &options->longest_interval_ms,
              &options->evaluation_interval_ms, &options->write_bandwidth,
              &options->concurrent_writes, &broker->stepped_ms, &broker->last_fault_ms);
    CODE_EACH(code_amount, double, codec, &options->storage_cost, &broker->lull_factor);
    for (size_t i = 0; i < LULL_COUNT; i++)
        CODE_EACH(code_amount, double, codec, &broker->lulls[i].faults, &broker->lulls[i].exposure);
    for (size_t i = 0; i < COHORT_COUNT; i++)
        CODE_EACH(code_amount, double, codec, &broker->records[i].faults,
                  &broker->records[i].exposure, &broker->rates[i]);
}

static void code_node(struct codec *codec, const char **name, struct watched_node *node)
{
    uint32_t condition = node->condition;
    lattice__code_text(codec, name);
    lattice__code_32(codec, &condition, LATTICE_BROKER_OUT);
    node->condition = condition;
    lattice__code_flag(codec, &node->has_failed);
    CODE_EACH(lattice__code_64, uint64_t, codec, &node->served_ms, &node->counted_ms);
    codec->failed |= !condition || !*name || !**name || node->served_ms > node->counted_ms;
}

lattice_status lattice_broker_save(const lattice_broker *broker, void **bytes, size_t *size,
                                   lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer out = { 0 };
    struct codec codec = lattice__codec_start_writing(&format, &out);
    lattice_broker fleet = *broker;
    code_fleet(&codec, &fleet);
    lattice__code_64(&codec, &(uint64_t){ broker->nodes_by_name.count });
    LIST_FOR_EACH (node, &broker->nodes, struct watched_node, link) {
        struct watched_node copy = *node;
        code_node(&codec, &(const char *){ node->name }, &copy);
    }
    return lattice__codec_finish_writing(&codec, bytes, size, error);
}

static lattice_status read_node(struct codec *codec, lattice_broker *broker, lattice_error *error)
{
    const char *name = NULL;
    struct watched_node read = { 0 };
    code_node(codec, &name, &read);
    TRY(lattice__codec_check(codec, error));
    TRY(lattice_broker_set_node(broker, name, read.condition, read.counted_ms, error));
    struct watched_node *node = lattice__map_get_name(&broker->nodes_by_name, name);
    node->has_failed = read.has_failed;
    node->served_ms = read.served_ms;
    return LATTICE_OK;
}

lattice_status lattice_broker_restore(const void *bytes, size_t size, lattice_broker **out,
                                      lattice_error *error)
{
    if (!out)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "out is NULL");
    OWNED(lattice__codec_clear) struct codec codec = { 0 };
    TRY(lattice__codec_start_reading(&codec, &format, bytes, size, error));
    OWNED(lattice_broker_free) lattice_broker *broker = NULL;
    TRY(lattice_broker_new(NULL, &broker, error));
    code_fleet(&codec, broker);
    const lattice_broker_options *options = &broker->options;
    codec.failed |=
        !options->node_mtbf_ms || !options->write_bandwidth || !options->concurrent_writes;
    uint64_t count = 0;
    lattice__code_64(&codec, &count);
    for (uint64_t i = 0; i < count; i++)
        TRY(read_node(&codec, broker, error));
    codec.failed |= codec.at != codec.end;
    TRY(lattice__codec_check(&codec, error));
    *out = MOVE(broker);
    return LATTICE_OK;
}
