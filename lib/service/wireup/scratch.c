/* The directory is locked while its step lives, so that a later step can remove the one of a step
 * that was killed. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "service/wireup/parts.h"
#include "system/os/file.h"
#include "system/os/random.h"

#define PREFIX "lattice-pmix."

/* One that is younger may not have been locked yet. */
enum {
    STALE_SECONDS = 60
};

static const char *get_parent(void)
{
    return access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp";
}

lattice_status lattice__scratch_name(struct lattice__scratch *scratch, lattice_error *error)
{
    struct lattice__random_id id;
    TRY(lattice__random_id(&id, error));
    snprintf(scratch->path, sizeof(scratch->path), "%s/" PREFIX "%.16s", get_parent(), id.text);
    return LATTICE_OK;
}

bool lattice__scratch_is_path(const char *path)
{
    return strstr(path, "/" PREFIX) != NULL;
}

static int lock_directory(const char *path)
{
    OWNED(close) int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0 ? lattice__move_fd(&fd) : -1;
}

static void remove_if_stale(const char *path)
{
    struct stat file;
    if (lstat(path, &file) != 0 || file.st_uid != geteuid() ||
        time(NULL) - file.st_mtime < STALE_SECONDS)
        return;
    OWNED(close) int lock = lock_directory(path);
    if (lock >= 0)
        lattice__directory_remove(path);
}

static void sweep(void)
{
    const char *parent = get_parent();
    DIR *directory = opendir(parent);
    if (!directory)
        return;
    for (const struct dirent *entry; (entry = readdir(directory));) {
        if (!lattice__text_starts_with(entry->d_name, PREFIX))
            continue;
        struct lattice__path path = lattice__path_join(parent, entry->d_name);
        remove_if_stale(path.text);
    }
    closedir(directory);
}

lattice_status lattice__scratch_make(struct lattice__scratch *scratch, lattice_error *error)
{
    if (scratch->lock >= 0)
        return LATTICE_OK;
    sweep();
    if (mkdir(scratch->path, 0700) != 0 || (scratch->lock = lock_directory(scratch->path)) < 0)
        return lattice__fail_errno(error, errno, "", "cannot make %s", scratch->path);
    return LATTICE_OK;
}

void lattice__scratch_remove(struct lattice__scratch *scratch)
{
    if (scratch->lock < 0)
        return;
    lattice__directory_remove(scratch->path);
    close(lattice__move_fd(&scratch->lock));
}
