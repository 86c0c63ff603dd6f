/* The store, with the applications' API as its writer. */
#include <lattice/checkpoint.h>

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/test.h"
#include "system/checkpoint/exchange.h"
#include "system/checkpoint/store.h"

static struct lattice__path root;
static struct lattice__store store;
static struct lattice__sealed sealed;
static struct lattice__page *page;
static int beats_until_act = -1, writer = -1;
static void (*act)(void);

static void put(const char *directory, const char *name, const char *text)
{
    assert_ok(lattice__mark_put(directory, name, text, &last_error));
}

static const char *text_of(const char *directory, const char *name)
{
    static char text[64];
    return lattice__mark_read(directory, name, text, sizeof(text)) ? text : "(missing)";
}

static struct stat stat_of(const char *directory, const char *name)
{
    struct stat file;
    ck_assert_int_eq(lstat(lattice__path_join(directory, name).text, &file), 0);
    return file;
}

/* The file system's clock moves in steps. */
static void let_its_clock_move(void)
{
    put(scratch_directory, "clock", "");
    uint64_t before = lattice__nanoseconds(stat_of(scratch_directory, "clock").st_ctim);
    while (lattice__nanoseconds(stat_of(scratch_directory, "clock").st_ctim) == before)
        put(scratch_directory, "clock", "");
}

static bool beat(void *userdata)
{
    (void)userdata;
    if (beats_until_act-- == 0)
        act();
    return true;
}

static void replace_count(void)
{
    put(store.current.text, "count", "later");
}

static void rename_count(void)
{
    ck_assert_int_eq(rename(lattice__path_join(store.current.text, "count").text,
                            lattice__path_join(store.current.text, "moved").text),
                     0);
}

static void finish_writing(void)
{
    ck_assert(lattice__write_all(writer, "2", 1));
    close(writer);
}

static void start_attempt(uint32_t attempt, const char *resume)
{
    lattice__store_init(&store, root.text, attempt);
    store.pulse.beat = beat;
    assert_ok(lattice__store_prepare(&store, resume, &last_error));
}

static void set_up(void)
{
    make_scratch_directory();
    root = lattice__path_join(scratch_directory, "deep/job 1");
    start_attempt(1, NULL);
    struct lattice__path path = lattice__path_join(scratch_directory, "page");
    const uint32_t words[LATTICE__PAGE_BYTES / 4] = { LATTICE__PAGE_MAGIC, LATTICE__PAGE_VERSION };
    assert_ok(lattice__file_replace(path.text, words, sizeof(words), 0600, false, &last_error));
    assert_ok(lattice__page_map(path.text, &page, &last_error));
    setenv(LATTICE__PAGE_VARIABLE, path.text, 1);
    setenv(LATTICE__DONE_VARIABLE, store.done.text, 1);
}

static void tear_down(void)
{
    lattice__page_unmap(page);
    remove_scratch_directory();
}

static lattice_status seal(void)
{
    lattice_status status = lattice__store_seal(&store, false, &sealed, &last_error);
    lattice__store_dismiss(&store, &sealed);
    return status;
}

static void say_done(void)
{
    let_its_clock_move();
    put(store.exchange.text, LATTICE__DONE_MARK, "");
}

static lattice_checkpoint *open_rank(uint32_t rank, uint32_t count)
{
    lattice_checkpoint *checkpoint;
    lattice_checkpoint_options options = { sizeof(options), rank, count };
    assert_ok(lattice_checkpoint_new(&options, &checkpoint, &last_error));
    return checkpoint;
}

static void write_part(lattice_checkpoint *checkpoint, const char *name, const char *text)
{
    const char *directory;
    assert_ok(lattice_checkpoint_begin(checkpoint, &directory, &last_error));
    put(directory, name, text);
    assert_ok(lattice_checkpoint_done(checkpoint, &last_error));
}

START_TEST(the_next_attempt_gets_what_was_sealed_and_not_what_came_after)
{
    struct lattice__path below = lattice__path_join(store.current.text, "odd\nname");
    mkdir(below.text, 0700);
    put(below.text, "count", "1");
    mkfifo(lattice__path_join(below.text, "pipe").text, 0600);
    say_done();
    assert_ok(seal());
    ck_assert_uint_eq(sealed.size_bytes, 1);
    ck_assert_str_eq(sealed.changed_name, "");
    put(below.text, "count", "half");
    put(store.current.text, "stray", "");
    start_attempt(2, sealed.path.text);
    ck_assert_str_eq(text_of(below.text, "count"), "1");
    ck_assert_str_eq(text_of(store.current.text, "stray"), "(missing)");
    ck_assert_uint_eq(lattice__store_latest_attempt(&store), 2);
}
END_TEST

START_TEST(a_write_after_done_or_during_the_copy_is_noted_and_loses_nothing)
{
    put(store.current.text, "count", "1");
    say_done();
    let_its_clock_move();
    act = replace_count;
    beats_until_act = _i;
    assert_ok(seal());
    ck_assert_str_ne(sealed.changed_name, "");
    const char *count = text_of(sealed.path.text, "count");
    ck_assert(strcmp(count, "1") == 0 || strcmp(count, "later") == 0);
    ck_assert_uint_eq(sealed.size_bytes, strlen(count));
    ck_assert_int_eq(seal(), LATTICE_ERR_NOT_FOUND);
}
END_TEST

START_TEST(a_file_that_is_renamed_during_the_copy_is_not_missed)
{
    put(store.current.text, "count", "1");
    say_done();
    act = rename_count;
    beats_until_act = _i;
    assert_ok(seal());
    ck_assert(strcmp(text_of(sealed.path.text, "count"), "1") == 0 ||
              strcmp(text_of(sealed.path.text, "moved"), "1") == 0);
}
END_TEST

START_TEST(a_file_is_not_copied_in_the_middle_of_a_rewrite)
{
    put(store.current.text, "count", "1");
    say_done();
    writer = open(lattice__path_join(store.current.text, "count").text, O_WRONLY | O_TRUNC);
    act = finish_writing;
    beats_until_act = 7;
    assert_ok(seal());
    ck_assert_str_eq(text_of(sealed.path.text, "count"), "2");
}
END_TEST

START_TEST(a_rewrite_that_was_cut_off_is_set_aside_unless_the_job_lives)
{
    put(store.current.text, "count", "1");
    put(store.current.text, "phase", "running");
    say_done();
    assert_ok(seal());
    say_done();
    let_its_clock_move();
    put(store.current.text, "phase", "done");
    assert_ok(seal());

    say_done();
    put(store.current.text, "count", "");
    assert_fails(lattice__store_seal(&store, false, &sealed, &last_error), LATTICE_ERR_STATE,
                 "while it wrote over count");
    ck_assert_str_eq(text_of(root.text, "unsealed/phase"), "done");
    assert_ok(lattice__store_seal(&store, true, &sealed, &last_error));
}
END_TEST

START_TEST(a_file_that_has_not_changed_is_stored_once)
{
    put(store.current.text, "weights", "w");
    put(store.current.text, "count", "1");
    say_done();
    assert_ok(seal());
    struct lattice__path first = sealed.path;
    put(store.current.text, "count", "2");
    say_done();
    assert_ok(seal());
    ck_assert_uint_eq(stat_of(sealed.path.text, "weights").st_nlink, 2);
    ck_assert_str_eq(text_of(first.text, "count"), "1");
    ck_assert_str_eq(text_of(sealed.path.text, "count"), "2");
}
END_TEST

START_TEST(what_is_written_in_next_is_never_copied)
{
    put(store.next.text, "huge", "1");
    ino_t inode = stat_of(store.next.text, "huge").st_ino;
    say_done();
    assert_ok(seal());
    ck_assert_uint_eq(stat_of(sealed.path.text, "huge").st_ino, inode);
    start_attempt(2, sealed.path.text);
    ck_assert_str_eq(text_of(store.current.text, "huge"), "(missing)");
}
END_TEST

START_TEST(nothing_is_lost_to_a_bad_start_or_to_expiry_but_its_own)
{
    put(store.current.text, "count", "1");
    assert_fails(lattice__store_prepare(&store, "/no/such", &last_error), LATTICE_ERR_SYSTEM,
                 "cannot resume from /no/such");
    start_attempt(2, NULL);
    ck_assert_str_eq(text_of(root.text, "unsealed/count"), "1");
    put(root.text, "notes", "mine");
    assert_ok(lattice__store_destroy(&store, &last_error));
    ck_assert_int_eq(unlink(lattice__path_join(root.text, "notes").text), 0);
    ck_assert_int_eq(rmdir(root.text), 0);
}
END_TEST

START_TEST(a_checkpoint_of_several_ranks_is_whole_when_the_last_is_done)
{
    lattice_checkpoint *quick = open_rank(0, 2), *slow = open_rank(1, 2);
    write_part(quick, "a", "1");
    write_part(quick, "a", "2");
    ck_assert_int_eq(seal(), LATTICE_ERR_NOT_FOUND);
    write_part(slow, "b", "1");
    assert_ok(seal());
    ck_assert_str_eq(text_of(sealed.path.text, "a"), "1");
    ck_assert_str_eq(text_of(sealed.path.text, "b"), "1");
    ck_assert_int_eq(seal(), LATTICE_ERR_NOT_FOUND);
    lattice_checkpoint_free(quick);
    lattice_checkpoint_free(slow);
}
END_TEST

START_TEST(a_hint_is_reported_until_it_is_begun_and_not_while_it_is_deferred)
{
    lattice_checkpoint *checkpoint = open_rank(0, 1);
    uint64_t granted_ms;
    assert_fails(lattice_checkpoint_defer(checkpoint, 1, NULL, &last_error), LATTICE_ERR_STATE,
                 "no checkpoint is wanted");
    lattice__page_show(page, &(struct lattice__hint){ 1, .max_deferral_ms = 3600000 });
    ck_assert_int_eq(lattice_checkpoint_poll(checkpoint), LATTICE_CHECKPOINT_ASKED);
    assert_ok(lattice_checkpoint_defer(checkpoint, UINT64_MAX, &granted_ms, &last_error));
    ck_assert_uint_eq(granted_ms, 3600000);
    ck_assert_int_eq(lattice_checkpoint_wait(checkpoint, 1), LATTICE_CHECKPOINT_NOT_ASKED);

    lattice__page_show(page, &(struct lattice__hint){ 2, .stops = true });
    ck_assert_int_eq(lattice_checkpoint_wait(checkpoint, UINT64_MAX),
                     LATTICE_CHECKPOINT_ASKED_TO_STOP);
    assert_ok(lattice_checkpoint_begin(checkpoint, &(const char *){ NULL }, &last_error));
    ck_assert_int_eq(lattice_checkpoint_poll(checkpoint), LATTICE_CHECKPOINT_NOT_ASKED);
    lattice_checkpoint_free(checkpoint);
    ck_assert_str_eq(text_of(store.exchange.text, LATTICE__FAILED_MARK), "it was left unfinished");
    ck_assert_int_eq(seal(), LATTICE_ERR_NOT_FOUND);
}
END_TEST

START_TEST(outside_a_job_it_is_inert_and_a_strange_page_is_refused)
{
    lattice_checkpoint *checkpoint;
    page->version++;
    assert_fails(lattice_checkpoint_new(NULL, &checkpoint, &last_error), LATTICE_ERR_UNSUPPORTED,
                 "is not a checkpoint page");
    unsetenv(LATTICE__PAGE_VARIABLE);
    checkpoint = open_rank(0, 0);
    ck_assert(!lattice_checkpoint_is_active(checkpoint));
    ck_assert_ptr_null(lattice_checkpoint_get_resume_directory(checkpoint));
    ck_assert_int_eq(lattice_checkpoint_wait(checkpoint, 1), LATTICE_CHECKPOINT_NOT_ASKED);
    assert_fails(lattice_checkpoint_begin(checkpoint, &(const char *){ NULL }, &last_error),
                 LATTICE_ERR_STATE, "not a job");
    lattice_checkpoint_free(checkpoint);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, the_next_attempt_gets_what_was_sealed_and_not_what_came_after);
    tcase_add_loop_test(tests, a_write_after_done_or_during_the_copy_is_noted_and_loses_nothing, 0,
                        8);
    tcase_add_loop_test(tests, a_file_that_is_renamed_during_the_copy_is_not_missed, 0, 8);
    tcase_add_test(tests, a_file_is_not_copied_in_the_middle_of_a_rewrite);
    tcase_add_test(tests, a_rewrite_that_was_cut_off_is_set_aside_unless_the_job_lives);
    tcase_add_test(tests, a_file_that_has_not_changed_is_stored_once);
    tcase_add_test(tests, what_is_written_in_next_is_never_copied);
    tcase_add_test(tests, nothing_is_lost_to_a_bad_start_or_to_expiry_but_its_own);
    tcase_add_test(tests, a_checkpoint_of_several_ranks_is_whole_when_the_last_is_done);
    tcase_add_test(tests, a_hint_is_reported_until_it_is_begun_and_not_while_it_is_deferred);
    tcase_add_test(tests, outside_a_job_it_is_inert_and_a_strange_page_is_refused);
}
