/* Gets nodes for some tasks, runs a command in them from its own event loop, and prints each line
 * of output with the rank that wrote it.
 *
 *     cc launch.c $(pkg-config --cflags --libs lattice) -Wl,-rpath,PREFIX/lib
 *     ./a.out 4 hostname
 */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include <lattice/launch.h>

/* Gives the exit code at the step's end, and -1 before it. */
static int take_events(lattice_step *step)
{
    for (const lattice_step_event *event; (event = lattice_step_next_event(step));) {
        if (event->kind == LATTICE_STEP_OUTPUT)
            printf("rank %d says: %s", (int)event->rank, event->data);
        else if (event->kind == LATTICE_STEP_ERROR_OUTPUT)
            fputs(event->data, stderr);
        else if (event->size)
            fprintf(stderr, "%s\n", event->data);
        if (event->kind == LATTICE_STEP_ENDED)
            return event->exit_code;
    }
    return -1;
}

static lattice_status run_step(lattice_client *client, uint64_t id, char **command, int *exit_code,
                               lattice_error *error)
{
    lattice_step_spec spec = {
        .size = sizeof(spec),
        .command = (const char *const *)command,
        .input = "none",
    };
    lattice_step *step = NULL;
    lattice_status status = lattice_step_new(client, id, &spec, &step, error);
    int ended = -1;
    while (status == LATTICE_OK && (ended = take_events(step)) < 0) {
        struct pollfd ready = { lattice_step_get_fd(step), POLLIN, 0 };
        poll(&ready, 1, lattice_step_get_timeout_ms(step));
        status = lattice_step_process(step, error);
    }
    if (status == LATTICE_OK)
        *exit_code = ended;
    lattice_step_free(step);
    return status;
}

static lattice_status run(lattice_client *client, uint32_t tasks, char **command, int *exit_code,
                          lattice_error *error)
{
    lattice_job_spec spec = {
        .size = sizeof(spec),
        .tasks = tasks,
        .walltime_seconds = 600,
        .flags = LATTICE_JOB_SESSION_FOR_STEP,
    };
    uint64_t id;
    lattice_status status = lattice_client_submit(client, &spec, &id, error);
    if (status != LATTICE_OK)
        return status;
    lattice_job *job = NULL;
    status = lattice_client_wait_for_start(client, id, 0, &job, error);
    lattice_job_free(job);
    if (status == LATTICE_OK)
        status = run_step(client, id, command, exit_code, error);
    lattice_status ending =
        lattice_client_end_session(client, id, *exit_code, status == LATTICE_OK ? error : NULL);
    return status == LATTICE_OK ? ending : status;
}

int main(int argc, char **argv)
{
    uint32_t tasks = argc > 2 ? (uint32_t)strtoul(argv[1], NULL, 10) : 0;
    if (tasks == 0) {
        fputs("Usage: launch TASKS COMMAND [ARGUMENT...]\n", stderr);
        return 2;
    }
    lattice_client *client = NULL;
    lattice_error error;
    int exit_code = EXIT_FAILURE;
    if (lattice_client_new(NULL, &client, &error) != LATTICE_OK ||
        run(client, tasks, argv + 2, &exit_code, &error) != LATTICE_OK)
        fprintf(stderr, "%s\n%s\n", error.message, error.hint);
    lattice_client_free(client);
    return exit_code;
}
