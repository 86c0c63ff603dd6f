/* systemd's journal. The position is its cursor. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <systemd/sd-journal.h>

#include "base/memory.h"
#include "base/text.h"
#include "core/kernel_log/span.h"
#include "system/health/kernel/reader.h"
#include "system/os/library.h"

#define CALLS(X)         \
    X(open)              \
    X(open_directory)    \
    X(close)             \
    X(add_match)         \
    X(add_disjunction)   \
    X(seek_head)         \
    X(seek_cursor)       \
    X(test_cursor)       \
    X(get_cursor)        \
    X(next)              \
    X(get_data)          \
    X(get_realtime_usec) \
    X(get_fd)            \
    X(process)

struct journal {
#define AS_MEMBER(name) __typeof__(sd_journal_##name) *(name);
    CALLS(AS_MEMBER)
    sd_journal *handle;
    bool is_at_unread; /* The current entry has not been scanned. */
};

static lattice_status load_library(struct journal *journal, lattice_error *error)
{
#define AS_ROW(name) { "sd_journal_" #name, offsetof(struct journal, name) },
    static const struct lattice__symbol symbols[] = { CALLS(AS_ROW) };
    static const struct lattice__library library = {
        "libsystemd.so.0",
        symbols,
        ARRAY_LENGTH(symbols),
        .failure = "cannot read the journal",
        .hint = "Install libsystemd, or set `from: kmsg`.",
    };
    return lattice__library_load(&library, journal, error);
}

static lattice_status checked(int result, lattice_error *error)
{
    return result < 0 ? lattice__fail_errno(error, -result, "", "cannot read the journal")
                      : LATTICE_OK;
}

/* This boot's entries from the kernel, and from NVSentinel's reset job if root ran it. A program
 * cannot set the fields that start with '_'. */
static lattice_status select_entries(struct journal *journal, const char *boot_id,
                                     lattice_error *error)
{
    char boot[64] = "_BOOT_ID=";
    for (size_t size = strlen(boot); *boot_id && size < sizeof(boot) - 1; boot_id++) {
        if (*boot_id != '-')
            boot[size++] = *boot_id;
    }
    const char *const matches[] = { boot,     "_TRANSPORT=kernel",
                                    NULL,     boot,
                                    "_UID=0", "SYSLOG_IDENTIFIER=nvsentinel-gpu-reset" };
    for (size_t i = 0; i < ARRAY_LENGTH(matches); i++)
        TRY(checked(matches[i] ? journal->add_match(journal->handle, matches[i], 0)
                               : journal->add_disjunction(journal->handle),
                    error));
    return LATTICE_OK;
}

static lattice_status open_files(const struct lattice__log_reader *reader, struct journal *journal,
                                 lattice_error *error)
{
    TRY(load_library(journal, error));
    const char *root = reader->context->root, *directory = reader->path ? reader->path : root;
    int result = *directory
                     ? journal->open_directory(&journal->handle, directory,
                                               reader->path ? 0 : SD_JOURNAL_OS_ROOT)
                     : journal->open(&journal->handle, SD_JOURNAL_LOCAL_ONLY | SD_JOURNAL_SYSTEM);
    if (result == -ENOENT)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "Check the `path` of the journal.",
                             "there is no directory %s", directory);
    return checked(result, error);
}

/* libsystemd passes over the files that it may not read, and every boot logs something. */
static lattice_status fail_empty(lattice_error *error)
{
    return lattice__fail(error, LATTICE_ERR_NOT_FOUND,
                         "Run as root or in the group systemd-journal, or set `from: kmsg`.",
                         "the journal shows no kernel message of this boot");
}

static lattice_status attach(struct lattice__log_reader *reader, lattice_error *error)
{
    struct journal *journal = reader->own = lattice__calloc(1, sizeof(*journal));
    if (!journal)
        return lattice__fail_nomem(error);
    TRY(open_files(reader, journal, error));
    /* Before anything is read, so that no change falls in between. */
    int fd = journal->get_fd(journal->handle);
    TRY(checked(fd, error));
    TRY(select_entries(journal, reader->context->boot_id, error));

    bool is_placed =
        reader->position[0] && journal->seek_cursor(journal->handle, reader->position) >= 0;
    if (!is_placed)
        TRY(checked(journal->seek_head(journal->handle), error));
    int found = journal->next(journal->handle);
    TRY(checked(found, error));
    if (!found && !is_placed)
        return fail_empty(error);
    /* If the cursor's own entry has been vacuumed, this is a later one. */
    journal->is_at_unread =
        found && (!is_placed || journal->test_cursor(journal->handle, reader->position) <= 0);
    reader->wake_fd = fd;
    return LATTICE_OK;
}

/* Lent until the next call. Empty if the entry has none. */
static struct span field(const struct journal *journal, const char *name)
{
    const void *data;
    size_t size;
    if (journal->get_data(journal->handle, name, &data, &size) < 0 || size <= strlen(name))
        return span_of("");
    return (struct span){ (const char *)data + strlen(name) + 1, (const char *)data + size };
}

static uint64_t uptime_of(const struct journal *journal)
{
    uint64_t uptime_us = 0;
    struct span stamp = field(journal, "_SOURCE_MONOTONIC_TIMESTAMP");
    take_number(&stamp, &uptime_us);
    return uptime_us;
}

static void read_entry(struct lattice__log_reader *reader, const struct journal *journal)
{
    bool is_from_ring = equals(field(journal, "_TRANSPORT"), "kernel");
    /* What a program writes to /dev/kmsg has that transport too, but another facility. */
    if (is_from_ring && !reader->trusts_root && !equals(field(journal, "SYSLOG_FACILITY"), "0"))
        return;
    uint64_t uptime_us = uptime_of(journal), wall_us = 0;
    journal->get_realtime_usec(journal->handle, &wall_us);
    reader->message_ms = wall_us / 1000;
    struct span message = field(journal, "MESSAGE");
    if (is_from_ring || starts(message, "GPU reset executed: "))
        lattice_kernel_log_add_message(reader->scanner, message.at, span_size(message), uptime_us);
}

static lattice_status read_journal(struct lattice__log_reader *reader, lattice_error *error)
{
    struct journal *journal = reader->own;
    TRY(checked(journal->process(journal->handle), error));
    int found = journal->is_at_unread ? 1 : journal->next(journal->handle);
    journal->is_at_unread = false;
    for (; found > 0; found = journal->next(journal->handle)) {
        char *cursor;
        TRY(checked(journal->get_cursor(journal->handle, &cursor), error));
        lattice__text_format(reader->position, sizeof(reader->position), "%s", cursor);
        free(cursor);
        read_entry(reader, journal);
    }
    return checked(found, error);
}

static void close_journal_at_exit(const struct journal *journal)
{
    if (journal->handle)
        journal->close(journal->handle);
}

static void detach(struct lattice__log_reader *reader)
{
    close_journal_at_exit(reader->own);
}

lattice_status lattice__journal_read_between(struct lattice__log_reader *reader, uint64_t after_us,
                                             uint64_t before_us, lattice_error *error)
{
    OWNED(close_journal) struct journal journal = { 0 };
    TRY(open_files(reader, &journal, error));
    TRY(select_entries(&journal, reader->context->boot_id, error));
    int found = journal.next(journal.handle);
    if (found == 0)
        return fail_empty(error);
    for (uint64_t uptime_us; found > 0 && (uptime_us = uptime_of(&journal)) < before_us;
         found = journal.next(journal.handle)) {
        if (uptime_us > after_us)
            read_entry(reader, &journal);
    }
    return checked(found, error);
}

const struct lattice__log_kind lattice__journal_log = { "journal", false, attach, read_journal,
                                                        detach };
