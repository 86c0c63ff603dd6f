#include "fixture.h"

lattice_trace *trace;
lattice_replay *replay;
static char *last_report;

static void release_all(void)
{
    lattice_trace_free(trace);
    lattice_replay_free(replay);
    lattice_free(last_report);
    trace = NULL;
    replay = NULL;
    last_report = NULL;
}

void use_fixture(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, release_all);
}

void start_trace(uint64_t nodes)
{
    release_all();
    assert_ok(lattice_trace_new("test", &trace, &last_error));
    assert_ok(lattice_trace_set_node_count(trace, nodes, &last_error));
}

void read_trace(const char *text)
{
    release_all();
    assert_ok(lattice_trace_read(INPUT(text), NULL, &trace, &last_error));
}

void run_with(const lattice_replay_options *options)
{
    lattice_replay_free(replay);
    replay = NULL;
    assert_ok(lattice_replay_run(trace, options, &replay, &last_error));
}

const lattice_replay_job *outcome_of(const char *id)
{
    const lattice_replay_job *jobs;
    size_t count = lattice_replay_get_jobs(replay, &jobs), i = 0;
    while (i < count && strcmp(jobs[i].id, id) != 0)
        i++;
    ck_assert_msg(i < count, "job %s did not run", id);
    return &jobs[i];
}

uint64_t rows_skipped(const char *cause)
{
    const lattice_replay_skip *skips;
    for (size_t i = lattice_replay_get_skips(replay, &skips); i > 0; i--) {
        if (strcmp(skips[i - 1].cause, cause) == 0)
            return skips[i - 1].rows;
    }
    return 0;
}

const char *report(lattice_replay_report kind)
{
    lattice_free(last_report);
    last_report = NULL;
    assert_ok(lattice_replay_dup_report(replay, NULL, kind, &last_report, &last_error));
    return last_report;
}
