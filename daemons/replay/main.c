/* rm-replay: replays a trace under one policy or several, and reports. */
#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include <lattice/replay.h>

#include "../program.h"
#include "progress.h"
#include "request.h"

enum {
    NAME_BYTES = 64
};

struct weights {
    lattice_replay_weights *sets;
    size_t count;
};

/* The earlier runs come first, and the one that is reported on is last. */
struct session {
    struct request request;
    lattice_trace *trace;
    struct weights weights[MOST_RUNS];
    lattice_replay *runs[MOST_RUNS + 1];
    char names[MOST_RUNS][NAME_BYTES];
    size_t run_count;
    lattice_error error;
};

#define TRY(call)                 \
    do {                          \
        if ((call) != LATTICE_OK) \
            return false;         \
    } while (0)

static lattice_replay_input file_at(const char *path)
{
    return (lattice_replay_input){ .size = sizeof(lattice_replay_input),
                                   .path = strcmp(path, "-") == 0 ? "/dev/stdin" : path };
}

static bool read_trace(struct session *session)
{
    const struct request *request = &session->request;
    lattice_error *error = &session->error;
    lattice_replay_input input;
    if (request->workload) {
        TRY(lattice_trace_generate(request->workload, request->seed, &session->trace, error));
    } else {
        input = file_at(request->trace);
        TRY(lattice_trace_read(&input, &request->reading, &session->trace, error));
    }
    if (request->nodes && is_number(request->nodes)) {
        TRY(lattice_trace_set_node_count(session->trace, strtoull(request->nodes, NULL, 10),
                                         error));
    } else if (request->nodes) {
        input = file_at(request->nodes);
        TRY(lattice_trace_read_nodes(session->trace, &input, error));
    }
    if (request->faults) {
        input = file_at(request->faults);
        TRY(lattice_trace_read_faults(session->trace, &input, error));
    }
    if (request->assumptions) {
        input = file_at(request->assumptions);
        TRY(lattice_trace_read_assumptions(session->trace, &input, error));
    }
    if (request->health_policies) {
        input = file_at(request->health_policies);
        TRY(lattice_trace_read_health_policies(session->trace, &input, error));
    }
    return true;
}

static bool read_weights_and_earlier_runs(struct session *session)
{
    const struct request *request = &session->request;
    for (size_t i = 0; i < request->weights.count; i++) {
        lattice_replay_input input = file_at(request->weights.items[i]);
        struct weights *weights = &session->weights[i];
        TRY(lattice_replay_read_weights(&input, &weights->sets, &weights->count, &session->error));
    }
    for (; session->run_count < request->earlier.count; session->run_count++) {
        const char *given = request->earlier.items[session->run_count];
        char path[PATH_MAX];
        struct stat found;
        bool is_directory = stat(given, &found) == 0 && S_ISDIR(found.st_mode);
        snprintf(path, sizeof(path), "%s%s", given, is_directory ? "/summary.json" : "");
        lattice_replay_input input = file_at(path);
        TRY(lattice_replay_read_summary(&input, &session->runs[session->run_count],
                                        &session->error));
    }
    return true;
}

/* Names the next run after a policy or a file. The name is also that of a directory. */
static const char *name_run(struct session *session, const char *source)
{
    char *name = session->names[session->run_count];
    const char *slash = strrchr(source, '/'), *stem = slash ? slash + 1 : source;
    size_t size = 0;
    for (; size < NAME_BYTES - 4 && stem[size] && (size == 0 || stem[size] != '.'); size++)
        name[size] = isalnum((unsigned char)stem[size]) || stem[size] == '_' ? stem[size] : '-';
    name[size] = '\0';
    for (size_t i = 0; i < session->run_count; i++) {
        if (strcmp(lattice_replay_get_name(session->runs[i]), name) == 0)
            snprintf(name + size, 4, "-%c", (char)('1' + session->run_count));
    }
    return name;
}

static lattice_replay_options options_for(const struct session *session,
                                          const struct weights *weights, struct progress *progress)
{
    lattice_replay_options options = session->request.replaying;
    options.weights = weights->sets;
    options.weights_count = weights->count;
    options.progress = show_progress;
    options.clock = lattice_replay_read_clock_us;
    options.userdata = progress;
    return options;
}

static bool replay(struct session *session, lattice_policy policy, const struct weights *weights,
                   const char *source, bool is_last)
{
    const struct request *request = &session->request;
    struct progress progress = start_progress(name_run(session, source), request->is_quiet);
    lattice_replay_options options = options_for(session, weights, &progress);
    options.policy = policy;
    options.name = is_last && request->name ? request->name : progress.label;
    lattice_replay **run = &session->runs[session->run_count];
    lattice_status status = lattice_replay_run(session->trace, &options, run, &session->error);
    double seconds = end_progress(&progress);
    TRY(status);
    session->run_count++;
    if (!request->is_quiet)
        fprintf(stderr, "Replayed %s in %.2f s; its slowest scheduling pass took %.2f ms.\n",
                progress.label, seconds, (double)lattice_replay_get_slowest_step_us(*run) / 1000);
    return true;
}

static bool replay_each_response(struct session *session)
{
    struct request *request = &session->request;
    lattice_policy policy;
    TRY(lattice_replay_parse_policy(request->policies.items[0], &policy, &session->error));
    for (size_t i = 0; i < request->responses.count; i++) {
        const char *name = request->responses.items[i];
        lattice_fault_response response;
        TRY(lattice_replay_parse_response(name, &response, &session->error));
        request->replaying.fault_response = response;
        if (!replay(session, policy, &session->weights[0], name, i + 1 == request->responses.count))
            return false;
    }
    return true;
}

static bool replay_each(struct session *session)
{
    if (session->request.responses.count > 1)
        return replay_each_response(session);
    const struct list *policies = &session->request.policies, *files = &session->request.weights;
    for (size_t i = 0; i < policies->count; i++) {
        lattice_policy policy;
        TRY(lattice_replay_parse_policy(policies->items[i], &policy, &session->error));
        bool is_weighted = policy == LATTICE_POLICY_BACKFILL && files->count > 0;
        size_t count = is_weighted ? files->count : 1;
        for (size_t k = 0; k < count; k++) {
            if (!replay(session, policy, &session->weights[k],
                        is_weighted ? files->items[k] : policies->items[i],
                        i + 1 == policies->count && k + 1 == count))
                return false;
        }
    }
    return true;
}

static bool tune(struct session *session)
{
    struct progress progress = start_progress("tuning", session->request.is_quiet);
    lattice_replay_options options = options_for(session, &session->weights[0], &progress);
    options.name = session->request.name;
    lattice_replay **runs = &session->runs[session->run_count];
    name_run(session, "untuned");
    lattice_status status = lattice_replay_tune(session->trace, &options, &session->request.tuning,
                                                &runs[0], &runs[1], &session->error);
    end_progress(&progress);
    TRY(status);
    session->run_count += 2;
    return true;
}

static bool report(struct session *session)
{
    const struct request *request = &session->request;
    size_t last = session->run_count - 1;
    const lattice_replay *baselines[MOST_RUNS] = { 0 }, *subject = session->runs[last];
    for (size_t i = 0; i < last; i++)
        baselines[i] = session->runs[i];

    char *text = NULL;
    if (!request->is_quiet) {
        TRY(lattice_replay_dup_report(subject, baselines, LATTICE_REPORT_TEXT, &text,
                                      &session->error));
        fputs(text, stdout);
        lattice_free(text);
    }
    if (!request->output)
        return true;
    for (size_t i = request->earlier.count; i < last; i++) {
        char directory[PATH_MAX];
        snprintf(directory, sizeof(directory), "%s/%s", request->output, session->names[i]);
        TRY(lattice_replay_save(session->runs[i], NULL, directory, &session->error));
    }
    TRY(lattice_replay_save(subject, baselines, request->output, &session->error));
    if (!request->is_quiet)
        printf("\nThe plots are in %s/report.html\n", request->output);
    return true;
}

int main(int argc, char **argv)
{
    open_standard_streams();
    struct session session = { .request = read_request(argc, argv) };
    bool is_done = read_weights_and_earlier_runs(&session) && read_trace(&session) &&
                   (session.request.tunes ? tune : replay_each)(&session) && report(&session);
    for (size_t i = 0; i < MOST_RUNS; i++) {
        lattice_replay_free(session.runs[i]);
        lattice_free(session.weights[i].sets);
    }
    lattice_trace_free(session.trace);
    if (!is_done)
        return print_error(&session.error);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        fprintf(stderr, "Error: cannot write the summary: %s\n", strerror(errno));
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
