/* An attempt's number on one node within its network domain. It is the occupant's, and so is free
 * only once the processes are gone. */
#include "core/state/apply.h"

lattice_status lattice__addresses_reserve(struct lattice__domain *domain, size_t count,
                                          lattice_error *error)
{
    if (!domain)
        return LATTICE_OK;
    if (domain->occupants_by_address.count + count > LATTICE__LARGEST_ADDRESS)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "Spread the jobs over several domains.",
                             "network domain \"%s\" has no address left", domain->is.name);
    return lattice__map_reserve(&domain->occupants_by_address, count) ? LATTICE_OK
                                                                      : lattice__fail_nomem(error);
}

static void attach(struct lattice__domain *domain, const struct lattice__node *node,
                   struct lattice__occupant *occupant)
{
    occupant->node = node;
    occupant->domain = domain;
    lattice__map_put(&domain->occupants_by_address, occupant->is.address, occupant);
    lattice__domain_note_change(domain);
}

/* In turn, so that no neighbour still remembers the last owner. */
void lattice__address_give(struct lattice__domain *domain, const struct lattice__node *node,
                           struct lattice__occupant *occupant)
{
    if (!domain)
        return;
    do
        domain->is.last_address = domain->is.last_address % LATTICE__LARGEST_ADDRESS + 1;
    while (lattice__map_get(&domain->occupants_by_address, domain->is.last_address));
    occupant->is.vni = domain->is.vni;
    occupant->is.address = domain->is.last_address;
    attach(domain, node, occupant);
}

void lattice__address_release(struct lattice__occupant *occupant)
{
    if (!occupant->domain)
        return;
    lattice__map_remove(&occupant->domain->occupants_by_address, occupant->is.address);
    lattice__domain_note_change(MOVE(occupant->domain));
}

lattice_status lattice__address_restore(const lattice_state *state,
                                        const struct lattice__node *node,
                                        struct lattice__occupant *occupant, lattice_error *error)
{
    if (!occupant->is.vni)
        return LATTICE_OK;
    struct lattice__domain *domain = lattice__state_domain(state, occupant->is.vni);
    if (!domain || !occupant->is.address || occupant->is.address > LATTICE__LARGEST_ADDRESS ||
        lattice__map_get(&domain->occupants_by_address, occupant->is.address))
        return LATTICE_ERR_CORRUPT;
    TRY(lattice__addresses_reserve(domain, 1, error));
    attach(domain, node, occupant);
    return LATTICE_OK;
}
