#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fixture.h"

#define SNAPSHOTS "snapshot-*[0-9]"
#define SEGMENTS "0*-0*"

static struct member *const one = &members[1], *const two = &members[2], *const three = &members[3];

static off_t size_of(const char *path)
{
    struct stat file;
    ck_assert_int_eq(stat(path, &file), 0);
    return file.st_size;
}

static void flip_byte(const char *path, off_t offset)
{
    int fd = open(path, O_RDWR | O_CLOEXEC);
    unsigned char byte = 0;
    ck_assert_int_eq(pread(fd, &byte, 1, offset), 1);
    byte = ~byte;
    ck_assert_int_eq(pwrite(fd, &byte, 1, offset), 1);
    close(fd);
}

static void flip_first(const char *path)
{
    flip_byte(path, 0);
}

static void flip_last(const char *path)
{
    flip_byte(path, size_of(path) - 1);
}

static void cut_short(const char *path)
{
    ck_assert_int_eq(truncate(path, size_of(path) - 5), 0);
}

static void empty(const char *path)
{
    ck_assert_int_eq(truncate(path, 0), 0);
}

static void erase(const char *path)
{
    ck_assert_int_eq(unlink(path), 0);
}

static const struct damage {
    const char *pattern;
    void (*harm)(const char *path);
} snapshot_damages[] = {
    { SNAPSHOTS, flip_last }, { SNAPSHOTS, cut_short }, { SNAPSHOTS, empty },
    { "*.meta", flip_last },  { "*.meta", cut_short },  { "*.meta", erase },
},
  other_damages[] = {
      { SEGMENTS, flip_first }, { SEGMENTS, flip_last },     { SEGMENTS, cut_short },
      { SEGMENTS, empty },      { "metadata?", flip_first }, { "identity", erase },
      { "identity", empty },    { SNAPSHOTS, erase },
  };

static void inflict(const struct member *member, const struct damage *damage)
{
    damage->harm(last_file(member, damage->pattern).text);
}

START_TEST(a_damaged_snapshot_gives_way_to_the_one_before_with_nothing_lost)
{
    set_snapshot_entries(4);
    start(one);
    while (count_files(one, SNAPSHOTS) < 2 || one->save_count < 4)
        commit_many(1);
    struct tally before = one->tally;
    stop(one);
    inflict(one, &snapshot_damages[_i]);
    start(one);
    assert_contains(one->log, "the snapshot before it is used");
    ck_assert_uint_eq(one->tally.count, before.count);
    ck_assert_uint_eq(one->tally.hash, before.hash);
    ck_assert_uint_ge(count_files(one, "damaged-*/snapshot-*"), 1);
}
END_TEST

static const struct damage *nth_damage(size_t n)
{
    return n < ARRAY_LENGTH(other_damages) ? &other_damages[n]
                                           : &snapshot_damages[n - ARRAY_LENGTH(other_damages)];
}

START_TEST(a_lone_member_with_no_sound_copy_does_not_start)
{
    start(one);
    commit_many(3);
    stop(one);
    inflict(one, nth_damage(_i));
    for (int attempt = 0; attempt < 2; attempt++)
        assert_fails(try_start(one), LATTICE_ERR_CORRUPT, "is damaged");
    ck_assert_uint_eq(count_files(one, "damaged-*"), 0);
}
END_TEST

START_TEST(one_of_three_sets_its_damage_aside_and_is_given_everything_again)
{
    static const struct damage damages[] = { { SEGMENTS, flip_last },
                                             { SNAPSHOTS, flip_last },
                                             { "metadata?", flip_first } };
    form_quorum(3);
    commit_many(3);
    await_agreement(3);
    uint64_t old_id = listing(one, 3).raft_id;
    stop(three);
    inflict(three, &damages[_i]);
    start(three);
    assert_contains(three->log, "the other members will replace it");
    ck_assert_uint_eq(count_files(three, "damaged-*/identity"), 1);

    lattice_quorum_options again = three->options;
    again.listen = "127.0.0.1:0";
    assert_fails(lattice_quorum_new(&again, &(lattice_quorum *){ NULL }, &last_error),
                 LATTICE_ERR_EXISTS, "is using");

    RUN_UNTIL(listing(one, 3).raft_id != old_id);
    await_roster(one, "1L 2V 3V");
    await_agreement(3);
}
END_TEST

START_TEST(one_of_two_voters_keeps_its_damaged_files)
{
    form_quorum(2);
    commit_many(1);
    RUN_UNTIL(!count_files(two, "shared"));
    stop(two);
    flip_last(last_file(two, SEGMENTS).text);
    assert_fails(try_start(two), LATTICE_ERR_CORRUPT, "is damaged");
}
END_TEST

START_TEST(a_snapshot_that_rots_under_the_leader_is_taken_again)
{
    start(one);
    commit_many(3);
    inflict(one, &snapshot_damages[_i]);
    add(two, LATTICE_MEMBER_VOTER);
    assert_contains(one->log, "the snapshot on disk is damaged");
    await_agreement(3);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up_members, tear_down_members);
    tcase_add_loop_test(tests, a_damaged_snapshot_gives_way_to_the_one_before_with_nothing_lost, 0,
                        ARRAY_LENGTH(snapshot_damages));
    tcase_add_loop_test(tests, a_lone_member_with_no_sound_copy_does_not_start, 0,
                        ARRAY_LENGTH(other_damages) + ARRAY_LENGTH(snapshot_damages));
    tcase_add_loop_test(tests, one_of_three_sets_its_damage_aside_and_is_given_everything_again, 0,
                        3);
    tcase_add_test(tests, one_of_two_voters_keeps_its_damaged_files);
    tcase_add_loop_test(tests, a_snapshot_that_rots_under_the_leader_is_taken_again, 0,
                        ARRAY_LENGTH(snapshot_damages));
}
