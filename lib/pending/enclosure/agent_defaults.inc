    .prologue.timeout_ms = 300000,
    .epilogue.timeout_ms = 300000,
    .containers = { .runtime = "runc", .timeout_ms = 300000 },
