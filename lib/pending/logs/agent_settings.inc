    { "logs.archive", AS(TEXT, logs.archive_url) },
    { "logs.store_size", AS(SIZE, logs.store_bytes), .least = 1 << 20 },
