/* The /etc/hosts of a job in a network domain. */
#ifndef LATTICE_CORE_DOMAINS_HOSTS_H
#define LATTICE_CORE_DOMAINS_HOSTS_H

#include "core/domains/plan.h"

struct lattice__host_names {
    const char *host_name; /* The machine's own. */
    const char *sites;     /* The node's /etc/hosts. */
};

/* Nodes' names outrank the site's, and those outrank what users have called their services. */
void lattice__domain_hosts(const PB(DomainPlan) *plan, const PB(DomainPeer) *self,
                           struct lattice__host_names names, struct lattice__buffer *hosts);

#endif
