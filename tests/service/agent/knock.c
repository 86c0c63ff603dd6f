#include "service/agent/services/knock.h"

#include <stdio.h>
#include <unistd.h>

#include "../../support/test.h"
#include "system/os/file.h"

enum {
    PATIENT_MS = 600 * 1000,
    IMPATIENT_MS = 30,
};

#define OK_LINE "HTTP/1.1 200 OK\r\n"

static const struct server {
    const char *answer;   /* NULL: it never accepts. */
    const char *repeated; /* Then, for ever. With "" it stays silent, and with NULL it closes. */
    const char *failure;
    uint64_t timeout_ms;
} servers[] = {
    { OK_LINE "Content-Length: 0\r\n\r\n" },
    { "HTTP/1.0 204\n\n" },
    { "HTTP/1.1 302 Found\r\nLocation: /elsewhere\r\n\r\n" },
    { "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" OK_LINE "\r\n" },
    { OK_LINE "\r\n", "an endless body " },
    { "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 503 Busy\r\n\r\n", .failure = "status 503" },
    { "HTTP/1.1 404 Not Found\r\n\r\n", .failure = "status 404" },
    { "HTTP/1.1 2000 OK\r\n\r\n", .failure = "not HTTP" },
    { "SSH-2.0-\x1b[2J", "", "not HTTP" },
    { OK_LINE, "X-More: headers\r\n", "do not end" },
    { "", "HTTP/1.1 102 Processing\r\n\r\n", "do not end" },
    { OK_LINE, .failure = "without a whole answer" },
    { OK_LINE, "", "within 0.03 s", IMPATIENT_MS },
    { NULL, NULL, "within 0.03 s", IMPATIENT_MS },
};

static struct lattice__loop loop;
static const struct server *server;
static struct lattice__watch *watch;
static int listener, client = -1;
static char request[512], result[160];

static void on_writable(void *userdata)
{
    (void)userdata;
    send(client, server->repeated, strlen(server->repeated), MSG_NOSIGNAL | MSG_DONTWAIT);
}

static void on_request(void *userdata)
{
    (void)userdata;
    ck_assert_int_gt(recv(client, request, sizeof(request) - 1, 0), 0);
    lattice__watch_free(MOVE(watch));
    send(client, server->answer, strlen(server->answer), MSG_NOSIGNAL);
    if (!server->repeated) {
        shutdown(client, SHUT_WR);
    } else if (*server->repeated) {
        watch = lattice__watch_new(&loop, client, on_writable, NULL);
        lattice__watch_set(watch, false, true);
    }
}

static void on_connection(void *userdata)
{
    (void)userdata;
    client = accept(listener, NULL, NULL);
    lattice__watch_free(watch);
    watch = lattice__watch_new(&loop, client, on_request, NULL);
}

static void on_done(const char *failure, bool was_refused, void *userdata)
{
    (void)userdata;
    snprintf(result, sizeof(result), "%s", was_refused ? "refused" : failure ? failure : "passed");
    lattice__loop_stop(&loop);
}

static const char *knock_on(const struct server *which, const char *path, bool listens)
{
    server = which;
    assert_ok(lattice__loop_open(&loop, &last_error));
    struct lattice__knock_order order = {
        .path = path,
        .timeout_ms = server->timeout_ms ? server->timeout_ms : PATIENT_MS,
        .done = on_done,
    };
    socklen_t size = lattice__address_of("127.0.0.1", 0, &order.address);
    listener = socket(AF_INET, SOCK_STREAM, 0);
    ck_assert(bind(listener, &order.address.any, size) == 0 &&
              getsockname(listener, &order.address.any, &size) == 0 &&
              (!listens || listen(listener, 1) == 0));
    if (server->answer)
        watch = lattice__watch_new(&loop, listener, on_connection, NULL);
    struct lattice__knock *knock =
        lattice__knock_new(&loop, socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), &order);
    assert_ok(lattice__loop_run(&loop, &last_error));
    lattice__knock_free(knock);
    lattice__watch_free(MOVE(watch));
    lattice__loop_close(&loop);
    close(listener);
    if (client >= 0)
        close(lattice__move_fd(&client));
    return result;
}

START_TEST(only_a_whole_good_answer_in_time_passes)
{
    const char *expected = servers[_i].failure ? servers[_i].failure : "passed";
    knock_on(&servers[_i], "/healthz?deep=1", true);
    assert_contains(result, expected);
    if (!servers[_i].timeout_ms)
        assert_contains(request, "GET /healthz?deep=1 HTTP/1.1\r\nHost: 127.0.0.1:");
}
END_TEST

START_TEST(for_tcp_a_connection_is_enough)
{
    static const struct server silent = { NULL };
    ck_assert_str_eq(knock_on(&silent, NULL, _i), _i ? "passed" : "refused");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, only_a_whole_good_answer_in_time_passes, 0, ARRAY_LENGTH(servers));
    tcase_add_loop_test(tests, for_tcp_a_connection_is_enough, 0, 2);
}
