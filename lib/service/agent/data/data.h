#ifndef LATTICE_SERVICE_AGENT_DATA_DATA_H
#define LATTICE_SERVICE_AGENT_DATA_DATA_H

#include "lattice/v1/staging.pb-c.h"
#include "service/agent/agent.h"

struct lattice__agent_data {
    struct lattice__list stagers;
};

/* A running lattice-stager. */
struct lattice__stager_link {
    struct lattice__list link;
    struct lattice__agent *agent;
    uint64_t id;
    struct lattice__attempt *attempt; /* NULL if it works for the leader. */
    int fd;
    struct lattice__watch *watch;
};

#define FOR_EACH_STAGER(stager, agent) \
    LIST_FOR_EACH (stager, &(agent)->data->stagers, struct lattice__stager_link, link)

/* stagers.c */

/* `attempt` may be NULL. A failure is reported like the stager's own. */
void lattice__stager_start(struct lattice__agent *agent, PB(StageOrder) order,
                           struct lattice__attempt *attempt);
/* It ends by itself then. */
void lattice__stager_drop(struct lattice__stager_link *stager);

/* attempts.c */

void lattice__data_on_attempt_order(struct lattice__agent *agent, const PB(StageOrder) *given);
void lattice__data_on_attempt_report(struct lattice__attempt *attempt, PB(StageReport) *report);
/* The hooks of the part. */
void lattice__data_describe(struct lattice__agent *agent, struct lattice__arena *arena,
                            PB(Hello) *hello);
bool lattice__data_admit(struct lattice__attempt *attempt);
void lattice__data_furnish(struct lattice__attempt *attempt, struct lattice__arena *arena,
                           PB(Setup) *setup);
void lattice__data_on_started(struct lattice__attempt *attempt);
bool lattice__data_settle(struct lattice__attempt *attempt);
void lattice__data_drop(struct lattice__attempt *attempt, bool is_forgotten);

#endif
