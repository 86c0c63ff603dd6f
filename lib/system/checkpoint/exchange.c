#include "system/checkpoint/exchange.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "system/os/random.h"

#define HINT_MARK "hint"

_Static_assert(offsetof(struct lattice__page, hint) == 8 &&
                   offsetof(struct lattice__page, started) == 32,
               "applications know the layout");

lattice_status lattice__page_map(const char *path, struct lattice__page **page,
                                 lattice_error *error)
{
    struct stat file;
    OWNED(close) int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &file) != 0)
        return lattice__fail_errno(error, errno, "", "cannot open %s", path);
    struct lattice__page *mapped = NULL;
    if (file.st_size >= LATTICE__PAGE_BYTES)
        mapped = mmap(NULL, LATTICE__PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapped == MAP_FAILED)
        return lattice__fail_errno(error, errno, "", "cannot map %s", path);
    if (!mapped || mapped->magic != LATTICE__PAGE_MAGIC ||
        mapped->version != LATTICE__PAGE_VERSION) {
        lattice__page_unmap(mapped);
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED,
                             "Build the application with the cluster's release of liblattice.",
                             "%s is not a checkpoint page of version %d", path,
                             LATTICE__PAGE_VERSION);
    }
    *page = mapped;
    return LATTICE_OK;
}

void lattice__page_unmap(struct lattice__page *page)
{
    if (page)
        munmap(page, LATTICE__PAGE_BYTES);
}

void lattice__page_show(struct lattice__page *page, const struct lattice__hint *hint)
{
    page->stops = hint->stops;
    page->reason = hint->reason;
    page->max_deferral_ms = hint->max_deferral_ms;
    page->hint = hint->number;
    syscall(SYS_futex, &page->hint, FUTEX_WAKE, INT32_MAX, NULL, NULL, 0);
}

bool lattice__page_wait(const struct lattice__page *page, uint32_t seen, uint64_t timeout_ms)
{
    struct timespec limit = { (time_t)LESSER(timeout_ms / 1000, INT32_MAX),
                              (long)(timeout_ms % 1000) * 1000000 };
    return syscall(SYS_futex, &page->hint, FUTEX_WAIT, seen, &limit, NULL, 0) == 0 ||
           errno != EINTR;
}

lattice_status lattice__mark_put(const char *exchange, const char *name, const char *text,
                                 lattice_error *error)
{
    /* Ranks on several nodes may put the same mark at once. */
    struct lattice__random_id id;
    TRY(lattice__random_id(&id, error));
    struct lattice__path draft = lattice__path_join(exchange, id.text);
    int fd = open(draft.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    bool is_written = fd >= 0 && lattice__write_all(fd, text, strlen(text));
    if (fd >= 0 && close(fd) == 0 && is_written &&
        rename(draft.text, lattice__path_join(exchange, name).text) == 0)
        return LATTICE_OK;
    int cause = errno;
    unlink(draft.text);
    return lattice__fail_errno(error, cause, "", "cannot write in %s", exchange);
}

bool lattice__mark_read(const char *exchange, const char *name, char *text, size_t capacity)
{
    OWNED(close)
    int fd = open(lattice__path_join(exchange, name).text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t size = read(fd, text, capacity - 1);
    text[GREATER(size, 0)] = '\0';
    text[strcspn(text, "\r\n")] = '\0';
    return true;
}

bool lattice__mark_take(const char *exchange, const char *name, char *text, size_t capacity)
{
    return lattice__mark_read(exchange, name, text, capacity) &&
           unlink(lattice__path_join(exchange, name).text) == 0;
}

lattice_status lattice__hint_post(const char *exchange, const struct lattice__hint *hint,
                                  lattice_error *error)
{
    char text[64];
    snprintf(text, sizeof(text), "%u %u %u %u\n", hint->number, hint->stops, hint->reason,
             hint->max_deferral_ms);
    return lattice__mark_put(exchange, HINT_MARK, text, error);
}

struct lattice__hint lattice__hint_fetch(const char *exchange)
{
    char text[64] = "";
    uint64_t words[4] = { 0 };
    lattice__mark_read(exchange, HINT_MARK, text, sizeof(text));
    const char *at = text;
    for (size_t i = 0; i < ARRAY_LENGTH(words) && lattice__text_scan_number(&at, &words[i]); i++)
        at += *at == ' ';
    return (struct lattice__hint){ (uint32_t)words[0], (uint32_t)words[1], (uint32_t)words[2],
                                   (uint32_t)words[3] };
}
