    { "staging.dir", AS(TEXT, staging.dir) },
    { "staging.site_reads", AS(LIST, staging.site_reads) },
    { "staging.site_writes", AS(LIST, staging.site_writes) },
    { "staging.streams", AS(NUMBER, staging.streams), .least = 1, .most = 64 },
