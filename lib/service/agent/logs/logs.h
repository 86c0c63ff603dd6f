#ifndef LATTICE_SERVICE_AGENT_LOGS_LOGS_H
#define LATTICE_SERVICE_AGENT_LOGS_LOGS_H

#include "service/agent/agent.h"
#include "system/logs/errand.h"

/* part.c: starts a lattice-logger on this node's store. `query` may be NULL. */
lattice_status lattice__log_task_start(struct lattice__agent *agent, PB(LoggerTask) task,
                                       PB(LogQuery) *query, struct lattice__log_errand *errand,
                                       lattice_error *error);

/* ../reads.c */
void lattice__reads_start_query(struct lattice__agent *agent, const PB(LogOrder) *order);

#endif
