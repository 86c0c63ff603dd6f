#include "system/telemetry/metrics_file.h"

#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "system/os/clock.h"
#include "system/os/file.h"

enum {
    TAIL_BYTES = 64 << 10,
    LARGEST_FILE_BYTES = 1 << 20,
};

#define BLANKS " \t"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

lattice_status lattice__metrics_file_make(const char *path, uint32_t uid, uint32_t gid,
                                          lattice_error *error)
{
    OWNED(close) int fd = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0 || (geteuid() == 0 && fchown(fd, uid, gid) != 0))
        return lattice__fail_errno(error, errno, "", "cannot make %s", path);
    return LATTICE_OK;
}

/* What follows the name on the last line that has it, or NULL. It takes the text apart. */
static const char *find_value(char *text, const char *name)
{
    const char *found = NULL;
    size_t size = strlen(name);
    if (lattice__text_starts_with(text, BYTE_ORDER_MARK))
        text += strlen(BYTE_ORDER_MARK);
    for (const char *line; (line = strsep(&text, "\r\n"));) {
        line += strspn(line, BLANKS);
        if (strncmp(line, name, size) == 0 && (!line[size] || strchr(BLANKS "=", line[size])))
            found = line + size + strspn(line + size, BLANKS "=");
    }
    return found;
}

static lattice_status parse_value(const char *name, const char *text, double *value,
                                  lattice_error *error)
{
    locale_t plain = newlocale(LC_NUMERIC_MASK, "C", NULL);
    if (!plain)
        return lattice__fail_nomem(error);
    char *end;
    double number = strtod_l(text, &end, plain);
    freelocale(plain);
    if (end == text || end[strspn(end, BLANKS)] || !isfinite(number))
        return lattice__fail(error, LATTICE_ERR_INVALID, "",
                             "$" LATTICE__METRICS_VARIABLE " gives %s as \"%.40s\", not a number",
                             name, text);
    *value = number;
    return LATTICE_OK;
}

lattice_status lattice__metrics_file_read(const char *path, const char *name, double *value,
                                          uint64_t *age_ms, lattice_error *error)
{
    OWNED(close) int fd = open(path, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0)
        return lattice__fail_errno(error, errno, "", "cannot open $" LATTICE__METRICS_VARIABLE);
    size_t room = (size_t)LESSER(status.st_size, TAIL_BYTES);
    off_t offset = status.st_size - (off_t)room;
    OWNED(lattice_free) char *text = lattice__calloc(room + 1, 1);
    if (!text)
        return lattice__fail_nomem(error);
    ssize_t size = pread(fd, text, room, offset);
    if (size < 0 || (status.st_size > LARGEST_FILE_BYTES && ftruncate(fd, 0) != 0))
        return lattice__fail_errno(error, errno, "", "cannot read $" LATTICE__METRICS_VARIABLE);
    /* A writer that keeps its offset leaves a hole once the file has been emptied. */
    for (ssize_t i = 0; i < size; i++) {
        if (!text[i])
            text[i] = '\n';
    }
    const char *found = find_value(offset ? text + strcspn(text, "\r\n") : text, name);
    if (!found)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "", "it has not reported %s", name);
    TRY(parse_value(name, found, value, error));
    uint64_t now_ms = lattice__wall_ms(), written_ms = (uint64_t)status.st_mtim.tv_sec * 1000 +
                                                       (uint64_t)status.st_mtim.tv_nsec / 1000000;
    /* One from the future would count for ever. */
    *age_ms = GREATER(now_ms, written_ms) - LESSER(now_ms, written_ms);
    return LATTICE_OK;
}
