    { PB_TYPE(forward_service), "FindPort", "GET /allocations/{id}/port", ANYONE, READS_JOB,
      lattice__serve_find_port },
    { PB_TYPE(forward_service), "Forward", "GET /allocations/{id}/forward", ANYONE,
      READS, lattice__serve_forward, LATTICE__DIALOGUE },
