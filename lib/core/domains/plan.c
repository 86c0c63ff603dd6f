#include "core/domains/plan.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/state/view.h"

static int compare_addresses(const void *a, const void *b)
{
    uint32_t first = (*(PB(DomainPeer) *const *)a)->address;
    uint32_t second = (*(PB(DomainPeer) *const *)b)->address;
    return (first > second) - (first < second);
}

/* Each replica of a reactive job serves; of any other job, the first node. */
static void add_services(struct lattice__arena *arena, const struct lattice__allocation *job,
                         PB(DomainPeer) *peer)
{
    const PB(Connectivity) *connectivity = job->submission->spec->connectivity;
    if (!connectivity || !connectivity->n_expose || !(peer->is_first || job->scaling))
        return;
    peer->services = lattice__arena_calloc(arena, connectivity->n_expose, sizeof(char *));
    for (size_t i = 0; peer->services && i < connectivity->n_expose; i++) {
        char *name = connectivity->expose[i]->name;
        peer->services[peer->n_services++] = *name ? name : lattice__job_name(job);
    }
}

PB(DomainPlan) lattice__domain_plan(struct lattice__arena *arena, const lattice_state *state,
                                    const struct lattice__domain *domain)
{
    const struct lattice__map *all = &domain->occupants_by_address;
    PB(DomainPlan) plan = PB_INIT(DOMAIN_PLAN);
    plan.vni = domain->is.vni;
    plan.create_time_ms = domain->is.create_time_ms;
    plan.peers = lattice__arena_calloc(arena, all->count + 1, sizeof(void *));
    size_t cursor = 0;
    for (struct lattice__occupant *each;
         !arena->failed && (each = lattice__map_next(all, &cursor));) {
        const struct lattice__allocation *job = lattice__occupant_allocation(state, each);
        if (job && !job->is_isolated)
            continue;
        PB(DomainPeer) peer = PB_INIT(DOMAIN_PEER);
        peer.address = each->is.address;
        peer.allocation = each->is.job;
        peer.attempt = each->is.attempt;
        peer.node = (char *)each->node->name;
        peer.is_leaving = !job;
        peer.is_first = job && strcmp(job->nodes[0], peer.node) == 0;
        if (job)
            add_services(arena, job, &peer);
        plan.peers[plan.n_peers++] = lattice__arena_memdup(arena, &peer, sizeof(peer));
    }
    if (arena->failed)
        plan.n_peers = 0;
    else
        qsort(plan.peers, plan.n_peers, sizeof(void *), compare_addresses);
    return plan;
}

const PB(DomainPeer) *lattice__domain_peer(const PB(DomainPlan) *plan, uint32_t address)
{
    const PB(DomainPeer) *key = &(PB(DomainPeer)){ .address = address };
    PB(DomainPeer) **found =
        plan->n_peers ? bsearch(&key, plan->peers, plan->n_peers, sizeof(void *), compare_addresses)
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
