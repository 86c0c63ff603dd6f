#include "core/checkpoint/patience.h"
#include "core/checkpoint/thinning.h"
#include "support/test.h"

static const PB(CheckpointOrder) order = { .timeout_ms = 1000, .max_deferral_ms = 300 };

START_TEST(a_job_that_responds_gets_half_as_long_again_and_no_more)
{
    PB(StewardRequest) request = PB_INIT(STEWARD_REQUEST);
    lattice__patience_spend(&request, 1000);
    ck_assert_uint_eq(lattice__patience_left_ms(&request, &order), 0);
    request.has_responded = true;
    ck_assert_uint_eq(lattice__patience_left_ms(&request, &order), 500);
    lattice__patience_spend(&request, 501);
    ck_assert_uint_eq(lattice__patience_left_ms(&request, &order), 0);
}
END_TEST

START_TEST(deferrals_stop_the_clock_until_they_add_up_to_the_limit)
{
    PB(StewardRequest) request = PB_INIT(STEWARD_REQUEST);
    ck_assert_uint_eq(lattice__patience_defer(&request, &order, 200), 200);
    lattice__patience_spend(&request, 250);
    ck_assert_uint_eq(request.spent_ms, 50);
    ck_assert_uint_eq(lattice__patience_defer(&request, &order, UINT64_MAX), 100);
    lattice__patience_spend(&request, 100);
    ck_assert_uint_eq(lattice__patience_defer(&request, &order, 1), 0);
    ck_assert_uint_eq(lattice__patience_left_ms(&request, &order), 1450);
}
END_TEST

START_TEST(the_gaps_between_those_kept_grow_with_their_age)
{
    struct lattice__generation all[7];
    size_t count = 0;
    for (uint64_t hour = 1; hour <= 1000; hour++) {
        all[count] = (struct lattice__generation){ .time_ms = hour };
        count = lattice__generations_thin(all, count + 1, 6, 0);
        ck_assert_uint_eq(count, LESSER(hour, 6));
        ck_assert_uint_eq(all[0].time_ms, 1);
        ck_assert_uint_eq(all[count - 1].time_ms, hour);
        /* Going back to before a fault loses a bounded multiple of the time since it began. */
        for (size_t i = 1; i < count; i++)
            ck_assert_uint_le(hour + 1 - all[i - 1].time_ms, 16 * (hour + 1 - all[i].time_ms));
    }
}
END_TEST

START_TEST(the_newest_stays_even_if_it_alone_is_too_large)
{
    struct lattice__generation all[] = { { "a", 5, 40 }, { "b", 5, 40 }, { "c", 5, 40 } };
    ck_assert_uint_eq(lattice__generations_thin(all, 3, 9, 120), 3);
    ck_assert_uint_eq(lattice__generations_thin(all, 3, 9, 119), 2);
    ck_assert_str_eq(all[2].path, "b");
    ck_assert_uint_eq(lattice__generations_thin(all, 2, 9, 1), 1);
    ck_assert_str_eq(all[0].path, "c");
}
END_TEST

START_TEST(unasked_checkpoints_get_a_burst_and_then_one_a_second)
{
    uint64_t paid_ms = 0, count = 0;
    for (uint64_t now_ms = 5000; now_ms <= 65000; now_ms += 10) {
        count += lattice__pace_allows(paid_ms, now_ms);
        lattice__pace_charge(&paid_ms, now_ms);
    }
    ck_assert_uint_eq(count, 16 + 60);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, unasked_checkpoints_get_a_burst_and_then_one_a_second);
    tcase_add_test(tests, a_job_that_responds_gets_half_as_long_again_and_no_more);
    tcase_add_test(tests, deferrals_stop_the_clock_until_they_add_up_to_the_limit);
    tcase_add_test(tests, the_gaps_between_those_kept_grow_with_their_age);
    tcase_add_test(tests, the_newest_stays_even_if_it_alone_is_too_large);
}
