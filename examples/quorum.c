/* A durable record of who owns which node, with no server. Each run adds to the same directory.
 *
 *     cc quorum.c $(pkg-config --cflags --libs lattice) -Wl,-rpath,PREFIX/lib
 *     ./a.out DIRECTORY
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <lattice/quorum.h>

static lattice_error error;

static void check(lattice_status status)
{
    if (status != LATTICE_OK) {
        fprintf(stderr, "%s\n", error.message);
        exit(EXIT_FAILURE);
    }
}

/* Returns once the command is on disk and applied, or refused. */
static lattice_status commit(lattice_quorum *quorum, lattice_command command, uint64_t *job_id)
{
    lattice_status status = lattice_quorum_commit(quorum, &command, job_id, &error);
    lattice_free(command.data);
    return status;
}

static uint64_t submit_and_start(lattice_quorum *quorum, const char *node)
{
    lattice_command command;
    lattice_scheduler_node description = { .size = sizeof(description), .name = node };
    check(lattice_command_register_node(&description, &command, &error));
    check(commit(quorum, command, NULL));

    uint64_t id;
    lattice_job_spec spec = { .size = sizeof(spec), .tenant = "physics", .nodes = 1 };
    check(lattice_command_submit(&spec, "someone", 0, &command, &error));
    check(commit(quorum, command, &id));

    check(lattice_command_start(id, 1, (const char *[]){ node, NULL }, 0, &command, &error));
    if (commit(quorum, command, NULL) == LATTICE_OK)
        printf("job %" PRIu64 " runs on %s\n", id, node);
    else
        printf("job %" PRIu64 " waits: %s\n", id, error.message);
    return id;
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("Usage: quorum DIRECTORY\n", stderr);
        return 2;
    }
    lattice_state *state;
    lattice_quorum *quorum;
    check(lattice_state_new(NULL, &state, &error));
    lattice_quorum_options options = { .size = sizeof(options),
                                       .directory = argv[1],
                                       .state = state };
    check(lattice_quorum_new(&options, &quorum, &error));

    lattice_command command;
    check(lattice_command_create_tenant("physics", 1, &command, &error));
    lattice_status status = commit(quorum, command, NULL);
    check(status == LATTICE_ERR_EXISTS ? LATTICE_OK : status);

    uint64_t first = submit_and_start(quorum, "n1");
    submit_and_start(quorum, "n2"); /* The quota of one node refuses this start. */
    check(lattice_command_finish(first, 1, 0, 0, &command, &error));
    check(commit(quorum, command, NULL));

    lattice_quorum_free(quorum);
    lattice_state_free(state);
    return EXIT_SUCCESS;
}
