    .logs.store_bytes = UINT64_C(10) << 30,
