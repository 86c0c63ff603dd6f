/* Turns signals into bytes in a pipe, which interrupts whatever the client waits for. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "drive.h"

enum {
    LONGEST_UNANSWERED_SECONDS = 3
};

static int ends[2] = { -1, -1 };
static volatile sig_atomic_t interrupted_second; /* Of the first SIGINT that waits; or 0. */

/* Some calls cannot be interrupted, and their server may hang. */
static void give_up_if_stuck(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    if (!interrupted_second)
        interrupted_second = (sig_atomic_t)now.tv_sec;
    if (now.tv_sec - interrupted_second >= LONGEST_UNANSWERED_SECONDS) {
        restore_terminal();
        _exit(128 + SIGINT);
    }
}

static void on_signal(int number)
{
    if (number == SIGINT)
        give_up_if_stuck();
    int saved = errno;
    /* A pipe that is full wakes its reader anyway. */
    (void)!write(ends[1], &(unsigned char){ (unsigned char)number }, 1);
    errno = saved;
}

/* Without SA_RESTART, so that a call which stops a background process gives way to a signal. */
void catch_signal(int signal)
{
    sigaction(signal, &(struct sigaction){ .sa_handler = on_signal }, NULL);
}

void catch_signals(lattice_client *client)
{
    static const int numbers[] = { SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,
                                   SIGUSR1, SIGUSR2, SIGALRM, SIGPIPE };
    if (ends[0] >= 0)
        return;
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0)
        die_saying("", "cannot make a pipe: %s", strerror(errno));
    lattice_client_set_interrupt_fd(client, ends[0]);
    for (size_t i = 0; i < sizeof(numbers) / sizeof(*numbers); i++) {
        struct sigaction before;
        if (sigaction(numbers[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            catch_signal(numbers[i]);
    }
}

sigset_t take_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    for (unsigned char number; read(ends[0], &number, 1) == 1;)
        sigaddset(&signals, number);
    interrupted_second = 0;
    /* It only says that a message was lost. */
    sigdelset(&signals, SIGPIPE);
    return signals;
}

void wait_for_signal(void)
{
    poll(&(struct pollfd){ ends[0], POLLIN }, 1, -1);
}

int find_ending_signal(const sigset_t *signals)
{
    static const int numbers[] = { SIGHUP, SIGTERM, SIGQUIT, SIGINT };
    for (size_t i = 0; i < sizeof(numbers) / sizeof(*numbers); i++) {
        if (sigismember(signals, numbers[i]))
            return numbers[i];
    }
    return 0;
}
