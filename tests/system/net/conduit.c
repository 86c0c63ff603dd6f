#include "system/net/conduit.h"

#include <stdlib.h>
#include <unistd.h>

#include "../../support/test.h"
#include "base/memory.h"
#include "system/net/socket.h"
#include "system/os/file.h"

enum {
    LARGE_BYTES = 3 << 20,
    LONG_MS = 600000,
};

static const uint8_t key[LATTICE__CONDUIT_KEY_BYTES] = "the key of a step";
static const uint8_t other_key[LATTICE__CONDUIT_KEY_BYTES] = "the key of another";

static struct lattice__loop loop;
static struct end {
    struct lattice__conduit *conduit;
    struct lattice__buffer received;
    const char *cause;
    size_t packets, drains, free_after;
} near, far;

static void on_packet(struct lattice__conduit *conduit, PB(StepPacket) *packet, void *userdata)
{
    struct end *end = userdata;
    ck_assert_ptr_eq(conduit, end->conduit);
    lattice__buffer_append(&end->received, packet->wireup.data, packet->wireup.len);
    if (++end->packets == end->free_after)
        lattice__conduit_free(MOVE(end->conduit));
}

static void on_closed(struct lattice__conduit *conduit, const char *cause, void *userdata)
{
    struct end *end = userdata;
    end->cause = cause;
    end->conduit = NULL;
    lattice__conduit_free(conduit);
}

static void on_drained(struct lattice__conduit *conduit, void *userdata)
{
    ck_assert_uint_eq(lattice__conduit_get_backlog(conduit), 0);
    ((struct end *)userdata)->drains++;
}

static const struct lattice__conduit_ops ops = { on_packet, on_closed, on_drained };

#define RUN_UNTIL(condition) \
    while (!(condition))     \
    assert_ok(lattice__loop_process(&loop, &last_error))

static struct lattice__conduit_options options_of(struct end *end, const uint8_t *its_key)
{
    return (struct lattice__conduit_options){ &loop, &ops, end, its_key, LARGE_BYTES + 8, LONG_MS };
}

static void start(void)
{
    near = far = (struct end){ 0 };
    assert_ok(lattice__loop_open(&loop, &last_error));
}

static void stop(void)
{
    lattice__conduit_free(near.conduit);
    lattice__conduit_free(far.conduit);
    lattice__buffer_clear(&near.received);
    lattice__buffer_clear(&far.received);
    lattice__loop_close(&loop);
}

/* Returns the other end of the connection. */
static int dial(uint64_t patience_ms)
{
    struct lattice__endpoint endpoint;
    int listener, fd;
    assert_ok(lattice__endpoint_parse("127.0.0.1:0", &endpoint, &last_error));
    assert_ok(lattice__socket_listen(&endpoint, NULL, &listener, &last_error));
    struct lattice__conduit_options options = options_of(&near, key);
    options.patience_ms = patience_ms;
    near.conduit = lattice__conduit_dial(&options, "127.0.0.1", endpoint.port);
    RUN_UNTIL((fd = lattice__socket_accept(listener, true)) >= 0 || near.cause);
    close(listener);
    return fd;
}

static void accept_with(const uint8_t *its_key, int fd)
{
    struct lattice__conduit_options options = options_of(&far, its_key);
    far.conduit = lattice__conduit_open(&options, fd);
}

static void link_up(bool is_sealed)
{
    if (is_sealed) {
        accept_with(key, dial(LONG_MS));
        return;
    }
    int ends[2];
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    struct lattice__conduit_options options = options_of(&near, NULL);
    near.conduit = lattice__conduit_open(&options, ends[0]);
    accept_with(NULL, ends[1]);
}

static void say(const struct end *end, const void *bytes, size_t size)
{
    lattice__conduit_send(end->conduit, &PB_PACKET(WIREUP, .wireup = { size, (uint8_t *)bytes }));
}

START_TEST(packets_of_any_size_arrive_in_order_both_ways)
{
    OWNED(lattice_free) uint8_t *large = lattice__calloc(LARGE_BYTES, 1);
    for (size_t i = 0; i < LARGE_BYTES; i++)
        large[i] = (uint8_t)(i % 251);
    link_up(_i);
    say(&near, "a", 1);
    say(&near, large, LARGE_BYTES);
    say(&near, "z", 1);
    say(&far, "back", 4);
    RUN_UNTIL(far.packets == 3 && near.packets == 1 && near.drains);
    ck_assert_str_eq(near.received.data, "back");
    ck_assert_uint_eq(far.received.size, LARGE_BYTES + 2);
    ck_assert(memcmp(far.received.data + 1, large, LARGE_BYTES) == 0);
    ck_assert_str_eq(far.received.data + 1 + LARGE_BYTES, "z");
}
END_TEST

START_TEST(pause_keeps_last_words_and_the_end_back)
{
    link_up(_i);
    say(&far, "hello", 5);
    RUN_UNTIL(near.packets == 1);
    lattice__conduit_pause(far.conduit, true);
    say(&near, "last", 4);
    lattice__conduit_free(MOVE(near.conduit));
    say(&far, "unheard", 7);
    for (int i = 0; i < 20; i++)
        assert_ok(lattice__loop_process(&loop, &last_error));
    ck_assert(far.packets == 0 && !far.cause);
    lattice__conduit_pause(far.conduit, false);
    RUN_UNTIL(far.cause);
    ck_assert_str_eq(far.received.data, "last");
}
END_TEST

START_TEST(owner_may_free_it_between_two_packets)
{
    link_up(_i);
    far.free_after = 1;
    say(&near, "one", 3);
    say(&near, "two", 3);
    RUN_UNTIL(near.cause);
    ck_assert_str_eq(far.received.data, "one");
    ck_assert_ptr_null(far.cause);
}
END_TEST

START_TEST(packet_over_the_limit_ends_it)
{
    OWNED(lattice_free) uint8_t *large = lattice__calloc(LARGE_BYTES + 8, 1);
    link_up(_i);
    say(&near, large, LARGE_BYTES + 8);
    RUN_UNTIL(far.cause);
    assert_contains(far.cause, "too large");
}
END_TEST

START_TEST(peer_with_another_key_is_never_heard)
{
    accept_with(other_key, dial(LONG_MS));
    say(&near, "secret", 6);
    RUN_UNTIL(far.cause && near.cause);
    assert_contains(far.cause, "does not have the key");
    ck_assert_uint_eq(far.packets, 0);
    ck_assert_uint_eq(near.drains, 0);
}
END_TEST

START_TEST(own_words_sent_back_are_refused_and_show_nothing)
{
    OWNED(close) int mirror = dial(LONG_MS);
    say(&near, "secret", 6);
    while (!near.cause) {
        char bytes[256];
        assert_ok(lattice__loop_process(&loop, &last_error));
        ssize_t size = recv(mirror, bytes, sizeof(bytes), 0);
        if (size <= 0)
            continue;
        ck_assert_ptr_null(memmem(bytes, (size_t)size, "secret", 6));
        send(mirror, bytes, (size_t)size, MSG_NOSIGNAL);
    }
    assert_contains(near.cause, "does not have the key");
}
END_TEST

START_TEST(peer_that_says_nothing_is_given_up)
{
    int mute = dial(20);
    RUN_UNTIL(near.cause);
    close(mute);
    assert_contains(near.cause, "does not answer");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, start, stop);
    tcase_add_loop_test(tests, packets_of_any_size_arrive_in_order_both_ways, 0, 2);
    tcase_add_loop_test(tests, pause_keeps_last_words_and_the_end_back, 0, 2);
    tcase_add_loop_test(tests, owner_may_free_it_between_two_packets, 0, 2);
    tcase_add_loop_test(tests, packet_over_the_limit_ends_it, 0, 2);
    tcase_add_test(tests, peer_with_another_key_is_never_heard);
    tcase_add_test(tests, own_words_sent_back_are_refused_and_show_nothing);
    tcase_add_test(tests, peer_that_says_nothing_is_given_up);
}
