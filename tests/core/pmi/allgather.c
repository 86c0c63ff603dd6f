/* Whole trees of nodes, in memory. */
#include <stdlib.h>

#include "../../support/test.h"
#include "core/pmi/allgather.h"
#include "core/step/tree.h"

enum {
    MOST_NODES = 10000,
    MOST_MESSAGES = 8 * MOST_NODES,
    NONE = -1,
};

static struct node {
    struct lattice__allgather allgather;
    uint32_t number, received, results;
} nodes[MOST_NODES];
static uint32_t node_count;

/* Messages that are the same as the one before share its bytes. */
static struct message {
    uint32_t from, to;
    char *bytes;
    size_t size;
} messages[MOST_MESSAGES];
static size_t sent, delivered;

static uint32_t root_result[MOST_NODES];
static int64_t deserter, late_node, openings;

static void send_message(uint32_t neighbour, const void *bytes, size_t size, void *userdata)
{
    const struct node *from = userdata;
    if (sent == MOST_MESSAGES)
        ck_abort_msg("there are too many messages");
    char *copy = sent && messages[sent - 1].size == size ? messages[sent - 1].bytes : NULL;
    if (!copy || memcmp(copy, bytes, size) != 0) {
        copy = malloc(size);
        ck_assert_ptr_nonnull(copy);
        memcpy(copy, bytes, size);
    }
    messages[sent++] = (struct message){ from->number, neighbour, copy, size };
}

/* In fence F, node N gives the number N + F * MOST_NODES. */
static void keep_root_result(const void *data, size_t size, uint32_t fence)
{
    static bool is_seen[MOST_NODES];
    memset(is_seen, 0, sizeof(is_seen));
    ck_assert_uint_eq(size, node_count * sizeof(uint32_t));
    memcpy(root_result, data, size);
    for (uint32_t i = 0; i < node_count; i++) {
        uint32_t node = root_result[i] - fence * MOST_NODES;
        if (node >= node_count || is_seen[node])
            ck_abort_msg("%u does not belong in the result", root_result[i]);
        is_seen[node] = true;
    }
}

static void on_result(enum lattice__allgather_dialect dialect, const void *data, size_t size,
                      void *userdata)
{
    struct node *node = userdata;
    if (node->number == 0)
        keep_root_result(data, size, node->results);
    if (dialect != LATTICE__ALLGATHER_PMI || size != node_count * sizeof(uint32_t) ||
        memcmp(data, root_result, size) != 0)
        ck_abort_msg("node %u got another result than the root", node->number);
    node->results++;
}

static void on_opened(void *userdata)
{
    ck_assert_ptr_eq(userdata, nodes);
    openings++;
}

static void on_deserted(uint32_t rank, void *userdata)
{
    ck_assert_ptr_eq(userdata, nodes);
    deserter = rank;
}

static void on_late(void *userdata)
{
    late_node = ((struct node *)userdata)->number;
}

static void build_tree(uint32_t count)
{
    static const struct lattice__allgather_ops ops = { send_message, on_result, on_opened,
                                                       on_deserted, on_late };
    node_count = count;
    for (uint32_t i = 0; i < count; i++)
        nodes[i] = (struct node){ { &ops, &nodes[i], i, count }, i };
    sent = delivered = 0;
    deserter = late_node = NONE;
    openings = 0;
}

static void tear_down(void)
{
    for (uint32_t i = 0; i < node_count; i++)
        lattice__allgather_clear(&nodes[i].allgather);
    for (size_t i = 0; i < sent; i++) {
        if (i + 1 == sent || messages[i + 1].bytes != messages[i].bytes)
            free(messages[i].bytes);
    }
    sent = 0;
}

static lattice_status deliver(size_t most)
{
    for (; delivered < sent && most > 0; most--) {
        const struct message *message = &messages[delivered++];
        nodes[message->to].received++;
        TRY(lattice__allgather_receive(&nodes[message->to].allgather, message->from, message->bytes,
                                       message->size, &last_error));
    }
    return LATTICE_OK;
}

static void arrive(uint32_t node)
{
    uint32_t data = node + nodes[node].results * MOST_NODES;
    assert_ok(lattice__allgather_arrive(&nodes[node].allgather, LATTICE__ALLGATHER_PMI, &data,
                                        sizeof(data), &last_error));
}

static void all_arrive_but(int64_t absent)
{
    for (uint32_t node = 0; node < node_count; node++) {
        if (node != absent)
            arrive(node);
    }
    assert_ok(deliver(SIZE_MAX));
}

START_TEST(a_fence_of_10000_nodes_gives_all_data_to_each_in_at_most_64_messages)
{
    build_tree(MOST_NODES);
    all_arrive_but(NONE);
    for (uint32_t node = 0; node < node_count; node++)
        lattice__allgather_desert(&nodes[node].allgather, node, 1);
    assert_ok(deliver(SIZE_MAX));

    uint32_t most = 0, finished = 0;
    for (uint32_t node = 0; node < node_count; node++) {
        most = GREATER(most, nodes[node].received);
        finished += nodes[node].results;
    }
    ck_assert_uint_eq(finished, MOST_NODES);
    ck_assert_uint_le(most, 64);
    ck_assert_int_eq(deserter, NONE);
}
END_TEST

START_TEST(fences_follow_each_other_in_whatever_order_nodes_arrive)
{
    const uint32_t sizes[] = { 1, 2, 17, 18, 300 }, fences = 4;
    uint64_t seed = 1;
    build_tree(sizes[_i]);
    for (uint32_t arrivals = 0; arrivals < fences * node_count;) {
        uint32_t node = (uint32_t)random_below(&seed, node_count);
        if (!nodes[node].allgather.has_arrived && nodes[node].results < fences) {
            arrive(node);
            arrivals++;
        }
        assert_ok(deliver(random_below(&seed, 3)));
    }
    assert_ok(deliver(SIZE_MAX));
    for (uint32_t node = 0; node < node_count; node++)
        ck_assert_uint_eq(nodes[node].results, fences);
    ck_assert_int_eq(openings, fences);
}
END_TEST

START_TEST(a_search_ends_at_the_node_that_is_late)
{
    const uint32_t absent[] = { 0, 1, 17, 299 };
    build_tree(300);
    all_arrive_but(absent[_i]);
    uint32_t child = lattice__allgather_search(&nodes[0].allgather);
    assert_ok(deliver(SIZE_MAX));
    ck_assert_int_eq(late_node, absent[_i]);
    ck_assert_uint_eq(child, absent[_i] ? lattice__tree_next_hop(0, absent[_i]) : 0);
    ck_assert_uint_eq(nodes[0].results, 0);
}
END_TEST

START_TEST(a_rank_that_has_exited_matters_once_a_fence_needs_it)
{
    build_tree(300);
    lattice__allgather_desert(&nodes[299].allgather, 1234, 1);
    all_arrive_but(NONE);
    ck_assert_int_eq(deserter, NONE);
    lattice__allgather_open(&nodes[100].allgather);
    assert_ok(deliver(SIZE_MAX));
    ck_assert_int_eq(deserter, 1234);
}
END_TEST

START_TEST(an_exit_during_a_fence_is_reported_at_once)
{
    build_tree(300);
    all_arrive_but(299);
    lattice__allgather_desert(&nodes[299].allgather, 1234, 0);
    assert_ok(deliver(SIZE_MAX));
    ck_assert_int_eq(deserter, 1234);
}
END_TEST

START_TEST(what_does_not_fit_the_fence_is_refused)
{
    build_tree(20);
    struct lattice__allgather *root = &nodes[0].allgather;
    arrive(2);
    assert_ok(deliver(SIZE_MAX));
    const struct message *data = &messages[sent - 1];
    assert_fails(lattice__allgather_receive(root, 2, data->bytes, data->size, &last_error),
                 LATTICE_ERR_CORRUPT, "node 2");
    assert_fails(lattice__allgather_receive(root, 17, data->bytes, data->size, &last_error),
                 LATTICE_ERR_CORRUPT, "node 17");
    assert_fails(lattice__allgather_receive(root, 3, data->bytes, 8, &last_error),
                 LATTICE_ERR_CORRUPT, "node 3");
    assert_fails(lattice__allgather_arrive(root, LATTICE__ALLGATHER_PMIX, "", 0, &last_error),
                 LATTICE_ERR_INVALID, "others in one of PMIx");
    assert_fails(lattice__allgather_arrive(root, LATTICE__ALLGATHER_PMI, "",
                                           LATTICE__ALLGATHER_LIMIT_BYTES, &last_error),
                 LATTICE_ERR_LIMIT, "128 MiB");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, tear_down);
    tcase_add_test(tests, a_fence_of_10000_nodes_gives_all_data_to_each_in_at_most_64_messages);
    tcase_add_loop_test(tests, fences_follow_each_other_in_whatever_order_nodes_arrive, 0, 5);
    tcase_add_loop_test(tests, a_search_ends_at_the_node_that_is_late, 0, 4);
    tcase_add_test(tests, a_rank_that_has_exited_matters_once_a_fence_needs_it);
    tcase_add_test(tests, an_exit_during_a_fence_is_reported_at_once);
    tcase_add_test(tests, what_does_not_fit_the_fence_is_refused);
}
