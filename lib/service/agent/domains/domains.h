#ifndef LATTICE_SERVICE_AGENT_DOMAINS_DOMAINS_H
#define LATTICE_SERVICE_AGENT_DOMAINS_DOMAINS_H

#include "service/agent/agent.h"
#include "system/domains/seat.h"
#include "system/os/worker.h"

/* The last plan of a domain in which the node has an attempt. */
struct lattice__known_domain {
    struct lattice__list link;
    PB(DomainPlan) *plan; /* A clone. */
    bool is_applied;
};

struct lattice__agent_domain {
    struct lattice__list known;
    struct lattice__worker *worker; /* These two come on first use. */
    struct lattice__timer *retry_timer;
    struct lattice__network_round *round;  /* The one that is on the worker. */
    bool has_leftovers;                    /* A seat may be there that no attempt has. */
    struct lattice__watch *firewall_watch; /* From the time that the node first has rules. */
    int firewall_fd;
    bool lacks_rules;
    bool is_retry_awaited;
};

struct lattice__attempt_domain {
    struct lattice__seat seat;
    enum {
        LATTICE__SEAT_UNPLANNED,
        LATTICE__SEAT_WANTED,
        LATTICE__SEAT_BEING_MADE,
        LATTICE__SEAT_READY,
        LATTICE__SEAT_UNWANTED,
        LATTICE__SEAT_BEING_REMOVED,
        LATTICE__SEAT_GONE,
    } state;
    bool has_asked; /* For its plan, on this connection. */
};

/* part.c */
struct lattice__known_domain *lattice__known_domain(struct lattice__agent *agent, uint32_t vni);
void lattice__attempt_refuse_network(struct lattice__attempt *attempt, const char *reason);

/* round.c: makes the node's networks match its attempts and their plans, one round at a time. */

/* Does nothing if they match, or if a round is under way. The agent reconciles after each. */
void lattice__network_round_start(struct lattice__agent *agent);
/* Waits for the one that is under way. */
void lattice__network_rounds_close(struct lattice__agent *agent);

#endif
