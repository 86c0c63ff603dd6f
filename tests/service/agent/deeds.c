#include "service/agent/health/deeds.h"

#include "../../support/test.h"

static struct lattice__list deeds;
static const PB(HealingOrders) no_orders = PB_INIT(HEALING_ORDERS);

static void tear_down(void)
{
    lattice__deeds_clear(&deeds);
}

static struct lattice__deed *deed_of(uint64_t id, uint64_t time_ms)
{
    PB(HealingOrder) order = PB_INIT(HEALING_ORDER);
    order.id = id;
    order.time_ms = time_ms;
    return lattice__deeds_get(&deeds, &order);
}

static struct lattice__deed *start_remedy(uint64_t id)
{
    struct lattice__deed *deed = deed_of(id, 1);
    memcpy(deed->name, "mend", sizeof("mend"));
    lattice__deed_set(deed, PB_ENUM(HEALING_OUTCOME, RUNNING), "it runs");
    return deed;
}

static void restart(void)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer bytes = { 0 };
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(StoredRemedies) *stored;
    lattice__deeds_save(&deeds, &bytes);
    lattice__deeds_clear(&deeds);
    assert_ok(lattice__message_unpack(&arena, PB_TYPE(stored_remedies), bytes.data, bytes.size,
                                      &stored, &last_error));
    assert_ok(lattice__deeds_restore(&deeds, stored, &last_error));
}

START_TEST(a_remedy_that_was_cut_short_has_failed_and_one_that_only_waited_is_forgotten)
{
    start_remedy(1);
    lattice__deed_set(deed_of(2, 1), PB_ENUM(HEALING_OUTCOME, WAITING), "it waits");
    restart();
    ck_assert_int_eq(deed_of(1, 1)->result.outcome, PB_ENUM(HEALING_OUTCOME, FAILED));
    ck_assert_int_eq(deed_of(2, 1)->result.outcome, 0);
}
END_TEST

START_TEST(a_number_that_is_given_out_again_is_another_order)
{
    start_remedy(1);
    ck_assert_int_eq(deed_of(1, 2)->result.outcome, 0);
}
END_TEST

START_TEST(only_later_remedies_make_it_forget_one)
{
    start_remedy(1);
    for (uint64_t id = 100; id < 200; id++)
        lattice__deed_set(deed_of(id, 1), PB_ENUM(HEALING_OUTCOME, SUCCEEDED), "verified");
    for (uint64_t id = 2; id <= LATTICE__REMEMBERED_REMEDIES; id++)
        start_remedy(id);
    lattice__deeds_prune(&deeds, &no_orders, NULL);
    ck_assert(deed_of(1, 1)->result.outcome && !deed_of(199, 1)->result.outcome);
    start_remedy(99);
    lattice__deeds_prune(&deeds, &no_orders, NULL);
    ck_assert(!deed_of(1, 1)->result.outcome && deed_of(2, 1)->result.outcome);
}
END_TEST

START_TEST(a_reboot_ends_with_another_boot_id_however_late_or_else_with_its_time)
{
    struct lattice__deed *deed = start_remedy(1);
    deed->boot = (struct lattice__boot_id){ "first" };
    deed->deadline_ms = 100;
    restart();
    deed = deed_of(1, 1);
    lattice__deed_judge_reboot(deed, "first", 99);
    lattice__deed_judge_reboot(deed, "", 99);
    ck_assert(!deed_is_over(deed));
    lattice__deed_judge_reboot(deed, _i ? "second" : "first", 100);
    ck_assert_int_eq(deed->result.outcome,
                     _i ? PB_ENUM(HEALING_OUTCOME, SUCCEEDED) : PB_ENUM(HEALING_OUTCOME, FAILED));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, tear_down);
    tcase_add_test(tests,
                   a_remedy_that_was_cut_short_has_failed_and_one_that_only_waited_is_forgotten);
    tcase_add_test(tests, a_number_that_is_given_out_again_is_another_order);
    tcase_add_test(tests, only_later_remedies_make_it_forget_one);
    tcase_add_loop_test(
        tests, a_reboot_ends_with_another_boot_id_however_late_or_else_with_its_time, 0, 2);
}
