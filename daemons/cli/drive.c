#include "drive.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    /* A job that starts by then is not said to have waited. */
    BRIEF_WAIT_MS = 200,
    HANG_UP_WAIT_MS = 1000,
    INTERRUPT_GAP_MS = 1000,
    MOST_NOTICES = 4096,
    GOES_ON = -1, /* In place of an exit code. */
};

void take_software(lattice_step_spec *step, const lattice_job_spec *job)
{
    step->uenv = job->uenv;
    step->view = job->view;
    step->tools_uenv = job->tools_uenv;
    step->image = job->image;
    step->container_mounts = job->container_mounts;
}

lattice_step_spec step_of(const lattice_job_spec *job)
{
    lattice_step_spec step = {
        .size = sizeof(lattice_step_spec),
        .command = job->command,
        .name = job->name,
        .environment = job->environment,
        .working_dir = job->working_dir,
        .input = job->input,
        .output = job->output,
        .error_output = job->error_output,
        .nodelist = job->nodelist,
        .exclude = job->exclude,
        .walltime_seconds = job->walltime_seconds,
        .flags = LATTICE_STEP_INHERIT_UMASK | LATTICE_STEP_INHERIT_LIMITS |
                 (job->flags & LATTICE_JOB_APPEND ? LATTICE_STEP_APPEND : 0),
        .nodes = job->nodes,
        .max_nodes = job->max_nodes,
        .tasks = job->tasks,
        .tasks_per_node = job->tasks_per_node,
        .cpus_per_task = job->cpus_per_task,
        .gpus = job->gpus,
        .gpus_per_node = job->gpus_per_node,
        .gpus_per_task = job->gpus_per_task,
    };
    take_software(&step, job);
    return step;
}

void leave_layout_to_job(lattice_step_spec *step)
{
    if (step->distribution != LATTICE_DISTRIBUTE_ARBITRARY)
        step->nodelist = NULL;
    step->exclude = NULL;
    step->walltime_seconds = 0;
    step->nodes = step->max_nodes ? 0 : step->nodes;
    step->max_nodes = step->gpus = step->gpus_per_node = 0;
    take_software(step, &(lattice_job_spec){ 0 });
}

bool has_several_programs(const char *const *command)
{
    for (; command && *command; command++) {
        if (strcmp(*command, ":") == 0 && command[1])
            return true;
    }
    return false;
}

static void announce(const struct launch *launch, enum news news, const char *detail)
{
    begin_message();
    launch->manner->announce(launch, news, detail);
    end_message();
}

static int complain(const struct launch *launch, enum stage stage, const lattice_error *error)
{
    restore_terminal();
    launch->manner->complain(launch, stage, error);
    return EXIT_FAILURE;
}

static int lose_patience(struct launch *launch, enum stage stage)
{
    launch->has_lost_patience = true;
    return complain(launch, stage,
                    &(lattice_error){ LATTICE_ERR_TIMEOUT, "Requested nodes are busy" });
}

void end_session(struct launch *launch, int exit_code)
{
    lattice_error error;
    if (launch->owns_job && lattice_client_end_session(launch->cli->client, launch->job_id,
                                                       exit_code, &error) != LATTICE_OK)
        complain(launch, ENDING_JOB, &error);
    launch->owns_job = false;
}

static bool announce_if_queued(const struct launch *launch)
{
    lattice_job *job;
    if (lattice_client_dup_job(launch->cli->client, launch->job_id, &job, NULL) != LATTICE_OK)
        return false;
    bool is_queued =
        job->state == LATTICE_JOB_STAGING ||
        (job->state == LATTICE_JOB_PENDING && *job->reason && strcmp(job->reason, "starting") != 0);
    if (is_queued && !launch->patience_ms)
        announce(launch, JOB_QUEUED, job->message);
    lattice_job_free(job);
    return is_queued;
}

static int meet_job(struct launch *launch, lattice_job *job, bool was_queued)
{
    lattice_error error = { LATTICE_ERR_STATE, .hint = "Submit it again." };
    snprintf(error.message, sizeof(error.message), "job %" PRIu64 " ended before it started%s%s",
             job->id, *job->message ? ": " : "", job->message);
    bool runs = job->state == LATTICE_JOB_RUNNING || job->state == LATTICE_JOB_CHECKPOINTING;
    lattice_job_free(job);
    if (runs && was_queued)
        announce(launch, JOB_STARTED_LATE, "");
    return runs ? EXIT_SUCCESS : complain(launch, GETTING_JOB, &error);
}

static int wait_for_session(struct launch *launch)
{
    uint64_t brief_ms = launch->patience_ms ? launch->patience_ms : BRIEF_WAIT_MS;
    for (bool is_queued = false;;) {
        lattice_job *job;
        lattice_error error;
        lattice_status status = lattice_client_wait_for_start(
            launch->cli->client, launch->job_id, is_queued ? 0 : brief_ms, &job, &error);
        if (status == LATTICE_OK)
            return meet_job(launch, job, is_queued);
        if (status == LATTICE_ERR_CANCELLED) {
            sigset_t signals = take_signals();
            int ending = find_ending_signal(&signals);
            if (!ending)
                continue;
            announce(launch, JOB_WITHDRAWN, "");
            return 128 + ending;
        }
        /* A brief wait can also run out while a server is away. */
        bool is_away = status == LATTICE_ERR_UNAVAILABLE && !launch->patience_ms;
        if (status != LATTICE_ERR_TIMEOUT && !is_away)
            return complain(launch, GETTING_JOB, &error);
        is_queued = is_away || announce_if_queued(launch);
        if (is_queued && launch->patience_ms)
            return lose_patience(launch, GETTING_JOB);
    }
}

int open_session(struct launch *launch, const lattice_job_spec *job)
{
    lattice_job_spec spec = *job;
    spec.command = NULL;
    spec.input = spec.output = spec.error_output = NULL;
    spec.flags |= LATTICE_JOB_INHERIT_UMASK | LATTICE_JOB_INHERIT_LIMITS;
    /* Nobody would be there for another attempt. */
    if (!launch->lets_job_go_on)
        spec.requeue = LATTICE_REQUEUE_NEVER;
    catch_signals(launch->cli->client);
    lattice_error error;
    if (lattice_client_submit(launch->cli->client, &spec, &launch->job_id, &error) != LATTICE_OK)
        return complain(launch, GETTING_JOB, &error);
    if (spec.flags & LATTICE_JOB_CHECK_ONLY)
        return EXIT_SUCCESS;
    launch->owns_job = true;
    int exit_code = wait_for_session(launch);
    if (exit_code != EXIT_SUCCESS)
        end_session(launch, exit_code);
    return exit_code;
}

static bool has_terminal(const struct launch *launch)
{
    return launch->step.flags & LATTICE_STEP_TERMINAL;
}

static void take_terminal(lattice_step *step)
{
    uint32_t rows = 0, columns = 0;
    make_terminal_raw();
    measure_terminal(&rows, &columns);
    if (rows && columns)
        lattice_step_resize(step, rows, columns, NULL);
}

/* `whom` is for kill(). The SIGCONT that ends this takes the terminal again. */
static void suspend(pid_t whom)
{
    restore_terminal();
    signal(SIGTSTP, SIG_DFL);
    kill(whom, SIGTSTP);
    catch_signal(SIGTSTP);
    /* No shell may be there to let it stop. */
    raise(SIGCONT);
}

static int answer_in_terminal(lattice_step *step, int signal)
{
    switch (signal) {
    case SIGHUP:
    case SIGTERM:
    case SIGQUIT:
        return HANG_UP;
    case SIGTSTP:
        suspend(getpid());
        return 0;
    case SIGCONT:
    case SIGWINCH:
        take_terminal(step);
        return 0;
    default:
        return signal;
    }
}

static void count_interrupt(struct launch *launch)
{
    uint64_t now = now_ms();
    bool follows = now - launch->interrupted_ms <= INTERRUPT_GAP_MS;
    launch->interrupts = follows ? launch->interrupts + 1 : 1;
    launch->interrupted_ms = now;
}

static int answer_signals(struct launch *launch, lattice_step *step)
{
    sigset_t signals = take_signals();
    int ending = find_ending_signal(&signals);
    if (ending && !launch->has_started)
        return 128 + ending;
    if (sigismember(&signals, SIGINT))
        count_interrupt(launch);
    for (int signal = 1; signal < SIGRTMIN; signal++) {
        if (sigismember(&signals, signal) != 1)
            continue;
        int answer = has_terminal(launch) ? answer_in_terminal(step, signal)
                                          : launch->manner->answer_signal(launch, signal);
        if (answer == HANG_UP)
            return 128 + signal;
        lattice_error error;
        if (answer && lattice_step_signal(step, (uint32_t)answer, &error) != LATTICE_OK)
            return complain(launch, RUNNING_STEP, &error);
    }
    return GOES_ON;
}

static bool is_news(const struct launch *launch, const lattice_step_event *end)
{
    /* The user has seen a shell's last command fail, but not why a program could not be run. */
    bool was_seen = has_terminal(launch) && strstr(end->data, " exited with code ");
    return end->size && !was_seen && !json_object_get(launch->notices, end->data);
}

static int meet_event(struct launch *launch, lattice_step *step, const lattice_step_event *event,
                      bool *was_busy)
{
    switch (event->kind) {
    case LATTICE_STEP_WAITING:
        *was_busy = true;
        announce(launch, STEP_BUSY, "");
        break;
    case LATTICE_STEP_STARTED:
        launch->has_started = true;
        launch->step_number = event->step;
        if (*was_busy)
            announce(launch, STEP_STARTED_LATE, "");
        if (has_terminal(launch)) {
            catch_signal(SIGTSTP);
            catch_signal(SIGCONT);
            catch_signal(SIGWINCH);
            take_terminal(step);
        }
        break;
    case LATTICE_STEP_NOTICE:
        if (json_object_size(launch->notices) < MOST_NOTICES)
            json_object_set_new(launch->notices, event->data, json_true());
        announce(launch, STEP_NOTICE, event->data);
        break;
    case LATTICE_STEP_ESCAPE:
        if (*event->data == '.') {
            announce(launch, TERMINAL_LEFT, "");
            return 128 + SIGHUP;
        }
        suspend(0);
        break;
    case LATTICE_STEP_ENDED:
        /* It has taken its session with it, unless something outlives its hang-up. */
        launch->owns_job &= event->signal == SIGHUP;
        if (is_news(launch, event))
            announce(launch, STEP_FAILED, event->data);
        return event->exit_code;
    default:
        break;
    }
    return GOES_ON;
}

static int follow_step(struct launch *launch, lattice_step *step)
{
    int exit_code = GOES_ON;
    for (bool was_busy = false; exit_code == GOES_ON;) {
        const lattice_step_event *event;
        lattice_error error;
        uint64_t timeout_ms = launch->has_started || launch->owns_job ? 0 : launch->patience_ms;
        lattice_status status = lattice_step_wait(step, timeout_ms, &event, &error);
        if (status == LATTICE_OK)
            exit_code = meet_event(launch, step, event, &was_busy);
        else if (status == LATTICE_ERR_CANCELLED)
            exit_code = answer_signals(launch, step);
        else if (status == LATTICE_ERR_TIMEOUT && timeout_ms)
            exit_code = lose_patience(launch, STARTING_STEP);
        else if (status == LATTICE_ERR_SYSTEM && errno == EPIPE)
            exit_code = 128 + SIGPIPE;
        else
            exit_code =
                complain(launch, launch->has_started ? RUNNING_STEP : STARTING_STEP, &error);
    }
    return exit_code;
}

/* Returns at once if the step has ended. */
static void hang_up(lattice_step *step)
{
    const lattice_step_event *event;
    lattice_step_hang_up(step, NULL);
    for (bool goes_on = true; goes_on;) {
        lattice_status status = lattice_step_wait(step, HANG_UP_WAIT_MS, &event, NULL);
        sigset_t signals = take_signals();
        goes_on = status == LATTICE_OK ||
                  (status == LATTICE_ERR_CANCELLED && !sigismember(&signals, SIGINT));
    }
}

static bool runs_in_job(uint64_t job_id)
{
    const char *id = getenv("LATTICE_ALLOC_ID");
    return id && getenv("LATTICE_NODE") && strtoull(id, NULL, 10) == job_id;
}

static bool takes_input(const char *input)
{
    static const char *const names[] = { "all", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0" };
    for (size_t i = 0; input && i < sizeof(names) / sizeof(*names); i++) {
        if (strcmp(input, names[i]) == 0)
            return true;
    }
    return !input || !input[strspn(input, "0123456789")];
}

static lattice_status start_step(struct launch *launch, lattice_step **step, lattice_error *error)
{
    lattice_step_spec *spec = &launch->step;
    spec->flags |= runs_in_job(launch->job_id) ? LATTICE_STEP_DIRECT : 0;
    spec->flags |= launch->owns_job ? LATTICE_STEP_ENDS_SESSION : 0;
    if (has_terminal(launch)) {
        spec->term = getenv("TERM");
        measure_terminal(&spec->rows, &spec->columns);
    }
    lattice_status status =
        lattice_step_new(launch->cli->client, launch->job_id, spec, step, error);
    if (status != LATTICE_OK)
        return status;
    bool has_escapes = has_terminal(launch) && isatty(STDIN_FILENO);
    return lattice_step_set_streams(*step, takes_input(spec->input) ? STDIN_FILENO : -1,
                                    STDOUT_FILENO, STDERR_FILENO,
                                    has_escapes ? LATTICE_STREAMS_ESCAPES : 0, error);
}

int run_step(struct launch *launch)
{
    catch_signals(launch->cli->client);
    launch->notices = checked(json_object());
    lattice_step *step = NULL;
    lattice_error error;
    int exit_code = start_step(launch, &step, &error) == LATTICE_OK
                        ? follow_step(launch, step)
                        : complain(launch, STARTING_STEP, &error);
    restore_terminal();
    if (step)
        hang_up(step);
    lattice_step_free(step);
    json_decref(launch->notices);
    if (!launch->has_started || !launch->lets_job_go_on)
        end_session(launch, exit_code);
    return exit_code;
}
