/* Nodes that are set aside for a time. */
#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "core/sched/model.h"

static void free_booking(struct booking *booking)
{
    lattice__arena_clear(&booking->arena);
    lattice_free(booking);
}
DEFINE_OWNED(struct booking, free_booking)

void lattice__sched_delete_booking(lattice_scheduler *scheduler, struct booking *booking)
{
    lattice__map_remove_name(&scheduler->bookings, booking->settings.name);
    lattice__list_remove(&booking->link);
    free_booking(booking);
    scheduler->has_sets = false;
    note_change(scheduler);
}

lattice_status lattice_scheduler_set_booking(lattice_scheduler *scheduler,
                                             const lattice_scheduler_booking *booking,
                                             lattice_error *error)
{
    static const char *const no_nodes[] = { NULL };
    lattice_scheduler_booking given;
    TRY(lattice__options_copy(&given, sizeof(given), booking, error));
    if (!given.name || !*given.name)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "a booking needs a name");
    if (given.end_time_ms == 0)
        given.end_time_ms = ENDLESS_MS;
    if (given.end_time_ms <= given.start_time_ms)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give a later end, or none.",
                             "booking %s ends before it starts", given.name);

    OWNED(free_booking) struct booking *fresh = lattice__calloc(1, sizeof(*fresh));
    if (!fresh || !lattice__map_reserve(&scheduler->bookings, 1))
        return lattice__fail_nomem(error);
    const char *const *nodes = lattice__names_copy_sorted(&fresh->arena, given.nodes);
    fresh->settings = given;
    fresh->settings.name = lattice__name_copy(&fresh->arena, given.name);
    fresh->settings.nodes = nodes ? nodes : no_nodes;
    if (fresh->arena.failed)
        return lattice__fail_nomem(error);

    struct booking *known = lattice__map_get_name(&scheduler->bookings, given.name);
    if (known)
        lattice__sched_delete_booking(scheduler, known);
    struct booking *added = MOVE(fresh);
    lattice__map_put_name(&scheduler->bookings, added->settings.name, added);
    lattice__list_append(&scheduler->booking_list, &added->link);
    scheduler->has_sets = false;
    note_change(scheduler);
    return LATTICE_OK;
}

lattice_status lattice_scheduler_remove_booking(lattice_scheduler *scheduler, const char *name,
                                                lattice_error *error)
{
    struct booking *booking = lattice__map_get_name(&scheduler->bookings, name);
    if (!booking)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "", "there is no booking %s", name);
    lattice__sched_delete_booking(scheduler, booking);
    return LATTICE_OK;
}

uint64_t lattice__sched_next_booking_ms(const lattice_scheduler *scheduler, uint64_t after_ms)
{
    uint64_t next_ms = UINT64_MAX;
    LIST_FOR_EACH (booking, &scheduler->booking_list, struct booking, link) {
        if (booking->settings.start_time_ms > after_ms)
            next_ms = LESSER(next_ms, booking->settings.start_time_ms);
        else if (booking->settings.end_time_ms > after_ms)
            next_ms = LESSER(next_ms, booking->settings.end_time_ms);
    }
    return next_ms;
}

bool lattice__sched_overlaps(const struct booking *booking, const struct queue *queue,
                             uint64_t start_ms)
{
    const struct booking *own = queue->pool->booking;
    uint64_t limit_ms = queue->request.time_limit_ms;
    uint64_t end_ms = own && !limit_ms ? own->settings.end_time_ms : end_after(start_ms, limit_ms);
    return booking != own && start_ms < booking->settings.end_time_ms &&
           end_ms > booking->settings.start_time_ms;
}

bool lattice__sched_drop_booked(const lattice_scheduler *scheduler, const struct queue *queue,
                                uint64_t start_ms, uint64_t *nodes)
{
    bool does_overlap = false;
    LIST_FOR_EACH (booking, &scheduler->booking_list, struct booking, link) {
        if (!lattice__sched_overlaps(booking, queue, start_ms))
            continue;
        does_overlap = true;
        if (nodes)
            lattice__bitset_subtract(nodes, booking->nodes, scheduler->layout.words);
    }
    return does_overlap;
}

bool lattice__sched_is_within_booking(const struct queue *queue, uint64_t start_ms)
{
    if (!queue->pool->booking)
        return !queue->request.booking;
    const lattice_scheduler_booking *own = &queue->pool->booking->settings;
    uint64_t limit_ms = queue->request.time_limit_ms;
    return start_ms >= own->start_time_ms && start_ms < own->end_time_ms &&
           (!limit_ms || end_after(start_ms, limit_ms) <= own->end_time_ms);
}
