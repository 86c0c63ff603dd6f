    PB_TYPE(domain_service),
