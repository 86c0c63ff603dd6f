#include "base/memory.h"
#include "service/server/checkpoints/checkpoints.h"

enum {
    /* The wall clock can be set while the timer runs. */
    LONGEST_SLEEP_MS = 60000
};

static void set_timer(struct lattice__leader_checkpoints *part)
{
    uint64_t deadline_ms = lattice__brokering_get_deadline_ms(&part->brokering);
    if (deadline_ms == LATTICE__NO_DEADLINE || deadline_ms == part->timer_ms)
        return;
    uint64_t now_ms = lattice__wall_ms();
    part->timer_ms = deadline_ms;
    lattice__timer_start(part->timer,
                         deadline_ms > now_ms ? LESSER(deadline_ms - now_ms, LONGEST_SLEEP_MS) : 0);
}

static void step(void *userdata)
{
    struct lattice__server *server = userdata;
    struct lattice__leader_checkpoints *part = server->checkpoints;
    lattice_error error;
    part->timer_ms = LATTICE__NO_DEADLINE;
    if (!server->is_leading)
        return;
    if (lattice__brokering_step(&part->brokering, lattice__wall_ms(), &error) == LATTICE_OK) {
        set_timer(part);
        return;
    }
    lattice__error_locate(&error, "cannot go on deciding on checkpoints");
    lattice__loop_fail(&server->service.loop, &error);
}

static lattice_status lead(struct lattice__server *server, lattice_error *error)
{
    struct lattice__leader_checkpoints *part = lattice__calloc(1, sizeof(*part));
    server->checkpoints = part;
    if (!part || !(part->timer = lattice__timer_new(&server->service.loop, step, server)))
        return lattice__fail_nomem(error);
    part->timer_ms = LATTICE__NO_DEADLINE;
    part->brokering =
        (struct lattice__brokering){ server->state, &server->scheduling.scheduler,
                                     lattice__control_proposer(server), &server->service.log };
    TRY(lattice__brokering_open(&part->brokering, lattice__wall_ms(), error));
    set_timer(part);
    return LATTICE_OK;
}

static void resign(struct lattice__server *server)
{
    if (!server->checkpoints)
        return;
    lattice__checkpoint_progress_clear(server);
    lattice__brokering_close(&server->checkpoints->brokering);
    lattice__timer_free(server->checkpoints->timer);
    lattice_free(MOVE(server->checkpoints));
}

static lattice_status on_event(struct lattice__server *server, const lattice_event *event,
                               lattice_error *error)
{
    TRY(lattice__brokering_on_event(&server->checkpoints->brokering, event, lattice__wall_ms(),
                                    error));
    set_timer(server->checkpoints);
    return LATTICE_OK;
}

const struct lattice__server_part lattice__leader_checkpoints = {
    .lead = lead,
    .resign = resign,
    .on_event = on_event,
    .on_hello = lattice__checkpoint_reports_on_hello,
    .on_message = lattice__checkpoint_reports_on_message,
    .add_to_view = lattice__checkpoint_progress_show,
};
