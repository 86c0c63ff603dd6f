#include "fixture.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/buffer.h"

lattice_scheduler *scheduler;
static struct lattice__buffer text;

static void set_up(void)
{
    assert_ok(lattice_scheduler_new(NULL, &scheduler, &last_error));
}

static void tear_down(void)
{
    lattice_scheduler_free(scheduler);
    lattice__buffer_clear(&text);
}

void use_fresh_scheduler(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
}

static void choose_easy(void)
{
    set(vcluster, .policy = LATTICE_POLICY_EASY, .flags = LATTICE_VCLUSTER_NO_PREEMPT);
}

void use_easy_scheduler(TCase *tests)
{
    use_fresh_scheduler(tests);
    tcase_add_checked_fixture(tests, choose_easy, NULL);
}

void add_nodes_like(const char *prefix, unsigned count, const lattice_scheduler_node *model)
{
    char name[32];
    lattice_scheduler_node node = *model;
    node.name = name;
    for (unsigned i = 1; i <= count; i++) {
        snprintf(name, sizeof(name), "%s%u", prefix, i);
        assert_ok(lattice_scheduler_set_node(scheduler, &node, &last_error));
    }
}

static void write_nodes(const char *const *nodes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        lattice__buffer_format(&text, "%s%s", i ? "," : "", nodes[i]);
    ck_assert_ptr_null(nodes[count]);
}

const char *step_at(uint64_t now_ms)
{
    const lattice_placement *placements;
    size_t count;
    assert_ok(lattice_scheduler_step(scheduler, now_ms, &placements, &count, &last_error));
    lattice__buffer_truncate(&text, 0);
    for (size_t i = 0; i < count; i++) {
        lattice__buffer_format(&text, "%s%" PRIu64 ":", i ? " " : "", placements[i].job_id);
        write_nodes(placements[i].nodes, placements[i].node_count);
    }
    return count ? text.data : "";
}

const char *last_preemptions(void)
{
    static const char *const reasons[] = { NULL, "priority", "reclaim", "claim", "booking" };
    const lattice_preemption *each;
    size_t count = lattice_scheduler_get_preemptions(scheduler, &each);
    lattice__buffer_truncate(&text, 0);
    for (size_t i = 0; i < count; i++)
        lattice__buffer_format(&text, "%s%" PRIu64 " for %" PRIu64 " by %s", i ? ", " : "",
                               each[i].job_id, each[i].for_id, reasons[each[i].reason]);
    return count ? text.data : "";
}

const char *last_resizes(void)
{
    const lattice_resize *each;
    size_t count = lattice_scheduler_get_resizes(scheduler, &each);
    lattice__buffer_truncate(&text, 0);
    for (size_t i = 0; i < count; i++) {
        bool grows = each[i].kind == LATTICE_RESIZE_GROW;
        lattice__buffer_format(&text, "%s%" PRIu64 "%c%s", i ? ", " : "", each[i].job_id,
                               grows ? '+' : '-', each[i].node);
        if (!grows)
            lattice__buffer_format(&text, " for %" PRIu64, each[i].for_id);
    }
    return count ? text.data : "";
}

const char *reservation_of(uint64_t id)
{
    lattice_reservation reservation;
    assert_ok(lattice_scheduler_get_reservation(scheduler, id, &reservation, &last_error));
    if (reservation.node_count == 0)
        return "none";
    lattice__buffer_truncate(&text, 0);
    write_nodes(reservation.nodes, reservation.node_count);
    if (reservation.start_time_ms == UINT64_MAX)
        lattice__buffer_append_text(&text, " open-ended");
    else
        lattice__buffer_format(&text, " at %" PRIu64, reservation.start_time_ms / MINUTES(1));
    return text.data;
}

const char *reason_of(uint64_t id)
{
    lattice_wait_reason reason;
    assert_ok(lattice_scheduler_get_reason(scheduler, id, &reason, &last_error));
    return lattice_wait_reason_name(reason);
}
