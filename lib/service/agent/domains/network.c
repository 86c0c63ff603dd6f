#include "service/agent/domains/network.h"

#include <errno.h>

#include "core/state/domain.h"
#include "system/domains/namespace.h"
#include "system/domains/place.h"

uint32_t lattice__attempt_domain_ipv4(const struct lattice__attempt *attempt)
{
    const PB(Launch) *launch = attempt->launch;
    return launch && launch->vni ? lattice__domain_ipv4(launch->address) : 0;
}

struct lattice__path lattice__attempt_network_path(const struct lattice__attempt *attempt)
{
    const struct lattice__agent_config *config = &attempt->agent->config;
    struct lattice__seat seat = { attempt->duty.allocation, attempt->duty.attempt,
                                  attempt->launch->vni };
    return lattice__path_join(lattice__seat_path(config->domains.dir, config->name, &seat).text,
                              LATTICE__SEAT_NETWORK);
}

lattice_status lattice__attempt_open_socket(const struct lattice__attempt *attempt, int family,
                                            int type, int *fd, lattice_error *error)
{
    OWNED(lattice__network_return) struct lattice__network_visit visit = { -1 };
    if (lattice__attempt_domain_ipv4(attempt))
        TRY(lattice__network_visit(lattice__attempt_network_path(attempt).text, &visit, error));
    int made = socket(family, type | SOCK_CLOEXEC, 0);
    if (made < 0)
        return lattice__fail_errno(error, errno, "", "cannot make a socket");
    *fd = made;
    return LATTICE_OK;
}
