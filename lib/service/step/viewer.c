/* The root's end of the stream to its client. */
#include "service/step/runner.h"

enum {
    KEEPALIVE_MS = 25000,
    STOPPING_PATIENCE_MS = 2000, /* A job that is being stopped waits for this process. */
    /* A client that keeps to its window stays far below this. */
    MOST_INPUT_BYTES = 16 * LATTICE__WINDOW_BYTES,
};

static void send_output(struct lattice__viewer *viewer, PB(StepOutput) *output)
{
    lattice__conduit_send(viewer->conduit, &PB_PACKET(OUTPUT, .output = output));
}

static void acknowledge(struct lattice__viewer *viewer)
{
    PB(StepOutput) output = PB_INIT(STEP_OUTPUT);
    output.received = viewer->window.received;
    send_output(viewer, &output);
}

static void turn_away(struct lattice__conduit *conduit, const char *why)
{
    struct lattice__fate fate = lattice__fate_of_failure("%s", why);
    fate.state = PB_ENUM(ALLOCATION_STATE, CANCELLED);
    PB(StepEnd) end = lattice__fate_to_end(&fate);
    lattice__conduit_send(conduit, &PB_PACKET(OUTPUT, .output = &PB_TO_CLIENT(END, .end = &end)));
    lattice__conduit_free(conduit);
}

static void give_up(void *userdata)
{
    struct lattice__runner *runner = userdata;
    struct lattice__viewer *viewer = &runner->viewer;
    viewer->is_gone = true;
    lattice__conduit_free(MOVE(viewer->conduit));
    lattice__window_clear(&viewer->window);
    lattice__timer_stop(viewer->patience);
    lattice__course_obey(runner, &PB_FROM_CLIENT(HANG_UP, .hang_up = true));
    lattice__course_wake(runner);
}

static void renew_patience(struct lattice__runner *runner)
{
    struct lattice__viewer *viewer = &runner->viewer;
    /* The conduit itself notices a direct client's host falling silent. */
    if (viewer->is_gone || (viewer->conduit && viewer->is_direct))
        lattice__timer_stop(viewer->patience);
    else if (runner->verdict.job_is_stopping && !viewer->conduit)
        lattice__timer_start(viewer->patience,
                             runner->phase == LATTICE__RUNNER_ANNOUNCED ? 0 : STOPPING_PATIENCE_MS);
    else
        lattice__timer_start(viewer->patience, runner->waits.client_ms);
}

void lattice__viewer_expect(struct lattice__runner *runner)
{
    struct lattice__viewer *viewer = &runner->viewer;
    if (!lattice__runner_is_root(runner) || !runner->plan)
        return;
    if (!runner->plan->spec->attached) {
        viewer->is_gone = true;
        lattice__entrance_close(&runner->network);
        if (viewer->conduit)
            turn_away(MOVE(viewer->conduit), "the step takes no client");
    }
    renew_patience(runner);
}

static void on_packet(struct lattice__conduit *conduit, PB(StepPacket) *packet, void *userdata)
{
    struct lattice__runner *runner = userdata;
    struct lattice__viewer *viewer = &runner->viewer;
    if (packet->kind_case != PB_KIND(STEP_PACKET, INPUT))
        return;
    const PB(StepInput) *input = packet->input;
    renew_patience(runner);
    lattice__course_wake(runner);
    if (!lattice__window_accept(&viewer->window, input->sequence, input->received))
        return;
    if (input->kind_case == PB_KIND(STEP_INPUT, HANG_UP))
        viewer->is_resumable = false;
    lattice__course_obey(runner, input);
    if (lattice__feed_get_backlog(runner) > MOST_INPUT_BYTES)
        lattice__conduit_pause(conduit, true);
}

static void on_closed(struct lattice__conduit *conduit, const char *cause, void *userdata)
{
    (void)conduit;
    (void)cause;
    struct lattice__runner *runner = userdata;
    lattice__conduit_free(MOVE(runner->viewer.conduit));
    if (runner->viewer.is_resumable && !runner->viewer.is_direct)
        renew_patience(runner);
    else
        give_up(runner);
}

void lattice__viewer_adopt(struct lattice__runner *runner, struct lattice__conduit *conduit,
                           const PB(StepInput) *start, bool is_direct)
{
    static const struct lattice__conduit_ops ops = { on_packet, on_closed };
    struct lattice__viewer *viewer = &runner->viewer;
    struct lattice__window *window = &viewer->window;
    if (viewer->is_gone) {
        turn_away(conduit, "the step takes no client, or has given its client up");
        return;
    }
    if (viewer->conduit)
        turn_away(viewer->conduit, "another client took over");
    viewer->conduit = conduit;
    viewer->is_direct = is_direct;
    viewer->is_resumable = start->start->resumable;
    viewer->has_come = true;
    lattice__conduit_hand_over(conduit, &ops, runner);
    lattice__entrance_close(&runner->network);

    /* One that may be new must not reuse the numbers of input that still waits. */
    if (!viewer->is_resumable)
        window->arrived = window->received = window->told = 0;
    else if (start->received == 0)
        lattice__window_finish(window, window->arrived);
    lattice__window_resume(window, start->received);
    send_output(viewer, &PB_TO_CLIENT(ATTACHED, .attached = runner->order->id->step,
                                      .received = window->received));
    lattice__conduit_pause(conduit, !runner->plan);
    if (!is_direct)
        lattice__timer_start(viewer->keepalive, KEEPALIVE_MS);
    renew_patience(runner);
    lattice__course_wake(runner);
}

static void keep_alive(void *userdata)
{
    struct lattice__viewer *viewer = userdata;
    if (!viewer->conduit)
        return;
    acknowledge(viewer);
    lattice__timer_start(viewer->keepalive, KEEPALIVE_MS);
}

void lattice__viewer_add(struct lattice__runner *runner, const PB(StepOutput) *output)
{
    if (!runner->viewer.is_gone && !lattice__window_add(&runner->viewer.window, output))
        lattice__course_fail_here(runner, NULL);
}

void lattice__viewer_pump(struct lattice__runner *runner)
{
    struct lattice__viewer *viewer = &runner->viewer;
    if (!viewer->conduit)
        return;
    bool is_running = runner->phase == LATTICE__RUNNER_RUNNING;
    size_t backlog = is_running ? lattice__feed_get_backlog(runner) : 0;
    lattice__conduit_pause(viewer->conduit,
                           is_running && (!runner->plan || backlog > MOST_INPUT_BYTES));
    if (backlog < LATTICE__CREDIT_BYTES)
        lattice__window_finish(&viewer->window, viewer->window.arrived);
    for (PB(StepOutput) *output; (output = lattice__window_next(&viewer->window));)
        send_output(viewer, output);
    if (lattice__window_take_debt(&viewer->window))
        acknowledge(viewer);
}

bool lattice__viewer_is_served(const struct lattice__runner *runner)
{
    const struct lattice__viewer *viewer = &runner->viewer;
    /* A step that ended before its client came could no longer be found. */
    if (!viewer->has_come)
        return viewer->is_gone || !runner->plan;
    return lattice__window_is_empty(&viewer->window);
}

bool lattice__viewer_open(struct lattice__runner *runner)
{
    struct lattice__viewer *viewer = &runner->viewer;
    viewer->patience = lattice__timer_new(&runner->loop, give_up, runner);
    viewer->keepalive = lattice__timer_new(&runner->loop, keep_alive, viewer);
    return viewer->patience && viewer->keepalive;
}

void lattice__viewer_close(struct lattice__runner *runner)
{
    struct lattice__viewer *viewer = &runner->viewer;
    lattice__conduit_free(MOVE(viewer->conduit));
    lattice__window_clear(&viewer->window);
    lattice__timer_free(viewer->patience);
    lattice__timer_free(viewer->keepalive);
}
