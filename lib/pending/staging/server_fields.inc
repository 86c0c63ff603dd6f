    uint64_t staging_transfers;
