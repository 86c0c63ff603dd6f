#include "core/pmi/allgather.h"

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

static void tell(const struct lattice__allgather *allgather, uint32_t neighbour, enum kind kind,
                 uint32_t fence, uint32_t detail)
{
    uint8_t message[HEADER_BYTES];
    write_header(message, kind, fence, detail);
    allgather->ops->send(neighbour, message, sizeof(message), allgather->userdata);
}

static uint32_t count_children(const struct lattice__allgather *allgather)
{
    return lattice__tree_count_children(allgather->node, allgather->node_count);
}

static bool is_gathered(const struct lattice__allgather *allgather)
{
    return allgather->has_arrived &&
           allgather->arrived_children == (UINT32_C(1) << count_children(allgather)) - 1;
}

void lattice__allgather_clear(struct lattice__allgather *allgather)
{
    lattice__buffer_clear(&allgather->gathered);
}

static void check_for_deserter(const struct lattice__allgather *allgather)
{
    if (allgather->is_open && allgather->has_deserter &&
        allgather->deserted_fence <= allgather->finished_count)
        allgather->ops->on_deserted(allgather->deserter, allgather->userdata);
}

void lattice__allgather_open(struct lattice__allgather *allgather)
{
    if (allgather->is_open)
        return;
    allgather->is_open = true;
    if (allgather->node != 0) {
        tell(allgather, lattice__tree_parent(allgather->node), OPENED, allgather->finished_count,
             0);
        return;
    }
    allgather->ops->on_opened(allgather->userdata);
    check_for_deserter(allgather);
}

void lattice__allgather_desert(struct lattice__allgather *allgather, uint32_t rank, uint32_t fence)
{
    if (allgather->has_deserter && allgather->deserted_fence <= fence)
        return;
    allgather->has_deserter = true;
    allgather->deserter = rank;
    allgather->deserted_fence = fence;
    if (allgather->node == 0)
        check_for_deserter(allgather);
    else
        tell(allgather, lattice__tree_parent(allgather->node), DESERTED, fence, rank);
}

uint32_t lattice__allgather_search(struct lattice__allgather *allgather)
{
    if (!allgather->has_arrived) {
        allgather->ops->on_late(allgather->userdata);
        return 0;
    }
    for (uint32_t i = 0; i < count_children(allgather); i++) {
        if (!(allgather->arrived_children >> i & 1)) {
            uint32_t child = lattice__tree_first_child(allgather->node) + i;
            tell(allgather, child, SEARCH, allgather->finished_count, 0);
            return child;
        }
    }
    return 0;
}

static void finish(struct lattice__allgather *allgather, const char *result, size_t size)
{
    for (uint32_t i = 0; i < count_children(allgather); i++)
        allgather->ops->send(lattice__tree_first_child(allgather->node) + i, result, size,
                             allgather->userdata);
    enum lattice__allgather_dialect dialect = allgather->dialect;
    allgather->finished_count++;
    allgather->is_open = allgather->has_arrived = false;
    allgather->arrived_children = 0;
    allgather->ops->on_result(dialect, result + HEADER_BYTES, size - HEADER_BYTES,
                              allgather->userdata);
}

static lattice_status add_data(struct lattice__allgather *allgather, uint32_t dialect,
                               const void *data, size_t size, lattice_error *error)
{
    struct lattice__buffer *gathered = &allgather->gathered;
    if (gathered->size == 0) {
        lattice__buffer_extend(gathered, HEADER_BYTES);
        allgather->dialect = dialect;
    }
    if (allgather->dialect != dialect)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Build all programs with the same MPI.",
                             "some ranks wait in a fence of PMI, and others in one of PMIx");
    if (size > LATTICE__ALLGATHER_LIMIT_BYTES - gathered->size)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "",
                             "the data of a fence passes its limit of %d MiB",
                             LATTICE__ALLGATHER_LIMIT_BYTES >> 20);
    lattice__buffer_append(gathered, data, size);
    return gathered->failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

static void pass_on_if_gathered(struct lattice__allgather *allgather)
{
    if (!is_gathered(allgather))
        return;
    OWNED(lattice__buffer_clear) struct lattice__buffer message = allgather->gathered;
    allgather->gathered = (struct lattice__buffer){ 0 };
    bool is_root = allgather->node == 0;
    write_header(message.data, is_root ? RESULT : GATHERED, allgather->finished_count,
                 allgather->dialect);
    if (is_root)
        finish(allgather, message.data, message.size);
    else
        allgather->ops->send(lattice__tree_parent(allgather->node), message.data, message.size,
                             allgather->userdata);
}

lattice_status lattice__allgather_arrive(struct lattice__allgather *allgather,
                                         enum lattice__allgather_dialect dialect, const void *data,
                                         size_t size, lattice_error *error)
{
    if (allgather->has_arrived)
        return lattice__fail(error, LATTICE_ERR_STATE, "",
                             "the ranks began a fence before the last had ended");
    lattice__allgather_open(allgather);
    TRY(add_data(allgather, dialect, data, size, error));
    allgather->has_arrived = true;
    pass_on_if_gathered(allgather);
    return LATTICE_OK;
}

static lattice_status reject(uint32_t neighbour, lattice_error *error)
{
    return lattice__fail(error, LATTICE_ERR_CORRUPT, "",
                         "node %u of the step sent a message that does not fit the fence",
                         neighbour);
}

static lattice_status receive_from_child(struct lattice__allgather *allgather, uint32_t child,
                                         const uint8_t *message, size_t size, lattice_error *error)
{
    uint32_t fence = read_number(message + 1), detail = read_number(message + 5);
    uint32_t bit = UINT32_C(1) << (child - lattice__tree_first_child(allgather->node));
    if (message[0] == DESERTED) {
        lattice__allgather_desert(allgather, detail, fence);
        return LATTICE_OK;
    }
    if ((message[0] != OPENED && message[0] != GATHERED) || fence != allgather->finished_count ||
        allgather->arrived_children & bit)
        return reject(child, error);

    lattice__allgather_open(allgather);
    if (message[0] == GATHERED) {
        TRY(add_data(allgather, detail, message + HEADER_BYTES, size - HEADER_BYTES, error));
        allgather->arrived_children |= bit;
        pass_on_if_gathered(allgather);
    }
    return LATTICE_OK;
}

lattice_status lattice__allgather_receive(struct lattice__allgather *allgather, uint32_t neighbour,
                                          const void *bytes, size_t size, lattice_error *error)
{
    const uint8_t *message = bytes;
    if (size < HEADER_BYTES || neighbour >= allgather->node_count)
        return reject(neighbour, error);
    if (neighbour != 0 && lattice__tree_parent(neighbour) == allgather->node)
        return receive_from_child(allgather, neighbour, message, size, error);

    if (allgather->node == 0 || neighbour != lattice__tree_parent(allgather->node) ||
        read_number(message + 1) != allgather->finished_count)
        return reject(neighbour, error);
    if (message[0] == SEARCH)
        lattice__allgather_search(allgather);
    else if (message[0] == RESULT && is_gathered(allgather))
        finish(allgather, bytes, size);
    else
        return reject(neighbour, error);
    return LATTICE_OK;
}
