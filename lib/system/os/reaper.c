#include "system/os/reaper.h"

#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "base/memory.h"
#include "system/os/process.h"

struct child {
    struct lattice__list link;
    struct lattice__watch *watch;
    pid_t pid;
    int fd;
};

static void reap(void *userdata)
{
    struct child *child = userdata;
    waitpid(child->pid, NULL, WNOHANG);
    lattice__watch_free(child->watch);
    if (child->fd >= 0)
        close(child->fd);
    lattice__list_remove(&child->link);
    lattice_free(child);
}

lattice_status lattice__reaper_spawn(struct lattice__reaper *reaper, const char *const *argv,
                                     const int streams[3], lattice_error *error)
{
    OWNED(lattice_free) struct child *made = lattice__calloc(1, sizeof(*made));
    if (!made)
        return lattice__fail_nomem(error);
    TRY(lattice__spawn(argv, streams, &made->pid, error));

    /* It runs now, so this is a success even if it can only be reaped on closing. */
    struct child *child = MOVE(made);
    lattice__list_append(&reaper->children, &child->link);
    child->fd = lattice__process_open(child->pid);
    if (child->fd >= 0)
        child->watch = lattice__watch_new(reaper->loop, child->fd, reap, child);
    return LATTICE_OK;
}

void lattice__reaper_close(struct lattice__reaper *reaper)
{
    LIST_FOR_EACH (child, &reaper->children, struct child, link)
        reap(child);
}
