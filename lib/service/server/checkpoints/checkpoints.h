#ifndef LATTICE_SERVICE_SERVER_CHECKPOINTS_CHECKPOINTS_H
#define LATTICE_SERVICE_SERVER_CHECKPOINTS_CHECKPOINTS_H

#include "core/control/brokering.h"
#include "service/server/session.h"

struct lattice__leader_checkpoints {
    struct lattice__map progress; /* By job. */
    struct lattice__brokering brokering;
    struct lattice__timer *timer;
    uint64_t timer_ms; /* The deadline that it runs for. */
};

/* calls.c */
lattice__handler lattice__serve_request_checkpoint, lattice__serve_list_checkpoints,
    lattice__serve_assess_checkpoint;

/* reports.c: what agents say about checkpoints. */

lattice_status lattice__checkpoint_reports_on_hello(struct lattice__session *session,
                                                    lattice_error *error);
lattice_status lattice__checkpoint_reports_on_message(struct lattice__session *session,
                                                      const PB(AgentMessage) *message,
                                                      lattice_error *error);
void lattice__checkpoint_progress_show(const struct lattice__server *server,
                                       struct lattice__arena *arena, PB(Allocation) *view);
void lattice__checkpoint_progress_clear(struct lattice__server *server);

#endif
