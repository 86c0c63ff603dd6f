    .images = { .max_size_bytes = UINT64_C(200) << 30, .timeout_ms = 30000, .tries = 4, .parallel_pulls = 3 },
    .cache = { .high_millionths = 900000, .low_millionths = 700000, .min_free_bytes = UINT64_MAX, .full_timeout_ms = 300000, .verify_period_ms = DAY_MS },
