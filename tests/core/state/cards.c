/* Cards, what is believed of them, and rounds. */
#include "fixture.h"

#include "core/state/model.h"

#define GPUS(count) "'resources': {'constraints': {'gpu_count': " #count "}}"
#define BALLOT(uuid) \
    "{'owner': {'user': 'u'}, 'replay_gpu': '" uuid "', 'spec': {'id': '" uuid "'}}"

static lattice_state *state;

static void set_up(void)
{
    state = state_with_nodes(0);
    register_cards(state, "n1", "a", "b");
    register_cards(state, "n2", "c", "d");
}

static void tear_down(void)
{
    assert_consistent(state);
    lattice_state_free(state);
}

static struct lattice__card *card(const char *name)
{
    struct lattice__card *found;
    assert_ok(lattice__state_find_card(state, name, &found, &last_error));
    return found;
}

static struct lattice__allocation *running_on(const char *node, const char *spec)
{
    uint64_t id = submit_with(state, "%s", spec);
    start_attempt(state, id, node, 10);
    return lattice__state_allocation(state, id);
}

START_TEST(a_belief_follows_its_card_and_a_replacement_starts_fresh)
{
    believe(state, "a", "Quarantined", 5, 20);
    register_cards(state, "n1", "e", "b");
    restart_state(state);
    ck_assert(!lattice__card_is_held(card("n1:0")));
    ck_assert(!card("a")->is_present);
    register_cards(state, "n2", "c", "a");
    ck_assert_ptr_eq(card("n2:1"), card("a"));
    ck_assert(lattice__card_is_held(card("n2:1")));
}
END_TEST

START_TEST(what_names_no_card_is_refused)
{
    struct lattice__card *found;
    assert_ok(APPLY(state, "{'register_node': {'name': 'n3', 'attributes': {'gpu_count': 1}}}"));
    assert_fails(lattice__state_find_card(state, "n3:0", &found, &last_error),
                 LATTICE_ERR_NOT_FOUND, "only declared");
    assert_fails(lattice__state_find_card(state, "n1:2", &found, &last_error),
                 LATTICE_ERR_NOT_FOUND, "no GPU");
    assert_fails(
        APPLY(state, "{'register_node': {'name': 'n3', 'attributes': {'gpu_uuids': ['x', 'x']}}}"),
        LATTICE_ERR_INVALID, "twice");
    assert_fails(
        APPLY(state, "{'register_node': {'name': 'n3', 'attributes': {'gpu_uuids': 'x y'}}}"),
        LATTICE_ERR_INVALID, "cannot name");
    assert_fails(
        APPLY(state,
              "{'update_trust': {'gpus': [{'uuid': 'a', 'state': 'Condemned'}, {'uuid': 'x'}]}}"),
        LATTICE_ERR_NOT_FOUND, "no GPU");
    ck_assert(!lattice__card_is_held(card("a")));
    ck_assert_uint_eq(state->records->cards_by_uuid.count, 4);
}
END_TEST

START_TEST(a_quarantine_moves_the_job_and_keeps_the_card_from_the_next)
{
    struct lattice__allocation *job = running_on("n1", GPUS(2)), *other = running_on("n2", "");
    believe(state, "a", "Suspect", 5, 15);
    ck_assert_int_eq(job->cause, PB_ENUM(CAUSE, UNSPECIFIED));
    believe(state, "a", "Quarantined", 5, 20);
    ck_assert_int_eq(job->cause, PB_ENUM(CAUSE, GPU_QUARANTINED));
    ck_assert_int_eq(other->cause, PB_ENUM(CAUSE, UNSPECIFIED));

    finish_with(state, job->id, 143, 30, "");
    ck_assert_int_eq(job->state, PB_ENUM(ALLOCATION_STATE, PENDING));
    assert_fails(APPLY(state, "{'start': {'id': 1, 'attempt': 2, 'nodes': 'n1'}}"),
                 LATTICE_ERR_STATE, "held");
    struct lattice__allocation *next = running_on("n1", GPUS(1));
    ck_assert_uint_eq(next->gpu_uuid_count, 1);
    ck_assert_str_eq(next->gpu_uuids[0], "b");
}
END_TEST

START_TEST(a_job_is_moved_although_its_card_has_a_new_index)
{
    assert_ok(APPLY(state, "{'update_vcluster': {'name': 'default', 'shared': true}}"));
    struct lattice__allocation *job = running_on("n1", GPUS(1));
    register_cards(state, "n1", "b", "a");
    believe(state, "a", "Quarantined", 5, 20);
    ck_assert_int_eq(job->cause, PB_ENUM(CAUSE, GPU_QUARANTINED));
}
END_TEST

START_TEST(a_job_is_moved_although_another_node_has_claimed_its_card)
{
    struct lattice__allocation *job = running_on("n1", "");
    register_cards(state, "n2", "c", "a");
    believe(state, "a", "Quarantined", 5, 20);
    ck_assert_int_eq(job->cause, PB_ENUM(CAUSE, GPU_QUARANTINED));
}
END_TEST

START_TEST(a_window_only_widens_until_the_card_is_put_back)
{
    believe(state, "a", "Suspect", 50, 60);
    ck_assert_ptr_null(card("a")->window);
    believe(state, "a", "Quarantined", 50, 100);
    assert_ok(APPLY(state, "{'recall': {'uuid': 'a', 'completes': 1}}"));
    believe(state, "a", "DeepTest", 70, 110);
    ck_assert(!lattice__card_awaits_marks(card("a")));
    believe(state, "a", "DeepTest", 40, 120);
    assert_ok(APPLY(state, "{'recall': {'uuid': 'a', 'completes': 1}}"));
    believe(state, "a", "Healthy", 0, 200);
    restart_state(state);
    ck_assert(lattice__card_awaits_marks(card("a")));
    ck_assert_uint_eq(card("a")->window->since_ms, 40);
    ck_assert_uint_eq(card("a")->window->held_ms, 100);
    ck_assert_uint_eq(card("a")->window->until_ms, 200);
}
END_TEST

START_TEST(a_hold_without_an_onset_opens_no_window_until_it_has_one)
{
    believe(state, "a", "Quarantined", 0, 100);
    restart_state(state);
    ck_assert(lattice__card_is_held(card("a")) && !card("a")->window);
    believe(state, "a", "DeepTest", 50, 150);
    believe(state, "a", "DeepTest", 0, 160);
    ck_assert(lattice__card_has_open_window(card("a")));
    assert_ok(APPLY(state, "{'recall': {'uuid': 'a', 'completes': 1}}"));
    believe(state, "a", "Healthy", 0, 200);
    believe(state, "a", "Quarantined", 0, 300);
    believe(state, "a", "Healthy", 0, 400);
    ck_assert(!lattice__card_awaits_marks(card("a")));
    ck_assert_uint_eq(card("a")->window->since_ms, 50);
    ck_assert_uint_eq(card("a")->window->until_ms, 200);
}
END_TEST

START_TEST(a_round_runs_on_a_held_card_and_keeps_the_digests_of_jobs_that_succeed)
{
    assert_ok(APPLY(state, "{'set_limits': {'finished_allocations': 1}}"));
    assert_ok(APPLY(state, "{'submit_dag': {'allocations': [" BALLOT("a") ", " BALLOT(
                               "c") ", " BALLOT("d") "]}}"));
    start_attempt(state, 2, "n1", 10);
    believe(state, "a", "Quarantined", 5, 20);
    const struct lattice__allocation *job = lattice__state_allocation(state, 2);
    ck_assert(!job->cause && job->gpu_uuid_count == 1);
    finish_with(state, 2, 0, 30, "");
    for (uint64_t id = 3; id <= 4; id++) {
        start_attempt(state, id, "n2", 30);
        finish_with(state, id, id == 4, 40, "");
    }
    assert_ok(APPLY(state, "{'update_trust': {'round': 1, 'vote': 'inconclusive'}}"));
    restart_state(state);
    const struct lattice__dag *dag = lattice__map_get(&state->records->dags_by_id, 1);
    ck_assert_str_eq(dag->round->digests[0], "d2");
    ck_assert_str_eq(dag->round->digests[1], "d3");
    ck_assert_str_eq(dag->round->digests[2], "");
    ck_assert_int_eq(dag->round->vote, PB_ENUM(VOTE, INCONCLUSIVE));
}
END_TEST

START_TEST(a_round_needs_three_different_cards)
{
    assert_fails(
        APPLY(state, "{'submit_dag': {'allocations': [" BALLOT("a") ", " BALLOT("c") "]}}"),
        LATTICE_ERR_INVALID, "three");
    assert_fails(APPLY(state, "{'submit_dag': {'allocations': [" BALLOT("a") ", " BALLOT(
                                  "c") ", " BALLOT("a") "]}}"),
                 LATTICE_ERR_INVALID, "twice");
    assert_fails(APPLY(state, "{'submit_dag': {'allocations': [" BALLOT("") ", " BALLOT(
                                  "c") ", " BALLOT("a") "]}}"),
                 LATTICE_ERR_INVALID, "cannot name");
}
END_TEST

START_TEST(coverage_is_recorded_once)
{
    finish_with(state, running_on("n1", "")->id, 0, 20, "{'uuid': 'a'}");
    ck_assert_uint_eq(lattice_state_get_ledger_size(state), 2);
    assert_fails(
        APPLY(state,
              "{'finish': {'id': 1, 'attempt': 1, 'node': 'n1', 'outcome': {}, 'coverage': {}}}"),
        LATTICE_ERR_STATE, "is not on");
    ck_assert_uint_eq(lattice_state_get_ledger_size(state), 2);
}
END_TEST

START_TEST(an_attempt_that_a_quarantine_forestalls_is_requeued_for_free)
{
    struct lattice__allocation *job = running_on("n1", _i ? "'lifecycle': {'max_requeues': 1}"
                                                          : "'lifecycle': {'requeue': 'never'}");
    believe(state, "a", "Quarantined", 5, 20);
    assert_ok(APPLY(state, "{'recall': {'uuid': 'a', 'completes': 1}}"));
    assert_ok(APPLY(state, "{'finish': {'id': 1, 'attempt': 1, 'node': 'n1', 'outcome': {'kind': "
                           "'stopped', 'never_started': true}}}"));
    ck_assert_int_eq(job->state, PB_ENUM(ALLOCATION_STATE, PENDING));
    ck_assert(!lattice__card_awaits_marks(card("a")));
    restart_state(state);

    start_attempt(state, 1, "n2", 30);
    believe(state, "c", "Quarantined", 5, 40);
    assert_ok(APPLY(state, "{'recall': {'uuid': 'c', 'completes': 1}}"));
    finish_with(state, 1, 143, 50, "");
    ck_assert_int_eq(lattice__state_allocation(state, 1)->state,
                     _i ? PB_ENUM(ALLOCATION_STATE, PENDING) : PB_ENUM(ALLOCATION_STATE, FAILED));
    ck_assert(lattice__card_awaits_marks(card("c")));
}
END_TEST

START_TEST(earlier_windows_are_kept_and_the_oldest_merge_at_the_bound)
{
    for (int i = 1; i <= LATTICE__MOST_WINDOWS + 2; i++) {
        believe(state, "a", "Quarantined", 100 * i, 100 * i + 10);
        believe(state, "a", "Healthy", 0, 100 * i + 20);
    }
    restart_state(state);
    const struct lattice__windows *earlier = &card("a")->earlier;
    static const uint64_t first_ms[] = { 100, 220, 300, 320 };
    ck_assert_uint_eq(earlier->count, LATTICE__MOST_WINDOWS);
    ck_assert_mem_eq(earlier->ends_ms, first_ms, sizeof(first_ms));
    ck_assert_uint_eq(earlier->ends_ms[2 * earlier->count - 1], card("a")->window->until_ms - 100);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_belief_follows_its_card_and_a_replacement_starts_fresh);
    tcase_add_test(tests, what_names_no_card_is_refused);
    tcase_add_test(tests, a_quarantine_moves_the_job_and_keeps_the_card_from_the_next);
    tcase_add_test(tests, a_job_is_moved_although_its_card_has_a_new_index);
    tcase_add_test(tests, a_job_is_moved_although_another_node_has_claimed_its_card);
    tcase_add_test(tests, a_window_only_widens_until_the_card_is_put_back);
    tcase_add_test(tests, a_hold_without_an_onset_opens_no_window_until_it_has_one);
    tcase_add_test(tests, a_round_runs_on_a_held_card_and_keeps_the_digests_of_jobs_that_succeed);
    tcase_add_test(tests, a_round_needs_three_different_cards);
    tcase_add_test(tests, coverage_is_recorded_once);
    tcase_add_loop_test(tests, an_attempt_that_a_quarantine_forestalls_is_requeued_for_free, 0, 2);
    tcase_add_test(tests, earlier_windows_are_kept_and_the_oldest_merge_at_the_bound);
}
