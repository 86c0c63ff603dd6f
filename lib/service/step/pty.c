/* The terminal of rank 0. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "service/step/runner.h"
#include "system/os/file.h"

enum {
    DEFAULT_ROWS = 24,
    DEFAULT_COLUMNS = 80,
    LOOK_AGAIN_MS = 100,
};

void lattice__pty_resize(struct lattice__runner *runner, const PB(Terminal) *size)
{
    struct winsize window = {
        .ws_row = size->rows ? (uint16_t)LESSER(size->rows, UINT16_MAX) : DEFAULT_ROWS,
        .ws_col = size->columns ? (uint16_t)LESSER(size->columns, UINT16_MAX) : DEFAULT_COLUMNS,
    };
    if (runner->pty.master >= 0)
        ioctl(runner->pty.master, TIOCSWINSZ, &window);
}

pid_t lattice__pty_get_foreground(const struct lattice__runner *runner)
{
    pid_t group = runner->pty.master >= 0 && runner->pty.leader ? tcgetpgrp(runner->pty.master) : 0;
    return GREATER(group, 0);
}

static bool is_shell(const PB(StepSpec) *spec)
{
    for (size_t i = 1; i < spec->n_command; i++) {
        if (spec->command[i][0] != '-')
            return false;
    }
    return lattice__text_ends_with(spec->command[0], "sh") &&
           !lattice__text_ends_with(spec->command[0], ".sh");
}

void lattice__pty_dismiss_shell(struct lattice__runner *runner)
{
    struct lattice__pty *pty = &runner->pty;
    if (pty->master < 0 || !pty->leader || !is_shell(runner->plan->spec))
        return;
    if (lattice__pty_get_foreground(runner) == pty->leader)
        kill(pty->leader, SIGHUP);
    else
        lattice__timer_start(pty->farewell, LOOK_AGAIN_MS);
}

static void look_again(void *userdata)
{
    lattice__pty_dismiss_shell(userdata);
}

lattice_status lattice__pty_open(struct lattice__runner *runner, lattice_error *error)
{
    struct lattice__pty *pty = &runner->pty;
    if (!runner->plan->spec->terminal || runner->plan->rank_nodes[0] != runner->order->index)
        return LATTICE_OK;
    pty->farewell = lattice__timer_new(&runner->loop, look_again, runner);
    if (!pty->farewell)
        return lattice__fail_nomem(error);
    /* The slave is held open here too, so that the master never reads as broken. */
    int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
    pty->master = posix_openpt(flags);
    if (pty->master >= 0 && unlockpt(pty->master) == 0)
        pty->slave = ioctl(pty->master, TIOCGPTPEER, flags);
    struct termios modes;
    if (pty->slave < 0 || tcgetattr(pty->slave, &modes) != 0)
        return lattice__fail_errno(error, errno, "", "cannot make a terminal");
    modes.c_iflag |= IUTF8;
    tcsetattr(pty->slave, TCSANOW, &modes);
    lattice__pty_resize(runner, runner->plan->spec->terminal);
    return LATTICE_OK;
}

void lattice__pty_close(struct lattice__runner *runner)
{
    struct lattice__pty *pty = &runner->pty;
    lattice__timer_free(MOVE(pty->farewell));
    lattice__close_at_exit(&pty->slave);
    lattice__close_at_exit(&pty->master);
    pty->master = pty->slave = -1;
}
