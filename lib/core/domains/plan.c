#include "core/domains/plan.h"

#include <stdlib.h>
#include <string.h>

#include "core/state/view.h"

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
        qsort(plan.peers, plan.n_peers, sizeof(void *), lattice__domain_peers_compare);
    return plan;
}
