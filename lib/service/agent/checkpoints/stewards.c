#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "service/agent/checkpoints/checkpoints.h"
#include "system/checkpoint/protocol.h"
#include "system/os/process.h"

static void on_readable(void *userdata)
{
    struct lattice__steward_link *link = userdata;
    PB(StewardDiary) *diary = lattice__packet_receive(link->fd, PB_TYPE(steward_diary));
    lattice__timer_start(link->timer, link->silence_ms);
    if (!diary || diary->is_finished)
        lattice__steward_link_close(link);
    link->on_diary(link, diary);
}

static void on_timer(void *userdata)
{
    struct lattice__steward_link *link = userdata;
    lattice__timer_start(link->timer, link->silence_ms);
    link->on_silence(link);
}

lattice_status lattice__steward_link_open(struct lattice__steward_link *link,
                                          struct lattice__agent *agent, PB(StewardOrder) *order,
                                          lattice_error *error)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    const char *argv[] = { NULL, "serve", NULL };
    TRY(lattice__program_find(&arena, agent->config.program_dir, "lattice-steward", argv, error));
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return lattice__fail_errno(error, errno, "", "cannot make a socket");
    OWNED(close) int ours = ends[0], theirs = ends[1];
    order->version = LATTICE__STEWARD_VERSION;
    if (fcntl(ours, F_SETFL, O_NONBLOCK) != 0 || !lattice__packet_send(ours, order))
        return lattice__fail_errno(error, errno, "", "cannot write to lattice-steward");
    TRY(lattice__reaper_spawn(&agent->reaper, argv, (int[]){ theirs, -1, -1 }, 0, error));
    link->timer = lattice__timer_new(&agent->service.loop, on_timer, link);
    if (link->timer)
        link->watch = lattice__watch_new(&agent->service.loop, ours, on_readable, link);
    if (!link->watch) {
        lattice__timer_free(MOVE(link->timer));
        return lattice__fail_nomem(error);
    }
    link->fd = lattice__move_fd(&ours);
    lattice__timer_start(link->timer, link->silence_ms);
    return LATTICE_OK;
}

void lattice__steward_link_close(struct lattice__steward_link *link)
{
    if (!link->watch)
        return;
    lattice__watch_free(MOVE(link->watch));
    lattice__timer_free(MOVE(link->timer));
    close(link->fd);
}
