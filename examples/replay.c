/* Compares the three policies on a trace, or without one on a generated workload.
 *
 *     cc replay.c $(pkg-config --cflags --libs lattice) && ./a.out [TRACE]
 */
#include <stdio.h>
#include <stdlib.h>

#include <lattice/replay.h>

static lattice_status print_outcome(const lattice_trace *trace, const char *name,
                                    lattice_error *error)
{
    lattice_policy policy;
    lattice_status status = lattice_replay_parse_policy(name, &policy, error);
    if (status != LATTICE_OK)
        return status;

    lattice_replay_options options = { .size = sizeof(options), .policy = policy };
    lattice_replay *replay;
    status = lattice_replay_run(trace, &options, &replay, error);
    if (status != LATTICE_OK)
        return status;

    const lattice_replay_job *jobs;
    size_t count = lattice_replay_get_jobs(replay, &jobs), at_once = 0;
    for (size_t i = 0; i < count; i++)
        at_once += jobs[i].wait_ms == 0;
    printf("%s: slowdown %.2f; %zu of %zu jobs started at once\n", name,
           lattice_replay_get_measure(replay, LATTICE_MEASURE_SLOWDOWN), at_once, count);
    lattice_replay_free(replay);
    return LATTICE_OK;
}

int main(int argc, char **argv)
{
    lattice_error error;
    lattice_trace *trace = NULL;
    lattice_replay_input file = { .size = sizeof(file), .path = argv[1] };
    lattice_status status = argc > 1 ? lattice_trace_read(&file, NULL, &trace, &error)
                                     : lattice_trace_generate("burst", 1, &trace, &error);

    const char *policies[] = { "fcfs", "easy", "lattice" };
    for (size_t i = 0; i < 3 && status == LATTICE_OK; i++)
        status = print_outcome(trace, policies[i], &error);
    lattice_trace_free(trace);
    if (status != LATTICE_OK)
        fprintf(stderr, "%s. %s\n", error.message, error.hint);
    return status == LATTICE_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
