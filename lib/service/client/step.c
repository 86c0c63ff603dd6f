/* What a caller sends to a step, and the events that it gets back. */
#include "service/client/step.h"

#include <signal.h>
#include <string.h>

#include "base/options.h"
#include "base/text.h"

enum {
    /* A root keeps to its window, so only a broken one gets here. */
    MOST_EVENT_BYTES = 8 * LATTICE__WINDOW_BYTES,
    /* Signals and sizes may pass the window, but not without bound. */
    MOST_UNSENT_BYTES = 2 * LATTICE__WINDOW_BYTES,
    NOTICE_BYTES = 1024,
};

struct lattice__queued_event {
    struct lattice__list link;
    lattice_step_event event;
    uint64_t sequence;
    size_t node_size;
    char data[]; /* The event's, and then the name of its rank's node. Each has a terminator. */
};

static void drop_event(lattice_step *step, struct lattice__queued_event *queued)
{
    if (!queued)
        return;
    step->event_bytes -= sizeof(*queued) + queued->event.size + queued->node_size;
    lattice__list_remove(&queued->link);
    lattice_free(queued);
}

void lattice__step_fail(lattice_step *step, const lattice_error *failure)
{
    if (!step->is_over)
        step->failure = *failure;
    step->is_over = true;
    /* After these three, a caller would wait again. */
    lattice_status *status = &step->failure.status;
    if (*status == LATTICE_ERR_TIMEOUT || *status == LATTICE_ERR_CANCELLED ||
        *status == LATTICE_ERR_SYSTEM)
        *status = LATTICE_ERR_UNAVAILABLE;
}

static void queue_from(lattice_step *step, lattice_step_event event, const char *node,
                       uint64_t sequence)
{
    if (step->is_over)
        return;
    size_t node_size = strlen(node);
    bool is_flooded = step->event_bytes > MOST_EVENT_BYTES;
    struct lattice__queued_event *queued =
        is_flooded ? NULL : lattice__calloc(1, sizeof(*queued) + event.size + node_size + 2);
    if (!queued) {
        lattice_error failure;
        lattice__describe(&failure, is_flooded ? LATTICE_ERR_CORRUPT : LATTICE_ERR_NOMEM, "",
                          is_flooded ? "the step sent more than it may" : "out of memory");
        lattice__step_fail(step, &failure);
        return;
    }
    if (event.size)
        memcpy(queued->data, event.data, event.size);
    memcpy(queued->data + event.size + 1, node, node_size + 1);
    queued->node_size = node_size;
    event.data = queued->data;
    if (event.kind != LATTICE_STEP_OUTPUT && event.kind != LATTICE_STEP_ERROR_OUTPUT &&
        event.kind != LATTICE_STEP_ENDED)
        event.rank = -1;
    event.step = step->link.launched ? step->link.launched->step->number : 0;
    queued->event = event;
    queued->sequence = sequence;
    step->event_bytes += sizeof(*queued) + event.size + node_size;
    lattice__list_append(&step->events, &queued->link);
    step->is_over = event.kind == LATTICE_STEP_ENDED;
}

void lattice__step_queue(lattice_step *step, lattice_step_event event, uint64_t sequence)
{
    queue_from(step, event, "", sequence);
}

const char *lattice__step_get_lent_node(const lattice_step *step)
{
    return step->lent->data + step->lent->event.size + 1;
}

static void queue_text(lattice_step *step, lattice_step_event event, const char *text,
                       uint64_t sequence)
{
    char line[NOTICE_BYTES];
    lattice__text_format(line, sizeof(line), "%s", text);
    event.data = line;
    event.size = strlen(line);
    lattice__step_queue(step, event, sequence);
}

void lattice__step_notice(lattice_step *step, const char *format, ...)
{
    char line[NOTICE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    lattice__text_vformat(line, sizeof(line), format, arguments);
    va_end(arguments);
    queue_text(step, (lattice_step_event){ LATTICE_STEP_NOTICE }, line, 0);
}

void lattice__step_offer_room(lattice_step *step)
{
    if (!step->awaits_room || step->has_closed_input || step->is_hanging_up ||
        !lattice__window_has_room(&step->window))
        return;
    step->awaits_room = false;
    lattice__step_queue(step, (lattice_step_event){ LATTICE_STEP_WRITABLE }, 0);
}

void lattice__step_end_hung_up(lattice_step *step)
{
    lattice_step_event end = { LATTICE_STEP_ENDED, .state = LATTICE_JOB_CANCELLED,
                               .exit_code = 128 + SIGHUP, .signal = SIGHUP, .rank = -1 };
    queue_text(step, end, "the step was hung up", 0);
}

static void receive_end(lattice_step *step, const PB(StepEnd) *end)
{
    lattice_step_event event = { LATTICE_STEP_ENDED, .state = (lattice_job_state)end->state,
                                 .exit_code = end->exit_code, .signal = end->signal,
                                 .rank = end->has_rank_case ? (int32_t)end->rank : -1 };
    if (event.state != LATTICE_JOB_COMPLETED && event.state != LATTICE_JOB_CANCELLED)
        event.state = LATTICE_JOB_FAILED;
    /* A shell must not take it for a success. */
    if (event.state != LATTICE_JOB_COMPLETED && (event.exit_code <= 0 || event.exit_code > 255))
        event.exit_code = 1;
    queue_text(step, event, end->message, 0);
}

void lattice__step_receive(lattice_step *step, const PB(StepOutput) *output)
{
    if (!lattice__window_accept(&step->window, output->sequence, output->received))
        return;
    bool is_end = output->kind_case == PB_KIND(STEP_OUTPUT, END);
    bool is_error = output->kind_case == PB_KIND(STEP_OUTPUT, ERROR_DATA);
    if (is_end || step->is_hanging_up) {
        lattice__window_finish(&step->window, output->sequence);
        lattice__step_link_wake(step);
        if (is_end)
            receive_end(step, output->end);
        else if (lattice__window_is_empty(&step->window))
            lattice__step_end_hung_up(step);
    } else if (output->kind_case == PB_KIND(STEP_OUTPUT, NOTICE)) {
        queue_text(step, (lattice_step_event){ LATTICE_STEP_NOTICE }, output->notice,
                   output->sequence);
    } else if (is_error || output->kind_case == PB_KIND(STEP_OUTPUT, DATA)) {
        ProtobufCBinaryData data = is_error ? output->error_data : output->data;
        lattice_step_event event = { is_error ? LATTICE_STEP_ERROR_OUTPUT : LATTICE_STEP_OUTPUT,
                                     .data = (const char *)data.data, .size = data.len,
                                     .rank = (int32_t)output->rank };
        queue_from(step, event, output->node, output->sequence);
    } else if (output->sequence) {
        /* A later release's kind is acknowledged in its turn. */
        lattice__step_queue(step, (lattice_step_event){ LATTICE_STEP_OUTPUT }, output->sequence);
    }
}

const lattice_step_event *lattice_step_next_event(lattice_step *step)
{
    if (step->lent && step->lent->sequence) {
        lattice__window_finish(&step->window, step->lent->sequence);
        lattice__step_link_wake(step);
    }
    drop_event(step, step->lent);
    step->lent = LIST_FIRST(&step->events, struct lattice__queued_event, link);
    if (!step->lent)
        return NULL;
    lattice__list_remove(&step->lent->link);
    return &step->lent->event;
}

DEFINE_OWNED(lattice_step, lattice_step_free)

lattice_status lattice_step_new(lattice_client *client, uint64_t job_id,
                                const lattice_step_spec *spec, lattice_step **out,
                                lattice_error *error)
{
    lattice_step_spec given;
    TRY(lattice__options_copy(&given, sizeof(given), spec, error));
    OWNED(lattice_step_free) lattice_step *step = lattice__calloc(1, sizeof(*step));
    if (!step)
        return lattice__fail_nomem(error);
    step->client = client;
    TRY(lattice__loop_open(&step->loop, error));
    TRY(lattice__step_link_open(step, job_id, &given, error));
    *out = MOVE(step);
    return LATTICE_OK;
}

void lattice_step_free(lattice_step *step)
{
    if (!step)
        return;
    /* The last words leave if the socket takes them at once. */
    if (step->link.is_attached) {
        lattice_step_hang_up(step, NULL);
        lattice__loop_process(&step->loop, NULL);
    }
    lattice__step_link_close(step);
    lattice__step_streams_free(step->streams);
    lattice__window_clear(&step->window);
    drop_event(step, step->lent);
    LIST_FOR_EACH (queued, &step->events, struct lattice__queued_event, link)
        drop_event(step, queued);
    lattice__loop_close(&step->loop);
    lattice_free(step);
}

static lattice_status send_input(lattice_step *step, const PB(StepInput) *input,
                                 lattice_error *error)
{
    if (step->is_over || step->is_hanging_up)
        return LATTICE_OK;
    if (step->window.kept_bytes > MOST_UNSENT_BYTES &&
        input->kind_case != PB_KIND(STEP_INPUT, HANG_UP))
        return lattice__fail(error, LATTICE_ERR_LIMIT, "Wait for it, or hang it up.",
                             "too many signals and sizes have not reached the step");
    if (!lattice__window_add(&step->window, input))
        return lattice__fail_nomem(error);
    lattice__step_link_wake(step);
    return LATTICE_OK;
}

lattice_status lattice_step_write(lattice_step *step, const void *data, size_t size, size_t *taken,
                                  lattice_error *error)
{
    *taken = 0;
    if (step->has_closed_input)
        return lattice__fail(error, LATTICE_ERR_STATE, "", "the step's input has been closed");
    while (*taken < size && lattice__window_has_room(&step->window)) {
        ProtobufCBinaryData piece = { LESSER(size - *taken, LATTICE__WINDOW_DATA_BYTES),
                                      (uint8_t *)data + *taken };
        TRY(send_input(step, &PB_FROM_CLIENT(DATA, .data = piece), error));
        *taken += piece.len;
    }
    step->awaits_room |= *taken < size;
    return LATTICE_OK;
}

lattice_status lattice_step_close_input(lattice_step *step, lattice_error *error)
{
    if (!step->has_closed_input)
        TRY(send_input(step, &PB_FROM_CLIENT(END_OF_INPUT, .end_of_input = true), error));
    step->has_closed_input = true;
    return LATTICE_OK;
}

lattice_status lattice_step_signal(lattice_step *step, uint32_t signal, lattice_error *error)
{
    if (signal == 0 || signal >= NSIG)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Use a value from <signal.h>.",
                             "%u is not a signal", signal);
    return send_input(step, &PB_FROM_CLIENT(SIGNAL, .signal = signal), error);
}

lattice_status lattice_step_resize(lattice_step *step, uint32_t rows, uint32_t columns,
                                   lattice_error *error)
{
    PB(Terminal) size = PB_INIT(TERMINAL);
    size.rows = rows;
    size.columns = columns;
    return send_input(step, &PB_FROM_CLIENT(RESIZE, .resize = &size), error);
}

lattice_status lattice_step_hang_up(lattice_step *step, lattice_error *error)
{
    TRY(send_input(step, &PB_FROM_CLIENT(HANG_UP, .hang_up = true), error));
    step->is_hanging_up = true;
    lattice__window_finish(&step->window, step->window.arrived);
    LIST_FOR_EACH (queued, &step->events, struct lattice__queued_event, link) {
        if (queued->event.kind != LATTICE_STEP_ENDED)
            drop_event(step, queued);
    }
    if (lattice__step_link_withdraw(step))
        lattice__step_end_hung_up(step);
    return LATTICE_OK;
}

int lattice_step_get_fd(const lattice_step *step)
{
    return lattice__loop_get_fd(&step->loop);
}

static bool is_failure_due(const lattice_step *step)
{
    return step->failure.status != LATTICE_OK && lattice__list_is_empty(&step->events);
}

int lattice_step_get_timeout_ms(const lattice_step *step)
{
    return is_failure_due(step) ? 0 : lattice__loop_get_timeout_ms(&step->loop);
}

lattice_status lattice_step_process(lattice_step *step, lattice_error *error)
{
    TRY(lattice__loop_process(&step->loop, error));
    return is_failure_due(step) ? lattice__error_copy(error, &step->failure) : LATTICE_OK;
}
