/* The source on files, FIFOs and real journal files. A file of records stands in for /dev/kmsg,
 * which is only read. */
#include "system/health/source.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../../support/test.h"
#include "core/health/event.h"
#include "system/os/file.h"

#define XID "NVRM: Xid (PCI:0000:3b:00): "
#define UUID "GPU-0a1b2c3d-1111-2222-3333-444444444444"
#define MAPPED "NVRM: GPU at PCI:0000:3b:00: " UUID
#define BOOT "aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa"
#define NEXT_BOOT "bbbbbbbb-bbbb-bbbb-bbbb-bbbbbbbbbbbb"
#define CLEARED "clear clear clear clear clear clear clear "
#define JOURNAL_WRITER "/lib/systemd/systemd-journal-remote"

static const struct lattice__source *const source = &lattice__kernel_source;
static struct lattice__source_context context;
static struct lattice__arena arena;
static struct lattice__buffer events, saved;
static void *state;
static uint64_t now_ms;

/* "CODE", with "@" if it names the GPU's UUID, "!" if it is fatal and "xN" for a count. */
static void on_event(const lattice_health_event *event, void *userdata)
{
    (void)userdata;
    bool is_healthy = event->flags & LATTICE_HEALTH_HEALTHY;
    lattice__buffer_format(
        &events, "%s%s%s", is_healthy ? "clear" : event->codes[0],
        lattice__health_pair_find(event->entities, event->entity_count, "GPU_UUID") ? "@" : "",
        event->flags & LATTICE_HEALTH_FATAL ? "!" : "");
    lattice__buffer_format(&events, event->count > 1 ? "x%zu " : " ", (size_t)event->count);
}

static void set_up(void)
{
    static const struct lattice__log silence;
    make_scratch_directory();
    ck_assert_int_eq(chdir(scratch_directory), 0);
    ck_assert_int_eq(mkdir("dev", 0700), 0);
    context = (struct lattice__source_context){
        .root = scratch_directory, .boot_id = BOOT, .log = &silence, .emit = on_event
    };
    now_ms = 1000;
}

static void stop(void)
{
    if (state)
        source->close(MOVE(state));
}

static void tear_down(void)
{
    stop();
    lattice__arena_clear(&arena);
    lattice__buffer_clear(&events);
    lattice__buffer_clear(&saved);
    remove_scratch_directory();
}

static lattice_status try_start(const char *yaml)
{
    stop();
    const struct lattice__value *settings = NULL;
    uint64_t period_ms;
    if (yaml)
        TRY(lattice__document_read(&arena, yaml, strlen(yaml), "m.yaml", &settings, &last_error));
    TRY(source->open(&context, settings, &state, &period_ms, &last_error));
    return saved.size ? source->restore(state, saved.data, saved.size, &last_error) : LATTICE_OK;
}
#define start(yaml) assert_ok(try_start(yaml))

static void forget_events(void)
{
    lattice__buffer_truncate(&events, 0);
    lattice__buffer_append_text(&events, "");
}

static const char *poll_after(uint64_t ms)
{
    forget_events();
    assert_ok(source->poll(state, now_ms += ms, &last_error));
    lattice__buffer_truncate(&saved, 0);
    source->save(state, &saved);
    return events.data;
}
#define assert_poll(expected) ck_assert_str_eq(poll_after(5000), expected)

static const char *check_for(lattice_health_occasion occasion)
{
    const lattice_health_check_request request = { sizeof(request), occasion };
    assert_ok(source->check(state, &request, &last_error));
    forget_events();
    source->restate(state);
    return events.data;
}

static bool wakes_within(int ms)
{
    return poll(&(struct pollfd){ source->get_fd(state), POLLIN }, 1, ms) == 1;
}

static void append_times(const char *path, const char *text, int times)
{
    FILE *file = fopen(path, "a");
    ck_assert_ptr_nonnull(file);
    while (times-- > 0)
        fputs(text, file);
    ck_assert_int_eq(fclose(file), 0);
}

static void append(const char *path, const char *text)
{
    append_times(path, text, 1);
}

START_TEST(an_xid_from_before_the_start_is_reported_once_across_restarts)
{
    append("dev/kmsg", "6,0,1,-;Linux version 6.8\n4,1,2,-;" MAPPED "\n4,2,3,-;" XID "79, x\n"
                       " SUBSYSTEM=pci\n");
    start(NULL);
    assert_poll(CLEARED "79@! ");
    for (int i = 0; i < 3; i++) {
        start(NULL);
        assert_poll("");
    }
    stop();
    append("dev/kmsg", "4,3,4,-;NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.\n"
                       "4,4,5,-;" XID "48, x\n");
    start(NULL);
    assert_poll("48@! ");
    ck_assert_str_eq(check_for(LATTICE_OCCASION_PERIODIC), "79@! 48@! ");
}
END_TEST

START_TEST(a_reboot_clears_every_check_before_its_own_faults)
{
    append("dev/kmsg", "4,7,2,-;" MAPPED "\n4,8,3,-;" XID "79, x\n");
    start(NULL);
    assert_poll(CLEARED "79@! ");
    unlink("dev/kmsg");
    context.boot_id = NEXT_BOOT;
    start(NULL);
    assert_fails(source->poll(state, now_ms, &last_error), LATTICE_ERR_NOT_FOUND, "dev/kmsg");
    lattice__buffer_truncate(&saved, 0);
    source->save(state, &saved);

    append("dev/kmsg", "4,0,3,-;" XID "95, x\n");
    start(NULL);
    assert_poll(CLEARED "95! ");
    ck_assert_str_eq(check_for(LATTICE_OCCASION_PERIODIC), "95! ");
}
END_TEST

START_TEST(overwritten_records_are_reported_also_across_a_restart)
{
    append("dev/kmsg", "6,100,1,-;x\n");
    start(NULL);
    assert_poll(CLEARED);
    append("dev/kmsg", "6,111,1,-;x\n");
    assert_poll("MESSAGES_LOSTx10 ");
    unlink("dev/kmsg");
    append("dev/kmsg", "4,117,1,-;" XID "79, x\n");
    start(NULL);
    assert_poll("79! MESSAGES_LOSTx5 ");
}
END_TEST

START_TEST(a_record_from_user_space_neither_forges_nor_clears)
{
    append("dev/kmsg", "4,0,1,-;" MAPPED "\n4,1,1,-;" XID "95, x\n"
                       "12,2,1,-;GPU reset executed: " UUID ", success: true\n"
                       "12,3,1,-;" XID "79, x\n"
                       "6,4,1,-;a[7]: segfault at 0 in \\x0a4,5,1,-;" XID "48, x\n");
    start(NULL);
    assert_poll(CLEARED "95@! ");
    lattice__buffer_truncate(&saved, 0);
    start("trust_root: true");
    assert_poll(CLEARED "95@! clear@ 79@! ");
    ck_assert_str_eq(check_for(LATTICE_OCCASION_PERIODIC), "79@! ");
}
END_TEST

START_TEST(a_flood_is_counted_and_delays_no_other_fault)
{
    append_times("log", XID "95, Uncontained\n", 100000);
    append("log", XID "79, x\n");
    start("{from: file, path: log}");
    assert_poll(CLEARED "95! 79! 95!x99999 ");
    ck_assert_uint_lt(saved.size, 1000);
    append_times("log", XID "95, Uncontained\n", 50);
    append("log", "NVRM: Xid (PCI:0000:4b:00): 95, x\n");
    ck_assert_str_eq(poll_after(10), "95! ");
    append_times("log", XID "95, Uncontained\n", 50);
    ck_assert_str_eq(poll_after(10), "");
    ck_assert_str_eq(poll_after(1000), "95!x100 ");
    assert_poll("");
    append("log", XID "95, Uncontained\n");
    ck_assert_str_eq(poll_after(10), "95! ");
}
END_TEST

START_TEST(a_flood_of_different_faults_pushes_out_no_fatal_one)
{
    append("log", XID "79, x\n");
    for (int i = 0; i < 1000; i++) {
        char line[256];
        snprintf(line, sizeof(line), XID "13, Exception on (GPC %d, TPC %d, SM 0): x\n", i / 9, i);
        append("log", line);
    }
    start("{from: file, path: log}");
    assert_poll(CLEARED "79! 13 13 13 13 13 13 13 13 13x992 ");
    for (int i = 0; i < 1000; i++) {
        char line[256];
        snprintf(line, sizeof(line), "pcieport %04x:00:01.0: AER: Corrected error received\n", i);
        append("log", line);
    }
    poll_after(10);
    ck_assert_ptr_eq(strstr(check_for(LATTICE_OCCASION_PERIODIC), "79! "), events.data);
}
END_TEST

START_TEST(repeats_do_not_outlive_the_reset_that_cleared_them)
{
    append("log", MAPPED "\n");
    append_times("log", XID "95, x\n", 3);
    append("log", "GPU reset executed: " UUID ", success: true\n");
    start("{from: file, path: log}");
    assert_poll(CLEARED "95@! 95@!x2 clear@ ");
    append("log", XID "95, x\n");
    ck_assert_str_eq(poll_after(1), "95@! ");
}
END_TEST

START_TEST(a_fault_that_was_reported_fails_no_later_job_or_repair)
{
    append("log", XID "95, x\n");
    start("{from: file, path: log}");
    ck_assert_str_eq(check_for(LATTICE_OCCASION_PREFLIGHT), "95! ");
    ck_assert_str_eq(check_for(LATTICE_OCCASION_PREFLIGHT), "");
    ck_assert_str_eq(check_for(LATTICE_OCCASION_PERIODIC), "95! ");
    ck_assert_str_eq(check_for(LATTICE_OCCASION_VERIFY), "");
    ck_assert_str_eq(check_for(LATTICE_OCCASION_PERIODIC), "");
    append("log", XID "48, x\n");
    ck_assert_str_eq(check_for(LATTICE_OCCASION_VERIFY), "48! ");
}
END_TEST

START_TEST(a_file_is_followed_through_half_lines_rotation_and_truncation)
{
    const char *settings = "{from: file, path: log}";
    start(settings);
    assert_fails(source->poll(state, now_ms, &last_error), LATTICE_ERR_NOT_FOUND, "log");
    append("log", XID "1");
    assert_poll(CLEARED);
    start(settings);
    assert_poll("");
    ck_assert(!wakes_within(0));
    append("log", "19, x\n");
    ck_assert(wakes_within(0));
    assert_poll("119! ");

    ck_assert_int_eq(rename("log", "log.1"), 0);
    append("log", "");
    append("log.1", XID "31, x\n");
    assert_poll("31 ");
    append("log.1", XID "43, x");
    append("log", XID "45, x\n");
    assert_poll("43 45 ");
    poll_after(1);
    ck_assert(!wakes_within(0));

    ck_assert_int_eq(truncate("log", 0), 0);
    append("log", XID "63, longer than before\n");
    ck_assert(wakes_within(0));
    assert_poll("63 ");
    context.boot_id = NEXT_BOOT;
    start(settings);
    assert_poll(CLEARED);
    stop();
    unlink("log");
    append("log", XID "64, and this is another file, and longer\n");
    start(settings);
    assert_poll("64! ");
}
END_TEST

START_TEST(a_fifo_outlives_its_writers)
{
    ck_assert_int_eq(mkfifo("log", 0600), 0);
    start("{from: file, path: log, ignore: xid.13, actions: {xid.63: component-reset}}");
    assert_poll(CLEARED);
    append("log", XID "13, x\n" XID "6");
    ck_assert(wakes_within(0));
    assert_poll("");
    ck_assert(!wakes_within(0));
    append("log", "3, x\n");
    assert_poll("63! ");
}
END_TEST

static void add_entry(const char *boot, const char *fields, const char *message)
{
    static unsigned stamp;
    char entry[512];
    stamp++;
    snprintf(entry, sizeof(entry),
             "__REALTIME_TIMESTAMP=17000000000%05u\n__MONOTONIC_TIMESTAMP=%u\n_BOOT_ID=%s%s%s%s\n"
             "%s\nMESSAGE=%s\n\n",
             stamp, stamp, boot, boot, boot, boot, fields, message);
    append("export", entry);
}

static void write_journal(const char *output)
{
    char *const words[] = { JOURNAL_WRITER, "--split-mode=none",
                            "-o",           (char *)output,
                            "export",       NULL };
    char *const environment[] = { "SYSTEMD_LOG_LEVEL=warning", NULL };
    pid_t child;
    int status;
    ck_assert_int_eq(posix_spawn(&child, words[0], NULL, NULL, words, environment), 0);
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
    unlink("export");
}

START_TEST(the_journal_gives_this_boots_kernel_messages_once)
{
    const char *settings = "{from: journal, path: dev}";
    const char *kernel = "_TRANSPORT=kernel\nSYSLOG_FACILITY=0";
    const char *reset = "GPU reset executed: " UUID ", success: true";
    add_entry("cccccccc", kernel, XID "64, an earlier boot");
    write_journal("dev/old.journal");
    start(settings);
    assert_fails(source->poll(state, now_ms, &last_error), LATTICE_ERR_NOT_FOUND, "this boot");

    add_entry("aaaaaaaa", kernel, MAPPED);
    add_entry("aaaaaaaa", kernel, XID "95, x");
    add_entry("aaaaaaaa", "_TRANSPORT=syslog\nSYSLOG_FACILITY=0\nSYSLOG_IDENTIFIER=kernel",
              XID "79, x");
    add_entry("aaaaaaaa", "_TRANSPORT=kernel\nSYSLOG_FACILITY=1", XID "79, x");
    add_entry("aaaaaaaa", "_UID=1000\nSYSLOG_IDENTIFIER=nvsentinel-gpu-reset", reset);
    add_entry("aaaaaaaa", kernel, XID "31, x");
    write_journal("dev/a.journal");
    assert_poll(CLEARED "95@! 31@ ");
    start(settings);
    assert_poll("");

    add_entry("aaaaaaaa", kernel, XID "48, x");
    add_entry("aaaaaaaa", "_UID=0\nSYSLOG_IDENTIFIER=nvsentinel-gpu-reset", reset);
    write_journal("dev/a.journal");
    ck_assert(wakes_within(60000));
    assert_poll("48@! clear@ ");

    stop();
    unlink("dev/a.journal");
    add_entry("aaaaaaaa", kernel, XID "119, after the cursor's file was vacuumed");
    write_journal("dev/b.journal");
    start(settings);
    assert_poll("119@! ");
    start(settings);
    assert_poll("");
}
END_TEST

START_TEST(the_journal_gives_what_the_ring_dropped_while_no_monitor_ran)
{
#define AT(us) "_TRANSPORT=kernel\nSYSLOG_FACILITY=0\n_SOURCE_MONOTONIC_TIMESTAMP=" #us
    assert_ok(lattice__directory_make("var/log/journal", 0700, &last_error));
    add_entry("aaaaaaaa", AT(10), XID "79, x");
    add_entry("aaaaaaaa", AT(20), XID "31, x");
    add_entry("aaaaaaaa", AT(30), XID "48, x");
    add_entry("aaaaaaaa", AT(40), XID "43, x");
    write_journal("var/log/journal/a.journal");
    append("dev/kmsg", "4,1,20,-;" XID "31, x\n");
    start(NULL);
    assert_poll(CLEARED "79! 31 ");
    unlink("dev/kmsg");
    append("dev/kmsg", "4,3,40,-;" XID "43, x\n");
    start(NULL);
    assert_poll("48! 43 MESSAGES_LOST ");
    start(NULL);
    assert_poll("");
}
END_TEST

START_TEST(the_real_ring_is_read_to_its_end)
{
    context.root = "";
    start(NULL);
    assert_contains(poll_after(1), CLEARED);
    ck_assert_int_ge(source->get_fd(state), 0);
    const char *position = strstr(saved.data, "\nkmsg\n");
    ck_assert(position && position[6] >= '1' && position[6] <= '9');
}
END_TEST

START_TEST(bad_settings_and_damaged_state_are_refused)
{
    static const char *const cases[][2] = {
        { "form: file", "m.yaml:1: " },
        { "from: syslog", "syslog" },
        { "from: file", "no file is named" },
        { "path: log", "what kind of log" },
        { "ignore: [xid.13, aer_correctd]", "aer_correctd" },
        { "actions: {xid.63: RESET}", "RESET" },
        { "actions: {xid.63: CUSTOM}", "that action" },
        { "actions: {xid.63: }", "no action" },
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++)
        assert_fails(try_start(cases[i][0]), LATTICE_ERR_INVALID, cases[i][1]);
    start("{from: file, path: dev}");
    assert_fails(source->poll(state, now_ms, &last_error), LATTICE_ERR_INVALID, "neither");

    append("dev/kmsg", "4,1,2,-;" MAPPED "\n4,2,3,-;" XID "79, x\n");
    start(NULL);
    assert_poll(CLEARED "79@! ");
    for (saved.size--; saved.size; saved.size--) {
        lattice_status status = try_start(NULL);
        ck_assert(status == LATTICE_ERR_CORRUPT || saved.data[saved.size - 1] == '\n');
    }
    lattice__buffer_append_text(&saved, "kernel-log 2\n\n\n\n");
    assert_fails(try_start(NULL), LATTICE_ERR_UNSUPPORTED, "later release");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, an_xid_from_before_the_start_is_reported_once_across_restarts);
    tcase_add_test(tests, a_reboot_clears_every_check_before_its_own_faults);
    tcase_add_test(tests, overwritten_records_are_reported_also_across_a_restart);
    tcase_add_test(tests, a_record_from_user_space_neither_forges_nor_clears);
    tcase_add_test(tests, a_flood_is_counted_and_delays_no_other_fault);
    tcase_add_test(tests, a_flood_of_different_faults_pushes_out_no_fatal_one);
    tcase_add_test(tests, repeats_do_not_outlive_the_reset_that_cleared_them);
    tcase_add_test(tests, a_fault_that_was_reported_fails_no_later_job_or_repair);
    tcase_add_test(tests, a_file_is_followed_through_half_lines_rotation_and_truncation);
    tcase_add_test(tests, a_fifo_outlives_its_writers);
    tcase_add_test(tests, bad_settings_and_damaged_state_are_refused);
    if (access(JOURNAL_WRITER, X_OK) == 0) {
        tcase_add_test(tests, the_journal_gives_this_boots_kernel_messages_once);
        tcase_add_test(tests, the_journal_gives_what_the_ring_dropped_while_no_monitor_ran);
    } else {
        puts("Skipped: the tests of the journal need systemd-journal-remote");
    }
    OWNED(close) int ring = open("/dev/kmsg", O_RDONLY | O_NONBLOCK);
    char record[8192];
    if (ring >= 0 && read(ring, record, sizeof(record)) > 0)
        tcase_add_test(tests, the_real_ring_is_read_to_its_end);
    else
        puts("Skipped: /dev/kmsg cannot be read");
    fflush(stdout);
}
