/* Runs a command on the cluster that `lattice` would use, prints its output, and exits as it did.
 *
 *     cc client.c $(pkg-config --cflags --libs lattice) -Wl,-rpath,PREFIX/lib
 *     ./a.out echo hello
 */
#include <stdio.h>
#include <stdlib.h>

#include <lattice/client.h>

static int print(const char *data, size_t size, void *stream)
{
    return fwrite(data, 1, size, stream) != size;
}

static lattice_status run(lattice_client *client, char **command, int *exit_code,
                          lattice_error *error)
{
    lattice_job_spec spec = {
        .size = sizeof(spec),
        .command = (const char *const *)command,
        .walltime_seconds = 60,
    };
    uint64_t id;
    lattice_job *job;
    lattice_status status = lattice_client_submit(client, &spec, &id, error);
    if (status == LATTICE_OK)
        status = lattice_client_read_logs(client, id, LATTICE_LOGS_FOLLOW, 0, print, stdout, error);
    if (status == LATTICE_OK)
        status = lattice_client_wait(client, id, 0, &job, error);
    if (status == LATTICE_OK) {
        *exit_code = job->exit_code < 0 ? EXIT_FAILURE : job->exit_code;
        lattice_job_free(job);
    }
    return status;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        fputs("Usage: client COMMAND [ARGUMENT...]\n", stderr);
        return 2;
    }
    lattice_client *client = NULL;
    lattice_error error;
    int exit_code = EXIT_FAILURE;
    if (lattice_client_new(NULL, &client, &error) != LATTICE_OK ||
        run(client, argv + 1, &exit_code, &error) != LATTICE_OK)
        fprintf(stderr, "%s\n%s\n", error.message, error.hint);
    lattice_client_free(client);
    return exit_code;
}
