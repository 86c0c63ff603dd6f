#include "system/logs/store.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>

#include "base/error.h"
#include "system/os/listing.h"

enum {
    TIME_TO_LOCK_SECONDS = 600
};

struct lattice__path lattice__log_path(const char *store, const struct lattice__log_file *file)
{
    const char *folder = file->kind == LATTICE__LOG_SEGMENT ? LATTICE__LOG_SPOOL : file->job.text;
    return lattice__path_join(lattice__path_join(store, folder).text, lattice__log_name(file).text);
}

lattice_status lattice__log_store_list(const char *store, const char *folder,
                                       lattice__name_visitor *visit, void *userdata,
                                       lattice_error *error)
{
    struct lattice__path path = lattice__path_join(store, folder);
    OWNED(closedir) DIR *listing = opendir(path.text);
    if (!listing && errno != ENOENT)
        return lattice__fail_errno(error, errno, "", "cannot list %s", path.text);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        if (entry->d_name[0] != '.')
            TRY(visit(userdata, entry->d_name, error));
    }
    return LATTICE_OK;
}

static lattice_status stop_at_any(void *userdata, const char *name, lattice_error *error)
{
    (void)userdata, (void)name, (void)error;
    return LATTICE_ERR_EXISTS;
}

bool lattice__log_store_has_any(const char *store, const char *folder)
{
    return lattice__log_store_list(store, folder, stop_at_any, NULL, NULL) == LATTICE_ERR_EXISTS;
}

bool lattice__log_segment_is_closed(const char *path)
{
    OWNED(close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat file;
    /* One that is empty may be about to be locked. */
    return fd >= 0 && fstat(fd, &file) == 0 &&
           (file.st_size || file.st_mtime + TIME_TO_LOCK_SECONDS < time(NULL)) &&
           flock(fd, LOCK_SH | LOCK_NB) == 0;
}

static lattice_status stop_if_closed(void *store, const char *name, lattice_error *error)
{
    (void)error;
    struct lattice__log_file file;
    bool is_closed = lattice__log_segment_parse(name, &file) &&
                     lattice__log_segment_is_closed(lattice__log_path(store, &file).text);
    return is_closed ? LATTICE_ERR_EXISTS : LATTICE_OK;
}

bool lattice__log_store_has_closed_segment(const char *store)
{
    return lattice__log_store_list(store, LATTICE__LOG_SPOOL, stop_if_closed, (void *)store,
                                   NULL) == LATTICE_ERR_EXISTS;
}
