/* How the agent's other parts reach into the network that an attempt runs in. */
#ifndef LATTICE_SERVICE_AGENT_DOMAINS_NETWORK_H
#define LATTICE_SERVICE_AGENT_DOMAINS_NETWORK_H

#include "service/agent/agent.h"
#include "system/os/file.h"

/* Like socket(), in the attempt's own network if it has one, and else in the node's. Either way
 * loopback then leads to the job. It never blocks, and `type` need not have SOCK_CLOEXEC. */
lattice_status lattice__attempt_open_socket(const struct lattice__attempt *attempt, int family,
                                            int type, int *fd, lattice_error *error);

/* Its IPv4 address in its domain, in host order. 0 if it runs in the node's network. */
uint32_t lattice__attempt_domain_ipv4(const struct lattice__attempt *attempt);

/* The file of its network namespace, from its admission to its end. It must have an address. */
struct lattice__path lattice__attempt_network_path(const struct lattice__attempt *attempt);

#endif
