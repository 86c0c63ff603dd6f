#include "fixture.h"

static struct member *const one = &members[1], *const two = &members[2], *const three = &members[3];

START_TEST(a_bootstrapped_member_leads_at_once_and_a_blank_one_waits)
{
    start(one);
    start(two);
    ck_assert(one->is_leading);
    ck_assert_str_eq(roster(one), "1L");
    ck_assert_str_eq(listing(one, 1).address, one->address);
    ck_assert_uint_eq(lattice_quorum_get_id(two->quorum), 2);
    ck_assert_uint_eq(lattice_quorum_get_leader(two->quorum), 0);
    ck_assert_str_eq(roster(two), "");
}
END_TEST

START_TEST(members_on_port_0_tell_where_they_listen)
{
    one->options.listen = two->options.listen = "127.0.0.1:0";
    start(one);
    start(two);
    assert_ok(assign_on(one, 2, LATTICE_MEMBER_VOTER, lattice_quorum_get_address(two->quorum)));
    await_roster(two, "1L 2V");
    ck_assert_str_eq(listing(two, 1).address, lattice_quorum_get_address(one->quorum));
}
END_TEST

START_TEST(a_member_is_added_promoted_demoted_removed_and_added_again)
{
    form_quorum(2);
    commit_many(3);
    add(three, LATTICE_MEMBER_STANDBY);
    await_roster(three, "1L 2V 3S");
    await_agreement(3);

    assert_ok(assign_on(one, 3, LATTICE_MEMBER_VOTER, NULL));
    ck_assert_str_eq(roster(one), "1L 2V 3V");
    assert_ok(assign_on(one, 2, LATTICE_MEMBER_STANDBY, NULL));
    ck_assert_str_eq(roster(one), "1L 2S 3V");
    assert_ok(assign_on(one, 2, LATTICE_MEMBER_NONE, NULL));
    ck_assert_str_eq(roster(one), "1L 3V");
    assert_ok(assign_on(one, 2, LATTICE_MEMBER_NONE, NULL));

    commit_many(3);
    ck_assert_uint_eq(two->tally.count, 3);
    add(two, LATTICE_MEMBER_VOTER);
    await_agreement(6);
    ck_assert_uint_eq(one->leadership_count, 1);
}
END_TEST

START_TEST(the_lead_is_handed_to_a_named_voter_or_to_any)
{
    form_quorum(3);
    assert_ok(assign_on(one, 3, LATTICE_MEMBER_LEADER, NULL));
    ck_assert_ptr_eq(leader(), three);
    commit_many(1);
    assert_ok(assign_on(three, 3, LATTICE_MEMBER_LEADER, NULL));
    assert_ok(assign_on(three, 0, LATTICE_MEMBER_LEADER, NULL));
    ck_assert_ptr_ne(leader(), three);
    commit_many(1);
    await_agreement(2);
}
END_TEST

START_TEST(a_change_that_makes_no_sense_is_refused_at_once)
{
    start(one);
    add(two, LATTICE_MEMBER_STANDBY);
    const lattice_member_role voter = LATTICE_MEMBER_VOTER, lead = LATTICE_MEMBER_LEADER;
    assert_fails(assign_on(one, 0, voter, NULL), LATTICE_ERR_INVALID, "no member 0");
    assert_fails(assign_on(one, 65536, voter, NULL), LATTICE_ERR_INVALID, "no member 65536");
    assert_fails(assign_on(one, 2, 9, NULL), LATTICE_ERR_INVALID, "role 9");
    assert_fails(assign_on(one, 3, voter, "a b"), LATTICE_ERR_INVALID, "not an address");
    assert_fails(assign_on(one, 3, voter, NULL), LATTICE_ERR_NOT_FOUND, "no member 3");
    assert_fails(assign_on(one, 3, lead, three->address), LATTICE_ERR_NOT_FOUND, "no member 3");
    assert_fails(assign_on(one, 2, lead, NULL), LATTICE_ERR_STATE, "cannot lead");
    assert_fails(assign_on(one, 0, lead, NULL), LATTICE_ERR_STATE, "no other voter");
    assert_fails(assign_on(one, 1, LATTICE_MEMBER_NONE, NULL), LATTICE_ERR_STATE, "is the leader");
    assert_fails(assign_on(two, 2, voter, NULL), LATTICE_ERR_UNAVAILABLE, "does not lead");

    assert_ok(lattice_quorum_assign(one->quorum, 2, voter, NULL, NULL, NULL, &last_error));
    assert_fails(assign_on(one, 3, voter, three->address), LATTICE_ERR_STATE, "under way");
    await_roster(one, "1L 2V");
}
END_TEST

START_TEST(only_the_voter_that_is_down_may_leave_a_bare_majority)
{
    form_quorum(3);
    stop(three);
    await_roster(one, "1L 2V 3V?");
    assert_fails(assign_on(one, 2, LATTICE_MEMBER_NONE, NULL), LATTICE_ERR_STATE, "no majority");
    assert_fails(assign_on(one, 2, LATTICE_MEMBER_STANDBY, NULL), LATTICE_ERR_STATE, "no majority");
    assert_fails(assign_on(one, 3, LATTICE_MEMBER_LEADER, NULL), LATTICE_ERR_STATE, "cannot lead");
    assert_ok(assign_on(one, 3, LATTICE_MEMBER_NONE, NULL));
    assert_ok(assign_on(one, 2, LATTICE_MEMBER_NONE, NULL));
    stop(two);
    commit_many(1);
}
END_TEST

START_TEST(adding_a_member_that_is_not_there_times_out_and_changes_nothing)
{
    start(one);
    assert_fails(assign_on(one, 2, LATTICE_MEMBER_VOTER, two->address), LATTICE_ERR_TIMEOUT,
                 "Connection refused");
    ck_assert_str_eq(roster(one), "1L");
    add(two, LATTICE_MEMBER_VOTER);
}
END_TEST

START_TEST(a_lone_member_gains_a_port_and_grows)
{
    one->options.listen = NULL;
    start(one);
    ck_assert_ptr_null(lattice_quorum_get_address(one->quorum));
    commit_many(2);
    assert_fails(assign_on(one, 2, LATTICE_MEMBER_VOTER, two->address), LATTICE_ERR_STATE,
                 "no port");
    stop(one);
    one->options.listen = one->address;
    form_quorum(3);
    await_agreement(2);

    /* The log has no address for the first member, and now a wrong one for the second. */
    stop(two);
    move_to_new_port(two);
    start(two);
    await_roster(two, "1L 2V 3V");

    stop(one);
    one->options.listen = NULL;
    assert_fails(try_start(one), LATTICE_ERR_INVALID, "one of several");
}
END_TEST

START_TEST(members_that_moved_in_turn_find_each_other_after_a_restart)
{
    form_quorum(3);
    for (struct member *member = two; member <= three; member++) {
        stop(member);
        move_to_new_port(member);
        start(member);
        await_roster(member, "1L 2V 3V");
        RUN_UNTIL(strcmp(listing(one, member->id).address, member->address) == 0);
    }
    await_roster(two, "1L 2V 3V");
    stop(two);
    stop(three);
    start(two);
    start(three);
    RUN_UNTIL(listing(two, 3).is_reachable);
}
END_TEST

static bool is_replaced(const struct member *viewer, lattice_member old)
{
    lattice_member now = listing(viewer, old.id);
    return lattice_quorum_get_members(viewer->quorum, NULL, 0) == 3 && now.raft_id != old.raft_id &&
           now.role >= old.role;
}

START_TEST(a_wiped_member_returns_to_its_role_under_a_new_raft_id)
{
    form_quorum(2);
    add(three, _i ? LATTICE_MEMBER_VOTER : LATTICE_MEMBER_STANDBY);
    commit_many(3);
    lattice_member old = listing(one, 3);
    wipe(three);
    start(three);
    RUN_UNTIL(is_replaced(one, old));
    ck_assert_str_eq(roster(one), _i ? "1L 2V 3V" : "1L 2V 3S");
    assert_contains(one->log, "member 3 has lost its data");
    await_agreement(3);
}
END_TEST

START_TEST(another_leader_finishes_replacing_a_wiped_member)
{
    static const char *const stages[] = { "1L 2V 3V? 3S", "1L 2V 3S? 3S", "1L 2V 3S? 3V" };
    form_quorum(3);
    commit_many(3);
    lattice_member old = listing(one, 3);
    wipe(three);
    start(three);
    await_roster(one, stages[_i]);
    stop(one);
    start(one);
    RUN_UNTIL(is_replaced(one, old) && is_replaced(two, old) && is_replaced(three, old));
    await_agreement(3);
}
END_TEST

START_TEST(a_member_that_was_wiped_and_moved_returns_once_its_address_is_given)
{
    form_quorum(3);
    lattice_member old = listing(one, 3);
    wipe(three);
    move_to_new_port(three);
    add(three, LATTICE_MEMBER_VOTER);
    RUN_UNTIL(is_replaced(one, old));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up_members, tear_down_members);
    tcase_add_test(tests, a_bootstrapped_member_leads_at_once_and_a_blank_one_waits);
    tcase_add_test(tests, members_on_port_0_tell_where_they_listen);
    tcase_add_test(tests, a_member_is_added_promoted_demoted_removed_and_added_again);
    tcase_add_test(tests, the_lead_is_handed_to_a_named_voter_or_to_any);
    tcase_add_test(tests, a_change_that_makes_no_sense_is_refused_at_once);
    tcase_add_test(tests, only_the_voter_that_is_down_may_leave_a_bare_majority);
    tcase_add_test(tests, adding_a_member_that_is_not_there_times_out_and_changes_nothing);
    tcase_add_test(tests, a_lone_member_gains_a_port_and_grows);
    tcase_add_test(tests, members_that_moved_in_turn_find_each_other_after_a_restart);
    tcase_add_loop_test(tests, a_wiped_member_returns_to_its_role_under_a_new_raft_id, 0, 2);
    tcase_add_loop_test(tests, another_leader_finishes_replacing_a_wiped_member, 0, 3);
    tcase_add_test(tests, a_member_that_was_wiped_and_moved_returns_once_its_address_is_given);
}
