/* The marks of recalled jobs, and reruns. */
#include <inttypes.h>

#include "fixture.h"

#include "core/state/apply.h"

#define RAN(job) "{'job': " #job ", 'touch': 'ran'}"
#define STEP(awaited, spec) \
    "{'awaited': [" awaited "], 'submission': {'owner': {'user': 'u'}, 'spec': {" spec "}}}"
#define RERUN(marks, steps) \
    "{'rerun': {'recall': {'uuid': 'a', 'marks': [" marks "]}, 'steps': [" steps "]}}"

static lattice_state *state;

static void set_up(void)
{
    lattice_state_options options = { sizeof(options), .keep_entries = 1 };
    assert_ok(lattice_state_new(&options, &state, &last_error));
    register_cards(state, "n1", "a", "b");
}

static void tear_down(void)
{
    assert_consistent(state);
    lattice_state_free(state);
}

/* 0 if it has no mark. */
static uint64_t via(uint64_t id)
{
    return lattice__state_mark(state, id) ? lattice__state_mark(state, id)->via : 0;
}

START_TEST(marks_are_merged_in_order_and_the_first_stays)
{
    for (int i = 0; i < 5; i++)
        submit_with(state, "'name': 'x'");
    assert_ok(APPLY(state, "{'recall': {'uuid': 'a', 'marks': [" RAN(2) ", " RAN(4) "]}}"));
    assert_ok(APPLY(state, "{'recall': {'uuid': 'b', 'marks': [" RAN(1) ", " RAN(2) ", " RAN(
                               3) ", " RAN(5) "]}}"));
    for (uint64_t id = 1; id <= 5; id++)
        ck_assert_str_eq(lattice__state_mark(state, id)->card->uuid, id % 2 ? "b" : "a");
    assert_fails(APPLY(state, "{'recall': {'uuid': 'a', 'marks': [" RAN(2) ", " RAN(1) "]}}"),
                 LATTICE_ERR_INVALID, "job 1");
    assert_fails(APPLY(state, "{'recall': {'uuid': 'a', 'marks': " RAN(6) "}}"),
                 LATTICE_ERR_INVALID, "job 6");
    assert_fails(APPLY(state, "{'recall': {'uuid': 'x'}}"), LATTICE_ERR_NOT_FOUND, "no GPU");
}
END_TEST

START_TEST(a_later_job_takes_the_mark_of_what_it_is_linked_to)
{
    submit_with(state, "'task_group': '4,6,8'");
    assert_ok(APPLY(state, "{'recall': {'uuid': 'a', 'marks': {'job': 2, 'array_id': 1, "
                           "'array_index': 6, 'touch': 'ran'}}}"));
    ck_assert_uint_eq(via(submit_with(state, "'depends_on': {'id': 1}")), 0);
    ck_assert_uint_eq(
        via(submit_with(state, "'depends_on': {'id': 2, 'condition': 'mutex', 'ref': 'm'}")), 0);
    ck_assert_uint_eq(via(submit_with(state, "'depends_on': {'id': 2, 'only_orders': true}")), 2);
    uint64_t gather = submit_with(state, "'depends_on': {'id': 1, 'whole_array': true}");
    ck_assert_uint_eq(via(gather), 2);
    uint64_t tasks = submit_with(state, "'task_group': '5-7', 'depends_on': {'id': 1, "
                                        "'whole_array': true, 'condition': 'corresponding'}");
    ck_assert(via(tasks) == 0 && via(tasks + 1) == 2 && via(tasks + 2) == 0);
    assert_ok(APPLY(state, "{'submit': {'owner': {}, 'spec': {}, 'parent': %" PRIu64 "}}", gather));
    ck_assert_uint_eq(via(tasks + 3), gather);
}
END_TEST

START_TEST(the_oldest_jobs_lose_their_marks_at_the_bound)
{
    struct lattice__marks *marks = &state->records->marks;
    ck_assert(lattice__marks_reserve(marks, LATTICE__MOST_MARKS));
    while (marks->count < LATTICE__MOST_MARKS)
        marks->items[marks->count++] =
            (struct lattice__mark){ ++state->records->last_id,
                                    .card = lattice__state_card(state, "a") };
    uint64_t id = submit_with(state, "'depends_on': {'id': 1, 'state': 'Met'}");
    ck_assert_uint_eq(via(id), 1);
    ck_assert_ptr_null(lattice__state_mark(state, 1));
    ck_assert_uint_le(marks->count, LATTICE__MOST_MARKS);
}
END_TEST

START_TEST(a_rerun_cancels_what_is_live_keeps_the_order_and_happens_once)
{
    start_attempt(state, submit_with(state, "'name': 'x'"), "n1", 10);
    submit_with(state, "'depends_on': {'id': 1, 'condition': 'any'}");
    static const char rerun[] =
        RERUN(RAN(1) ", " RAN(2), STEP("", "") ", " STEP("1", "'depends_on': {}"));
    assert_ok(APPLY(state, rerun));
    ck_assert_int_eq(lattice__state_allocation(state, 1)->cause, PB_ENUM(CAUSE, CANCELLED));
    ck_assert_int_eq(lattice__state_allocation(state, 2)->state,
                     PB_ENUM(ALLOCATION_STATE, CANCELLED));
    ck_assert_uint_eq(lattice__state_mark(state, 2)->rerun_as, 4);
    ck_assert_uint_eq(lattice__job_waits(lattice__state_allocation(state, 4))->awaited_id, 3);
    ck_assert_ptr_null(lattice__state_mark(state, 4));
    assert_fails(APPLY(state, rerun), LATTICE_ERR_STATE, "rerun as 3");
    ck_assert_uint_eq(state->records->last_id, 4);
}
END_TEST

START_TEST(a_rerun_stops_at_a_step_that_is_refused)
{
    submit_with(state, "'name': 'x'");
    submit_with(state, "'name': 'y'");
    assert_ok(
        APPLY(state, RERUN(RAN(1) ", " RAN(2), STEP("", "") ", " STEP("", "'tenant': 'gone'"))));
    ck_assert_uint_eq(state->records->last_id, 3);
    ck_assert_ptr_null(lattice__state_mark(state, 2));
    ck_assert(lattice__is_live(lattice__state_allocation(state, 2)));
}
END_TEST

START_TEST(a_rerun_puts_no_script_in_the_ledger)
{
    submit_with(state, "'name': 'x'");
    assert_ok(APPLY(state,
                    "{'origin': {'user': 'asker'}, 'rerun': {'recall': {'uuid': 'a', 'marks': " RAN(
                        1) "}, "
                           "'blobs': 'c2VjcmV0', 'steps': {'script_blob': 1, 'submission': "
                           "{'owner': {}, 'spec': {}}}}}"));
    ck_assert_mem_eq(lattice__state_allocation(state, 2)->script->bytes, "secret", 6);
    lattice_ledger_entry entries[4];
    ck_assert_uint_eq(lattice_state_get_entries(state, entries, 4), 2);
    ck_assert_ptr_nonnull(memmem(entries[0].data, entries[0].size, "asker", 5));
    for (size_t i = 0; i < 2; i++)
        ck_assert_ptr_null(memmem(entries[i].data, entries[i].size, "secret", 6));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, marks_are_merged_in_order_and_the_first_stays);
    tcase_add_test(tests, a_later_job_takes_the_mark_of_what_it_is_linked_to);
    tcase_add_test(tests, the_oldest_jobs_lose_their_marks_at_the_bound);
    tcase_add_test(tests, a_rerun_cancels_what_is_live_keeps_the_order_and_happens_once);
    tcase_add_test(tests, a_rerun_stops_at_a_step_that_is_refused);
    tcase_add_test(tests, a_rerun_puts_no_script_in_the_ledger);
}
