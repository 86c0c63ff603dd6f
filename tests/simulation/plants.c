/* Bugs that the simulation must catch. The linker puts each between the product's files, so the
 * product has no hook for them. The hasty disk, which answers before it writes, is in disk.c. */
#include "core/control/roster.h"
#include "core/control/scheduling.h"
#include "core/state/apply.h"
#include "run.h"

const struct planted_bug planted_bugs[PLANT_COUNT] = {
    [NO_PLANT] = { "none", NO_VIOLATION },
    [HASTY_DISK] = { "hasty-disk", JOB_LOST },
    [OWNER_DROPPED] = { "owner-dropped", TWO_OWNERS },
    [LEFTOVERS_IGNORED] = { "leftovers-ignored", TWO_OWNERS },
    [QUOTA_IGNORED] = { "quota-ignored", QUOTA_PASSED },
    [REQUESTS_NOT_RESTORED] = { "requests-not-restored", REPLICAS_DIFFER },
    [ENTRY_DAMAGED] = { "entry-damaged", LEDGERS_DIFFER },
    [REQUESTS_FORGOTTEN] = { "requests-forgotten", ACTED_TWICE },
    [DUTY_FORGOTTEN] = { "duty-forgotten", RAN_TWICE },
    [REFUSAL_IGNORED] = { "refusal-ignored", STUCK },
};

/* Declares real_NAME and planted_NAME. meson.build lists the same names. */
#define WRAP(name)                                                             \
    __typeof__(lattice__##name) real_##name __asm__("__real_lattice__" #name); \
    __typeof__(lattice__##name) planted_##name __asm__("__wrap_lattice__" #name)

WRAP(attempt_lose);
void planted_attempt_lose(lattice_state *state, const struct lattice__node *node,
                          const struct lattice__occupant *occupant, uint64_t time_ms)
{
    if (run.plant != OWNER_DROPPED)
        real_attempt_lose(state, node, occupant, time_ms);
}

WRAP(reconcile);
enum lattice__action planted_reconcile(enum lattice__phase phase, enum lattice__wish wish,
                                       bool has_leftovers)
{
    return real_reconcile(phase, wish, has_leftovers && run.plant != LEFTOVERS_IGNORED);
}

WRAP(apply_start);
lattice_status planted_apply_start(lattice_state *state, const PB(Start) *start, uint64_t time_ms,
                                   lattice_error *error)
{
    struct lattice__allocation *job = lattice__state_allocation(state, start->id);
    if (run.plant == QUOTA_IGNORED && job && job->user)
        job->user->tenant->tally.nodes = 0;
    return real_apply_start(state, start, time_ms, error);
}

WRAP(requests_restore);
lattice_status planted_requests_restore(struct lattice__requests *requests,
                                        ProtobufCBinaryData bytes, lattice_error *error)
{
    return run.plant == REQUESTS_NOT_RESTORED ? LATTICE_OK
                                              : real_requests_restore(requests, bytes, error);
}

/* Only a restore calls it from another file. */
WRAP(leaf_new);
struct lattice__leaf *planted_leaf_new(const void *entry, size_t size)
{
    struct lattice__leaf *leaf = real_leaf_new(entry, size);
    if (run.plant == ENTRY_DAMAGED && leaf)
        leaf->entry[size - 1] ^= 1;
    return leaf;
}

WRAP(requests_find);
bool planted_requests_find(const struct lattice__requests *requests, const PB(Origin) *origin,
                           uint64_t *result)
{
    return run.plant != REQUESTS_FORGOTTEN && real_requests_find(requests, origin, result);
}

WRAP(roster_assign);
lattice_status planted_roster_assign(struct lattice__roster *roster,
                                     const PB(Assignments) *assignments, lattice_error *error)
{
    LIST_FOR_EACH (duty, &roster->duties, struct lattice__duty, link) {
        if (run.plant == DUTY_FORGOTTEN && duty->phase == LATTICE__PHASE_ENDED)
            roster->ops->forget(duty);
    }
    return real_roster_assign(roster, assignments, error);
}

WRAP(scheduling_on_refused);
void planted_scheduling_on_refused(struct lattice__scheduling *scheduling,
                                   struct lattice__decision decision, uint64_t time_ms)
{
    if (run.plant != REFUSAL_IGNORED)
        real_scheduling_on_refused(scheduling, decision, time_ms);
}
