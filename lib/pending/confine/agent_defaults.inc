    .confine = { "auto", "auto", "auto", "auto", "auto", .reserved_bytes = 512 << 20,
                 .clear_timeout_ms = 120000, .pins_cpus = true },
