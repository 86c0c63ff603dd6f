#include "system/confinement/gpu_files.h"

#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/error.h"
#include "base/text.h"
#include "system/os/file.h"

/* Each file's name ends in its minor number. */
static const struct family {
    const char *prefix;
    unsigned major; /* 0: the kernel chooses one for `driver`. */
    const char *driver;
} families[] = {
    { "/dev/nvidia", 195 },
    { "/dev/nvidia-caps/nvidia-cap", 0, " nvidia-caps\n" },
    { "/dev/dri/renderD", 226 },
};

static const struct family *family_of(const char *path, uint64_t *minor_number)
{
    for (size_t i = 0; i < ARRAY_LENGTH(families); i++) {
        if (lattice__text_starts_with(path, families[i].prefix) &&
            lattice__text_to_number(path + strlen(families[i].prefix), minor_number))
            return &families[i];
    }
    return NULL;
}

/* 0 if its driver is not loaded. */
static unsigned major_of(const struct family *family)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer lines = { 0 };
    if (family->major || lattice__file_read("/proc/devices", 1 << 16, &lines, NULL) != LATTICE_OK)
        return family->major;
    const char *at = lines.data ? strstr(lines.data, family->driver) : NULL;
    while (at && at > lines.data && at[-1] >= '0' && at[-1] <= '9')
        at--;
    uint64_t number = 0;
    if (at)
        lattice__text_scan_number(&at, &number);
    return (unsigned)number;
}

lattice_status lattice__gpu_file_number(const char *path, uint64_t *number, lattice_error *error)
{
    struct stat file;
    if (stat(path, &file) == 0) {
        if (!S_ISCHR(file.st_mode))
            return lattice__fail(error, LATTICE_ERR_INVALID, "Name a file such as /dev/nvidia0.",
                                 "%s is not a character device", path);
        *number = file.st_rdev;
        return LATTICE_OK;
    }
    int cause = errno;
    uint64_t minor_number;
    const struct family *family = family_of(path, &minor_number);
    unsigned major_number = family ? major_of(family) : 0;
    if (!major_number)
        return lattice__fail_errno(error, cause, "Name a file such as /dev/nvidia0.",
                                   "cannot find %s", path);
    *number = makedev(major_number, (unsigned)minor_number);
    return LATTICE_OK;
}

void lattice__gpu_file_list_kin(const char *path, struct lattice__buffer *numbers)
{
    uint64_t number;
    const struct family *family = family_of(path, &number);
    if (!family)
        return;
    char pattern[64];
    snprintf(pattern, sizeof(pattern), "%s[0-9]*", family->prefix);
    glob_t found = { 0 };
    numbers->failed |= glob(pattern, GLOB_NOSORT, NULL, &found) == GLOB_NOSPACE;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        if (lattice__gpu_file_number(found.gl_pathv[i], &number, NULL) == LATTICE_OK)
            lattice__buffer_append(numbers, &number, sizeof(number));
    }
    globfree(&found);
}
