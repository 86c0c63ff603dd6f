#include "service/tunnel/outlet.h"

#include <errno.h>
#include <string.h>

#include "base/memory.h"
#include "service/tunnel/credit.h"
#include "system/net/conduit.h"
#include "system/net/socket.h"
#include "system/runtime/spool.h"
#include "system/runtime/step_files.h"

struct outlet {
    struct lattice__list link;
    struct lattice__outlets *outlets;
    uint64_t number;
    struct lattice__conduit *conduit;
    struct lattice__credit credit;
};

static void tell_server(struct lattice__outlets *outlets, uint64_t number, PB(Tunnel) *message)
{
    message->number = number;
    lattice__stream_send(outlets->stream, &PB_TO_SERVER(TUNNEL, .tunnel = message), false);
}

static void free_outlet(struct outlet *outlet)
{
    lattice__conduit_free(outlet->conduit);
    lattice__list_remove(&outlet->link);
    lattice_free(outlet);
}

/* Heartbeats share the stream, so little may wait in it. */
static void regulate(struct outlet *outlet)
{
    struct lattice__outlets *outlets = outlet->outlets;
    bool is_behind = lattice__stream_is_behind(outlets->stream);
    if (is_behind)
        lattice__stream_notify_drained(outlets->stream, &outlets->resume);
    lattice__conduit_pause(outlet->conduit, is_behind || !lattice__credit_is_left(&outlet->credit));
}

static void resume(void *userdata)
{
    struct lattice__outlets *outlets = userdata;
    LIST_FOR_EACH (outlet, &outlets->all, struct outlet, link)
        regulate(outlet);
    LIST_FOR_EACH (task, &outlets->waiting_tasks, struct lattice__task, link) {
        lattice__task_cancel(task);
        lattice__task_defer(task, outlets->loop);
    }
}

bool lattice__outlets_are_behind(struct lattice__outlets *outlets, struct lattice__task *task)
{
    if (!lattice__stream_is_behind(outlets->stream))
        return false;
    outlets->resume.run = resume;
    outlets->resume.userdata = outlets;
    lattice__stream_notify_drained(outlets->stream, &outlets->resume);
    if (!lattice__list_is_linked(&task->link))
        lattice__list_append(&outlets->waiting_tasks, &task->link);
    return true;
}

static void on_closed(struct lattice__conduit *conduit, const char *cause, void *userdata)
{
    (void)conduit;
    struct outlet *outlet = userdata;
    tell_server(outlet->outlets, outlet->number, &PB_TUNNEL(CLOSE, .close = (char *)cause));
    free_outlet(outlet);
}

static void on_packet(struct lattice__conduit *conduit, PB(StepPacket) *packet, void *userdata)
{
    struct outlet *outlet = userdata;
    if (packet->kind_case != PB_KIND(STEP_PACKET, OUTPUT)) {
        on_closed(conduit, "it sent something other than output", outlet);
        return;
    }
    outlet->credit.spent_bytes += lattice__credit_cost(packet->output);
    tell_server(outlet->outlets, outlet->number, &PB_TUNNEL(OUTPUT, .output = packet->output));
    regulate(outlet);
}

static void on_drained(struct lattice__conduit *conduit, void *userdata)
{
    (void)conduit;
    struct outlet *outlet = userdata;
    while (lattice__credit_take_instalment(&outlet->credit))
        tell_server(outlet->outlets, outlet->number, &PB_TUNNEL(_NOT_SET));
}

/* Returns 0, or an errno value. */
static int open_outlet(struct lattice__outlets *outlets, uint64_t number, const PB(StepId) *id)
{
    static const struct lattice__conduit_ops ops = { on_packet, on_closed, on_drained };
    OWNED(lattice_free)
    char *directory = lattice__attempt_directory(outlets->spool, id->allocation, id->attempt);
    OWNED(lattice_free) struct outlet *outlet = lattice__calloc(1, sizeof(*outlet));
    if (!directory || !outlet)
        return ENOMEM;
    int fd =
        lattice__unix_connect(lattice__step_socket_path(directory, id->step).text, SOCK_STREAM);
    if (fd < 0)
        return errno;
    struct lattice__conduit_options options = { outlets->loop, &ops, outlet,
                                                .limit_bytes = LATTICE__TUNNEL_MESSAGE_BYTES };
    *outlet = (struct outlet){ .outlets = outlets,
                               .number = number,
                               .conduit = lattice__conduit_open(&options, fd) };
    if (!outlet->conduit)
        return ENOMEM;
    outlets->resume.run = resume;
    outlets->resume.userdata = outlets;
    lattice__list_append(&outlets->all, &((struct outlet *)MOVE(outlet))->link);
    return 0;
}

static void take(struct outlet *outlet, const PB(Tunnel) *message)
{
    if (message->kind_case == PB_KIND(TUNNEL, INPUT)) {
        outlet->credit.owed_bytes += lattice__credit_cost(message->input);
        lattice__conduit_send(outlet->conduit, &PB_PACKET(INPUT, .input = message->input));
    } else if (message->kind_case == PB_KIND(TUNNEL, _NOT_SET)) {
        lattice__credit_regain(&outlet->credit);
        regulate(outlet);
    } else if (message->kind_case == PB_KIND(TUNNEL, CLOSE)) {
        free_outlet(outlet);
    }
}

void lattice__outlets_take(struct lattice__outlets *outlets, const PB(Tunnel) *message)
{
    if (message->kind_case == PB_KIND(TUNNEL, OPEN)) {
        int cause = open_outlet(outlets, message->number, message->open);
        if (cause)
            tell_server(outlets, message->number,
                        &PB_TUNNEL(CLOSE, .close = (char *)strerrordesc_np(cause)));
        return;
    }
    LIST_FOR_EACH (outlet, &outlets->all, struct outlet, link) {
        if (outlet->number == message->number)
            take(outlet, message);
    }
}

void lattice__outlets_close(struct lattice__outlets *outlets)
{
    lattice__task_cancel(&outlets->resume);
    LIST_FOR_EACH (task, &outlets->waiting_tasks, struct lattice__task, link)
        lattice__task_cancel(task);
    LIST_FOR_EACH (outlet, &outlets->all, struct outlet, link)
        free_outlet(outlet);
}
