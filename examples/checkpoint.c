/* Counts to a limit, and goes on from where it was after a preemption. Under srun, each rank
 * counts for itself, and a checkpoint holds them all.
 *
 *     cc checkpoint.c -o count $(pkg-config --cflags --libs lattice-engines)
 *     lattice submit --checkpoint=shmem -- ./count 100000
 */
#include <stdio.h>
#include <stdlib.h>

#include <lattice/checkpoint.h>

#define STEP_MS 10

static lattice_error error;

static void check(lattice_status status)
{
    if (status != LATTICE_OK) {
        fprintf(stderr, "%s. %s\n", error.message, error.hint);
        exit(EXIT_FAILURE);
    }
}

static uint32_t number_in(const char *text)
{
    return text ? (uint32_t)strtoul(text, NULL, 10) : 0;
}

static FILE *open_count(const char *directory, uint32_t rank, const char *mode)
{
    char path[4096];
    snprintf(path, sizeof(path), "%s/count.%u", directory, rank);
    FILE *file = fopen(path, mode);
    if (!file) {
        perror(path);
        exit(EXIT_FAILURE);
    }
    return file;
}

static uint32_t load(const char *directory, uint32_t rank)
{
    char line[32];
    FILE *file = open_count(directory, rank, "r");
    uint32_t count = number_in(fgets(line, sizeof(line), file));
    fclose(file);
    return count;
}

static void save(lattice_checkpoint *checkpoint, uint32_t rank, uint32_t count)
{
    const char *directory;
    check(lattice_checkpoint_begin(checkpoint, &directory, &error));
    FILE *file = open_count(directory, rank, "w");
    fprintf(file, "%u\n", count);
    if (fclose(file) != 0) {
        check(lattice_checkpoint_fail(checkpoint, "the count could not be written", &error));
        return;
    }
    printf("rank %u saved %u\n", rank, count);
    fflush(stdout);
    check(lattice_checkpoint_done(checkpoint, &error));
}

int main(int argc, char **argv)
{
    uint32_t limit = argc > 1 ? number_in(argv[1]) : 10;
    const char *rank = getenv("LATTICE_RANK");
    lattice_checkpoint_options options = {
        .size = sizeof(options),
        .rank = number_in(rank),
        .rank_count = rank ? number_in(getenv("LATTICE_NPROCS")) : 1,
    };
    lattice_checkpoint *checkpoint;
    check(lattice_checkpoint_new(&options, &checkpoint, &error));
    const char *resume = lattice_checkpoint_get_resume_directory(checkpoint);
    uint32_t count = resume ? load(resume, options.rank) : 0;
    printf("rank %u starts at %u\n", options.rank, count);
    fflush(stdout);

    /* A real program would compute here, and then poll. */
    while (count++ < limit) {
        if (lattice_checkpoint_wait(checkpoint, STEP_MS))
            save(checkpoint, options.rank, count);
    }
    lattice_checkpoint_free(checkpoint);
    return EXIT_SUCCESS;
}
