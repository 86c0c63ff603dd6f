/* Steps whose first rank has a terminal. */
#include "fixture.h"

static PB(Terminal) terminal = PB_INIT(TERMINAL);

static void lay_out_terminal(const char *script)
{
    lay_out(1, 1, script);
    spec.terminal = &terminal;
}

static void start_shell(void)
{
    static char *command[] = { "bash", "--norc", "--noprofile", "-i" };
    static char env[] = "PS1=ready>\0HISTFILE=/dev/null";
    lay_out_terminal("");
    spec.command = command;
    spec.n_command = ARRAY_LENGTH(command);
    nodes[0].order.env = PB_BYTES_OF(env);
    start();
    AWAIT_OUTPUT("ready>", 1);
}

static long await_pid(void)
{
    RUN_UNTIL(*read_file("pid"));
    return strtol(read_file("pid"), NULL, 10);
}

START_TEST(terminal_has_its_size_and_type_and_can_be_resized)
{
    lay_out_terminal("stty size </dev/tty; echo $TERM >&2; read -r line; stty size; exit 5");
    terminal.columns = 132;
    terminal.term = "vt100";
    start();
    AWAIT_OUTPUT("vt100\r\n", 1);
    PB(Terminal) size = PB_INIT(TERMINAL);
    size.rows = 50;
    size.columns = 100;
    SEND(RESIZE, .resize = &size);
    type("typed\r");
    ck_assert_int_eq(finish()->exit_code, 5);
    ck_assert_str_eq(client.out.data, "24 132\r\nvt100\r\ntyped\r\n50 100\r\n");
}
END_TEST

START_TEST(all_that_a_terminal_shows_arrives)
{
    lay_out_terminal("seq 300000");
    ck_assert_int_eq(run()->state, COMPLETED);
    ck_assert_uint_eq(strlen(client.out.data), 2288895);
}
END_TEST

START_TEST(end_of_input_is_typed)
{
    lay_out_terminal("wc -c >count");
    start();
    type("no newline");
    SEND(END_OF_INPUT, .end_of_input = true);
    finish();
    ck_assert_str_eq(read_file("count"), "10\n");
}
END_TEST

START_TEST(end_of_input_that_comes_before_the_prompt_still_ends_the_shell)
{
    lay_out_terminal("read -r line; HISTFILE=/dev/null exec bash --norc --noprofile -i");
    start();
    SEND(END_OF_INPUT, .end_of_input = true);
    ck_assert_int_eq(finish()->state, COMPLETED);
    assert_contains(client.out.data, "exit\r\n");
}
END_TEST

START_TEST(interrupt_reaches_only_the_foreground)
{
    start_shell();
    type("sh -c 'echo $$ >pid; exec sleep 300'\r");
    await_pid();
    if (_i == 0)
        type("\003");
    else
        SEND(SIGNAL, .signal = SIGINT);
    AWAIT_OUTPUT("ready>", 2);
    type("exit $(($? - 100))\r");
    ck_assert_int_eq(finish()->exit_code, 128 + SIGINT - 100);
}
END_TEST

START_TEST(hang_up_ends_the_shell_and_its_command)
{
    start_shell();
    type("sh -c 'echo $$ >pid; exec sleep 300'\r");
    long pid = await_pid();
    SEND(HANG_UP, .hang_up = true);
    const PB(StepEnd) *end = finish();
    ck_assert_int_eq(end->state, CANCELLED);
    ck_assert_str_eq(end->message, "its terminal was hung up");
    ck_assert(!end->left_processes);
    ck_assert(!is_alive(pid));
}
END_TEST

START_TEST(background_outlives_the_terminal)
{
    bool hangs_up = _i == 1;
    start_shell();
    type("setsid sh -c 'echo $$ >pid; exec sleep 300' &\r");
    long pid = await_pid();
    if (hangs_up)
        SEND(HANG_UP, .hang_up = true);
    else
        type("exit\r");
    ck_assert_int_eq(finish()->left_processes, hangs_up);
    ck_assert(is_alive(pid));
    kill((pid_t)pid, SIGKILL);
}
END_TEST

START_TEST(idle_shell_ends_with_its_job)
{
    start_shell();
    kill(nodes[0].pid, SIGTERM);
    const PB(StepEnd) *end = finish();
    ck_assert_str_eq(end->message, "the job was stopped");
}
END_TEST

START_TEST(other_ranks_have_no_terminal)
{
    lay_out(2, 2, "if [ -t 0 ]; then echo terminal; else echo none; fi");
    spec.terminal = &terminal;
    run();
    ck_assert_str_eq(sorted(client.out.data), "none\nterminal\r\n");
}
END_TEST

void add_tests(TCase *tests)
{
    add_fixture(tests);
    tcase_add_test(tests, terminal_has_its_size_and_type_and_can_be_resized);
    tcase_add_test(tests, all_that_a_terminal_shows_arrives);
    tcase_add_test(tests, end_of_input_is_typed);
    tcase_add_test(tests, end_of_input_that_comes_before_the_prompt_still_ends_the_shell);
    tcase_add_loop_test(tests, interrupt_reaches_only_the_foreground, 0, 2);
    tcase_add_test(tests, hang_up_ends_the_shell_and_its_command);
    tcase_add_loop_test(tests, background_outlives_the_terminal, 0, 2);
    tcase_add_test(tests, idle_shell_ends_with_its_job);
    tcase_add_test(tests, other_ranks_have_no_terminal);
}
