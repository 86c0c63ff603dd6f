/* Kernel messages that others have published, and NVIDIA's actions. The messages are
 * model-labelled. Every label is taken as it stands: none was found to be wrong. */
#include "../../support/data.h"
#include "base/buffer.h"
#include "base/text.h"
#include "fixture.h"

enum {
    MOST_ROWS = 200,
    MOST_COLUMNS = 8
};

static char contents[65536];
static char *rows[MOST_ROWS][MOST_COLUMNS];
static size_t row_count;

static void read_table(const char *name)
{
    char path[4096];
    snprintf(path, sizeof(path), "%s/kernel-logs/%s", data_directory(), name);
    FILE *file = fopen(path, "r");
    ck_assert_msg(file, "cannot read %s", path);
    contents[fread(contents, 1, sizeof(contents) - 1, file)] = '\0';
    fclose(file);
    char *rest = contents;
    strsep(&rest, "\n");
    for (row_count = 0; rest && *rest && row_count < MOST_ROWS; row_count++) {
        char *line = strsep(&rest, "\n");
        for (size_t i = 0; i < MOST_COLUMNS; i++)
            rows[row_count][i] = strsep(&line, "\t");
    }
}

enum {
    LINE,
    KIND,
    CODE,
    PCI,
    NOTE = 6
};

static const struct form {
    const char *before, *line_break, *after;
} forms[] = {
    { "", "\n", "" },
    { "\xef\xbb\xbf", "\r\n", "\r\n" },
    { "    ", "\n    ", "  \n" },
    { "[ 1843.308145] ", "\n               ", "\n" },
    { "[ 1843.308145] ", "\n[ 1843.308146] ", "\n" },
    { "[1843.308145][T12345] ", "\r\n", "\r\n" },
    { "[ 1843.308145 <    0.000012>] ", "\n", "\n" },
    { "<4>[ 1843.308145] ", "\n<4>[ 1843.308145] ", "\n" },
    { "[Sun Feb 23 16:24:18 2025] ", "\n                           ", "\n" },
    { "[Mo Mär  3 16:24:18 2025] ", "\n", "\n" },
    { "[Feb23 16:24] ", "\n              ", "\n" },
    { "[  +0.000002] ", "\n              ", "\n" },
    { "kern  :err   : [ 1843.308145] ", "\n", "\n" },
    { "kern  :warn  : 2025-01-21T04:41:44,285060+00:00 ", "\n", "\n" },
    { "\033[32m[ 1843.308145] \033[0m\033[31m", "\n", "\033[0m\n" },
    { "3,5120,18433081,-;", "\\x0a", "\n SUBSYSTEM=pci\n DEVICE=+pci:0000:18:00.0\n" },
    { "4,5120,18433081,-,caller=T2210;", "\\x0a", "\n" },
    { "Feb 16 07:20:05 gpu-01 kernel: ", "\n                               ", "\n" },
    { "Feb  6 07:20:05 gpu-01 kernel: [ 1843.308145] ", "#012", "\n" },
    { "Feb  6 07:20:05 10.1.2.3 kernel: ", "\nFeb  6 07:20:05 10.1.2.3 kernel: ", "\n" },
    { "Feb  6 07:20:05 (none) kernel: ", "#012", "\n" },
    { "Feb  6 07:20:05 gpu-01 kern.warn kernel: ", "\\n", "\n" },
    { "<4>Feb  6 07:20:05 gpu-01.example.org kernel[0]: ", "#012", "\n" },
    { "<4>1 2024-09-02T03:10:44.120551+00:00 gpu-01 kernel - - - ", "#012", "\n" },
    { "2024-09-02T03:10:44.120551+00:00 gpu-01 kernel: ", "#012", "\n" },
    { "Mon 2024-09-02 03:10:44 CEST gpu-01 kernel: ", "\n            ", "\n" },
    { "[ 1843.308145] gpu-01 kernel: ", "\n                              ", "\n" },
    { "1725246644.120551 gpu-01 kernel: ", "\n                                 ", "\n" },
    { "    MESSAGE=", "\n            ", "\n" },
    { "{\"_TRANSPORT\":\"kernel\",\"SYSLOG_FACILITY\":\"0\",\"MESSAGE\":\"", "\\n",
      "\",\"PRIORITY\":\"4\"}\n" },
    { "time=2024-09-02T03:10:44Z level=warn host=gpu-01 msg=\"", "\\n", "\"\n" },
    { "2024-09-02T03:10:44.120551Z stdout F ", "\n2024-09-02T03:10:44.120551Z stdout F ", "\n" },
    { "gpu-01: [ 1843.308145] ", "\ngpu-01:                ", "\n" },
    { "/var/log/kern.log.1:1207:Feb  6 07:20:05 gpu-01 kernel: ", "#012", "\n" },
    { "[2024-09-02 03:10:44] gpu-01: ", "\\n", "\n" },
};

static const char *without_prefix(const char *line)
{
    static const char *const ends[] = { ",-;", "+00:00 ", "kernel: ", "node06: " };
    for (size_t i = 0; i < ARRAY_LENGTH(ends); i++) {
        if (strstr(line, ends[i]))
            line = strstr(line, ends[i]) + strlen(ends[i]);
    }
    while (*line == '[' && line[1] != 'd')
        line = strstr(line, "] ") + 2;
    return line;
}

static void write_in_form(struct lattice__buffer *text, const char *message,
                          const struct form *form)
{
    lattice__buffer_append_text(text, form->before);
    while (*message) {
        size_t size = lattice__text_starts_with(message, "\\n")     ? 2
                      : lattice__text_starts_with(message, "\\x0a") ? 4
                                                                    : 0;
        if (size) {
            lattice__buffer_append_text(text, form->line_break);
            message += size + strspn(message + size, " ");
        } else {
            lattice__buffer_append(text, message++, 1);
        }
    }
    lattice__buffer_append_text(text, form->after);
}

static void check_row(char *const *row, const char *text)
{
    scan(text);
    if (strcmp(row[KIND], "none") == 0 || strcmp(row[KIND], "context") == 0) {
        ck_assert_msg(seen.count == 0 && seen.quoted_count == 0, "%s gave %s", text, seen.summary);
        return;
    }
    const struct seen_finding *found = &seen.findings[0];
    ck_assert_msg(seen.count == 1 && found->line == 1 && strcmp(found->kind, row[KIND]) == 0 &&
                      strcmp(found->code, row[CODE]) == 0 && strcmp(found->pci, row[PCI]) == 0,
                  "%s gave \"%s\"", text, seen.summary);
    if (lattice__text_starts_with(row[NOTE], "Fatal") ||
        lattice__text_ends_with(row[KIND], "_fatal") ||
        lattice__text_ends_with(row[KIND], "off_bus"))
        ck_assert_msg(found->is_fatal, "%s is not fatal", text);
    if (lattice__text_starts_with(row[NOTE], "Non") ||
        lattice__text_ends_with(row[KIND], "nonfatal") ||
        lattice__text_ends_with(row[KIND], "corrected"))
        ck_assert_msg(!found->is_fatal, "%s is fatal", text);
}

START_TEST(every_line_is_classed_as_it_is_labelled_in_every_prefix)
{
    read_table("kernel-lines.tsv");
    ck_assert_uint_ge(row_count, 92);
    for (size_t row = 0; row < row_count; row++) {
        check_row(rows[row], rows[row][LINE]);
        for (size_t i = 0; i < ARRAY_LENGTH(forms); i++) {
            OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
            write_in_form(&text, without_prefix(rows[row][LINE]), &forms[i]);
            check_row(rows[row], text.data);
        }
    }
}
END_TEST

START_TEST(a_line_that_has_been_logged_again_keeps_its_class)
{
    static const struct form relays[] = {
        { "[ 1843.308145] ", "\n", "\n" },
        { "<4>[ 1843.308145] ", "\n", "\n" },
        { "[Sun Feb 23 16:24:18 2025] ", "\n", "\n" },
        { "4,5120,18433081,-;", "\\x0a", "\n" },
        { "Feb 16 07:20:05 gpu-01 kernel: ", "#012", "\n" },
        { "2024-09-02T03:10:44.120551+00:00 gpu-01 kernel: [ 1.000000] ", "\n", "\n" },
        { "kern  :warn  : 2025-01-21T04:41:44,285060+00:00 ", "\n", "\n" },
        { "gpu-01: ", "\ngpu-01: ", "\n" },
    };
    read_table("kernel-lines.tsv");
    for (size_t row = 0; row < row_count; row++) {
        for (size_t i = 0; i < ARRAY_LENGTH(relays); i++) {
            OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
            write_in_form(&text, rows[row][LINE], &relays[i]);
            check_row(rows[row], text.data);
        }
    }
}
END_TEST

START_TEST(no_line_counts_when_a_program_has_logged_it_or_named_a_file_so)
{
    static const struct form quotations[] = {
        { "Feb  6 07:20:05 gpu-01 alice: ", "#012", "\n" },
        { "Feb  6 07:20:05 gpu-01 alice: kernel: [ 1.000000] ", "#012", "\n" },
        { "Feb  6 07:20:05 gpu-01 python[4242]: ", "\n                            ", "\n" },
        { "<14>1 2024-09-02T03:10:44Z gpu-01 alice - - - ", "#012", "\n" },
        { "12,5120,18433081,-;", "\\x0a", "\n" },
        { "<12>[ 1843.308145] ", "\\x0a", "\n" },
        { "user  :warn  : [ 1843.308145] ", "\\x0a", "\n" },
        { "{\"_TRANSPORT\":\"syslog\",\"MESSAGE\":\"", "\\n", "\"}\n" },
        { "a.out[77]: segfault at 0 ip 00401000 sp 7ffd0000 error 4 in ", "\\x0a",
          "[4000+1000]\n" },
        { "[ 1.500000] kernel: [77]: segfault at 0 ip 0 sp 0 error 4 in ", "\\x0a", "\n" },
        { "[Sun Feb 23 16:24:18 2025] [x[77]: segfault at 0 ip 0 sp 0 error 4 in ", "\\x0a", "\n" },
        { "[ 1.500000] a[77]: segfault at 0 ip 0 sp 0 error 4 in \n            ", "\\x0a", "\n" },
        { "6,7,8,-;a[77]: segfault at 0 ip 0 sp 0 error 4 in \\x0a4,8,9,-;", "\\x0a", "\n" },
        { "Out of memory: Killed process 77 (", "\\x0a", ") total-vm:4kB\n" },
        { "oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=", "\\x0a", "\n" },
        { "process '/tmp/a ", "\\x0a", "' started with executable stack\n" },
        { "[Sun Feb 23 16:24:18 2025] cgroup: /a ", "\\x0a", "\n" },
        { "2025-01-21T04:41:44,285060+00:00 cgroup: /a ", "\\x0a", "\n" },
        { "[ 1.500000] [   4242]  1000  4242   0 ", "\\x0a", "\n" },
        { "[ 1.500000] 4,1,1,[77]: segfault at 0 ip 0 sp 0 error 4 in ;", "\\x0a", "\n" },
        { "{\"a\":[77]: segfault at 0 ip 0 sp 0 error 4 in \"log\":\"", "\\x0a", "[4000+1000]\n" },
        { "Memory cgroup stats for /user.slice/a ", "\\x0a", ":\n" },
    };
    read_table("kernel-lines.tsv");
    for (size_t row = 0; row < row_count; row++) {
        for (size_t i = 0; i < ARRAY_LENGTH(quotations); i++) {
            OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
            write_in_form(&text, without_prefix(rows[row][LINE]), &quotations[i]);
            ck_assert_msg(!*scan(text.data), "%s gave %s", text.data, seen.summary);
        }
    }
}
END_TEST

START_TEST(damaged_lines_give_the_same_in_any_chunks)
{
    read_table("kernel-lines.tsv");
    uint64_t seed = 1;
    for (int round = 0; round < 200; round++) {
        OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
        for (int i = 0; i < 30; i++)
            write_in_form(&text, rows[random_below(&seed, row_count)][LINE],
                          &forms[random_below(&seed, ARRAY_LENGTH(forms))]);
        for (int i = 0; i < 60; i++)
            text.data[random_below(&seed, text.size)] =
                (char)(i % 2 ? (uint64_t)'\n' : random_below(&seed, 256));
        char whole[sizeof(seen.summary)];
        memcpy(whole, scan_in_chunks(text.data, text.size, text.size), sizeof(whole));
        ck_assert_str_eq(scan_in_chunks(text.data, text.size, 1 + random_below(&seed, 200)), whole);
    }
}
END_TEST

/* For a class that is a procedure, or is missing, what the manual gives instead. */
static const char *expected_action(uint64_t xid, const char *class)
{
    if (strcmp(class, "RESTART_APP") == 0 || strcmp(class, "IGNORE") == 0 || xid == 45 ||
        xid == 147 || xid == 148 || xid == 162)
        return "NONE";
    if (strcmp(class, "RESET_GPU") == 0 || xid == 48 || xid == 150 || xid == 159 || xid == 171 ||
        xid == 172)
        return "COMPONENT_RESET";
    return lattice__text_starts_with(class, "RESTART_") ? class : "CONTACT_SUPPORT";
}

START_TEST(each_xid_has_the_action_of_the_catalogue)
{
    read_table("xid-actions.tsv");
    ck_assert_uint_ge(row_count, 111);
    for (uint64_t xid = 0; xid < 300; xid++) {
        char line[64], expected[64];
        const char *class = "";
        for (size_t row = 0; row < row_count; row++) {
            if (strtoull(rows[row][0], NULL, 10) == xid)
                class = rows[row][2];
        }
        snprintf(line, sizeof(line), "NVRM: Xid (PCI:0000:01:00): %d, pid=1, Ch 0", (int)xid);
        snprintf(expected, sizeof(expected), "xid %d 0000:01:00 %s", (int)xid,
                 expected_action(xid, class));
        ck_assert_str_eq(scan(line), expected);
        ck_assert(seen.findings[0].is_fatal == (seen.findings[0].action != LATTICE_ACTION_NONE));
    }
}
END_TEST

void add_tests(TCase *tests)
{
    skip_without_data();
    tcase_add_test(tests, every_line_is_classed_as_it_is_labelled_in_every_prefix);
    tcase_add_test(tests, a_line_that_has_been_logged_again_keeps_its_class);
    tcase_add_test(tests, no_line_counts_when_a_program_has_logged_it_or_named_a_file_so);
    tcase_add_test(tests, damaged_lines_give_the_same_in_any_chunks);
    tcase_add_test(tests, each_xid_has_the_action_of_the_catalogue);
}
