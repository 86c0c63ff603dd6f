    { PB_TYPE(domain_service), "ListDomains", "GET /domains", ANYONE, READS, lattice__serve_list_domains },
    { PB_TYPE(domain_service), "GetDomain", "GET /domains/{name}", ANYONE, READS, lattice__serve_get_domain },
    { PB_TYPE(domain_service), "SetDomainGrace", "POST /domains/{name}/grace", ADMINS, WRITES, lattice__serve_set_domain_grace },
