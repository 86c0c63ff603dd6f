/* What a node reads from a plan. Apart from plan.c, which would link an agent with all of the
 * replicated state, and so with libcrypto. */
#include <stdio.h>
#include <stdlib.h>

#include "core/domains/plan.h"
#include "core/state/view.h"

int lattice__domain_peers_compare(const void *a, const void *b)
{
    uint32_t first = (*(PB(DomainPeer) *const *)a)->address;
    uint32_t second = (*(PB(DomainPeer) *const *)b)->address;
    return (first > second) - (first < second);
}

const PB(DomainPeer) *lattice__domain_peer(const PB(DomainPlan) *plan, uint32_t address)
{
    const PB(DomainPeer) *key = &(PB(DomainPeer)){ .address = address };
    PB(DomainPeer) **found = plan->n_peers ? bsearch(&key, plan->peers, plan->n_peers,
                                                     sizeof(void *), lattice__domain_peers_compare)
                                           : NULL;
    return found ? *found : NULL;
}

struct lattice__address_text lattice__domain_ipv4_text(uint32_t address)
{
    struct lattice__address_text is;
    uint32_t ip = lattice__domain_ipv4(address);
    snprintf(is.text, sizeof(is.text), "%u.%u.%u.%u", ip >> 24, ip >> 16 & 0xff, ip >> 8 & 0xff,
             ip & 0xff);
    return is;
}

struct lattice__address_text lattice__domain_mac_text(const PB(DomainPlan) *plan, uint32_t address)
{
    struct lattice__address_text is;
    uint32_t birth = (uint32_t)plan->create_time_ms;
    snprintf(is.text, sizeof(is.text), "02:%02x:%02x:%02x:%02x:%02x", birth >> 16 & 0xff,
             birth >> 8 & 0xff, birth & 0xff, address >> 8 & 0xff, address & 0xff);
    return is;
}
