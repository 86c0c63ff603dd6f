/* Network domains, and the pool of their VNIs. A named one lasts until the leader releases it after
 * its grace; a private one goes with the last processes of its attempt. */
#ifndef LATTICE_CORE_STATE_DOMAIN_H
#define LATTICE_CORE_STATE_DOMAIN_H

#include <lattice/state.h>

#include "base/list.h"
#include "base/map.h"
#include "core/message/message.h"

enum {
    LATTICE__LARGEST_VNI = (1 << 24) - 1,
    LATTICE__LARGEST_ADDRESS = 65000, /* The rest of a /16 is left for gateways. */
};

struct lattice__domain {
    struct lattice__list link, changed_link;
    struct lattice__domains *pool;
    PB(StoredDomain) is;
    uint64_t job_count;
    struct lattice__map occupants_by_address; /* Also those of attempts that have ended. */
    bool is_draft;                            /* The command that made it may yet be refused. */
    char texts[];
};

struct lattice__domains {
    struct lattice__list all; /* In the order of creation. */
    struct lattice__map by_vni, by_key;
    uint32_t last_vni;
    uint64_t taken_count; /* Of the VNIs that are in the pool now. */
    struct lattice__list changed;
    bool was_exhausted, may_move_waiters;
};

/* NULL if it is not there. */
struct lattice__domain *lattice__state_domain(const lattice_state *state, uint32_t vni);
uint64_t lattice__vni_pool_size(const lattice_state *state);

static inline bool lattice__domain_is_idle(const struct lattice__domain *domain)
{
    return !domain->job_count && !domain->occupants_by_address.count;
}

/* When an idle one may be released. */
uint64_t lattice__domain_release_ms(const lattice_state *state,
                                    const struct lattice__domain *domain);

/* The IPv4 address, in host order, of a number within any domain. All are in one /16. */
static inline uint32_t lattice__domain_ipv4(uint32_t address)
{
    return UINT32_C(10) << 24 | UINT32_C(250) << 16 | address;
}

#endif
