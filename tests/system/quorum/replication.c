#include <stdlib.h>

#include "fixture.h"

static struct member *const one = &members[1], *const two = &members[2], *const three = &members[3];
static const lattice_command any_command = { "any", 3 };

START_TEST(every_member_applies_what_the_leader_commits)
{
    form_quorum(3);
    commit_many(5);
    assert_fails(commit_on(one, "refuse"), LATTICE_ERR_DENIED, "the tally refuses");
    assert_fails(commit_on(one, "garbage"), LATTICE_ERR_INVALID, "that is garbage");
    assert_ok(commit_on(one, ""));
    assert_ok(confirm_on(one));
    await_agreement(6);
    RUN_UNTIL(listing(one, 3).applied_index == listing(one, 1).applied_index);

    assert_fails(commit_on(two, "any"), LATTICE_ERR_UNAVAILABLE, "does not lead");
    assert_fails(confirm_on(two), LATTICE_ERR_UNAVAILABLE, "does not lead");
    ck_assert_uint_eq(lattice_quorum_get_leader(two->quorum), 1);
}
END_TEST

START_TEST(options_that_cannot_work_are_refused)
{
    one->options.election_timeout_ms = 1;
    assert_fails(try_start(one), LATTICE_ERR_INVALID, "election timeout");
    two->machine.restore = NULL;
    assert_fails(try_start(two), LATTICE_ERR_INVALID, "restores");
    three->options.listen = "no address";
    assert_fails(try_start(three), LATTICE_ERR_INVALID, "not an address");
    start(&members[4]);
    members[5].options.listen = members[4].address;
    assert_fails(try_start(&members[5]), LATTICE_ERR_SYSTEM, "cannot listen");
}
END_TEST

START_TEST(a_machine_that_fails_stops_its_member)
{
    start(one);
    assert_fails(
        lattice_quorum_commit(one->quorum, &(lattice_command){ "fail", 4 }, NULL, &last_error),
        LATTICE_ERR_SYSTEM, "the tally broke");
    stop(one);
    assert_fails(try_start(one), LATTICE_ERR_SYSTEM, "the tally broke");
}
END_TEST

START_TEST(a_leader_that_closes_is_replaced_without_waiting_for_the_timeout)
{
    form_quorum(3);
    commit_many(2);
    /* The followers would now wait longer than the test does. */
    set_election_timeouts(10 * PATIENCE_MS);
    for (struct member *member = two; member <= three; member++) {
        stop(member);
        start(member);
        await_roster(member, "1L 2V 3V");
    }
    stop(one);
    commit_many(1);
    ck_assert_uint_eq(leader()->tally.count, 3);
}
END_TEST

START_TEST(a_silent_leader_is_replaced_and_then_neither_commits_nor_confirms)
{
    form_quorum(3);
    commit_many(1);
    one->is_frozen = true;
    commit_many(2);

    struct outcome write = { 0 }, read = { 0 };
    assert_ok(lattice_quorum_propose(one->quorum, &any_command, keep_outcome, &write, &last_error));
    assert_ok(lattice_quorum_confirm(one->quorum, keep_outcome, &read, &last_error));
    one->is_frozen = false;
    assert_fails(await(&write), LATTICE_ERR_UNAVAILABLE, "no longer leads");
    assert_fails(await(&read), LATTICE_ERR_UNAVAILABLE, "does not lead");
    await_agreement(3);
}
END_TEST

START_TEST(five_members_outlive_two_and_a_minority_does_nothing)
{
    form_quorum(5);
    commit_many(2);
    stop(one);
    commit_many(2);
    stop(leader());
    commit_many(2);
    await_agreement(6);

    struct member *last = leader(), *follower = two;
    while (!follower->quorum || follower == last)
        follower++;
    stop(follower);
    struct outcome read = { 0 };
    assert_ok(lattice_quorum_confirm(last->quorum, keep_outcome, &read, &last_error));
    assert_fails(commit_on(last, "any"), LATTICE_ERR_UNAVAILABLE, "no longer leads");
    assert_fails(await(&read), LATTICE_ERR_UNAVAILABLE, "does not lead");
    ck_assert_uint_eq(last->tally.count, 6);
}
END_TEST

START_TEST(a_standby_makes_no_majority)
{
    form_quorum(2);
    add(three, LATTICE_MEMBER_STANDBY);
    stop(two);
    assert_fails(confirm_on(one), LATTICE_ERR_UNAVAILABLE, "does not lead");
}
END_TEST

START_TEST(nothing_is_lost_when_each_restarts_and_when_all_do)
{
    set_snapshot_entries(_i ? 4 : 0);
    form_quorum(3);
    for (struct member *member = one; member <= three; member++) {
        stop(member);
        commit_many(5);
        start(member);
        await_agreement(5 * member->id);
        RUN_UNTIL(!strchr(roster(member), '?'));
    }
    for (struct member *member = one; member <= three; member++)
        stop(member);
    for (struct member *member = one; member <= three; member++)
        start(member);
    ck_assert_uint_eq(leader()->tally.count, 15);
    await_agreement(15);
}
END_TEST

START_TEST(a_follower_far_behind_is_sent_a_snapshot)
{
    set_snapshot_entries(4);
    form_quorum(3);
    stop(three);
    unsigned saves_before = one->save_count;
    while (one->save_count < saves_before + 4)
        commit_many(1);
    start(three);
    await_agreement(one->tally.count);
    ck_assert_uint_ge(three->restore_count, 2);
}
END_TEST

START_TEST(a_large_snapshot_arrives_under_writes_without_an_election)
{
    one->tally.padding_bytes = 40 << 20;
    form_quorum(2);
    start(three);
    struct outcome added = { 0 };
    assert_ok(lattice_quorum_assign(one->quorum, 3, LATTICE_MEMBER_VOTER, three->address,
                                    keep_outcome, &added, &last_error));
    while (!added.count)
        commit_many(1);
    assert_ok(await(&added));
    await_agreement(one->tally.count);
    ck_assert_uint_eq(three->tally.padding_bytes, 40 << 20);
    ck_assert_uint_eq(three->restore_count, 1);
    ck_assert_uint_eq(one->leadership_count + two->leadership_count + three->leadership_count, 1);
}
END_TEST

START_TEST(large_commands_are_replicated_and_one_too_large_is_refused)
{
    enum {
        LARGEST_BYTES = 64 << 20
    };
    form_quorum(2);
    char *text = malloc(LARGEST_BYTES + 2);
    memset(text, 'x', LARGEST_BYTES + 1);
    text[LARGEST_BYTES + 1] = '\0';
    assert_fails(commit_on(one, text), LATTICE_ERR_LIMIT, "64 MiB");
    assert_ok(commit_on(one, text + 1));
    assert_ok(commit_on(one, text + LARGEST_BYTES - (3 << 20)));
    free(text);
    await_agreement(2);
    stop(two);
    start(two);
    await_agreement(2);
}
END_TEST

START_TEST(a_full_leader_refuses_changes_and_hands_over_when_it_can)
{
    one->options.reserve_bytes = UINT64_MAX;
    start(one);
    assert_fails(commit_on(one, "any"), LATTICE_ERR_LIMIT, "disk of member 1 is full");
    assert_ok(confirm_on(one));
    add(three, LATTICE_MEMBER_STANDBY);
    add(two, LATTICE_MEMBER_VOTER);
    RUN_UNTIL(two->is_leading);
    assert_fails(commit_on(two, "any"), LATTICE_ERR_LIMIT, "disk of member 1 is full");
    assert_ok(assign_on(two, 3, LATTICE_MEMBER_VOTER, NULL));
    commit_many(1);
    await_agreement(1);
}
END_TEST

START_TEST(freeing_answers_all_that_is_under_way_once)
{
    form_quorum(2);
    two->is_frozen = true;
    struct outcome outcomes[3] = { 0 };
    assert_ok(
        lattice_quorum_propose(one->quorum, &any_command, keep_outcome, &outcomes[0], &last_error));
    assert_ok(lattice_quorum_confirm(one->quorum, keep_outcome, &outcomes[1], &last_error));
    assert_ok(lattice_quorum_assign(
        one->quorum, _i ? 2 : 3, _i ? LATTICE_MEMBER_LEADER : LATTICE_MEMBER_VOTER,
        _i ? NULL : three->address, keep_outcome, &outcomes[2], &last_error));
    assert_ok(lattice_quorum_process(one->quorum, &last_error));
    stop(one);
    for (size_t i = 0; i < ARRAY_LENGTH(outcomes); i++) {
        ck_assert_uint_eq(outcomes[i].count, 1);
        ck_assert_int_eq(outcomes[i].verdict.refusal.status, LATTICE_ERR_UNAVAILABLE);
    }
}
END_TEST

START_TEST(either_side_may_be_freed_at_any_point_of_joining)
{
    one->tally.padding_bytes = 1 << 20;
    start(one);
    for (unsigned turns = 1; !two->restore_count; turns += 1 + turns / 3) {
        struct member *freed = _i ? one : two;
        stop(freed);
        start(freed);
        if (!two->quorum)
            start(two);
        lattice_quorum_assign(one->quorum, 2, LATTICE_MEMBER_STANDBY, two->address, NULL, NULL,
                              NULL);
        for (unsigned i = 0; i < turns && !two->restore_count; i++)
            run_members(UINT64_MAX, "");
    }
    commit_many(1);
    await_agreement(1);
    await_roster(one, "1L 2S");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up_members, tear_down_members);
    tcase_add_test(tests, every_member_applies_what_the_leader_commits);
    tcase_add_test(tests, options_that_cannot_work_are_refused);
    tcase_add_test(tests, a_machine_that_fails_stops_its_member);
    tcase_add_test(tests, a_leader_that_closes_is_replaced_without_waiting_for_the_timeout);
    tcase_add_test(tests, a_silent_leader_is_replaced_and_then_neither_commits_nor_confirms);
    tcase_add_test(tests, five_members_outlive_two_and_a_minority_does_nothing);
    tcase_add_test(tests, a_standby_makes_no_majority);
    tcase_add_loop_test(tests, nothing_is_lost_when_each_restarts_and_when_all_do, 0, 2);
    tcase_add_test(tests, a_follower_far_behind_is_sent_a_snapshot);
    tcase_add_test(tests, a_large_snapshot_arrives_under_writes_without_an_election);
    tcase_add_test(tests, large_commands_are_replicated_and_one_too_large_is_refused);
    tcase_add_test(tests, a_full_leader_refuses_changes_and_hands_over_when_it_can);
    tcase_add_loop_test(tests, freeing_answers_all_that_is_under_way_once, 0, 2);
    tcase_add_loop_test(tests, either_side_may_be_freed_at_any_point_of_joining, 0, 2);
}
