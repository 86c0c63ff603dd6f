/* The search for the fewest groups under several rations, on clusters too large for the worlds of
 * properties.c, against trying every set of groups. */
#include <stdio.h>

#include "base/macros.h"
#include "fixture.h"

enum {
    GROUP_COUNT = 12,
    RATION_COUNT = 3,
    KIND_COUNT = RATION_COUNT + 1, /* The last kind of node is wanted by no reservation. */
};

static const char *const kinds[KIND_COUNT] = { "a", "b", "c", "other" };

struct site {
    unsigned free[GROUP_COUNT][KIND_COUNT];
    unsigned spare[KIND_COUNT];
};

static unsigned supply_of(const struct site *site, unsigned groups)
{
    unsigned supply = 0;
    for (unsigned kind = 0; kind < KIND_COUNT; kind++) {
        unsigned count = 0;
        for (unsigned group = 0; group < GROUP_COUNT; group++)
            count += groups >> group & 1 ? site->free[group][kind] : 0;
        supply += LESSER(count, site->spare[kind]);
    }
    return supply;
}

static int fewest_groups(const struct site *site, unsigned wanted)
{
    int fewest = GROUP_COUNT;
    for (unsigned groups = 0; groups < 1 << GROUP_COUNT; groups++) {
        if (__builtin_popcount(groups) < fewest && supply_of(site, groups) >= wanted)
            fewest = __builtin_popcount(groups);
    }
    return fewest;
}

/* Names a node by its group and kind, as in "Ca2". */
static unsigned add_free_nodes(struct site *site, unsigned kind, uint64_t *seed)
{
    unsigned total = 0;
    for (unsigned group = 0; group < GROUP_COUNT; group++) {
        char topology[] = { (char)('A' + group), '\0' }, prefix[16];
        snprintf(prefix, sizeof(prefix), "%s%s", topology, kinds[kind]);
        total += site->free[group][kind] = 1 + random_below(seed, 6);
        add_nodes(prefix, site->free[group][kind], .topology_group = topology,
                  .features = NAMES(kinds[kind]));
    }
    return total;
}

/* A job that needs all the free nodes of a kind but `spare`, once more than that many come free. */
static void reserve_kind(unsigned kind, unsigned free, unsigned spare)
{
    char names[16][16];
    const char *busy[17] = { NULL };
    for (unsigned i = 0; i <= spare; i++) {
        snprintf(names[i], sizeof(names[i]), "busy-%s%u", kinds[kind], i);
        set_node(.name = busy[i] = names[i], .features = NAMES(kinds[kind]));
    }
    run_on(busy, .id = 10 + kind, .min_nodes = spare + 1, .time_limit_ms = MINUTES(10));
    submit(.id = 20 + kind, .priority_class = 10, .min_nodes = free + 1,
           .features = NAMES(kinds[kind]));
}

START_TEST(backfilled_job_spans_the_fewest_groups_that_all_reservations_allow)
{
    uint64_t seed = (uint64_t)_i;
    struct site site;
    for (unsigned kind = 0; kind < KIND_COUNT; kind++) {
        site.spare[kind] = add_free_nodes(&site, kind, &seed);
        if (kind < RATION_COUNT) {
            unsigned spare = random_below(&seed, 12);
            reserve_kind(kind, site.spare[kind], spare);
            site.spare[kind] = spare;
        }
    }
    unsigned wanted = 1 + random_below(&seed, supply_of(&site, (1 << GROUP_COUNT) - 1));
    submit(.id = 30, .min_nodes = wanted);

    const lattice_placement *placed;
    size_t count;
    assert_ok(lattice_scheduler_step(scheduler, 0, &placed, &count, &last_error));
    ck_assert(count == 1 && placed->node_count == wanted);
    unsigned groups = 0, taken[RATION_COUNT] = { 0 };
    for (size_t i = 0; i < wanted; i++) {
        groups |= 1U << (placed->nodes[i][0] - 'A');
        for (unsigned kind = 0; kind < RATION_COUNT; kind++)
            taken[kind] += placed->nodes[i][1] == kinds[kind][0];
    }
    for (unsigned kind = 0; kind < RATION_COUNT; kind++)
        ck_assert_uint_le(taken[kind], site.spare[kind]);
    ck_assert_int_eq(__builtin_popcount(groups), fewest_groups(&site, wanted));
}
END_TEST

void add_tests(TCase *tests)
{
    use_easy_scheduler(tests);
    tcase_add_loop_test(tests, backfilled_job_spans_the_fewest_groups_that_all_reservations_allow,
                        0, 500);
}
