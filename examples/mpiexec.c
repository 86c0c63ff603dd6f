/* A small mpiexec. It runs all ranks here, but can deal them out to pretend nodes, each with its
 * own PMI server, to show what a launcher for real nodes has to carry between them.
 *
 *     cc mpiexec.c $(pkg-config --cflags --libs lattice-engines) && ./a.out -n 4 -N 2 PROGRAM
 */
#define _POSIX_C_SOURCE 200809L /* NOLINT: the name is POSIX's. */

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <lattice/pmi.h>

enum {
    MOST_RANKS = 256
};

static uint32_t rank_count = 1, node_count = 1, rank_nodes[MOST_RANKS];
static pid_t pids[MOST_RANKS];
static struct pollfd sockets[MOST_RANKS];
static lattice_pmi *servers[MOST_RANKS];
static lattice_error error;

static struct {
    char *data;
    size_t size;
    uint32_t node_count;
} fence;

static void kill_ranks(void)
{
    for (uint32_t rank = 0; rank < rank_count; rank++) {
        if (pids[rank] > 0 && kill(pids[rank], SIGKILL) == 0)
            waitpid(pids[rank], NULL, 0);
    }
}

static void check(lattice_status status)
{
    if (status != LATTICE_OK) {
        fprintf(stderr, "mpiexec: %s. %s\n", error.message, error.hint);
        exit(EXIT_FAILURE);
    }
}

static void check_system(int succeeded)
{
    if (!succeeded) {
        perror("mpiexec");
        exit(EXIT_FAILURE);
    }
}

/* A rank that has gone is noticed when its socket is read. */
static void on_reply(uint32_t rank, const void *bytes, size_t size, void *userdata)
{
    (void)userdata;
    send(sockets[rank].fd, bytes, size, MSG_NOSIGNAL);
}

/* Between real nodes, this would be an allgather. */
static void on_fence(const void *data, size_t size, void *userdata)
{
    (void)userdata;
    char *grown = realloc(fence.data, fence.size + size + 1);
    check_system(grown != NULL);
    memcpy(grown + fence.size, data, size);
    fence.data = grown;
    fence.size += size;
    if (++fence.node_count < node_count)
        return;
    for (uint32_t node = 0; node < node_count; node++)
        check(lattice_pmi_finish_fence(servers[node], fence.data, fence.size, &error));
    fence.size = fence.node_count = 0;
}

static void on_abort(uint32_t rank, int exit_code, const char *message, void *userdata)
{
    (void)userdata;
    fprintf(stderr, "mpiexec: rank %u aborted with code %d. %s\n", rank, exit_code, message);
    exit(exit_code);
}

static void start_servers(void)
{
    char name[32];
    snprintf(name, sizeof(name), "mpiexec.%ld", (long)getpid());
    for (uint32_t rank = 0; rank < rank_count; rank++)
        rank_nodes[rank] = rank * node_count / rank_count;
    for (uint32_t node = 0; node < node_count; node++) {
        lattice_pmi_options options = { .size = sizeof(options),
                                        .job_name = name,
                                        .rank_count = rank_count,
                                        .node = node,
                                        .rank_nodes = rank_nodes,
                                        .on_reply = on_reply,
                                        .on_fence = on_fence,
                                        .on_abort = on_abort };
        check(lattice_pmi_new(&options, &servers[node], &error));
    }
}

static void set_number(const char *name, uint32_t number)
{
    char text[16];
    snprintf(text, sizeof(text), "%u", number);
    check_system(setenv(name, text, 1) == 0);
}

static void start_rank(uint32_t rank, char **command)
{
    int ends[2];
    check_system(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 &&
                 fcntl(ends[0], F_SETFD, FD_CLOEXEC) == 0);
    set_number("PMI_FD", (uint32_t)ends[1]);
    set_number("PMI_RANK", rank);
    set_number("PMI_SIZE", rank_count);
    pids[rank] = fork();
    check_system(pids[rank] >= 0);
    if (pids[rank] == 0) {
        execvp(command[0], command);
        perror(command[0]);
        _exit(127);
    }
    close(ends[1]);
    sockets[rank] = (struct pollfd){ .fd = ends[0], .events = POLLIN };
}

static lattice_pmi_rank_state get_state(uint32_t rank)
{
    return lattice_pmi_get_rank_state(servers[rank_nodes[rank]], rank);
}

static void serve(uint32_t rank)
{
    char bytes[4096];
    ssize_t size = read(sockets[rank].fd, bytes, sizeof(bytes));
    if (size > 0) {
        check(lattice_pmi_receive(servers[rank_nodes[rank]], rank, bytes, (size_t)size, NULL,
                                  &error));
        return;
    }
    close(sockets[rank].fd);
    sockets[rank].fd = -1;
}

/* A fence would wait for ever for a rank that has hung up. */
static uint32_t count_connected(void)
{
    uint32_t connected = 0, waiting = 0, gone = 0;
    for (uint32_t rank = 0; rank < rank_count; rank++) {
        lattice_pmi_rank_state state = get_state(rank);
        connected += sockets[rank].fd >= 0;
        waiting += state == LATTICE_PMI_RANK_IN_FENCE ||
                   (state == LATTICE_PMI_RANK_JOINED && sockets[rank].fd < 0);
        gone = sockets[rank].fd < 0 ? rank : gone;
    }
    if (waiting > 0 && connected < rank_count) {
        fprintf(stderr, "mpiexec: rank %u left too early\n", gone);
        exit(EXIT_FAILURE);
    }
    return connected;
}

static int wait_for_ranks(void)
{
    int exit_code = 0;
    for (uint32_t rank = 0; rank < rank_count; rank++) {
        int status = 0;
        waitpid(pids[rank], &status, 0);
        pids[rank] = 0;
        if (status != 0)
            exit_code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    }
    return exit_code;
}

int main(int argc, char **argv)
{
    int option;
    while ((option = getopt(argc, argv, "+n:N:")) == 'n' || option == 'N')
        *(option == 'n' ? &rank_count : &node_count) = (uint32_t)strtoul(optarg, NULL, 10);
    if (option != -1 || optind == argc || node_count == 0 || node_count > rank_count ||
        rank_count > MOST_RANKS) {
        fputs("Usage: mpiexec [-n RANKS] [-N NODES] PROGRAM [ARGUMENT...]\n", stderr);
        return 2;
    }
    check_system(atexit(kill_ranks) == 0);
    start_servers();
    for (uint32_t rank = 0; rank < rank_count; rank++)
        start_rank(rank, argv + optind);
    while (count_connected() > 0) {
        check_system(poll(sockets, rank_count, -1) >= 0);
        for (uint32_t rank = 0; rank < rank_count; rank++) {
            if (sockets[rank].revents)
                serve(rank);
        }
    }
    for (uint32_t node = 0; node < node_count; node++)
        lattice_pmi_free(servers[node]);
    free(fence.data);
    return wait_for_ranks();
}
