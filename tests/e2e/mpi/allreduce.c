/* Each rank prints what it knows of the world. An argument makes it do more first. */
#define _POSIX_C_SOURCE 200809L /* NOLINT: the name is POSIX's. */

#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static void await_file(const char *path)
{
    while (access(path, F_OK) != 0)
        nanosleep(&(struct timespec){ .tv_nsec = 10000000 }, NULL);
}

/* The others are then idle, and so cannot fail first. */
static void single_out_last_rank(int rank, int size)
{
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank < size - 1)
        await_file("never");
}

static void act(const char *action, int rank, int size)
{
    if (strcmp(action, "abort") == 0) {
        single_out_last_rank(rank, size);
        MPI_Abort(MPI_COMM_WORLD, 7);
    } else if (strcmp(action, "crash") == 0) {
        single_out_last_rank(rank, size);
        _exit(3);
    } else if (strcmp(action, "spawn") == 0) {
        MPI_Comm children;
        MPI_Comm_spawn("true", MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &children,
                       MPI_ERRCODES_IGNORE);
    } else if (strcmp(action, "wait") == 0) {
        puts("waiting");
        fflush(stdout);
        await_file("go");
    }
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    int rank, size, sum, neighbours;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc > 1)
        act(argv[1], rank, size);

    MPI_Comm node;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &neighbours);
    MPI_Comm_free(&node);
    MPI_Allreduce(&(int){ rank + 1 }, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("rank %d of %d: sum %d, %d on its node\n", rank, size, sum, neighbours);
    fflush(stdout);
    return MPI_Finalize();
}
