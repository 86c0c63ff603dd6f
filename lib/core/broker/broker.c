#include <math.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "core/broker/model.h"

DEFINE_OWNED(lattice_broker, lattice_broker_free)

lattice_status lattice_broker_configure(lattice_broker *broker,
                                        const lattice_broker_options *options, lattice_error *error)
{
    lattice_broker_options given;
    TRY(lattice__options_copy(&given, sizeof(given), options, error));
    if (!isfinite(given.storage_cost) || given.storage_cost < 0)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give GPU-seconds for each GiB, or 0.",
                             "the storage cost is %g", given.storage_cost);
    if (given.longest_interval_ms && given.longest_interval_ms < given.shortest_interval_ms)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Raise the one, or lower the other.",
                             "the longest interval is below the shortest");
    if (!given.node_mtbf_ms)
        given.node_mtbf_ms = (uint64_t)(150 * 24 * HOUR_MS);
    if (!given.shortest_interval_ms)
        given.shortest_interval_ms =
            given.longest_interval_ms ? LESSER(given.longest_interval_ms, 60000) : 60000;
    if (!given.evaluation_interval_ms)
        given.evaluation_interval_ms = 30000;
    if (!given.write_bandwidth)
        given.write_bandwidth = UINT64_C(1) << 30;
    if (!given.concurrent_writes)
        given.concurrent_writes = 4;
    given.size = sizeof(given);
    broker->options = given;
    lattice__broker_update_rates(broker);
    return LATTICE_OK;
}

lattice_status lattice_broker_new(const lattice_broker_options *options, lattice_broker **out,
                                  lattice_error *error)
{
    if (!out)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "out is NULL");
    OWNED(lattice_broker_free) lattice_broker *broker = lattice__calloc(1, sizeof(*broker));
    if (!broker)
        return lattice__fail_nomem(error);
    TRY(lattice_broker_configure(broker, options, error));
    *out = MOVE(broker);
    return LATTICE_OK;
}

void lattice_broker_free(lattice_broker *broker)
{
    if (!broker)
        return;
    LIST_FOR_EACH (node, &broker->nodes, struct watched_node, link)
        lattice_free(node);
    lattice__map_clear(&broker->nodes_by_name);
    lattice_free(broker);
}
