    { PB_TYPE(checkpoint_service), "RequestCheckpoint", "POST /allocations/{id}/checkpoint", ANYONE, WRITES_JOB, lattice__serve_request_checkpoint },
    { PB_TYPE(checkpoint_service), "ListCheckpoints", "GET /allocations/{id}/checkpoints", ANYONE, SHOWS_JOB, lattice__serve_list_checkpoints },
    { PB_TYPE(checkpoint_service), "AssessCheckpoint", "GET /allocations/{id}/checkpoints/next", ANYONE, READS_JOB, lattice__serve_assess_checkpoint },
