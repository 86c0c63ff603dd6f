/* One mishap after another, under a stream of writes. TURMOIL_ROUNDS makes it longer. */
#include <stdlib.h>

#include "fixture.h"

enum {
    MEMBERS = 3,
    MOST_UNANSWERED = 8
};

static uint64_t acknowledged, unanswered;

static void on_verdict(const lattice_verdict *verdict, void *userdata)
{
    (void)userdata;
    unanswered--;
    if (verdict->refusal.status)
        return;
    /* Had a command been lost, its number would come again. */
    ck_assert_uint_gt(verdict->result, acknowledged);
    acknowledged = verdict->result;
}

static void propose_more(void)
{
    static uint64_t serial;
    for (struct member *member = &members[1]; member <= &members[MEMBERS]; member++) {
        lattice_command command = { &serial, sizeof(serial) };
        serial++;
        if (member->is_leading && unanswered < MOST_UNANSWERED)
            unanswered += lattice_quorum_propose(member->quorum, &command, on_verdict, NULL,
                                                 NULL) == LATTICE_OK;
    }
}

#define WRITE_UNTIL(condition) RUN_UNTIL((propose_more(), (condition)))

static void write_more(uint64_t count)
{
    uint64_t goal = acknowledged + count;
    WRITE_UNTIL(acknowledged >= goal);
}

static bool is_whole(void)
{
    for (struct member *member = &members[1]; member <= &members[MEMBERS]; member++) {
        const char *list = roster(member);
        if (strlen(list) != strlen("1L 2V 3V") || strchr(list, 'S') || !strchr(list, 'L') ||
            !count_files(member, "shared"))
            return false;
    }
    return true;
}

static void cause_mishap(uint64_t *seed)
{
    struct member *victim = &members[1 + random_below(seed, MEMBERS)];
    struct member *other = &members[1 + random_below(seed, MEMBERS)];
    uint64_t kind = random_below(seed, 4);
    if (kind == 0) {
        lattice_quorum_assign(leader()->quorum, victim->id, LATTICE_MEMBER_LEADER, NULL, NULL, NULL,
                              NULL);
        return;
    }
    (kind == 1 ? wipe : stop)(victim);
    write_more(random_below(seed, 200));
    start(victim);
    if (other == victim || random_below(seed, 2))
        return;
    write_more(random_below(seed, 100));
    stop(other);
    start(other);
}

START_TEST(nothing_acknowledged_is_lost_and_the_quorum_mends_itself)
{
    const char *wanted = getenv("TURMOIL_ROUNDS");
    uint64_t seed = (uint64_t)_i, rounds = wanted ? strtoull(wanted, NULL, 10) : 4;
    set_snapshot_entries(8);
    set_election_timeouts(SHORT_TIMEOUT_MS);
    start(&members[1]);
    for (uint32_t id = 2; id <= MEMBERS; id++)
        add(&members[id], LATTICE_MEMBER_VOTER);
    for (uint64_t round = 0; round < rounds; round++) {
        WRITE_UNTIL(is_whole());
        cause_mishap(&seed);
        write_more(20);
    }
    RUN_UNTIL(is_whole() && !unanswered);
    RUN_UNTIL(commit_on(leader(), "last") == LATTICE_OK);
    ck_assert_uint_gt(leader()->tally.count, acknowledged);
    await_agreement(leader()->tally.count);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up_members, tear_down_members);
    tcase_add_loop_test(tests, nothing_acknowledged_is_lost_and_the_quorum_mends_itself, 0, 2);
}
