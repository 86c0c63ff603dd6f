#include "system/hardware/attribute.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "system/os/file.h"

int lattice__attribute_enter(int at, const char *path)
{
    return openat(at, path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

int lattice__attribute_enter_root(const char *root)
{
    return lattice__attribute_enter(AT_FDCWD, root && *root ? root : "/");
}

bool lattice__attribute_read(int at, const char *path, char *text, size_t capacity)
{
    text[0] = '\0';
    OWNED(close) int fd = openat(at, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    char line[512];
    ssize_t got = fd < 0 ? -1 : TEMP_FAILURE_RETRY(read(fd, line, sizeof(line) - 1));
    if (got < 0)
        return false;
    line[got] = '\0';
    size_t size = strcspn(line, "\r\n");
    while (size > 0 && (line[size - 1] == ' ' || line[size - 1] == '\t'))
        size--;
    lattice__text_format(text, capacity, "%.*s", (int)size, line);
    errno = ENODATA;
    return size > 0;
}

bool lattice__attribute_read_link(int at, const char *path, char *name, size_t capacity)
{
    name[0] = '\0';
    char target[PATH_MAX];
    ssize_t size = readlinkat(at, path, target, sizeof(target) - 1);
    if (size <= 0)
        return false;
    target[size] = '\0';
    const char *slash = strrchr(target, '/');
    lattice__text_format(name, capacity, "%s", slash ? slash + 1 : target);
    return true;
}

bool lattice__attribute_exists(int at, const char *path)
{
    struct stat status;
    return fstatat(at, path, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

DIR *lattice__attribute_list(int at, const char *path)
{
    OWNED(close) int fd = openat(at, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (listing)
        lattice__move_fd(&fd);
    return listing;
}

const char *lattice__attribute_next(DIR *listing)
{
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        if (entry->d_name[0] != '.')
            return entry->d_name;
    }
    return NULL;
}
