#include "core/control/reconcile.h"

static const enum lattice__action actions[][LATTICE__WISH_GONE + 1] = {
    [LATTICE__PHASE_WAITING] = {
        [LATTICE__WISH_RUN] = LATTICE__ACTION_START,
        [LATTICE__WISH_STOP] = LATTICE__ACTION_WITHDRAW,
        [LATTICE__WISH_GONE] = LATTICE__ACTION_FORGET,
    },
    [LATTICE__PHASE_RUNNING] = {
        [LATTICE__WISH_STOP] = LATTICE__ACTION_STOP,
        [LATTICE__WISH_GONE] = LATTICE__ACTION_STOP,
    },
    [LATTICE__PHASE_ENDED] = {
        [LATTICE__WISH_RUN] = LATTICE__ACTION_REPORT,
        [LATTICE__WISH_STOP] = LATTICE__ACTION_REPORT,
        [LATTICE__WISH_GONE] = LATTICE__ACTION_FORGET,
    },
};

enum lattice__action lattice__reconcile(enum lattice__phase phase, enum lattice__wish wish,
                                        bool has_leftovers)
{
    enum lattice__action action = actions[phase][wish];
    return action == LATTICE__ACTION_START && has_leftovers ? LATTICE__ACTION_NONE : action;
}
