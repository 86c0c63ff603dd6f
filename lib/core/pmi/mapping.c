/* PMI_process_mapping tells ranks which of them share a node. It lists blocks of (first node,
 * number of nodes, ranks on each), which clients repeat until every rank has its node. */
#include <stdio.h>
#include <string.h>

#include "core/pmi/model.h"

static uint32_t count_ranks_on(const uint32_t *rank_nodes, uint32_t rank_count, uint32_t first,
                               uint32_t node)
{
    uint32_t end = first;
    while (end < rank_count && rank_nodes[end] == node)
        end++;
    return end - first;
}

static bool repeats_after(const uint32_t *rank_nodes, uint32_t rank_count, uint32_t period)
{
    return memcmp(rank_nodes, rank_nodes + period, (rank_count - period) * sizeof(uint32_t)) == 0;
}

void lattice__pmi_describe_mapping(const uint32_t *rank_nodes, uint32_t rank_count, char *text,
                                   size_t capacity)
{
    if (!rank_nodes) {
        snprintf(text, capacity, "(vector,(0,1,%u))", rank_count);
        return;
    }
    size_t size = (size_t)snprintf(text, capacity, "(vector");
    uint32_t rank = 0;
    do {
        uint32_t first = rank_nodes[rank], nodes = 0;
        uint32_t each = count_ranks_on(rank_nodes, rank_count, rank, first);
        for (; count_ranks_on(rank_nodes, rank_count, rank, first + nodes) == each; nodes++)
            rank += each;
        size += (size_t)snprintf(text + size, capacity - size, ",(%u,%u,%u)", first, nodes, each);
        if (size + 1 >= capacity) {
            text[0] = '\0';
            return;
        }
    } while (!repeats_after(rank_nodes, rank_count, rank));
    snprintf(text + size, capacity - size, ")");
}
