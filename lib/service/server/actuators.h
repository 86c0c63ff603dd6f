/* The leader has its committed verdicts act on the site's other schedulers, each from a thread of
 * its own, and holds repairs back until they have let go of the node. */
#ifndef LATTICE_SERVICE_SERVER_ACTUATORS_H
#define LATTICE_SERVICE_SERVER_ACTUATORS_H

#include "core/control/healing.h"

struct lattice__server;

/* Every member reads the files when it starts, so that none fails only once it leads. */
lattice_status lattice__actuators_open(struct lattice__server *server, lattice_error *error);
void lattice__actuators_close(struct lattice__server *server);
/* For when this member starts to lead, and for when it stops. */
struct lattice__healing_site lattice__actuators_start(struct lattice__server *server);
void lattice__actuators_stop(struct lattice__server *server);
void lattice__actuators_on_event(struct lattice__server *server, const lattice_event *event);

/* Whether the other schedulers have found the node closed and empty: since the order was given, if
 * that is not NULL. */
bool lattice__actuators_allow(const struct lattice__server *server, const char *node,
                              const PB(HealingOrder) *order);
/* Why verdicts have not acted for a while: empty if they do, and NULL if it is too soon to say. */
const char *lattice__actuators_get_trouble(const struct lattice__server *server);
/* Adds to an account of the node's health how it stands with them. */
char *lattice__actuators_account(const struct lattice__server *server, struct lattice__arena *arena,
                                 const char *node, char *account);

#endif
