#include <stdio.h>
#include <stdlib.h>

#include "fixture.h"

static void configure(const char *more)
{
    char text[256];
    snprintf(text, sizeof(text), "[{ name: site, command: [sh, -c, 'eval \"$BODY\"'], %s }]", more);
    assert_ok(open_source(&lattice__script_source, text));
}

static void script_does(const char *body)
{
    setenv("BODY", body, 1);
}

static const struct {
    const char *settings, *body, *events, *message;
} cases[] = {
    { "", "echo fine", "", "" },
    { "", "echo starting; echo first >&2; echo 'ERROR: nhc: /home is gone' >&2; exit 1",
      "fatal site site EXIT_1", "site exited with 1: ERROR: nhc: /home is gone" },
    { "", "printf 'a\\033[31m\\377\\r\\n'; kill -9 $$", "fatal site site EXIT_137",
      "site exited with 137: a?[31m?" },
    { "", "yes | head -c 1000000; exit 3", "fatal site site EXIT_3", "site exited with 3: y" },
    { "fatal: false", "exit 2", "warning site site EXIT_2", "site exited with 2" },
    { "action: restart-bm", "exit 1", "fatal site site EXIT_1 RESTART_BM", "site exited with 1" },
    { "custom_action: remount", "exit 1", "fatal site site EXIT_1 CUSTOM", "site exited with 1" },
    { "exit_codes: nagios, action: RESTART_BM", "echo 'LOAD WARNING | load=9'; echo more; exit 1",
      "warning site site EXIT_1", "site exited with 1: LOAD WARNING" },
    { "exit_codes: nagios", "exit 2", "fatal site site EXIT_2", "site exited with 2" },
    { "timeout: 20ms", "sleep 1000", "fatal site site TIMEOUT", "site did not end within 0.02 s" },
};

START_TEST(an_exit_code_becomes_an_event)
{
    configure(cases[_i].settings);
    script_does(cases[_i].body);
    assert_poll_gives(cases[_i].events);
    ck_assert_str_eq(last_message, cases[_i].message);
}
END_TEST

START_TEST(a_script_that_cannot_tell_neither_raises_nor_clears)
{
    configure("exit_codes: nagios");
    script_does("exit 2");
    polled_at(1);
    script_does("echo UNKNOWN; exit 3");
    assert_fails(lattice__script_source.poll(state, 1, &last_error), LATTICE_ERR_SYSTEM, "UNKNOWN");
    ck_assert_str_eq(heard(), "");

    configure("");
    script_does("no-such-program");
    assert_fails(lattice__script_source.poll(state, 1, &last_error), LATTICE_ERR_SYSTEM, "127");
    ck_assert_str_eq(heard(), "");
    assert_ok(open_source(&lattice__script_source, "[{ name: a, command: /no/such/program }]"));
    assert_fails(lattice__script_source.poll(state, 1, &last_error), LATTICE_ERR_SYSTEM,
                 "/no/such/program");
}
END_TEST

START_TEST(only_failures_in_a_row_count)
{
    static const char *const steps[][2] = {
        { "exit 1", "" }, { "exit 0", "" },
        { "exit 1", "" }, { "exit 1", "fatal site site EXIT_1" },
        { "exit 1", "" }, { "exit 0", "healthy site site" },
    };
    configure("failures: 2");
    for (size_t i = 0; i < ARRAY_LENGTH(steps); i++) {
        script_does(steps[i][0]);
        assert_poll_gives(steps[i][1]);
    }
}
END_TEST

START_TEST(a_failed_preflight_script_runs_until_it_passes)
{
    const lattice_health_check_request request = {
        .occasion = LATTICE_OCCASION_PREFLIGHT,
        .env = (const char *[]){ "LATTICE_JOB_ID=7", NULL },
    };
    configure("when: preflight");
    script_does("echo $LATTICE_CHECK $LATTICE_NODE $LATTICE_OCCASION $LATTICE_JOB_ID; exit 1");
    assert_poll_gives("");
    assert_ok(lattice__script_source.check(state, &request, &last_error));
    ck_assert_str_eq(heard(), "fatal site site EXIT_1");
    ck_assert_str_eq(last_message, "site exited with 1: site node1 preflight 7");
    restart_source();
    ck_assert(lattice__script_source.takes_part(state, LATTICE_OCCASION_VERIFY));
    script_does("exit 0");
    assert_poll_gives("healthy site site");
    ck_assert(!lattice__script_source.takes_part(state, LATTICE_OCCASION_PERIODIC));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, close_source);
    tcase_add_loop_test(tests, an_exit_code_becomes_an_event, 0, ARRAY_LENGTH(cases));
    tcase_add_test(tests, a_script_that_cannot_tell_neither_raises_nor_clears);
    tcase_add_test(tests, only_failures_in_a_row_count);
    tcase_add_test(tests, a_failed_preflight_script_runs_until_it_passes);
}
