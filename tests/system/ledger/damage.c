/* What crashes, full disks and forgers do to the files. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fixture.h"

#include "core/merkle/tree.h"

#define FIRST "entries-00000000000000000000"
#define SECOND "entries-00000000000000000012"
#define NEWEST "entries-00000000000000000024"

enum {
    SIZE = 32,
    RECORD_BYTES = 32,
    HEADER_BYTES = 24,
};

static lattice_ledger_head head;

static void fill(void)
{
    set_up();
    append_up_to(SIZE);
    head = signed_head();
    lattice_ledger_free(MOVE(ledger));
}

static struct lattice__buffer load(const char *name)
{
    struct lattice__buffer bytes = { 0 };
    assert_ok(lattice__file_read(lattice__path_join(scratch_directory, name).text, SIZE_MAX, &bytes,
                                 &last_error));
    return bytes;
}

static void save(const char *name, struct lattice__buffer bytes)
{
    assert_ok(lattice__file_replace(lattice__path_join(scratch_directory, name).text, bytes.data,
                                    bytes.size, 0600, false, &last_error));
    lattice__buffer_clear(&bytes);
}

static void flip(const char *name, size_t offset)
{
    struct lattice__buffer bytes = load(name);
    bytes.data[offset] ^= 1;
    save(name, bytes);
}

static void cut(const char *name, size_t size)
{
    ck_assert_int_eq(truncate(lattice__path_join(scratch_directory, name).text, (off_t)size), 0);
}

static void cut_index_to(uint64_t size)
{
    cut("hashes", lattice__stored_hash_count(size) * sizeof(lattice_hash));
    cut("offsets", size * sizeof(uint64_t));
}

static void assert_blamed(const lattice_ledger_head *against, uint64_t number)
{
    lattice_ledger_report report;
    ck_assert_int_eq(lattice_ledger_verify(scratch_directory, against, &report, &last_error),
                     LATTICE_ERR_CORRUPT);
    ck_assert_uint_eq(report.damaged_entry, number);
}

START_TEST(a_change_to_any_byte_of_any_record_is_blamed_on_its_entry)
{
    static const char *const segments[] = { FIRST, SECOND, NEWEST };
    for (size_t byte = 0; byte < SIZE * RECORD_BYTES; byte++) {
        size_t number = byte / RECORD_BYTES;
        flip(segments[number / 12], byte % (12 * RECORD_BYTES));
        assert_blamed(NULL, number);
        ck_assert_int_eq(reopen(), number < 24 ? LATTICE_OK : LATTICE_ERR_CORRUPT);
        if (ledger && byte % RECORD_BYTES >= HEADER_BYTES)
            ck_assert_int_eq(
                lattice_ledger_dup_entry(ledger, number, &(void *){ NULL }, &(size_t){ 0 }, NULL),
                LATTICE_ERR_CORRUPT);
        flip(segments[number / 12], byte % (12 * RECORD_BYTES));
    }
    assert_sound(&head, SIZE);
}
END_TEST

START_TEST(a_change_to_any_other_file_is_found)
{
    for (size_t position = 0; position < lattice__stored_hash_count(SIZE); position++) {
        flip("hashes", position * sizeof(lattice_hash));
        assert_blamed(NULL, lattice__size_within(position));
        flip("hashes", position * sizeof(lattice_hash));
    }
    flip("offsets", 7 * sizeof(uint64_t));
    assert_blamed(NULL, 7);
    flip("ledger", 25);
    assert_blamed(NULL, UINT64_MAX);
    ck_assert_int_eq(unlink(lattice__path_join(scratch_directory, "ledger").text), 0);
    assert_fails(reopen(), LATTICE_ERR_CORRUPT, "has lost its file");
}
END_TEST

START_TEST(a_changed_hash_of_a_pruned_entry_is_found)
{
    assert_ok(reopen());
    assert_ok(lattice_ledger_prune(ledger, 24, &last_error));
    flip("hashes", lattice__stored_hash_count(5) * sizeof(lattice_hash));
    assert_blamed(NULL, 5);
}
END_TEST

START_TEST(a_dropped_entry_is_named)
{
    struct lattice__buffer bytes = load(SECOND);
    bytes.size -= RECORD_BYTES;
    memmove(bytes.data + 2 * RECORD_BYTES, bytes.data + 3 * RECORD_BYTES,
            bytes.size - 2 * RECORD_BYTES);
    save(SECOND, bytes);
    assert_blamed(NULL, 14);
    assert_contains(last_error.message, "entry 14 ");
}
END_TEST

START_TEST(a_dropped_segment_does_not_pass_for_pruning)
{
    static const char *const segments[] = { FIRST, SECOND, NEWEST };
    ck_assert_int_eq(unlink(lattice__path_join(scratch_directory, segments[_i]).text), 0);
    assert_blamed(NULL, 12 * (uint64_t)_i);
}
END_TEST

START_TEST(reordered_entries_are_named_even_if_they_are_renumbered)
{
    struct lattice__buffer bytes = load(FIRST);
    char held[RECORD_BYTES], *fifth = bytes.data + 5 * RECORD_BYTES,
                             *ninth = bytes.data + 9 * RECORD_BYTES;
    size_t kept = _i ? sizeof(uint64_t) : 0;
    memcpy(held, fifth, RECORD_BYTES);
    memcpy(fifth + kept, ninth + kept, RECORD_BYTES - kept);
    memcpy(ninth + kept, held + kept, RECORD_BYTES - kept);
    save(FIRST, bytes);
    assert_blamed(NULL, 5);
}
END_TEST

START_TEST(a_ledger_cut_off_in_every_file_is_found_by_an_earlier_head)
{
    cut(NEWEST, 4 * RECORD_BYTES);
    assert_blamed(NULL, 28);
    cut_index_to(28);
    assert_sound(NULL, 28);
    assert_blamed(&head, 28);

    assert_ok(reopen());
    for (int i = 0; i < 5; i++)
        assert_ok(
            lattice_ledger_append(ledger, &(lattice_ledger_entry){ "forged", 6 }, 1, &last_error));
    assert_blamed(&head, UINT64_MAX);
    assert_contains(last_error.message, "not those that the head vouches for");
}
END_TEST

START_TEST(a_last_batch_that_was_torn_anywhere_is_dropped_whole)
{
    for (size_t byte = 4 * RECORD_BYTES + 1; byte < 8 * RECORD_BYTES; byte++) {
        lattice_ledger_free(MOVE(ledger));
        if (_i)
            flip(NEWEST, byte); /* Later pages can reach the disk before earlier ones. */
        else
            cut(NEWEST, byte);
        cut_index_to(28);
        assert_sound(NULL, 28);
        assert_ok(reopen());
        assert_contains(logged, "torn write");
        ck_assert_uint_eq(lattice_ledger_get_size(ledger), 28);
        assert_ok(append_batch(4));
    }
    assert_sound(&head, SIZE);
}
END_TEST

START_TEST(hashes_and_offsets_that_a_power_cut_lost_are_made_again)
{
    cut_index_to(25);
    cut("hashes", lattice__stored_hash_count(30) * sizeof(lattice_hash)); /* Which adds zeros. */
    assert_sound(&head, SIZE);
    assert_ok(reopen());
    assert_entry(31);
    append_up_to(50);
    assert_sound(&head, 50);
}
END_TEST

START_TEST(a_write_that_fails_adds_nothing_and_a_later_one_succeeds)
{
    assert_ok(reopen());
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    /* The first limit stops the segment's write, and the second that of the hashes. */
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){ _i ? 2100 : 9 * RECORD_BYTES, usual.rlim_max });
    lattice_status status = append_batch(4);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_fails(status, LATTICE_ERR_SYSTEM, "cannot write the ledger");
    assert_sound(&head, SIZE);
    append_up_to(40);
    assert_sound(&head, 40);
}
END_TEST

static _Noreturn void append_for_ever(int news)
{
    for (bool is_going = reopen() == LATTICE_OK; is_going;) {
        uint64_t size = lattice_ledger_get_size(ledger) + 3;
        is_going = append_batch(3) == LATTICE_OK && write(news, &size, sizeof(size)) > 0;
    }
    _exit(1);
}

START_TEST(verifying_beside_a_writer_and_killing_it_find_nothing_lost)
{
    uint64_t seed = 1;
    for (int life = 0; life < 20; life++) {
        int news[2];
        ck_assert_int_eq(pipe(news), 0);
        pid_t writer = fork();
        if (writer == 0)
            append_for_ever(news[1]);
        close(news[1]);
        uint64_t acknowledged = 0, count = 0, kill_at = 1 + random_below(&seed, 30);
        while (read(news[0], &acknowledged, sizeof(acknowledged)) > 0) {
            if (++count != kill_at)
                continue;
            lattice_status status =
                lattice_ledger_verify(scratch_directory, &head, NULL, &last_error);
            kill(writer, SIGKILL);
            assert_ok(status);
        }
        ck_assert_uint_ge(count, kill_at);
        waitpid(writer, NULL, 0);
        close(news[0]);
        assert_ok(reopen());
        uint64_t size = lattice_ledger_get_size(ledger);
        ck_assert(size == acknowledged || size == acknowledged + 3);
        assert_sound(&head, size);
        lattice_ledger_free(MOVE(ledger));
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, fill, tear_down);
    tcase_add_test(tests, a_change_to_any_byte_of_any_record_is_blamed_on_its_entry);
    tcase_add_test(tests, a_change_to_any_other_file_is_found);
    tcase_add_test(tests, a_changed_hash_of_a_pruned_entry_is_found);
    tcase_add_test(tests, a_dropped_entry_is_named);
    tcase_add_loop_test(tests, a_dropped_segment_does_not_pass_for_pruning, 0, 3);
    tcase_add_loop_test(tests, reordered_entries_are_named_even_if_they_are_renumbered, 0, 2);
    tcase_add_test(tests, a_ledger_cut_off_in_every_file_is_found_by_an_earlier_head);
    tcase_add_loop_test(tests, a_last_batch_that_was_torn_anywhere_is_dropped_whole, 0, 2);
    tcase_add_test(tests, hashes_and_offsets_that_a_power_cut_lost_are_made_again);
    tcase_add_loop_test(tests, a_write_that_fails_adds_nothing_and_a_later_one_succeeds, 0, 2);
    tcase_add_test(tests, verifying_beside_a_writer_and_killing_it_find_nothing_lost);
}
