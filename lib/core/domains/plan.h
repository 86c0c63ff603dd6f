/* Who is in a network domain, as the leader tells its nodes. */
#ifndef LATTICE_CORE_DOMAINS_PLAN_H
#define LATTICE_CORE_DOMAINS_PLAN_H

#include <lattice/state.h>

#include "core/message/message.h"
#include "lattice/v1/networking.pb-c.h"

struct lattice__domain;

/* Leaves out the jobs that run in their nodes' networks, and the nodes' addresses. It lends the
 * state's texts. Lack of memory sets `arena->failed`. */
PB(DomainPlan) lattice__domain_plan(struct lattice__arena *arena, const lattice_state *state,
                                    const struct lattice__domain *domain);

/* Orders pointers to peers by their addresses, as a plan has them. */
int lattice__domain_peers_compare(const void *a, const void *b);
/* NULL if nobody has that number. */
const PB(DomainPeer) *lattice__domain_peer(const PB(DomainPlan) *plan, uint32_t address);

struct lattice__address_text {
    char text[24];
};
struct lattice__address_text lattice__domain_ipv4_text(uint32_t address);
/* It follows from the address, so that no neighbour's memory can be wrong; and from the domain's
 * birth, so that what is left of an earlier one with this VNI reaches nobody. */
struct lattice__address_text lattice__domain_mac_text(const PB(DomainPlan) *plan, uint32_t address);

#endif
