#include "core/step/window.h"

#include "../../support/test.h"

static struct lattice__window window;

static void add(uint32_t signal)
{
    ck_assert(
        lattice__window_add(&window, &PB_OF_KIND(StepInput, step_input, PB_KIND(STEP_INPUT, SIGNAL),
                                                 .signal = signal)));
}

static void assert_next(uint64_t sequence, uint32_t signal)
{
    const PB(StepInput) *input = lattice__window_next(&window);
    ck_assert_ptr_nonnull(input);
    ck_assert_uint_eq(input->sequence, sequence);
    ck_assert_uint_eq(input->signal, signal);
}

START_TEST(new_connection_gets_what_had_not_been_received)
{
    add(10);
    add(20);
    add(30);
    assert_next(1, 10);
    assert_next(2, 20);
    lattice__window_resume(&window, 1);
    assert_next(2, 20);
    assert_next(3, 30);
    ck_assert_ptr_null(lattice__window_next(&window));
    lattice__window_accept(&window, 0, 3);
    ck_assert(lattice__window_is_empty(&window));
}
END_TEST

START_TEST(new_client_takes_up_the_numbers_of_the_last)
{
    add(10);
    lattice__window_resume(&window, 41);
    assert_next(42, 10);
}
END_TEST

START_TEST(repeats_are_ignored_and_each_receipt_is_owed_once)
{
    ck_assert(lattice__window_accept(&window, 5, 0));
    ck_assert(!lattice__window_accept(&window, 5, 0));
    ck_assert(!lattice__window_take_debt(&window));
    lattice__window_finish(&window, 5);
    ck_assert(lattice__window_take_debt(&window));
    ck_assert(!lattice__window_take_debt(&window));
}
END_TEST

START_TEST(small_messages_fill_it_and_only_those_sent_can_be_acknowledged)
{
    while (lattice__window_has_room(&window))
        add(10);
    lattice__window_accept(&window, 0, UINT64_MAX);
    ck_assert(!lattice__window_has_room(&window));
    assert_next(1, 10);
    lattice__window_accept(&window, 0, 1);
    ck_assert(lattice__window_has_room(&window));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, new_connection_gets_what_had_not_been_received);
    tcase_add_test(tests, new_client_takes_up_the_numbers_of_the_last);
    tcase_add_test(tests, repeats_are_ignored_and_each_receipt_is_owed_once);
    tcase_add_test(tests, small_messages_fill_it_and_only_those_sent_can_be_acknowledged);
}
