    .staging_transfers = 4,
