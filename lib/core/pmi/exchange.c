#include "core/pmi/exchange.h"

#include <string.h>

#include "base/error.h"
#include "core/step/tree.h"

/* A message is its kind, the number of a fence, a detail, and any data. Numbers are four bytes,
 * the least first. */
enum kind {
    OPENED = 1,   /* Up. */
    GATHERED = 2, /* Up. The detail is the dialect. */
    DESERTED = 3, /* Up. The detail is the rank. */
    RESULT = 4,   /* Down. The detail is the dialect. */
    SEARCH = 5,   /* Down. */
};

enum {
    HEADER_BYTES = 9
};

static void write_header(void *message, enum kind kind, uint32_t fence, uint32_t detail)
{
    uint8_t *bytes = message;
    bytes[0] = (uint8_t)kind;
    for (int i = 0; i < 4; i++) {
        bytes[1 + i] = (uint8_t)(fence >> 8 * i);
        bytes[5 + i] = (uint8_t)(detail >> 8 * i);
    }
}

static uint32_t read_number(const uint8_t *bytes)
{
    return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

static void tell(const struct lattice__exchange *exchange, uint32_t neighbour, enum kind kind,
                 uint32_t fence, uint32_t detail)
{
    uint8_t message[HEADER_BYTES];
    write_header(message, kind, fence, detail);
    exchange->ops->send(neighbour, message, sizeof(message), exchange->userdata);
}

static uint32_t count_children(const struct lattice__exchange *exchange)
{
    return lattice__tree_count_children(exchange->node, exchange->node_count);
}

static bool is_gathered(const struct lattice__exchange *exchange)
{
    return exchange->has_arrived &&
           exchange->arrived_children == (UINT32_C(1) << count_children(exchange)) - 1;
}

void lattice__exchange_clear(struct lattice__exchange *exchange)
{
    lattice__buffer_clear(&exchange->gathered);
}

static void check_for_deserter(const struct lattice__exchange *exchange)
{
    if (exchange->is_open && exchange->has_deserter &&
        exchange->deserted_fence <= exchange->finished_count)
        exchange->ops->on_deserted(exchange->deserter, exchange->userdata);
}

void lattice__exchange_open(struct lattice__exchange *exchange)
{
    if (exchange->is_open)
        return;
    exchange->is_open = true;
    if (exchange->node != 0) {
        tell(exchange, lattice__tree_parent(exchange->node), OPENED, exchange->finished_count, 0);
        return;
    }
    exchange->ops->on_opened(exchange->userdata);
    check_for_deserter(exchange);
}

void lattice__exchange_desert(struct lattice__exchange *exchange, uint32_t rank, uint32_t fence)
{
    if (exchange->has_deserter && exchange->deserted_fence <= fence)
        return;
    exchange->has_deserter = true;
    exchange->deserter = rank;
    exchange->deserted_fence = fence;
    if (exchange->node == 0)
        check_for_deserter(exchange);
    else
        tell(exchange, lattice__tree_parent(exchange->node), DESERTED, fence, rank);
}

uint32_t lattice__exchange_search(struct lattice__exchange *exchange)
{
    if (!exchange->has_arrived) {
        exchange->ops->on_late(exchange->userdata);
        return 0;
    }
    for (uint32_t i = 0; i < count_children(exchange); i++) {
        if (!(exchange->arrived_children >> i & 1)) {
            uint32_t child = lattice__tree_first_child(exchange->node) + i;
            tell(exchange, child, SEARCH, exchange->finished_count, 0);
            return child;
        }
    }
    return 0;
}

static void finish(struct lattice__exchange *exchange, const char *result, size_t size)
{
    for (uint32_t i = 0; i < count_children(exchange); i++)
        exchange->ops->send(lattice__tree_first_child(exchange->node) + i, result, size,
                            exchange->userdata);
    enum lattice__exchange_dialect dialect = exchange->dialect;
    exchange->finished_count++;
    exchange->is_open = exchange->has_arrived = false;
    exchange->arrived_children = 0;
    exchange->ops->on_result(dialect, result + HEADER_BYTES, size - HEADER_BYTES,
                             exchange->userdata);
}

static lattice_status add_data(struct lattice__exchange *exchange, uint32_t dialect,
                               const void *data, size_t size, lattice_error *error)
{
    struct lattice__buffer *gathered = &exchange->gathered;
    if (gathered->size == 0) {
        lattice__buffer_extend(gathered, HEADER_BYTES);
        exchange->dialect = dialect;
    }
    if (exchange->dialect != dialect)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Build all programs with the same MPI.",
                             "some ranks wait in a fence of PMI, and others in one of PMIx");
    if (size > LATTICE__EXCHANGE_LIMIT_BYTES - gathered->size)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "",
                             "the data of a fence passes its limit of %d MiB",
                             LATTICE__EXCHANGE_LIMIT_BYTES >> 20);
    lattice__buffer_append(gathered, data, size);
    return gathered->failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

static void pass_on_if_gathered(struct lattice__exchange *exchange)
{
    if (!is_gathered(exchange))
        return;
    OWNED(lattice__buffer_clear) struct lattice__buffer message = exchange->gathered;
    exchange->gathered = (struct lattice__buffer){ 0 };
    bool is_root = exchange->node == 0;
    write_header(message.data, is_root ? RESULT : GATHERED, exchange->finished_count,
                 exchange->dialect);
    if (is_root)
        finish(exchange, message.data, message.size);
    else
        exchange->ops->send(lattice__tree_parent(exchange->node), message.data, message.size,
                            exchange->userdata);
}

lattice_status lattice__exchange_arrive(struct lattice__exchange *exchange,
                                        enum lattice__exchange_dialect dialect, const void *data,
                                        size_t size, lattice_error *error)
{
    if (exchange->has_arrived)
        return lattice__fail(error, LATTICE_ERR_STATE, "",
                             "the ranks began a fence before the last had ended");
    lattice__exchange_open(exchange);
    TRY(add_data(exchange, dialect, data, size, error));
    exchange->has_arrived = true;
    pass_on_if_gathered(exchange);
    return LATTICE_OK;
}

static lattice_status reject(uint32_t neighbour, lattice_error *error)
{
    return lattice__fail(error, LATTICE_ERR_CORRUPT, "",
                         "node %u of the step sent a message that does not fit the fence",
                         neighbour);
}

static lattice_status receive_from_child(struct lattice__exchange *exchange, uint32_t child,
                                         const uint8_t *message, size_t size, lattice_error *error)
{
    uint32_t fence = read_number(message + 1), detail = read_number(message + 5);
    uint32_t bit = UINT32_C(1) << (child - lattice__tree_first_child(exchange->node));
    if (message[0] == DESERTED) {
        lattice__exchange_desert(exchange, detail, fence);
        return LATTICE_OK;
    }
    if ((message[0] != OPENED && message[0] != GATHERED) || fence != exchange->finished_count ||
        exchange->arrived_children & bit)
        return reject(child, error);

    lattice__exchange_open(exchange);
    if (message[0] == GATHERED) {
        TRY(add_data(exchange, detail, message + HEADER_BYTES, size - HEADER_BYTES, error));
        exchange->arrived_children |= bit;
        pass_on_if_gathered(exchange);
    }
    return LATTICE_OK;
}

lattice_status lattice__exchange_receive(struct lattice__exchange *exchange, uint32_t neighbour,
                                         const void *bytes, size_t size, lattice_error *error)
{
    const uint8_t *message = bytes;
    if (size < HEADER_BYTES || neighbour >= exchange->node_count)
        return reject(neighbour, error);
    if (neighbour != 0 && lattice__tree_parent(neighbour) == exchange->node)
        return receive_from_child(exchange, neighbour, message, size, error);

    if (exchange->node == 0 || neighbour != lattice__tree_parent(exchange->node) ||
        read_number(message + 1) != exchange->finished_count)
        return reject(neighbour, error);
    if (message[0] == SEARCH)
        lattice__exchange_search(exchange);
    else if (message[0] == RESULT && is_gathered(exchange))
        finish(exchange, bytes, size);
    else
        return reject(neighbour, error);
    return LATTICE_OK;
}
