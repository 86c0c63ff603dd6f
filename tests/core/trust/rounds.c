#include "fixture.h"

static lattice_gpu dissenter;

static lattice_vote vote_on(lattice_trust_round round)
{
    lattice_vote vote;
    round.size = sizeof(round);
    round.time_ms = now_ms;
    assert_ok(lattice_trust_add_round(trust, &round, &vote, &dissenter, &last_error));
    return vote;
}

static void outvote(lattice_gpu gpu, lattice_gpu first, lattice_gpu second)
{
    vote_on((lattice_trust_round){ .triple = { { first, gpu, second } },
                                   .digests = { "a", "b", "a" } });
    ck_assert_uint_eq(dissenter, gpu);
}

static lattice_triple choose(lattice_gpu target)
{
    lattice_triple triple;
    assert_ok(lattice_trust_choose_triple(trust, target, now_ms, &triple, &last_error));
    return triple;
}

START_TEST(majority_decides_only_if_all_answer)
{
    static const struct {
        const char *digests[3];
        lattice_vote vote;
        lattice_gpu dissenter;
    } cases[] = {
        { { "a", "a", "a" }, LATTICE_VOTE_AGREED, 0 },
        { { "b", "a", "a" }, LATTICE_VOTE_DISSENT, 1 },
        { { "a", "a", "b" }, LATTICE_VOTE_DISSENT, 3 },
        { { "a", "b", "c" }, LATTICE_VOTE_INCONCLUSIVE, 0 },
        { { "a", "a", NULL }, LATTICE_VOTE_INCONCLUSIVE, 0 },
        { { "", "", "a" }, LATTICE_VOTE_INCONCLUSIVE, 0 },
    };
    start(3);
    for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
        lattice_trust_round round = { .triple = { { 1, 2, 3 } } };
        memcpy(round.digests, cases[i].digests, sizeof(round.digests));
        ck_assert_int_eq(vote_on(round), cases[i].vote);
        ck_assert_uint_eq(dissenter, cases[i].dissenter);
    }
    assert_contains(account(1), "n1:1 (2 agreed, 1 disagreed), n1:2 (1 agreed, 2 disagreed)");
    ck_assert_double_eq_tol(belief(1)->score, 0.9396, 5e-5);
    assert_state(1, "Suspect");
    assert_state(2, "Healthy");
    ck_assert_uint_eq(count_orders(1), 7);
}
END_TEST

START_TEST(dissent_from_many_partners_weighs_more)
{
    start(8, .prior_alpha = 10000);
    for (lattice_gpu i = 0; i < 3; i++) {
        outvote(1, 2, 3);
        outvote(8, 2 + 2 * i, 3 + 2 * i);
    }
    ck_assert_double_eq(belief(1)->beta, 1 + 2 + 2 + 2);
    ck_assert_double_eq(belief(8)->beta, 1 + 2 + 4 + 6);
    assert_state(1, "Suspect");
    assert_state(8, "Quarantined");
    wait_for(HOURS(1));
    pass_orders(8);
    ck_assert_int_eq(belief(8)->awaited_state, LATTICE_TRUST_HEALTHY);
}
END_TEST

START_TEST(rigged_round_only_has_the_gpu_probed)
{
    start(3);
    for (int i = 0; i < 50; i++)
        vote_on((lattice_trust_round){
            .triple = { { 1, 2, 3 } }, .digests = { "b", "a", "a" }, .is_untrusted = 1 });
    assert_state(1, "Healthy");
    ck_assert_double_eq(belief(1)->beta, 1);
    ck_assert_uint_eq(take_events(LATTICE_TRUST_ON_ALERT), 1);
    ck_assert_uint_eq(order_of(1, LATTICE_PURPOSE_FOLLOW_UP, FMA).runs, 1);
}
END_TEST

START_TEST(graph_is_bounded_and_keeps_disagreements)
{
    start(60);
    outvote(1, 2, 3);
    for (lattice_gpu gpu = 4; gpu < 60; gpu++)
        vote_on((lattice_trust_round){ .triple = { { 1, gpu, gpu + 1 } },
                                       .digests = { "a", "a", "a" } });
    const lattice_trust_peer *peers;
    ck_assert_uint_eq(lattice_trust_get_peers(trust, 1, &peers), 8);
    ck_assert_uint_eq(peers[0].disagreed + peers[1].disagreed, 2);
    ck_assert_uint_eq(peers[7].gpu, 60);
}
END_TEST

START_TEST(each_strategy_reaches_every_idle_gpu_with_two_like_peers)
{
    for (uint32_t strategy = 0; strategy <= LATTICE_TRIPLE_RANDOM; strategy++) {
        start(13, .triple_strategy = strategy);
        for (lattice_gpu gpu = 7; gpu <= 11; gpu++)
            describe(trust, gpu, gpu < 10 ? "sm_80" : "sm_100");
        lattice_trust_set_use(trust, 12, LATTICE_GPU_BUSY);
        assert_ok(act(13, LATTICE_ACTION_QUARANTINE));
        unsigned seen = 0;
        for (int i = 0; i < (strategy == LATTICE_TRIPLE_RANDOM ? 50 : 3); i++) {
            lattice_triple triple = choose(0);
            unsigned set = 1U << triple.gpus[0] | 1U << triple.gpus[1] | 1U << triple.gpus[2];
            ck_assert_int_eq(__builtin_popcount(set), 3);
            ck_assert(set == 0x380 || set < 0x80);
            seen |= set;
        }
        ck_assert_uint_eq(seen, 0x3fe);
    }
}
END_TEST

START_TEST(suspect_is_in_every_round)
{
    start(9);
    strike(5, FMA, 1);
    for (int i = 0; i < 5; i++)
        ck_assert_uint_eq(choose(0).gpus[0], 5);
}
END_TEST

START_TEST(target_gets_the_best_trusted_peers_on_other_nodes_first)
{
    start(6);
    convict(1, FMA);
    strike(2, FMA, 1);
    run(4, .probe = FMA, .count = 10);
    run(5, .probe = FMA, .count = 100);
    lattice_trust_set_use(trust, 5, LATTICE_GPU_BUSY);
    ck_assert_mem_eq(choose(1).gpus, ((lattice_gpu[]){ 1, 6, 4 }), sizeof(lattice_triple));
    for (lattice_gpu gpu = 2; gpu <= 6; gpu++)
        lattice_trust_set_use(trust, gpu, gpu == 5 ? LATTICE_GPU_BUSY : LATTICE_GPU_UNREACHABLE);
    lattice_triple triple;
    assert_fails(lattice_trust_choose_triple(trust, 1, now_ms, &triple, &last_error),
                 LATTICE_ERR_STATE, "fewer than two");
    assert_fails(lattice_trust_choose_triple(trust, 0, now_ms, &triple, &last_error),
                 LATTICE_ERR_STATE, "no three");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, stop);
    tcase_add_test(tests, majority_decides_only_if_all_answer);
    tcase_add_test(tests, dissent_from_many_partners_weighs_more);
    tcase_add_test(tests, rigged_round_only_has_the_gpu_probed);
    tcase_add_test(tests, graph_is_bounded_and_keeps_disagreements);
    tcase_add_test(tests, each_strategy_reaches_every_idle_gpu_with_two_like_peers);
    tcase_add_test(tests, suspect_is_in_every_round);
    tcase_add_test(tests, target_gets_the_best_trusted_peers_on_other_nodes_first);
}
