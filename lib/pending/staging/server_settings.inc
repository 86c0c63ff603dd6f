    { "staging.transfers", AS(NUMBER, staging_transfers), .least = 1, .most = 256 },
