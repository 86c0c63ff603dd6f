/* The monitor itself, on two sources that count up to what the test says. */
#include "system/health/monitor.h"

#include <glob.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "../../support/test.h"
#include "system/os/clock.h"
#include "system/os/file.h"

static struct counter {
    const struct lattice__source_context *context;
    atomic_ulong reached, goal, polls;
    atomic_bool hangs, is_stuck, is_closed;
    atomic_int outcome;
    int fd;
} counters[2], *const first = counters, *const second = counters + 1;

static lattice_health_monitor *monitor;
static uint64_t taken;
static char logged[1024];

#define WAIT_UNTIL(condition) \
    while (!(condition))      \
    lattice__sleep_ms(1)

static lattice_status name_part(const struct lattice__source_context *context,
                                const struct lattice__value *settings, const char **name,
                                lattice_error *error)
{
    (void)settings, (void)error;
    *name = context->part == 0 ? "first" : context->part == 1 ? "second" : NULL;
    return LATTICE_OK;
}

static lattice_status open_counter(const struct lattice__source_context *context,
                                   const struct lattice__value *settings, void **state,
                                   uint64_t *period_ms, lattice_error *error)
{
    (void)settings, (void)error;
    counters[context->part].context = context;
    counters[context->part].reached = 0;
    *state = &counters[context->part];
    *period_ms = context->part ? DAY_MS : 5;
    return LATTICE_OK;
}

static void emit(struct counter *counter, unsigned long number)
{
    char message[24];
    snprintf(message, sizeof(message), "%lu", number);
    const lattice_health_event event = { .check = counter == first ? "first" : "second",
                                         .message = message,
                                         .flags = LATTICE_HEALTH_FATAL };
    counter->context->emit(&event, counter->context->userdata);
}

static lattice_status poll_counter(void *state, uint64_t ms, lattice_error *error)
{
    struct counter *counter = state;
    (void)ms;
    eventfd_read(counter->fd, &(eventfd_t){ 0 });
    if (counter->hangs)
        counter->is_stuck = true;
    WAIT_UNTIL(!counter->hangs);
    while (counter->reached < counter->goal)
        emit(counter, ++counter->reached);
    lattice_status outcome = (lattice_status)counter->outcome;
    lattice__describe(error, outcome, "", "as told");
    counter->polls++;
    return outcome;
}

static int get_fd(const void *state)
{
    return ((const struct counter *)state)->fd;
}

static void save(const void *state, struct lattice__buffer *bytes)
{
    lattice__buffer_format(bytes, "%lu", (unsigned long)((const struct counter *)state)->reached);
}

static lattice_status restore(void *state, const char *bytes, size_t size, lattice_error *error)
{
    (void)size, (void)error;
    ((struct counter *)state)->reached = strtoul(bytes, NULL, 10);
    return LATTICE_OK;
}

static void restate(void *state)
{
    struct counter *counter = state;
    if (counter->reached)
        emit(counter, counter->reached);
    counter->context->note("key", "value", counter->context->userdata);
}

static void close_counter(void *state)
{
    ((struct counter *)state)->is_closed = true;
}

static const struct lattice__source *const sources[] = {
    &(const struct lattice__source){ "count", open_counter, restore, poll_counter, get_fd, save,
                                     restate, close_counter, name_part },
    NULL,
};

static void log_line(lattice_log_level level, const char *line, void *userdata)
{
    (void)level, (void)userdata;
    snprintf(logged, sizeof(logged), "%s", line);
}

static void write_file(const char *name, const char *text)
{
    assert_ok(lattice__file_replace(lattice__path_join(scratch_directory, name).text, text,
                                    strlen(text), 0600, false, &last_error));
}

static lattice_status try_start(const struct lattice__source *const *table, const char *state,
                                lattice_health_monitor **out)
{
    struct lattice__path settings = lattice__path_join(scratch_directory, "settings");
    struct lattice__path directory = lattice__path_join(scratch_directory, state);
    const lattice_health_monitor_options options = { sizeof(options), settings.text, "node1",
                                                     directory.text, .log = log_line };
    return lattice__monitor_new(table, &options, out, &last_error);
}

static void start(const char *settings)
{
    lattice_health_monitor_free(MOVE(monitor));
    write_file("settings", settings);
    taken = 0;
    assert_ok(try_start(sources, ".", &monitor));
    monitor->closing_ms = DAY_MS;
}

/* No source hangs by mistake, however slow the machine. */
#define PATIENT "hang_after: 1d"

static void wait_for_descriptor(void)
{
    poll(&(struct pollfd){ lattice_health_monitor_get_fd(monitor), POLLIN }, 1, -1);
}

static const lattice_health_event *next_event(void)
{
    const lattice_health_event *event;
    while (!(event = lattice_health_monitor_poll(monitor)))
        wait_for_descriptor();
    taken++;
    return event;
}

static const lattice_health_event *next_about(const char *text)
{
    const lattice_health_event *event;
    while (!strstr((event = next_event())->message, text))
        continue;
    return event;
}

static const lattice_health_report *checked(uint64_t timeout_ms)
{
    const lattice_health_check_request request = { sizeof(request), .timeout_ms = timeout_ms };
    const lattice_health_report *report;
    uint64_t id;
    assert_ok(lattice_health_monitor_start_check(monitor, &request, &id, &last_error));
    do {
        wait_for_descriptor();
        while (lattice_health_monitor_poll(monitor))
            taken++;
    } while (!(report = lattice_health_monitor_poll_report(monitor)));
    ck_assert_uint_eq(report->id, id);
    return report;
}

static void count_to(struct counter *counter, unsigned long goal)
{
    counter->goal = goal;
    eventfd_write(counter->fd, 1);
}

static void let_it_save(struct counter *counter)
{
    unsigned long polls = counter->polls;
    WAIT_UNTIL(counter->polls >= polls + 2);
}

static void set_up(void)
{
    make_scratch_directory();
    first->fd = eventfd(0, EFD_NONBLOCK);
    second->fd = eventfd(0, EFD_NONBLOCK);
}

static void tear_down(void)
{
    first->hangs = false;
    lattice_health_monitor_free(MOVE(monitor));
    remove_scratch_directory();
}

START_TEST(a_descriptor_brings_an_event_without_waiting_for_the_period)
{
    start(PATIENT);
    WAIT_UNTIL(second->polls);
    count_to(second, 1);
    const lattice_health_event *event = next_event();
    ck_assert_str_eq(event->node, "node1");
    ck_assert_uint_gt(event->time_ms, 0);
}
END_TEST

START_TEST(a_flood_waits_loses_nothing_and_hides_no_other_source)
{
    start(PATIENT);
    count_to(first, 20000);
    WAIT_UNTIL(first->reached > LATTICE__MOST_QUEUED_EVENTS);
    WAIT_UNTIL(second->polls);
    count_to(second, 1);
    WAIT_UNTIL(second->polls > 1);
    ck_assert_uint_eq(first->reached, LATTICE__MOST_QUEUED_EVENTS + 1);
    for (unsigned long expected = 1; expected <= 20000;) {
        const lattice_health_event *event = next_event();
        if (strcmp(event->check, "second") == 0)
            ck_assert_uint_le(taken, 2);
        else if (strtoul(event->message, NULL, 10) != expected++)
            ck_abort_msg("%s is out of order", event->message);
    }
    ck_assert_uint_eq(taken, 20001);
}
END_TEST

START_TEST(only_what_was_confirmed_is_not_given_again)
{
    start(PATIENT);
    for (unsigned long goal = 1; goal <= 3; goal++) {
        count_to(first, goal);
        next_event();
        let_it_save(first);
    }
    lattice_health_monitor_confirm(monitor, 1);
    start(PATIENT);
    ck_assert_str_eq(next_event()->message, "2");
    let_it_save(first);
    lattice_health_monitor_confirm(monitor, UINT64_MAX);
    start(PATIENT);
    ck_assert_str_eq(next_event()->message, "2");
    ck_assert_str_eq(next_event()->message, "3");
    let_it_save(first);
    lattice_health_monitor_confirm(monitor, 2);
    start(PATIENT);
    count_to(first, 4);
    ck_assert_str_eq(next_event()->message, "4");
}
END_TEST

START_TEST(a_source_that_is_cut_off_by_closing_saves_nothing_of_that_poll)
{
    first->goal = 1000;
    start(PATIENT);
    next_event();
    lattice_health_monitor_confirm(monitor, 1);
    start(PATIENT);
    ck_assert_str_eq(next_event()->message, "1");
}
END_TEST

START_TEST(a_hang_is_reported_hides_nothing_and_is_cleared_by_the_next_monitor)
{
    first->hangs = true;
    start("hang_after: 20ms");
    WAIT_UNTIL(first->is_stuck);
    ck_assert_str_eq(next_about("count:first")->codes[0], "HUNG");
    lattice_health_monitor_confirm(monitor, taken);
    ck_assert_int_eq(lattice_health_monitor_get_source(monitor, 0)->state, LATTICE_SOURCE_HUNG);
    ck_assert_int_eq(checked(0)->sources[0]->state, LATTICE_SOURCE_HUNG);
    count_to(second, 77);
    next_about("77");

    lattice_health_monitor_free(MOVE(monitor));
    ck_assert(!first->is_closed);
    first->hangs = false;
    WAIT_UNTIL(first->is_closed && second->is_closed);
    start(PATIENT);
    ck_assert_uint_eq(next_about("count:first")->flags, LATTICE_HEALTH_HEALTHY);
}
END_TEST

START_TEST(a_lasting_failure_is_an_event_and_a_skip_is_none)
{
    first->outcome = LATTICE_ERR_SYSTEM;
    second->outcome = LATTICE_ERR_NOT_FOUND;
    start("hang_after: 20ms");
    ck_assert_uint_eq(next_about("count:first check does not work: as told")->flags, 0);
    first->outcome = LATTICE_OK;
    next_about("count:first check answers again");
    WAIT_UNTIL(lattice_health_monitor_get_source(monitor, 1)->state == LATTICE_SOURCE_SKIPPED);
    ck_assert_str_eq(lattice_health_monitor_get_source(monitor, 1)->detail, "as told");
    ck_assert_ptr_null(lattice_health_monitor_get_source(monitor, 2));
}
END_TEST

START_TEST(a_report_follows_its_events_and_has_old_faults_too)
{
    start(PATIENT);
    WAIT_UNTIL(second->polls);
    second->goal = 600;
    first->outcome = LATTICE_ERR_SYSTEM;
    for (int i = 0; i < 2; i++) {
        const lattice_health_report *report = checked(0);
        ck_assert_uint_eq(taken, 600);
        ck_assert_str_eq(report->first_fatal->message, "600");
        ck_assert_uint_eq(report->fault_count, 1);
        ck_assert_uint_eq(report->unanswered_count, 1);
        ck_assert_str_eq(report->sources[1]->readings[0].value, "value");
    }
}
END_TEST

START_TEST(a_check_ends_at_its_time_limit)
{
    first->hangs = true;
    start(PATIENT);
    ck_assert_str_eq(checked(10)->sources[0]->detail, "it did not answer in time");
    first->hangs = false;
    ck_assert_uint_eq(checked(0)->unanswered_count, 0);
}
END_TEST

START_TEST(a_damaged_or_unusable_directory_stops_nothing)
{
    lattice_health_monitor *other;
    first->goal = 1;
    start(PATIENT);
    next_event();
    let_it_save(first);
    lattice_health_monitor_confirm(monitor, 1);
    assert_fails(try_start(sources, ".", &other), LATTICE_ERR_EXISTS, "is using");
    lattice_health_monitor_free(MOVE(monitor));

    glob_t found;
    ck_assert(!glob(lattice__path_join(scratch_directory, "count-first.*").text, 0, NULL, &found));
    ck_assert(!truncate(found.gl_pathv[0], 3));
    globfree(&found);
    start(PATIENT);
    ck_assert_str_eq(next_event()->message, "1");
    assert_contains(logged, "starts afresh");

    lattice_health_monitor_free(MOVE(monitor));
    assert_ok(try_start(sources, "settings/state", &monitor));
    ck_assert_str_eq(next_event()->message, "1");
    assert_contains(logged, "will remember nothing");
}
END_TEST

START_TEST(a_check_that_leaves_the_settings_ends_its_fault)
{
    const struct lattice__source *const real[] = { &lattice__script_source, NULL };
    const char *const settings[] = { "scripts: [{ name: a, command: 'false', timeout: 1d }]",
                                     "scripts: off", "scripts: off" };
    for (size_t i = 0; i < ARRAY_LENGTH(settings); i++) {
        write_file("settings", settings[i]);
        assert_ok(try_start(real, ".", &monitor));
        monitor->closing_ms = DAY_MS;
        taken = 0;
        if (i < 2)
            ck_assert_uint_eq(next_event()->flags,
                              i ? LATTICE_HEALTH_HEALTHY : LATTICE_HEALTH_FATAL);
        ck_assert_uint_eq(checked(0)->source_count, i == 1 ? 2 : 1);
        ck_assert_uint_eq(taken, i < 2);
        lattice_health_monitor_confirm(monitor, taken);
        lattice_health_monitor_free(MOVE(monitor));
    }
}
END_TEST

START_TEST(the_kernel_and_nic_checks_end_their_faults_once_they_are_off)
{
    const struct lattice__source *const real[] = { _i ? &lattice__nic_source
                                                      : &lattice__kernel_source,
                                                   NULL };
    const char *on = _i ? "nic: { least_ports: 99, settle: 0s, ignore: '*' }"
                        : "kernel: { from: file, path: log }";
    const char *off = _i ? "nic: off" : "kernel: off";
    const char *const settings[] = { on, off, off, on };
    write_file("log", "NVRM: Xid (PCI:0000:3b:00): 79, x\n");
    ck_assert_int_eq(chdir(scratch_directory), 0);
    for (size_t i = 0; i < ARRAY_LENGTH(settings); i++) {
        write_file("settings", settings[i]);
        assert_ok(try_start(real, ".", &monitor));
        monitor->closing_ms = DAY_MS;
        taken = 0;
        while (settings[i] == on && !(next_event()->flags & LATTICE_HEALTH_FATAL))
            continue;
        if (i == 1)
            assert_contains(next_event()->message, "no longer watched");
        checked(0);
        ck_assert_uint_eq(taken == 0, i == 2);
        lattice_health_monitor_confirm(monitor, taken);
        lattice_health_monitor_free(MOVE(monitor));
    }
}
END_TEST

START_TEST(running_out_of_memory_at_the_start_leaks_nothing)
{
    const struct lattice__source *const real[] = { &lattice__disk_source, &lattice__script_source,
                                                   NULL };
    struct lattice__path path = lattice__path_join(scratch_directory, "settings");
    const lattice_health_monitor_options options = { sizeof(options), path.text,
                                                     .flags = LATTICE_MONITOR_ON_REQUEST };
    write_file("settings", "scripts: [{ name: a, command: 'true' }]");
    for (size_t successes = 0; !monitor; successes++) {
        fail_allocation_after(successes);
        lattice_status status = lattice__monitor_new(real, &options, &monitor, &last_error);
        allocation_failed();
        ck_assert(status == LATTICE_OK || status == LATTICE_ERR_NOMEM);
    }
    ck_assert(lattice_health_monitor_has_scripts(monitor, LATTICE_OCCASION_VERIFY));
    ck_assert(!lattice_health_monitor_has_scripts(monitor, LATTICE_OCCASION_PREFLIGHT));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_descriptor_brings_an_event_without_waiting_for_the_period);
    tcase_add_test(tests, a_flood_waits_loses_nothing_and_hides_no_other_source);
    tcase_add_test(tests, only_what_was_confirmed_is_not_given_again);
    tcase_add_test(tests, a_source_that_is_cut_off_by_closing_saves_nothing_of_that_poll);
    tcase_add_test(tests, a_hang_is_reported_hides_nothing_and_is_cleared_by_the_next_monitor);
    tcase_add_test(tests, a_lasting_failure_is_an_event_and_a_skip_is_none);
    tcase_add_test(tests, a_report_follows_its_events_and_has_old_faults_too);
    tcase_add_test(tests, a_check_ends_at_its_time_limit);
    tcase_add_test(tests, a_damaged_or_unusable_directory_stops_nothing);
    tcase_add_test(tests, a_check_that_leaves_the_settings_ends_its_fault);
    tcase_add_loop_test(tests, the_kernel_and_nic_checks_end_their_faults_once_they_are_off, 0, 2);
    tcase_add_test(tests, running_out_of_memory_at_the_start_leaks_nothing);
}
