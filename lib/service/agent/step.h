/* One step's part on this node, from its order until its process has gone and its end is safe. */
#ifndef LATTICE_SERVICE_AGENT_STEP_H
#define LATTICE_SERVICE_AGENT_STEP_H

#include "service/agent/agent.h"
#include "system/net/conduit.h"

#define LATTICE__ROOT_SUFFIX ".end"
#define LATTICE__BRANCH_SUFFIX ".why"

struct lattice__agent_step {
    struct lattice__list link;
    struct lattice__attempt *attempt;
    PB(StepId) id;
    bool is_root;

    struct lattice__conduit *conduit; /* NULL once its process has gone. */
    uint16_t port;                    /* 0 until it is ready. */
    bool owes_answer;                 /* To an order. */
    bool spool_is_full;               /* So its end file may stay empty. */

    bool has_end, is_reported, is_recorded;
    PB(StepEnd) end;
    PB(StepUsage) usage;
    char message[512];
};

/* NULL when memory runs out. */
struct lattice__agent_step *lattice__agent_step_new(struct lattice__attempt *attempt,
                                                    uint32_t number, bool is_root);
/* Leaves its process and its files. */
void lattice__agent_step_free(struct lattice__agent_step *step);
/* Accepts a step that cannot take it any more. */
void lattice__agent_step_send(struct lattice__agent_step *step, const PB(StepPacket) *packet);

/* Each of these may free the step. */
void lattice__agent_step_start(struct lattice__agent_step *step, const PB(StepOrder) *order);
lattice_status lattice__agent_step_recover(struct lattice__agent_step *step, lattice_error *error);
/* Its process has gone. */
void lattice__agent_step_settle(struct lattice__agent_step *step);
/* Tells the server what it is owed, and removes a step that is done. */
void lattice__agent_step_progress(struct lattice__agent_step *step);

PB(StepReport) lattice__agent_step_report(struct lattice__agent_step *step);
/* Answers an order. `failure` is NULL for a step that is ready. False if there is no server. */
bool lattice__agent_step_answer(struct lattice__agent *agent, const PB(StepId) *id, uint16_t port,
                                const char *failure);

#endif
