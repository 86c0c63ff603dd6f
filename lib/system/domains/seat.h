/* An attempt's own network: its namespace, and the /etc/hosts and /sys that go with it. All of this
 * blocks, and is done under the directory's lock. */
#ifndef LATTICE_SYSTEM_DOMAINS_SEAT_H
#define LATTICE_SYSTEM_DOMAINS_SEAT_H

#include "system/domains/hub.h"

/* Makes the directory, and waits for any other node that shares it. Close `*fd` to let go. */
lattice_status lattice__fabric_lock(const char *directory, int *fd, lattice_error *error);

/* NULL unless the plan has it. */
const PB(DomainPeer) *lattice__seat_in_plan(const struct lattice__seat *seat,
                                            const PB(DomainPlan) *plan);

/* Its hub must be open. */
lattice_status lattice__seat_make(const struct lattice__fabric *fabric, const PB(DomainPlan) *plan,
                                  const struct lattice__seat *seat, lattice_error *error);
/* Does nothing unless the plan has it. */
lattice_status lattice__seat_write_hosts(const struct lattice__fabric *fabric,
                                         const PB(DomainPlan) *plan,
                                         const struct lattice__seat *seat, lattice_error *error);

/* Removes the node's seats but for `kept`, then the hubs that have none, and with the last of those
 * the node's rules. */
void lattice__seats_prune(const char *directory, const char *node, const struct lattice__seat *kept,
                          size_t kept_count);

#endif
