#include "../state/fixture.h"

#include "core/control/energy.h"
#include "core/state/model.h"

#define HOURS(count) ((uint64_t)((count)*3600000))

static lattice_state *state;
static const struct lattice__config *config;

static void set_up(void)
{
    state = state_with_nodes(0);
    config = &state->records->config;
    assert_ok(APPLY(state, "{'set_config': {'settings': {'scheduling.energy_prices': "
                           "'02:00=0.10, 06:00=0.50, 22:00=0.2'}}}"));
}

static void tear_down(void)
{
    lattice_state_free(state);
}

START_TEST(the_last_price_of_a_day_holds_until_the_first_of_the_next)
{
    uint64_t until_ms;
    ck_assert_double_eq(lattice__energy_price_at(config, HOURS(25), &until_ms), 0.25);
    ck_assert_uint_eq(until_ms, HOURS(26));
    ck_assert_double_eq(lattice__energy_price_at(config, HOURS(26), &until_ms), 0);
    ck_assert_double_eq(lattice__energy_price_at(config, HOURS(12), &until_ms), 1);
    lattice__energy_price_at(config, HOURS(23), &until_ms);
    ck_assert_uint_eq(until_ms, HOURS(26));
}
END_TEST

START_TEST(a_flexible_job_starts_when_its_whole_run_is_cheapest)
{
    ck_assert_uint_eq(lattice__energy_best_start(config, HOURS(12), HOURS(48), HOURS(1)),
                      HOURS(26));
    ck_assert_uint_eq(lattice__energy_best_start(config, HOURS(12), HOURS(48), HOURS(6)),
                      HOURS(24));
    ck_assert_uint_eq(lattice__energy_best_start(config, HOURS(12), HOURS(11), 0), HOURS(22));
    ck_assert_uint_eq(lattice__energy_best_start(config, HOURS(12), HOURS(4), HOURS(1)), HOURS(12));
    ck_assert_uint_eq(lattice__energy_best_start(config, HOURS(12), HOURS(48), HOURS(24)),
                      HOURS(12));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, the_last_price_of_a_day_holds_until_the_first_of_the_next);
    tcase_add_test(tests, a_flexible_job_starts_when_its_whole_run_is_cheapest);
}
