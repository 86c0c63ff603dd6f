/* Copies a ledger's files, and removes a backup's. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"
#include "system/history/backup.h"
#include "system/os/listing.h"

static struct lattice__path ledger_file(const char *directory, const char *name)
{
    return lattice__path_join(lattice__path_join(directory, LATTICE__LEDGER_DIRECTORY).text, name);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(a, b);
}

lattice_status lattice__ledger_measure(const char *directory, struct lattice__ledger_extent *extent,
                                       lattice_error *error)
{
    OWNED(closedir) DIR *listing = opendir(ledger_file(directory, ".").text);
    if (!listing)
        return lattice__fail_errno(error, errno, "", "cannot read the ledger in %s", directory);
    size_t capacity = 0;
    for (struct dirent *each; (each = readdir(listing));) {
        struct stat file;
        if (fstatat(dirfd(listing), each->d_name, &file, 0) != 0 || !S_ISREG(file.st_mode) ||
            strcmp(each->d_name, "lock") == 0)
            continue;
        if (!RESERVE(extent->files, capacity, extent->count + 1))
            return lattice__fail_nomem(error);
        struct lattice__file_size *size = &extent->files[extent->count++];
        snprintf(size->name, sizeof(size->name), "%s", each->d_name);
        size->bytes = (uint64_t)file.st_size;
    }
    if (extent->count)
        qsort(extent->files, extent->count, sizeof(*extent->files), by_name);
    return LATTICE_OK;
}

/* False leaves the cause in errno. */
static bool copy_start(const char *from, const char *to, uint64_t bytes)
{
    OWNED(close) int source = open(from, O_RDONLY | O_CLOEXEC);
    OWNED(close)
    int copy = source < 0 ? -1 : open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    for (ssize_t sent; copy >= 0 && bytes; bytes -= (uint64_t)sent) {
        errno = ENODATA;
        sent = sendfile(copy, source, NULL, bytes);
        if (sent <= 0)
            return false;
    }
    return copy >= 0 && fsync(copy) == 0;
}

static bool link_from(const char *earlier, const struct lattice__file_size *file, const char *to)
{
    struct lattice__path path = ledger_file(earlier, file->name);
    struct stat found;
    return lattice__text_starts_with(file->name, "entries-") && stat(path.text, &found) == 0 &&
           (uint64_t)found.st_size == file->bytes && link(path.text, to) == 0;
}

lattice_status lattice__ledger_copy(const char *from, const struct lattice__ledger_extent *extent,
                                    const char *earlier, const char *to, lattice_error *error)
{
    struct lattice__path directory = lattice__path_join(to, LATTICE__LEDGER_DIRECTORY);
    TRY(lattice__directory_make(directory.text, 0700, error));
    for (const struct lattice__file_size *file = extent->files;
         file < extent->files + extent->count; file++) {
        struct lattice__path path = ledger_file(to, file->name);
        if (!(earlier && link_from(earlier, file, path.text)) &&
            !copy_start(ledger_file(from, file->name).text, path.text, file->bytes))
            return lattice__fail_errno(error, errno, "Check the disk.", "cannot write %s",
                                       path.text);
    }
    return lattice__sync(directory.text) ? LATTICE_OK
                                         : lattice__fail_errno(error, errno, "Check the disk.",
                                                               "cannot write %s", directory.text);
}
