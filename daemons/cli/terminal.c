#include <stdlib.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "drive.h"

static struct termios cooked, raw;
static volatile sig_atomic_t is_raw;

void measure_terminal(uint32_t *rows, uint32_t *columns)
{
    struct winsize size;
    if (ioctl(STDIN_FILENO, TIOCGWINSZ, &size) != 0)
        return;
    *rows = size.ws_row;
    *columns = size.ws_col;
}

/* A terminal that another process has taken is that one's to set. */
static bool is_in_background(void)
{
    pid_t foreground = tcgetpgrp(STDIN_FILENO);
    return foreground > 0 && foreground != getpgrp();
}

void make_terminal_raw(void)
{
    static bool restores_at_exit;
    /* In the background, tcdrain() stops this process until it is in the foreground. The modes to
     * come back to are those that it finds then. */
    if (tcdrain(STDIN_FILENO) != 0 || (!is_raw && tcgetattr(STDIN_FILENO, &cooked) != 0))
        return;
    if (!restores_at_exit)
        restores_at_exit = atexit(restore_terminal) == 0;
    raw = cooked;
    cfmakeraw(&raw);
    is_raw = true;
    tcsetattr(STDIN_FILENO, TCSANOW, &raw);
}

void restore_terminal(void)
{
    if (is_raw && !is_in_background())
        tcsetattr(STDIN_FILENO, TCSANOW, &cooked);
    is_raw = false;
}

void begin_message(void)
{
    if (!is_raw || is_in_background() || !isatty(STDERR_FILENO))
        return;
    struct termios modes = raw;
    modes.c_oflag = cooked.c_oflag;
    tcsetattr(STDIN_FILENO, TCSANOW, &modes);
    fputc('\n', stderr);
}

void end_message(void)
{
    if (is_raw && !is_in_background())
        tcsetattr(STDIN_FILENO, TCSANOW, &raw);
}
