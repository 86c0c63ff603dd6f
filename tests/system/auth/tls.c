/* Whom a member lets in, and what it says of the others. */
#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "../quorum/fixture.h"
#include "base/memory.h"
#include "system/net/socket.h"
#include "system/net/tls.h"

static struct member *const one = &members[1], *const two = &members[2], *const three = &members[3];

static void invite(uint32_t id, const char *address, struct outcome *outcome)
{
    assert_ok(lattice_quorum_assign(one->quorum, id, LATTICE_MEMBER_VOTER, address, keep_outcome,
                                    outcome, &last_error));
}

static void assert_kept_out(const char *address, const char *reason)
{
    static struct outcome outcome;
    invite(2, address, &outcome);
    await_log(one, reason);
    ck_assert_str_eq(roster(one), "1L");
}

START_TEST(another_clusters_data_is_refused)
{
    two->options.bootstrap = 1;
    start(one);
    start(two);
    assert_kept_out(two->address, "it holds another cluster's data");
    ck_assert_str_eq(roster(two), "2L");
}
END_TEST

START_TEST(a_certificate_from_another_ca_is_refused_by_either_side)
{
    struct member *stranger = _i ? one : two;
    certify(stranger, lattice__path_join(scratch_directory, "other").text, LATTICE_HOLDER_MEMBER,
            _i ? "1" : "2", 0);
    stranger->ca = three->ca;
    start(one);
    start(two);
    assert_kept_out(two->address, _i ? "it does not trust the CA of our certificate"
                                     : "its certificate is from another CA");
}
END_TEST

START_TEST(another_member_at_the_address_is_refused)
{
    start(one);
    start(three);
    assert_kept_out(three->address, "the server there is member 3");
}
END_TEST

/* Plays the other end of a member's connection until that closes it. Returns how many bytes the
 * member gave away. */
static size_t converse(int fd, bool is_client, struct lattice__tls_files files)
{
    struct lattice__tls *tls;
    assert_ok(lattice__tls_new(&files, &(struct lattice__log){ 0 }, &tls, &last_error));
    struct lattice__tls_session *session = lattice__tls_session_new(tls, is_client);
    OWNED(lattice__buffer_clear) struct lattice__buffer plain = { 0 };
    OWNED(lattice__buffer_clear) struct lattice__buffer sealed = { 0 };
    for (uint64_t deadline_ms = now_ms() + PATIENCE_MS;; run_members(deadline_ms, "the end")) {
        char bytes[4096];
        ssize_t size = recv(fd, bytes, sizeof(bytes), 0);
        if (size == 0 || (size < 0 && errno != EAGAIN))
            break;
        if (size > 0)
            lattice__tls_session_receive(session, bytes, (size_t)size);
        lattice__tls_session_turn(session, &plain, &sealed);
        size = sealed.size ? send(fd, sealed.data, sealed.size, MSG_NOSIGNAL) : 0;
        lattice__buffer_consume(&sealed, (size_t)GREATER(size, 0));
    }
    lattice__tls_session_free(session);
    lattice__tls_free(tls);
    close(fd);
    return plain.size;
}

START_TEST(a_caller_with_a_nodes_certificate_or_with_none_is_told_nothing)
{
    start(one);
    certify(two, pki.text, LATTICE_HOLDER_NODE, "n1", 0);
    struct lattice__endpoint endpoint;
    assert_ok(lattice__endpoint_parse_tls(one->address, 0, &endpoint, &last_error));
    struct lattice__tls_files files = { two->ca.text, _i ? two->cert.text : NULL,
                                        _i ? two->key.text : NULL };
    ck_assert_uint_eq(converse(lattice__socket_connect(&endpoint.address, NULL), true, files), 0);
}
END_TEST

START_TEST(a_node_at_a_members_address_is_told_nothing)
{
    start(one);
    certify(two, pki.text, LATTICE_HOLDER_NODE, "n1", 0);
    struct lattice__endpoint endpoint;
    int listener, fd;
    assert_ok(lattice__endpoint_parse_tls(two->address, 0, &endpoint, &last_error));
    assert_ok(lattice__socket_listen(&endpoint, NULL, &listener, &last_error));
    static struct outcome outcome;
    invite(2, two->address, &outcome);
    RUN_UNTIL((fd = lattice__socket_accept(listener, true)) >= 0);
    struct lattice__tls_files files = { two->ca.text, two->cert.text, two->key.text };
    ck_assert_uint_eq(converse(fd, false, files), 0);
    assert_contains(one->log, "its certificate is not a member's");
    close(listener);
}
END_TEST

START_TEST(a_member_needs_its_own_certificate)
{
    start(one);
    stop(one);
    certify(one, pki.text, LATTICE_HOLDER_MEMBER, "2", 0);
    assert_fails(try_start(one), LATTICE_ERR_INVALID, "belongs to member 1, not to member 2");
    certify(one, pki.text, LATTICE_HOLDER_NODE, "n1", 0);
    assert_fails(try_start(one), LATTICE_ERR_INVALID, "a member's certificate");
    one->options.tls_cert = NULL;
    assert_fails(try_start(one), LATTICE_ERR_INVALID, "a member's certificate");
}
END_TEST

START_TEST(a_file_that_cannot_be_used_is_named)
{
    struct lattice__path *files[] = { &one->ca, &one->cert, &one->key };
    for (size_t i = 0; i < ARRAY_LENGTH(files); i++) {
        struct lattice__path sound = *files[i];
        *files[i] = lattice__path_join(scratch_directory, "file");
        assert_fails(try_start(one), LATTICE_ERR_SYSTEM, files[i]->text);
        assert_ok(lattice__file_replace(files[i]->text, "words", 5, 0600, false, &last_error));
        assert_fails(try_start(one), LATTICE_ERR_INVALID, files[i]->text);
        unlink(files[i]->text);
        *files[i] = sound;
    }
    one->key = two->key;
    assert_fails(try_start(one), LATTICE_ERR_INVALID, "key values mismatch");
    chmod(two->key.text, 0644);
    assert_fails(try_start(two), LATTICE_ERR_DENIED, "other users can reach the key");
}
END_TEST

START_TEST(an_expired_certificate_is_refused_until_it_is_renewed_in_place)
{
    struct member *expired = _i ? one : two;
    const char *name = _i ? "1" : "2";
    certify(expired, pki.text, LATTICE_HOLDER_MEMBER, name, 1000);
    time_t expiry = time(NULL) + 1;
    start(one);
    start(two);
    RUN_UNTIL(time(NULL) > expiry);

    struct outcome added = { 0 };
    invite(2, two->address, &added);
    await_log(one, _i ? "it says that our certificate has expired" : "its certificate has expired");
    certify(expired, pki.text, LATTICE_HOLDER_MEMBER, name, 0);
    assert_ok(await(&added));
    assert_contains(expired->log, "read the new certificates");
}
END_TEST

START_TEST(a_replacement_that_cannot_be_used_leaves_the_earlier_certificate)
{
    start(one);
    ck_assert_int_eq(rename(three->cert.text, one->cert.text), 0);
    if (_i)
        ck_assert_int_eq(rename(three->key.text, one->key.text), 0);
    add(two, LATTICE_MEMBER_VOTER);
    assert_contains(one->log, "keeping the earlier certificates");
    assert_contains(one->log, _i ? "names another holder" : "key values mismatch");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up_members, tear_down_members);
    tcase_add_test(tests, another_clusters_data_is_refused);
    tcase_add_loop_test(tests, a_certificate_from_another_ca_is_refused_by_either_side, 0, 2);
    tcase_add_test(tests, another_member_at_the_address_is_refused);
    tcase_add_loop_test(tests, a_caller_with_a_nodes_certificate_or_with_none_is_told_nothing, 0,
                        2);
    tcase_add_test(tests, a_node_at_a_members_address_is_told_nothing);
    tcase_add_test(tests, a_member_needs_its_own_certificate);
    tcase_add_test(tests, a_file_that_cannot_be_used_is_named);
    tcase_add_loop_test(tests, an_expired_certificate_is_refused_until_it_is_renewed_in_place, 0,
                        2);
    tcase_add_loop_test(tests, a_replacement_that_cannot_be_used_leaves_the_earlier_certificate, 0,
                        2);
}
