/* What the history says of health, and of the time that hardware has lost. */
#include "history.h"

static void keep_usage(const PB(Usage) *usage, void *kept)
{
    *(PB(Usage) *)kept = *usage;
}

static PB(Usage) usage_within(uint64_t entry_count)
{
    PB(Usage) usage = PB_INIT(USAGE);
    struct lattice__history_filter filter = { entry_count, LATTICE__ANY_UID };
    assert_ok(lattice__index_sum_usage(history, &filter, keep_usage, &usage, &last_error));
    return usage;
}

static void hold(const char *node, const char *kind, int time_ms)
{
    assert_ok(APPLY(state,
                    "{'time_ms': %d, 'update_health': {'nodes': {'node': '%s', 'hold': '%s'}, "
                    "'entries': {'action': 'HealthHold', 'node': '%s', 'text': 'at %d'}}}",
                    time_ms, node, kind, node, time_ms));
}

START_TEST(usage_sets_lost_time_apart_also_when_it_is_written_off_later)
{
    start_attempt(state, submit_with(state, "'name': 'x'"), "n1", 100);
    hold("n1", "drain", 150);
    finish_with(state, 1, 1, 200, "");
    start_attempt(state, 1, "n2", 300);
    finish_with(state, 1, 1, 330, "");
    uint64_t before = lattice_state_get_ledger_size(state);
    hold("n2", "drain", 340);
    catch_up();

    PB(Usage) usage = usage_within(before);
    ck_assert(usage.attempts == 2 && usage.node_ms == 30 && usage.gpu_ms == 60);
    ck_assert(usage.lost_attempts == 1 && usage.lost_node_ms == 100 && usage.lost_gpu_ms == 200);
    usage = usage_within(lattice_ledger_get_size(ledger));
    ck_assert(usage.node_ms == 0 && usage.lost_attempts == 2 && usage.lost_node_ms == 130);
}
END_TEST

START_TEST(usage_follows_the_size_of_a_reactive_job)
{
    run_resized();
    end_resized();
    catch_up();
    PB(Usage) usage = usage_within(lattice_ledger_get_size(ledger));
    ck_assert(usage.attempts == 1 && usage.node_ms == 400 && usage.gpu_ms == 800);
}
END_TEST

START_TEST(a_jobs_checkpoints_are_listed_after_it_has_left_the_state)
{
    assert_ok(APPLY(state, "{'set_limits': {'finished_allocations': 1}}"));
    for (int id = 1; id <= 2; id++) {
        start_attempt(state, submit_with(state, "'checkpoint': {'strategy': 'auto'}"), "n1", 100);
        assert_ok(APPLY(state,
                        "{'note_checkpoint': {'allocation': %d, 'attempt': 1, 'phase': 'done', "
                        "'checkpoint': {'path': '/c%d'}}}",
                        id, id));
        finish_with(state, id, 0, 200, "");
    }
    catch_up();
    struct lattice__history_filter filter = { lattice_ledger_get_size(ledger), .job = 1,
                                              .limit = 9 };
    struct lattice__history_page page;
    assert_ok(lattice__index_list_checkpoints(history, &filter, &arena, &page, &last_error));
    ck_assert(!lattice__state_allocation(state, 1) && page.count == 1);
    ck_assert_str_eq(page.records[0]->checkpoint->path, "/c1");
}
END_TEST

START_TEST(a_nodes_health_entries_come_newest_first_and_in_pages)
{
    for (int i = 1; i <= 6; i++)
        hold(i % 2 ? "n1" : "n2", "drain", i);
    believe(state, "a", "Suspect", 0, 7);
    catch_up();
    struct lattice__history_filter filter = { lattice_ledger_get_size(ledger), .node = "n1",
                                              .limit = 2 };
    struct lattice__history_page page;
    assert_ok(lattice__index_list_health(history, &filter, &arena, &page, &last_error));
    ck_assert(page.count == 2 && page.has_more);
    ck_assert_str_eq(page.records[0]->health->text, "at 5");
    filter.first = page.entries[1];
    assert_ok(lattice__index_list_health(history, &filter, &arena, &page, &last_error));
    ck_assert(page.count == 1 && !page.has_more);
    ck_assert_str_eq(page.records[0]->health->text, "at 1");

    filter = (struct lattice__history_filter){ filter.entry_count, .limit = 9 };
    assert_ok(lattice__index_list_health(history, &filter, &arena, &page, &last_error));
    ck_assert_uint_eq(page.count, 6);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, usage_follows_the_size_of_a_reactive_job);
    tcase_add_test(tests, a_jobs_checkpoints_are_listed_after_it_has_left_the_state);
    tcase_add_test(tests, usage_sets_lost_time_apart_also_when_it_is_written_off_later);
    tcase_add_test(tests, a_nodes_health_entries_come_newest_first_and_in_pages);
}
