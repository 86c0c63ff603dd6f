#ifndef LATTICE_SERVICE_SERVER_DOMAINS_CALLS_H
#define LATTICE_SERVICE_SERVER_DOMAINS_CALLS_H

#include "lattice/v1/domains.pb-c.h"
#include "service/server/server.h"

lattice__handler lattice__serve_list_domains, lattice__serve_get_domain,
    lattice__serve_set_domain_grace;

#endif
