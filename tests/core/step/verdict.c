#include "core/step/verdict.h"

#include <signal.h>
#include <sys/wait.h>

#include "../../support/test.h"

static struct lattice__verdict verdict;

static const PB(StepEnd) *sum_up(const struct lattice__verdict *which, bool is_final)
{
    static struct lattice__summary summary;
    lattice__verdict_sum_up(which, is_final, &summary);
    return &summary.end;
}

static struct lattice__fate exit_of(struct lattice__verdict *which, uint32_t rank, int status)
{
    struct lattice__fate fate = lattice__fate_of_rank(rank, "n1", status, false);
    lattice__verdict_add_exit(which, &fate);
    return fate;
}

START_TEST(signal_outranks_every_exit_code_and_the_lower_rank_is_named)
{
    exit_of(&verdict, 0, W_EXITCODE(0, 0));
    ck_assert_int_eq(sum_up(&verdict, true)->state, PB_ENUM(ALLOCATION_STATE, COMPLETED));
    exit_of(&verdict, 3, W_EXITCODE(200, 0));
    exit_of(&verdict, 2, W_EXITCODE(200, 0));
    exit_of(&verdict, 1, W_EXITCODE(7, 0));
    ck_assert_str_eq(sum_up(&verdict, true)->message, "rank 2 on n1 exited with code 200");

    struct lattice__verdict child = { .user_us = 5000 };
    exit_of(&child, 4, W_EXITCODE(0, SIGKILL));
    lattice__verdict_add_summary(&verdict, sum_up(&child, false));
    ck_assert_int_eq(sum_up(&verdict, true)->exit_code, 128 + SIGKILL);
    ck_assert_uint_eq(sum_up(&verdict, true)->usage->user_ms, 5);
}
END_TEST

START_TEST(first_cause_outranks_the_exits_that_follow_from_it)
{
    struct lattice__fate first = exit_of(&verdict, 5, W_EXITCODE(1, 0));
    struct lattice__fate second = exit_of(&verdict, 0, W_EXITCODE(0, SIGTERM));
    ck_assert(lattice__verdict_add_cause(&verdict, &first));
    ck_assert(!lattice__verdict_add_cause(&verdict, &second));
    lattice__verdict_add_job_stop(&verdict);
    ck_assert_str_eq(sum_up(&verdict, true)->message, "rank 5 on n1 exited with code 1");
}
END_TEST

START_TEST(rank_that_felt_the_end_of_its_job_first_is_not_blamed)
{
    struct lattice__fate fate = exit_of(&verdict, 0, W_EXITCODE(0, SIGTERM));
    lattice__verdict_add_cause(&verdict, &fate);
    lattice__verdict_add_job_stop(&verdict);
    ck_assert_int_eq(sum_up(&verdict, true)->state, PB_ENUM(ALLOCATION_STATE, CANCELLED));
    ck_assert_str_eq(sum_up(&verdict, true)->message, "the job was stopped");
}
END_TEST

START_TEST(kill_for_lack_of_memory_on_a_far_node_is_told_although_all_ranks_succeed)
{
    struct lattice__verdict child = { .out_of_memory = true };
    lattice__verdict_add_summary(&verdict, sum_up(&child, false));
    ck_assert_int_eq(sum_up(&verdict, true)->state, PB_ENUM(ALLOCATION_STATE, COMPLETED));
    ck_assert(sum_up(&verdict, true)->out_of_memory);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, kill_for_lack_of_memory_on_a_far_node_is_told_although_all_ranks_succeed);
    tcase_add_test(tests, signal_outranks_every_exit_code_and_the_lower_rank_is_named);
    tcase_add_test(tests, first_cause_outranks_the_exits_that_follow_from_it);
    tcase_add_test(tests, rank_that_felt_the_end_of_its_job_first_is_not_blamed);
}
