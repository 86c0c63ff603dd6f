/* Input, output, and the stream to the client. */
#include "fixture.h"
#include "system/net/socket.h"

enum {
    LINE_COUNT = 600000 /* Of `seq`, which makes about 4 MB of them. */
};

static void make_numbers(struct lattice__buffer *text)
{
    for (int i = 1; i <= LINE_COUNT; i++)
        lattice__buffer_format(text, "%d\n", i);
}

static void assert_is_numbers(const char *text)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer numbers = { 0 };
    make_numbers(&numbers);
    ck_assert_uint_eq(strlen(text), numbers.size);
    ck_assert(strcmp(text, numbers.data) == 0);
}

/* Returns how much of `text` has been sent. */
static size_t send_what_fits(const struct lattice__buffer *text, size_t sent)
{
    while (sent < text->size && lattice__window_has_room(&client.window)) {
        size_t size = LESSER(text->size - sent, LATTICE__WINDOW_DATA_BYTES);
        SEND(DATA, .data = { size, (uint8_t *)text->data + sent });
        sent += size;
    }
    return sent;
}

START_TEST(lines_of_many_ranks_arrive_whole_and_in_order)
{
    lay_out(DEEP, DEEP, "seq 20000; printf unfinished >&2");
    spec.label = true;
    start_nodes();
    send_plan();
    attach(&client, true);
    ck_assert_int_eq(finish()->state, COMPLETED);
    long last[DEEP] = { 0 };
    bool is_in_order = true;
    for (char *at = client.out.data; *at && is_in_order; at++) {
        long rank = strtol(at, &at, 10);
        is_in_order = rank < DEEP && *at == ':' && strtol(at + 1, &at, 10) == ++last[rank];
    }
    ck_assert(is_in_order);
    for (int rank = 0; rank < DEEP; rank++)
        ck_assert_int_eq(last[rank], 20000);
    assert_contains(client.err.data, " 3: unfinished\n");
    assert_contains(client.err.data, "18: unfinished\n");
}
END_TEST

START_TEST(unbuffered_output_does_not_wait_for_the_line)
{
    lay_out(2, 2, "printf 'name? '; read -r name");
    spec.unbuffered = true;
    spec.input = "all";
    start();
    AWAIT_OUTPUT("name? ", 2);
    type("ada\n");
    ck_assert_int_eq(finish()->state, COMPLETED);
}
END_TEST

START_TEST(stalled_client_holds_the_rank_back_but_not_a_signal)
{
    lay_out(DEEP, DEEP,
            "[ $SLURM_PROCID = 18 ] || { trap '' USR1; echo >>ready; exit; };"
            "trap 'echo yes >signalled' USR1;"
            "(trap '' USR1; seq 600000; echo yes >written) & wait; wait");
    client.is_stalled = true;
    start();
    RUN_UNTIL(client.out.size > LATTICE__WINDOW_BYTES * 3 / 4);
    RUN_UNTIL(strlen(read_file("ready")) == DEEP - 1);
    SEND(SIGNAL, .signal = SIGUSR1);
    RUN_UNTIL(*read_file("signalled"));
    ck_assert_str_eq(read_file("written"), "");
    ck_assert_uint_le(client.out.size, LATTICE__WINDOW_BYTES + LATTICE__WINDOW_DATA_BYTES);
    client.is_stalled = false;
    finish();
    assert_is_numbers(client.out.data);
}
END_TEST

START_TEST(nothing_is_lost_or_repeated_when_the_tunnel_keeps_breaking)
{
    lay_out(DEEP, DEEP, "exec cat");
    spec.input = "18";
    start();
    OWNED(lattice__buffer_clear) struct lattice__buffer numbers = { 0 };
    make_numbers(&numbers);
    for (size_t sent = 0, broken_at = 0; client.out.size < numbers.size; turn()) {
        sent = send_what_fits(&numbers, sent);
        if (client.out.size > broken_at + 300000) {
            broken_at = client.out.size;
            detach(&client);
            attach(&client, false);
        }
    }
    SEND(END_OF_INPUT, .end_of_input = true);
    ck_assert_int_eq(finish()->state, COMPLETED);
    assert_is_numbers(client.out.data);
}
END_TEST

START_TEST(every_rank_can_get_all_input)
{
    lay_out(3, 4, "[ $SLURM_PROCID = 2 ] || cat >copy$SLURM_PROCID");
    spec.input = "all";
    start();
    OWNED(lattice__buffer_clear) struct lattice__buffer numbers = { 0 };
    make_numbers(&numbers);
    for (size_t sent = 0; sent < numbers.size; turn())
        sent = send_what_fits(&numbers, sent);
    SEND(END_OF_INPUT, .end_of_input = true);
    ck_assert_int_eq(finish()->state, COMPLETED);
    assert_is_numbers(read_file("copy0"));
    assert_is_numbers(read_file("copy1"));
    assert_is_numbers(read_file("copy3"));
}
END_TEST

START_TEST(rank_that_does_not_read_holds_input_back_but_not_a_signal)
{
    lay_out(1, 1, "echo up; exec sleep 300");
    start();
    AWAIT_OUTPUT("up", 1);
    OWNED(lattice__buffer_clear) struct lattice__buffer numbers = { 0 };
    make_numbers(&numbers);
    size_t sent = 0;
    for (int i = 0; i < 20; i++, turn())
        sent = send_what_fits(&numbers, sent);
    ck_assert_uint_lt(sent, 2 * LATTICE__WINDOW_BYTES);
    SEND(SIGNAL, .signal = SIGINT);
    ck_assert_uint_eq(finish()->signal, SIGINT);
}
END_TEST

static const struct {
    char *input;
    const char *output;
} inputs[] = {
    { "", "0: typed\n" },
    { "1", "1: typed\n" },
    { "none", "" },
    { "/dev/stdin", "0: typed\n1: typed\n" },
    { "in0", "0: first\n1: first\n" },
    { "in%t", "0: first\n1: second\n" },
};

START_TEST(input_goes_where_it_is_asked_to)
{
    write_file("in0", "first\n");
    write_file("in1", "second\n");
    lay_out(2, 2, "cat");
    spec.input = inputs[_i].input;
    spec.label = true;
    start();
    type("typed\n");
    SEND(END_OF_INPUT, .end_of_input = true);
    ck_assert_int_eq(finish()->state, COMPLETED);
    ck_assert_str_eq(sorted(client.out.data), inputs[_i].output);
}
END_TEST

START_TEST(new_client_takes_over_what_the_old_one_had_not_acknowledged)
{
    lay_out(1, 1, "head -n 1; head -n 1");
    client.is_stalled = true;
    start();
    type("one\n");
    AWAIT_OUTPUT("one\n", 1);
    struct client next = { 0 };
    ck_assert(lattice__window_add(&next.window,
                                  &PB_FROM_CLIENT(DATA, .data = { 4, (uint8_t *)"two\n" })));
    attach(&next, false);
    RUN_UNTIL(next.end && !next.conduit && !client.conduit);
    ck_assert_str_eq(client.end->message, "another client took over");
    ck_assert_str_eq(next.out.data, "one\ntwo\n");
    client.end = NULL;
    ck_assert_int_eq(finish()->state, COMPLETED);
    lattice__buffer_clear(&next.out);
    lattice__window_clear(&next.window);
}
END_TEST

START_TEST(client_may_come_before_the_plan_or_after_the_ranks)
{
    lay_out(1, 1, "echo hello; echo $$ >pid");
    start_nodes();
    if (_i == 0) {
        attach(&client, true);
        RUN_UNTIL(client.is_attached);
        send_plan();
    } else {
        send_plan();
        RUN_UNTIL(*read_file("pid") && !is_alive(strtol(read_file("pid"), NULL, 10)));
        attach(&client, true);
    }
    ck_assert_int_eq(finish()->state, COMPLETED);
    ck_assert_str_eq(client.out.data, "hello\n");
}
END_TEST

START_TEST(silent_callers_keep_no_client_out)
{
    lay_out(1, 1, "echo hello");
    start_nodes();
    struct lattice__endpoint root;
    assert_ok(lattice__endpoint_parse_tls("127.0.0.1", (uint16_t)nodes[0].entry.port, &root,
                                          &last_error));
    for (int i = 0; i < 60; i++)
        ck_assert_int_ge(lattice__socket_connect(&root.address, NULL), 0);
    send_plan();
    attach(&client, true);
    finish();
    ck_assert_str_eq(client.out.data, "hello\n");
}
END_TEST

START_TEST(files_are_named_by_rank_and_by_node)
{
    lay_out(2, 4, "echo out$SLURM_PROCID; echo err$SLURM_PROCID >&2");
    spec.output = "%x-%J-%2t";
    spec.error_output = "%u-%n-%N";
    spec.label = _i == 1;
    write_file("job-42.7-03", "old\n");
    ck_assert_int_eq(run()->state, COMPLETED);
    ck_assert_str_eq(read_file("job-42.7-03"), spec.label ? "3: out3\n" : "out3\n");
    ck_assert_str_eq(sorted(read_file("ada-1-n1")),
                     spec.label ? "2: err2\n3: err3\n" : "err2\nerr3\n");
    ck_assert_uint_eq(client.out.size + client.err.size, 0);
}
END_TEST

static const struct {
    char *output, *error_output;
    const char *out, *err, *file;
} own_streams[] = {
    { "/dev/stdout", "/dev/stderr", "out\n", "err\n", "" },
    { "/dev/stdout", "", "out\nerr\n", "", "" },
    { "/dev/fd/2", "file", "", "out\n", "err\n" },
    { "file", "/dev/stdout", "err\n", "", "out\n" },
};

START_TEST(names_of_standard_streams_stand_for_the_clients)
{
    lay_out(2, 2, "[ $SLURM_PROCID = 0 ] || { echo out; echo err >&2; }");
    spec.output = own_streams[_i].output;
    spec.error_output = own_streams[_i].error_output;
    ck_assert_int_eq(run()->state, COMPLETED);
    ck_assert_str_eq(client.out.data, own_streams[_i].out);
    ck_assert_str_eq(client.err.data, own_streams[_i].err);
    ck_assert_str_eq(read_file("file"), own_streams[_i].file);
}
END_TEST

START_TEST(step_without_a_client_appends_to_one_file_and_says_how_it_ended)
{
    lay_out(2, 2, "cat; [ $SLURM_PROCID = 0 ] || { echo out; echo err >&2; echo more; exit 3; }");
    spec.attached = false;
    spec.output = "log";
    spec.append = true;
    write_file("log", "old\n");
    run();
    ck_assert_str_eq(read_file("log"),
                     "old\nout\nerr\nmore\nlattice: step 42.7: rank 1 on n1 exited with code 3\n");
}
END_TEST

static const struct {
    char *input, *output;
    const char *message;
} bad_files[] = {
    { "", "no/such", "on n0: cannot open the output file " },
    { "", "no/such%t", "/no/such" },
    { "", "/dev/full", "on n0: cannot write the output file: No space left on device" },
    { "missing", "", "cannot open the input file " },
    { "/dev/fd/7", "", "/dev/fd/7 names a descriptor" },
    { "", "/proc/self/fd/5", "/proc/self/fd/5 names a descriptor" },
    { "2", "", "there is no rank 2 to take input" },
};

START_TEST(bad_file_fails_the_step)
{
    lay_out(2, 2, "echo hello; exec sleep 300");
    spec.input = bad_files[_i].input;
    spec.output = bad_files[_i].output;
    const PB(StepEnd) *end = run();
    ck_assert_int_eq(end->state, FAILED);
    assert_contains(end->message, bad_files[_i].message);
}
END_TEST

START_TEST(plan_is_not_awaited_for_ever)
{
    lay_out(2, 2, "exec sleep 300");
    short_wait = "LATTICE_TEST_PLAN_MS=50";
    start_node(&nodes[0]);
    start_node(&nodes[1]);
    const char *message = finish()->message;
    ck_assert_str_eq(message, "the step's plan did not come");
}
END_TEST

START_TEST(client_is_not_awaited_for_ever)
{
    lay_out(2, 2, "exec sleep 300");
    short_wait = "LATTICE_TEST_CLIENT_MS=50";
    start_nodes();
    send_plan();
    const char *message = finish()->message;
    ck_assert_str_eq(message, "its client has gone");
}
END_TEST

void add_tests(TCase *tests)
{
    add_fixture(tests);
    tcase_add_test(tests, lines_of_many_ranks_arrive_whole_and_in_order);
    tcase_add_test(tests, unbuffered_output_does_not_wait_for_the_line);
    tcase_add_test(tests, stalled_client_holds_the_rank_back_but_not_a_signal);
    tcase_add_test(tests, nothing_is_lost_or_repeated_when_the_tunnel_keeps_breaking);
    tcase_add_test(tests, every_rank_can_get_all_input);
    tcase_add_test(tests, rank_that_does_not_read_holds_input_back_but_not_a_signal);
    tcase_add_loop_test(tests, input_goes_where_it_is_asked_to, 0, ARRAY_LENGTH(inputs));
    tcase_add_test(tests, new_client_takes_over_what_the_old_one_had_not_acknowledged);
    tcase_add_loop_test(tests, client_may_come_before_the_plan_or_after_the_ranks, 0, 2);
    tcase_add_test(tests, silent_callers_keep_no_client_out);
    tcase_add_loop_test(tests, files_are_named_by_rank_and_by_node, 0, 2);
    tcase_add_loop_test(tests, names_of_standard_streams_stand_for_the_clients, 0,
                        ARRAY_LENGTH(own_streams));
    tcase_add_test(tests, step_without_a_client_appends_to_one_file_and_says_how_it_ended);
    tcase_add_loop_test(tests, bad_file_fails_the_step, 0, ARRAY_LENGTH(bad_files));
    tcase_add_test(tests, plan_is_not_awaited_for_ever);
    tcase_add_test(tests, client_is_not_awaited_for_ever);
}
