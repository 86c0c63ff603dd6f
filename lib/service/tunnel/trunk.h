/* The leader's ends of the tunnels on one agent's stream. */
#ifndef LATTICE_SERVICE_TUNNEL_TRUNK_H
#define LATTICE_SERVICE_TUNNEL_TRUNK_H

#include "service/tunnel/credit.h"
#include "system/net/rpc.h"

/* Zeroed, it has none. */
struct lattice__trunk {
    struct lattice__list tunnels;
    uint64_t last_number;
};

void lattice__trunk_take(struct lattice__trunk *trunk, const PB(Tunnel) *message);
/* Call it after deferring whatever else waits for the stream, which then goes first. */
void lattice__trunk_on_drained(struct lattice__trunk *trunk);
/* For when the stream ends. */
void lattice__trunk_close(struct lattice__trunk *trunk);

struct lattice__tunnel;

/* Each may close this tunnel, and no other. */
struct lattice__tunnel_ops {
    /* `output` is lent, and its step may have put anything in it. */
    void (*on_output)(struct lattice__tunnel *tunnel, PB(StepOutput) *output);
    /* It may have room again. Input must not be sent from within this. */
    void (*on_room)(struct lattice__tunnel *tunnel);
    /* `cause` is NULL if the agent has gone, and the step may well live on. */
    void (*on_closed)(struct lattice__tunnel *tunnel, const char *cause);
};

/* Set `ops`, and zero the rest. It can be opened again once it is closed. */
struct lattice__tunnel {
    const struct lattice__tunnel_ops *ops;
    struct lattice__list link;
    struct lattice__call *agent;
    uint64_t number;
    struct lattice__credit credit;
};

void lattice__tunnel_open(struct lattice__tunnel *tunnel, struct lattice__trunk *trunk,
                          struct lattice__call *agent, PB(StepId) *step);
/* Only gives it a number. The caller tells the agent what it leads to. */
void lattice__tunnel_add(struct lattice__tunnel *tunnel, struct lattice__trunk *trunk,
                         struct lattice__call *agent);
bool lattice__tunnel_is_open(const struct lattice__tunnel *tunnel);
/* Input should wait for this. */
bool lattice__tunnel_has_room(const struct lattice__tunnel *tunnel);

/* These do nothing to a closed tunnel. */
void lattice__tunnel_send(struct lattice__tunnel *tunnel, PB(StepInput) *input);
/* Says that the output so far has been passed on. Putting this off is what slows the step. */
void lattice__tunnel_ask_for_more(struct lattice__tunnel *tunnel);
/* Calls nothing back. */
void lattice__tunnel_close(struct lattice__tunnel *tunnel);

#endif
