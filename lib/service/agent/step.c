/* A lattice-step is under its user's control, so all that it says is bounded and checked here. */
#include "service/agent/step.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "system/os/packet.h"
#include "system/runtime/spool.h"

enum {
    LARGEST_PACKET_BYTES = 16 << 10,
    END_FILE_BYTES = 1024,
};

struct lattice__agent_step *lattice__agent_step_new(struct lattice__attempt *attempt,
                                                    uint32_t number, bool is_root)
{
    struct lattice__agent_step *step = lattice__calloc(1, sizeof(*step));
    if (!step)
        return NULL;
    *step = (struct lattice__agent_step){
        .attempt = attempt,
        .id = PB_INIT(STEP_ID),
        .is_root = is_root,
    };
    step->id.allocation = attempt->duty.allocation;
    step->id.attempt = attempt->duty.attempt;
    step->id.step = number;
    lattice__list_append(&attempt->agent->steps, &step->link);
    return step;
}

void lattice__agent_step_free(struct lattice__agent_step *step)
{
    lattice__conduit_free(step->conduit);
    lattice__list_remove(&step->link);
    lattice_free(step);
}

void lattice__agent_step_send(struct lattice__agent_step *step, const PB(StepPacket) *packet)
{
    if (step->conduit && lattice__conduit_get_backlog(step->conduit) <= LARGEST_PACKET_BYTES)
        lattice__conduit_send(step->conduit, packet);
}

static struct lattice__path socket_path(const struct lattice__agent_step *step)
{
    return lattice__step_socket_path(step->attempt->directory, step->id.step);
}

static struct lattice__path end_path(const struct lattice__agent_step *step)
{
    char name[32];
    snprintf(name, sizeof(name), "step-%u%s", step->id.step,
             step->is_root ? LATTICE__ROOT_SUFFIX : LATTICE__BRANCH_SUFFIX);
    return lattice__path_join(step->attempt->directory, name);
}

bool lattice__agent_step_answer(struct lattice__agent *agent, const PB(StepId) *id, uint16_t port,
                                const char *failure)
{
    PB(StepReady) ready = PB_INIT(STEP_READY);
    ready.id = (PB(StepId) *)id;
    ready.address = agent->step_address;
    ready.port = failure ? 0 : port;
    ready.failure = lattice__text_field(failure);
    return lattice__link_send(agent, &PB_TO_SERVER(STEP_READY, .step_ready = &ready));
}

PB(StepReport) lattice__agent_step_report(struct lattice__agent_step *step)
{
    PB(StepReport) report = PB_INIT(STEP_REPORT);
    report.id = &step->id;
    report.end = &step->end;
    return report;
}

void lattice__agent_step_progress(struct lattice__agent_step *step)
{
    struct lattice__agent *agent = step->attempt->agent;
    const char *failure = !step->has_end   ? NULL
                          : *step->message ? step->message
                                           : "the step is over";
    if (step->owes_answer && (step->port || failure))
        step->owes_answer = !lattice__agent_step_answer(agent, &step->id, step->port, failure);

    bool owes_end = step->is_root && !step->is_recorded;
    if (owes_end && step->has_end && !step->is_reported) {
        PB(StepReport) report = lattice__agent_step_report(step);
        step->is_reported =
            lattice__link_send(agent, &PB_TO_SERVER(STEP_REPORT, .step_report = &report));
    }
    if (step->conduit || owes_end || step->owes_answer)
        return;
    unlink(socket_path(step).text);
    unlink(end_path(step).text);
    lattice__agent_step_free(step);
}

static void take_end(struct lattice__agent_step *step, const PB(StepEnd) *told)
{
    if (step->has_end)
        return;
    step->has_end = true;
    step->end = *told;
    step->end.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(PB_TYPE(step_end));
    if (told->state != PB_ENUM(ALLOCATION_STATE, COMPLETED) &&
        told->state != PB_ENUM(ALLOCATION_STATE, CANCELLED))
        step->end.state = PB_ENUM(ALLOCATION_STATE, FAILED);
    lattice__text_format(step->message, sizeof(step->message), "%s", told->message);
    step->end.message = step->message;
    if (told->usage) {
        step->usage = *told->usage;
        step->usage.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(PB_TYPE(step_usage));
        step->end.usage = &step->usage;
    }
}

static void fail(struct lattice__agent_step *step, const char *message)
{
    PB(StepEnd) end = PB_INIT(STEP_END);
    end.exit_code = 1;
    end.message = (char *)message;
    take_end(step, &end);
}

static void read_end(struct lattice__agent_step *step)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer packed = { 0 };
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(StepEnd) *end;
    if (lattice__file_read(end_path(step).text, LARGEST_PACKET_BYTES, &packed, NULL) ==
            LATTICE_OK &&
        packed.size &&
        lattice__message_unpack(&arena, PB_TYPE(step_end), packed.data, packed.size, &end, NULL) ==
            LATTICE_OK)
        take_end(step, end);
}

static void presume_end(struct lattice__agent_step *step)
{
    char message[sizeof(step->message)];
    if (!lattice__attempt_is_stopping(step->attempt->directory)) {
        lattice__text_format(message, sizeof(message),
                             step->spool_is_full
                                 ? "lattice-step failed on %s, whose spool has no space left"
                                 : "lattice-step died on %s",
                             step->attempt->agent->config.name);
        fail(step, message);
        return;
    }
    fail(step, "the job was stopped");
    step->end.state = PB_ENUM(ALLOCATION_STATE, CANCELLED);
    step->end.signal = SIGKILL;
    step->end.exit_code = 128 + SIGKILL;
}

void lattice__agent_step_settle(struct lattice__agent_step *step)
{
    lattice__conduit_free(MOVE(step->conduit));
    if (!step->has_end && (step->is_root || step->owes_answer))
        read_end(step);
    if (!step->has_end)
        presume_end(step);
    lattice__agent_step_progress(step);
}

static void on_packet(struct lattice__conduit *conduit, PB(StepPacket) *packet, void *userdata)
{
    (void)conduit;
    struct lattice__agent_step *step = userdata;
    if (packet->kind_case == PB_KIND(STEP_PACKET, END) && step->is_root)
        take_end(step, packet->end);
    if (packet->kind_case == PB_KIND(STEP_PACKET, READY) && !step->port) {
        if (*packet->ready->failure)
            fail(step, packet->ready->failure);
        else if (packet->ready->port == 0 || packet->ready->port > UINT16_MAX)
            fail(step, "lattice-step gave no port");
        else
            step->port = (uint16_t)packet->ready->port;
    }
    lattice__agent_step_progress(step);
}

static void on_closed(struct lattice__conduit *conduit, const char *cause, void *step)
{
    (void)conduit, (void)cause;
    lattice__agent_step_settle(step);
}

/* False leaves the cause in errno. */
static bool adopt(struct lattice__agent_step *step)
{
    static const struct lattice__conduit_ops ops = { on_packet, on_closed };
    struct lattice__conduit_options options = { &step->attempt->agent->service.loop, &ops, step,
                                                .limit_bytes = LARGEST_PACKET_BYTES };
    int fd = lattice__unix_connect(socket_path(step).text, SOCK_STREAM);
    if (fd < 0)
        return false;
    step->conduit = lattice__conduit_open(&options, fd);
    lattice__agent_step_send(step, &PB_PACKET(ADOPT, .adopt = true));
    return step->conduit != NULL;
}

/* In memory, since it holds the step's key. -1 leaves the cause in errno. */
static int write_order(const struct lattice__agent_step *step, const PB(StepOrder) *given)
{
    PB(StepOrder) order = *given;
    order.version = LATTICE__STEP_PROTOCOL_VERSION;
    order.address = step->attempt->agent->step_address;
    order.path_prefix = lattice__surroundings_path_prefix(step->attempt);
    OWNED(lattice__buffer_clear) struct lattice__buffer defaults = { 0 };
    order.default_env = lattice__surroundings_default_env(step->attempt, &defaults);
    return defaults.failed ? -1 : lattice__message_to_file(&order);
}

/* The socket exists before the process does, and lasts exactly as long. The end file is made first
 * and removed last, so it is what a later agent looks for. False leaves the cause in errno. */
static bool hand_to_supervisor(struct lattice__agent_step *step, const PB(StepOrder) *order)
{
    OWNED(close) int end = open(end_path(step).text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    /* The disk may fill before the end is written. If it is full now, the step may still run. */
    if (end >= 0 && fallocate(end, FALLOC_FL_KEEP_SIZE, 0, END_FILE_BYTES) != 0)
        step->spool_is_full = errno == ENOSPC || errno == EDQUOT;
    OWNED(close)
    int listener = end < 0 ? -1 : lattice__unix_listen(socket_path(step).text, SOCK_STREAM);
    OWNED(close) int order_fd = listener < 0 ? -1 : write_order(step, order);
    return order_fd >= 0 && adopt(step) &&
           lattice__control_send_step(step->attempt->control, step->id.step,
                                      (int[]){ listener, order_fd, end });
}

void lattice__agent_step_start(struct lattice__agent_step *step, const PB(StepOrder) *order)
{
    step->owes_answer = true;
    if (hand_to_supervisor(step, order))
        return;
    lattice_error error = { .message = "the job has ended" };
    if (errno != EPIPE && errno != ECONNRESET)
        lattice__describe_errno(&error, errno, "", "cannot prepare the step in %s",
                                step->attempt->directory);
    fail(step, error.message);
    lattice__agent_step_settle(step);
}

lattice_status lattice__agent_step_recover(struct lattice__agent_step *step, lattice_error *error)
{
    if (adopt(step))
        return LATTICE_OK;
    /* EAGAIN: it accepts no connection any more, which is its user's doing. */
    if (errno != ECONNREFUSED && errno != ENOENT && errno != EAGAIN)
        return lattice__fail_errno(error, errno, "", "cannot reach %s", socket_path(step).text);
    lattice__agent_step_settle(step);
    return LATTICE_OK;
}
